"""XLM-R's classes at a small size, with a vocabulary of letters."""

import string

import torch
import transformers as hf


def save_student(folder):
    torch.manual_seed(0)
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *"0123456789", "<mask>"]
    hf.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces]).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64}
    config = hf.XLMRobertaConfig(vocab_size=len(pieces), num_hidden_layers=2, **sizes)
    hf.XLMRobertaForMaskedLM(config).save_pretrained(folder)
    return str(folder)

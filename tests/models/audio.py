"""AST and CLAP."""

import torch
import transformers as hf
from tokenizers.pre_tokenizers import ByteLevel

TINY_AST = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}
TINY_CLAP = {
    "audio_config": {
        "patch_embeds_hidden_size": 8,
        "hidden_size": 64,
        "depths": [2, 1, 2, 2],
        "num_attention_heads": [1, 2, 2, 4],
    },
    "text_config": {
        "vocab_size": 261,
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
    },
    "projection_dim": 16,
}


@torch.no_grad()
def _stirred(model):
    """Biases, positions and statistics start at constants, where a mistake would not show."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and tensor.ndim == 2 and name.endswith("weight"):
            tensor.normal_(std=0.7 * tensor.shape[1] ** -0.5)
        elif tensor.is_floating_point() and (tensor == tensor.flatten()[0]).all():
            tensor += 0.1 * torch.randn_like(tensor) * (10 if "bias_table" in name else 1)
        if name.endswith("running_var"):
            tensor *= 400  # of decibels
    return model.eval()


def save_ast(folder, sizes=TINY_AST, seed=0):
    torch.manual_seed(seed)
    _stirred(hf.ASTForAudioClassification(hf.ASTConfig(**sizes))).save_pretrained(folder)
    hf.ASTFeatureExtractor().save_pretrained(folder)
    return str(folder)


def save_clap(folder, sizes=TINY_CLAP, seed=0, fused=False, tokenizer=None):
    torch.manual_seed(seed)
    audio = {**sizes.get("audio_config", {}), "enable_fusion": fused}
    _stirred(hf.ClapModel(hf.ClapConfig(**sizes | {"audio_config": audio}))).save_pretrained(folder)
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *sorted(ByteLevel.alphabet()), "<mask>"]
    tokenizer = tokenizer or hf.RobertaTokenizer({s: n for n, s in enumerate(symbols)}, [])
    extractor = hf.ClapFeatureExtractor(
        frequency_min=50, truncation="fusion" if fused else "rand_trunc"
    )
    hf.ClapProcessor(extractor, tokenizer).save_pretrained(folder)
    return str(folder)

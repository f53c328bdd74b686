"""Small translators of the real classes. Their weights are random, so they write nonsense."""

import io
import json
import string

import sentencepiece
import torch
import transformers as tf
from tokenizers.pre_tokenizers import ByteLevel

LANGUAGES = ["eng_Latn", "hin_Deva", "ben_Beng", "tam_Taml", "tel_Telu", "mar_Deva", "guj_Gujr"]
LANGUAGES += ["kan_Knda", "mal_Mlym", "pan_Guru", "deu_Latn"]
_LETTERS = "▁" + string.ascii_lowercase
_SHAPE = {"d_model": 32, "max_position_embeddings": 256, "init_std": 0.4} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 64))
}


def _save(folder, model, tokenizer):
    """With decoding settings that a greedy translator must override."""
    model.generation_config.update(do_sample=True, num_beams=3, forced_eos_token_id=None)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@torch.no_grad()
def save_translator(folder):
    """In NLLB's style. Its texts differ with the caption and the language, and always end."""
    torch.manual_seed(0)
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *_LETTERS]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = tf.NllbTokenizer(vocabulary, [], extra_special_tokens=LANGUAGES)
    config = tf.MBartConfig(vocab_size=len(tokenizer), decoder_start_token_id=2, **_SHAPE)
    model = tf.MBartForConditionalGeneration(config)
    model.final_logits_bias[0, tokenizer.all_special_ids] = -100
    # One channel of the decoder grows with the position, and only the end token reads it.
    model.final_logits_bias[0, 2] = 0
    model.model.shared.weight[:, 0], model.model.shared.weight[2] = 0, 0
    model.model.shared.weight[2, 0] = 10
    decoder = model.model.decoder
    decoder.embed_positions.weight[:, 0] = (torch.arange(258) - 16.0).clamp(-2, 100)
    decoder.layernorm_embedding.weight[0] = 8
    for layer in decoder.layers:
        for output in (layer.self_attn.out_proj, layer.encoder_attn.out_proj, layer.fc2):
            output.weight[0] *= 0.1
    return _save(folder, model, tokenizer)


def _sentencepiece(folder):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(_LETTERS[1:])]),
        model_writer=model,
        model_type="char",
        minloglevel=2,
    )
    (folder / "source.spm").write_bytes(model.getvalue())
    return str(folder / "source.spm")


def _vocabulary(folder, pieces):
    (folder / "vocab.json").write_text(json.dumps({piece: n for n, piece in enumerate(pieces)}))
    return str(folder / "vocab.json")


def save_marian(folder):
    torch.manual_seed(0)
    pieces, model = ["</s>", "<unk>", "<pad>", *_LETTERS, ">>hin<<"], _sentencepiece(folder)
    tokenizer = tf.MarianTokenizer(model, model, _vocabulary(folder, pieces), target_lang="inc")
    tokens = {"pad_token_id": 2, "decoder_start_token_id": 2, "eos_token_id": 0}
    network = tf.MarianMTModel(tf.MarianConfig(vocab_size=len(pieces), **tokens, **_SHAPE))
    network.generation_config.update(bad_words_ids=[[2]], eos_token_id=[0, 5, 9, 14])
    return _save(folder, network, tokenizer)


def save_m2m(folder):
    torch.manual_seed(0)
    vocabulary = _vocabulary(folder, ["<s>", "<pad>", "</s>", "<unk>", *_LETTERS])
    tokenizer = tf.M2M100Tokenizer(vocabulary, _sentencepiece(folder))
    network = tf.M2M100ForConditionalGeneration(tf.M2M100Config(vocab_size=140, **_SHAPE))
    return _save(folder, network, tokenizer)


def save_chat(folder, sliding_window=None):
    """One token in eight ends a reply, so that the rows of a batch end at different times."""
    torch.manual_seed(0)
    vocabulary = {piece: number for number, piece in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = tf.Qwen2Tokenizer(vocabulary, [], eos_token="<|end|>")
    tokenizer.chat_template = (
        "{{ strftime_now('%Y') }}{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>"
        "{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"
    )
    config = tf.MistralConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        initializer_range=0.4,
        sliding_window=sliding_window,
    )
    model = tf.MistralForCausalLM(config)
    model.generation_config.eos_token_id = list(range(0, 256, 8))
    return _save(folder, model, tokenizer)

"""Qwen3-VL, with a tokenizer of single bytes."""

import torch
import transformers as hf
from tokenizers.pre_tokenizers import ByteLevel

TINY_TEXT = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
TINY_VISION = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "depth": 3,
    "num_heads": 2,
    "num_position_embeddings": 64,
    "deepstack_visual_indexes": [0, 1],
}
_VISION_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
_CHAT = (
    "{% for turn in messages %}{{ '<|im_start|>' + turn.role + '\\n' }}"
    "{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|video_pad|><|vision_end|>' }}"
    "{% endfor %}{{ '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


@torch.no_grad()
def save_qwen(folder, text=TINY_TEXT, vision=TINY_VISION, seed=0, tokenizer=None, tied=False):
    """One token in sixteen of the tiny model ends a reply, so replies differ in length."""
    symbols = {symbol: n for n, symbol in enumerate(sorted(ByteLevel.alphabet()))}
    ends = [] if tokenizer else list(range(0, 256, 16))
    tokenizer = tokenizer or hf.Qwen2Tokenizer(symbols, [])
    special = ["<|im_start|>", *_VISION_TOKENS.values()]
    tokenizer.add_special_tokens(
        {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>", "extra_special_tokens": special}
    )
    ids = {name: tokenizer.convert_tokens_to_ids(token) for name, token in _VISION_TOKENS.items()}
    pairs = text["head_dim"] // 2
    sections = [pairs - 2 * (pairs * 5 // 16), *[pairs * 5 // 16] * 2]
    rope = {"rope_type": "default", "rope_theta": 1000.0, "mrope_section": sections}
    config = hf.Qwen3VLConfig(
        text_config={"vocab_size": len(tokenizer), "rope_parameters": rope, **text},
        vision_config={"out_hidden_size": text["hidden_size"], **vision},
        tie_word_embeddings=tied,
        **ids,
    )
    torch.manual_seed(seed)
    with torch.device("meta"):
        model = hf.Qwen3VLForConditionalGeneration(config)
    model.to_empty(device="cpu").tie_weights()
    for name, tensor in model.named_parameters():
        if tensor.ndim == 1:
            tensor.normal_(mean=float(name.endswith("weight")), std=0.1)
        else:
            tensor.normal_(std=0.5 if "embed_tokens" in name else 0.7 * tensor[0].numel() ** -0.5)
    model.generation_config = hf.GenerationConfig(
        eos_token_id=[tokenizer.eos_token_id, *ends],
        pad_token_id=tokenizer.pad_token_id,
        suppress_tokens=list(ids.values()),
        do_sample=True,  # as published, so that a test sees it if that is not overridden
    )
    model.to(torch.bfloat16).save_pretrained(folder)
    videos = hf.Qwen3VLVideoProcessor(size={"shortest_edge": 4096, "longest_edge": 25165824})
    pictures = hf.Qwen2VLImageProcessor(patch_size=16)
    hf.Qwen3VLProcessor(pictures, tokenizer, videos, chat_template=_CHAT).save_pretrained(folder)
    return str(folder)


def processed(processor, pixels, times_seconds, prompt, max_pixels):
    """A model's inputs as transformers makes them, when it is told the frames' true times."""
    turn = {"role": "user", "content": [{"type": "video"}, {"type": "text", "text": prompt}]}
    chat = processor.apply_chat_template([turn], add_generation_prompt=True, tokenize=False)
    metadata = {"total_num_frames": len(pixels), "fps": 1, "frames_indices": list(times_seconds)}
    return processor(
        text=[chat.replace("<|vision_start|><|video_pad|><|vision_end|>", "<|video_pad|>")],
        videos=[pixels],
        video_metadata=[metadata],
        do_sample_frames=False,
        cap_pixels_per_frame=False,
        size={"shortest_edge": 4096, "longest_edge": max_pixels},
        return_tensors="pt",
    )


@torch.inference_mode()
def generated(model, processor, inputs, max_new_tokens):
    """transformers' greedy reply, its tokens, and the states from the last prompt position on."""
    length = inputs["input_ids"].shape[1]
    ids = model.generate(**inputs, do_sample=False, max_new_tokens=max_new_tokens)
    whole = dict(inputs) | {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    whole["mm_token_type_ids"] = (ids == model.config.video_token_id) * 2
    states, reply = model.model(**whole).last_hidden_state, ids[0, length:].tolist()
    said = reply[:-1] if reply[-1] in model.generation_config.eos_token_id else reply
    return processor.decode(said, True).strip(), reply, states[0, length - 1 :].numpy()

"""Save OpenAI's ViT-B/32 in the transformers layout, which both peers need."""

import re
import sys

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import CLIPConfig, CLIPImageProcessor, CLIPModel, CLIPProcessor, CLIPTokenizer

REPOSITORY = "timm/vit_base_patch32_clip_224.openai"
RENAMES = {
    r"^visual\.conv1": "vision_model.embeddings.patch_embedding",
    r"^visual\.class_embedding": "vision_model.embeddings.class_embedding",
    r"^visual\.positional_embedding": "vision_model.embeddings.position_embedding.weight",
    r"^visual\.ln_pre": "vision_model.pre_layrnorm",
    r"^visual\.ln_post": "vision_model.post_layernorm",
    r"^visual\.proj": "visual_projection.weight",
    r"^visual\.transformer\.resblocks": "vision_model.encoder.layers",
    r"^transformer\.resblocks": "text_model.encoder.layers",
    r"^token_embedding": "text_model.embeddings.token_embedding",
    r"^positional_embedding": "text_model.embeddings.position_embedding.weight",
    r"^ln_final": "text_model.final_layer_norm",
    r"^text_projection": "text_projection.weight",
    r"\.ln_(\d)": r".layer_norm\1",
    r"\.c_fc": ".fc1",
    r"\.c_proj": ".fc2",
    r"\.attn": ".self_attn",
}

state = {}
for name, tensor in load_file(hf_hub_download(REPOSITORY, "open_clip_model.safetensors")).items():
    for pattern, replacement in RENAMES.items():
        name = re.sub(pattern, replacement, name)
    if "in_proj_" in name:
        for part, third in zip("qkv", tensor.chunk(3), strict=True):
            state[name.replace("in_proj_", f"{part}_proj.")] = third
    else:
        state[name] = tensor.T if name.endswith("_projection.weight") else tensor
model = CLIPModel(CLIPConfig())
model.load_state_dict(state)
model.save_pretrained(sys.argv[1])
tokenizer = CLIPTokenizer.from_pretrained(REPOSITORY)
CLIPProcessor(CLIPImageProcessor(), tokenizer).save_pretrained(sys.argv[1])

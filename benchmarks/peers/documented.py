"""Each teacher as its library's documentation runs it: float32, one item at a time.

Each function loads a model and returns a call from a file's path, or a caption, to its values.
ImageBind's package does not install beside today's torchvision, so its network is rebuilt here
from the `torch.nn` modules that it uses.
"""

import av
import numpy as np
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn


def sound(path, rate):
    resampler = av.AudioResampler("fltp", "mono", rate)
    with av.open(str(path)) as file:
        frames = [part for frame in file.decode(audio=0) for part in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def pictures(path, count):
    with av.open(str(path)) as file:
        wanted = np.linspace(0, file.streams.video[0].frames - 1, count).astype(int).tolist()
        found = {
            n: f.to_ndarray(format="rgb24")
            for n, f in enumerate(file.decode(video=0))
            if n in wanted
        }
    return [found[number] for number in wanted]


def ast(folder):
    model, extractor = (k.from_pretrained(folder) for k in (hf.ASTModel, hf.ASTFeatureExtractor))
    return lambda path: model(
        **extractor(sound(path, 16000), sampling_rate=16000, return_tensors="pt")
    )


def clap(folder):
    model, extractor = (k.from_pretrained(folder) for k in (hf.ClapModel, hf.ClapFeatureExtractor))
    return lambda path: model.get_audio_features(
        **extractor(sound(path, 48000), sampling_rate=48000, return_tensors="pt")
    )


def clap_text(folder):
    model, tokenizer = (k.from_pretrained(folder) for k in (hf.ClapModel, hf.AutoTokenizer))
    return lambda caption: model.get_text_features(**tokenizer([caption], return_tensors="pt"))


def clip(folder):
    import open_clip
    from PIL import Image

    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    return lambda path: model.eval().encode_image(
        torch.stack([preprocess(Image.fromarray(each)) for each in pictures(path, 12)])
    )


def clip_text(_):
    import open_clip

    model = open_clip.create_model("ViT-B-32-quickgelu", "openai").eval()
    tokenizer = open_clip.get_tokenizer("ViT-B-32-quickgelu")
    return lambda caption: model.encode_text(tokenizer([caption]))


def imagebind_network(stem, width, blocks, heads, device="cpu"):
    layers = [
        nn.TransformerEncoderLayer(
            width, heads, 4 * width, 0, "gelu", batch_first=True, norm_first=True
        )
        for _ in range(blocks)
    ]
    trunk, head = nn.Sequential(*layers).eval(), nn.Linear(width, 1024, bias=False)
    nn.ModuleList([stem, trunk, head]).to(device)

    def embed(views):
        tokens = stem(views).flatten(2).mT
        return F.normalize(head(trunk(F.pad(tokens, (0, 0, 1, 0)))[:, 0])).mean(0)

    return embed


def imagebind_video(_):
    embed = imagebind_network(
        nn.Conv3d(3, 1280, (2, 14, 14), (2, 14, 14), bias=False), 1280, 32, 16
    )

    def run(path):
        frames = torch.from_numpy(np.stack(pictures(path, 10))).permute(0, 3, 1, 2) / 255
        wide = int(224 * frames.shape[3] / frames.shape[2])
        clips = F.interpolate(frames, (224, wide), mode="bilinear").view(5, 2, 3, 224, wide)
        crops = [clips[..., at : at + 224] for at in (0, (wide - 224) // 2, wide - 224)]
        return embed(torch.cat(crops).transpose(1, 2))

    return run


def imagebind_audio(_):
    embed = imagebind_network(nn.Conv2d(1, 768, 16, 10, bias=False), 768, 12, 12)
    extractor = hf.ASTFeatureExtractor(max_length=204)

    def run(path):
        samples = sound(path, 16000)
        starts = np.linspace(0, len(samples) - 32000, 3).astype(int)
        clips = [samples[at : at + 32000] for at in starts]
        mel = extractor(clips, sampling_rate=16000, return_tensors="pt")["input_values"]
        return embed(mel.mT[:, None])

    return run

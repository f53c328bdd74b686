"""The papers' released code, on small inputs, against the product's own modules in float64."""

import numpy as np
import pytest
import torch

from featcache.backbones.clip_tops import patch_shift
from featcache.eval.retrieval import rank_metrics, retrieval_ranks
from featcache.methods.eaglenet import sigmoid_loss
from featcache.methods.eaglenet.energy import Energy
from featcache.methods.eaglenet.head import Head, support_texts
from featcache.methods.model import contrastive_loss, unit
from featcache.methods.save.fusion import GatedBlock, ResamplerBlock, standardised
from featcache.methods.save.losses import (
    alignment_loss,
    global_and_local,
    margins,
    pooled,
    row_distance,
)

pytestmark = pytest.mark.reference


def tensors(value):
    if isinstance(value, dict):
        return {name: tensors(each) for name, each in value.items()}
    return torch.tensor(value, dtype=torch.float64) if isinstance(value, list) else value


@pytest.fixture
def case(reference, name):
    (found,) = (each for each in reference["cases"] if each["name"] == name)
    return tensors(found["inputs"]), found["outputs"]


def cases(prefix, *names):
    return pytest.mark.parametrize("name", [f"{prefix}{name}" for name in names or [""]])


def check(expected, **ours):
    """Every output of the case."""
    assert ours.keys() == expected.keys()
    for name, value in ours.items():
        np.testing.assert_allclose(value.detach(), expected[name], 1e-5, 1e-6, err_msg=name)


def everything(x):
    return torch.ones(x.shape[:2], dtype=torch.bool)


def layer(name, weights, weight="W", bias="b"):
    pairs = {"weight": weights.get("gain", weights.get(weight)), "bias": weights.get(bias)}
    pairs["bias"] = weights["bias"] if "gain" in weights else pairs["bias"]
    return {f"{name}.{part}": value for part, value in pairs.items() if value is not None}


def block_state(weights):
    state = {}
    for theirs, ours in {"SA": "attn", "CA": "cross"}.items():
        state |= layer(f"{ours}.out_proj", weights[theirs], "W_o", "b_o")
        state[f"{ours}.in_proj_weight"] = weights[theirs]["W_qkv"]
        state[f"{ours}.in_proj_bias"] = weights[theirs]["b_qkv"]
    mlps = {"FF": "mlp", "FFc": "cross_mlp", "Ga": "attention_gate", "Gf": "mlp_gate"}
    for theirs in weights:
        if theirs in mlps:
            state |= layer(f"{mlps[theirs]}.c_fc", weights[theirs], "W1", "b1")
            state |= layer(f"{mlps[theirs]}.c_proj", weights[theirs], "W2", "b2")
        elif theirs.startswith("LN"):
            state |= layer(f"ln_{theirs[2]}", weights[theirs])
    return state


def loaded(module, state):
    module.double().eval().load_state_dict(state)
    return module


@cases("save.pearson.", "all_audio", "some_silent")
def test_soft_alignment(case):
    given, expected = case
    pictures, sound = (
        pooled(x, everything(x)) for x in (given["visual_tokens"], given["audio_tokens"])
    )
    student = (pictures @ sound.T).requires_grad_()
    teacher = unit(given["teacher_video"]) @ unit(given["teacher_audio"]).T
    kept, scale = given["has_audio"].bool(), given["scale"]
    (loss := alignment_loss(student, teacher, kept, scale)).backward()
    ours, theirs = student[kept][:, kept], teacher[kept][:, kept]
    check(
        expected,
        student_affinity=student,
        row_term=row_distance(ours, theirs, scale),
        column_term=row_distance(ours.T, theirs.T, scale),
        loss=loss,
        grad_student_affinity=student.grad,
    )


def save_scores(given):
    names = ("text", "fused_tokens", "frame_mask", "logit_scale", "lse_lambda")
    text, tokens, mask, *numbers = map(given.get, names)
    whole, local = global_and_local(text, tokens, mask.bool(), *numbers)
    return {"global": whole, "local": local, "score": (whole + local) / 2}


@cases("save.similarity.", "default", "other_scale")
def test_global_and_local_score(case):
    check(case[1], **save_scores(case[0]))


@cases("save.margin_loss.", "cap_0.1", "cap_0.05")
def test_adaptive_margin(case):
    given, expected = case
    text = given["text"].requires_grad_()
    pictures = pooled(given["visual_tokens"], given["frame_mask"].bool())
    score, margin = (
        save_scores(given)["score"],
        margins(text, pictures, given["beta"], given["delta"]),
    )
    (loss := contrastive_loss(score + given["logit_scale"] * margin)).backward()
    check(expected, score=score, margin=margin, loss=loss, grad_text=text.grad)


@cases("save.resampler_block")
def test_resampler_block(case):
    given, expected = case
    block = loaded(ResamplerBlock(4, given["heads"]), block_state(given["weights"]))
    check(expected, out=block.update(given["queries"], standardised(given["audio"])))


@cases("save.gated_block")
def test_gated_block_with_the_released_padding(case):
    given, expected = case
    block = loaded(GatedBlock(4, given["heads"]), block_state(given["weights"]))
    inputs = given["x"], everything(given["x"]), given["memory"], everything(given["memory"])
    gate_a, gate_f = (gate.flatten() for gate in block.gates(*inputs))
    check(expected, out=block.update(*inputs), gate_a=gate_a, gate_f=gate_f)


@cases("eaglenet.sigmoid_loss.", "initial", "other")
def test_sigmoid_loss(case):
    given, expected = case
    scale, bias = (tensors([given[name]])[0].requires_grad_() for name in ("log_scale", "bias"))
    (loss := sigmoid_loss(given["cosine"], scale, bias)).backward()
    check(expected, loss=loss, grad_log_scale=scale.grad, grad_bias=bias.grad)


@cases("eaglenet.head")
def test_eaglenet_head(case):
    given, expected = case
    weights, heads = given["weights"], given["graph_heads"]
    state = {"positions": weights["frame_pe"], "graph.own.weight": weights["layer1"]["W_self"]}
    state |= layer("radius", weights["radius"])
    relations = {f"relations.{name}": weights["layer1"][name] for name in ("tt", "ff", "tf")}
    for name, each in (relations | {"second": weights["layer2"]["tf"]}).items():
        parts = {"weight": each["W"].view(heads, -1, 6), "left": each["a_l"], "right": each["a_r"]}
        state |= {f"graph.{name}.{part}": value for part, value in parts.items()}
    ours = ("query", "key", "value", "out", "fc", "ln_1", "ln_2", "ln_3")
    for name, theirs in zip(ours, ("q", "k", "v", "o", "fc", "LN1", "LN2", "LN3"), strict=True):
        state |= layer(f"pooling.{name}", weights["pool"][theirs])
    head = loaded(Head(6, 3, "relational", heads, positions=True), state)
    noise = torch.nn.functional.pad(given["noise"], (0, 0, 1, 0)).transpose(0, 1)
    frames = given["frames"]
    pairs = head(given["text"], frames, everything(frames), lambda v, t: noise[v, t])
    support = support_texts(given["text"], pairs, pairs.pooled.mean(1))
    check(expected, score=pairs.scores.T, support_score=(support * pairs.pooled).sum(-1).T)


@cases("eaglenet.energy.", "cossim", "bilinear", "mlp")
def test_energies(case, name):
    (given, expected), kind, ours = case, name.rpartition(".")[2], {}
    weights, text, frames = given["weights"], given["text"], given["frames"]
    state = layer("first", weights) | layer("first", weights, "W1", "b1")
    state |= layer("second", weights, "W2", "b2")
    for label, pooling in {"max": "max", "min": "min", "avg": "mean"}.items():
        energy = Energy(4, 3, kind, pooling)
        loaded(energy, state | dict(energy.named_buffers()))
        ours[f"energy_{label}"] = energy(text[:, None], frames, everything(frames))
    fakes = torch.cat([given["fake_text"][:, None], given["fake_frames"]], 1)
    none = torch.zeros(3, 3, dtype=torch.bool)
    ours["loss_avg"] = energy.loss(text, frames, everything(frames), fakes, none)
    if "step_text" in expected:
        stepped = energy.descend(fakes)
        ours |= {"step_text": stepped[:, 0], "step_frames": stepped[:, 1:]}
    check(expected, **ours)


@cases("eaglenet.patch_shift")
def test_patch_shift(case):
    (given, expected), mask = case, torch.ones(1, case[0]["frames"], dtype=torch.bool)
    numbers = torch.arange(given["frames"])[:, None, None].repeat(1, given["tokens"], 1)
    check(expected, source_frame=patch_shift(mask, given["tokens"])(numbers)[..., 0])


@cases("metrics.", "single_caption", "multi_caption")
def test_metrics(case):
    given, expected = case
    owners = given.get("video_of_caption", torch.arange(len(given["scores"]))).long().numpy()
    order = np.argsort(owners, kind="stable")
    scores = given["scores"].numpy()[order]
    ranks = retrieval_ranks(lambda t, v: scores[t, v].copy(), owners[order], scores.shape[1])
    names = {"R1": "R@1", "R5": "R@5", "R10": "R@10", "MedianR": "MdR", "MeanR": "MnR"}
    for direction, each in zip(("t2v", "v2t"), ranks, strict=True):
        ours = {theirs: rank_metrics(each)[name] for theirs, name in names.items()}
        assert ours == pytest.approx(expected[direction], abs=0.005)
        assert each.tolist() == expected.get(f"{direction}_ranks", each.tolist())


@cases("metrics.ties_as_released")
def test_a_tie_gives_one_rank_and_the_worst_where_the_released_code_gives_them_all(case):
    (given, released), owners = case, np.arange(6)
    scores = given["scores"].numpy()
    ranks, _ = retrieval_ranks(lambda t, v: scores[t, v].copy(), owners, 6)
    last_entries = np.cumsum((scores == scores.diagonal()[:, None]).sum(1)) - 1
    assert ranks.tolist() == np.array(released["rank_entries"])[last_entries].tolist()

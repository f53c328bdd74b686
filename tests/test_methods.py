"""One suite for every method and ablation, and each method's own identities. Random weights."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import featcache
from featcache.eval import evaluate
from featcache.features.catalog import choose_dataset
from featcache.features.snapshot import Snapshot
from featcache.features.store import Store
from featcache.methods import METHODS, find_method
from featcache.methods.eaglenet.head import Head
from featcache.methods.eaglenet.noise import half_kept, uniform
from featcache.methods.feed import Feed
from featcache.methods.indic_clap import IndicClapSettings, distillation_losses
from featcache.methods.model import Context, Step, unit
from featcache.methods.save.fusion import ResamplerBlock, standardised
from featcache.methods.save.losses import alignment_loss, global_and_local
from featcache.train import train
from featcache.train.setup import given_settings, new_record
from tests import direct

CPU = torch.device("cpu")
TOWERS = "text_blocks=2 vision_blocks=2"
VARIANTS = [
    *METHODS,
    *(f"clip4clip {each}" for each in ("pooling=mean", f"pooling=mean {TOWERS}", "start=paper")),
    *(f"save alignment={each}" for each in ("hard", "filtered", "mse", "huber", "none")),
    *(f"save {each}" for each in ("sound=false", "speech=false", "merge=learned", TOWERS)),
    "save late_fusion=true",
    "save start=paper padding=released",
    "save padding=released text_blocks=1 vision_blocks=1 tied_text=false",
    "eaglenet energy=bilinear energy_pooling=max frame_positions=true padding=released",
    "eaglenet energy=cossim energy_pooling=video graph=plain loss=softmax noise=gaussian",
    "eaglenet energy=none graph=none start=paper",
    f"eaglenet energy_pooling=min {TOWERS} accumulate=2",
    *(f"indic-clap loss={each}" for each in ("tt-mse", "at-mse", "at-nce", "tt-hybrid")),
    "indic-clap train_encoder=false features.media=clip features.text=clip_text",
]


@pytest.fixture
def parsed(tiny):
    def parse(variant):
        method, *assignments = variant.split()
        settings = {"epochs": 2, "batch_size": 8, "rate": 1e-3}
        settings |= {"student": tiny("student")} if method == "indic-clap" else {}
        settings |= {"layers": 1} if method in ("clip4clip", "avigate", "save") else {}
        return method, settings | dict(each.split("=") for each in assignments)

    return parse


@pytest.fixture
def built(training_store, parsed):
    """A model with stirred weights, its feed, and an example of each item that it can read."""

    def build(variant, stirred=True):
        (method, settings), store = parsed(variant), Store.existing(training_store)
        record = new_record(choose_dataset(store, None), method, given_settings(method, settings))
        data, kind = Snapshot(store, record.snapshot), find_method(method)
        torch.manual_seed(0)
        model = kind(
            kind.settings_type(**record.settings), Context(data, record.shapes, record.pretrained)
        )
        items = np.flatnonzero(np.arange(16) % 4 != 3 if method == "indic-clap" else np.ones(16))
        feed, examples = (
            Feed(model.eval(), data, CPU),
            np.stack([items, 3 * items + items % 3, 0 * items], 1),
        )
        model.initialise(feed.sample(examples, 0))
        for parameter in model.parameters() if stirred else ():
            parameter.data = parameter + 0.05 * parameter.requires_grad * torch.randn_like(
                parameter
            )
        return model, feed, examples

    return build


def scores_of(model, batch):
    with torch.no_grad():
        return model.score(model.encode_texts(batch), model.encode_items(batch))


def losses_of(model, batch, count):
    none = torch.zeros(count, count, dtype=torch.bool)
    return model.train()(batch, Step(0, lambda rows: rows, none, torch.Generator()))


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_trains_and_evaluates_with_the_media_deleted(variant, parsed, training_store, tmp_path):
    method, settings = parsed(variant)
    result = train(method, training_store, tmp_path, settings=settings)
    assert [each.epoch for each in result.epochs] == [0, 1, 2]
    assert all(math.isfinite(each.loss) for each in result.epochs[1:])
    found = evaluate(tmp_path, training_store, epoch="last")
    silent = method == "indic-clap" and "features.media" not in variant
    assert (found.gallery, found.left_out) == ((3, {"no_audio": 1}) if silent else (4, {}))
    assert found.t2v["R@5"] == 100


@pytest.mark.parametrize("variant", [each for each in VARIANTS if "loss=tt" not in each])
def test_no_score_depends_on_the_other_texts_and_items(variant, built):
    model, feed, examples = built(variant)
    whole = scores_of(model, feed.examples(examples))
    assert whole.std() > 1e-3
    for some in ([0], [3], [9, 1, 4], np.arange(len(examples))[::-1].tolist()):
        part = scores_of(model, feed.examples(examples[some]))
        assert torch.allclose(part, whole[some][:, some], atol=2e-6)


@pytest.mark.parametrize("variant", METHODS)
def test_it_can_learn_its_training_data(variant, parsed, training_store, tmp_path):
    method, settings = parsed(variant)
    settings |= {"epochs": 12, "patience": 12, "rate": 3e-3}
    settings |= {"langevin_steps": 2} if method == "eaglenet" else {}
    result = train(method, training_store, tmp_path, settings=settings)
    assert result.epochs[-1].loss < 0.8 * result.epochs[1].loss


@pytest.mark.parametrize("method", ["clip4clip", "save", "eaglenet"])
def test_padding_changes_nothing_by_default_and_does_as_released(method, built):
    moved = {}
    for padding in ("masked", "released"):
        model, feed, examples = built(f"{method} padding={padding}")
        batch = feed.examples(examples)
        before = scores_of(model, batch)
        if padding == "released":
            model.padding_frame += 1 + model.padding_frame.flip(0)
        batch["frames"] = batch["frames"] + 3 * ~batch["frames_mask"][..., None]
        if "speech" in batch:
            batch["speech"] = batch["speech"] + 3 * (batch["speech_ids"] == 0)[..., None]
        moved[padding] = not torch.allclose(before, scores_of(model, batch), atol=1e-6)
    assert moved == {"masked": False, "released": method != "clip4clip"}


@pytest.mark.parametrize("method", ["clip4clip", "avigate", "save"])
def test_a_zero_shot_start_passes_the_frames_through(method, built):
    model, feed, examples = built(method, stirred=False)
    batch = feed.examples(examples)
    frames, items = unit(batch["frames"]), model.encode_items(batch)
    if "vectors" in items:
        assert torch.allclose(unit(items["vectors"]), unit(frames.sum(1)), atol=1e-5)
    else:
        assert torch.allclose(unit(items["tokens"]), frames, atol=1e-5)


def test_untrained_towers_give_the_cached_values(built):
    tuned, frozen = (built(f"save {each}", stirred=False) for each in (TOWERS, ""))
    batches = [feed.examples(examples) for _, feed, examples in (tuned, frozen)]
    for read in (
        lambda m, b: m.encode_texts(b),
        lambda m, b: m.frames(b)[0],
        lambda m, b: masked(*m._speech(b)),
    ):
        ours, cached = (
            read(each[0], batch) for each, batch in zip((tuned, frozen), batches, strict=True)
        )
        assert (ours - cached).abs().max() < 0.02 * cached.abs().max()


def masked(values, mask):
    return values * mask[..., None]


def test_only_the_chosen_blocks_of_clip_are_trained(built):
    model, feed, examples = built("clip4clip pooling=mean text_blocks=1 vision_blocks=1")
    sum(losses_of(model, feed.examples(examples), 16).values()).backward()
    moved = {name.split(".attn")[0] for name, p in model.named_parameters() if p.grad is not None}
    assert {name for name in moved if name.count(".") == 3 and "blocks" in name} == {
        "clip.text.blocks.1",
        "clip.vision.blocks.1",
    }


def test_on_frozen_features_the_energy_reaches_eaglenets_head(built):
    model, feed, examples = built("eaglenet")
    terms = losses_of(model, feed.examples(examples), 16)
    (terms["energy"] + terms["support_energy"]).backward()
    for parameter in (model.head.radius.weight, model.head.graph.relations["tt"].weight):
        assert parameter.grad.abs().max() > 0
    assert int(model.energy.filled) == 32


def test_evaluation_does_not_depend_on_the_block_size(
    parsed, training_store, tmp_path, monkeypatch
):
    train("eaglenet", training_store, tmp_path, settings=parsed("eaglenet")[1])
    usual = evaluate(tmp_path, training_store, split="all")
    monkeypatch.setattr(find_method("eaglenet"), "scores_at_once", (5, 3))
    monkeypatch.setattr("featcache.eval.measures._KEPT_BYTES", 1)
    monkeypatch.setattr("featcache.eval.measures._MAPPED_ITEMS", 1)
    monkeypatch.setattr("featcache.methods.eaglenet.head._CPU_TILE", (2, 3))
    assert evaluate(tmp_path, training_store, split="all") == usual
    assert usual.notes == ["10 of these items were in the training data, which flatters the run."]


@given(st.integers(0, 10**6), st.sampled_from(["relational", "plain"]), st.booleans())
def test_eaglenets_head_equals_the_direct_form_with_its_gradients(seed, graph, positions):
    torch.manual_seed(seed)
    head = Head(8, 3, graph, 2, positions).double().eval()
    for parameter in head.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    texts, frames, noise = (torch.randn(s).double() for s in ((18, 8), (5, 3, 8), (5, 18, 4, 8)))
    mask = torch.arange(3) < torch.randint(1, 4, (5, 1))
    results = []
    for pairs in (
        head(texts, frames, mask, lambda v, t: noise[v, t]),
        direct.eaglenet_pairs(head, texts, frames, mask, noise),
    ):
        results.append([*pairs, *torch.autograd.grad(pairs[0].square().sum(), head.parameters())])
    for ours, theirs in zip(*results, strict=True):
        assert torch.allclose(ours, theirs, atol=1e-9)


@given(st.integers(0, 10**6))
def test_the_resamplers_attention_equals_the_direct_form(seed):
    torch.manual_seed(seed)
    block = ResamplerBlock(12, 3).double()
    for parameter in block.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    x, audio = torch.randn(2, 4, 12).double(), torch.randn(2, 9, 12).double()
    mask = torch.arange(9) < torch.randint(1, 10, (2, 1))
    ours = block.read(x, standardised(audio), mask)
    assert torch.allclose(ours, direct.resampler_attention(block, x, audio, mask), atol=1e-9)


def test_the_quick_random_numbers_have_the_right_distribution():
    torch.manual_seed(0)
    noise, kept = uniform((333, 301), CPU), half_kept(torch.empty(333, 301))
    assert 0 <= noise.min() < 1e-3 and 0.999 < noise.max() < 1
    assert (noise.mean(), noise.var()) == pytest.approx((1 / 2, 1 / 12), 0.02)
    assert (kept.unique().tolist(), kept.mean()) == ([0, 2], pytest.approx(1, 0.02))


def test_saves_losses_stay_finite_where_the_released_ones_do_not():
    tokens = torch.ones(2, 3, 4)
    assert global_and_local(tokens[:, 0], tokens, tokens[..., 0] > 0, 100, 1)[1].isfinite().all()
    flat = torch.zeros(3, 3, requires_grad=True)
    for has_sound in ([True, True, True], [True, False, False]):
        (loss := alignment_loss(flat, torch.eye(3), torch.tensor(has_sound), 5)).backward()
        assert loss.isfinite() and flat.grad.isfinite().all()


def test_the_distillation_losses_meet_their_identities():
    torch.manual_seed(0)
    student, text, media = unit(torch.randn(3, 6, 16))

    def loss(kind, student=student, duplicates=None, **settings):
        settings = IndicClapSettings(loss=kind, **settings)
        return float(sum(distillation_losses(student, text, media, settings, duplicates).values()))

    assert loss("hybrid", nce_weight=0) == pytest.approx(loss("tt-mse") / 2)
    assert loss("hybrid", nce_weight=1) == pytest.approx(loss("at-nce"))
    assert (loss("tt-mse", text), loss("at-mse", media)) == (0, 0)
    assert loss("at-nce", 0 * student) == pytest.approx(math.log(6))
    pairs = torch.eye(6, dtype=torch.bool)[[1, 0, 3, 2, 5, 4]]
    assert loss("at-nce", 0 * student, pairs) == pytest.approx(math.log(5))


def test_the_student_loads_in_sentence_transformers(parsed, training_store, tmp_path):
    from sentence_transformers import SentenceTransformer

    from featcache.methods.runs import Run

    result = train(
        "indic-clap", training_store, tmp_path, settings=parsed("indic-clap loss=tt-mse")[1]
    )
    assert result.best_epoch
    data = featcache.open(training_store, snapshot=result.snapshot)
    student, texts = Run.at(tmp_path).model(data).student, ["god a", "2 UNSEEN", "w " * 200]
    theirs = SentenceTransformer(str(tmp_path / "student"), device="cpu").encode(texts)
    assert np.allclose(theirs, unit(student(student.tokenize(texts))).detach(), atol=1e-5)


def test_each_language_can_have_a_model_of_its_own(parsed, training_store, tmp_path):
    joint = train("indic-clap", training_store, tmp_path / "j", settings=parsed("indic-clap")[1])
    settings = parsed("indic-clap joint=false")[1]
    apart = train("indic-clap", training_store, tmp_path / "a", settings=settings)
    assert {code: 2 * part.examples for code, part in apart.parts.items()} == dict.fromkeys(
        ("hi", "bn"), joint.examples
    )
    whole, hindi = (evaluate(tmp_path / run, training_store) for run in ("a", "a/hi"))
    assert whole.languages["hi"] == hindi.languages["hi"]
    assert whole.fidelity == pytest.approx(
        np.mean([m.fidelity for m in whole.languages.values()]), abs=0.01
    )
    assert whole.teacher.queries == 9
    assert "table.jsonl" in whole.notes[0]

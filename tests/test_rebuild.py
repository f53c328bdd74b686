"""A changed feature is built beside the old one, and takes its name only when complete."""

import json
import shutil
from pathlib import Path

import pytest

import featcache
from featcache import InputError
from tests.making import cli_json, counts, save_clip_model, write_video


@pytest.fixture
def lengths(store, tmp_path, monkeypatch):
    """A store of two of a user's features, one made from the other, and the path of their code."""
    monkeypatch.chdir(tmp_path)
    code = Path(shutil.copy(Path(__file__).with_name("worker_features.py"), "mine.py")).absolute()
    Path("list.csv").write_text("id,caption\na,x\nb,x x\nc,x x x\n")
    Path("own.yaml").write_text("length: {teacher: mine:length}\ndoubled: {teacher: mine:doubled}")
    featcache.extract("list.csv", store, recipe="own.yaml", settings={"length.seconds": 0.05})
    Path("list.csv").unlink()
    monkeypatch.chdir("/")
    return code


def doubled(data):
    return [data["doubled"][item].item() for item in data.ids]


def test_a_stopped_rebuild_changes_no_name_and_resumes_unasked(lengths, store, monkeypatch):
    training = featcache.open(store)
    assert counts(featcache.rebuild(store), "length") == (0, 3, 0, 0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setenv("FAIL_AT", "x x x")
        featcache.rebuild(store, settings={"length.offset": 10})
    assert doubled(featcache.open(store)) == [2, 6, 10]
    summary = featcache.rebuild(store)
    assert counts(summary, "length") in ((1, 2, 0, 0), (2, 1, 0, 0))  # lanes may swap two items
    assert counts(summary, "doubled") == (3, 0, 0, 0)
    assert "length: offset changed from 0 to 10." in summary.notes
    assert doubled(featcache.open(store)) == [22, 26, 30]
    assert doubled(featcache.open(store, recipe="own")) == [22, 26, 30]
    assert doubled(training) == [2, 6, 10]
    back = cli_json("rebuild", "--store", store, "--set", "length.offset=0")
    assert back["features"]["doubled"]["cached"] == 3


@pytest.mark.parametrize("asked", [{"recipe": "zero-shot"}, {"features": "clip,clip_text"}])
def test_a_nightly_extraction_keeps_what_a_rebuild_chose(clips, store, tmp_path, tiny_clip, asked):
    def nightly(**settings):
        summary = featcache.extract(source, store, settings={"clip": settings}, **asked)
        data = featcache.open(store)
        models = {data[name].spec.weights.location for name in data}
        return counts(summary)[0], len(data["clip"]["a"]), models, summary.notes

    (source := clips / "list.csv").write_text("id,caption\na,a cat\n")
    other = save_clip_model(tmp_path / "other", seed=1)
    nightly(model=tiny_clip)
    featcache.rebuild(store, settings={"clip.num_frames": 3, "clip.model": other})
    source.write_text("id,caption\na,a cat\nb,a dog\n")

    assert nightly() == (1, 3, {other}, ["clip has the model, num_frames that a rebuild chose."])
    assert nightly(num_frames=5) == (2, 5, {other}, ["clip: num_frames changed from 3 to 5."])
    assert nightly()[:3] == (2, 12, {other})


@pytest.fixture
def recipes(clips, store, tmp_path, tiny_clip):
    """Extracts with a recipe of these settings, and gives each feature's model."""
    (clips / "list.csv").write_text("id,caption\na,a cat\n")

    def extract(name, text=(), **picture):
        recipe = {
            "clip": {"settings": {"model": tiny_clip} | picture},
            "clip_text": {"settings": dict(text)},
        }
        (tmp_path / f"{name}.yaml").write_text(json.dumps(recipe))
        featcache.extract(clips / "list.csv", store, recipe=tmp_path / f"{name}.yaml")
        return models(store, name)

    return extract


def models(store, recipe=None):
    data = featcache.open(store, recipe=recipe)
    return [data[name].spec.weights.location for name in ("clip", "clip_text")]


def test_no_rebuild_parts_a_text_feature_from_its_model(recipes, store, tmp_path, tiny_clip):
    other = save_clip_model(tmp_path / "other", seed=1)
    recipes("few", num_frames=2), recipes("both", {"model": tiny_clip})

    summary = featcache.rebuild(store, settings={"clip.model": other, "clip_text.model": other})

    assert "rebuild with --recipe few" in summary.notes[0]
    assert models(store, "few") == [tiny_clip] * 2
    assert models(store, "both") == recipes("both", {"model": tiny_clip}) == [other] * 2
    featcache.rebuild(store, settings={"clip.model": tiny_clip})
    assert models(store) == [tiny_clip] * 2


def test_a_recipe_that_is_edited_after_a_rebuild_rules_again(recipes, store):
    def frames(**settings):
        recipes("own", **settings)
        return len(featcache.open(store)["clip"]["a"])

    frames(num_frames=2)
    featcache.rebuild(store, settings={"clip.num_frames": 3})

    assert [frames(num_frames=n) for n in (2, 2, 4, 2)] == [3, 3, 4, 2]


def test_a_feature_that_never_finished_can_be_given_up(extract, clips, store, tmp_path):
    code = "import featcache\n@featcache.feature(frames=1)\ndef bad(sample):\n    return 1 / 0\n"
    (tmp_path / "faulty.py").write_text(code)
    extract(clips)
    with pytest.raises(ZeroDivisionError):
        extract(clips, f"{tmp_path}/faulty.py:bad")
    for unfinished, names in ((False, ["bad", "clip"]), (True, ["clip"])):
        featcache.gc(store, delete=True, grace_seconds=0, unfinished=unfinished)
        assert sorted(featcache.open(store).features) == names


def test_edited_code_is_noticed_and_a_chosen_item_is_forced(lengths, store):
    forced = featcache.rebuild(store, "length", force="b")
    assert counts(forced, "length") == counts(forced, "doubled") == (1, 2, 0, 0)
    lengths.write_text(lengths.read_text().replace("return 2 *", "return 3 *"))
    featcache.rebuild(store)
    assert doubled(featcache.open(store)) == [3, 9, 15]


def test_both_towers_move_to_a_new_model_together_or_not_at_all(extract, clips, store, tmp_path):
    (clips / "list.csv").write_text("id,caption\na,a cat\nb,a dog\nbad,a cow\n")
    (clips / "bad.mp4").write_text("<html>")
    extract(clips / "list.csv", "clip,clip_text", {"clip.num_frames": 2})
    assert featcache.rebuild(store).failed_items == 0
    assert featcache.rebuild(store, retry_failed=True).failed_items == 1
    other, old = save_clip_model(tmp_path / "other", seed=1), featcache.open(store).record.bindings
    (clips / "a.mp4").unlink()
    summary = featcache.rebuild(store, "clip", settings={"clip.model": other})
    assert "still names the earlier" in summary.notes[0]
    assert featcache.open(store).record.bindings == old
    write_video(clips / "a.mp4", seed=0)
    assert counts(featcache.rebuild(store)) == (1, 1, 0, 1)
    data = featcache.open(store)
    assert [data[name].spec.weights.location for name in data] == [other] * 2
    assert data["clip"]["a"].shape == (2, 32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "lenght"}, "Did you mean 'length'"),
        ({"recipe": "save"}, "Choose from: own"),
        ({"settings": {"length.ofset": 1}}, "Did you mean 'length.offset'"),
        ({"settings": {"offset": 1}}, "with its feature"),
        ({"force": "z"}, "no such id"),
    ],
)
def test_a_mistake_in_a_rebuild_is_named(lengths, store, options, message):
    with pytest.raises(InputError, match=message):
        featcache.rebuild(store, **options)

import os
import pickle
import shutil

import numpy as np
import pytest
import zarr

import featcache
from featcache import AbsentError, InputError
from featcache.extraction import orders
from tests.conftest import DEMO
from tests.making import counts, save_clip_model, tone, write_video, write_wav


def test_a_folder_becomes_features_and_a_rerun_computes_nothing(extract, clips, store):
    assert counts(extract(clips)) == (3, 0, 0, 0)
    data = featcache.open(store)
    assert data.ids == ["a.mp4", "b.mp4", "sub/c.mkv"]
    values = data["clip"].take(data.ids)
    assert (values.shape, values.dtype) == ((3, 12, 32), np.float16)
    assert np.array_equal(data["clip"]["b.mp4"], values[1]) and not np.array_equal(*values[:2])
    assert np.allclose(data["clip"].times_seconds("a.mp4")[:3], [0.1, 0.3, 0.6])
    commits = sorted(store.glob("features/*/log/*"))
    assert counts(extract(clips)) == (0, 3, 0, 0)
    assert sorted(store.glob("features/*/log/*")) == commits


def test_stock_zarr_reads_the_same_values_as_our_reader(demo_store):
    data = featcache.open(demo_store)
    ids = dict(zip(data.items.fingerprints("media").to_pylist(), data.ids, strict=True))
    seen = []
    for name in ("clip", "whisper", "clip_speech"):
        for segment in (demo_store / "features" / data[name].spec.key).glob("seg/*.zarr"):
            group = zarr.open_group(segment, mode="r")
            for row, fingerprint in enumerate(group["fingerprints"][:]):
                ours = data[name][ids[fingerprint.tobytes()]]
                if name == "whisper":
                    start, end = group["values_offsets"][row : row + 2]
                    assert group["values"][start:end].tobytes().decode() == ours.text
                else:
                    assert np.array_equal(group["values"][row], ours)
                seen.append(name)
    assert seen == ["clip"] * 5 + ["whisper"] * 2 + ["clip_speech"] * 2


def test_renaming_copying_and_moving_compute_nothing(extract, clips, store, tmp_path):
    extract(clips)
    before = featcache.open(store)["clip"]["a.mp4"]
    (clips / "a.mp4").rename(clips / "sub/renamed.mp4")
    shutil.copy(clips / "b.mp4", clips / "copy.mp4")
    moved = shutil.move(clips, tmp_path / "elsewhere/clips")
    assert counts(extract(moved)) == (0, 3, 0, 0)
    data = featcache.open(store)
    assert data.ids == ["b.mp4", "copy.mp4", "sub/c.mkv", "sub/renamed.mp4"]
    assert np.array_equal(data["clip"]["sub/renamed.mp4"], before)


def test_editing_one_file_recomputes_that_file_even_with_size_and_time_restored(
    extract, clips, store
):
    path = clips / "a.mp4"
    path.write_bytes(path.read_bytes().ljust(50_000, b"\0"))
    extract(clips)
    old, stat = featcache.open(store), path.stat()
    path.write_bytes(write_video(path, seed=9).read_bytes().ljust(50_000, b"\0"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert counts(extract(clips)) == (1, 2, 0, 0)
    new = featcache.open(store)
    assert not np.array_equal(new["clip"]["a.mp4"], old["clip"]["a.mp4"])
    assert np.array_equal(new["clip"]["b.mp4"], old["clip"]["b.mp4"])


def test_a_feature_left_out_of_a_run_is_pending_for_an_edited_file_not_stale(extract, clips, store):
    extract(clips)
    write_video(clips / "a.mp4", seed=9)
    extract(clips, "whisper", {"whisper.model": "base"})
    clip = featcache.open(store)["clip"]
    assert (clip.status("a.mp4"), clip.status("b.mp4")) == ("pending", "ok")


def test_a_whisper_setting_recomputes_whisper_and_clip_speech_only(demo_store, store):
    shutil.copytree(demo_store, store)
    arguments = DEMO, store, "clip,whisper,clip_speech"
    settings = {"whisper.model": "base", "whisper.language": "en"}
    preview = featcache.plan(*arguments, settings=settings)
    assert preview.features["whisper"].why == ["language changed from auto to en"]
    assert preview.features["clip_speech"].why == ["its input whisper changed"]
    assert preview.stages == [["whisper"], ["clip_speech"]]
    summary = featcache.extract(*arguments, settings=settings)
    assert counts(summary, "clip") == (0, 5, 0, 0)
    assert counts(summary, "whisper") == counts(summary, "clip_speech") == (2, 0, 3, 0)
    # Left unnamed, an input keeps its settings; and the earlier feature is still there.
    assert featcache.plan(DEMO, store, "clip_speech").stages == []
    assert (
        featcache.plan(*arguments, settings={"whisper.model": "openai/whisper-base"}).stages == []
    )


def test_the_plan_says_why_and_what_it_costs_and_makes_no_store(extract, clips, store):
    first = extract(clips, call=featcache.plan)
    assert first.features["clip"].why == ["3 new"] and not store.exists()
    assert first.estimated_bytes == 3 * (12 * (32 * 2 + 8) + 32 * 4) and first.estimated_seconds > 0
    extract(clips)
    write_video(clips / "a.mp4", seed=7)
    for seed in (8, 9):
        write_video(clips / f"{seed}.mp4", seed=seed)
    assert extract(clips, call=featcache.plan).features["clip"].why == ["2 new", "1 edited"]
    changed = extract(clips, settings={"clip.num_frames": 4}, call=featcache.plan).features["clip"]
    assert (changed.compute, changed.why[-1]) == (5, "num_frames changed from 12 to 4")


def test_the_key_follows_the_weights_and_not_where_they_lie(extract, clips, tiny_clip, tmp_path):
    extract(clips)
    copy = shutil.copytree(tiny_clip, tmp_path / "copy")
    assert counts(extract(clips, settings={"clip.model": copy})) == (0, 3, 0, 0)
    save_clip_model(copy, seed=1)
    assert counts(extract(clips, settings={"clip.model": copy})) == (3, 0, 0, 0)


def test_each_item_has_an_honest_outcome_and_bad_files_stop_nothing(extract, clips, store):
    write_wav(clips / "song.wav", tone(1))
    (clips / "page.mp4").write_text("<html>")
    cut = write_video(clips / "cut.mkv", seed=5, frames=200)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    summary = extract(clips)
    assert (counts(summary), summary.failed_items) == ((3, 0, 1, 2), 2)
    assert {(f.id, f.status) for f in summary.failures} == {
        ("cut.mkv", "damaged"),
        ("page.mp4", "unreadable"),
    }
    clip = featcache.open(store)["clip"]
    assert clip["cut.mkv"].shape == (12, 32)
    with pytest.raises(AbsentError, match=r"no_video.*no video track"):
        clip["song.wav"]
    with pytest.raises(AbsentError, match=r"page\.mp4.*unreadable"):
        clip.take(["a.mp4", "page.mp4"])
    with pytest.raises(AbsentError, match="no item 'z'"):
        clip.take(["z"])
    again = extract(clips)
    assert (counts(again), again.failed_items) == ((0, 3, 1, 2), 0)
    assert extract(clips, retry_failed=True).failed_items == 2
    assert counts(extract(clips, force="b.mp4")) == (1, 2, 1, 2)


def test_captions_spans_and_missing_files_of_a_manifest(extract, clips, store):
    manifest = clips / "list.csv"
    manifest.write_text(
        "id,path,start,end,caption\nearly,a.mp4,0,1,a cat\nearly,a.mp4,0,1,a dog\n"
        "late,a.mp4,2,3,a cat\nb,,,,\nlater,later.mp4,,,a cow\n"
    )
    summary = extract(manifest, "clip,clip_text")
    assert (counts(summary), counts(summary, "clip_text")) == ((3, 0, 0, 1), (3, 0, 0, 0))
    data = featcache.open(store)
    assert data["clip_text"]["early"].shape == (2, 32)
    assert np.array_equal(data["clip_text"]["early"][0], data["clip_text"]["late"][0])
    assert (
        2 <= data["clip"].times_seconds("late").min() < data["clip"].times_seconds("late").max() < 3
    )
    assert (data["clip_text"].status("b"), data["clip"].status("later")) == (
        "no_caption",
        "missing",
    )
    write_video(clips / "later.mp4", seed=8)
    assert counts(extract(manifest, "clip,clip_text")) == (1, 3, 0, 0)


def test_deleted_media_keeps_its_features_and_its_feature_keeps_the_name(extract, clips, store):
    (clips / "list.csv").write_text("id\na\nb\n")
    extract(clips / "list.csv")
    (clips / "a.mp4").unlink()
    assert counts(extract(clips / "list.csv")) == (0, 2, 0, 0)
    write_video(clips / "b.mp4", seed=12)
    summary = extract(clips / "list.csv", settings={"clip.num_frames": 2})
    assert counts(summary) == (1, 0, 0, 1) and "still names the earlier" in summary.notes[0]
    clip = featcache.open(store)["clip"]
    assert (clip["a"].shape, clip.status("b")) == ((12, 32), "pending")


def test_a_snapshot_is_unmoved_by_later_runs_and_by_moving_the_store(
    extract, clips, store, tmp_path
):
    extract(clips)
    old = featcache.open(store)
    write_video(clips / "d.mp4", seed=4)
    extract(clips, settings={"clip.sampling": "per_second"})
    assert pickle.loads(pickle.dumps(old))["clip"]["a.mp4"].shape == (12, 32)
    moved = shutil.move(store, tmp_path / "moved")
    reopened, latest = featcache.open(moved, snapshot=old.id), featcache.open(moved)
    assert (len(reopened), reopened["clip"]["a.mp4"].shape) == (3, (12, 32))
    assert [value.shape for value in latest["clip"].take(latest.ids)] == [(3, 32)] * 4


def test_recipes_bind_names_side_by_side(clips, store, tiny_clip, tmp_path):
    for name, frames in (("few", 2), ("many", 5)):
        (tmp_path / f"{name}.yaml").write_text(
            f"clip:\n  settings: {{model: {tiny_clip}, num_frames: {frames}}}\n"
            f"middle:\n  teacher: clip\n  settings: {{model: {tiny_clip}, num_frames: 1}}\n"
        )
        featcache.extract(clips, store, recipe=tmp_path / f"{name}.yaml")
    latest = featcache.open(store)
    assert len(featcache.open(store, recipe="few")["clip"]["a.mp4"]) == 2
    assert np.array_equal(latest["clip"]["a.mp4"][2], latest["middle"]["a.mp4"][0])


def test_datasets_share_features_and_a_second_one_cannot_take_a_name(
    extract, clips, store, tmp_path
):
    extract(clips)
    other = write_video(tmp_path / "other/clips/z.mp4", seed=20).parent
    shutil.copy(clips / "a.mp4", other)
    (tmp_path / "clips.csv").write_text("id\na\nb\nc\n")
    for source, media in ((other, None), (tmp_path / "clips.csv", clips)):
        with pytest.raises(InputError, match="already has a dataset named 'clips'"):
            extract(source, media=media)
    assert counts(extract(other, name="other/../x")) == (1, 1, 0, 0)
    with pytest.raises(InputError, match="several datasets"):
        featcache.open(store)
    assert featcache.open(store, "other/../x").ids == ["a.mp4", "z.mp4"]


@pytest.mark.parametrize(
    ("features", "settings", "message"),
    [
        ("clipp", {}, "Did you mean 'clip'"),
        ("", {}, "Give --features"),
        ("clip", {"clip.num_frame": 3}, "Did you mean 'clip.num_frames'"),
        ("clip", {"clip.num_frames": 0}, "Bad value 0 for clip.num_frames"),
        ("clip", {"whisper.language": "en"}, "this run has: clip"),
        ("clip", {"num_frames": 3}, "with its feature"),
        ("clip", {"clip.model": "./nowhere"}, "neither a folder nor a hub id"),
        ("clip", {"clip.model": "ViT-B-32/opnai"}, "Did you mean 'ViT-B-32/openai'"),
        ("whisper", {"whisper.model": "bse"}, "Unknown Whisper model"),
        ("whisper", {"whisper.model": "base", "whisper.language": "eng"}, "Did you mean 'en'"),
    ],
)
def test_a_mistake_fails_before_any_work(extract, clips, store, features, settings, message):
    with pytest.raises(InputError, match=message):
        extract(clips, features, settings)
    assert not store.exists()


def test_a_store_that_cannot_be_written_fails_before_any_work(clips):
    with pytest.raises(InputError, match="Cannot write to the store"):
        featcache.extract(clips, clips / "a.mp4/store", "clip")
    with pytest.raises(InputError, match="holds other files"):
        featcache.extract(clips, clips, "clip")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clip: {}\nclip: {}\n", "'clip' twice"),
        ("clip: {setings: {}}\n", "Did you mean 'clip.settings'"),
        ("- clip\n", "must map each feature"),
        ("clip: {}\nclip_speech: {inputs: {whisper: clip}}\n", "reads a transcript as its whisper"),
        ("whisper: {settings: {model: base, language: nope}}\n", "Did you mean 'no'"),
    ],
)
def test_a_bad_recipe_is_refused(clips, store, tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        featcache.plan(clips, store, recipe=tmp_path / "r.yaml")


@pytest.mark.parametrize("column", ["id", "id,path"])
def test_a_manifest_is_read_again_only_if_its_items_may_differ(
    extract, clips, store, monkeypatch, column
):
    reads, load = [], orders.load_dataset
    monkeypatch.setattr(orders, "load_dataset", lambda *given: reads.append(1) or load(*given))

    def run(**options):
        reads.clear()
        return counts(extract(clips / "list.csv", **options)), len(reads)

    rows = {"id": "a,cat\nd,cow\n", "id,path": "a,a.mp4,cat\nd,d.mkv,cow\n"}[column]
    (clips / "list.csv").write_text(f"{column},label\n{rows}")
    assert (run(), run()) == (((1, 0, 0, 1), 1), ((0, 1, 0, 1), 0))
    write_video(clips / "d.mkv", seed=8)
    assert run() == ((1, 1, 0, 0), column == "id")
    write_video(clips / "a.mp4", seed=9)
    assert (run(), run()) == (((1, 1, 0, 0), 0), ((0, 2, 0, 0), 0))
    (clips / "list.csv").write_text(f"{column},label\n{rows.replace('cat', 'dog')}")
    assert (run()[1], run(class_prompt="A {label}")[1]) == (1, 1)
    assert featcache.open(store).item("a").captions == ("A dog",)


def test_files_that_were_never_seen_each_count_as_failed(extract, clips):
    (clips / "m.csv").write_text("id\na\nlost\ngone\nmislaid\n")
    assert counts(extract(clips / "m.csv")) == (1, 0, 0, 3)

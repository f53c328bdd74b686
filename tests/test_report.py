"""The report, as a real browser shows it."""

import base64
import io
import json
import shutil

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import sync_playwright

import featcache
from featcache import InputError
from featcache.eval import evaluate
from featcache.features.values import unit_length
from featcache.media import read_frames
from featcache.reporting import neighbours, training
from featcache.train import train
from tests.conftest import DEMO
from tests.making import cli_json, write_video

MARKUP = '"><img src=x onerror=alert(1)><script>alert(1)</script> {{ 7*7 }} $\\frac$ &amp;'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def show():
    """From a report to its page, which has asked for nothing and complained of nothing."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")

    def opened(result):
        page, events = browser.new_page(), []
        for kind in ("request", "console", "dialog", "pageerror"):
            page.on(kind, lambda event: events.append(getattr(event, "url", event)))
        page.goto(f"file://{result.out}")
        assert events == [page.url]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.body.scrollWidth <= innerWidth")
        return page

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=QUIET)
        yield opened
        browser.close()


def rows(page, table):
    cells = (row.locator("th, td").all_inner_texts() for row in page.locator(f"{table} tr").all())
    return [[" ".join(cell.split()) for cell in row] for row in cells]


def manifest(folder, *items):
    (folder / "m.jsonl").write_text("\n".join(map(json.dumps, items)))
    return folder / "m.jsonl"


def write_smaller(source, path):
    with av.open(str(source)) as given, av.open(str(path), "w") as made:
        stream = made.add_stream("libx264", 30, options={"crf": "24", "preset": "ultrafast"})
        stream.width, stream.height = 480, 270
        for number, frame in enumerate(given.decode(video=0)):
            smaller = av.VideoFrame.from_ndarray(
                frame.to_ndarray(width=480, height=270, format="rgb24")
            )
            smaller.pts = number
            made.mux(stream.encode(smaller))
        made.mux(stream.encode())


def test_it_shows_real_clips_and_finds_what_leaks_between_splits(demo_store, store, tmp_path, show):
    clips = shutil.copytree(DEMO, tmp_path / "clips")
    shutil.copytree(demo_store, store)
    write_smaller(clips / "flower.webm", clips / "smaller.mp4")
    shutil.copy(clips / "friday.mp4", clips / "copy.mp4")
    (clips / "broken.mp4").write_text("no video")
    splits = {"flower": "train", "friday": "train", "nasa_13013": "train", "tears_of_steel": "test"}
    splits |= dict.fromkeys(("smaller", "copy", "broken", "gone"), "test")
    source = manifest(clips, *({"id": name, "split": split} for name, split in splits.items()))
    featcache.extract(source, store, "clip,whisper", settings={"whisper.model": "base"})

    result = featcache.report(store, tmp_path / "report.html", name="m")
    page = show(result)

    assert (
        result.findings
        == page.locator("#findings li").all_inner_texts()
        == [
            "Items that failed: 1 missing, 1 unreadable.",
            "Pairs of items in different splits: 1 with the same content, 1 nearly the same.",
        ]
    )
    assert [row[:2] for row in rows(page, "#duplicates")] == [
        ["friday train", "copy test"],
        ["flower train", "smaller test"],
    ]
    assert [row[:2] for row in rows(page, "#failures")[1:]] == [
        ["broken", "unreadable"],
        ["gone", "missing"],
    ]
    assert "83 % with sound 50 % with speech" in " ".join(page.inner_text(".facts").split())
    assert page.locator(".map [title]").count() == 6
    friday = page.locator("article", has=page.get_by_text("friday", exact=True))
    assert "crown jewels" in friday.inner_text()
    used = read_frames(clips / "friday.mp4").pixels
    for index in (0, 11):
        url = friday.locator("img").nth(index).get_attribute("src")
        shown = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
        frames = np.stack([Image.fromarray(each).resize(shown.size) for each in used])
        assert np.abs(frames - np.array(shown, int)).mean((1, 2, 3)).argmin() == index


def test_names_and_captions_stay_text(extract, clips, store, tmp_path, tiny_clip, show):
    odd = {"path": "a.mp4", "caption": MARKUP, "split": MARKUP, "label": MARKUP, "text": MARKUP}
    source = manifest(
        clips,
        {"id": MARKUP, **odd},
        {"id": "\u202egpj.exe", "path": "b.mp4", "caption": "猫" * 90_000},
        {"id": f"lost {MARKUP}", "path": f"{MARKUP}.mp4"},
    )
    recipe = {MARKUP: {"teacher": "clip", "settings": {"model": tiny_clip}}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    featcache.extract(source, store, recipe=tmp_path / "recipe.yaml", name=MARKUP)

    result = featcache.report(store, tmp_path / "report.html")
    page = show(result)

    assert page.locator("script, [onerror]").count() == 0 and result.size_bytes < 300_000
    assert page.inner_text("h1") == rows(page, "#features")[1][0] == MARKUP
    assert page.locator("article bdi").all_inner_texts() == [MARKUP, "\\u202egpj.exe"]
    assert page.locator("article dd").first.inner_text() == MARKUP
    assert page.locator(".map a").first.get_attribute("title").startswith(MARKUP)


def test_no_picture_is_shown_of_a_file_that_is_gone_or_changed(
    extract, clips, store, tmp_path, show
):
    extract(clips)
    (clips / "a.mp4").unlink()
    write_video(clips / "b.mp4", seed=9)

    page = show(featcache.report(store, tmp_path / "report.html"))

    assert [each.locator("img").count() for each in page.locator("article").all()] == [0, 0, 12]
    assert page.locator("article p").all_inner_texts() == [
        "The file is not there.",
        "The file has changed since it was extracted.",
    ]
    assert "Everything is computed" in page.inner_text("#findings")


def test_spans_of_one_file_in_two_splits_are_a_leak(extract, clips, store, tmp_path):
    spans = [
        ("a.mp4", 0, "train"),
        ("a.mp4", 1, "train"),
        ("a.mp4", 2, "test"),
        ("b.mp4", 0, "test"),
    ]
    items = (
        {"id": f"{p}{t}", "path": p, "start": t, "end": t + 1, "split": s} for p, t, s in spans
    )
    extract(manifest(clips, *items))

    result = cli_json("report", "--store", store, "--out", tmp_path / "report.html")

    assert result["duplicates"]["spans"] == {"pairs": 1, "across_splits": 1}
    assert result["duplicates"]["exact"]["pairs"] == 0


def test_a_span_of_a_copy_is_a_leak(extract, clips, store, tmp_path):
    shutil.copy(clips / "a.mp4", clips / "copy.mp4")
    cut = {"id": "copy", "start": 1, "end": 2, "split": "test"}
    extract(manifest(clips, {"id": "a", "split": "train"}, cut))

    result = featcache.report(store, tmp_path / "report.html")

    assert result.duplicates["spans"] == {"pairs": 1, "across_splits": 1}


def test_each_two_splits_that_share_a_clip_are_shown(extract, clips, store, tmp_path, show):
    (clips / "empty.mp4").touch()
    splits, files = ("val", "train", "test"), ("a.mp4", "empty.mp4")
    extract(
        manifest(clips, *({"id": f[0] + s, "path": f, "split": s} for s in splits for f in files))
    )

    page = show(featcache.report(store, tmp_path / "report.html"))

    assert [row[:2] for row in rows(page, "#duplicates")] == [
        ["aval val", "atrain train"],
        ["aval val", "atest test"],
        ["atrain train", "atest test"],
    ]


def test_an_import_is_checked_by_the_files_of_its_manifest(clips, store, tmp_path, show):
    (tmp_path / "arrays").mkdir()
    places = {"x": ("a.mp4", "train"), "y": ("a.mp4", "test"), "z": ("b.mp4", "test")}
    for number, name in enumerate(places):
        np.save(tmp_path / f"arrays/{name}.npy", np.eye(3)[number])
    items = [{"id": name, "path": path, "split": s} for name, (path, s) in places.items()]

    def report(*items):
        source, name = manifest(clips, *items), str(len(items))
        featcache.import_features(tmp_path / "arrays", store, "theirs", name=name, manifest=source)
        return featcache.report(store, tmp_path / "report.html", name=name)

    assert report(*items).duplicates["exact"] == {"pairs": 1, "across_splits": 1}
    page = show(report(items[0], items[2]))
    assert "near ones could not be looked for" in page.inner_text("#findings")
    assert page.locator("article img").count() == 24


def test_runs_stand_side_by_side(training_store, store, tmp_path, show, monkeypatch):
    shutil.copytree(training_store, store, ignore=shutil.ignore_patterns("pins"))
    quick = {"epochs": 2, "batch_size": 8}
    train("clip4clip", store, tmp_path / "mean", settings=quick | {"pooling": "mean"})
    train("eaglenet", store, tmp_path / "eagle", settings=quick)
    expected = evaluate(tmp_path / "mean", store)
    monkeypatch.setattr(training, "_ENCODED_ITEMS", 0)  # as for a large test split

    page = show(featcache.report(store, tmp_path / "report.html"))

    zero_shot, mean, eagle = rows(page, "#metrics")[2:]
    assert (zero_shot[0], mean[2:5]) == (
        "zero-shot",
        [f"{expected.t2v[f'R@{k}']:.1f}" for k in (1, 5, 10)],
    )
    assert "Run featcache evaluate" in eagle[1]
    worst = expected.worst_queries[0]
    assert rows(page, ".halves:last-child table:last-child")[1] == [
        worst.caption,
        worst.id,
        str(worst.rank),
    ]
    assert worst.rank > expected.best_queries[0].rank and worst.id in worst.caption
    assert not any(query in expected.best_queries for query in expected.worst_queries)
    assert page.locator("#runs .key").all_inner_texts() == ["mean", "eagle"]

    shutil.copy(tmp_path / "mean/last.safetensors", tmp_path / "mean/best.safetensors")
    page = show(featcache.report(store, tmp_path / "report.html", runs=tmp_path / "mean"))
    assert "Run featcache evaluate" in rows(page, "#metrics")[-1][1]


def test_imported_features_have_a_report(store, tmp_path, show):
    (tmp_path / "arrays").mkdir()
    for number in range(3):
        np.save(tmp_path / f"arrays/{number}.npy", np.eye(16)[number // 2] + number / 1000)
    featcache.import_features(tmp_path / "arrays", store, "theirs")

    result = featcache.report(store, tmp_path / "report.html")

    assert show(result).locator("article").count() == 3
    assert result.duplicates["near"] == {"pairs": 1, "across_splits": 0}


def test_it_writes_over_nothing_but_a_report(demo_store, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    for out, message in (("index.html", "is not a report"), ("captions.csv", "must name an .html")):
        with pytest.raises(InputError, match=message):
            featcache.report(demo_store, tmp_path / out)
    with pytest.raises(InputError, match="not the folder of a training run"):
        featcache.report(demo_store, tmp_path / "new.html", runs=[tmp_path])
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [
        ("index.html", "mine")
    ]


@pytest.mark.parametrize("exact_up_to", [0, 10**6])
@given(seed=st.integers(0, 1000), count=st.integers(2, 400))
def test_planted_copies_are_found_and_nothing_else(exact_up_to, seed, count):
    random = np.random.default_rng(seed)
    vectors, groups = random.standard_normal((count, 64)) + 1, random.integers(2, size=count)
    planted = np.sort(random.permutation(count)[: count // 4 * 2].reshape(-1, 2))
    vectors[planted[:, 1]] = vectors[planted[:, 0]] + 0.1 * random.standard_normal(
        (len(planted), 64)
    )
    vectors = unit_length(vectors)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "EXACT_UP_TO", exact_up_to)
        pairs, cosines = neighbours.near_pairs(
            vectors.__getitem__, groups, vectors.mean(0), 0.96, max
        )

    assert sorted(pairs.tolist()) == sorted(planted.tolist())
    assert np.allclose(cosines, (vectors[pairs[:, 0]] * vectors[pairs[:, 1]]).sum(1))

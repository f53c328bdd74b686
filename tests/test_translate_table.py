import csv
import gzip
import json
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import featcache
from featcache.errors import InputError

ROWS = [
    {"caption": "a dog barks", "hi": "कुत्ता भौंकता है", "bn": "কুকুর ডাকে"},
    {"caption": "rain, then a café door", "hi": "बारिश, फिर दरवाज़ा", "bn": "বৃষ্টি"},
]
LONG = [
    {"caption": row["caption"], "language": label, "translation": row[code]}
    for row in ROWS
    for code, label in (("hi", "Hindi"), ("bn", "ben_Beng"))
]


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter="\t" if path.suffix == ".tsv" else ",")
            writer.writeheader()
            writer.writerows(rows)
    return path


def manifest(folder, captions):
    return write(folder / "m.jsonl", [{"id": str(n), "caption": c} for n, c in enumerate(captions)])


def translate(folder, captions, **settings):
    settings = {"translate": {"languages": "hi,bn"} | settings}
    source = manifest(folder, captions)
    return featcache.extract(source, folder / "store", "translate", settings=settings)


def texts(folder, code):
    data = featcache.open(folder / "store")
    feature = data[f"translate.{code}"]
    return [feature[item][0] if item in feature else None for item in data.ids]


@pytest.fixture
def run(tmp_path):
    return lambda **settings: translate(tmp_path, [row["caption"] for row in ROWS], **settings)


@pytest.mark.parametrize("rows", [ROWS, LONG], ids=["wide", "long"])
@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_every_format_and_layout_gives_the_same_texts(run, tmp_path, rows, suffix):
    decomposed = [{k: unicodedata.normalize("NFD", v) for k, v in row.items()} for row in rows]
    run(table=write(tmp_path / f"t.{suffix}", decomposed))
    for code in ("hi", "bn"):
        assert texts(tmp_path, code) == [row[code] for row in ROWS]
    spec = featcache.open(tmp_path / "store")["translate.bn"].spec
    assert (spec.kind, spec.settings) == ("text", {"language": "bn"})


def test_an_edit_or_a_new_language_computes_only_that_language(run, tmp_path):
    def computed(rows, languages):
        summary = run(table=write(tmp_path / "t.csv", rows), languages=languages)
        return [counts.computed for counts in summary.features.values()]

    assert computed([{"caption": r["caption"], "hi": r["hi"]} for r in ROWS], "hi") == [2]
    assert computed(ROWS, "hi,bn") == [0, 2]
    assert computed([ROWS[1], ROWS[0] | {"bn": "নতুন"}], "hi,bn") == [0, 2]
    assert texts(tmp_path, "bn")[0] == "নতুন"


def test_a_caption_that_the_table_lacks_is_counted_and_reported(run, tmp_path, caplog):
    summary = run(table=write(tmp_path / "t.csv", [ROWS[0] | {"bn": " "}, ROWS[1]]))
    assert [(c.computed, c.absent) for c in summary.features.values()] == [(2, 0), (1, 1)]
    assert "no bn translation for 1 of 2 captions (first: 'a dog barks')" in caplog.text
    assert texts(tmp_path, "bn") == [None, ROWS[1]["bn"]]


def test_columns_can_be_named_and_each_language_can_have_its_own_file(run, tmp_path):
    for code in ("hi", "bn"):
        rows = [{"English": row["caption"], "Out": row[code]} for row in ROWS]
        write(tmp_path / f"t-{code}.csv", rows)
    run(table=tmp_path / "t-{language}.csv", columns="caption=English, translation=Out")
    assert texts(tmp_path, "bn") == [row["bn"] for row in ROWS]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (ROWS, {"languages": "ta"}, "no column 'ta', only caption, hi, bn"),
        (LONG, {"languages": "ta"}, "no rows in ta, only in hindi, ben_beng"),
        ([ROWS[0] | {"id": "7"}], {"languages": "id"}, "no column 'indonesian'"),
        (ROWS, {"columns": "caption=english"}, "translate.columns=caption=NAME"),
        ([ROWS[0] | {"hindi": "x"}], {}, "hi and hindi could hold hi"),
        ([ROWS[0] | {"hi": "#NAME?"}], {}, "row 2: .* spreadsheet"),
        ([ROWS[0] | {"caption": "other"}], {}, "any caption of this dataset"),
        (ROWS, {"languages": "hi,../x"}, "not a language code"),
        (ROWS, {"model": "a/b"}, "not both"),
        (ROWS, {"table": None}, "Say where the translations come from"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(run, tmp_path, rows, settings, message):
    with pytest.raises(InputError, match=message):
        run(**{"table": write(tmp_path / "t.csv", rows)} | settings)
    assert not (tmp_path / "store").exists()


def test_the_recipe_fans_out_into_nine_languages_and_class_prompts_are_translated(tmp_path, tiny):
    from tests.making import tone, write_wav

    write_wav(tmp_path / "a.wav", tone(1))
    codes = ["hi", "bn", "ta", "te", "mr", "gu", "kn", "ml", "pa"]
    table = write(tmp_path / "t.csv", [{"caption": "a dog"} | {c: f"dog in {c}" for c in codes}])
    summary = featcache.extract(
        write(tmp_path / "m.csv", [{"id": "a", "label": "dog"}]),
        tmp_path / "store",
        recipe="indic-clap",
        class_prompt="a {label}",
        settings={"clap.model": tiny("clap"), "translate.table": table},
    )
    assert list(summary.features) == ["clap", "clap_text", *(f"translate.{c}" for c in codes)]
    assert texts(tmp_path, "pa") == ["dog in pa"]


def test_published_tables_are_read(tmp_path, test_data):
    path = test_data / "data/indic/visual-genome/combined_dev.csv"
    with path.open() as file:
        first = {r["english_text"].strip(): r for r in reversed(list(csv.DictReader(file)))}
    translate(tmp_path, first, table=path, columns="caption=english_text", languages="ml,or")
    assert texts(tmp_path, "or") == [
        unicodedata.normalize("NFC", row["odia_text"].strip()) for row in first.values()
    ]
    news = [
        gzip.decompress((test_data / f"data/indic/ntrex/newstest2019-{name}.txt.gz").read_bytes())
        for name in ("src.eng", "ref.tam")
    ]
    english, tamil = (content.decode().splitlines() for content in news)
    rows = [{"caption": a, "tam": b} for a, b in zip(english, tamil, strict=True)]
    translate(tmp_path, english[:20], table=write(tmp_path / "t.csv", rows), languages="ta")
    assert texts(tmp_path, "ta") == [unicodedata.normalize("NFC", t.strip()) for t in tamil[:20]]

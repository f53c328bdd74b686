"""`featcache demo`: the whole product on five bundled clips."""

import contextlib
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import featcache
from featcache.cli import output
from featcache.cli.extracting_output import print_summary
from featcache.cli.searching_output import print_hits
from featcache.search import search

CLIPS = Path(featcache.__file__).with_name("demo_clips")
_QUERIES = {"picture": "a red flower opening", "speech": "stolen crown jewels"}


def run_demo(store: str | None, as_json: bool) -> None:
    results: dict[str, Any] = {}
    story = contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout)
    with story, tempfile.TemporaryDirectory(prefix="featcache-demo-") as scratch:
        folder, features = store or scratch, ["clip", "whisper", "clip_speech"]
        settings = {"whisper.model": "base"}
        extract = partial(
            featcache.extract, CLIPS, folder, features, settings=settings, name="demo"
        )
        output.say("1. Extracting CLIP and Whisper features through a Prefect flow.")
        output.say("   The first time, this downloads 0.9 GB of weights.")
        results["first_run"] = extract(prefect=True)
        print_summary(results["first_run"])
        for number, (kind, query) in enumerate(_QUERIES.items(), 2):
            output.say()
            output.say(f'{number}. Searching by {kind}: "{query}"')
            hits = search(query, folder, top=3, name="demo")
            results[f"{kind}_search"] = {"query": query, "hits": hits}
            print_hits(hits)
        output.say()
        output.say("4. Extracting again.")
        results["second_run"] = extract(prefect=True)
        print_summary(results["second_run"])
        output.say()
        output.say(
            "Now your own clips: featcache extract FOLDER --store DIR --features clip,whisper"
        )
        output.say(f"Credits for these clips: {CLIPS / 'CREDITS.md'}")
    if as_json:
        output.show(results, print, as_json)

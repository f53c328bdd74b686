"""The manual's examples run, on the demo clips."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import featcache
from tests.conftest import DEMO
from tests.making import cli
from tests.test_search import CAPTIONS

PAGES = "datasets extending features getting-started report search store training"


@pytest.mark.parametrize("page", PAGES.split())
def test_the_examples_of_a_page_run(page, demo_store, tmp_path, monkeypatch):
    text = (Path(__file__).parents[1] / f"docs/{page}.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DEMO, "clips")
    shutil.copytree(demo_store, "store", ignore=shutil.ignore_patterns("datasets"))
    rows = "".join(f"{name},{caption}\n" for name, caption in CAPTIONS.items())
    own = re.search(r"`clips/captions.csv`:\n\n```csv\n(.*?)```", text, re.DOTALL)
    Path("clips/captions.csv").write_text(own[1] if own else f"id,caption\n{rows}")
    featcache.extract("clips", "store", "clip,whisper", settings={"whisper.model": "base"})
    examples = re.findall(r"```(sh|python|yaml)\n(.*?)```", text, re.DOTALL)
    assert examples
    for language, code in examples:
        if named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        elif language == "yaml":
            Path("recipe.yaml").write_text(code)
            assert featcache.plan("clips", "store", recipe="recipe.yaml").stages
        else:
            for line in code.splitlines():
                done = cli(*shlex.split(line)[1:])
                assert done.returncode == 0, done.stderr

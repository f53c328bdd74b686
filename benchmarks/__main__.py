"""Runs the benchmarks, all or those named, and writes their tables into docs/performance.md.

A benchmark's output goes between `<!-- NAME -->` and `<!-- end -->`. Run nothing else meanwhile.
"""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"
BLOCK = re.compile(r"<!-- (\w[\w -]*) -->\n.*?<!-- end -->", re.DOTALL)


def output_of(command: str) -> str:
    words = [sys.executable, "-m", *f"benchmarks.{command}".split()]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as child:
        lines = [print(line, end="", flush=True) or line for line in child.stdout]
    if child.returncode:
        sys.exit(f"{command} failed, so its table stays as it was.")
    return "".join(lines).strip()


def main(wanted: list[str]) -> None:
    commands = BLOCK.findall(PAGE.read_text())
    for name in set(wanted) - {*commands, *(each.split()[0] for each in commands)}:
        sys.exit(f"{PAGE.name} has no table of {name}. It has: {', '.join(commands)}.")
    for command in commands:
        if not wanted or {command, command.split()[0]} & set(wanted):
            output, page = output_of(command), PAGE.read_text()
            if not output.startswith("Skipped"):
                (block,) = (each for each in BLOCK.finditer(page) if each[1] == command)
                new = f"<!-- {command} -->\n{output}\n<!-- end -->"
                PAGE.write_text(page[: block.start()] + new + page[block.end() :])


main(sys.argv[1:])

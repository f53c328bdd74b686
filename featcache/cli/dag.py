"""Drawing a feature DAG as trees that grow from what the dataset provides."""

from collections.abc import Iterator, Mapping, Sequence


def draw_dag(reads: Mapping[str, Sequence[str]], stages: Mapping[str, int]) -> Iterator[str]:
    """A feature hangs from the last thing that it reads, and names the others."""
    order = {name: number for number, name in enumerate(reads)}
    below: dict[tuple[bool, str], list[str]] = {}
    for name, sources in reads.items():
        # A feature may be called "frames" too, but comes before those that read it.
        is_feature = order.get(sources[-1], len(order)) < order[name]
        below.setdefault((is_feature, sources[-1]), []).append(name)

    def branches(parent: tuple[bool, str], indent: str) -> Iterator[str]:
        for name in below.get(parent, ()):
            last, others = name == below[parent][-1], reads[name][:-1]
            also = f" (also reads {', '.join(others)})" if others else ""
            stage = f"  [stage {stages[name]}]" if name in stages else ""
            yield f"{indent}{'└─' if last else '├─'} {name}{also}{stage}"
            yield from branches((True, name), indent + ("   " if last else "│  "))

    for is_feature, source in below:
        if not is_feature:
            yield source
            yield from branches((False, source), "")

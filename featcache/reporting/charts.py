"""The report's figures, each as the URL of an image."""

import io
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.ticker import MaxNLocator

from featcache.features.values import Array
from featcache.reporting.clips import data_url
from featcache.reporting.training import Trained
from featcache.wording import duration, inert, shortened

# Told apart by the colour-blind too (Okabe and Ito's).
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#f0e442")
GREY = "#9aa3ad"
MAP_MARGIN = 0.03


def _url(figure: Figure, kind: str = "svg") -> str:
    # An SVG draws a name's letters as shapes, and a box for any that the font lacks.
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(file := io.BytesIO(), format=kind, dpi=160, transparent=True)
    return data_url("svg+xml" if kind == "svg" else kind, file.getvalue())


def _name(text: str) -> str:
    return inert(shortened(text, 28)).replace("$", r"\$")


def _plain(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    return axes


def dag(sources: Mapping[str, Sequence[str]]) -> str:
    """From left to right. A node is whether it is a feature, and its name."""
    above = {
        (True, name): [(each in sources and each != name, each) for each in reads]
        for name, reads in sources.items()
    }
    places, taken = dict[tuple[bool, str], tuple[int, float]](), Counter[int]()

    def place(node: tuple[bool, str], path: tuple[tuple[bool, str], ...] = ()) -> tuple[int, float]:
        if node not in places:
            parents = [
                place(each, (*path, node)) for each in above.get(node, ()) if each not in path
            ]
            column = max((x + 1 for x, _ in parents), default=0)
            row = max(taken[column], int(min((y for _, y in parents), default=taken[1])))
            places[node], taken[column] = (column, row), row + 1
        return places[node]

    for node in above:
        place(node)
    columns, rows = len(taken), max(taken.values(), default=1)
    figure = Figure((2.5 * max(1, columns), 0.4 * rows + 0.1))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.5, columns - 0.5), ylim=(rows - 0.4, -0.6))
    axes.set_axis_off()
    for (is_feature, name), (x, y) in places.items():
        colour = "#dcebf5" if is_feature else "#eceef1"
        axes.barh(
            y, 0.76, 0.72, x - 0.38, color=colour, edgecolor=COLOURS[0] if is_feature else GREY
        )
        axes.text(x, y, _name(name), ha="center", va="center", fontsize=9)
        for left, top in (places[each] for each in above.get((is_feature, name), ())):
            ends = (left + 0.38, top), (x - 0.38, y)
            axes.add_patch(
                FancyArrowPatch(*ends, arrowstyle="-|>", mutation_scale=9, color=GREY, zorder=0)
            )
    return _url(figure)


def time_spent(inference: Mapping[str, float], shared: Mapping[str, float]) -> str:
    names, seconds = [*inference, *shared], [*inference.values(), *shared.values()]
    figure = Figure((8, 0.27 * len(names) + 0.3), layout="constrained")
    axes, colours = figure.add_subplot(), [COLOURS[0]] * len(inference) + [GREY] * len(shared)
    bars = axes.barh(
        range(len(names)), seconds, 0.7, color=colours, tick_label=list(map(_name, names))
    )
    axes.bar_label(
        bars, [f"{s:.1f} s" if s < 10 else duration(s) for s in seconds], padding=4, fontsize=9
    )
    _plain(axes).set(xticks=[], ylim=(len(names) - 0.5, -0.5))
    axes.spines["bottom"].set_visible(False)
    return _url(figure)


def scatter(places: Array, colours: Sequence[str]) -> str:
    """It fills the image but for `MAP_MARGIN`, so that the page can lay names over the points."""
    figure, inner = Figure((9, 4.5)), 1 - 2 * MAP_MARGIN
    axes = figure.add_axes((MAP_MARGIN, MAP_MARGIN, inner, inner), xlim=(0, 1), ylim=(0, 1))
    axes.set_axis_off()
    area = float(np.clip(8000 / len(places), 8, 50))
    axes.scatter(
        places[:, 0], places[:, 1], s=area, c=list(colours), alpha=0.75, linewidths=0, clip_on=False
    )
    return _url(figure, "png")


def curves(runs: Sequence[Trained]) -> str | None:
    lines = defaultdict[str, list[tuple[str, Array]]](list)
    for run, colour in zip((run for run in runs if run.curves), COLOURS, strict=False):
        for name, points in (each for model in run.curves for each in model.items()):
            lines[name].append((colour, points))
    if not lines:
        return None
    figure = Figure((min(10, 4.5 * len(lines)), 3), layout="constrained")
    for name, axes in zip(
        sorted(lines), figure.subplots(1, len(lines), squeeze=False)[0], strict=True
    ):
        for colour, points in lines[name]:
            axes.plot(*points.T, color=colour, marker="o" * (len(points) < 30), markersize=3)
        _plain(axes).set_title(name, fontsize=10)
        axes.set_xlabel("step", fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return _url(figure)

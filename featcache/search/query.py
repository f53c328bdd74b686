"""The one search call: by text, by example, by example and edit, or through a trained run."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.errors import InputError, unknown
from featcache.features.fingerprints import digest_file, span_fingerprint
from featcache.features.outcomes import Outcome, Status
from featcache.features.snapshot import Snapshot, open_snapshot
from featcache.features.values import Array, unit_length
from featcache.search.encoders import example_vector, text_vector
from featcache.search.evidence import SEARCHERS, by_vector
from featcache.search.ranking import Hits, ranked

_SHARED_SPACES = ("clip", "clap")


def search(
    text: str | None,
    store: str | Path | Snapshot,
    *,
    like: str | Path | None = None,
    edit: str | None = None,
    run: str | Path | None = None,
    top: int = 10,
    features: str | Iterable[str] = (),
    name: str | None = None,
    device: str = "auto",
) -> Hits:
    """The `top` items for a `text`, or for the clip, sound or image `like`, changed by `edit`.

    It reads `features`, or else all that can answer. With `run`, that model scores the text.
    """
    text, edit = (None if each is None else _tidy(each) for each in (text, edit))
    wanted = [features] if isinstance(features, str) else list(features)
    _check(text, like, edit, run, wanted, top)
    if run is not None:
        from featcache.search.trained import search_with_run

        root, name = (
            (store.store.root, store.name) if isinstance(store, Snapshot) else (store, name)
        )
        return search_with_run(text or "", root, name, run, top, device)
    data = store if isinstance(store, Snapshot) else open_snapshot(store, name)
    if like is None:
        names = _searchable(data, wanted, SEARCHERS)
        evidence = [SEARCHERS[data[n].spec.teacher](data, data[n], text or "") for n in names]
        return Hits(ranked(data, evidence, top, data.items.is_query), how=_unfinished(data, names))
    like = Path(like).expanduser()
    if not like.is_file():
        raise InputError(f"There is no file {like}.")
    spaces = ("covr_gallery_vector", *_SHARED_SPACES) if edit else _SHARED_SPACES
    names, ignored = _searchable(data, wanted, spaces), data.items.is_query | _copies(data, like)
    if edit and data[names[0]].spec.teacher == spaces[0]:
        return _by_reasoning(data, like, edit, top, ignored, device)
    return _by_example(data, names, like, edit, top, ignored)


def _tidy(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())


def _check(
    text: str | None, like: object, edit: str | None, run: object, features: list[str], top: int
) -> None:
    mistakes = {
        "The edit is empty. Say how the clips to find differ from the example.": edit == "",
        "--edit says how to change an example, so it needs --like FILE.": edit and like is None,
        "The query is empty. Say what to look for, as in: 'a dog on a beach'.": not (text or like),
        "Give a text or --like FILE. To change the example by a text, use --edit.": text and like,
        "--run scores a text, with the features that it was trained on.": run
        and (like or features),
        f"top must be 1 or more, not {top}.": top < 1,
    }
    for message in filter(mistakes.get, mistakes):
        raise InputError(message)


def _searchable(data: Snapshot, wanted: list[str], teachers: Iterable[str]) -> list[str]:
    """In the order of `teachers`."""
    specs = data.record.bindings
    usable = [
        name
        for teacher in teachers
        for name in data.made_by(teacher)
        if specs[name].settings.get("output") != "tokens"
    ]
    for name in wanted:
        if name not in usable:
            raise InputError(unknown("searchable feature", name, usable))
    if not usable:
        raise InputError(
            f"The dataset {data.name!r} has no feature for this search, which reads "
            f"{', '.join(teachers)}. {data.history.how_to_extract('--features', 'clip')}"
        )
    return [name for name in usable if name in wanted or not wanted]


def _unfinished(data: Snapshot, names: list[str]) -> str | None:
    counts = {name: np.count_nonzero(data[name].rows.where(Status.PENDING)) for name in names}
    lacking = ", ".join(f"{count:,} of {name}" for name, count in counts.items() if count)
    return f"Not searched, because they are not computed yet: {lacking}." if lacking else None


def _copies(data: Snapshot, path: Path) -> Array:
    """The example does not find itself."""
    contents = data.items.fingerprints("media")
    own = pa.scalar(span_fingerprint(digest_file(path), None, None), contents.type)
    return np.asarray(pc.equal(contents, own).fill_null(False))


def _by_example(
    data: Snapshot, names: list[str], like: Path, edit: str | None, top: int, ignored: Array
) -> Hits:
    """By the first feature that the example has a value of: its pictures before its sound."""
    reasons = []
    for feature in map(data.__getitem__, names):
        vector, how = example_vector(feature.spec, like), _unfinished(data, [feature.name])
        if isinstance(vector, Outcome):
            reasons.append(vector.reason)
            continue
        if edit:
            vector = unit_length(vector + text_vector(feature.spec, edit))
            how = (
                f"Ranked by the sum of the example's and the edit's {feature.name} vectors, with "
                f"no reasoning. For that, extract the recipe covr-r. {how or ''}"
            ).strip()
        return Hits(ranked(data, [by_vector(feature, vector)], top, ignored), how=how)
    raise InputError(f"{like} cannot be compared by {', '.join(names)}: {reasons[0]}.")


def _by_reasoning(
    data: Snapshot, like: Path, edit: str, top: int, ignored: Array, device: str
) -> Hits:
    from featcache.teachers.covr_answer import answer_query

    answer = answer_query(data, like, edit, device=device)
    hits = ranked(data, [by_vector(data[answer.gallery], answer.vector)], top, ignored)
    return Hits(
        hits,
        trace=answer.trace.text or None,
        description=answer.description,
        how=_unfinished(data, [answer.gallery]),
    )

"""The experiment flow: extract what a method reads, train it, and evaluate it."""

from dataclasses import asdict
from functools import partial
from typing import Any

from prefect import flow

from featcache.eval import evaluate
from featcache.flows.extract import extract_flow
from featcache.tasks.artifacts import logs_to_prefect
from featcache.tasks.steps import Done, step
from featcache.tasks.training import publish_evaluation, publish_training

_UNTRAINED = ("zero-shot", "covr-r")


@flow(name="featcache-experiment", persist_result=False)
def experiment_flow(
    source: str,
    store: str,
    method: str,
    out: str | None = None,
    settings: dict[str, Any] | None = None,
    method_settings: dict[str, Any] | None = None,
    recipe: str | None = None,
    media: str | None = None,
    name: str | None = None,
    class_prompt: str | None = None,
    device: str = "auto",
    cluster: str | None = None,
    processes: int = 1,
    split: str | None = None,
) -> dict[str, Any]:
    """`settings` are the features' and `method_settings` the method's. Each part resumes.

    Without a `recipe`, only those features of the method's own are extracted that it will read.
    `out` is by default runs/<method>.
    """
    own, out = method_settings or {}, out or f"runs/{method}"
    features, needed = ([], {}) if recipe or method in _UNTRAINED else _to_extract(method, own)
    summary = extract_flow(
        *(source, store, features, recipe or method, needed | (settings or {})),
        *(media, name, class_prompt, device),
        cluster=cluster,
    )
    where: dict[str, Any] = {"name": summary.dataset, "device": device}
    results: dict[str, Done] = {}
    with logs_to_prefect():
        if method in _UNTRAINED:
            score = partial(evaluate, method, store, settings=own)
        else:
            from featcache.train import train

            options: dict[str, Any] = {"settings": own, "processes": processes, "progress": False}
            learn = partial(train, method, store, out, **options, **where)
            results["training"] = step("train", learn, [])
            publish_training(results["training"].value)
            score = partial(evaluate, out, store)
        after = list(results.values())
        results["evaluation"] = step("evaluate", partial(score, split=split, **where), after)
    publish_evaluation(results["evaluation"].value)
    return {"extraction": asdict(summary)} | {n: asdict(done.value) for n, done in results.items()}


def _to_extract(method: str, own: dict[str, Any]) -> tuple[list[str], dict[str, str]]:
    """Features of the method's recipe, and the settings that they need."""
    from featcache.train.setup import given_settings

    given = given_settings(method, own)
    needs = [*given.needs(training=True).values(), *given.needs(training=False).values()]
    settings = dict(each.split("=") for need in needs for each in need.extract_with)
    return list(dict.fromkeys(need.teachers[0] for need in needs)), settings

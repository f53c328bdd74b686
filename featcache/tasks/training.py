"""The results of training and evaluation as artifacts."""

from typing import TYPE_CHECKING

from prefect import get_run_logger

from featcache.eval import Evaluation
from featcache.tasks.artifacts import publish_table

if TYPE_CHECKING:
    from featcache.eval.covr import CovrEvaluation
    from featcache.train import Training


def publish_training(result: "Training") -> None:
    rows = (
        {"model": name, "epoch": each.epoch, "loss": each.loss, **each.validation}
        | {"best": each.epoch == part.best_epoch}
        for name, part in (result.parts or {result.method: result}).items()
        for each in part.epochs
    )
    publish_table("training", f"{result.method} on {result.dataset}, in {result.run}", rows)
    for note in result.notes:
        get_run_logger().info("%s", note)


def publish_evaluation(result: "Evaluation | CovrEvaluation") -> None:
    title = f"{result.dataset}, split {result.split}: a gallery of {result.gallery:,}"
    if not isinstance(result, Evaluation):
        publish_table("evaluation", title, [result.recall])
        return
    rows = [
        {"texts": label, "accuracy": each.accuracy, "fidelity": each.fidelity}
        | {
            f"{side} {name}": x
            for side in ("t2v", "v2t")
            for name, x in getattr(each, side).items()
        }
        for label, each in ({"all": result} | result.languages).items()
    ]
    publish_table(
        "evaluation", title, ({k: v for k, v in r.items() if v is not None} for r in rows)
    )
    for note in result.notes:
        get_run_logger().warning("%s", note)

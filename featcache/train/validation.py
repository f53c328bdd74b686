"""The figures by which an epoch is chosen."""

import numpy as np
import torch

from featcache.eval.measures import Gallery
from featcache.eval.model_scorer import ModelScorer
from featcache.eval.multilingual import mean_measures
from featcache.eval.selection import Selection
from featcache.methods.feed import Feed
from featcache.methods.model import Model, Step, TrainSettings, Watched
from featcache.train.examples import Duplicates, examples_of


@torch.no_grad()
def validate(
    model: Model[TrainSettings], selection: Selection, device: torch.device
) -> dict[str, float]:
    settings, feed = model.eval().settings, Feed(model, selection.inputs.data, device)
    if settings.watched == "loss":
        examples, total = examples_of(selection, settings), 0.0
        duplicates = Duplicates(selection.inputs, settings.mask_duplicates)
        for some in np.array_split(examples, -(-len(examples) // settings.batch_size)):
            same = torch.from_numpy(duplicates.among(some)).to(device)
            terms = model(feed.examples(some), Step(0, lambda rows: rows, same, torch.Generator()))
            total += float(sum(terms.values())) * len(some)
        return {"loss": round(total / len(examples), 6)}
    gallery = Gallery(ModelScorer(model, feed, device), selection)
    mean = mean_measures([gallery.measure(role) for role in settings.text_roles])
    if not mean.t2v:  # its only captions are class prompts
        return {"accuracy": mean.accuracy or 0.0}
    return {"t2v R@1": mean.t2v["R@1"], "v2t R@1": mean.v2t["R@1"], "t2v MnR": mean.t2v["MnR"]}


def merit(figures: dict[str, float], watched: Watched) -> tuple[float, ...]:
    """Higher is better. The mean rank decides between equal recalls."""
    if "t2v R@1" not in figures:
        return (figures["accuracy"] if "accuracy" in figures else -figures["loss"],)
    return figures["t2v R@1"] + (watched == "both") * figures["v2t R@1"], -figures["t2v MnR"]

"""Metrics and evaluation protocols, computed from a store alone."""

from featcache.eval.evaluation import evaluate
from featcache.eval.results import Evaluation

__all__ = ["Evaluation", "evaluate"]

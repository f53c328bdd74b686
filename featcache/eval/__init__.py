"""Metrics and evaluation protocols, computed from a store alone."""

from featcache.eval.evaluation import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]

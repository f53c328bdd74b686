"""One training loop for every method, which reads cached tensors alone."""

from featcache.train.launch import train
from featcache.train.results import Training

__all__ = ["Training", "train"]

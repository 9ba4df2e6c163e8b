"""The kernels in Triton. What is not here is the torch definition."""

from functools import partial

from .. import reference
from ..reference import blur, cell_keys, extent, log_sum, neighbours, partition
from .lattice import gather, splat

__all__ = [
    "blur",
    "cell_keys",
    "descend",
    "extent",
    "gather",
    "log_height_and_score",
    "log_sum",
    "neighbours",
    "partition",
    "splat",
]

log_height_and_score = partial(reference.log_height_and_score, gather=gather)
descend = partial(reference.descend, log_height_and_score=log_height_and_score)

"""The kernels in Triton. What is not here is the torch definition."""

from functools import partial

from torch import Tensor

from .. import reference
from ..fields import Dents, Lattice
from ..reference import (
    blur,
    cell_keys,
    contract,
    distance_counts,
    extent,
    neighbours,
    partition,
    partners,
)
from . import dents, lattice
from .dents import log_sum
from .lattice import gather, splat
from .launch import probe
from .screened import conditional_mean, nearest, top_terms

__all__ = [
    "blur",
    "cell_keys",
    "conditional_mean",
    "contract",
    "descend",
    "distance_counts",
    "extent",
    "gather",
    "log_height_and_score",
    "log_sum",
    "nearest",
    "neighbours",
    "partition",
    "partners",
    "probe",
    "splat",
    "top_terms",
]

CROSSES_FLAT_GROUND = True

log_height_and_score = partial(reference.log_height_and_score, gather=gather, log_sum=log_sum)


def descend(field: Lattice | Dents, x: Tensor, free: Tensor | None = None) -> tuple[Tensor, Tensor]:
    return dents.descend(field, x, free) if isinstance(field, Dents) else lattice.descend(field, x)

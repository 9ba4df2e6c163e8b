"""The kernels as Numba loops. Each mirrors its definition in `reference`."""

from .dents import log_sum
from .descent import descend, log_height_and_score
from .grouping import cell_keys, neighbours, partition
from .lattice import blur, extent, gather, splat
from .single import RowLoops

__all__ = [
    "RowLoops",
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

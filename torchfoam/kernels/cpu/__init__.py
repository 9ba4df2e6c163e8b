"""The kernels as Numba loops. Each mirrors its definition in `reference`."""

from .cells import cell_keys, neighbours, partition
from .dents import attend
from .descent import climb, roll, roll_row
from .lattice import blur, extent, gather, splat, splat_row

__all__ = [
    "attend",
    "blur",
    "cell_keys",
    "climb",
    "extent",
    "gather",
    "neighbours",
    "partition",
    "roll",
    "roll_row",
    "splat",
    "splat_row",
]

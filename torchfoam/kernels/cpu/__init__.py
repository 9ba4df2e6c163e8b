"""The kernels as Numba loops. Each mirrors its definition in `reference`."""

from .cells import cell_keys, neighbours, partition
from .dents import attend
from .descent import climb, roll
from .lattice import blur, extent, gather, splat
from .single import RowLoops

__all__ = [
    "RowLoops",
    "attend",
    "blur",
    "cell_keys",
    "climb",
    "extent",
    "gather",
    "neighbours",
    "partition",
    "roll",
    "splat",
]

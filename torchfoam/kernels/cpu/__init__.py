"""The kernels as Numba loops. Each mirrors its definition in `reference`."""

from .dents import log_sum
from .descent import descend, log_height_and_score
from .grouping import cell_keys, distance_counts, neighbours, partition
from .lattice import blur, extent, gather, splat
from .pairs import contract, partners
from .screened import conditional_mean, nearest, top_terms
from .single import Reader, row_descender, row_splatter

CROSSES_FLAT_GROUND = False

__all__ = [
    "Reader",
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
    "row_descender",
    "row_splatter",
    "splat",
    "top_terms",
]

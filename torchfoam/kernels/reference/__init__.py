"""The definition of every kernel, in torch, for any device. Derivatives come from autograd."""

from .dents import conditional_mean, dent_log_height, dent_mean, log_sum, nearest, top_terms, width
from .descent import descend, log_height_and_score
from .grouping import cell_keys, cell_means, distance_bin, distance_counts, neighbours, partition
from .lattice import blur, gather, height, splat
from .pairs import contract, partners, sketch
from .rows import extent, nearest_image, rows_at_once, wrap

#: Whether `descend` also brings in the particles that start on a lattice's flat ground.
CROSSES_FLAT_GROUND = False

__all__ = [
    "blur",
    "cell_keys",
    "cell_means",
    "conditional_mean",
    "contract",
    "dent_log_height",
    "dent_mean",
    "descend",
    "distance_bin",
    "distance_counts",
    "extent",
    "gather",
    "height",
    "log_height_and_score",
    "log_sum",
    "nearest",
    "nearest_image",
    "neighbours",
    "partition",
    "partners",
    "rows_at_once",
    "sketch",
    "splat",
    "top_terms",
    "width",
    "wrap",
]

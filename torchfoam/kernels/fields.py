"""What the kernels read, and the constants that every back end shares.

A field's *height* is its density relative to the peak of one dent that holds all the mass, so it
lies in [0, 1] in any units and dimension. Its *score* is the gradient of the log height, per
bandwidth; a step of that size is one step of mean shift.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .spline import BASIS

# Rows of a `frame`, a float64 table with a column per axis. A period of 0 means none. Only a
# lattice has the last two: the point x lies at node number `x * SCALE - ORIGIN`.
BANDWIDTH, LOW, PERIOD, SCALE, ORIGIN = range(5)

#: A height below this is flat ground, and a memory that faint is forgotten.
FLOOR = 1e-15
#: No dent lies more bandwidths than this from zero, so that squared distances stay finite.
FARTHEST = 1e100
#: A dent on a periodic axis is summed over its images within this many bandwidths.
IMAGE_REACH = 8.0
#: A lattice's cut-off tails are rebuilt from every so many nodes, this near to the data.
TAIL_STRIDE, TAIL_REACH = 4, 3.0
#: Up to this many dimensions, distances come from differences; beyond it, from matrix products.
FEW_DIMENSIONS = 16
#: The most by which rounding may move a log height at float32 rows.
TOLERANCE = 1e-4
#: The most log height that a merged dent loses by being wider. In many dimensions its rows spread
#: along few of them, and widening it along all would all but erase it.
WIDENING_LOSS = 2.0
#: Squared distances from 2⁻⁴⁰ to 2²⁴ are counted in eight bins to a doubling, by their bits.
BINS, BIN_SHIFT, NEAREST_BIN = 512, 20, 8 * (127 - 40)

# The descent; see `reference.descend`. Lengths are in bandwidths.
TRUST = 0.35  # the longest step, unless the dents are far off
APPROACH = 8.0  # a particle further than this from the dents comes this close in one step
LATTICE_REACH = 1.5  # the longest step on a lattice, whose cut-off tails overstate the score
FAST, SLOW, AT_REST = 0.1, 1e-3, 1e-9  # sizes of the score
NUDGE = 1e-5
SCRAMBLE = 1e3  # the fraction of this times √(axis + ½) gives a direction that no symmetry shares
MAX_STEPS = 2000
STRIDE = 1 / 3  # of the way to the dents, which a step may always take
RETREAT = 1 / 4  # by which a step that would climb is shortened
NEARLY, RESOLUTION, LEEWAY, TINY = 1 - 1e-9, 1e-15, 1e-12, 1e-30  # allowances for rounding
SHORTLIST = 256  # the most dents that a particle in many dimensions takes along
SETTLED = 0.25  # a particle that moves less than this has kept within reach of its shortlist,
MARGIN = 2.0  # which takes in log terms this much below the negligible


def widest(dim: int) -> float:
    """The most variance that merging adds to a dent, in squared bandwidths."""
    return math.expm1(2 * WIDENING_LOSS / dim)


def variance(spread: Tensor, dim: int) -> Tensor:
    """Of dents that stand for this spread, in squared bandwidths."""
    return 1 + spread.clamp_max(widest(dim))


def spread_ratio(old: Tensor, new: Tensor) -> Tensor:
    """What turns a spread in squared `old` bandwidths into one in `new`."""
    return (2 * (old / new).log().mean()).exp()


def negligible(dents: "Dents", x: Tensor) -> float:
    """How far below the greatest log term another may be left out, for the precision of `x`."""
    return 32.0 if x.dtype is torch.float64 else math.log(len(dents.table) / TOLERANCE)


def block_size(dents: int, dim: int) -> int:
    """Among how many near dents each looks for a partner to merge with."""
    return dents if dents < 160 else min(max(16, 8 * dim), 128)


@dataclass
class Lattice:
    """Cubic B-spline coefficients in float64. The height is `gain` times their spline.

    `tables` has the stencil that a row adds along each axis; see `spline`. `index` is for a back
    end to keep its own views of the tensors.
    """

    values: Tensor
    frame: Tensor
    tables: Tensor
    gain: float = 1.0
    index: Any = None
    basis: Tensor = BASIS  #: the spline's own table, on the device of the values


@dataclass
class Dents:
    """Gaussian dents. The height is `gain` times their weighted sum.

    Each row of the float64 `table` holds a centre, a weight, and the spread of the rows merged
    into the dent, in squared bandwidths. Rows are never overwritten. `images` pairs each
    periodic axis with the number of images to sum on either side. `index` and `screen` are a back
    end's arrangements of the table's first rows; they may be handed on to a longer table.
    """

    table: Tensor
    frame: Tensor
    gain: float
    images: tuple[tuple[int, int], ...]
    index: Any = None
    screen: Any = None

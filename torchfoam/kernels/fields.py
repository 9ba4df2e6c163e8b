"""What the kernels read, and the constants that every back end shares.

A field's *height* is its density relative to the peak of one dent that holds all the mass, so it
lies in [0, 1] in any units and dimension. Its *score* is the gradient of the log height, per
bandwidth; a step of that size is one step of mean shift.
"""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

# Rows of a `frame`, a float64 table with a column per axis. A period of 0 means none. Only a
# lattice has the last two: the point x lies at node number `x * SCALE - ORIGIN`.
BANDWIDTH, LOW, PERIOD, SCALE, ORIGIN = range(5)

#: A height below this is flat ground, and a memory that faint is forgotten.
FLOOR = 1e-15
#: No dent lies more bandwidths than this from zero, so that squared distances stay finite.
FARTHEST = 1e100
#: A dent on a periodic axis is summed over its images within this many bandwidths.
IMAGE_REACH = 8.0

# The descent; see `reference.descend`. Lengths are in bandwidths.
TRUST = 0.35  # the longest step, unless the dents are far off
APPROACH = 8.0  # a particle further than this from the dents comes this close in one step
LATTICE_REACH = 1.5  # the longest step on a lattice, whose cut-off tails overstate the score
FAST, SLOW, AT_REST = 0.1, 1e-3, 1e-9  # sizes of the score
NUDGE = 1e-5
GOLDEN_ANGLE = 2.399963229728653  # makes a direction that no symmetry of the data shares
MAX_STEPS = 2000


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


@dataclass
class Dents:
    """Gaussian dents. The height is `gain` times their weighted sum.

    Each row of the float64 `table` holds a centre, a weight, and the variance that merging has
    added to the dent, in squared bandwidths. Rows are never overwritten. `images` pairs each
    periodic axis with the number of images to sum on either side. `index` is a back end's own
    arrangement of the table's first rows; it may be handed on to a longer table.
    """

    table: Tensor
    frame: Tensor
    gain: float
    images: tuple[tuple[int, int], ...]
    index: Any = None

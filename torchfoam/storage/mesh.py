"""Where a grid's nodes lie, and how many it needs.

Node `i` of an axis lies at `i / scale`, whatever part of the axis a grid covers. So grids with the
same settings line up, and a grid can grow, shrink or merge without resampling.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ..checks import interval
from ..kernels.spline import BASIS, blur_taps, dent_tables
from ..space import Space
from .base import Box, TooLarge

MAX_CELLS = 2**30
#: Nodes at every edge that stay zero, so that the spline falls smoothly to flat ground.
GUARD = 3
_FARTHEST_NODE = 2**44  # beyond it, float64 cannot place a row within its cell

#: A range of nodes on each axis.
Window = list[range]


class Mesh:
    def __init__(self, space: Space, bounds: Sequence[Any] | None) -> None:
        self.space = space
        # One dent's error adds up over the axes, and must stay under 0.5%.
        density = 2.0 if space.dim < 4 else 2.05 if space.dim == 4 else 2.15
        self.scale = [density / width for width in space.widths]
        for axis, (low, high) in space.periodic.items():
            self.scale[axis] = 2 * math.ceil((high - low) * self.scale[axis] / 2) / (high - low)
        nodes = [scale * width for scale, width in zip(self.scale, space.widths, strict=True)]
        taps, tables = _stencils(tuple(round(count, 12) for count in nodes))
        self.width = taps.shape[1] + 3  #: of a dent, in nodes
        self.check([range(self.width + 2 * GUARD + 2)] * space.dim)
        with torch.inference_mode(False):
            self.taps = taps.to(space.device)
            self.tables = tables.to(space.device)
            self.basis = BASIS.to(space.device)
        #: The height at the centre of a lone dent whose coefficients sum to 1 is 1 / `volume`.
        self.volume = math.prod(count * math.sqrt(2 * math.pi) for count in nodes)

        self.bounds = _bounds(bounds, space)
        #: The axes that never grow. They hold, whole, each dent that reaches inside their range.
        self.fixed: dict[int, range] = {}
        for axis, (low, high) in (self.bounds | space.periodic).items():
            reach = (self.width // 2 + (2 if axis in space.periodic else -3)) / self.scale[axis]
            self.fixed[axis] = self.covering(axis, low - reach, high + reach)

    def covering(self, axis: int, low: float, high: float) -> range:
        """The nodes that dents between `low` and `high` need, with one to spare for rounding."""
        low, high = low * self.scale[axis], high * self.scale[axis]
        if max(-low, high) > _FARTHEST_NODE:
            raise TooLarge(
                f"a grid's size and position are limited to {_FARTHEST_NODE / 2:.0e} bandwidths, "
                f"but axis {axis} reaches {max(-low, high) / 2:.3g}; use PointFoam"
            )
        half = self.width // 2 + GUARD
        return range(math.floor(low) - half, math.floor(high) + half + 2)

    def needed(self, box: Box) -> Window:
        """The nodes for dents in `box`. A fixed axis gives only the part that it has."""
        window = []
        for axis, (low, high) in enumerate(zip(*box, strict=True)):
            if fixed := self.fixed.get(axis):
                first, last = fixed.start / self.scale[axis], fixed.stop / self.scale[axis]
                nodes = self.covering(axis, min(max(low, first), last), max(min(high, last), first))
                window.append(common(nodes, fixed))
            else:
                window.append(self.covering(axis, low, high))
        return window

    def frame(self, window: Window) -> Tensor:
        """The kernels' frame for an array that holds `window`."""
        placement = self.space.frame.new_tensor([self.scale, [nodes.start for nodes in window]])
        return torch.cat([self.space.frame, placement])

    def check(self, window: Window) -> None:
        size = math.prod(float(len(nodes)) for nodes in window)
        if size > MAX_CELLS:
            sides = " × ".join(f"{len(nodes):,}" for nodes in window[:8])
            raise TooLarge(
                f"the grid would need a size of {sides}{' × …' * (len(window) > 8)} = {size:.3g} "
                f"cells ({size / 2**27:.3g} GiB), over the limit of {MAX_CELLS // 2**27} GiB; "
                "use PointFoam, a larger bandwidth, or tighter bounds"
            )


@lru_cache(16)
def _stencils(nodes_per_bandwidth: tuple[float, ...]) -> tuple[Tensor, Tensor]:
    taps = blur_taps(torch.tensor(nodes_per_bandwidth, dtype=torch.float64, device="cpu"))
    return taps, dent_tables(taps)


def _bounds(bounds: Sequence[Any] | None, space: Space) -> dict[int, tuple[float, float]]:
    if bounds is None:
        return {}
    if len(bounds) != space.dim:
        raise ValueError(f"bounds must be a list of {space.dim} (low, high) pairs, got {bounds!r}")
    return {
        axis: interval(ends, f"bounds[{axis}]")
        for axis, ends in enumerate(bounds)
        if ends is not None and axis not in space.periodic
    }


def node_count(window: Window) -> int:
    return math.prod(map(len, window))


def common(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def hull(a: range, b: range) -> range:
    return range(min(a.start, b.start), max(a.stop, b.stop))


def widen(nodes: range, count: int) -> range:
    return range(nodes.start - count, nodes.stop + count)


def part(values: Tensor, held: Window, window: Window) -> Tensor:
    """A view of `window` in an array that holds the window `held`."""
    pairs = zip(window, held, strict=True)
    return values[tuple(slice(w.start - h.start, w.stop - h.start, w.step) for w, h in pairs)]

"""One row at a time on a lattice, where calling a loop costs more than running it."""

import struct
from functools import partial
from typing import Any

import numba
import numpy as np

from ..fields import Lattice
from .descent import Spline, _descend
from .lattice import _splat, views


def _bound(loop: Any, fixed: tuple[Any, ...], *examples: Any) -> Any:
    """The loop with its first arguments filled in, and Numba's search by type already done."""
    return partial(loop.compile(tuple(map(numba.typeof, fixed + examples))), *fixed)


class RowLoops:
    """`splat` and `descend` for a list of numbers. Valid while the values stay at `address`."""

    def __init__(self, lattice: Lattice) -> None:
        self.address = lattice.values.data_ptr()
        self._grid, self._frame, tables, width = views(lattice)
        self._row, self._rested = np.zeros((1, self._grid.ndim)), np.zeros(1, bool)
        self._numbers = self._row.reshape(-1).data  # filled faster than an array is
        self._pack = struct.Struct(f"{self._grid.ndim}d").pack_into
        self._splat = _bound(
            _splat, (self._grid, 1, self._frame, tables, width, self._row), 1.0, 0, 0, 0
        )
        self._descend: Any = None

    def splat(self, row: list[float], weight: float, margin: int) -> int:
        self._pack(self._numbers, 0, *row)
        return self._splat(weight, margin, 0, 1)

    def descend(self, row: list[float], gain: float) -> Any:
        """The `(1, dim)` resting place, or None."""
        if not self._descend:
            example = (Spline(self._grid, gain), self._frame, self._row, None, self._rested, 0, 1)
            self._descend = _bound(_descend, (), *example)
        self._pack(self._numbers, 0, *row)
        self._rested[0] = False
        field = tuple.__new__(Spline, (self._grid, gain))
        self._descend(field, self._frame, self._row, None, self._rested, 0, 1)
        return self._row.copy() if self._rested[0] else None

"""Loops bound to one field, for so few rows that calling a loop costs more than running it."""

from functools import partial
from typing import Any

import numba
import numpy as np

from ...tensors import packer
from ..fields import Dents, Lattice
from .dents import _log_sum
from .descent import Spline, _descend, _evaluate_rows, prepare
from .lattice import _splat, views
from .launch import each_row

_COMPILED: dict[Any, Any] = {}


def _bound(loop: Any, sizes: Any, fixed: tuple[Any, ...], *examples: Any) -> Any:
    """The loop with its first arguments filled in, and Numba's search by type already done.

    The types of the arguments must depend on `sizes` alone.
    """
    if (loop, sizes) not in _COMPILED:
        _COMPILED[loop, sizes] = loop.compile(tuple(map(numba.typeof, fixed + examples)))
    return partial(_COMPILED[loop, sizes], *fixed)


class RowLoops:
    """`splat` and `descend` for a list of numbers. Valid while the values stay at `address`."""

    def __init__(self, lattice: Lattice) -> None:
        self.address = lattice.values.data_ptr()
        self._grid, self._frame, tables, width = views(lattice)
        self._row, self._rested = np.zeros((1, self._grid.ndim)), np.zeros(1, bool)
        self._numbers = self._row.reshape(-1).data  # filled faster than an array is
        self._pack = packer(self._grid.ndim)
        fixed = self._grid, 1, self._frame, tables, width, self._row
        self._splat = _bound(_splat, (self._grid.ndim, width), fixed, 1.0, 0, 0, 0)
        self._descend: Any = None

    def splat(self, row: list[float], weight: float, margin: int) -> int:
        self._pack(self._numbers, 0, *row)
        return self._splat(weight, margin, 0, 1)

    def descend(self, row: list[float], gain: float) -> Any:
        """The `(1, dim)` resting place, or None."""
        if not self._descend:
            example = (Spline(self._grid, gain), self._frame, self._row, None, self._rested, 0, 1)
            self._descend = _bound(_descend, len(row), (), *example)
        self._pack(self._numbers, 0, *row)
        self._rested[0] = False
        field = tuple.__new__(Spline, (self._grid, gain))
        self._descend(field, self._frame, self._row, None, self._rested, 0, 1)
        return self._row.copy() if self._rested[0] else None


class Reader:
    """The log height at a float64 array of rows. The field must not change, nor need a screen."""

    def __init__(self, field: Lattice | Dents) -> None:
        arrays, frame, self._cost = prepare(field)
        loop = _log_sum if isinstance(field, Dents) else _evaluate_rows
        self._rest = [False] if isinstance(field, Dents) else []  # no slopes
        rows = np.zeros((1, 1))
        self._loop = _bound(
            loop, frame.shape[1], (arrays, frame), rows, rows[0], rows, *self._rest, 0, 0
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        log_height, score = np.empty(len(rows)), np.empty(rows.shape)
        each_row(self._loop, len(rows), self._cost, rows, log_height, score, *self._rest)
        return log_height

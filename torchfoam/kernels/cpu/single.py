"""Loops bound to one field, for so few rows that calling a loop costs more than running it."""

from typing import Any

import numpy as np

from ..fields import Dents, Lattice
from .binding import bound
from .dents import _log_sum
from .descent import Spline, _descend, _evaluate_rows, prepare
from .lattice import _splat, views
from .launch import brief, each_row, kernel


@brief
def _splat_row(held: Any, row: Any, weight: float) -> bool:
    values, frame, tables, width, x, bounds, margin = held.items
    for axis in range(len(row)):
        if not bounds[axis, 0] <= row[axis] <= bounds[axis, 1]:
            return False
        x[0, axis] = row[axis]
    one = len(x)  # as a literal, it would have `_splat` compiled again
    return _splat(values, one, frame, tables, width, x, weight, margin, one - 1, one) > 0


def row_splatter(lattice: Lattice, bounds: np.ndarray, margin: int) -> Any:
    """As `Storage.row_adder`. `bounds` has the least and the greatest value of each axis."""
    row = (0.0,) * len(bounds)
    return bound(_splat_row, (*views(lattice), np.array([row]), bounds, margin), row, 1.0)


@brief
def _descend_row(held: Any, row: Any, total: float, x: Any, rested: Any) -> bool:
    values, frame, volume = held.items
    for axis in range(len(row)):
        x[0, axis] = row[axis]
    rested[0] = False
    _descend(Spline(values, volume / total), frame, x, None, rested, len(x) - 1, len(x))
    return rested[0]


def row_descender(lattice: Lattice, volume: float) -> Any:
    """As `Storage.row_descender`. The lattice's gain is `volume` over the total."""
    row = (0.0,) * lattice.values.ndim
    items = *views(lattice)[:2], float(volume)
    return bound(_descend_row, items, row, 1.0, np.array([row]), np.ones(1, bool))


@kernel
def _read_dents(held: Any, x: Any, log_height: Any, first: int, last: int) -> None:
    field, frame = held.items
    _log_sum(field, frame, x, log_height, x, np.bool_(False), first, last)


@kernel
def _read_lattice(held: Any, x: Any, log_height: Any, first: int, last: int) -> None:
    field, frame = held.items
    part = slice(first, last)
    score = np.empty((last - first, x.shape[1]))
    _evaluate_rows(field, frame, x[part], log_height[part], score, np.int64(0), last - first)


class Reader:
    """The log height at a float64 array of rows. The field must not change, nor need a screen."""

    def __init__(self, field: Lattice | Dents) -> None:
        arrays, frame, self._cost = prepare(field)
        loop = _read_dents if isinstance(field, Dents) else _read_lattice
        self._loop = bound(loop, (arrays, frame), np.zeros((1, 1)), np.zeros(1), 0, 0)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        log_height = np.empty(len(rows))
        each_row(self._loop, len(rows), self._cost, rows, log_height)
        return log_height

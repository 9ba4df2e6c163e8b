"""The one policy for wild rows, which keeps a spike from stretching a grid to reach it.

A row that the grid can reach cheaply is always learned. One far outside the memory gets in once
others have just come to the same place, and only if the grid then stays modest.
"""

import warnings
from typing import Any

import numpy as np

from .foam import GridFoam, TooLarge

_CHEAP_CELLS = 2**16  # a grid this small may grow to hold any row
_MOST_CELLS = 2**24  # far rows never take it past this, nor past a few times its size
_GROWTH = 4
_MARGIN = 200.0  # bandwidths around a 1-D memory that are near, however small it is
_BEYOND_BOUNDS = 4.0  # bandwidths, at which a row no longer dents a bounded grid
_COMPANY, _WITHIN, _LATELY = 2, 8.0, 1000  # other rows, bandwidths, rows
_MOST_WAITING = 64
_SETTLING = 100  # rows; among the first, it may be the memory that is wild
_FENCE = 3.0  # interquartile ranges beyond a batch's quartiles: Tukey's "far out"
_NO_ROOM = "rows keep arriving too far away for this grid, and are not learned; use a PointFoam"


class Admission:
    def __init__(self) -> None:
        self.waiting: list[tuple[int, list[float]]] = []  #: row numbers and rows
        self.turned_away = 0  #: since the last near row: rows that had company, but no room

    def admit(
        self, foam: GridFoam, box: np.ndarray | None, rows: np.ndarray, first: int
    ) -> np.ndarray:
        """Which of these rows, numbered from `first`, a grid whose memory lies in `box` takes."""
        if box is None:
            return np.array([_cells(foam, np.array([row, row])) < np.inf for row in rows], bool)
        widths = np.array(foam.space.widths)
        admitted, last = near(foam, box, rows), -1
        most = max(_MOST_CELLS, _GROWTH * _cells(foam, box)) if not admitted.all() else 0
        for index in np.flatnonzero(~admitted).tolist():
            row, number = rows[index], first + index
            self.turned_away *= index == last + 1
            last = index
            recent = self.waiting[1 - _MOST_WAITING :]
            self.waiting = [each for each in recent if each[0] > number - _LATELY]
            others = np.reshape([other for _, other in self.waiting], (-1, len(row)))
            company = (abs(others - row) < _WITHIN * widths).all(1).sum() >= _COMPANY
            admitted[index] = _cells(foam, hull(box, row)) <= (most if company else _CHEAP_CELLS)
            if company and not admitted[index]:
                self.turned_away += 1
                if number > _SETTLING:
                    warnings.warn(_NO_ROOM, stacklevel=1)
            self.waiting.append((number, row.tolist()))
        self.turned_away *= last == len(rows) - 1
        return admitted

    def pack(self) -> tuple[Any, int]:
        return list(self.waiting), self.turned_away

    def load(self, packed: tuple[Any, int]) -> None:
        self.waiting, self.turned_away = list(packed[0]), packed[1]


def near(foam: GridFoam, box: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    """Which rows lie in the memory's `box`, or so close that reaching them costs little."""
    low, high = reach(foam, box)
    return ((rows > low) & (rows < high)).all(1)


def reach(foam: GridFoam, box: np.ndarray | None) -> np.ndarray:
    """The box of the rows that are `near`."""
    widths = np.array(foam.space.widths)
    outwards = np.array([[-1.0], [1.0]])
    if box is None:
        result = outwards * np.full(foam.dim, np.inf)
    else:
        margin = np.maximum((box[1] - box[0]) / foam.dim, widths * _MARGIN / foam.dim**2)
        result = box + outwards * margin
    result[:, list(foam.periodic)] = outwards * np.inf
    for axis, ends in foam.bounds.items():
        result[:, axis] = ends + outwards[:, 0] * _BEYOND_BOUNDS * widths[axis]
    return result


def bulk(rows: np.ndarray) -> np.ndarray:
    """The box around a batch, but for the rows that lie far out in it."""
    ordered, quarter = np.sort(rows, 0), (len(rows) + 1) // 4
    low, high = ordered[quarter], ordered[-1 - quarter]
    fence = _FENCE * (high - low)
    return np.array([np.maximum(low - fence, ordered[0]), np.minimum(high + fence, ordered[-1])])


def hull(box: np.ndarray | None, more: np.ndarray) -> np.ndarray:
    corners = np.atleast_2d(more) if box is None else np.vstack([box, more])
    return np.array([corners.min(0), corners.max(0)])


def _cells(foam: GridFoam, box: np.ndarray) -> float:
    try:
        return foam.cells_for(box.tolist())
    except TooLarge:
        return np.inf

"""Keeps wild readings from stretching a grid to reach them."""

import warnings

import numpy as np

from ..foam import GridFoam, TooLarge
from ..landscape import Landscape

_MOST_CELLS = 2**24
_COMPANY, _WITHIN, _REMEMBERED = 2, 8.0, 1000  # other rows, bandwidths, rows
_NO_ROOM = "rows keep arriving too far away for this grid, and stay novel; track a PointFoam"


class Admission:
    """A row far outside the memory gets in once others have just come to the same place."""

    def __init__(self, foam: GridFoam) -> None:
        self.foam = foam
        fixed = foam.bounds | foam.periodic
        self.free = [axis for axis in range(foam.dim) if axis not in fixed]
        self.waiting: list[tuple[int, list[float]]] = []  #: row numbers and rows
        self.turned_away = 0  #: since the last near row: rows that had company, but no room
        self._box: np.ndarray | None = None  # around the memory, at the last refresh

    def follow(self, landscape: Landscape) -> None:
        self._box = None
        if len(landscape.minima):
            self._box = np.array(
                [end.cpu().numpy() for end in landscape.seeds.position.aminmax(dim=0)]
            )

    def near(self, rows: np.ndarray) -> np.ndarray:
        """Which rows the grid holds, or can reach at little cost."""
        widths, near = np.array(self.foam.space.widths), np.ones(len(rows), bool)
        if self._box is not None:
            low, high = self._box
            margin = np.maximum((high - low) / len(widths), widths * 200 / len(widths) ** 2)
            near = ((rows > low - margin) & (rows < high + margin))[:, self.free].all(1)
        for axis, (low, high) in self.foam.bounds.items():
            near &= abs(rows[:, axis] - (low + high) / 2) < (high - low) / 2 + 4 * widths[axis]
        return near

    def admit(self, rows: np.ndarray, first: int) -> np.ndarray:
        """Which of these rows, numbered from `first`, the grid may learn."""
        if self._box is None:
            return np.array([self._has_room(np.array([row, row])) for row in rows])
        widths, (low, high) = np.array(self.foam.space.widths), self._box
        admitted, last = self.near(rows), -1
        for index in np.flatnonzero(~admitted).tolist():
            row, number = rows[index], first + index
            self.turned_away, last = self.turned_away * (index == last + 1), index
            self.waiting = [each for each in self.waiting[-63:] if each[0] > number - _REMEMBERED]
            others = np.reshape([other for _, other in self.waiting], (-1, len(row)))
            if (abs(others - row) < _WITHIN * widths).all(1).sum() >= _COMPANY:
                admitted[index] = self._has_room(
                    np.array([np.minimum(low, row), np.maximum(high, row)])
                )
                if not admitted[index]:
                    self.turned_away += 1
                    if number > 100:  # before that, the first row may have been the wild one
                        warnings.warn(_NO_ROOM, stacklevel=1)
            self.waiting.append((number, row.tolist()))
        self.turned_away *= last == len(rows) - 1
        return admitted

    def _has_room(self, box: np.ndarray) -> bool:
        try:
            least = self.foam.cells_for([box[0].tolist()] * 2)
            return self.foam.cells_for(box.tolist()) <= max(_MOST_CELLS, 4 * least)
        except TooLarge:
            return False

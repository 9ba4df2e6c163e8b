"""A sensor has stopped once it has been silent for far longer than it ever was."""

from typing import Any

import numpy as np

from ...tracker import Cause
from .outages import PATIENCE, carried

_LONGER = 2  # times its longest silence, besides the rows that a gap may cost
_STANDING_STILL = "stuck", "steadier", "smoother"


class Silences:
    def __init__(self, packed: Any = ((), (), ())) -> None:
        # For each column: the row of its last reading, the most rows between two, whether it has
        # stopped. NaN is not yet known.
        self._kept = np.array(packed, float)

    def amended(
        self, causes: list[Cause], read: np.ndarray, numbers: np.ndarray, first: int
    ) -> list[Cause]:
        """With the sensors that stop in these rows, and without their stand-ins being stuck.

        `read` says which cells of the rows with these `numbers` hold a reading. Causes number
        its columns from `first`.
        """
        new = [(0, 0), (0, read.shape[1] - self._kept.shape[1])]
        last, longest, stopped = np.pad(self._kept, new, constant_values=np.nan)
        rows = np.vstack([last, np.where(read, numbers[:, None], np.nan)])
        last = carried(rows, ~np.isnan(rows))
        silence = numbers[:, None] - last[:-1]
        longest = np.fmax.accumulate(np.vstack([longest, np.where(read, silence, np.nan)]))
        stopped = np.vstack([stopped == 1, silence > _LONGER * longest[1:] + PATIENCE])
        self._kept = np.array([last[-1], longest[-1], stopped[-1]])
        overdue = silence > longest[1:]
        return [
            cause
            for cause in causes
            if cause.change not in _STANDING_STILL
            or not overdue[numbers.searchsorted(cause.row), (cause.column or 0) - first]
        ] + [
            Cause(int(numbers[row]), first + column, "missing", None, None)
            for row, column in np.argwhere(stopped[1:] & ~stopped[:-1]).tolist()
        ]

    def pack(self) -> list[list[float]]:
        return self._kept.tolist()

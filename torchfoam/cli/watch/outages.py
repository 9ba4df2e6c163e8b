"""A sensor that is dead, slow or often blank must not blind the others."""

from typing import Any

import numpy as np

from ...tables.reader import Rows

PATIENCE, SPAN = 20, 200  #: so many rows with gaps, among so many, are faults; more are a habit
_BRIEF = 3  # rows; a longer gap in one column is an outage


def carried(values: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """Each cell that is not `fresh` takes the last above it that is, or else the first row's."""
    return np.take_along_axis(
        values, np.maximum.accumulate(np.arange(len(values))[:, None] * fresh), 0
    )


def _lately(flags: np.ndarray, span: int) -> np.ndarray:
    """For each row after the first `span`, how many of the last `span` are set."""
    count = flags.cumsum(0)
    return count[span:] - count[:-span]


class Outages:
    def __init__(self, columns: int) -> None:
        self._last = np.full(columns, np.nan)
        self._gaps = np.zeros(SPAN, bool)  # whether each of the latest rows had one
        self._unread = np.zeros((_BRIEF + 1, columns), bool)  # the cells of the very latest
        self._skipping = True  # whether the last such row was skipped

    def bridged(self, rows: Rows) -> tuple[Rows, list[int]]:
        """With last values in the gaps, where those are no faults; and the rows that began it."""
        which = np.flatnonzero(rows.telling)
        readings = np.vstack([self._last, rows.legible[which]])
        fresh = ~np.isnan(readings)
        held = readings if fresh.all() else carried(readings, fresh)
        gaps = np.append(self._gaps, ~fresh[1:].all(1))
        unread = np.vstack([self._unread, ~fresh[1:]])
        lasting = (_lately(unread, _BRIEF + 1) > _BRIEF).any(1)
        habit = (lasting | (_lately(gaps, SPAN) > PATIENCE)) & ~np.isnan(held[1:]).any(1)
        self._unread = unread[-_BRIEF - 1 :].copy()
        at = np.flatnonzero(gaps[SPAN:])
        skipped = np.append(self._skipping, ~habit[at])
        self._last, self._gaps, self._skipping = held[-1].copy(), gaps[-SPAN:], bool(skipped[-1])
        began, filled = which[at[skipped[:-1] & ~skipped[1:]]], at[habit[at]]
        values = rows.values.copy()
        values[which[filled]] = held[filled + 1]
        faults = {row: fault for row, fault in rows.faults.items() if np.isnan(values[row, 0])}
        return rows._replace(values=values, faults=faults), began.tolist()

    def pack(self) -> list[Any]:
        return [self._last.tolist(), self._gaps.tolist(), self._unread.tolist(), self._skipping]

    @classmethod
    def unpack(cls, packed: list[Any]) -> "Outages":
        outages = cls(0)
        outages._last, outages._gaps, outages._unread = map(np.array, packed[:3])
        outages._skipping = packed[3]
        return outages

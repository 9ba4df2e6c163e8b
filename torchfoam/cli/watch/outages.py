"""A sensor that has gone dead must not blind the others."""

from typing import Any

import numpy as np

from ...tables.reader import Rows
from ...tracker import Cause

PATIENCE = 20  #: rows that are skipped for one column, before its last value stands in
_STANDING_STILL = "stuck", "steadier", "smoother"


def owned_up(cause: Cause, stood_in: bool) -> Cause:
    """A value that stands still only because it stands in is called missing."""
    return (
        cause._replace(change="missing") if stood_in and cause.change in _STANDING_STILL else cause
    )


class Outages:
    def __init__(self, last: list[float], runs: list[int] | None = None) -> None:
        self._last = np.array(last)
        self._runs = np.array(runs or [0] * len(last))  # rows for which each column has been unread

    def bridged(self, rows: Rows) -> tuple[Rows, list[tuple[int, int]]]:
        """With dead columns filled in; and the row and column at which each began to be."""
        unread = np.isnan(rows.legible)
        if not unread.any():
            self._last = rows.legible[-1] if len(unread) else self._last
            self._runs *= not len(unread)
            return rows, []
        values, faults, began = rows.values.copy(), dict(rows.faults), []
        for row in np.flatnonzero(~unread.all(1)).tolist():
            self._runs = (self._runs + 1) * unread[row]
            self._last = np.where(unread[row], self._last, rows.legible[row])
            began += [(row, at) for at in np.flatnonzero(self._runs == PATIENCE + 1).tolist()]
            stamped = rows.time is None or np.isfinite(rows.time[row])
            if stamped and (self._runs[unread[row]] > PATIENCE).all():
                values[row] = self._last
                faults.pop(row, None)
        return rows._replace(values=values, faults=faults), began

    def pack(self) -> list[Any]:
        return [self._last.tolist(), self._runs.tolist()]

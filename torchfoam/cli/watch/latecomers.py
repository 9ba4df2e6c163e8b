"""A sensor that was blank in the warm-up has no axis in the foam, but it gets alarms."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...tracker import Alarms, Cause
from .outages import carried, owned_up

_NO_SURPRISE = np.zeros(0)


class Latecomers:
    """They are numbered as the reader's `spare` columns are. Each value stands until the next."""

    def __init__(self, packed: Mapping[int, Any]) -> None:
        self._last = {column: last for column, (last, _) in packed.items()}
        self._alarms = {column: Alarms(range(1), 1.0) for column in packed}
        for column, (_, alarms) in packed.items():
            self._alarms[column].load(alarms)

    def beginning(self, values: np.ndarray) -> list[tuple[int, int]]:
        """Follow the columns that have their first reading here; give its row and its column."""
        read = np.isfinite(values)
        new = [at for at in np.flatnonzero(read.any(0)).tolist() if at not in self._alarms]
        self._alarms |= {at: Alarms(range(1), 1.0) for at in new}
        return [(int(read[:, at].argmax()), at) for at in new]

    def raised(self, values: np.ndarray, numbers: np.ndarray, sensitivity: float) -> list[Cause]:
        """By rows with these `numbers`."""
        causes = []
        for column, alarms in sorted(self._alarms.items()):
            series = np.append(self._last.get(column, np.nan), values[:, column])[:, None]
            held = carried(series, np.isfinite(series))[1:]
            self._last[column], first = held[-1].item(), int(np.isnan(held).sum())
            alarms.tune(sensitivity)
            for cause in alarms.raised(held[first:], _NO_SURPRISE, first):
                told = owned_up(cause, np.isnan(values[cause.row, column]))
                causes.append(told._replace(row=int(numbers[cause.row]), column=column))
        return causes

    def pack(self) -> dict[int, Any]:
        return {at: (self._last[at], alarms.pack()) for at, alarms in self._alarms.items()}

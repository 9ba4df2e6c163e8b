"""A sensor that was mostly blank in the warm-up has no axis in the foam, but it gets alarms."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...tracker import Alarms, Cause

_NO_SURPRISE = np.zeros(0)


class Latecomers:
    """They are numbered as the reader's `spare` columns are. Each goes at its own pace."""

    def __init__(self, packed: Mapping[int, Any]) -> None:
        self._alarms = {column: Alarms(range(1), 1.0) for column in packed}
        for column, alarms in packed.items():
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
            read = np.flatnonzero(np.isfinite(values[:, column]))
            alarms.tune(sensitivity)
            for cause in alarms.raised(values[read, column].reshape(-1, 1), _NO_SURPRISE, 0):
                causes.append(cause._replace(row=int(numbers[read[cause.row]]), column=column))
        return causes

    def pack(self) -> dict[int, Any]:
        return {at: alarms.pack() for at, alarms in self._alarms.items()}

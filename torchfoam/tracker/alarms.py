"""Alarms: the first row of each episode in which a column does what it has not done before."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from ..checks import between
from .loops import loops

# The layout of the arrays that the loop of `contexts` works on.
CONTEXT, KEPT = 5, 256  #: numbers in a context, and contexts kept for each column
LEVELS = 3  #: the first numbers of a context are its value, and averages of that
NOW, LOW, HIGH, LEAST = range(4)  #: the present context; the range of those kept; its least width
RUNS, ABSURD = 4, 5  #: beside those: how long its values have stood, and its absurd readings
STOOD, LONGEST, REST, LONGEST_REST = range(4)  #: rows; the most before; a value with its own most
MUTED = 4  #: the row before which it raises no alarm
BORN, SEEN = CONTEXT, CONTEXT + 1  #: beside each kept context, the rows that first and last met it
#: What it finds for a row and a column. A change counts `_CHANGES` from 1; a fall is negative.
DISTANCE, EXPECTED, CHANGE, VALUE = range(4)

SENSITIVITIES = 0.1, 10.0
MOST_COLUMNS = 128  #: past which single columns mean nothing, as in an embedding
_SETTLING = 100  # rows before the first alarm
_FAR = 0.17  # the distance that raises an alarm, in a long stream of one column
_YOUNG = 350  # rows; at this age a stream still needs twice that
_MORE_COLUMNS = 0.12  # the part by which it rises per e-fold of columns
_RECORD, _RECORD_SPAN = 0.12, 150  # the part of a fading record that is added, and its rows
_QUIET = 46  # rows that end an episode
_SURPRISES = 8, 3, 0.9, 4, 4  # least ranges, by which one ordinary novel row raises no alarm
SHOWN = 3  #: columns, of those at least half as far out as the farthest
_CHANGES = [
    *[("lower", "higher")] * LEVELS,
    ("steadier", "more spread out"),
    ("smoother", "jumpier"),
    ("stuck", "stuck"),
]


class Cause(NamedTuple):
    row: int  #: the number of the row that raised the alarm
    column: int | None  #: None if it was the row as a whole
    #: "lower", "higher", "steadier", "more spread out", "smoother", "jumpier", "stuck" or "novel"
    change: str
    value: float | None  #: the reading; or its moving average, where that has moved further
    expected: float | None  #: its level just before, or in the most similar stretch of the past


class Alarms:
    """It follows the `columns` given, and one more: how far each row is past being novel."""

    def __init__(self, columns: range, sensitivity: float) -> None:
        self._columns = columns if len(columns) <= MOST_COLUMNS else columns[:0]
        count = len(self._columns) + (columns.stop > 1)
        self._present = np.zeros((count, ABSURD + 1, CONTEXT))
        self._present[len(self._columns) :, LEAST] = _SURPRISES
        self._present[len(self._columns) :, RUNS, [LONGEST, LONGEST_REST]] = math.inf
        self._memory = np.zeros((count, CONTEXT + 2, KEPT))
        self._sizes = np.zeros(count, np.int64)
        self._rows = 0
        self._last = -_QUIET  # the latest row that was far out
        self._record = 0.0, 0  # a distance, and its row
        self._follow: Any = None
        self.tune(sensitivity)

    def tune(self, sensitivity: float) -> None:
        self.sensitivity = between(sensitivity, "sensitivity", *SENSITIVITIES)
        self._bar = _FAR * (1 + _MORE_COLUMNS * math.log(len(self._sizes))) / sensitivity

    def raised(self, rows: np.ndarray, surprise: np.ndarray, first: int) -> list[Cause]:
        """By rows that are numbered from `first`. An empty `surprise` is none."""
        start, bar = self._rows, self._bar
        if not self._follow:
            kept = self._present, self._memory, self._sizes
            self._follow = loops("contexts").follower(*kept, self._columns)
        found = np.empty((len(rows), len(self._sizes), VALUE + 1))
        greatest = self._follow(rows, surprise, bar, start, found)
        self._rows += len(rows)
        causes: list[Cause] = []
        if greatest <= bar:
            return causes
        for at in np.flatnonzero(found[..., DISTANCE].max(1) > bar).tolist():
            distance = found[at, :, DISTANCE]
            if self._begins(start + at, distance.max(), bar):
                order = np.argsort(-distance, kind="stable")[:SHOWN]
                far = order[distance[order] >= max(distance.max() / 2, bar)].tolist()
                causes += [self._cause(first + at, c, found[at, c].tolist()) for c in far]
        return causes

    def _begins(self, row: int, distance: float, bar: float) -> bool:
        record = self._record[0] * math.exp((self._record[1] - row) / _RECORD_SPAN)
        self._record = max(record, float(distance)), row
        if row < _SETTLING or distance <= bar * (1 + _YOUNG / (row + 1)) + _RECORD * record:
            return False
        quiet, self._last = row - self._last > _QUIET, row
        return quiet

    def _cause(self, row: int, column: int, found: list[float]) -> Cause:
        if column == len(self._columns):
            return Cause(row, None, "novel", None, None)
        name = _CHANGES[int(abs(found[CHANGE])) - 1][found[CHANGE] > 0]
        return Cause(row, self._columns[column], name, found[VALUE], found[EXPECTED])

    def at_a_birth(self, number: int) -> list[Cause]:
        """A run of novel rows, of which the latest has this number, has become a state."""
        row = self._rows - 1
        if len(self._sizes) == len(self._columns) or row < _YOUNG or self.sensitivity < 1:
            return []
        quiet, self._last = row - self._last > _QUIET, row
        return [Cause(number, None, "novel", None, None)] * quiet

    def restart(self, column: int, level: float, rows: int) -> None:
        """Forget a column's past, as if it had stood at `level`, and mute it for some `rows`."""
        if column in self._columns:
            at = self._columns.index(column)
            self._present[at], self._sizes[at] = 0, 0
            self._present[at, NOW : HIGH + 1, :LEVELS] = level
            self._present[at, RUNS, MUTED] = self._rows + max(rows, _SETTLING)

    def pack(self) -> dict[str, Any]:
        return {
            "present": torch.tensor(self._present, device="cpu"),
            "memory": torch.tensor(self._memory, device="cpu"),
            "sizes": torch.tensor(self._sizes, device="cpu"),
            "rows": self._rows,
            "last": self._last,
            "record": self._record,
        }

    def load(self, packed: Mapping[str, Any]) -> None:
        arrays = [packed[key].cpu().numpy().copy() for key in ("present", "memory", "sizes")]
        shapes = [each.shape for each in (self._present, self._memory, self._sizes)]
        if [each.shape for each in arrays] != shapes or not 0 <= arrays[2].max() <= KEPT:
            raise ValueError("its alarms were kept for other columns")
        self._present, self._memory, self._sizes = arrays
        self._follow = None
        self._rows, self._last, self._record = packed["rows"], packed["last"], packed["record"]

"""The rows from one refresh of a tracker's snapshot to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..foam import Foam, unpack_foam

PATIENCE = 6  #: unexpected rows without a state that bring a refresh forward


@dataclass
class Interval:
    snapshot: Foam | None = None
    start: int = 0
    length: int = 0
    patience: float = PATIENCE
    alarms: list[tuple[int, list[float]]] = field(default_factory=list)  #: the latest novel rows
    levels: list[np.ndarray] = field(default_factory=list)
    rows: int = 0
    unknown: int = 0
    due: bool = False

    def log_height(self, rows: Tensor) -> Tensor:
        """The familiarity of rows, less that of one dent's peak."""
        assert self.snapshot
        return self.snapshot.familiarity(rows) - self.snapshot.space.log_peak

    def until_refresh(self, unknown: np.ndarray, false_alarm: float) -> int:
        """How many of the next rows come before the refresh, given which have no state."""
        count, rows = self.unknown + np.cumsum(unknown), self.rows + np.arange(1, len(unknown) + 1)
        due = (count > self.patience + 2.5 * false_alarm * rows) | (rows == self.length)
        taken = int(due.argmax()) + 1 if due.any() else len(due)
        self.unknown, self.due = int(count[taken - 1]), bool(due[taken - 1])
        return taken

    def note(self, rows: Tensor, levels: np.ndarray, novel: np.ndarray) -> None:
        if len(which := np.flatnonzero(novel)):
            numbers = (self.start + self.rows + which).tolist()
            self.alarms += zip(numbers, rows[which].tolist(), strict=True)
        self.levels.append(levels.copy())
        self.rows += len(levels)

    def pack(self) -> dict[str, Any]:
        return {
            "judge": self.snapshot and self.snapshot.pack(),
            "start": self.start,
            "length": self.length,
            "patience": self.patience,
            "alarms": list(self.alarms),
            "levels": torch.from_numpy(np.concatenate([np.zeros(0), *self.levels])),
            "rows": self.rows,
            "unknown": self.unknown,
            "due": self.due,
        }

    @classmethod
    def unpack(cls, packed: Mapping[str, Any], device: torch.device) -> Self:
        return cls(
            snapshot=packed["judge"] and unpack_foam(packed["judge"], device),
            start=packed["start"],
            length=packed["length"],
            patience=packed["patience"],
            alarms=list(packed["alarms"]),
            levels=[packed["levels"].cpu().numpy()],
            rows=packed["rows"],
            unknown=packed["unknown"],
            due=packed["due"],
        )

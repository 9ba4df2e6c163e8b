"""The rows from one refresh of a tracker's snapshot to the next."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch

PATIENCE = 5.0  #: unexpected rows without a state that bring a refresh forward
_LEAK = 0.3  # of a doubtful row, for each row that passes
_EXPECTED = 2.5  # times the false alarm rate; that many rows without a state are no surprise
_SAVED = "rows", "level", "home", "novel", "age"  # the keys of a packed `Judged`


class Judged(NamedTuple):
    """Rows as they were judged."""

    rows: np.ndarray
    level: np.ndarray  #: its familiarity; NaN for a row that could not be judged
    home: np.ndarray  #: the state within whose reach it lay, or −1
    novel: np.ndarray
    age: np.ndarray  #: `k · time` at its end; NaN for a row that was not learned

    @classmethod
    def none(cls, dim: int) -> "Judged":
        return cls(np.zeros((0, dim)), *(np.zeros(0, each) for each in "fi?f"))

    @classmethod
    def joined(cls, parts: list["Judged"]) -> "Judged":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def only(self, which: Any) -> "Judged":
        return Judged(*(each[which] for each in self))

    def pack(self) -> dict[str, Any]:
        return {key: torch.tensor(getattr(self, key), device="cpu") for key in _SAVED}

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> "Judged":
        return cls(*(packed[key].cpu().numpy().copy() for key in _SAVED))


class Interval:
    """It ends early when rows without a state gather, or many doubtful ones come together."""

    def __init__(self, dim: int, start: int = 0, length: int = 0, patience: float = PATIENCE):
        self.start = start  #: the number of its first row
        self.length = length
        self.patience = patience
        self.rows = 0
        self.unknown = 0  #: rows that had no state
        self.doubt = 0.0, 0  #: a leaking count of doubtful rows, and the row at which it stood so
        self.due = not length
        self._parts = [Judged.none(dim)]

    def until_refresh(self, state: np.ndarray, doubtful: np.ndarray, false_alarm: float) -> int:
        """Count these rows up to the one that makes a refresh due, and say how many that is."""
        taken = len(state)
        for at in (doubtful | (state < 0)).nonzero()[0].tolist():
            row = self.rows + at + 1
            self.unknown += int(state[at] < 0)
            self.doubt = max(self.doubt[0] - _LEAK * (row - self.doubt[1]), 0) + 1, row
            if max(self.unknown - _EXPECTED * false_alarm * row, self.doubt[0]) > self.patience:
                taken, self.due = at + 1, True
                break
        self.rows += taken
        self.due = self.due or self.rows == self.length
        return taken

    def note(self, judged: Judged) -> None:
        self._parts.append(judged)

    def judged(self) -> Judged:
        return Judged.joined(self._parts)

    def pack(self) -> dict[str, Any]:
        return {
            "start": self.start,
            "length": self.length,
            "patience": self.patience,
            "unknown": self.unknown,
            "doubt": self.doubt,
            "judged": self.judged().pack(),
        }

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> Self:
        judged = Judged.unpack(packed["judged"])
        interval = cls(judged.rows.shape[1], packed["start"], packed["length"], packed["patience"])
        interval.rows, interval.unknown = len(judged.rows), packed["unknown"]
        interval.doubt = packed["doubt"]
        interval.note(judged)
        return interval

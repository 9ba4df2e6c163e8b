"""The rows from one refresh of a tracker's snapshot to the next."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from .loops import loops

PATIENCE = 5.0  #: unexpected rows without a state that bring a refresh forward
_BACKING_OFF, _MOST_PATIENT = 1.5, 8192.0  # by which it grows after a review in vain; its limit
_SAVED = "rows", "level", "home", "novel", "age"  # the keys of a packed `Judged`


class Judged(NamedTuple):
    """Rows as they were judged."""

    rows: np.ndarray
    level: np.ndarray  #: its familiarity; NaN for a row that could not be judged
    home: np.ndarray  #: the state within whose reach it lay, or −1
    novel: np.ndarray
    age: np.ndarray  #: `k · time` at its end; NaN for a row that was not learned

    @classmethod
    def blank(cls, dim: int, count: int = 0) -> "Judged":
        return cls(np.empty((count, dim)), *(np.empty(count, each) for each in "dl?d"))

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


class Rule(NamedTuple):
    """What holds for all the rows of an interval."""

    reach: np.ndarray  #: the box of the rows that can be judged
    log_peak: float  #: which makes a log height a familiarity
    threshold: float  #: the familiarity below which a row is novel
    false_alarm: float
    forgetting: float


class Interval:
    """It ends early when rows without a state gather, or many doubtful ones come together."""

    def __init__(
        self, dim: int, start: int = 0, length: int = 0, patience: float = PATIENCE
    ) -> None:
        self.start = start  #: the number of its first row
        self.length = length
        self.patience = float(patience)
        self.rows = 0
        self.due = not length
        self.record = Judged.blank(dim, length)  #: filled up to `rows`
        self._tally = 0, 0.0, 0  # rows with no state; a leaking count of doubtful ones, and its row

    def prepare(self, homes: Any, rule: Rule, lately: int, embed: Any) -> None:
        """With `Homes.arrays`. A row whose nearest is among the `lately` before it is doubtful."""
        recent = np.arange(max(self.rows - lately, 0), self.rows)
        places = embed(self.record.rows[recent])
        latest = np.empty((lately, places.shape[1]))
        latest[recent % max(lately, 1)] = places
        self._fixed = homes, (*rule, self.patience, self.start, latest), (*self.record,)
        self._judge: Any = None

    def judge(self, given: tuple[Any, ...], times: Any, answers: tuple[Any, ...], at: int) -> float:
        """Take rows up to the one that makes a refresh due; see `judging._judge`."""
        judge = self._judge = self._judge or loops("judging").judge_by(*self._fixed)
        self.rows, self._tally, early, lowest = judge(
            given, times, self.rows, self._tally, answers, at
        )
        self.due = early or self.rows == self.length
        return lowest

    def following(self, length: int, fruitful: bool) -> "Interval":
        """The next one. If this one ended early and no state was born, it takes more doubt."""
        patience = self.patience + (PATIENCE - self.patience) * self.rows / (self.rows + length)
        doubt = 0.0
        if self.rows < self.length and fruitful:
            patience = PATIENCE
        elif self.rows < self.length:
            doubt = min(self._tally[1], patience)
            patience = min(_BACKING_OFF * patience, _MOST_PATIENT)
        result = Interval(self.record.rows.shape[1], self.start + self.rows, length, patience)
        result._tally = 0, doubt, 0
        return result

    def judged(self) -> Judged:
        return self.record.only(slice(self.rows))

    def pack(self) -> dict[str, Any]:
        return {
            "start": self.start,
            "length": self.length,
            "patience": self.patience,
            "unknown": self._tally[0],
            "doubt": self._tally[1:],
            "judged": self.judged().pack(),
        }

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> Self:
        judged = Judged.unpack(packed["judged"])
        count, dim = judged.rows.shape
        interval = cls(dim, packed["start"], packed["length"], packed["patience"])
        for into, values in zip(interval.record, judged, strict=True):
            into[:count] = values
        doubt, row = packed["doubt"]
        interval._tally = packed["unknown"], float(doubt), row
        interval.rows = count
        interval.due = count == interval.length
        return interval

"""Running totals, such as a meter's reading, are watched by how much they rise."""

from typing import Any

import numpy as np

_RISES = 50  # for each fall, and before the first, in a column that is a total


class Totals:
    """A column is a total for as long as it has all but never fallen."""

    def __init__(self, first: np.ndarray) -> None:
        """The `first` rows count as seen already, so that they too are treated alike."""
        steps = np.diff(first, axis=0)
        self.rises, self.falls = (steps > 0).sum(0), (steps < 0).sum(0)
        self.last = first[0] - (steps[0] if len(steps) else 0)
        self.rise = np.zeros(first.shape[1])
        self.number = np.array(-1)  #: of the last row

    @property
    def which(self) -> np.ndarray:
        return self.rises >= _RISES * np.maximum(self.falls, 1)

    def watched(self, values: np.ndarray, numbers: np.ndarray, strides: Any) -> np.ndarray:
        """A rise is shared among the rows that were skipped, or the usual `strides` of time.

        A total that is reset counts as having risen as it did before.
        """
        passed = np.diff(numbers, prepend=numbers[0] - 1 if self.number < 0 else self.number)
        self.number = np.array(numbers[-1])
        steps = (
            np.diff(np.vstack([self.last, values]), axis=0) / np.maximum(passed, strides)[:, None]
        )
        rises = self.rises + (steps > 0).cumsum(0)
        falls = self.falls + (steps < 0).cumsum(0)
        steps = np.vstack([self.rise, steps])
        latest = np.maximum.accumulate(np.arange(len(steps))[:, None] * (steps >= 0))
        steps = np.take_along_axis(steps, latest, 0)[1:]
        self.rises, self.falls, self.last, self.rise = rises[-1], falls[-1], values[-1], steps[-1]
        fraction, exponent = np.frexp(steps)  # equal rises must not differ by their rounding
        rounded = np.ldexp(fraction.astype(np.float32).astype(float), exponent)
        return np.where(rises >= _RISES * np.maximum(falls, 1), rounded, values)

    def pack(self) -> list[Any]:
        return [
            each.tolist() for each in (self.rises, self.falls, self.last, self.rise, self.number)
        ]

    @classmethod
    def unpack(cls, packed: list[Any]) -> "Totals":
        totals = cls(np.zeros((1, 1)))
        totals.rises, totals.falls, totals.last, totals.rise, totals.number = map(np.array, packed)
        return totals

"""Running totals, such as a meter's reading, are watched by how much they rise."""

from typing import Any, NamedTuple

import numpy as np

from .outages import carried

_RISES = 50  # for each fall, and before the first, in a column that is a total
_TO_LEARN = 5  # rises, which show what is usual for them
_SAVED = "rises", "falls", "last", "rise", "unread", "number", "offset"


class Turn(NamedTuple):
    """A column is watched in the other way from now on."""

    column: int
    level: float  #: at which it goes on
    settling: int  #: rows that it takes to know it again


class Totals:
    """A column is a total for as long as it has all but never fallen.

    When that changes, an offset keeps what is watched from leaping.
    """

    def __init__(self, first: np.ndarray) -> None:
        """The `first` rows count as seen already, so that they too are treated alike."""
        steps = np.diff(first, axis=0)
        self.rises, self.falls = (steps > 0).sum(0), (steps < 0).sum(0)
        self.last = first[0] - (steps[0] if len(steps) else 0)
        self.rise = np.zeros(first.shape[1])
        self.unread = np.zeros(first.shape[1])  #: rows since each column's last reading
        self.number = np.array(-1)  #: of the last row
        self.offset = np.zeros(first.shape[1])
        self._ahead = len(first)

    @property
    def which(self) -> np.ndarray:
        return self.rises >= _RISES * np.maximum(self.falls, 1)

    def watched(
        self, values: np.ndarray, read: np.ndarray, numbers: np.ndarray, strides: Any
    ) -> tuple[np.ndarray, list[Turn]]:
        """The rows up to the next turn, and the turns that came with the first of them.

        A rise is shared among the rows since the last reading, or the usual `strides` of time. A
        total that is reset, or was not `read`, counts as having risen as it did before.
        """
        passed = np.diff(numbers, prepend=numbers[0] - 1 if self.number < 0 else self.number)
        elapsed = np.maximum(passed, strides).cumsum()[:, None]
        read = np.vstack([np.ones_like(read[0]), read])
        raw = carried(np.vstack([self.last, values]), read)
        read_at = carried(np.vstack([-self.unread, elapsed + 0 * values]), read)
        steps = np.diff(raw, axis=0) / (elapsed - read_at[:-1])
        new = (np.arange(len(steps)) >= self._ahead)[:, None]
        rises = self.rises + ((steps > 0) & new).cumsum(0)
        falls = self.falls + ((steps < 0) & new).cumsum(0)
        total = np.vstack([self.which, rises >= _RISES * np.maximum(falls, 1)])
        steps = np.vstack([self.rise, steps])
        steps = carried(steps, read & (steps >= 0))
        fraction, exponent = np.frexp(steps)  # equal rises must not differ by their rounding
        plain = np.where(total, np.ldexp(fraction.astype(np.float32).astype(float), exponent), raw)
        turned, turns = total[1:] != total[:-1], []
        for column in np.flatnonzero(turned[0]).tolist():
            level = plain[0, column] + self.offset[column]
            self.offset[column] = level - (steps if total[1, column] else raw)[0, column]
            settling = _TO_LEARN * (numbers[0] + 1) // rises[0, column] * total[1, column]
            turns.append(Turn(column, float(level), int(settling)))
        last = int(np.append(turned[1:].any(1), True).argmax())
        self.rises, self.falls, self.last = rises[last], falls[last], raw[last + 1]
        self.rise, self.number, self._ahead = steps[last + 1], np.array(numbers[last]), 0
        self.unread = elapsed[last] - read_at[last + 1]
        return plain[1 : last + 2] + self.offset, turns

    def pack(self) -> dict[str, Any]:
        return {key: getattr(self, key).tolist() for key in _SAVED}

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> "Totals":
        totals = cls(np.zeros((1, len(packed["last"]))))
        for key in _SAVED:
            setattr(totals, key, np.array(packed[key]))
        totals._ahead = 0
        return totals

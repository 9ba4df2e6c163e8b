"""A fair sample of the rows that a foam remembers, kept as they came, to calibrate novelty on.

Dents blur their rows, so they cannot say how familiar a real row would be. The sample is a ring
that turns with the foam's *turnover*, `log(mass) + k·time`, which rises by 1 whenever the memory
so far has shrunk to 1/e of the whole, whether by growth or by forgetting. One turn of the ring
therefore covers the same share of the memory at any age.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..draws import GOLDEN, by_weight
from ..tensors import Amount

_TURN = 3.0  # of turnover; the ring holds the latest 95% of the memory
_FEWEST, _MOST, _NUMBERS = 256, 4096, 1 << 20  # slots, and how many numbers they may hold
_EMPTY = -1e300
_EVEN = 0.1  # of the mean weight; if no row is lighter, rows are picked without regard to it
_FINE = 1 << 30  # places along the weights
_FADED = 1e-6  # of the heaviest witness; a lighter one is left out


class Witnesses(NamedTuple):
    """Each stamp is a log weight plus `k·time`, and so does not change as the weight fades."""

    rows: Tensor  #: `(slots, dim)`
    stamps: Tensor  #: `(slots, 2)`: of the row itself, and of all the rows that it stands for

    @classmethod
    def empty(cls, dim: int, device: torch.device) -> "Witnesses":
        slots = min(max(_NUMBERS // dim, _FEWEST), _MOST)
        with torch.inference_mode(False):
            rows = torch.zeros(slots, dim, dtype=torch.float64, device=device)
            return cls(rows, rows.new_full((slots, 2), _EMPTY))

    def clear(self) -> None:
        self.stamps.fill_(_EMPTY)

    def take(
        self, rows: Tensor, weight: Amount, lightest: float, mass: float, age: float, turn: range
    ) -> None:
        """Fill the slots of this `turn` from a batch of this `mass`. `age` is `k·time`."""
        size, count = len(rows), min(len(turn), len(rows))
        even = count == size or lightest * size > _EVEN * mass
        if count < size:
            if even:
                picks = _scattered(count, size, turn.stop, rows.device)
            else:
                places = _scattered(count, _FINE, turn.stop, rows.device).double()
                picks = by_weight(weight, places / _FINE)  # type: ignore[arg-type]
            rows = rows.index_select(0, picks)
            weight = weight if isinstance(weight, float) else weight.index_select(0, picks)
        if isinstance(weight, float):
            own: Amount = math.log(weight)
        else:
            own = (weight if lightest else weight.clamp_min(1e-300)).log()
        share = (own, age + math.log(size / count)) if even else (math.log(mass / count), age)
        self._write(turn.stop, rows, (own, age), share)

    def _write(self, stop: int, rows: Tensor, *stamps: tuple[Amount, float]) -> None:
        """Into the slots just before `stop`. Each stamp is given as two terms."""
        slots, count = len(self.rows), len(rows)
        start = (stop - count) % slots
        fit = min(count, slots - start)
        parts = (slice(start, start + fit), slice(fit)), (slice(count - fit), slice(fit, None))
        for into, span in parts[: 1 + (fit < count)]:
            self.rows[into] = rows[span]
            for column, (stamp, shift) in enumerate(stamps):
                if isinstance(stamp, float):
                    self.stamps[into, column].fill_(stamp + shift)
                else:
                    torch.add(stamp[span], shift, out=self.stamps[into, column])

    def merge(self, other: "Witnesses", shifts: tuple[float, float], stop: int) -> None:
        """Take in another's, after adding `shifts` to the stamps of each."""
        rows = torch.cat([self.rows, other.rows.to(self.rows)])
        stamps = torch.cat([self.stamps + shifts[0], other.stamps.to(self.stamps) + shifts[1]])
        held = (stamps[:, 1] > _EMPTY / 2).nonzero()[:, 0]
        if len(held) > len(self.rows):
            stamps[:, 1] += math.log(2)
            held = held[::2]
        self.clear()
        self._write(stop, rows[held], (stamps[held, 0], 0.0), (stamps[held, 1], 0.0))

    def present(self, turnover: float) -> tuple[Tensor, Tensor, Tensor]:
        """The rows that still count, each one's own share of the mass, and whom it stands for."""
        stands_for = (self.stamps[:, 1] - self.stamps[:, 1].max()).exp()
        held = (stands_for > _FADED) & (self.stamps[:, 1] > _EMPTY / 2)
        return self.rows[held], (self.stamps[held, 0] - turnover).exp(), stands_for[held]


def _scattered(count: int, size: int, seed: int, device: torch.device) -> Tensor:
    """Distinct indices below `size`, of which any first few are spread evenly over any rhythm."""
    stride = int(size * GOLDEN)
    while math.gcd(stride, size) > 1:
        stride += 1
    start = int(seed * GOLDEN % 1 * size)
    return torch.arange(start, start + count * stride, stride, device=device).remainder_(size)


def slot_at(turnover: float, slots: int) -> int:
    """Where the ring has got to, counted without wrapping."""
    return math.floor(turnover * (slots / _TURN))


def turn_between(before: float, after: float, slots: int) -> range:
    """The slots that the ring passes as the turnover rises; each at most once."""
    stop = slot_at(after, slots)
    return range(slot_at(before, slots) if before > after - _TURN else stop - slots, stop)[-slots:]

"""Time and forgetting: what each row of a stream weighs once the stream has passed."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..tensors import Amount

#: Rather than fade the storage, later rows press harder by a gain. Past this it is rescaled.
LARGEST_GAIN = 1e100
#: The most that the mass, or the storage's total, may be. Its inverse is no mass at all.
LARGEST_MASS = 1e250
_DOUBLINGS = 1 / math.log(2)  # in an e-folding
_OLDEST = 700.0  # e-foldings; an older weight would be subnormal


class Clock(NamedTuple):
    time: float = 0.0
    mass: float = 0.0
    noise: float = 0.0  #: Σ (weight / mass)², one over the effective number of rows
    outside: float = 0.0  #: the part of the mass that fell outside the bounds

    def turnover(self, forgetting: float) -> float:
        """The log of all the weight ever learned, each part in the units of its own time."""
        return math.log(self.mass) + forgetting * self.time if self.mass else -math.inf

    def after(self, later: tuple[float, float, float, float], decay: float) -> "Clock":
        """This memory, faded by `decay`, together with a later one."""
        time, mass, noise, outside = self
        span, added, added_noise, added_outside = later
        time += span
        kept = mass * decay
        mass = kept + added
        if not (mass < LARGEST_MASS and time < math.inf):
            raise ValueError(f"weight and dt are too large: mass {mass:g} and time {time:g}")
        if mass * LARGEST_MASS < 1:
            return Clock(time)
        old, new = kept / mass, added / mass
        noise = noise * old * old + added_noise * new * new
        outside = outside * old + added_outside * new
        return tuple.__new__(Clock, (time, mass, noise, outside))  # twice as fast as `Clock(...)`


def epoch(turnover: Any) -> Any:
    """A whole number that rises each time half of the memory is new."""
    return (turnover * _DOUBLINGS + 0.3) // 1  # the offset keeps whole masses off the boundaries


def exposure(k: float, dt: Any) -> Any:
    """What a row of weight 1 that lasts `dt` counts at its end."""
    if not k:
        return dt
    return (math.expm1(-k * dt) if isinstance(dt, float) else (-k * dt).expm1()) / -k


class Weighed(NamedTuple):
    """A batch, at its end."""

    weight: Amount  #: of each row
    lightest: float  #: the least of those
    span: Clock  #: of the batch by itself


def row_weights(
    rows: Tensor, forgetting: float, dt: Amount, gap: Amount, weight: Amount, count: Amount
) -> Weighed:
    """The exact solution of eq. 3 for a stimulus that is constant over each row."""
    n = rows.shape[0]
    k = forgetting
    span = dt + gap
    elapsed = span * n if isinstance(span, float) else float(span.sum())
    weight = weight * exposure(k, dt)
    if isinstance(weight, float) and isinstance(span, float) and isinstance(count, float):
        return _even_weights(rows, k * span, weight, count, elapsed)
    if k and n > 1:
        if isinstance(span, float):
            age = torch.arange(n - 1, -1, -1, dtype=torch.float64, device=rows.device).mul_(span)
        else:  # summed from the end, so that a long past does not round the recent ages
            age = torch.cat([span[1:].flip(0).cumsum(0).flip(0), span.new_zeros(1)])
        weight = age.mul_(-k).clamp_min_(-_OLDEST).exp_().mul_(weight)
    mass = weight * n if isinstance(weight, float) else float(weight.sum())
    if not mass:
        return Weighed(weight, 0.0, Clock(elapsed))
    lightest = weight if isinstance(weight, float) else float(weight.min())
    if isinstance(weight, Tensor) and isinstance(count, float) and 1e-100 < mass < 1e100:
        noise = float(weight @ weight) / mass**2 / count  # with no array of squares
    else:
        squares = (weight / mass) ** 2 / count
        noise = squares * n if isinstance(squares, float) else float(squares.sum())
    return Weighed(weight, lightest, Clock(elapsed, mass, noise))


def _even_weights(rows: Tensor, fade: float, last: float, count: float, elapsed: float) -> Weighed:
    """For rows that each age the last by `fade`. The sums are geometric, so no device is asked."""
    n = rows.shape[0]
    if not (fade and last and n > 1):
        return Weighed(last, last, Clock(elapsed, last * n, 1 / n / count if last else 0.0))
    total = math.expm1(-fade * n) / math.expm1(-fade)
    squares = math.expm1(-2 * fade * n) / math.expm1(-2 * fade)
    oldest = min(fade, _OLDEST) * (n - 1)
    faded = torch.linspace(-oldest, 0, n, dtype=torch.float64, device=rows.device)
    weight = (faded if oldest < _OLDEST else faded.clamp_min_(-_OLDEST)).exp_().mul_(last)
    lightest = last * math.exp(-fade * (n - 1))
    return Weighed(weight, lightest, Clock(elapsed, last * total, squares / total**2 / count))

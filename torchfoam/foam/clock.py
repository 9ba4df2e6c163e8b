"""Time and forgetting: what each row of a stream weighs once the stream has passed."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..checks import Amount

#: Rather than fade the storage, later rows press harder by a gain. Past this it is rescaled.
LARGEST_GAIN = 1e100
#: The most that the mass, or the storage's total, may be. Its inverse is no mass at all.
LARGEST_MASS = 1e250


class Clock(NamedTuple):
    time: float = 0.0
    mass: float = 0.0
    noise: float = 0.0  #: Σ (weight / mass)², one over the effective number of rows
    outside: float = 0.0  #: the part of the mass that fell outside the bounds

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


def exposure(k: float, dt: Any) -> Any:
    """What a row of weight 1 that lasts `dt` counts at its end."""
    if not k:
        return dt
    return (math.expm1(-k * dt) if isinstance(dt, float) else (-k * dt).expm1()) / -k


def row_weights(
    rows: Tensor, forgetting: float, dt: Amount, gap: Amount, weight: Amount, count: Amount
) -> tuple[Amount, Clock]:
    """Each row's weight at the end of the batch, and the clock of the batch by itself.

    This is the exact solution of eq. 3 for a stimulus that is constant over each row.
    """
    n = rows.shape[0]
    k = forgetting
    span = dt + gap
    elapsed = span * n if isinstance(span, float) else float(span.sum())
    weight = weight * exposure(k, dt)
    if k and n > 1:
        if isinstance(span, float):
            age = torch.arange(n - 1, -1, -1, dtype=torch.float64, device=rows.device).mul_(span)
        else:  # summed from the end, so that a long past does not round the recent ages
            age = torch.cat([span[1:].flip(0).cumsum(0).flip(0), span.new_zeros(1)])
        weight = age.mul_(-k).clamp_min_(-700).exp_().mul_(weight)
    mass = weight * n if isinstance(weight, float) else float(weight.sum())
    if not mass:
        return weight, Clock(elapsed)
    if isinstance(weight, Tensor) and isinstance(count, float) and 1e-100 < mass < 1e100:
        noise = float(weight @ weight) / mass**2 / count  # with no array of squares
    else:
        squares = (weight / mass) ** 2 / count
        noise = squares * n if isinstance(squares, float) else float(squares.sum())
    return weight, Clock(elapsed, mass, noise)

"""Time and forgetting: what each row of a stream weighs once the stream has passed."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .space import non_negative, numbers

Amount = Tensor | float  #: one number for all rows, or a float64 for each


class Clock(NamedTuple):
    time: float = 0.0
    mass: float = 0.0
    noise: float = 0.0  #: Σ (weight / mass)², one over the effective number of rows
    outside: float = 0.0  #: the part of the mass that fell outside the bounds

    def after(self, later: tuple[float, float, float, float], decay: float) -> "Clock":
        """This memory, faded by `decay`, together with a later one."""
        (time, old, noise, outside), (span, new, new_noise, new_outside) = self, later
        mass, time = old * decay + new, time + span
        if not (mass < 1e250 and time < math.inf):
            raise ValueError(f"weight and dt are too large: mass {mass:g} and time {time:g}")
        if mass < 1e-250:
            return Clock(time)
        a, b = old * decay / mass, new / mass
        noise, outside = noise * a * a + new_noise * b * b, outside * a + new_outside * b
        return tuple.__new__(Clock, (time, mass, noise, outside))  # twice as fast as `Clock(...)`


def per_row(value: Any, name: str, shape: tuple[int, ...], device: torch.device) -> Amount:
    """A number, or one for each row, that is finite and not negative."""
    if isinstance(value, (float, int)):
        return non_negative(value, name)
    values = numbers(value, name).detach().to(device, torch.float64)
    if not values.ndim:
        return non_negative(values, name)
    if values.shape != shape and values.shape != (math.prod(shape),):
        raise ValueError(
            f"{name} must be a number or one per row, of shape {shape}, got {tuple(values.shape)}"
        )
    values = values.flatten().contiguous()
    if len(values):
        low, high = torch.stack(torch.aminmax(values)).tolist()
        if not (low >= 0 and high < math.inf):
            row = int((~(values.isfinite() & (values >= 0))).nonzero()[0])
            non_negative(values[row], f"{name} of row {row}")
    return values


def exposure(k: float, dt: Any) -> Any:
    """What a row of weight 1 that lasts `dt` counts at its end."""
    if not k:
        return dt
    return (math.expm1(-k * dt) if isinstance(dt, float) else (-k * dt).expm1()) / -k


def weigh(
    rows: Tensor, forgetting: float, dt: Amount, gap: Amount, weight: Amount, count: Amount
) -> tuple[Amount, Clock]:
    """Each row's weight at the end of the batch, and the clock of the batch by itself.

    This is the exact solution of eq. 3 for a stimulus that is constant over each row.
    """
    n, k, span = rows.shape[0], forgetting, dt + gap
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

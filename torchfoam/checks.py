"""Checks of plain arguments. Each gives the value in its working type, or an error naming it."""

import math
import operator
from typing import Any

import numpy as np


def as_int(value: Any, name: str, least: int, most: float = math.inf) -> int:
    """`value` as an int in the given range."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, got {value!r}") from None
    if not least <= number <= most:
        rule = f"at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be {rule}, got {number}")
    return number


def non_negative(value: Any, name: str) -> float:
    """`value` as a finite float that is at least 0."""
    number = float(value)
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {number}")
    return number


def between(value: Any, name: str, least: float, most: float) -> float:
    """`value` as a float in the given range."""
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g}, got {value}")
    return float(value)


def interval(value: Any, name: str) -> tuple[float, float]:
    """`value` as a finite pair with low < high."""
    pair = np.array(value.tolist() if hasattr(value, "tolist") else value, float)
    if pair.shape != (2,) or not (np.isfinite(pair).all() and pair[0] < pair[1]):
        raise ValueError(f"{name} must be finite (low, high) with low < high, got {value!r}")
    return float(pair[0]), float(pair[1])


def periods(value: Any, dim: int) -> dict[int, tuple[float, float]]:
    """`value` as `{axis: (low, high)}`, with the axes counted from 0."""
    return {
        as_int(axis, "a periodic axis", -dim, dim - 1) % dim: interval(ends, f"periodic[{axis}]")
        for axis, ends in dict(value or {}).items()
    }

"""How much time has passed between rows, by stamps that are sometimes wrong."""

import math
from typing import Any

import numpy as np

MEMORY = 1000  #: the default half-life, in rows
_STRIDE = 20.0  # usual steps; a longer leap needs the next row to bear it out
_TRUSTED = 20.0  # half-lives, up to which a leap at the very end of a file is believed
_LOST = 1000  # rows behind the clock, after which it is set back to them


class Pace:
    """Its clock never runs back. Rows that are stamped earlier still move it on by their steps."""

    def __init__(self, usual: float, half_life: float, period: float, backwards: bool) -> None:
        self.usual, self.half_life, self.period, self.backwards = (
            usual,
            half_life,
            period,
            backwards,
        )
        self.now = math.nan
        self.last = math.nan  #: the latest stamp
        self.leap = False  #: whether that leapt ahead, and is not yet borne out
        self.behind = 0

    def gaps(self, stamps: np.ndarray, final: bool) -> tuple[np.ndarray, list[int]]:
        """The time before each row, and which stamps are not believed; −1 is the one before."""
        times = self._unwrapped(-stamps if self.backwards else stamps)
        stride, doubted = _STRIDE * self.usual, []
        if math.isnan(self.now):
            self.now = self.last = times[0]
        gaps = np.zeros(len(times))
        for at, time in enumerate(times):
            step, before = time - self.last, self.now
            if self.leap and step >= -stride:
                self.now = self.last
            elif self.leap:
                doubted.append(at - 1)
            self.leap = False
            if time - self.now > stride:
                following = times[at + 1] if at + 1 < len(times) else None
                trusted = final and time - self.now < _TRUSTED * self.half_life
                if trusted if following is None else following >= time - stride:
                    self.now = time
                else:
                    self.leap = following is None
                    doubted += [at] * (not self.leap)
            elif time >= self.now:
                self.now = time
            elif abs(step) <= stride:
                self.now += max(step, 0) * (self.now - time > stride)
            elif self.now - time > stride and not self.behind:
                doubted.append(at)
            gaps[at], self.last = self.now - before, time
            self.behind = (self.behind + 1) * (self.now - time > stride)
            if self.behind > _LOST:
                self.now, self.behind = time, 0
        return gaps, doubted

    def _unwrapped(self, stamps: np.ndarray) -> list[float]:
        """Times of day go on into the next day."""
        if self.period:
            first = stamps[0] if math.isnan(self.last) else self.last
            stamps = np.unwrap(np.append(first, stamps), period=self.period)[1:]
        return stamps.tolist()

    def pack(self) -> dict[str, Any]:
        return {
            "options": (self.usual, self.half_life, self.period, self.backwards),
            "state": (self.now, self.last, self.leap, self.behind),
        }

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> "Pace":
        pace = cls(*packed["options"])
        pace.now, pace.last, pace.leap, pace.behind = packed["state"]
        return pace


def pace_of(stamps: np.ndarray, half_life: float | None, period: float) -> Pace:
    """From the warm-up's stamps, with the half-life that was given, if any."""
    steps = np.diff(np.unwrap(stamps, period=period) if period else stamps)
    # Over several rows, so that two clocks which take turns still show the pace of each.
    strides = (
        np.convolve(steps, np.ones(min(12, len(steps) or 1)), "valid") if len(steps) else steps
    )
    backwards = bool(np.median(strides) < 0) if len(steps) else False
    steps = -steps if backwards else steps
    if not (steps > 0).any():
        if not half_life:
            raise ValueError("time stands still during the warm-up; give --half-life")
        return Pace(half_life / MEMORY, half_life, period, backwards)
    tick = float(np.median(steps[steps > 0]))
    mean = abs(float(np.median(strides))) / min(12, len(steps))
    usual = min(tick, mean) if (steps < 0).any() and mean else tick
    return Pace(usual, half_life or MEMORY * usual * float((steps != 0).mean()), period, backwards)

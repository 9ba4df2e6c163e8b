"""A threshold on familiarity that familiar rows fall under at a chosen rate."""

import math
from typing import Any

import numpy as np
import torch

from ..checks import between

FALSE_ALARMS = 1e-5, 0.5
_FEWEST = 10  # rows, before any is novel
_WINDOW, _EXPECTED = 1000, 25  # the fewest rows kept, and the fewest novel ones expected among them
_TAIL = 0.008  # of the rows; if no more lie apart from every state, they are its tail
_MOST_FAULTS = 0.04  # of the rows; if more lie apart from every state, the rest are ordinary
_SURPRISE, _MOST_SURPRISING = 4.0, 3.0  # its unit, in the threshold's depth below `doubtful`; a cap
_WILD, _WILD_SPREADS = 50.0, 30.0  # familiarity, and spreads of it, below the lowest tenth


class Calibration:
    """Split conformal: the threshold is a quantile of the familiarity of recent rows.

    Each row was judged before it was learned, so the next one is exchangeable with them. Faults set
    no standard: those are wild readings, and rows that lie apart from every state.
    """

    def __init__(self, false_alarm: float) -> None:
        self.false_alarm = between(false_alarm, "false_alarm", *FALSE_ALARMS)
        self.levels = np.zeros(0)  #: of the latest rows; NaN for those that could not be judged
        self.apart = np.zeros(0, bool)
        self.threshold = -math.inf
        self.doubtful = -math.inf  #: the familiarity that a tenth of the rows fall under

    def surprise(self, levels: np.ndarray) -> np.ndarray:
        """0 for a familiar row. For a novel one, from 1 up with its distance."""
        novel = levels < self.threshold
        if not novel.any():  # as always before there is a threshold
            return np.zeros(len(levels))
        unit = _SURPRISE * (1 + self.doubtful - self.threshold)
        beyond = np.where(novel, self.threshold - levels, 0) / max(unit, _SURPRISE)
        return novel + np.minimum(np.log1p(beyond), _MOST_SURPRISING)

    def update(self, levels: np.ndarray, apart: np.ndarray, seen: int) -> None:
        """Take in the latest rows, of `seen` in all."""
        # The first rows were judged by a foam that knew little, so they go sooner.
        size = min(max(_WINDOW, round(_EXPECTED / self.false_alarm)), seen - seen // 4)
        self.levels = np.concatenate([self.levels, levels])[-size:]
        self.apart = np.concatenate([self.apart, apart])[-size:]
        judged = np.isfinite(self.levels)
        faults = np.sort(self.levels[judged & self.apart])
        excused = int(_MOST_FAULTS * judged.sum()) * (len(faults) > _TAIL * judged.sum())
        ordinary = self.levels[judged & ~self.apart], faults[excused:]
        known = np.sort(np.concatenate(ordinary))
        if len(known) < _FEWEST:
            return
        low, middle = known[len(known) // 10], known[len(known) // 2]
        known = known[known > low - max(_WILD, _WILD_SPREADS * (middle - low))]
        self.doubtful = float(low) - 1e-9
        rank = self.false_alarm * (len(known) + 1)
        if rank >= 1:
            self.threshold = float(np.interp(rank - 1, np.arange(len(known)), known))
        else:  # too few rows to have seen that quantile: extend their tail as an exponential
            self.threshold = float(known[0] + max(1.0, middle - low) * math.log(rank))
        self.threshold -= 1e-9  # so that rounding does not tell equal rows apart

    def pack(self) -> tuple[Any, ...]:
        levels, apart = (torch.tensor(each, device="cpu") for each in (self.levels, self.apart))
        return levels, apart, self.threshold, self.doubtful

    def load(self, packed: tuple[Any, ...]) -> None:
        self.levels, self.apart = (each.cpu().numpy().copy() for each in packed[:2])
        self.threshold, self.doubtful = map(float, packed[2:])

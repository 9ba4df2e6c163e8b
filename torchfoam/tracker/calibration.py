"""A threshold on familiarity that familiar rows fall under at a chosen rate."""

import math

import numpy as np


class Calibration:
    """Split conformal: the threshold is a quantile of the levels that recent rows were given.

    Each row was judged before it was learned, so the next one is exchangeable with them.
    """

    def __init__(self, false_alarm: float) -> None:
        if not 1e-5 <= false_alarm <= 0.5:
            raise ValueError(f"false_alarm must be from 1e-5 to 0.5, got {false_alarm}")
        self.false_alarm = float(false_alarm)
        self.levels = np.zeros(0)  #: of the latest rows; NaN for those that were not familiar data
        self.threshold = -math.inf

    def update(self, levels: np.ndarray, seen: int) -> None:
        """Take in the levels of the latest rows, of `seen` in all."""
        # The first rows were judged by a foam that knew little, so they go sooner.
        size = min(max(1000, round(25 / self.false_alarm)), seen - seen // 4)
        self.levels = np.concatenate([self.levels, levels])[-size:]
        known = np.sort(self.levels[np.isfinite(self.levels)])
        if len(known) < 10:
            return
        low, middle = known[len(known) // 10], known[len(known) // 2]
        known = known[known > low - max(50, 30 * (middle - low))]  # wild readings set no standard
        rank = self.false_alarm * (len(known) + 1)
        if rank >= 1:
            self.threshold = float(np.interp(rank - 1, np.arange(len(known)), known))
        else:  # too few rows to have seen that quantile: extend their tail as an exponential
            self.threshold = float(known[0] + max(1.0, middle - low) * math.log(rank))
        self.threshold -= (
            1e-9  # so that rows equal to all before them are not told apart by rounding
        )

    def strike(self, ago: np.ndarray) -> None:
        """Disregard the rows that came this many before the next one."""
        self.levels[-ago[ago <= len(self.levels)]] = math.nan

"""The scale of each column of a table, measured so that stray rows and gaps do not move it."""

from collections.abc import Mapping

import numpy as np


def unwrapped(rows: np.ndarray, periodic: Mapping[int, tuple[float, float]]) -> np.ndarray:
    """A copy in which each periodic column is cut open where it is emptiest."""
    rows = rows.copy()
    for axis, (low, high) in periodic.items():
        turn = np.sort(rows[:, axis] % (high - low))
        cut = turn[np.diff(turn, prepend=turn[-1] - (high - low)).argmax()]
        rows[:, axis] = (rows[:, axis] % (high - low) - cut) % (high - low)
    return rows


def spread(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each column's scale within its groups, or 0 if it is constant.

    This is the exponential of its entropy, from the gaps between its quantiles, scaled to be about
    a Gaussian's standard deviation. A wide gap between two groups counts for little.
    """
    count = int(np.clip(np.sqrt(len(rows)), 2, 40))
    levels, result = (np.arange(count + 1) + 0.5) / (count + 1), np.zeros(rows.shape[1])
    for axis, column in enumerate(rows.T):
        # Where most values are one value, such as zero, the others set the scale.
        usual = column == np.quantile(column, 0.5, weights=weight, method="inverted_cdf")
        usual &= 0.5 < weight[usual].sum() / weight.sum() < 1
        used = np.where(usual, weight * weight[~usual].sum() / weight.sum() / 4, weight)
        gaps = np.diff(np.quantile(column, levels, weights=used, method="inverted_cdf"))
        rounding = 1e-14 * np.median(abs(column))
        if len(gaps := gaps[gaps > max(1e-9 * gaps.max(), rounding)]):
            gaps = np.minimum(gaps, 10 * np.median(gaps))
            result[axis] = np.exp(np.log(gaps).mean()) * len(gaps) / 3.5
    return result


def resolution(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The step to which each column was rounded, or 0. Two or three values are levels instead."""
    result = np.zeros(rows.shape[1])
    for axis, column in enumerate(rows.T):
        values, which = np.unique(column, return_inverse=True)
        if len(values) > 3:
            mass = np.bincount(which, weight)
            gaps, between = np.diff(values), np.minimum(mass[1:], mass[:-1])
            step = np.quantile(gaps, 0.5, weights=between, method="inverted_cdf")
            result[axis] = step * (between @ (abs(gaps / step - 1) < 0.05) > between.sum() / 3)
    return result


def ordinary(rows: np.ndarray) -> np.ndarray:
    """Which rows lie within three times the range of the bulk, in every column."""
    tail = min(0.1, max(0.002, 3 / len(rows)))
    low, high = np.quantile(rows, [tail, 1 - tail], axis=0)
    reach = np.where(high > low, 3 * (high - low), np.inf)
    return ((rows >= low - reach) & (rows <= high + reach)).all(1)

"""The unit in which each column is measured, so that stray rows and gaps do not move it."""

import math

import numpy as np

FEW_COLUMNS = 8  #: up to here, the distances between rows show their density
_GAPS = 32  # between the quantiles of a column
_WIDEST_GAP = 10.0  # times the usual; a wider one lies between groups
_GAUSSIAN = 3.5  # standard deviations that a Gaussian's gaps come to
_ROUNDING = 1e-14  # of a column's size; a smaller gap is none
_NARROW_TABLE = 16  # columns, up to which they are always a table's
# More columns are a table if the upper quartile of their sizes is this many times the lower.
_UNLIKE = 6.0
_WIDE_TABLE = 32  # columns. Wider tables are ever rarer, so that ratio rises as the square of this
_STANDS_OUT = 10.0  # ratio to the wide columns, past which one is in other units


def spreads(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's scale within its groups, or 0 if it is constant; and whether it is dense.

    The scale is the exponential of the entropy, from the gaps between quantiles, and is about a
    Gaussian's standard deviation. In a dense column most values differ.
    """
    ordered = np.sort(np.ascontiguousarray(rows.T), 1)
    count = min(max(math.isqrt(len(rows)), 1), _GAPS)
    places = (np.arange(count + 1) * 2 + 1) * len(rows) // (2 * count + 2)
    least = _ROUNDING * abs(ordered[:, len(rows) // 2])
    gaps = np.diff(ordered[:, places])
    real = gaps > least[:, None]
    number = real.sum(1)
    usual = np.take_along_axis(np.sort(gaps), (count - 1 - number // 2)[:, None], 1)
    logs = np.log(np.where(real, np.minimum(gaps, _WIDEST_GAP * usual), 1))
    spread = np.exp(logs.sum(1) / np.maximum(number, 1)) * number
    span = ordered[:, -1] - ordered[:, 0]
    return np.where(number > 0, spread, span * (span > least)) / _GAUSSIAN, 2 * number > count


def column_units(rows: np.ndarray) -> np.ndarray:
    """A length for each column of these float64 rows, or 0 where it is constant.

    The columns of a table each have their own, so nothing depends on their units. Many columns of
    like size, as in embeddings and pixels, share one: their sizes say how much each matters.
    """
    spread, dense = spreads(rows)
    varies = spread > 0
    if len(spread) <= _NARROW_TABLE or not varies.any():
        return spread
    low, high = np.quantile(spread[dense], [0.25, 0.75]) if dense.any() else (1, 1)
    if high > max(_UNLIKE, (len(spread) / _WIDE_TABLE) ** 2) * low:
        return spread
    shared = np.quantile(spread[varies], 0.9, method="lower")
    return np.where(spread > _STANDS_OUT * shared, spread, shared) * varies

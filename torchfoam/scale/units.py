"""The unit in which each column is measured, so that stray rows and gaps do not move it."""

import math

import torch
from torch import Tensor

from ..kernels.fields import FEW_DIMENSIONS

_GAPS = 32  # between the quantiles of a column
_WIDEST_GAP = 10.0  # times the usual; a wider one lies between groups
_GAUSSIAN = 3.5  # standard deviations that a Gaussian's gaps come to
_ROUNDING = 1e-14  # of a column's size; a smaller gap is none
# Many columns are a table if the upper quartile of their sizes is this many times the lower.
_UNLIKE = 6.0
_WIDE_TABLE = 32  # columns. Wider tables are ever rarer, so that ratio rises as the square of this
_STANDS_OUT = 10.0  # ratio to the wide columns, past which one is in other units


def spreads(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's scale within its groups, or 0 if it is constant; and whether it is dense.

    The scale is the exponential of the entropy, from the gaps between quantiles, and is about a
    Gaussian's standard deviation. In a dense column most values differ.
    """
    ordered = rows.T.contiguous().sort(1).values
    count = min(max(math.isqrt(len(rows)), 1), _GAPS)
    places = (torch.arange(count + 1, device=rows.device) * 2 + 1) * len(rows) // (2 * count + 2)
    least = _ROUNDING * ordered[:, len(rows) // 2].abs()
    gaps = ordered[:, places].diff(dim=1)
    gaps = gaps.where(gaps > least[:, None], math.nan)
    number = (~gaps.isnan()).sum(1)
    usual = gaps.sort(1).values.gather(1, (number[:, None] - 1).clamp_min(0) // 2)
    spread = gaps.minimum(_WIDEST_GAP * usual).log().nanmean(1).exp() * number
    span = ordered[:, -1] - ordered[:, 0]
    return spread.where(number > 0, span * (span > least)) / _GAUSSIAN, 2 * number > count


def column_units(rows: Tensor) -> Tensor:
    """A length for each column of these float64 rows, or 0 where it is constant.

    The columns of a table each have their own, so nothing depends on their units. Many columns of
    like size, as in embeddings and pixels, share one: their sizes say how much each matters.
    """
    spread, dense = spreads(rows)
    varies = spread > 0
    if len(spread) <= FEW_DIMENSIONS or not varies.any():
        return spread
    unlike = max(_UNLIKE, (len(spread) / _WIDE_TABLE) ** 2)
    if dense.any() and spread[dense].quantile(0.75) > unlike * spread[dense].quantile(0.25):
        return spread
    shared = spread[varies].quantile(0.9, interpolation="lower")
    return spread.where(spread > _STANDS_OUT * shared, shared) * varies

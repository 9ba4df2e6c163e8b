"""The bandwidth under which each remembered row is likeliest, given all the others.

This is leave-one-out likelihood, on a sample of the dents. A row's exact copies are left out with
it, so repeating the data changes nothing. The loneliest rows are passed over, as a few far ones
would otherwise set the scale for all.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ..draws import GOLDEN, evenly
from ..kernels import backend, reference
from ..kernels.fields import BIN_SHIFT, BINS, FEW_DIMENSIONS, NEAREST_BIN
from ..space import NARROWEST, WIDEST, Space
from .units import column_units, spreads

_FEWEST, _MOST = 64, 256  # rows whose likelihood is taken; in many dimensions they all agree
_ONE_IN = 32  # remembered rows is taken, between those limits
_HEAVIEST = 8  # dents
_LIGHT = 1.0  # of a usual dent's weight
_LONELY = 0.1  # the share of them that is passed over
_TAIL = 4.0  # times the squared distance; in few dimensions only rows this much lonelier are
_AROUND = 0.02  # of the mass; a row is as lonely as this much of it is far away
_LUCK = 4.0  # standard errors of the likelihood that are not trusted
_COPY = 1e-13  # of two rows' squared lengths; a product cannot tell a smaller distance from none
_TRIED = np.exp(np.arange(160) / 8)  # variances, in units of the least that the nearest rows allow
_MIDDLES = ((2 * (np.arange(BINS, dtype=np.int32) + NEAREST_BIN) + 1) << BIN_SHIFT - 1).view("f4")


def choose_bandwidth(table: Tensor, space: Space) -> np.ndarray | None:
    """One per column, for a table of dents in `space`; or None if they all lie in one place."""
    table, weight = _thinned(table)
    centre = table[:, :-2]
    few = space.dim <= FEW_DIMENSIONS
    effective = 1 / float(weight @ weight)
    count = int(min(max(effective / _ONE_IN, 2 * _FEWEST), _MOST)) if few else _FEWEST
    rows = centre[evenly(weight, min(max(2 * count, 3 * _FEWEST), 4 * len(table)))].cpu().numpy()
    unit, dense = spreads(rows) if few else (column_units(rows), np.zeros(0))
    varies = unit > 0
    if not varies.any():
        return None
    # Rows seldom differ in a column of few values, which would reward any narrowness.
    dim = int(dense.sum() or varies.sum())
    measured = space.with_bandwidth(_allowed(np.where(varies, unit, _median(unit[varies])), space))
    own = evenly(weight, count)
    # The rows within a merged dent are its nearest neighbours, at twice their variance.
    within = table[own, -1] * (2 * np.square(np.divide(space.widths, measured.widths)).sum())
    if few:
        places = measured.embed(centre)
        counts = backend(places).distance_counts(places, weight, places[own])
        counts.scatter_add_(1, reference.distance_bin(within)[:, None], weight[own, None] / 2)
        variance = _likeliest(counts.mul_(effective).cpu().numpy()[:, :-1], dim)
    else:  # the nearest row has all the say
        nearest = _nearest(measured, centre, own).minimum(within.where(within > 0, math.inf))
        variance = float(nearest.sort().values[: round((1 - _LONELY) * count)].mean()) / dim
    if not variance < math.inf:
        return None
    return _allowed(np.multiply(measured.widths, math.sqrt(variance)), space)


def _thinned(table: Tensor) -> tuple[Tensor, Tensor]:
    """With each few light dents replaced by one of them, so that a faded past costs nothing.

    The heaviest few count alike: one row after a long gap says nothing of the scale.
    """
    weight = table[:, -2].clamp_max(table[:, -2].topk(min(_HEAVIEST, len(table))).values[-1])
    weight /= weight.sum()
    light = _LIGHT * (weight @ weight)
    chance = torch.arange(len(table), device=table.device, dtype=weight.dtype).mul_(GOLDEN).frac_()
    kept = (weight > chance * light).nonzero()[:, 0]
    weight = weight[kept].maximum(light)
    return table if len(kept) == len(table) else table[kept], weight / weight.sum()


def _median(values: np.ndarray) -> float:
    return np.sort(values)[(len(values) - 1) // 2]


def _allowed(bandwidth: np.ndarray, space: Space) -> np.ndarray:
    bandwidth = bandwidth.clip(10 * NARROWEST, WIDEST / 10)
    for axis, (low, high) in space.periodic.items():
        bandwidth[axis] = min(bandwidth[axis], (high - low) / 4)
    return bandwidth


def _nearest(space: Space, centre: Tensor, own: Tensor) -> Tensor:
    """The squared distance from each of the rows `own` to the nearest that is not its copy."""
    origin = centre[own].sort(0).values[len(own) // 2]
    rows = space.embed(centre[own] - origin)
    lengths = rows.square().sum(1, keepdim=True)
    nearest = torch.full_like(rows[:, 0], math.inf)
    for some in centre.split(reference.rows_at_once(4 * max(rows.shape), rows)):
        others = some - origin
        others = space.embed(others) if space.periodic else others.div_(space.bandwidth)
        both = lengths + torch.linalg.vector_norm(others, dim=1).square_()
        squared = torch.addmm(both, rows, others.T, alpha=-2)
        squared.masked_fill_(squared <= both.mul_(_COPY), math.inf)
        nearest = nearest.minimum(squared.amin(1))
    return nearest


def _likeliest(counts: np.ndarray, dim: int) -> float:
    """The best variance, given how many rows are in each bin of squared distance around each."""
    if not len(bins := np.flatnonzero(counts.max(0))):
        return math.inf
    used = slice(bins[0], bins[-1] + 1)
    counts, squared = counts[counts[:, used].any(1), used], _MIDDLES[used].astype(float)
    # Not by the nearest row, whose chance distance is just what narrow dents must answer for.
    around = counts.cumsum(1)
    loneliness = squared[(around < _AROUND * around[:, -1:]).sum(1)]
    # The tails of the data are no strays, and without them the dents would be too narrow.
    bar = _TAIL * np.sort(loneliness)[round((1 - _LONELY) * len(counts)) - 1]
    counts = counts[loneliness <= bar]
    tried = squared[(counts > 0).argmax(1)].mean() / dim * _TRIED
    tried = tried[: 1 + np.searchsorted(tried, 2 * squared[-1])]
    dents = np.exp(np.maximum(squared[:, None] / (-2 * tried), -500))
    density = (torch.from_numpy(counts) @ torch.from_numpy(dents)).numpy()  # on torch's threads
    likelihood = np.log(density + 1e-300).sum(0) - len(counts) * dim / 2 * np.log(tried)
    # Where few rows lie under each dent, a sample may favour narrow ones by luck.
    likelihood -= _LUCK * np.sqrt(np.reciprocal(1 + density).sum(0))
    return float(tried[likelihood.argmax()])

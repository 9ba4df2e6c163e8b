"""The bandwidth under which each remembered row is likeliest, given all the others.

This is leave-one-out likelihood, on a sample of the dents. A row's exact copies are left out with
it, so repeating the data changes nothing. The loneliest rows are passed over, as a few far ones
would otherwise set the scale for all.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ..draws import GOLDEN, evenly
from ..kernels import reference
from ..kernels.fields import FEW_DIMENSIONS
from ..space import NARROWEST, WIDEST, Space
from .units import column_units, spreads

_FEWEST, _MOST = 64, 256  # rows whose likelihood is taken; in many dimensions they all agree
_ONE_IN = 32  # remembered rows is taken, between those limits
_HEAVIEST = 8  # dents
_LIGHT = 1.0  # of a usual dent's weight
_LONELY = 0.1  # the share of them that is passed over
_TAIL = 11  # bins, or twice the distance; in few dimensions only rows this much lonelier are
_AROUND = 0.02  # of the mass; a row is as lonely as this much of it is far away
_AS_LIKELY = 1.0  # in log likelihood; of bandwidths this near the best, the widest is the steadiest
_COPY = 1e-13  # of two rows' squared lengths; a product cannot tell a smaller distance from none
# Squared distances are counted in bins of their logarithm, which also give the bandwidths to try.
_BIN, _BINS, _TRIED = 1 / 8, 1024, 160


def choose_bandwidth(table: Tensor, space: Space) -> Tensor | None:
    """One per column, for a table of dents in `space`; or None if they all lie in one place."""
    table, weight = _thinned(table)
    centre = table[:, :-2]
    few = space.dim <= FEW_DIMENSIONS
    count = (
        int(min(max(1 / float(weight @ weight) / _ONE_IN, 2 * _FEWEST), _MOST)) if few else _FEWEST
    )
    some = centre[evenly(weight, min(max(2 * count, 3 * _FEWEST), 4 * len(table)))]
    rows = some.cpu().numpy()
    unit = centre.new_tensor(column_units(rows))
    varies = unit > 0
    if not (dim := int(varies.sum())):
        return None
    if few:  # rows seldom differ in a column of few values, which would reward any narrowness
        dim = int(spreads(rows)[1].sum()) or dim
    unit = unit.where(varies, unit[varies].median())
    measured = space.with_bandwidth(_allowed(unit, space))
    own = evenly(weight, count)
    # The rows within a merged dent are its nearest neighbours, at twice their variance.
    within = 2 * table[own, -1] * (space.bandwidth / measured.bandwidth).square().sum()
    within = within.where(within > 0, math.inf)
    nearest, counted = within, weight.new_zeros(count, _BINS)
    for span, squared in _distances(measured, centre, own):
        nearest = nearest.minimum(squared.amin(1))
        if few:
            counted.scatter_add_(1, _bin_of(squared), weight[span].expand_as(squared))
    loneliness = nearest
    if few:
        counted.scatter_add_(1, _bin_of(within)[:, None], weight[own, None] / 2)
        # Not by the nearest row, whose chance distance is just what narrow dents must answer for.
        around = counted[:, :-1].cumsum(1)
        loneliness = (around < _AROUND * around[:, -1:]).sum(1)
    usual = loneliness.argsort(stable=True)[: round((1 - _LONELY) * count)]
    if few:  # the tails of the data are no strays, and without them the dents would be too narrow
        usual = loneliness <= loneliness[usual[-1:]] + _TAIL
    # In many dimensions the nearest row has all the say, and this is the answer.
    variance = nearest[usual].mean() / dim
    if not variance < math.inf:
        return None
    if few:
        variance = _likeliest(counted[usual], variance, dim)
    return _allowed(measured.bandwidth * variance.sqrt(), space)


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


def _allowed(bandwidth: Tensor, space: Space) -> Tensor:
    bandwidth = bandwidth.clamp(10 * NARROWEST, WIDEST / 10)
    for axis, (low, high) in space.periodic.items():
        bandwidth[axis].clamp_max_((high - low) / 4)
    return bandwidth


def _distances(space: Space, centre: Tensor, own: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Squared, from the rows `own` to a span of all the rows at a time; infinite to copies."""
    origin = centre[own].sort(0).values[len(own) // 2]
    rows = space.embed(centre[own] - origin)
    lengths = rows.square().sum(1, keepdim=True)
    step = reference.rows_at_once(4 * max(rows.shape), rows)
    for start in range(0, len(centre), step):
        span = slice(start, start + step)
        others = centre[span] - origin
        others = space.embed(others) if space.periodic else others.div_(space.bandwidth)
        if space.dim <= FEW_DIMENSIONS:
            apart = torch.cdist(rows, others, compute_mode="donot_use_mm_for_euclid_dist")
            yield span, apart.square_().masked_fill_(apart == 0, math.inf)
        else:
            both = lengths + torch.linalg.vector_norm(others, dim=1).square_()
            squared = torch.addmm(both, rows, others.T, alpha=-2)
            yield span, squared.masked_fill_(squared <= both.mul_(_COPY), math.inf)


def _bin_of(squared: Tensor) -> Tensor:
    return squared.float().log_().div_(_BIN).add_(_BINS / 2 + 0.5).clamp_(0, _BINS - 1).long()


def _likeliest(counted: Tensor, least: Tensor, dim: int) -> Tensor:
    """The best variance from `least` upwards, given the weight in each bin around each row."""
    bins = counted[:, :-1].any(0).nonzero()[:, 0]
    squared = ((bins.double() - _BINS / 2) * _BIN).exp()
    tried = least * (torch.arange(_TRIED, device=bins.device, dtype=least.dtype) * _BIN).exp()
    dents = (squared[:, None] / tried).clamp_max_(1000).mul_(-0.5).exp_()
    likelihood = (counted[:, bins] @ dents).clamp_min_(1e-300).log_().sum(0)
    likelihood -= len(counted) * dim / 2 * tried.log()
    return (tried * (likelihood > likelihood.max() - _AS_LIKELY)).max()

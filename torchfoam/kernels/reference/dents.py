"""Sums over Gaussian dents.

`known` is a mask of the shape of the rows; with it, a sum is the marginal over the known axes.
"""

import math

import torch
from torch import Tensor

from .. import fields as f
from ..fields import Dents
from .rows import differentiate, nearest_image, rows_at_once, wrap


def width(dents: Dents) -> int:
    """How many temporary numbers `log_terms` takes for each row."""
    return dents.table.numel() if _by_differences(dents) else 2 * len(dents.table)


def _by_differences(dents: Dents) -> bool:
    return dents.frame.shape[1] <= f.FEW_DIMENSIONS or bool(dents.images)


def log_terms(
    dents: Dents, x: Tensor, known: Tensor | None = None, bandwidth: Tensor | None = None
) -> Tensor:
    """`(rows, dents)`: the log of what each dent adds to the height at each row.

    In many dimensions the distances come from float64 products, and are right to 1e-16 of the
    squared span of the dents. `bandwidth` stands in for the frame's, to be differentiated.
    """
    table, dim = dents.table, x.shape[1]
    centre, spread = table[:, :-2], table[:, -1]
    if bandwidth is None:
        bandwidth = dents.frame[f.BANDWIDTH]
    else:
        spread = spread * f.spread_ratio(dents.frame[f.BANDWIDTH], bandwidth)
    variance = f.variance(spread, dim)
    counts = torch.ones_like(x[:1]) if known is None else known.to(x.dtype)
    terms = (table[:, -2] * dents.gain).log() - 0.5 * counts.sum(1, True) * variance.log()
    if not _by_differences(dents):
        some = centre[:: 1 + len(centre) // 16]
        origin = some.sort(0).values[len(some) // 2]
        z = ((x - origin) / bandwidth).clamp(-f.FARTHEST, f.FARTHEST) * counts
        c = (centre - origin) / bandwidth
        squared = z.square().sum(1, True) + counts @ c.square().T - 2 * z @ c.T
        return terms - 0.5 * squared / variance
    period = dents.frame[f.PERIOD] / bandwidth
    offset = (x / bandwidth).clamp(-f.FARTHEST, f.FARTHEST)[:, None] - centre / bandwidth
    offset = nearest_image(offset, period) if dents.images else offset
    offset = offset if known is None else offset * counts[:, None]
    terms = terms - 0.5 * offset.square().sum(-1) / variance
    for axis, images in dents.images:
        shift = torch.arange(-images, images + 1, device=x.device) * period[axis]
        farther = shift * (shift + 2 * offset[..., axis, None])
        terms = terms + (-0.5 * farther / variance[:, None]).logsumexp(-1) * counts[:, axis, None]
    return terms


def dent_log_height(
    dents: Dents, x: Tensor, known: Tensor | None = None, bandwidth: Tensor | None = None
) -> Tensor:
    """The log height at float64 rows."""
    terms = log_terms(dents, x, known, bandwidth)
    top = terms.detach().amax(1)  # `logsumexp` alone gives a wrong gradient far from the dents
    return top + (terms - top[:, None]).logsumexp(1)


def dent_mean(dents: Dents, x: Tensor, known: Tensor, bandwidth: Tensor | None = None) -> Tensor:
    """The mean of the dents' centres, each weighted by its term; on a circle, where periodic."""
    share = log_terms(dents, x, known, bandwidth).softmax(1)
    centre = dents.table[:, :-2]
    mean = share @ centre
    if not dents.images:
        return mean
    period = dents.frame[f.PERIOD]
    radians = 2 * math.pi / torch.where(period > 0, period, 1)
    angle = torch.where(period > 0, centre * radians, 0)
    turned = torch.atan2(share @ angle.sin(), share @ angle.cos()) / radians
    return torch.where(period > 0, wrap(turned, dents.frame), mean)


def log_sum(
    dents: Dents, x: Tensor, orders: tuple[int, ...], known: Tensor | None = None
) -> list[Tensor]:
    """The log height (order 0) or its gradient (1), in float64.

    At float32 rows a back end may be off by `TOLERANCE`.
    """
    more = () if known is None else (known,)
    return differentiate(lambda *a: dent_log_height(dents, *a), x, orders, width(dents), *more)


def conditional_mean(dents: Dents, x: Tensor, known: Tensor) -> Tensor:
    """`dent_mean`, in bounded memory."""
    return differentiate(lambda *a: dent_mean(dents, *a), x, (0,), width(dents), known)[0]


def top_terms(dents: Dents, x: Tensor, count: int, known: Tensor) -> tuple[Tensor, Tensor]:
    """The `count` greatest log terms of each row, up to a constant, and whose they are."""
    step = rows_at_once(width(dents), x)
    parts = zip(x.double().split(step), known.split(step), strict=True)
    values, indices = zip(*(log_terms(dents, *part).topk(count) for part in parts), strict=True)
    return torch.cat(values), torch.cat(indices)


def nearest(dents: Dents, x: Tensor, count: int, barred: Tensor) -> Tensor:
    """The `count` dents nearest to each row, each by its own width, but for the `barred` ones."""
    table = dents.table.clone()
    table[:, -2] = f.variance(table[:, -1], x.shape[1]) ** (x.shape[1] / 2) * ~barred
    even = Dents(table, dents.frame, 1.0, dents.images)
    return top_terms(even, x, count, torch.ones_like(x, dtype=torch.bool))[1]

"""Grouping and finding nearby rows."""

import torch
from torch import Tensor

from ..fields import BIN_SHIFT, BINS, NEAREST_BIN
from .rows import rows_at_once


def partition(z: Tensor, weight: Tensor, cells: int, tolerance: float) -> Tensor:
    """Number each row with one of at most `cells` compact cells, counted from 0 without gaps.

    The cells with the most weighted scatter are cut first, through their mean and across their
    widest axis. A cell that lies within `tolerance` of one point is left whole.
    """
    cell, count = torch.zeros_like(weight, dtype=torch.int64), 1
    while count < cells:
        _, _, offset = cell_means(z, weight, cell, count)
        scatter = z.new_zeros(count, z.shape[1]).index_add_(0, cell, weight[:, None] * offset**2)
        axis, total = scatter.argmax(1), scatter.sum(1)
        upper = offset.gather(1, axis[cell, None])[:, 0] > 0
        sides = cell.new_zeros(2 * count).index_fill_(0, 2 * cell + upper, 1).view(-1, 2)
        reach = torch.zeros_like(total).scatter_reduce_(0, cell, offset.norm(dim=1), "amax")
        total = torch.where(sides.all(1) & (reach > tolerance), total, 0)
        cuts = min(int((total > total.max() / 4).sum()), cells - count)
        if not cuts:
            break
        renumber = torch.arange(count, device=z.device)
        renumber[total.topk(cuts).indices] = torch.arange(count, count + cuts, device=z.device)
        cell, count = torch.where(upper, renumber[cell], cell), count + cuts
    return cell


def cell_means(x: Tensor, weight: Tensor, cell: Tensor, count: int) -> tuple[Tensor, ...]:
    """Each cell's weight and mean, and each row's offset from the mean of its cell."""
    mass = weight.new_zeros(count).index_add_(0, cell, weight)
    share = weight / mass.index_select(0, cell)
    mean = x.new_zeros(count, x.shape[1]).index_add_(0, cell, share[:, None] * x)
    return mass, mean, x - mean.index_select(0, cell)


def neighbours(points: Tensor, queries: Tensor, count: int) -> Tensor:
    """The indices of the `count` points nearest to each query, nearest first."""
    # Distances by matrix product cancel when the points span very many bandwidths.
    centre = points.mean(0)
    exact = bool((points - centre).abs().max() > 1e4)
    mode = "donot_use_mm_for_euclid_dist" if exact else "use_mm_for_euclid_dist"
    points, queries = (points, queries) if exact else (points - centre, queries - centre)
    blocks = queries.split(rows_at_once(len(points), points))
    apart = (torch.cdist(rows, points, compute_mode=mode) for rows in blocks)
    return torch.cat([each.topk(count, largest=False).indices for each in apart])


def cell_keys(x: Tensor, rule: Tensor) -> Tensor:
    """The flat index of each row's cell. `rule` holds low ends, cells per unit and strides."""
    return (((x - rule[0]) * rule[1]).floor() * rule[2]).sum(1).long()


def distance_bin(squared: Tensor) -> Tensor:
    """Its exponent and first bits as a float32, counted from `NEAREST_BIN`. Zero is in the last."""
    bits = squared.float().view(torch.int32) >> BIN_SHIFT
    return (bits - NEAREST_BIN).clamp_(0, BINS - 1).masked_fill_(squared == 0, BINS - 1).long()


def distance_counts(points: Tensor, weight: Tensor, queries: Tensor) -> Tensor:
    """`(queries, BINS)`: the weight of the points in each `distance_bin` around each query."""
    counts = weight.new_zeros(len(queries), BINS)
    step = rows_at_once(4 * len(queries), points)
    for some, their_weight in zip(points.split(step), weight.split(step), strict=True):
        apart = torch.cdist(queries, some, compute_mode="donot_use_mm_for_euclid_dist")
        counts.scatter_add_(1, distance_bin(apart.square_()), their_weight.expand_as(apart))
    return counts

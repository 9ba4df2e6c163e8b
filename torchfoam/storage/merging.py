"""Fewer dents with the same mass, mean and spread, by Ward's rule: the cheapest merges first."""

import torch
from torch import Tensor

from ..kernels import backend, reference
from ..kernels.fields import FLOOR

# The share of a full table that one round frees. Rounds cost time, and each lost dent some detail.
_GENTLE = 1 / 16  # while single rows can still be recalled, and always for a codebook
_BRISK = 1 / 8  # once most of the mass is in merged dents
_FEW_AXES_SHARE, _FEW_AXES = 1 / 4, 3  # where neighbours overlap, and merging them loses little
_CODEBOOK = 256  # dents; a smaller table is taken for one
_AMPLE = 8192  # a table frees no larger a share than its size over this
_FORGOTTEN = FLOOR / 1000  # of the mass; such a dent leaves no trace in its partner
#: Without one of its rows, a merged dent lies further from that row by this power of its loss of
#: weight. It is over 1, as the row was merged where it happened to lie nearest.
CHOSEN = 1.2


def spare(table: Tensor) -> int:
    """How many dents a round of merging frees."""
    size, dim = len(table) - 1, table.shape[1] - 2
    if is_smooth(table):
        return int(size * _FEW_AXES_SHARE)
    share = _FEW_AXES_SHARE * min(1, _FEW_AXES / dim)
    if share < _BRISK and size / _AMPLE > _GENTLE:
        weight = table[:, -2]
        share = _BRISK if 2 * weight[table[:, -1] > 0].sum() > weight.sum() else share
    return max(1, int(size * max(min(share, size / _AMPLE), _GENTLE)))


def merged(table: Tensor, bandwidth: Tensor, count: int, room: int) -> Tensor:
    """A table with space for `room` dents, which begins with `count` fewer than these.

    Each of the `count` cheapest dents goes into a heavier one, so light dents never join two heavy
    ones. At most half may go at once. No shape depends on the values, so a device is not waited on.
    """
    kernels, weight = backend(table), table[:, -2]
    weight = weight * (weight > _FORGOTTEN * weight.sum())
    partner, cost = kernels.partners(table, weight, bandwidth)
    with torch.inference_mode(False):
        result = table.new_empty(room, table.shape[1])
    kernels.contract(table, weight, bandwidth, partner, cost, result[: len(table) - count])
    return result


def is_smooth(table: Tensor) -> bool:
    """Whether it stands for a density in few axes, which `coarsened` keeps better than `merged`."""
    return table.shape[1] - 2 <= _FEW_AXES and len(table) > _CODEBOOK


def coarsened(table: Tensor, bandwidth: Tensor, within: float, most: int | None = None) -> Tensor:
    """One dent for each group within this many bandwidths of a point, or at `most` so many."""
    kept = table[:, -2] > _FORGOTTEN * table[:, -2].sum()
    table = table if kept.all() else table[kept]
    z, weight = table[:, :-2] / bandwidth, table[:, -2].contiguous()
    group = backend(z).partition(z, weight, most or len(z), within)
    mass, mean, offset = reference.cell_means(z, weight, group, int(group.max()) + 1)
    spread = torch.addmv(table[:, -1], offset.square_(), torch.full_like(bandwidth, 1 / z.shape[1]))
    spread = torch.zeros_like(mass).index_add_(0, group, spread.mul_(weight)) / mass
    with torch.inference_mode(False):
        return torch.column_stack([mean * bandwidth, mass, spread])

"""Merging dents: each one's cheapest partner, and the table once the cheapest have gone."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import fields as f
from .. import reference
from .grouping import split
from .launch import each_row, kernel, reordering
from .screened import centre_row, squared_distance


@reordering
def _four_distances(z: Any, one: int, others: int) -> Any:
    """Squared, from one row to four in a run, which share its loads."""
    a = b = c = d = np.float32(0)
    for axis in range(z.shape[1]):
        value = z[one, axis]
        p, q = z[others, axis] - value, z[others + 1, axis] - value
        r, s = z[others + 2, axis] - value, z[others + 3, axis] - value
        a, b, c, d = a + p * p, b + q * q, c + r * r, d + s * s
    return a, b, c, d


@kernel
def _partners(
    table: Any,
    weight: Any,
    scale: Any,
    order: Any,
    ends: Any,
    most: int,
    found: Any,
    first: int,
    last: int,
) -> None:
    partner, cost = found
    dim = len(scale)
    z = np.zeros((most + 3, dim), np.float32)
    for block in range(first, last):
        members = order[ends[block] : ends[block + 1]]
        heaviest = table[members[-1]]
        for at, dent in enumerate(members):
            centre_row(table[dent], heaviest, scale, z[at, :dim])
        for at, dent in enumerate(members):
            own, best, least = weight[dent], dent, np.inf
            for start in range(at + 1, len(members), 4):
                apart = _four_distances(z, at, start)
                for other in range(start, min(start + 4, len(members))):
                    theirs = weight[members[other]]
                    rise = apart[other - start] * theirs / (own + theirs) if theirs else 0.0
                    if rise < least:
                        best, least = members[other], rise
            exact = squared_distance(table[best], table[dent], scale)
            partner[dent] = best
            cost[dent] = (
                np.inf
                if best == dent
                else own and exact * own * weight[best] / (own + weight[best])
            )


def partners(table: Tensor, weight: Tensor, bandwidth: Tensor) -> tuple[Tensor, Tensor]:
    count, dim = len(table), len(bandwidth)
    size = f.block_size(count, dim)
    order, ends = np.arange(count), np.array([0, count])
    if count > size:
        sketch = reference.sketch(table, bandwidth).double().contiguous().numpy()
        cell, order = split(sketch, np.ones(count), count // size + 1, 0.0)
        cell = cell[order]
        within = np.arange(count) - np.searchsorted(cell, cell)
        ends = np.append(np.flatnonzero(within % (2 * size) == 0), count)  # full cells are cut up
    block = np.repeat(np.arange(len(ends) - 1), np.diff(ends))
    order = order[np.lexsort((-order, weight.numpy()[order], block))]  # the lightest first
    found = np.empty(count, np.int64), np.empty(count)
    arguments = (
        table.numpy(),
        weight.numpy(),
        1 / bandwidth.numpy(),
        order,
        ends,
        int(np.diff(ends).max()),
        found,
    )
    each_row(_partners, len(ends) - 1, size**2 * (1 + dim / 20), *arguments)
    return torch.from_numpy(found[0]), torch.from_numpy(found[1])


@kernel
def _copy(table: Any, staying: Any, out: Any, first: int, last: int) -> None:
    for at in range(first, last):
        row, into = table[staying[at]], out[at]
        for column in range(len(row)):
            into[column] = row[column]


@kernel
def _absorb(table: Any, weight: Any, scale: Any, partner: Any, place: Any, out: Any) -> None:
    dim = len(scale)
    for dent in np.flatnonzero(place < 0):
        target = dent
        while place[target] < 0:
            target = partner[target]
        row, into = table[dent], out[place[target]]
        into[dim] += weight[dent]
        share = weight[dent] / into[dim]
        apart = squared_distance(row, into, scale) / dim
        into[dim + 1] += share * (row[dim + 1] - into[dim + 1] + (1 - share) * apart)
        for axis in range(dim):
            into[axis] += share * (row[axis] - into[axis])


def contract(
    table: Tensor, weight: Tensor, bandwidth: Tensor, partner: Tensor, cost: Tensor, out: Tensor
) -> None:
    dents, kept, costs = table.numpy(), out.numpy(), cost.numpy()
    count = len(dents) - len(kept)
    dearest = np.partition(costs, count - 1)[count - 1]
    leaves = costs < dearest
    leaves[np.flatnonzero(costs == dearest)[: count - leaves.sum()]] = True
    place = np.where(leaves, -1, (~leaves).cumsum() - 1)
    each_row(_copy, len(kept), kept.shape[1], dents, np.flatnonzero(~leaves), kept)
    _absorb(dents, weight.numpy(), 1 / bandwidth.numpy(), partner.numpy(), place, kept)

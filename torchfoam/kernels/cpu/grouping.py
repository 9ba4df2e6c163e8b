"""Grouping and finding nearby rows."""

import heapq
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import reference
from ..fields import BIN_SHIFT, BINS, NEAREST_BIN
from .launch import each_row, kernel, reordering
from .simd import pointer


@reordering
def _measure(z: Any, weight: Any, rows: Any, work: Any) -> tuple[float, float, int, float]:
    """A cell's weighted scatter, its squared reach, its widest axis and its mean there."""
    dim, data, sums = z.shape[1], pointer(z), pointer(work)
    first, mass, reach = rows[0] * dim, 0.0, 0.0
    work[:] = 0.0
    for row in rows:  # about the first row, so that the squares do not cancel
        w = pointer(weight)[row]
        mass, squared = mass + w, 0.0
        for axis in range(dim):
            offset = data[row * dim + axis] - data[first + axis]
            sums[axis] += w * offset
            sums[dim + axis] += w * offset * offset
            squared += offset * offset
        reach = max(reach, squared)
    scatter, widest, most = 0.0, 0, -1.0
    for axis in range(dim):
        along = max(sums[dim + axis] - sums[axis] * (sums[axis] / mass), 1e-15 * sums[dim + axis])
        scatter += along
        if along > most:
            widest, most = axis, along
    return scatter, reach, widest, data[first + widest] + sums[widest] / mass


@kernel
def split(z: Any, weight: Any, cells: int, tolerance: float) -> tuple[Any, Any]:
    """Each row's cell, and an order of the rows in which near ones stand together."""
    order, spare = np.arange(len(z)), np.empty(len(z), np.int64)
    work, cell = np.empty(2 * z.shape[1]), np.zeros(len(z), np.int64)
    heap, fresh, count = [(0.0, 0, 0, 0, 0.0)][:0], [(0, len(z))], 1
    while count < cells:
        while fresh:
            start, stop = fresh.pop()
            if stop - start > 1:
                scatter, reach, axis, mean = _measure(z, weight, order[start:stop], work)
                if reach > tolerance**2:
                    heapq.heappush(heap, (-scatter, start, stop, axis, mean))
        if not heap:
            break
        _, start, stop, axis, mean = heapq.heappop(heap)
        top = -np.inf
        for at in range(start, stop):
            top = max(top, z[order[at], axis])
        middle, upper = start, 0
        for at in range(start, stop):  # without a branch, which would be taken at random
            row = order[at]
            order[middle] = spare[upper] = row
            above = (z[row, axis] > mean) | (z[row, axis] == top)
            middle, upper = middle + 1 - above, upper + above
        for at in range(upper):
            order[middle + at] = spare[at]
        if middle > start:
            cell[middle] = 1
            fresh.append((start, middle))
            fresh.append((middle, stop))
            count += 1
    count = 0
    for at in range(len(z)):  # `cell` has marked where in the order each cell begins
        count += cell[at]
        spare[order[at]] = count
    return spare, order


def partition(z: Tensor, weight: Tensor, cells: int, tolerance: float) -> Tensor:
    rows, weights = z.contiguous().numpy(), weight.contiguous().numpy()
    return torch.from_numpy(split(rows, weights, cells, tolerance)[0])


def neighbours(points: Tensor, queries: Tensor, count: int) -> Tensor:
    if points.shape[1] > 10:  # a tree does not help here
        return reference.neighbours(points, queries, count)
    from scipy.spatial import KDTree

    workers = torch.get_num_threads() if len(queries) > 4096 else 1
    _, index = KDTree(points.numpy()).query(queries.numpy(), count, workers=workers)
    return torch.from_numpy(index.reshape(len(queries), count))


@kernel
def _cell_keys(x: Any, rule: Any, axes: Any, keys: Any, start: int, stop: int) -> None:
    rows, table, dim = pointer(x), pointer(rule), len(axes)
    for row in range(start, stop):
        key = 0.0
        for a in range(dim):
            key += np.floor((rows[row * dim + a] - table[a]) * table[dim + a]) * table[2 * dim + a]
        pointer(keys)[row] = int(key)


def cell_keys(x: Tensor, rule: Tensor) -> Tensor:
    keys = np.empty(len(x), np.int64)
    each_row(_cell_keys, len(x), 1.5, x.numpy(), rule.numpy(), (0,) * x.shape[1], keys)
    return torch.from_numpy(keys)


@kernel
def _count(columns: Any, weight: Any, queries: Any, counts: Any, first: int, last: int) -> None:
    squared = np.empty(len(weight), np.float32)
    bits = squared.view(np.int32)
    for row in range(first, last):
        for point in range(len(weight)):
            squared[point] = 0
        for axis in range(len(columns)):
            here, along = queries[row, axis], columns[axis]
            for point in range(len(weight)):
                squared[point] += np.float32((along[point] - here) ** 2)
        into = pointer(counts[row])
        for point in range(len(weight)):
            at = min(max((bits[point] >> BIN_SHIFT) - NEAREST_BIN, 0), BINS - 1)
            into[at if bits[point] else BINS - 1] += weight[point]


def distance_counts(points: Tensor, weight: Tensor, queries: Tensor) -> Tensor:
    counts = np.zeros((len(queries), BINS))
    arguments = (each.contiguous().numpy() for each in (points.T, weight, queries))
    each_row(_count, len(queries), len(points) + points.numel() / 8, *arguments, counts)
    return torch.from_numpy(counts)

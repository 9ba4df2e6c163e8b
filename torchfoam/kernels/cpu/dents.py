"""The exact sum over dents, which skips those too far away to count.

Dents are packed side by side in tiles of near neighbours. A box around each tile bounds what it
can add, and differences are taken in float64, so the sum holds however far the data spans.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import screen
from ..fields import BANDWIDTH, FARTHEST, PERIOD, Dents, widest
from . import screened
from .grouping import split
from .launch import each_row, inline, kernel
from .simd import exp, hold, largest, load, maximum, pointer, rounded, store, total, zeros

WIDTH = 32
_TILE = (0,) * WIDTH
_NOTHING = -1e300  # the log weight of an empty slot
_NEGLIGIBLE = 32.0  # a term this far below the largest, in logs, is left out
GROUP = 8  # queries that share each tile while it is in the cache


class Tiles(NamedTuple):
    """`tiles[i]` has a row per axis, then log weights and half precisions, in bandwidth units.

    `boxes` has a column per tile: its least and greatest values, in the same rows.
    """

    tiles: Any
    boxes: Any
    filled: int


class Packed(NamedTuple):
    """Dents as the loops take them."""

    tiles: Any
    boxes: Any
    images: Any  #: how many to sum on either side, for each axis
    log_gain: float


@kernel
def _pack(
    table: Any, order: Any, bandwidth: Any, tiles: Any, boxes: Any, first: int, most: float
) -> None:
    dim = len(bandwidth)
    for at, row in enumerate(order):
        tile, slot = divmod(first + at, WIDTH)
        if slot == 0:
            tiles[tile], tiles[tile, dim] = 0.0, _NOTHING
        variance = 1 + min(table[row, dim + 1], most)
        for axis in range(dim):
            tiles[tile, axis, slot] = table[row, axis] / bandwidth[axis]
        weight = math.log(table[row, dim]) - 0.5 * dim * math.log(variance)
        tiles[tile, dim, slot], tiles[tile, dim + 1, slot] = weight, 0.5 / variance
        for line in range(dim + 2):
            value = tiles[tile, line, slot]
            boxes[0, line, tile] = min(boxes[0, line, tile], value) if slot else value
            boxes[1, line, tile] = max(boxes[1, line, tile], value) if slot else value


def arrange(dents: Dents) -> Packed:
    """New dents are appended to the tiles until too many are unsorted."""
    index, frame, count = dents.index, dents.frame.numpy(), dents.table.shape[0]
    if index is None or index.filled < count:
        table = dents.table.numpy()
        if index is None or count > len(index.tiles) * WIDTH:
            z = table[:, :-2] / frame[BANDWIDTH]
            order = split(z, np.ones(count), 1 + count // 8, 0.0)[1]
            room = (count + count // 8) // WIDTH + 4
            boxes = np.zeros((2, table.shape[1], -(-room // WIDTH) * WIDTH))
            index = Tiles(np.empty((room, table.shape[1], WIDTH)), boxes, 0)
        else:
            order = np.arange(index.filled, count)
        _pack(
            table,
            order,
            frame[BANDWIDTH],
            index.tiles,
            index.boxes,
            index.filled,
            widest(frame.shape[1]),
        )
        index = dents.index = Tiles(index.tiles, index.boxes, count)
    images = np.zeros(frame.shape[1], np.int64)
    for axis, number in dents.images:
        images[axis] = number
    return Packed(index.tiles[: -(-count // WIDTH)], index.boxes, images, math.log(dents.gain))


@inline
def _nearest(offset: Any, period: float) -> Any:
    return offset - rounded(offset * (1 / period)) * period


@inline
def _bound(boxes: Any, z: Any, at: int, period: Any, dim: int, bounds: Any, into: int) -> None:
    """The largest log term that each tile could give the query at `z[at:]`."""
    data, room = pointer(boxes), boxes.shape[2]
    high = (dim + 2) * room
    for tile in range(0, room, WIDTH):
        squared = zeros(_TILE)
        for axis in range(dim):
            low = load(data, axis * room + tile, _TILE)
            half = (load(data, high + axis * room + tile, _TILE) - low) * 0.5
            offset = low + half - z[at + axis]
            if period[axis] > 0:
                offset = _nearest(offset, period[axis])
            gap = maximum(maximum(offset, 0.0 - offset) - half * (1 + 1e-15), 0.0)
            squared = gap * gap + squared
        weight = load(data, high + dim * room + tile, _TILE)
        precision = load(data, (dim + 1) * room + tile, _TILE)
        store(bounds, into + tile, weight - squared * precision)


@inline
def _terms(data: Any, tile: int, z: Any, at: int, period: Any, dim: int, wraps: bool) -> Any:
    """The log terms of one tile, from each dent's nearest image."""
    squared = zeros(_TILE)
    if wraps:
        for axis in range(dim):
            offset = load(data, tile + axis * WIDTH, _TILE) - z[at + axis]
            if period[axis] > 0:
                offset = _nearest(offset, period[axis])
            squared = offset * offset + squared
    else:
        for axis in range(dim):
            offset = load(data, tile + axis * WIDTH, _TILE) - z[at + axis]
            squared = offset * offset + squared
    precision = load(data, tile + (dim + 1) * WIDTH, _TILE)
    return load(data, tile + dim * WIDTH, _TILE) - squared * precision


@kernel
def _images(tile: Any, axis: int, z: float, period: float, images: int, result: Any) -> None:
    """How much the farther images add to each dent, and its mean offset over all of them."""
    for slot in range(WIDTH):
        offset = tile[axis, slot] - z
        offset -= period * np.rint(offset / period)
        factor, moment = 1.0, offset
        for image in range(-images, images + 1):
            shift = image * period
            farther = shift * (shift + 2 * offset) * tile[-1, slot]
            if image and farther < _NEGLIGIBLE:
                factor += math.exp(-farther)
                moment += math.exp(-farther) * (offset + shift)
        result[axis, slot] = moment / factor
        result[-1, slot] *= factor


@inline
def workspace(boxes: Any, dim: int) -> Any:
    return (
        np.empty((GROUP, dim)),
        np.empty(dim),
        np.empty((GROUP, boxes.shape[2])),
        np.empty((GROUP, WIDTH)),
        np.empty((dim + 1, WIDTH)),
    )


@kernel
def sum_tiles(
    field: Any,
    frame: Any,
    x: Any,
    active: Any,
    log_height: Any,
    score: Any,
    slopes: bool,
    work: Any,
) -> None:
    """The log height, and with `slopes` the score, at the active rows of a group."""
    tiles, boxes, images, log_gain = field
    queries, periods, bounds, sums, wrapped = work
    data, z, period, dim = pointer(tiles), pointer(queries), pointer(periods), x.shape[1]
    size, wraps = (dim + 2) * WIDTH, False
    for axis in range(dim):
        period[axis] = frame[PERIOD, axis] / frame[BANDWIDTH, axis]
        wraps |= period[axis] > 0
    for row in range(len(x)):
        if not active[row]:
            continue
        for axis in range(dim):
            value = np.maximum(x[row, axis] / frame[BANDWIDTH, axis], -FARTHEST)
            z[row * dim + axis], score[row, axis] = np.minimum(value, FARTHEST), 0.0
        _bound(boxes, z, row * dim, period, dim, pointer(bounds), row * bounds.shape[1])
        best = 0
        for tile in range(len(tiles)):
            best = tile if bounds[row, tile] > bounds[row, best] else best
        log_height[row] = largest(_terms(data, best * size, z, row * dim, period, dim, wraps))
        bounds[row, best] = np.inf
        store(pointer(sums), row * WIDTH, zeros(_TILE))
    for tile in range(len(tiles)):
        for row in range(len(x)):
            if not active[row] or bounds[row, tile] < log_height[row] - _NEGLIGIBLE:
                continue
            terms = _terms(data, tile * size, z, row * dim, period, dim, wraps)
            top = largest(terms)
            if top < log_height[row] - _NEGLIGIBLE:
                continue
            running = load(pointer(sums), row * WIDTH, _TILE)
            if top > log_height[row]:
                shrink, log_height[row] = math.exp(log_height[row] - top), top
                running = running * shrink
                for axis in range(dim):
                    score[row, axis] *= shrink
            weights = exp(terms - log_height[row])
            if wraps:
                store(pointer(wrapped), dim * WIDTH, weights)
                for axis in range(dim):
                    if period[axis] > 0:
                        at = z[row * dim + axis]
                        _images(tiles[tile], axis, at, period[axis], images[axis], wrapped)
                weights = load(pointer(wrapped), dim * WIDTH, _TILE)
            store(pointer(sums), row * WIDTH, running + weights)
            if slopes:
                weights = weights * load(data, tile * size + (dim + 1) * WIDTH, _TILE)
                for axis in range(dim):
                    if period[axis] > 0:
                        offset = load(pointer(wrapped), axis * WIDTH, _TILE)
                    else:
                        offset = load(data, tile * size + axis * WIDTH, _TILE) - z[row * dim + axis]
                    pointer(score)[row * dim + axis] += total(offset * weights)
    for row in range(len(x)):
        if active[row]:
            mass = total(load(pointer(sums), row * WIDTH, _TILE))
            log_height[row] += math.log(mass) + log_gain
            for axis in range(dim):
                score[row, axis] *= 2 / mass
    hold((field, work))


@kernel
def _log_sum(
    field: Any, frame: Any, x: Any, log_height: Any, score: Any, slopes: bool, first: int, last: int
) -> None:
    work, active = workspace(field.boxes, x.shape[1]), np.ones(GROUP, np.bool_)
    unused = np.empty((GROUP, x.shape[1]))
    for start in range(first, last, GROUP):
        rows = slice(start, min(start + GROUP, last))
        into = score[rows] if slopes else unused
        sum_tiles(field, frame, x[rows], active, log_height[rows], into, slopes, work)


def cost(dents: Dents) -> float:
    """Roughly the nanoseconds that one query takes."""
    return 100 + dents.table.numel() / 20


def _in_full(dents: Dents, rows: Any, order: int) -> tuple[Any, Any]:
    """The log height at float64 rows, and its gradient if the `order` is 1."""
    frame = dents.frame.numpy()
    log_height, score = np.empty(len(rows)), np.empty((len(rows), order * rows.shape[1]))
    each_row(
        _log_sum, len(rows), cost(dents), arrange(dents), frame, rows, log_height, score, order > 0
    )
    return log_height, score / frame[BANDWIDTH] if order else score


def log_sum(
    dents: Dents, x: Tensor, orders: tuple[int, ...], known: Tensor | None = None
) -> list[Tensor]:
    if known is not None or screen.suits(dents):
        return screen.log_sum(dents, x, orders, known, partial(screened.sums, in_full=_in_full))
    found = _in_full(dents, x.double().numpy(), max(orders))
    return [torch.from_numpy(found[order]) for order in orders]

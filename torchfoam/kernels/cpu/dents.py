"""The exact sum over dents, which skips those too far away to count.

Dents are packed side by side in tiles of near neighbours. A box around each tile, and one around
each run of tiles, bounds what it can add. Differences are taken in float64, so the sum holds
however far the data spans.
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
from .launch import each_row, helper, inline, kernel
from .simd import exp, hold, largest, load, maximum, pointer, rounded, store, total, zeros

WIDTH = 32
_TILE = (0,) * WIDTH
_NOTHING = -1e300  # the log weight of an empty slot
_NEGLIGIBLE = 32.0  # a term this far below the largest, in logs, is left out
_WORTH_A_LOOK = 8.0  # in logs, by which another run must be able to better a first guess
GROUP = 8  # queries that share each tile while it is in the cache


class Tiles(NamedTuple):
    """`tiles[i]` has a row per axis, then log weights and half precisions, in bandwidth units.

    `boxes` has a column per tile: its least and greatest values, in the same rows. `runs` has
    the same for each `WIDTH` tiles.
    """

    tiles: Any
    boxes: Any
    runs: Any
    filled: int


class Packed(NamedTuple):
    """Dents as the loops take them."""

    tiles: Any
    boxes: Any
    runs: Any
    images: Any  #: how many to sum on either side, for each axis
    log_gain: float


@inline
def _widen(boxes: Any, line: int, box: int, value: float, empty: bool) -> None:
    boxes[0, line, box] = value if empty else min(boxes[0, line, box], value)
    boxes[1, line, box] = value if empty else max(boxes[1, line, box], value)


@kernel
def _pack(
    table: Any,
    order: Any,
    bandwidth: Any,
    tiles: Any,
    boxes: Any,
    runs: Any,
    first: int,
    most: float,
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
            _widen(boxes, line, tile, tiles[tile, line, slot], slot == 0)
            _widen(runs, line, tile // WIDTH, tiles[tile, line, slot], slot + tile % WIDTH == 0)


def arrange(dents: Dents) -> Packed:
    """New dents are appended to the tiles until too many are unsorted."""
    index, frame, count = dents.index, dents.frame.numpy(), dents.table.shape[0]
    if index is None or index.filled < count:
        table = dents.table.numpy()
        if index is None or count > len(index.tiles) * WIDTH:
            z = table[:, :-2] / frame[BANDWIDTH]
            order = split(z, np.ones(count), 1 + count // 8, 0.0)[1]
            room = (count + count // 8) // WIDTH + 4
            boxes, runs = (
                np.zeros((2, table.shape[1], -(-room // span) * WIDTH))
                for span in (WIDTH, WIDTH**2)
            )
            index = Tiles(np.empty((room, table.shape[1], WIDTH)), boxes, runs, 0)
        else:
            order = np.arange(index.filled, count)
        _pack(table, order, frame[BANDWIDTH], *index, widest(frame.shape[1]))
        index = dents.index = index._replace(filled=count)
    images = np.zeros(frame.shape[1], np.int64)
    for axis, number in dents.images:
        images[axis] = number
    tiles = index.tiles[: -(-count // WIDTH)]
    return Packed(tiles, index.boxes, index.runs, images, math.log(dents.gain))


@inline
def _nearest(offset: Any, period: float) -> Any:
    return offset - rounded(offset * (1 / period)) * period


@helper
def _bound(boxes: Any, first: int, query: Any, out: Any, into: int) -> None:
    """The largest log term that each of `WIDTH` boxes from the `first` could give the query."""
    data, room = boxes
    z, at, period, dim = query
    high, squared = (dim + 2) * room, zeros(_TILE)
    for axis in range(dim):
        low = load(data, axis * room + first, _TILE)
        half = (load(data, high + axis * room + first, _TILE) - low) * 0.5
        offset = low + half - z[at + axis]
        if period[axis] > 0:
            offset = _nearest(offset, period[axis])
        gap = maximum(maximum(offset, 0.0 - offset) - half * (1 + 1e-15), 0.0)
        squared = gap * gap + squared
    weight = load(data, high + dim * room + first, _TILE)
    precision = load(data, (dim + 1) * room + first, _TILE)
    store(out, into, weight - squared * precision)


@inline
def _greatest(values: Any, first: int, count: int) -> int:
    best, most = 0, -math.inf
    for at in range(count):
        if values[first + at] > most:
            best, most = at, values[first + at]
    return best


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


@inline
def _first_guess(field: Any, query: Any, wraps: bool, far: Any, bounds: Any, row: int) -> Any:
    """A large log term, its tile, and the run whose tiles' bounds are left in `bounds`.

    It tries the likeliest tile of each run that could hold a much larger one. `far` gets the
    bounds of the runs.
    """
    data, tiles, boxes, runs = field
    z, at, period, dim = query
    count, reach = -(-tiles // WIDTH), row * runs[1]
    for run in range(0, count if count > 1 else 0, WIDTH):
        _bound(runs, run, query, far, reach + run)
    likeliest, most, start, bounded = _greatest(far, reach, count), -math.inf, 0, 0
    for turn in range(-1, count):
        run = likeliest if turn < 0 else turn
        if turn < 0 or (run != likeliest and far[reach + run] > most + _WORTH_A_LOOK):
            _bound(boxes, run * WIDTH, query, bounds, row * WIDTH)
            bounded = run
            tile = run * WIDTH + _greatest(bounds, row * WIDTH, min(WIDTH, tiles - run * WIDTH))
            top = largest(_terms(data, tile * (dim + 2) * WIDTH, z, at, period, dim, wraps))
            if turn < 0 or top > most:
                most, start = top, tile
    far[reach + start // WIDTH] = math.inf  # whatever the rounding, that tile counts
    return most, start, bounded


@helper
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
def workspace(runs: Any, dim: int) -> Any:
    by_tile = np.empty((3, GROUP, WIDTH))
    by_axis = np.empty((GROUP + 1, dim))
    far, wrapped = np.empty((GROUP, runs.shape[2])), np.empty((dim + 1, WIDTH))
    return by_axis[1:], by_axis[0], far, by_tile[0], by_tile[1], by_tile[2], wrapped


@helper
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
    tiles, boxes, runs, images, log_gain = field
    queries, periods, far, bounds, sums, guesses, wrapped = work
    data, z, period, dim = pointer(tiles), pointer(queries), pointer(periods), x.shape[1]
    size, wraps = (dim + 2) * WIDTH, np.bool_(False)  # a literal would compile all below twice
    of_tiles, of_runs = (pointer(boxes), boxes.shape[2]), (pointer(runs), runs.shape[2])
    for axis in range(dim):
        period[axis] = frame[PERIOD, axis] / frame[BANDWIDTH, axis]
        wraps |= period[axis] > 0
    for row in range(len(x)):
        if not active[row]:
            continue
        for axis in range(dim):
            value = np.maximum(x[row, axis] / frame[BANDWIDTH, axis], -FARTHEST)
            z[row * dim + axis], score[row, axis] = np.minimum(value, FARTHEST), 0.0
        query, plan = (z, row * dim, period, dim), (data, len(tiles), of_tiles, of_runs)
        guess = _first_guess(plan, query, wraps, pointer(far), pointer(bounds), row)
        log_height[row], guesses[row, 0], guesses[row, 1] = guess
        store(pointer(sums), row * WIDTH, zeros(_TILE))
    tile = 0
    while tile < len(tiles):
        run, slot = divmod(tile, WIDTH)
        wanted = slot > 0
        for row in range(0 if slot else len(x)):
            if active[row] and not far[row, run] < log_height[row] - _NEGLIGIBLE:
                if run or guesses[row, 1]:  # or else they are there from the first guess
                    _bound(
                        of_tiles, tile, (z, row * dim, period, dim), pointer(bounds), row * WIDTH
                    )
                wanted = True
            else:
                store(pointer(bounds), row * WIDTH, zeros(_TILE) - math.inf)
        for row in range(len(x) if wanted else 0):
            faint = bounds[row, slot] < log_height[row] - _NEGLIGIBLE
            if (faint and tile != guesses[row, 0]) or not active[row]:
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
        tile += 1 if wanted else WIDTH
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
    work, active = workspace(field.runs, x.shape[1]), np.ones(GROUP, np.bool_)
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

"""The passes over a screen's bounds: the exact sum of the terms that count, and shortlists."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import fields as f
from .. import reference, screen
from ..fields import Dents
from .launch import each_row, inline, kernel, reordering
from .simd import exp, largest, load, maximum, pointer, store, total

_BOUNDS, _WIDEST = 1 << 20, 4096  # in a tile, so that it stays in the last cache; dents in it
_WIDTH = 32  # bounds in a run
_RUN = (0,) * _WIDTH
_CROWD = 16  # where over one in this many terms count, a row takes them in bulk
_FEW = 512  # dents; in a smaller tile no row is worth deferring for its own sake
_SMALL = 1 << 16  # terms; so few do not repay the compiling of another loop
_FAINTEST = -60.0  # log weight; any less would make the next product subnormal, and slow
_NONE = screen.NOTHING / 2  # no real bound is this low


@reordering
def squared_distance(a: Any, b: Any, scale: Any) -> float:
    squared = 0.0
    for axis in range(len(scale)):
        offset = (a[axis] - b[axis]) * scale[axis]
        squared += offset * offset
    return squared


@reordering
def centre_row(row: Any, origin: Any, scale: Any, into: Any) -> float:
    squared = 0.0
    for axis in range(len(scale)):
        offset = (row[axis] - origin[axis]) * scale[axis]
        offset = screen.FARTHEST if offset > screen.FARTHEST else offset
        offset = -screen.FARTHEST if offset < -screen.FARTHEST else offset
        into[axis] = offset
        squared += offset * offset
    return squared


@kernel
def _centre(x: Any, origin: Any, scale: Any, out: Any, squared: Any, first: int, last: int) -> None:
    for row in range(first, last):
        squared[row] = centre_row(x[row], origin, scale, out[row])


def centre(x: Tensor, origin: Tensor, bandwidth: Tensor, out: Tensor) -> Tensor:
    squared = np.empty(len(x), np.float32)
    arguments = x.numpy(), origin.contiguous().numpy(), 1 / bandwidth.numpy(), out.numpy(), squared
    each_row(_centre, len(x), len(origin) / 2, *arguments)
    return torch.from_numpy(squared)


def queries(dents: Dents, x: Tensor, known: Tensor | None = None) -> Tensor:
    return screen.queries(dents, x.contiguous(), known, partial(screen.fill, centre=centre))


@reordering
def term(table: Any, dent: int, x: Any, scale: Any, axes: float, widest: float) -> Any:
    """A dent's log term and its precision. `scale` is 1 / bandwidth, or 0 on an unknown axis."""
    row, dim = table[dent], len(x)
    squared = squared_distance(row, x, scale)
    log_weight, precision = math.log(row[dim]), 1.0
    if row[dim + 1] > 0:
        precision = 1 / (1 + min(row[dim + 1], widest))
        log_weight += 0.5 * axes * math.log(precision)
    return log_weight - 0.5 * squared * precision, precision


@reordering
def pull(into: Any, centre: Any, x: Any, share: float) -> None:
    for axis in range(len(x)):
        into[axis] += share * (centre[axis] - x[axis])


@reordering
def _run_tops(bounds: Any, tops: Any) -> int:
    """Fill in the greatest bound of each run, and give the dent with the greatest of all."""
    best = 0
    for run in range(len(tops)):
        tops[run] = largest(load(bounds, run * _WIDTH, _RUN))
        best = run if tops[run] > tops[best] else best
    at = best * _WIDTH
    for step in range(_WIDTH):
        if bounds[at + step] == tops[best]:
            return best * _WIDTH + step
    return 0


@reordering
def _scale_of(bandwidth: Any, known: Any, row: int, scale: Any) -> float:
    """Fill in `scale` for `term`, and count the known axes."""
    axes = 0.0
    for axis in range(len(scale)):
        counts = known[row, axis] if len(known) else True
        scale[axis] = counts / bandwidth[axis]
        axes += counts
    return axes


@kernel
def _sum(tile: Any, dents: Any, queries: Any, sums: Any, rule: Any, first: int, last: int) -> None:
    """Add a tile's terms to each row's running sums, which are relative to its `top` log term.

    A crowded row takes its small terms from the bounds, and leaves their weights in the tile. If
    it has no tolerance for that and `defers`, it is left undone.
    """
    table, slack, bandwidth, log_unit = dents
    x, known, own_slack = queries
    top, mass, pulled, crowded = sums
    negligible, tolerance, widest, defers = rule
    dim = x.shape[1]
    tops, scale, here = np.empty(len(slack) // _WIDTH), np.empty(dim), np.empty(dim)
    axes = _scale_of(bandwidth, known, first, scale)
    for row in range(first, last):
        for axis in range(dim):
            reach = f.FARTHEST * bandwidth[axis]
            here[axis] = reach if x[row, axis] > reach else x[row, axis]
            here[axis] = -reach if here[axis] < -reach else here[axis]
        if len(known):
            axes = _scale_of(bandwidth, known, row, scale)
        bounds = pointer(tile[row])
        best = min(_run_tops(bounds, tops), len(table) - 1)
        _raise(sums, row, term(table, best, here, scale, axes, widest)[0])
        # With little slack at the greatest bound, no term can lie much above `top`.
        if defers or (tolerance and slack[best] + own_slack[row] < 1):
            count = _count_over(bounds, tops, top[row] - log_unit - negligible)
            crowded[row] = count * _CROWD > max(len(table), _FEW if defers else 0)
        if crowded[row] and defers:
            continue
        for run in range(len(tops)):
            start = run * _WIDTH
            if crowded[row]:
                error = load(pointer(slack), start, _RUN) + own_slack[row]
                below = load(bounds, start, _RUN) - (top[row] - log_unit)
                share = exp(maximum(below - error, _FAINTEST))
                if largest(error) < 1 and largest(error * share) < tolerance:
                    mass[row] += total(share)
                    store(bounds, start, share)
                    continue
            elif not tops[run] >= top[row] - log_unit - negligible:
                continue
            for dent in range(start, start + _WIDTH):
                gap = bounds[dent] - (top[row] - log_unit)
                bounds[dent] = 0
                if dent >= len(table) or not gap >= -negligible:
                    continue
                doubt = slack[dent] + own_slack[row]
                if crowded[row] and doubt < 1:
                    weight = math.exp(gap - doubt)
                    if doubt * weight < tolerance:
                        mass[row] += weight
                        bounds[dent] = weight
                        continue
                log_term, precision = term(table, dent, here, scale, axes, widest)
                if not crowded[row]:
                    _raise(sums, row, log_term)
                weight = math.exp(log_term - top[row])
                mass[row] += weight
                if pulled.shape[1]:
                    pull(pulled[row, :dim], table[dent], here, weight * precision)
                if pulled.shape[1] > dim:
                    pull(pulled[row, dim:], table[dent], here, weight)


@reordering
def _raise(sums: Any, row: int, log_term: float) -> None:
    """Make a row's sums relative to this log term, if it is the greatest so far."""
    top, mass, pulled, _ = sums
    if not log_term <= top[row]:
        shrink = math.exp(top[row] - log_term)
        top[row] = log_term
        mass[row] *= shrink
        for axis in range(pulled.shape[1]):
            pulled[row, axis] *= shrink


@reordering
def _count_over(bounds: Any, tops: Any, least: float) -> int:
    count, limit = 0, np.float32(least)
    for run in range(len(tops)):
        if tops[run] >= least:
            at = run * _WIDTH
            for step in range(_WIDTH):
                count += bounds[at + step] >= limit
    return count


def sums(
    dents: Dents, x: Tensor, known: Tensor | None, moments: int, in_full: Any = None
) -> tuple[Tensor, Tensor]:
    """The log height, and the first `moments` of: the gradient, the mean offset to the dents.

    `in_full(dents, rows, moments)` gives the same as arrays, and sooner where many terms count.
    """
    count, dim = x.shape
    left, rows = queries(dents, x, known), x.numpy()
    screened, bandwidth = dents.screen, dents.frame.numpy()[f.BANDWIDTH]
    mask = np.zeros((0, dim), bool) if known is None else known.numpy()
    own_slack = left.numpy()[:, -1] * np.float32(screened.rounding)
    top, mass, pulled = np.full(count, -np.inf), np.zeros(count), np.zeros((count, moments * dim))
    defers = bool(in_full) and known is None and x.dtype is torch.float64
    defers &= count * len(dents.table) > _SMALL
    rule = f.negligible(dents, x), screen.tolerance(x, known), f.widest(dim), defers
    deferred = np.zeros(count, bool)
    table, slack, log_unit = dents.table.numpy(), screened.slack.numpy(), float(screened.log_unit)
    for part, span, tile in screen.tiles(dents, left, known, _shape(dents)):
        crowded = np.zeros(part.stop - part.start, bool)
        block = (table[span], slack[span], bandwidth, log_unit)
        given = (rows[part], mask[part], own_slack[part])
        running = (top[part], mass[part], pulled[part], crowded)
        cost = tile.shape[1] / 4 + 3 * dim
        each_row(_sum, len(crowded), cost, tile.numpy(), block, given, running, rule)
        if defers:
            deferred[part] |= crowded
        elif moments and crowded.any():
            which = slice(None) if crowded.all() else np.flatnonzero(crowded)
            bulk = screen.bulk_score(screened, left[part][which], tile[which], span)
            pulled[part][which] += bulk.numpy() * bandwidth
    mass[deferred] = 1
    pulled /= mass[:, None]
    if moments:
        pulled[:, :dim] /= bandwidth**2
    log_height = top + np.log(mass) + math.log(dents.gain)
    if deferred.any():
        log_height[deferred], pulled[deferred] = in_full(dents, rows[deferred], moments)
    return torch.from_numpy(log_height), torch.from_numpy(pulled)


@inline
def _least_of_the_best(tops: Any, count: int) -> float:
    """A value that at least `count` of these reach: the least of the greatest of as many parts."""
    least = math.inf
    for part in range(count):
        best = -math.inf
        for at in range(part, len(tops), count):
            best = max(best, tops[at])
        least = min(least, best)
    return least


@kernel
def _shortlist(
    tile: Any, offset: int, whole: bool, window: Any, found: Any, first: int, last: int
) -> None:
    """Keep each row's greatest bounds in order, down to `window` below the greatest of all.

    If the tile is the `whole`, a list that a finite window overfills gets only its first two.
    """
    values, indices, lengths = found
    tops = np.empty(tile.shape[1] // _WIDTH)
    for row in range(first, last):
        kept, which, filled = values[row], indices[row], lengths[row]
        bounds = pointer(tile[row])
        greatest = tops[_run_tops(bounds, tops) // _WIDTH]
        least = max((max(greatest, kept[0]) if filled else greatest) - window[row], _NONE)
        full = whole and window[row] < math.inf and _count_over(bounds, tops, least) >= len(kept)
        room = 2 if full else len(kept)
        if len(tops) > 2 * room:  # as many runs as there is room have a bound this great
            least = max(least, _least_of_the_best(tops, room))
        while filled and kept[filled - 1] < least:
            filled -= 1
        for run in range(len(tops)):
            if not tops[run] >= least:
                continue
            start = run * _WIDTH
            for step in range(_WIDTH):
                bound = bounds[start + step]
                if bound >= least and (filled < room or bound > kept[room - 1]):
                    at = min(filled, room - 1)
                    while at and kept[at - 1] < bound:
                        kept[at], which[at] = kept[at - 1], which[at - 1]
                        at -= 1
                    kept[at], which[at] = bound, offset + run * _WIDTH + step
                    filled = min(filled + 1, room)
                    least = max(least, kept[room - 1]) if filled == room else least
        lengths[row] = len(kept) if full else filled


def shortlists(
    dents: Dents, left: Tensor, room: int, known: Tensor | None, barred: Tensor | None, window: Any
) -> tuple[Any, Any, Any]:
    """Each row's greatest bounds within its `window` of the first, whose they are, and how many."""
    values, indices = np.empty((len(left), room), np.float32), np.empty((len(left), room), np.int32)
    lengths = np.zeros(len(left), np.int64)
    for part, span, tile in screen.tiles(dents, left, known, _shape(dents), barred):
        found = values[part], indices[part], lengths[part]
        cost = tile.shape[1] / 2
        given = tile.numpy(), span.start, tile.shape[1] >= len(dents.table), window[part]
        each_row(_shortlist, len(tile), cost, *given, found)
    return values, indices, lengths


def _greatest(
    dents: Dents, left: Tensor, count: int, known: Tensor | None, barred: Tensor | None
) -> tuple[Tensor, Tensor]:
    values, indices, lengths = shortlists(
        dents, left, count, known, barred, np.full(len(left), np.inf)
    )
    real = np.arange(count) < lengths[:, None]
    return torch.from_numpy(np.where(real, values, -np.inf)), torch.from_numpy(
        indices * real
    ).long()


def _shape(dents: Dents) -> tuple[int, int]:
    width = min(screen.padded(len(dents.table)), _WIDEST)
    return _BOUNDS // width, width


def conditional_mean(dents: Dents, x: Tensor, known: Tensor) -> Tensor:
    return screen.conditional_mean(dents, x, known, sums)


def top_terms(dents: Dents, x: Tensor, count: int, known: Tensor) -> tuple[Tensor, Tensor]:
    if dents.images:
        return reference.top_terms(dents, x, count, known)
    left = queries(dents, x, known)
    return _greatest(dents, left, count, known, None)


def nearest(dents: Dents, x: Tensor, count: int, barred: Tensor) -> Tensor:
    left = queries(dents, x)
    left[:, -2] = 0
    return _greatest(dents, left, count, None, barred)[1]

"""Filling a screen, and the passes over its bounds. See `kernels.screen`."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import fields as f
from .. import reference, screen
from ..fields import Dents
from ..screen import Screen
from .descent import BANDWIDTH, FARTHEST
from .launch import exact, kernel, launch

_BOUNDS = 1 << 26  # in a tile, which always spans all the dents
_RUN = tl.constexpr(screen.BLOCK)
_CLAMP = tl.constexpr(screen.FARTHEST)


def warps(axes: int) -> int:
    """Enough that each thread holds a few numbers of a row."""
    return min(max(axes // 128, 4), 16)


@kernel
def fill_kernel(
    rows: tl.tensor,
    origin: tl.tensor,
    frame: tl.tensor,
    out: tl.tensor,
    slack: tl.tensor,
    log_unit: tl.tensor,
    rounding: tl.tensor,
    DIM: tl.constexpr,
    AXES: tl.constexpr,
    WIDEST: tl.constexpr,
    DENTS: tl.constexpr,
) -> None:
    """A row of the right-hand side of the product if `DENTS`, or else of the left."""
    row = tl.program_id(0).to(tl.int64)
    axis = tl.arange(0, AXES)
    source, target = rows + row * (DIM + 2 * DENTS), out + row * (DIM + 3)
    z = tl.load(source + axis, mask=axis < DIM, other=0).to(tl.float64)
    z -= tl.load(origin + axis, mask=axis < DIM, other=0)
    z /= tl.load(frame + BANDWIDTH * DIM + axis, mask=axis < DIM, other=1)
    z = tl.where(z > _CLAMP, _CLAMP, tl.where(z < -_CLAMP, -_CLAMP, z))
    squared = tl.sum(z * z)
    if DENTS:
        precision = 1 / (1 + tl.minimum(tl.load(source + DIM + 1), exact(WIDEST)))
        log_weight = tl.log(tl.load(source + DIM)) + DIM / 2 * tl.log(precision)
        tl.store(target + axis, z * precision, mask=axis < DIM)
        tl.store(target + DIM, squared * (rounding - precision / 2))
        tl.store(target + DIM + 1, log_weight - tl.load(log_unit))
        tl.store(target + DIM + 2, rounding - precision / 2)
        tl.store(slack + row, squared * rounding)
    else:
        tl.store(target + axis, z, mask=axis < DIM)
        tl.store(target + DIM + tl.arange(0, 2), 1.0)
        tl.store(target + DIM + 2, squared)


@triton.jit
def _term(
    row: tl.tensor, here: tl.tensor, scale: tl.tensor, DIM: tl.constexpr, WIDEST: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A dent's log term, its precision and its offset. `scale` is 0 on an unknown axis."""
    axis = tl.arange(0, here.shape[0])
    offset = tl.load(row + axis, mask=axis < DIM, other=0) - here
    precision = 1 / (1 + tl.minimum(tl.load(row + DIM + 1), exact(WIDEST)))
    z = offset * scale
    along = tl.where(scale > 0, tl.log(precision) - z * z * precision, 0)
    return tl.log(tl.load(row + DIM)) + tl.sum(along) / 2, precision, offset


@kernel
def refine_kernel(
    tile: tl.tensor,
    table: tl.tensor,
    frame: tl.tensor,
    slack: tl.tensor,
    log_unit: tl.tensor,
    x: tl.tensor,
    known: tl.tensor,
    left: tl.tensor,
    log_height: tl.tensor,
    moments: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    rounding: tl.tensor,
    negligible: tl.tensor,
    tolerance: tl.tensor,
    log_gain: tl.tensor,
    DIM: tl.constexpr,
    AXES: tl.constexpr,
    WIDEST: tl.constexpr,
    MASKED: tl.constexpr,
    MOMENTS: tl.constexpr,
) -> None:
    """Sum a row's terms: exactly where their slack could matter, and else from their bounds.

    The moments are of the former. The shares of the latter are left in the tile.
    """
    row = tl.program_id(0).to(tl.int64)
    axis, step = tl.arange(0, AXES), tl.arange(0, _RUN)
    bounds, real = tile + row * width, axis < DIM
    bandwidth = tl.load(frame + BANDWIDTH * DIM + axis, mask=real, other=1)
    here = tl.load(x + row * DIM + axis, mask=real, other=0).to(tl.float64)
    reach = exact(FARTHEST) * bandwidth
    here = tl.where(here > reach, reach, tl.where(here < -reach, -reach, here))
    counts = tl.load(known + row * DIM + axis, mask=real, other=0) != 0 if MASKED else real
    scale = tl.where(counts, 1 / bandwidth, 0)
    own_slack = tl.load(left + row * (DIM + 3) + DIM + 2) * rounding

    greatest, whose = tl.load(bounds + step), step
    start = _RUN
    while start < width:
        some = tl.load(bounds + start + step)
        whose = tl.where(some > greatest, start + step, whose)
        greatest = tl.maximum(some, greatest)
        start += _RUN
    best = tl.min(tl.where(greatest == tl.max(greatest), whose, size - 1))
    top = _term(table + best.to(tl.int64) * (DIM + 2), here, scale, DIM, WIDEST)[0]
    base = (top - tl.load(log_unit)).to(tl.float32)
    # With little slack at the greatest bound, no term can lie much above `top`.
    crowded = (tolerance > 0) & (tl.load(slack + best) + own_slack < 1)
    first = top

    bulk, mass = tl.zeros((_RUN,), tl.float32), exact(0.0)
    pulled, mean = tl.zeros_like(here), tl.zeros_like(here)
    start = 0
    while start < width:
        gap = tl.load(bounds + start + step) - base
        doubt = tl.load(slack + start + step) + own_slack
        share = tl.exp(tl.minimum(gap - doubt, 1.0))
        taken = crowded & (doubt < 1) & (doubt * share < tolerance)
        share = tl.where(taken, share, 0)
        bulk += share
        tl.store(bounds + start + step, share)
        due = tl.where(~taken & ~(gap < -negligible) & (start + step < size), step, _RUN)
        at = tl.min(due)
        while at < _RUN:
            dent = table + (start + at).to(tl.int64) * (DIM + 2)
            term, precision, offset = _term(dent, here, scale, DIM, WIDEST)
            higher = tl.maximum(top, term)
            weight, shrink = tl.exp(term - higher), tl.exp(top - higher)
            mass = mass * shrink + weight
            pulled = pulled * shrink + weight * precision * offset
            if MOMENTS > 1:
                mean = mean * shrink + weight * offset
            top = higher
            due = tl.where(step == at, _RUN, due)
            at = tl.min(due)
        start += _RUN
    shrink = tl.exp(first - top)
    mass += tl.sum(bulk).to(tl.float64) * shrink
    tl.store(log_height + row, top + tl.log(mass) + tl.load(log_gain))
    if MOMENTS > 0:
        target = moments + row * (MOMENTS * DIM + 1)
        tl.store(target + axis, pulled / (mass * bandwidth * bandwidth), mask=real)
        tl.store(target + MOMENTS * DIM, shrink / mass)
    if MOMENTS > 1:
        tl.store(target + DIM + axis, mean / mass, mask=real)


def constants(dim: int) -> dict[str, Any]:
    axes = triton.next_power_of_2(dim)
    return {"DIM": dim, "AXES": axes, "WIDEST": f.widest(dim), "num_warps": warps(axes)}


def _fill(into: Screen, dents: Dents, rows: Tensor, out: Tensor, slack: Tensor | None) -> None:
    numbers = into.slack if slack is None else slack, into.log_unit, into.rounding
    options = constants(len(into.origin)) | {"DENTS": slack is not None}
    launch(
        fill_kernel,
        len(rows),
        rows.contiguous(),
        into.origin,
        dents.frame,
        out,
        *numbers,
        **options,
    )


def _shape(dents: Dents) -> tuple[int, int]:
    width = screen.padded(len(dents.table))
    return max(1, _BOUNDS // width), width


def sums(dents: Dents, x: Tensor, known: Tensor | None, moments: int) -> tuple[Tensor, Tensor]:
    (count, dim), x = x.shape, x.contiguous()
    left, screened = screen.queries(dents, x, known, _fill), dents.screen
    value = x.new_empty(count, dtype=torch.float64)
    found = value.new_empty(count, moments * dim + 1)  # and what turns a bulk weight into a share
    tolerance, log_gain = screen.tolerance(x, known), value.new_full((1,), math.log(dents.gain))
    options = constants(dim) | {"MASKED": known is not None, "MOMENTS": moments}
    for rows, span, tile in screen.tiles(dents, left, known, _shape(dents)):
        field = tile, dents.table, dents.frame, screened.slack, screened.log_unit
        given = x[rows], (x if known is None else known)[rows], left[rows], value[rows], found[rows]
        rule = len(dents.table), span.stop, screened.rounding, f.negligible(dents, x), tolerance
        launch(refine_kernel, len(tile), *field, *given, *rule, log_gain, **options)
        if moments and tolerance:
            bulk = screen.bulk_score(screened, left[rows], tile, span) * found[rows, -1:]
            found[rows, :dim].addcdiv_(bulk, dents.frame[f.BANDWIDTH])
    return value, found[:, :-1]


def _greatest(
    dents: Dents, left: Tensor, count: int, known: Tensor | None, barred: Tensor | None
) -> tuple[Tensor, Tensor]:
    tiles = screen.tiles(dents, left, known, _shape(dents), barred)
    parts = [tile.topk(count) for _, _, tile in tiles]
    values, indices = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
    return values, indices


def shortlists(dents: Dents, x: Tensor, room: int, negligible: float) -> tuple[Tensor, ...]:
    """Each row's likeliest dents, their bounds, and how far below the first they count."""
    left = screen.queries(dents, x, None, _fill)
    bounds, lists = _greatest(dents, left, room, None, None)
    return lists, bounds, screen.window(dents, left, negligible)


def top_terms(dents: Dents, x: Tensor, count: int, known: Tensor) -> tuple[Tensor, Tensor]:
    if dents.images:
        return reference.top_terms(dents, x, count, known)
    return _greatest(dents, screen.queries(dents, x, known, _fill), count, known, None)


def nearest(dents: Dents, x: Tensor, count: int, barred: Tensor) -> Tensor:
    left = screen.queries(dents, x, None, _fill)
    left[:, -2].zero_()
    return _greatest(dents, left, count, None, barred)[1]


def conditional_mean(dents: Dents, x: Tensor, known: Tensor) -> Tensor:
    return screen.conditional_mean(dents, x, known, sums)

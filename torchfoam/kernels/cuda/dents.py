"""Sums and descent over dents, with one program for each row.

In few dimensions a program sums all the dents. In many, torch's product bounds the terms, and the
program computes those that count. Nothing here waits for the device.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import fields as f
from .. import screen
from ..fields import Dents
from . import descent, screened
from .descent import BANDWIDTH, FARTHEST, INFINITY, PERIOD, frame_row, nearest_image
from .launch import exact, kernel, launch

_TILE = 512  # numbers of the table that a program holds at a time
_SETTLED, _SHORTLIST = tl.constexpr(f.SETTLED), tl.constexpr(f.SHORTLIST)
_NONE = tl.constexpr(screen.NOTHING / 2)


@triton.jit
def _evaluate(
    field: tl.tensor,
    frame: tl.tensor,
    x: tl.tensor,
    DIM: tl.constexpr,
    AXES: tl.constexpr,
    SHAPE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """At one row, over the first `size` dents of a list; or of the table, if it is not `listed`."""
    table, shortlist, listed, size, images = field
    DENTS: tl.constexpr = SHAPE[0]
    axis = tl.arange(0, AXES)[None, :]
    scale = 1 / frame_row(frame, BANDWIDTH, 1, DIM, AXES)
    reach = exact(FARTHEST) / scale
    x = tl.where(x > reach, reach, tl.where(x < -reach, -reach, x))
    top, mass, pulled = -exact(INFINITY), exact(0.0), tl.zeros_like(x)
    on_list = tl.where(listed, size, 0)
    start = 0
    while start < size:
        at = start + tl.arange(0, DENTS)
        real = at < size
        dent = tl.where(listed, tl.load(shortlist + at, mask=at < on_list, other=0), at)
        row = table + dent.to(tl.int64) * (DIM + 2)
        centre = tl.load(row[:, None] + axis, mask=real[:, None] & (axis < DIM), other=0)
        precision = 1 / (
            1 + tl.minimum(tl.load(row + DIM + 1, mask=real, other=0), exact(SHAPE[1]))
        )
        offset = (centre - x) * scale
        term = tl.log(tl.load(row + DIM, mask=real, other=1)) + DIM / 2 * tl.log(precision)
        if SHAPE[2]:
            period = frame_row(frame, PERIOD, 0, DIM, AXES) * scale
            offset = nearest_image(offset, period)
            factor, moment = tl.zeros_like(offset), tl.zeros_like(offset)
            image = -images
            while image <= images:
                shift = image * period
                part = tl.exp(-0.5 * shift * (shift + 2 * offset) * precision[:, None])
                part = tl.where((period > 0) | (image == 0), part, 0)
                factor += part
                moment += part * shift
                image += 1
            term += tl.sum(tl.log(factor) - 0.5 * offset * offset * precision[:, None], 1)
            offset += moment / factor
        else:
            term -= 0.5 * tl.sum(offset * offset, 1) * precision
        term = tl.where(real, term, -exact(INFINITY))
        higher = tl.maximum(top, tl.max(term))
        weight, shrink = tl.exp(term - higher), tl.exp(top - higher)
        mass = mass * shrink + tl.sum(weight)
        pulled = pulled * shrink + tl.sum((weight * precision)[:, None] * offset, 0)[None, :]
        top = higher
        start += DENTS
    return top + tl.log(mass) + tl.zeros((1,), tl.float64), pulled / mass


@kernel
def sum_kernel(
    table: tl.tensor,
    frame: tl.tensor,
    x: tl.tensor,
    log_height: tl.tensor,
    gradient: tl.tensor,
    size: tl.tensor,
    images: tl.tensor,
    DIM: tl.constexpr,
    AXES: tl.constexpr,
    SHAPE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    axis = tl.arange(0, AXES)[None, :]
    here = tl.load(x + row * DIM + axis, mask=axis < DIM, other=0).to(tl.float64)
    field = (table, table.to(tl.pointer_type(tl.int64)), size < 0, size, images)
    value, score = _evaluate(field, frame, here, DIM, AXES, SHAPE)
    tl.store(log_height + row + tl.arange(0, 1), value)
    score /= frame_row(frame, BANDWIDTH, 1, DIM, AXES)
    tl.store(gradient + row * DIM + axis, score, mask=axis < DIM)


@kernel
def descend_kernel(
    table: tl.tensor,
    frame: tl.tensor,
    x: tl.tensor,
    free: tl.tensor,
    rested: tl.tensor,
    lists: tl.tensor,
    bounds: tl.tensor,
    window: tl.tensor,
    size: tl.tensor,
    images: tl.tensor,
    room: tl.tensor,
    last: tl.tensor,
    DIM: tl.constexpr,
    AXES: tl.constexpr,
    SHAPE: tl.constexpr,
    MASKED: tl.constexpr,
) -> None:
    """In place, among each row's list, or among all the dents if the list has no `room` to spare.

    In the `last` round, a particle that has left the reach of its list goes on among them all.
    """
    row = tl.program_id(0).to(tl.int64)
    axis = tl.arange(0, AXES)[None, :]
    here = tl.load(x + row * DIM + axis, mask=axis < DIM, other=0)
    moves = (
        tl.load(free + row * DIM + axis, mask=axis < DIM, other=0) != 0 if MASKED else axis < DIM
    )
    place = tl.arange(0, _SHORTLIST)
    some = tl.load(bounds + row * room + place, mask=place < room, other=0)
    width = tl.load(window + row + 0 * place, mask=place < room, other=0)
    least = tl.maximum(tl.max(some) - width, _NONE)
    length = tl.sum((some >= least).to(tl.int32))
    listed = length < room
    still = tl.zeros((1,), tl.int1)
    again = size > 0
    while again:
        field = (table, lists + row * room, listed, tl.where(listed, length, size), images)
        there, still = descent.descend(
            _evaluate, field, frame, here, moves, still | ~still, INFINITY, DIM, AXES, SHAPE
        )
        moved = (there - here) / frame_row(frame, BANDWIDTH, 1, DIM, AXES)
        again = listed & (last > 0) & (tl.sum(moved * moved) > _SETTLED * _SETTLED)
        listed &= ~again
        here = there
    tl.store(x + row * DIM + axis, here, mask=axis < DIM)
    tl.store(rested + row + tl.arange(0, 1), still)


def constants(dim: int, periodic: bool) -> dict[str, Any]:
    """`SHAPE` is the dents in a tile, their widest variance, and whether any axis wraps."""
    axes = triton.next_power_of_2(dim)
    shape = (max(1, _TILE // axes), f.widest(dim), periodic)
    return {"DIM": dim, "AXES": axes, "SHAPE": shape, "num_warps": screened.warps(axes)}


def _images(dents: Dents) -> int:
    return max((count for _, count in dents.images), default=0)


def log_sum(
    dents: Dents, x: Tensor, orders: tuple[int, ...], known: Tensor | None = None
) -> list[Tensor]:
    if known is not None or screen.suits(dents):
        return screen.log_sum(dents, x, orders, known, screened.sums)
    value = x.new_empty(len(x), dtype=torch.float64)
    gradient = value.new_empty(x.shape)
    arguments = dents.table, dents.frame, x.contiguous(), value, gradient, len(dents.table)
    launch(
        sum_kernel, len(x), *arguments, _images(dents), **constants(x.shape[1], bool(dents.images))
    )
    return [gradient if each else value.add_(math.log(dents.gain)) for each in orders]


def descend(dents: Dents, x: Tensor, free: Tensor | None) -> tuple[Tensor, Tensor]:
    rows = x.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
    rested = x.new_empty(len(x), dtype=torch.bool)
    options = constants(x.shape[1], bool(dents.images)) | {"MASKED": free is not None}
    unused = x.new_empty(1, dtype=torch.float32)
    lists: Any = x.new_empty(1, dtype=torch.int64), unused, unused
    room = f.SHORTLIST if screen.suits(dents) else 0
    for last in (0, 1) if room else (1,):
        if room:
            lists = screened.shortlists(dents, rows, room, f.negligible(dents, x))
        field = dents.table, dents.frame, rows, rested if free is None else free, rested
        sizes = len(dents.table), _images(dents), room, last
        launch(descend_kernel, len(x), *field, *lists, *sizes, **options)
    return rows.to(x.dtype), rested

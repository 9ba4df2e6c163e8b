"""Triton kernels that splat into the grid, read from it and descend on it.

A program takes a tile of rows by stencil nodes, so one kernel serves every dimension and width,
and a row's neighbouring nodes are written by neighbouring threads.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import fields as f
from .. import reference
from ..fields import Lattice
from ..spline import derivatives
from . import descent
from .descent import BANDWIDTH, FARTHEST, INFINITY, LOW, PERIOD, frame_row, nearest_image, wrapped
from .launch import exact, kernel, launch

_SCALE, _ORIGIN = tl.constexpr(f.SCALE), tl.constexpr(f.ORIGIN)
_FLOOR, _REACH = tl.constexpr(f.FLOOR), tl.constexpr(f.LATTICE_REACH)
_TAIL_STRIDE, _TAIL_REACH = tl.constexpr(f.TAIL_STRIDE), tl.constexpr(f.TAIL_REACH)
_TILE = 512  # rows by nodes


@triton.jit
def _stencil(
    frame: tl.tensor,
    shape: tl.tensor,
    tables: tl.tensor,
    x: tl.tensor,
    row: tl.tensor,
    node: tl.tensor,
    count: tl.tensor,
    margin: tl.tensor,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    READ: tl.constexpr,
    A: tl.constexpr,
    B: tl.constexpr,
    HELD: tl.constexpr = False,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Index, weight and validity of a tile. Reading wraps, and differentiates along A and B.

    `x` points to the rows, unless they are `HELD` in a tile already.
    """
    fits = row < count
    index = row * 0 + node * 0
    weight = index.to(tl.float64) + 1
    for axis in tl.static_range(DIM):
        if HELD:
            value = tl.sum(tl.where(tl.arange(0, x.shape[1])[None, :] == axis, x, 0), 1)[:, None]
        else:
            value = tl.load(x + row * DIM + axis, mask=row < count, other=0).to(tl.float64)
        scale, size = tl.load(frame + _SCALE * DIM + axis), tl.load(shape + axis)
        digit = node // WIDTH ** (DIM - 1 - axis) % WIDTH
        if READ:
            period, low = tl.load(frame + PERIOD * DIM + axis), tl.load(frame + LOW * DIM + axis)
            value = wrapped(value, low, period)
            table = tables + digit
            if axis == A:
                table, weight = table + 4 * WIDTH, weight * scale
            if axis == B:
                table, weight = table + 4 * WIDTH, weight * scale
        else:
            table = tables + axis * 4 * WIDTH + digit
        u = value * scale - tl.load(frame + _ORIGIN * DIM + axis) - (WIDTH // 2 - 1)
        fits = fits & (u >= margin) & (u < size - margin - WIDTH + 1)
        first = tl.floor(tl.where(fits, u, 0))
        t = tl.where(fits | (u != u), u - first, 0)
        high = tl.load(table + 3 * WIDTH) * t + tl.load(table + 2 * WIDTH)
        weight *= (high * t + tl.load(table + WIDTH)) * t + tl.load(table)
        index = index * size + first.to(tl.int64) + digit
    return index, weight, fits & (node < WIDTH**DIM)


@kernel
def splat_kernel(
    values: tl.tensor,
    frame: tl.tensor,
    shape: tl.tensor,
    tables: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    weight_step: tl.tensor,
    count: tl.tensor,
    margin: tl.tensor,
    copies: tl.tensor,
    cells: tl.tensor,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    NODES: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    parts: tl.constexpr = (WIDTH**DIM + NODES - 1) // NODES
    row = program // parts * ROWS + tl.arange(0, ROWS)[:, None]
    node = (program % parts).to(tl.int32) * NODES + tl.arange(0, NODES)[None, :]
    index, share, fits = _stencil(
        frame, shape, tables, x, row, node, count, margin, DIM, WIDTH, False, -1, -1
    )
    share *= tl.load(weight + row * weight_step, mask=row < count, other=0)
    tl.atomic_add(values + program % copies * cells + index, share, mask=fits, sem="relaxed")


@kernel
def gather_kernel(
    values: tl.tensor,
    frame: tl.tensor,
    shape: tl.tensor,
    tables: tl.tensor,
    x: tl.tensor,
    gain: tl.tensor,
    value: tl.tensor,
    gradient: tl.tensor,
    hessian: tl.tensor,
    count: tl.tensor,
    DIM: tl.constexpr,
    ORDER: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    line = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    row, node, real = line[:, None], tl.arange(0, 4**DIM)[None, :], line < count
    index, weight, fits = _stencil(
        frame, shape, tables, x, row, node, count, 0, DIM, 4, True, -1, -1
    )
    held = tl.load(values + index, mask=fits, other=0) * tl.load(gain)
    tl.store(value + line, tl.sum(held * weight, 1), mask=real)
    if ORDER > 0:
        for a in tl.static_range(DIM):
            _, slope, _ = _stencil(
                frame, shape, tables, x, row, node, count, 0, DIM, 4, True, a, -1
            )
            tl.store(gradient + line * DIM + a, tl.sum(held * slope, 1), mask=real)
            if ORDER > 1:
                for b in tl.static_range(DIM):
                    _, bend, _ = _stencil(
                        frame, shape, tables, x, row, node, count, 0, DIM, 4, True, a, b
                    )
                    tl.store(
                        hessian + (line * DIM + a) * DIM + b, tl.sum(held * bend, 1), mask=real
                    )


@triton.jit
def _evaluate(
    field: tl.tensor,
    frame: tl.tensor,
    x: tl.tensor,
    DIM: tl.constexpr,
    AXES: tl.constexpr,
    ROWS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    values, shape, tables, gain = field
    row, node = tl.arange(0, ROWS)[:, None], tl.arange(0, 4**DIM)[None, :]
    index, weight, fits = _stencil(
        frame, shape, tables, x, row, node, ROWS, 0, DIM, 4, True, -1, -1, True
    )
    held = tl.load(values + index, mask=fits, other=0) * gain
    height, gradient = tl.sum(held * weight, 1), tl.zeros_like(x)
    for a in tl.static_range(DIM):
        _, slope, _ = _stencil(
            frame, shape, tables, x, row, node, ROWS, 0, DIM, 4, True, a, -1, True
        )
        gradient += tl.where(tl.arange(0, AXES)[None, :] == a, tl.sum(held * slope, 1)[:, None], 0)
    live = height > exact(_FLOOR)
    height = tl.where(live, height, 1)
    score = gradient * frame_row(frame, BANDWIDTH, 1, DIM, AXES) / height[:, None]
    return tl.where(live, tl.log(height), -exact(INFINITY)), tl.where(live[:, None], score, 0)


@triton.jit
def _nearest_data(
    field: tl.tensor,
    frame: tl.tensor,
    x: tl.tensor,
    DIM: tl.constexpr,
    AXES: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tensor:
    """The dent that pulls hardest at each row, as `Grid` rebuilds it from the nodes near data."""
    axis = tl.arange(0, AXES)[None, :]
    bandwidth, origin = (
        frame_row(frame, BANDWIDTH, 1, DIM, AXES),
        frame_row(frame, _ORIGIN, 0, DIM, AXES),
    )
    nodes = 1
    for a in tl.static_range(DIM):
        nodes *= (tl.load(field[1] + a) // _TAIL_STRIDE).to(tl.int32)
    best, found = tl.zeros((ROWS,), tl.float64) - exact(INFINITY), x
    start = 0
    while start < nodes:
        rest, index = start + tl.arange(0, ROWS)[:, None], tl.zeros_like(x)
        for a in tl.static_range(DIM):
            size = (tl.load(field[1] + a) // _TAIL_STRIDE).to(tl.int32)
            index += tl.where(axis == a, rest % size, 0)
            rest //= size
        place = (tl.ceil(origin / _TAIL_STRIDE) + index) * _TAIL_STRIDE
        place /= frame_row(frame, _SCALE, 1, DIM, AXES)
        log_height, score = _evaluate(field, frame, place, DIM, AXES, ROWS)
        steep = tl.sum(score * score, 1)
        due = tl.where(
            (log_height > -exact(INFINITY)) & (steep < _TAIL_REACH * _TAIL_REACH),
            tl.arange(0, ROWS),
            ROWS,
        )
        at = tl.min(due)
        while at < ROWS:
            one = tl.arange(0, ROWS) == at
            dent = tl.sum(tl.where(one[:, None], place + score * bandwidth, 0), 0)[None, :]
            offset = nearest_image(dent - x, frame_row(frame, PERIOD, 0, DIM, AXES)) / bandwidth
            pull = tl.sum(tl.where(one, log_height + steep / 2, 0)) - tl.sum(offset * offset, 1) / 2
            found = tl.where((pull > best)[:, None], dent, found)
            best = tl.maximum(pull, best)
            due = tl.where(one, ROWS, due)
            at = tl.min(due)
        start += ROWS
    return found


@kernel
def descend_kernel(
    values: tl.tensor,
    frame: tl.tensor,
    shape: tl.tensor,
    tables: tl.tensor,
    x: tl.tensor,
    gain: tl.tensor,
    position: tl.tensor,
    rested: tl.tensor,
    count: tl.tensor,
    DIM: tl.constexpr,
    AXES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    axis = tl.arange(0, AXES)[None, :]
    cell, real = row[:, None] * DIM + axis, (row < count)[:, None] & (axis < DIM)
    here = tl.load(x + cell, mask=real, other=0).to(tl.float64)
    field = (values, shape, tables, tl.load(gain))
    flat = (row < count) & (_evaluate(field, frame, here, DIM, AXES, ROWS)[0] == -exact(INFINITY))
    reach = exact(FARTHEST) * frame_row(frame, BANDWIDTH, 1, DIM, AXES)
    flat &= tl.min((tl.abs(here) <= reach).to(tl.int32), 1) > 0
    if tl.max(flat.to(tl.int32)) > 0:
        here = tl.where(flat[:, None], _nearest_data(field, frame, here, DIM, AXES, ROWS), here)
    here, still = descent.descend(
        _evaluate, field, frame, here, real, row < count, _REACH, DIM, AXES, ROWS
    )
    tl.store(position + cell, here, mask=real)
    tl.store(rested + row, still, mask=row < count)


def tile(dim: int, width: int) -> tuple[int, int]:
    """The rows and the stencil nodes that one program takes."""
    nodes = min(triton.next_power_of_2(width**dim), _TILE)
    return _TILE // nodes, nodes


def _field(lattice: Lattice) -> tuple[Tensor, ...]:
    """As the kernels read it. The shape and the tables go to the device once for each grid."""
    if not isinstance(lattice.index, dict):
        with torch.inference_mode(False):
            shape = lattice.frame.new_empty(lattice.values.ndim, dtype=torch.int64)
            for axis, size in enumerate(lattice.values.shape):
                shape[axis].fill_(size)  # a copy from the host would wait for the device
            lattice.index = {"shape": shape, "tables": derivatives(lattice.basis)}
    return lattice.values, lattice.frame, lattice.index["shape"], lattice.index["tables"]


def splat(lattice: Lattice, x: Tensor, weight: Tensor | float, margin: int) -> None:
    if torch.are_deterministic_algorithms_enabled():  # atomic adds come in no fixed order
        return reference.splat(lattice, x, weight, margin)
    values, frame, shape, _ = _field(lattice)
    (count, dim), width = x.shape, lattice.tables.shape[-1]
    cells, (rows, nodes) = values.numel(), tile(dim, width)
    # Real data lands on few cells, and atomic adds to one address queue up. So programs take turns
    # over copies of the grid, as many as are worth summing and fit in the cache.
    copies = max(1, min(128, count * width**dim // (16 * cells), 2**22 // cells))
    target = values if copies == 1 else values.new_zeros(copies, *values.shape)
    weights = values.new_full((1,), weight) if isinstance(weight, float) else weight.contiguous()
    field = (target, frame, shape, lattice.tables)
    batch = (x, weights, int(len(weights) > 1), count, margin, copies, cells)
    programs = triton.cdiv(count, rows) * triton.cdiv(width**dim, nodes)
    launch(splat_kernel, programs, *field, *batch, DIM=dim, WIDTH=width, ROWS=rows, NODES=nodes)
    if copies > 1:
        values += target.sum(0)


def gather(lattice: Lattice, x: Tensor, orders: tuple[int, ...]) -> list[Tensor]:
    (count, dim), order = x.shape, max(orders)
    out = [x.new_empty((count, *[dim] * k) if k <= order else 1) for k in range(3)]
    gain, rows = lattice.values.new_full((1,), lattice.gain), tile(dim, 4)[0]
    arguments = *_field(lattice), x.contiguous(), gain, *out, count
    launch(gather_kernel, triton.cdiv(count, rows), *arguments, DIM=dim, ORDER=order, ROWS=rows)
    return [out[k] for k in orders]


def descent_constants(dim: int) -> dict[str, Any]:
    return {"DIM": dim, "AXES": triton.next_power_of_2(dim), "ROWS": max(1, tile(dim, 4)[0] // 2)}


def descend(lattice: Lattice, x: Tensor) -> tuple[Tensor, Tensor]:
    (count, dim), x = x.shape, x.contiguous()
    position, rested = torch.empty_like(x), x.new_empty(count, dtype=torch.bool)
    gain, constants = lattice.values.new_full((1,), lattice.gain), descent_constants(dim)
    arguments = *_field(lattice), x, gain, position, rested, count
    launch(descend_kernel, triton.cdiv(count, constants["ROWS"]), *arguments, **constants)
    return position, rested

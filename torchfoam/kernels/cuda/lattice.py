"""Triton kernels that splat into the grid and read from it.

A program takes a tile of rows by stencil nodes, so one kernel serves every dimension and width,
and a row's neighbouring nodes are written by neighbouring threads.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import fields
from ..fields import Lattice
from ..spline import DERIVATIVES

_LOW, _PERIOD = tl.constexpr(fields.LOW), tl.constexpr(fields.PERIOD)
_SCALE, _ORIGIN = tl.constexpr(fields.SCALE), tl.constexpr(fields.ORIGIN)
_TILE = 1024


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
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Index, weight and validity of a tile. Reading wraps, and differentiates along A and B."""
    fits = row < count
    index = row * 0 + node * 0
    weight = index.to(tl.float64) + 1
    for axis in tl.static_range(DIM):
        value = tl.load(x + row * DIM + axis, mask=row < count, other=0).to(tl.float64)
        scale, size = tl.load(frame + _SCALE * DIM + axis), tl.load(shape + axis)
        digit = node // WIDTH ** (DIM - 1 - axis) % WIDTH
        if READ:
            period, low = tl.load(frame + _PERIOD * DIM + axis), tl.load(frame + _LOW * DIM + axis)
            turns = tl.floor((value - low) / tl.where(period > 0, period, 1))
            value = tl.where(period > 0, value - period * turns, value)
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


@triton.jit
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


@triton.jit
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


def tile(dim: int, width: int) -> tuple[int, int]:
    """The rows and the stencil nodes that one program takes."""
    nodes = min(triton.next_power_of_2(width**dim), _TILE)
    return _TILE // nodes, nodes


def _constants(lattice: Lattice) -> tuple[Tensor, Tensor]:
    """The shape and the reading tables, copied to the device once for each grid."""
    if not isinstance(lattice.index, dict):
        device = lattice.values.device
        shape = torch.tensor(lattice.values.shape, device=device)
        lattice.index = {"shape": shape, "tables": DERIVATIVES.to(device)}
    return lattice.index["shape"], lattice.index["tables"]


def _on(x: Tensor) -> AbstractContextManager[Any]:
    """Triton launches on the current device. Its interpreter takes CPU tensors."""
    return torch.cuda.device(x.device) if x.is_cuda else nullcontext()


def splat(lattice: Lattice, x: Tensor, weight: Tensor | float, margin: int) -> None:
    values, (count, dim), width = lattice.values, x.shape, lattice.tables.shape[-1]
    cells, (rows, nodes) = values.numel(), tile(dim, width)
    # Real data lands on few cells, and atomic adds to one address queue up. So programs take turns
    # over copies of the grid, as many as are worth summing and fit in the cache.
    copies = max(1, min(128, count * width**dim // (16 * cells), 2**22 // cells))
    target = values if copies == 1 else values.new_zeros(copies, *values.shape)
    weights = values.new_full((1,), weight) if isinstance(weight, float) else weight.contiguous()
    field = (target, lattice.frame, _constants(lattice)[0], lattice.tables)
    batch = (x, weights, int(len(weights) > 1), count, margin, copies, cells)
    programs = triton.cdiv(count, rows) * triton.cdiv(width**dim, nodes)
    with _on(x):
        splat_kernel[(programs,)](*field, *batch, DIM=dim, WIDTH=width, ROWS=rows, NODES=nodes)
    if copies > 1:
        values += target.sum(0)


def gather(lattice: Lattice, x: Tensor, orders: tuple[int, ...]) -> list[Tensor]:
    (count, dim), order = x.shape, max(orders)
    out = [x.new_empty((count, *[dim] * k) if k <= order else 1) for k in range(3)]
    field = (lattice.values, lattice.frame, *_constants(lattice))
    gain, rows = lattice.values.new_full((1,), lattice.gain), tile(dim, 4)[0]
    if count:
        with _on(x):
            launch = gather_kernel[(triton.cdiv(count, rows),)]
            launch(*field, x.contiguous(), gain, *out, count, DIM=dim, ORDER=order, ROWS=rows)
    return [out[k] for k in orders]

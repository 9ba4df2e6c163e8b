"""Writing to and reading from the spline lattice."""

import math
from typing import Any

import numpy as np
import torch
from numba import types
from torch import Tensor

from ..fields import SCALE, Lattice
from . import stencil
from .launch import each_row, implements, kernel, share, threads_for
from .simd import lane, load, maximum, minimum, on_stack, pointer, store, total, zeros
from .stencil import BLOCK

_WIDE, _SIXTEEN = (0,) * 32, (0,) * 16


def views(lattice: Lattice) -> tuple[Any, Any, Any, tuple[int, ...]]:
    """The values, frame, tables and width for the loops. Making them costs more than a row does."""
    kept, address = lattice.index, lattice.values.data_ptr()
    if not isinstance(kept, tuple) or kept[0] != address:  # sharing a tensor moves its data
        frame, tables = lattice.frame.numpy().copy(), lattice.tables.numpy().copy()
        arrays = (lattice.values.numpy(), frame, tables, (0,) * tables.shape[-1])
        kept = lattice.index = (address, arrays)
    return kept[1]


def _of_row(weight: Any, row: Any) -> Any:
    """A row's weight, from one number for all rows or an array."""


@implements(_of_row)
def _of_row_from(weight: Any, row: Any) -> Any:
    if isinstance(weight, types.Array):
        return lambda weight, row: pointer(weight)[row]
    return lambda weight, row: weight


@kernel
def _splat(
    values: Any,
    pitch: int,
    frame: Any,
    tables: Any,
    width: Any,
    x: Any,
    weight: Any,
    margin: int,
    first: int,
    last: int,
) -> int:
    """Neighbouring stencils start `pitch` numbers apart."""
    data, rows, axes, shape = pointer(values), pointer(x), pointer(frame), values.shape
    table = stencil.polynomials(pointer(tables), shape, 1, -1, -1, width)
    strides = stencil.times(values.strides, pitch)
    work, added = on_stack((*shape, 0), BLOCK), 0
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        stencil.locate(rows, start, count, axes, shape, len(width), max(margin, 1), work)
        for row in range(count):
            stencil.look_ahead(rows, start + row, len(shape))
            at = stencil.corner(work, len(shape), row)
            if at >= 0:
                stencils, scale = stencil.weights(table, work, row), _of_row(weight, start + row)
                stencil.add(data, at * pitch, strides, stencils, scale, width)
                added += 1
    return added


def splat(lattice: Lattice, x: Tensor, weight: Tensor | float, margin: int) -> None:
    grid, frame, tables, width = views(lattice)
    rows, scale = x.numpy(), weight if isinstance(weight, float) else weight.numpy()
    # Each thread needs a grid of its own, which pays only if there is more work than grid.
    work = len(rows) * len(width) ** grid.ndim // 4
    threads = min(threads_for(work), 1 + work // (4 * grid.size))
    # Writes that half overlap stall the processor. Where rows crowd, give each stencil's last axis
    # a place of its own, and fold them together afterwards.
    pitch = 4 if len(width) == 4 and len(rows) > 32 * grid.size and grid.size < 1 << 16 else 1
    parts: list[Any] = [None] * threads

    def job(piece: int, *span: int) -> None:
        if piece == 0 and pitch == 1:
            _splat(grid, 1, frame, tables, width, rows, scale, margin, *span)
            return
        flat = np.zeros(pitch * grid.size + 32)
        flat = flat[8 + -flat.ctypes.data % 64 // 8 :][: pitch * grid.size]
        own = flat[: grid.size].reshape(grid.shape)
        _splat(own, pitch, frame, tables, width, rows, scale, margin, *span)
        folded = flat if pitch == 1 else flat[::4].copy()
        for node in range(1, pitch):
            folded[node:] += flat[node : -4 * node : 4]
        parts[piece] = folded.reshape(grid.shape)

    share(job, len(rows), threads)
    for own in parts:
        if own is not None:
            grid += own


@kernel
def _gather(
    values: Any,
    frame: Any,
    gain: float,
    x: Any,
    value: Any,
    gradient: Any,
    hessian: Any,
    first: int,
    last: int,
) -> None:
    data, rows, axes = pointer(values), pointer(x), pointer(frame)
    shape, strides, dim = values.shape, values.strides, values.ndim
    work, factors = on_stack((*shape, 0), BLOCK), on_stack(shape, 1)
    for a in range(dim):
        factors[a] = gain * axes[SCALE * dim + a]
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        stencil.locate(rows, start, count, axes, shape, 4, 0, work)
        for row in range(count):
            at = start + row
            stencil.look_ahead(rows, at, dim)
            if stencil.corner(work, dim, row) < 0:
                flat = 0.0
                for a in range(dim):
                    flat = math.nan if math.isnan(rows[at * dim + a]) else flat
                if value is not None:
                    pointer(value)[at] = flat
                if gradient is not None:
                    for a in range(dim):
                        pointer(gradient)[at * dim + a] = flat
                if hessian is not None:
                    for a in range(dim * dim):
                        pointer(hessian)[at * dim * dim + a] = flat
                continue
            if gradient is None:
                height = stencil.spline(data, strides, work, row, -1, -1)
            else:
                out = pointer(gradient)
                height = stencil.spline_and_slope(data, strides, work, row, factors, out, at * dim)
            if value is not None:
                pointer(value)[at] = gain * height
            if hessian is not None:
                for a in range(dim):
                    for b in range(a + 1):
                        bend = stencil.spline(data, strides, work, row, a, b) * factors[a]
                        hessian[at, a, b] = hessian[at, b, a] = bend * axes[SCALE * dim + b]


def gather(lattice: Lattice, x: Tensor, orders: tuple[int, ...]) -> list[Tensor]:
    rows, (values, frame, _, _) = x.numpy(), views(lattice)
    count, dim = rows.shape
    out = [np.empty((count, *[dim] * k), rows.dtype) if k in orders else None for k in range(3)]
    cost = (1 + max(orders)) * 4**dim / 6
    each_row(_gather, count, cost, values, frame, lattice.gain, rows, *out)
    return [torch.from_numpy(out[order]) for order in orders]


@kernel
def _convolve(source: Any, target: Any, taps: Any, stride: int, start: int, stop: int) -> None:
    data, radius, width = pointer(source), len(taps) // 2, len(_WIDE)
    for at in range(start * width, min(stop * width, len(source)), width):
        first = at - radius * stride
        if first >= 0 and at + radius * stride + width <= len(source):
            result = zeros(_WIDE)
            for tap in range(len(taps)):
                result = load(data, first + tap * stride, _WIDE) * pointer(taps)[tap] + result
            store(pointer(target), at, result)
            continue
        count = min(width, len(source) - at)
        target[at : at + count] = 0.0
        for tap in range(len(taps)):
            shift = first + tap * stride
            for node in range(max(0, -shift), min(count, len(source) - shift)):
                pointer(target)[at + node] += data[shift + node] * pointer(taps)[tap]


def blur(values: Tensor, taps: Tensor) -> Tensor:
    source = values.numpy().reshape(-1)
    target, blocks = np.empty_like(source), -(-len(source) // len(_WIDE))
    for along, stride in zip(taps.numpy(), values.stride(), strict=True):
        each_row(_convolve, blocks, 50, source, target, along, stride)
        source, target = target, source
    return torch.from_numpy(source).view(values.shape)


@kernel
def _extent(x: Any, result: Any, start: int, stop: int) -> None:
    dim, data, width = x.shape[1], pointer(x), len(_SIXTEEN)
    result[0], result[1] = np.inf, -np.inf
    # A lane that steps by whole groups of rows stays in one column. Blocks stay in the cache.
    stride, rows = width * dim, width * max(1, 1024 // dim)
    whole = stop - (stop - start) % width if stop - start > 256 else start
    for block in range(start, whole, rows):
        for first in range(0, stride, width):
            low = high = load(data, block * dim + first, _SIXTEEN)
            poison = zeros(_SIXTEEN)
            for at in range(block * dim + first, min(block + rows, whole) * dim, stride):
                values = load(data, at, _SIXTEEN)
                low, high = minimum(low, values), maximum(high, values)
                poison = values * 0.0 + poison
            low = low + total(poison)
            for which in range(width):
                axis = (first + which) % dim
                result[0, axis] = np.minimum(result[0, axis], lane(low, which))
                result[1, axis] = max(result[1, axis], lane(high, which))
    for row in range(whole, stop):
        for axis in range(dim):
            result[0, axis] = np.minimum(result[0, axis], x[row, axis])
            result[1, axis] = max(result[1, axis], x[row, axis])


def extent(x: Tensor) -> list[list[float]]:
    if x.shape[0] == 1:
        return x.tolist() * 2
    rows = x.numpy()
    threads = threads_for(rows.size / 3)
    found = np.empty((threads, 2, rows.shape[1]))
    share(lambda piece, *span: _extent(rows, found[piece], *span), len(rows), threads)
    if threads == 1:
        return found[0].tolist()
    return [found[:, 0].min(0).tolist(), found[:, 1].max(0).tolist()]

"""Writing to and reading from the spline lattice.

The loops are written once for every dimension: they recurse over tuples with an item per axis,
which Numba unrolls when it compiles. Each such function is a documented name and
the overload that implements it.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import types
from numba.extending import overload
from torch import Tensor

from ..fields import LOW, ORIGIN, PERIOD, SCALE, Lattice
from ..reference import Reading
from ..spline import DERIVATIVES
from .lanes import lane, load, pointer, store, total, zeros
from .launch import INLINE, each_row, inline, kernel, share, threads_for

_FOUR, _WIDE = (0,) * 4, (0,) * 32
_DERIVATIVES = DERIVATIVES.numpy()


@inline
def wrapped(x: float, frame: Any, axis: int, dim: int) -> float:
    period = frame[PERIOD * dim + axis]
    if period > 0:
        return x - period * np.floor((x - frame[LOW * dim + axis]) / period)
    return x


@inline
def _polynomial(table: Any, at: int, t: float, width: Any) -> Any:
    w = len(width)
    high = load(table, at + 3 * w, width) * t + load(table, at + 2 * w, width)
    return (high * t + load(table, at + w, width)) * t + load(table, at, width)


def _locate(*arguments: Any) -> Any:
    """Whether a row's stencil fits, its first flat index, and the fraction along each axis."""


@overload(_locate, jit_options=INLINE, strict=False)
def _locate_from(x: Any, at: Any, frame: Any, dim: Any, shape: Any, width: Any, margin: Any) -> Any:
    if not len(shape):
        return lambda x, at, frame, dim, shape, width, margin: (True, 0, ())

    def locate(x: Any, at: Any, frame: Any, dim: Any, shape: Any, width: Any, margin: Any) -> Any:
        fits, index, fractions = _locate(x, at, frame, dim, shape[:-1], width, margin)
        axis = len(shape) - 1
        value = np.float64(x[at + axis])
        if margin == 0:  # reading; what is learned arrives with its images
            value = wrapped(value, frame, axis, dim)
        u = value * frame[SCALE * dim + axis] - frame[ORIGIN * dim + axis] - (width // 2 - 1)
        fits &= (u >= margin) & (u < shape[-1] - margin - width + 1)
        first = np.floor(u)
        return fits, index * shape[-1] + int(first), fractions + (u - first,)  # noqa: RUF005

    return locate


def _weights(*arguments: Any) -> Any:
    """Each axis's stencil, from the table at `axis * step`, differentiated along `a` and `b`."""


@overload(_weights, jit_options=INLINE, strict=False)
def _weights_from(fractions: Any, tables: Any, step: Any, a: Any, b: Any, width: Any) -> Any:
    if not len(fractions):
        return lambda fractions, tables, step, a, b, width: ()

    def weights(fractions: Any, tables: Any, step: Any, a: Any, b: Any, width: Any) -> Any:
        axis = len(fractions) - 1
        at = (axis * step + (axis == a) + (axis == b)) * 4 * len(width)
        last = _polynomial(tables, at, fractions[-1], width)
        return _weights(fractions[:-1], tables, step, a, b, width) + (last,)  # noqa: RUF005

    return weights


def _add(*arguments: Any) -> Any:
    """Add `scale` times the outer product of the stencils."""


@overload(_add, jit_options=INLINE, strict=False)
def _add_from(data: Any, at: Any, strides: Any, weights: Any, scale: Any, width: Any) -> Any:
    def line(data: Any, at: Any, strides: Any, weights: Any, scale: Any, width: Any) -> None:
        store(data, at, weights[0] * scale + load(data, at, width))

    def block(data: Any, at: Any, strides: Any, weights: Any, scale: Any, width: Any) -> None:
        along = weights[0] * scale
        for node in range(len(width)):
            start = at + node * (strides[0] >> 3)
            _add(data, start, strides[1:], weights[1:], lane(along, node), width)

    return line if len(weights) == 1 else block


def _contract(*arguments: Any) -> Any:
    """Sum the nodes under the stencils of all axes but the last."""


@overload(_contract, jit_options=INLINE, strict=False)
def _contract_from(data: Any, at: Any, strides: Any, weights: Any) -> Any:
    def block(data: Any, at: Any, strides: Any, weights: Any) -> Any:
        result = _contract(data, at, strides[1:], weights[1:]) * lane(weights[0], 0)
        for node in range(1, 4):
            inner = _contract(data, at + node * (strides[0] >> 3), strides[1:], weights[1:])
            result = inner * lane(weights[0], node) + result
        return result

    return block if len(weights) > 1 else lambda data, at, strides, weights: load(data, at, _FOUR)


@inline
def locate(x: Any, row: int, frame: Any, shape: Any) -> Any:
    return _locate(x, row * len(shape), frame, len(shape), shape, 4, 0)


@inline
def spline(data: Any, at: int, strides: Any, fractions: Any, a: int, b: int) -> float:
    """The spline, differentiated by node number along axes `a` and `b`, where −1 means none."""
    weights = _weights(fractions, pointer(_DERIVATIVES), 0, a, b, _FOUR)
    return total(_contract(data, at, strides, weights) * weights[-1])


def _of_row(weight: Any, row: Any) -> Any:
    """A row's weight, from one number for all rows or an array."""


@overload(_of_row, jit_options=INLINE, strict=False)
def _of_row_from(weight: Any, row: Any) -> Any:
    if isinstance(weight, types.Array):
        return lambda weight, row: pointer(weight)[row]
    return lambda weight, row: weight


@kernel
def _splat(
    values: Any, frame: Any, x: Any, weight: Any, tables: Any, width: Any, margin: int, span: Any
) -> None:
    data, rows, axes, table = pointer(values), pointer(x), pointer(frame), pointer(tables)
    shape, strides, dim = values.shape, values.strides, values.ndim
    for row in range(span[0], span[1]):
        fits, at, fractions = _locate(rows, row * dim, axes, dim, shape, len(width), max(margin, 1))
        if fits:
            weights = _weights(fractions, table, 1, -1, -1, width)
            _add(data, at, strides, weights, _of_row(weight, row), width)


def splat(
    values: Tensor, frame: Tensor, x: Tensor, weight: Tensor | float, tables: Tensor, margin: int
) -> None:
    grid, rows, table = values.numpy(), x.numpy(), tables.numpy()
    width = table.shape[-1]
    scale = weight if isinstance(weight, float) else weight.numpy()
    shared = (frame.numpy(), rows, scale, table, (0,) * width, margin)
    # Each thread needs a grid of its own, which pays only if there is more work than grid.
    work = len(rows) * width**grid.ndim // 4
    threads = min(threads_for(work), 1 + work // (4 * grid.size))
    if threads == 1:
        _splat(grid, *shared, (0, len(rows)))
        return
    grids = [grid, *(np.zeros(grid.shape) for _ in range(threads - 1))]
    share(lambda piece, *span: _splat(grids[piece], *shared, span), len(rows), threads)
    for other in grids[1:]:
        grid += other


@kernel
def _gather(
    values: Any, frame: Any, gain: float, x: Any, value: Any, gradient: Any, hessian: Any, *span: int
) -> None:
    data, rows, axes = pointer(values), pointer(x), pointer(frame)
    shape, strides, dim = values.shape, values.strides, values.ndim
    for row in range(span[0], span[1]):
        fits, at, t = locate(rows, row, axes, shape)
        scale = gain
        if not fits:  # read any cell, and count it as nothing
            at, scale = 0, 0.0
            _, _, t = locate(pointer(_NOWHERE), 0, axes, shape)
            for a in range(dim):
                scale = math.nan if math.isnan(rows[row * dim + a]) else scale
        pointer(value)[row] = scale * spline(data, at, strides, t, -1, -1)
        if gradient is not None:
            for a in range(dim):
                slope = spline(data, at, strides, t, a, -1) * axes[SCALE * dim + a]
                pointer(gradient)[row * dim + a] = scale * slope
        if hessian is not None:
            for a in range(dim):
                for b in range(a + 1):
                    bend = spline(data, at, strides, t, a, b) * axes[SCALE * dim + a]
                    hessian[row, a, b] = hessian[row, b, a] = scale * bend * axes[SCALE * dim + b]


_NOWHERE = np.zeros(64)


def gather(lattice: Lattice, x: Tensor, order: int) -> Reading:
    rows = x.numpy()
    count, dim = rows.shape
    value = np.empty(count, rows.dtype)
    gradient = np.empty_like(rows) if order > 0 else None
    hessian = np.empty((count, dim, dim), rows.dtype) if order > 1 else None
    field = (lattice.values.numpy(), lattice.frame.numpy(), lattice.gain)
    each_row(_gather, count, (order + 1) * 4**dim / 4, *field, rows, value, gradient, hessian)
    return (
        torch.from_numpy(value),
        None if gradient is None else torch.from_numpy(gradient),
        None if hessian is None else torch.from_numpy(hessian),
    )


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
    dim = x.shape[1]
    # Whole rows side by side make an inner loop that is long enough to vectorise.
    width = dim * (max(1, 128 // dim) if stop - start > 512 else 1)
    low, high = np.full(width, np.inf, x.dtype), np.full(width, -np.inf, x.dtype)
    data, lows, highs = pointer(x), pointer(low), pointer(high)
    for at in range(start * dim, stop * dim, width):
        for column in range(min(width, stop * dim - at)):
            value = data[at + column]
            lows[column] = value if value < lows[column] or value != value else lows[column]
            highs[column] = value if value > highs[column] else highs[column]
    for column in range(width):
        axis, seen = column % dim, column >= dim
        result[0, axis] = np.minimum(result[0, axis], low[column]) if seen else low[column]
        result[1, axis] = np.maximum(result[1, axis], high[column]) if seen else high[column]


def extent(x: Tensor) -> list[list[float]]:
    rows = x.numpy()
    if len(rows) == 1:
        return rows.tolist() * 2
    threads = threads_for(rows.size / 3)
    found = np.empty((threads, 2, rows.shape[1]))
    share(lambda piece, *span: _extent(rows, found[piece], *span), len(rows), threads)
    return [found[:, 0].min(0).tolist(), found[:, 1].max(0).tolist()]

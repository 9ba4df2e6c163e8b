"""A row's stencil on the lattice: where it lies, and how to add or read it.

This is written once for every dimension, by recursion over tuples with an item per axis, which
Numba unrolls. Each recursive function is a documented name and the overload that implements it.
"""

from typing import Any

import numpy as np

from ..fields import LOW, ORIGIN, PERIOD, SCALE
from ..spline import DERIVATIVES
from .launch import implements, inline
from .simd import as_integers, lane, load, pointer, prefetch, store, total

#: Rows are located this many at a time, in loops that vectorise.
BLOCK = 128
FOUR = (0,) * 4
_DERIVATIVES = DERIVATIVES.numpy()
_FIRST = DERIVATIVES[1].numpy()


@inline
def wrapped(x: float, low: float, period: float) -> float:
    return x - period * np.floor((x - low) / period) if period > 0 else x


@inline
def locate(
    x: Any, start: int, count: int, frame: Any, shape: Any, width: int, margin: int, work: Any
) -> None:
    """Place the stencils of a block. `work` has a line of fractions for each axis, and one more.

    A `margin` of 0 means reading, which wraps. What is learned arrives with its images.
    """
    wraps = False
    for axis in range(0 if margin else len(shape)):
        wraps |= frame[PERIOD * len(shape) + axis] > 0
    if wraps:  # so that the usual case is compiled with no division in it
        _locate(x, start, count, frame, shape, width, margin, work, np.bool_(True))
    else:
        _locate(x, start, count, frame, shape, width, margin, work, np.bool_(False))


@inline
def _locate(
    x: Any,
    start: int,
    count: int,
    frame: Any,
    shape: Any,
    width: int,
    margin: int,
    work: Any,
    wraps: Any,
) -> None:
    dim = len(shape)
    for row in range(count):
        index, fits = 0.0, True
        for axis in range(dim):
            scale, origin = frame[SCALE * dim + axis], frame[ORIGIN * dim + axis] + (width // 2 - 1)
            low, period = frame[LOW * dim + axis], frame[PERIOD * dim + axis] if wraps else 0.0
            u = wrapped(np.float64(x[(start + row) * dim + axis]), low, period) * scale - origin
            first = np.floor(u)
            work[axis * BLOCK + row] = u - first
            index = index * shape[axis] + first
            fits &= (u >= margin) & (u < shape[axis] - margin - width + 1.0)
        # By way of int32, which holds any grid's size, as AVX2 cannot convert to int64.
        as_integers(work)[dim * BLOCK + row] = np.int32(index if fits else -1.0)


@inline
def corner(work: Any, dim: int, row: int) -> int:
    """The flat index at which a located stencil starts; −1 if it does not fit."""
    return as_integers(work)[dim * BLOCK + row]


@inline
def look_ahead(x: Any, row: int, dim: int) -> None:
    """Fetch a later block while this one is worked on, or `locate` would wait for the memory."""
    prefetch(x, (row + 2 * BLOCK) * dim)


def polynomials(*arguments: Any) -> Any:
    """For each of `axes`, the four rows of its table, `step` tables after the last.

    The table that many further on is taken for each of `a` and `b` that names the axis.
    """


@implements(polynomials)
def _polynomials(tables: Any, axes: Any, step: Any, a: Any, b: Any, width: Any) -> Any:
    def more(tables: Any, axes: Any, step: Any, a: Any, b: Any, width: Any) -> Any:
        axis, w = len(axes) - 1, len(width)
        at = (axis * step + (axis == a) + (axis == b)) * 4 * w
        low = (load(tables, at, width), load(tables, at + w, width))
        high = (load(tables, at + 2 * w, width), load(tables, at + 3 * w, width))
        return polynomials(tables, axes[:-1], step, a, b, width) + (low + high,)  # noqa: RUF005

    return more if len(axes) else lambda tables, axes, step, a, b, width: ()


@inline
def _evaluate(table: Any, t: float) -> Any:
    return ((table[3] * t + table[2]) * t + table[1]) * t + table[0]


def weights(*arguments: Any) -> Any:
    """The stencil along each axis, for a row that `locate` has placed."""


@implements(weights)
def _weights(tables: Any, work: Any, row: Any) -> Any:
    def more(tables: Any, work: Any, row: Any) -> Any:
        first = _evaluate(tables[0], work[row])
        return (first,) + weights(tables[1:], work, row + BLOCK)  # noqa: RUF005

    return more if len(tables) else lambda tables, work, row: ()


def add(*arguments: Any) -> Any:
    """Add `scale` times the outer product of the stencils."""


@implements(add)
def _add(data: Any, at: Any, strides: Any, stencils: Any, scale: Any, width: Any) -> Any:
    def line(data: Any, at: Any, strides: Any, stencils: Any, scale: Any, width: Any) -> None:
        store(data, at, stencils[0] * scale + load(data, at, width))

    def block(data: Any, at: Any, strides: Any, stencils: Any, scale: Any, width: Any) -> None:
        along = stencils[0] * scale
        for node in range(len(width)):
            start = at + node * (strides[0] >> 3)
            add(data, start, strides[1:], stencils[1:], lane(along, node), width)

    return line if len(stencils) == 1 else block


def _contract(*arguments: Any) -> Any:
    """Sum the nodes under the stencils of all axes but the last."""


@implements(_contract)
def _contract_from(data: Any, at: Any, strides: Any, stencils: Any) -> Any:
    def block(data: Any, at: Any, strides: Any, stencils: Any) -> Any:
        result = _contract(data, at, strides[1:], stencils[1:]) * lane(stencils[0], 0)
        for node in range(1, 4):
            inner = _contract(data, at + node * (strides[0] >> 3), strides[1:], stencils[1:])
            result = inner * lane(stencils[0], node) + result
        return result

    return block if len(stencils) > 1 else lambda data, at, strides, stencils: load(data, at, FOUR)


@inline
def spline(data: Any, strides: Any, work: Any, row: int, a: int, b: int) -> float:
    """The spline at a row that fits, differentiated along axes `a` and `b`; −1 means none."""
    stencils = weights(polynomials(pointer(_DERIVATIVES), strides, 0, a, b, FOUR), work, row)
    at = corner(work, len(strides), row)
    return total(_contract(data, at, strides, stencils) * stencils[-1])


def _slopes(*arguments: Any) -> Any:
    """`_contract`, and then the same differentiated along each of those axes, in one pass."""


@implements(_slopes)
def _slopes_from(data: Any, at: Any, strides: Any, stencils: Any, derived: Any) -> Any:
    def block(data: Any, at: Any, strides: Any, stencils: Any, derived: Any) -> Any:
        inner = _slopes(data, at, strides[1:], stencils[1:], derived[1:])
        result, own = times(inner, lane(stencils[0], 0)), inner[0] * lane(derived[0], 0)
        for node in range(1, 4):
            start = at + node * (strides[0] >> 3)
            inner = _slopes(data, start, strides[1:], stencils[1:], derived[1:])
            result = _plus(times(inner, lane(stencils[0], node)), result)
            own = inner[0] * lane(derived[0], node) + own
        return (result[0], own) + result[1:]  # noqa: RUF005

    def line(data: Any, at: Any, strides: Any, stencils: Any, derived: Any) -> Any:
        return (load(data, at, FOUR),)

    return block if len(stencils) > 1 else line


def times(*arguments: Any) -> Any:
    """Each item times a number."""


@implements(times)
def _times(items: Any, factor: Any) -> Any:
    if len(items) == 1:
        return lambda items, factor: (items[0] * factor,)
    return lambda items, factor: times(items[:1], factor) + times(items[1:], factor)


def _plus(*arguments: Any) -> Any:
    """The sums of two tuples, item by item."""


@implements(_plus)
def _plus_from(a: Any, b: Any) -> Any:
    if len(a) == 1:
        return lambda a, b: (a[0] + b[0],)
    return lambda a, b: _plus(a[:1], b[:1]) + _plus(a[1:], b[1:])


@inline
def spline_and_slope(
    data: Any, strides: Any, work: Any, row: int, factors: Any, out: Any, at: int
) -> float:
    """The spline at a row that fits. Its derivatives, times `factors`, go to `out[at:]`."""
    dim, tables = len(strides), pointer(_DERIVATIVES)
    stencils = weights(polynomials(tables, strides, 0, -1, -1, FOUR), work, row)
    derived = weights(polynomials(pointer(_FIRST), strides, 0, -1, -1, FOUR), work, row)
    sums = _slopes(data, corner(work, dim, row), strides, stencils, derived)
    for axis in range(dim - 1):
        out[at + axis] = factors[axis] * total(sums[axis + 1] * stencils[-1])
    out[at + dim - 1] = factors[dim - 1] * total(sums[0] * derived[-1])
    return total(sums[0] * stencils[-1])

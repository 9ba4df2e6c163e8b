"""Writing to and reading from the spline lattice."""

import math

import torch
from torch import Tensor

from .. import fields as f
from ..fields import Lattice
from .rows import differentiate, rows_at_once, wrap


def _stencil(
    values: Tensor, frame: Tensor, x: Tensor, tables: Tensor, margin: int
) -> tuple[Tensor, Tensor]:
    """Flat indices and weights of each row's stencil. One that does not fit has weight 0."""
    width = tables.shape[-1]
    index = torch.arange(1, device=x.device).expand(x.shape[0], 1)
    weights = torch.ones_like(index, dtype=torch.float64)
    start = x.double() * frame[f.SCALE] - frame[f.ORIGIN] - (width // 2 - 1)
    for axis, size in enumerate(values.shape):
        u = start[:, axis, None]
        fits = (u >= margin) & (u < size - margin - width + 1)
        u = torch.where(fits, u, 0)
        first = u.detach().floor()
        t, table = u - first, tables[axis]
        along = (((table[3] * t + table[2]) * t + table[1]) * t + table[0]) * fits
        nodes = first.long() + torch.arange(width, device=x.device)
        index = (index[:, :, None] * size + nodes[:, None]).flatten(1)
        weights = (weights[:, :, None] * along[:, None]).flatten(1)
    return index, weights


def splat(lattice: Lattice, x: Tensor, weight: Tensor | float, margin: int) -> None:
    """Add, in place, each row's weighted stencil if it keeps `margin` ≥ 1 from the edges."""
    values, frame, tables = lattice.values, lattice.frame, lattice.tables
    weight = values.new_full((len(x),), weight) if isinstance(weight, float) else weight
    step = rows_at_once(tables.shape[-1] ** x.shape[1], x)
    for rows, scale in zip(x.split(step), weight.split(step), strict=True):
        index, weights = _stencil(values, frame, rows, tables, margin)
        values.view(-1).index_add_(0, index.flatten(), (weights * scale[:, None]).flatten())


def blur(values: Tensor, taps: Tensor) -> Tensor:
    """Convolve each axis with its taps. `values` is zero within their radius of every edge.

    The zeros let each axis be treated as a stride through the flat array. `values` is used up.
    """
    source, radius = values.view(-1), taps.shape[1] // 2
    for along, stride in zip(taps, values.stride(), strict=True):
        result = source * along[radius]
        for tap in range(1, radius + 1):
            result[tap * stride :].addcmul_(source[: -tap * stride], along[radius + tap])
            result[: -tap * stride].addcmul_(source[tap * stride :], along[radius - tap])
        source = result
    return source.view_as(values)


def height(lattice: Lattice, x: Tensor) -> Tensor:
    """The lattice's height at each row."""
    tables = lattice.basis.expand(x.shape[1], 4, 4)
    index, weights = _stencil(lattice.values, lattice.frame, wrap(x, lattice.frame), tables, 0)
    heights = (lattice.values.view(-1)[index] * weights).sum(1) * lattice.gain
    return torch.where(x.isnan().any(1), math.nan, heights)


def gather(lattice: Lattice, x: Tensor, orders: tuple[int, ...]) -> list[Tensor]:
    """The height (order 0), its gradient (1) or its Hessian (2), in the dtype of `x`."""
    found = differentiate(lambda rows: height(lattice, rows), x, orders, 4 ** x.shape[1])
    return [each.to(x.dtype) for each in found]

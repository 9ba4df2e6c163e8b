"""Which dents count at a query, found by float32 matrix products.

In many dimensions nearly all the work of a sum over dents is in the distances, and few of its terms
matter. One product gives an upper bound on every log term: the term itself plus a *slack* that
covers the rounding. A back end then passes over the bounds, and computes in float64 the terms whose
slack could matter. So the sum is right however far the data spans, and fast when it spans little.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from . import fields as f
from . import reference
from .fields import Dents
from .product import product

FARTHEST = 1e15  # bandwidths. Clamping shortens distances, so the bounds hold and stay finite
_AT_ONCE = 1 << 24  # numbers
_EXTRA = 3  # columns after a dent's centre
BLOCK = 256  #: dents are padded to a multiple of this
NOTHING = -3e38  #: the bound of a dent that is only padding
_ROUNDING = 2.0**-24  # of each float32 operation
_CUT_SHORT = {"tf32": 2.0**-10, "bf16": 2.0**-7}  # of the factors, where the user has allowed it

Fill = Callable[["Screen", Dents, Tensor, Tensor, Tensor | None], None]
#: Gives the log height, and side by side the first so many of: its gradient, the mean offset.
Sums = Callable[[Dents, Tensor, Tensor | None, int], tuple[Tensor, Tensor]]


@dataclass
class Screen:
    """Dents as the right-hand side of the product.

    A row of `factors` has the centre over its variance, then what the query's 1, its switch for
    the weights and its squared length are multiplied by.
    """

    origin: Tensor
    log_unit: Tensor  #: log weights are taken relative to this
    rounding: float  #: the slack for each unit of squared length
    factors: Tensor
    slack: Tensor  #: each dent's part of it
    settled: int
    filled: int = 0
    alone: dict[Any, Any] = field(default_factory=dict)  #: for a back end's descent


def suits(dents: Dents) -> bool:
    return dents.frame.shape[1] > f.FEW_DIMENSIONS and not dents.images


def padded(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def _of(dents: Dents, fill: Fill) -> Screen:
    """The screen of these dents. It depends only on the table, however that was filled."""
    table, screen = dents.table, dents.screen
    size, dim = len(table), dents.frame.shape[1]
    library: Any = torch.backends.mkldnn if table.is_cpu else torch.backends.cuda
    rounding = (4 + math.sqrt(dim)) * _ROUNDING + _CUT_SHORT.get(library.matmul.fp32_precision, 0)
    settled = 1 << size.bit_length() - 1  # the first dents, which choose the origin
    if (
        screen is None
        or (screen.settled, screen.rounding) != (settled, rounding)
        or size > len(screen.slack)
    ):
        some = table[: settled : max(1, settled // 16)]
        room = padded(min(2 * settled, size + size // 4 + BLOCK))
        origin = some[:, :-2].sort(0).values[len(some) // 2].contiguous()
        with torch.inference_mode(False):
            factors = table.new_empty(room, dim + _EXTRA, dtype=torch.float32)
            slack = factors.new_zeros(room)
        padding = factors[size:].zero_()
        padding[:, -3].fill_(NOTHING)
        padding[:, -1].fill_(-0.5)
        screen = dents.screen = Screen(
            origin, some[-1, -2].log(), rounding, factors, slack, settled
        )
    step = _AT_ONCE // dim
    for start in range(screen.filled, size, step):
        span = slice(start, min(start + step, size))
        fill(screen, dents, table[span], screen.factors[span], screen.slack[span])
    screen.filled = size
    return screen


def centre(x: Tensor, origin: Tensor, bandwidth: Tensor, out: Tensor) -> Tensor:
    """Write the rows' offsets in bandwidths to the first columns of `out`; give their squares."""
    dim = len(origin)
    z = out[:, :dim].copy_((x[:, :dim] - origin).div_(bandwidth)).clamp_(-FARTHEST, FARTHEST)
    return torch.linalg.vector_norm(z, dim=1).square_()


def fill(
    screen: Screen,
    dents: Dents,
    rows: Tensor,
    out: Tensor,
    slack: Tensor | None,
    centre: Any = centre,
) -> None:
    """Write queries as rows of the left-hand side; or, given their `slack`, dents as the right."""
    squared = centre(rows, screen.origin, dents.frame[f.BANDWIDTH], out)
    if slack is None:
        out[:, -3:-1].fill_(1)
        out[:, -1] = squared
        return
    dim = len(screen.origin)
    precision = f.variance(rows[:, -1], dim).reciprocal_()
    out.mul_(precision[:, None].float())
    log_weight = torch.add(rows[:, -2].log(), precision.log(), alpha=dim / 2)
    out[:, -2] = log_weight.sub_(screen.log_unit)
    out[:, -1] = precision.mul_(-0.5).add_(screen.rounding)
    out[:, -3] = squared * out[:, -1]
    torch.mul(squared, screen.rounding, out=slack)


def queries(dents: Dents, x: Tensor, known: Tensor | None, fill: Fill = fill) -> Tensor:
    """The left-hand side of the product: the offset, 1, a switch for the weights, its square."""
    screen = _of(dents, fill)
    left = x.new_empty(len(x), x.shape[1] + _EXTRA, dtype=torch.float32)
    fill(screen, dents, x if known is None else x.double().where(known, screen.origin), left, None)
    return left


def tolerance(x: Tensor, known: Tensor | None) -> float:
    """The slack, times its term's share of the sum, under which a bound may stand for the term."""
    return f.TOLERANCE if x.dtype is torch.float32 and known is None else 0.0


def log_sum(
    dents: Dents, x: Tensor, orders: tuple[int, ...], known: Tensor | None, sums: Sums
) -> list[Tensor]:
    """`reference.log_sum`, from a back end's `sums`."""
    if dents.images:
        return reference.log_sum(dents, x, orders, known)
    value, gradient = sums(dents, x, known, max(orders))
    return [(gradient if known is None else gradient * known) if each else value for each in orders]


def conditional_mean(dents: Dents, x: Tensor, known: Tensor, sums: Sums) -> Tensor:
    if dents.images:
        return reference.conditional_mean(dents, x, known)
    return x + sums(dents, x, known, 2)[1][:, x.shape[1] :]


def window(dents: Dents, left: Tensor, negligible: float) -> Tensor:
    """How far below its greatest bound a row's shortlist must reach.

    A dent near a row has about the row's own slack, and its term may be that much lower again.
    """
    return left[:, -1] * (4 * dents.screen.rounding) + (negligible + f.MARGIN)


def tiles(
    dents: Dents,
    left: Tensor,
    known: Tensor | None,
    shape: tuple[int, int],
    barred: Tensor | None = None,
) -> Iterator[tuple[slice, slice, Tensor]]:
    """Rows, dents and the bounds on their log terms, at most `shape` of them at a time."""
    screen, size = dents.screen, padded(len(dents.table))
    height, width = shape
    if barred is not None:
        penalty = left.new_zeros(size)
        penalty[: len(barred)].masked_fill_(barred, -math.inf)
    for first in range(0, size, width):
        span = slice(first, min(first + width, size))
        factors = screen.factors[span]
        unknown_part = None if known is None else _axis_parts(factors, screen.rounding)
        for start in range(0, len(left), height):
            rows = slice(start, min(start + height, len(left)))
            tile = product(left[rows], factors)
            if known is not None and unknown_part is not None:
                tile += product((~known[rows]).float(), unknown_part)
            if barred is not None:
                tile += penalty[span]
            yield rows, span, tile


def _axis_parts(factors: Tensor, rounding: float) -> Tensor:
    """What each axis takes from a dent's log term at a query of 0; unknown axes give it back."""
    variance = 0.5 / (rounding - factors[..., -1:])
    return factors[..., :-_EXTRA].square().mul_(variance / 2).add_(variance.log() / 2)


def bulk_score(screen: Screen, left: Tensor, weights: Tensor, span: slice) -> Tensor:
    """The weighted sum of each dent's offset over its variance, in bandwidths."""
    sums = product(weights, screen.factors[span].T)
    # The last column is minus half the precision, up to the rounding that the product has anyway.
    return torch.addcmul(sums[:, :-_EXTRA], left[:, :-_EXTRA], sums[:, -1:], value=2)

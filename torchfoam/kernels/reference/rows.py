"""What the definitions do to rows: wrap them, and take derivatives a few at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...gradients import private_autograd
from .. import fields as f


def rows_at_once(width: int, like: Tensor) -> int:
    """How many rows of `width` temporary numbers each to work on at a time."""
    return max(1, (1 << 20 if like.is_cpu else 1 << 25) // max(width, 1))


def extent(x: Tensor) -> list[list[float]]:
    """The least and the greatest value of each column. A NaN shows in at least one."""
    return torch.stack(torch.aminmax(x, dim=0)).tolist()


def wrap(x: Tensor, frame: Tensor) -> Tensor:
    """Bring the periodic axes into their range, in float64."""
    period = frame[f.PERIOD]
    turns = ((x.detach() - frame[f.LOW]) / period).floor()
    return x - torch.where(period > 0, turns * period, 0)


def nearest_image(offset: Tensor, period: Tensor) -> Tensor:
    """The shortest offset that equals `offset` on the periodic axes."""
    return offset - torch.where(period > 0, (offset.detach() / period).round() * period, 0)


def differentiate(
    function: Callable[..., Tensor], x: Tensor, orders: tuple[int, ...], width: int, *more: Tensor
) -> list[Tensor]:
    """These derivatives of a function of rows, in float64. `more` has further arguments by row."""
    parts, order = [], max(orders)
    step = rows_at_once(width, x)
    with private_autograd(order > 0):
        for rows, *others in zip(*(each.detach().split(step) for each in (x, *more)), strict=True):
            rows = rows.to(torch.float64, copy=True).requires_grad_(order > 0)
            part = [function(rows, *(each.clone() for each in others))]
            if order > 0:
                part += torch.autograd.grad(part[0].sum(), rows, create_graph=order > 1)
            if order > 1:
                second = [torch.autograd.grad(g, rows, retain_graph=True) for g in part[1].sum(0)]
                part.append(torch.stack([row for (row,) in second], 1))
            parts.append([part[each].detach() for each in orders])
    return [torch.cat(each) if len(each) > 1 else each[0] for each in zip(*parts, strict=True)]

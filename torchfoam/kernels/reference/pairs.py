"""Merging dents: each one's cheapest partner, and the table once the cheapest have gone."""

import math

import torch
from torch import Tensor

from .. import fields as f

_SKETCH = 16  # coordinates


def sketch(table: Tensor, bandwidth: Tensor) -> Tensor:
    """The dents in a few coordinates that keep near ones near: about their principal axes."""
    centre = table[:, :-2]
    if centre.shape[1] <= _SKETCH:
        return centre / bandwidth
    some = centre[:: 1 + len(centre) // (8 * _SKETCH)]
    some = (some - some[:5].sort(0).values[2]).div_(bandwidth).float().clamp_(-1e15, 1e15)
    some = torch.nn.functional.normalize(some, dim=1, eps=f.TINY)
    axes = torch.nn.functional.normalize(some[-_SKETCH:] @ some.T @ some, dim=1, eps=f.TINY)
    return torch.nn.functional.pad(axes / bandwidth, (0, 2)).mm(table.T).T


def partners(table: Tensor, weight: Tensor, bandwidth: Tensor) -> tuple[Tensor, Tensor]:
    """Each dent's cheapest partner among the heavier ones of its block, and the cost of merging.

    The cost is Ward's: the scatter that the merge adds. Of two equal dents the earlier counts as
    the heavier. The heaviest of a block is its own partner, at an infinite cost.
    """
    centre = table[:, :-2]
    member = _blocks(table, bandwidth)
    z = (centre[member] - centre[member[:, :1]]) / bandwidth
    z = z.clamp_(-1e15, 1e15).float()
    own, theirs = weight[member][:, :, None], weight[member][:, None]
    heavier = (theirs > own) | ((theirs == own) & (member[:, None] < member[:, :, None]))
    rise = torch.cdist(z, z).square_() * (theirs / (own + theirs).clamp_min(1e-300)).float()
    least, best = rise.masked_fill_(~heavier, math.inf).min(2)
    chosen = torch.where(least < math.inf, member.gather(1, best), member).flatten()
    place = torch.arange(member.numel(), device=table.device)
    first = torch.zeros_like(place[: len(table)]).scatter_reduce_(
        0, member.flatten(), place, "amax"
    )
    partner = chosen[first]
    squared = ((centre[partner] - centre) / bandwidth).square().sum(1)
    cost = squared * weight * (weight[partner] / (weight + weight[partner]).clamp_min(1e-300))
    return partner, cost.masked_fill_(partner == place[: len(table)], math.inf)


def _blocks(table: Tensor, bandwidth: Tensor) -> Tensor:
    """`(blocks, size)` indices of near rows, by halving. A few come twice, to fill the blocks."""
    count = len(table)
    halvings = ((count - 1) // f.block_size(count, len(bandwidth))).bit_length()
    slots = -(-count // 2**halvings) * 2**halvings
    member = (torch.arange(slots, device=table.device) * count // slots)[None]
    places = sketch(table, bandwidth) if halvings else table
    for _ in range(halvings):
        values = places[member]
        widest = values.var(1, keepdim=True).argmax(2, keepdim=True)
        order = values.take_along_dim(widest, 2)[..., 0].argsort(stable=True)
        member = member.gather(1, order).view(2 * len(member), -1)
    return member


def contract(
    table: Tensor, weight: Tensor, bandwidth: Tensor, partner: Tensor, cost: Tensor, out: Tensor
) -> None:
    """Fill `out`, in order, with the dents left once the cheapest have joined their partners."""
    count = len(table) - len(out)
    leaving = cost.argsort(stable=True)[:count]
    target = torch.arange(len(table), device=table.device).index_copy_(0, leaving, partner[leaving])
    for _ in range(min(count, f.block_size(len(table), len(bandwidth))).bit_length()):
        target = target[target]  # a chain stays within its block
    gone = torch.zeros_like(target).index_fill_(0, leaving, 1)
    staying = gone.argsort(stable=True)[: len(out)]
    torch.index_select(table, 0, staying, out=out)
    into = torch.searchsorted(staying, target[leaving])
    _absorb(out, into, table[leaving], weight[leaving], bandwidth)


def _absorb(kept: Tensor, into: Tensor, dents: Tensor, weight: Tensor, bandwidth: Tensor) -> None:
    """Add each of `dents` to the row `into` of `kept`, working from that row so nothing cancels."""
    before = kept[into]
    mass = kept[:, -2].index_add_(0, into, weight)[into]
    share = weight / mass
    offset = dents[:, :-2] - before[:, :-2]
    kept[:, :-2].index_add_(0, into, offset * share[:, None])
    mean = kept[into, :-2]
    own = before[:, -1] + ((before[:, :-2] - mean) / bandwidth).square_().mean(1)
    theirs = dents[:, -1] + ((dents[:, :-2] - mean) / bandwidth).square_().mean(1)
    spread = kept[:, -1].index_copy_(0, into, own * (before[:, -2] / mass))
    spread.index_add_(0, into, theirs * share)

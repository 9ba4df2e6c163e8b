"""The string method: beads slide downhill and are respaced, until they lie over a saddle."""

import torch
from torch import Tensor

from ..storage import Storage

_BEADS = 13
_MOVES = 8
_STRETCH = 1.6  # of a mean-shift step; anything under 2 is stable
_LONGEST_MOVE = 0.5  # bandwidths
_ASTRAY = 0.1  # bandwidths from its minimum at which an end counts as having left its basin


def saddle_heights(storage: Storage, start: Tensor, step: Tensor, minima: Tensor) -> Tensor:
    """The log height of the saddle near each segment.

    Args:
        start: `(n, dim)`, one end of each segment.
        step: `(n, dim)`, the way to its other end, in bandwidths.
        minima: `(n, 2, dim)`, where those two ends descend to.
    """
    even = torch.linspace(0, 1, _BEADS, dtype=start.dtype, device=start.device)

    def places(beads: Tensor) -> Tensor:
        return torch.addcmul(start[:, None], beads, storage.space.bandwidth).flatten(0, 1)

    beads = straight = even[:, None] * step[:, None]
    for _ in range(_MOVES):
        move = _STRETCH * storage.log_height_and_score(places(beads))[1].view_as(beads)
        move = move / (move.norm(dim=2, keepdim=True) / _LONGEST_MOVE).clamp_min(1)
        beads = _respaced(beads + move, even)
    # If an end has slipped over the ridge, the string says nothing. The segment is still a way.
    ends = storage.descend(places(beads[:, :: _BEADS - 1]))[0].view_as(minima)
    astray = storage.space.offset(ends, minima).norm(dim=2).amax(1) > _ASTRAY
    beads = torch.where(astray[:, None, None], straight, beads)
    at = torch.arange(3 * _BEADS - 2, device=start.device).to(even).expand(len(beads), -1) / 3
    for _ in range(2):  # look closer, and then around the worst place
        beads = _between(beads, at)
        log_height = storage.log_height_and_score(places(beads))[0].view(beads.shape[:2])
        worst = log_height.argmin(1, keepdim=True).clamp(1, log_height.shape[1] - 2)
        at = worst - 1 + 2 * even
    return log_height.amin(1)


def _respaced(beads: Tensor, even: Tensor) -> Tensor:
    lengths = beads.diff(dim=1).norm(dim=2) + 1e-300
    along = lengths.cumsum(1)
    wanted = even * along[:, -1:]
    link = torch.searchsorted(along, wanted).clamp_max(_BEADS - 2)
    short = (along.gather(1, link) - wanted) / lengths.gather(1, link)
    return _between(beads, link + 1 - short.clamp(0, 1))


def _between(beads: Tensor, at: Tensor) -> Tensor:
    """The places at fractional bead numbers."""
    first = at.long().clamp(0, beads.shape[1] - 2)[:, :, None].expand(-1, -1, beads.shape[2])
    return beads.gather(1, first).lerp(beads.gather(1, first + 1), at[:, :, None] - first)

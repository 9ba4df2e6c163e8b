"""The conditional mean in many dimensions, where the density knows little but the nearest row.

A bandwidth that keeps rows apart gives a new cue its nearest row's values, noise and all. So for a
cue that no dent reaches, the nearest dents are widened until the first does.
"""

from torch import Tensor

from ..kernels import reference
from ..kernels.fields import BANDWIDTH, FARTHEST, Dents, variance

NEIGHBOURS = 16
_REACH = 8.0  # in squared bandwidths


def blend(dents: Dents, x: Tensor, known: Tensor, near: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of the dents `near` each float64 row, and whether they had to be widened."""
    table = dents.table.index_select(0, near.flatten()).view(*near.shape, -1)
    centre, own = table[..., :-2], variance(table[..., -1], x.shape[1])
    offset = (centre - x[:, None]).mul_((known / dents.frame[BANDWIDTH])[:, None])
    squared = offset.square_().sum(2).clamp_max(FARTHEST**2) / own
    widening = (squared.amin(1, keepdim=True) / _REACH).clamp_min(1)
    terms = table[..., -2].log() - (known.sum(1, True) * own.log() + squared) / (2 * widening)
    return (terms.softmax(1)[:, None] @ centre)[:, 0], widening > 1


def mean(dents: Dents, x: Tensor, known: Tensor, bandwidth: Tensor) -> Tensor:
    """The definition, in plain torch."""
    near = reference.top_terms(dents, x.detach(), min(NEIGHBOURS, len(dents.table)), known)[1]
    blended, widened = blend(dents, x, known, near)
    return blended.where(widened, reference.dent_mean(dents, x, known, bandwidth))

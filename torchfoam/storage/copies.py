"""Rows that were learned again, as in a second epoch. A fresh row would find no such copies."""

import torch
from torch import Tensor

from ..draws import GOLDEN
from ..kernels.fields import BANDWIDTH, Dents

_FINE = 1e6  # places in a bandwidth; merging moves a copy by less than one
_FEWEST = 50  # distinct rows; fewer are states that recur
_CROWDED = 0.2  # of the places that rounded values allow; with so many taken, rows coincide
_MOST = 8.0  # times the usual weight of a row's copies; a heavier place recurs too


def with_copies(dents: Dents, rows: Tensor, own: Tensor) -> Tensor:
    """Learned rows' `own` shares of the mass, with their copies', unless chance made those."""
    keys, which = _keys(dents, rows).unique(return_inverse=True)
    if len(keys) < _FEWEST or rows.shape[1] == 1:
        return own
    distinct = rows.new_empty(len(keys), rows.shape[1]).index_copy_(0, which, rows).T.contiguous()
    ordered = distinct.sort(1).values
    ties = torch.searchsorted(ordered, ordered, right=True) - torch.searchsorted(ordered, ordered)
    chance = ((ties - 1).double().mean(1) / len(keys)).prod()  # that two rows are the same
    theirs = _keys(dents, dents.table[:, :-2])
    at = torch.searchsorted(keys, theirs).clamp_max_(len(keys) - 1)
    weight = dents.table[:, -2] * dents.gain * (keys[at] == theirs)
    copies = own.new_zeros(len(keys)).index_add_(0, at, weight)
    usual = copies.median()
    return own.where(chance > _CROWDED * usual, copies.clamp_max(_MOST * usual)[which].maximum(own))


def _keys(dents: Dents, x: Tensor) -> Tensor:
    axes = torch.arange(1, x.shape[1] + 1, device=x.device, dtype=torch.float64)
    places = (x * (_FINE / dents.frame[BANDWIDTH])).round_().add_(0.0).view(torch.int64)
    return ((places ^ (places >> 29)) * ((axes * GOLDEN % 1 * 2**62).long() | 1)).sum(1)

"""How strange a row is, as the share of fresh rows that would be less so.

A *strangeness* ranks rows, and grows like their distance from the data. It is calibrated on the
witnesses, each judged as if it had not been learned.
"""

import math

import torch
from torch import Tensor

from ..kernels import backend
from ..scale.units import FEW_COLUMNS
from ..storage import Points, Storage
from ..storage.copies import with_copies
from ..storage.neighbourhood import Neighbourhood

_LAG = 1 / 16  # of turnover, by which a calibration may trail the memory
_AMORTISED = 4  # it is also renewed once one row has been asked about for this many witnesses
_SAME = 1e-9  # strangenesses this close differ only by rounding


class Calibration:
    """The witnesses' strangeness in order, and the novelty at each.

    Making one costs a read of every witness. So while little is learned and little asked, an old
    one goes on serving.
    """

    def __init__(
        self, storage: Storage, witnesses: tuple[Tensor, ...], turnover: float, noise: float
    ) -> None:
        rows, own, weight = witnesses
        self.space, self.turnover = storage.space, turnover
        self._credit = len(rows) / _AMORTISED
        self._near: Neighbourhood | None = None
        if isinstance(storage, Points) and self.space.dim > FEW_COLUMNS:
            self._near = None if self.space.periodic else Neighbourhood(storage.field(), noise)
        self._seen = turnover
        if self._near:
            strangeness = self._near.strangeness(rows, own)
        else:
            if isinstance(storage, Points):
                own = with_copies(storage.field(), rows, own)
            strangeness = _distance(_log_height_without(storage, rows, own))
        self._places, order = strangeness.log1p().sort(stable=True)
        weight = weight[order] / weight.sum()
        # As a conformal rank: i / (n + 1) for the i-th of n equal witnesses.
        one = weight.square().sum()
        self._shares = (weight.cumsum(0) - weight / 2 + one / 2) / (1 + one)
        self._places = torch.cat([self._places[:1] * 0 - _SAME, self._places + _SAME])
        self._shares = torch.cat([self._shares[:1] * 0, self._shares])

    def serves(self, storage: Storage, turnover: float, rows: int) -> bool:
        """Whether it will do for this many more rows."""
        if storage.space is not self.space:
            return False
        if turnover != self.turnover:
            self._credit -= rows
        return turnover == self.turnover or (
            self._credit > 0 and abs(turnover - self.turnover) < _LAG
        )

    def novelty(
        self, storage: Storage, x: Tensor, own: Tensor | None, turnover: float, noise: float
    ) -> Tensor:
        """At float64 rows. Past the strangest witness, what is left falls as 1 / strangeness.

        With `own`, their shares of the mass, they are judged as if they had not been learned.
        """
        if self._near and isinstance(storage, Points):
            if turnover != self._seen:
                self._near.follow(storage.field(), noise)
                self._seen = turnover
            place = self._near.strangeness(x, own).log1p()
        else:
            height = storage.log_height(x) if own is None else _log_height_without(storage, x, own)
            place = _distance(height).log1p()
        places, shares = self._places, self._shares
        above = torch.searchsorted(places, place).clamp_(1, len(places) - 1)
        part = (place - places[above - 1]) / (places[above] - places[above - 1])
        within = shares[above - 1].lerp(shares[above], part)
        beyond = 1 - (1 - shares[-1]) * (places[-1] - place).exp()
        return torch.where(place > places[-1], beyond, within)


def _distance(log_height: Tensor) -> Tensor:
    """From a lone dent that would give this height, in bandwidths. A grid's peak may overshoot."""
    return (2 * (1 - log_height)).clamp_min(0).sqrt()


def _log_height_without(storage: Storage, rows: Tensor, own: Tensor) -> Tensor:
    """The log height at learned rows, less their `own` dents.

    Where too little is left to trust, the nearest other witness stands for the nearest row.
    """
    space = storage.space
    left = storage.log_height(rows).exp() - storage.own_height(rows, own)
    least = own.clamp_min(1e-290) * storage.precision
    log_height = left.maximum(least).log() - (1 - own).clamp_min(0.5).log()
    lost = left <= least
    if lost.any() and len(places := space.embed(rows).unique(dim=0)) > 1:
        lonely = space.embed(rows[lost])
        other = places[backend(rows).neighbours(places, lonely, 2)[:, 1]]
        beyond = (lonely - other).square().sum(1) / 2 + math.log(storage.precision)
        closer = own.sum().clamp_max(1) ** (2 / space.dim)  # as only some rows are witnesses
        log_height[lost] -= closer * beyond.clamp_min(0)
    elif lost.all():  # one place, which is then all that is familiar
        log_height.zero_()
    return log_height

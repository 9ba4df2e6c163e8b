"""How far a row lies from the dents around it, for their own spacing.

In many dimensions the density is all but the distance to the nearest dent. Three things tell more:
the distance to the flat that the neighbours span, since a blend of known rows is familiar; how far
apart those neighbours are, since sparse regions are sparse for familiar rows too; and the distance
from the middle of the data, since features vary more where they are strong.
"""

import math

import torch
from torch import Tensor

from ..draws import GOLDEN, evenly
from ..kernels import backend, reference
from ..kernels.fields import BANDWIDTH, Dents
from .merging import CHOSEN

_NEIGHBOURS = 32
_RIDGE = 0.05  # of each neighbour's squared distance, which keeps far ones from spanning the flat
_FADED = 2.0**-7  # of a usual row's weight; a lighter dent is forgotten
_COPY = 1e-13  # of a projection of two dents, within which they are one
_INNER = 0.7  # of the usual squared radius; nearer the middle, features get no more credit
_AT_ONCE = 512  # rows


class Neighbourhood:
    """`noise` is one over the effective number of rows."""

    def __init__(self, dents: Dents, noise: float) -> None:
        self.follow(dents, noise)
        some = dents.table[evenly(dents.table[:, -2], 1024), :-2]
        self._middle = some.sort(0).values[len(some) // 100 : -len(some) // 100].mean(0)
        self._least_radius = _INNER * self._radius(some).median()

    def follow(self, dents: Dents, noise: float) -> None:
        """Take the dents as they now are. Faded ones and copies are no one's neighbours."""
        self._dents = dents
        centre, weight = dents.table[:, :-2], dents.table[:, -2] * dents.gain
        faded = weight < (_FADED * noise * torch.ones_like(weight[0])).minimum(weight.max())
        axes = torch.arange(centre.shape[1], device=centre.device).double()
        key = centre @ ((axes.square() * GOLDEN % 1 + 0.5) / dents.frame[BANDWIDTH])
        key, order = key.masked_fill_(faded, math.nan).sort(stable=True)
        copy = key.diff() <= _COPY * key[1:].abs()
        self._barred = faded.index_put((order[1:],), copy | faded[order[1:]])
        self._count = min(int((~self._barred).sum()), _NEIGHBOURS + 1)

    def _radius(self, x: Tensor) -> Tensor:
        return ((x - self._middle) / self._dents.frame[BANDWIDTH]).square().sum(1)

    def strangeness(self, x: Tensor, own: Tensor | None = None) -> Tensor:
        """At float64 rows. With `own`, their shares of the mass, as if they were not learned."""
        parts = zip(x.split(_AT_ONCE), (x if own is None else own).split(_AT_ONCE), strict=True)
        return torch.cat([self._of(rows, None if own is None else share) for rows, share in parts])

    def _of(self, x: Tensor, own: Tensor | None) -> Tensor:
        near = backend(x).nearest(self._dents, x, self._count, self._barred)
        products, between = self._products(x, near)
        squared, order = products.diagonal(dim1=1, dim2=2).sort(1)
        if self._count == 1:
            return squared[:, 0].sqrt()
        # One neighbour more than is needed was found, in case the first is the row itself.
        itself = squared[:, :1] <= (-1 if own is None else 1e-6 * squared[:, 1:2])
        order = torch.where(itself, order[:, 1:], order[:, :-1])
        products, between = (_among(each, order) for each in (products, between))
        if own is not None:  # without the row, a merged dent's centre lies further from it
            dent = self._dents.table[near.gather(1, order[:, :1])[:, 0]]
            part = (own / (dent[:, -2] * self._dents.gain)).clamp_max(0.5)
            merged = (dent[:, -1] > 0) & ~itself[:, 0]
            stretch = torch.where(merged, (1 - part) ** -CHOSEN, 1)[:, None]
            products[:, 0] *= stretch
            products[:, :, 0] *= stretch
        squared = products.diagonal(dim1=1, dim2=2)
        nearest = squared.amin(1)
        between.diagonal(dim1=1, dim2=2).fill_(math.inf)
        spacing = between.amin(2).mean(1).nan_to_num(posinf=x.shape[1]).clamp_min(1e-12)
        squared += _RIDGE * squared + 1e-6 * squared.mean(1, keepdim=True) + 1e-300
        blend = torch.linalg.solve_ex(products, torch.ones_like(squared)).result
        flat = blend.sum(1).reciprocal().clamp_min(0)
        radius = self._radius(x.clamp(-1e100, 1e100)).maximum(self._least_radius) + 1
        return (nearest * flat / radius.clamp_max(1e30 * x.shape[1]) / spacing.sqrt()).sqrt()

    def _products(self, x: Tensor, near: Tensor) -> tuple[Tensor, Tensor]:
        """Of the offsets from each row to its neighbours; and the squared distances among those."""
        table, bandwidth = self._dents.table, self._dents.frame[BANDWIDTH]
        step = reference.rows_at_once(4 * near.shape[1] * x.shape[1], x)
        grams = []
        for rows, which in zip(x.split(step), near.split(step), strict=True):
            # From the first neighbour, whose place the row then takes, so nothing large cancels.
            z = table.index_select(0, which.flatten()).view(*which.shape, -1)[..., :-2]
            first = z[:, :1].clone()
            z[:, 0] = rows
            z = z.sub_(first).div_(bandwidth).float().clamp_(-1e15, 1e15)
            grams.append(torch.bmm(z, z.mT, out=z.new_empty(*which.shape, which.shape[1])))
        gram = torch.cat(grams).double()
        length, along = gram[:, :1, :1].clone(), gram[:, :1].clone()
        gram[:, 0] = gram[:, :, 0] = along[:, :, 0] = 0
        own = gram.diagonal(dim1=1, dim2=2)
        products = gram - along - along.mT + length
        products.diagonal(dim1=1, dim2=2).clamp_min_(0)
        return products, own[:, None] + own[:, :, None] - 2 * gram


def _among(matrix: Tensor, order: Tensor) -> Tensor:
    flat = order[:, :, None] * matrix.shape[2] + order[:, None]
    return matrix.flatten(1).gather(1, flat.flatten(1)).view_as(flat)

"""A foam's minima, their basins and their hierarchy, found by particles on any storage."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..checks import as_int, non_negative
from ..kernels import backend
from ..storage import CellSeeds, Seeds, Storage
from .labels import label_rows
from .saddles import Basins, MergeTree, merge_tree

_ALONE = 1e-3  # a minimum stands alone if its saddle has less than this part of its depth
_SAME_PLACE = 0.02  # bandwidths; particles that rest this close have found one minimum
# Dividing a seed's cell between basins, for their shares.
_WORTH_DIVIDING = 1e-5  # of the mass
_MOST_DIVIDED = 1024  # seeds
_PIECES = 64  # of each; a quarter as many where the seeds are many


class Attractors(NamedTuple):
    """Learned patterns, deepest first."""

    position: Tensor  #: `(K, dim)`
    depth: Tensor  #: −V there
    share: Tensor  #: the basin's part of the mass
    barrier: Tensor  #: the climb to a deeper basin; for the deepest, to V = 0
    parent: Tensor  #: the index of that basin, or −1
    log_depth: Tensor  #: finite where, in many dimensions, the depth underflows


class Landscape:
    """Valid until the storage changes. `noise` is one over the effective number of rows.

    A particle rolls from every seed, and each distinct resting place is a *minimum*. Those that
    pass the chosen test are the attractors, and each of the others joins one or is dropped.
    With `most`, a limit on the seeds, it is a rough one that serves to count large basins.
    """

    def __init__(self, storage: Storage, noise: float, most: int | None = None) -> None:
        self._storage = storage
        self._rough = most is not None
        self.space = storage.space
        self.noise = noise
        self.minima = storage.space.frame[:0]
        self.log_height = self.minima[:, 0]
        if storage.total and len((seeds := storage.seeds(most)).weight):
            ends = storage.descend(seeds.position)[0]
            first, basin = _distinct(self.space.embed(ends))
            log_height = self.log_height_at(ends[first])
            self.log_height, order = log_height.sort(descending=True, stable=True)
            self.minima = ends[first[order]]
            self.seeds: Seeds = seeds
            self._basin = order.argsort()[basin]

    @cached_property
    def tree(self) -> MergeTree:
        basins = Basins(self.minima, self.log_height, self.seeds, self._basin)
        return merge_tree(self._storage, basins, self._rough)

    @cached_property
    def prominence(self) -> np.ndarray:
        """Each barrier as a part of its minimum's depth."""
        return -np.expm1(self.tree.log_height - self.log_height.cpu().numpy())

    @cached_property
    def z_score(self) -> np.ndarray:
        """Each barrier in standard errors.

        The dents' squares give the variance of the depth at the minimum and at the saddle. Taking
        the two as independent errs towards caution where they are close. One row's dent is
        discounted, as a minimum forms wherever a row happens to lie.
        """
        height = self.log_height.exp().cpu().numpy()
        part = self.prominence
        overlap = self._storage.overlap(self.minima).cpu().numpy()
        variance = (overlap * (2 - part) - height * part**2) * self.noise
        beyond_one_row = np.maximum(part * height - overlap * self.noise, 0)
        return beyond_one_row / np.sqrt(height * np.maximum(variance, 1e-12 * self.noise))

    def significant(self, significance: float) -> np.ndarray:
        """Which minima pass, allowing for how many were tested (Benjamini and Hochberg).

        If all of them are real, each needs `significance` standard errors. The fewer that pass,
        the more they need, up to Bonferroni's bound for a single one.
        """
        tested = self.prominence > self._storage.least_persistence
        if not significance:
            return tested
        from scipy.special import log_ndtr

        chance = log_ndtr(-self.z_score)
        ranked = np.sort(chance[tested])
        allowed = log_ndtr(-significance) + np.log(np.arange(1, len(ranked) + 1) / len(ranked))
        return tested & (chance <= ranked[ranked <= allowed].max(initial=-math.inf))

    def cut(self, significance: float, count: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The minima that are attractors, and each minimum's attractor or −1."""
        significance = non_negative(significance, "significance")
        count = None if count is None else as_int(count, "count", 1)
        if not len(self.minima):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        passed = self.significant(significance)
        kept = passed.copy()
        dropped = ~passed & (self.prominence > 1 - _ALONE)
        if count is not None:
            barrier = self.log_height.exp().cpu().numpy() * self.prominence
            ranked = np.argsort(-barrier, kind="stable")
            kept[ranked[kept[ranked]][count:]] = False
        owner = follow(self.tree.neighbour, kept, dropped)
        # Past the count, a significant minimum is never noise, even if its way leads through some.
        if count is not None and significance and kept.any():
            lost = (owner < 0) & passed
            owner = np.where(lost, follow(self.tree.neighbour, kept, np.zeros_like(kept)), owner)
        return np.flatnonzero(kept), owner

    def attractors(self, significance: float, count: int | None, dtype: torch.dtype) -> Attractors:
        kept, owner = self.cut(significance, count)
        share: np.ndarray = np.zeros(0)
        barrier = share
        parent = np.zeros(len(kept), np.int64)
        if len(kept):
            share = np.bincount(owner + 1, self.shares, len(kept) + 1)[1:]
            barrier = self.prominence[kept]
            mask = np.isin(np.arange(len(owner)), kept)
            beyond = np.append(follow(self.tree.neighbour, mask, np.zeros_like(mask)), -1)
            first = beyond[self.tree.neighbour[kept]]
            parent = first.copy()
            while (shallower := parent > np.arange(len(kept))).any():
                parent[shallower] = first[parent[shallower]]
        index, parents = (
            torch.from_numpy(each).to(self.log_height.device) for each in (kept, parent)
        )
        log_depth = self.log_height[index] + self._storage.space.log_peak
        depth = log_depth.exp()
        return Attractors(
            self.minima[index].to(dtype),
            depth.to(dtype),
            depth.new_tensor(share).to(dtype),
            (depth * depth.new_tensor(barrier)).to(dtype),
            parents,
            log_depth.to(dtype),
        )

    @cached_property
    def shares(self) -> np.ndarray:
        """Each minimum's part of the mass. Heavy seeds that a ridge runs through are divided."""
        seeds, basin = self.seeds, self._basin
        weight = seeds.weight
        divided = seeds.edges[:, basin[seeds.edges[0]] != basin[seeds.edges[1]]].unique()
        divided = divided[weight[divided] > _WORTH_DIVIDING]
        if isinstance(seeds, CellSeeds) and len(divided):
            divided = divided[weight[divided].topk(min(len(divided), _MOST_DIVIDED)).indices]
            pieces = _PIECES // 4 if len(divided) > _MOST_DIVIDED // 8 else _PIECES
            with torch.device("cpu"):
                spots = torch.quasirandom.SobolEngine(self.space.dim).draw(
                    pieces, dtype=weight.dtype
                )
            spots = (spots.to(weight.device) + (0.5 / pieces - 0.5)) * seeds.cell
            spots = (seeds.position[divided, None] + spots).flatten(0, 1)
            log_heights = self.log_height_at(spots).clamp_min(-1e3).view(-1, pieces)
            parts = log_heights.softmax(1) * weight[divided, None]
            weight = torch.cat([weight.index_fill(0, divided, 0), parts.flatten()])
            basin = torch.cat([basin, self.minimum_of(spots)])
        return np.bincount(basin.cpu().numpy(), weight.cpu().numpy(), len(self.minima))

    def log_height_at(self, x: Tensor) -> Tensor:
        """The log height at float64 rows; −inf on flat ground."""
        return self._storage.log_height_and_score(x)[0]

    def minimum_of(self, x: Tensor) -> Tensor:
        """The minimum in which a particle from each row comes to rest."""
        ends = self.space.embed(self._storage.descend(x.double())[0])
        return backend(x).neighbours(self.space.embed(self.minima), ends, 1)[:, 0]

    def classify(self, x: Tensor, significance: float, count: int | None) -> Tensor:
        owner = self.cut(significance, count)[1]
        box = backend(x).extent(x) if len(x) else None
        self._storage.space.check(x, box)
        if not box or len(set(owner.tolist())) < 2:
            return torch.full((len(x),), owner[0] if len(owner) else -1, device=x.device)
        owners = torch.from_numpy(owner).to(x.device)
        return label_rows(lambda rows: owners[self.minimum_of(rows)], x, self._storage.space, box)


def _distinct(places: Tensor) -> tuple[Tensor, Tensor]:
    """One row from each group that lies in one small box, and each row's group.

    A group that the rounding splits is joined again later, as there is no barrier within it.
    """
    bits = (places / _SAME_PLACE + 1 / math.pi).floor().add(0.0).view(torch.int64)
    mixers = np.random.default_rng(0).integers(0, 2**62, places.shape[1]) * 2 + 1
    keys = ((bits ^ (bits >> 32)) * torch.from_numpy(mixers).to(bits.device)).sum(1)
    keys, group = keys.unique(return_inverse=True)
    rows = torch.arange(len(places), device=places.device)
    return torch.zeros_like(keys).scatter_reduce_(0, group, rows, "amax"), group


def follow(neighbour: np.ndarray, kept: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    """Go from saddle to saddle until a kept minimum, and give its rank among those; or else −1."""
    step = np.append(np.where(kept, np.arange(len(kept)), np.where(dropped, -1, neighbour)), -1)
    while not np.array_equal(further := step[step], step):
        step = further
    return np.append(np.cumsum(kept) - 1, -1)[step[:-1]]

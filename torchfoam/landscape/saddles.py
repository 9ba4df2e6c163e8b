"""The saddles between basins, and the tree in which basins merge over them.

A greater log height is a deeper place in the foam, and so an easier saddle.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..kernels import backend
from ..storage import CellSeeds, Seeds, Storage
from .string import saddle_heights

_APART = 10.0  # bandwidths, beyond which nothing is measured along a crossing
_REGION = 1.5  # bandwidths; between sparse seeds, each region of this size keeps a crossing
_FEW = 100  # crossings that are all worth measuring
# Differences of log height.
_NEGLIGIBLE = 7.0  # a saddle this far under both its minima is only guessed
_ROUGHLY_NEGLIGIBLE = 3.0
_FLAT = 12.0  # how far under its minima a saddle on flat ground is put
_MISJUDGED = 0.25  # by how much a guess may be too low


class Basins(NamedTuple):
    minima: Tensor  #: deepest first
    log_height: Tensor  #: at each
    seeds: Seeds
    of_seed: Tensor  #: the minimum to which each seed descended


class MergeTree(NamedTuple):
    """For each minimum, the saddle by which it first reaches deeper ground."""

    log_height: np.ndarray  #: of the saddle; −inf for the deepest minimum
    neighbour: np.ndarray  #: the basin on its other side; −1 for the deepest


class _Crossings(NamedTuple):
    """Segments that lead from one basin to another."""

    pairs: Tensor  #: `(2, n)` basins
    start: Tensor
    step: Tensor  #: to the other end, in bandwidths
    guess: Tensor  #: the log height at the middle


def merge_tree(storage: Storage, basins: Basins, rough: bool) -> MergeTree:
    """The tree of the basins. If `rough`, more of the saddles are guessed."""
    size = len(basins.minima)
    if size < 2:
        return MergeTree(np.full(size, -math.inf), np.full(size, -1))
    pairs, start, step, guess = _crossings(storage, basins)
    ceiling = basins.log_height[pairs].amin(0).cpu().numpy()
    best = np.minimum(guess.cpu().numpy(), ceiling)
    settled = best < ceiling - (_ROUGHLY_NEGLIGIBLE if rough else _NEGLIGIBLE)
    settled |= (step.norm(dim=1) > _APART).cpu().numpy()
    ends = pairs.tolist()

    def settle(due: np.ndarray) -> None:
        if len(due := due[~settled[due]]):
            which = torch.from_numpy(due).to(start.device)
            minima = basins.minima[pairs.T[which]]
            found = saddle_heights(storage, start[which], step[which], minima).cpu().numpy()
            found = np.where(found > -math.inf, found, ceiling[due] - _FLAT)
            best[due] = np.minimum(found, ceiling[due])
            settled[due] = True

    # Measuring a saddle is dear. Among many, measure those of the guessed tree, and then only those
    # that would change the tree if they were somewhat better than guessed.
    if (~settled).sum() > _FEW:
        settle(_join(ends, best, np.ones_like(settled), size)[1])
        hoped = np.minimum(best + _MISJUDGED * ~settled, ceiling)
        settle(_join(ends, hoped, settled, size)[1])
    else:
        settle(np.arange(len(best)))
    return _join(ends, best, settled, size)[0]


def _crossings(storage: Storage, basins: Basins) -> _Crossings:
    space = storage.space
    minima, log_height, seeds, basin = basins
    edges = seeds.edges[:, basin[seeds.edges[0]] != basin[seeds.edges[1]]]
    links = _links(space.embed(minima))
    pairs = torch.cat([basin[edges], links], 1)
    start = torch.cat([seeds.position[edges[0]], minima[links[0]]])
    step = space.offset(start, torch.cat([seeds.position[edges[1]], minima[links[1]]]))
    length = step.norm(dim=1)
    # Far apart, two basins meet as two lone dents would.
    guess = log_height[pairs].mean(0) - length.square() / 8
    near = (length <= _APART).nonzero()[:, 0]
    middle = storage.log_height_and_score(start[near] + step[near] * (space.bandwidth / 2))[0]
    flat = guess[near].minimum(log_height[pairs].amin(0)[near] - _FLAT)
    guess[near] = torch.where(middle.isinf(), flat, middle)
    # Of the many edges between two basins, keep the best: in each region, if seeds are sparse.
    key = pairs.amin(0) * len(minima) + pairs.amax(0)
    key[edges.shape[1] :] += len(minima) ** 2
    if not isinstance(seeds, CellSeeds) and space.dim <= 3:
        region = ((start / space.bandwidth + step / 2) / _REGION).floor() % 4
        key = (
            key * 4**3
            + (region @ 4 ** torch.arange(space.dim, device=region.device).to(region)).long()
        )
    order = guess.argsort(descending=True, stable=True)
    key, again = key[order].sort(stable=True)
    best = order[again][key.diff(prepend=key[:1] - 1) != 0]
    return _Crossings(pairs[:, best], start[best], step[best], guess[best])


def _links(places: Tensor) -> Tensor:
    """Pairs of near minima, among the deepest few and among ever more, that connect them all."""
    kernels, links, done, size = backend(places), [], 0, 12
    while done < len(places):
        deepest = places[:size]
        own = torch.arange(len(deepest), device=places.device)[:, None]
        near = kernels.neighbours(deepest, deepest, min(len(deepest), 5 if done else size))
        links.append(torch.stack([own.expand_as(near), near]).flatten(1))
        if done:
            deeper = kernels.neighbours(places[:done], deepest[done:], 1)
            links.append(torch.stack([own[done:], deeper]).flatten(1))
        done, size = size, 8 * size
    low, high = torch.cat(links, 1).aminmax(dim=0)
    keys = (low * len(places) + high)[low != high].unique()
    return torch.stack([keys // len(places), keys % len(places)])


def _join(
    ends: list[list[int]], log_heights: np.ndarray, usable: np.ndarray, count: int
) -> tuple[MergeTree, np.ndarray]:
    """Kruskal's algorithm over the usable saddles. Also gives all those that it had a use for."""
    root = list(range(count))
    wanted = []
    apart = count - 1
    tree = MergeTree(np.full(count, -math.inf), np.full(count, -1))

    def find(basin: int) -> int:
        while root[basin] != basin:
            root[basin] = root[root[basin]]
            basin = root[basin]
        return basin

    for edge in np.argsort(-log_heights, kind="stable").tolist():
        a, b = ends[0][edge], ends[1][edge]
        deep, shallow = find(a), find(b)
        if deep == shallow:
            continue
        wanted.append(edge)
        if usable[edge]:
            if deep > shallow:
                deep, shallow, a = shallow, deep, b
            root[shallow] = deep
            tree.log_height[shallow] = log_heights[edge]
            tree.neighbour[shallow] = a
            if not (apart := apart - 1):
                break
    return tree, np.array(wanted, np.int64)

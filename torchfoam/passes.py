"""The passes between basins, and the tree in which a flooding landscape joins them.

Levels are log heights: a higher level is a deeper place in the foam, and an easier pass.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .kernels import backend
from .storage import Probes, Storage

_APART = 10.0  # bandwidths, beyond which nothing is measured along a crossing
_BEADS = 13


class Tree(NamedTuple):
    """For each minimum, the pass by which it first reaches deeper ground."""

    level: np.ndarray  #: of the pass; −inf for the deepest minimum
    across: np.ndarray  #: the basin on its other side; −1 for the deepest


def flood(storage: Storage, minima: Tensor, level: Tensor, probes: Probes, basin: Tensor) -> Tree:
    """The tree of `minima`, deepest first, given the basin into which each probe rolled."""
    if len(minima) < 2:
        return Tree(np.full(len(minima), -math.inf), np.full(len(minima), -1))
    pairs, start, step, guess = _crossings(storage, minima, level, probes, basin)
    ceiling = level[pairs].amin(0)
    guess = guess.minimum(ceiling)
    settled = ((guess < ceiling - 9) | (step.norm(dim=1) > _APART)).cpu().numpy()
    best, limit, ends = guess.cpu().numpy(), ceiling.cpu().numpy(), pairs.T.tolist()
    # Measuring a pass is dear. Measure only those that would be in the tree if they were a little
    # better than guessed, and then those that the results bring into it.
    for _ in range(3):
        if (~settled).sum() > 200:
            due = np.array(_join(ends, best + 0.3 * ~settled, len(minima))[1])
            due = due[~settled[due]]
        else:
            due = np.flatnonzero(~settled)
        if not len(due):
            break
        which = torch.from_numpy(due).to(minima.device)
        found = _measure(storage, start[which], step[which]).cpu().numpy()
        best[due] = np.where(found > -math.inf, np.minimum(found, limit[due]), limit[due] - 12)
        settled[due] = True
    return _join(ends, np.where(settled, best, -math.inf), len(minima))[0]


def _crossings(
    storage: Storage, minima: Tensor, level: Tensor, probes: Probes, basin: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Segments from one basin to another: the basins, start, step in bandwidths and mid level."""
    space = storage.space
    edges = probes.edges[:, basin[probes.edges[0]] != basin[probes.edges[1]]]
    links = _links(space.embed(minima))
    pairs = torch.cat([basin[edges], links], 1)
    start = torch.cat([probes.position[edges[0]], minima[links[0]]])
    step = space.offset(start, torch.cat([probes.position[edges[1]], minima[links[1]]]))
    length = step.norm(dim=1)
    # Far apart, two basins meet as two lone dents would.
    guess = level[pairs].mean(0) - length.square() / 8
    near = (length <= _APART).nonzero()[:, 0]
    middle = storage.climb(start[near] + step[near] * (space.bandwidth / 2))[0]
    guess[near] = torch.where(middle.isinf(), guess[near].minimum(level[pairs].amin(0)[near] - 12), middle)
    # Of the many edges between the probes of two basins, one is enough.
    key = pairs.amin(0) * len(minima) + pairs.amax(0)
    key[edges.shape[1] :] += len(minima) ** 2
    order = guess.argsort(descending=True, stable=True)
    key, again = key[order].sort(stable=True)
    best = order[again][key.diff(prepend=key[:1] - 1) != 0]
    return pairs[:, best], start[best], step[best], guess[best]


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
    pairs = torch.cat(links, 1)
    return pairs[:, pairs[0] != pairs[1]]


def _measure(storage: Storage, start: Tensor, step: Tensor) -> Tensor:
    """The level of the pass near each segment, by the string method.

    A string of beads slides downhill and is respaced after each move, so it settles over the pass.
    """
    bandwidth, dim = storage.space.bandwidth, start.shape[1]
    even = torch.linspace(0, 1, _BEADS, dtype=start.dtype, device=start.device)

    def climb(beads: Tensor) -> tuple[Tensor, Tensor]:
        level, score = storage.climb(torch.addcmul(start[:, None], beads, bandwidth).view(-1, dim))
        return level.view(-1, _BEADS), score.view_as(beads)

    def between(beads: Tensor, first: Tensor, fraction: Tensor) -> Tensor:
        index = first[:, :, None].expand(-1, -1, dim)
        return beads.gather(1, index).lerp(beads.gather(1, index + 1), fraction[:, :, None])

    beads = even[:, None] * step[:, None]
    for _ in range(6):
        score = climb(beads)[1]
        beads = beads + score / score.norm(dim=2, keepdim=True).clamp_min(1)
        lengths = beads.diff(dim=1).norm(dim=2) + 1e-300
        along = lengths.cumsum(1)
        wanted = even * along[:, -1:]
        first = torch.searchsorted(along, wanted).clamp_max(_BEADS - 2)
        beads = between(beads, first, 1 + ((wanted - along.gather(1, first)) / lengths.gather(1, first)).clamp(-1, 0))
    for _ in range(2):  # close in on the worst bead
        worst = climb(beads)[0].argmin(1, keepdim=True).clamp(1, _BEADS - 2)
        at = worst - 1 + 2 * even
        first = at.long().clamp_max(_BEADS - 2)
        beads = between(beads, first, at - first)
    return climb(beads)[0].amin(1)


def _join(ends: list[list[int]], levels: np.ndarray, count: int) -> tuple[Tree, list[int]]:
    """Kruskal's algorithm, easiest pass first. Also returns the passes that it used."""
    root, used = list(range(count)), []
    tree = Tree(np.full(count, -math.inf), np.full(count, -1))

    def find(basin: int) -> int:
        while root[basin] != basin:
            root[basin] = root[root[basin]]
            basin = root[basin]
        return basin

    for edge in np.argsort(-levels, kind="stable").tolist():
        a, b = ends[edge]
        deep, shallow = find(a), find(b)
        if deep != shallow:
            if deep > shallow:
                deep, shallow, a = shallow, deep, b
            root[shallow], tree.level[shallow], tree.across[shallow] = deep, levels[edge], a
            used.append(edge)
            if len(used) == count - 1:
                break
    return tree, used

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


def flood(
    storage: Storage, minima: Tensor, level: Tensor, probes: Probes, basin: Tensor, rough: bool
) -> Tree:
    """The tree of `minima`, deepest first, given the basin into which each probe rolled.

    A pass that is negligible beside the depths is only guessed; if `rough`, one under 5% of them.
    """
    if len(minima) < 2:
        return Tree(np.full(len(minima), -math.inf), np.full(len(minima), -1))
    pairs, start, step, guess = _crossings(storage, minima, level, probes, basin)
    ceiling = level[pairs].amin(0)
    guess = guess.minimum(ceiling)
    settled = ((guess < ceiling - (3 if rough else 7)) | (step.norm(dim=1) > _APART)).cpu().numpy()
    best, limit, ends = guess.cpu().numpy(), ceiling.cpu().numpy(), pairs.T.tolist()

    def settle(due: np.ndarray) -> None:
        if len(due := due[~settled[due]]):
            which = torch.from_numpy(due).to(minima.device)
            found = (
                _measure(storage, start[which], step[which], minima[pairs.T[which]]).cpu().numpy()
            )
            best[due] = np.where(found > -math.inf, np.minimum(found, limit[due]), limit[due] - 12)
            settled[due] = True

    # Measuring a pass is dear. Among many, measure those of the guessed tree, and then only those
    # that would change the tree if they were somewhat better than guessed.
    if (~settled).sum() > 100:
        settle(_join(ends, best, np.ones_like(settled), len(minima))[1])
        settle(_join(ends, np.minimum(best + 0.25 * ~settled, limit), settled, len(minima))[1])
    else:
        settle(np.arange(len(best)))
    return _join(ends, best, settled, len(minima))[0]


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
    guess[near] = torch.where(
        middle.isinf(), guess[near].minimum(level[pairs].amin(0)[near] - 12), middle
    )
    # Of the many edges between two basins, keep the best: in each region, if probes are sparse.
    key = pairs.amin(0) * len(minima) + pairs.amax(0)
    key[edges.shape[1] :] += len(minima) ** 2
    if probes.cell is None and space.dim <= 3:
        region = ((start / space.bandwidth + step / 2) / 1.5).floor() % 4
        key = key * 64 + (region @ 4 ** torch.arange(space.dim).to(region)).long()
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
    low, high = torch.cat(links, 1).aminmax(dim=0)
    keys = (low * len(places) + high)[low != high].unique()
    return torch.stack([keys // len(places), keys % len(places)])


def _measure(storage: Storage, start: Tensor, step: Tensor, minima: Tensor) -> Tensor:
    """The level of the pass near each segment between a pair of minima, by the string method.

    A string of beads slides downhill and is respaced after each move, so it settles over the pass.
    """
    bandwidth, dim = storage.space.bandwidth, start.shape[1]
    even = torch.linspace(0, 1, _BEADS, dtype=start.dtype, device=start.device)

    def climb(beads: Tensor) -> tuple[Tensor, Tensor]:
        level, score = storage.climb(torch.addcmul(start[:, None], beads, bandwidth).view(-1, dim))
        return level.view(beads.shape[:2]), score.view_as(beads)

    def pick(beads: Tensor, at: Tensor) -> Tensor:
        """The places at fractional bead numbers."""
        first = at.long().clamp(0, beads.shape[1] - 2)[:, :, None].expand(-1, -1, dim)
        return beads.gather(1, first).lerp(beads.gather(1, first + 1), at[:, :, None] - first)

    beads = straight = even[:, None] * step[:, None]
    for _ in range(8):
        move = 1.6 * climb(beads)[1]  # any stretch under 2 is stable
        beads = beads + move / (2 * move.norm(dim=2, keepdim=True)).clamp_min(1)
        lengths = beads.diff(dim=1).norm(dim=2) + 1e-300
        along = lengths.cumsum(1)
        wanted = even * along[:, -1:]
        link = torch.searchsorted(along, wanted).clamp_max(_BEADS - 2)
        short = (along.gather(1, link) - wanted) / lengths.gather(1, link)
        beads = pick(beads, link + 1 - short.clamp(0, 1))
    # If an end has slipped over the ridge, the string says nothing. The segment is still a way.
    ends = storage.roll(torch.addcmul(start[:, None], beads[:, [0, -1]], bandwidth).view(-1, dim))[
        0
    ]
    astray = storage.space.offset(ends.view_as(minima), minima).norm(dim=2).amax(1) > 0.1
    beads = torch.where(astray[:, None, None], straight, beads)
    at = torch.arange(3 * _BEADS - 2).to(even).expand(len(beads), -1) / 3
    for _ in range(2):  # look closer, and then around the worst place
        beads = pick(beads, at)
        level = climb(beads)[0]
        at = level.argmin(1, keepdim=True).clamp(1, level.shape[1] - 2) - 1 + 2 * even
    return level.amin(1)


def _join(
    ends: list[list[int]], levels: np.ndarray, usable: np.ndarray, count: int
) -> tuple[Tree, np.ndarray]:
    """Kruskal's algorithm over the usable passes. Also gives all those that it had a use for."""
    root, wanted, apart = list(range(count)), [], count - 1
    tree = Tree(np.full(count, -math.inf), np.full(count, -1))

    def find(basin: int) -> int:
        while root[basin] != basin:
            root[basin] = root[root[basin]]
            basin = root[basin]
        return basin

    for edge in np.argsort(-levels, kind="stable").tolist():
        a, b = ends[edge]
        deep, shallow = find(a), find(b)
        if deep == shallow:
            continue
        wanted.append(edge)
        if usable[edge]:
            if deep > shallow:
                deep, shallow, a = shallow, deep, b
            root[shallow], tree.level[shallow], tree.across[shallow] = deep, levels[edge], a
            if not (apart := apart - 1):
                break
    return tree, np.array(wanted, np.int64)

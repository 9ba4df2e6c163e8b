"""From small basins to patterns, and the tree in which those would go on merging."""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from .barriers import Basins, Borders
from .graph import Graph

CLEAR = 50.0  #: the z-score of patterns that do not touch, and the most that any is given
_DWARFED = 6.0  # times its size; a basin need not wait its turn to join so large a one
_SEARCH = 0.25  # standard errors; the first step by which the bar falls to reach a count


class Bars(NamedTuple):
    """The z-scores that barriers must reach."""

    first: float  #: for rows that hang together to be more than one pattern
    further: float  #: once that is known, when more of them are likely


_RISING, _CHANCES = 1.15, 0.78  # a bar at 1,000 rows, and its rise per e-fold of them
_LEVEL = (
    1.95  # the first bar is never below this, and the further one never above; a line has no less
)
_CLUMPING = 2.3  # by how much an embedding overstates barriers


def bars_for(rows: int, dim: int, embedded: bool) -> Bars:
    rising = _RISING + _CHANCES * math.log(rows / 1000)
    if embedded:
        return Bars(rising + _CLUMPING, rising + _CLUMPING)
    return Bars(max(rising, _LEVEL), min(rising, _LEVEL) if dim > 1 else _LEVEL)


def merged(graph: Graph, significance: float) -> tuple[np.ndarray, np.ndarray]:
    """Each place's pattern; and between each two patterns the z-score, or infinity.

    In each round the basins that hold each other best merge, unless they are significantly parted.
    """
    basins, borders = Basins(graph), Borders.of(graph)
    own = names = np.arange(len(basins.rows))
    z_score = np.zeros(0)
    while borders.pair.size:
        z_score, hold = basins.judge(borders)
        open_ = np.flatnonzero(~(z_score >= significance))
        if not len(open_):
            break
        pair = borders.pair[:, open_]
        flipped = basins.rows[pair[0]] >= basins.rows[pair[1]]
        small, large = np.where(flipped, pair[::-1], pair)
        rank = hold[open_].argsort().argsort()
        best = np.full(len(own), -1)
        np.maximum.at(best, pair.ravel(), np.tile(rank, 2))
        dwarfed = _DWARFED * basins.rows[small] < basins.rows[large]
        going = np.flatnonzero((best[small] == rank) & ((best[large] == rank) | dwarfed))
        leaves = np.zeros(len(own), bool)
        leaves[small[going]] = True
        going = going[~leaves[large[going]]]
        basins.join(large[going], small[going], borders.sums[0, open_[going]])
        step = own.copy()
        step[small[going]] = large[going]
        names, borders = step[names], borders.renamed(step)
    numbers = np.cumsum(names == own) - 1
    between = np.full((numbers[-1] + 1,) * 2, np.inf)
    if borders.pair.size:
        one, other = numbers[borders.pair]
        between[one, other] = between[other, one] = z_score
    return numbers[names][graph.basin], between


def at_least(count: int, graph: Graph, bar: float) -> tuple[np.ndarray, np.ndarray]:
    """`merged`, with the bar lowered until there are `count` patterns, if there can be."""
    step = _SEARCH
    while len((found := merged(graph, bar))[1]) < count and bar > -CLEAR:
        bar -= step
        step *= 1.5
    return found


def at_most(
    count: int, labels: np.ndarray, between: np.ndarray, near: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Patterns that have `near` rows in each other merge, until only `count` are left.

    Those go first that have the most such edges for their sizes. By their barriers alone, large
    patterns would chain into one while small ones were left.
    """
    if len(between) <= count:
        return labels, between
    ends = np.stack([np.arange(len(near)).repeat(near.shape[1]), near.ravel()])
    borders = Borders(ends, np.ones((1, near.size))).renamed(labels)
    sizes, names = np.bincount(labels), np.arange(len(between))
    for _ in range(len(between) - count):
        if not borders.pair.size:
            break
        one, other = borders.pair[:, (borders.sums[0] / sizes[borders.pair].prod(0)).argmax()]
        sizes[one] += sizes[other]
        names[names == other] = one
        borders = borders.renamed(names)
    names = np.unique(names, return_inverse=True)[1]
    lowest = np.full((names.max() + 1,) * 2, np.inf)
    np.minimum.at(lowest, (names[:, None], names), between)
    np.fill_diagonal(lowest, np.inf)
    return names[labels], lowest


def unless_sure(
    labels: np.ndarray, between: np.ndarray, touching: np.ndarray, sure: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Patterns that hang together by `touching` become one, unless one of them is `sure`."""
    island = connected_components(touching, directed=False)[1]
    parted = np.bincount(island, sure) > 0
    leader = np.where(parted[island], np.arange(len(island)), len(island) + island)
    _, kept, names = np.unique(leader, return_index=True, return_inverse=True)
    return names[labels], between[np.ix_(kept, kept)]


def spanning_tree(between: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pattern's lowest way towards the first: the pattern it leads to, and its height.

    Between patterns that do not touch, the height is `CLEAR` plus the distance.
    """
    height = np.where(between < CLEAR, between, CLEAR + cdist(centres, centres))
    way, lowest = np.zeros(len(height), np.int64), height[0].copy()
    way[0], lowest[0] = -1, np.inf
    outside = way == 0
    while outside.any():  # Prim's algorithm
        nearest = np.flatnonzero(outside)[lowest[outside].argmin()]
        outside[nearest] = False
        lower = outside & (height[nearest] < lowest)
        way[lower], lowest[lower] = nearest, height[nearest, lower]
    return way, lowest


def hierarchy(way: np.ndarray, height: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For patterns numbered deepest first: the deeper one that each first merges into, and when."""
    root = np.arange(len(way))
    parent, barrier = np.full(len(way), -1), np.full(len(way), np.inf)
    for pattern in height.argsort(kind="stable")[:-1].tolist():
        deep, shallow = sorted([root[pattern], root[way[pattern]]])
        parent[shallow], barrier[shallow] = deep, height[pattern]
        root[root == shallow] = deep
    return parent, barrier

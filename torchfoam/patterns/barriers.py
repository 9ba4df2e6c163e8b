"""How surely two basins that touch are parted, in standard errors of sampling noise.

A particle is held in a basin by a ridge, and also by a narrow way out. So a barrier is measured
in four ways, each as a log ratio beyond what an unbroken shape shows, over its standard error:

- the *dip* in density from the shallower basin to the border;
- the *neck*: how few edges cross the border, for the most that cross anywhere within;
- the *gap*: how few of those edges are short;
- the *distance* between the two, in their own widths.

Each standard error has a term that falls with the rows behind it, and a floor, as no real shape is
quite even. The constants were fitted to noise and to labelled sets: see `docs/measurements.md`.
"""

from typing import NamedTuple

import numpy as np

from .graph import Graph


class _Test(NamedTuple):
    usual: float  #: the log ratio that an unbroken shape reaches at its weakest
    variance: float  #: with one row behind it
    floor: float

    def z_score(self, log_ratio: np.ndarray, scarcity: np.ndarray) -> np.ndarray:
        return (log_ratio - self.usual) / np.sqrt(self.variance * scarcity + self.floor**2)


_DIP = _Test(0.0, 0.96, 0.23)
_NECK = _Test(1.58, 0.25, 0.06)
_GAP = _Test(1.3, 0.5, 0.5)
_DISTANCE = _Test(1.17, 0.2, 0.23)
_SUPPORT = 0.39  # the part of the other z-scores that is added to the greatest
_DOUBT = 1.2  # the most that each of them counts against it
_SHORT = 2.3  # an edge counts as `exp(−_SHORT × length²)` short, in its ends' reaches
_BORDER_ROWS = 10.0  # whose depths are measured, per neighbourhood of edges that cross
_LENGTH = 3.1  # standard errors per e-fold of length to width: a long shape has many weak places
_WINDING, _NARROWEST = 0.56, 1.5  # a bent shape is long if it has many rows for its widest seam
_LINE = 0.3  # the same allowance for one column, where the neighbourhoods are wider
_FULL, _SLIGHT = 19.0, 0.85  # rows, and the standard errors that a smaller basin loses per e-fold
_EVENNESS = 0.66  # the power of the graph's noise by which the standard errors shrink
_BY_SIZE, _BY_DIP = 0.35, 0.6  # how much the smaller's log size, and the dip, delay a merge
_LONGEST = 4.0  # length to width, past which a shape is no likelier to break
_STRAY_EDGE = 0.03  # of a neighbourhood; it keeps the ratio of the counts finite


class Borders(NamedTuple):
    """Sums over the edges between each two basins, in whole neighbourhoods of edges."""

    pair: np.ndarray  #: `(2, borders)`
    sums: np.ndarray  #: rows of: all edges, short edges, density, density × depth

    @classmethod
    def of(cls, graph: Graph) -> "Borders":
        start, rank = np.nonzero(graph.basin[graph.near] != graph.basin[:, None])
        end = graph.near[start, rank]
        reach = graph.distance[:, -1]
        length = graph.distance[start, rank] ** 2 / (reach[start] * reach[end])
        one, other = graph.depth[start], graph.depth[end]
        depth = (one + other) / 2 - abs(one - other) / 4  # nearer to that of the shallower end
        density = np.exp(depth)
        short = np.exp(-_SHORT * length) * _SHORT**1.5 / 2
        sums = np.stack([np.ones(len(end)), short, density, density * depth]) / graph.near.shape[1]
        return cls(np.stack([start, end]), sums).renamed(graph.basin)

    def renamed(self, names: np.ndarray) -> "Borders":
        """Once the basins of one name are one."""
        one, other = names[self.pair]
        outer = np.flatnonzero(one != other)
        size = len(names)
        keys = (np.minimum(one, other) * size + np.maximum(one, other))[outer]
        keys, which = np.unique(keys, return_inverse=True)
        sums = np.stack([np.bincount(which, each[outer]) for each in self.sums])
        return Borders(np.stack(np.divmod(keys, size)), sums)


class Basins:
    """Sums over the places of each basin."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        density = np.exp(graph.depth)
        columns = graph.anchors.T
        products = [one * other for one in columns for other in columns]
        terms = [None, density, density * graph.depth, density**2, *columns, *products]
        self._sums = np.column_stack([np.bincount(graph.basin, each) for each in terms])
        self._widest = np.full(len(self._sums), _STRAY_EDGE)  # the most edges across any seam

    @property
    def rows(self) -> np.ndarray:
        return self._sums[:, 0]

    def join(self, into: np.ndarray, joining: np.ndarray, edges: np.ndarray) -> None:
        np.maximum.at(self._widest, into, np.maximum(self._widest[joining], edges))
        np.add.at(self._sums, into, self._sums[joining])

    def judge(self, borders: Borders) -> tuple[np.ndarray, np.ndarray]:
        """The z-score of each border; and how well it holds its basins together, for the order."""
        graph = self._graph
        edges, short, density, summed_depth = borders.sums
        sums = self._sums[borders.pair]  # `(2, borders, ·)`
        rows, mass, summed, squares = np.moveaxis(sums[..., :4], 2, 0)
        dips = summed / (mass + 1e-300) - summed_depth / (density + 1e-300)
        measured = _BORDER_ROWS * (edges + graph.near.shape[1] / 16)
        dip = _DIP.z_score(dips, (squares + 1e-300) / (mass**2 + 1e-300) + 1 / measured).min(0)
        widest = self._widest[borders.pair].min(0)
        neck = _NECK.z_score(np.log(widest / edges), 1 / widest + 1 / (4 * edges + 1))
        gap = _GAP.z_score(np.log((edges + _STRAY_EDGE) / (short + _STRAY_EDGE)), 1 / edges)
        apart, chances = self._shapes(sums, self._widest[borders.pair])
        distance = _DISTANCE.z_score(np.log(apart + 1e-9), (1 / rows).sum(0))
        if graph.places.shape[1] > 1:  # side by side, two long shapes have one border and no more
            chances *= np.minimum(1, (widest + _NARROWEST) / edges)

        scores = np.stack([dip, neck, distance, gap])
        best = np.maximum(scores[:3].max(0), gap + chances)  # chance makes no long, clean gap
        others = np.maximum(scores, -_DOUBT).sum(0) - np.maximum(best, -_DOUBT)
        smaller = rows.min(0)
        slight = _SLIGHT * np.log(np.maximum(min(_FULL, len(graph.near) / 6) / smaller, 1))
        z_score = (best + _SUPPORT * others) / graph.noise**_EVENNESS - chances - slight
        delay = _BY_SIZE * np.log(smaller) + _BY_DIP * dips.min(0)
        return z_score, np.log(short + 1e-9) - delay

    def _shapes(self, sums: np.ndarray, widest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many of their deviations lie between two basins, and the allowance for length."""
        dim, rows = self._graph.places.shape[1], sums[..., 0]
        moments = sums[..., 4:] / rows[..., None]
        mean = moments[..., :dim]
        scatter = moments[..., dim:].reshape(2, -1, dim, dim) - mean[..., None] * mean[..., None, :]
        way = mean[0] - mean[1]
        along = np.einsum("sbi,bi->sb", np.einsum("sbij,bj->sbi", scatter, way), way)
        deviation = np.sqrt(np.maximum(along, 1e-30) * rows / np.maximum(rows - 2, 0.3))
        apart = np.einsum("bi,bi->b", way, way) / deviation.mean(0)
        if dim == 1:
            return apart, np.full(len(way), _LINE)
        focus = np.einsum("sbij,sbij->sb", scatter, scatter)
        focus /= np.einsum("sbii->sb", scatter) ** 2 + 1e-300
        length = np.sqrt(0.5 / np.maximum(1 - focus, 1e-4))  # 1 for a disc
        length = np.maximum(length, _WINDING * rows**0.5 / (widest + _NARROWEST))
        length = length.prod(0) ** 0.5
        return apart, _LENGTH * np.log(np.clip(length, 1, _LONGEST))

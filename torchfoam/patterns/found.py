"""The patterns of a sample, and how other rows are classified by them."""

import numpy as np

from . import merging
from .embedding import borne_out, embed
from .graph import Graph, settled
from .measure import Measure
from .neighbours import Index
from .sample import Periodic, Sample

_EMBEDDED = 6  # dimensions, which give groups room to pass each other
_COARSER = 2.0  # standard errors
_TENTATIVE = 2.5  # standard errors by which, in many columns, such patterns may miss the bar
_REACH = 4.0  # times the distance that holds nine tenths of a pattern; beyond, a row is stray
_LEAST_REACH = 3.0  # units
_CORE = 0.9  # the power of a pattern's size that gives the rows whose mean is its centre
_SHIFTS = 3  # of that core towards its own mean
_AT_ONCE = 1 << 22  # numbers
_MAPPED = 3000  # rows


class Patterns:
    """The basins of these weighted rows that significant barriers part, deepest first.

    Args:
        count: Give this many if there can be, and never more.
        significance: In standard errors. By default it follows the number of rows.
        tentative: Also keep the patterns that only reach a lower bar.

    Attributes:
        labels: The pattern of each given row, or −1 for a stray one.
        centres: The deepest place of each pattern.
        shares: Each one's part of the weight.
        parents: The deeper pattern that each would first merge into, or −1.
        barriers: The z-score of that merge, up to 50.

    >>> rows = np.random.default_rng(0).normal(size=(400, 2)) + np.repeat([[0], [9]], [300, 100], 0)
    >>> found = Patterns(rows)
    >>> found.shares.round(2).tolist(), found.classify(np.array([[8, 8], [99, 0]])).tolist()
    ([0.75, 0.25], [1, -1])
    """

    def __init__(
        self,
        rows: np.ndarray,
        weight: np.ndarray | None = None,
        *,
        periodic: Periodic | None = None,
        count: int | None = None,
        significance: float | None = None,
        tentative: bool = False,
    ) -> None:
        weight = np.ones(len(rows)) if weight is None else weight
        self.periodic = dict(periodic or {})
        self.sample = sample = Sample.of(rows, weight, self.periodic)
        self._measure = Measure(sample, self.periodic)
        self._places = self._measure.places(sample.rows)
        self._graph: Graph | None = None
        if sample.unit.any():
            self._index = Index(self._measure.comparable(self._places))
        if sample.unit.any() and len(sample.rows) > 2:
            self._connect(sample.weight)
        self.bars = merging.bars_for(len(self._places), self._places.shape[1], self._measure.many)
        if significance is not None:
            self.bars = merging.Bars(significance, significance)
        if tentative and self._measure.many:
            self.bars = self.bars._replace(further=self.bars.further - _TENTATIVE)
        self._tentative = tentative and not self._measure.many
        self._describe(*self._cut(count), rows)
        if sample.of_row is None:
            self.labels = self.classify(rows)
        else:
            self.labels = self._unless_stray(self._own, self._places)[sample.of_row]
        self.shares = np.bincount(self.labels + 1, weight, len(self.centres) + 1)[1:] / weight.sum()

    def _connect(self, weight: np.ndarray) -> None:
        if self._measure.many:
            layout, self._near = embed(self._index, _EMBEDDED)
            self._graph = Graph(Index(layout), weight)
        else:
            self._graph = Graph(self._index, weight)
            self._near = self._graph.near

    def _parted(self, graph: Graph, count: int, bar: float) -> tuple[np.ndarray, np.ndarray]:
        """As `merging.merged`, less the patterns that chance may have made."""
        labels, between = found = merging.at_least(count, graph, bar)
        if len(between) == 1 or self._tentative:
            return found
        if self._measure.many:
            touching, sure = borne_out(labels, self._near, self._index.places)
        else:
            touching = between < np.inf
            sure = np.where(touching, between, -np.inf).max(1) >= self.bars.first
        fewer = merging.unless_sure(labels, between, touching, sure)
        return fewer if len(fewer[1]) >= count else found

    def _cut(self, count: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each sample row's pattern, and the patterns' parents and barriers."""
        graph = self._graph
        if not graph:
            return np.zeros(len(self._places), np.int64), np.array([-1]), np.array([np.inf])
        labels, between = self._parted(graph, count or 1, self.bars.further)
        for bar in sorted({self.bars.first, self.bars.first + _COARSER} - {self.bars.further}):
            if len(between) == 1 and self._measure.many:  # its clumps may have hidden a real split
                labels, between = self._parted(graph, 1, bar)
        if count:
            labels, between = merging.at_most(count, labels, between, self._near)
        density = np.exp(graph.smooth_depth) + 1e-300
        depth = np.bincount(labels, density * graph.smooth_depth) / np.bincount(labels, density)
        order = np.argsort(-depth, kind="stable")
        labels = order.argsort()[labels]
        sizes = np.bincount(labels)
        means = np.column_stack([np.bincount(labels, each) / sizes for each in graph.anchors.T])
        parent, barrier = merging.hierarchy(
            *merging.spanning_tree(between[np.ix_(order, order)], means)
        )
        kept = np.zeros(len(parent), bool)
        kept[np.argsort(-barrier, kind="stable")[:count]] = True
        owner = np.arange(len(parent))
        for pattern in np.flatnonzero(~kept).tolist():
            owner[pattern] = owner[parent[pattern]]
        numbers = (kept.cumsum() - 1)[owner]
        labels = numbers[labels]
        smooth = settled(self._near, labels)
        swallowed = np.bincount(smooth, minlength=kept.sum()) * 2 < np.bincount(labels)
        smooth = np.where(swallowed[labels], labels, smooth)
        if np.bincount(smooth, minlength=kept.sum()).all():
            labels = smooth
        return labels, np.append(numbers, -1)[parent[kept]], barrier[kept]

    def _describe(
        self, labels: np.ndarray, parents: np.ndarray, barriers: np.ndarray, given: np.ndarray
    ) -> None:
        self._own, self.parents = labels, parents
        self.barriers = np.minimum(barriers, merging.CLEAR)
        sample = self.sample
        centres, middles, reaches = [], [], []
        order = labels.argsort(kind="stable")
        for members in np.split(order, np.bincount(labels).cumsum()[:-1]):
            places = self._places[members]
            middles.append(np.sort(places.T)[:, len(places) // 2])
            squared = np.sort(_squared(places - middles[-1]))
            reaches.append(max(_REACH * squared[len(places) * 9 // 10] ** 0.5, _LEAST_REACH))
            at = places[self._graph.smooth_depth[members].argmax() if self._graph else 0]
            size = round(len(members) ** _CORE)
            for _ in range(_SHIFTS):
                core = _squared(places - at).argpartition(size - 1)[:size]
                at = places[core].mean(0)
            centres.append(self._mean(given[sample.source[members[core]]]))
        self.centres = np.array(centres)
        self._middles, self._reaches = np.array(middles), np.array(reaches)

    def _mean(self, rows: np.ndarray) -> np.ndarray:
        mean = rows.mean(0)
        for axis, (low, high) in self.periodic.items():
            turns = np.exp(2j * np.pi * (rows[:, axis] - low) / (high - low))
            mean[axis] = low + np.angle(turns.mean()) / (2 * np.pi) % 1 * (high - low)
        return mean

    def classify(self, rows: np.ndarray) -> np.ndarray:
        """Each row steps to the nearest row of the sample, and so into its basin; or is stray."""
        step = max(_AT_ONCE // rows.shape[1], 1)
        labels = np.zeros(len(rows), np.int64)
        for start in range(0, len(rows), step):
            places = self._measure.places(rows[start : start + step])
            part = labels[start : start + step]
            if len(self.centres) > 1:
                part[:] = self._own[self._index.nearest(self._measure.comparable(places))]
            part[:] = self._unless_stray(part, places)
        return labels

    def _unless_stray(self, labels: np.ndarray, places: np.ndarray) -> np.ndarray:
        return np.where(
            _squared(places - self._middles[labels]) > self._reaches[labels] ** 2, -1, labels
        )

    def bandwidth(self) -> np.ndarray:
        """One per column that suits a density of these rows: Scott's rule within the patterns."""
        sample = self.sample
        offset = sample.rows - self.centres[self._own]
        for axis, (low, high) in self.periodic.items():
            offset[:, axis] = (offset[:, axis] + (high - low) / 2) % (high - low) - (high - low) / 2
        spread = np.sort(abs(offset[:: 1 + len(offset) // _MAPPED].T))
        spread = spread[:, spread.shape[1] * 68 // 100]
        width = spread * (len(offset) / len(self.centres)) ** (-1 / (len(spread) + 4))
        width = np.maximum(width, np.maximum(0.6 * sample.step, 1e-3 * sample.unit))
        width = np.where(width > 0, width, 1.0).clip(1e-49, 1e49)
        for axis, (low, high) in self.periodic.items():
            width[axis] = min(width[axis], (high - low) / 4)
        return width

    def strongest_split(self) -> tuple[np.ndarray, float] | None:
        """The shares of the two patterns that `count=2` would give, and the z-score between."""
        labels, _, barriers = self._cut(2)
        if len(barriers) < 2:
            return None
        weight = self.sample.weight
        return np.bincount(labels, weight) / weight.sum(), float(barriers[1])

    def map(self) -> tuple[np.ndarray, np.ndarray]:
        """Some of the given rows, by index; and a layout of them in 2-D that uses every column."""
        some = np.random.default_rng(0).permutation(len(self._places))[:_MAPPED]
        if not self._graph:
            return self.sample.source[some], np.zeros((len(some), 2))
        return self.sample.source[some], embed(Index(self._graph.places[some]), 2)[0]


def _squared(offsets: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", offsets, offsets)

"""Each place's neighbours, its depth at the width that they set, and the small basin it lies in."""

import numpy as np
from scipy import sparse

from .neighbours import Index

_NEIGHBOURS = 16  # of each place; a tenth of the places if that is fewer
_FEWEST_NEIGHBOURS = 8
_LINE = 2.0  # neighbours per root of the places, in one dimension
_WIDTH = 8  # the nearest of them, whose RMS distance is the width at a place
_DOWNHILL = 5  # the nearest of them, along which a place descends
_LONELY = 10.0  # times its neighbours' width; such a place says nothing of its basin's shape
_POISSON = 0.5  # the variance of the log volume out to the second neighbour, among random places
_MOST_EVEN = 0.1  # of that
_UNSURE = 6.0  # over the root of the places: by this part, that variance may be too low by chance
_SETTLING = 3  # steps


class Graph:
    """Of at least three places."""

    def __init__(self, index: Index, weight: np.ndarray) -> None:
        self.places = index.places
        count, dim = self.places.shape
        # On a line a border is one place, so only a wider view of it gains from more rows.
        wider = max(round(_LINE * count**0.5 / _NEIGHBOURS), 1) if dim == 1 else 1
        fewest = _FEWEST_NEIGHBOURS + 3 * (dim == 1)
        each = min(_NEIGHBOURS * wider, max(count // 10, fewest), count - 1)
        distance, self.near = index.neighbours(each)
        self.distance = distance = np.maximum(distance, 1e-12)
        dim = _own_dimension(distance[:: 1 + count // 2000], dim)
        close = self.near[:, : _WIDTH * wider]
        self.width = np.sqrt(np.square(distance[:, : _WIDTH * wider]).mean(1))
        depth = -dim * np.log(self.width)
        if weight.min() < weight.max():
            depth += np.log(weight + weight[close].sum(1))
        self.depth = depth - depth.max()  #: the log density
        self.smooth_depth = (self.depth + self.depth[close].sum(1)) / (1 + close.shape[1])
        spacing = np.var(dim * np.log(distance[:, 1] / distance[:, -1]))
        spacing *= 1 + _UNSURE / count**0.5
        #: The sampling noise, as a part of that of random places. It is less for even ones.
        self.noise = float(np.clip(spacing / _POISSON, _MOST_EVEN, 1))
        lonely = self.width > _LONELY * self.width[close[:, -1]]
        self.anchors = self.places[np.where(lonely, close[:, -1], np.arange(count))]
        self.basin = self._descend(_DOWNHILL * wider)

    def _descend(self, among: int) -> np.ndarray:
        """Each place steps to its nearest deeper neighbour, until there is none."""
        near, own = self.near[:, :among], np.arange(len(self.near))
        deeper = self.smooth_depth[near] > self.smooth_depth[:, None]
        step = np.where(deeper.any(1), near[own, deeper.argmax(1)], own)
        while not np.array_equal(further := step[step], step):
            step = further
        return (np.cumsum(step == own) - 1)[step]


def settled(near: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """With smooth borders: each place takes the label that a short random walk likeliest meets."""
    border = np.flatnonzero((labels[near] != labels[:, None]).any(1))
    if not len(border):
        return labels
    count, each = near.shape
    steps = np.ones(count * each, np.float32), near.ravel(), np.arange(count + 1) * each
    walk = sparse.csr_array(steps, (count, count))
    met = sparse.csr_array((np.ones(count, np.float32), labels, np.arange(count + 1)))
    for _ in range(_SETTLING - 1):
        met = walk @ met
    result = labels.copy()
    result[border] = (walk[border] @ met).toarray().argmax(1)
    return result


def _own_dimension(distance: np.ndarray, most: int) -> float:
    """The power of the distance by which the number of neighbours grows."""
    each = distance.shape[1]
    ranks = np.arange(each // 4 + 1, each)
    growth = np.log(distance[:, -1:] / distance[:, ranks - 1]).mean()
    return float(np.clip(np.log(each / ranks).mean() / max(growth, 1e-9), 1, most))

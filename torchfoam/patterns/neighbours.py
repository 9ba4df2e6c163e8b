"""The nearest places: by a tree in few dimensions, and by matrix products in many."""

import os
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from ..scale.units import FEW_COLUMNS

_WORTH_A_THREAD = 1000  # queries
_LEAF = 10  # places in a leaf of the tree, for each dimension
_TILE = 1 << 21  # products made at once
_GROUP = 16  # products, of which the largest stands for all until the group proves to be near
_SLACK = 0.2  # per dimension past three, by which a lone neighbour may be farther than the nearest


class Index:
    def __init__(self, places: np.ndarray) -> None:
        self.places = places
        self._tree = None
        if places.shape[1] <= FEW_COLUMNS:
            self._tree = KDTree(
                places, _LEAF * places.shape[1], balanced_tree=False, compact_nodes=False
            )

    def nearest(self, queries: np.ndarray) -> np.ndarray:
        if self._tree:
            slack = _SLACK * max(queries.shape[1] - 3, 0)
            return self._tree.query(queries, eps=slack, workers=_workers(queries))[1]
        return np.concatenate([each.argmax(1) for each in self._closeness(queries)])

    def neighbours(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each place's distances to its `count` nearest others, and their indices, in order."""
        places = self.places
        if self._tree:
            distance, index = self._tree.query(places, count + 1, workers=_workers(places))
            return distance[:, 1:], index[:, 1:]
        found = [_largest(each, count + 1) for each in self._closeness(places)]
        closeness, index = (np.concatenate(part)[:, 1:] for part in zip(*found, strict=True))
        return np.sqrt(np.maximum(np.square(places).sum(1)[:, None] - 2 * closeness, 0)), index

    def _closeness(self, queries: np.ndarray) -> Iterator[np.ndarray]:
        """`q·p − p²/2`, for some queries at a time, padded to whole groups."""
        count, dim = self.places.shape
        table = np.zeros((dim + 1, -(-count // _GROUP) * _GROUP), np.float32)
        table[:dim, :count] = self.places.T
        table[dim, :count] = np.square(self.places).sum(1) / -2
        table[dim, count:] = -1e30
        step = max(_TILE // count, 1)
        for start in range(0, len(queries), step):
            part = queries[start : start + step]
            yield np.column_stack([part, np.ones(len(part))]).astype(np.float32) @ table


def _workers(queries: np.ndarray) -> int:
    return max(min(len(queries) // _WORTH_A_THREAD, os.cpu_count() or 1), 1)


def _largest(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Of each row, in order, with their indices. They lie in the groups with the largest tops."""
    groups = values.shape[1] // _GROUP
    index = np.broadcast_to(np.arange(values.shape[1]), values.shape)
    if groups > count:
        tops = values.reshape(len(values), _GROUP, groups).max(1)
        best = tops.argpartition(-count)[:, -count:, None]
        index = (best + groups * np.arange(_GROUP)).reshape(len(values), -1)
        values = np.take_along_axis(values, index, 1)
    order = (-values).argsort(1)[:, :count]
    return np.take_along_axis(values, order, 1), np.take_along_axis(index, order, 1)

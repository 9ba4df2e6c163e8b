"""What a person needs to see why rows are in a cluster."""

from typing import NamedTuple

import numpy as np

from .running import Clusters

_LOOKED_AT = 2000  # rows of each cluster, and of the others
_TELLING = 0.7  # a column tells if a member lies on its side of an outsider at least this often
_MOST = 3  # columns


class Portrait(NamedTuple):
    rows: int
    typical: int | None  #: the member nearest to the centre
    columns: list[tuple[int, bool]]  #: those that tell it from the rest, and whether it is high


def portraits(clusters: Clusters, x: np.ndarray, labels: np.ndarray) -> list[Portrait]:
    """Of each cluster, from the rows `x` and their labels."""
    others = np.arange(len(x))[:: 1 + len(x) // _LOOKED_AT]
    ordered = np.sort(x[others].T)
    order = labels.argsort(kind="stable")
    groups = np.split(order, np.bincount(labels + 1, minlength=len(clusters.centres) + 1).cumsum())
    result = []
    for centre, members in zip(clusters.centres, groups[1:], strict=False):
        if not len(members):
            result.append(Portrait(0, None, []))
            continue
        some = members[:: 1 + len(members) // _LOOKED_AT]
        offset = x[some] - centre
        for axis, (low, high) in clusters.periodic.items():
            offset[:, axis] = (offset[:, axis] + (high - low) / 2) % (high - low) - (high - low) / 2
        typical = int(some[abs(offset / clusters.bandwidth).sum(1).argmin()])
        telling = _telling(x[some], ordered, len(members) / len(x))
        result.append(Portrait(len(members), typical, telling))
    return result


def _telling(members: np.ndarray, ordered: np.ndarray, share: float) -> list[tuple[int, bool]]:
    """By how often a member lies above an outsider, found from its mean rank among all rows."""
    if share > 0.99:
        return []
    ranks = [
        (column.searchsorted(values) + column.searchsorted(values, "right")).mean() / 2
        for column, values in zip(ordered, members.T, strict=True)
    ]
    lean = (np.array(ranks) / ordered.shape[1] - 0.5) / (1 - share)
    best = np.argsort(-abs(lean), kind="stable")[:_MOST].tolist()
    return [(axis, bool(lean[axis] > 0)) for axis in best if abs(lean[axis]) > _TELLING - 0.5]

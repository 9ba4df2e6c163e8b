"""The patterns among a tracker's rows, by the estimator's rule, with how sure each one is.

A state is born at one significance and lives down to a lower one, so that it does not flicker.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from ..foam import Periodic, Snapshot
from ..landscape import follow
from ..scale.units import FEW_COLUMNS

_BORN, _LIVES = 3.0, 1.0  # significances, at a given bandwidth
_FEWEST_ROWS = 4.0  # that a minimum must be as deep as
_CLEAR, _NEARLY_CLEAR = 0.999, 0.9  # barriers, as parts of the depth, of a bump and of a pattern
_ENOUGH = 60  # rows; among fewer, several patterns would pass for one
_NEWER = 3.0  # standard errors
_ROUGH = 0.9  # of the squared steps between shuffled rows
_STILL_APART, _TESTED = 3.5, 8  # deviations between two states, and the rows it takes to tell
_PLAINLY = 4.0  # such deviations, at which a weak pattern is born
_SURER = 1.5  # standard errors over the estimator's bar, as a stream is tested again and again


class Proposal(NamedTuple):
    """Patterns, deepest first."""

    labels: np.ndarray  #: of the rows; −1 for one in no pattern
    centres: np.ndarray
    firm: np.ndarray  #: whether it is sure enough to be born
    host: np.ndarray  #: the pattern that it is otherwise a part of; −1 if it stands clear

    @classmethod
    def none(cls, rows: np.ndarray) -> "Proposal":
        return cls(np.full(len(rows), -1), rows[:0], np.zeros(0, bool), np.zeros(0, int))


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def at_their_own_widths(rows: np.ndarray, periodic: Periodic) -> Proposal:
    """Of rows in the order of their coming."""
    from ..patterns import Patterns, merging

    if len(rows) < _ENOUGH:
        return Proposal.none(rows)
    with _thread_pools().limit(limits=1, user_api="blas"):  # or they spin against torch's
        found = Patterns(rows, periodic=periodic, tentative=True)
    host = np.where(found.barriers < merging.CLEAR, found.parents, -1)
    firm = found.barriers > found.bars.first + _SURER
    if rows.shape[1] > FEW_COLUMNS:  # where a small pattern's barrier shows late
        unit = found.sample.unit
        places = rows[:, unit > 0] / unit[unit > 0]
        for pattern in np.flatnonzero(~firm & (host >= 0)).tolist():
            firm[pattern] = _shown(places, found.labels == pattern, found.labels == host[pattern])
    return Proposal(found.labels, found.centres, firm, host)


def _shown(places: np.ndarray, one: np.ndarray, other: np.ndarray) -> bool:
    """Whether the smaller of two sets is surely the newer, or plainly lies apart.

    A stretch of a smooth path is both, and does not count. The tests are Mann and Whitney's of the
    order, and von Neumann's of the steps.
    """
    small, large = sorted([one, other], key=np.sum)
    a, b = int(small.sum()), int(large.sum())
    newer = large.cumsum()[small].sum() - a * b / 2 > _NEWER * (a * b * (a + b) / 12) ** 0.5
    if not (newer or (a >= 2 * _TESTED and _apart(places[small], places[large]) > _PLAINLY)):
        return False
    steps = np.square(np.diff(places[small], axis=0)).sum(1).mean()
    return steps > 2 * _ROUGH * places[small].var(0, ddof=1).sum()


def kept_apart(
    proposal: Proposal, rows: np.ndarray, places: np.ndarray, home: np.ndarray
) -> Proposal:
    """With a pattern of its own for each state that plainly lies apart from others in its pattern.

    In many columns the patterns come from a layout, which now and then misses a split.
    """
    labels, centres = proposal.labels.copy(), list(proposal.centres)
    states, sizes = np.unique_counts(home[home >= 0])
    for state in states[sizes.argsort(kind="stable")]:
        pattern = np.bincount(labels[home == state] + 1).argmax() - 1
        ours = (home == state) & (labels == pattern)
        if pattern < 0 or ours.sum() < _TESTED:
            continue
        others, counts = np.unique_counts(home[(labels == pattern) & ~ours & (home >= 0)])
        theirs = [
            places[(labels == pattern) & (home == each)] for each in others[counts >= _TESTED]
        ]
        if theirs and all(_apart(places[ours], each) > _STILL_APART for each in theirs):
            labels[ours] = len(centres)
            centres.append(
                rows[ours][np.square(places[ours] - places[ours].mean(0)).sum(1).argmin()]
            )
    added = len(centres) - len(proposal.centres)
    if not added:
        return proposal
    firm, host = np.append(proposal.firm, [False] * added), np.append(proposal.host, [-1] * added)
    return Proposal(labels, np.array(centres), firm, host)


def _apart(one: np.ndarray, other: np.ndarray) -> float:
    """The deviations between two sets, along a way that is taken from their other rows."""
    way = one[::2].mean(0) - other[::2].mean(0)
    ours, theirs = one[1::2] @ way, other[1::2] @ way
    return 2 * (ours.mean() - theirs.mean()) / (ours.std(ddof=1) + theirs.std(ddof=1) + 1e-300)


def at_the_bandwidth(rows: np.ndarray, snapshot: Snapshot) -> Proposal:
    landscape = snapshot.landscape()
    if not len(landscape.minima):
        return Proposal.none(rows)
    neighbour, prominence = landscape.tree.neighbour, landscape.prominence
    deep = landscape.log_height.exp().numpy() > _FEWEST_ROWS * landscape.noise
    firm = landscape.significant(_BORN) & deep
    kept = firm | landscape.significant(0) & (landscape.z_score > _LIVES)
    owner = np.append(follow(neighbour, kept, ~kept & (prominence > _CLEAR)), -1)
    host = np.where(prominence > _NEARLY_CLEAR, -1, owner[neighbour])[kept]
    labels = owner[landscape.minimum_of(torch.from_numpy(rows)).numpy()]
    return Proposal(labels, landscape.minima.numpy()[kept], firm[kept], host)

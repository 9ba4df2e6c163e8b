"""The patterns among a tracker's rows, by the estimator's rule, with how sure each one is.

A state is born at one significance and lives down to a lower one, so that it does not flicker.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from ..foam import Periodic, Snapshot
from ..landscape import follow

_BORN, _LIVES = 3.0, 1.0  # significances, at a given bandwidth
_FEWEST_ROWS = 4.0  # that a minimum must be as deep as
_CLEAR, _NEARLY_CLEAR = 0.999, 0.9  # barriers, as parts of the depth, of a bump and of a pattern
_ENOUGH = 60  # rows; among fewer, several patterns would pass for one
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
    from ..patterns import Patterns, merging

    if len(rows) < _ENOUGH:
        return Proposal.none(rows)
    with _thread_pools().limit(limits=1, user_api="blas"):  # or they spin against torch's
        found = Patterns(rows, periodic=periodic, tentative=True)
    host = np.where(found.barriers < merging.CLEAR, found.parents, -1)
    return Proposal(found.labels, found.centres, found.barriers > found.bars.first + _SURER, host)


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

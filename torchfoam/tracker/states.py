"""Lasting ids for the attractors of a foam that keeps changing."""

from typing import NamedTuple

import numpy as np

from ..landscape import Landscape, follow

# A state is born at one significance and lives down to a lower one, so that it does not flicker.
_BORN, _LIVES = 3.0, 1.0
_FEWEST_ROWS = 4.0
_NEAR = 2.5  # a place belongs to a minimum if its log height is within this of the minimum's


class Event(NamedTuple):
    kind: str  #: "born", "split", "merged" or "faded"
    state: int
    other: int | None  #: the state that it split from or merged into
    row: int  #: the number of the row after which it was noticed
    position: list[float]


class States:
    """A particle marks each state, and rolls on into each new landscape."""

    def __init__(self) -> None:
        self.marks: dict[int, list[float]] = {}  #: by id, deepest first
        self.issued = 0
        self.of_minimum = np.zeros(0, np.int64)  #: the id, or −1, of each minimum's basin

    def update(self, landscape: Landscape, row: int) -> list[Event]:
        if not len(landscape.minima):
            events = [Event("faded", state, None, row, at) for state, at in self.marks.items()]
            self.marks, self.of_minimum = {}, self.of_minimum[:0]
            return events
        level, neighbour = landscape.log_height.cpu().numpy(), landscape.tree.neighbour
        firm = landscape.significant(_BORN) & (np.exp(level) > _FEWEST_ROWS * landscape.noise)
        kept = firm | landscape.significant(0) & (landscape.z_score > _LIVES)
        # A bump on the side of a state is part of it. One that stands clear is not yet anything.
        clear = (landscape.prominence > 0.999) | (kept & (landscape.prominence > 0.9))
        marks = landscape.minima.new_tensor([*self.marks.values()]).view(
            -1, landscape.minima.shape[1]
        )
        rested, height = np.zeros(0, np.int64), np.zeros(0)
        if self.marks:
            rested = landscape.minimum_of(marks).cpu().numpy()
            height = landscape.log_height_at(marks).cpu().numpy()
        # A minimum that is not firm stays apart only to keep a marked state from another.
        while True:
            peak = np.append(np.flatnonzero(kept), -1)[follow(neighbour, kept, clear & ~kept)]
            home = np.where(height > level[peak[rested]] - _NEAR, peak[rested], -1)
            marked = np.isin(np.arange(len(kept)), home)
            needless = kept & ~firm & ~marked
            if not needless.any():
                needless = kept & ~firm & ~clear & ~marked[peak[neighbour]]
            if not needless.any():
                break
            kept &= ~needless
        return self._name(landscape, peak, home.tolist(), row)

    def _name(
        self, landscape: Landscape, peak: np.ndarray, homes: list[int], row: int
    ) -> list[Event]:
        """Give each peak the id of the deepest state that came to rest under it, or a new one."""
        events, ids = [], {-1: -1}
        for (state, mark), home in zip(self.marks.items(), homes, strict=True):
            if home < 0:
                events.append(Event("faded", state, None, row, mark))
            elif ids.setdefault(home, state) != state:
                events.append(Event("merged", state, ids[home], row, mark))
        peaks = np.unique(peak[peak >= 0]).tolist()
        positions = dict(zip(peaks, landscape.minima[peaks].tolist(), strict=True))
        old = dict(ids)
        for new in peaks:
            if new not in ids:
                ids[new], self.issued = self.issued, self.issued + 1
                parent = _split_from(landscape, peak, new, old)
                kind = "born" if parent is None else "split"
                events.append(Event(kind, ids[new], parent, row, positions[new]))
        self.marks = {ids[each]: positions[each] for each in peaks}
        self.of_minimum = np.array([ids[each] for each in peak.tolist()])
        return events


def _split_from(
    landscape: Landscape, peak: np.ndarray, new: int, old: dict[int, int]
) -> int | None:
    """The older state that this peak is still closely joined to, if any."""
    joined = np.flatnonzero(landscape.prominence < 0.7)
    sides = np.stack([peak[joined], peak[landscape.tree.neighbour[joined]]], 1)
    for a, b in sides[(sides == new).any(1)].tolist():
        if old.get(a + b - new, -1) >= 0:
            return old[a + b - new]
    return None

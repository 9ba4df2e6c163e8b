"""Lasting ids for the patterns of a stream. They are carried by a sample of its rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from ..draws import GOLDEN
from ..foam import Snapshot
from ..scale.units import FEW_COLUMNS
from .interval import Judged
from .proposals import Proposal, kept_apart

RUN = 32  #: rows of the sample whose distances are taken together
_UNSEARCHED = np.zeros(0, np.int64)
# A row stays in the sample until it has faded below a weight that was drawn for it.
_LINGER = 0.7  # e-foldings for which every row stays
_MOST = 1000  # rows, beside the following
_OF_EACH = 48  # rows of every state
_UNKNOWN, _LATELY = 32, 512  # rows with no state, among that many of the latest
_FEWEST, _FEWEST_BORN = 4, 7  # rows that a state needs to live, and to be born
_SETTLED = 36  # rows that a state needs for another to have split from it
_REACH, _WIDE_REACH = 1.25, 1.5  # times its radius, beyond a state's nearest row; in many columns
_BODY = 2.5  # times its radius; rows farther from its middle give it no reach
_LEAST_RADIUS = 2.0  # bandwidths
# Scattered faults are no state: beside the main one they are rare, wide and thin.
_RARE, _WIDE, _THIN = 0.1, 1.4, 1 / 20
_FEWEST_RARE = 20  # rows by which a rare pattern's width can be told


class Event(NamedTuple):
    kind: str  #: "born", "split", "merged" or "faded"
    state: int
    other: int | None  #: the state that it split from or merged into
    row: int  #: the number of the row after which it was noticed
    position: list[float]


class States:
    def __init__(self, dim: int) -> None:
        self.marks: dict[int, list[float]] = {}  #: the position of each state, deepest first
        self.issued = 0
        self.sample = Judged.blank(dim)  #: oldest first; `home` is each row's state
        self.numbers = np.zeros(0, np.int64)  #: of those rows in the stream

    def take(self, judged: Judged, first: int, age: float) -> None:
        """Add rows that are numbered from `first`, and let go of those that have faded by `age`."""
        numbers = np.append(self.numbers, first + np.arange(len(judged.rows)))
        sample = Judged.joined([self.sample, judged])
        lasts = sample.age - np.log1p(-(numbers * GOLDEN % 1)) + _LINGER
        order = np.flatnonzero(lasts > age)
        order = order[np.argsort(-lasts[order])]
        kept = np.zeros(len(numbers), bool)
        kept[order[:_MOST]] = True
        for state in self.marks:
            kept[order[sample.home[order] == state][:_OF_EACH]] = True
        lately = numbers >= first + len(judged.rows) - _LATELY
        unknown = (sample.novel | (sample.home < 0)) & lately & (lasts > age)
        kept[np.flatnonzero(unknown)[-_UNKNOWN:]] = True
        self.sample, self.numbers = sample.only(kept), numbers[kept]

    def fade(self, row: int) -> list[Event]:
        """End the states that have too few rows left."""
        home = self.sample.home
        gone = [state for state in self.marks if (home == state).sum() < _FEWEST]
        home[np.isin(home, gone)] = -1
        return [Event("faded", state, None, row, self.marks.pop(state)) for state in gone]

    def update(self, proposal: Proposal, snapshot: Snapshot, row: int) -> list[Event]:
        """Each state goes to the pattern with most of its rows. Other firm patterns are new."""
        places = snapshot.embed(self.sample.rows)
        if places.shape[1] > FEW_COLUMNS:
            proposal = kept_apart(proposal, self.sample.rows, places, self.sample.home)
        events, ids = self._follow(proposal, row)
        labels = proposal.labels
        firm = proposal.firm & ~_scattered(labels, places, row - self.numbers, proposal.firm)
        for pattern in reversed(np.flatnonzero(~proposal.firm).tolist()):
            host = int(proposal.host[pattern])
            if host >= 0 and not (pattern in ids and host in ids) and (labels == host).any():
                labels = np.where(labels == pattern, host, labels)
                ids |= {host: ids.pop(pattern)} if pattern in ids else {}
        for pattern in np.flatnonzero(firm).tolist():
            members = np.flatnonzero(labels == pattern)
            if pattern not in ids and len(members) >= _FEWEST_BORN:
                parent = self._origin(members, set(ids.values()))
                ids[pattern], self.issued = self.issued, self.issued + 1
                kind = "born" if parent is None else "split"
                position = proposal.centres[pattern].tolist()
                events.append(Event(kind, ids[pattern], parent, row, position))
        self.marks = {ids[each]: proposal.centres[each].tolist() for each in sorted(ids)}
        names = np.array([ids.get(each, -1) for each in range(len(firm) + 1)])
        self.sample = self.sample._replace(home=names[labels])
        return events

    def _follow(self, proposal: Proposal, row: int) -> tuple[list[Event], dict[int, int]]:
        """The states that end, and the pattern of each of the others. The largest go first."""
        events: list[Event] = []
        ids: dict[int, int] = {}
        found = {state: proposal.labels[self.sample.home == state] for state in self.marks}
        for state in sorted(found, key=lambda each: -len(found[each])):
            votes = np.bincount(found[state] + 1, minlength=2)[1:]
            if votes.max() < _FEWEST:
                events.append(Event("faded", state, None, row, self.marks[state]))
            elif (heir := ids.setdefault(int(votes.argmax()), state)) != state:
                remnant = len(found[state]) < min(_SETTLED, _RARE * len(found[heir]))
                kind, other = ("faded", None) if remnant else ("merged", heir)
                events.append(Event(kind, state, other, row, self.marks[state]))
        return events, ids

    def _origin(self, members: np.ndarray, living: set[int]) -> int | None:
        """The state that most of these rows were in, unless they are newer than most of its own."""
        votes = np.bincount(self.sample.home[members] + 1)
        state = int(votes.argmax()) - 1
        rows = np.flatnonzero(self.sample.home == state)
        others = np.setdiff1d(rows, members)
        mingled = not len(others) or members[len(members) // 4] < others[len(others) * 2 // 3]
        settled = len(rows) >= _SETTLED and mingled
        return state if state in living and settled else None

    def pack(self) -> dict[str, Any]:
        return {
            "marks": dict(self.marks),
            "issued": self.issued,
            "sample": self.sample.pack(),
            "numbers": torch.tensor(self.numbers, device="cpu"),
        }

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> Self:
        states = cls(1)
        states.marks, states.issued = dict(packed["marks"]), packed["issued"]
        states.sample = Judged.unpack(packed["sample"])
        states.numbers = packed["numbers"].cpu().numpy().copy()
        return states


class Homes:
    """A row is in the state of the sample's nearest row, if that is within the state's reach."""

    def __init__(self, states: States, snapshot: Snapshot) -> None:
        self._embed = snapshot.embed
        home, places = states.sample.home, snapshot.embed(states.sample.rows)
        allowed, kept = np.zeros(len(home)), np.full(len(home), (home >= 0).any())
        since = np.zeros(len(home), int)
        reach = _REACH if places.shape[1] <= FEW_COLUMNS else _WIDE_REACH
        for state in states.marks:
            if len(own := np.flatnonzero(home == state)):
                squared = _from_the_mean(places[own])
                radius = max(_radius(squared), _LEAST_RADIUS)
                kept[own] = squared < (_BODY * radius) ** 2
                allowed[own] = (reach * radius) ** 2
                since[own] = states.numbers[own[len(own) // 4]]
        columns = np.flatnonzero(kept)
        columns = np.resize(columns, len(columns) + -len(columns) % RUN)
        middle = places[home.argmax()] if len(columns) else np.zeros(places.shape[1])
        table = np.ascontiguousarray((places[columns] - middle).T)
        about = allowed, home.astype(int), states.numbers, since
        #: A place, and the rows as columns of offsets from it. For each, its squared reach, its
        #: state, its number, and the number since which most of that state's rows have come.
        self.arrays = middle, table, *(each[columns] for each in about)
        self._halves = np.square(table).sum(0) / 2 if len(table) > FEW_COLUMNS else _UNSEARCHED

    def search(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows as places; and in many columns, the nearest of the table to each."""
        places = self._embed(rows)
        if not self._halves.size:
            return places, _UNSEARCHED
        middle, table, *_ = self.arrays  # on torch's threads, which NumPy's would fight
        closeness = torch.from_numpy(places - middle) @ torch.from_numpy(table)
        return places, (closeness.numpy() - self._halves).argmax(1)


def _from_the_mean(places: np.ndarray) -> np.ndarray:
    """Squared distances."""
    ways = places - np.einsum("ij->j", places) / len(places)
    return np.einsum("ij,ij->i", ways, ways)


def _radius(squared: np.ndarray) -> float:
    """That holds nine tenths of these squared distances."""
    return float(np.sort(squared)[len(squared) * 9 // 10] ** 0.5)


def _scattered(
    labels: np.ndarray, places: np.ndarray, ago: np.ndarray, firm: np.ndarray
) -> np.ndarray:
    """Which firm patterns may be only faults, given how many rows `ago` each place was met."""
    result = np.zeros(len(firm), bool)
    counts = np.bincount(labels + 1, minlength=len(firm) + 1)[1:]
    if places.shape[1] > FEW_COLUMNS or not counts.any():
        return result
    main = _radius(_from_the_mean(places[labels == counts.argmax()])) + 1e-9
    for pattern in np.flatnonzero(firm & (counts > 0) & (counts < counts.max())).tolist():
        members = np.flatnonzero(labels == pattern)
        later = members[len(members) // 4 :]
        rate = (len(later) - len(later) ** 0.5) / (ago[later[0]] + 1)  # at the least
        width = _radius(_from_the_mean(places[members])) / main
        thin = width > _WIDE and rate < _THIN * width ** places.shape[1]
        result[pattern] = rate < _RARE and (thin or len(members) < _FEWEST_RARE)
    return result

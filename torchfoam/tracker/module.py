"""The tracker: it judges each row by a snapshot of its foam, and then learns it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from .. import archive
from ..admission import Admission, hull, reach
from ..checks import as_int, between
from ..foam import Foam, GridFoam, PointFoam, Snapshot, unpack_foam
from ..kernels import eager
from ..scale.units import FEW_COLUMNS
from ..space import Space
from ..tensors import Amount, per_row
from . import format1, proposals
from .alarms import Alarms, Cause
from .calibration import Calibration
from .explaining import explained
from .interval import Interval, Judged, Rule
from .loops import loops
from .states import Event, Homes, States

_SHORTEST, _LONGEST = 16, 8192  # rows between refreshes
_REFRESH, _REVIEW = 0.5, 1.9  # of the effective rows, between refreshes and between reviews
_YOUNG = 0.25  # of the rows so far, which is the most between either
_PLAIN = 0.45  # the same between reviews in few columns, where novel rows announce a new state
_LATELY = 1 / 8  # of the sample: the latest rows, among which a new state's find their nearest
_CPU = torch.device("cpu")
_NONE = np.zeros(0)
_AHEAD = 1024  # rows judged at once; those past an early refresh are judged again


class Step(NamedTuple):
    state: Tensor  #: a lasting id for each row, or −1 if it is novel or in no state yet
    novel: Tensor
    events: list[Event]
    familiarity: Tensor  #: `Foam.familiarity` of each row, in the snapshot that judged it
    alarm: Tensor  #: whether it is the first row of an episode that a person should look at
    causes: list[Cause]  #: of the alarms


class Tracker(nn.Module):
    """Judges each row of a stream and then learns it.

    Rows are judged by a snapshot of the foam from the last refresh. Refreshes fall on the same rows
    however the stream is batched, so the answers do not depend on that. `state_dict` includes the
    foam.

    Args:
        foam: It should have `forgetting`, unless the stream never changes.
        false_alarm: The part of familiar rows that are called novel.
        sensitivity: Above 1 there are more alarms, and below it fewer.
        window: The length with which the rows were made by `delay_embed`, if they were.

    >>> from torchfoam import PointFoam
    >>> noise = torch.randn(600, generator=torch.Generator().manual_seed(0))
    >>> tracker = Tracker(PointFoam(1, forgetting=0.002))
    >>> _ = tracker.step(noise[:500])
    >>> step = tracker.step(noise[500:] + 20)
    >>> bool(step.novel[0]), int(step.state.median()), [event.kind for event in step.events]
    (True, 1, ['born'])
    >>> step.alarm.nonzero().tolist(), step.causes[0].change
    ([[0]], 'higher')
    """

    def __init__(
        self, foam: Foam, false_alarm: float = 0.01, *, sensitivity: float = 1.0, window: int = 1
    ) -> None:
        super().__init__()
        if not isinstance(foam, Foam):
            raise TypeError(f"foam must be a GridFoam or a PointFoam, got {type(foam).__name__}")
        self.foam = foam
        self.window = as_int(window, "window", 1, foam.dim)
        self._calibration = Calibration(false_alarm)
        self._alarms = Alarms(range(foam.dim - foam.dim // window, foam.dim), sensitivity)
        self._admission = Admission() if isinstance(foam, GridFoam) else None
        self._shaper = Space(foam.dim, 1.0, None, _CPU)
        self._states = States(foam.dim)
        self._interval = Interval(foam.dim)
        # In many columns a new state's rows are seldom novel, but they keep each other company.
        self._many = foam.dim > FEW_COLUMNS
        self._reviewed = 0  # rows, when the patterns were last looked for
        self._snapshot: Snapshot | None = None

    @property
    def false_alarm(self) -> float:
        return self._calibration.false_alarm

    @property
    def sensitivity(self) -> float:
        """It may be changed at any time."""
        return self._alarms.sensitivity

    @sensitivity.setter
    def sensitivity(self, value: float) -> None:
        self._alarms.tune(value)

    @property
    def rows(self) -> int:
        """How many rows it has judged."""
        return self._interval.start + self._interval.rows

    @property
    def states(self) -> dict[int, list[float]]:
        """The position of each living state, by id, deepest first."""
        return dict(self._states.marks)

    @property
    def threshold(self) -> float:
        """The familiarity below which a row is novel."""
        return self._calibration.threshold

    def remembered(self) -> tuple[np.ndarray, np.ndarray]:
        """A sample of the rows that it remembers, and the state of each."""
        return self._states.sample.rows.copy(), self._states.sample.home.copy()

    def restart(self, column: int, level: float, rows: int) -> None:
        """Say that a column measures something else from now on, starting from this `level`.

        The states move there. Its alarms forget its past, and are silent for that many `rows`.
        """
        column = as_int(column, "column", 0, self.foam.dim - 1)
        level = between(level, "level", -self.foam.space.farthest, self.foam.space.farthest)
        self._alarms.restart(column, level, as_int(rows, "rows", 0))
        self._states.sample.rows[:, column] = self._interval.judged().rows[:, column] = level
        for state, at in self._states.marks.items():
            self._states.marks[state] = [*at[:column], level, *at[column + 1 :]]
        if self._snapshot:
            self._prepare()

    @eager
    def step(self, x: Any, dt: Any = 1.0, *, gap: Any = 0.0) -> Step:
        """Judge the rows in turn and learn them; `dt` and `gap` are as in `Foam.learn`.

        A wild reading, even an infinite one, is novel and does no harm. NaN is an error.
        """
        foam: Foam = self._modules["foam"]  # type: ignore[assignment]
        given, shape = self._shaper.rows(x)
        rows = given.numpy(force=True).astype(np.float64, copy=False)
        largest = loops("judging").largest_size(rows)
        if math.isnan(largest):
            raise ValueError(f"x must not be NaN, but row {np.isnan(rows).any(1).argmax()} is")
        dt, gap = per_row(dt, "dt", shape, _CPU), per_row(gap, "gap", shape, _CPU)
        events = self._refresh() if self._interval.due else []
        count, at, span = len(rows), 0, dt + gap
        answers = np.empty(count, np.int64), np.empty(count, bool), np.empty(count)
        alarm = np.zeros(count, bool)
        causes: list[Cause] = []
        while at < count:
            interval = self._interval
            start = interval.rows
            stop = at + min(_AHEAD, interval.length - start)
            spans = (span, _NONE) if isinstance(span, float) else (0.0, span[at:stop].numpy())
            lowest = interval.judge(
                self._seen(rows[at:stop], largest), (foam.time, *spans), answers, at
            )
            stop = at + interval.rows - start
            timing = _some(dt, at, stop), _some(gap, at, stop)
            causes += self._learn(foam, rows[at:stop], lowest, *timing)
            if interval.due:
                usual = self._states.sample, self._snapshot
                events += (news := self._refresh())
                if interval.rows < interval.length and any(each.kind == "born" for each in news):
                    causes += explained(self._alarms.at_a_birth(self.rows - 1), interval, *usual)
            at = stop
        for cause in causes:
            alarm[cause.row - self.rows] = True
        found = [*map(torch.from_numpy, (*answers, alarm))]
        if len(shape) != 1 or foam.device != _CPU:
            found = [each.view(shape).to(foam.device) for each in found]
        return tuple.__new__(Step, (found[0], found[1], events, found[2], found[3], causes))

    def _seen(self, rows: np.ndarray, largest: float) -> tuple[np.ndarray, ...]:
        """The rows, their log heights, and `Homes.search` of them. None is over `largest`."""
        snapshot = self._snapshot
        assert snapshot
        if largest <= snapshot.space.farthest:
            return rows, snapshot.log_height(rows), *self._homes.search(rows)
        wild = abs(rows).max(1) > snapshot.space.farthest
        tame = np.where(wild[:, None], 0, rows)
        places, nearest = self._homes.search(tame)
        places[wild] = math.inf
        return rows, np.where(wild, -math.inf, snapshot.log_height(tame)), places, nearest

    def _learn(
        self, foam: Foam, rows: np.ndarray, lowest: float, dt: Amount, gap: Amount
    ) -> list[Cause]:
        """The rows that have just been judged, of which the least familiar was at `lowest`."""
        interval, admission = self._interval, self._admission
        start = interval.rows - len(rows)
        first = interval.start + start
        if math.isfinite(lowest):
            foam.learn(rows, dt=dt, gap=gap)
            if admission:
                admission.turned_away = 0
        else:
            learned = abs(rows).max(1) <= foam.space.farthest
            if admission and isinstance(foam, GridFoam):
                learned &= admission.admit(foam, self._box, rows.clip(-1e300, 1e300), first)
            foam.learn(np.where(learned[:, None], rows, 0), dt=dt, gap=gap, weight=learned)
            interval.record.age[start : interval.rows][~learned] = math.nan
        surprise = _NONE
        if not lowest >= self._calibration.threshold:
            surprise = self._calibration.surprise(interval.record.level[start : interval.rows])
        causes = self._alarms.raised(rows, surprise, first)
        return causes and explained(causes, interval, self._states.sample, self._snapshot)

    def _refresh(self) -> list[Event]:
        """Take a new snapshot. If the stream has changed or long run on, review the states too."""
        foam, last, states, rows = self.foam, self._interval, self._states, self.rows
        judged, early = last.judged(), last.rows < last.length
        if self._admission and self._admission.turned_away > foam.effective_rows:
            foam.forget()  # the stream has moved for good, to where this grid cannot follow
            self._admission.turned_away = 0
            states.take(Judged.blank(foam.dim), rows, math.inf)
        automatic = isinstance(foam, PointFoam) and foam.automatic
        self._snapshot = snapshot = Snapshot.of(foam)
        age = foam.forgetting * foam.time
        if not rows and foam.effective_rows > _SHORTEST and foam.mass > foam.outside:
            self._adopt(snapshot, age)
        apart = (judged.home < 0) & (judged.novel | (not self._many)) & bool(states.marks)
        self._calibration.update(judged.level, apart, max(rows, 1))
        states.take(judged, last.start, age)
        row = max(rows - 1, 0)
        events = states.fade(row)
        young = (_YOUNG if self._many else _PLAIN) * rows
        overdue = rows - self._reviewed >= min(_REVIEW * foam.effective_rows, young)
        if len(states.sample.rows) and (early or overdue or not states.marks):
            self._reviewed = rows
            if automatic:
                proposal = proposals.at_their_own_widths(states.sample.rows, foam.periodic)
            else:
                proposal = proposals.at_the_bandwidth(states.sample.rows, snapshot)
            events += states.update(proposal, snapshot, row)
        length = np.clip(_REFRESH * foam.effective_rows, _SHORTEST, _LONGEST)
        length = 1 if snapshot.empty else int(min(length, 1 + _YOUNG * rows))
        self._interval = last.following(length, any(each.kind == "born" for each in events))
        self._prepare()
        return events

    def _adopt(self, snapshot: Snapshot, age: float) -> None:
        """Begin with a foam that has learned already, by rows like those that it learned."""
        rows = self.foam.remembered(_LONGEST).cpu().numpy()
        size = len(rows)
        sample = Judged(
            rows, np.zeros(size), np.full(size, -1), np.zeros(size, bool), np.full(size, age)
        )
        self._states.take(sample, -size, age)
        draws = snapshot.draws(round(2 / self.false_alarm) + 1000)
        levels = snapshot.log_height(draws) + snapshot.space.log_peak
        self._calibration.threshold = float(np.quantile(levels, self.false_alarm / 2))

    def _prepare(self) -> None:
        """What follows from the snapshot and the states."""
        assert self._snapshot
        rows = self._states.sample.rows
        self._homes = Homes(self._states, self._snapshot)
        self._box = hull(None, rows) if self._admission and len(rows) else None
        space, calibration = self._snapshot.space, self._calibration
        farthest = space.farthest
        box = np.outer([-farthest, farthest], np.ones(self.foam.dim))
        if isinstance(self.foam, GridFoam):
            box = reach(self.foam, self._box).clip(-farthest, farthest)
        rule = Rule(
            box, space.log_peak, calibration.threshold, self.false_alarm, self.foam.forgetting
        )
        lately = int(_LATELY * len(rows)) if self._many else 0
        self._interval.prepare(self._homes.arrays, rule, lately, self._places)

    def _places(self, rows: np.ndarray) -> np.ndarray:
        """As `_seen` gives them."""
        return self._seen(rows, math.inf)[2] if len(rows) else self._homes.search(rows)[0]

    # Saving

    def get_extra_state(self) -> dict[str, Any]:
        return {
            "snapshot": self._snapshot and self._snapshot.pack(),
            "interval": self._interval.pack(),
            "reviewed": self._reviewed,
            "calibration": self._calibration.pack(),
            "states": self._states.pack(),
            "alarms": self._alarms.pack(),
            "admission": self._admission and self._admission.pack(),
        }

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        if "round" in state:
            state = format1.migrated(state, self.foam)
        self._calibration.load(state["calibration"])
        self._interval = Interval.unpack(state["interval"])
        self._reviewed = state["reviewed"]
        self._states = States.unpack(state["states"])
        if state["alarms"]:
            self._alarms.load(state["alarms"])
        if self._admission:
            self._admission.load(state["admission"])
        self._snapshot = state["snapshot"] and Snapshot.unpack(state["snapshot"], self.foam)
        if self._snapshot:
            self._prepare()

    def pack(self) -> dict[str, Any]:
        """All that `unpack` needs, as tensors and plain values."""
        return {
            "foam": self.foam.pack(),
            "false_alarm": self.false_alarm,
            "sensitivity": self.sensitivity,
            "window": self.window,
            "tracker": self.get_extra_state(),
        }

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> Self:
        options = {key: packed[key] for key in ("sensitivity", "window") if key in packed}
        tracker = cls(unpack_foam(packed["foam"]), packed["false_alarm"], **options)
        tracker.set_extra_state(packed["tracker"])
        return tracker

    def save(self, path: archive.PathLike) -> None:
        """Write a file for `torchfoam.load`. If that fails, an older file is left whole."""
        archive.write(path, "Tracker", self.pack())


def _some(amount: Amount, start: int, stop: int) -> Amount:
    return amount if isinstance(amount, float) else amount[start:stop]

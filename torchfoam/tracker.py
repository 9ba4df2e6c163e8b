"""Which state a stream is in, and when it enters a new one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from . import archive
from .clock import per_row
from .foam import Foam, GridFoam, PointFoam
from .gate import Gate
from .kernels import eager
from .novelty import Calibration
from .states import Event, States

_LONGEST, _SHORTEST = 8192, 16  # rows between reviews
_PATIENCE = 6  # unexpected rows without a state that bring a review forward


class Step(NamedTuple):
    state: Tensor  #: a lasting id for each row, or −1 if it is novel or in no state yet
    novel: Tensor
    events: list[Event]
    familiarity: Tensor  #: the log density by which each row was judged


class Tracker(nn.Module):
    """Judges each row of a stream and then learns it.

    Rows are judged by a copy of the foam from the last review. Reviews come eight times in each
    span of the memory, and sooner when unknown rows gather. They fall on the same rows however the
    stream is batched, so the answers do not depend on that. `state_dict` includes the foam.

    Args:
        foam: It should have `forgetting`, unless the stream never changes.
        false_alarm: The part of familiar rows that are called novel.

    >>> from torchfoam import PointFoam
    >>> noise = torch.randn(600, generator=torch.Generator().manual_seed(0))
    >>> tracker = Tracker(PointFoam(1, bandwidth=1.0, forgetting=0.002))
    >>> _ = tracker.step(noise[:500])
    >>> step = tracker.step(noise[500:] + 20)
    >>> bool(step.novel[0]), int(step.state[-1]), [event.kind for event in step.events]
    (True, 1, ['born'])
    """

    def __init__(self, foam: Foam, false_alarm: float = 0.01) -> None:
        super().__init__()
        if not isinstance(foam, Foam):
            raise TypeError(f"foam must be a GridFoam or a PointFoam, got {type(foam).__name__}")
        self.foam = foam
        self._calibration, self._states = Calibration(false_alarm), States()
        self._gate = Gate(foam.storage.mesh) if isinstance(foam, GridFoam) else None
        self._round = _Round()

    @property
    def false_alarm(self) -> float:
        return self._calibration.false_alarm

    @property
    def rows(self) -> int:
        """How many rows it has judged."""
        return self._round.start + self._round.rows

    @property
    def states(self) -> dict[int, list[float]]:
        """The position of each living state, by id, deepest first."""
        return dict(self._states.marks)

    @property
    def threshold(self) -> float:
        """The familiarity below which a row is novel."""
        return self._calibration.threshold + self.foam.storage.space.log_peak

    @eager
    def step(self, x: Any, dt: Any = 1.0, *, gap: Any = 0.0) -> Step:
        """Judge the rows in turn and learn them; `dt` and `gap` are as in `Foam.learn`.

        A wild reading, even an infinite one, is novel and does no harm. NaN is an error.
        """
        space = self.foam.storage.space
        rows, shape = space.rows(x)
        rows = rows.detach().double()
        if (missing := rows.isnan().any(1)).any():
            raise ValueError(f"x must not be NaN, but row {int(missing.nonzero()[0])} is")
        usable = space.usable(rows).cpu().numpy()
        timing = [
            per_row(each, name, shape, rows.device) for name, each in (("dt", dt), ("gap", gap))
        ]
        state, level = np.full(len(rows), -1), np.full(len(rows), -math.inf)
        novel, events, at = np.zeros(len(rows), bool), [], 0
        if self._round.judge is None:
            events += self._review()
        while at < len(rows):
            part = slice(at, at + self._round.length - self._round.rows)
            near = usable[part] & (
                self._gate.near(rows[part].cpu().numpy()) if self._gate else True
            )
            self._judge(rows[part], usable[part], level[part], state[part])
            novel[part] = (level[part] < self._calibration.threshold) | ~near
            state[part][novel[part]] = -1
            part = slice(at, at + self._round.until_review(state[part] < 0, self.false_alarm))
            self._learn(
                rows[part], usable[part], *(t if isinstance(t, float) else t[part] for t in timing)
            )
            near = near[: part.stop - at]
            self._round.note(rows[part], np.where(near, level[part], math.nan), novel[part] & near)
            at = part.stop
            state[at : at + self._round.length] = -1
            if self._round.due:
                events += self._review()
        answers = (state, novel, level + space.log_peak)
        ids, flags, density = (
            torch.from_numpy(each).view(shape).to(rows.device) for each in answers
        )
        return Step(ids, flags, events, density)

    def _judge(
        self, rows: Tensor, usable: np.ndarray, level: np.ndarray, state: np.ndarray
    ) -> None:
        """Fill in `level` and `state` by the last review."""
        assert self._round.judge
        landscape = self._round.judge.landscape()
        if len(landscape.minima) and usable.any():
            rows = rows if usable.all() else rows[usable]
            level[usable] = landscape.storage.familiarity(rows).cpu().numpy()
            ids = self._states.of_minimum
            state[usable] = (
                ids[0] if (ids == ids[0]).all() else ids[landscape.minimum_of(rows).cpu().numpy()]
            )

    def _learn(self, rows: Tensor, usable: np.ndarray, dt: Any, gap: Any) -> None:
        if self._gate:
            usable = usable & self._gate.admit(
                rows.nan_to_num().clamp(-1e300, 1e300).cpu().numpy(), self.rows
            )
        if usable.all():
            self.foam.learn(rows, dt=dt, gap=gap)
        else:
            weight = torch.from_numpy(usable).to(rows.device)
            self.foam.learn(torch.where(weight[:, None], rows, 0), dt=dt, gap=gap, weight=weight)

    def _review(self) -> list[Event]:
        foam, last, gate = self.foam, self._round, self._gate
        if gate and gate.turned_away > foam.effective_rows:
            foam.forget()  # the stream has moved for good, to where this grid cannot follow
            gate.turned_away = 0
        options: dict[str, Any] = foam.options() | {"device": foam.device, "dtype": torch.float64}
        judge = (GridFoam if gate else PointFoam)(**options).merge(foam)
        if isinstance(judge, PointFoam) and foam.dim <= 3:
            judge.storage.coarsen(0.7)
        landscape = judge.landscape()
        events = self._states.update(landscape, max(self.rows - 1, 0))
        self._calibration.update(np.concatenate([np.zeros(0), *last.levels]), max(self.rows, 1))
        born = [event.state for event in events if event.kind == "born"]
        if born and last.alarms:  # the first rows of a new state were no false alarms
            numbers, places = zip(*last.alarms, strict=True)
            basins = landscape.minimum_of(landscape.minima.new_tensor(places)).cpu().numpy()
            first = np.isin(self._states.of_minimum[basins], born)
            self._calibration.strike(self.rows - np.array(numbers)[first])
            self._calibration.update(np.zeros(0), self.rows)
        length = int(np.clip(foam.effective_rows / 8, _SHORTEST, _LONGEST))
        length = min(length, 1 + self.rows // 2)
        if not self.rows and foam.effective_rows > 10 and len(landscape.minima):
            # A foam that has learned already is calibrated on its own draws, to begin with.
            draws = judge.sample(
                round(2 / self.false_alarm) + 1000, torch.Generator().manual_seed(0)
            )
            self._calibration.threshold = float(
                judge.storage.familiarity(draws).quantile(self.false_alarm / 2)
            )
        early = last.rows < last.length and not born
        patience = min(1.5 * last.patience, _LONGEST) if early else _PATIENCE
        self._round = _Round(
            judge, self.rows, length if judge.mass else 1, patience, last.alarms[-256:]
        )
        if gate:
            gate.survey(landscape)
        return events

    # Saving

    def get_extra_state(self) -> dict[str, Any]:
        calibration, states, gate = self._calibration, self._states, self._gate
        return {
            "round": self._round.pack(),
            "calibration": (torch.tensor(calibration.levels), calibration.threshold),
            "states": (dict(states.marks), states.issued, torch.tensor(states.of_minimum)),
            "gate": gate and (list(gate.waiting), gate.turned_away),
        }

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        self._round = _Round.unpack(state["round"], self.foam.device)
        levels, self._calibration.threshold = state["calibration"]
        marks, self._states.issued, ids = state["states"]
        self._calibration.levels = levels.cpu().numpy().copy()
        self._states.marks, self._states.of_minimum = dict(marks), ids.cpu().numpy()
        if self._gate and self._round.judge:
            self._gate.waiting, self._gate.turned_away = list(state["gate"][0]), state["gate"][1]
            self._gate.survey(self._round.judge.landscape())

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        if self._round.judge:
            self._round.judge.to(self.foam.device)
        return self

    def pack(self) -> dict[str, Any]:
        """All that `unpack` needs, as tensors and plain values."""
        own = self.get_extra_state()
        return {"foam": self.foam.pack(), "false_alarm": self.false_alarm, "tracker": own}

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> Self:
        tracker = cls(Foam.unpack(packed["foam"]), packed["false_alarm"])
        tracker.set_extra_state(packed["tracker"])
        return tracker

    def save(self, path: archive.PathLike) -> None:
        """Write a file for `torchfoam.load`. If that fails, an older file is left whole."""
        archive.write(path, "Tracker", self.pack())


@dataclass
class _Round:
    """The rows from one review to the next."""

    judge: Foam | None = None
    start: int = 0
    length: int = 0
    patience: float = _PATIENCE
    alarms: list[tuple[int, list[float]]] = field(default_factory=list)  #: the latest novel rows
    levels: list[np.ndarray] = field(default_factory=list)
    rows: int = 0
    unknown: int = 0
    due: bool = False

    def until_review(self, unknown: np.ndarray, false_alarm: float) -> int:
        """How many of the next rows come before the review, given which have no state."""
        count, rows = self.unknown + np.cumsum(unknown), self.rows + np.arange(1, len(unknown) + 1)
        due = (count > self.patience + 2.5 * false_alarm * rows) | (rows == self.length)
        taken = int(due.argmax()) + 1 if due.any() else len(due)
        self.unknown, self.due = int(count[taken - 1]), bool(due[taken - 1])
        return taken

    def note(self, rows: Tensor, levels: np.ndarray, novel: np.ndarray) -> None:
        if len(which := np.flatnonzero(novel)):
            numbers = (self.start + self.rows + which).tolist()
            self.alarms += zip(numbers, rows[which].tolist(), strict=True)
        self.levels.append(levels.copy())
        self.rows += len(levels)

    def pack(self) -> dict[str, Any]:
        return {
            "judge": self.judge and self.judge.pack(),
            "start": self.start,
            "length": self.length,
            "patience": self.patience,
            "alarms": list(self.alarms),
            "levels": torch.from_numpy(np.concatenate([np.zeros(0), *self.levels])),
            "rows": self.rows,
            "unknown": self.unknown,
            "due": self.due,
        }

    @classmethod
    def unpack(cls, packed: Mapping[str, Any], device: torch.device) -> Self:
        return cls(
            judge=packed["judge"] and Foam.unpack(packed["judge"], device),
            start=packed["start"],
            length=packed["length"],
            patience=packed["patience"],
            alarms=list(packed["alarms"]),
            levels=[packed["levels"].cpu().numpy()],
            rows=packed["rows"],
            unknown=packed["unknown"],
            due=packed["due"],
        )

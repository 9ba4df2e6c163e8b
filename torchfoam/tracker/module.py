"""The tracker: it judges each row by a snapshot of its foam, and then learns it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from .. import archive
from ..admission import Admission, hull, near
from ..checks import per_row
from ..foam import Foam, GridFoam, PointFoam, unpack_foam
from ..kernels import eager
from ..landscape import Landscape
from .calibration import Calibration
from .interval import PATIENCE, Interval
from .states import Event, States

_LONGEST, _SHORTEST = 8192, 16  # rows between refreshes


class Step(NamedTuple):
    state: Tensor  #: a lasting id for each row, or −1 if it is novel or in no state yet
    novel: Tensor
    events: list[Event]
    familiarity: Tensor  #: `Foam.familiarity` of each row, in the snapshot that judged it


class Tracker(nn.Module):
    """Judges each row of a stream and then learns it.

    Rows are judged by a copy of the foam from the last refresh. Refreshes come eight times in each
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
        self._admission = Admission() if isinstance(foam, GridFoam) else None
        self._box: np.ndarray | None = None  # around the memory, at the last refresh
        self._interval = Interval()

    @property
    def false_alarm(self) -> float:
        return self._calibration.false_alarm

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
        return self._calibration.threshold + self.foam.space.log_peak

    @eager
    def step(self, x: Any, dt: Any = 1.0, *, gap: Any = 0.0) -> Step:
        """Judge the rows in turn and learn them; `dt` and `gap` are as in `Foam.learn`.

        A wild reading, even an infinite one, is novel and does no harm. NaN is an error.
        """
        space = self.foam.space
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
        if self._interval.snapshot is None:
            events += self._refresh()
        while at < len(rows):
            part = slice(at, at + self._interval.length - self._interval.rows)
            held = usable[part] & self._near(rows[part])
            self._assess(rows[part], usable[part], level[part], state[part])
            novel[part] = (level[part] < self._calibration.threshold) | ~held
            state[part][novel[part]] = -1
            part = slice(at, at + self._interval.until_refresh(state[part] < 0, self.false_alarm))
            self._learn(
                rows[part], usable[part], *(t if isinstance(t, float) else t[part] for t in timing)
            )
            held = held[: part.stop - at]
            self._interval.note(
                rows[part], np.where(held, level[part], math.nan), novel[part] & held
            )
            at = part.stop
            state[at : at + self._interval.length] = -1
            if self._interval.due:
                events += self._refresh()
        answers = (state, novel, level + space.log_peak)
        ids, flags, density = (
            torch.from_numpy(each).view(shape).to(rows.device) for each in answers
        )
        return Step(ids, flags, events, density)

    def _near(self, rows: Tensor) -> Any:
        foam = self.foam
        return near(foam, self._box, rows.cpu().numpy()) if isinstance(foam, GridFoam) else True

    def _assess(
        self, rows: Tensor, usable: np.ndarray, level: np.ndarray, state: np.ndarray
    ) -> None:
        """Fill in `level` and `state` by the last refresh."""
        assert self._interval.snapshot
        landscape = self._interval.snapshot.landscape()
        if len(landscape.minima) and usable.any():
            rows = rows if usable.all() else rows[usable]
            level[usable] = self._interval.log_height(rows).cpu().numpy()
            ids = self._states.of_minimum
            state[usable] = (
                ids[0] if (ids == ids[0]).all() else ids[landscape.minimum_of(rows).cpu().numpy()]
            )

    def _learn(self, rows: Tensor, usable: np.ndarray, dt: Any, gap: Any) -> None:
        if self._admission and isinstance(self.foam, GridFoam):
            values = rows.nan_to_num().clamp(-1e300, 1e300).cpu().numpy()
            usable = usable & self._admission.admit(self.foam, self._box, values, self.rows)
        if usable.all():
            self.foam.learn(rows, dt=dt, gap=gap)
        else:
            weight = torch.from_numpy(usable).to(rows.device)
            self.foam.learn(torch.where(weight[:, None], rows, 0), dt=dt, gap=gap, weight=weight)

    def _refresh(self) -> list[Event]:
        foam, last, admission = self.foam, self._interval, self._admission
        if admission and admission.turned_away > foam.effective_rows:
            foam.forget()  # the stream has moved for good, to where this grid cannot follow
            admission.turned_away = 0
        options: dict[str, Any] = foam.options() | {"device": foam.device, "dtype": torch.float64}
        options["bandwidth"] = foam.space.widths
        snapshot = (GridFoam if admission else PointFoam)(**options).merge(foam)
        if isinstance(snapshot, PointFoam) and foam.dim <= 3:
            snapshot.coarsen(0.7)
        landscape = snapshot.landscape()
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
            draws = snapshot.sample(
                round(2 / self.false_alarm) + 1000, torch.Generator().manual_seed(0)
            )
            self._calibration.threshold = float(
                snapshot.familiarity(draws).quantile(self.false_alarm / 2) - foam.space.log_peak
            )
        early = last.rows < last.length and not born
        patience = min(1.5 * last.patience, _LONGEST) if early else PATIENCE
        self._interval = Interval(
            snapshot, self.rows, length if snapshot.mass else 1, patience, last.alarms[-256:]
        )
        if admission:
            self._box = _around(landscape)
        return events

    # Saving

    def get_extra_state(self) -> dict[str, Any]:
        calibration, states, admission = self._calibration, self._states, self._admission
        return {
            "round": self._interval.pack(),
            "calibration": (torch.tensor(calibration.levels), calibration.threshold),
            "states": (dict(states.marks), states.issued, torch.tensor(states.of_minimum)),
            "gate": admission and (list(admission.waiting), admission.turned_away),
        }

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        self._interval = Interval.unpack(state["round"], self.foam.device)
        levels, self._calibration.threshold = state["calibration"]
        marks, self._states.issued, ids = state["states"]
        self._calibration.levels = levels.cpu().numpy().copy()
        self._states.marks, self._states.of_minimum = dict(marks), ids.cpu().numpy()
        if self._admission and self._interval.snapshot:
            self._admission.waiting, self._admission.turned_away = (
                list(state["gate"][0]),
                state["gate"][1],
            )
            self._box = _around(self._interval.snapshot.landscape())

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        if self._interval.snapshot:
            self._interval.snapshot.to(self.foam.device)
        return self

    def pack(self) -> dict[str, Any]:
        """All that `unpack` needs, as tensors and plain values."""
        own = self.get_extra_state()
        return {"foam": self.foam.pack(), "false_alarm": self.false_alarm, "tracker": own}

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> Self:
        tracker = cls(unpack_foam(packed["foam"]), packed["false_alarm"])
        tracker.set_extra_state(packed["tracker"])
        return tracker

    def save(self, path: archive.PathLike) -> None:
        """Write a file for `torchfoam.load`. If that fails, an older file is left whole."""
        archive.write(path, "Tracker", self.pack())


def _around(landscape: Landscape) -> np.ndarray | None:
    return hull(None, landscape.seeds.position.cpu().numpy()) if len(landscape.minima) else None

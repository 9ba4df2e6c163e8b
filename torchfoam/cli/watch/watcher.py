"""All that `torchfoam watch` knows about a stream, and saves: from lines of text to answers."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from ...foam import PointFoam
from ...series import delay_embed
from ...tables import times
from ...tables.columns import listed
from ...tables.layout import SNIFFED
from ...tables.lines import Lines
from ...tables.reader import Reader, Rows
from ...tracker import Cause, Event, Tracker
from ..terminal import say, working
from .bookmark import Bookmark, keys_of
from .compiling import compile_loops
from .latecomers import Latecomers
from .outages import Outages
from .pace import MEMORY, Pace, pace_of
from .settings import Settings
from .silences import Silences
from .totals import Totals

_INSTANT = 1e-9  # of 1 / forgetting: how long a stamped row lasts, so that all weigh the same
_CAPACITY = 4096
_DOUBTS = 10  # wrong stamps that are each reported, before only every hundredth is
Remarks = list[tuple[int, str]]  #: each with its row


class Answers(NamedTuple):
    row: np.ndarray
    state: np.ndarray
    novel: np.ndarray
    text: list[str]
    events: list[Event]  #: numbered as `row` is
    causes: list[Cause]  #: likewise
    axes: list[str]  #: the names of the causes' columns

    @classmethod
    def unknown(cls, rows: np.ndarray, events: list[Event]) -> "Answers":
        size = len(rows)
        return cls(rows, np.full(size, -1), np.zeros(size, bool), [""] * size, events, [], [])


class Watcher:
    """Until the warm-up has settled the columns, lines are kept and answered as unknown."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.device: Any = "cpu"
        self.sensitivity = 1.0
        self.early: list[str] = []
        self.rows = 0  #: answered or reported so far
        self.mark = Bookmark()
        self.reader: Reader | None = None
        self.tracker: Tracker | None = None
        self._recent: torch.Tensor | None = None  # the rows before the next, for its window
        self._pace: Pace | None = None
        self._totals: Totals | None = None
        self._outages: Outages | None = None
        self._latecomers, self._silences = Latecomers({}), Silences()
        self.skipped = 0  #: rows, in this run
        self._draft: Reader | None = None  # from the first `_drafted` of the early lines
        self._drafted = self._doubts = 0

    def feed(self, lines: Lines, final: bool = False) -> list[Answers]:
        """Answer these lines. `final` says that no more are there to be read."""
        answers = []
        while lines.text and not self.tracker:
            wanted = self.settings.warm_up + self.settings.window - 1 - self.rows
            answers.append(self._warm(lines.part(0, wanted)))
            lines = lines.part(wanted)
        if self.reader and lines.text:
            rows = self.reader.read(lines.text)
            self.mark.add(keys_of(rows))
            rows, remarks = self._bridged(rows)
            answers += self._track(rows, self._number(rows, lines, remarks), lines, final)
        return answers

    # The warm-up

    def draft(self) -> Reader | None:
        """The reader; or one for the early lines, made again each time that they have doubled."""
        if not self.reader and len(self.early) >= 2 * self._drafted:
            try:
                self._draft, self._drafted = self._reader(final=False)[0], len(self.early)
            except ValueError:
                if len(self.early) > SNIFFED:
                    raise
        return self.reader or self._draft

    def timed_draft(self) -> Reader | None:
        """One that reads the early lines' times too, if their form can be told yet."""
        try:
            return self._reader(final=False, clocked=True)[0]
        except ValueError:
            return None

    def _reader(self, final: bool, clocked: bool = False) -> tuple[Reader, list[str]]:
        options, (given, timed) = self.settings, self.settings.memory()
        reader = Reader.of(self.early, options.decimal)
        time = options.time or final or clocked
        remarks = reader.choose(self.early, options.columns, time, options.time_format)
        if final and given and timed and not reader.clock:
            raise ValueError(
                f"--half-life {options.half_life} needs a time column; name it with --time"
            )
        if not final:  # the marks may not be told yet, and nothing is learned by this reader
            reader.marks.given = reader.marks.given or reader.marks.likeliest()
        return reader, remarks

    def _warm(self, lines: Lines) -> Answers:
        held, before = len(self.early), self._draft
        self.early += lines.text
        if not (draft := self.draft()):
            return Answers.unknown(np.zeros(0, int), [])
        if draft is before:
            rows, remarks = self._bridged(draft.read(lines.text))
        else:  # another reading may find other rows among the lines held
            lines = Lines.joined([Lines.of(self.early[:held], lines.number[0] - held), lines])
            self._outages = None
            rows, remarks = _after(*self._bridged(draft.read(self.early)), self.rows)
        numbers = self._number(rows, lines, remarks)
        if self.rows < self.settings.warm_up + self.settings.window - 1:
            return Answers.unknown(numbers, [])
        last = int(numbers[-1]) if len(numbers) else self.rows - 1
        return Answers.unknown(numbers, [event._replace(row=last) for event in self._begin()])

    def _begin(self) -> list[Event]:
        options, lines = self.settings, Lines.of(self.early)
        reader, remarks = self._reader(final=True)
        self._outages = None
        rows = self._bridged(reader.read(self.early))[0]
        good, names = rows.good, [reader.names[at] for at in reader.used]
        if good.sum() < options.window:
            raise ValueError("too few rows of the warm-up could be read")
        if options.bandwidth and len(options.bandwidth) not in (1, len(names)):
            raise ValueError(f"--bandwidth must be one number or {len(names)}, for {listed(names)}")
        half_life, timed = options.memory()
        span = f"{half_life or MEMORY:g} rows"
        if timed and reader.clock and rows.time is not None:
            self._pace = pace_of(rows.time[good], half_life, reader.clock.period)
            half_life = self._pace.half_life
            clock = listed([reader.names[at] for at in reader.clock.columns])
            span = f"{times.spoken(half_life)} by {clock}"
            if self._pace.backwards:
                remarks.append("The newest row comes first, so alarms are raised in reversed time.")
        half_life, dim = half_life or MEMORY, len(names) * options.window
        foam = PointFoam(
            dim,
            options.bandwidth and np.resize(options.bandwidth, dim),
            forgetting=math.log(2) / half_life,
            capacity=_CAPACITY,
            device=self.device,
        )
        self.tracker = Tracker(
            foam, options.false_alarm, sensitivity=self.sensitivity, window=options.window
        )
        self.mark.add(keys_of(rows))
        self.reader, self.early, self._totals = reader, [], Totals(rows.values[good])
        for remark in remarks:
            say(remark)
        say(f"Watching {listed(self.columns())}, with a half-life of {span}.")
        with working("Learning the warm-up"):
            (answers,) = self._track(rows, np.flatnonzero(good), lines, False)
        return answers.events

    def finish(self) -> None:
        """At the end of the input, say what kept the warm-up from ending, if anything did."""
        if not self.tracker:
            self._reader(final=False)
            say(f"The stream ended after {self.rows} rows, within the warm-up; see --warm-up.")

    # In it and after it

    def _bridged(self, rows: Rows) -> tuple[Rows, Remarks]:
        """With the gaps filled in that are no faults; and remarks on those."""
        self._outages = self._outages or Outages(rows.values.shape[1])
        filled, began = self._outages.bridged(rows)
        why = "as such gaps last or recur, last values now fill them"
        return filled, [(row, f"{rows.faults[row]}; {why}") for row in began]

    def _number(self, rows: Rows, lines: Lines, remarks: Remarks) -> np.ndarray:
        """Count the rows. Report the faulty ones among these `remarks`, and number the others."""
        faults = [(row, f"skipped, as {fault}") for row, fault in rows.faults.items()]
        for row, remark in sorted(faults + remarks):
            say(f"line {lines.number[rows.line[row]]}: {remark}")
        numbers = self.rows + np.flatnonzero(rows.good)
        self.rows += len(rows.line)
        self.skipped += len(rows.line) - len(numbers)
        return numbers

    def _track(self, rows: Rows, numbers: np.ndarray, lines: Lines, final: bool) -> list[Answers]:
        assert self.tracker
        if not (good := rows.good).any():
            return []
        line, gaps = rows.line[good], None
        if self._pace and rows.time is not None:
            gaps, doubted = self._pace.gaps(rows.time[good], final)
            for at in doubted:
                self._doubt(int(lines.number[line[max(at, 0)]]) - (at < 0))
        self._totals = self._totals or Totals(rows.values[good][:1])
        values, text = rows.values[good], [lines.text[at] for at in line.tolist()]
        strides = np.ones(len(line))
        if gaps is not None and self._pace:
            strides = np.round(gaps / self._pace.usual)
        read, spare = np.isfinite(rows.legible[good]), rows.spare[good]
        for row, column in self._latecomers.beginning(spare) if spare.size else ():
            say(
                f"row {numbers[row]}: {self._spare()[column]} has a reading; after 100 it can "
                "raise alarms, but has no part in the states"
            )
        answers, at = [], 0
        while at < len(values):
            series, turns = self._totals.watched(values[at:], read[at:], numbers[at:], strides[at:])
            for column, level, settling in turns:
                say(f"row {numbers[at]}: from here on, {self.columns()[column]} is watched")
                for axis in range(column, self.tracker.foam.dim, values.shape[1]):
                    self.tracker.restart(axis, level, settling)
            part = slice(at, at + len(series))
            found = self._step(
                series, None if gaps is None else gaps[part], numbers[part], text[part]
            )
            answers.append(self._with_gaps(found, numbers[part], read[part], spare[part]))
            at = part.stop
        return answers

    def _with_gaps(
        self, found: Answers, numbers: np.ndarray, read: np.ndarray, spare: np.ndarray
    ) -> Answers:
        """With the alarms of sensors that began late, and of those that have stopped."""
        axes = self.axes()
        late = self._latecomers.raised(spare, numbers, self.sensitivity)
        causes = found.causes + [
            each._replace(column=len(axes) + (each.column or 0)) for each in late
        ]
        read, first = np.hstack([read, np.isfinite(spare)]), len(axes) - read.shape[1]
        causes = self._silences.amended(causes, read, numbers, first)
        return found._replace(causes=causes, axes=axes + self._spare())

    def _spare(self) -> list[str]:
        assert self.reader
        return [self.reader.names[at] for at in self.reader.spare]

    def _step(
        self, rows: np.ndarray, gaps: np.ndarray | None, numbers: np.ndarray, text: list[str]
    ) -> Answers:
        assert self.tracker
        compile_loops(self.tracker.foam.dim, not self.settings.bandwidth)
        series, window = torch.from_numpy(rows), self.settings.window
        series = series if self._recent is None else torch.cat([self._recent, series])
        x = delay_embed(series, window)
        self._recent = series[max(0, len(series) - window + 1) :].clone()
        first, timing = len(numbers) - len(x), {}
        if gaps is not None:
            timing = {"dt": _INSTANT / self.tracker.foam.forgetting, "gap": gaps[first:]}
        numbers, before = numbers[first:], self.tracker.rows
        step, offset = self.tracker.step(x, **timing), self.offset()
        events = [
            each._replace(
                row=int(numbers[max(each.row - before, 0)]),
                position=(each.position - offset).tolist(),
            )
            for each in step.events
        ]
        causes = [
            _less(each, offset)._replace(row=int(numbers[each.row - before]))
            for each in step.causes
        ]
        state, novel = step.state.cpu().numpy(), step.novel.cpu().numpy()
        return Answers(numbers, state, novel, text[first:], events, causes, [])

    def _doubt(self, line: int) -> None:
        self._doubts += 1
        if self._doubts <= _DOUBTS or not self._doubts % 100:
            so_far = f" ({self._doubts} such so far)" * (self._doubts >= _DOUBTS)
            say(
                f"line {line}: its time stamp is out of step, so the row is taken as of now{so_far}"
            )

    def columns(self) -> list[str]:
        """The names of what is watched."""
        assert self.reader
        names = [self.reader.names[at] for at in self.reader.used]
        totals = self._totals.which if self._totals else [False] * len(names)
        return [
            f"the rise of {name}" if on else name for name, on in zip(names, totals, strict=True)
        ]

    def axes(self) -> list[str]:
        """The names of the foam's."""
        lags = range(1 - self.settings.window, 1)
        return [f"{name}[{lag}]" if lag else name for lag in lags for name in self.columns()]

    def offset(self) -> np.ndarray:
        """What has been added on each of those axes; see `Totals`."""
        assert self.tracker
        return np.resize(self._totals.offset if self._totals else 0.0, self.tracker.foam.dim)

    # Saving

    def pack(self) -> dict[str, Any]:
        return {
            "settings": self.settings.pack(),
            "early": list(self.early),
            "rows": self.rows,
            "sensitivity": self.sensitivity,
            "mark": self.mark.pack(),
            "reader": self.reader and self.reader.pack(),
            "tracker": self.tracker and self.tracker.pack(),
            "recent": self._recent,
            "pace": self._pace and self._pace.pack(),
            "totals": self._totals and self._totals.pack(),
            "outages": self._outages and self._outages.pack(),
            "latecomers": self._latecomers.pack(),
            "silences": self._silences.pack(),
        }

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> Self:
        watcher = cls(Settings.unpack(packed["settings"]))
        watcher.early, watcher.rows = list(packed["early"]), packed["rows"]
        watcher.mark = Bookmark.unpack(packed["mark"])
        watcher.reader = packed["reader"] and Reader.unpack(packed["reader"])
        window = {"window": watcher.settings.window}
        watcher.tracker = packed["tracker"] and Tracker.unpack(packed["tracker"] | window)
        watcher._recent = packed["recent"]
        if "pace" in packed:
            watcher.sensitivity = packed["sensitivity"]
            watcher._pace = packed["pace"] and Pace.unpack(packed["pace"])
            watcher._totals = packed["totals"] and Totals.unpack(packed["totals"])
            watcher._outages = packed["outages"] and Outages.unpack(packed["outages"])
            watcher._latecomers = Latecomers(packed["latecomers"])
            watcher._silences = Silences(packed["silences"])
        elif watcher.tracker:
            watcher._from_format_1(packed["last_time"])
        return watcher

    def configure(self, device: Any, sensitivity: float | None, decimal: str | None) -> None:
        """The options that may change from one run to the next."""
        self.device = device
        self.settings = self.settings._replace(decimal=decimal or self.settings.decimal)
        self.sensitivity = sensitivity or self.sensitivity
        if self.tracker and self.reader:
            self.tracker.to(device)
            self.tracker.sensitivity = self.sensitivity
            self.reader.marks.given = decimal or self.reader.marks.given

    def restored(self, packed: Mapping[str, Any]) -> Self:
        """An earlier state, with this one's options."""
        watcher = self.unpack(packed)
        watcher.configure(self.device, self.sensitivity, self.settings.decimal)
        return watcher

    def _from_format_1(self, last_time: float | None) -> None:
        """Its bandwidth was fixed by the warm-up, and its clock was the last stamp."""
        assert self.tracker
        assert self.reader
        foam = self.tracker.foam
        if isinstance(foam, PointFoam) and not self.settings.bandwidth:
            foam.bandwidth = None
        if self.reader.clock and last_time is not None:
            usual = foam.time / max(self.tracker.rows - 1, 1)
            self._pace = Pace(usual, math.log(2) / foam.forgetting, self.reader.clock.period, False)
            self._pace.now = self._pace.last = last_time


def _less(cause: Cause, offset: np.ndarray) -> Cause:
    if cause.column is None:
        return cause
    shift = offset[cause.column].item()
    return cause._replace(value=cause.value - shift, expected=cause.expected - shift)


def _after(rows: Rows, remarks: Remarks, done: int) -> tuple[Rows, Remarks]:
    faults = {row - done: fault for row, fault in rows.faults.items() if row >= done}
    line, values, legible = rows.line[done:], rows.values[done:], rows.legible[done:]
    later = [(row - done, remark) for row, remark in remarks if row >= done]
    return Rows(line, values, None, faults, legible, rows.spare[done:]), later

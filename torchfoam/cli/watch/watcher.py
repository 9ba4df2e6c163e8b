"""All that `torchfoam watch` knows about a stream, and saves: from lines of text to answers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from ...foam import PointFoam
from ...series import delay_embed
from ...sweep import Sample, choose_bandwidth
from ...tables import cells
from ...tables.stream import Reader, Rows
from ...tracker import Event, Tracker
from ..terminal import say

_MEMORY = 1000  # the default half-life, in rows
_PREAMBLE = 300  # lines that may pass before the first row


class Settings(NamedTuple):
    columns: str | None = None
    bandwidth: list[float] | None = None
    decimal: str | None = None
    half_life: str | None = None
    window: int = 1
    false_alarm: float = 0.01
    warm_up: int = 200
    time: str | None = None
    time_format: str | None = None

    def memory(self) -> tuple[float | None, bool]:
        """The half-life if one was given, and whether it is in seconds."""
        if self.half_life is None:
            return None, True
        rows = cells.number(self.half_life, ".")
        value = cells.duration(self.half_life) if math.isnan(rows) else rows
        if not 0 < value < math.inf:
            raise ValueError(
                f"--half-life must be rows or a duration such as 2h, got {self.half_life!r}"
            )
        return value, math.isnan(rows)

    def pack(self) -> dict[str, Any]:
        return {
            "columns": self.columns,
            "bandwidth": self.bandwidth,
            "decimal": self.decimal,
            "half_life": self.half_life,
            "window": self.window,
            "false_alarm": self.false_alarm,
            "warm_up": self.warm_up,
            "time": self.time,
            "time_format": self.time_format,
        }

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> "Settings":
        return cls(
            columns=packed["columns"],
            bandwidth=packed["bandwidth"],
            decimal=packed["decimal"],
            half_life=packed["half_life"],
            window=packed["window"],
            false_alarm=packed["false_alarm"],
            warm_up=packed["warm_up"],
            time=packed["time"],
            time_format=packed["time_format"],
        )


class Answers(NamedTuple):
    row: np.ndarray
    state: np.ndarray
    novel: np.ndarray
    text: list[str]
    events: list[Event]  #: numbered as `row` is


@dataclass
class Watcher:
    """Until the warm-up ends, lines are kept and their rows answered as unknown."""

    settings: Settings
    early: list[str] = field(default_factory=list)
    rows: int = 0  #: answered or reported so far
    reader: Reader | None = None
    tracker: Tracker | None = None
    recent: torch.Tensor | None = None  #: the rows before the next, for its window
    last_time: float | None = None

    def feed(self, lines: list[str], first: int, device: torch.device) -> list[Answers]:
        """Answer these lines, of which the first has the number `first` in its source."""
        answers: list[Answers] = []
        if not self.tracker:
            held = len(self.early)
            lines = self._warm(lines, first, answers, device)
            first += len(self.early) - held
        if self.tracker and self.reader and lines:
            self.early = []
            rows = self.reader.read(lines)
            numbers = self._number(rows, 0, first)
            answers.append(self._track(rows, numbers))
        return answers

    def _warm(
        self, lines: list[str], first: int, answers: list[Answers], device: torch.device
    ) -> list[str]:
        """Take lines into the warm-up, and return those that come after it."""
        wanted, held = self.settings.warm_up + self.settings.window - 1, len(self.early)
        self.early += lines[: wanted + _PREAMBLE]
        try:
            draft = self._reader(self.early, final=False)[0].read(self.early)
        except ValueError:
            if len(self.early) > wanted + _PREAMBLE or len(lines) > wanted + _PREAMBLE:
                raise
            return []
        done = len(draft.line) >= wanted
        if done:
            del self.early[max(held, draft.line[wanted - 1] + 1) :]
            self.reader, remarks = self._reader(self.early, final=True)
            draft = self.reader.read(self.early)
        numbers = self._number(draft, self.rows, first - held)
        events = self._begin(draft, remarks, device) if done else []
        last = int(numbers[-1]) if len(numbers) else self.rows - 1
        events = [event._replace(row=last) for event in events]
        answers.append(
            Answers(
                numbers,
                np.full(len(numbers), -1),
                np.zeros(len(numbers), bool),
                [""] * len(numbers),
                events,
            )
        )
        rest = lines[len(self.early) - held :]
        return (
            rest
            if done or not rest
            else self._warm(rest, first + len(self.early) - held, answers, device)
        )

    def finish(self) -> None:
        """At the end of the input, say what kept the warm-up from ending, if anything did."""
        if not self.tracker:
            self._reader(self.early, final=False)
            say(f"The stream ended after {self.rows} rows, within the warm-up; see --warm-up.")

    def _reader(self, lines: list[str], final: bool) -> tuple[Reader, list[str]]:
        options, (given, timed) = self.settings, self.settings.memory()
        time = (options.time or timed) if final else False
        reader, remarks = Reader.of(
            lines, options.columns, options.decimal, time, options.time_format
        )
        if final and given and timed and reader.clock is None:
            raise ValueError(
                f"--half-life {options.half_life} needs a time column; name it with --time"
            )
        return reader if timed else reader._replace(clock=None), remarks

    def _number(self, rows: Rows, done: int, first: int) -> np.ndarray:
        """Count the rows after the first `done`. Report the faulty ones, and number the others."""
        for row, fault in sorted(rows.faults.items()):
            if row >= done:
                say(f"line {first + rows.line[row]}: skipped, as {fault}")
        numbers = self.rows + np.flatnonzero(np.isfinite(rows.values[done:, 0]))
        self.rows += max(0, len(rows.line) - done)
        return numbers

    def _begin(self, rows: Rows, remarks: list[str], device: torch.device) -> list[Event]:
        assert self.reader
        options, good = self.settings, np.isfinite(rows.values[:, 0])
        names, x = (
            [self.reader.names[at] for at in self.reader.used],
            delay_embed(rows.values[good], options.window),
        )
        if not len(x):
            raise ValueError("too few rows of the warm-up could be read")
        if options.bandwidth and len(options.bandwidth) not in (1, len(names)):
            raise ValueError(
                f"--bandwidth must be one number or {len(names)}, for {', '.join(names)}"
            )
        widths = np.resize(options.bandwidth or _bandwidth(x, len(names)), len(names))
        half_life, unit = options.memory()[0], "rows"
        if rows.time is not None:
            steps = np.diff(rows.time[good])
            if not half_life and not (steps > 0).any():
                raise ValueError("time stands still during the warm-up; give --half-life")
            half_life, unit = (
                half_life or _MEMORY * float(np.median(steps[steps > 0]) * (steps > 0).mean()),
                "s",
            )
        half_life = half_life or _MEMORY
        foam = PointFoam(
            x.shape[1],
            np.tile(widths, options.window),
            forgetting=math.log(2) / half_life,
            capacity=2048 if x.shape[1] <= 3 else 4096,
            device=device,
        )
        self.tracker = Tracker(foam, options.false_alarm)
        for remark in remarks:
            say(remark)
        listed = ", ".join(
            f"{name} (bandwidth {width:.4g})" for name, width in zip(names, widths, strict=True)
        )
        say(f"Watching {listed}, with a half-life of {half_life:g} {unit}.")
        return self._track(rows, np.flatnonzero(good)).events

    def _track(self, rows: Rows, numbers: np.ndarray) -> Answers:
        assert self.tracker
        good, window = np.isfinite(rows.values[:, 0]), self.settings.window
        series = torch.from_numpy(rows.values[good])
        series = series if self.recent is None else torch.cat([self.recent, series])
        x, self.recent = (
            delay_embed(series, window),
            series[max(0, len(series) - window + 1) :].clone(),
        )
        numbers, timing = numbers[len(numbers) - len(x) :], {}
        if rows.time is not None and len(times := rows.time[good]):
            # Time passes between rows, and each row lasts an instant: so all weigh the same.
            gaps = np.diff(times, prepend=times[0] if self.last_time is None else self.last_time)
            timing = {
                "dt": 1e-9 / self.tracker.foam.forgetting,
                "gap": gaps.clip(0)[len(gaps) - len(x) :],
            }
            self.last_time = float(times[-1])
        before, step = self.tracker.rows, self.tracker.step(x, **timing)
        events = [
            event._replace(row=int(numbers[max(event.row - before, 0)])) for event in step.events
        ]
        text = list(compress(rows.text, good))[int(good.sum()) - len(x) :]
        return Answers(numbers, step.state.cpu().numpy(), step.novel.cpu().numpy(), text, events)

    def names(self) -> list[str]:
        """Of the foam's axes."""
        assert self.reader
        names, lags = (
            [self.reader.names[at] for at in self.reader.used],
            range(1 - self.settings.window, 1),
        )
        return [f"{name}[{lag}]" if lag else name for lag in lags for name in names]

    def pack(self) -> dict[str, Any]:
        return {
            "settings": self.settings.pack(),
            "early": self.early,
            "rows": self.rows,
            "reader": self.reader and self.reader.pack(),
            "tracker": self.tracker and self.tracker.pack(),
            "recent": self.recent,
            "last_time": self.last_time,
        }

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> Self:
        return cls(
            settings=Settings.unpack(packed["settings"]),
            early=packed["early"],
            rows=packed["rows"],
            reader=packed["reader"] and Reader.unpack(packed["reader"]),
            tracker=packed["tracker"] and Tracker.unpack(packed["tracker"]),
            recent=packed["recent"],
            last_time=packed["last_time"],
        )


def _bandwidth(x: torch.Tensor, channels: int) -> list[float]:
    """One per channel. It leans to the fine side, to leave room for states yet to come."""
    widths = choose_bandwidth(Sample.of(x.clamp(-1e40, 1e40)), lean=0.75)
    return np.exp(np.log(widths).reshape(-1, channels).mean(0)).tolist()

"""What `watch` prints and logs."""

import json
import math
import time
from collections import Counter, defaultdict
from functools import partial
from typing import Any

import numpy as np

from ...tracker import Tracker
from .. import runs, terminal
from .watcher import Answers, Watcher

# TensorBoard gets ever less as a run goes on, so that its files grow as the log of the rows.
_POINTS = 1000  # for each e-fold of the rows
_TEXTS = 200  # likewise
_FIRST_PICTURE, _SLOWER = 60.0, 1.3  # seconds; and the factor by which each later wait is longer
_SHOWN = 8  # columns, up to which a state is told by its position, and not by one of its rows
_VERBS = {"born": "is born", "split": "splits from", "merged": "merges into", "faded": "has faded"}
ByRow = dict[int, list[dict[str, Any]]]
Told = dict[int, list[str]]  #: sentences, by row


class Report:
    def __init__(self, run: runs.Run, as_json: bool, verbose: bool) -> None:
        self.run, self.as_json, self.verbose = run, as_json, verbose
        self.rows = self.novel = self.alarms = 0
        self._current = -1
        self._sizes: Counter[int] = Counter()  # rows of each state, in this run
        self._latest: dict[int, str] = {}  # the text of the last of them
        self._texts = 0
        self._wait, self._drawn = _FIRST_PICTURE, time.monotonic()

    def write(self, answers: Answers, watcher: Watcher) -> None:
        events: ByRow = defaultdict(list)
        causes: ByRow = defaultdict(list)
        if tracker := watcher.tracker:
            for kind, state, other, row, position in answers.events:
                position = terminal.in_units(position, tracker.foam.space.widths)
                events[row].append(
                    {"kind": kind, "state": state, "other": other, "position": position}
                )
            for row, column, change, value, expected in answers.causes:
                name = None if column is None else answers.axes[column]
                causes[row].append(
                    {"column": name, "change": change, "value": value, "expected": expected}
                )
        told = {row: [_sentence(event, watcher) for event in each] for row, each in events.items()}
        if self.as_json:
            lines = self._json(answers, events, causes)
        else:
            lines = self._sentences(answers, told, causes, watcher)
        if lines:
            terminal.show("\n".join(lines))
        if tracker and len(answers.row):
            self._log(answers, watcher, told, causes)
        self.rows += len(answers.row)
        self.novel += int(answers.novel.sum())
        self.alarms += len(causes)

    def _json(self, answers: Answers, events: ByRow, causes: ByRow) -> list[str]:
        return [
            f'{{"row": {row}, "state": {state}, "novel": {"true" if novel else "false"}, '
            f'"alarm": {"true" if row in causes else "false"}, '
            f'"events": {json.dumps(events[row]) if row in events else "[]"}'
            + (f', "causes": {json.dumps(causes[row])}}}' if row in causes else "}")
            for row, state, novel in zip(*(each.tolist() for each in answers[:3]), strict=True)
        ]

    def _sentences(
        self, answers: Answers, events: Told, causes: ByRow, watcher: Watcher
    ) -> list[str]:
        lines = []
        columns = (each.tolist() for each in answers[:3])
        for row, state, novel, text in zip(*columns, answers.text, strict=True):
            if row in causes:
                lines.append(f"row {row}: {_alarm(causes[row])}  ({_quoted(text, watcher)})")
            elif self.verbose and (novel or state not in (-1, self._current)):
                what = "novel" if novel else f"in state {state}"
                lines.append(f"row {row}: {what}  ({_quoted(text, watcher)})")
            self._current = state if state >= 0 else self._current
            if row in events:
                lines += [f"row {row}: {event}" for event in events[row]]
        states = answers.state.tolist()
        self._sizes.update(states)
        self._latest.update(zip(states, answers.text, strict=True))
        return list(map(terminal.plain, lines))

    def _log(self, answers: Answers, watcher: Watcher, events: Told, causes: ByRow) -> None:
        assert watcher.tracker
        log = self.run.writer.add_scalar
        counts = np.arange(self.rows, self.rows + len(answers.row) + 1)
        due = np.flatnonzero(np.diff(np.floor(_POINTS * np.log1p(counts / _POINTS)))).tolist()
        for at, following in zip(due, [*due[1:], None], strict=False):
            log("stream/state", int(answers.state[at]), answers.row[at])
            log("stream/novel", float(answers.novel[at:following].mean()), answers.row[at])
        if due:
            log("stream/states", len(watcher.tracker.states), answers.row[-1])
            log("stream/remembered_rows", watcher.tracker.foam.effective_rows, answers.row[-1])
        texts = [("alarms", row, _alarm(each)) for row, each in causes.items()]
        texts += [("events", row, "\n".join(each)) for row, each in events.items()]
        for tag, row, text in texts:
            if self._texts < _TEXTS * math.log(math.e + counts[-1] / _POINTS):
                self.run.log_text(tag, text, row)
                self._texts += 1
        if time.monotonic() > self._drawn + self._wait:
            self._wait *= _SLOWER
            self._draw(watcher.tracker, watcher)

    def _draw(self, tracker: Tracker, watcher: Watcher) -> None:
        from ... import board, plot

        names = [
            f"{name}, plus {offset:.6g}" if offset else name
            for name, offset in zip(watcher.axes(), watcher.offset(), strict=True)
        ]
        figure = board.figure(partial(plot.states, tracker, names=names))
        self.run.picture("states", figure, watcher.rows)
        self._drawn = time.monotonic()

    def close(self, watcher: Watcher) -> None:
        if not (tracker := watcher.tracker):
            return
        if not self.as_json:
            terminal.show(f"\n{self.alarms} alarm(s). {self.novel} of {self.rows} rows were novel.")
            if watcher.skipped:
                terminal.show(f"{watcher.skipped} more could not be read.")
            terminal.show(self._states(tracker, watcher))
        self._draw(tracker, watcher)

    def _states(self, tracker: Tracker, watcher: Watcher) -> str:
        rows: list[tuple[Any, ...]]
        if len(watcher.columns()) > _SHOWN:
            rows = [
                (state, self._sizes[state], _quoted(self._latest.get(state, ""), watcher))
                for state in tracker.states
            ]
            return terminal.table(["State", "Rows", "Its latest row"], rows)
        widths, offset = tracker.foam.space.widths, watcher.offset()
        states = [(state, (at - offset).tolist()) for state, at in tracker.states.items()]
        rows = [(state, *terminal.in_units(at, widths)[-_SHOWN:]) for state, at in states]
        return terminal.table(["State", *watcher.axes()[-_SHOWN:]], rows)


def _quoted(line: str, watcher: Watcher) -> str:
    """A wide row is known by its text, wherever in the line that is."""
    if watcher.reader and len(watcher.reader.used) > _SHOWN:
        line = watcher.reader.caption(line) or line
    return terminal.quoted(line)


def _alarm(causes: list[dict[str, Any]]) -> str:
    def said(column: str | None, change: str, value: float, expected: float) -> str:
        if column is None:
            return "the rows are unlike those before"
        if change == "missing":
            return f"{column} has stopped giving readings"
        if change == "stuck":
            return f"{column} is stuck at {value:.5g}"
        if change in ("lower", "higher"):
            return (
                f"{column} is {change} than usual, at {value:.5g} (expected about {expected:.5g})"
            )
        return f"{column} is {change} than usual, at {value:.5g}"

    named = [cause for cause in causes if cause["column"] is not None] or causes
    return "ALARM: " + "; ".join(said(**cause) for cause in named)


def _sentence(event: dict[str, Any], watcher: Watcher) -> str:
    other = "" if event["other"] is None else f" state {event['other']}"
    position = ", ".join(map(str, event["position"][-_SHOWN:]))
    where = f", at {position}" * (len(watcher.columns()) <= _SHOWN)
    return f"state {event['state']} {_VERBS[event['kind']]}{other}{where}"

"""What `watch` prints and logs."""

import json
import time
from collections import defaultdict
from functools import partial
from typing import Any

from ... import board, plot
from ...tracker import Tracker
from .. import runs, terminal
from .watcher import Answers, Watcher

_DRAW_EVERY = 60.0  # seconds
_SHOWN = 8  # columns
_VERBS = {"born": "is born", "split": "splits from", "merged": "merges into", "faded": "has faded"}


class Report:
    def __init__(self, run: runs.Run, watcher: Watcher, as_json: bool) -> None:
        self.run, self.watcher, self.as_json = run, watcher, as_json
        self.rows = self.novel = 0
        self._current, self._drawn = -1, time.monotonic()

    def write(self, answers: Answers) -> None:
        events: dict[int, list[dict[str, Any]]] = defaultdict(list)
        if (tracker := self.watcher.tracker) and len(answers.row):
            self._log(answers, tracker)
            for kind, state, other, row, position in answers.events:
                position = terminal.in_units(position, tracker.foam.bandwidth.tolist())
                events[row].append(
                    {"kind": kind, "state": state, "other": other, "position": position}
                )
                board.log_text(self.run.writer, "events", _sentence(events[row][-1]), row)
        if lines := (self._json if self.as_json else self._sentences)(answers, events):
            print("\n".join(lines), flush=True)
        self.rows, self.novel = self.rows + len(answers.row), self.novel + int(answers.novel.sum())

    def _json(self, answers: Answers, events: dict[int, list[dict[str, Any]]]) -> list[str]:
        return [
            f'{{"row": {row}, "state": {state}, "novel": {"true" if novel else "false"}, '
            f'"events": {json.dumps(events[row]) if row in events else "[]"}}}'
            for row, state, novel in zip(*(each.tolist() for each in answers[:3]), strict=True)
        ]

    def _sentences(self, answers: Answers, events: dict[int, list[dict[str, Any]]]) -> list[str]:
        lines = []
        for row, state, novel, text in zip(*answers[:3], answers.text, strict=True):
            if novel or state not in (-1, self._current):
                verdict = "novel" if novel else f"in state {state}"
                lines.append(f"row {row}: {verdict}  ({terminal.plain(text[:80])})")
            self._current = state if state >= 0 else self._current
            lines += [f"row {row}: {_sentence(event)}" for event in events.get(row, ())]
        return lines

    def _log(self, answers: Answers, tracker: Tracker) -> None:
        log, stride = self.run.writer.add_scalar, 1 + len(answers.row) // 300
        for at in range(0, len(answers.row), stride):
            log("stream/state", int(answers.state[at]), answers.row[at])
            log("stream/novel", float(answers.novel[at : at + stride].mean()), answers.row[at])
        if (answers.row % 50 == 0).any() or answers.events:
            log("stream/states", len(tracker.states), answers.row[-1])
            log("stream/remembered_rows", tracker.foam.effective_rows, answers.row[-1])
        if time.monotonic() > self._drawn + _DRAW_EVERY:
            self._draw(tracker)

    def _draw(self, tracker: Tracker) -> None:
        figure = board.figure(partial(plot.states, tracker, names=self.watcher.names()))
        self.run.picture("states", figure, self.watcher.rows)
        self._drawn = time.monotonic()

    def close(self) -> None:
        if not (tracker := self.watcher.tracker):
            return
        self._draw(tracker)
        if not self.as_json:
            widths, states = tracker.foam.bandwidth.tolist(), tracker.states.items()
            rows = [(state, *terminal.in_units(at, widths)[-_SHOWN:]) for state, at in states]
            print(f"\n{self.novel} of {self.rows} rows were novel.")
            print(terminal.table(["State", *self.watcher.names()[-_SHOWN:]], rows))


def _sentence(event: dict[str, Any]) -> str:
    other = "" if event["other"] is None else f" state {event['other']}"
    position = ", ".join(map(str, event["position"][-_SHOWN:]))
    return f"state {event['state']} {_VERBS[event['kind']]}{other}, at {position}"

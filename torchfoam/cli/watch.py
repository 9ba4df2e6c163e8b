"""`torchfoam watch`"""

import hashlib
import json
import os
import signal
import sys
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from .. import archive, board, plot
from ..novelty import Calibration
from ..space import whole
from ..tables.stream import arriving
from . import runs, terminal
from .session import Answers, Session, Settings

_SAVE_EVERY, _DRAW_EVERY = 10.0, 60.0  # seconds


def run(args: Namespace) -> None:
    terminal.spare(args.file, args.state, "--state")
    device, encoding, piped = terminal.device(args), terminal.encoding(args), str(args.file) == "-"
    session, mark = _resume(args)
    if session.tracker:
        session.tracker.to(device)
    with ExitStack() as stack:
        source = sys.stdin if piped else stack.enter_context(args.file.open("rb"))
        stop, place = stack.enter_context(_stopping()), _Place()
        skip = (
            mark["lines"]
            if not piped and args.file.is_file() and _starts_with(args.file, encoding, mark)
            else 0
        )
        if skip:
            terminal.say(f"Resuming after line {skip} of {args.file}.")
        report = _Report(
            stack.enter_context(runs.start(args.logdir, args.command)), session, args.json
        )

        def save(path: Path | None) -> None:
            if path:
                read = place.mark() if place.lines > skip else mark
                archive.write(path, "Session", session.pack() | {"mark": read})

        save(args.state)  # so that a path that cannot be written is found out now
        saved = time.monotonic()
        try:
            for lines in arriving(source.fileno(), encoding, stop.read):
                fresh = lines[max(0, skip - place.lines) :]
                answers = session.feed(fresh, place.lines + len(lines) - len(fresh) + 1, device)
                place.advance(lines)
                for each in answers:
                    report.write(each)
                if time.monotonic() > saved + _SAVE_EVERY:
                    save(args.state)
                    saved = time.monotonic()
            session.finish()
        except ValueError as error:
            raise ValueError(f"{'standard input' if piped else args.file}: {error}") from None
        except (KeyboardInterrupt, OSError):
            save(args.state)
            raise
        save(args.state)
        save(report.run.folder / "watch.foam")
        report.close()


def _resume(args: Namespace) -> tuple[Session, dict[str, Any]]:
    options = vars(args) | {"bandwidth": terminal.bandwidth(args)}
    given: dict[str, Any] = {
        name: options[name] for name in Settings._fields if options[name] is not None
    }
    if not (args.state and args.state.exists()):
        settings = Settings(**given)
        settings.memory()
        whole(settings.window, "--window", 1, 4096)
        whole(settings.warm_up, "--warm-up", 1, 100_000)
        Calibration(settings.false_alarm)
        return Session(settings), _Place().mark()
    saved = archive.read(args.state)
    if saved.get("kind") != "Session":
        raise ValueError(f"{args.state} was not written by torchfoam watch")
    with archive.rebuilding(args.state):
        mark = saved["content"].pop("mark")
        session = Session.unpack(saved["content"])
    for name, value in given.items():
        if value != (was := getattr(session.settings, name)):
            option = f"--{name.replace('_', '-')}"
            raise ValueError(
                f"{args.state} was made with {option} {was or 'unset'}, "
                f"not {value}; use a new state file"
            )
    return session, mark


class _Place:
    """How far a source has been read, with a digest by which to know it again."""

    def __init__(self) -> None:
        self.lines, self._digest = 0, hashlib.sha256()

    def advance(self, lines: list[str]) -> None:
        self.lines += len(lines)
        self._digest.update("\n".join([*lines, ""]).encode(errors="replace"))

    def mark(self) -> dict[str, Any]:
        return {"lines": self.lines, "digest": self._digest.hexdigest()}


def _starts_with(path: Path, encoding: str, mark: dict[str, Any]) -> bool:
    place = _Place()
    with path.open("rb") as file:
        for lines in arriving(file.fileno(), encoding):
            place.advance(lines[: mark["lines"] - place.lines])
            if place.lines == mark["lines"]:
                break
    return place.mark() == mark


class _Stop:
    """Ctrl-C takes effect only while waiting for input, when every row read has been answered."""

    asked = waiting = False

    def ask(self, *_: Any) -> None:
        self.asked = True
        if self.waiting:
            raise KeyboardInterrupt

    def read(self, descriptor: int, size: int) -> bytes:
        self.waiting = True
        try:
            if self.asked:
                raise KeyboardInterrupt
            return os.read(descriptor, size)
        finally:
            self.waiting = False


@contextmanager
def _stopping() -> Iterator[_Stop]:
    stop = _Stop()
    before = {number: signal.signal(number, stop.ask) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Report:
    """Answers, on standard output and in TensorBoard."""

    def __init__(self, run: runs.Run, session: Session, as_json: bool) -> None:
        self.run, self.session, self.as_json = run, session, as_json
        self.rows = self.novel = 0
        self._current, self._drawn = -1, time.monotonic()

    def write(self, answers: Answers) -> None:
        events, tracker = defaultdict(list), self.session.tracker
        for event in answers.events:
            assert tracker
            position = terminal.in_units(event.position, tracker.foam.bandwidth.tolist())
            events[event.row].append(
                {
                    "kind": event.kind,
                    "state": event.state,
                    "other": event.other,
                    "position": position,
                }
            )
            board.log_text(self.run.writer, "events", _sentence(events[event.row][-1]), event.row)
        lines = []
        for row, state, novel in zip(*(each.tolist() for each in answers[:3]), strict=True):
            if self.as_json:
                flag = "true" if novel else "false"
                listed = json.dumps(events[row]) if row in events else "[]"
                lines.append(
                    f'{{"row": {row}, "state": {state}, "novel": {flag}, "events": {listed}}}'
                )
                continue
            said = (
                ["novel"]
                if novel
                else [f"in state {state}"]
                if state not in (-1, self._current)
                else []
            )
            self._current = state if state >= 0 else self._current
            lines += [
                f"row {row}: {each}" for each in said + list(map(_sentence, events.get(row, ())))
            ]
        if lines:
            print("\n".join(lines), flush=True)
        self.rows, self.novel = self.rows + len(answers.row), self.novel + int(answers.novel.sum())
        if tracker and len(answers.row):
            self._log(answers, tracker)

    def _log(self, answers: Answers, tracker: Any) -> None:
        writer, stride = self.run.writer, 1 + len(answers.row) // 300
        for at in range(0, len(answers.row), stride):
            writer.add_scalar("stream/state", int(answers.state[at]), answers.row[at])
            writer.add_scalar(
                "stream/novel", float(answers.novel[at : at + stride].mean()), answers.row[at]
            )
        if stride > 1 or (answers.row % 50 == 0).any() or answers.events:
            writer.add_scalar("stream/states", len(tracker.states), answers.row[-1])
            writer.add_scalar(
                "stream/remembered_rows", tracker.foam.effective_rows, answers.row[-1]
            )
        if time.monotonic() > self._drawn + _DRAW_EVERY:
            self._draw()

    def _draw(self) -> None:
        tracker, reader = self.session.tracker, self.session.reader
        if tracker and reader:
            window, names = self.session.settings.window, [reader.names[at] for at in reader.used]
            if window > 1:
                names = [
                    f"{name}, {window - 1 - lag} rows ago"
                    for lag in range(window)
                    for name in names
                ]
            figure = board.figure(lambda ax: plot.states(tracker, ax, names=names))
            self.run.picture("states", figure, self.session.rows)
        self._drawn = time.monotonic()

    def close(self) -> None:
        self._draw()
        if (tracker := self.session.tracker) and not self.as_json:
            widths = tracker.foam.bandwidth.tolist()
            rows = [
                (state, *terminal.in_units(at, widths)[-8:]) for state, at in tracker.states.items()
            ]
            print(f"\n{self.novel} of {self.rows} rows were novel.")
            print(terminal.table(["State", "Position", *[""] * (min(len(widths), 8) - 1)], rows))


def _sentence(event: dict[str, Any]) -> str:
    verb = {
        "born": "is born",
        "split": "splits from",
        "merged": "merges into",
        "faded": "has faded",
    }[event["kind"]]
    other = "" if event["other"] is None else f" state {event['other']}"
    return f"state {event['state']} {verb}{other}, at {', '.join(map(str, event['position'][-8:]))}"

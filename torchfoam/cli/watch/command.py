"""The loop of `watch`: resume, read, answer, save and stop."""

import os
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ... import archive
from ...checks import as_int
from ...tables.stream import arriving
from ...tracker.calibration import Calibration
from .. import runs, terminal
from .bookmark import Bookmark
from .report import Report
from .watcher import Settings, Watcher

_SAVE_EVERY = 10.0  # seconds


def run(args: Namespace) -> None:
    terminal.spare(args.file, args.state, "--state")
    device, encoding, piped = terminal.device(args), terminal.encoding(args), str(args.file) == "-"
    watcher, bookmark = _resume(args)
    if watcher.tracker:
        watcher.tracker.to(device)
    with ExitStack() as stack:
        source = sys.stdin if piped else stack.enter_context(args.file.open("rb"))
        stop, repeated = stack.enter_context(_stopping()), None
        if not piped and args.file.is_file():
            with args.file.open("rb") as again:
                repeated = bookmark.opens(arriving(again.fileno(), encoding))
        report = Report(stack.enter_context(runs.start(args.logdir, "watch")), watcher, args.json)

        def save(path: Path | None) -> None:
            if path:
                archive.write(path, "Watcher", watcher.pack() | {"mark": bookmark.saved})

        save(args.state)  # so that a path that cannot be written is found out now
        saved = time.monotonic()
        try:
            batches = arriving(source.fileno(), encoding, stop.read)
            for first, lines in bookmark.unread(batches, repeated):
                for answers in watcher.feed(lines, first, device):
                    report.write(answers)
                if time.monotonic() > saved + _SAVE_EVERY:
                    save(args.state)
                    saved = time.monotonic()
            watcher.finish()
        except ValueError as error:
            raise ValueError(f"{'standard input' if piped else args.file}: {error}") from None
        except (KeyboardInterrupt, OSError):
            save(args.state)
            raise
        save(args.state)
        save(report.run.folder / "watch.foam")
        report.close()


def _resume(args: Namespace) -> tuple[Watcher, Bookmark]:
    options = vars(args) | {"bandwidth": terminal.bandwidth(args)}
    given: dict[str, Any] = {
        name: options[name] for name in Settings._fields if options[name] is not None
    }
    if not (args.state and args.state.exists()):
        settings = Settings(**given)
        settings.memory()
        as_int(settings.window, "--window", 1, 4096)
        as_int(settings.warm_up, "--warm-up", 1, 100_000)
        Calibration(settings.false_alarm)
        return Watcher(settings), Bookmark()
    saved = archive.read(args.state)
    if saved.get("kind") != "Watcher":
        raise ValueError(f"{args.state} was not written by torchfoam watch")
    with archive.rebuilding(args.state):
        bookmark = Bookmark(saved["content"].pop("mark"))
        watcher = Watcher.unpack(saved["content"])
    for name, value in given.items():
        if value != (was := getattr(watcher.settings, name)):
            option = f"--{name.replace('_', '-')}"
            made = f"with {option} {was}" if was else f"without {option}"
            raise ValueError(f"{args.state} was made {made}; leave that out, or use a new state")
    return watcher, bookmark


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

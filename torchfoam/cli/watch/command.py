"""The loop of `watch`: resume, read, answer, save and stop."""

import signal
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...checks import as_int, between
from ...saving import sole_writer
from ...tables.lines import Lines
from ...tracker.alarms import SENSITIVITIES
from ...tracker.calibration import FALSE_ALARMS
from .. import runs, terminal
from . import source
from .keeper import Keeper
from .report import Report
from .settings import Settings
from .watcher import Watcher

_SLICE = 1 << 16  # characters answered between two looks at whether to stop
_GRACE = 1.0  # seconds, after which a request to stop no longer waits for the rows in hand


def run(args: Namespace) -> None:
    terminal.spare(args.file, args.state, "--state")
    if str(args.file) != "-":
        args.file.stat()
    with sole_writer(args.state), _stopping() as stop:
        keeper = _resume(args)
        keeper.save()  # so that a path that cannot be written is found out now
        batches = source.batches(args.file, terminal.encoding(args), keeper.watcher.settings)
        with runs.start(args.logdir, "watch") as folder:
            report = Report(folder, args.json, args.verbose)
            try:
                for lines, final in _slices(keeper.unread(batches), source.is_live(args.file)):
                    for answers in keeper.feed(lines, final):
                        report.write(answers, keeper.watcher)
                    if stop.asked:
                        break
                    keeper.save_if_due()
                else:
                    keeper.watcher.finish()
            except ValueError as error:
                name = "standard input" if str(args.file) == "-" else args.file
                raise ValueError(f"{name}: {error}") from None
            stop.timer.cancel()
            keeper.save()
            if stop.asked:
                raise KeyboardInterrupt
            report.close(keeper.watcher)
            keeper.save(folder.folder / "watch.foam")


def _slices(batches: Iterator[Lines], live: bool) -> Iterator[tuple[Lines, bool]]:
    """Batches of a bounded size, each with whether it is the last of a file."""
    held = Lines.of([])
    for lines in batches:
        if not (live or lines.text):
            yield lines, False
            continue
        lines = Lines.joined([held, lines])
        step = max(_SLICE // (1 + len("".join(lines.text[-1:]))), 1)
        stop = len(lines.text) if live else (len(lines.text) - 1) // step * step
        yield from ((lines.part(at, at + step), False) for at in range(0, stop or live, step))
        held = lines.part(stop)
    yield held, True


def _resume(args: Namespace) -> Keeper:
    options = vars(args) | {"bandwidth": terminal.bandwidth(args)}
    given: dict[str, Any] = {
        name: options[name] for name in Settings._fields if options[name] is not None
    }
    if args.sensitivity is not None:
        between(args.sensitivity, "--sensitivity", *SENSITIVITIES)
    if args.state and args.state.exists():
        keeper = Keeper.load(args.state)
    else:
        settings = Settings(**given)
        settings.memory()
        as_int(settings.window, "--window", 1, 4096)
        as_int(settings.warm_up, "--warm-up", 1, 100_000)
        between(settings.false_alarm, "--false-alarm", *FALSE_ALARMS)
        keeper = Keeper(Watcher(settings), args.state)
    keeper.watcher.configure(terminal.device(args), args.sensitivity, args.decimal)
    for name, value in given.items():
        if value != (was := getattr(keeper.watcher.settings, name)):
            option = f"--{name.replace('_', '-')}"
            made = f"with {option} {was}" if was else f"without {option}"
            raise ValueError(f"{args.state} was made {made}; leave that out, or use a new state")
    return keeper


class _Stop:
    """A signal takes effect between batches. If they are slow, the last save stands instead."""

    def __init__(self) -> None:
        self.asked = False
        self.timer = threading.Timer(_GRACE, signal.raise_signal, [signal.SIGINT])

    def ask(self, *_: Any) -> None:
        if self.asked:
            raise KeyboardInterrupt
        self.asked = True
        self.timer.start()


@contextmanager
def _stopping() -> Iterator[_Stop]:
    stop = _Stop()
    own = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if own else ()
    before = {number: signal.signal(number, stop.ask) for number in numbers}
    try:
        yield stop
    finally:
        stop.timer.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)

"""The command line. This module holds the arguments; a command's own code loads when it runs."""

import argparse
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__

# Importing torch and compiling make millions of objects that last, and looking among them for
# garbage would take over a tenth of the time.
_OBJECTS = 100_000  # between two looks


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def _parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="torchfoam", description="Find the patterns in a recording, a table or a stream."
    )
    top.add_argument("--version", action="version", version=f"torchfoam {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, job: str, file: str | None = None, text: bool = False) -> Any:
        add = commands.add_parser(name, help=job, description=job).add_argument
        if file:
            add("file", type=Path, help=file)
        add("--json", action="store_true", help="print only JSON on standard output")
        add("--logdir", type=Path, default="runs", help="where the run folder goes (default: runs)")
        add("--device", default="cpu", help="cpu (the default) or cuda")
        if text:
            add(
                "--columns",
                metavar="A,B",
                help="names, or numbers from 0 (default: the measurements)",
            )
            add(
                "--bandwidth",
                metavar="B",
                help="one number, or one per column (default: automatic)",
            )
            add(
                "--decimal",
                choices=[".", ","],
                metavar="MARK",
                help="'.' or ',' (default: automatic)",
            )
            add("--encoding", help="of the text (default: Unicode or Western, as found)")
        return add

    command("demo", "The paper's music experiment, on a synthesised flute.")

    add = command(
        "music",
        "The notes and phrases of one voice or instrument.",
        "WAV, FLAC, Ogg, MP3, M4A and more",
    )
    add("--paper", action="store_true", help="use the paper's method and numbers")
    add("--length", type=int, help="notes in a phrase (default: 4)")
    add("--top", type=int, default=24, help="phrases to list and cut out as audio (default: 24)")
    add("--memory", type=Path, metavar="FILE", help="recognise the recording by this saved memory")
    add(
        "--learn",
        action="store_true",
        help="add the recording to --memory instead, making it if need be",
    )

    add = command(
        "cluster", "The patterns in a table.", "CSV, JSON Lines, xlsx, Parquet or .npy", text=True
    )
    add("--labels", type=Path, metavar="OUT.csv", help="also write each row's pattern here")
    add("--count", type=int, help="cut the hierarchy to at most this many patterns")
    add(
        "--periodic",
        action="append",
        default=[],
        metavar="A=LOW:HIGH",
        help="a column that wraps around",
    )

    add = command(
        "watch",
        "The alarms, states and novelty in a stream.",
        "a table, or - for standard input",
        text=True,
    )
    add(
        "--half-life",
        metavar="T",
        help="in rows, or a duration such as 2h (default: 1000 rows' time)",
    )
    add("--state", type=Path, metavar="FILE", help="resume from this file, and keep it up to date")
    add(
        "--sensitivity",
        type=float,
        metavar="S",
        help="2 for more alarms, 0.5 for fewer (default: 1)",
    )
    add("--verbose", action="store_true", help="also print novel rows and changes of state")
    add("--window", type=int, help="watch the shape of this many consecutive rows")
    add(
        "--false-alarm",
        type=float,
        metavar="P",
        help="part of familiar rows called novel (default: 0.01)",
    )
    add(
        "--warm-up",
        type=int,
        metavar="N",
        help="rows from which to choose the columns (default: 200)",
    )
    add(
        "--time", metavar="COLUMN", help="the time column (default: the first of dates, or a timer)"
    )
    add("--time-format", metavar="FORMAT", help="of the time column, as for strptime")
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS)
    try:
        import_module(f".{args.command}", __name__).run(args)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has had enough
        return 141
    except (OSError, ValueError, MemoryError, ImportError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.filename and error.strerror:
            cause = f"{error.filename}: {error.strerror}"
        cause = " ".join(cause.split()) or "out of memory"
        print(f"torchfoam {args.command}: {cause}", file=sys.stderr)
        return 1
    finally:
        gc.set_threshold(*thresholds)
    return 0

"""What the commands say, and the options that several of them read."""

import codecs
import math
import os
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_PATIENCE = 2.0  # seconds


def plain(text: str) -> str:
    """Text from a user's file, with anything that would steer a terminal spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def show(text: str) -> None:
    """Print, in pieces so short that a signal cannot cut a write to an unbuffered pipe."""
    text += "\n"
    try:
        for at in range(0, len(text), 1024):
            sys.stdout.write(text[at : at + 1024])
        sys.stdout.flush()
    except OSError as error:
        with suppress(OSError, AttributeError):  # or Python would try again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OSError(error.errno, error.strerror, "standard output") from None


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [[plain(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def quoted(text: str) -> str:
    """The start of a row's text."""
    return text[:80].replace("\t", " ")


def in_units(values: Sequence[float], widths: Sequence[float]) -> list[float]:
    """A position, rounded to a thousandth of the bandwidth or finer."""
    pairs = zip(values, widths, strict=True)
    return [round(value, 3 - math.floor(math.log10(width))) + 0.0 for value, width in pairs]


@contextmanager
def working(task: str) -> Iterator[None]:
    """If the task lasts, say so on standard error: each second in a terminal, else seldom."""
    done, began, live = threading.Event(), time.monotonic(), sys.stderr.isatty()

    def tell() -> None:
        wait = _PATIENCE
        while not done.wait(wait):
            line = f"{plain(task)}… {time.monotonic() - began:.0f} s"
            print(
                f"\r{line}" if live else line, end="" if live else "\n", file=sys.stderr, flush=True
            )
            wait = 1.0 if live else 4 * wait
        if live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=tell, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def device(args: Namespace) -> str:
    if args.device == "cpu":
        return "cpu"
    import torch

    try:
        return str(torch.zeros(1, device=args.device).cpu().new_zeros(1, device=args.device).device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"--device {args.device} cannot be used: {str(error).splitlines()[0]}"
        ) from None


def encoding(args: Namespace) -> str | None:
    if args.encoding is None:
        return None
    try:
        b"".decode(name := codecs.lookup(args.encoding).name)
    except LookupError:
        raise ValueError(f"--encoding {args.encoding} is not known") from None
    return name


def bandwidth(args: Namespace) -> list[float] | None:
    try:
        return (
            None if args.bandwidth is None else [float(each) for each in args.bandwidth.split(",")]
        )
    except ValueError:
        raise ValueError(
            f"--bandwidth must be numbers with commas between, got {args.bandwidth!r}"
        ) from None


def spare(source: Path, output: Path | None, option: str) -> None:
    """Refuse an output that is the input."""
    if output and output.exists() and source.exists() and os.path.samefile(source, output):
        raise ValueError(f"{option} {output} would overwrite the input")

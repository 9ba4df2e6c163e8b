"""What the commands say, and the options that several of them read."""

import codecs
import math
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import torch


def plain(text: str) -> str:
    """Text from a user's file, with anything that would steer a terminal spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [[plain(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def in_units(values: Sequence[float], widths: Sequence[float]) -> list[float]:
    """A position, rounded to a thousandth of the bandwidth or finer."""
    pairs = zip(values, widths, strict=True)
    return [round(value, 3 - math.floor(math.log10(width))) + 0.0 for value, width in pairs]


def device(args: Namespace) -> torch.device:
    try:
        return torch.zeros(1, device=args.device).cpu().new_zeros(1, device=args.device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"--device {args.device} cannot be used: {str(error).splitlines()[0]}"
        ) from None


def encoding(args: Namespace) -> str:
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

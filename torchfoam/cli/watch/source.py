"""The input of `watch`, as batches of lines that never keep it waiting."""

import os
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...tables.layout import SNIFFED
from ...tables.lines import CHUNK, Lines, of_file, of_pipe
from ...tables.reader import Reader
from ..terminal import say
from .settings import Settings

QUIET = 0.2  #: seconds after which a silent pipe gives an empty batch
_REVERSED = 0.9  # of the steps in time, which run back in a file that is newest first


def is_live(path: Path) -> bool:
    return str(path) == "-" or (path.exists() and not (path.is_file() or path.is_dir()))


def batches(path: Path, encoding: str | None, settings: Settings) -> Iterator[Lines]:
    if is_live(path):
        yield from of_pipe(_arriving(path), encoding)
        return
    remarks: list[str] = []
    rest, first = of_file(path, encoding, remarks), []
    for lines in rest:
        first.append(lines)
        if sum(len(each.text) for each in first) >= SNIFFED:
            break
    for remark in remarks:
        say(remark)
    head = Lines.joined(first)
    if (start := _newest_first(head.text[:SNIFFED], settings)) is None:
        yield head
        yield from (lines for lines in rest if lines.text)
    else:
        say("The newest row comes first, so the rows are read, and counted, from the last line up.")
        whole = Lines.joined([head, *rest])
        yield whole.part(0, start)._replace(cut=False)
        yield Lines(whole.text[start:][::-1], whole.number[start:][::-1])


def _newest_first(lines: list[str], settings: Settings) -> int | None:
    """If time runs backwards in these lines, how many come before the first row."""
    with suppress(ValueError):  # the watcher will say what is wrong with them
        reader = Reader.of(lines, settings.decimal)
        reader.choose(lines, settings.columns, settings.time or True, settings.time_format)
        if (time := reader.read(lines).time) is not None:
            steps = np.diff(time[np.isfinite(time)])
            if (steps < 0).sum() > _REVERSED * (steps != 0).sum():
                return reader.start
    return None


def _arriving(path: Path) -> Iterator[bytes]:
    """A thread does the reading, so that silence can be noticed on any system."""
    chunks: queue.Queue[bytes | OSError] = queue.Queue(4)

    def read() -> None:
        try:
            descriptor = sys.stdin.fileno() if str(path) == "-" else os.open(path, os.O_RDONLY)
            while chunk := os.read(descriptor, CHUNK):
                chunks.put(chunk)
            chunks.put(b"")
        except OSError as error:
            chunks.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            chunk = chunks.get(timeout=QUIET)
        except queue.Empty:
            yield b""
            continue
        if isinstance(chunk, OSError):
            raise chunk
        if not chunk:
            return
        yield chunk

"""A watcher with its state file: what is new in the input, and when to save."""

import copy
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ... import archive
from ...tables.lines import Lines
from ..terminal import say
from .bookmark import HEAD, KEPT, Bookmark, keys_of
from .watcher import Answers, Watcher

_SAVE_EVERY = 5.0  # seconds
_TRICKLE = 10  # batches, after which a pipe that is never quiet is not waited for
_GATHERING = 2.0  # seconds for which a resumed pipe's first lines are gathered, at most


class Keeper:
    """A row is saved only once it has been answered, so a crash repeats answers but loses none."""

    def __init__(self, watcher: Watcher, path: Path | None, undo: Any = None) -> None:
        self.watcher = watcher
        self._path = path
        self._undo = undo  # a last line with no line break, its number, and the watcher before it
        self._head: list[str] = []
        self._saved, self._changed = time.monotonic(), False

    @classmethod
    def load(cls, path: Path) -> "Keeper":
        saved = archive.read(path)
        if saved.get("kind") != "Watcher":
            raise ValueError(f"{path} was not written by torchfoam watch")
        with archive.rebuilding(path):
            return cls(Watcher.unpack(saved["content"]), path, saved["content"].get("undo"))

    def save(self, path: Path | None = None) -> None:
        if path := path or self._path:
            archive.write(path, "Watcher", self.watcher.pack() | {"undo": self._undo})
        self._saved, self._changed = time.monotonic(), False

    def save_if_due(self) -> None:
        if self._changed and time.monotonic() > self._saved + _SAVE_EVERY:
            self.save()

    def feed(self, lines: Lines, final: bool) -> Iterator[Answers]:
        """A half-written last line is learned like any other, but can be taken back."""
        whole = len(lines.text) - bool(lines.cut and self._path)
        for part in (lines.part(0, whole), lines.part(whole)):
            if not part.text:
                continue
            self._changed, self._undo = True, None
            if part.cut and self._path:
                self._undo = part.text[0], int(part.number[0]), self.watcher.pack()
            mark = self.watcher.mark
            mark.head, mark.lines = self._head, int(part.number[-1])
            yield from self.watcher.feed(part, final and part.number[-1] == lines.number[-1])

    def unread(self, batches: Iterator[Lines]) -> Iterator[Lines]:
        """The batches, less the lines that an earlier run has taken."""
        settled = not (self.watcher.rows or self.watcher.early)
        held, fresh, began = [Lines.of([])], 0, time.monotonic()
        for lines in chain(batches, [Lines.of([])]):
            self._head += lines.text[: HEAD - len(self._head)]
            if settled:
                yield lines
                continue
            held += [lines] * bool(lines.text)
            fresh += len(lines.text)
            late = time.monotonic() > began + _GATHERING and len(held) > _TRICKLE
            if fresh and (not lines.text or late or fresh > KEPT):
                rest, settled = self._new(Lines.joined(held))
                held, fresh, began = [rest], 0, time.monotonic()
            yield held.pop() if settled else Lines.of([])
        if not settled:
            say("The input holds no rows that the state has not learned.")

    def _new(self, lines: Lines) -> tuple[Lines, bool]:
        """The new lines, and True; or, while all may be old, the last of them and False."""
        self._take_back(lines)
        watcher = self.watcher
        reader, mark = watcher.draft(), watcher.mark
        if not reader:  # only a header has come so far
            repeated = lines.text[: len(watcher.early)] == watcher.early
            return lines.part(len(watcher.early) * repeated), True
        if watcher.tracker:
            reader.require_same_table(self._head)
        grown, read = mark.begins_as(self._head), mark.lines
        blind = mark.forgotten() if grown and watcher.tracker else 0
        if blind and len(self._head) < len(mark.head):
            return lines, False
        keyer = reader
        if not watcher.tracker:
            mark, keyer = Bookmark(), watcher.timed_draft() or reader
            mark.add(keys_of(keyer.read(watcher.early)))
        skipped = int((lines.number <= blind).sum())
        reader.cells(lines.text[: min(skipped, HEAD)])  # for its header
        lines = lines.part(skipped)
        rows = copy.deepcopy(keyer).read(lines.text)
        good = rows.line[rows.telling]
        count, reached = mark.overlap(keys_of(rows), grown)
        if not (reached and len(rows.line)):
            reader.cells(lines.text[:HEAD])
            return lines.part(max(len(lines.text) - KEPT, 0)), False
        if blind and len(mark.keys) and len(good) and not count:
            raise ValueError("it starts as the last run's input did, but then differs")
        start = int(good[count - 1]) + 1 if count else 0
        if grown and (count or not len(good)):  # the faulty lines that follow were reported too
            following = good[count] if count < len(good) else None
            start += int((lines.number[start:following] <= read).sum())
        reader.cells(lines.text[:start])
        if start or skipped:
            say(f"Resuming after line {lines.number[start - 1] if start else blind}.")
        return lines.part(start), True

    def _take_back(self, lines: Lines) -> None:
        """If the last run's last line has grown since, go back to before it."""
        if self._undo:
            text, number, before = self._undo
            now = [lines.text[at] for at in np.flatnonzero(lines.number == number)]
            if now and now[0] != text and now[0].startswith(text):
                say(f"Line {number} was only half written, so its row is answered again.")
                self.watcher, self._undo = self.watcher.restored(before), None

"""Where `watch` had got to in its input, so that the same lines are not learned twice."""

import hashlib
from collections.abc import Iterator
from typing import Any

from ..terminal import say

_HEAD = 30  # lines by which a pipe is known again
Batches = Iterator[list[str]]


class Bookmark:
    """`saved` is the mark of the last run, until this one has read past it."""

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        self.lines, self._digest = 0, hashlib.sha256()
        self._head: list[str] = []
        self.saved = saved or self._mark()

    def _mark(self) -> dict[str, Any]:
        return {"lines": self.lines, "digest": self._digest.hexdigest(), "head": list(self._head)}

    def _advance(self, lines: list[str]) -> None:
        self._head += lines[: _HEAD - len(self._head)]
        self.lines += len(lines)
        self._digest.update("\n".join([*lines, ""]).encode(errors="replace") if lines else b"")

    def opens(self, batches: Batches) -> bool:
        """Whether a file, given once more, begins with all the lines of the last run."""
        trial = Bookmark()
        for lines in batches:
            trial._advance(lines[: self.saved["lines"] - trial.lines])
            if trial.lines == self.saved["lines"]:
                break
        return trial._mark() == self.saved

    def unread(self, batches: Batches, repeated: bool | None) -> Iterator[tuple[int, list[str]]]:
        """The new lines, each batch with its first line's number.

        `repeated` is from `opens`. A pipe cannot be read twice, so with None its lines are held
        back for as long as they are the first lines of the last run.
        """
        head, held = self.saved["head"], []
        if repeated is None and len(set(head)) < 10:  # too plain to tell from a continuation
            repeated = False
        for lines in batches:
            if repeated is None:
                held += lines
                if held[: len(head)] == head[: len(held)] and len(held) < len(head):
                    continue
                repeated, lines, held = held[: len(head)] == head, held, []
            if repeated and (old := self.saved["lines"] - self.lines) > 0:
                self._advance(lines[:old])
                if self.lines < self.saved["lines"]:
                    continue
                if self._mark() != self.saved:
                    raise ValueError("it starts as the last run's input did, but then differs")
                say(f"Resuming after line {self.lines}.")
                lines = lines[old:]
            repeated = False
            if lines:
                self._advance(lines)
                self.saved = self._mark()
                yield self.lines - len(lines) + 1, lines

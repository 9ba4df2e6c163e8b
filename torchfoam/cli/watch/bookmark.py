"""Which rows `watch` has learned, so that none is learned twice when it resumes.

Each row has a key, of its time and its values. A new input is laid against the latest keys. Times
alone would lose the rows of a clock that repeats itself, and serve only for the same readings
exported again, which may have been edited or rounded.
"""

import math
from typing import Any

import numpy as np
import torch

from ...tables.reader import Rows

KEPT = 1 << 17  #: keys
HEAD = 30  #: lines by which an input is known again, however long it has grown
_SURE = 9.0  # the log odds against rows agreeing by chance
_LONGEST_RUN = 64  # rows that are compared to find an overlap in the middle
_WHOLE, _TIME, _SUM = range(3)  # the parts of a key; the last holds the bits of a float64
_CLOSE, _AGREEING = 0.25, 6  # of the noise; and the fewest rows that close, in the same readings


def keys_of(rows: Rows) -> np.ndarray:
    """Of the `telling` rows."""
    spare = np.nansum(rows.spare, 1, keepdims=True)  # as one, since their number may grow
    values = np.hstack([rows.legible, spare])[rows.telling]
    time = values[:, :0] if rows.time is None else rows.time[rows.telling, None]
    table = np.nan_to_num(np.hstack([time, values]) + 0.0, nan=math.inf).view(np.int64)
    whole, level = _mixed(table), np.nansum(values, 1).view(np.int64)
    return np.stack([whole, table[:, 0] if time.size else whole, level], 1)


def _same_readings(known: np.ndarray, keys: np.ndarray) -> bool:
    """Whether most of the times that they share have all but the same values in both.

    Other values that rise and fall together may be a recalibration or a second run: an error.
    """
    _, ours, theirs = np.intersect1d(known[:, _TIME], keys[:, _TIME], return_indices=True)
    if len(ours) < _AGREEING:
        return False
    sums = np.stack([known[ours, _SUM], keys[theirs, _SUM]]).view(np.float64)[:, ours.argsort()]
    steps = np.diff(sums)
    steps -= np.median(steps, 1, keepdims=True)
    close = abs(sums[0] - sums[1]) <= _CLOSE * np.median(abs(steps[0]))
    if close.sum() >= max(_AGREEING, len(close) / 2):
        return True
    if np.sign(steps).prod(0).sum() > max(len(ours) / 2, math.sqrt(2 * _SURE * len(ours))):
        raise _untold("has other values that run like those learned at the same times")
    return False


def _untold(because: str) -> ValueError:
    return ValueError(
        f"it {because}, so which rows are new cannot be told; give only the new rows, or use a new "
        "state"
    )


def _mixed(table: np.ndarray) -> np.ndarray:
    return (table ^ (table >> 29)) @ (
        np.random.default_rng(0).integers(2**62, size=table.shape[1]) | 1
    )


class Bookmark:
    def __init__(self) -> None:
        self._keys = [np.zeros((0, 3), np.int64)]
        self.head: list[str] = []  #: the first lines of the last input that gave new rows
        self.lines = 0  #: how many of its lines were read

    def add(self, keys: np.ndarray) -> None:
        self._keys.append(keys)
        if len(self._keys) > 1000:
            self._keys = [self.keys]

    @property
    def keys(self) -> np.ndarray:
        return np.concatenate(self._keys)[-KEPT:]

    def begins_as(self, head: list[str]) -> bool:
        """Whether an input begins as the last one did, whose last line may have been cut short."""
        size = min(len(head), len(self.head) - (1 < len(self.head) == self.lines))
        return bool(size) and head[:size] == self.head[:size]

    def forgotten(self) -> int:
        """How many lines of the last input are old, though their keys are gone."""
        return 0 if 0 < len(self.keys) < KEPT else max(self.lines - len(self.keys), 0)

    def overlap(self, keys: np.ndarray, grown: bool) -> tuple[int, bool]:
        """How many of these first rows are old, and whether the last old row is among them.

        `grown` says that the input begins as the last one did. Raises `ValueError` if the rows
        overlap the old ones but then part from them.
        """
        known = self.keys
        if not (len(known) and len(keys)):
            return 0, True
        if end := _reached(known[:, _WHOLE], keys[:, _WHOLE], grown):
            return end, True
        part = _TIME if _same_readings(known, keys) else _WHOLE
        if part == _TIME and (end := _reached(known[:, part], keys[:, part], grown)):
            return end, True
        return (len(keys), False) if _within(known[:, part], keys[:, part], grown) else (0, True)

    def pack(self) -> dict[str, Any]:
        return {
            "keys": torch.tensor(self.keys, device="cpu"),
            "head": self.head,
            "lines": self.lines,
        }

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> "Bookmark":
        """Format 1 kept no keys."""
        mark = cls()
        mark.head, mark.lines = packed["head"][:HEAD], packed["lines"]
        if "keys" in packed:
            mark.add(packed["keys"].numpy())
        return mark


def _evidence(known: np.ndarray) -> float:
    """The log odds against one row agreeing by chance."""
    counts = np.unique_counts(known).counts
    return -math.log((counts @ (counts - 1.0) + 0.01) / len(known) ** 2)


def _reached(known: np.ndarray, keys: np.ndarray, grown: bool) -> int:
    """How many of the `keys` lead up to the last `known` one; 0 if that is not surely there."""
    run, end = _longest_run(known, keys)
    from_the_top = run == end
    sure = run * _evidence(known) > _SURE + (0 if from_the_top else math.log(len(keys)))
    return end if run and (sure or (from_the_top and (grown or run == len(known) > 8))) else 0


def _within(known: np.ndarray, keys: np.ndarray, grown: bool) -> bool:
    """Whether the `keys` end among the `known` ones."""
    length = math.ceil((_SURE + math.log(len(known) * len(keys))) / max(_evidence(known), 1e-9))
    length = min(length, len(keys)) if grown else length
    if length > min(_LONGEST_RUN, len(keys), len(known)):
        return False
    old = np.isin(_runs(keys, length), _runs(known, length))
    if old.any() and not old[-1]:
        raise _untold("repeats rows that the state has learned, but not the last of them")
    return bool(old[-1])


def _runs(keys: np.ndarray, length: int) -> np.ndarray:
    return _mixed(np.lib.stride_tricks.sliding_window_view(keys, length))


def _longest_run(known: np.ndarray, keys: np.ndarray) -> tuple[int, int]:
    """The longest run of `keys` that equals the end of `known`; and where it first ends.

    This is the search of Knuth, Morris and Pratt, run backwards.
    """
    pattern = known[::-1][: len(keys)].tolist()
    fallback, matched = [0] * len(pattern), 0
    for at in range(1, len(pattern)):
        while matched and pattern[at] != pattern[matched]:
            matched = fallback[matched - 1]
        fallback[at] = matched = matched + (pattern[at] == pattern[matched])
    best, matched = (0, 0), 0
    for at, key in zip(range(len(keys) - 1, -1, -1), keys[::-1].tolist(), strict=True):
        while matched and (matched == len(pattern) or key != pattern[matched]):
            matched = fallback[matched - 1]
        matched += key == pattern[matched]
        best = (matched, at + matched) if matched >= best[0] else best
    return best

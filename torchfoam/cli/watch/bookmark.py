"""Which rows `watch` has learned, so that none is learned twice when it resumes.

Each row has a key, of its values and its time. A new input is laid against the latest keys. Clocks
repeat themselves and quiet sensors agree by chance, so rows count as old only by more than that.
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
_VALUES, _TIME, _SUM = range(3)  # the parts of a key: a hash, and the bits of two float64 numbers
_CLOSE = 0.15  # of the usual second difference, which makes a quarter of the noise
_SHARED = 6  # the fewest times by which two inputs are compared
_REVISED = 2  # rows
_PARTED = "repeats rows that the state has learned, but not the last of them"


def keys_of(rows: Rows) -> np.ndarray:
    """Of the `telling` rows. With no clock, all have the time 0."""
    spare = np.nansum(rows.spare, 1, keepdims=True)  # as one, since their number may grow
    values = np.nan_to_num(np.hstack([rows.legible, spare]) + 0.0, nan=math.inf)
    time = np.zeros(len(values)) if rows.time is None else rows.time + 0.0
    parts = _mixed(values.view(np.int64)), time.view(np.int64), rows.legible.sum(1).view(np.int64)
    return np.stack(parts, 1)[rows.telling]


def _same_readings(known: np.ndarray, keys: np.ndarray) -> bool:
    """Whether the values at the times that they share agree as two exports of one log would.

    Other values with the same noise may be a recalibration or a second run: an error.
    """
    known, keys = (each[np.isfinite(each[:, _SUM].view(np.float64))] for each in (known, keys))
    _, ours, theirs = np.intersect1d(known[:, _TIME], keys[:, _TIME], return_indices=True)
    if len(ours) < _SHARED:
        return False
    sums = np.stack([known[ours, _SUM], keys[theirs, _SUM]]).view(np.float64)[:, ours.argsort()]
    noise = np.diff(sums, 2)
    old, new, tolerance = *sums, _CLOSE * np.median(abs(noise[0]))
    differ, by_chance = ((abs(new - each) > tolerance).sum() for each in (old, np.roll(old, 1)))
    if differ <= max(min(by_chance / 2, by_chance - math.sqrt(_SURE * by_chance)), 0):
        return True
    if np.sign(noise).prod(0).sum() > max(len(ours) / 2, math.sqrt(4 * _SURE * len(ours))):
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
        if end := _reached(known, keys, grown) or _at_the_seam(known, keys):
            return end, True
        if not _same_readings(known, keys):
            return (len(keys), False) if _within(known, keys, grown) else (0, True)
        run, end = _longest_run(known[:, _TIME], keys[:, _TIME])
        if not (run or keys[-1, _TIME] in known[:, _TIME]):
            raise _untold(_PARTED)
        return (end, True) if run else (len(keys), False)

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


def _whole(keys: np.ndarray) -> np.ndarray:
    return _mixed(keys[:, :_SUM])


def _evidence(known: np.ndarray) -> np.ndarray:
    """For each row, the log odds against its values coming by chance. A repeat gives none."""
    values = known[:, _VALUES]
    counts = np.unique_counts(values).counts
    odds = -math.log((counts @ (counts - 1.0) + 0.01) / len(values) ** 2)
    return odds * np.append(True, values[1:] != values[:-1])


def _reached(known: np.ndarray, keys: np.ndarray, grown: bool) -> int:
    """How many of the `keys` lead up to the last `known` one; 0 if that is not surely there."""
    run, end = _longest_run(_whole(known), _whole(keys))
    if not run:
        return 0
    evidence = _evidence(known)[-run:].sum()
    if run < min(end, len(known)):  # an earlier row differs
        return end * bool(evidence > _SURE + math.log(len(keys)))
    ticks = np.flatnonzero(np.diff(known[:, _TIME]))
    to_a_stamp = np.diff(ticks, prepend=-1, append=len(known) - 1).max()  # rows, at the most
    spans = run >= to_a_stamp and (len(ticks) or run > _SHARED)
    return end * bool(spans or evidence > _SURE or (grown and run == end))


def _at_the_seam(known: np.ndarray, keys: np.ndarray) -> int:
    """How many first rows have the very last times of a clock that gives each row its own.

    They are too few to weigh against chance, and an export may have revised one or two.
    """
    last, first = known[-2 * _SHARED :], keys[: 2 * _SHARED]
    count = int(np.append(np.isin(first[:, _TIME], last[:, _TIME]), False).argmin())
    revised = (~np.isin(_whole(first[:count]), _whole(last))).sum()
    return count if revised <= _REVISED and np.diff(known[:, _TIME]).all() else 0


def _within(known: np.ndarray, keys: np.ndarray, grown: bool) -> bool:
    """Whether the `keys` end among the `known` ones."""
    evidence, needed = _evidence(known), _SURE + math.log(len(known) * len(keys))
    length = math.ceil(needed / max(evidence.mean(), 1e-9))
    length = min(length, len(keys)) if grown else length
    if length > min(_LONGEST_RUN, len(keys), len(known)):
        return False
    ours, theirs = _runs(_whole(known), length), _runs(_whole(keys), length)
    sure = np.convolve(evidence, np.ones(length), "valid") >= (0 if grown else needed)
    if not np.isin(theirs, ours[sure]).any():
        return False
    if theirs[-1] not in ours:
        raise _untold(_PARTED)
    return True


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

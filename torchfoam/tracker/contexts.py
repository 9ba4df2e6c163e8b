"""The loop behind the alarms: how far each column's recent course lies from any that it has run.

A *context* is a value with four moving averages: two of the value, one of its distance from the
slower of those, and one of its steps. Each column keeps the contexts that were new when they came.
The constants were fitted on two thirds of the series in `docs/measurements.md`.
"""

from typing import Any

import numpy as np

from ..kernels.cpu.binding import bound
from ..kernels.cpu.launch import inline, kernel
from ..kernels.cpu.simd import largest, load, maximum, pointer, store, zeros
from .alarms import (
    ABSURD,
    BORN,
    CHANGE,
    CONTEXT,
    DISTANCE,
    EXPECTED,
    HIGH,
    KEPT,
    LEAST,
    LEVELS,
    LONGEST,
    LONGEST_REST,
    LOW,
    MUTED,
    NOW,
    REST,
    RUNS,
    SEEN,
    STOOD,
    VALUE,
)

_WIDTH = 16  # contexts that are compared together
_RUN, _NONE = (0,) * _WIDTH, -1e200
_SPANS = (1.0, 10.0, 24.0, 43.0, 43.0)  # rows that each average covers
_WEIGHTS = (1.0, 0.45, 0.8, 0.35, 0.3)  # of each, in units of its range
_LARGEST, _ROUNDING = 1e150, 1e-9  # a value; and the part of it that is no change
_NEW = 0.11  # the distance at which a context is worth keeping
_LAG = 55  # rows; a younger context is part of the present episode, and does not excuse it
_LIFE = 10_000  # rows for which a context is remembered after it was last met
_UNSTEADY = 30  # first rows, in which the averages are too noisy to be kept
_REVIEW = 64  # rows between the times at which the ranges let go of forgotten contexts
_STUCK, _LONGER = 25, 4  # rows, and times the longest run before, for which a stuck value stands
_ABSURD = 12.0  # ranges beyond it, at which a reading is no measurement
_FLUKES, _ALIKE = 3, 2.0  # such readings in a run; times the last one, up to which one is no news
_CHANGED, _READING, _MET = range(3)  # what is kept of them: that count, that reading, and its row
_LEAP = 1.0  # times what differs most; a reading that far from its level is itself the news
_WILD = 6.0  # ranges beyond the range, at which a value is cut off


@inline
def _advance(present: Any, value: float, row: int) -> None:
    now, low, high = present[NOW], present[LOW], present[HIGH]
    value = min(max(value, -_LARGEST), _LARGEST)
    for part in range(0 if row else LEVELS):
        now[part] = value
    span = max(high[0] - low[0], present[LEAST, 0])
    if span > 0 and row > _UNSTEADY:
        value = min(max(value, low[0] - _WILD * span), high[0] + _WILD * span)
    step = abs(value - now[0])
    for part in range(CONTEXT):
        aim = value if part < LEVELS else abs(value - now[2]) if part == LEVELS else step
        now[part] += (aim - now[part]) / min(_SPANS[part], row + 1)
        low[part] = min(low[part], now[part]) if row > _UNSTEADY else now[part]
        high[part] = max(high[part], now[part]) if row > _UNSTEADY else now[part]


@inline
def _sticks(runs: Any, before: float, same: bool) -> bool:
    """Whether the value has just stood for far longer than ever before.

    The value that has stood the longest, such as 0 when idle, is no excuse for the others.
    """
    record = LONGEST_REST if before == runs[REST] else LONGEST
    if same:
        runs[STOOD] += 1
        return runs[STOOD] == _STUCK + _LONGER * runs[record]
    if record == LONGEST and runs[STOOD] > runs[LONGEST_REST]:
        runs[LONGEST] = max(runs[LONGEST], runs[LONGEST_REST])
        runs[REST], record = before, LONGEST_REST
    runs[record], runs[STOOD] = max(runs[record], runs[STOOD]), 0
    return False


@inline
def _absurd(present: Any, value: float, row: int) -> float:
    """For a reading that is kept out of the context, its distance; for others, −1.

    A code such as −9999 would stretch the ranges, and so hide all else. It is kept out for as long
    as it stands; readings that stay as far away but vary are a new level, and are let in.
    """
    runs, low, high = present[ABSURD], present[LOW, 0], present[HIGH, 0]
    reach = _ABSURD * max(high - low, present[LEAST, 0])
    if not (reach > 0 and row > _UNSTEADY) or low - reach < value < high + reach:
        runs[_CHANGED] = 0
        return -1.0
    value, before = min(max(value, -_LARGEST), _LARGEST), runs[_READING]
    runs[_CHANGED] += value != before
    if runs[_CHANGED] > _FLUKES:
        return -1.0
    known = runs[_MET] > max(row - _LIFE, 0) and 0 < (value - low) / (before - low) < _ALIKE
    runs[_READING], runs[_MET] = value, row
    return 0.0 if known else 1.0


@inline
def _scale(present: Any, part: int) -> float:
    span = max(present[HIGH, part] - present[LOW, part], present[LEAST, part])
    return _WEIGHTS[part] / (span + _ROUNDING * abs(present[NOW, 0]) + 1 / _LARGEST)


@inline
def _compare(present: Any, kept: Any, size: int, row: int, work: Any) -> tuple[int, int]:
    """The nearest context, and the nearest that excuses; or −1.

    The rows of `work` get minus the squared distances to each kind; the third counts from 1, and
    the last gets the scales.
    """
    data, out = pointer(kept), pointer(work)
    for part in range(CONTEXT):
        out[3 * KEPT + part] = _scale(present, part)
    for start in range(0, size, _WIDTH):
        closeness = zeros(_RUN)
        for part in range(CONTEXT):
            way = load(data, part * KEPT + start, _RUN) - present[NOW, part]
            way = way * out[3 * KEPT + part]
            closeness = closeness - way * way
        unused = maximum(load(out, 2 * KEPT + start, _RUN) - size, 0.0)
        young = maximum(load(data, BORN * KEPT + start, _RUN) - (row - _LAG), 0.0)
        stale = maximum((row - _LIFE + 1) - load(data, SEEN * KEPT + start, _RUN), 0.0)
        closeness = maximum(closeness, _NONE / 2) + unused * _NONE
        store(out, start, closeness)
        store(out, KEPT + start, closeness + (young + stale) * _NONE)
    return _greatest(out, 0, size), _greatest(out, KEPT, size)


@inline
def _greatest(values: Any, first: int, size: int) -> int:
    best, most = -1, _NONE
    for start in range(0, size, _WIDTH):
        top = largest(load(values, first + start, _RUN))
        if top > most:
            best, most = start, top
    while best >= 0 and values[first + best] != most:
        best += 1
    return best


@inline
def _describe(present: Any, kept: Any, other: int, level: float, value: float, found: Any) -> None:
    """By the part that differs most from that context's; or by a leap from the `level` before."""
    change, most = 0, 0.0
    for part in range(CONTEXT):
        apart = abs(present[NOW, part] - kept[part, other]) * _scale(present, part)
        if apart > most:
            change, most = part, apart
    leap = abs(value - level) * _scale(present, 0)
    if change < LEVELS and leap > most * (_LEAP if change else _LEAP / 2):
        change, now, expected = 0, value, level
    else:
        now, expected = present[NOW, change], kept[change, other]
    found[EXPECTED] = expected if change < LEVELS else kept[LEVELS - 1, other]
    found[CHANGE] = change + 1 if now > expected else -change - 1
    bears_out = (value - now) * (now - expected) >= 0
    found[VALUE] = now if 0 < change < LEVELS and not bears_out else value


@inline
def _report(found: Any, distance: float, expected: float, change: float, value: float) -> None:
    found[DISTANCE], found[EXPECTED] = distance, expected
    found[CHANGE], found[VALUE] = change, value


@inline
def _keep(present: Any, kept: Any, size: int, row: int) -> int:
    """In a free place, or that of the context met longest ago."""
    place = size % KEPT
    for other in range(size if size == KEPT else 0):
        place = other if kept[SEEN, other] < kept[SEEN, place] else place
    for part in range(CONTEXT):
        kept[part, place] = present[NOW, part]
    kept[BORN, place] = row
    return place


@inline
def _review(present: Any, kept: Any, size: int, row: int) -> None:
    for part in range(CONTEXT):
        low = high = present[NOW, part]
        for other in range(size):
            if kept[SEEN, other] > row - _LIFE:
                low, high = min(low, kept[part, other]), max(high, kept[part, other])
        present[LOW, part], present[HIGH, part] = low, high


@kernel
def _follow(held: Any, x: Any, surprise: Any, bar: float, first: int, found: Any) -> float:
    """For the columns of rows that are numbered from `first`, and then for `surprise`.

    `found[row, column]` gets the distance to the nearest earlier context, and past the `bar` what
    changed. Gives the greatest distance.
    """
    presents, memory, sizes, start, columns, work = held.items
    greatest = 0.0
    for column in range(len(sizes)):
        present, kept = presents[column], memory[column]
        for at in range(len(x)):
            row = first + at
            size = sizes[column] if row > _UNSTEADY else 0
            if column < columns:
                value = x[at, start + column]
            else:
                value = surprise[at] if len(surprise) else 0.0
            level, before, into = present[NOW, 1], present[NOW, 0], found[at, column]
            absurd = _absurd(present, value, row)
            heard = row >= present[RUNS, MUTED]
            if absurd >= 0:
                absurd *= heard
                _report(into, absurd, level, np.sign(value - level), value)
                greatest = max(greatest, absurd)
                continue
            _advance(present, value, row)
            nearest, excuse = _compare(present, kept, size, row, work)
            into[DISTANCE] = np.sqrt(-work[0, excuse]) if excuse >= 0 else 0.0
            if into[DISTANCE] > bar:
                _describe(present, kept, excuse, level, value, into)
            if _sticks(present[RUNS], before, value == before and row > 0):
                _report(into, 1.0, level, CONTEXT + 1.0, value)
            into[DISTANCE] *= heard
            greatest = max(greatest, into[DISTANCE])
            if nearest < 0 or -work[0, nearest] > _NEW**2:
                nearest = _keep(present, kept, size, row)
                sizes[column] = min(size + 1, KEPT)
            kept[SEEN, nearest] = row
            if row % _REVIEW == _REVIEW - 1:
                _review(present, kept, sizes[column], row)
    return greatest


def follower(presents: Any, memory: Any, sizes: Any, columns: range) -> Any:
    """`_follow`, bound to the arrays of an `Alarms`. Its own must be contiguous."""
    work = np.zeros((4, KEPT))
    work[2] = np.arange(KEPT) + 1
    items = presents, memory, sizes, columns.start, len(columns), work
    return bound(_follow, items, work, work[0], 0.0, 0, memory)

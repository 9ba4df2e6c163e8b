"""The loops that judge rows in turn: the state that each lies in, and when a refresh is due."""

import math
from typing import Any

import numpy as np

from ..kernels.cpu.binding import bound
from ..kernels.cpu.launch import brief, inline, kernel, reordering
from ..kernels.cpu.simd import largest, load, pointer, zeros
from .states import RUN

_RUN = (0,) * RUN
_LEAK = 0.2  # of a doubtful row, for each row that passes
_SMOOTH = 2  # rows; in a smooth stream the nearest is always one of this many before
_EXPECTED = 2.5  # times the false alarm rate; that many rows without a state are no surprise


@inline
def _nearest_run(place: Any, middle: Any, table: Any) -> int:
    """The first column of the run that holds the nearest."""
    data, best, most = pointer(table), 0, -math.inf
    for start in range(0, table.shape[1], RUN):
        closeness = zeros(_RUN)
        for axis in range(len(table)):
            way = load(data, axis * table.shape[1] + start, _RUN) - (place[axis] - middle[axis])
            closeness = closeness - way * way
        top = largest(closeness)
        if top > most:
            best, most = start, top
    return best


@inline
def _nearest(place: Any, known: int, middle: Any, table: Any) -> tuple[int, float]:
    """The nearest column, which may be `known`, and its squared distance."""
    start = known if known >= 0 else _nearest_run(place, middle, table)
    nearest, least = start, math.inf
    for column in range(start, start + (1 if known >= 0 else RUN)):
        squared = 0.0
        for axis in range(len(table)):
            squared += (place[axis] - middle[axis] - table[axis, column]) ** 2
        if squared < least:
            nearest, least = column, squared
    return nearest, least


@reordering
def _ago(latest: Any, count: int, place: Any, limit: float) -> int:
    """How many rows ago the nearest of the `latest` places came; 0 if none is within `limit`.

    They are a ring that has had `count` places, and now takes this one.
    """
    found = 0
    for ago in range(1, min(count, len(latest)) + 1):
        other, squared = latest[(count - ago) % len(latest)], 0.0
        for axis in range(len(place)):
            squared += (place[axis] - other[axis]) ** 2
        if squared < limit:
            found, limit = ago, squared
    for axis in range(len(place)):
        latest[count % len(latest), axis] = place[axis]
    return found


@kernel
def _judge(held: Any, given: Any, times: Any, count: int, tally: Any, answers: Any, at: int) -> Any:
    """Enter rows in `record`, and in `answers` from `at`, until one makes a refresh due.

    Gives the new `count` and `tally`; whether a refresh is due early; and the lowest level, which
    is NaN if a row could not be judged.
    """
    homes, rule, record = held.items
    rows, log_height, places, nearest = given
    time, span, spans = times  # before these rows; that of all rows, or of each
    middle, table, allowed, home, numbers, since = homes
    reach, log_peak, threshold, false_alarm, forgetting, patience, first, latest = rule
    unknown, doubt, doubted = tally
    kept_rows, kept_level, kept_home, kept_novel, kept_age = record
    states, novelties, familiarities = answers
    lowest, due = math.inf, False
    for row in range(len(rows)):
        held = True
        for axis in range(rows.shape[1]):
            value = kept_rows[count, axis] = rows[row, axis]
            held &= reach[0, axis] <= value <= reach[1, axis]
        familiarity = familiarities[at + row] = log_height[row] + log_peak
        level = kept_level[count] = familiarity if held else math.nan
        novel = kept_novel[count] = novelties[at + row] = not level >= threshold
        kept_home[count], company = -1, False
        if table.size:
            column, squared = _nearest(
                places[row], nearest[row] if len(nearest) else -1, middle, table
            )
            if held and squared < allowed[column]:
                kept_home[count] = home[column]
            if len(latest):
                ago = _ago(latest, count, places[row], squared) or first + count - numbers[column]
                company = _SMOOTH < ago <= len(latest) < first + count - since[column]
        state = states[at + row] = -1 if novel else kept_home[count]
        time += spans[row] if len(spans) else span
        kept_age[count] = forgetting * time
        lowest = np.minimum(lowest, level)
        count += 1
        if state < 0 or company:
            unknown += state < 0
            doubt, doubted = max(doubt - _LEAK * (count - doubted), 0.0) + 1, count
            due = max(unknown - _EXPECTED * false_alarm * count, doubt) > patience
            if due:
                break
    return count, (unknown, doubt, doubted), due, lowest


def judge_by(homes: Any, rule: Any, record: Any) -> Any:
    """`_judge`, bound to these. Its arrays must be contiguous."""
    table, numbers, counts = np.zeros((1, 1)), np.zeros(1), np.zeros(1, np.int64)
    given, answers = (table, numbers, table, counts), (counts, np.zeros(1, bool), numbers)
    return bound(
        _judge, (homes, rule, record), given, (0.0, 0.0, numbers), 0, (0, 0.0, 0), answers, 0
    )


@brief
def largest_size(rows: Any) -> float:
    """Or NaN, if there is one."""
    size = 0.0
    for value in rows.flat:
        size = np.maximum(size, abs(value))
    return size

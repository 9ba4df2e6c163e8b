"""The step to which a column's values were rounded. No pattern can be finer than that."""

from collections.abc import Iterator

import numpy as np

_FLAG, _CODE = 3, 12  # values, at most, in a flag; and in a code that has them about equally often
_SAME_GAP = 0.05  # the relative difference within which two gaps are one step
_TEETH = 5  # the fewest heaps of values that show a habit of rounding
# A converter's steps, blurred by a little jitter.
_FEWEST, _LOOKED_AT = 20, 200  # values
_HOLE = 0.05  # of the range of the middle values; heaps leave such gaps between them
_STEPS = np.geomspace(1 / 14, 1 / 2.2, 90)  # that are tried, in that range
_IN_PHASE = 0.65  # the least mean cosine of the values' places within the step
_BELL = 2.2  # how many times the tallest heap outweighs the outermost ones
_REGIMES = 2  # times that a column is cut at its widest gap, as each part may have its own step


def is_code(column: np.ndarray) -> bool:
    """Whether its few values, such as a flag's or a year's, would only cut patterns in slices."""
    counts = np.unique_counts(column).counts
    even = len(counts) <= _CODE and counts.min() > max(counts.mean() / 2, _CODE)
    return bool(len(counts) <= _FLAG or even)


def rounding_steps(column: np.ndarray) -> np.ndarray:
    """For each value, or 0. A step may hold for all values, for some, or before a little jitter."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) <= _FLAG:
        return np.zeros(len(column))
    tied = 2 * len(values) <= len(column)
    exact = _common_gap(values, np.minimum(counts[1:], counts[:-1])) if tied else 0.0
    steps = np.full(len(column), max(exact, _heaping_step(values, counts)))
    for low, high, step in _combs(values.repeat(counts), _REGIMES):
        steps[(column >= low) & (column <= high) & (steps < step)] = step
    return steps


def _common_gap(places: np.ndarray, votes: np.ndarray, share: float = 1 / 3) -> float:
    """The usual gap between the places, if over this share of the votes are for it."""
    gaps = np.diff(places)
    step = float(np.quantile(gaps, 0.5, weights=votes, method="inverted_cdf"))
    return step if votes @ (abs(gaps / step - 1) < _SAME_GAP) > share * votes.sum() else 0.0


def _heaping_step(values: np.ndarray, counts: np.ndarray) -> float:
    """Where only some people round: evenly spaced values stand out, with the rest in between."""
    beside = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
    heap = counts > 1.5 * beside + 2 * np.sqrt(beside)
    if heap.sum() < _TEETH or not (step := _common_gap(values[heap], counts[heap][1:], 1 / 2)):
        return 0.0
    midway = abs((values - values[heap][0]) / step % 1 - 0.5) < 0.25
    return step if 4 * counts[midway].sum() > counts[~heap].sum() else 0.0


def _combs(ordered: np.ndarray, cuts: int) -> Iterator[tuple[float, float, float]]:
    """The ranges that hold narrow, evenly spaced heaps under one bell, each with its step.

    Real groups may be evenly spaced too, but they do not thin out towards both ends.
    """
    tail = len(ordered) // 25
    middle = ordered[tail : len(ordered) - tail]
    gaps = np.diff(middle)
    if len(ordered) < _FEWEST or gaps.max() <= (hole := _HOLE * (middle[-1] - middle[0])):
        return
    if (gaps > hole).sum() >= 2 and (step := _comb_step(ordered, middle[-1] - middle[0])):
        yield ordered[0], ordered[-1], step
    elif cuts:
        for part in np.split(ordered, [tail + gaps.argmax() + 1]):
            yield from _combs(part, cuts - 1)


def _comb_step(ordered: np.ndarray, span: float) -> float:
    places = ((ordered - ordered[len(ordered) // 2]) / span).clip(-3, 3)
    angles = np.outer(2 * np.pi / _STEPS, places[:: 1 + len(places) // _LOOKED_AT]).astype("f4")
    turns = np.cos(angles).mean(1) + 1j * np.sin(angles).mean(1)
    peaks = abs(turns) >= np.maximum(abs(np.roll(turns, 1)), abs(np.roll(turns, -1)))
    for at in np.flatnonzero(peaks & (abs(turns) > _IN_PHASE))[::-1]:
        tooth = np.round(places / _STEPS[at] - np.angle(turns[at]) / (2 * np.pi)).astype(int)
        mass = np.pad(np.bincount(tooth - tooth[0]), 1)
        empty = np.flatnonzero(mass == 0)
        run = mass[empty[empty < mass.argmax()][-1] + 1 : empty[empty > mass.argmax()][0]]
        bell = len(run) >= _TEETH and run.max() > _BELL * (run[0] + run[-1]) / 2
        if bell and 3 * run.max() < 2 * run.sum() and 5 * run.sum() > 4 * len(places):
            return float(_STEPS[at] * span)
    return 0.0

"""From a pitch track to the notes as they were played: when, and at what centre pitch."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from ..audio.salience import PER_SECOND, Frames
from ..cents import to_cents
from ..kernels.cpu.launch import kernel

#: Pitches fewer cents apart than this are one note.
SAME_NOTE = 60.0

# Lengths are in frames of 10 ms, and pitches in cents.
_STEP_COST = 45_000.0  # a cut must explain more than half a cycle of a wide vibrato does
_SHORTEST, _BRIEF, _DROPOUT = 7, 16, 4

Span = tuple[int, int]


class Events(NamedTuple):
    """Played notes in time order. Times are in seconds, and 6900 cents is 440 Hz."""

    start: np.ndarray
    stop: np.ndarray
    cents: np.ndarray


def find_events(frames: Frames) -> Events:
    """Cut the track where the pitch steps or the note is struck again; drop what is no note."""
    hz, _, level, brightness = (each[0].double().cpu().numpy() for each in frames[1:])
    cents = to_cents(hz)
    spans: list[Span] = []
    edges = np.flatnonzero(np.diff(np.isfinite(cents), prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2).tolist():
        spans += pairwise((start + _steps(cents[start:stop])).tolist())
    spans = _joined([span for span in spans if span[1] - span[0] >= 3], cents, _DROPOUT)
    spans = [span for span in spans if _is_steady(cents[slice(*span)])]
    spans = _joined(_without_ghosts(spans, cents, level), cents, _BRIEF)
    spans = _restruck(spans, brightness)
    found = [(start, stop, _centre(cents[start:stop])) for start, stop in spans]
    start, stop, centre = np.array([row for row in found if np.isfinite(row[2])]).reshape(-1, 3).T
    return Events(start / PER_SECOND, stop / PER_SECOND, centre)


@kernel
def _steps(cents: Any) -> Any:
    """The edges of the staircase that fits best, at `_STEP_COST` a step (optimal partitioning)."""
    cost, before = np.zeros(len(cents) + 1), np.zeros(len(cents) + 1, np.int64)
    for stop in range(1, len(cost)):
        cost[stop], total, squares = np.inf, 0.0, 0.0
        for start in range(stop - 1, max(stop - 300, 0) - 1, -1):
            offset = cents[start] - cents[stop - 1]
            total, squares = total + offset, squares + offset * offset
            misfit = squares - total * total / (stop - start)
            if cost[start] + misfit + _STEP_COST < cost[stop]:
                cost[stop], before[stop] = cost[start] + misfit + _STEP_COST, start
    edges = [len(cents)]
    while edges[-1]:
        edges.append(before[edges[-1]])
    return np.array(edges[::-1])


def _centre(cents: np.ndarray) -> float:
    """The mean of the middle three fifths, which neither vibrato nor a scoop moves much."""
    values = np.sort(cents[np.isfinite(cents)])
    cut = len(values) // 5
    return float(values[cut : len(values) - cut].mean()) if len(values) else np.nan


def _joined(spans: list[Span], cents: np.ndarray, gap: int) -> list[Span]:
    """Join neighbours of one pitch, across at most `gap` frames."""
    joined: list[Span] = []
    for start, stop in spans:
        if joined and start - joined[-1][1] <= gap:
            first, last = joined[-1]
            if (
                abs(_centre(cents[max(first, last - 300) : last]) - _centre(cents[start:stop]))
                < SAME_NOTE
            ):
                start = joined.pop()[0]
        joined.append((start, stop))
    return joined


def _is_steady(cents: np.ndarray) -> bool:
    """Whether a stretch lasts, and is no slide: a straight, fast run of pitch."""
    at = np.flatnonzero(np.isfinite(cents))
    if len(at) < _SHORTEST:
        return False
    at = at[len(at) // 7 : len(at) - len(at) // 7]
    time, pitch = at - at.mean(), cents[at] - cents[at].mean()
    slope = time @ pitch / (time @ time)
    straight = slope**2 * (time @ time) > 0.8 * (pitch @ pitch)
    # The staircase cuts a slide into steps that span this much; a note that settles spans less.
    far = abs(slope) * len(cents) > min(75, 54 * abs(slope) ** (1 / 3))
    return not (straight and far and abs(slope) > 0.8)


def _without_ghosts(spans: list[Span], cents: np.ndarray, level: np.ndarray) -> list[Span]:
    """Drop what the notes around it explain: a slip to a harmonic, a wide wobble, or an echo."""
    pitch = [_centre(cents[start:stop]) for start, stop in spans]
    loud = [level[start:stop].max() for start, stop in spans]
    swing = [np.nanstd(cents[start + 1 : stop - 1]) for start, stop in spans]
    kept: list[int] = []
    for index, (start, stop) in enumerate(spans):
        ghost, third = False, (stop - start) // 3
        fading = level[start + third] > level[stop - third - 1] + 1 or stop - start < _BRIEF
        for other in [*kept[-1:], *range(index + 1, min(index + 2, len(spans)))]:
            first, last = spans[other]
            ratio = 2 ** (abs(pitch[index] - pitch[other]) / 1200)
            related = ratio > 1.5 and abs(ratio / round(ratio) - 1) < 0.025
            touching = max(first - stop, start - last) <= 10
            lesser = stop - start < min(_BRIEF, (last - first) / 1.5)
            faint = loud[index] < loud[other] - 12
            swung = abs(pitch[index] - pitch[other]) < min(4 * swing[other], 170)
            brief = lesser and (related or faint or (swung and swing[index] > 12))
            ghost |= touching and (brief or (related and faint and fading))
        if (
            fading
            and kept
            and start - spans[kept[-1]][1] < 50
            and loud[index] < loud[kept[-1]] - 10
        ):
            struck = loud[index] > level[max(0, start - 10) : start + 1].mean() + 3
            ghost |= not struck and any(
                abs(pitch[index] - pitch[at]) < SAME_NOTE for at in kept[-8:]
            )
        if not ghost:
            kept.append(index)
    return [spans[index] for index in kept]


def _restruck(spans: list[Span], brightness: np.ndarray) -> list[Span]:
    """Cut each note where it fades and returns, or leaps up, as this player's new notes do."""

    def ahead(values: np.ndarray, count: int) -> np.ndarray:
        return (
            ndimage.maximum_filter1d(values, count, origin=-(count // 2), mode="nearest") - values
        )

    smooth = np.convolve(np.pad(brightness, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    rise, fall = ahead(smooth, 21), ahead(smooth[::-1], 15)[::-1]
    dip = np.maximum(
        np.sqrt(rise * fall).clip(0, 1.5 * np.minimum(rise, fall)), 0.7 * ahead(smooth, 6)
    )
    changes = [dip[max(0, start - 10) : start + 4].max() for start, _ in spans[1:]]
    needed, flutter = 12.0, 25.0  # decibels; and frames, too few to be this player's notes
    if len(changes) > 2:
        needed = np.clip(0.6 * np.median(changes), 3, needed)
        flutter = min(flutter, 0.65 * np.quantile(np.diff([start for start, _ in spans]), 0.3))
    lows = np.flatnonzero((dip > 1) & (dip == ndimage.maximum_filter1d(dip, 19)))
    cut: list[Span] = []
    for start, stop in spans:
        at = lows[slice(*np.searchsorted(lows, [start + 10, stop - 11]))]
        if len(at):
            # A tremolo's dips come close behind each other, and a calm note has none to speak of.
            close = np.diff(at) < flutter
            rival = np.maximum(np.r_[0, dip[at[:-1]] * close], np.r_[dip[at[1:]] * close, 0])
            calm = 2 + 8 * np.quantile(dip[start:stop], 0.6)
            deep = dip[at] > np.maximum(min(needed, calm), np.minimum(1.4 * rival, 15))
            at = at[
                deep & ((smooth[at] + rise[at] > smooth[start:stop].max() - 15) | (dip[at] > 15))
            ]
        cut += pairwise([start, *at.tolist(), stop])
    return cut

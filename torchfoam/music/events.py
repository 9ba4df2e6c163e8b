"""From a pitch track to the notes as they were played: when, and at what centre pitch.

Lengths are in frames of 10 ms, pitches in cents and levels in decibels.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..audio.salience import PER_SECOND, Frames
from ..cents import to_cents
from ..kernels.cpu.launch import kernel
from .restrikes import Span, restruck

#: Pitches fewer cents apart than this are one note.
SAME_NOTE = 60.0

_STEP_COST = 45_000.0  # cents² · frames; a cut must explain more than half a wide vibrato's cycle
_LONGEST_STEP = 300  # frames; a longer note is found in parts, which are then joined
_FRAGMENT = 3  # frames; a shorter step is no part of any note
_DROPOUT = 4  # frames without a pitch that do not end a note
_SHORTEST = 7  # frames in a note
_BRIEF = 16  # frames; a shorter note may be explained by its neighbours
# A slide is a straight, fast and far run of pitch.
_STRAIGHT = 0.8  # of its variance lies along a line
_FAST = 0.8  # cents a frame
_FAR = 75.0  # cents
_CUT_SLIDE = 54.0  # cents, times the cube root of its speed: the span of the steps it is cut into
# Ghosts are slips to a harmonic, wide wobbles, and echoes.
_TOUCHING = 10  # frames between a ghost and its note
_LESSER = 1.5  # times shorter than that note
_HARMONIC = 0.025  # the relative error within which a ratio of pitches is a whole number
_FAINT = 12.0  # decibels below that note
_SWING, _WIDEST_SWING = 4.0, 170.0  # times the note's deviation, and cents, that a wobble reaches
_UNSTEADY = 12.0  # cents of deviation within a wobble
_FADING = 1.0  # decibels lost over the middle third
_ECHO_GAP, _ECHO_LEVEL = 50, 10.0  # frames after the last note, and decibels below it
_ECHOED = 8  # latest notes, one of which an echo repeats
_DIED = 6.0  # decibels that a note has lost by its end, if it has died away
_STRUCK = 3.0  # decibels over the frames just before; such a note is no echo


class Events(NamedTuple):
    """Played notes in time order. Times are in seconds, and 6900 cents is 440 Hz."""

    start: np.ndarray
    stop: np.ndarray
    cents: np.ndarray


def find_events(frames: Frames) -> Events:
    """Cut the track where the pitch steps or the note is struck again; drop what is no note."""
    hz, level, brightness = (
        each[0].double().cpu().numpy() for each in (frames.hz, frames.level, frames.brightness)
    )
    cents = to_cents(hz)
    spans: list[Span] = []
    edges = np.flatnonzero(np.diff(np.isfinite(cents), prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2).tolist():
        spans += pairwise((start + _steps(cents[start:stop])).tolist())
    spans = _joined([span for span in spans if span[1] - span[0] >= _FRAGMENT], cents, _DROPOUT)
    spans = [span for span in spans if _is_steady(cents[slice(*span)])]
    spans = _joined(_without_ghosts(spans, cents, level), cents, _BRIEF)
    spans = restruck(spans, cents, brightness)
    found = [(start, stop, _centre(cents[start:stop])) for start, stop in spans]
    start, stop, centre = np.array([row for row in found if np.isfinite(row[2])]).reshape(-1, 3).T
    return Events(start / PER_SECOND, stop / PER_SECOND, centre)


@kernel
def _steps(cents: Any) -> Any:
    """The edges of the staircase that fits best, at `_STEP_COST` a step (optimal partitioning)."""
    cost, before = np.zeros(len(cents) + 1), np.zeros(len(cents) + 1, np.int64)
    for stop in range(1, len(cost)):
        cost[stop], total, squares = np.inf, 0.0, 0.0
        for start in range(stop - 1, max(stop - _LONGEST_STEP, 0) - 1, -1):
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
                abs(
                    _centre(cents[max(first, last - _LONGEST_STEP) : last])
                    - _centre(cents[start:stop])
                )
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
    straight = slope**2 * (time @ time) > _STRAIGHT * (pitch @ pitch)
    far = abs(slope) * len(cents) > min(_FAR, _CUT_SLIDE * abs(slope) ** (1 / 3))
    return not (straight and far and abs(slope) > _FAST)


class _Note(NamedTuple):
    start: int
    stop: int
    pitch: float
    loudest: float
    swing: float  #: the deviation of its pitch
    fading: bool

    @classmethod
    def of(cls, span: Span, cents: np.ndarray, level: np.ndarray) -> "_Note":
        start, stop = span
        third = (stop - start) // 3
        fading = level[start + third] > level[stop - third - 1] + _FADING or stop - start < _BRIEF
        swing = np.nanstd(cents[start + 1 : stop - 1])
        return cls(start, stop, _centre(cents[start:stop]), level[start:stop].max(), swing, fading)

    def is_ghost_of(self, other: "_Note") -> bool:
        if max(other.start - self.stop, self.start - other.stop) > _TOUCHING:
            return False
        apart = abs(self.pitch - other.pitch)
        ratio = 2 ** (apart / 1200)
        related = round(ratio) > 1 and abs(ratio / round(ratio) - 1) < _HARMONIC
        faint = self.loudest < other.loudest - _FAINT
        wobble = apart < min(_SWING * other.swing, _WIDEST_SWING) and self.swing > _UNSTEADY
        lesser = self.stop - self.start < min(_BRIEF, (other.stop - other.start) / _LESSER)
        return (lesser and (related or faint or wobble)) or (related and faint and self.fading)

    def is_tail_of(self, earlier: list["_Note"], level: np.ndarray) -> bool:
        """Whether it is an overtone, or noise, that outlasts a note which has died away."""
        note = earlier[-1]
        peak = max(
            each.loudest for each in earlier[-_ECHOED:] if abs(each.pitch - note.pitch) < SAME_NOTE
        )
        ending = level[max(note.stop - _TOUCHING, note.start) : note.stop].mean()
        died = ending < peak - _DIED and self.loudest < min(ending + _DIED, peak - _ECHO_LEVEL)
        return bool(died and abs(self.pitch - note.pitch) > 1200 - SAME_NOTE)

    def is_echo_of(self, earlier: list["_Note"], level: np.ndarray) -> bool:
        if not (self.fading and self.start - earlier[-1].stop < _ECHO_GAP):
            return False
        before = level[max(0, self.start - _TOUCHING) : self.start + 1].mean()
        weak = self.loudest < earlier[-1].loudest - _ECHO_LEVEL and self.loudest <= before + _STRUCK
        return weak and any(abs(self.pitch - each.pitch) < SAME_NOTE for each in earlier[-_ECHOED:])


def _without_ghosts(spans: list[Span], cents: np.ndarray, level: np.ndarray) -> list[Span]:
    """Drop what the notes around it explain."""
    notes = [_Note.of(span, cents, level) for span in spans]
    kept: list[_Note] = []
    for index, note in enumerate(notes):
        around = kept[-1:] + notes[index + 1 : index + 2]
        after = kept and (note.is_echo_of(kept, level) or note.is_tail_of(kept, level))
        if not (after or any(map(note.is_ghost_of, around))):
            kept.append(note)
    return [(note.start, note.stop) for note in kept]

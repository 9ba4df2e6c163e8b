"""Where a note is played again: its sound fades and returns, or leaps up.

Lengths are in frames of 10 ms, and a *dip* is in decibels of brightness.
"""

from itertools import pairwise

import numpy as np
from scipy import ndimage

Span = tuple[int, int]

_RETURN, _FADE, _LEAP = 21, 15, 6  # frames in which the sound returns, has faded, or leaps up
_LOPSIDED, _LEAP_WORTH = 1.5, 0.7  # a dip is at most this times its lesser side; a leap's worth
_LEAST_DIP, _STROKE = 1.0, 6.0  # and the least leap that is a stroke
_APART = 19  # frames around a dip, in which it is the deepest
_EDGE = 10  # frames at either end of a note, in which it is not struck again
# How deep a dip must be follows how this player parts different notes.
_CLEAR, _SLIGHT = 12.0, 3.0  # the most, and the least, that is then needed
_OF_A_CHANGE = 0.6  # of the usual dip between two different notes
_CALM, _RESTLESS = 2.0, 8.0  # in a calm note less will do: this, plus this times its usual dip
_FLUTTER, _OF_A_NOTE = 25.0, 0.65  # frames, and part of a short note; closer dips are a tremolo
_STANDS_OUT = 1.4  # times the dips of that tremolo
_DEEP = 15.0  # a dip that is never a tremolo; and how near its peak the sound must return
_VIBRATO, _CYCLE = 15.0, 18  # cents of deviation, and frames; such a swing dips the sound too


def restruck(spans: list[Span], cents: np.ndarray, brightness: np.ndarray) -> list[Span]:
    smooth = np.convolve(np.pad(brightness, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    rise, fall = _ahead(smooth, _RETURN), _ahead(smooth[::-1], _FADE)[::-1]
    dip = np.sqrt(rise * fall).clip(0, _LOPSIDED * np.minimum(rise, fall))
    leap = _ahead(smooth, _LEAP)
    # A stroke would make a dip of all the decay before it.
    dip[(_to_trough(smooth) >= _LEAP) & (leap + _ahead(leap, _RETURN) > _STROKE)] = 0
    dip = np.maximum(dip, _LEAP_WORTH * leap)
    needed, flutter = _habits(spans, dip)
    lows = np.flatnonzero((dip > _LEAST_DIP) & (dip == ndimage.maximum_filter1d(dip, _APART)))
    cut: list[Span] = []
    for start, stop in spans:
        at = lows[slice(*np.searchsorted(lows, [start + _EDGE, stop - _EDGE - 1]))]
        if len(at):
            close = np.diff(at) < flutter
            rival = np.maximum(np.r_[0, dip[at[:-1]] * close], np.r_[dip[at[1:]] * close, 0])
            calm = _CALM + _RESTLESS * np.quantile(dip[start:stop], 0.6)
            swinging = [_swings(cents[start:stop], each - start) for each in at.tolist()]
            least = np.where(swinging, _DEEP, min(needed, calm))
            deep = dip[at] > np.maximum(least, np.minimum(_STANDS_OUT * rival, _DEEP))
            returns = smooth[at] + rise[at] > smooth[start:stop].max() - _DEEP
            at = at[deep & (returns | (dip[at] > _DEEP))]
        cut += pairwise([start, *at.tolist(), stop])
    return cut


def _to_trough(values: np.ndarray) -> np.ndarray:
    """Frames from each to the lowest point before the sound returns."""
    ahead = np.lib.stride_tricks.sliding_window_view(
        np.pad(values, (0, _RETURN - 1), "edge"), _RETURN
    )
    return np.where(np.arange(_RETURN) <= ahead.argmax(1)[:, None], ahead, np.inf).argmin(1)


def _ahead(values: np.ndarray, count: int) -> np.ndarray:
    """How far the values rise within the next `count`."""
    return ndimage.maximum_filter1d(values, count, origin=-(count // 2), mode="nearest") - values


def _habits(spans: list[Span], dip: np.ndarray) -> tuple[float, float]:
    """The dip that a new note needs, and the frames within which two dips are a tremolo."""
    starts = [start for start, _ in spans]
    if len(starts) < 4:
        return _CLEAR, _FLUTTER
    changes = [dip[max(0, start - _EDGE) : start + 4].max() for start in starts[1:]]
    needed = np.clip(_OF_A_CHANGE * np.median(changes), _SLIGHT, _CLEAR)
    return needed, min(_FLUTTER, _OF_A_NOTE * np.quantile(np.diff(starts), 0.3))


def _swings(cents: np.ndarray, at: int) -> bool:
    """Whether on either side of `at` the pitch goes through two like cycles of vibrato."""
    for side in (cents[at : at + 2 * _CYCLE + 4], cents[: at + 1][::-1][: 2 * _CYCLE + 4]):
        if len(side) > 2 * _CYCLE and np.isfinite(side).all():
            swing = side - side.mean()
            lags = range(_CYCLE - 4, _CYCLE + 5)
            alike = max(swing[lag:] @ swing[:-lag] / (len(side) - lag) for lag in lags)
            if alike > max(_VIBRATO**2, swing.var() / 2):
                return True
    return False

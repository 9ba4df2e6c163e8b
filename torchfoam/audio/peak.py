"""The paper's pitch: the highest peak of the spectrum."""

import math

import torch

from .recording import Recording
from .salience import Pitch
from .spectra import power, vertex

RATE, WINDOW, PER_SECOND = 8000, 0.75, 8
_SIZE = 8192
_TIE = 0.36  # of the power, or 60% of the amplitude


def highest_peak(recording: Recording) -> Pitch:
    """At 8 kHz, eight times a second, in a 0.75 s window. Silence and noise give NaN.

    A near tie between a peak and its overtone goes to the lower: where a note is played twice
    within one window, the break in phase splits its peak.
    """
    parts, duration = [], 0.0
    for (piece,), seconds in recording.pieces([RATE]):
        spectra = power(piece, RATE, seconds, RATE // PER_SECOND, round(WINDOW * RATE), _SIZE)[0]
        top, index = spectra[:, 25:].max(1, keepdim=True)
        index, near = index + 25, torch.arange(-8, 9, device=index.device)
        around = (index + near * (index // 20).clamp(2, 16)).clamp_max(_SIZE // 2)
        for below in (index // 2 + near, index // 3 + near):
            rival, place = spectra.gather(1, below).max(1, keepdim=True)
            index = torch.where(rival > _TIE * top, below.gather(1, place), index)
        hz = vertex(spectra, index)[:, 0].double() * RATE / _SIZE
        clear = top[:, 0] > 30 * spectra.gather(1, around).quantile(0.5, 1)
        parts.append((torch.where(clear, hz, math.nan), top[:, 0] * clear))
        duration += seconds
    recording.require(duration, WINDOW)
    hz, top = (torch.cat(each) for each in zip(*parts, strict=True))
    time = torch.arange(len(hz), device=hz.device).to(hz) / PER_SECOND
    return Pitch(time, torch.where(top > 1e-3 * top.max(), hz, math.nan))

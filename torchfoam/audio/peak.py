"""The paper's pitch: the highest peak of the spectrum."""

import math

import torch

from .recording import Recording
from .salience import Pitch
from .spectra import power, vertex

RATE, WINDOW, PER_SECOND = 8000, 0.75, 8
_SIZE = 8192


def highest_peak(recording: Recording) -> Pitch:
    """At 8 kHz, eight times a second, in a 0.75 s window. Silence and noise give NaN."""
    parts, duration = [], 0.0
    for (piece,), seconds in recording.pieces([RATE]):
        spectra = power(piece, RATE, seconds, RATE // PER_SECOND, round(WINDOW * RATE), _SIZE)[0]
        top, index = spectra[:, 25:].max(1, keepdim=True)
        around = (index + torch.arange(5, 46, device=index.device)).clamp_max(_SIZE // 2)
        hz = vertex(spectra, index + 25)[:, 0].double() * RATE / _SIZE
        clear = top[:, 0] > 30 * spectra.gather(1, around).median(1).values
        parts.append((torch.where(clear, hz, math.nan), top[:, 0] * clear))
        duration += seconds
    recording.require(duration, WINDOW)
    hz, top = (torch.cat(each) for each in zip(*parts, strict=True))
    time = torch.arange(len(hz)).to(hz) / PER_SECOND
    return Pitch(time, torch.where(top > 1e-3 * top.max(), hz, math.nan))

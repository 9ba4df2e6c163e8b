"""Hum and rumble: narrow bands that sound all the time, well below the music."""

from functools import cache

import numpy as np
from torch import Tensor

_LOOKED_AT = 200  # frames
_ALWAYS = 0.2  # the quantile over time that is a bin's floor
_AROUND = 20  # bins on either side, whose floors give the broadband noise there
_NARROW = 4.0  # times that noise; a higher floor is a band of its own
_STEADY = 9.0  # times; a bin that varies more at its quietest holds a note that dies away
_PEAKS = 25.0  # times its floor, up to which a band of noise comes and goes
_BEATS = 3.0  # the same for a steady overtone of the hum
_RUMBLE, _HIGHEST = 130.0, 520.0  # Hz, up to which such bands lie; and the hum's overtones
_OVERTONES = 2.0  # times the strongest low band; a stronger band above it is music
_HARMLESS = 3e-4  # of the loudest frames' power; less may be the last of a long note
_QUIET = 0.06  # of that power; a floor with more is a held note
_STRONG = 0.04  # of a held note's strongest partial
_BASS = 0.2  # the same for a partial as low as the mains
_UNDER = 0.45  # of the lowest strong partial, below which not even a weak fundamental lies
_MAINS = 72.0  # Hz, up to which the hum itself spreads


def without_hum(spectra: Tensor, rate: int) -> Tensor:
    """`(batch, frames, bins)` of power, with such bands levelled, in place, to the noise around."""
    some = spectra[:, :: 1 + spectra.shape[1] // _LOOKED_AT].mT.contiguous().cpu().numpy()
    hz = np.arange(spectra.shape[-1]) * (rate / 2 / (spectra.shape[-1] - 1))
    floor, noise, band = _bands(some, hz)
    bins = int(_HIGHEST / rate * 2 * len(hz))
    if band[:, :bins].any():
        ceiling = np.where(hz < _RUMBLE, _PEAKS, _BEATS) * floor * band
        excess = 1 - np.minimum(noise / (floor + 1e-30), 1)
        low = spectra[..., :bins]
        most, part = low.new_tensor(np.stack([ceiling, excess])[:, :, None, :bins])
        low -= low.minimum(most) * part
    return spectra


def _bands(some: np.ndarray, hz: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From `(batch, bins, frames)`: each bin's floor, the noise around it, and if it is hum."""
    total = some.sum(1, keepdims=True)
    loudest = total.max(2)
    heard = total > 1e-9 * loudest[..., None]
    ranks = np.array([_ALWAYS / 2, _ALWAYS, 2 * _ALWAYS]) * heard.sum(2, keepdims=True)
    quantiles = np.take_along_axis(np.sort(np.where(heard, some, np.inf)), ranks.astype(int), 2)
    least, floor, usual = np.where(quantiles < np.inf, quantiles, 0).transpose(2, 0, 1)
    noise = np.sort(floor[:, _around(len(hz), _AROUND)])[..., _AROUND * 2 // 3 - 1]
    strong = floor > np.where(hz < _MAINS, _BASS, _STRONG) * floor.max(1, keepdims=True)
    lowest = np.where(strong, hz, np.inf).min(1, keepdims=True)
    under = (hz < np.maximum(_UNDER * lowest, _MAINS)) & ~strong[:, _around(len(hz), 1)].any(2)
    held = floor.sum(1, keepdims=True) > _QUIET * loudest
    band = (floor > _NARROW * noise) & (usual < _STEADY * least) & (under | ~held)
    root = (floor * band * (hz < _RUMBLE)).max(1, keepdims=True)
    band &= (hz < _RUMBLE) | (floor < _OVERTONES * root)
    band &= (floor * band).sum(1, keepdims=True) > _HARMLESS * loudest
    return floor, noise, band


@cache
def _around(bins: int, reach: int) -> np.ndarray:
    """For each of so many bins, those within `reach` of it, mirrored at the ends."""
    padded = np.pad(np.arange(bins), reach, "reflect")
    return padded[np.arange(bins)[:, None] + np.arange(2 * reach + 1)]

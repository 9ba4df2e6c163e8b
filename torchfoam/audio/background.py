"""Hum and rumble: narrow bands that sound all the time, well below the music."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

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
    hz = torch.linspace(0, rate / 2, spectra.shape[-1], device=spectra.device)
    some = spectra[:, :: 1 + spectra.shape[1] // _LOOKED_AT]
    total = some.sum(2, keepdim=True)
    loudest = total.amax(1, keepdim=True)
    silent = total <= 1e-9 * loudest
    ordered, heard = some.masked_fill(silent, torch.inf).sort(1).values, (~silent).sum(1, True)
    least, floor, usual = (
        ordered.gather(1, (part * heard).long().expand_as(some[:, :1])).nan_to_num(posinf=0)
        for part in (_ALWAYS / 2, _ALWAYS, 2 * _ALWAYS)
    )
    noise = pad(floor, (_AROUND, _AROUND), "reflect").unfold(2, 2 * _AROUND + 1, 1)
    noise = noise.kthvalue(_AROUND * 2 // 3).values
    strong = floor > torch.where(hz < _MAINS, _BASS, _STRONG) * floor.amax(2, keepdim=True)
    lowest = hz.where(strong, torch.inf).amin(2, keepdim=True)
    under = (hz < (_UNDER * lowest).clamp_min(_MAINS)) & ~max_pool1d(strong.float(), 3, 1, 1).bool()
    held = floor.sum(2, keepdim=True) > _QUIET * loudest
    band = (floor > _NARROW * noise) & (usual < _STEADY * least) & (under | ~held)
    root = (floor * band * (hz < _RUMBLE)).amax(2, keepdim=True)
    band &= (hz < _RUMBLE) | (floor < _OVERTONES * root)
    band &= (floor * band).sum(2, keepdim=True) > _HARMLESS * loudest
    bins = int(_HIGHEST / rate * 2 * spectra.shape[-1])
    ceiling, kept = (
        (torch.where(hz < _RUMBLE, _PEAKS, _BEATS) * floor * band)[..., :bins],
        (noise / (floor + 1e-30))[..., :bins],
    )
    low = spectra[..., :bins]
    low -= low.minimum(ceiling) * (1 - kept.clamp_max(1))
    return spectra

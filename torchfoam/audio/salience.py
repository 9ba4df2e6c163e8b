"""The fundamental, as the harmonic comb that best fits the spectrum.

The combs follow Camacho and Harris's SWIPE′ (2008): they have teeth at the first and the prime
harmonics and troughs between them, and are matched to the square root of the magnitude. So a weak
fundamental is found, and two notes that ring together do not give their common subharmonic. Each
pitch is judged in a window of about eight periods, from three sample rates at one FFT size.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..kernels.product import product
from ..tensors import as_float_tensor
from .background import without_hum
from .recording import Recording
from .spectra import frames_at_once, power, vertex

PER_SECOND = 100
SHORTEST = 0.1  #: seconds
_RATES, _SIZE = (4000, 8000, 16000), 512
#: E1 to C8, with half a semitone to spare.
LOWEST, HIGHEST = 440 * 2 ** (-41.5 / 12), 440 * 2 ** (39.5 / 12)
_LOWEST, _STEPS, _CANDIDATES = 27.5, 36, 288  # Hz, steps an octave; wider, to know what is beyond
_HARMONICS = (1, 2, 3, 5, 7, 11, 13)
_SURE, _POSSIBLE = 0.3, 0.15  # clarities
_CLEAN = (
    100.0  # times the power between the harmonics, at which a pitch is sure without a fundamental
)
# What is left of hum is low, as quiet as anything recorded, and well under the music.
_HUM, _OVER_HUM, _UNDER_MUSIC = 125.0, 10.0, 14.0  # Hz, and decibels
_FEW_TEETH, _LEAST_SAY = 2200.0, 0.7  # Hz; a higher comb fits one overtone too well, so counts less
_FEW_PERIODS = 60.0  # Hz, below which a window holds so few that noise fits a comb better
_RANGE = 50.0  # decibels below the loudest pitched frame


class Pitch(NamedTuple):
    time: Tensor  #: `(frames,)` seconds, at the centre of each frame
    hz: Tensor  #: `(..., frames)`, NaN where there is no pitch


class Frames(NamedTuple):
    time: Tensor
    hz: Tensor
    clarity: Tensor  #: how well the comb fits; about 0.7 for a clean note and 0.1 for noise
    level: Tensor  #: decibels
    brightness: Tensor  #: decibels, of the harmonics counted more evenly, which echoes disturb less
    beyond: Tensor  #: whether it had a pitch that is outside the range


def pitch(waveform: Any, sample_rate: int) -> Pitch:
    """The fundamental from E1 to C8, 100 times a second, on the waveform's device.

    `waveform` is `(..., samples)`, and each row is tracked by itself. Silence, breath, hum and
    noise give NaN, as does anything 50 dB below the row's loudest note.

    >>> t = torch.arange(8000) / 8000
    >>> wave = torch.sin(2 * math.pi * 220 * t) + 2 * torch.sin(2 * math.pi * 440 * t)
    >>> round(float(pitch(wave, 8000).hz.nanmedian()))
    220
    """
    samples = as_float_tensor(waveform, "waveform")
    frames = listen(Recording.of(samples, sample_rate))
    return Pitch(frames.time, frames.hz.view(*samples.shape[:-1], len(frames.time)))


def listen(recording: Recording) -> Frames:
    """`pitch`, with what else tells notes apart. All but `time` are `(batch, frames)`."""
    parts, duration = [], 0.0
    with torch.no_grad():
        for pieces, seconds in recording.pieces(_RATES):
            with torch.autocast(pieces[0].device.type, enabled=False):
                parts.append(_analyse(pieces, seconds))
            duration += seconds
    recording.require(duration, SHORTEST)
    hz, clarity, level, brightness = (torch.cat(each, 1) for each in zip(*parts, strict=True))
    time = torch.arange(hz.shape[1], dtype=torch.float64, device=hz.device) / PER_SECOND
    pitched, within = _pitched(hz, clarity, level), (hz > LOWEST) & (hz < HIGHEST)
    hz = torch.where(pitched & within, hz, math.nan)
    return Frames(time, hz, clarity, level, brightness, pitched & ~within)


@cache
def _combs(device: torch.device) -> list[tuple[slice, Tensor, Tensor]]:
    """For each rate: the candidates that it judges, their combs, and the weight of each bin."""
    hz = _LOWEST * 2 ** (torch.arange(_CANDIDATES, dtype=torch.float64, device="cpu") / _STEPS)
    place = (hz * _SIZE / _RATES[0] / 8).log2().clamp(0, len(_RATES) - 1)
    combs = []
    for number, rate in enumerate(_RATES):
        say = (1 - (place - number).abs()).clamp_min(0)
        used = say.nonzero()[:, 0]
        span = slice(int(used[0]), int(used[-1]) + 1)
        bins = torch.arange(_SIZE // 2 + 1, device="cpu").to(hz) * rate / _SIZE
        weight = (bins > 30) / (bins + 230)  # the ear's resolution
        ratio = bins[:, None] / hz[span]
        comb = torch.zeros_like(ratio)
        for harmonic in _HARMONICS:
            away = (ratio - harmonic).abs()
            fits = ((rate / 2 / hz[span] - harmonic) / 2).clamp(0, 1)
            comb += (2 * math.pi * ratio).cos() * ((away < 0.25) * 0.5 + (away < 0.75) * 0.5) * fits
        comb = comb / ratio.clamp_min(0.1).sqrt()
        comb = comb / (comb.clamp_min(0).square() * weight[:, None]).sum(0).sqrt()
        comb *= (_FEW_TEETH / hz[span]).clamp(_LEAST_SAY, 1)
        comb = (comb * weight[:, None] * say[span]).T.contiguous()
        combs.append((span, comb.float().to(device), weight.float().to(device)))
    return combs


def _analyse(pieces: list[Tensor], seconds: float) -> tuple[Tensor, ...]:
    """Each frame's best pitch, its clarity, its level and its brightness."""
    scale = pieces[-1].abs().amax(1, keepdim=True).clamp_min(1e-30)
    spectra = [
        without_hum(power(piece / scale, rate, seconds, rate // PER_SECOND, _SIZE, _SIZE), rate)
        for piece, rate in zip(pieces, _RATES, strict=True)
    ]
    shape = spectra[0].shape[:2]
    tiles = (each.flatten(0, 1).split(frames_at_once(_SIZE // 2, each)) for each in spectra)
    clarity, hz = (
        torch.cat(each).view(*shape, 1) for each in zip(*map(_best, *tiles), strict=True)
    )
    # Harmonics must be five bins apart to be told from each other.
    exact = _refine(spectra[2], _RATES[2], hz)
    for number in (1, 0):
        low = (hz[..., 0] < 5 * _RATES[number + 1] / _SIZE).nonzero(as_tuple=True)
        if len(low[0]):
            exact[low] = _refine(spectra[number][low], _RATES[number], hz[low])
    hz, total = exact, spectra[2].sum(-1, keepdim=True)
    # A band of breath can fill one wide tooth of a high comb, but it has no sharp peaks.
    peaks = (hz * torch.arange(1, 9, device=hz.device) * (_SIZE / _RATES[2])).round().long()
    left, top, right = (
        spectra[2].gather(-1, peaks.clamp(1, _SIZE // 2 - 1) + k) for k in (-1, 0, 1)
    )
    sharp = top.sum(-1, keepdim=True) > total / 5
    # Sharp peaks, in turn, fill less of a tooth the higher the pitch.
    clarity = torch.where(
        sharp | (hz < 300), clarity * (hz / 700).clamp_min(1).sqrt(), clarity.clamp_max(_SURE)
    )
    clarity *= (hz / _FEW_PERIODS).clamp_max(1)
    unsure = ((clarity <= _SURE) & (clarity > _POSSIBLE))[..., 0].nonzero(as_tuple=True)
    for heard, rate in zip(spectra, _RATES, strict=True) if len(unsure[0]) else ():
        implied = _implied(heard[unsure], rate)
        hz[unsure] = implied.where(implied > 0, hz[unsure])
        clarity[unsure] += _SURE * (implied > 0)
    level = 10 * total[..., 0].add(1e-20).log10()
    brightness = 40 * (left + top + right).sqrt().sqrt().sum(-1).add(1e-10).log10()
    return hz[..., 0], clarity[..., 0], level + 20 * scale.log10(), brightness + 20 * scale.log10()


def _best(*spectra: Tensor) -> tuple[Tensor, Tensor]:
    """From `(frames, bins)` at each rate: how well the best comb fits, and its pitch."""
    fit = spectra[0].new_zeros(len(spectra[0]), _CANDIDATES)
    for heard, (span, comb, weight) in zip(spectra, _combs(fit.device), strict=True):
        magnitude = heard.sqrt()
        total = (magnitude @ weight).clamp_min_(1e-12)
        fit[:, span].addcmul_(product(magnitude.sqrt_(), comb), total.rsqrt_()[:, None])
    clarity, best = fit.max(-1, keepdim=True)
    return clarity, _LOWEST * 2 ** (vertex(fit, best) / _STEPS)


def _refine(spectra: Tensor, rate: int, hz: Tensor) -> Tensor:
    """The mean fundamental of the peaks that lie at the first harmonics of `hz`."""
    number = torch.arange(1, 6, device=hz.device)
    wanted = hz * number * (_SIZE / rate)
    index = wanted.round().long().clamp(2, _SIZE // 2 - 2) - 2
    around = (index[..., None] + torch.arange(5, device=hz.device)).flatten(-2)
    index += spectra.gather(-1, around).unflatten(-1, (-1, 5)).max(-1).indices
    found = vertex(spectra, index)
    close = (found - wanted).abs() < 0.04 * wanted
    weight = spectra.gather(-1, index) * number * close + 1e-30
    mean = (weight * torch.where(close, found, wanted) / number).sum(-1, keepdim=True)
    return mean / weight.sum(-1, keepdim=True) * (rate / _SIZE)


def _implied(spectra: Tensor, rate: int) -> Tensor:
    """An absent fundamental, or 0: the highest whose third to fifth harmonics all stand out."""
    peak = vertex(spectra, spectra.argmax(1, keepdim=True))
    tried = peak / torch.arange(3, 8, device=peak.device)
    halves = (tried[..., None] * torch.arange(5, 12, device=peak.device) / 2).round().long()
    found = spectra.gather(1, halves.flatten(1).clamp_max(_SIZE // 2)).view_as(halves)
    clean = found[..., 1::2].amin(2) > _CLEAN * found[..., ::2].mean(2)
    clean &= found[..., 1::2].amin(2) * _CLEAN > spectra.amax(1, keepdim=True)
    return (tried * clean).amax(1, keepdim=True) * (rate / _SIZE)


def _pitched(hz: Tensor, clarity: Tensor, level: Tensor) -> Tensor:
    """Frames in a smooth run of possible pitches that lasts, and is at some point sure."""
    loudest = torch.where(clarity > _SURE, level, -math.inf).amax(1, keepdim=True)
    possible = (clarity > _POSSIBLE) & (level > loudest - _RANGE)
    quietest = level.where(level > loudest - 2 * _RANGE, math.nan).nanquantile(0.05, 1, True)
    possible &= (hz > _HUM) | (level > (quietest + _OVER_HUM).minimum(loudest - _UNDER_MUSIC))
    joined = possible[:, 1:] & possible[:, :-1] & (hz.log2().diff().abs() < 1.5 / 12)
    run = torch.nn.functional.pad(~joined, (1, 0), value=True).flatten().cumsum(0)
    sure = torch.bincount(run[(clarity > _SURE).flatten()], minlength=len(run) + 1)
    return possible & (sure >= 4)[run].view_as(hz)

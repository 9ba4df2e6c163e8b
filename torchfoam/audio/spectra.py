"""The short-time spectra that both pitch trackers read."""

import math

import torch
from torch import Tensor
from torchaudio.functional import spectrogram


def power(piece: Tensor, rate: int, seconds: float, hop: int, window: int, size: int) -> Tensor:
    """`(batch, frames, bins)` for one of `Recording.pieces`, with frame 0 centred on its start."""
    frames = math.ceil(seconds * rate / hop)
    start = rate - size // 2
    samples = piece[:, start : start + (frames - 1) * hop + size]
    taper = torch.hann_window(window, device=piece.device)
    spectrum = spectrogram(samples, 0, taper, size, hop, window, None, False, center=False).mT
    return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)


def vertex(values: Tensor, index: Tensor) -> Tensor:
    """The fractional index of the peak at `index`, by a parabola through log values."""
    index = index.clamp(1, values.shape[-1] - 2)
    left, top, right = (values.gather(-1, index + side).add(1e-37).log() for side in (-1, 0, 1))
    return index + ((right - left) / (4 * top - 2 * left - 2 * right)).nan_to_num(0).clamp(-1, 1)

"""The short-time spectra that both pitch trackers read."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor


@cache
def _spectrogram() -> Any:
    try:
        from torchaudio.functional import spectrogram
    except (ImportError, OSError, RuntimeError) as error:
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU"
        raise ImportError(
            f"audio needs torchaudio, which did not load ({' '.join(str(error).split())[:200]}); "
            f"install the torchaudio built for {build}, from the same index as your torch"
        ) from error
    return spectrogram


def power(piece: Tensor, rate: int, seconds: float, hop: int, window: int, size: int) -> Tensor:
    """`(batch, frames, bins)` for one of `Recording.pieces`, with frame 0 centred on its start."""
    frames = math.ceil(seconds * rate / hop)
    start = rate - size // 2
    samples = piece[:, start : start + (frames - 1) * hop + size]
    taper = torch.hann_window(window, device=piece.device)
    spectrum = _spectrogram()(samples, 0, taper, size, hop, window, None, False, center=False).mT
    return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)


def vertex(values: Tensor, index: Tensor) -> Tensor:
    """The fractional index of the peak at `index`, by a parabola through log values."""
    index = index.clamp(1, values.shape[-1] - 2)
    left, top, right = (values.gather(-1, index + side).add(1e-37).log() for side in (-1, 0, 1))
    return index + ((right - left) / (4 * top - 2 * left - 2 * right)).nan_to_num(0).clamp(-1, 1)

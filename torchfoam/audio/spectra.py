"""The short-time spectra that both pitch trackers read."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor

_IN_CACHE = 1 << 18  # numbers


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


def frames_at_once(width: int, like: Tensor) -> int:
    """Of `width` numbers each. On a CPU larger temporaries would each come as fresh pages."""
    return max(_IN_CACHE // width, 1) if like.is_cpu else like.numel()


def power(piece: Tensor, rate: int, seconds: float, hop: int, window: int, size: int) -> Tensor:
    """`(batch, frames, bins)` for one of `Recording.pieces`, with frame 0 centred on its start."""
    frames = math.ceil(seconds * rate / hop)
    start = rate - size // 2
    taper = torch.hann_window(window, device=piece.device)
    result = piece.new_empty(len(piece), frames, size // 2 + 1)
    at_once = frames_at_once(size * len(piece), piece)
    for part in result.split(at_once, 1):
        samples = piece[:, start : start + (part.shape[1] - 1) * hop + size]
        spectrum = _spectrogram()(samples, 0, taper, size, hop, window, None, False, center=False)
        squares = torch.view_as_real(spectrum.mT).square_()
        torch.add(squares[..., 0], squares[..., 1], out=part)
        start += at_once * hop
    return result


def vertex(values: Tensor, index: Tensor) -> Tensor:
    """The fractional index of the peak at `index`, by a parabola through log values."""
    index = index.clamp(1, values.shape[-1] - 2)
    left, top, right = (values.gather(-1, index + side).add(1e-37).log() for side in (-1, 0, 1))
    return index + ((right - left) / (4 * top - 2 * left - 2 * right)).nan_to_num(0).clamp(-1, 1)

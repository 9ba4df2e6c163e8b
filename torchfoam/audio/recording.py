"""Sound that is read in pieces, so that memory does not grow with its length."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..checks import as_int
from ..saving import PathLike
from ..tensors import as_float_tensor
from .files import blocks_of, rate_of

_PIECE = 24  # seconds
_BLOCK = 6  # of those, with a margin at either end, make one FFT; a batch of them shares its plan
_INAUDIBLE = 20  # Hz, below which an offset and rumble are faded out
MAX_RATE = 768_000


class Recording:
    """Mono sound of shape `(..., samples)` that can be read through any number of times."""

    def __init__(self, blocks: Callable[[], Iterator[Tensor]], rate: Any, name: str) -> None:
        rate = int(rate) if isinstance(rate, float) and rate.is_integer() else rate
        self.rate = as_int(rate, f"the sample rate of {name}", 1000, MAX_RATE)
        self.blocks, self.name = blocks, name

    @classmethod
    def of(cls, waveform: Any, sample_rate: int, name: str = "the waveform") -> "Recording":
        samples = as_float_tensor(waveform, "waveform").detach()
        if not samples.ndim or not samples.shape[:-1].numel():
            raise ValueError(f"waveform must have shape (..., samples), got {tuple(samples.shape)}")
        return cls(lambda: iter([samples]), sample_rate, name)

    @classmethod
    def open(cls, path: PathLike, device: torch.device | str = "cpu") -> "Recording":
        """WAV, FLAC, Ogg, MP3, M4A, or whatever else FFmpeg reads. Its channels are mixed."""

        def blocks() -> Iterator[Tensor]:
            return (torch.from_numpy(block).to(device) for block in blocks_of(path))

        return cls(blocks, rate_of(path), os.fspath(path))

    def pieces(self, rates: Sequence[int]) -> Iterator[tuple[list[Tensor], float]]:
        """Consecutive pieces, resampled to each of `rates`, and how many seconds each covers.

        A piece is `(batch, samples)`, with a second or more to spare at either end. Pieces start
        on whole seconds, so time never drifts.
        """
        rate, held = self.rate, 0
        pending: list[Tensor] = []
        for block in self.blocks():
            block = block.reshape(block.shape[:-1].numel(), -1)
            for part in block.split(_PIECE * rate, 1) if block.numel() else ():
                pending += [part] if pending else [part.new_zeros(len(part), rate), part]
                held += part.shape[1]
                if held >= (_PIECE + 1) * rate:
                    joined = torch.cat(pending, 1)
                    yield self._resample(joined[:, : (_PIECE + 2) * rate], rates), _PIECE
                    pending, held = [joined[:, _PIECE * rate :]], held - _PIECE * rate
        if held:
            padding = pending[0].new_zeros(len(pending[0]), -held % (_BLOCK * rate) + rate)
            yield self._resample(torch.cat([*pending, padding], 1), rates), held / rate

    def _resample(self, piece: Tensor, rates: Sequence[int]) -> list[Tensor]:
        """Band-limit by FFTs, tapering the top tenth of each band so that nothing rings."""
        seconds = _BLOCK + 2
        blocks = piece.float().unfold(1, seconds * self.rate, _BLOCK * self.rate)
        spectrum = torch.fft.rfft(blocks, norm="forward")
        if not torch.view_as_real(spectrum[..., 0]).isfinite().all():
            raise ValueError(f"{self.name} holds samples that are inf or NaN")
        spectrum[..., : _INAUDIBLE * seconds] *= _fade(_INAUDIBLE * seconds, piece.device).flip(0)
        results = []
        for rate in rates:
            band = spectrum[..., : min(rate, self.rate) * seconds // 2].clone()
            edge = band.shape[2] // 10
            band[..., -edge:] *= _fade(edge, piece.device)
            sound = torch.fft.irfft(band, rate * seconds, norm="forward")
            middles = sound[..., rate:-rate].unbind(1)
            results.append(torch.cat([sound[:, 0, :rate], *middles, sound[:, -1, -rate:]], 1))
        return results

    def require(self, duration: float, least: float) -> None:
        """Refuse a recording that turned out shorter than `least` seconds."""
        if not duration:
            raise ValueError(f"{self.name} holds no samples")
        if duration < least:
            raise ValueError(
                f"{self.name} is too short: {duration:.3g} s, and one window needs {least} s"
            )

    def cut(self, spans: Sequence[tuple[float, float]]) -> list[Tensor]:
        """The sound between each pair of times, in one pass."""
        ends = [
            (max(0, round(start * self.rate)), round(stop * self.rate)) for start, stop in spans
        ]
        parts: list[list[Tensor]] = [[] for _ in ends]
        at = 0
        for block in self.blocks() if ends else ():
            for (start, stop), found in zip(ends, parts, strict=True):
                if start < at + block.shape[-1] and stop > at:
                    found.append(block[..., max(0, start - at) : stop - at].clone())
            at += block.shape[-1]
            if at >= max(stop for _, stop in ends):
                break
        return [torch.cat(found, -1) if found else torch.zeros(0) for found in parts]


def _fade(count: int, device: torch.device) -> Tensor:
    return torch.linspace(0, math.pi / 2, count, device=device).cos().square()

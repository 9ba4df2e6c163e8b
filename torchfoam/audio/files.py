"""Recordings of any format, decoded by FFmpeg through PyAV."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..saving import PathLike

_BLOCK = 1 << 18  # samples
_MOST_LOST = 0.25  # seconds that may fail to decode, as the tags between joined files do


@contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    """Its first audio stream. A playlist cannot make FFmpeg open anything else."""
    import av

    with open(path, "rb") as file:
        if not file.peek(1):
            raise ValueError(f"{path} is empty")
        try:
            options = {"protocol_whitelist": "none"}
            with av.open(file, container_options=options) as container:
                if not (container.streams.audio and container.streams.audio[0].codec_context):
                    raise ValueError(f"{path} is not readable audio: it holds no sound")
                yield container.streams.audio[0]
        except av.FFmpegError as error:
            raise ValueError(f"{path} is not readable audio: {error.strerror}") from None


def rate_of(path: PathLike) -> int:
    with _opened(path) as stream:
        return int(stream.rate)


def blocks_of(path: PathLike) -> Iterator[np.ndarray]:
    """Mono float32, at `rate_of(path)`."""
    import av

    with _opened(path) as stream:
        rate, form, resampler = stream.rate, None, None
        for frame in _frames(stream, os.fspath(path)):
            if (now := (frame.format.name, frame.layout.name, frame.rate)) != form:
                yield from map(_mono, resampler.resample(None) if resampler else ())
                form, resampler = now, av.AudioResampler("flt", rate=rate, frame_size=_BLOCK)
            assert resampler
            frame.pts = None
            yield from map(_mono, resampler.resample(frame))
        yield from map(_mono, resampler.resample(None) if resampler else ())


def _frames(stream: Any, name: str) -> Iterator[Any]:
    import av

    lost = seconds = 0.0
    for packet in stream.container.demux(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            lost += float((packet.duration or 1) * stream.time_base)
            continue
        seconds += sum(frame.samples / frame.rate for frame in frames)
        yield from frames
    if lost and stream.container.format.name not in ("mp3", "aac"):  # which only guess their length
        lost = max(lost, float((stream.duration or 0) * stream.time_base) - seconds)
    if lost > _MOST_LOST + seconds / 100:
        raise ValueError(f"{name} is cut off or damaged: {lost:.1f} s of it cannot be decoded")


def _mono(frame: Any) -> np.ndarray:
    block = frame.to_ndarray().reshape(frame.samples, -1)
    channels = block.shape[1]
    if channels == 1:
        return block[:, 0].copy()
    mono = block @ np.full(channels, 1 / channels, "f4")
    power = np.einsum("ij,ij->j", block, block)
    cancelled = mono @ mono < power.mean() / (4 * channels)
    return block[:, power.argmax()].copy() if cancelled else mono

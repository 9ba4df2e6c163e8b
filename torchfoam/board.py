"""Foams in TensorBoard, through a `SummaryWriter` that the caller owns. Logging changes nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch import Tensor

from . import plot
from .foam import Foam

__all__ = ["figure", "log_audio", "log_figure", "log_foam", "log_paths", "log_text"]


def figure(
    draw: Callable[[Axes], Any] | None = None, size: tuple[float, float] = (7, 4.5)
) -> Figure:
    """A figure that needs no display and leaves pyplot alone; `draw` gets its one axes."""
    result = Figure(size, layout="constrained")
    if draw:
        draw(result.subplots())
    return result


def log_figure(writer: Any, tag: str, picture: Figure, step: int = 0) -> np.ndarray:
    """Log a figure as an image, and return its pixels."""
    canvas = FigureCanvasAgg(picture)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3]
    writer.add_image(tag, pixels, step, dataformats="HWC")
    return pixels


def log_foam(
    writer: Any,
    foam: Foam,
    step: int,
    *,
    tag: str = "foam",
    significance: float = 0.0,
    picture: bool = True,
) -> None:
    """Log the mass, the number of attractors and, with `picture`, the landscape."""
    writer.add_scalar(f"{tag}/mass", foam.mass, step)
    writer.add_scalar(f"{tag}/attractors", len(foam.landscape().cut(significance, None)[0]), step)
    if picture:
        draw = partial(plot.landscape, foam, significance=significance)
        log_figure(writer, f"{tag}/landscape", figure(draw), step)


def log_paths(
    writer: Any, foam: Foam, path: Any, step: int, *, tag: str = "foam", t: Any = None
) -> None:
    """Log the paths from `flow`."""
    log_figure(writer, f"{tag}/paths", figure(partial(plot.paths, foam, path, t=t)), step)


def log_audio(writer: Any, tag: str, waveform: Tensor, sample_rate: int, step: int = 0) -> None:
    """Log mono sound, at a level that does not clip."""
    level = waveform.abs().max().clamp_min(torch.finfo(waveform.dtype).tiny) / 0.9
    writer.add_audio(tag, (waveform / level).cpu(), step, sample_rate)


def log_text(writer: Any, tag: str, text: str, step: int = 0) -> None:
    """Log text as it is. Indenting keeps TensorBoard from reading it as Markdown or HTML."""
    writer.add_text(tag, "\n".join("    " + line for line in text.splitlines()), step)

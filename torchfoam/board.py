"""Foams in TensorBoard, through a `SummaryWriter` that the caller owns. Logging changes nothing."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch import Tensor, nn

from . import plot
from .foam import Foam, PointFoam
from .layer import FoamLayer

__all__ = ["figure", "log_audio", "log_figure", "log_foam", "log_model", "log_paths", "log_text"]
_MAPPED, _PROJECTED = 1500, 500  # rows
_PLAIN = 3  # dimensions, up to which attractors are the patterns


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
    """Log the mass, the number of attractors and, with `picture`, the landscape.

    In many dimensions every row is an attractor. So beyond three, the patterns that
    `FoamClustering` would find are counted, and beyond two the picture is a map of them.
    """
    writer.add_scalar(f"{tag}/mass", foam.mass, step)
    memory = _Memory(foam) if foam.dim > (2 if picture else _PLAIN) else None
    if memory and foam.dim > _PLAIN:
        writer.add_scalar(f"{tag}/attractors", memory.count, step)
    else:
        count = len(foam.landscape().cut(significance, None)[0])
        writer.add_scalar(f"{tag}/attractors", count, step)
    if picture:
        draw = memory.draw if memory else partial(plot.landscape, foam, significance=significance)
        log_figure(writer, f"{tag}/landscape", figure(draw), step)


def log_model(writer: Any, model: nn.Module, step: int, *, projector: bool = True) -> None:
    """Log every `FoamLayer` of a model, under its name. It works on copies of the foams.

    | Tag | What it shows |
    |---|---|
    | `map` | The memory, laid out by all its columns, and coloured by pattern |
    | `patterns` | How many there are |
    | `bandwidth` | Its geometric mean. It falls towards 0 as features collapse |
    | `dimensions` | Over how many directions the memory's variance is spread |
    | `fill`, `remembered_rows` | The part of a `PointFoam`'s capacity in use; `effective_rows` |
    | `novelty`, `novelty_of_rows` | Of the latest batch: about 0.5 and flat, unless features move |
    | `memory` | With `projector`, rows and their patterns for the embedding projector |
    """
    for name, layer in model.named_modules():
        if not (isinstance(layer, FoamLayer) and layer.foam.mass):
            continue
        tag, foam = name or "foam", copy.deepcopy(layer.foam)
        memory = _Memory(foam)
        scalars = {
            "patterns": memory.count,
            "bandwidth": np.exp(np.log(foam.space.widths).mean()),
            "dimensions": memory.dimensions(),
            "remembered_rows": foam.effective_rows,
        }
        if isinstance(foam, PointFoam):
            scalars["fill"] = foam.size / foam.capacity
        if layer.latest is not None and (usable := foam.space.usable(layer.latest)).any():
            novelty = foam.novelty(layer.latest[usable], learned=True)
            scalars["novelty"] = float(novelty.mean())
            writer.add_histogram(f"{tag}/novelty_of_rows", novelty, step, np.linspace(0, 1, 21))
        for key, value in scalars.items():
            writer.add_scalar(f"{tag}/{key}", value, step)
        log_figure(writer, f"{tag}/map", figure(memory.draw, (6, 5)), step)
        if projector and memory.count:
            some = slice(None, None, 1 + (len(memory.rows) - 1) // _PROJECTED)
            labels = memory.labels[some].tolist()
            writer.add_embedding(memory.rows[some], labels, global_step=step, tag=f"{tag}/memory")


class _Memory:
    """Rows like those that a foam remembers, and their patterns."""

    def __init__(self, foam: Foam) -> None:
        from .patterns import Patterns

        self.rows, self.labels, self.count = np.zeros((0, foam.dim)), np.zeros(0, int), 0
        self._found = None
        if foam.mass:
            self.rows = foam.remembered(_MAPPED).cpu().numpy()
            self._found = Patterns(self.rows, periodic=foam.periodic)
            self.labels, self.count = self._found.labels, len(self._found.centres)

    def dimensions(self) -> float:
        """`(Σ λ)² / Σ λ²` over the variances λ along the principal axes."""
        centred = self.rows - self.rows.sum(0) / max(len(self.rows), 1)
        scatter = centred.T @ centred if len(centred) > centred.shape[1] else centred @ centred.T
        return float(1 / np.square(scatter / scatter.trace()).sum()) if scatter.any() else 0.0

    def draw(self, ax: Axes) -> None:
        plot.memory(self.rows, self.labels, ax, found=self._found)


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

"""Potentials, attractors and paths."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from torch import Tensor

from ..foam import Foam
from .patterns import HALO, MARK, MOST_NUMBERED, patterns, tree

if TYPE_CHECKING:
    from ..tracker import Tracker


def as_array(values: Any) -> np.ndarray:
    return (
        values.detach().cpu().double().numpy()
        if isinstance(values, Tensor)
        else np.asarray(values, float)
    )


def _draws(foam: Foam, count: int) -> np.ndarray:
    return as_array(foam.sample(count, torch.Generator().manual_seed(0)))


class _View(NamedTuple):
    """The two columns that are drawn, and their ranges."""

    columns: list[int]
    ranges: list[tuple[float, float]]

    @classmethod
    def of(cls, foam: Foam, centres: np.ndarray) -> "_View":
        draws, width = _draws(foam, 2000), as_array(foam.bandwidth)
        low, high = np.quantile(draws, [0.003, 0.997], axis=0)
        columns = list(range(foam.dim))
        if foam.dim > 2:  # those along which the patterns differ most
            columns = sorted(
                np.argsort(-(centres if len(centres) > 1 else draws).std(0) / width)[:2].tolist()
            )
        margin = width + 0.03 * (high - low)
        return cls(
            columns,
            [foam.periodic.get(c, (low[c] - margin[c], high[c] + margin[c])) for c in columns],
        )


def landscape(
    foam: Foam,
    ax: Axes,
    *,
    names: Sequence[str] | None = None,
    significance: float = 0.0,
    count: int | None = None,
) -> Axes:
    """V and its attractors: a curve in 1-D, a map in 2-D, and beyond that two columns of draws."""
    if not len(foam.landscape().minima):
        return _nothing(ax)
    centres = as_array(foam.attractors(significance, count=count).position)
    return draw_landscape(foam, ax, names, centres, range(len(centres)), significance, count)


def draw_landscape(
    foam: Foam,
    ax: Axes,
    names: Sequence[str] | None,
    centres: np.ndarray,
    ids: Sequence[Any],
    significance: float = 0.0,
    count: int | None = None,
) -> Axes:
    view = _View.of(foam, centres)
    marks = centres[:, view.columns]
    if foam.dim == 1:
        x = np.linspace(*view.ranges[0], 1500)
        ax.plot(x, as_array(foam(x)))
        ax.set_ylabel("V")
        marks = np.c_[marks, as_array(foam(centres))]
    elif foam.dim == 2:
        mesh = np.stack(np.meshgrid(*(np.linspace(*ends, 160) for ends in view.ranges)), -1)
        image = ax.contourf(mesh[..., 0], mesh[..., 1], as_array(foam(mesh)), 16, cmap="Blues_r")
        ax.figure.colorbar(image, ax=ax, label="V")
    else:
        draws = _draws(foam, 1000)
        basins = foam.classify(draws, significance, count=count).cpu().numpy()
        x, y = draws[:, view.columns].T
        ax.set_title(f"Draws from the foam by basin, in 2 of its {foam.dim} columns")
        ax.scatter(x, y, s=6, c=colormaps["tab20"](basins % 20), alpha=0.6)
    ax.scatter(marks[:, 0], marks[:, 1], s=30, **MARK)
    for number, mark in zip(ids[:MOST_NUMBERED], marks, strict=False):
        ax.annotate(
            str(number),
            tuple(mark),
            xytext=(4, 4),
            textcoords="offset points",
            zorder=5,
            path_effects=HALO,
        )
    setters: Any = [(ax.set_xlabel, ax.set_xlim), (ax.set_ylabel, ax.set_ylim)]
    for column, ends, (label, limit) in zip(view.columns, view.ranges, setters, strict=False):
        label(names[column] if names else f"x{column}", parse_math=False)
        limit(*ends)
    return ax


def memory(
    rows: np.ndarray,
    labels: np.ndarray,
    ax: Axes,
    *,
    names: Sequence[str] | None = None,
    found: Any = None,
) -> Axes:
    """Rows by their labels: as they are in one or two columns, and otherwise on a map.

    `found` may be their `Patterns`, if those are at hand.
    """
    if not len(rows):
        return _nothing(ax)
    if rows.shape[1] <= 2:
        return patterns(rows, labels, ax, names=names or ["x0", "x1"][: rows.shape[1]])
    from ..patterns import Patterns

    some, places = (found or Patterns(rows)).map()
    return patterns(places, labels[some], ax)


def _nothing(ax: Axes) -> Axes:
    ax.text(0.5, 0.5, "nothing learned", ha="center", transform=ax.transAxes)
    return ax


def states(tracker: "Tracker", ax: Axes, *, names: Sequence[str] | None = None) -> Axes:
    """The rows that a tracker remembers, coloured and numbered by their states' ids."""
    return memory(*tracker.remembered(), ax, names=names)


def paths(foam: Foam, path: Any, ax: Axes, *, t: Any = None) -> Axes:
    """Paths from `flow`: against time in 1-D, and otherwise over the landscape."""
    points = as_array(path).reshape(len(path), -1, foam.dim)
    if foam.dim == 1:
        ax.plot(
            np.arange(len(points)) if t is None else as_array(t),
            points[..., 0],
            color="C0",
            linewidth=0.8,
        )
        ax.set(xlabel="step" if t is None else "time", ylabel="x")
        return ax
    landscape(foam, ax)
    known = len(foam.landscape().minima)
    a, b = _View.of(foam, as_array(foam.attractors().position)).columns if known else (0, 1)
    ax.plot(points[..., a], points[..., b], color="darkorange", linewidth=0.8)
    ax.scatter(points[0, :, a], points[0, :, b], s=6, color="darkorange")
    return ax


def history(t: Any, x: Any, potentials: Any, ax: Axes, *, stimulus: Any = None) -> Axes:
    """V(x, t) of a 1-D foam as it forms, from `(len(t), len(x))` values; `stimulus` is `(t, η)`."""
    values = as_array(potentials)
    deepest = min(np.quantile(values.min(1), 0.25), -1e-300)
    image = ax.pcolormesh(
        as_array(t), as_array(x), values.T, cmap="Blues_r", vmin=deepest, vmax=0, rasterized=True
    )
    ax.figure.colorbar(image, ax=ax, label="V")
    if stimulus is not None:
        ax.scatter(
            as_array(stimulus[0]), as_array(stimulus[1]), s=2, color="darkorange", linewidths=0
        )
    ax.set(xlabel="time", ylabel="x", ylim=(as_array(x).min(), as_array(x).max()))
    return ax


def hierarchy(foam: Foam, ax: Axes, *, significance: float = 0.0, count: int | None = None) -> Axes:
    """The 60 deepest attractors, each rising from its depth to the saddle into its parent."""
    found = foam.attractors(significance, count=count)
    log_depth = as_array(found.log_depth[:MOST_NUMBERED])
    depth = np.exp(log_depth - log_depth.max(initial=-math.inf))
    kept = foam.landscape().cut(significance, count)[0][:MOST_NUMBERED]
    top = depth * (1 - foam.landscape().prominence[kept]) if len(kept) else depth
    tree(found.parent[:MOST_NUMBERED].cpu().numpy(), -depth, -top, ax)
    ax.set(xlabel="attractor", ylabel="V, relative to the deepest")
    return ax

"""Notes and phrases."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from ..cents import to_cents
from .landscapes import as_array, draw_landscape

if TYPE_CHECKING:
    from ..music import Findings, Note


def polygons(
    rows: Any, weights: Any, ax: Axes, *, limits: tuple[float, float] | None = None
) -> Axes:
    """The paper's view of many dimensions: a half-axis per column, and a polygon per row.

    The heavier the row, the darker its polygon. `limits` are the values at the ends of each axis.
    """
    values, shade = as_array(rows), as_array(weights)
    ax.set_aspect("equal")
    ax.set(xlim=(-1.3, 1.3), ylim=(-1.3, 1.3))
    ax.set_axis_off()
    if not values.size:
        return ax
    span = max(np.ptp(values), 1e-2 * abs(values).max(), 1e-300)
    low, high = limits or (values.min() - span / 2, values.max() + span / 10)
    angle = math.pi / 2 - np.arange(values.shape[1]) * 2 * math.pi / values.shape[1]
    spokes, order = np.c_[np.cos(angle), np.sin(angle)], np.argsort(shade)
    for number, spoke in enumerate(spokes, 1):
        ax.plot([0, spoke[0]], [0, spoke[1]], color="grey", linewidth=0.6)
        ax.text(1.15 * spoke[0], 1.15 * spoke[1], f"$f_{{{number}}}$", ha="center", va="center")
    corners = ((values[order] - low) / (high - low))[..., None] * spokes
    colours = colormaps["Blues"](0.15 + 0.85 * shade[order] / max(shade.max(), 1e-300))
    ax.add_collection(
        PolyCollection(list(corners), facecolors="none", edgecolors=colours, linewidths=1.5)
    )
    return ax


def phrases(findings: "Findings", axes: Sequence[Axes]) -> None:
    """The paper's Fig. 4: all phrases on the first axes, and one of the deepest on each other."""
    found = sorted(findings.phrases, key=lambda phrase: -phrase.depth)[:500]
    hz = [note.hz for note in findings.notes]
    span = max(np.ptp(hz), 0.05 * max(hz))
    limits = (min(hz) - span / 2, max(hz) + span / 10)
    polygons([each.hz for each in found], [each.depth for each in found], axes[0], limits=limits)
    axes[0].set_title(f"Phrases, from {limits[0]:.0f} Hz at the centre to {limits[1]:.0f} Hz")
    for number, ax in enumerate(axes[1:]):
        polygons([each.hz for each in found[number : number + 1]], [1], ax, limits=limits)
        ax.set_title(" ".join(found[number].notes[:8]) if number < len(found) else "", fontsize=9)


def notes(findings: "Findings", ax: Axes, *, in_cents: bool) -> Axes:
    """The foam of notes, with their names. It is over Hz by the paper's method, else cents."""
    hz = np.array([[note.hz] for note in findings.notes])
    centres, label = (to_cents(hz), "pitch (cents; 6900 is A4)") if in_cents else (hz, "pitch (Hz)")
    return draw_landscape(
        findings.note_foam, ax, [label], centres, [note.name for note in findings.notes]
    )


def pitch_track(time: Any, hz: Any, notes: Sequence["Note"], ax: Axes) -> Axes:
    """A pitch track against the notes found in it."""
    step = 1 + len(time) // 30_000
    ax.scatter(as_array(time[::step]), to_cents(as_array(hz[::step])), s=3, linewidths=0)
    levels = to_cents([note.hz for note in notes])
    ax.set_yticks(levels, [f"{note.name}  {note.hz:.1f} Hz" for note in notes])
    ax.grid(axis="y", color="crimson", alpha=0.4)
    ax.set(xlabel="time (s)", ylim=(levels.min() - 250, levels.max() + 250))
    return ax

"""Rows by their patterns, and the tree in which patterns merge."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

HALO: Any = [withStroke(linewidth=2.5, foreground="white")]
MARK: dict[str, Any] = {"color": "crimson", "edgecolors": "white", "zorder": 4}
MOST_NUMBERED = 60
_COLOURS = np.array([colormaps["tab20"](n) for n in (*range(0, 20, 2), *range(1, 20, 2))])
_COLOURS = np.delete(_COLOURS, [7, 17], 0)  # grey is for stray rows
_STRAY = 0.6, 0.6, 0.6, 1.0


def patterns(places: Any, labels: Any, ax: Axes, *, names: Sequence[str] | None = None) -> Axes:
    """Rows of one or two columns, coloured by label. Without `names`, they are a map's places."""
    places, labels = np.asarray(places), np.asarray(labels)
    colours = np.where(labels[:, None] < 0, _STRAY, _COLOURS[labels % len(_COLOURS)])
    inside = places[labels >= 0] if (labels >= 0).any() else places
    low, high = inside.min(0), inside.max(0)
    margin = np.where(high > low, 0.05 * (high - low), 0.5 + 1e-6 * abs(high))
    shown = np.unique(labels[labels >= 0]).tolist()
    if places.shape[1] == 1:
        edges = np.linspace(low[0] - margin[0], high[0] + margin[0], 101)
        for label in shown:
            counts = np.histogram(places[labels == label], edges)[0]
            ax.stairs(counts, edges, fill=True, color=_COLOURS[label % len(_COLOURS)], alpha=0.8)
        ax.set_ylabel("rows")
        places = np.column_stack([places, np.zeros(len(places))])
    else:
        size = np.clip(2e4 / len(places), 3, 25)
        ax.scatter(places[:, 0], places[:, 1], s=size, c=colours, linewidths=0)
        ax.set_ylim(low[1] - margin[1], high[1] + margin[1])
    ax.set_xlim(low[0] - margin[0], high[0] + margin[0])
    for label in shown[:MOST_NUMBERED]:
        members = places[labels == label]
        x, y = members[abs(members - np.median(members, 0)).sum(1).argmin()]
        ax.text(x, y, str(label), ha="center", va="bottom", path_effects=HALO, weight="bold")
    for name, axis in zip(names or (), (ax.xaxis, ax.yaxis), strict=False):
        axis.set_label_text(name, parse_math=False)
    if not names:
        ax.set(xticks=[], yticks=[], title="A map by all the columns: near rows lie near")
    return ax


def merges(parents: Any, barriers: Any, ax: Axes) -> Axes:
    """Patterns, deepest first, each rising to the barrier over which it joins its parent."""
    tree(parents[:MOST_NUMBERED], 0 * barriers[:MOST_NUMBERED], barriers[:MOST_NUMBERED], ax)
    ax.set(xlabel="pattern", ylabel="barrier, in standard errors (50: they do not touch)")
    return ax


def tree(parents: np.ndarray, bottom: np.ndarray, top: np.ndarray, ax: Axes) -> None:
    """Each branch stands beside its parent, inside those that join it higher up."""

    def below(root: int) -> list[int]:
        children = sorted(np.flatnonzero(parents == root).tolist(), key=lambda at: top[at])
        return [at for child in children for at in (child, *below(child))]

    place = np.argsort(below(-1))
    for index, above in enumerate(parents.tolist()):
        x = [place[index], place[index], place[index if above < 0 else above]]
        ax.plot(x, [bottom[index], top[index], top[index]], color="C0")
    ax.scatter(place, bottom, s=30, **MARK)
    ax.set_xticks(place, [str(index) for index in range(len(place))], fontsize=7)

"""Memory foam for PyTorch: streaming density, clustering, recall and novelty in one module.

Each name is imported on first use, so the command line starts without loading torch.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"
FIRST_PROCESS = os.getpid()  # tells a forked child from its parent

if TYPE_CHECKING:
    from . import audio, board, estimator, kernels, music, plot  # noqa: F401
    from .foam import Foam, GridFoam, PointFoam, Recall, merge_ranks
    from .landscape import Attractors
    from .layer import FoamLayer
    from .loading import load
    from .particles import drive, flow
    from .series import delay_embed
    from .tracker import Tracker

__all__ = [
    "Attractors",
    "Foam",
    "FoamLayer",
    "GridFoam",
    "PointFoam",
    "Recall",
    "Tracker",
    "delay_embed",
    "drive",
    "flow",
    "load",
    "merge_ranks",
]

_HOMES = {
    "Attractors": "landscape",
    "Foam": "foam",
    "FoamLayer": "layer",
    "GridFoam": "foam",
    "PointFoam": "foam",
    "Recall": "foam",
    "Tracker": "tracker",
    "delay_embed": "series",
    "drive": "particles",
    "flow": "particles",
    "load": "loading",
    "merge_ranks": "foam",
}
_MODULES = ("audio", "board", "estimator", "kernels", "music", "plot")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]

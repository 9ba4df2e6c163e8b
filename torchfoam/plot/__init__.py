"""Pictures of foams, drawn on the caller's matplotlib axes. Drawing never changes a foam."""

from .landscapes import hierarchy, history, landscape, memory, paths, states
from .music import notes, phrases, pitch_track, polygons
from .patterns import merges, patterns

__all__ = [
    "hierarchy",
    "history",
    "landscape",
    "memory",
    "merges",
    "notes",
    "paths",
    "patterns",
    "phrases",
    "pitch_track",
    "polygons",
    "states",
]

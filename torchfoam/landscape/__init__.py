"""The minima of a storage, the saddles between them, and their basins."""

from .minima import Attractors, Landscape, follow

__all__ = ["Attractors", "Landscape", "follow"]

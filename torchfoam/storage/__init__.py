"""Sums of weighted dents, on a grid or as a table. A storage knows nothing of time."""

from .base import Batch, Box, CellSeeds, Row, Seeds, Storage, TooLarge
from .grid import Grid
from .points import Points

__all__ = ["Batch", "Box", "CellSeeds", "Grid", "Points", "Row", "Seeds", "Storage", "TooLarge"]

"""The model: the clock, forgetting, module state and the public calls."""

from ..storage import TooLarge
from .distributed import merge_ranks
from .kinds import GridFoam, Periodic, PointFoam, unpack_foam
from .model import Foam, Recall

__all__ = [
    "Foam",
    "GridFoam",
    "Periodic",
    "PointFoam",
    "Recall",
    "TooLarge",
    "merge_ranks",
    "unpack_foam",
]

"""The model: the clock, forgetting, module state and the public calls."""

from ..space import Periodic
from ..storage import TooLarge
from .distributed import merge_ranks
from .grid import GridFoam
from .model import Foam, Recall
from .points import PointFoam
from .snapshot import Snapshot
from .unpacking import unpack_foam

__all__ = [
    "Foam",
    "GridFoam",
    "Periodic",
    "PointFoam",
    "Recall",
    "Snapshot",
    "TooLarge",
    "merge_ranks",
    "unpack_foam",
]

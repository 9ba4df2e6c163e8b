"""Clusters at a given bandwidth: the basins of a foam's significant attractors."""

import math
from typing import Any

import numpy as np
import torch

from ..foam import Foam, GridFoam, Periodic, PointFoam
from ..patterns.merging import CLEAR
from ..space import Space
from ..tensors import as_float_tensor

_CAPACITY = 4096
_GRID_CELLS, _CELLS_A_ROW, _MOST_CELLS = 20_000, 200, 2**23  # up to which a grid is the quicker
_FARTHEST = 1e12  # bandwidths from 0 that a grid can reach


def foam_for(
    x: np.ndarray | None, bandwidth: Any, dim: int, periodic: Periodic, device: Any
) -> Foam:
    """An empty foam of whichever storage is quicker for the rows `x`, or for any rows."""
    options: dict[str, Any] = {"periodic": periodic, "device": device, "dtype": torch.float64}
    widths = Space(dim, bandwidth, periodic, "cpu").widths
    if x is not None and dim <= 3:
        low, high = np.array([[column.min(), column.max()] for column in x.T], float).T / widths
        if max(-low.min(), high.max()) < _FARTHEST:
            cells = math.prod(((high - low) * 2 + 32).tolist())
            if cells < min(_MOST_CELLS, _GRID_CELLS + _CELLS_A_ROW * len(x)):
                return GridFoam(dim, widths, **options)
    return PointFoam(dim, widths, capacity=_CAPACITY, **options)


class FixedWidth:
    """It has the attributes of `Patterns`. It is valid until the foam learns more."""

    def __init__(self, foam: Foam, count: int | None, significance: float | None) -> None:
        landscape = foam.landscape()
        if significance is None:
            significance = 3.0 if foam.dim == 1 else 2.0  # a line has few minima to allow for
            if landscape.significant(significance).sum() < (count or 1):
                significance = 0.0
        self.foam = foam
        self.cut: dict[str, Any] = {"significance": significance, "count": count}
        found = foam.attractors(**self.cut)
        self.centres = found.position.cpu().numpy()
        self.shares = found.share.cpu().numpy()
        self.parents = found.parent.cpu().numpy()
        self.barriers = landscape.z_score[landscape.cut(**self.cut)[0]].clip(max=CLEAR)

    def classify(self, rows: np.ndarray) -> np.ndarray:
        return self.foam.classify(as_float_tensor(rows, "X"), **self.cut).cpu().numpy()

    def bandwidth(self) -> np.ndarray:
        return np.array(self.foam.space.widths)

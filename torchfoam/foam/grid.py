"""The foam on a grid."""

from collections.abc import Sequence
from typing import Any

import torch

from ..space import Device, Periodic, Space
from ..storage import Box, Grid
from ..storage.mesh import node_count
from .model import Foam


class GridFoam(Foam):
    """A foam that keeps its potential in the buffer `grid`, updated in place by splatting.

    A row costs the same however many came before it. Memory goes as the volume of the data in
    bandwidths, so this suits one to three dimensions and allows five.

    Args:
        dim: The number of columns.
        bandwidth: The standard deviation of a dent: one number, or one per axis.
        forgetting: The paper's k, which is `log(2) / half-life`.
        bounds: `(low, high)` for each axis. The grid then keeps its shape, and stays right inside
            them. Without bounds, or where one is None, it grows to hold the data.
        periodic: `{axis: (low, high)}` for the axes that wrap around.

    >>> foam = GridFoam(1, bandwidth=1.0).learn([0.0, 0.0, 0.0, 10.0])
    >>> foam.attractors().share.round(decimals=2).tolist()
    [0.75, 0.25]
    >>> foam.classify([1.0, 8.0]).tolist()
    [0, 1]
    """

    kind = "GridFoam"
    _storage: Grid

    def __init__(
        self,
        dim: int,
        bandwidth: Any,
        *,
        forgetting: float = 0.0,
        bounds: Sequence[tuple[float, float] | None] | None = None,
        periodic: Periodic | None = None,
        device: Device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if bandwidth is None or isinstance(bandwidth, torch.nn.Parameter):
            raise TypeError(
                "a GridFoam needs a fixed bandwidth, as its grid is laid out by it; a PointFoam "
                "can choose its own, or have it trained"
            )
        super().__init__(Grid(Space(dim, bandwidth, periodic, device), bounds), forgetting, dtype)

    @property
    def bounds(self) -> dict[int, tuple[float, float]]:
        """The range of each axis that has one."""
        return dict(self._storage.mesh.bounds)

    @property
    def extent(self) -> Box | None:
        """The corners of the region that the grid holds, or None while it is empty."""
        storage = self._current()
        return storage.extent() if storage.total else None  # type: ignore[attr-defined]

    def cells_for(self, box: Box) -> int:
        """The size of a grid that holds just the rows between these two corners."""
        return node_count(self._storage.mesh.needed(box))

    def options(self) -> dict[str, Any]:
        return super().options() | {"bounds": self._storage.option()}

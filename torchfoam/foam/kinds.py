"""The foam over each storage."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch

from ..space import Device, Space
from ..storage import Box, Grid, Points
from ..storage.mesh import node_count
from .model import Foam

Periodic = Mapping[int, tuple[float, float]]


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
        super().__init__(Grid(Space(dim, bandwidth, periodic, device), bounds), forgetting, dtype)

    @property
    def bounds(self) -> dict[int, tuple[float, float]]:
        """The range of each axis that has one."""
        return dict(self._storage.mesh.bounds)

    def cells_for(self, box: Box) -> int:
        """The size of a grid that holds just the rows between these two corners."""
        return node_count(self._storage.mesh.needed(box))

    def options(self) -> dict[str, Any]:
        bounds = self.bounds
        listed = [bounds.get(axis) for axis in range(self.dim)]
        return super().options() | {"bounds": listed if bounds else None}


class PointFoam(Foam):
    """A foam that keeps the dents themselves, for any dimension and an unbounded domain.

    It is exact up to `capacity` dents. Past that it merges close ones into wider dents with the
    same mass, mean and total variance, and `blur` says how much wider. The other arguments are
    those of `GridFoam`.

    >>> foam = PointFoam(3, bandwidth=1.0).learn([[0, 0, 0], [0, 0, 1], [9, 9, 9]])
    >>> foam.recall([2.0, 1.0, 0.0]).position.abs().round(decimals=3).tolist()
    [0.0, 0.0, 0.5]
    """

    kind = "PointFoam"
    _storage: Points

    def __init__(
        self,
        dim: int,
        bandwidth: Any,
        *,
        forgetting: float = 0.0,
        capacity: int = 32_768,
        periodic: Periodic | None = None,
        device: Device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        space = Space(dim, bandwidth, periodic, device)
        super().__init__(Points(space, capacity), forgetting, dtype)

    @property
    def capacity(self) -> int:
        return self._storage.capacity

    @property
    def size(self) -> int:
        """The number of dents held."""
        return len(self._storage.buffer)

    @property
    def blur(self) -> float:
        """The spread that merged dents stand in for: its RMS per axis, in bandwidths."""
        return self._storage.blur()

    def coarsen(self, within: float) -> Self:
        """Merge the dents that lie within this many bandwidths of each other."""
        with self._lock:
            self._storage.coarsen(within)
            self._commit(self._clock)
        return self

    def options(self) -> dict[str, Any]:
        return super().options() | {"capacity": self.capacity}


def unpack_foam(packed: Mapping[str, Any], device: Device | None = None) -> Foam:
    """The foam that `Foam.pack` described."""
    kind = {"GridFoam": GridFoam, "PointFoam": PointFoam}[packed["kind"]]
    foam: Foam = kind(**packed["options"], device=device)
    foam.load_state_dict(packed["state"])
    return foam

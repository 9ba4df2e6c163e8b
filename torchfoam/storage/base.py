"""What the foam asks of a storage. A storage sums weighted dents and knows nothing of time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..draws import by_weight, random
from ..kernels import backend
from ..kernels.fields import Dents, Lattice
from ..space import Space
from ..tensors import Amount

#: The least and the greatest value of each column.
Box = list[list[float]]
Row = tuple[float, ...]


class TooLarge(ValueError):
    """The rows would need more memory than a foam may take."""


class Batch(NamedTuple):
    """Rows to add, with what the foam already knows of them."""

    rows: Tensor
    weight: Amount
    total: float  #: the sum of the weights
    box: Box
    lightest: float = 0.0  #: a lower bound on the weights


@dataclass
class Seeds:
    """Places that cover the mass, from which particles find every minimum."""

    position: Tensor
    weight: Tensor  #: the part of the mass that each stands for
    edges: Tensor  #: `(2, E)` pairs of neighbours


@dataclass
class CellSeeds(Seeds):
    """Seeds that tile the space."""

    cell: Tensor  #: the sides of the box over which each one's weight is spread


class Storage(ABC):
    """Heights and scores are as defined in `kernels.fields`. Rows are `(n, dim)` and contiguous."""

    name: str  #: of the foam's buffer
    keys: tuple[str, ...]  #: of its state
    least_weight: float  #: a row with less than this part of the mass is not worth keeping
    precision: float  #: the part of a dent's peak to which its height is right
    least_persistence: float  #: a barrier below this part of the depth may be made by rounding
    flat = -math.inf  #: the log height below which its field says nothing

    buffer: Tensor

    def __init__(self, space: Space) -> None:
        self.space = space
        self.total = 0.0  #: the sum of the weights held
        self.borrowed = False  #: whether others hold its tensors, which then must not be written

    @abstractmethod
    def scale(self, factor: float) -> None:
        """Multiply every weight by `factor`, and let go of what vanishes."""

    @abstractmethod
    def add(self, batch: Batch) -> None:
        """Add a dent for each row; or raise `TooLarge`, unchanged."""

    @abstractmethod
    def row_adder(self) -> Callable[[Row, float], bool]:
        """A call that adds one dent of some weight if that needs no new room, and says whether.

        It leaves `total` to the caller. Like `row_descender`, it serves on the CPU, until the
        storage is changed by other means or its buffer moves.
        """

    @abstractmethod
    def merge(self, other: Any, factor: float) -> None:
        """Add `factor` times the dents of another storage of this kind and these settings."""

    def require_room(self, box: Box, share: float) -> None:  # noqa: B027
        """Raise `TooLarge` if `add` would, once what is held is this `share` of the total."""

    @abstractmethod
    def field(self) -> Lattice | Dents:
        """What the kernels read. Here and below, `total` must be positive."""

    @abstractmethod
    def potential(self, x: Tensor) -> Tensor:
        """Minus the density; twice differentiable."""

    @abstractmethod
    def log_density(self, x: Tensor) -> Tensor:
        """Finite for every finite row; twice differentiable."""

    @abstractmethod
    def force(self, x: Tensor) -> Tensor:
        """The gradient of the density; differentiable."""

    @abstractmethod
    def seeds(self, most: int | None) -> Seeds:
        """With `most`, a storage whose seeds are dear gives a sample, enough for large basins."""

    @abstractmethod
    def overlap(self, x: Tensor) -> Tensor:
        """`Σ w g² / Σ w g` at minima, for dents g of peak 1. It scales the sampling noise."""

    @abstractmethod
    def draw(self, count: int, generator: torch.Generator | None) -> Tensor: ...

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """The tensors that it holds, by their `keys`."""

    @abstractmethod
    def restore(self, state: Mapping[str, Tensor], total: float) -> None:
        """Hold these very tensors, whose weights sum to `total`; or raise `ValueError`."""

    @abstractmethod
    def option(self) -> Any:
        """The constructor's second argument."""

    def like(self, space: Space) -> Self:
        """An empty storage of this kind."""
        return type(self)(space, self.option())  # type: ignore[call-arg]

    def recipe(self) -> tuple[Any, ...]:
        """What makes an empty one, in plain values: the class, and `Space`'s and its arguments."""
        return type(self), (self.space.dim, self.space.widths, self.space.periodic), self.option()

    def settings_list(self) -> list[list[float]]:
        """What must be equal for two storages to be interchangeable."""
        return self.space.settings

    def settings(self) -> Tensor:
        return self.space.frame.new_tensor(self.settings_list())

    def outside(self, rows: Tensor, box: Box) -> Tensor | None:
        """Which rows fall outside the bounds, or None if none does."""
        return None

    def log_height_and_score(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The log height and the score at float64 rows."""
        return backend(x).log_height_and_score(self.field(), x)

    @abstractmethod
    def log_height(self, x: Tensor) -> Tensor:
        """At float64 rows, continued so that it goes on falling with distance. No gradient."""

    def own_height(self, rows: Tensor, share: Tensor) -> Tensor:
        """How much of the height at learned rows is due to them, given their shares of the mass."""
        return share

    def typical_rows(self, count: int) -> Tensor:
        """Like those learned: draws, with the blur of the dents undone to first order."""
        draws = self.draw(count, torch.Generator().manual_seed(0))
        return draws + self.log_height_and_score(draws)[1] * (self.space.bandwidth / 2)

    def descend(self, x: Tensor, usable: bool = False) -> tuple[Tensor, Tensor]:
        """Where a particle from each row comes to rest, and whether it did.

        Rows that are known to be `usable` are not checked, which on a device saves a wait.
        """
        position, rested = backend(x).descend(self.field(), x)
        if not usable and not rested.all():
            self.space.check(x)
        if not backend(x).CROSSES_FLAT_GROUND:
            self.rescue(position, rested)
        for axis, (low, high) in self.space.periodic.items():  # a minimum on the seam has one name
            along = position[:, axis]
            along.masked_fill_(along >= high - 1e-5 * self.space.widths[axis], low)
        return position, rested

    def row_descender(self) -> Callable[[Row, float, np.ndarray, np.ndarray], bool]:
        """A call of a row and `total` that writes `descend`'s two results, if the row rests."""

        def descend(row: Row, total: float, position: np.ndarray, rested: np.ndarray) -> bool:
            position[0] = row
            x = torch.from_numpy(position)
            position[:], rested[:] = (each.numpy() for each in backend(x).descend(self.field(), x))
            return rested[0]

        return descend

    def rescue(self, position: Tensor, rested: Tensor) -> None:  # noqa: B027
        """Finish, in place, the particles that the kernel left on flat ground."""

    def without_faint(self, batch: Batch) -> Batch | None:
        """The batch, less the rows too faint to keep beside the total; None if that is all."""
        least = self.least_weight * (self.total + batch.total)
        if isinstance(batch.weight, float) or batch.lightest > least:
            return batch if batch.total > least else None
        bright = batch.weight > least
        rows = batch.rows[bright]
        if not len(rows):
            return None
        return Batch(rows, batch.weight[bright], batch.total, backend(rows).extent(rows))

    def pick(self, weight: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
        """Indices drawn by weight. `torch.multinomial` stops at 2²⁴ of them."""
        return by_weight(weight, random(torch.rand, (count,), generator, weight))


def tracked(x: Tensor) -> bool:
    """Whether autograd will want derivatives with respect to `x`."""
    return x.requires_grad and torch.is_grad_enabled()

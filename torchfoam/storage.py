"""What the foam asks of a storage. A storage sums weighted dents and knows nothing of time."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .kernels import backend
from .kernels.fields import Dents, Lattice
from .space import Space

#: The least and the greatest value of each column.
Box = list[list[float]]


class TooLarge(ValueError):
    """The rows would need more memory than a foam may take."""


class Probes(NamedTuple):
    """Places that cover the mass, from which particles find every minimum."""

    position: Tensor
    weight: Tensor  #: the part of the mass that each stands for
    edges: Tensor  #: `(2, E)` pairs of neighbours
    cell: Tensor | None  #: the box that each stands for, if it is spread over one


class Storage(ABC):
    """Heights and scores are as defined in `kernels.fields`. Rows are `(n, dim)` and contiguous."""

    name: str  #: of the foam's buffer
    keys: tuple[str, ...]  #: of its state
    views: tuple[str, ...]  #: the attributes that refer to the buffer
    faint: float  #: a row with less than this part of the mass is not worth keeping
    ripple: float  #: a barrier below this part of the depth may be made by rounding

    buffer: Tensor

    def __init__(self, space: Space) -> None:
        self.space = space
        self.total = 0.0  #: the weight that has been added

    @abstractmethod
    def add(
        self, rows: Tensor, weight: Tensor | float, box: Box, keep: float, total: float
    ) -> None:
        """Scale what is held by `keep` and add dents, for a new `total`; or raise, unchanged."""

    @abstractmethod
    def add_row(self, row: list[float], weight: float) -> bool:
        """Add a row from `Space.single` if that is simple, and say so. It leaves `total`."""

    @abstractmethod
    def absorb(self, other: Any, scale: float, keep: float, total: float) -> None:
        """Like `add`, with `scale` times the dents of another storage of the same kind."""

    @abstractmethod
    def field(self) -> Lattice | Dents:
        """What the kernels read. Here and below, `total` must be positive."""

    @abstractmethod
    def height(self, x: Tensor, log_scale: float, sign: int) -> Tensor:
        """`sign * exp(log_scale)` times the height; twice differentiable."""

    @abstractmethod
    def log_height(self, x: Tensor) -> Tensor:
        """The log height, finite for every finite row; twice differentiable."""

    @abstractmethod
    def slope(self, x: Tensor, log_scale: float) -> Tensor:
        """`exp(log_scale)` times the gradient of the height; differentiable."""

    @abstractmethod
    def probes(self, most: int | None) -> Probes:
        """With `most`, a storage whose probes are dear gives a sample, enough for large basins."""

    @abstractmethod
    def overlap(self, x: Tensor) -> Tensor:
        """`Σ w g² / Σ w g` at minima, for dents g of peak 1. It scales the sampling noise."""

    @abstractmethod
    def draw(self, count: int, generator: torch.Generator | None) -> Tensor: ...

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """Tensors that later learning will not change."""

    @abstractmethod
    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Take a copy of `state`, or raise `ValueError` unchanged."""

    def settings(self) -> Tensor:
        """What must be equal for two storages to be interchangeable."""
        return self.space.frame.clone()

    def outside(self, rows: Tensor, box: Box) -> Tensor | None:
        """Which rows fall outside the bounds, or None if none does."""
        return None

    def move(self, device: torch.device) -> None:
        with torch.inference_mode(False):
            self.buffer = self.buffer.to(device, copy=self.buffer.is_inference())
            self.space.move(device)

    def __getstate__(self) -> dict[str, Any]:
        """Copied, as multiprocessing would share the buffer but not `total`. `move` finishes."""
        kept = {key: value for key, value in vars(self).items() if key not in self.views}
        return kept | {"buffer": self.buffer.clone()}

    def climb(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The log height and the score at float64 rows."""
        return backend(x).climb(self.field(), x)

    def familiarity(self, x: Tensor) -> Tensor:
        """A log height at float64 rows that goes on falling with distance, with no floor."""
        return self.log_height(x)

    def roll(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Where a particle from each row comes to rest, and whether it did."""
        position, rested = backend(x).roll(self.field(), x)
        if not rested.all():
            self.space.check(x)
            self.rescue(position, rested)
        for axis, (low, high) in self.space.periodic.items():  # a minimum on the seam has one name
            along = position[:, axis]
            along.masked_fill_(along >= high - 1e-5 * self.space.widths[axis], low)
        return position, rested

    def roll_row(self, row: list[float]) -> np.ndarray | None:
        """The `(1, dim)` resting place of a row from `Space.single`, or None to use `roll`."""
        x = torch.from_numpy(np.array([row]))
        position, rested = backend(x).roll(self.field(), x)
        return position.numpy() if rested else None

    def rescue(self, position: Tensor, rested: Tensor) -> None:  # noqa: B027
        """Finish, in place, the particles that the kernel left on flat ground."""

    def pick(self, weight: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
        """Indices drawn by weight. `torch.multinomial` stops at 2²⁴ of them."""
        running = weight.cumsum(0)
        draws = random(torch.rand, (count,), generator, running) * running[-1]
        return torch.searchsorted(running, draws, right=True).clamp_max(len(weight) - 1)


def random(law: Any, shape: Any, generator: torch.Generator | None, like: Tensor) -> Tensor:
    """`torch.rand` or `torch.randn` in the dtype and on the device of `like`, by any generator."""
    device = like.device if generator is None else generator.device
    return law(shape, generator=generator, dtype=like.dtype, device=device).to(like.device)


def tracked(x: Tensor) -> bool:
    """Whether autograd will want derivatives with respect to `x`."""
    return x.requires_grad and torch.is_grad_enabled()

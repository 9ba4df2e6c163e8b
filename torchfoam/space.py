"""The space that patterns live in: its axes, their bandwidths and their periods."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .checks import as_int, periods
from .kernels import reference
from .kernels.fields import BANDWIDTH, FARTHEST, PERIOD
from .tensors import as_float_tensor

MAX_DIM = 16_384
NARROWEST, WIDEST = 1e-50, 1e50  #: bandwidths
Periodic = Mapping[int, tuple[float, float]]
Device = torch.device | str | int


class Space:
    """Checks rows on their way in, and measures between them in bandwidths."""

    def __init__(
        self, dim: int, bandwidth: Any, periodic: Mapping[int, Any] | None, device: Any
    ) -> None:
        self.dim = as_int(dim, "dim", 1, MAX_DIM)
        widths = as_float_tensor(bandwidth, "bandwidth").detach()
        widths = torch.ones(widths.shape, device="cpu") if widths.is_meta else widths
        if widths.shape not in ((), (1,), (dim,)):
            raise ValueError(f"bandwidth must be one number or {dim}, got shape {[*widths.shape]}")
        self.widths: list[float] = widths.expand(dim).tolist()
        if not all(NARROWEST < width < WIDEST for width in self.widths):
            raise ValueError(f"bandwidth must be positive, from 1e-50 to 1e50, got {bandwidth!r}")
        self.periodic = periods(periodic, dim)
        low, period = [0.0] * dim, [0.0] * dim
        for axis, (start, stop) in self.periodic.items():
            low[axis], period[axis] = start, stop - start
            if period[axis] < self.widths[axis]:
                raise ValueError(
                    f"the bandwidth of axis {axis}, {self.widths[axis]:g}, must not exceed its "
                    f"period, {period[axis]:g}"
                )
        self.settings = [self.widths, low, period]
        with torch.inference_mode(False):  # autograd cannot use a tensor made in that mode
            self.frame = torch.tensor(self.settings, dtype=torch.float64, device=device)
        self.device = self.frame.device
        #: The shapes of one row that may take a short cut, and whether each is nested.
        self.single_shapes: dict[tuple[int, ...], bool] = {}
        if self.frame.is_cpu and not self.periodic:
            self.single_shapes = {(1, dim): True} | ({(dim,): False} if dim > 1 else {})
        #: The log density at the centre of a lone dent.
        self.log_peak = -sum(math.log(width * math.sqrt(2 * math.pi)) for width in self.widths)
        self.farthest = FARTHEST * min(self.widths)  #: the largest usable value

    @property
    def bandwidth(self) -> Tensor:
        return self.frame[BANDWIDTH]

    @classmethod
    def provisional(cls, dim: int, periodic: Periodic | None, device: Device | None) -> "Space":
        """With a bandwidth of 1, or less on a short periodic axis, until one can be chosen."""
        ranges = periods(periodic, as_int(dim, "dim", 1, MAX_DIM))
        widths = [1.0] * dim
        for axis, (low, high) in ranges.items():
            widths[axis] = min(1.0, (high - low) / 4)
        return cls(dim, widths, periodic, device)

    def with_bandwidth(self, bandwidth: Any, device: Device | None = None) -> "Space":
        return Space(self.dim, bandwidth, self.periodic, device or self.device)

    def rows(self, x: Any) -> tuple[Tensor, tuple[int, ...]]:
        """`x` as contiguous rows on this device, and its leading shape."""
        rows = as_float_tensor(x, "x")
        shape = rows.shape
        leading: tuple[int, ...]
        if len(shape) == 2 and shape[1] == self.dim:
            leading = (shape[0],)
        elif (self.dim == 1 and len(shape) < 2) or shape == (0,):
            leading, rows = tuple(shape), rows.reshape(-1, self.dim)
        elif shape and shape[-1] == self.dim:
            leading, rows = tuple(shape)[:-1], rows.reshape(-1, self.dim)
        else:
            raise ValueError(f"x must have shape (..., {self.dim}), got {tuple(shape)}")
        return (rows if rows.device == self.device else rows.to(self.device)).contiguous(), leading

    def holds(self, values: Sequence[float]) -> bool:
        """Whether these numbers are surely all usable."""
        return sum(map(abs, values)) <= self.farthest  # a NaN shows in the sum

    def usable(self, rows: Tensor) -> Tensor:
        """Which rows are finite, and small enough to compute with."""
        largest = rows.detach().abs().amax(1)
        return largest <= min(self.farthest, torch.finfo(rows.dtype).max)

    def check(self, rows: Tensor, box: list[list[float]] | None = None) -> None:
        """Refuse the first row that is not usable. A `box` around the rows saves the search."""
        if box and self.holds(box[0] + box[1]):
            return
        bad = (~self.usable(rows)).nonzero()[:, 0]
        if len(bad):
            row = rows[bad[0]]
            column = int(row.nan_to_num(math.inf).abs().argmax())
            raise ValueError(
                f"x must be finite and within {FARTHEST:g} bandwidths of 0, but row {int(bad[0])} "
                f"has {float(row[column]):g} in column {column} ({len(bad)} such in all)"
                + "; to complete missing cells, give recall a known= that is False at each"
                * bool(row[column].isnan())
            )

    def wrap(self, x: Tensor) -> Tensor:
        """Bring the periodic axes into their range."""
        return reference.wrap(x, self.frame) if self.periodic else x

    def offset(self, start: Tensor, end: Tensor) -> Tensor:
        """The shortest way from `start` to `end`, in bandwidths."""
        step = end - start
        if self.periodic:
            step = reference.nearest_image(step, self.frame[PERIOD])
        return step / self.bandwidth

    def embed(self, x: Tensor) -> Tensor:
        """Coordinates in bandwidths in which near rows are near: periodic axes become circles."""
        z = x / self.bandwidth
        if not self.periodic:
            return z
        axes = list(self.periodic)
        radius = (self.frame[PERIOD] / self.bandwidth)[axes] / (2 * math.pi)
        angle = z[:, axes] / radius
        z[:, axes] = radius * angle.cos()
        return torch.cat([z, radius * angle.sin()], 1)

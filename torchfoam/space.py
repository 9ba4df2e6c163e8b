"""The space that patterns live in: its axes, their bandwidths and their periods."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .checks import as_float_tensor, as_int, interval
from .kernels import reference
from .kernels.fields import BANDWIDTH, FARTHEST, PERIOD

MAX_DIM = 16_384
Device = torch.device | str | int


class Space:
    """Checks rows on their way in, and measures between them in bandwidths."""

    def __init__(
        self, dim: int, bandwidth: Any, periodic: Mapping[int, Any] | None, device: Any
    ) -> None:
        self.dim = as_int(dim, "dim", 1, MAX_DIM)
        widths = as_float_tensor(bandwidth, "bandwidth").detach()
        if widths.shape not in ((), (1,), (dim,)):
            raise ValueError(f"bandwidth must be one number or {dim}, got shape {[*widths.shape]}")
        self.widths: list[float] = widths.expand(dim).tolist()
        if not all(1e-50 < width < 1e50 for width in self.widths):
            raise ValueError(f"bandwidth must be positive, from 1e-50 to 1e50, got {bandwidth!r}")
        self.periodic: dict[int, tuple[float, float]] = {}
        low, period = [0.0] * dim, [0.0] * dim
        for key, ends in dict(periodic or {}).items():
            axis = as_int(key, "a periodic axis", -dim, dim - 1) % dim
            low[axis], high = self.periodic[axis] = interval(ends, f"periodic[{key}]")
            period[axis] = high - low[axis]
            if period[axis] < self.widths[axis]:
                raise ValueError(
                    f"the bandwidth of axis {axis}, {self.widths[axis]:g}, must not exceed its "
                    f"period, {period[axis]:g}"
                )
        self.frame = torch.tensor([self.widths, low, period], dtype=torch.float64, device=device)
        self.move(self.frame.device)
        #: The log density at the centre of a lone dent.
        self.log_peak = -sum(math.log(width * math.sqrt(2 * math.pi)) for width in self.widths)
        self._farthest = FARTHEST * min(self.widths)

    @property
    def bandwidth(self) -> Tensor:
        return self.frame[BANDWIDTH]

    def move(self, device: torch.device) -> None:
        with torch.inference_mode(False):  # autograd cannot use a tensor made in that mode
            self.frame = self.frame.to(device, copy=True)
        self.device = self.frame.device
        self.is_plain = self.frame.is_cpu and not self.periodic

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

    def holds(self, values: list[float]) -> bool:
        """Whether all these numbers are usable."""
        return all(abs(value) <= self._farthest for value in values)

    def usable(self, rows: Tensor) -> Tensor:
        """Which rows are finite, and small enough to compute with."""
        return (rows.double().abs() <= self._farthest).all(1)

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

"""The point storage: the dents themselves, merged once there are too many."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..checks import as_int
from ..draws import random
from ..gradients import with_gradient, with_value
from ..kernels import backend, reference, tracing
from ..kernels.fields import BANDWIDTH, FLOOR, IMAGE_REACH, Dents
from ..space import Space
from .base import Batch, Seeds, Storage, tracked

MAX_NUMBERS = 2**30
_SEED_RADIUS = 0.6  # dents this many bandwidths from each other share a seed
_NEIGHBOURS = 10


class Points(Storage):
    """`buffer` is the table of `kernels.fields.Dents`: the filled rows of a larger `_room`."""

    name = "dents"
    keys = ("dents",)
    views = ("_room", "_dents")
    least_weight = 1e-200
    least_persistence = 1e-5

    def __init__(self, space: Space, capacity: int) -> None:
        super().__init__(space)
        self.capacity = as_int(capacity, "capacity", 2, MAX_NUMBERS // (space.dim + 2))
        self._images = tuple(
            (axis, math.ceil(IMAGE_REACH * space.widths[axis] / (high - low)))
            for axis, (low, high) in space.periodic.items()
        )
        self._hold(space.frame.new_zeros(0, space.dim + 2))

    def _hold(self, table: Tensor) -> None:
        self.buffer = table
        self._room: Tensor | None = None
        self._dents = Dents(table, self.space.frame, 1.0, self._images)

    def move(self, device: torch.device) -> None:
        super().move(device)
        self._hold(self.buffer)

    # Writing

    def scale(self, factor: float) -> None:
        self._hold(_scaled(self.buffer, factor))
        self.total *= factor

    def add(self, batch: Batch) -> None:
        rows, weight = batch.rows, batch.weight
        for start in range(0, rows.shape[0], self.capacity):
            span = slice(start, start + self.capacity)
            dents = torch.nn.functional.pad(self.space.wrap(rows[span]).double(), (0, 2))
            dents[:, -2] = weight if isinstance(weight, float) else weight[span]
            self._append(dents)
        self.total += batch.total

    def add_row(self, row: list[float], weight: float) -> bool:
        size, room = self.buffer.shape[0], self._room
        if room is None or size == room.shape[0] or not self.space.holds(row):
            return False
        room.numpy()[size] = [*row, weight, 0.0]
        self.buffer = self._dents.table = room[: size + 1]
        self.total += weight
        return True

    def merge(self, other: Any, factor: float) -> None:
        table = torch.cat([self.buffer, _scaled(other.buffer.to(self.buffer), factor)])
        self._hold(self._merged(table) if len(table) > self.capacity else table)
        self.total += factor * other.total

    def _append(self, dents: Tensor) -> None:
        # Merging exactly when full makes the result independent of how the rows were batched.
        while self.buffer.shape[0] + dents.shape[0] > self.capacity:
            free = self.capacity - len(self.buffer)
            self._hold(self._merged(torch.cat([self.buffer, dents[:free]])))
            dents = dents[free:]
        start, stop = self.buffer.shape[0], self.buffer.shape[0] + dents.shape[0]
        if self._room is None or stop > self._room.shape[0]:
            with torch.inference_mode(False):
                self._room = self.buffer.new_zeros(min(2 * stop, self.capacity), dents.shape[1])
            self._room[:start] = self.buffer
        self._room[start:stop] = dents
        self.buffer = self._dents.table = self._room[:stop]

    def _merged(self, table: Tensor, within: float = 0.0) -> Tensor:
        """Fewer dents with the same mass, mean and total variance."""
        bright = table[:, -2] > FLOOR / 1000 * table[:, -2].sum()
        table = table if bright.all() else table[bright]
        centre, weight, spread = table[:, :-2], table[:, -2], table[:, -1]
        z = centre / self.space.bandwidth
        cell = backend(z).partition(
            z, weight, self.capacity * 3 // 4 if not within else len(z), within
        )
        mass, mean, offset = reference.cell_means(z, weight, cell, int(cell.max()) + 1)
        scatter = weight * (spread + offset.square().mean(1))
        spread = torch.zeros_like(mass).index_add_(0, cell, scatter) / mass
        return torch.column_stack([mean * self.space.bandwidth, mass, spread])

    def coarsen(self, within: float) -> None:
        """Merge the dents that lie within this many bandwidths of each other."""
        if len(self.buffer):
            self._hold(self._merged(self.buffer, within))

    def blur(self) -> float:
        weight, spread = self.buffer[:, -2], self.buffer[:, -1]
        return math.sqrt(float(weight @ spread) / self.total) if self.total else 0.0

    # Reading

    def field(self) -> Dents:
        self._dents.gain = 1 / self.total
        return self._dents

    def _read(self, x: Tensor) -> tuple[Tensor, Tensor, Any]:
        """The float64 log height, its gradient and its curvature."""
        field, rows = self.field(), x.detach().double()
        log_height, gradient = backend(x).log_sum(field, rows, (0, 1))
        return log_height, gradient, partial(_bend, replace(field, index=None), rows)

    def _exact_log_height(self, x: Tensor) -> Tensor:
        if tracing():
            dents = Dents(self.buffer, self.space.frame, 1 / self.total, self._images)
            return reference.dent_log_height(dents, x.double())
        if tracked(x):
            return with_value(x.double(), *self._read(x))
        return backend(x).log_sum(self.field(), x.detach().double(), (0,))[0]

    def height(self, x: Tensor, log_scale: float, sign: int) -> Tensor:
        return (sign * (self._exact_log_height(x) + log_scale).exp()).to(x.dtype)

    def log_height(self, x: Tensor) -> Tensor:
        return self._exact_log_height(x).clamp_min(torch.finfo(x.dtype).min / 2).to(x.dtype)

    def slope(self, x: Tensor, log_scale: float) -> Tensor:
        log_height, gradient, curvature = self._read(x)
        if tracked(x):
            log_height = with_value(x.double(), log_height, gradient, curvature)
            gradient = with_gradient(x.double(), gradient, curvature)
        return ((log_height + log_scale).exp()[:, None] * gradient).to(x.dtype)

    def overlap(self, x: Tensor) -> Tensor:
        # The square of a dent is a dent narrower by √2.
        squared = replace(self.field(), table=self.buffer.clone(), index=None)
        squared.frame = squared.frame.clone()
        squared.frame[BANDWIDTH] /= math.sqrt(2)
        squared.table[:, -1] *= 2
        return (backend(x).log_sum(squared, x, (0,))[0] - self._exact_log_height(x)).exp()

    def seeds(self, most: int | None) -> Seeds:
        table = self.buffer[self.buffer[:, -2] > self.total * FLOOR / len(self.buffer)]
        if most and self.space.dim > 3:
            table = table[:: -(-len(table) // most)]
        centre, weight, kernels = table[:, :-2], table[:, -2], backend(table)
        cell = kernels.partition(centre / self.space.bandwidth, weight, len(table), _SEED_RADIUS)
        mass, position, _ = reference.cell_means(centre, weight, cell, int(cell.max()) + 1)
        edges = self._edges(position)
        if self.space.dim <= 3:  # where dents are sparse, a shallow basin may lie between them
            a, b = edges[:, :, : 8 if len(position) < 2000 else 4].sort(0).values.flatten(1)
            pairs = (a * len(position) + b).unique()
            start = position[pairs // len(position)]
            way = self.space.offset(start, position[pairs % len(position)])
            apart = (way.norm(dim=1) - 2.6).abs() < 1.4
            between = (start + way * self.space.bandwidth / 2)[apart]
            if len(between):
                position = torch.cat([position, self.space.wrap(between)])
                mass, edges = torch.cat([mass, mass.new_zeros(len(between))]), self._edges(position)
        return Seeds(position, mass / mass.sum(), edges.flatten(1))

    def _edges(self, position: Tensor) -> Tensor:
        """`(2, n, k)`: each row's index, beside those of its nearest rows."""
        places = self.space.embed(position)
        near = backend(places).neighbours(places, places, min(_NEIGHBOURS + 1, len(places)))
        return torch.stack([torch.arange(len(near)).to(near)[:, None].expand_as(near), near])

    def draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        dents = self.buffer[self.pick(self.buffer[:, -2], count, generator)]
        noise = random(torch.randn, (count, self.space.dim), generator, dents)
        return dents[:, :-2] + noise * self.space.bandwidth * (1 + dents[:, -1:]).sqrt()

    # Saving

    def state(self) -> dict[str, Tensor]:
        return {"dents": self.buffer.clone()}

    def restore(self, state: Mapping[str, Tensor], total: float) -> None:
        table = state["dents"]
        if table.ndim != 2 or table.shape[1] != self.space.dim + 2:
            raise ValueError(f"its dents of shape {tuple(table.shape)} are of another dimension")
        if len(table) > self.capacity:
            raise ValueError(f"its {len(table)} dents exceed the capacity of {self.capacity}")
        with torch.inference_mode(False):
            self._hold(table.detach().to(self.buffer, copy=True).contiguous())
        self.total = total if len(table) else 0.0


def _scaled(table: Tensor, scale: float) -> Tensor:
    """A copy with scaled weights, less the dents that vanish."""
    weight = table[:, -2] * scale
    table, weight = table[weight > 1e-300], weight[weight > 1e-300]
    table[:, -2] = weight
    return table


def _bend(dents: Dents, x: Tensor, direction: Tensor) -> Tensor:
    """The Hessian of the log height times `direction`, a bounded number of rows at a time."""
    step, parts = reference.rows_at_once(dents.table.numel(), x), []
    with torch.enable_grad():
        for rows, along in zip(x.split(step), direction.split(step), strict=True):
            rows = rows.clone().requires_grad_()
            log_height = reference.dent_log_height(dents, rows).sum()
            (gradient,) = torch.autograd.grad(log_height, rows, create_graph=True)
            parts += torch.autograd.grad(gradient, rows, along)
    return torch.cat(parts)

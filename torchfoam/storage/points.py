"""The point storage: the dents themselves, merged once there are too many."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..checks import as_int
from ..draws import evenly, random
from ..kernels import backend, fields, reference, tracing
from ..kernels.fields import BANDWIDTH, FLOOR, IMAGE_REACH, Dents
from ..space import Space
from ..tensors import packer
from . import merging
from .base import Batch, Row, Seeds, Storage
from .sums import Sums

MAX_NUMBERS = 2**30
_SEED_RADIUS = 0.6  # dents this many bandwidths from each other share a seed
_NEIGHBOURS = 10
_GAP = (1.2, 4.0)  # bandwidths between two seeds, at which a basin may hide between them
_MANY_SEEDS = 2000  # past which fewer of their gaps are tried


class Points(Storage):
    """`buffer` is the table of `kernels.fields.Dents`: the filled rows of a larger `_room`."""

    name = "dents"
    keys = ("dents",)
    precision = 1e-12
    least_weight = 1e-200
    least_persistence = 1e-5

    def __init__(self, space: Space, capacity: int) -> None:
        super().__init__(space)
        self.capacity = as_int(capacity, "capacity", 2, MAX_NUMBERS // (space.dim + 2))
        self.trained: Tensor | None = None  #: the bandwidth, while it is a parameter
        self._hold(space.frame.new_zeros(0, space.dim + 2))

    def _hold(self, table: Tensor, room: Tensor | None = None) -> None:
        space = self.space
        images = tuple(
            (axis, math.ceil(IMAGE_REACH * space.widths[axis] / (high - low)))
            for axis, (low, high) in space.periodic.items()
        )
        self.buffer = table
        self._room = room
        self._dents = Dents(table, space.frame, 1.0, images)

    def option(self) -> int:
        return self.capacity

    def set_bandwidth(self, bandwidth: Any) -> None:
        """Merged dents keep their spread, on the geometric mean of the axes."""
        old, self.space = self.space, self.space.with_bandwidth(bandwidth)
        table, room = self.buffer, self._room
        if len(table) and table[:, -1].any():
            with torch.inference_mode(False):
                table, room = table.clone(), None
            table[:, -1] *= fields.spread_ratio(old.bandwidth, self.space.bandwidth)
        self._hold(table, room)

    # Writing

    def scale(self, factor: float) -> None:
        self._hold(_scaled(self.buffer, factor))
        self.total *= factor

    def add(self, batch: Batch) -> None:
        """A table is merged just when it overflows, so how the rows were batched does not count."""
        rows, weight, start = self.space.wrap(batch.rows), batch.weight, 0
        while start < len(rows):
            span = slice(start, start + self.capacity + 1 - len(self.buffer))
            self._append(rows[span], weight if isinstance(weight, float) else weight[span])
            if len(self.buffer) > self.capacity:
                self._shrink(merging.spare(self.buffer))
            start = span.stop
        self.total += batch.total

    def _append(self, rows: Tensor, weight: Tensor | float) -> None:
        start = len(self.buffer)
        stop = start + len(rows)
        if self._room is None or stop > len(self._room):
            with torch.inference_mode(False):
                room = self.buffer.new_empty(min(2 * stop, self.capacity + 1), self.space.dim + 2)
            room[:start] = self.buffer
            self._room = room
        new = self._room[start:stop]
        new[:, :-2] = rows
        new[:, -2].fill_(weight) if isinstance(weight, float) else new[:, -2].copy_(weight)
        new[:, -1].zero_()
        self.buffer = self._dents.table = self._room[:stop]

    def _shrink(self, count: int) -> None:
        size = len(self.buffer) - count
        if merging.is_smooth(self.buffer):
            return self._hold(merging.coarsened(self.buffer, self.space.bandwidth, 0.0, size))
        room = merging.merged(
            self.buffer, self.space.bandwidth, count, max(size, self.capacity + 1)
        )
        self._hold(room[:size], room)

    def row_adder(self) -> Callable[[Row, float], bool]:
        room = self.buffer if self._room is None else self._room
        memory, most = room.numpy().data, min(len(room), self.capacity)
        pack, size = packer(room.shape[1]), room.stride(0) * room.element_size()

        def add(row: Row, weight: float) -> bool:
            count = self.buffer.shape[0]
            if count >= most or not self.space.holds(row):
                return False
            pack(memory, size * count, *row, weight, 0.0)
            self.buffer = self._dents.table = room[: count + 1]
            return True

        return add

    def merge(self, other: Any, factor: float) -> None:
        theirs = _scaled(other.buffer.to(self.buffer), factor)
        if other.space.widths != self.space.widths:
            theirs[:, -1] *= fields.spread_ratio(
                other.space.bandwidth.to(theirs), self.space.bandwidth
            )
        self.total += factor * other.total
        self._hold(torch.cat([self.buffer, theirs]))
        while (excess := len(self.buffer) - self.capacity) > 0:
            self._shrink(min(excess, merging.spare(self.buffer)))

    def coarsen(self, within: float) -> None:
        """Merge the dents that lie within this many bandwidths of each other."""
        if len(self.buffer):
            self._hold(merging.coarsened(self.buffer, self.space.bandwidth, within))

    def blur(self) -> float:
        weight, spread = self.buffer[:, -2], self.buffer[:, -1]
        return math.sqrt(float(weight @ spread) / self.total) if self.total else 0.0

    # Reading

    def field(self) -> Dents:
        self._dents.gain = 1 / self.total
        return self._dents

    def sums(self) -> Sums:
        dents = replace(self._dents, gain=1 / self.total) if tracing() else self.field()
        return Sums(dents, self.space, self.trained)

    def potential(self, x: Tensor) -> Tensor:
        return -self.sums().log_density(x).exp()

    def log_density(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        return self.sums().log_density(x, known)

    def log_height(self, x: Tensor) -> Tensor:
        return backend(x).log_sum(self.field(), x, (0,))[0]

    def force(self, x: Tensor) -> Tensor:
        return self.sums().force(x)

    def own_height(self, rows: Tensor, share: Tensor) -> Tensor:
        """Without a row, the merged dent that holds it is lighter, narrower and further off."""
        space, table = self.space, self.buffer
        if not table[:, -1].any():
            return share
        places = space.embed(table[:, :-2])
        dent = table[backend(rows).neighbours(places, space.embed(rows), 1)[:, 0]]
        weight, spread = dent[:, -2] / self.total, dent[:, -1]
        square = space.offset(dent[:, :-2], rows).square().sum(1)
        rest = (1 - share / weight).clamp_min(1e-9)
        narrower = ((spread - square / space.dim * (1 - rest) / rest) / rest).clamp_min(0)

        def height(spread: Tensor, square: Tensor) -> Tensor:
            variance = fields.variance(spread, space.dim)
            return variance ** (-space.dim / 2) * (-square / (2 * variance)).exp()

        return (share - weight).clamp_min(0) + weight * (
            height(spread, square) - rest * height(narrower, square / rest ** (2 * merging.CHOSEN))
        )

    def typical_rows(self, count: int) -> Tensor:
        return self.buffer[evenly(self.buffer[:, -2], count), :-2]

    def overlap(self, x: Tensor) -> Tensor:
        # The square of a dent is a dent narrower by √2.
        squared = replace(self.field(), table=self.buffer.clone(), index=None, screen=None)
        squared.frame = squared.frame.clone()
        squared.frame[BANDWIDTH] /= math.sqrt(2)
        squared.table[:, -1] *= 2
        log_sum = backend(x).log_sum
        return (log_sum(squared, x, (0,))[0] - log_sum(self.field(), x, (0,))[0]).exp()

    def seeds(self, most: int | None) -> Seeds:
        table = self.buffer[self.buffer[:, -2] > self.total * FLOOR / len(self.buffer)]
        if most and self.space.dim > 3:
            table = table[:: -(-len(table) // most)]
        centre, weight, kernels = table[:, :-2], table[:, -2], backend(table)
        cell = kernels.partition(centre / self.space.bandwidth, weight, len(table), _SEED_RADIUS)
        mass, position, _ = reference.cell_means(centre, weight, cell, int(cell.max()) + 1)
        edges = self._edges(position)
        if self.space.dim <= 3:  # where dents are sparse, a shallow basin may lie between them
            a, b = edges[:, :, : 8 if len(position) < _MANY_SEEDS else 4].sort(0).values.flatten(1)
            pairs = (a * len(position) + b).unique()
            start = position[pairs // len(position)]
            way = self.space.offset(start, position[pairs % len(position)])
            apart = (way.norm(dim=1) > _GAP[0]) & (way.norm(dim=1) < _GAP[1])
            between = (start + way * self.space.bandwidth / 2)[apart]
            if len(between):
                position = torch.cat([position, self.space.wrap(between)])
                mass, edges = torch.cat([mass, mass.new_zeros(len(between))]), self._edges(position)
        return Seeds(position, mass / mass.sum(), edges.flatten(1))

    def _edges(self, position: Tensor) -> Tensor:
        """`(2, n, k)`: each row's index, beside those of its nearest rows."""
        places = self.space.embed(position)
        near = backend(places).neighbours(places, places, min(_NEIGHBOURS + 1, len(places)))
        return torch.stack(
            [torch.arange(len(near), device=near.device)[:, None].expand_as(near), near]
        )

    def draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        dents = self.buffer[self.pick(self.buffer[:, -2], count, generator)]
        noise = random(torch.randn, (count, self.space.dim), generator, dents)
        return (
            dents[:, :-2]
            + noise * self.space.bandwidth * fields.variance(dents[:, -1:], self.space.dim).sqrt()
        )

    # Saving

    def state(self) -> dict[str, Tensor]:
        return {"dents": self.buffer}

    def restore(self, state: Mapping[str, Tensor], total: float) -> None:
        table = state["dents"]
        if table.ndim != 2 or table.shape[1] != self.space.dim + 2:
            raise ValueError(f"its dents of shape {tuple(table.shape)} are of another dimension")
        if len(table) > self.capacity:
            raise ValueError(f"its {len(table)} dents exceed the capacity of {self.capacity}")
        self._hold(table)
        self.total = total if len(table) else 0.0


def _scaled(table: Tensor, scale: float) -> Tensor:
    """A copy with scaled weights, less the dents that vanish."""
    weight = table[:, -2] * scale
    table, weight = table[weight > 1e-300], weight[weight > 1e-300]
    table[:, -2] = weight
    return table

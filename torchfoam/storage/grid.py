"""The grid storage: the sum of the dents, as float64 coefficients of a cubic B-spline."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..draws import random
from ..gradients import with_gradient, with_value
from ..kernels import backend, named, reference, tracing
from ..kernels.fields import FLOOR, ORIGIN, TAIL_REACH, TAIL_STRIDE, Lattice
from ..space import Space
from .base import Batch, Box, CellSeeds, Seeds, Storage, tracked
from .mesh import GUARD, MAX_CELLS, Mesh, Window, hull, node_count, part, widen

# Costs, in nodes written.
_PATCH_COST = 200_000  # of making a patch at all
_BLUR_COST = 12  # of each pass over a node of it
_LEAST_SLACK = 64  # nodes by which a 1-D grid grows at least
_UNBOUNDED = -math.inf, math.inf
_MATRICES = 2**14  # at once; cuSOLVER fails on twice as many
_SEED_REACH = 4.2  # bandwidths from the data; seeds this near cover all but 0.1% of the mass


class Grid(Storage):
    name = "grid"
    flat = math.log(2 * FLOOR)
    keys = ("grid", "origin")
    precision = 5e-3
    least_weight = FLOOR / 1000

    def __init__(self, space: Space, bounds: Sequence[Any] | None) -> None:
        super().__init__(space)
        self.mesh = Mesh(space, bounds)
        self.least_persistence = max(1e-3, 8e-4 * space.dim)
        window = self._around(None)
        self._hold(self._zeros(window), window)

    def _zeros(self, window: Window) -> Tensor:
        self.mesh.check(window)
        shape = [len(nodes) for nodes in window]
        with torch.inference_mode(False):
            if self.space.device.type == "cpu":  # NumPy leaves untouched pages unallocated
                return torch.from_numpy(np.zeros(shape))
            return self.space.frame.new_zeros(shape)

    def _hold(self, values: Tensor, window: Window) -> None:
        with torch.inference_mode(False):
            self.frame = self.mesh.frame(window)
            self._origin = self.frame[ORIGIN].long()
        self.buffer, self.window = values, window
        self._lattice = Lattice(values, self.frame, self.mesh.tables, basis=self.mesh.basis)

    def option(self) -> list[Any] | None:
        bounds = self.mesh.bounds
        return [bounds.get(axis) for axis in range(self.space.dim)] if bounds else None

    # Writing

    def scale(self, factor: float) -> None:
        live = self.live(self.least_weight * self.total) if factor else None
        if len(self.mesh.fixed) < self.space.dim:
            self._move_to(self._around(live), live)
        self.buffer.mul_(factor)
        self.total *= factor

    def add(self, batch: Batch) -> None:
        rows, weight, box = batch.rows, batch.weight, batch.box
        kernels = backend(rows)
        if self.space.periodic:
            rows, weight = self._with_images(rows, weight)
            box = kernels.extent(rows)
        needed = self.mesh.needed(box)
        if self._blurring_pays(len(rows), needed):
            inner = [widen(nodes, -GUARD) for nodes in needed]
            self.mesh.check(needed)
            self._add_patch(self._spread_and_blur(rows, weight, inner), inner, batch.total)
        else:
            self._make_room(needed, batch.total)
            kernels.splat(self._lattice, rows, weight, GUARD)
            self.total += batch.total

    def _blurring_pays(self, rows: int, needed: Window) -> bool:
        """Whether to spread rows onto four nodes an axis and blur once, or add whole dents."""
        dim = self.space.dim
        saved = rows * (self.mesh.width**dim - 4**dim) - _PATCH_COST
        return saved > 0 and saved > _BLUR_COST * (dim + 2) * node_count(needed)

    def _spread_and_blur(self, rows: Tensor, weight: Tensor | float, window: Window) -> Tensor:
        kernels = backend(rows)
        patch = self._zeros(window)
        tables = self.mesh.basis.repeat(self.space.dim, 1, 1)
        lattice = Lattice(patch, self.mesh.frame(window), tables, basis=self.mesh.basis)
        kernels.splat(lattice, rows, weight, self.mesh.width // 2 - 2)
        return kernels.blur(patch, self.mesh.taps)

    def _add_patch(self, patch: Tensor, window: Window, total: float) -> None:
        self._make_room([widen(nodes, GUARD) for nodes in window], total)
        part(self.buffer, self.window, window).add_(patch)
        self.total += total

    def row_adder(self) -> Any:
        bounds = [self.mesh.bounds.get(axis, _UNBOUNDED) for axis in range(self.space.dim)]
        return named("cpu").row_splatter(self._lattice, np.array(bounds, float), GUARD)

    def row_descender(self) -> Any:
        return named("cpu").row_descender(self._lattice, self.mesh.volume)

    def merge(self, other: Any, factor: float) -> None:
        added = factor * other.total
        if live := other.live(self.least_weight * (self.total + added) / factor):
            patch = part(other.buffer, other.window, live).to(self.buffer) * factor
            self._add_patch(patch, live, added)
        else:  # all of it fell outside the bounds
            self.total += added

    def _with_images(self, rows: Tensor, weight: Tensor | float) -> tuple[Tensor, Tensor | float]:
        """Repeat each row, a whole number of periods away, wherever the grid has room for it."""
        rows = self.space.wrap(rows)
        for axis, (low, high) in self.space.periodic.items():
            reach = (self.mesh.width // 2 + 4) / self.mesh.scale[axis]
            turns = math.ceil(reach / (high - low))
            shifts = torch.arange(-turns, turns + 1, device=rows.device).to(rows) * (high - low)
            images = rows[:, axis, None] + shifts
            row, image = ((images > low - reach) & (images < high + reach)).nonzero().unbind(1)
            rows = rows[row]
            rows[:, axis] = images[row, image]
            weight = weight if isinstance(weight, float) else weight[row]
        return rows, weight

    def require_room(self, box: Box, share: float) -> None:
        live = self.live(self.least_weight * self.total / share) if share else None
        self.mesh.check(self._around(live, self.mesh.needed(box)))

    def _make_room(self, needed: Window, added: float) -> None:
        """Hold `needed`, for that much more weight. A grid that moves leaves what has faded."""
        pairs = zip(needed, self.window, strict=True)
        if all(held.start <= want.start and want.stop <= held.stop for want, held in pairs):
            return
        live = self.live(self.least_weight * (self.total + added)) if self.total else None
        tight = self._around(live, needed)
        roomy = self._with_slack(tight) if live else tight
        self._move_to(roomy if node_count(roomy) <= MAX_CELLS else tight, live)

    def _around(self, live: Window | None, needed: Window | None = None) -> Window:
        """The least window for the `live` nodes and the `needed` ones."""
        window = needed or [range(0)] * self.space.dim
        if live:
            guarded = [widen(nodes, GUARD) for nodes in live]
            window = list(map(hull, guarded, needed)) if needed else guarded
        return [self.mesh.fixed.get(axis, nodes) for axis, nodes in enumerate(window)]

    def _with_slack(self, tight: Window) -> Window:
        """Slack on the side that grew makes the copying cost a constant per row."""
        dim = self.space.dim
        window = []
        for axis, (nodes, held) in enumerate(zip(tight, self.window, strict=True)):
            slack = max(len(nodes) // (2 * dim), _LEAST_SLACK // dim**2)
            below = slack if nodes.start < held.start else min(slack, nodes.start - held.start)
            above = slack if nodes.stop > held.stop else min(slack, held.stop - nodes.stop)
            window.append(self.mesh.fixed.get(axis, range(nodes.start - below, nodes.stop + above)))
        return window

    def _move_to(self, window: Window, live: Window | None) -> None:
        values = self._zeros(window)
        if live:
            part(values, window, live).copy_(part(self.buffer, self.window, live))
        self._hold(values, window)

    def live(self, least: float) -> Window | None:
        """The smallest window around the nodes that hold more than a dent of weight `least`."""
        window, values = [], self.buffer
        for held in self.window if values.numel() else ():
            values = values.reshape(len(held), -1)
            found = (values.amax(1) > least / self.mesh.volume).nonzero()[:, 0]
            if not len(found):
                return None
            window.append(held[int(found[0]) : int(found[-1]) + 1])
            values = values.amax(0)
        return window or None

    def extent(self) -> Box:
        pairs = list(zip(self.window, self.mesh.scale, strict=True))
        return [
            [nodes.start / scale for nodes, scale in pairs],
            [nodes.stop / scale for nodes, scale in pairs],
        ]

    def outside(self, rows: Tensor, box: Box) -> Tensor | None:
        beyond = None
        for axis, (low, high) in self.mesh.bounds.items():
            if box[0][axis] < low or box[1][axis] > high:
                here = (rows[:, axis] < low) | (rows[:, axis] > high)
                beyond = here if beyond is None else beyond | here
        return beyond

    # Reading

    def _gain(self, scale: float = 1.0) -> float:
        return scale * self.mesh.volume / self.total

    def field(self, scale: float = 1.0) -> Lattice:
        self._lattice.gain = self._gain(scale)
        return self._lattice

    def _height(self, x: Tensor, scale: float) -> Tensor:
        if tracing():
            return reference.height(replace(self._lattice, gain=self._gain(scale)), x).to(x.dtype)
        field = self.field(scale)
        if not tracked(x):
            return backend(x).gather(field, x.detach(), (0,))[0]
        value, gradient, hessian = backend(x).gather(field, x.detach(), (0, 1, 2))
        return with_value(x, value, gradient, partial(_times, hessian))

    def potential(self, x: Tensor) -> Tensor:
        return self._height(x, -math.exp(self.space.log_peak))

    def log_density(self, x: Tensor) -> Tensor:
        return self._height(x, 1.0).clamp_min(FLOOR).log() + self.space.log_peak

    def force(self, x: Tensor) -> Tensor:
        peak = math.exp(self.space.log_peak)
        if tracing():
            return torch.func.grad(lambda at: self._height(at, peak).sum())(x)
        field = self.field(peak)
        if not tracked(x):
            return backend(x).gather(field, x.detach(), (1,))[0]
        _, gradient, hessian = backend(x).gather(field, x.detach(), (0, 1, 2))
        return with_gradient(x, gradient, partial(_times, hessian))

    def overlap(self, x: Tensor) -> Tensor:
        # Exact where the rows near a minimum are spread as a Gaussian, from a point to a plain.
        value, _, hessian = backend(x).gather(self.field(), x, (0, 1, 2))
        width = self.space.bandwidth
        bend = hessian * width * width[:, None] / value.clamp_min(FLOOR)[:, None, None]
        bends = torch.cat([torch.linalg.eigvalsh(part) for part in bend.split(_MATRICES)])
        return (2 + bends.clamp(-1, 0)).prod(1).rsqrt()

    def _domain(self, stride: int) -> Window:
        """Every `stride`-th node, with each place on a periodic axis counted once."""
        window = list(self.window)
        for axis, (low, high) in self.space.periodic.items():
            first = math.ceil(low * self.mesh.scale[axis])
            window[axis] = range(first, first + round((high - low) * self.mesh.scale[axis]))
        return [range(nodes.start + -nodes.start % stride, nodes.stop, stride) for nodes in window]

    def _place(self, index: Tensor, window: Window) -> Tensor:
        """The position of each (possibly fractional) index into `window`."""
        rule = self.frame.new_tensor([[n.start for n in window], [n.step for n in window]])
        return (rule[0] + index * rule[1]) / self.frame.new_tensor(self.mesh.scale)

    def _near_data(self, window: Window, reach: float) -> tuple[Tensor, ...]:
        """The nodes within `reach` bandwidths of the data: index, place, log height, score."""
        index = (part(self.buffer, self.window, window) > FLOOR / self._gain()).nonzero()
        position = self._place(index, window).contiguous()
        log_height, score = self.log_height_and_score(position)
        near = ((log_height > -math.inf) & (score.square().sum(1) < reach**2)).nonzero()[:, 0]
        return index[near], position[near], log_height[near], score[near]

    def seeds(self, most: int | None) -> Seeds:
        window = self._domain(2)
        index, position, log_height, _ = self._near_data(window, _SEED_REACH)
        weight = log_height.exp() * 2**self.space.dim / self.mesh.volume
        weight = weight / weight.sum().clamp_min(1 if self.mesh.bounds else 0)
        sizes = [len(nodes) for nodes in window]
        strides = index.new_tensor([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))])
        key = (index * strides).sum(1)
        ahead = key[:, None] + ((index + 1) % index.new_tensor(sizes) - index) * strides
        other = torch.searchsorted(key, ahead.contiguous()).clamp_max(max(len(key) - 1, 0))
        seed, axis = (key[other] == ahead).nonzero().unbind(1)
        cell = 2 / self.frame.new_tensor(self.mesh.scale)
        return CellSeeds(position, weight, torch.stack([seed, other[seed, axis]]), cell)

    def _nearest_data(self, x: Tensor) -> tuple[Tensor, Tensor] | None:
        """For rows on flat ground, the dent that pulls hardest and the log height that it gives.

        The tails that the grid cuts off are rebuilt from the nodes near the data: a node's height
        and score say where a lone dent would have to lie, and how heavy it would have to be.
        """
        space, domain, margin = self.space, self._domain(TAIL_STRIDE), 16.0
        low, high = backend(x).extent(x)
        while True:
            window = list(domain)
            for axis in set(range(space.dim)) - set(space.periodic):
                nodes, scale, reach = domain[axis], self.mesh.scale[axis], 2 * margin
                first = (low[axis] * scale - reach - nodes.start) // TAIL_STRIDE
                last = (high[axis] * scale + reach - nodes.start) // TAIL_STRIDE
                window[axis] = nodes[max(0, int(first)) : max(0, int(last) + 1)]
            _, position, log_height, score = self._near_data(window, TAIL_REACH)
            if len(position):
                dents = position + score * space.bandwidth
                weight = log_height + score.square().sum(1) / 2
                # An extra coordinate turns the largest weighted dent into the nearest point.
                lifted = torch.cat(
                    [space.embed(dents), (2 * (weight.max() - weight)).sqrt()[:, None]], 1
                )
                queries = torch.nn.functional.pad(space.embed(x), (0, 1))
                best = backend(x).neighbours(lifted, queries, 1)[:, 0]
                distance = space.offset(x, dents[best]).norm(dim=1)
                if window == domain or distance.max() < margin - 6:
                    return dents[best], weight[best] - distance.square() / 2
            elif window == domain:
                return None
            margin *= 4

    def rescue(self, position: Tensor, rested: Tensor) -> None:
        if rested.all():
            return
        which = (~rested).nonzero()[:, 0]
        which = which[self.log_height_and_score(position[which].double())[0].isinf()]
        if len(which) and (found := self._nearest_data(position[which].double())):
            end, rested[which] = backend(position).descend(self.field(), found[0])
            position[which] = end.to(position.dtype)

    def log_height(self, x: Tensor) -> Tensor:
        log_height = self.log_height_and_score(x)[0]
        if not log_height.min().item() > self.flat:
            flat = (~(log_height > self.flat)).nonzero()[:, 0]
            found = self._nearest_data(x[flat])
            log_height[flat] = found[1] if found else math.log(FLOOR)
        return log_height

    def draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        window = self._domain(1)
        values = part(self.buffer, self.window, window)
        live = values.nonzero()
        if not len(live):
            raise ValueError("cannot sample: every row fell far outside the bounds")
        index = live[self.pick(values[live.unbind(1)], count, generator)]
        # The cubic B-spline is the density of a sum of four uniform numbers.
        jitter = random(torch.rand, (*index.shape, 4), generator, values).sum(-1) - 2
        return self._place(index + jitter, window)

    # Saving

    def settings_list(self) -> list[list[float]]:
        ends = [self.mesh.bounds.get(axis, (0.0, 0.0)) for axis in range(self.space.dim)]
        return [*self.space.settings, *map(list, zip(*ends, strict=True))]

    def state(self) -> dict[str, Tensor]:
        return {"grid": self.buffer, "origin": self._origin}

    def restore(self, state: Mapping[str, Tensor], total: float) -> None:
        values, origin, dim = state["grid"], state["origin"], self.space.dim
        if values.ndim != dim or origin.shape != (dim,):
            raise ValueError(f"its grid of shape {tuple(values.shape)} is not {dim}-dimensional")
        starts = origin.long().tolist()
        window = [range(at, at + size) for at, size in zip(starts, values.shape, strict=True)]
        if any(window[axis] != nodes for axis, nodes in self.mesh.fixed.items()):
            raise ValueError("its grid does not cover the bounds")
        self._hold(values, window)
        self.total = total if values.numel() else 0.0


def _times(hessian: Tensor, direction: Tensor) -> Tensor:
    return (hessian * direction[:, None]).sum(-1)

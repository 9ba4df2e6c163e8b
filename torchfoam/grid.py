"""The grid storage: the sum of the dents, as float64 coefficients of a cubic B-spline."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .gradients import with_gradient, with_value
from .kernels import backend, named, reference, tracing
from .kernels.fields import FLOOR, Lattice
from .kernels.spline import BASIS
from .mesh import GUARD, MAX_CELLS, Mesh, Window, cells, hull, part, widen
from .space import Space
from .storage import Box, Probes, Storage, random, tracked


class Grid(Storage):
    name = "grid"
    keys = ("grid", "origin")
    views = ("_lattice", "_loops")
    faint = FLOOR / 1000

    def __init__(self, space: Space, bounds: Sequence[Any] | None) -> None:
        super().__init__(space)
        self.mesh = Mesh(space, bounds)
        self.ripple = max(1e-3, 8e-4 * space.dim)
        window = [self.mesh.fixed.get(axis, range(0)) for axis in range(space.dim)]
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
        self.buffer, self.window = values, window
        self._lattice = Lattice(values, self.frame, self.mesh.tables)
        self._loops: Any = None

    def move(self, device: torch.device) -> None:
        super().move(device)
        self.mesh.taps, self.mesh.tables = self.mesh.taps.to(device), self.mesh.tables.to(device)
        self._hold(self.buffer, self.window)

    # Writing

    def add(
        self, rows: Tensor, weight: Tensor | float, box: Box, keep: float, total: float
    ) -> None:
        kernels, mesh = backend(rows), self.mesh
        if self.space.periodic:
            rows, weight = self._with_images(rows, weight)
            box = kernels.extent(rows)
        needed = mesh.needed(box)
        count, dim = rows.shape
        # Spreading onto four nodes an axis and blurring once beats whole dents if rows are many.
        saving = count * (mesh.width**dim - 4**dim) - 200_000
        patch = None
        if saving > 0 and saving > 12 * (dim + 2) * cells(needed):
            inner = [widen(nodes, -GUARD) for nodes in needed]
            mesh.check(needed)
            patch, tables = self._zeros(inner), BASIS.to(rows.device).repeat(dim, 1, 1)
            kernels.splat(
                Lattice(patch, mesh.frame(inner), tables), rows, weight, mesh.width // 2 - 2
            )
            patch = kernels.blur(patch, mesh.taps)
        self._make_room(needed, keep, total)
        if patch is None:
            kernels.splat(self._lattice, rows, weight, GUARD)
        else:
            part(self.buffer, self.window, inner).add_(patch)
        self.total = total

    def add_row(self, row: list[float], weight: float) -> bool:
        if self.mesh.bounds and not self.mesh.inside(row):
            return False
        return self._row_loops().splat(row, weight, GUARD) > 0

    def roll_row(self, row: list[float]) -> np.ndarray | None:
        return self._row_loops().roll(row, self.mesh.volume / self.total)

    def _row_loops(self) -> Any:
        if not (loops := self._loops) or loops.address != self.buffer.data_ptr():
            loops = self._loops = named("cpu").RowLoops(self._lattice)
        return loops

    def absorb(self, other: Any, scale: float, keep: float, total: float) -> None:
        live = other.live(self.faint * total / scale) if scale else None
        patch = part(other.buffer, other.window, live).to(self.buffer) * scale if live else None
        self._make_room(live and [widen(nodes, GUARD) for nodes in live], keep, total)
        if live and patch is not None:
            part(self.buffer, self.window, live).add_(patch)
        self.total = total

    def _with_images(self, rows: Tensor, weight: Tensor | float) -> tuple[Tensor, Tensor | float]:
        """Repeat each row, a whole number of periods away, wherever the grid has room for it."""
        rows = self.space.wrap(rows)
        for axis, (low, high) in self.space.periodic.items():
            reach = (self.mesh.width // 2 + 4) / self.mesh.scale[axis]
            turns = math.ceil(reach / (high - low))
            shifts = torch.arange(-turns, turns + 1).to(rows) * (high - low)
            images = rows[:, axis, None] + shifts
            row, image = ((images > low - reach) & (images < high + reach)).nonzero().unbind(1)
            rows = rows[row]
            rows[:, axis] = images[row, image]
            weight = weight if isinstance(weight, float) else weight[row]
        return rows, weight

    def _make_room(self, needed: Window | None, keep: float, total: float) -> None:
        """Scale by `keep`, and hold `needed`. A grid that moves leaves behind what has faded."""
        fixed = self.mesh.fixed
        pairs = zip(needed or (), self.window, strict=False)
        fits = all(held.start <= want.start and want.stop <= held.stop for want, held in pairs)
        if fits and (keep == 1 or len(fixed) == self.space.dim or not needed):
            if keep != 1:
                self.buffer.mul_(keep)
            return
        assert needed
        live = self.live(self.faint * total / keep) if keep and self.total else None
        tight, roomy, dim = [], [], len(needed)
        for axis, nodes in enumerate(needed):
            nodes = hull(nodes, widen(live[axis], GUARD)) if live else nodes
            # Slack on the side that grew makes the copying cost a constant per row.
            slack = max(len(nodes) // (2 * dim), 64 // dim**2) if live else 0
            held = self.window[axis]
            below = slack if nodes.start < held.start else min(slack, nodes.start - held.start)
            above = slack if nodes.stop > held.stop else min(slack, held.stop - nodes.stop)
            tight.append(fixed.get(axis, nodes))
            roomy.append(fixed.get(axis, range(nodes.start - below, nodes.stop + above)))
        window = roomy if cells(roomy) <= MAX_CELLS else tight
        values = self._zeros(window)
        if live:
            torch.mul(part(self.buffer, self.window, live), keep, out=part(values, window, live))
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

    def height(self, x: Tensor, log_scale: float, sign: int) -> Tensor:
        scale = sign * math.exp(log_scale)
        if tracing():
            return reference.height(replace(self._lattice, gain=self._gain(scale)), x).to(x.dtype)
        field = self.field(scale)
        if not tracked(x):
            return backend(x).gather(field, x.detach(), (0,))[0]
        value, gradient, hessian = backend(x).gather(field, x.detach(), (0, 1, 2))
        return with_value(x, value, gradient, partial(_times, hessian))

    def log_height(self, x: Tensor) -> Tensor:
        return self.height(x, 0.0, 1).clamp_min(FLOOR).log()

    def slope(self, x: Tensor, log_scale: float) -> Tensor:
        field = self.field(math.exp(log_scale))
        if not tracked(x):
            return backend(x).gather(field, x.detach(), (1,))[0]
        _, gradient, hessian = backend(x).gather(field, x.detach(), (0, 1, 2))
        return with_gradient(x, gradient, partial(_times, hessian))

    def overlap(self, x: Tensor) -> Tensor:
        # Exact where the rows near a minimum are spread as a Gaussian, from a point to a plain.
        value, _, hessian = backend(x).gather(self.field(), x, (0, 1, 2))
        width = self.space.bandwidth
        bend = hessian * width * width[:, None] / value.clamp_min(FLOOR)[:, None, None]
        return (2 + torch.linalg.eigvalsh(bend).clamp(-1, 0)).prod(1).rsqrt()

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
        """The nodes within `reach` bandwidths of the data: index, position, level and score."""
        index = (part(self.buffer, self.window, window) > FLOOR / self._gain()).nonzero()
        position = self._place(index, window).contiguous()
        level, score = self.climb(position)
        near = ((level > -math.inf) & (score.square().sum(1) < reach**2)).nonzero()[:, 0]
        return index[near], position[near], level[near], score[near]

    def probes(self, most: int | None) -> Probes:
        window = self._domain(2)
        index, position, level, _ = self._near_data(window, 4.2)
        weight = level.exp() * 2**self.space.dim / self.mesh.volume
        weight = weight / weight.sum().clamp_min(1 if self.mesh.bounds else 0)
        sizes = [len(nodes) for nodes in window]
        strides = index.new_tensor([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))])
        key = (index * strides).sum(1)
        ahead = key[:, None] + ((index + 1) % index.new_tensor(sizes) - index) * strides
        other = torch.searchsorted(key, ahead.contiguous()).clamp_max(max(len(key) - 1, 0))
        probe, axis = (key[other] == ahead).nonzero().unbind(1)
        cell = 2 / self.frame.new_tensor(self.mesh.scale)
        return Probes(position, weight, torch.stack([probe, other[probe, axis]]), cell)

    def _nearest_data(self, x: Tensor) -> tuple[Tensor, Tensor] | None:
        """For rows on flat ground, the dent that pulls hardest and the log height that it gives.

        The tails that the grid cuts off are rebuilt from the nodes near the data: a node's level
        and score say where a lone dent would have to lie, and how heavy it would have to be.
        """
        space, domain, margin = self.space, self._domain(4), 16.0
        low, high = backend(x).extent(x)
        while True:
            window = list(domain)
            for axis in set(range(space.dim)) - set(space.periodic):
                nodes, scale, reach = domain[axis], self.mesh.scale[axis], 2 * margin
                first = (low[axis] * scale - reach - nodes.start) // 4
                last = (high[axis] * scale + reach - nodes.start) // 4
                window[axis] = nodes[max(0, int(first)) : max(0, int(last) + 1)]
            _, position, level, score = self._near_data(window, 3.0)
            if len(position):
                dents = position + score * space.bandwidth
                weight = level + score.square().sum(1) / 2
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
        which = (~rested).nonzero()[:, 0]
        which = which[self.climb(position[which].double())[0].isinf()]
        if len(which) and (found := self._nearest_data(position[which].double())):
            end, rested[which] = backend(position).roll(self.field(), found[0])
            position[which] = end.to(position.dtype)

    def familiarity(self, x: Tensor) -> Tensor:
        level = self.log_height(x)
        flat = (level <= math.log(2 * FLOOR)).nonzero()[:, 0]
        if len(flat) and (found := self._nearest_data(x[flat])):
            level[flat] = found[1]
        return level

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

    def settings(self) -> Tensor:
        ends = [self.mesh.bounds.get(axis, (0.0, 0.0)) for axis in range(self.space.dim)]
        return torch.cat([self.space.frame, self.frame.new_tensor(ends).T])

    def state(self) -> dict[str, Tensor]:
        origin = torch.tensor([nodes.start for nodes in self.window], device=self.space.device)
        return {"grid": self.buffer.clone(), "origin": origin}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        values, origin, dim = state["grid"], state["origin"], self.space.dim
        if values.ndim != dim or origin.shape != (dim,):
            raise ValueError(f"its grid of shape {tuple(values.shape)} is not {dim}-dimensional")
        starts = origin.long().tolist()
        window = [range(at, at + size) for at, size in zip(starts, values.shape, strict=True)]
        if any(window[axis] != nodes for axis, nodes in self.mesh.fixed.items()):
            raise ValueError("its grid does not cover the bounds")
        target = self.buffer if window == self.window else self._zeros(window)
        self._hold(target.copy_(values), window)


def _times(hessian: Tensor, direction: Tensor) -> Tensor:
    return (hessian * direction[:, None]).sum(-1)

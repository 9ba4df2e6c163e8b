"""The model: a potential that each row dents and that slowly heals, over either storage."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, from_numpy
from torch.compiler import is_compiling

from . import archive
from .clock import Clock, exposure, per_row, weigh
from .grid import Grid
from .kernels import backend, eager, tracing
from .kernels.fields import FLOOR
from .landscape import Attractors, Landscape
from .module import FoamModule
from .points import Points
from .space import Space, whole

Periodic = Mapping[int, tuple[float, float]]
_TRUE = np.ones(1, bool)
Device = torch.device | str | int


class Recall(NamedTuple):
    position: Tensor  #: `(..., dim)`, where each particle came to rest
    converged: Tensor  #: `(...)`, whether it did


class Foam(FoamModule):
    """The calls that `GridFoam` and `PointFoam` share.

    The potential V is minus the density of the rows learned so far, smoothed by the bandwidth and
    faded at the rate `forgetting`. Rows are tensors or arrays of shape `(..., dim)`; for `dim=1`,
    `(n,)` too. The memory is always float64. Results are on the foam's device and have its `dtype`;
    with `dtype=None` they are float32 for float32 rows and float64 for others.
    """

    # Learning

    def learn(
        self, x: Any, *, dt: Any = 1.0, weight: Any = None, gap: Any = 0.0, count: Any = 1.0
    ) -> Self:
        """Press the rows in, in time order and in place. After an error the foam is unchanged.

        A row that ended a time `a` ago counts `weight · e^(−k a) · (1 − e^(−k dt)) / k`, however
        the stream is cut into batches. Each option is a number or one per row.

        Args:
            x: The rows. Gradients do not flow into the memory.
            dt: How long each row lasts.
            weight: How hard each row presses; 1 by default.
            gap: Idle time before each row, in which the foam only heals.
            count: How many independent observations each row sums up. Only `significance` uses it.
        """
        plain = weight is None and type(dt) is type(gap) is type(count) is float
        if plain and not gap and count == 1 and not is_compiling() and self._learn_row(x, dt):
            return self
        return self._learn(x, dt, weight, gap, count)

    def _learn_row(self, x: Any, dt: float) -> bool:
        """The short cut for a single row. It declines whenever there is more to be done."""
        storage, k = self.storage, self.forgetting
        if not ((single := storage.space.single(x)) and 0 < dt < 1e100 and k * dt < 100):
            return False
        decay, weight = (math.exp(-k * dt), exposure(k, dt)) if k else (1.0, dt)
        with self._lock:
            clock, total = self._clock, storage.total
            old = clock[1] * decay
            if not (total < 1e100 * old < 1e150 and weight > storage.faint * old):
                return False
            if not storage.add_row(single[0], pressed := weight * total / old):
                return False
            storage.total = total + pressed
            self._commit(clock.after((dt, weight, 1.0, 0.0), decay), single[2] or self._wide)
        return True

    @eager
    def _learn(self, x: Any, dt: Any, weight: Any, gap: Any, count: Any) -> Self:
        storage, device = self.storage, self.device
        rows, shape = storage.space.rows(x)
        rows = rows.detach()
        dt, gap = per_row(dt, "dt", shape, device), per_row(gap, "gap", shape, device)
        weight = 1.0 if weight is None else per_row(weight, "weight", shape, device)
        count = per_row(count, "count", shape, device)
        if not rows.shape[0]:
            return self
        if not (count if isinstance(count, float) else count.all()):
            raise ValueError("count must be positive; give a row weight 0 to leave it out")
        box = backend(rows).extent(rows)
        storage.space.check(rows, box)
        weight, batch = weigh(rows, self.forgetting, dt, gap, weight, count)
        if batch.mass and (beyond := storage.outside(rows, box)) is not None:
            fallen = (
                weight * int(beyond.sum()) if isinstance(weight, float) else weight[beyond].sum()
            )
            batch = batch._replace(outside=float(fallen) / batch.mass)
        wide = rows.dtype is torch.float64

        def press(scale: float, keep: float, total: float) -> None:
            if isinstance(weight, float):
                return storage.add(rows, weight * scale, box, keep, total)
            scaled = weight if scale == 1 else weight * scale
            if scaled.min() > storage.faint * total:
                return storage.add(rows, scaled, box, keep, total)
            bright = scaled > storage.faint * total
            if bright.any():
                kept = rows[bright]
                storage.add(kept, scaled[bright], backend(kept).extent(kept), keep, total)
            else:
                storage.absorb(storage, 0.0, keep, total)

        self._advance(batch, math.exp(-self.forgetting * batch.time), press, wide)
        return self

    def merge(self, other: "Foam") -> Self:
        """Add another foam's memory as it stands, as for shards of one data set.

        Mass and time add up, and neither memory ages. The foams must be of one class, with the
        same bandwidth, periodic axes and bounds.
        """
        if not isinstance(other, Foam) or type(other.storage) is not type(self.storage):
            raise TypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        self._require(other.storage.settings(), "cannot merge a foam")
        first, second = sorted([self._lock, other._lock], key=id)  # one order for all threads
        with first, second:
            source, batch = other.storage, other._clock
            unit = batch.mass / source.total if source.total else 0.0

            def press(scale: float, keep: float, total: float) -> None:
                self.storage.absorb(source, scale * unit, keep, total)

            self._advance(batch, 1.0, press, other._wide)
        return self

    def forget(self) -> Self:
        """Empty the memory. The clock runs on."""
        self._advance(Clock(), 0.0, lambda *_: None, False)
        return self

    def _advance(
        self, batch: Clock, decay: float, press: Callable[[float, float, float], None], wide: bool
    ) -> None:
        """Fade the memory by `decay` and add a batch, through `press(scale, keep, total)`.

        Rather than fade the storage, later rows press harder by `scale`. The storage is scaled
        back, by `keep`, only before that would overflow.
        """
        with self._lock:
            storage, old = self.storage, self._clock.mass * decay
            clock = self._clock.after(batch, decay)
            scale, keep = storage.total / old if old else 1.0, 1.0
            if not (old and scale < 1e100 and scale * clock.mass < 1e250):
                scale, keep = 1.0, old / storage.total if storage.total else 1.0
            if not clock.mass:
                storage.absorb(storage, 0.0, 0.0, 0.0)
            elif batch.mass > storage.faint * clock.mass:
                press(scale, keep, storage.total * keep + batch.mass * scale)
            elif keep != 1:
                storage.absorb(storage, 0.0, keep, storage.total * keep)
            self._commit(clock, wide or self._wide)

    # Reading

    def _read(self, x: Any, read: Callable[[Tensor], Tensor], empty: Any, *width: int) -> Tensor:
        rows, shape = self.storage.space.rows(x)
        dtype = self.result_type(rows)
        rows = rows.double() if dtype is torch.float64 else rows
        if tracing():
            result = read(rows) if self.storage.total else empty(rows)
        else:
            with self._lock:
                result = read(rows) if self.storage.total and rows.shape[0] else empty(rows)
        return result.to(dtype).reshape((*shape, *width))

    def potential(self, x: Any) -> Tensor:
        """V, of shape `(...)`, and 0 on an empty foam. Twice differentiable in `x`."""
        storage = self.storage
        return self._read(x, lambda rows: storage.height(rows, storage.space.log_peak, -1), _flat)

    def forward(self, x: Any) -> Tensor:
        """The potential. Calling a foam never makes it learn; `FoamLayer` does both."""
        return self.potential(x)

    def log_density(self, x: Any) -> Tensor:
        """`log(−V)`, finite everywhere.

        It is exact on a `PointFoam`. A `GridFoam` cuts each dent off at about 5 bandwidths, and
        beyond them gives a floor of 1e-15 times the peak of one dent, as does an empty foam.
        """
        storage, peak = self.storage, self.storage.space.log_peak
        floor = peak + math.log(FLOOR)
        return self._read(
            x, lambda rows: storage.log_height(rows) + peak, lambda r: _flat(r) + floor
        )

    def force(self, x: Any) -> Tensor:
        """`−∇V`, of shape `(..., dim)`. It needs no autograd, so it works in inference mode."""
        storage, peak = self.storage, self.storage.space.log_peak

        def slope(rows: Tensor) -> Tensor:
            if tracing():
                return torch.func.grad(lambda at: storage.height(at, peak, 1).sum())(rows)
            return storage.slope(rows, peak)

        return self._read(x, slope, lambda rows: _flat(rows)[:, None].expand_as(rows) + 0, self.dim)

    def recall(self, x: Any) -> Recall:
        """Roll a particle downhill from each row until it rests in a minimum.

        Particles on flat ground or on a ridge get there too. On an empty foam they stay put, and
        have not converged. The result has no gradient: see `flow` and `FoamLayer`.
        """
        storage = self.storage
        if not is_compiling() and (single := storage.space.single(x)) and storage.total:
            row, nested, wide = single
            with self._lock:
                position = storage.roll_row(row)
                if position is not None:
                    if not (self._dtype is torch.float64 if self._dtype else wide):
                        position = position.astype("f4")
                    found = from_numpy(position), from_numpy(_TRUE.copy())
                    return tuple.__new__(Recall, found if nested else (found[0][0], found[1][0]))
        return self._recall(x)

    @eager
    def _recall(self, x: Any) -> Recall:
        storage = self.storage
        rows, shape = storage.space.rows(x)
        rows = rows.detach().double() if self._dtype is torch.float64 else rows.detach()
        with self._lock:
            if storage.total and rows.shape[0]:
                position, rested = storage.roll(rows)
            else:
                storage.space.check(rows)
                position, rested = rows.clone(), torch.zeros_like(rows[:, 0], dtype=torch.bool)
        position = position.to(self.result_type(rows))
        return Recall(position.view(*shape, self.dim), rested.view(shape))

    def landscape(self) -> Landscape:
        """The minima and the passes between them, kept until the foam next changes."""
        with self._lock:
            if self._landscape is None:
                self._landscape = Landscape(self.storage, self._clock.noise)
            return self._landscape

    @eager
    def attractors(self, significance: float = 0.0, *, count: int | None = None) -> Attractors:
        """The learned patterns, deepest first.

        Args:
            significance: With 0, every minimum. Otherwise a minimum whose barrier is under this
                many standard errors of sampling noise joins its neighbour, or is dropped as noise
                if it stands alone. The test allows for the number of minima tried; 3 is strict.
            count: Keep at most this many, those with the highest barriers. The others join them.
        """
        with self._lock:
            return self.landscape().attractors(significance, count, self.dtype)

    @eager
    def classify(self, x: Any, significance: float = 0.0, *, count: int | None = None) -> Tensor:
        """The index in `attractors` of the basin that holds each row, or −1 for a dropped one."""
        rows, shape = self.storage.space.rows(x)
        with self._lock:
            return self.landscape().classify(rows.detach(), significance, count).view(shape)

    def name_basins(
        self, x: Any, names: Sequence[Any], significance: float = 0.0, *, count: int | None = None
    ) -> list[Any]:
        """A name for each attractor: the commonest among the rows `x` in its basin, or None.

        >>> foam = PointFoam(1, 1.0).learn([0.0, 0.2, 0.4, 9.0, 9.3, 20.0])
        >>> foam.name_basins([1.0, 8.0], ["idle", "busy"])
        ['idle', 'busy', None]
        """
        with self._lock:
            basins = self.classify(x, significance, count=count).flatten().tolist()
            size = len(self.attractors(significance, count=count).depth)
        names = names.tolist() if hasattr(names, "tolist") else list(names)
        if len(names) != len(basins):
            raise ValueError(
                f"names must hold one for each of {len(basins)} rows, got {len(names)}"
            )
        votes = Counter(zip(basins, names, strict=True)).most_common()
        winners = dict(pair for pair, _ in reversed(votes))
        return [winners.get(basin) for basin in range(size)]

    def sample(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """`(n, dim)` draws from the density."""
        n = whole(n, "n", 0, 2**30 // self.dim)
        with self._lock:
            if self.storage.total:
                return self.storage.space.wrap(self.storage.draw(n, generator)).to(self.dtype)
        if n:
            raise ValueError("cannot sample from an empty foam; learn some rows first")
        return torch.empty(0, self.dim, dtype=self.dtype, device=self.device)

    # Saving

    def options(self) -> dict[str, Any]:
        """The arguments that make an empty foam like this one."""
        return {
            "dim": self.dim,
            "bandwidth": list(self.storage.space.widths),
            "forgetting": self.forgetting,
            "periodic": self.periodic or None,
            "dtype": self._dtype,
        }

    def pack(self) -> dict[str, Any]:
        """All that `unpack` needs, as tensors and plain values."""
        kind = "GridFoam" if isinstance(self.storage, Grid) else "PointFoam"
        return {"kind": kind, "options": self.options(), "state": dict(self.state_dict())}

    @staticmethod
    def unpack(packed: Mapping[str, Any], device: Device | None = None) -> "Foam":
        kind = {"GridFoam": GridFoam, "PointFoam": PointFoam}[packed["kind"]]
        foam: Foam = kind(**packed["options"], device=device)
        foam.load_state_dict(packed["state"])
        return foam

    def save(self, path: archive.PathLike) -> None:
        """Write a file for `torchfoam.load`. If that fails, an older file is left whole."""
        archive.write(path, "Foam", self.pack())

    def extra_repr(self) -> str:
        options = self.options()
        if len(set(options["bandwidth"])) == 1:
            options["bandwidth"] = options["bandwidth"][0]
        return ", ".join(f"{key}={value}" for key, value in options.items() if value)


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

    storage: Grid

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

    def options(self) -> dict[str, Any]:
        bounds = self.storage.mesh.bounds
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

    storage: Points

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
        return self.storage.capacity

    @property
    def size(self) -> int:
        """The number of dents held."""
        return len(self.storage.buffer)

    @property
    def blur(self) -> float:
        """The spread that merged dents stand in for: its RMS per axis, in bandwidths."""
        return self.storage.blur()

    def options(self) -> dict[str, Any]:
        return super().options() | {"capacity": self.capacity}


def _flat(rows: Tensor) -> Tensor:
    """Zero for each row, on the autograd graph so that an empty foam can be trained through."""
    return (rows[:, :0] ** 2).sum(1)

"""The model: a potential that each row dents and that slowly heals, over either storage."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from .. import archive
from ..checks import as_int, per_row
from ..kernels import backend, eager, tracing
from ..kernels.fields import FLOOR
from ..landscape import Attractors, Landscape
from ..storage import Batch, Box
from . import single
from .clock import LARGEST_GAIN, LARGEST_MASS, Clock, row_weights
from .module import FoamModule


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

    kind: str  #: the name of its class in saved files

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
        if plain and not gap and count == 1 and single.learn(self, x, dt):
            return self
        return self._learn(x, dt, weight, gap, count)

    @eager
    def _learn(self, x: Any, dt: Any, weight: Any, gap: Any, count: Any) -> Self:
        storage = self._storage
        rows, shape = self.space.rows(x)
        rows = rows.detach()
        dt = per_row(dt, "dt", shape, self.device)
        gap = per_row(gap, "gap", shape, self.device)
        weight = per_row(1.0 if weight is None else weight, "weight", shape, self.device)
        count = per_row(count, "count", shape, self.device)
        if not rows.shape[0]:
            return self
        if not (count if isinstance(count, float) else count.all()):
            raise ValueError("count must be positive; give a row weight 0 to leave it out")
        box = backend(rows).extent(rows)
        self.space.check(rows, box)
        weight, span = row_weights(rows, self.forgetting, dt, gap, weight, count)
        if span.mass and (beyond := storage.outside(rows, box)) is not None:
            span = span._replace(outside=float((beyond.double() * weight).sum()) / span.mass)
        decay = math.exp(-self.forgetting * span.time)
        with self._lock:
            clock = self._clock.after(span, decay)
            gain = self._decay(decay, clock.mass, box if span.mass else None)
            batch = Batch(rows, weight if gain == 1 else weight * gain, span.mass * gain, box)
            if clock.mass and (bright := storage.without_faint(batch)):
                storage.add(bright)
            self._commit(clock, rows.dtype is torch.float64)
        return self

    def _decay(self, decay: float, mass: float, box: Box | None = None) -> float:
        """Fade the memory, on the way to a new `mass`. Gives the gain: stored weight per unit mass.

        As a rule the storage is left alone, and the gain grows. It is scaled back only before that
        would overflow, or once all of it has faded; rows in `box` must then be sure to fit.
        """
        storage = self._storage
        if not storage.total:
            return 1.0
        remembered = self._clock.mass * decay
        if not mass or remembered <= storage.least_weight * mass:
            remembered = 0.0
        gain = storage.total / remembered if remembered else math.inf
        if gain < LARGEST_GAIN and gain * mass < LARGEST_MASS:
            return gain
        if box and mass:
            storage.require_room(box, remembered / mass)
        storage.scale(remembered / storage.total)
        return 1.0

    def merge(self, other: "Foam") -> Self:
        """Add another foam's memory as it stands, as for shards of one data set.

        Mass and time add up, and neither memory ages. The foams must be of one class, with the
        same bandwidth, periodic axes and bounds.
        """
        if not isinstance(other, Foam) or type(other._storage) is not type(self._storage):
            raise TypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        self._require(other._storage.settings(), "cannot merge a foam")
        first, second = sorted([self._lock, other._lock], key=id)  # one order for all threads
        with first, second:
            source, theirs = other._storage, other._clock
            clock = self._clock.after(theirs, 1.0)
            gain = self._decay(1.0, clock.mass)
            if source.total and theirs.mass > source.least_weight * clock.mass:
                self._storage.merge(source, gain * theirs.mass / source.total)
            self._commit(clock, other._learned_float64)
        return self

    def forget(self) -> Self:
        """Empty the memory. The clock runs on.

        >>> from torchfoam import GridFoam
        >>> foam = GridFoam(1, 1.0).learn([0.0, 1.0]).forget()
        >>> foam.mass, foam.time
        (0.0, 2.0)
        """
        with self._lock:
            self._storage.scale(0.0)
            self._commit(Clock(self._clock.time))
        return self

    # Reading

    def _read(self, x: Any, read: Callable[[Tensor], Tensor], empty: Any, *width: int) -> Tensor:
        rows, shape = self.space.rows(x)
        dtype = self.result_type(rows)
        rows = rows.double() if dtype is torch.float64 else rows
        if tracing():
            result = read(rows) if self._storage.total else empty(rows)
        else:
            with self._lock:
                result = read(rows) if self._storage.total and rows.shape[0] else empty(rows)
        return result.to(dtype).reshape((*shape, *width))

    def potential(self, x: Any) -> Tensor:
        """V, of shape `(...)`, and 0 on an empty foam. Twice differentiable in `x`."""
        storage = self._storage
        return self._read(x, lambda rows: storage.height(rows, storage.space.log_peak, -1), _flat)

    def forward(self, x: Any) -> Tensor:
        """The potential. Calling a foam never makes it learn; `FoamLayer` does both."""
        return self.potential(x)

    def log_density(self, x: Any) -> Tensor:
        """`log(−V)`, finite everywhere.

        It is exact on a `PointFoam`. A `GridFoam` cuts each dent off at about 5 bandwidths, and
        beyond them gives a floor of 1e-15 times the peak of one dent, as does an empty foam.
        """
        storage, peak = self._storage, self.space.log_peak
        floor = peak + math.log(FLOOR)
        return self._read(
            x, lambda rows: storage.log_height(rows) + peak, lambda r: _flat(r) + floor
        )

    @eager
    def familiarity(self, x: Any) -> Tensor:
        """`log_density` with no floor, in float64 and without gradients.

        Past a grid's cut-off it continues the tail of the nearest dent, so it ranks far rows by
        their distance. On a `PointFoam` it is the log density.

        >>> from torchfoam import GridFoam
        >>> foam = GridFoam(1, 1.0).learn([0.0])
        >>> round(float(foam.log_density(30.0))), round(float(foam.familiarity(30.0)), -1)
        (-35, -450.0)
        """
        rows, shape = self.space.rows(x)
        with self._lock:
            if not (self._storage.total and len(rows)):
                return self.log_density(rows.detach()).double().view(shape)
            log_height = self._storage.log_height_without_floor(rows.detach().double())
            return (log_height + self.space.log_peak).view(shape)

    def force(self, x: Any) -> Tensor:
        """`−∇V`, of shape `(..., dim)`. It needs no autograd, so it works in inference mode."""
        storage, peak = self._storage, self.space.log_peak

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
        if found := single.recall(self, x):
            return tuple.__new__(Recall, found)
        return self._recall(x)

    @eager
    def _recall(self, x: Any) -> Recall:
        storage = self._storage
        rows, shape = storage.space.rows(x)
        rows = rows.detach().double() if self._dtype is torch.float64 else rows.detach()
        with self._lock:
            if storage.total and rows.shape[0]:
                position, rested = storage.descend(rows)
            else:
                storage.space.check(rows)
                position, rested = rows.clone(), torch.zeros_like(rows[:, 0], dtype=torch.bool)
        position = position.to(self.result_type(rows))
        return Recall(position.view(*shape, self.dim), rested.view(shape))

    def landscape(self, seeds: int | None = None) -> Landscape:
        """The minima and the saddles between them, valid until the foam next changes.

        With a limit on the `seeds`, it is a rough one that serves to count large basins.
        """
        with self._lock:
            if seeds is not None:
                return Landscape(self._storage, self._clock.noise, seeds)
            if self._landscape is None:
                self._landscape = Landscape(self._storage, self._clock.noise)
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
        rows, shape = self.space.rows(x)
        with self._lock:
            return self.landscape().classify(rows.detach(), significance, count).view(shape)

    def name_basins(
        self, x: Any, names: Sequence[Any], significance: float = 0.0, *, count: int | None = None
    ) -> list[Any]:
        """A name for each attractor: the commonest among the rows `x` in its basin, or None.

        >>> from torchfoam import PointFoam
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
        n = as_int(n, "n", 0, 2**30 // self.dim)
        with self._lock:
            if self._storage.total:
                return self.space.wrap(self._storage.draw(n, generator)).to(self.dtype)
        if n:
            raise ValueError("cannot sample from an empty foam; learn some rows first")
        return torch.empty(0, self.dim, dtype=self.dtype, device=self.device)

    # Saving

    def options(self) -> dict[str, Any]:
        """The arguments that make an empty foam like this one."""
        return {
            "dim": self.dim,
            "bandwidth": list(self.space.widths),
            "forgetting": self.forgetting,
            "periodic": self.periodic or None,
            "dtype": self._dtype,
        }

    def pack(self) -> dict[str, Any]:
        """All that `unpack_foam` needs, as tensors and plain values."""
        return {"kind": self.kind, "options": self.options(), "state": dict(self.state_dict())}

    def save(self, path: archive.PathLike) -> None:
        """Write a file for `torchfoam.load`. If that fails, an older file is left whole."""
        archive.write(path, "Foam", self.pack())

    def extra_repr(self) -> str:
        options = self.options()
        if len(set(options["bandwidth"])) == 1:
            options["bandwidth"] = options["bandwidth"][0]
        return ", ".join(f"{key}={value}" for key, value in options.items() if value)


def _flat(rows: Tensor) -> Tensor:
    """Zero for each row, on the autograd graph so that an empty foam can be trained through."""
    return (rows[:, :0] ** 2).sum(1)

"""The model: a potential that each row dents and that slowly heals, over either storage."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import Distribution

from .. import archive
from ..checks import as_int
from ..draws import evenly
from ..kernels import backend, eager, refuse_capture, tracing
from ..kernels.fields import FEW_DIMENSIONS, FLOOR
from ..landscape import Attractors, Landscape
from ..storage import Batch, Box, Storage
from ..tensors import per_row
from .clock import LARGEST_GAIN, LARGEST_MASS, Clock, Weighed, exposure, row_weights
from .distribution import FoamDistribution
from .module import AUTOMATIC, FoamModule
from .novelty import Calibration
from .single import Recall, take
from .witnesses import turn_between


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
        if plain and not gap and count == 1 and take(self, x, dt):
            return self
        return self._learn(x, dt, weight, gap, count)

    @eager
    def _learn(self, x: Any, dt: Any, weight: Any, gap: Any, count: Any) -> Self:
        space = self.space
        rows, shape = space.rows(x)
        rows = rows.detach()
        dt = per_row(dt, "dt", shape, space.device)
        gap = per_row(gap, "gap", shape, space.device)
        weight = per_row(1.0 if weight is None else weight, "weight", shape, space.device)
        count = per_row(count, "count", shape, space.device)
        if not rows.shape[0]:
            return self
        if not (count if isinstance(count, float) else count.all()):
            raise ValueError("count must be positive; give a row weight 0 to leave it out")
        box = backend(rows).extent(rows)
        space.check(rows, box)
        self._learn_checked(rows, box, row_weights(rows, self.forgetting, dt, gap, weight, count))
        return self

    @eager
    def learn_if(self, rows: Tensor, suits: Callable[[Box], bool]) -> bool:
        """Learn `(n, dim)` rows if all are usable and `suits` the box around them; say whether.

        This waits for a device once, where a look at the rows and then `learn` would wait twice.
        """
        box = backend(rows).extent(rows)
        if not (self.space.holds(box[0] + box[1]) and suits(box)):
            return False
        self._learn_checked(rows, box, row_weights(rows, self.forgetting, 1.0, 0.0, 1.0, 1.0))
        return True

    def _learn_checked(self, rows: Tensor, box: Box, weighed: Weighed) -> None:
        weight, lightest, span = weighed
        k = self.forgetting
        with self._lock:
            storage = self._writable()
            if span.mass and (beyond := storage.outside(rows, box)) is not None:
                span = span._replace(outside=float((beyond.double() * weight).sum()) / span.mass)
            decay = math.exp(-k * span.time)
            clock = self._clock.after(span, decay)
            gain = self._decay(decay, clock.mass, box if span.mass else None)
            stored = weight if gain == 1 else weight * gain
            batch = Batch(rows, stored, span.mass * gain, box, lightest * gain)
            if clock.mass and (bright := storage.without_faint(batch)):
                turnover = self._clock.turnover(k), clock.turnover(k)
                self._add(bright, *turnover)
                if turn := turn_between(*turnover, self._slots):
                    self._witnesses.take(rows, weight, lightest, span.mass, k * clock.time, turn)
            self._commit(clock, rows.dtype is torch.float64)

    def _add(self, batch: Batch, before: float, after: float) -> None:
        """Into the storage, while the turnover rises from `before` to `after`."""
        self._storage.add(batch)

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
        if not remembered:
            self._witnesses.clear()
            self._calibration = None
        return 1.0

    def merge(self, other: "Foam") -> Self:
        """Add another foam's memory as it stands, as for shards of one data set.

        Mass and time add up, and neither memory ages. The foams must be of one class, with the
        same periodic axes and bounds, and the same bandwidth unless this one chooses its own.
        """
        if not isinstance(other, Foam) or other.kind != self.kind:
            raise TypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        first, second = sorted([self._lock, other._lock], key=id)  # one order for all threads
        with first, second:
            storage = self._writable()
            source, theirs, ours = other._current(), other._clock, self._clock
            automatic = self._bandwidth_source == AUTOMATIC
            self._require(source.settings_list(), "cannot merge a foam", skip_bandwidth=automatic)
            clock = ours.after(theirs, 1.0)
            gain = self._decay(1.0, clock.mass)
            if source.total and theirs.mass > source.least_weight * clock.mass:
                storage.merge(source, gain * theirs.mass / source.total)
            if clock.mass:
                age = self.forgetting * clock.time
                shifts = age - self.forgetting * ours.time, age - other.forgetting * theirs.time
                self._witnesses.merge(other._witnesses, shifts, self._slot(clock))
            self._calibration = None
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
            self._writable().scale(0.0)
            self._witnesses.clear()
            self._calibration = None
            self._commit(Clock(self._clock.time))
        return self

    # Reading

    def _read(
        self, x: Any, read: Callable[[Any, Tensor], Tensor], empty: float, *width: int
    ) -> Tensor:
        """`read(storage, rows)`, or `empty` if nothing is learned, in the shape of `x`."""
        rows, shape = self.space.rows(x)
        dtype = self.result_type(rows)
        rows = rows.double() if dtype is torch.float64 else rows
        refuse_capture(rows)
        with nullcontext() if tracing() else self._lock:
            if self._storage.total and rows.shape[0]:
                result = read(self._storage, rows)
            else:  # on the autograd graph, so that an empty foam can be trained through
                zero = (rows[:, :0] ** 2).sum(1) + sum(0 * each.sum() for each in self.parameters())
                result = (zero[:, None].expand_as(rows) if width else zero) + empty
        return result.to(dtype).reshape((*shape, *width))

    def _cue(self, x: Any, known: Any) -> tuple[Tensor, Tensor, tuple[int, ...]]:
        """Rows with 0 in their unknown cells, the mask of the known ones, and the leading shape."""
        raise TypeError(f"known= needs a PointFoam; a {self.kind} keeps no dents to compare with")

    def potential(self, x: Any) -> Tensor:
        """V, of shape `(...)`, and 0 on an empty foam. Twice differentiable in `x`.

        `V(x) = −Σᵢ wᵢ N(x; xᵢ, bandwidth²) / Σᵢ wᵢ`, over the rows learned.

        >>> from torchfoam import PointFoam
        >>> round(float(PointFoam(1, 1.0).learn([0.0]).potential(0.0)), 4)
        -0.3989
        """
        return self._read(x, lambda storage, rows: storage.potential(rows), 0.0)

    def forward(self, x: Any) -> Tensor:
        """The potential. Calling a foam never makes it learn; `FoamLayer` does both."""
        return self.potential(x)

    def log_density(self, x: Any, *, known: Any = None) -> Tensor:
        """`log(−V)`, of shape `(...)` and finite everywhere. Twice differentiable in `x`.

        It is exact on a `PointFoam`. A `GridFoam` cuts each dent off at about 5 bandwidths, and
        beyond them gives a floor of 1e-15 times the peak of one dent, as does an empty foam.

        Args:
            known: On a `PointFoam`, a boolean mask that broadcasts to `x`. The result is then the
                marginal over the known cells, and the others may be NaN.

        >>> from torchfoam import PointFoam
        >>> foam = PointFoam(2, 1.0).learn([[0.0, 5.0]])
        >>> round(float(foam.log_density([0.0, math.nan], known=[True, False])), 3)
        -0.919
        """
        floor = self.space.log_peak + math.log(FLOOR)
        if known is None:
            return self._read(x, lambda storage, rows: storage.log_density(rows), floor)
        cue, mask, shape = self._cue(x, known)
        return self._read(cue, lambda storage, rows: storage.log_density(rows, mask), floor).view(
            shape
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
        with self._lock, torch.no_grad():
            if not (self._storage.total and len(rows)):
                return self.log_density(rows).double().view(shape)
            return (self._storage.log_height(rows.detach().double()) + self.space.log_peak).view(
                shape
            )

    @eager
    def novelty(self, x: Any, *, learned: bool = False) -> Tensor:
        """The share of fresh rows from the learned source that would be more familiar than `x`.

        It has shape `(...)` and lies in [0, 1], so `novelty(x) > 0.99` flags 1% of ordinary rows.
        It goes on rising with distance, is 1 on an empty foam, and has no gradient. Beyond 8
        columns it ranks rows by their neighbourhood, which tells more than `familiarity` does.

        Args:
            learned: The rows have just been learned, with weight 1; judge each as if it had not.

        >>> from torchfoam import PointFoam
        >>> rows = torch.randn(3000, 2, generator=torch.Generator().manual_seed(0))
        >>> foam = PointFoam(2).learn(rows[:2000])
        >>> round(float((foam.novelty(rows[2000:]) > 0.9).float().mean()), 1)
        0.1
        >>> bool(foam.novelty([9.0, 9.0]) > 0.999)
        True
        """
        with torch.no_grad():
            return self._read(x, partial(self._novelty, learned), 1.0)

    def _novelty(self, learned: bool, storage: Storage, rows: Tensor) -> Tensor:
        turnover, noise = self._clock.turnover(self.forgetting), self._clock.noise
        if not (self._calibration and self._calibration.serves(storage, turnover, len(rows))):
            witnesses = self._witnesses.present(turnover)
            self._calibration = Calibration(storage, witnesses, turnover, noise)
        usable = storage.space.usable(rows)
        tame = rows.double().where(usable[:, None], 0)
        share = exposure(self.forgetting, 1.0) / self._clock.mass
        own = torch.full_like(tame[:, 0], share) if learned else None
        found = self._calibration.novelty(storage, tame, own, turnover, noise)
        return found.where(usable, torch.where(rows.isnan().any(1), math.nan, 1.0))

    def force(self, x: Any) -> Tensor:
        """`−∇V`, of shape `(..., dim)`. It needs no autograd, so it works in inference mode."""
        return self._read(x, lambda storage, rows: storage.force(rows), 0.0, self.dim)

    def recall(self, x: Any, *, known: Any = None) -> Recall:
        """Roll a particle downhill from each row until it rests in a minimum.

        Particles on flat ground or on a ridge get there too. On an empty foam they stay put, and
        have not converged. The result has no gradient: see `flow` and `FoamLayer`.

        Args:
            known: On a `PointFoam`, a boolean mask that broadcasts to `x`. The known cells stay as
                they are, and the others, which may be NaN, go to their most likely values.

        >>> from torchfoam import PointFoam
        >>> foam = PointFoam(3, 0.5).learn([[1.0, 2.0, 3.0], [7.0, 8.0, 9.0]])
        >>> foam.recall([6.5, math.nan, math.nan], known=[True, False, False]).position.tolist()
        [6.5, 8.0, 9.0]
        """
        if known is not None:
            return self._complete(x, known)
        return take(self, x, None) or self.recall_usable(x, checked=False)

    @eager
    def recall_usable(self, x: Any, checked: bool = True) -> Recall:
        """`recall` of rows that are already `checked` to be finite, with no wait for a device."""
        rows, shape = self.space.rows(x)
        rows = rows.detach().double() if self._dtype is torch.float64 else rows.detach()
        refuse_capture(rows)
        with self._lock:
            storage = self._storage
            if storage.total and rows.shape[0]:
                position, rested = storage.descend(rows, checked)
            else:
                if not checked:
                    storage.space.check(rows)
                position, rested = rows.clone(), torch.zeros_like(rows[:, 0], dtype=torch.bool)
        position = position.to(self.result_type(rows))
        return Recall(position.view(*shape, self.dim), rested.view(shape))

    @eager
    def _complete(self, x: Any, known: Any) -> Recall:
        cue, mask, shape = self._cue(x, known)
        cue = cue.detach().double() if self._dtype is torch.float64 else cue.detach()
        self.space.check(cue)
        with self._lock:
            storage: Any = self._storage
            if storage.total and len(cue):
                position, rested = storage.sums().complete(cue, mask)
            else:
                position, rested = self.space.rows(x)[0].detach().clone(), mask[:, 0] & False
        return Recall(position.to(self.result_type(cue)).view(*shape, self.dim), rested.view(shape))

    def expect(self, x: Any, *, known: Any) -> Tensor:
        """`x` with each unknown cell replaced by its mean, given the known cells.

        That is `Σᵢ pᵢ xᵢ`, where `pᵢ` is dent i's share of the marginal density at the known cells.
        With labels or next values as columns, it classifies and forecasts. It is differentiable,
        needs a `PointFoam`, and gives 0 for the unknown cells until something is learned.

        Beyond 16 columns an automatic bandwidth keeps rows apart. If no dent then lies within 2.8
        bandwidths of the known cells, the nearest 16 are widened until one does, and blended.

        Args:
            known: A boolean mask that broadcasts to `x`. The other cells may be NaN.

        >>> from torchfoam import PointFoam
        >>> foam = PointFoam(2, 1.0).learn([[0.0, 10.0], [2.0, 20.0]])
        >>> foam.expect([1.0, math.nan], known=[True, False]).tolist()
        [1.0, 15.0]
        """
        cue, mask, shape = self._cue(x, known)
        mean = self._read(cue, partial(self._mean, mask), 0.0, self.dim)
        return torch.where(mask, cue.to(mean.dtype), mean).view(*shape, self.dim)

    def _mean(self, known: Tensor, storage: Any, rows: Tensor) -> Tensor:
        sums, sharp = storage.sums(), self._bandwidth_source == AUTOMATIC
        blends = sharp and self.dim > FEW_DIMENSIONS and not storage.space.periodic
        return sums.blended_mean(rows, known) if blends else sums.mean(rows, known)

    def distribution(self) -> Distribution:
        """The density as a `Distribution` over rows, with `log_prob` and `sample`.

        >>> from torchfoam import PointFoam
        >>> law = PointFoam(2, 1.0).learn([[0.0, 0.0]]).distribution()
        >>> tuple(law.log_prob(law.sample((4, 3))).shape)
        (4, 3)
        """
        return FoamDistribution(self)

    def landscape(self, seeds: int | None = None) -> Landscape:
        """The minima and the saddles between them, valid until the foam next changes.

        With a limit on the `seeds`, it is a rough one that serves to count large basins.
        """
        with self._lock:
            self._current()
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
            if self._current().total:
                return self.space.wrap(self._storage.draw(n, generator)).to(self.dtype)
        if n:
            raise ValueError("cannot sample from an empty foam; learn some rows first")
        return torch.empty(0, self.dim, dtype=self.dtype, device=self.device)

    def remembered(self, n: int) -> Tensor:
        """At most `n` float64 rows, as they were learned: a fair sample of the memory."""
        with self._lock:
            if not self._current().total:
                return self.space.frame[:0].clone()
            rows, _, weight = self._witnesses.present(self._clock.turnover(self.forgetting))
        count = min(as_int(n, "n", 1), round(float(weight.sum() ** 2 / (weight @ weight))))
        return rows[evenly(weight, count).unique()]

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
        state = {key: each for key, each in self.state_dict().items() if key in self._buffers}
        return {"kind": self.kind, "options": self.options(), "state": state}

    def save(self, path: archive.PathLike) -> None:
        """Write a file for `torchfoam.load`. If that fails, an older file is left whole."""
        archive.write(path, "Foam", self.pack())

    def extra_repr(self) -> str:
        options = self.options()
        if options["bandwidth"] and len(set(options["bandwidth"])) == 1:
            options["bandwidth"] = options["bandwidth"][0]
        return ", ".join(f"{key}={value}" for key, value in options.items() if value)

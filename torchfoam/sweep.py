"""A bandwidth from the data alone, whatever the units and offsets of its columns.

The bandwidth is swept from the size of the data downwards, and the significant attractors are
counted at each value. The largest count that lasts wins, and the middle of its range is taken.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .foam import Foam, GridFoam, Periodic, PointFoam
from .kernels import backend
from .landscape import Landscape
from .scale import columns

_LASTING = 3  # steps
_SEEDS = 400


def significance_for(dim: int) -> float:
    """The significance at which patterns are counted; lasting over several steps does the rest.

    There is more than one pattern only if some step shows that at 1.7 times this. One dimension
    needs more, as it has few minima to correct for and many steps at which to be lucky.
    """
    return 1.5 if dim == 1 else 1.0


class Sample(NamedTuple):
    """Distinct rows of a table, few enough to sweep."""

    rows: np.ndarray
    weight: np.ndarray
    observations: np.ndarray  #: the independent ones behind each row
    part: float  #: of the table's rows
    unit: float  #: the weight of one observation; infinite if weights are not counts

    @classmethod
    def of(cls, x: Tensor, weight: Tensor | None = None) -> "Sample":
        size = 20_000 if x.shape[1] <= 3 else 3_000 if x.shape[1] <= 16 else 1_500
        index = np.arange(min(size, len(x)))
        if len(x) > size:
            index = np.random.default_rng(0).choice(len(x), size, replace=False, shuffle=False)
        rows, which = np.unique(x[index].double().cpu().numpy(), axis=0, return_inverse=True)
        weights = np.bincount(which, None if weight is None else weight[index].cpu().numpy()) * 1.0
        # Where every row comes many times, they are copies, and only the excess is evidence. Rows
        # of rounded numbers also coincide by chance, so there the rarest rows tell.
        levels = (np.diff(np.sort(rows, 0), axis=0) != 0).sum(0) < 3
        rounded = (levels | (columns.resolution(rows, weights) > 0)).all()
        counts = weights if (whole := (weights == weights.round()).all()) else np.bincount(which)
        copies = float(np.quantile(counts, 0.1 if rounded else 0.5)) if len(rows) > 20 else 1.0
        observations = np.maximum(counts / copies, 1)
        return cls(rows, weights, observations, len(index) / len(x), copies if whole else math.inf)

    def learned(self, foam: Foam) -> Foam:
        return foam.learn(self.rows, weight=self.weight, count=self.observations)

    def landscape(self, width: np.ndarray, periodic: Periodic) -> Landscape:
        """The rough landscape of these rows at one bandwidth."""
        return self.learned(foam_for(self.rows, width, periodic)).landscape(_SEEDS)


class _Trial(NamedTuple):
    width: np.ndarray
    patterns: int
    minima: int
    certain: int

    @property
    def clean(self) -> bool:
        """Whether the count can be trusted: among very many minima, some look real by chance."""
        return self.minima <= 3 * self.patterns + 3 or self.certain == self.patterns > 1


def foam_for(x: Any, bandwidth: Any, periodic: Periodic | None = None, **options: Any) -> Foam:
    """An empty foam of whichever storage will be quicker for the rows `x`."""
    x, dim = torch.as_tensor(x), x.shape[1]
    options = {"periodic": periodic, "device": x.device} | options
    if dim <= 3:
        low, high = np.array(backend(x).extent(x)) / np.asarray(bandwidth)
        cells = math.prod(((high - low) * 2 + 32).tolist())
        if max(-low.min(), high.max()) < 1e12 and cells < min(2**23, 20_000 + 200 * len(x)):
            return GridFoam(dim, bandwidth, **options)
    return PointFoam(dim, bandwidth, capacity=4096, **options)


def choose_bandwidth(
    sample: Sample, periodic: Periodic | None = None, patterns: int | None = None, lean: float = 0.5
) -> np.ndarray:
    """One bandwidth per column; if `patterns` is given, one that shows at least that many.

    `lean` says where in the winning range to take it, from 0 at the coarse end to 1 at the fine.
    """
    periodic = periodic or {}
    flat = columns.unwrapped(sample.rows, periodic)
    keep = columns.ordinary(flat)
    keep = keep if keep.any() else ~keep
    rows, weight, observations = (each[keep] for each in sample[:3])
    flat, sample = flat[keep], sample._replace(rows=rows, weight=weight, observations=observations)
    unit = columns.spread(flat, sample.weight)
    varies = unit > 0
    least = np.where(varies, 0.6 * columns.resolution(flat, sample.weight), 1.0)
    most = np.where(varies, np.inf, 1.0)
    for axis, (low, high) in periodic.items():
        most[axis] = min(most[axis], (high - low) / 4)

    def best(unit: np.ndarray) -> _Trial:
        places = (flat - np.median(flat, 0))[:, varies] / unit[varies]
        radius = np.quantile(np.linalg.norm(places, axis=1), 0.95) or 1.0
        return _pick(_sweep(sample, radius * unit, (least, most), periodic), patterns, lean)

    first = best(unit)
    if first.patterns < 2 or varies.sum() < 2:
        return first.width
    # Now that groups are known, try again with each column scaled by its spread within them.
    landscape = sample.landscape(first.width, periodic)
    kept, owner = landscape.cut(significance_for(len(unit)), None)
    some = torch.from_numpy(sample.rows[:: 1 + len(sample.rows) // 1000].copy())
    labels = owner[landscape.minimum_of(some)]
    if (labels < 0).all():
        return first.width
    offset = landscape.space.offset(landscape.minima[kept[labels]], some)[labels >= 0]
    within = offset.abs().quantile(0.7, 0).numpy()
    low, high = np.quantile(within[varies], [0.05, 0.95])
    if within[varies].min() < 0.01 or high < 1.3 * low:
        return first.width
    second = best(within * first.width)
    return second.width if second.patterns >= first.patterns else first.width


def _sweep(sample: Sample, width: np.ndarray, limits: Any, periodic: Periodic) -> list[_Trial]:
    """Try ever smaller bandwidths, until nearly all the minima are noise."""
    rows, dim = sample.rows.shape
    step = 2 ** (-1 / 4 if dim <= 3 else -1 / 6 if dim <= 16 else -1 / 8)
    limit = max(5, min(sample.observations.sum() / 5, _SEEDS / 2 if dim > 3 else math.inf))
    trials: list[_Trial] = []
    for number in range(round(-11 / math.log2(step))):
        tried = np.clip(width * step**number, *limits)
        if trials and (tried == trials[-1].width).all():
            continue
        landscape = sample.landscape(tried, periodic)
        # A minimum as shallow as a lone row says nothing about the bandwidth being too small.
        minima = int((landscape.log_height.exp() > 1.5 * landscape.noise).sum())
        if trials and len(landscape.minima) > limit:
            break
        count, certain = (landscape.significant(k * significance_for(dim)).sum() for k in (1, 1.7))
        trials.append(_Trial(tried, max(int(count), 1), minima, int(certain)))
        if _swamped(trials, rows):
            break
    return trials


def _swamped(trials: list[_Trial], rows: int) -> bool:
    """Whether noise has taken over: its minima are many, or have long outnumbered the patterns."""
    last = trials[-1]
    if last.minima > max(40, min(rows / 12, 700), 3 * last.patterns):
        return True
    long = sum(trial.minima > 5 * trial.patterns + 10 for trial in trials if trial.certain) > 5
    return long and last.minima > 10 * last.patterns + 40 and last.patterns <= trials[-4].patterns


def _pick(trials: list[_Trial], patterns: int | None, lean: float) -> _Trial:
    if patterns and not any(trial.patterns >= patterns for trial in trials):
        return next((trial for trial in trials if trial.minima >= patterns), trials[-1])
    clean = [trial for trial in trials if trial.clean] or trials[:1]
    if patterns:
        enough = [trial for trial in trials if trial.patterns >= patterns]
        clean = [trial for trial in enough if trial.patterns == min(t.patterns for t in enough)]
    elif not any(trial.certain > 1 for trial in trials):
        lone = [trial for trial in clean if trial.patterns == 1] or trials[:1]
        return lone[2 * len(lone) // 3]
    counts = [trial.patterns for trial in clean]
    winner = max(counts, key=lambda count: (count > 1, min(counts.count(count), _LASTING), count))
    lasting = [trial for trial in clean if trial.patterns == winner]
    return lasting[int(lean * len(lasting))]

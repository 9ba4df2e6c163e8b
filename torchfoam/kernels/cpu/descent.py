"""Particles rolling on either kind of field, a small group at a time."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import fields as f
from .. import reference, screen
from ..fields import Dents, Lattice
from . import dents, screened, stencil
from .dents import GROUP
from .lattice import views
from .launch import each_row, implements, inline, kernel, reordering
from .simd import hold, on_stack, pointer
from .stencil import BLOCK, wrapped

_AT_ONCE = 1024  # particles with shortlists
_LEAD = 3.0  # in logs, beyond the margin
_ROUNDS = 50  # of new shortlists, before a particle takes all the dents


class Spline(NamedTuple):
    """A lattice as the loops take it. Dents come as `dents.Packed`."""

    values: Any
    gain: float


class Listed(NamedTuple):
    """Dents, with a shortlist for each particle. A list shrinks as its dents cease to count."""

    table: Any
    lists: Any
    lengths: Any
    negligible: float
    widest: float


def _is_spline(field: Any) -> bool:
    """Asked of a Numba type, while compiling."""
    return field.instance_class is Spline


def _workspace(field: Any, dim: Any) -> Any:
    """The scratch arrays that `_evaluate` needs."""


@implements(_workspace)
def _workspace_for(field: Any, dim: Any) -> Any:
    if _is_spline(field):
        return lambda field, dim: None
    if field.instance_class is Listed:
        return lambda field, dim: np.empty((2, max(dim, f.SHORTLIST)))
    return lambda field, dim: dents.workspace(field.runs, dim)


@reordering
def _sum_listed(field: Any, frame: Any, particle: int, x: Any, score: Any, work: Any) -> float:
    """The log height, up to a constant, and the score."""
    table, listed, dim = field.table, field.lists[particle], len(x)
    if not field.lengths[particle]:
        return -math.inf
    scale, terms = work[0, :dim], work[1]
    for axis in range(dim):
        scale[axis] = 1 / frame[f.BANDWIDTH, axis]
        score[axis] = 0.0
    top, mass, kept = -math.inf, 0.0, 0
    for at in range(field.lengths[particle]):
        terms[at] = screened.term(table, listed[at], x, scale, dim, field.widest)[0]
        top = max(top, terms[at])
    for at in range(field.lengths[particle]):
        if terms[at] >= top - field.negligible - f.MARGIN:
            dent = listed[kept] = listed[at]
            weight = math.exp(terms[at] - top)
            variance = 1 + min(table[dent, dim + 1], field.widest)
            screened.pull(score, table[dent], x, weight / variance)
            mass += weight
            kept += 1
    field.lengths[particle] = max(kept, 1)
    for axis in range(dim):
        score[axis] *= scale[axis] * (1 / mass)
    return top + math.log(mass)


def _evaluate(*arguments: Any) -> Any:
    """The log height and the score at the active rows of the group that begins at `start`."""


@implements(_evaluate)
def _evaluate_on(
    field: Any, frame: Any, start: Any, x: Any, active: Any, log_height: Any, score: Any, work: Any
) -> Any:
    def on_dents(
        field: Any,
        frame: Any,
        start: Any,
        x: Any,
        active: Any,
        log_height: Any,
        score: Any,
        work: Any,
    ) -> None:
        dents.sum_tiles(field, frame, x, active, log_height, score, np.bool_(True), work)

    def on_lattice(
        field: Any,
        frame: Any,
        start: Any,
        x: Any,
        active: Any,
        log_height: Any,
        score: Any,
        work: Any,
    ) -> None:
        values, gain = field
        data, axes, strides, dim = pointer(values), pointer(frame), values.strides, values.ndim
        places, factors = on_stack((*strides, 0), BLOCK), on_stack(strides, 1)
        out = pointer(score)
        for a in range(dim):
            factors[a] = axes[f.SCALE * dim + a] * axes[f.BANDWIDTH * dim + a]
        stencil.locate(pointer(x), 0, len(x), axes, values.shape, 4, 0, places)
        for row in range(len(x)):
            if not active[row]:
                continue
            value = 0.0
            if stencil.corner(places, dim, row) >= 0:
                value = stencil.spline_and_slope(
                    data, strides, places, row, factors, out, row * dim
                )
            live = value * gain > f.FLOOR
            pointer(log_height)[row] = math.log(value * gain) if live else -math.inf
            for a in range(dim):
                out[row * dim + a] = out[row * dim + a] * (1 / value) if live else 0.0

    def on_lists(
        field: Any,
        frame: Any,
        start: Any,
        x: Any,
        active: Any,
        log_height: Any,
        score: Any,
        work: Any,
    ) -> None:
        for row in range(len(x)):
            if active[row]:
                log_height[row] = _sum_listed(field, frame, start + row, x[row], score[row], work)

    if field.instance_class is Listed:
        return on_lists
    return on_lattice if _is_spline(field) else on_dents


@kernel
def _evaluate_rows(
    field: Any, frame: Any, x: Any, log_height: Any, score: Any, first: int, last: int
) -> None:
    work, active = _workspace(field, x.shape[1]), np.ones(GROUP, np.bool_)
    for start in range(first, last, GROUP):
        rows = slice(start, min(start + GROUP, last))
        _evaluate(field, frame, start, x[rows], active, log_height[rows], score[rows], work)


def _limits(field: Any, x: Any) -> Any:
    """The dimension, as a constant where the field's type tells it, and the longest step."""


@implements(_limits)
def _limits_of(field: Any, x: Any) -> Any:
    if _is_spline(field):
        return lambda field, x: (field.values.ndim, f.LATTICE_REACH)
    return lambda field, x: (x.shape[1], math.inf)


@inline
def _wrap(x: Any, at: int, axes: Any, dim: int) -> None:
    for a in range(dim):
        x[at + a] = wrapped(x[at + a], axes[f.LOW * dim + a], axes[f.PERIOD * dim + a])


@reordering
def _secant(step: Any, score: Any, new_score: Any, at: int, dim: int) -> tuple[float, float]:
    """A step's squared length, and how much the score fell along it."""
    length, bend = 0.0, 0.0
    for a in range(dim):
        length += step[at + a] * step[at + a]
        bend += step[at + a] * (score[at + a] - new_score[at + a])
    return length, bend


@reordering
def _sizes(score: Any, at: int, here: Any, row: int, axes: Any, dim: int) -> tuple[float, float]:
    """The lengths of the score and of the position, in bandwidths."""
    speed, far = 0.0, 0.0
    for a in range(dim):
        speed += score[at + a] * score[at + a]
        far += (here[row + a] / axes[f.BANDWIDTH * dim + a]) ** 2
    return math.sqrt(speed), math.sqrt(far)


@kernel
def _descend(field: Any, frame: Any, x: Any, free: Any, rested: Any, first: int, last: int) -> None:
    dim, reach = _limits(field, x)
    axes = pointer(frame)
    work = _workspace(field, dim)
    size = max(1, min(GROUP, last - first))
    vectors, numbers = np.zeros((5, size, dim)), np.empty((3, size))
    flags = np.empty((2, size), np.bool_)
    trials, new_scores, new_log_height = vectors[0], vectors[1], numbers[0]
    active, due, log_height, rate = flags[0], flags[1], pointer(numbers[1]), pointer(numbers[2])
    here, trial, new_score = pointer(x), pointer(trials), pointer(new_scores)
    score, step, nudge = pointer(vectors[2]), pointer(vectors[3]), pointer(vectors[4])
    wraps = False
    for a in range(dim):
        wraps |= axes[f.PERIOD * dim + a] > 0
        nudge[a] = f.NUDGE * (2 * (f.SCRAMBLE * math.sqrt(a + 0.5) % 1) - 1)
    for start in range(first, last, GROUP):
        moving = min(GROUP, last - start)
        for p in range(size):
            active[p], due[p], log_height[p] = p < moving, True, -math.inf
        for p in range(moving):
            usable = True
            for a in range(dim):
                value = trial[p * dim + a] = here[(start + p) * dim + a]
                usable &= abs(value) <= f.FARTHEST * axes[f.BANDWIDTH * dim + a]
            if wraps:
                _wrap(trial, p * dim, axes, dim)
            active[p] = usable
            moving -= not usable
        for count in range(f.MAX_STEPS):
            if not moving:
                break
            _evaluate(field, frame, start, trials, active, new_log_height, new_scores, work)
            for p in range(size):
                if not active[p]:
                    continue
                at, row = p * dim, (start + p) * dim
                if free is not None:
                    for a in range(dim):
                        new_score[at + a] *= free[start + p, a]
                if count == 0 and not new_log_height[p] > -math.inf:
                    active[p], moving = False, moving - 1
                    continue
                if new_log_height[p] >= log_height[p] - f.LEEWAY * (1 + abs(log_height[p])):
                    length, bend = _secant(step, score, new_score, at, dim)
                    for a in range(dim):
                        here[row + a] = trial[at + a]
                    for a in range(dim):
                        score[at + a] = new_score[at + a]
                    secant = max(length / bend, 1.0) if bend > 0 else math.inf
                    log_height[p], rate[p] = new_log_height[p], secant if count else 1.0
                else:
                    rate[p] *= f.RETREAT
                speed, far = _sizes(score, at, here, row, axes, dim)
                limit = f.AT_REST + f.RESOLUTION * far
                if speed < limit and not due[p]:
                    active[p], moving, rested[start + p] = False, moving - 1, True
                    continue
                longest = min(max(speed * f.STRIDE, speed * f.NEARLY - f.APPROACH, f.TRUST), reach)
                rate[p] = min(rate[p], longest / max(speed, f.TINY))
                nudged = due[p] and speed < f.SLOW + limit
                due[p] = (due[p] and not nudged) or speed > f.FAST + limit
                if nudged:
                    log_height[p] = -math.inf
                for a in range(dim):
                    step[at + a] = rate[p] * score[at + a] + nudged * nudge[a]
                    if free is not None:
                        step[at + a] *= free[start + p, a]
                for a in range(dim):
                    trial[at + a] = here[row + a] + step[at + a] * axes[f.BANDWIDTH * dim + a]
                if wraps:
                    _wrap(trial, at, axes, dim)
    hold((vectors, numbers, frame))


def prepare(field: Lattice | Dents) -> tuple[Any, Any, float]:
    """The field and its frame as the loops take them, and the nanoseconds of one read."""
    if isinstance(field, Dents):
        return dents.arrange(field), field.frame.numpy(), dents.cost(field)
    values, frame, _, _ = views(field)
    return Spline(values, field.gain), frame, 10 + 4**values.ndim


def log_height_and_score(field: Lattice | Dents, x: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(field, Dents):
        return reference.log_height_and_score(field, x, log_sum=dents.log_sum)
    rows, (arrays, frame, cost) = x.numpy(), prepare(field)
    log_height, score = np.empty(len(rows)), np.empty_like(rows)
    each_row(_evaluate_rows, len(rows), cost, arrays, frame, rows, log_height, score)
    return torch.from_numpy(log_height), torch.from_numpy(score)


def descend(field: Lattice | Dents, x: Tensor, free: Tensor | None = None) -> tuple[Tensor, Tensor]:
    rows, rested = x.numpy().astype(np.float64), np.zeros(len(x), bool)
    mask = None if free is None else free.numpy()
    if isinstance(field, Dents) and screen.suits(field):
        for start in range(0, len(rows), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            _descend_screened(
                field, rows[part], _some(mask, part), rested[part], f.negligible(field, x)
            )
    else:
        _descend_all(field, rows, mask, rested)
    rows = rows if x.dtype is torch.float64 else rows.astype(np.float32)
    return torch.from_numpy(rows), torch.from_numpy(rested)


def _some(free: Any, which: Any) -> Any:
    return None if free is None else free[which]


def _descend_all(field: Lattice | Dents, rows: Any, free: Any, rested: Any) -> None:
    arrays, frame, cost = prepare(field)
    each_row(_descend, len(rows), 20 * cost, arrays, frame, rows, free, rested)


def _found_alone(field: Dents, negligible: float) -> Any:
    """Flags for the dents at whose centres no other counts, kept until the table grows."""
    key, known = (len(field.table), negligible), field.screen.alone
    if key not in known:
        known.clear()
    return known.setdefault(key, np.zeros(len(field.table), bool))


def _descend_screened(field: Dents, rows: Any, free: Any, rested: Any, negligible: float) -> None:
    """Descend among shortlists, and draw up new ones until the particles no longer move.

    A particle at which more dents count than a list can hold descends among them all.
    """
    frame, table = field.frame.numpy(), field.table.numpy()
    moving, crowded = np.arange(len(rows)), np.zeros(len(rows), bool)
    leaps, left = free is None, screened.queries(field, torch.from_numpy(rows))
    centred = np.full(len(rows), -1)  # the dent at whose centre each moving particle is
    alone = _found_alone(field, negligible)
    for _ in range(_ROUNDS):
        here = rows if len(moving) == len(rows) else rows[moving]
        window = screen.window(field, left, negligible).double().numpy()
        bounds, lists, lengths = screened.shortlists(field, left, f.SHORTLIST, None, None, window)
        full = lengths == f.SHORTLIST
        usable = left[:, -1].numpy() < screen.FARTHEST**2
        still = (lengths == 1) & usable & (free is None)
        # A dent that far outweighs the rest does so all the way to its centre.
        lead = (lengths > 1) & usable & leaps
        lead[lead] = bounds[lead, 0] - bounds[lead, 1] > window[lead] - negligible + _LEAD
        alone[centred[still & (centred == lists[:, 0])]] = True
        centred = np.where(still | lead, lists[:, 0], -1)
        here[still | lead] = table[centred[still | lead], :-2]
        lengths[full | still | lead] = 0  # which leaves those particles where they are
        done = (still | lead) & alone[centred]
        still |= done
        listed = Listed(table, lists, lengths, negligible, f.widest(len(frame[0])))
        cost = 40 * here.shape[1] * (lengths > 0).mean()
        each_row(_descend, len(here), cost, listed, frame, here, _some(free, moving), still)
        leaps = False
        if here is not rows:
            rows[moving] = here
        rested[moving], crowded[moving] = still, full
        if not len(some := np.flatnonzero(~(done | full))):
            moving = some
            break
        if len(some) < len(here):
            here, left = here[some], left.index_select(0, torch.from_numpy(some))
        after = screened.queries(field, torch.from_numpy(here))
        moved = left.sub_(after)[:, : here.shape[1]].norm(dim=1).numpy()
        # Too small a move for float32 to show lies within the slack that the window allows.
        going = lead[some] | (moved > f.SETTLED)
        moving, centred = moving[some[going]], centred[some[going]]
        if not len(moving):
            break
        left = after if going.all() else torch.from_numpy(after.numpy()[going])
    crowded[moving] = True
    if crowded.any():
        here, still = rows[crowded], np.zeros(crowded.sum(), bool)
        _descend_all(field, here, _some(free, crowded), still)
        rows[crowded], rested[crowded] = here, still

"""Particles rolling on either kind of field, a small group at a time."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import fields as f
from ..fields import Dents, Lattice
from . import dents, stencil
from .dents import GROUP
from .lattice import views
from .launch import each_row, implements, kernel
from .simd import hold, pointer
from .stencil import BLOCK, wrapped


class Spline(NamedTuple):
    """A lattice as the loops take it. Dents come as `dents.Packed`."""

    values: Any
    gain: float


def _is_spline(field: Any) -> bool:
    """Asked of a Numba type, while compiling."""
    return field.instance_class is Spline


def _workspace(field: Any, dim: Any) -> Any:
    """The scratch arrays that `_evaluate` needs."""


@implements(_workspace)
def _workspace_for(field: Any, dim: Any) -> Any:
    if _is_spline(field):
        return lambda field, dim: stencil.workspace(dim + 1)
    return lambda field, dim: dents.workspace(field.boxes, dim)


def _evaluate(*arguments: Any) -> Any:
    """The log height and the score at the active rows of a group."""


@implements(_evaluate)
def _evaluate_on(
    field: Any, frame: Any, x: Any, active: Any, log_height: Any, score: Any, work: Any
) -> Any:
    def on_dents(
        field: Any, frame: Any, x: Any, active: Any, log_height: Any, score: Any, work: Any
    ) -> None:
        dents.sum_tiles(field, frame, x, active, log_height, score, True, work)

    def on_lattice(
        field: Any, frame: Any, x: Any, active: Any, log_height: Any, score: Any, work: Any
    ) -> None:
        values, gain = field
        data, axes, strides, dim = pointer(values), pointer(frame), values.strides, values.ndim
        places, factors, out = pointer(work), pointer(work[dim + 1]), pointer(score)
        for a in range(dim):
            factors[a] = axes[f.SCALE * dim + a] * axes[f.BANDWIDTH * dim + a]
        stencil.locate(pointer(x), 0, len(x), axes, values.shape, 4, 0, places)
        for row in range(len(x)):
            if not active[row]:
                continue
            value = 0.0
            if places[dim * BLOCK + row] >= 0:
                value = stencil.spline_and_slope(
                    data, strides, places, row, factors, out, row * dim
                )
            live = value * gain > f.FLOOR
            pointer(log_height)[row] = math.log(value * gain) if live else -math.inf
            for a in range(dim):
                out[row * dim + a] = out[row * dim + a] * (1 / value) if live else 0.0

    return on_lattice if _is_spline(field) else on_dents


@kernel
def _evaluate_rows(
    field: Any, frame: Any, x: Any, log_height: Any, score: Any, first: int, last: int
) -> None:
    work, active = _workspace(field, x.shape[1]), np.ones(GROUP, np.bool_)
    for start in range(first, last, GROUP):
        rows = slice(start, min(start + GROUP, last))
        _evaluate(field, frame, x[rows], active, log_height[rows], score[rows], work)


def _limits(field: Any, x: Any) -> Any:
    """The dimension, as a constant where the field's type tells it, and the longest step."""


@implements(_limits)
def _limits_of(field: Any, x: Any) -> Any:
    if _is_spline(field):
        return lambda field, x: (field.values.ndim, f.LATTICE_REACH)
    return lambda field, x: (x.shape[1], math.inf)


@kernel
def _descend(field: Any, frame: Any, x: Any, rested: Any, first: int, last: int) -> None:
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
    for a in range(dim):
        nudge[a] = f.NUDGE * math.sin(f.GOLDEN_ANGLE * (a + 1))
    for start in range(first, last, GROUP):
        moving = min(GROUP, last - start)
        for p in range(size):
            active[p], due[p], log_height[p] = p < moving, True, -math.inf
        for i in range(moving * dim):
            a, value = i % dim, here[start * dim + i]
            trial[i] = wrapped(value, axes[f.LOW * dim + a], axes[f.PERIOD * dim + a])
            if not abs(value) <= f.FARTHEST * axes[f.BANDWIDTH * dim + a]:
                active[i // dim], moving = False, moving - active[i // dim]
        for count in range(f.MAX_STEPS):
            if not moving:
                break
            _evaluate(field, frame, trials, active, new_log_height, new_scores, work)
            for p in range(size):
                if not active[p]:
                    continue
                at, row = p * dim, (start + p) * dim
                if count == 0 and not new_log_height[p] > -math.inf:
                    active[p], moving = False, moving - 1
                    continue
                if new_log_height[p] >= log_height[p] - 1e-12 * (1 + abs(log_height[p])):
                    length, bend = 0.0, 0.0
                    for a in range(dim):
                        length += step[at + a] * step[at + a]
                        bend += step[at + a] * (score[at + a] - new_score[at + a])
                        here[row + a], score[at + a] = trial[at + a], new_score[at + a]
                    secant = max(length / bend, 1.0) if bend > 0 else math.inf
                    log_height[p], rate[p] = new_log_height[p], secant if count else 1.0
                else:
                    rate[p] /= 4
                speed, far = 0.0, 0.0
                for a in range(dim):
                    speed += score[at + a] * score[at + a]
                    far = max(far, abs(here[row + a]) / axes[f.BANDWIDTH * dim + a])
                speed, limit = math.sqrt(speed), f.AT_REST + 1e-15 * far
                if speed < limit and not due[p]:
                    active[p], moving, rested[start + p] = False, moving - 1, True
                    continue
                longest = min(max(speed / 3, speed * (1 - 1e-9) - f.APPROACH, f.TRUST), reach)
                rate[p] = min(rate[p], longest / max(speed, 1e-30))
                nudged = due[p] and speed < f.SLOW + limit
                due[p] = (due[p] and not nudged) or speed > f.FAST + limit
                if nudged:
                    log_height[p] = -math.inf
                for a in range(dim):
                    step[at + a] = rate[p] * score[at + a] + nudged * nudge[a]
                    moved = here[row + a] + step[at + a] * axes[f.BANDWIDTH * dim + a]
                    trial[at + a] = wrapped(moved, axes[f.LOW * dim + a], axes[f.PERIOD * dim + a])
    hold((vectors, numbers, frame))


def _prepare(field: Lattice | Dents) -> tuple[Any, Any, float]:
    """The field and its frame as the loops take them, and the nanoseconds of one read."""
    if isinstance(field, Dents):
        return dents.arrange(field), field.frame.numpy(), dents.cost(field)
    values, frame, _, _ = views(field)
    return Spline(values, field.gain), frame, 10 + 4**values.ndim


def log_height_and_score(field: Lattice | Dents, x: Tensor) -> tuple[Tensor, Tensor]:
    rows, (arrays, frame, cost) = x.numpy(), _prepare(field)
    log_height, score = np.empty(len(rows)), np.empty_like(rows)
    each_row(_evaluate_rows, len(rows), cost, arrays, frame, rows, log_height, score)
    return torch.from_numpy(log_height), torch.from_numpy(score)


def descend(field: Lattice | Dents, x: Tensor) -> tuple[Tensor, Tensor]:
    arrays, frame, cost = _prepare(field)
    rows, rested = x.numpy().astype(np.float64), np.zeros(len(x), bool)
    each_row(_descend, len(rows), 20 * cost, arrays, frame, rows, rested)
    rows = rows if x.dtype is torch.float64 else rows.astype(np.float32)
    return torch.from_numpy(rows), torch.from_numpy(rested)

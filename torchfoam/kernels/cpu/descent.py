"""Particles rolling on either kind of field, a small group at a time."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import fields as f
from ..fields import Dents, Lattice
from . import dents, stencil
from .dents import GROUP
from .lanes import hold, pointer
from .lattice import views
from .launch import each_row, implements, kernel
from .stencil import BLOCK, wrapped


def _workspace(field: Any, dim: Any) -> Any:
    """The scratch arrays that `_climb` needs."""


@implements(_workspace)
def _workspace_for(field: Any, dim: Any) -> Any:
    if len(field) == 2:
        return lambda field, dim: stencil.workspace(dim + 1)
    return lambda field, dim: dents.workspace(field[1], dim)


def _climb(*arguments: Any) -> Any:
    """The log height and the score at the active rows of a group."""


@implements(_climb)
def _climb_on(
    field: Any, frame: Any, x: Any, active: Any, level: Any, score: Any, work: Any
) -> Any:
    def on_dents(
        field: Any, frame: Any, x: Any, active: Any, level: Any, score: Any, work: Any
    ) -> None:
        dents.weigh(field, frame, x, active, level, score, True, work)

    def on_lattice(
        field: Any, frame: Any, x: Any, active: Any, level: Any, score: Any, work: Any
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
            pointer(level)[row] = math.log(value * gain) if live else -math.inf
            for a in range(dim):
                out[row * dim + a] = out[row * dim + a] * (1 / value) if live else 0.0

    return on_lattice if len(field) == 2 else on_dents


@kernel
def _climb_rows(
    field: Any, frame: Any, x: Any, level: Any, score: Any, first: int, last: int
) -> None:
    work, active = _workspace(field, x.shape[1]), np.ones(GROUP, np.bool_)
    for start in range(first, last, GROUP):
        rows = slice(start, min(start + GROUP, last))
        _climb(field, frame, x[rows], active, level[rows], score[rows], work)


def _dim(field: Any, x: Any) -> Any:
    """The dimension, as a constant where the field's type tells it."""


@implements(_dim)
def _dim_of(field: Any, x: Any) -> Any:
    return (lambda field, x: field[0].ndim) if len(field) == 2 else lambda field, x: x.shape[1]


@kernel
def _roll(field: Any, frame: Any, x: Any, rested: Any, first: int, last: int) -> None:
    dim, axes = _dim(field, x), pointer(frame)
    reach = f.LATTICE_REACH if len(field) == 2 else math.inf
    work = _workspace(field, dim)
    size = max(1, min(GROUP, last - first))
    vectors, numbers = np.zeros((5, size, dim)), np.empty((3, size))
    flags = np.empty((2, size), np.bool_)
    trials, new_scores, new_level = vectors[0], vectors[1], numbers[0]
    active, due, level, rate = flags[0], flags[1], pointer(numbers[1]), pointer(numbers[2])
    here, trial, new_score = pointer(x), pointer(trials), pointer(new_scores)
    score, step, nudge = pointer(vectors[2]), pointer(vectors[3]), pointer(vectors[4])
    for a in range(dim):
        nudge[a] = f.NUDGE * math.sin(f.GOLDEN_ANGLE * (a + 1))
    for start in range(first, last, GROUP):
        moving = min(GROUP, last - start)
        for p in range(size):
            active[p], due[p], level[p] = p < moving, True, -math.inf
        for i in range(moving * dim):
            a, value = i % dim, here[start * dim + i]
            trial[i] = wrapped(value, axes[f.LOW * dim + a], axes[f.PERIOD * dim + a])
            if not abs(value) <= f.FARTHEST * axes[f.BANDWIDTH * dim + a]:
                active[i // dim], moving = False, moving - active[i // dim]
        for count in range(f.MAX_STEPS):
            if not moving:
                break
            _climb(field, frame, trials, active, new_level, new_scores, work)
            for p in range(size):
                if not active[p]:
                    continue
                at, row = p * dim, (start + p) * dim
                if count == 0 and not new_level[p] > -math.inf:
                    active[p], moving = False, moving - 1
                    continue
                if new_level[p] >= level[p] - 1e-12 * (1 + abs(level[p])):
                    length, bend = 0.0, 0.0
                    for a in range(dim):
                        length += step[at + a] * step[at + a]
                        bend += step[at + a] * (score[at + a] - new_score[at + a])
                        here[row + a], score[at + a] = trial[at + a], new_score[at + a]
                    secant = max(length / bend, 1.0) if bend > 0 else math.inf
                    level[p], rate[p] = new_level[p], secant if count else 1.0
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
                    level[p] = -math.inf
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
    return (values, field.gain), frame, 10 + 4**values.ndim


def climb(field: Lattice | Dents, x: Tensor) -> tuple[Tensor, Tensor]:
    rows, (arrays, frame, cost) = x.numpy(), _prepare(field)
    level, score = np.empty(len(rows)), np.empty_like(rows)
    each_row(_climb_rows, len(rows), cost, arrays, frame, rows, level, score)
    return torch.from_numpy(level), torch.from_numpy(score)


def roll(field: Lattice | Dents, x: Tensor) -> tuple[Tensor, Tensor]:
    arrays, frame, cost = _prepare(field)
    rows, rested = x.numpy().astype(np.float64), np.zeros(len(x), bool)
    each_row(_roll, len(rows), 20 * cost, arrays, frame, rows, rested)
    rows = rows if x.dtype is torch.float64 else rows.astype(np.float32)
    return torch.from_numpy(rows), torch.from_numpy(rested)

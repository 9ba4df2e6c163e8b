"""Particles rolling on either kind of field, a small group at a time."""

import math
from typing import Any

import numpy as np
import torch
from numba.extending import overload
from torch import Tensor

from .. import fields as f
from ..fields import Dents, Lattice
from . import dents
from .dents import GROUP
from .lanes import pointer
from .lattice import locate, spline, wrapped
from .launch import INLINE, each_row, kernel


def _workspace(field: Any, dim: Any) -> Any:
    """The scratch arrays that `_climb` needs."""


@overload(_workspace, jit_options=INLINE, strict=False)
def _workspace_for(field: Any, dim: Any) -> Any:
    if len(field) == 2:
        return lambda field, dim: None
    return lambda field, dim: dents.workspace(field[1], dim)


def _climb(*arguments: Any) -> Any:
    """The log height and the score at the active rows of a group."""


@overload(_climb, jit_options=INLINE, strict=False)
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
        for row in range(len(x)):
            if not active[row]:
                continue
            fits, at, t = locate(pointer(x), row, axes, values.shape)
            value = spline(data, at, strides, t, -1, -1) if fits else 0.0
            live = value * gain > f.FLOOR
            pointer(level)[row] = math.log(value * gain) if live else -math.inf
            for a in range(dim):
                slope = spline(data, at, strides, t, a, -1) / value if live else 0.0
                nodes = axes[f.SCALE * dim + a] * axes[f.BANDWIDTH * dim + a]
                pointer(score)[row * dim + a] = slope * nodes

    return on_lattice if len(field) == 2 else on_dents


@kernel
def _climb_rows(field: Any, frame: Any, x: Any, level: Any, score: Any, *span: int) -> None:
    work, active = _workspace(field, x.shape[1]), np.ones(GROUP, np.bool_)
    for start in range(span[0], span[1], GROUP):
        rows = slice(start, min(start + GROUP, span[1]))
        _climb(field, frame, x[rows], active, level[rows], score[rows], work)


@kernel
def _roll(field: Any, frame: Any, reach: float, x: Any, rested: Any, *span: int) -> None:
    dim, axes = x.shape[1], pointer(frame)
    work = _workspace(field, dim)
    trials, new_scores = np.empty((GROUP, dim)), np.empty((GROUP, dim))
    scores, steps, nudge = np.empty((GROUP, dim)), np.zeros((GROUP, dim)), np.empty(dim)
    level, new_level, rate = np.empty(GROUP), np.empty(GROUP), np.empty(GROUP)
    active, due = np.empty(GROUP, np.bool_), np.empty(GROUP, np.bool_)
    here, trial, step = pointer(x), pointer(trials), pointer(steps)
    score, new_score = pointer(scores), pointer(new_scores)
    for a in range(dim):
        nudge[a] = f.NUDGE * math.sin(f.GOLDEN_ANGLE * (a + 1))
    for start in range(span[0], span[1], GROUP):
        moving = min(GROUP, span[1] - start)
        for p in range(GROUP):
            active[p], due[p], level[p] = p < moving, True, -math.inf
        for i in range(moving * dim):
            trial[i] = wrapped(here[start * dim + i], axes, i % dim, dim)
            if not abs(here[start * dim + i]) <= f.FARTHEST * axes[f.BANDWIDTH * dim + i % dim]:
                active[i // dim], moving = False, moving - active[i // dim]
        for count in range(f.MAX_STEPS):
            if not moving:
                break
            _climb(field, frame, trials, active, new_level, new_scores, work)
            for p in range(GROUP):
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
                rate[p] = min(rate[p], min(max(speed, f.TRUST), reach) / max(speed, 1e-30))
                nudged = due[p] and speed < f.SLOW + limit
                due[p] = (due[p] and not nudged) or speed > f.FAST + limit
                if nudged:
                    level[p] = -math.inf
                for a in range(dim):
                    step[at + a] = rate[p] * score[at + a] + nudged * pointer(nudge)[a]
                    moved = here[row + a] + step[at + a] * axes[f.BANDWIDTH * dim + a]
                    trial[at + a] = wrapped(moved, axes, a, dim)


def _prepare(field: Lattice | Dents) -> tuple[Any, float, float]:
    """The field as the loops take it, the longest step on it, and the nanoseconds of one read."""
    if isinstance(field, Dents):
        return dents.arrange(field), math.inf, dents.cost(field)
    values = field.values.numpy()
    return (values, field.gain), f.LATTICE_REACH, 10 + 4**values.ndim


def climb(field: Lattice | Dents, x: Tensor) -> tuple[Tensor, Tensor]:
    rows, (arrays, _, cost) = x.numpy(), _prepare(field)
    level, score = np.empty(len(rows)), np.empty_like(rows)
    each_row(_climb_rows, len(rows), cost, arrays, field.frame.numpy(), rows, level, score)
    return torch.from_numpy(level), torch.from_numpy(score)


def roll(field: Lattice | Dents, x: Tensor) -> tuple[Tensor, Tensor]:
    start, (arrays, reach, cost) = x.numpy(), _prepare(field)
    rows, rested = start.astype(np.float64), np.zeros(len(start), np.bool_)
    each_row(_roll, len(rows), 20 * cost, arrays, field.frame.numpy(), reach, rows, rested)
    return torch.from_numpy(rows.astype(start.dtype, copy=False)), torch.from_numpy(rested)

"""Particles, on either kind of field."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .. import fields as f
from ..fields import Dents, Lattice
from .dents import log_sum
from .lattice import gather
from .rows import wrap


def log_height_and_score(
    field: Lattice | Dents,
    x: Tensor,
    gather: Callable[..., list[Tensor]] = gather,
    log_sum: Callable[..., list[Tensor]] = log_sum,
) -> tuple[Tensor, Tensor]:
    """The log height and the score at float64 rows. Flat ground has −inf and 0."""
    if isinstance(field, Dents):
        log_height, gradient = log_sum(field, x, (0, 1))
        return log_height, field.frame[f.BANDWIDTH] * gradient
    value, gradient = gather(field, x, (0, 1))
    live = value > f.FLOOR
    score = field.frame[f.BANDWIDTH] * gradient / value[:, None]
    return torch.where(live, value.log(), -math.inf), torch.where(live[:, None], score, 0)


def descend(field: Lattice | Dents, x: Tensor, free: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Roll a particle from each row to rest. Returns the positions and which came to rest.

    Each step follows the score, so the paths are those of eq. 1. Its length is that of mean shift,
    stretched by the secant through the last two scores (Barzilai and Borwein), and cut to `TRUST`
    or a third of the way to the dents, whichever is longer.
    A step that would climb is shortened. A particle that slows down is nudged, which takes it off
    a ridge. One that starts on flat ground, or beyond `FARTHEST`, stays and is not at rest.
    With `free`, a mask of the shape of `x`, a particle moves only along its free axes.
    """
    bandwidth = field.frame[f.BANDWIDTH]
    reach = f.LATTICE_REACH if isinstance(field, Lattice) else math.inf
    axis = torch.arange(x.shape[1], device=x.device, dtype=torch.float64)
    nudge = f.NUDGE * (2 * (f.SCRAMBLE * (axis + 0.5).sqrt()).frac() - 1)
    here = wrap(x, field.frame)
    position, rested = here.clone(), torch.zeros_like(here[:, 0], dtype=torch.bool)
    free = torch.ones_like(x, dtype=torch.bool) if free is None else free
    log_height, score = log_height_and_score(field, here)
    score = score * free
    which = torch.arange(len(x), device=x.device)
    moving = (log_height > -math.inf) & ((x / bandwidth).abs() <= f.FARTHEST).all(1)
    due, rate = ~rested, torch.ones_like(log_height)
    for count in range(f.MAX_STEPS):
        speed = score.norm(dim=1)
        limit = f.AT_REST + f.RESOLUTION * (here / bandwidth).norm(dim=1)
        still = moving & ~due & (speed < limit)
        rested[which] |= still
        moving = moving & ~still
        if count % 8 == 0:  # the only exchange with the host
            position[which] = here
            keep = moving.nonzero()[:, 0]
            if not len(keep):
                break
            which, here, log_height, score, speed, moving, due, rate, limit = (
                each[keep]
                for each in (which, here, log_height, score, speed, moving, due, rate, limit)
            )
        longest = (speed * f.STRIDE).maximum(speed * f.NEARLY - f.APPROACH).clamp(f.TRUST, reach)
        rate = rate.minimum(longest / speed.clamp_min(f.TINY))
        nudged = due & (speed < f.SLOW + limit)
        due = (due & ~nudged) | (speed > f.FAST + limit)
        step = rate[:, None] * score + nudged[:, None] * nudge * free[which]
        trial = wrap(here + step * bandwidth, field.frame)
        new_log_height, new_score = log_height_and_score(field, trial)
        new_score = new_score * free[which]
        taken = moving & (
            nudged | (new_log_height >= log_height - f.LEEWAY * (1 + log_height.abs()))
        )
        bend = (step * (score - new_score)).sum(1)
        secant = torch.where(bend > 0, step.square().sum(1) / bend, math.inf).clamp_min(1)
        rate = torch.where(taken, secant, rate * f.RETREAT)
        here = torch.where(taken[:, None], trial, here)
        score = torch.where(taken[:, None], new_score, score)
        log_height = torch.where(taken, new_log_height, log_height)
    position[which] = here
    return position.to(x.dtype), rested

"""`reference.descend`, for a tile of particles that stay in registers until all are at rest."""

import triton
import triton.language as tl

from .. import fields as f
from .launch import exact

BANDWIDTH, LOW, PERIOD = (tl.constexpr(row) for row in (f.BANDWIDTH, f.LOW, f.PERIOD))
FARTHEST, INFINITY = tl.constexpr(f.FARTHEST), tl.constexpr(float("inf"))
_TRUST, _APPROACH, _STRIDE, _RETREAT = map(tl.constexpr, (f.TRUST, f.APPROACH, f.STRIDE, f.RETREAT))
_FAST, _SLOW, _AT_REST, _MAX_STEPS = map(tl.constexpr, (f.FAST, f.SLOW, f.AT_REST, f.MAX_STEPS))
_NEARLY, _RESOLUTION, _LEEWAY, _TINY = map(tl.constexpr, (f.NEARLY, f.RESOLUTION, f.LEEWAY, f.TINY))
_NUDGE, _SCRAMBLE = tl.constexpr(f.NUDGE), tl.constexpr(f.SCRAMBLE)


@triton.jit
def frame_row(
    frame: tl.tensor, row: tl.constexpr, other: tl.constexpr, DIM: tl.constexpr, AXES: tl.constexpr
) -> tl.tensor:
    """`(1, AXES)`, where `AXES` is the dimension rounded up to a power of two."""
    axis = tl.arange(0, AXES)[None, :]
    return tl.load(frame + row * DIM + axis, mask=axis < DIM, other=other)


@triton.jit
def wrapped(x: tl.tensor, low: tl.tensor, period: tl.tensor) -> tl.tensor:
    turns = tl.floor((x - low) / tl.where(period > 0, period, 1))
    return tl.where(period > 0, x - period * turns, x)


@triton.jit
def nearest_image(offset: tl.tensor, period: tl.tensor) -> tl.tensor:
    return wrapped(offset, -period / 2, period)


@triton.jit
def descend(
    evaluate: tl.constexpr,
    field: tl.tensor,
    frame: tl.tensor,
    here: tl.tensor,
    free: tl.tensor,
    moving: tl.tensor,
    REACH: tl.constexpr,
    DIM: tl.constexpr,
    AXES: tl.constexpr,
    SHAPE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """`evaluate(field, frame, x, DIM, AXES, SHAPE)` gives the log height and the score."""
    bandwidth = frame_row(frame, BANDWIDTH, 1, DIM, AXES)
    axis = tl.arange(0, AXES)[None, :]
    free = free & (axis < DIM)
    nudge = _SCRAMBLE * tl.sqrt(axis.to(tl.float64) + 0.5)
    nudge = (2 * (nudge - tl.floor(nudge)) - 1) * exact(_NUDGE)
    moving &= tl.min((tl.abs(here) <= exact(FARTHEST) * bandwidth).to(tl.int32), 1) > 0
    rested, due = moving & ~moving, moving
    score, step = tl.zeros_like(here), tl.zeros_like(here)
    rate = tl.sum(score, 1) + 1
    log_height = -rate * exact(INFINITY)
    count = 0
    while (count < _MAX_STEPS) & (tl.max(moving.to(tl.int32)) > 0):
        trial = here + step * bandwidth
        trial = wrapped(
            trial, frame_row(frame, LOW, 0, DIM, AXES), frame_row(frame, PERIOD, 0, DIM, AXES)
        )
        new_log_height, new_score = evaluate(field, frame, trial, DIM, AXES, SHAPE)
        new_score = tl.where(free, new_score, 0)
        moving &= (count > 0) | (new_log_height > -exact(INFINITY))
        taken = moving & (new_log_height >= log_height - exact(_LEEWAY) * (1 + tl.abs(log_height)))
        bend = tl.sum(step * (score - new_score), 1)
        secant = tl.maximum(tl.sum(step * step, 1) / tl.where(bend > 0, bend, 1), 1)
        secant = tl.where(count == 0, 1, tl.where(bend > 0, secant, exact(INFINITY)))
        rate = tl.where(taken, secant, rate * _RETREAT)
        here = tl.where(taken[:, None], trial, here)
        score = tl.where(taken[:, None], new_score, score)
        log_height = tl.where(taken, new_log_height, log_height)

        speed = tl.sqrt(tl.sum(score * score, 1))
        far = here / bandwidth
        limit = exact(_AT_REST) + exact(_RESOLUTION) * tl.sqrt(tl.sum(far * far, 1))
        still = moving & ~due & (speed < limit)
        rested |= still
        moving &= ~still
        longest = tl.maximum(speed * exact(_STRIDE), speed * exact(_NEARLY) - _APPROACH)
        longest = tl.minimum(tl.maximum(longest, exact(_TRUST)), exact(REACH))
        rate = tl.minimum(rate, longest / tl.maximum(speed, exact(_TINY)))
        nudged = due & (speed < exact(_SLOW) + limit)
        due = (due & ~nudged) | (speed > exact(_FAST) + limit)
        log_height = tl.where(nudged, -exact(INFINITY), log_height)
        step = rate[:, None] * score + tl.where(nudged[:, None] & free, nudge, 0)
        count += 1
    return here, rested

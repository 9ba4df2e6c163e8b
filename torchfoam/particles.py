"""Eq. 1 in time: particles in a potential, which may be learning as they move."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from .checks import non_negative
from .draws import random
from .foam import Foam, GridFoam, unpack_foam
from .tensors import as_float_tensor

Field = Callable[[Tensor], Tensor]
MAX_STEPS = 10_000_000
_SMALL = 1 << 20  # numbers held, and read in a step


def flow(
    potential: Field,
    x: Any,
    t: Any,
    *,
    noise: float = 0.0,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The paths of `dx = −∇V dt + √(2D) dW`, of shape `(len(t), ..., dim)`.

    Gradients flow back to `x` and to whatever `potential` depends on. Without noise, torchdiffeq
    holds every particle to its tolerance. With noise, Heun's method takes steps that are short
    beside the potential's curvature. Paths are not wrapped on periodic axes.

    Args:
        potential: A foam, or any differentiable function from `(..., dim)` to `(...)`.
        x: Where the particles are at `t[0]`.
        t: Increasing times.
        noise: The diffusion constant D.

    >>> path = flow(lambda x: x.square().sum(-1) / 2, torch.ones(1), [0.0, 1.0])
    >>> round(float(path[-1]), 3)
    0.368
    """
    times, noise = _times(t), non_negative(noise, "noise")
    if isinstance(potential, Foam) and _quicker_on_host(potential, x):
        start = as_float_tensor(x, "x").cpu()
        path = flow(
            unpack_foam(potential.pack(), "cpu"), start, times, noise=noise, generator=generator
        )
        return path.to(potential.device)
    force: Field
    if isinstance(potential, Foam):
        space = potential.space
        rows, shape = space.rows(x)
        space.check(rows.detach())
        start, dtype = rows.double().view(*shape, space.dim), potential.result_type(rows)
        force, unit = potential.force, space.bandwidth
        tolerance = 1e-5 if potential.result_type(start) is torch.float32 else 1e-7
    else:
        start = as_float_tensor(x, "x")
        if not start.isfinite().all():
            raise ValueError("x must be finite")
        force, dtype = _by_autograd(potential), start.dtype
        size = float(start.detach().abs().max()) if start.numel() else 0.0
        unit = start.new_tensor(min(size, 1.0) or 1.0)
        tolerance = 1e-5 if dtype is torch.float32 else 1e-9
    if not start.numel() or len(times) == 1:
        return start.to(dtype).expand(len(times), *start.shape).clone()
    if noise:
        step = _foam_step(potential, noise) if isinstance(potential, Foam) else None
        return _diffuse(force, start, times, noise, generator, step).to(dtype)

    from torchdiffeq import odeint

    # The state is the way travelled, in float64 and from time 0. Its error is held relative to that
    # way or to the position, whichever is less: so neither an offset nor a long way loosens it.
    elapsed = torch.tensor(times, dtype=torch.float64, device=start.device) - times[0]
    origin, allowed = start.double(), torch.full_like(start, tolerance / 10)

    def velocity(_: Tensor, way: Tensor) -> Tensor:
        nonlocal allowed
        position = origin + way * unit
        allowed = tolerance * (0.1 + (position.detach() / unit).abs().minimum(way.detach().abs()))
        return force(position.to(start.dtype)).double() / unit

    options = {"norm": lambda error: (error / allowed).abs().max(), "max_num_steps": MAX_STEPS}
    try:
        travelled = odeint(
            velocity, torch.zeros_like(origin), elapsed, rtol=0, atol=1, options=options
        )
    except AssertionError as error:
        cause = str(error).split(":")[0]
        raise ValueError(f"the flow diverged, or its force is not finite ({cause})") from None
    return (origin + travelled * unit).to(dtype)


def _quicker_on_host(foam: Foam, x: Any) -> bool:
    """An adaptive solver waits for a device at every step, which small jobs do not repay."""
    if foam.device.type == "cpu" or [*foam.parameters()]:
        return False
    memory = next(foam.buffers()).numel()
    each = 4**foam.dim if isinstance(foam, GridFoam) else memory / foam.dim
    return memory <= _SMALL and as_float_tensor(x, "x").numel() * each <= _SMALL


def _times(t: Any) -> list[float]:
    times = as_float_tensor(t, "t").detach()
    if times.ndim != 1 or not len(times) or not (times.isfinite().all() & (times.diff() > 0).all()):
        raise ValueError("t must be a sequence of finite, increasing times")
    return times.tolist()


def _by_autograd(potential: Field) -> Field:
    def force(x: Tensor) -> Tensor:
        recording = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad():
            # The result needs a graph only if something other than this position wants gradients.
            at = x if recording and x.requires_grad else x.detach().clone().requires_grad_()
            energy = potential(at).sum()
            if not energy.requires_grad:
                raise ValueError("potential must be differentiable in its argument, by autograd")
            recording &= at is x or _has_other_leaves(energy, at)
            return -torch.autograd.grad(energy, at, create_graph=recording)[0]

    return force


def _has_other_leaves(result: Tensor, leaf: Tensor) -> bool:
    nodes: list[Any] = [result.grad_fn]
    seen = set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            if getattr(node, "variable", leaf) is not leaf:
                return True
            seen.add(node)
            nodes += [parent for parent, _ in node.next_functions]
    return False


def _foam_step(foam: Foam, noise: float) -> float:
    """A time step in which neither the force nor the noise carries a particle across a dent."""
    space, levels = foam.space, foam.landscape().log_height
    depth = math.exp(float(levels[0]) + space.log_peak) if len(levels) else 0.0
    return min(space.widths) ** 2 / (8 * depth + 32 * noise)


def _diffuse(
    force: Field,
    x: Tensor,
    times: list[float],
    noise: float,
    generator: torch.Generator | None,
    fixed: float | None,
) -> Tensor:
    """Heun's method, with a `fixed` step or one that follows the curvature met so far."""
    span, path, steps = times[-1] - times[0], [x], 0
    step = fixed or span * 1e-6
    for now, end in pairwise(time - times[0] for time in times):
        while now < end:
            if (steps := steps + 1) + (span - now) / (fixed or math.inf) > MAX_STEPS:
                raise ValueError(f"the flow needs over {MAX_STEPS:,} steps; ask for a shorter time")
            h = min(step, end - now)
            kick = math.sqrt(2 * noise * h) * random(torch.randn, x.shape, generator, x)
            drift = force(x)
            move = h * drift + kick
            change = force(x + move) - drift
            x, now = x + move + h / 2 * change, end if h == end - now else now + h
            if not fixed:
                bend = float(change.detach().abs().max() / move.detach().abs().max())
                if not math.isfinite(bend):
                    raise ValueError("the flow diverged, or its force is not finite")
                step = min(1.5 * step, span / 100, 0.05 / max(bend, 1e-300))
        path.append(x)
    return torch.stack(path)


def drive(
    foam: Foam,
    stimulus: Callable[[Tensor], Any],
    t: Any,
    *,
    particles: Any = None,
    step: float | None = None,
    noise: float = 0.0,
    generator: torch.Generator | None = None,
) -> Tensor | None:
    """Let `foam` learn a stimulus in continuous time, from `t[0]` to `t[-1]`.

    With `particles`, this is the paper's on-line regime: they roll in the foam as it forms, and
    their paths are returned as by `flow`.

    Args:
        stimulus: η, from a scalar tensor of time to `dim` numbers.
        step: How often the stimulus is looked at and the particles see the foam anew; by default
            1/500 of the whole time. It is sampled more finely wherever it is seen to move.

    >>> from torchfoam import GridFoam
    >>> foam = GridFoam(1, bandwidth=0.2)
    >>> drive(foam, lambda t: 2 * torch.sin(t), [0, 4 * math.pi])
    >>> foam.attractors().position.abs().round(decimals=1).tolist()
    [[1.8], [1.8]]
    """
    times = _times(t)
    step = (times[-1] - times[0]) / 500 if step is None else non_negative(step, "step")
    if len(times) > 1 and not (times[-1] - times[0]) <= step * MAX_STEPS:
        raise ValueError(f"step must give at most {MAX_STEPS:,} steps, got {step}")
    path = None if particles is None else [flow(foam, particles, [0.0])[0]]
    for start, end in pairwise(times):
        count = math.ceil((end - start) / step)
        edges = torch.linspace(start, end, count + 1, dtype=torch.float64, device="cpu").tolist()
        pieces = [_sampled(foam, stimulus, a, b) for a, b in pairwise(edges)]
        if path is None:
            rows, dt = (torch.cat(each) for each in zip(*pieces, strict=True))
            foam.learn(rows, dt=dt)
            continue
        x = path[-1]
        for rows, dt in pieces:
            foam.learn(rows, dt=dt)
            x = flow(foam, x, [0.0, float(dt.sum())], noise=noise, generator=generator)[-1]
        path.append(x)
    return None if path is None else torch.stack(path)


def _sampled(
    foam: Foam, stimulus: Callable[[Tensor], Any], start: float, end: float
) -> tuple[Tensor, Tensor]:
    """Rows and durations for one step, halved until the stimulus moves little within each."""
    space = foam.space

    def at(time: float) -> Tensor:
        value = as_float_tensor(
            stimulus(torch.tensor(time, dtype=torch.float64, device="cpu")), "the stimulus"
        ).detach()
        if value.numel() != space.dim or not value.isfinite().all():
            raise ValueError(
                f"the stimulus must be {space.dim} finite numbers; at {time} it is {value}"
            )
        return value.to(space.device, torch.float64).flatten()

    rows, durations, pending = [], [], [(start, end, at(start), at(end))]
    while pending:
        a, b, first, last = pending.pop()
        middle = at((a + b) / 2)
        moved = space.offset(middle, torch.stack([first, last])).norm(dim=1).max()
        if moved > 0.05 and b - a > (end - start) / 200:
            pending += [((a + b) / 2, b, middle, last), (a, (a + b) / 2, first, middle)]
        else:
            rows.append(middle)
            durations.append(b - a)
    return torch.stack(rows), space.frame.new_tensor(durations)

"""Differentiable reads of a table of dents.

Values and gradients come from the kernels. What is asked for more rarely, such as a Hessian or the
derivative by a trained bandwidth, is recomputed in backward from the torch definition.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..gradients import private_autograd, recomputed, with_gradient, with_value
from ..kernels import backend, reference, tracing
from ..kernels.fields import BANDWIDTH, Dents
from ..space import Space
from . import blending
from .base import tracked

Definition = Callable[[Dents, Tensor, Tensor | None, Tensor], Tensor]
_STARTS = 8  # dents from which a cue is completed
_UNLIKELY = 6.0  # log odds against the likeliest, past which a dent is no start


class Sums:
    """The reads of one moment. `trained` is the bandwidth, if it is a parameter."""

    def __init__(self, dents: Dents, space: Space, trained: Tensor | None) -> None:
        self.dents = dents
        self.space = space
        self.trained = trained

    def log_density(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        """In float64, and no lower than the dtype of `x` can hold."""
        least = torch.finfo(x.dtype).min / 2
        if tracing():
            return _log_density(self.dents, x.double(), known, self._bandwidth()).clamp_min(least)
        rows = x.detach()
        orders = (0, 1) if tracked(x) and not self._trains() else (0,)
        value, *gradient = backend(x).log_sum(self.dents, rows, orders, known)
        log_peak = self.space.log_peak if known is None else _log_peak(self.space.bandwidth, known)
        value = (value + log_peak).clamp_min_(least)
        if gradient:
            slope = gradient[0].clamp_(least, -least)
            return with_value(x.double(), value, slope, partial(_bend, self._as_now(), rows, known))
        return self._as_function(value, _log_density, x, known)

    def force(self, x: Tensor) -> Tensor:
        if tracing():
            return _force(self.dents, x.double(), None, self._bandwidth())
        value, gradient = backend(x).log_sum(self.dents, x.detach(), (0, 1))
        value = value + self.space.log_peak
        if self._trains():
            return self._as_function(value.exp()[:, None] * gradient, _force, x, None)
        if tracked(x):
            curvature = partial(_bend, self._as_now(), x.detach(), None)
            value = with_value(x.double(), value, gradient, curvature)
            gradient = with_gradient(x.double(), gradient, curvature)
        return value.exp()[:, None] * gradient

    def mean(self, x: Tensor, known: Tensor) -> Tensor:
        """The mean of every axis, given the known ones."""
        if tracing():
            return reference.dent_mean(self.dents, x.double(), known, self._bandwidth())
        value = backend(x).conditional_mean(self.dents, x.detach(), known)
        return self._as_function(value, reference.dent_mean, x, known)  # type: ignore[arg-type]

    def blended_mean(self, x: Tensor, known: Tensor) -> Tensor:
        """`mean`, but with wider dents where none reaches the known cells; see `blending`."""
        if tracing():
            return blending.mean(self.dents, x.double(), known, self._bandwidth())
        kernels, dents, rows = backend(x), self.dents, x.detach()
        near = kernels.top_terms(dents, rows, min(blending.NEIGHBOURS, len(dents.table)), known)[1]
        step = reference.rows_at_once(4 * near.shape[1] * x.shape[1], x)
        parts = zip(rows.double().split(step), known.split(step), near.split(step), strict=True)
        blends = [blending.blend(dents, *part) for part in parts]
        value, widened = map(torch.cat, zip(*blends, strict=True))
        if len(reached := (~widened).nonzero()[:, 0]):
            value[reached] = kernels.conditional_mean(dents, rows[reached], known[reached])
        return self._as_function(value, blending.mean, x, known)  # type: ignore[arg-type]

    def complete(self, x: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """The deepest place that keeps the known cells, and whether its particle came to rest.

        Particles set out from the dents that fit the known cells best, and move on the other axes.
        """
        kernels, dents = backend(x), self.dents
        terms, dent = kernels.top_terms(dents, x, min(_STARTS, len(dents.table)), known)
        likely = terms >= terms[:, :1] - _UNLIKELY
        row, _ = likely.nonzero().unbind(1)
        starts = torch.where(known[row], x[row], dents.table[dent[likely], :-2].to(x.dtype))
        ends, rested = kernels.descend(dents, starts, ~known[row])
        depth = torch.full_like(terms, -math.inf, dtype=torch.float64)
        contested = likely.sum(1)[row] > 1
        found = depth.new_zeros(len(row))
        if contested.any():
            found[contested] = kernels.log_sum(dents, ends[contested], (0,))[0]
        depth[likely] = found
        best = (likely.flatten().cumsum(0) - 1).view_as(likely).gather(1, depth.argmax(1, True))
        return torch.where(known, x, ends[best[:, 0]]), rested[best[:, 0]]

    def _trains(self) -> bool:
        return self.trained is not None and tracked(self.trained)

    def _bandwidth(self) -> Tensor:
        if self.trained is None:
            return self.dents.frame[BANDWIDTH]
        return self.trained.abs().double().expand(self.space.dim)

    def _as_now(self) -> Dents:
        """For backward, by when the storage may hold more."""
        return replace(self.dents, index=None, screen=None)

    def _as_function(
        self, value: Tensor, definition: Definition, x: Tensor, known: Tensor | None
    ) -> Tensor:
        if not (tracked(x) or self._trains()):
            return value
        dents = self._as_now()

        def function(span: slice, rows: Tensor, bandwidth: Tensor) -> Tensor:
            return definition(dents, rows, None if known is None else known[span], bandwidth)

        step = reference.rows_at_once(reference.width(dents), x)
        return recomputed(value, function, step, x.double(), self._bandwidth())


def _log_peak(bandwidth: Tensor, known: Tensor | None) -> Tensor:
    along = -(bandwidth * math.sqrt(2 * math.pi)).log()
    return along.sum() if known is None else known.double() @ along


def _log_density(dents: Dents, x: Tensor, known: Tensor | None, bandwidth: Tensor) -> Tensor:
    return reference.dent_log_height(dents, x, known, bandwidth) + _log_peak(bandwidth, known)


def _force(dents: Dents, x: Tensor, known: Tensor | None, bandwidth: Tensor) -> Tensor:
    return torch.func.grad(lambda at: _log_density(dents, at, known, bandwidth).exp().sum())(x)


def _bend(dents: Dents, x: Tensor, known: Tensor | None, direction: Tensor) -> Tensor:
    """The Hessian of the log height times `direction`, a bounded number of rows at a time."""
    step = reference.rows_at_once(reference.width(dents), x)
    parts: list[Tensor] = []
    with private_autograd():
        for start in range(0, len(x), step):
            span = slice(start, start + step)
            rows = x[span].to(torch.float64, copy=True).requires_grad_()
            value = reference.dent_log_height(dents, rows, None if known is None else known[span])
            (gradient,) = torch.autograd.grad(value.sum(), rows, create_graph=True)
            parts += torch.autograd.grad(gradient, rows, direction[span])
    return torch.cat(parts)

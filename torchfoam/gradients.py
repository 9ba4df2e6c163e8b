"""Autograd for values that a kernel has computed, with their derivatives.

Only those derivatives are kept, never the storage, so backward uses the field that forward saw
however much the foam has learned in between.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from ._compat import under_saving_hooks

#: Multiplies each row of its argument by the Hessian at that row.
Curvature = Callable[[Tensor], Tensor]


@contextmanager
def private_autograd(enabled: bool = True) -> Iterator[None]:
    """Use autograd for oneself, whatever the caller is doing with it.

    Checkpointing's hooks do not see it. It stays on this thread: on a device's own thread it would
    queue behind a backward pass that may be waiting for the foam's lock.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(enabled))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        if enabled and under_saving_hooks():
            stack.enter_context(
                torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)
            )
        yield


def recomputed(
    value: Tensor, function: Callable[[slice, Tensor, Tensor], Tensor], step: int, *inputs: Tensor
) -> Tensor:
    """`value`, differentiated as `function(span, x[span], bandwidth)` for `step` rows at a time."""
    return _Recomputed.apply(value, function, step, *inputs)


def with_value(x: Tensor, value: Tensor, gradient: Tensor, curvature: Curvature) -> Tensor:
    """`value` as a twice differentiable function of the rows `x`."""
    return _Value.apply(x, value, gradient, curvature)


def with_gradient(x: Tensor, gradient: Tensor, curvature: Curvature) -> Tensor:
    """`gradient` as a differentiable function of the rows `x`."""
    return _Gradient.apply(x, gradient, curvature)


class _Recomputed(Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, function: Any, step: int, *inputs: Tensor) -> Any:
        ctx.save_for_backward(*inputs)
        ctx.function, ctx.step = function, step
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        again = torch.is_grad_enabled()
        with torch.enable_grad():
            x, bandwidth = (
                each if again and each.requires_grad else each.detach().requires_grad_()
                for each in ctx.saved_tensors
            )
            by_rows, by_bandwidth = [], torch.zeros_like(bandwidth)
            for start in range(0, len(x), ctx.step):
                span = slice(start, start + ctx.step)
                inputs = x[span], bandwidth.clone()  # apart, even if the rows depend on it
                value = ctx.function(span, *inputs)
                found = torch.autograd.grad(value, inputs, grads[0][span], create_graph=again)
                by_rows.append(found[0])
                by_bandwidth = by_bandwidth + found[1]
        return None, None, None, torch.cat(by_rows), by_bandwidth


class _Value(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, value: Tensor, gradient: Tensor, curvature: Curvature) -> Any:
        ctx.save_for_backward(x, gradient)
        ctx.curvature = curvature
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        x, gradient = ctx.saved_tensors
        if torch.is_grad_enabled():
            gradient = with_gradient(x, gradient, ctx.curvature)
        return grads[0][:, None] * gradient, None, None, None


class _Gradient(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gradient: Tensor, curvature: Curvature) -> Any:
        ctx.save_for_backward(x)
        ctx.curvature = curvature
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return _Bend.apply(grads[0], ctx.curvature) + _End.apply(*ctx.saved_tensors), None, None


class _Bend(Function):
    @staticmethod
    def forward(ctx: Any, direction: Tensor, curvature: Curvature) -> Any:
        ctx.curvature = curvature
        return curvature(direction)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return _Bend.apply(grads[0], ctx.curvature), None


class _End(Function):
    """Zero, which refuses to be differentiated: the third derivative was not kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Any:
        return x.new_zeros(())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        raise NotImplementedError("autograd reaches a foam's second derivative; use torch.func")

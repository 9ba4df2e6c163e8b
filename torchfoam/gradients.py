"""Autograd for values that a kernel has computed, with their derivatives.

Only those derivatives are kept, never the storage, so backward uses the field that forward saw
however much the foam has learned in between.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.autograd import Function

#: Multiplies each row of its argument by the Hessian at that row.
Curvature = Callable[[Tensor], Tensor]


def with_value(x: Tensor, value: Tensor, gradient: Tensor, curvature: Curvature) -> Tensor:
    """`value` as a twice differentiable function of the rows `x`."""
    return _Value.apply(x, value, gradient, curvature)


def with_gradient(x: Tensor, gradient: Tensor, curvature: Curvature) -> Tensor:
    """`gradient` as a differentiable function of the rows `x`."""
    return _Gradient.apply(x, gradient, curvature)


class _Value(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, value: Tensor, gradient: Tensor, curvature: Curvature) -> Any:
        ctx.save_for_backward(x, gradient)
        ctx.curvature = curvature
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        x, gradient = ctx.saved_tensors
        return grads[0][:, None] * with_gradient(x, gradient, ctx.curvature), None, None, None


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

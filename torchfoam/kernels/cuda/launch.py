"""Launching Triton kernels, and finding out whether that can be done at all."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, compiled once whatever the batch's size or place in memory."""
    parameters = inspect.signature(function).parameters.values()
    varying = [each.name for each in parameters if each.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=varying)


def registers(constants: dict[str, Any]) -> int:
    """The most that a thread can have. Left to guess, the assembler takes fewer, and spills."""
    return min(255, 2**16 // (32 * constants.get("num_warps", 4)))


def launch(compiled: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """On the device of the first argument. Triton's interpreter takes CPU tensors."""
    device = arguments[0].device
    if programs:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            compiled[(programs,)](*arguments, **constants, maxnreg=registers(constants))


@triton.jit
def exact(value: tl.constexpr) -> tl.tensor:
    """A constant in float64. A bare one may be rounded to float32."""
    return tl.full((), value, tl.float64)


@kernel
def _probe(flag: tl.tensor) -> None:
    tl.store(flag, 1.0)


def probe(device: torch.device) -> None:
    """Raise whatever keeps Triton from building for this device."""
    launch(_probe, 1, torch.empty(1, dtype=torch.float32, device=device))

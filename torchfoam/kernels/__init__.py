"""The few primitives that are worth compiling, and the choice of who runs them.

`reference` defines each one in torch, for any device. `cpu` (Numba) and `cuda` (Triton) have the
same functions and are imported on first use.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from types import ModuleType
from typing import Any, cast

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .._compat import in_func_transform, in_jit_trace
from . import reference

_LOG = logging.getLogger(__name__)
_chosen: ContextVar[str | None] = ContextVar("torchfoam.kernels", default=None)


@contextmanager
def use(name: str) -> Iterator[None]:
    """Run this thread's foams on the `"reference"`, `"cpu"` or `"cuda"` kernels, to compare."""
    if name not in ("reference", "cpu", "cuda"):
        raise ValueError(f"name must be 'reference', 'cpu' or 'cuda', got {name!r}")
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def compiled_by_default() -> bool:
    """Whether CPU tensors go to the Numba loops just now."""
    return not (is_compiling() or in_jit_trace()) and _chosen.get() in (None, "cpu")


def tracing() -> bool:
    """Whether `torch.compile` or `torch.func` is recording, and so must see plain torch."""
    return is_compiling() or in_func_transform()


def refuse_capture(rows: Tensor) -> None:
    """Refuse recorders that would replay the kernels' launches with today's memory baked in."""
    if is_compiling():
        return
    if in_jit_trace():
        raise RuntimeError(
            "torch.jit.trace cannot record a foam; use torch.export or torch.compile"
        )
    if rows.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "a CUDA graph cannot record a foam, whose memory moves as it learns; "
            "call it outside the captured region"
        )


def eager[F: Callable[..., Any]](function: F) -> F:
    """`torch.compiler.disable`, without importing the compiler until something is compiled."""

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if is_compiling():
            return torch.compiler.disable(function)(*arguments, **options)
        return function(*arguments, **options)

    return cast(F, call)


def backend(tensor: Tensor) -> ModuleType:
    """The kernels that serve the device of `tensor`."""
    if name := _chosen.get():
        return named(name)
    if tensor.is_cpu:
        return named("cpu")
    return named("cuda") if tensor.is_cuda and _triton_serves(tensor.device) else reference


@cache
def named(name: str) -> ModuleType:
    """The kernels of that name."""
    return import_module(f".{name}", __name__)


@cache
def _triton_serves(device: torch.device) -> bool:
    """It may be absent, lack a C compiler or Python's headers, or not know this GPU."""
    try:
        named("cuda").probe(device)
    except Exception as error:  # each of those surfaces as a different kind
        _LOG.warning("Triton cannot run on %s, so torchfoam uses plain torch: %s", device, error)
        return False
    return True

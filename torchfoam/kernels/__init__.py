"""The few primitives that are worth compiling, and the choice of who runs them.

`reference` defines each one in torch, for any device. `cpu` (Numba) and `cuda` (Triton) have the
same functions and are imported on first use.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from . import reference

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


def tracing() -> bool:
    """Whether `torch.compile` or `torch.func` is recording, and so must see plain torch."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def backend(tensor: Tensor) -> ModuleType:
    """The kernels that serve the device of `tensor`."""
    if name := _chosen.get():
        return _module(name)
    if tensor.is_cpu:
        return _module("cpu")
    if tensor.is_cuda and _has_triton() and not torch.are_deterministic_algorithms_enabled():
        return _module("cuda")
    return reference


@cache
def _module(name: str) -> ModuleType:
    return import_module(f".{name}", __name__)


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None

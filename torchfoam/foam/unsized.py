"""A buffer on the `meta` device whose size is not yet known.

A foam's memory has the size of what it has learned. Loaders that build a model on `meta`, as
Hugging Face's does, compare each saved tensor's shape with that of the attribute that it replaces.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


class _AnyShape:
    def __init__(self, so_far: torch.Size) -> None:
        self._so_far = so_far

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple) and len(other) == len(self._so_far)

    def __iter__(self) -> Iterator[int]:
        return iter(self._so_far)

    def __getitem__(self, axis: Any) -> Any:
        return self._so_far[axis]

    def __len__(self) -> int:
        return len(self._so_far)

    def __repr__(self) -> str:
        return f"any shape of {len(self)} axes"


class Unsized(Tensor):
    @property
    def shape(self) -> Any:  # type: ignore[override]
        return _AnyShape(self.size())

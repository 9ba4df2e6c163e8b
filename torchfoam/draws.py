"""Random numbers from a generator that may be on another device."""

from typing import Any

import torch
from torch import Tensor


def random(law: Any, shape: Any, generator: torch.Generator | None, like: Tensor) -> Tensor:
    """`torch.rand` or `torch.randn`, in the dtype and on the device of `like`."""
    device = like.device if generator is None else generator.device
    return law(shape, generator=generator, dtype=like.dtype, device=device).to(like.device)

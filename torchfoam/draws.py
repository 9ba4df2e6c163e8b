"""Samples: random ones by a generator on any device, and even ones that need none."""

from typing import Any

import torch
from torch import Tensor

#: Its multiples spread evenly over any interval, and keep step with no rhythm in the data.
GOLDEN = 0.6180339887498949


def random(law: Any, shape: Any, generator: torch.Generator | None, like: Tensor) -> Tensor:
    """`torch.rand` or `torch.randn`, in the dtype and on the device of `like`."""
    device = like.device if generator is None else generator.device
    return law(shape, generator=generator, dtype=like.dtype, device=device).to(like.device)


def by_weight(weight: Tensor, places: Tensor) -> Tensor:
    """The indices at these places, from 0 to 1, along the running sum of the weights."""
    running = weight.cumsum(0)
    return torch.searchsorted(running, places * running[-1], right=True).clamp_max_(len(weight) - 1)


def evenly(weight: Tensor, count: int) -> Tensor:
    """A sample of indices by weight, one from each of `count` equal parts. It is not random."""
    part = torch.arange(count, device=weight.device, dtype=torch.float64)
    return by_weight(weight, (part + (part.square() * GOLDEN + 0.5) % 1) / count)

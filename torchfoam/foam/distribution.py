"""A foam's density as a `torch.distributions.Distribution`."""

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

if TYPE_CHECKING:
    from .model import Foam


class FoamDistribution(Distribution):
    """It reads the foam as that is at the time of each call."""

    arg_constraints: ClassVar[dict[str, Any]] = {}  # type: ignore[misc]
    support = constraints.real_vector

    def __init__(self, foam: "Foam", batch_shape: Any = ()) -> None:
        self.foam = foam
        super().__init__(torch.Size(batch_shape), torch.Size([foam.dim]), validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "FoamDistribution":
        return FoamDistribution(self.foam, batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        found = self.foam.log_density(value)
        found = found[0] if value.shape == self.event_shape == (1,) else found
        return found.expand(torch.broadcast_shapes(found.shape, self.batch_shape))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = torch.Size(sample_shape) + self.batch_shape
        return self.foam.sample(shape.numel()).view(shape + self.event_shape)

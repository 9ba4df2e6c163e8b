"""The layer: it reads a batch, and then learns it."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._compat import in_backward
from ..foam import Foam, TooLarge
from ..foam.distributed import gather_rows, several_ranks
from ..gradients import with_value
from ..kernels import eager
from . import replay

OUTPUTS = ("recall", "potential", "log_density")
_SPIKE = 200  # bandwidths from the middle of the batch


class FoamLayer(nn.Module):
    """Reads a foam as it stood before the batch and, in training mode, then learns the batch.

    In eval mode the foam is frozen and gradients still flow. Under `torch.distributed` every
    rank's rows are learned by all, so all ranks must call the layer together while it trains.
    Rows with inf or NaN give NaN, are not learned, and are counted in `skipped`.

    Args:
        output: `"potential"` or `"log_density"`, of shape `(...)`; or `"recall"`, the attractor
            that each row rolls to, of shape `(..., dim)`. A resting particle has no gradient, so
            `"recall"` passes gradients straight through, as in a VQ-VAE.
        sync: Whether to share rows between ranks.

    >>> from torchfoam import GridFoam
    >>> layer = FoamLayer(GridFoam(2, bandwidth=1.0))
    >>> _ = layer(torch.tensor([[1.0, 1.0], [9.0, 9.0]]))
    >>> layer.eval()(torch.tensor([[2.0, 0.0]])).round(decimals=2).tolist()
    [[1.0, 1.0]]
    """

    def __init__(self, foam: Foam, output: str = "recall", *, sync: bool = True) -> None:
        super().__init__()
        if not isinstance(foam, Foam):
            raise TypeError(f"foam must be a GridFoam or a PointFoam, got {type(foam).__name__}")
        if output not in OUTPUTS:
            raise ValueError(f"output must be one of {OUTPUTS}, got {output!r}")
        self.foam, self.output, self.sync = foam, output, sync
        self.skipped = 0
        self._answers = replay.Log()

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` has the leading shape of `x`. Where it is False, rows give 0, unlearned."""
        rows, shape = self.foam.space.rows(x)
        good = self.foam.space.usable(rows)
        present = None
        if mask is not None:
            present = torch.as_tensor(mask, device=rows.device)
            if present.shape != shape:
                raise ValueError(f"mask must have shape {shape}, got {tuple(present.shape)}")
            present = present.flatten() != 0
            good = good & present
        clean = torch.where(good[:, None], rows, 0)
        result = self._train(clean, rows, present) if self.training else self._read(clean)
        absent = math.nan if present is None else torch.where(present, math.nan, 0.0).to(result)
        if self.output == "recall":
            result = torch.where(good, result.T, absent).T.reshape((*shape, rows.shape[1]))
            return result.to(
                x.dtype if isinstance(x, Tensor) and x.is_floating_point() else rows.dtype
            )
        return torch.where(good, result, absent).to(rows.dtype).reshape(shape)

    def _read(self, rows: Tensor) -> Tensor:
        if self.output == "recall":
            return _straight_through(rows, self.foam.recall(rows).position)
        return (
            self.foam.potential(rows) if self.output == "potential" else self.foam.log_density(rows)
        )

    @eager
    def _train(self, clean: Tensor, rows: Tensor, present: Tensor | None) -> Tensor:
        if in_backward():
            return self._repeat(clean, self._answers.find(clean.detach()))
        if replay.may_be_replayed():
            result = self._repeat(clean, self._answers.keep(clean.detach(), self._answer))
        else:
            result = self._read(clean)
        rows = rows.detach() if present is None else rows.detach()[present]
        if self.sync and several_ranks():
            rows = gather_rows(self.foam, rows)
        self.__dict__["skipped"] += len(rows) - self._learn(rows)
        return result

    def _learn(self, rows: Tensor) -> int:
        """Learn all but the rows that have overflowed, and say how many that is."""
        space = self.foam.space
        usable = space.usable(rows)
        rows = rows if usable.all() else rows[usable]
        try:
            self.foam.learn(rows)
        except TooLarge:  # a few spikes are passed over; a batch that is all too far is an error
            near = (space.offset(rows.median(0).values, rows).abs() < _SPIKE).all(1)
            if near.all() or 2 * near.sum() <= len(rows):
                raise
            self.foam.learn(rows := rows[near])
        return len(rows)

    def _answer(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """The output and its gradient, out of sight of checkpointing's hooks."""
        if self.output == "recall":
            return self._read(rows), None
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(_same, _same):
            at = rows.clone().requires_grad_()
            value = self._read(at)
            return value.detach(), torch.autograd.grad(value.sum(), at)[0]

    def _repeat(self, rows: Tensor, answer: replay.Answer) -> Tensor:
        if answer.gradient is None:
            return _straight_through(rows, answer.value)
        return with_value(rows, answer.value, answer.gradient, _no_curvature)

    def named_modules(self, *arguments: Any, **options: Any) -> Iterator[tuple[str, Any]]:
        """Only this layer, which keeps the foam's buffer out of a parent's `buffers()`.

        DDP would broadcast it at every step, and hang when one rank evaluates alone. The foam
        still follows `state_dict`, `to` and `train`.
        """
        found = super().named_modules(*arguments, **options)
        return (pair for pair in found if pair[1] is not self.foam)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.skipped)

    def set_extra_state(self, state: Tensor) -> None:
        self.skipped = int(state)

    def extra_repr(self) -> str:
        return f"output={self.output!r}"


def _straight_through(rows: Tensor, value: Tensor) -> Tensor:
    return value + (rows - rows.detach())


def _same(tensor: Tensor) -> Tensor:
    return tensor.detach()


def _no_curvature(_: Tensor) -> Tensor:
    raise NotImplementedError("a checkpointed FoamLayer in training mode has no second derivative")

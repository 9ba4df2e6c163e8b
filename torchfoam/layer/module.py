"""The layer: it reads a batch, and then learns it."""

import copy
import math
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from .. import admission
from .._compat import in_backward
from ..foam import Foam, GridFoam
from ..foam.distributed import gather_rows, several_ranks
from ..gradients import private_autograd, with_value
from ..kernels import eager
from ..tensors import as_float_tensor
from . import replay, tools

OUTPUTS = ("recall", "potential", "log_density", "novelty")
_LATEST = 256  # rows kept for logging
_MAJORITY = 3  # the fewest rows among which one can stand out


class FoamLayer(nn.Module):
    """Reads a foam as it stood before the batch and, in training mode, then learns the batch.

    In eval mode the foam is frozen and gradients still flow. Under `torch.distributed` every
    rank's rows are learned by all, so all ranks must call the layer together while it trains.
    Rows with inf or NaN give NaN, are not learned, and are counted in `skipped`; so are spikes
    that would stretch a grid, though they are answered.

    Args:
        output: `"potential"`, `"log_density"` or `"novelty"` (which has no gradient), of shape
            `(...)`; or `"recall"`, the attractor that each row rolls to, of shape `(..., dim)`. A
            resting particle has no gradient, so `"recall"` passes them straight through, as in a
            VQ-VAE.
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
        tools.watch_wrappers()
        self.foam = foam
        self.output = output
        self.sync = sync
        self.skipped = 0
        self.latest: Tensor | None = None  #: some rows of the last training batch, for logging
        self._answers = replay.Log()
        self._admission = admission.Admission()
        self._shares_foam = False
        self._original: list[FoamLayer] = []  # of a replica; a list hides it from torch

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` has the leading shape of `x`. Where it is False, rows give 0, unlearned."""
        space, given = self.foam.space, as_float_tensor(x, "x")
        rows, shape = space.rows(given)
        good = space.usable(rows)
        present = None
        if mask is not None:
            present = torch.as_tensor(mask, device=rows.device)
            if present.shape != shape:
                raise ValueError(f"mask must have shape {shape}, got {tuple(present.shape)}")
            present = present.flatten() != 0
            good = good & present
        clean = torch.where(good[:, None], rows, 0)
        result = self._train(clean, rows, present) if self.training else self._read(clean)
        kept = (*shape, 1) if self.output == "recall" else shape
        absent = (
            math.nan
            if present is None
            else torch.where(present, math.nan, 0.0).to(result).view(kept)
        )
        result = torch.where(good.view(kept), result.view((*shape, *result.shape[1:])), absent)
        as_given = self.output == "recall" and isinstance(x, Tensor) and x.is_floating_point()
        dtype = x.dtype if as_given else rows.dtype
        return result.to(given.device if isinstance(x, Tensor) else rows.device, dtype)

    def _read(self, rows: Tensor) -> Tensor:
        if self.output == "recall":
            return _straight_through(rows, self.foam.recall_usable(rows).position)
        return getattr(self.foam, self.output)(rows)

    @eager
    def _train(self, clean: Tensor, rows: Tensor, present: Tensor | None) -> Tensor:
        if in_backward():
            return self._repeat(clean, self._answers.find(clean.detach()))
        if replay.may_be_replayed():
            result = self._repeat(clean, self._answers.keep(clean.detach(), self._answer))
        else:
            result = self._read(clean)
        rows = rows.detach() if present is None else rows.detach()[present]
        learner = self._original[0] if self._original else self
        learner._learn(rows.to(learner.foam.device))
        return result

    def _learn(self, rows: Tensor) -> None:
        own = self.__dict__  # `nn.Module.__setattr__` is slow
        if self._shares_foam:
            self.foam = copy.deepcopy(self.foam)
            own["_shares_foam"] = False
        foam = self.foam
        if self.sync and several_ranks():
            rows = gather_rows(foam, rows)
        if not len(rows):
            return
        own["latest"] = rows[:: 1 + (len(rows) - 1) // _LATEST].clone()
        if not foam.learn_if(rows, partial(_within_reach, foam)):
            tame = self._tame(rows[foam.space.usable(rows)])
            foam.learn(tame)
            own["skipped"] += len(rows) - len(tame)

    def _tame(self, rows: Tensor) -> Tensor:
        """All but the wild ones. Most of a batch is never wild: the features have moved."""
        foam = self.foam
        if not (isinstance(foam, GridFoam) and len(rows)):
            return rows
        values, held = rows.double().cpu().numpy().copy(), foam.extent
        for axis, (low, high) in foam.bounds.items():  # the foam itself accounts for these
            values[:, axis] = values[:, axis].clip(low, high)
        box = None if held is None else np.array(held)
        if len(rows) >= _MAJORITY:
            box = admission.hull(box, admission.bulk(values))
        elif box is None:
            box = admission.hull(None, values[abs(values).sum(1).argmin()])
        admitted = self._admission.admit(foam, box, values, round(foam.time))
        return rows[torch.from_numpy(admitted).to(rows.device)]

    def _answer(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """The output and its gradient, out of sight of checkpointing's hooks."""
        if self.output in ("recall", "novelty"):
            return self._read(rows), None
        if any(each.requires_grad for each in self.foam.parameters()):
            raise NotImplementedError(
                "a FoamLayer cannot train its bandwidth inside an activation checkpoint"
            )
        with private_autograd():
            at = rows.clone().requires_grad_()
            value = self._read(at)
            return value.detach(), torch.autograd.grad(value.sum(), at)[0]

    def _repeat(self, rows: Tensor, answer: replay.Answer) -> Tensor:
        if self.output == "novelty":
            return answer.value
        if answer.gradient is None:
            return _straight_through(rows, answer.value)
        return with_value(rows, answer.value, answer.gradient, _no_curvature)

    def share_foam(self, foam: Foam) -> None:
        """Read another layer's foam from now on, and take a copy of it before learning."""
        self.foam = foam
        self._shares_foam = True

    def _replicate_for_data_parallel(self) -> Self:
        """Replicas are thrown away, so they pass their rows on to this layer."""
        replica = super()._replicate_for_data_parallel()
        replica._original = [self]
        return replica

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.skipped, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self.skipped = int(state)

    def extra_repr(self) -> str:
        return f"output={self.output!r}"


def _straight_through(rows: Tensor, value: Tensor) -> Tensor:
    return value + (rows - rows.detach())


def _within_reach(foam: Foam, box: list[list[float]]) -> bool:
    """Whether no row in the box can be wild."""
    if not isinstance(foam, GridFoam) or len(foam.bounds | foam.periodic) == foam.dim:
        return True
    held = foam.extent
    return held is not None and bool(admission.near(foam, np.array(held), np.array(box)).all())


def _no_curvature(_: Tensor) -> Tensor:
    raise NotImplementedError("a checkpointed FoamLayer in training mode has no second derivative")

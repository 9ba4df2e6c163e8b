"""A foam as it stood at one moment, kept small and on the CPU, to judge many rows by."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from ..kernels import compiled_by_default, named, screen
from ..kernels.fields import Dents
from ..landscape import Landscape
from ..storage import Points, Storage
from .module import FoamModule

_FADED = 2.0**-8  # of a usual row's weight; a lighter dent is left out
_COARSE, _FEW_AXES = 0.7, 3  # bandwidths within which dents are merged, on up to this many axes


class Snapshot:
    """`noise` is one over the effective number of rows."""

    def __init__(self, storage: Storage, noise: float) -> None:
        self._storage = storage
        self.space = storage.space
        self.noise = noise
        self._widths = np.array([self.space.widths])  # a row's own shape, which divides soonest

    @classmethod
    def of(cls, foam: FoamModule) -> Self:
        with foam._lock:
            source, noise = foam._current(), foam._clock.noise
            space = source.space
            storage = source.like(
                space if space.frame.is_cpu else space.with_bandwidth(space.widths, "cpu")
            )
            if source.total and isinstance(storage, Points):
                weight = source.buffer[:, -2]
                kept = weight >= weight.max().clamp_max(_FADED * noise * source.total)
                table = source.buffer.index_select(0, kept.nonzero()[:, 0])
                storage.restore({"dents": table.cpu()}, source.total)
                if foam.dim <= _FEW_AXES:
                    storage.coarsen(_COARSE)
            elif source.total:
                storage.merge(source, 1 / source.total)
        return cls(storage, noise)

    @property
    def empty(self) -> bool:
        return not self._storage.total

    def log_height(self, rows: np.ndarray) -> np.ndarray:
        """`Foam.familiarity` less the `log_peak`, at usable, contiguous float64 rows."""
        if not self._storage.total:
            return np.full(len(rows), -np.inf)
        flat = self._storage.flat
        found = self._reader(rows) if compiled_by_default() and self._reader else None
        if found is None or (flat > -np.inf and np.minimum.reduce(found) <= flat):
            found = self._storage.log_height(torch.from_numpy(rows)).contiguous().numpy()
        return found

    @cached_property
    def _reader(self) -> Any:
        """A short cut to `Storage.log_height`, down to its `flat` ground."""
        field = self._storage.field()
        return (
            None if isinstance(field, Dents) and screen.suits(field) else named("cpu").Reader(field)
        )

    def __getstate__(self) -> dict[str, Any]:
        """With a copy, as multiprocessing would move the tensors from under the reader."""
        storage = copy.deepcopy(self._storage)
        return vars(Snapshot(storage, self.noise))

    def embed(self, rows: np.ndarray) -> np.ndarray:
        """As `Space.embed`."""
        if self.space.periodic:
            return self.space.embed(torch.from_numpy(rows)).numpy()
        return rows / self._widths

    def landscape(self) -> Landscape:
        return Landscape(self._storage, self.noise)

    def draws(self, count: int) -> np.ndarray:
        return self._storage.draw(count, torch.Generator().manual_seed(0)).numpy()

    def pack(self) -> dict[str, Any]:
        return {
            "bandwidth": list(self.space.widths),
            "state": {key: each.clone() for key, each in self._storage.state().items()},
            "total": self._storage.total,
            "noise": self.noise,
        }

    @classmethod
    def unpack(cls, packed: Mapping[str, Any], foam: FoamModule) -> Self:
        """A snapshot of a foam like this one."""
        storage = foam._current().like(foam.space.with_bandwidth(packed["bandwidth"], "cpu"))
        state = {key: each.to("cpu", copy=True) for key, each in packed["state"].items()}
        storage.restore(state, packed["total"])
        return cls(storage, packed["noise"])

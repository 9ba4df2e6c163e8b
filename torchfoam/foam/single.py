"""The short cut for one row at a time, where tensor calls would cost more than the work.

It serves a plain row, on the compiled CPU kernels, with no periodic axis. It declines whatever
needs more, and the foam then takes its general path, which gives the same result. A call of a
Python function is a hundredth of the whole here, so there are few.
"""

from math import exp, log
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import empty
from torch import Tensor, from_numpy

from .._compat import version
from ..kernels import compiled_by_default
from ..storage import Row
from ..tensors import packer
from .clock import LARGEST_GAIN, epoch, exposure
from .module import AUTOMATIC, FoamModule
from .witnesses import slot_at

_IS_FLOAT64 = {
    torch.float32: False,
    torch.float64: True,
    np.dtype("f4"): False,
    np.dtype("f8"): True,
}
_ARRAYS = Tensor, np.ndarray
_BOOL = np.dtype(bool)
_LARGEST_TOTAL = 1e50 * LARGEST_GAIN
_LONGEST_DECAY = 100.0  # in e-foldings; past it the storage may need rescaling


class Recall(NamedTuple):
    position: Tensor  #: `(..., dim)`, where each particle came to rest
    converged: Tensor  #: `(...)`, whether it did


class Shortcut:
    """What stays the same from one lone row to the next. Any other change of the foam drops it."""

    def __init__(self, foam: FoamModule) -> None:
        self.storage = storage = foam._current()
        self.automatic = foam._bandwidth_source == AUTOMATIC
        self.published = foam._published
        #: While this holds, the foam needs no rebuilding, and its memory has not moved.
        self.mark = *foam._mark, storage.buffer.data_ptr()
        self.witnesses = foam._witnesses
        self.addresses = 0, 0  # of those, when `memories` was taken
        self.pack_row, self.pack_stamps = packer(foam.dim), packer(2)
        self.slots = foam._slots
        turnover = foam._clock.turnover(foam.forgetting) if foam._clock.mass else 0.0
        self.slot, self.epoch = slot_at(turnover, self.slots), epoch(turnover)
        self.add: Any = None
        self.descend: Any = None

    def learn(self, foam: FoamModule, row: Row, is_float64: bool, dt: float) -> bool:
        storage, clock, k = self.storage, foam._clock, foam.forgetting
        if not (0 < dt < LARGEST_GAIN and k * dt < _LONGEST_DECAY) or storage.borrowed:
            return False
        decay = exp(-k * dt) if k else 1.0
        weight = exposure(k, dt) if k else dt
        remembered, total, least = clock[1] * decay, storage.total, storage.least_weight
        if not total < LARGEST_GAIN * remembered < _LARGEST_TOTAL:
            return False
        if not least * remembered < weight < remembered / least:
            return False
        clock = clock.after((dt, weight, 1.0, 0.0), decay)
        age = k * clock[0]
        turnover = log(clock[1]) + age
        if self.automatic and epoch(turnover) != self.epoch:
            return False
        add = self.add = self.add or storage.row_adder()
        if not add(row, stored := weight * total / remembered):
            return False
        storage.total = total + stored
        if (slot := slot_at(turnover, self.slots)) != self.slot:
            self.slot = slot
            self._witness((slot - 1) % self.slots, row, log(weight) + age)
        foam._commit(clock, is_float64, self)
        return True

    def _witness(self, at: int, row: Row, stamp: float) -> None:
        """As `Witnesses.take` does for a batch of one."""
        rows, stamps = self.witnesses
        if (addresses := (rows.data_ptr(), stamps.data_ptr())) != self.addresses:
            self.addresses, self.memories = addresses, (rows.numpy().data, stamps.numpy().data)
        self.pack_row(self.memories[0], 8 * len(row) * at, *row)
        self.pack_stamps(self.memories[1], 16 * at, stamp, stamp)


def take(foam: FoamModule, x: Any, dt: float | None) -> Any:
    """Learn `x` over `dt`, or with None give its `Recall`. The result is false if it declined."""
    if not (type(x) in _ARRAYS and compiled_by_default()):
        return None
    nested, is_float64 = foam._storage.space.single_shapes.get(x.shape), _IS_FLOAT64.get(x.dtype)
    if nested is None or is_float64 is None or foam._parameters:
        return None
    row = tuple(x.tolist()[0] if nested else x.tolist())
    with foam._lock:
        cut = foam._shortcut
        same = cut and (clock := cut.published) is foam._buffers["clock"]
        if not (
            same and cut.mark == (version(clock), clock.data_ptr(), cut.storage.buffer.data_ptr())
        ):
            cut = foam._shortcut = Shortcut(foam)
        if dt is not None:
            return cut.learn(foam, row, is_float64, dt)
        if not (total := cut.storage.total):
            return None
        position, rested = empty((1, len(row))), empty(1, _BOOL)
        descend = cut.descend = cut.descend or cut.storage.row_descender()
        if not descend(row, total, position, rested):
            return None
    if not (foam._dtype is torch.float64 if foam._dtype else is_float64):
        position = position.astype(np.float32)
    if not nested:
        return Recall(from_numpy(position[0]), from_numpy(rested.reshape(())))
    return tuple.__new__(Recall, (from_numpy(position), from_numpy(rested)))

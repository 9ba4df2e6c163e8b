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
from .clock import LARGEST_GAIN, Clock, epoch, exposure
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
        self.shape, self.least = (1, foam.dim), storage.least_weight
        # While these hold, the foam needs no rebuilding, and its memory has not moved.
        self.published, self.address = foam._published, storage.buffer.data_ptr()
        self.version, self.clock_address = foam._mark
        self.witnesses = foam._witnesses
        self.memories: Any = None  # of those, to write to
        self.addresses = 0, 0  # theirs, when `memories` was taken
        self.pack_row, self.pack_stamps = packer(foam.dim), packer(2)
        self.slots = foam._slots
        turnover = foam._clock.turnover(foam.forgetting) if foam._clock.mass else 0.0
        self.slot, self.epoch = slot_at(turnover, self.slots), epoch(turnover)
        self.add: Any = None
        self.descend: Any = None

    def learn(self, row: Row, dt: float, clock: Clock, k: float) -> Clock | None:
        """Add the row and give the clock after it; or change nothing."""
        storage = self.storage
        if not (0 < dt < LARGEST_GAIN and k * dt < _LONGEST_DECAY) or storage.borrowed:
            return None
        decay = exp(-k * dt) if k else 1.0
        weight = exposure(k, dt) if k else dt
        remembered, total, least = clock[1] * decay, storage.total, self.least
        if not total < LARGEST_GAIN * remembered < _LARGEST_TOTAL:
            return None
        if not least * remembered < weight < remembered / least:
            return None
        clock = clock.after((dt, weight, 1.0, 0.0), decay)
        age = k * clock[0]
        turnover = log(clock[1]) + age
        if self.automatic and epoch(turnover) != self.epoch:
            return None
        add = self.add = self.add or storage.row_adder()
        if not add(row, stored := weight * total / remembered):
            return None
        storage.total = total + stored
        if (slot := slot_at(turnover, self.slots)) != self.slot:
            self.slot = slot
            self._witness((slot - 1) % self.slots, row, log(weight) + age)
        return clock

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
    own = foam.__dict__  # a module's attributes take three times as long
    nested, is_float64 = own["_storage"].space.single_shapes.get(x.shape), _IS_FLOAT64.get(x.dtype)
    if nested is None or is_float64 is None or own["_parameters"]:
        return None
    row = tuple(x.tolist()[0] if nested else x.tolist())
    with own["_lock"]:
        cut, clock = own["_shortcut"], own["_buffers"]["clock"]
        if not (
            cut
            and clock is cut.published
            and version(clock) == cut.version
            and clock.data_ptr() == cut.clock_address
            and cut.storage.buffer.data_ptr() == cut.address
        ):
            cut = own["_shortcut"] = Shortcut(foam)
        if dt is not None:
            if after := cut.learn(row, dt, own["_clock"], own["forgetting"]):
                FoamModule._commit(foam, after, is_float64, cut)
            return after
        if not (total := cut.storage.total):
            return None
        position, rested = empty(cut.shape), empty(1, _BOOL)
        descend = cut.descend = cut.descend or cut.storage.row_descender()
        if not descend(row, total, position, rested):
            return None
    if not (dtype is torch.float64 if (dtype := own["_dtype"]) else is_float64):
        position = position.astype(np.float32)
    if not nested:
        return Recall(from_numpy(position[0]), from_numpy(rested.reshape(())))
    return tuple.__new__(Recall, (from_numpy(position), from_numpy(rested)))

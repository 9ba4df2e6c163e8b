"""The short cut for one row at a time, where tensor calls would cost more than the work.

It serves a plain row, on the compiled CPU kernels, with no periodic axis. Each function declines
whatever needs more, and the foam then takes its general path, which gives the same result.
"""

from math import exp, log
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy

from ..kernels import compiled_by_default
from ..space import Space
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
_TRUE = np.ones(1, bool)
_LARGEST_TOTAL = 1e50 * LARGEST_GAIN
_LONGEST_DECAY = 100.0  # in e-foldings; past it the storage may need rescaling


def _plain(space: Space, x: Any) -> tuple[list[float], bool, bool] | None:
    """The values of a row that suits, whether it is nested, and whether it is float64."""
    if not ((type(x) is Tensor or type(x) is np.ndarray) and compiled_by_default()):
        return None
    nested, is_float64 = space.single_shapes.get(x.shape), _IS_FLOAT64.get(x.dtype)
    if nested is None or is_float64 is None:
        return None
    return x.tolist()[0] if nested else x.tolist(), nested, is_float64


def learn(foam: FoamModule, x: Any, dt: float) -> bool:
    """Learn `x` if it is such a row, and say whether it was."""
    k = foam.forgetting
    row = _plain(foam._storage.space, x)
    if not (row and 0 < dt < LARGEST_GAIN and k * dt < _LONGEST_DECAY):
        return False
    decay = exp(-k * dt) if k else 1.0
    weight = exposure(k, dt) if k else dt
    with foam._lock:
        storage, clock = foam._current(), foam._clock
        remembered, total, least = clock[1] * decay, storage.total, storage.least_weight
        if storage.borrowed or not total < LARGEST_GAIN * remembered < _LARGEST_TOTAL:
            return False
        if not least * remembered < weight < remembered / least:
            return False
        after = clock.after((dt, weight, 1.0, 0.0), decay)
        age = k * after[0]
        before, turnover = log(clock[1]) + k * clock[0], log(after[1]) + age
        if foam._bandwidth_source == AUTOMATIC and epoch(turnover) != epoch(before):
            return False
        if not storage.add_row(row[0], weight * total / remembered):
            return False
        slots = foam._slots
        if (stop := slot_at(turnover, slots)) != slot_at(before, slots):
            _witness(foam, (stop - 1) % slots, row[0], log(weight) + age)
        foam._commit(after, row[2])
    return True


def _witness(foam: FoamModule, slot: int, row: list[float], stamp: float) -> None:
    """As `Witnesses.take` does for a batch of one."""
    if foam._witness_bytes is None:
        foam._witness_bytes = [each.numpy().data for each in foam._witnesses]
    rows, stamps = foam._witness_bytes
    packer(len(row))(rows, 8 * len(row) * slot, *row)
    packer(2)(stamps, 16 * slot, stamp, stamp)


def recall(foam: FoamModule, x: Any) -> tuple[Tensor, Tensor] | None:
    """The fields of `Recall`, if `x` is such a row and its particle comes to rest."""
    if not (row := _plain(foam._storage.space, x)):
        return None
    values, nested, is_float64 = row
    with foam._lock:
        storage = foam._current()
        position = storage.descend_row(values) if storage.total else None
    if position is None:
        return None
    if not (foam._dtype is torch.float64 if foam._dtype else is_float64):
        position = position.astype("f4")
    found = from_numpy(position), from_numpy(_TRUE.copy())
    return found if nested else (found[0][0], found[1][0])

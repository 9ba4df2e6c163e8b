"""Arguments as tensors, or an error that names them."""

import math
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .checks import non_negative

PRECISE = (torch.float32, torch.float64)
Amount = Tensor | float  #: one number for all rows, or a float64 for each


def as_float_tensor(value: Any, name: str) -> Tensor:
    """`value` as a float32 or float64 tensor. It may share the caller's memory."""
    if isinstance(value, Tensor):
        if value.dtype in PRECISE:
            return value
        if value.is_complex():
            raise TypeError(f"{name} must hold real numbers, got {value.dtype}")
        return value.float() if value.is_floating_point() else value.double()
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(np.float64), math.nan)
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "fiubO" or value is None:
            raise TypeError(f"got {array.dtype if value is not None else None}")
        if array.dtype != np.float32:
            array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a regular array of real numbers: {error}") from None
    flags = array.flags
    return torch.from_numpy(array if flags.c_contiguous and flags.writeable else array.copy())


@cache
def packer(count: int) -> Callable[..., None]:
    """Writes so many float64 numbers at a byte offset, faster than an array takes them."""
    return struct.Struct(f"{count}d").pack_into


def per_row(value: Any, name: str, shape: tuple[int, ...], device: torch.device) -> Amount:
    """A number, or one for each row, that is finite and not negative."""
    if type(value) is float and 0 <= value < math.inf:
        return value
    if isinstance(value, (float, int)):
        return non_negative(value, name)
    values = as_float_tensor(value, name).detach().to(device, torch.float64)
    if not values.ndim:
        return non_negative(values, name)
    if values.shape != shape and values.shape != (math.prod(shape),):
        raise ValueError(
            f"{name} must be a number or one per row, of shape {shape}, got {tuple(values.shape)}"
        )
    values = values.flatten().contiguous()
    if len(values):
        low, high = torch.stack(torch.aminmax(values)).tolist()
        if not (low >= 0 and high < math.inf):
            row = int((~(values.isfinite() & (values >= 0))).nonzero()[0])
            non_negative(values[row], f"{name} of row {row}")
    return values

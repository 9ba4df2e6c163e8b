"""Temporal patterns: a series as rows of its own delayed values."""

from typing import Any

from torch import Tensor

from .checks import as_int
from .tensors import as_float_tensor


def delay_embed(series: Any, length: int, lag: int = 1) -> Tensor:
    """The paper's ψ(t): rows `(f[i], f[i + lag], ...)` of `length` values.

    A series of shape `(n, channels)` gives `length · channels` columns, earliest time first. One
    that is too short gives no rows.

    >>> delay_embed([1, 2, 3, 4, 5], length=2, lag=2).tolist()
    [[1.0, 3.0], [2.0, 4.0], [3.0, 5.0]]
    """
    length, lag, values = (
        as_int(length, "length", 1),
        as_int(lag, "lag", 1),
        as_float_tensor(series, "series"),
    )
    if values.ndim not in (1, 2):
        raise ValueError(f"series must have shape (n,) or (n, channels), got {tuple(values.shape)}")
    values, span = values[:, None] if values.ndim == 1 else values, (length - 1) * lag + 1
    if len(values) < span:
        return values.new_zeros(0, length * values.shape[1])
    return values.unfold(0, span, 1)[:, :, ::lag].transpose(1, 2).contiguous().flatten(1).clone()

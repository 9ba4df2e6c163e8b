"""The float32 matrix product, by the fastest library that torch has for the device."""

import torch
from torch import Tensor

from .._compat import onednn_product

_BITS = 5  # significant in a count of rows


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`, in float32 under autocast too.

    On a CPU torch would call MKL, which leaves half of an AMD core idle. oneDNN does not, but
    compiles for each new shape, so the rows are padded to one of a few counts.
    """
    count = len(a)
    if not (a.is_cpu and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return torch.mm(a, b.T, out=a.new_empty(count, len(b)))
    if extra := -count % (1 << max(count.bit_length() - _BITS, 0)):
        return onednn_product(torch.cat([a, a[:extra]]), b)[:count]
    return onednn_product(a, b)

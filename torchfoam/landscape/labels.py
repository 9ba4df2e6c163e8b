"""Labels for very many rows, with particles rolled only from the rows near a ridge."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..kernels import backend
from ..space import Space
from ..storage import Box

_UNSURE = -2
_SPACINGS = (0.5, 0.125, 0.03125)  # in bandwidths


def label_rows(
    label: Callable[[Tensor], Tensor], x: Tensor, space: Space, box: Box | None = None
) -> Tensor:
    """`label(x)`, for a function that is constant on basins. `box` is around the rows.

    Where it pays, the rows are put in cells and only the corners are labelled. A cell whose corners
    agree gives its rows their label; the rows of the others go on to smaller cells.
    """
    labels, unsure = None, None
    box = box or backend(x).extent(x)
    for spacing in _SPACINGS if space.dim <= 4 else ():
        found = _by_corners(label, x, box, space, spacing) if len(x) > 4096 else None
        if found is None:
            break
        still = (found == _UNSURE).nonzero()[:, 0]
        if labels is None or unsure is None:
            labels, unsure = found, still
        else:
            labels[unsure], unsure = found, unsure[still]
        x = x[still]
    if labels is None:
        return label(x)
    if len(x):
        labels[unsure] = label(x)
    return labels


def _by_corners(
    label: Callable[[Tensor], Tensor], x: Tensor, box: Box, space: Space, spacing: float
) -> Tensor | None:
    """Each row's label or `_UNSURE`; or None if there would be too many corners to gain by."""
    steps = [spacing * width for width in space.widths]
    sizes = [
        int(min((high - low) / step, 2**52)) + 3
        for low, high, step in zip(*box, steps, strict=True)
    ]
    if (size := math.prod(sizes)) > 2**52:
        return None
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(space.dim)]
    low, step, stride = space.frame.new_tensor([box[0], steps, strides])
    keys = backend(x).cell_keys(x, torch.stack([low, 1 / step, stride]))
    if dense := size < 16 * len(x):
        cells = torch.zeros(size, dtype=torch.bool, device=x.device).index_fill_(0, keys, True)
        cells = cells.nonzero()[:, 0]
    else:
        cells, keys = keys.unique(return_inverse=True)
    if len(cells) > len(x) / 3:
        return None
    shifts = stride.new_tensor(list(itertools.product((0, 1), repeat=space.dim))) @ stride
    corners, corner = (cells[:, None] + shifts.long()).unique(return_inverse=True)
    if len(corners) > len(x) / 2:
        return None
    index = corners[:, None] // stride.long() % corners.new_tensor(sizes)
    least, most = label(low + index * step)[corner].aminmax(dim=1)
    agreed = torch.where(least == most, least, _UNSURE)
    if dense:
        agreed = agreed.new_empty(size).index_copy_(0, cells, agreed)
    return agreed.index_select(0, keys)

"""The stencils of the grid, as tables of polynomials that every back end evaluates.

A point at fraction `t` of a cell gives node `j` of its stencil the weight `Σₚ table[p, j] tᵖ`. A
stencil of width `w` starts `w/2 − 1` nodes before the cell.
"""

import math

import torch
from torch import Tensor

#: The uniform cubic B-spline.
BASIS = torch.tensor(
    [[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]], dtype=torch.float64, device="cpu"
).div(6)


def derivatives(basis: Tensor) -> Tensor:
    """The tables of a spline and of its first two derivatives."""
    derive = torch.diag(torch.arange(1, 4, device=basis.device).to(basis.dtype), 1)
    return torch.stack([basis, derive @ basis, derive @ derive @ basis])


DERIVATIVES = derivatives(BASIS)


def blur_taps(nodes_per_bandwidth: Tensor) -> Tensor:
    """One row of Gaussian taps per axis, which completes a dent to its bandwidth.

    Spreading with the B-spline and reading with it each add a third of a squared cell of variance.
    """
    variance = nodes_per_bandwidth.square() - 2 / 3
    radius = 2 * math.ceil(2.45 * math.sqrt(variance.max()))
    nodes = torch.arange(-radius, radius + 1, device=variance.device)
    return torch.softmax(-0.5 * nodes.square() / variance[:, None], dim=1)


def dent_tables(taps: Tensor) -> Tensor:
    """One table per axis that does the spreading and the blur at once."""
    tables = taps.new_zeros(len(taps), 4, taps.shape[1] + 3)
    for node in range(4):
        tables[:, :, node : node + taps.shape[1]] += BASIS[:, node, None] * taps[:, None]
    return tables

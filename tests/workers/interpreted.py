"""Run with TRITON_INTERPRET=1: each Triton kernel, on CPU tensors, against the torch definition."""

import sys

import numpy as np
import torch
from comparing import compare
from helpers import near

from torchfoam import GridFoam, PointFoam, kernels


def grids():
    for dim in (1, 2, 3):
        compare("cuda", GridFoam, dim, "cpu", 3, {0: (-4, 4)} if dim < 3 else None)
    compare("cuda", GridFoam, 1, "cpu", 12_000)  # spread and blurred, over copies of the grid
    foam, x = GridFoam(2, 1.0).learn([[0, 0], [0, 0], [30, 9]]), [[14.0, -20], [19, 40], [1, 1]]
    with kernels.use("cuda"):  # from flat ground
        found = foam.recall(x)
    assert found.converged.all()
    near(found.position, foam.recall(x).position, 1e-6)


def dents():
    rng = np.random.default_rng(0)
    compare("cuda", PointFoam, 2, "cpu", 9, {0: (-4, 4)})
    compare("cuda", PointFoam, 3, "cpu", 150)
    for width, span, dtype in ((0.4, 0, "f4"), (4.0, 0, "f4"), (0.5, 1e4, "f8")):
        rows, x = (rng.normal(size=(n, 20)) + span * (np.arange(n) % 2)[:, None] for n in (40, 2))
        x, known, found = torch.from_numpy(x.astype(dtype)), rng.random((2, 20)) < 0.6, []
        packed = PointFoam(20, width, capacity=36).learn(rows).state_dict()
        for backend in ("cuda", "cpu"):
            foam, at = PointFoam(20, width, capacity=36), x.clone().requires_grad_()
            foam.load_state_dict(packed)
            with kernels.use(backend):
                value = foam.log_density(at)
                found.append([value, *torch.autograd.grad(value.sum(), at)])
                if width < 1:
                    found[-1] += [foam.recall(x).position, foam.expect(x, known=known)]
                if width < 1 and not span:
                    found[-1] += [foam.recall(x[:1], known=known[:1]).position, foam.novelty(x)]
        for pair in zip(*found, strict=True):
            near(*pair, 1e-4 if dtype == "f4" else 1e-7)


if __name__ == "__main__":
    {"grids": grids, "dents": dents}[sys.argv[1]]()

"""A foam's answers on one back end, against those of the torch definition."""

import numpy as np
import torch
from helpers import near

from torchfoam import kernels


def readings(kind, dim, device, count, periodic):
    rng = np.random.default_rng(dim)
    rows = torch.tensor(rng.normal(size=(count, dim)), device=device)
    foam = kind(dim, rng.uniform(1, 2, dim), periodic=periodic, device=device)
    foam.learn(rows, weight=rng.uniform(size=count)).learn(rows[:2].float() + 1)
    x = torch.cat([rows[:9] * 2, rows[:1] + 50]).requires_grad_()
    (gradient,) = torch.autograd.grad(foam(x).sum(), x, create_graph=True)
    (bend,) = torch.autograd.grad(gradient[:, 0].sum(), x)
    missing = foam(torch.full_like(x[:2], torch.nan)).isnan().float()
    return [
        foam(x),
        foam.force(x.detach().float()),
        gradient,
        bend,
        foam.recall(x[:3]).position,
        missing,
    ]


def compare(backend, kind, dim, device, count, periodic=None):
    with kernels.use("reference"):
        wanted = readings(kind, dim, device, count, periodic)
    with kernels.use(backend):
        found = readings(kind, dim, device, count, periodic)
    for a, b, tolerance in zip(found, wanted, [1e-10, 1e-6, 1e-10, 1e-10, 1e-5, 0], strict=True):
        near(a, b, tolerance * float(b.detach().abs().max()))

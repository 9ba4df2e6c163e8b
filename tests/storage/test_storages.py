"""What is particular to the grid, and to the points."""

import sys

import numpy as np
import oracle
import pytest
import torch
from helpers import array, near, python, same_state

from torchfoam import GridFoam, PointFoam


@pytest.mark.parametrize("count", [1, 40, 5000])
def test_bounds(rng, device, count):
    rows, x = rng.normal(size=(5000, 2)) * 6, rng.uniform(-3, 3, (100, 2))
    rows[7] = 1e30
    foam = GridFoam(2, 1.0, bounds=[(-3, 3), (-3, 3)], device=device)
    grid = dict(foam.named_buffers())["grid"]
    for batch in np.split(rows, 5000 // count):
        foam.learn(batch)
    assert foam.grid is grid
    exact = oracle.potential(rows, x)
    near(foam(x), exact, 0.005 * -exact.min())
    near(foam.outside, (np.abs(rows) > 3).any(1).sum(), 1e-6)


def test_everything_outside_the_bounds(device):
    foam = GridFoam(1, 1.0, bounds=[(0, 1)], device=device).learn([50, 60])
    assert (foam.outside, len(foam.attractors().depth)) == (2, 0)
    assert not foam.recall([0.5]).converged


@pytest.mark.parametrize("far", [1e9, 1e50])
def test_a_grid_too_large_to_hold(device, far):
    foam = GridFoam(3, 1.0, forgetting=0.1, device=device).learn([0, 0, 0])
    before = foam.state_dict()
    with pytest.raises(ValueError, match=r"size.*PointFoam"):
        foam.learn([[1, 1, 1], [far] * 3])
    same_state(foam, before)
    near(PointFoam(3, 1.0).learn([[0] * 3, [1e9] * 3]).recall([1e9 + 2] * 3).position, 1e9, 1e-4)


def test_a_grid_of_too_many_dimensions():
    with pytest.raises(ValueError, match=r"size.*PointFoam"):
        GridFoam(500, 1.0)


def test_a_wandering_stream_levels_off(make, rng):
    foam = make(2, 1.0, forgetting=0.05, **{"capacity": 200} if make.func is PointFoam else {})
    sizes, rows = [], rng.normal(size=(20_000, 2)) + 0.03 * np.arange(20_000)[:, None]
    for batch in np.split(rows, 400):
        sizes.append(next(foam.learn(batch).buffers()).numel())
    assert max(sizes[200:]) <= 1.3 * max(sizes[:100])
    exact = oracle.potential(rows[-600:], rows[-50:], weights=oracle.stream_weights(600, 0.05))
    near(foam(rows[-50:]), exact, 0.01 * -exact.min())


@pytest.mark.slow
def test_a_hundred_times_the_capacity(rng, device):
    rows = rng.normal(size=(100_000, 2)) * [1, 0.5] + rng.choice([-3, 0, 4], (100_000, 1))
    foam = PointFoam(2, 0.25, capacity=1000, device=device).learn(rows[:1000])
    assert (foam.size, foam.blur) == (1000, 0)
    for batch in np.split(rows[1000:], 33):
        assert foam.learn(batch).size <= 1000
    exact = oracle.potential(rows, rows[:200], 0.25)
    near(foam(rows[:200]), exact, 0.01 * -exact.min())
    dents = array(foam.dents)
    centre, weight, spread = dents[:, :2], dents[:, 2], dents[:, 3]
    near(weight.sum(), 100_000, 1e-6)
    near(weight @ centre / 100_000, rows.mean(0), 1e-10)
    near(weight @ ((centre**2).sum(1) + 2 * spread / 16) / 100_000, (rows**2).sum(1).mean(), 1e-9)
    assert 0 < foam.blur < 0.5
    if device == "cpu":
        near(PointFoam(2, 0.25, capacity=1000).learn(rows).dents, dents, 1e-9)


def test_merging_over_a_wide_span_in_many_dimensions(rng, device):
    centres = rng.normal(size=(20, 100)) * 5000
    rows = centres[rng.integers(20, size=4000)] + 0.1 * rng.normal(size=(4000, 100))
    foam = PointFoam(100, 1.0, capacity=400, device=device).learn(rows)
    near(foam.log_density(centres), oracle.log_density(rows, centres), 0.01)
    assert len(foam.attractors().depth) == 20


@pytest.mark.skipif(sys.platform != "linux", reason="reads the memory in use from /proc")
@pytest.mark.slow
def test_under_a_memory_cap():
    code = """
import resource, numpy as np, pytest, torch
from torchfoam import GridFoam, PointFoam
def job(n):
    x = torch.randn(n, 3, requires_grad=True)
    PointFoam(3, 1.0).learn(torch.randn(n, 3)).log_density(x).sum().backward()
    return x.grad
job(2000), GridFoam(3, 1.0).learn(np.zeros((2, 3)))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used, used))
resource.setrlimit(resource.RLIMIT_AS, (used + 300 * 2**20,) * 2)
assert job(20_000).isfinite().all()
foam = GridFoam(3, 1.0).learn([0, 0, 0])
for refused in (
    lambda: foam.learn([600, 600, 600]),
    lambda: GridFoam(2, 1e-3, bounds=[(0, 100)] * 2),
    lambda: PointFoam(2, 1.0, capacity=10**12),
    lambda: PointFoam(10**9, 1.0),
    lambda: foam.sample(10**12),
):
    pytest.raises(ValueError, refused)
pytest.raises(MemoryError, foam.learn, [300, 300, 300])
print(foam.mass, round(float(foam([0, 0, 0])), 3))
"""
    assert python("-c", code).split() == ["1.0", "-0.064"]


def test_the_storages_agree(rng):
    rows = rng.normal(size=(900, 3)) + rng.choice([0, 5], (900, 3))
    grid, points = (kind(3, 1.0).learn(rows) for kind in (GridFoam, PointFoam))
    a, b = grid.attractors(), points.attractors()
    near(a.position, b.position, 0.02)
    near(a.barrier, b.barrier, 0.005 * float(b.depth[0]))
    near(a.share, b.share, 0.015)
    assert torch.equal(a.parent, b.parent)
    assert (grid.classify(rows) == points.classify(rows)).double().mean() > 0.998

"""Particles find the minima, their basins and the passes between them, on both storages."""

import numpy as np
import oracle
import pytest
import torch
from helpers import array, near

from torchfoam import GridFoam, PointFoam


def test_the_basin_is_not_the_nearest_centre(make):
    foam = make(1, 1.0).learn([0] * 100 + [6])
    near(foam.recall([3.5, 3.85, 3.88, 4]).position, [0, 0, 6, 6], 0.02)
    assert foam.classify([3.5, 4]).tolist() == [0, 1]
    found = foam.attractors()
    ridge = oracle.potential([0] * 100 + [6], [6, 3.8666])
    near(found.barrier[1], ridge[1] - ridge[0], 2e-5)
    assert found.parent.tolist() == [-1, 0]


def test_flat_ground_is_not_rest(make):
    found = make(1, 1.0).learn([0, 1]).recall([100, -1e9])
    near(found.position, 0.5, 0.02)
    assert found.converged.all()


def test_flat_ground_leads_to_the_nearest_data(make):
    bar = np.c_[np.linspace(0, 30, 200) ** 2 / 30, np.zeros(200)]
    foam = make(2, 1.0).learn(np.r_[bar, [[75, 0]], [[0, 300]]])
    ends = array(foam.recall([[51, 3], [54, 3], [0, 160], [0, 140]]).position)
    assert ends[0, 0] < 30
    near(ends[1:3], [[75, 0], [0, 300]], 0.02)
    assert ends[3, 1] < 1


@pytest.mark.parametrize("start", [[0, 0], [0, 1], [0, -30]])
def test_a_ridge_is_not_a_pattern(make, start):
    foam = make(2, 1.0).learn([[-2, 0], [2, 0]])
    near(foam.attractors().position.abs(), [[1.9987, 0]] * 2, 0.002)
    near(foam.attractors().share, 0.5, 0.003)
    near(foam.recall(start).position.abs(), [1.9987, 0], 0.002)


@pytest.mark.parametrize(
    "rows",
    [
        [-1.0, 1.0],
        np.linspace(0, 60, 3001, dtype="f4"),
        10 * np.c_[np.cos(a := np.arange(400) * np.pi / 200), np.sin(a)],
        np.mgrid[:20, :20].reshape(2, -1).T,
    ],
    ids=["quartic", "plateau", "ring", "lattice"],
)
def test_rounding_makes_no_minima(make, rows):
    found = make(np.ndim(rows), 1.0).learn(rows).attractors()
    near(found.share, [1], 1e-6)
    assert len(found.share) == 1


def test_a_shallow_minimum_is_listed(make):
    assert len(make(1, 1.0).learn([-1.03, 1.03]).attractors().depth) == 2


def test_data_leaves_the_grid(make):
    foam = make(1, 1.0).learn([0.5]).learn([500]).learn([-300])
    near(foam.attractors().position.flatten().sort().values, [-300, 0.5, 500], 0.02)


def test_wrap_around(make):
    foam = make(1, 5.0, periodic={0: (0, 360)}).learn([359, 1])
    assert foam.attractors().position.shape == (1, 1)
    near(foam.attractors().position, 0, 0.1)
    near(foam.recall([350, 10, 170, 725]).position, 0, 0.1)


def test_many_dimensions(rng, device):
    rows = np.repeat([1, -1], 20)[:, None] + 0.05 * rng.normal(size=(40, 200))
    foam = PointFoam(200, 1.0, device=device).learn(rows.astype("f4"))
    assert len(foam.attractors().depth) == len(foam.attractors(3.0).depth) == 2
    assert foam.attractors().log_depth.isfinite().all()
    labels = foam.classify(rows).tolist()
    assert labels == [labels[0]] * 20 + [1 - labels[0]] * 20
    near(foam.log_density(rows), oracle.log_density(rows, rows), 1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_minima_and_barriers_match_a_brute_force_flood(make, seed):
    rows = np.random.default_rng(seed).uniform(0, 18, (70, 2))
    exact, found = oracle.flood(rows), make(2, 1.0).learn(rows).attractors()
    exact = exact[exact[:, 3] > 0.002 * exact[:, 0]]
    keep = found.barrier > 0.002 * found.depth
    match = np.linalg.norm(exact[:, None, 1:3] - array(found.position), axis=2).argmin(1)
    assert sorted(match) == keep.nonzero().flatten().tolist()
    near(found.position[match], exact[:, 1:3], 0.08)
    near(found.depth[match], exact[:, 0], 0.005 * exact[0, 0])
    near(found.barrier[match], exact[:, 3], 0.005 * exact[0, 0])
    assert (found.parent.cpu() < torch.arange(len(keep))).all()
    assert (found.parent[1:] >= 0).all()


@pytest.mark.slow
def test_descent_follows_the_gradient_and_never_climbs(make, rng):
    rows, x = rng.uniform(0, 12, (50, 2)), rng.uniform(0, 12, (150, 2))
    foam = make(2, 1.0).learn(rows)
    found = foam.recall(x)
    assert found.converged.all()
    assert (foam(found.position) <= foam(x)).all()
    near(foam.force(found.position), 0, 1e-9)
    assert (
        np.linalg.norm(array(found.position) - oracle.descend(rows, x), axis=1) < 0.25
    ).mean() > 0.98


@pytest.mark.parametrize("dim", [2, 3])
def test_many_rows_get_the_labels_that_they_would_roll_to(make, rng, dim):
    foam = make(dim, 1.0).learn(rng.uniform(0, 9, (25, dim)))
    x = foam.sample(60_000)
    labels, found = foam.classify(x), foam.attractors()
    rolled = torch.cat([foam.classify(few) for few in x.split(2000)])
    assert (labels != rolled).double().mean() < 5e-4
    if make.func is GridFoam:
        near(found.share, labels.bincount() / len(x), 0.008)


def test_significance(make, rng):
    noise = make(2, 0.15).learn(rng.normal(size=(2000, 2)))
    assert len(noise.attractors().depth) > 10
    assert len(noise.attractors(3.0).depth) == 1
    rows = np.r_[rng.normal(size=500), rng.normal(7, size=500), -9999]
    for weight in (1.0, 1e-3):
        foam = make(1, 0.2).learn(rows, weight=weight)
        labels = foam.classify(rows, 3.0)
        assert labels[-1] == -1
        near(foam.attractors(3.0).share, [0.5, 0.5], 0.003)
        assert labels[:500].mode().values != labels[500:].mode().values
    assert len(make(1, 1.0).learn([0, 50], count=100).attractors(3.0).depth) == 2
    assert len(make(1, 1.0).learn([0, 50]).attractors(3.0).depth) == 0


def test_the_hierarchy_and_its_cuts(make):
    foam = make(1, 1.0).learn([0, 3.5, 30, 34], weight=[10, 6, 9, 8])
    assert foam.attractors().parent.tolist() == [-1, 0, 1, 0]
    x = [0, 3.5, 30, 34]
    assert foam.classify(x, count=3).tolist() == [0, 0, 1, 2]
    assert foam.classify(x, count=2).tolist() == [0, 0, 1, 1]
    near(foam.attractors(count=2).share, [16 / 33, 17 / 33], 1e-3)
    assert foam.name_basins([1, 0, -1, 29], ["a", "b", "a", "c"], count=3) == ["a", "c", None]

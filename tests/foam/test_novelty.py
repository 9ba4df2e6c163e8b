"""Calibrated novelty, on both storages."""

import math

import numpy as np
import pytest
import torch
from helpers import array, near
from sklearn.metrics import roc_auc_score

from torchfoam import PointFoam

SOURCES = {
    "gaussian": lambda rng, n: rng.normal(size=(n, 2)),
    "tight": lambda rng, n: 0.05 * rng.normal(size=(n, 2)) + rng.choice([0, 9], (n, 1)),
    "sparse": lambda rng, n: rng.uniform(0, 150, (n, 2)),
    "heavy": lambda rng, n: rng.standard_t(4, (n, 2)),
}


def is_calibrated(novelty, merged=False):
    """Merging favours the rows that it merged, so fresh ones then seem a little stranger."""
    novelty = array(novelty)
    assert 0.07 < (novelty > 0.9).mean() < (0.15 if merged else 0.13)
    assert 0.003 < (novelty > 0.99).mean() < (0.03 if merged else 0.022)
    near((novelty > 0.5).mean(), 0.5, 0.05)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("batch", [3000, 100])
def test_the_share_of_fresh_rows_that_it_flags(make, rng, source, batch):
    foam = make(2, 0.5)
    for _ in range(3000 // batch):
        foam.learn(SOURCES[source](rng, batch))
    is_calibrated(foam.novelty(SOURCES[source](rng, 5000)))


def test_single_rows_and_forgetting(make, rng):
    foam = make(1, 0.3, forgetting=0.002).learn(rng.normal(size=3000) + 20)
    for row in rng.normal(size=(6000, 1, 1)):
        foam.learn(row)
    is_calibrated(foam.novelty(rng.normal(size=5000)))
    assert foam.novelty(20.0) > 0.99


def test_weights_rhythms_and_shards(make, rng):
    def source(n):
        return rng.normal(size=n) * np.resize([0.2, 3], n) + np.resize([0, 30], n)

    rows, weight = np.r_[source(40_000), np.full(40_000, 99)], np.arange(80_000) < 40_000
    is_calibrated(make(1, 0.3).learn(rows, weight=weight).novelty(source(5000)))
    shards = [make(1, 0.3).learn(source(6000)[start::2]) for start in (0, 1)]
    is_calibrated(shards[0].merge(shards[1]).novelty(source(5000)))


@pytest.mark.parametrize("dim", [1, 4, 8, 12, 64])
@pytest.mark.parametrize("capacity", [32_768, 400])
def test_with_nothing_given(rng, device, dim, capacity):
    mixing, centres = rng.normal(size=(dim, dim)) / np.arange(1, dim + 1), rng.normal(size=(5, dim))
    rows, x = (
        rng.normal(size=(2500, dim)) @ mixing.T + centres[rng.integers(5, size=2500)] for _ in "ab"
    )
    found = PointFoam(dim, capacity=capacity, device=device).learn(rows).novelty(x)
    is_calibrated(found, merged=capacity < 2500)


@pytest.mark.parametrize("dim", [2, 6, 8, 30])
@pytest.mark.parametrize(("count", "forgetting"), [(4500, 0), (12_000, 0), (12_000, 2e-4)])
def test_epochs_over_the_same_rows(rng, device, dim, count, forgetting):
    rows, x = rng.normal(size=(2, 3000, dim))
    foam = PointFoam(dim, forgetting=forgetting, device=device)
    is_calibrated(foam.learn(np.resize(rows, (count, dim))).novelty(x))


@pytest.mark.parametrize("source", ["rounded", "often zero"])
def test_rows_that_coincide_by_nature_are_no_copies(rng, source):
    rows, x = both = rng.normal(size=(2, 3000, 4))
    both[:] = (
        (1.5 * both).round() if source == "rounded" else both * (rng.random((2, 3000, 1)) > 0.3)
    )
    assert 0.07 < (PointFoam(4).learn(rows).novelty(x) > 0.9).float().mean() < 0.13


@pytest.mark.parametrize("dim", [2, 3, 30])
def test_it_rises_with_distance_without_ties(make, rng, dim):
    make = make if dim < 30 else PointFoam
    foam = make(dim, 0.5).learn(rng.normal(size=(500, dim)))
    found = foam.novelty(np.geomspace(3, 1e5, 40)[:, None] * np.ones(dim))
    assert (found.diff() > 0).all()
    assert found[0] > 0.9
    assert found[-1] < 1
    assert foam.novelty(np.zeros(dim)) < 0.3


@pytest.mark.parametrize("dim", [2, 30])
def test_few_rows_and_odd_ones(dim):
    foam, x = PointFoam(dim), torch.tensor([0, 50, math.inf, math.nan])[:, None].expand(4, dim)
    near(foam.novelty(x[:2]), 1, 0)
    for count in (1, 1, 500):
        found = foam.learn(torch.zeros(count, dim)).novelty(x)
        assert found[0] <= 0.5 < found[1] < found[2] == 1
        assert found[3].isnan()
    assert foam.novelty(torch.zeros(2, 0, dim)).shape == (2, 0)


def test_what_has_faded_is_novel_in_many_dimensions(rng):
    old, new = rng.normal(size=(300, 30)) + 5, rng.normal(size=(3000, 30))
    assert (PointFoam(30, forgetting=0.005).learn(old).learn(new).novelty(old) > 0.99).all()


@pytest.mark.slow
def test_real_features(data):
    scores = []
    for path in sorted((data / "features").glob("*.npz")):
        with np.load(path) as file:
            x, unseen = torch.from_numpy(file["x"]).float(), file["y"] % 4 == 0
        learned, familiar = x[~unseen].tensor_split([3 * int((~unseen).sum()) // 4])
        queries = torch.cat([familiar, x[unseen]])
        truth = np.arange(len(queries)) >= len(familiar)
        found = PointFoam(x.shape[1]).learn(learned).novelty(queries)
        scores.append(roc_auc_score(truth, found))
        assert scores[-1] > roc_auc_score(truth, torch.cdist(queries, learned).amin(1)) - 0.03
        assert 0.07 < (found[~truth] > 0.9).float().mean() < 0.13
    assert np.mean(scores) > 0.86


@pytest.mark.parametrize("dim", [2, 30])
def test_learned_rows_as_if_they_were_not(rng, dim):
    rows = np.r_[rng.normal(size=(2000, dim)), np.full((1, dim), 9)]
    found = PointFoam(dim).learn(rows).novelty(rows, learned=True)
    is_calibrated(found)
    assert found[-1] > 0.999

"""Clustering with no parameters."""

import numpy as np
import oracle
import pandas as pd
import pytest
import torch
from helpers import near
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

from torchfoam.estimator import FoamClustering

pytestmark = pytest.mark.slow


def groups(rng, centres, size=200):
    truth = np.repeat(np.arange(len(centres)), size)
    return np.asarray(centres, float)[truth] + rng.normal(size=(len(truth), len(centres[0]))), truth


def test_the_public_sets(data):
    scores = []
    for name in ["s1", "s3", "a2", "unbalance", "d31", "aggregation", "hepta"]:
        table = pd.read_csv(data / "points" / f"{name}.csv")
        truth, model = table.pop("label"), FoamClustering().fit(table)
        assert len(model.cluster_centers_) == truth.nunique(), name
        scores.append(adjusted_rand_score(truth, model.labels_))
    assert np.mean(scores) >= 0.93


def test_protein_angles_across_the_wrap_around(data):
    angles = np.degrees(pd.read_csv(data / "points" / "protein_1hmp_phipsi.csv").to_numpy())
    model = FoamClustering(periodic=dict.fromkeys([0, 1], (-180, 180))).fit(angles)
    helix, sheet, wrapped = model.predict([[-60, -45], [-120, 135], [-120, -175]])
    assert {helix, sheet} == {0, 1}
    assert wrapped == sheet
    near(model.cluster_centers_[[helix, sheet]], [[-60, -45], [-110, 135]], 15)


@pytest.mark.parametrize(
    ("dim", "rows"), [(1, 200), (1, 2000), (2, 2000), (3, 500), (8, 400), (2, 200_000)]
)
def test_one_gaussian_is_one_pattern(rng, dim, rows):
    for _ in range(3):
        assert len(FoamClustering().fit(rng.normal(size=(rows, dim))).cluster_centers_) == 1


@pytest.mark.parametrize("dim", [6, 32, 128])
def test_separated_groups_in_many_dimensions(dim):
    x, truth = make_blobs(400, dim, centers=5, random_state=dim)
    assert adjusted_rand_score(truth, FoamClustering().fit_predict(x)) >= 0.97


def test_shapes_sizes_and_nesting(rng):
    nested = groups(rng, [[0, 0], [7, 0], [60, 0], [67, 0]])
    uneven = groups(rng, [[0, 0], [9, 0], [4, 9]], [2000, 100, 40])
    for x, truth in (nested, uneven, make_moons(1000, noise=0.05, random_state=0)):
        assert adjusted_rand_score(truth, FoamClustering().fit_predict(x)) > 0.97
    pairs = FoamClustering(n_clusters=2).fit_predict(nested[0])
    assert adjusted_rand_score(nested[1] // 2, pairs) == 1


def test_units_and_offsets_are_ignored(rng):
    x = groups(rng, [[0, 0], [6, 1], [2, 8]], [300, 200, 100])[0]
    labels = FoamClustering().fit_predict(x)
    assert (FoamClustering().fit_predict(x * [1000, 1e-6]) == labels).all()
    assert (FoamClustering().fit_predict(x + np.array([1e9, -5])) == labels).mean() > 0.995


@pytest.mark.parametrize(
    "x", [np.ones((50, 2)), [[1.0, 2.0]], np.c_[np.arange(99) ** 0.5, np.zeros(99)]]
)
def test_no_spread(x):
    model = FoamClustering().fit(x)
    assert set(model.labels_) == {0}
    assert np.isfinite(
        [*model.bandwidth_, *model.cluster_centers_[0], *model.score_samples(x)]
    ).all()


def test_rounding_and_copies_make_no_patterns(rng):
    x = rng.normal(size=(3000, 2))
    for table in (x.round(), x.round(1), np.repeat(x[:150], 20, 0)):
        assert len(FoamClustering().fit(table).shares_) == 1
    assert len(FoamClustering().fit(groups(rng, [[0], [8]])[0].round()).shares_) == 2
    assert len(FoamClustering().fit(np.repeat([[0, 0], [5, 5]], 50, 0)).shares_) == 2


@pytest.mark.parametrize("dim", [1, 2, 5])
@pytest.mark.parametrize("stray", [-9999, 1e30])
def test_a_stray_row(rng, dim, stray):
    x, truth = groups(rng, [[0] * dim, [9] * dim], 500)
    labels = FoamClustering().fit_predict(np.r_[x, np.full((1, dim), stray)])
    assert labels[-1] == -1
    assert adjusted_rand_score(truth, labels[:-1]) > 0.99


def test_tensors_weights_and_batches(rng, device):
    x, truth = groups(rng, [[0, 0], [9, 0], [0, 9]])
    weight = np.array([3.0, 1.0, 0.0])[truth]
    model = FoamClustering().fit(
        torch.tensor(x, device=device, requires_grad=True), sample_weight=torch.tensor(weight)
    )
    near(model.shares_, [0.75, 0.25], 0.005)
    near(
        model.score_samples(x[:9]),
        oracle.log_density(x[:400], x[:9], model.bandwidth_, weight[:400]),
        0.01,
    )
    assert model.score_samples([[50, 0]]) > model.score_samples([[90, 0]])
    model = FoamClustering().partial_fit(x[:400]).partial_fit(x[400:] + 1e6)
    assert len(model.cluster_centers_) == 3
    assert len(FoamClustering(bandwidth=1.0).fit([[0], [10]]).cluster_centers_) == 2


def test_scikit_learns_checks():
    results = check_estimator(FoamClustering(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_repeated_rows(rng):
    x = groups(rng, [[10, 10], [30, 10], [10, 30]])[0]
    assert len(FoamClustering().fit(np.r_[np.zeros((300, 2)), x]).shares_) == 4
    assert len(FoamClustering().fit(np.repeat(rng.normal(size=(5, 2)), 100, 0)).shares_) == 5
    for weight in (np.full(600, 20), rng.integers(10, 50, 600)):
        assert len(FoamClustering().fit(x.round(1), sample_weight=weight).shares_) == 3

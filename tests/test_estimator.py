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


def test_a_count_does_not_chain_the_large_groups_together(data):
    with np.load(data / "battery" / "other_square.npz") as file:
        x, truth = file["x"], np.atleast_2d(file["y"])[0]
    assert adjusted_rand_score(truth, FoamClustering(n_clusters=2).fit_predict(x)) > 0.95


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


def count_of(x, **options):
    return len(FoamClustering(**options).fit(x).cluster_centers_)


def test_the_battery_and_real_features(data):
    def mean_score(folder):
        scores = []
        for path in sorted((data / folder).glob("*.npz")):
            with np.load(path) as file:
                labels, truths = FoamClustering().fit_predict(file["x"]), np.atleast_2d(file["y"])
            labels[labels < 0] = -np.arange(1, 1 + (labels < 0).sum())
            scores.append(max(adjusted_rand_score(y[y >= 0], labels[y >= 0]) for y in truths))
        return np.mean(scores)

    assert mean_score("battery") > 0.76
    assert mean_score("features") > 0.58  # without the digits, which score highest


@pytest.mark.parametrize("dim", [1, 2, 3, 6, 12, 128])
@pytest.mark.parametrize("law", ["normal", "uniform"])
def test_noise_is_one_pattern(rng, dim, law):
    counts = [count_of(getattr(rng, law)(size=(rows, dim))) for rows in (50, 200, 1000) * 7]
    assert counts.count(1) >= 20


def test_few_rows_of_unequal_widths(rng):
    centres = np.array([(55, 50), (86, 82), (88, 17), (26, 21), (26, 79)])
    widths = np.array([(9, 6.5), (16, 9), (16, 10), (8, 13), (7.5, 10)])
    truth = np.repeat(np.arange(5), [81, 39, 35, 23, 22])
    assert [count_of(rng.normal(centres[truth], widths[truth])) for _ in range(40)].count(5) > 20


def test_skewed_and_correlated_columns(rng):
    found = []
    for _ in range(60):
        skewed = rng.lognormal(np.log([[10], [200], [5000]]).repeat(600, 0), 0.4, (1800, 2))
        shared = rng.normal(0, 10, 1000)
        slanted = np.c_[shared, shared + 3 * rng.integers(2, size=1000) + rng.normal(0, 0.3, 1000)]
        assert count_of(slanted) == 2
        found.append(count_of(skewed))
    assert found.count(3) >= 57


@pytest.mark.parametrize("codes", [[0, 1], [2007, 2008, 2009], range(2015, 2021)])
def test_an_unrelated_code(rng, codes):
    x, truth = groups(rng, [[0, 0], [8, 8]], 300)
    labels = FoamClustering().fit_predict(np.c_[x, rng.choice(codes, 600)])
    assert adjusted_rand_score(truth, labels) > 0.98


def test_the_penguins_ignore_the_year(data):
    table = pd.read_csv(data / "tables" / "penguins.csv").dropna(subset="body_mass_g")
    labels = FoamClustering().fit_predict(table.select_dtypes("number"))
    assert adjusted_rand_score(table["species"], labels) > 0.6
    assert adjusted_rand_score(table["year"], labels) < 0.02


@pytest.mark.parametrize("digits", [0, 6])
def test_heaped_and_stepped_values(rng, digits):
    for _ in range(5):
        ages = rng.normal(40, 10, (2000, 1)).round(digits)
        ages[:600] = (ages[:600] / 5).round() * 5
        steps = (rng.normal(6.1, 0.3, ages.shape) / 0.208).round() * 0.208
        assert count_of(ages) == count_of(rng.normal(steps, 0.015)) == 1
    assert count_of(groups(rng, np.arange(7.0)[:, None] * 20)[0].round(digits)) == 7


def test_a_small_group_in_many_columns(rng):
    x = rng.normal(size=(30_000, 20))
    x[:600, 0] += 10
    assert adjusted_rand_score(np.arange(30_000) < 600, FoamClustering().fit_predict(x)) > 0.99


def test_groups_in_a_row_in_many_columns(rng):
    x, truth = groups(rng, np.arange(5)[:, None] * np.full(100, 1.5))
    assert adjusted_rand_score(truth, FoamClustering().fit_predict(x)) > 0.97


def test_a_wide_table_in_any_units(rng):
    x = make_blobs(500, 24, centers=4, cluster_std=5, random_state=0)[0]
    one, other = (FoamClustering().fit_predict(x * 10 ** rng.uniform(-4, 4, 24)) for _ in "ab")
    assert adjusted_rand_score(one, other) > 0.99


def test_partial_fit_reaches_what_fit_does(rng):
    x = groups(rng, [[0, 0], [9, 0], [0, 9]], 400)[0]
    x[:100, 1] = 0
    model = FoamClustering()
    for part in np.split(x, [20, 100, 700]):
        model.partial_fit(part)
    assert adjusted_rand_score(FoamClustering().fit_predict(x), model.predict(x)) == 1
    assert (model.labels_ == model.predict(x[700:])).all()


@pytest.mark.parametrize("bandwidth", [None, 0.7])
def test_clusters_keep_their_numbers(rng, bandwidth):
    places = np.array([[0, 0], [9, 9], [-9, 9]])
    model = FoamClustering(bandwidth).partial_fit(groups(rng, places[:2], [300, 100])[0])
    for sizes in ([0, 2000, 0], [0, 0, 9000], [30_000, 0, 0]):
        assert model.partial_fit(groups(rng, places, sizes)[0]).predict(places[:2]).tolist() == [
            0,
            1,
        ]
    near(model.cluster_centers_, places, 0.5)
    near(model.shares_, np.array([30_300, 2100, 9000]) / 41_400, 0.01)
    assert model.parents_[0] == -1


@pytest.mark.parametrize("dim", [2, 30])
def test_far_rows_are_in_no_cluster(rng, dim):
    for centres in ([[0] * dim], [[0] * dim, [9] * dim]):
        model = FoamClustering().fit(groups(rng, centres)[0])
        rows = np.array([-9999, 1e300, 0])[:, None] * np.eye(dim)[0]
        assert (model.predict(rows) < 0).tolist() == [True, True, False]


def test_many_rows_are_labelled_as_few_are(rng):
    x = groups(rng, [[0, 0], [4.5, 0], [0, 9]], 60_000)[0]
    model = FoamClustering().fit(x.astype("f4"))
    assert len(model.shares_) == 3
    assert (model.labels_[::9] == model.predict(x[::9].astype("f4"))).mean() > 0.999


def test_asking_for_more_clusters_than_are_significant(rng):
    x, truth = groups(rng, [[0, 0], [2.7, 0]], 300)
    assert count_of(x) == 1
    assert adjusted_rand_score(truth, FoamClustering(n_clusters=2).fit_predict(x)) > 0.4
    assert count_of(x[:2], n_clusters=5) == 1


@pytest.mark.parametrize("rows", [1000, 5000])
def test_one_column_gains_from_more_rows(rng, rows):
    counts = [count_of(rng.normal(4 * (rng.random((rows, 1)) < 0.4))) for _ in range(10)]
    assert counts.count(2) >= 9


def test_constant_columns_change_nothing(rng):
    x = make_blobs(600, 100, centers=8, cluster_std=14, random_state=0)[0].round()
    labels = FoamClustering().fit_predict(x)
    assert (FoamClustering().fit_predict(np.c_[np.ones(600), x]) == labels).all()

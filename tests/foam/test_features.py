"""`PointFoam` in many dimensions: its sums, its memory past the capacity, and partial cues."""

import copy
import math

import numpy as np
import oracle
import pytest
import torch
from helpers import array, near, same_state
from sklearn.metrics import roc_auc_score

from torchfoam import GridFoam, PointFoam, delay_embed, kernels


def features(data, name):
    with np.load(data / "features" / f"{name}.npz") as file:
        return {key: torch.from_numpy(value).float() for key, value in file.items()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [0.05, 0.4, 1.0, 6.0])
@pytest.mark.parametrize(("offset", "apart"), [(0, 0), (1e4, 0), (0, 3e3), (0, 30)])
def test_sums_at_any_width_and_span(rng, device, dtype, width, offset, apart):
    places = offset + apart * rng.normal(size=(3, 40))
    rows, x = (places[rng.integers(3, size=n)] + rng.normal(size=(n, 40)) for n in (700, 30))
    x, weights = torch.tensor(x, dtype=dtype, requires_grad=True), rng.uniform(0.1, 9, 700)
    found = PointFoam(40, width, device=device).learn(rows, weight=weights).log_density(x)
    exact = oracle.log_density(rows, array(x), width, weights)
    tolerance = 1e-4 if dtype is torch.float32 else 1e-9
    near(found, exact, tolerance * (1 + 2e-3 * np.abs(exact).max()))
    slope = oracle.score(rows, array(x), width, weights)
    near(torch.autograd.grad(found.sum(), x)[0], slope, 3 * tolerance * np.abs(slope).max())


def test_more_dents_than_a_tile_holds_and_a_spike(rng, device):
    rows, x = rng.normal(size=(9000, 20)), rng.normal(size=(9, 20))
    rows[0] = 1e30
    for width in (0.3, 3.0):
        foam = PointFoam(20, width, device=device).learn(rows[:5000])
        foam.log_density(x)
        for part in np.split(rows[5000:], [1, 3100, 3200]):
            foam.learn(part).log_density(x)
        near(foam.log_density(x.astype("f4")), oracle.log_density(rows, x, width), 2e-4)
    assert foam.log_density(np.full((1, 20), np.inf)).isfinite()
    assert foam.log_density(np.full((1, 20), np.nan)).isnan()
    near(foam.recall(np.full((2, 20), 9e29)).position / 1e30, 1, 1e-9)


def test_reduced_precision_and_autocast_change_nothing(rng, device):
    rows, x = rng.normal(size=(2, 300, 32)).astype("f4")
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            foam = PointFoam(32, 0.5, capacity=200, device=device).learn(rows[:200])
            found = foam.log_density(x)
            assert foam.learn(rows[200:]).novelty(x).isfinite().all()
    finally:
        torch.set_float32_matmul_precision(before)
    near(found, oracle.log_density(rows[:200], x, 0.5), 1e-3)


@pytest.mark.parametrize("width", [0.3, 0.8, 1.1, 3.0])
def test_recall_ends_where_the_gradient_leads(rng, device, width):
    rows = rng.normal(size=(300, 24))
    x = rows[:40] + 0.7 * rng.normal(size=(40, 24))
    found = PointFoam(24, width, device=device).learn(rows).recall(x)
    assert found.converged.all()
    near(oracle.score(rows, array(found.position), width), 0, 1e-7)
    wanted = oracle.descend(rows, x, width, steps=300)
    assert (np.linalg.norm(array(found.position) - wanted, axis=1) < 0.05).mean() >= 0.95


@pytest.mark.parametrize("dim", [3, 30])
def test_marginals_and_means(rng, device, dim):
    rows, x = rng.normal(size=(200, dim)) + 50, rng.normal(size=(12, dim)) + 50
    width, known = rng.uniform(0.5, 1, dim), rng.random((12, dim)) < 0.6
    known[0], known[1] = True, False
    foam, cue = PointFoam(dim, width, device=device).learn(rows), np.where(known, x, np.nan)
    marginal, mean = foam.log_density(cue, known=known), foam.expect(cue, known=known)
    for at, some in enumerate(known):
        wanted = oracle.conditional(rows, x[at], width, some)
        near(marginal[at], wanted[0], 1e-9)
        near(mean[at], wanted[1], 1e-9)
    near(foam.expect(cue[2], known=known[2]), mean[2], 1e-12)
    near(foam.expect(x.reshape(3, 4, dim), known=known[2])[0, 2], mean[2], 1e-12)
    at = torch.tensor(x[:3], requires_grad=True, device=device)
    for read in (foam.log_density, foam.expect):
        assert torch.autograd.gradcheck(lambda x, read=read: read(x, known=known[:3]), at)
    assert torch.autograd.gradgradcheck(
        lambda x: foam.log_density(x, known=known[:3]), at, fast_mode=True
    )


@pytest.mark.parametrize("backend", ["reference", None])
def test_merged_dents_have_marginals_too(rng, backend):
    foam = PointFoam(2, 0.3, capacity=30).learn(rng.normal(size=(300, 2)))
    y = torch.linspace(-9, 9, 1801, dtype=torch.float64)
    joint = foam.log_density(torch.stack([torch.full_like(y, 0.4), y], 1)).exp()
    with kernels.use(backend or "cpu"):
        near(foam.log_density([0.4, 0], known=[True, False]), (joint.sum() / 100).log(), 1e-7)
        near(foam.expect([0.4, 0], known=[True, False])[1], joint @ y / joint.sum(), 1e-7)


@pytest.mark.parametrize("count", [1, 200])
def test_recall_is_the_same_again_and_follows_what_is_learned_next(rng, count):
    rows = rng.normal(size=(600, 40))
    foam, cue = PointFoam(40, 0.5).learn(rows), rows[:count] + 1.5 * rng.normal(size=(count, 40))
    first = foam.recall(cue)
    assert torch.equal(foam.recall(cue).position, first.position)
    foam.learn(first.position.unique(dim=0) + 0.02)
    near(foam.recall(cue).position, first.position + 0.01, 1e-5)


def test_a_far_cue_that_sees_one_dent_ends_between_it_and_its_neighbour(rng, device):
    rows = 30 * rng.normal(size=(50, 40))
    way = np.eye(40)[0]
    foam = PointFoam(40, 1.0, device=device).learn(np.r_[rows, rows + way])
    for _ in range(2):
        near(foam.recall(rows - 60 * way).position, rows + way / 2, 1e-5)


def test_new_cues_in_many_columns_blend_their_neighbours(rng, device):
    x = rng.normal(size=(900, 4)) @ rng.normal(size=(4, 40)) + rng.normal(size=(900, 40))
    rows, known = x[:800], rng.random((100, 40)) < 0.7
    foam, cue = PointFoam(40, device=device).learn(rows), np.where(known, x[800:], np.nan)
    found, width = array(foam.expect(cue, known=known)), array(foam.bandwidth)
    squared = np.nansum(((cue[:, None] - rows) / width) ** 2, 2)
    order = squared.argsort(1)
    for mean, apart, which, some in zip(found, squared, order[:, :16], known, strict=True):
        wider = width * math.sqrt(apart.min() / 8)
        wanted = oracle.conditional(rows[which], mean, wider, some)[1]
        near(mean, wanted, 1e-9 if apart.min() > 8 else 1e-2)
    means = found, rows[order[:, :5]].mean(1)
    ours, five_nearest = (np.linalg.norm((each - x[800:])[~known]) for each in means)
    assert ours < five_nearest


def test_cues_that_a_dent_reaches_are_not_blended(rng, device):
    rows = rng.normal(size=(300, 30))
    foam = PointFoam(30, device=device).learn(rows)
    cue = np.r_[rows[:1], rng.normal(size=(3, 30))]
    known = np.arange(30) < np.array([[20], [0], [2], [28]])
    found = foam.expect(cue, known=known)
    for at in range(3):
        wanted = oracle.conditional(rows, cue[at], array(foam.bandwidth), known[at])[1]
        near(found[at], wanted, 1e-9)
    at, mask = torch.tensor(cue, requires_grad=True, device=device), torch.tensor(known)
    assert torch.autograd.gradcheck(lambda x: foam.expect(x, known=known), at)
    slope = torch.func.grad(lambda x: foam.expect(x, known=mask).sum())(at.detach())
    near(slope, torch.autograd.grad(foam.expect(at, known=known).sum(), at)[0], 1e-9)


def test_completion_finds_the_likeliest_value_and_not_the_mean(rng, device):
    rows = np.c_[rng.normal(size=900), rng.choice([-4, 0, 4], 900, p=[0.5, 0.1, 0.4])]
    cue = np.c_[np.linspace(-0.3, 0.3, 20), np.full(20, np.nan)]
    found = PointFoam(2, 0.6, device=device).learn(rows).recall(cue, known=[True, False])
    assert found.converged.all()
    near(found.position[:, 0], cue[:, 0], 0)
    near(found.position[:, 1], -4, 1e-3)


def test_a_periodic_column_is_completed_on_its_circle(device):
    foam = PointFoam(2, [1, 5], periodic={1: (0, 360)}, device=device).learn([[0, 358], [0, 4]])
    near(foam.expect([0, math.nan], known=[True, False]), [0, 1], 1e-6)
    near(foam.recall([0, math.nan], known=[True, False]).position, [0, 1], 1e-6)
    near(foam.log_density([0, math.nan], known=[True, False]), -math.log(2 * math.pi) / 2, 1e-9)


def test_bad_cues():
    foam = PointFoam(2, 1.0).learn([[0, 0]])
    with pytest.raises(TypeError, match="boolean"):
        foam.expect([0, 0], known=[0, 1])
    with pytest.raises(ValueError, match="broadcast"):
        foam.expect([0, 0], known=[True] * 3)
    with pytest.raises(ValueError, match="row 0"):
        foam.recall([math.nan, 0], known=[True, False])
    with pytest.raises(TypeError, match="PointFoam"):
        GridFoam(2, 1.0).log_density([0, 0], known=[True, False])


def test_a_forecast_is_as_good_as_kernel_regression_at_its_best():
    series = [0.3]
    for _ in range(1500):
        series.append(3.9 * series[-1] * (1 - series[-1]))
    rows = delay_embed(series, 3)
    past, future = rows[:1200], rows[1200:]
    found = PointFoam(3).learn(past).expect(future, known=[True, True, False])[:, 2]
    apart = torch.cdist(future[:, :2], past[:, :2]).square() / 2
    tried = [(-apart / width**2).softmax(1) @ past[:, 2] for width in np.geomspace(1e-4, 1, 30)]
    ours, *theirs = ((each - future[:, 2]).square().mean().sqrt() for each in (found, *tried))
    assert ours < 1.2 * min(theirs)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(("dim", "capacity"), [(2, 16), (2, 300), (40, 16), (40, 300)])
def test_merging_keeps_mass_mean_and_spread_and_leaves_no_dead_code(rng, backend, dim, capacity):
    centres = 40 * rng.normal(size=(16, dim))
    rows = centres[rng.integers(16, size=900)] + rng.normal(size=(900, dim)) / 10
    with kernels.use(backend):
        dents = array(PointFoam(dim, 1.0, capacity=capacity).learn(rows).dents)
    centre, weight, spread = dents[:, :-2], dents[:, -2], dents[:, -1]
    assert 0.9 * capacity < len(dents) <= capacity
    near([weight.sum(), *weight @ centre], [900, *rows.sum(0)], 1e-8)
    near(weight @ ((centre**2).sum(1) + dim * spread) / (rows**2).sum(), 1, 1e-12)
    assert np.linalg.norm(centres[:, None] - centre, axis=2).min(1).max() < dim**0.5 / 10
    assert spread.max() < 0.05


def test_a_codebook_follows_its_stream(rng):
    foam = PointFoam(20, capacity=32, forgetting=0.01).learn(rng.normal(size=(1000, 20)))
    foam.learn(rng.normal(size=(2000, 20)) + 30)
    assert (foam.dents[:, 0] > 20).all()


def test_a_distribution(make):
    foam = make(2, [1.0, 2.0]).learn([[0, 0], [20, 5]], weight=[1, 3])
    law = foam.distribution()
    torch.manual_seed(0)
    x = law.sample((100, 50))
    assert isinstance(law, torch.distributions.Distribution)
    assert (x.shape, law.sample().shape, law.expand((3,)).sample().shape) == (
        (100, 50, 2),
        (2,),
        (3, 2),
    )
    near(x.mean((0, 1)), [15, 3.75], 0.4)
    near(law.log_prob(x), foam.log_density(x), 0)
    assert make(1, 1.0).learn([0.0]).distribution().log_prob(torch.zeros(1)).shape == ()


def test_a_resumed_foam_matches_an_unbroken_one(rng, device):
    rows, x = torch.randn(1500, 24) * torch.linspace(1, 3, 1500)[:, None], torch.randn(9, 24)
    whole, parts = (PointFoam(24, forgetting=0.004, capacity=300, device=device) for _ in range(2))
    for batch in rows.split(100):
        whole.learn(batch).log_density(x)
        state, parts = parts.learn(batch).state_dict(), copy.deepcopy(parts).forget()
        parts.load_state_dict(state)
    same_state(whole, parts)
    for read in ("log_density", "novelty"):
        assert torch.equal(getattr(whole, read)(x), getattr(parts, read)(x))


@pytest.mark.slow
def test_there_is_no_cliff_at_the_capacity(data):
    x = features(data, "mnist_pixels")["x"][:2000]
    back = [
        (
            (PointFoam(784, 1.0, capacity=size).learn(x).recall(x[::4]).position - x[::4]).norm(
                dim=1
            )
            < 1
        )
        .float()
        .mean()
        for size in (2000, 1900)
    ]
    assert back[1] > back[0] - 0.1 > 0.8


@pytest.mark.slow
def test_merged_dents_score_well(data):
    sets = features(data, "clinc150")
    foam = PointFoam(384, 0.1, capacity=1024).learn(sets["x"])
    x, truth = torch.cat([sets["familiar"], sets["unfamiliar"]]), [0] * 1500 + [1] * 1000
    assert roc_auc_score(truth, -foam.log_density(x)) > 0.95
    assert roc_auc_score(truth, foam.novelty(x)) > 0.95


@pytest.mark.slow
def test_images_come_back_from_half_their_pixels(data):
    x = features(data, "mnist_pixels")["x"][:2000]
    known = torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) < 0.5
    found = PointFoam(784).learn(x).recall(x.where(known, math.nan), known=known).position
    assert ((found - x).norm(dim=1) < 0.5).float().mean() > 0.98

"""The bandwidth: chosen by the foam, set later, or trained."""

import math

import numpy as np
import oracle
import pytest
import torch
from helpers import array, near, same_state
from scipy.special import logsumexp
from torch import nn

import torchfoam
from torchfoam import FoamLayer, GridFoam, PointFoam


def width_of(rows, **options):
    return array(PointFoam(rows.shape[1], **options).learn(rows).bandwidth)


@pytest.mark.parametrize("dim", [1, 2, 6, 40])
def test_it_is_about_the_likeliest_by_leave_one_out(rng, dim):
    rows = rng.normal(size=(800, dim))
    squared = ((rows[:, None] - rows) ** 2).sum(-1) + np.diag(np.full(800, np.inf))
    tried = np.geomspace(0.05, 2, 40)
    likelihood = [logsumexp(-squared / (2 * h * h), axis=1).mean() - dim * np.log(h) for h in tried]
    widths = [width_of(rng.permutation(rows)).mean() for _ in range(7)]  # each takes other rows
    assert 0.5 < np.median(widths) / tried[np.argmax(likelihood)] < 1.5


@pytest.mark.parametrize("dim", [3, 30])
def test_a_tables_units_and_offsets_do_not_count(rng, dim):
    rows, units = rng.normal(size=(400, dim)), 10 ** rng.uniform(-4, 4, (2, dim))
    first, second = (width_of((rows + 1e3 * at) * unit) / unit for at, unit in enumerate(units))
    near(first / second, 1, 1e-6)


def test_many_columns_of_like_size_share_a_bandwidth(rng):
    rows = rng.normal(size=(400, 100)) * rng.uniform(0.3, 1, 100)
    rows[:, 0], rows[:, 1] = 7, rows[:, 1] * 1e-9
    assert len(set(width_of(rows))) == 1


@pytest.mark.parametrize("dim", [2, 40])
def test_copies_spikes_and_constant_columns(rng, dim):
    rows = rng.normal(size=(600, dim))
    plain = width_of(rows).mean()
    spiked = np.where(np.arange(600)[:, None] % 100, rows, 1e20)
    for other in (np.tile(rows, (5, 1)), np.repeat(rows, 5, 0), spiked, np.c_[rows, np.ones(600)]):
        assert 0.55 < width_of(other).mean() / plain < 1.8
    for lone in (rows[:1], rows[[0] * 50]):
        near(width_of(lone), 1, 0)
        near(PointFoam(dim).learn(lone).recall(rows[1]).position, rows[0], 1e-6)


@pytest.mark.parametrize("dim", [2, 32])
@pytest.mark.parametrize("before", [0.01, 100])
def test_it_follows_features_that_change_scale(rng, dim, before):
    foam = PointFoam(dim, forgetting=math.log(2) / 200).learn(before * rng.normal(size=(500, dim)))
    rows = rng.normal(size=(1000, dim))
    for batch in np.split(rows, 20):
        foam.learn(batch)
    assert (
        0.5 < array(foam.bandwidth).mean() / width_of(rows, forgetting=foam.forgetting).mean() < 2
    )


@pytest.mark.parametrize("dim", [2, 20])
def test_batching_changes_nothing(rng, dim):
    rows = rng.normal(size=(700, dim)) * np.linspace(1, 4, 700)[:, None]
    whole, parts = (PointFoam(dim, forgetting=0.01, capacity=150) for _ in range(2))
    for part in np.split(rows, [*range(1, 200), 333, 600]):
        parts.learn(part)
    near(whole.learn(rows).bandwidth, parts.bandwidth, 1e-9)
    near(whole.log_density(rows), parts.log_density(rows), 1e-6)


def test_a_periodic_axis(rng):
    foam = PointFoam(1, periodic={0: (0, 0.1)}).learn(rng.normal(0, 0.005, 500) % 0.1)
    assert 0.0005 < foam.bandwidth < 0.005
    assert len(foam.attractors(3).depth) == 1


def test_setting_it_keeps_the_memory(rng, tmp_path):
    rows, x = rng.normal(size=(2, 50, 3))
    foam = PointFoam(3).learn(rows[:30])
    foam.bandwidth = [0.5, 1, 2]
    near(foam.learn(rows[30:]).log_density(x), oracle.log_density(rows, x, [0.5, 1, 2]), 1e-9)
    with pytest.raises(ValueError, match="bandwidth"):
        foam.bandwidth = -1
    for fresh in (PointFoam(3), PointFoam(3, 9.0)):
        fresh.load_state_dict(foam.state_dict())
        near(fresh.learn(x).bandwidth, [0.5, 1, 2], 0)
    foam.bandwidth = None
    foam.save(tmp_path / "a.foam")
    loaded = torchfoam.load(tmp_path / "a.foam")
    assert loaded.automatic
    same_state(loaded.learn(x * 9), foam.learn(x * 9))
    with pytest.raises(AttributeError):
        GridFoam(1, 1.0).bandwidth = 2.0


def test_merged_dents_keep_their_spread(rng):
    rows = rng.normal(size=2000)
    foam = PointFoam(1, 0.5, capacity=8).learn(rows)
    foam.bandwidth = 0.2
    near(foam.sample(200_000).var(), rows.var() + 0.04, 0.012)


def test_shards_that_chose_their_own_bandwidths_merge(rng):
    rows = rng.normal(size=(600, 20))
    foam = PointFoam(20).learn(rows[:100]).merge(PointFoam(20).learn(rows[100:]))
    near(
        foam.log_density(rows[:9] + 1),
        oracle.log_density(rows, rows[:9] + 1, array(foam.bandwidth)),
        1e-9,
    )


@pytest.mark.parametrize(("dim", "shape"), [(2, ()), (2, (2,)), (20, (1,)), (20, (20,))])
def test_a_parameter_gets_the_analytic_gradient(rng, device, dim, shape):
    rows, x = rng.normal(size=(40, dim)), rng.normal(size=(5, dim)) / 2
    width = nn.Parameter(torch.tensor(rng.uniform(0.6, 1, shape), device=device))
    foam = PointFoam(dim, width).learn(rows)
    assert [*foam.parameters()] == [width]
    known = np.arange(dim) > 0
    reads = {
        foam.log_density: lambda h: oracle.log_density(rows, x, h),
        foam.potential: lambda h: oracle.potential(rows, x, h),
        foam.force: lambda h: oracle.force(rows, x, h),
        lambda x: foam.expect(x, known=known): lambda h: [
            oracle.conditional(rows, each, h, known)[1] for each in x
        ],
    }
    for read, exact in reads.items():
        along = rng.uniform(0.5, 1, shape)
        ahead, behind = (np.sum(exact(array(width) + step * along)) for step in (1e-6, -1e-6))
        found = (array(torch.autograd.grad(read(x).sum(), width)[0]) * along).sum()
        near(found / ((ahead - behind) / 2e-6), 1, 1e-5)


def test_a_parameter_is_trained_saved_and_loaded(rng):
    def build():
        return FoamLayer(PointFoam(1, nn.Parameter(torch.tensor(3.0)), capacity=99), "log_density")

    layer, fresh, x = build(), build(), torch.randn(50, 1)
    optimiser = torch.optim.Adam(layer.parameters(), 0.1)
    for _ in range(60):
        optimiser.zero_grad()
        (-layer(torch.randn(32, 1)).mean()).backward()
        optimiser.step()
    assert 0 < layer.foam.bandwidth.abs() < 0.8
    fresh.load_state_dict(layer.state_dict())
    near(fresh.eval()(x), layer.eval()(x), 1e-6)
    with pytest.raises(TypeError, match="PointFoam"):
        GridFoam(1, nn.Parameter(torch.tensor(1.0)))


@pytest.mark.parametrize("junk", [0.0, math.nan])
def test_a_parameter_that_to_empty_left_unset_is_loaded_over(rng, junk):
    saved, fresh = (PointFoam(2, nn.Parameter(torch.tensor(0.7))) for _ in "ab")
    saved.learn(x := rng.normal(size=(20, 2)))
    nn.init.constant_(fresh.bandwidth, junk)
    fresh.to("cpu").load_state_dict(saved.state_dict())
    near(fresh.log_density(x), saved.log_density(x), 0)


def test_a_foam_that_forgets_has_no_bandwidth_left_over(rng):
    rows, fresh = 1e-3 * rng.normal(size=(200, 20)), PointFoam(20)
    foam = PointFoam(20).learn(rows).forget()
    near(foam.log_density(rows), fresh.log_density(rows), 0)
    near(foam.learn(rows).bandwidth, fresh.learn(rows).bandwidth, 0)
    assert PointFoam(1, 3.0).learn([0.0]).forget().bandwidth == 3

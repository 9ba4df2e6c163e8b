"""Learning and reading, on both storages, against the oracle."""

import math
import threading

import numpy as np
import oracle
import pytest
import torch
from helpers import array, near, same_state
from torchdiffeq import odeint

from torchfoam import GridFoam, PointFoam, delay_embed


@pytest.mark.parametrize("dim", [1, 2, 3, 4])
@pytest.mark.parametrize("k", [0.0, 0.01])
def test_accuracy_however_batched(make, rng, dim, k):
    width = rng.uniform(0.5, 2, dim)
    rows, x = (rng.normal(3, 1, (n, dim)) * width for n in (600, 200))
    dt, weight = rng.uniform(0.1, 2, 600), rng.uniform(0.1, 3, 600)
    weights = oracle.stream_weights(600, k, dt, weight)
    whole = make(dim, width, forgetting=k).learn(rows, dt=dt, weight=weight)
    pieces = make(dim, width, forgetting=k)
    for part in np.split(np.arange(600), [1, 2, 5, 40, 599]):
        pieces.learn(rows[part], dt=dt[part], weight=weight[part])
    exact, force = oracle.potential(rows, x, width, weights), oracle.force(rows, x, width, weights)
    near(whole(x), exact, 0.005 * -exact.min())
    near(whole.force(x), force, 0.01 * np.abs(force).max())
    near(pieces(x), whole(x), 1e-11 * -exact.min())
    near([whole.mass, pieces.mass], weights.sum(), 1e-9)
    near([whole.time, pieces.time], dt.sum(), 1e-9)
    near(
        [whole.effective_rows, pieces.effective_rows],
        weights.sum() ** 2 / weights.dot(weights),
        1e-6,
    )


@pytest.mark.parametrize("dim", [1, 2, 3, 4])
@pytest.mark.parametrize("offset", [0.0, 0.13, 0.245])
def test_one_dent(make, rng, dim, offset):
    row = np.full((1, dim), offset)
    x = np.r_[row, rng.normal(size=(300, dim))]
    foam, exact = make(dim, 1.0).learn(row), oracle.potential(row, x)
    near(foam(x), exact, 0.005 * -exact.min())
    near(foam.attractors().position, row, 0.02)


@pytest.mark.parametrize("dim", [1, 2])
def test_a_crowded_batch_on_many_threads(make, rng, dim, threads):
    spots, x = rng.normal(size=(7, dim)), rng.normal(size=(50, dim))
    foam = make(dim, 1.0).learn(np.tile(spots, (60_000, 1)).astype("f4"), weight=0.4)
    exact = oracle.potential(spots, x)
    near(foam(x), exact, 0.005 * -exact.min())
    near(foam.mass, 168_000, 1e-6)


@pytest.mark.parametrize("k", [0.0, 0.7])
def test_equations_3_and_4(make, rng, k):
    eta, x = torch.tensor(rng.normal(size=12)), torch.linspace(-4, 4, 41).double()

    def dent(t):
        return (-((x - eta[min(int(t / 0.25), 11)]) ** 2) / 2).exp() / math.sqrt(2 * math.pi)

    options = {"options": {"jump_t": torch.arange(1, 12).double() / 4}, "rtol": 1e-8}
    u = odeint(lambda t, u: -dent(t) - k * u, 0 * x, x.new_tensor([0, 3]), **options)[-1]
    v = odeint(
        lambda t, v: -(v + dent(t)) / t - k * v, -dent(0), x.new_tensor([1e-6, 3]), **options
    )[-1]
    foam = make(1, 1.0, forgetting=k).learn(eta, dt=0.25)
    near(foam(x) * foam.mass, u, 0.005 * -u.min())
    near(foam(x) * foam.mass / foam.time, v, 0.005 * -v.min())


def test_cancellation(make):
    foam = make(1, 1.0).learn(torch.tensor([1e6, 1e6 + 8]))
    near(foam.log_density(torch.tensor([1e6 + 1])), -2.112, 0.003)
    if make.func is PointFoam:
        near(foam.learn(torch.zeros(1)).log_density(torch.tensor([1e6 + 1])), -2.518, 0.001)


def test_callers_arrays_are_neither_kept_nor_changed(make):
    rows, weight = np.array([0, 10]), np.array([1.0, 3.0])
    foam = make(1, 1.0, forgetting=1e-9).learn(rows, weight=weight)
    assert (rows.tolist(), weight.tolist()) == ([0, 10], [1, 3])
    rows[:], weight[:] = 5, 5
    near(foam.log_density([0, 10]), [-2.305, -1.207], 0.003)


def test_decay_arithmetic(make):
    k, dt, weight = math.log(2), [1, 1, 1e6, 1], [1, 1, 0, 1]
    foam = make(1, 1.0, forgetting=k).learn([0.0]).learn([10.0])
    found = foam.attractors()
    near(found.position, [10, 0], 0.02)
    near(found.depth[0] / found.depth[1], 2, 0.005)
    foam.learn([20.0], gap=1e6)
    batch = make(1, 1.0, forgetting=k).learn([0, 10, 15, 20], dt=dt, weight=weight)
    for each in (foam, batch):
        near(each.attractors().position, [20], 0.02)
        near([each.mass, each.time], [0.5 / k, 1e6 + 3], 1e-9)


def test_fast_forgetting_row_by_row(make, rng):
    rows, x = rng.normal(size=(1500, 2)), rng.normal(size=(20, 2))
    foam = make(2, 1.0, forgetting=0.9)
    for row in rows:
        foam.learn(row)
    exact = oracle.potential(rows[-100:], x, weights=oracle.stream_weights(100, 0.9))
    near(foam(x), exact, 0.005 * -exact.min())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [0, math.inf, math.nan, 1]}, "row 1 has inf"),
        ({"x": np.r_[np.zeros(700), np.nan, np.zeros(300)]}, "row 700 has nan"),
        ({"x": np.array([[np.nan]])}, "row 0 has nan"),
        ({"x": np.ma.masked_equal([1.0, 2.0], 2)}, "row 1"),
        ({"x": [1e200]}, "row 0"),
        ({"x": [[1, 2]]}, r"shape \(\.\.\., 1\)"),
        ({"x": ["a"]}, "real numbers"),
        ({"x": [1, 2], "weight": [1, -1]}, "weight of row 1"),
        ({"x": [1, 2], "weight": [1, 2, 3]}, "one per row"),
        ({"x": [1, 2], "weight": 1e300}, "too large"),
        ({"x": np.ones((1, 1)), "dt": math.nan}, "dt must be finite"),
    ],
)
def test_bad_input_changes_nothing(make, arguments, message):
    foam = make(1, 1.0, forgetting=0.1).learn([3.0])
    before = foam.state_dict()
    with pytest.raises((ValueError, TypeError), match=message):
        foam.learn(**arguments)
    same_state(foam, before)


@pytest.mark.parametrize(
    "options",
    [
        {"dim": 0},
        {"bandwidth": 0},
        {"bandwidth": [1, 2, 3]},
        {"forgetting": -1},
        {"periodic": {2: (0, 9)}},
        {"periodic": {0: (9, 0)}},
        {"dtype": torch.half},
    ],
)
def test_bad_settings_are_named(make, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make(**{"dim": 2, "bandwidth": 1.0} | options)


def test_nothing_learned(make):
    foam, x = make(2, 1.0).learn(torch.zeros(0, 2)).learn([[1, 1]], weight=0), torch.ones(3, 2)
    near(foam(x), 0, 0)
    near(foam.force(x), 0, 0)
    near(foam.recall(x).position, x, 0)
    assert foam.log_density(x).isfinite().all()
    assert not foam.recall(x).converged.any()
    assert foam.attractors().position.shape == (0, 2)
    assert foam.classify(x).tolist() == [-1] * 3
    with pytest.raises(ValueError, match="empty"):
        foam.sample(1)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (5,), (2, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_shapes_and_dtypes(make, shape, dtype):
    x = torch.rand(*shape, 2, dtype=dtype)
    foam = make(2, 1.0).learn(torch.zeros(2, 2)).learn(x)
    assert foam(x).shape == foam.log_density(x).shape == foam.classify(x).shape == shape
    assert foam.recall(x).converged.shape == shape
    assert foam.force(x).shape == foam.recall(x).position.shape == (*shape, 2)
    assert foam(x).dtype == foam.force(x).dtype == foam.recall(x).position.dtype == dtype
    assert foam.float().recall(x).position.dtype == foam(x).dtype == torch.float32


def test_derivatives(make, rng, device):
    foam = make(2, [1.0, 0.5]).learn(rng.normal(size=(40, 2)))
    x = torch.tensor(rng.normal(size=(3, 2)) / 2, requires_grad=True, device=device)
    for read in (foam, foam.log_density):
        assert torch.autograd.gradcheck(read, x)
        assert torch.autograd.gradgradcheck(read, x)
    assert torch.autograd.gradcheck(foam.force, x)
    near(torch.func.vmap(torch.func.grad(foam))(x), -foam.force(x), 1e-12)
    near(torch.func.jacrev(foam.force)(x[0]), -torch.autograd.functional.hessian(foam, x[0]), 1e-12)
    (first,) = torch.autograd.grad(foam(x).sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        second.sum().backward()


def test_backward_uses_the_field_that_forward_saw(make, rng):
    rows = rng.normal(size=(30, 2))
    found = []
    for learns in (False, True):
        foam, x = (
            make(2, 1.0).learn(rows),
            torch.ones(4, 2, dtype=torch.float64, requires_grad=True),
        )
        value = foam.log_density(x).sum()
        foam.learn(rows[: 9 * learns] + 1)
        (gradient,) = torch.autograd.grad(value, x, create_graph=True)
        found.append(torch.cat([gradient, *torch.autograd.grad(gradient.square().sum(), x)]))
    near(*found, 1e-12)


def test_inference_mode(make):
    with torch.inference_mode():
        foam = make(1, 1.0).learn([0.0]).learn([40.0, 41.0])
        near(foam.force([1.0]), oracle.force([0, 40, 41], [1]), 1e-3)
        assert len(foam.attractors(1.0).depth) <= 2
    assert foam.learn([1.0]).learn([2.0, 3.0]).mass == 6


def test_far_and_missing_queries(make):
    foam = make(1, 1.0).learn([0, 1])
    x = torch.tensor([100.0, 1e30, -math.inf], requires_grad=True)
    assert foam.log_density(x).isfinite().all()
    assert torch.autograd.grad(foam.log_density(x).sum(), x)[0].isfinite().all()
    assert foam([math.nan]).isnan().all()
    for query in (foam.recall, foam.classify):
        with pytest.raises(ValueError, match="row 1"):
            query([0, math.nan])
    if make.func is PointFoam:
        near(foam.log_density([100.0]), -4902.112, 1e-3)


def test_sample(make):
    foam = make(2, [1.0, 2.0]).learn([[0, 0], [20, 5]], weight=[1, 3])
    x = array(foam.sample(40_000, torch.Generator().manual_seed(0)))
    far = x[x[:, 0] > 10]
    near(len(far) / len(x), 0.75, 0.01)
    near([far.mean(0), far.std(0)], [[20, 5], [1, 2]], 0.04)
    near(foam.sample(40_000, torch.Generator().manual_seed(0)), x, 0)


@pytest.mark.parametrize("seed", range(3))
def test_shards_shifts_and_scales_change_nothing(make, seed):
    rng = np.random.default_rng(seed)
    rows, x = rng.normal(size=(300, 2)) * 3, rng.normal(size=(50, 2))
    rows[200:] += 30
    whole = make(2, 1.0).learn(rows)
    merged = make(2, 1.0)
    for shard in np.split(rows, [0, 70, 200]):
        merged.merge(make(2, 1.0).learn(shard))
    near(merged(x), whole(x), 1e-14)
    near([merged.mass, merged.time, merged.effective_rows], 300, 1e-9)
    scale, shift = 10 ** rng.uniform(-6, 6, 2), rng.normal(size=2) * 1e7
    moved = make(2, scale).learn((rows + shift) * scale)
    near(moved((x + shift) * scale) * scale.prod(), whole(x), 0.005 * -float(whole(x).min()))
    near(whole.merge(whole)(x), merged(x), 1e-14)


def test_unlike_foams_do_not_merge(make):
    with pytest.raises(ValueError, match="different bandwidth"):
        make(1, 1.0).merge(make(1, 2.0))
    with pytest.raises(TypeError, match="PointFoam into a GridFoam"):
        GridFoam(1, 1.0).merge(PointFoam(1, 1.0))


def test_the_density_integrates_to_one(make, rng):
    foam = make(1, 0.7, forgetting=0.05).learn(rng.normal(size=500) * 4)
    near(-foam(np.arange(-30, 30, 0.05)).sum() * 0.05, 1, 1e-9)


@pytest.mark.parametrize("width", [3.0, 25.0, 140.0])
def test_periodic_axes(make, rng, width):
    rows, x = rng.uniform([-400, 0], [800, 3], (60, 2)), rng.uniform([-400, 0], [800, 3], (200, 2))
    images = np.concatenate([rows + np.array([360 * turn, 0]) for turn in range(-9, 10)])
    foam = make(2, [width, 1], periodic={0: (-180, 180)}).learn(rows)
    exact = 19 * oracle.potential(images, x, [width, 1])
    near(foam(x), exact, (0.005 if make.func is GridFoam else 1e-10) * -exact.min())
    force = 19 * oracle.force(images, x, [width, 1])
    near(foam.force(x), force, 0.01 * np.abs(force).max())
    assert foam.sample(500)[:, 0].abs().max() <= 180
    near(foam.attractors().share.sum(), 1, 1e-6)


def test_two_threads_on_one_foam(make, rng):
    rows, foam = rng.normal(size=(2, 150, 2)).cumsum(1), make(2, 1.0)

    def work(part):
        for row in part:
            foam.learn(row).recall(row)
            foam.state_dict()

    threads = [threading.Thread(target=work, args=[part]) for part in rows]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert foam.mass == 300
    near(foam(rows), make(2, 1.0).learn(rows)(rows), 1e-12)


def test_delay_embed():
    series = torch.arange(10.0).view(5, 2)
    assert delay_embed(series, 2, 3).tolist() == [[0, 1, 6, 7], [2, 3, 8, 9]]
    assert delay_embed([1, 2], 3).shape == (0, 3)


def test_forget(make):
    foam = make(1, 1.0, forgetting=0.1).learn([0.0, 500.0]).forget()
    assert (foam.mass, foam.time, foam.effective_rows) == (0, 2, 0)
    assert len(foam.attractors().depth) == 0
    near(foam.learn([7.0])([7.0, 0.0]), oracle.potential([7], [7, 0]), 0.002)
    assert next(foam.buffers()).numel() < 100


def test_familiarity_is_the_log_density_without_a_floor(make):
    foam, x = make(1, 1.0).learn([0.0]), [0.5, 2.0, 30.0, -300.0]
    near(foam.familiarity(x)[:2], foam.log_density(x[:2]), 1e-12)
    near(foam.familiarity(x).cpu() / torch.tensor(oracle.log_density([0], x)), 1, 0.02)


def test_an_error_after_a_long_gap_loses_nothing():
    foam = GridFoam(2, 1.0, forgetting=1.0).learn([[0, 0], [1, 1]])
    before = foam.state_dict()
    with pytest.raises(ValueError, match="PointFoam"):
        foam.learn([[0, 0], [1e6, 1e6]], gap=[1e6, 0])
    same_state(foam, before)

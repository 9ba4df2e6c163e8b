"""Eq. 1 in time, and foams driven in continuous time."""

import math

import numpy as np
import oracle
import pytest
import torch
from helpers import near
from scipy.integrate import solve_ivp

from torchfoam import drive, flow


def bowl(x):
    return x.square().sum(-1) / 2


def test_one_moving_particle_among_many_at_rest():
    x = torch.zeros(10_000, 2)
    x[0] = 1
    path = flow(bowl, x, np.array([0, 1, 2]) + 1e9)
    assert path.shape == (3, 10_000, 2)
    assert not path.requires_grad
    near(path[:, 0, 0], np.exp([0, -1, -2]), 3e-5)


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_gradients_reach_the_start_and_the_potential(noise):
    x, stiffness = torch.ones(1, 1, requires_grad=True), torch.tensor(2.0, requires_grad=True)
    flow(lambda x: stiffness * bowl(x), x, [0, 1], noise=noise)[-1].sum().backward()
    near(x.grad, math.exp(-2), 1e-3)
    end = flow(lambda x: stiffness * bowl(x), x.detach(), [0, 1])[-1].sum()
    near(torch.autograd.grad(end, stiffness)[0], -math.exp(-2), 1e-3)


def test_flow_on_a_foam(make, rng):
    rows, start = rng.normal(size=(10, 2)) + 1e6, np.array([1.5, -1.0]) + 1e6
    foam, x = make(2, 1.0).learn(rows), torch.tensor(start, requires_grad=True)
    exact = solve_ivp(lambda _, x: oracle.force(rows, x)[0], (0, 30), start, rtol=1e-13, atol=1e-9)
    end = flow(foam, x, [0, 30])[-1]
    near(end, exact.y[:, -1], 0.01)
    nudged = flow(foam, start + np.array([1e-3, 0]), [0, 30])[-1]
    near(torch.autograd.grad(end[0], x)[0][0], (nudged - end)[0] / 1e-3, 0.005)
    with torch.inference_mode():
        near(flow(foam, start, [0, 30])[-1], end, 1e-9)
        near(flow(bowl, torch.ones(1), [0, 1])[-1], math.exp(-1), 1e-4)


@pytest.mark.parametrize("stiffness", [1, 100])
@pytest.mark.slow
def test_noise_reaches_the_boltzmann_spread(stiffness):
    def run():
        seeded = torch.Generator().manual_seed(0)
        x = torch.zeros(20_000, 1)
        return flow(lambda x: stiffness * bowl(x), x, [0, 5], noise=0.5, generator=seeded)[-1]

    near(run().var() * stiffness, 0.5, 0.015)
    if stiffness == 1:
        assert torch.equal(run(), run())


@pytest.mark.slow
def test_noise_on_a_foam(make, rng):
    foam = make(1, 1.0, periodic={0: (-4, 4)}).learn([0.0])
    x = flow(foam, rng.uniform(-4, 4, 20_000), [0, 50], noise=0.2)[-1]
    at = np.linspace(-4, 4, 801)
    law = np.exp(-oracle.potential([0], at) / 0.2)
    near(
        (((x + 4) % 8 - 4).abs() < 1).double().mean(), law[np.abs(at) < 1].sum() / law.sum(), 0.015
    )


def test_a_long_way_does_not_loosen_the_end():
    near(flow(bowl, torch.tensor([1000.0]), [0, 20])[-1], 1000 * math.exp(-20), 2e-6)


def test_bad_flows():
    assert flow(bowl, torch.zeros(0, 2), [0, 1]).shape == (2, 0, 2)
    with pytest.raises(ValueError, match="increasing"):
        flow(bowl, torch.ones(1), [1, 0])
    with pytest.raises(ValueError, match="x must be finite"):
        flow(bowl, [math.nan], [0, 1])
    with pytest.raises(ValueError, match="diverged"):
        flow(lambda x: -(x**4).sum(-1), torch.ones(1), [0, 10])


@pytest.mark.parametrize("stimulus", [lambda t: 3 * np.sin(5 * t), lambda t: 4.0 * (t % 1 > 0.3)])
def test_a_stimulus_in_continuous_time(make, stimulus):
    foam, x, t = (
        make(1, 0.5, forgetting=0.3),
        np.linspace(-4, 5, 60),
        (np.arange(20_000) + 0.5) / 2000,
    )
    drive(foam, lambda t: stimulus(float(t)), [0, 4, 10])
    exact = oracle.potential(stimulus(t), x, 0.5, oracle.stream_weights(len(t), 0.3, 1 / 2000))
    near(foam(x), exact, 0.005 * -exact.min())
    near(foam.time, 10, 1e-9)


@pytest.mark.slow
def test_particles_follow_a_foam_as_it_learns(make):
    foam = make(1, 0.5, forgetting=1.0)
    path = drive(foam, lambda t: t / 20, [0, 10, 40], particles=[0.5, -0.5], step=0.5)
    assert path.shape == (3, 2, 1)
    near(path[-1], 2 - 0.05 * (1 + 0.25 / 0.8), 0.03)  # behind by the memory and by its own drag

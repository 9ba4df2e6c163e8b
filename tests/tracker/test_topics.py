"""States in many columns."""

import numpy as np
import pytest
from scipy.signal import lfilter

from torchfoam import PointFoam, Tracker

pytestmark = pytest.mark.slow


def tracker_of(dim):
    return Tracker(PointFoam(dim, forgetting=1e-3))


@pytest.mark.parametrize("before", [340, 370, 400, 430])
@pytest.mark.parametrize("share", [1, 0.4])
def test_a_newcomer_near_a_known_topic_is_noticed_whenever_it_comes(rng, before, share):
    centres = rng.normal(size=(7, 96))
    centres[6] = centres[0] + 0.9 * rng.normal(size=96)
    topic = np.r_[rng.integers(6, size=before), np.where(rng.random(80) < share, 6, 3)]
    step = tracker_of(96).step(rng.normal(centres[topic]))
    born = [event for event in step.events if event.row >= before]
    assert len(born) == 1
    assert (topic[: born[0].row + 1] == 6).sum() <= 20
    assert (step.state[topic == 6][20:] == born[0].state).float().mean() > 0.9


def test_a_smooth_stream_breeds_no_states(rng):
    x = lfilter([1], [1, -0.9], rng.normal(size=(2000, 64)), axis=0)
    assert len(tracker_of(64).step(x).events) < 12


def test_groups_that_lie_apart_never_merge(rng):
    for _ in range(4):
        x = rng.normal(size=(1500, 16)) + 6 * np.eye(16)[rng.integers(3, size=1500)]
        step = tracker_of(16).step(x)
        assert len(set(step.state[300:].tolist()) - {-1}) == 3


def test_batching_and_resuming_change_nothing(rng):
    topic = np.r_[rng.integers(4, size=300), np.full(30, 4)]
    x = rng.normal(rng.normal(size=(5, 40))[topic])
    x[296] = np.inf
    tracker, states = tracker_of(40), []
    for part in np.split(x, [100, *range(295, 320, 2)]):
        states += tracker.step(part).state.tolist()
        tracker = Tracker.unpack(tracker.pack())
    assert states == tracker_of(40).step(x).state.tolist()

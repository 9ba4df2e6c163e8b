"""Lasting states and calibrated novelty, on both storages."""

import copy
import io
import math
import pickle

import numpy as np
import pytest
import torch
from helpers import array

import torchfoam
from torchfoam import GridFoam, PointFoam, Tracker


@pytest.fixture(params=["grid", "points", "automatic"])
def make(request, device):
    def make(dim, bandwidth, **options):
        kind = GridFoam if request.param == "grid" else PointFoam
        return kind(
            dim, None if request.param == "automatic" else bandwidth, device=device, **options
        )

    return make


def changing(rng, rows=12_000):
    """Three drifting states in 2-D. The second retires at a third; the third appears at a half."""
    at = np.arange(rows)
    odds = np.c_[np.ones(rows), at < rows / 3, at >= rows / 2]
    truth = (rng.random((rows, 1)) * odds.sum(1, keepdims=True) > odds.cumsum(1)).sum(1)
    centres = np.array([[0, 0], [10, 0], [-4, 12]])[truth] + at[:, None] * [5e-4, 2e-4]
    return centres + rng.normal(size=(rows, 2)), truth


def tracking(make, dim, half_life=500, **options):
    return Tracker(make(dim, 0.8, forgetting=math.log(2) / half_life), **options)


def story(events):
    return [(event.kind, event.state, event.other) for event in events]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_drifting_states_keep_their_ids(make, seed):
    x, truth = changing(np.random.default_rng(seed))
    step = tracking(make, 2).step(x)
    state, novel = array(step.state), array(step.novel)
    ids = [np.median(state[truth == each]) for each in range(3)]
    assert story(step.events)[2:] in (
        [("born", 2, None), ("faded", ids[1], None)],
        [("faded", ids[1], None), ("born", 2, None)],
    )
    assert (state == np.take(ids, truth)).mean() > 0.95
    assert novel[truth == 2][:5].all()
    assert 0.005 < np.delete(novel, np.flatnonzero(truth == 2)[:30])[500:].mean() < 0.02


@pytest.mark.parametrize("false_alarm", [0.002, 0.1])
@pytest.mark.parametrize("law", ["heavy", "wild"])
@pytest.mark.slow
def test_the_false_alarm_rate(make, rng, false_alarm, law):
    x = rng.standard_t(3, (20_000, 1)) if law == "heavy" else rng.normal(size=(20_000, 1))
    wild = (rng.random(len(x)) < 0.02) & (law == "wild")
    x[wild, 0] = 10 ** rng.uniform(3, 12, wild.sum())
    step = tracking(make, 1, 2000, false_alarm=false_alarm).step(x)
    assert false_alarm / 2 < array(step.novel)[~wild][1000:].mean() < 2 * false_alarm
    assert array(step.novel)[100:][wild[100:]].all()
    assert story(step.events) == [("born", 0, None)]


def test_ids_do_not_go_stale(make, rng):
    tracker, events = tracking(make, 1, 200), []
    for centres in (
        [0, 0, 0, 10],
        [0, 10, 10, 10],
        [0, 10, -10],
        [10, -10],
        [10, -10],
        [0, 10, -10],
    ):
        x = np.resize(centres, 1200) + 0.5 * rng.normal(size=1200)
        events += tracker.step(x).events
    assert story(events) == [
        *[("born", n, None) for n in range(3)],
        ("faded", 0, None),
        ("born", 3, None),
    ]
    assert {state: round(at[0]) for state, at in tracker.states.items()} == {1: 10, 2: -10, 3: 0}


def test_states_split_and_merge(make, rng):
    apart = 3.5 * np.sin(np.linspace(0, np.pi, 16_000)) ** 2
    step = tracking(make, 1, 300).step(
        rng.choice([-1, 1], 16_000) * apart + 0.5 * rng.normal(size=16_000)
    )
    assert story(step.events)[:2] == [("born", 0, None), ("split", 1, 0)]
    assert story(step.events)[2:] in ([("merged", 1, 0)], [("merged", 0, 1)])


def test_a_long_gap_does_not_pass_an_id_on(make, rng):
    tracker = tracking(make, 1, 100)
    tracker.step(rng.normal(size=500))
    step = tracker.step(rng.normal(30, size=500), gap=np.r_[1e6, np.zeros(499)])
    assert sorted(story(step.events)) == [("born", 1, None), ("faded", 0, None)]


@pytest.mark.slow
def test_batching_and_resuming_change_nothing(make, device, rng, tmp_path):
    x = changing(rng, 2400)[0]
    x[700:900:50] = 500
    whole, tracker, steps = tracking(make, 2, 150).step(x), tracking(make, 2, 150), []
    for number, part in enumerate(np.split(x, [0, 1, 2, 3, 50, 760, *range(1195, 1230), 2000])):
        steps.append(tracker.step(part))
        if number % 2:
            tracker.save(tmp_path / "tracker.foam")
            tracker = torchfoam.load(tmp_path / "tracker.foam", device=device)
        else:
            torch.save(tracker.state_dict(), file := io.BytesIO())
            tracker = tracking(make, 2, 150)
            tracker.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(torch.cat([step.state for step in steps]), whole.state)
    assert torch.equal(torch.cat([step.novel for step in steps]), whole.novel)
    assert [event[:4] for step in steps for event in step.events] == [e[:4] for e in whole.events]


@pytest.mark.parametrize("where", [0, 3, 400])
@pytest.mark.parametrize("wild", [3e3, 1e9, 1e300, math.inf])
def test_a_wild_reading(make, rng, where, wild):
    x, tracker = rng.normal(size=(600, 2)), tracking(make, 2)
    x[where] = wild
    step = tracker.step(x)
    assert story(step.events) == [("born", 0, None)]
    assert (step.state[-100:] == 0).sum() > 90
    assert step.state[where] == -1
    assert step.novel[where] or where < 10
    assert next(tracker.foam.buffers()).numel() < 20_000


def test_a_constant_stream_and_bad_input(make):
    tracker = tracking(make, 1)
    assert not tracker.step(np.full(3000, 7.3)).novel.any()
    with pytest.raises(ValueError, match="row 1"):
        tracker.step([7.3, math.nan])
    assert tracker.rows == 3000
    assert tracker.step([9.0]).novel.all()
    with pytest.raises(ValueError, match="false_alarm"):
        tracking(make, 1, false_alarm=0)


def test_a_foam_that_has_learned_already(make, rng):
    x = rng.normal(size=(600, 2))
    x[::100] = 30 * np.arange(1, 7)[:, None]
    novel = Tracker(make(2, 1.0).learn(rng.normal(size=(5000, 2)))).step(x).novel
    assert novel[::100].all()
    assert novel.sum() < 25


@pytest.mark.parametrize("bounds", [None, [(-5, 5)] * 2])
def test_rows_that_a_grid_cannot_reach_stay_novel(rng, recwarn, bounds):
    far = rng.random(3000) < 0.5
    far[:100] = False
    tracker = Tracker(torchfoam.GridFoam(2, 1.0, forgetting=0.002, bounds=bounds))
    step = tracker.step(rng.normal(size=(3000, 2)) + 3000 * far[:, None])
    assert story(step.events) == [("born", 0, None)]
    assert step.novel[far].all()
    assert (step.state[~far] == 0).double().mean() > 0.95
    assert bounds or "PointFoam" in str(recwarn.pop().message)


def pickled(tracker):
    return pickle.loads(pickle.dumps(tracker))


def as_for_another_process(tracker):
    """Torch moves each tensor that it is handed to shared memory."""

    class Sharing(pickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, torch.Tensor):
                value.share_memory_()
            return NotImplemented

    Sharing(data := io.BytesIO()).dump(tracker)
    return pickle.loads(data.getvalue())


@pytest.mark.parametrize("copied", [copy.deepcopy, pickled, as_for_another_process])
def test_a_copy_goes_its_own_way(make, rng, copied):
    x = rng.normal(size=(500, 2)) + 9 * (np.arange(500) > 400)[:, None]
    tracker = tracking(make, 2)
    tracker.step(x[:330])
    twin = copied(tracker)
    wanted, found = tracker.step(x[330:]), twin.step(x[330:])
    assert wanted.causes
    assert found.familiarity.tolist() == wanted.familiarity.tolist()
    assert (found.events, found.causes) == (wanted.events, wanted.causes)
    assert found.state.tolist() == wanted.state.tolist()

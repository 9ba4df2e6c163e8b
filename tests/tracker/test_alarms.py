"""Alarms, and a scale that keeps learning."""

import math

import numpy as np
import pytest
import torch

from torchfoam import PointFoam, Tracker

ROWS = np.arange(3000)
LATE = ROWS >= 2000
CHANGES = {
    "stuck": lambda noise: np.where(LATE, 10.3, 10 + 1.5 * noise),
    "level": lambda noise: noise + 2 * LATE,
    "wider": lambda noise: noise * (1 + 2 * LATE),
    "narrower": lambda noise: noise / (1 + 4 * LATE),
    "quicker": lambda noise: np.sin(ROWS * 2 * np.pi / np.where(LATE, 20, 50)) + noise / 10,
    "slower": lambda noise: np.sin(ROWS * 2 * np.pi / np.where(LATE, 50, 25)) + noise / 10,
    "spike": lambda noise: noise + 8 * (ROWS == 2000),
}


def tracked(x, **options):
    x = np.reshape(x, (len(x), -1))
    return Tracker(PointFoam(x.shape[1], forgetting=math.log(2) / 1000), **options).step(x)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_raises_one_alarm_that_names_its_column(rng, change):
    step = tracked(np.c_[rng.normal(5e6, 1e3, 3000), CHANGES[change](rng.normal(size=3000))])
    alarms = step.alarm.nonzero()[:, 0].tolist()
    first = next(cause for cause in step.causes if cause.row >= 2000 and cause.column is not None)
    assert first.row < 2100
    assert first.column == 1
    assert len(alarms) <= 3
    assert alarms == sorted({cause.row for cause in step.causes})


def test_a_cause_says_what_was_expected(rng):
    (cause,) = [
        each for each in tracked(np.r_[rng.normal(231, 1, 999), 160]).causes if each.row > 990
    ]
    assert cause[:4] == (999, 0, "lower", 160)
    assert 226 < cause.expected < 236


@pytest.mark.slow
def test_steady_noise_is_quiet_and_sensitivity_asks_for_more(rng):
    x = rng.normal(size=(20_000, 3))
    fewer, usual, more = (int(tracked(x, sensitivity=each).alarm.sum()) for each in (0.5, 1, 2))
    assert fewer <= usual <= 3 < more
    with pytest.raises(ValueError, match="sensitivity"):
        tracked(x, sensitivity=0)


def test_alarms_ignore_units_and_the_future(rng):
    x = rng.standard_t(2, 3000)
    alarm = tracked(x).alarm
    assert alarm.any()
    assert torch.equal(tracked(x * 1e-7 + 3).alarm, alarm)
    assert torch.equal(tracked(x[:1777]).alarm, alarm[:1777])


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_an_idle_start_decides_nothing(rng, unit):
    leak = np.where(ROWS < 200, 0, rng.normal(0.005, 0.0002, 3000)) + 0.004 * (ROWS == 1200)
    step = tracked(np.c_[rng.normal(size=3000), leak * unit])
    assert step.novel[1200]
    assert step.alarm[[200, 1200]].all()
    speed = np.where(ROWS // 150 % 2, 1500, 3000)
    state = tracked(np.where(ROWS < 200, 0, rng.normal(speed, 20)) * unit).state.numpy()
    slow, fast = (state[1000:][speed[1000:] == each] for each in (1500, 3000))
    assert np.median(slow) != np.median(fast)
    assert all(
        (each == np.median(each)).mean() > 0.9 and np.median(each) >= 0 for each in (slow, fast)
    )


def test_no_column_blinds_another(rng):
    meter = rng.choice([32.0, 32.04, 32.96], 3000, p=[0.6, 0.37, 0.03])
    volts = np.where(ROWS % 500 == 499, 160, rng.normal(231, 10, 3000))
    assert tracked(np.c_[meter, volts]).novel[499::500].all()


def test_a_converters_steps_are_no_states(rng):
    x = rng.normal((rng.normal(6.1, 0.3, 4000) / 0.208).round() * 0.208, 0.015)
    assert [event.kind for event in tracked(x).events] == ["born"]


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("sides", [[1], [-1, 1]])
def test_frequent_faults_set_no_standard(rng, dim, sides):
    x, fault = rng.normal(size=(8000, dim)), rng.random(8000) < 0.03
    x[fault, 0] = rng.uniform(7, 15, fault.sum()) * rng.choice(sides, fault.sum())
    novel = tracked(x).novel.numpy()
    assert novel[fault].mean() > 0.9
    assert 0.005 < novel[~fault].mean() < 0.02


def test_a_rare_state_is_no_fault(rng):
    rare = rng.random(8000) < 0.03
    state = tracked(rng.normal(size=8000) + 12 * rare).state.numpy()
    assert np.median(state[rare]) == 1


@pytest.mark.slow
def test_topics_in_embeddings(data):
    with np.load(data / "features" / "clinc150.npz") as file:
        x, intent = torch.from_numpy(file["x"]).float(), file["y"]
    rows = np.random.default_rng(0).permutation(np.flatnonzero(intent < 10))
    tracker = Tracker(PointFoam(384, forgetting=1e-3))
    state = torch.cat([tracker.step(part).state for part in x[rows].split(50)]).numpy()
    usual = [np.bincount(state[250:][intent[rows[250:]] == n] + 1).argmax() for n in range(10)]
    assert sum(usual.count(each) == 1 and each > 0 for each in usual) >= 8
    known = set(tracker.states)
    later = tracker.step(x[intent == 10]).state[20:]
    assert int(later.mode().values) not in known | {-1}


def test_a_stuck_sensor_on_a_machine_that_switches(rng):
    x = rng.normal(2 + ROWS // 100 % 2, 0.05)
    x[1510:1590] = x[1510]
    assert [cause[:3] for cause in tracked(x).causes if cause.row > 500] == [(1535, 0, "stuck")]


@pytest.mark.parametrize("rows", [1, 60])
def test_a_code_for_no_reading_raises_one_alarm_and_hides_no_spike(rng, rows):
    x = rng.normal(size=3000)
    x[(ROWS % 700 >= 600) & (600 + rows > ROWS % 700)] = -9999
    x[2400] = 9
    assert tracked(x).alarm.nonzero()[:, 0].tolist() == [600, 2400]


def test_long_rests_at_zero_excuse_no_sensor_that_sticks_elsewhere(rng):
    x = np.where(ROWS % 600 < 250, 0, rng.normal(80, 2, 3000))
    x[2150:2210] = x[2150]
    assert [cause.row for cause in tracked(x).causes if cause.row > 700] == [2175]


def test_a_new_blend_of_known_values_raises_an_alarm(rng):
    mode = np.array([[2, 0], [30, 80], [50, 140]])[ROWS // 100 % 3]
    mode[2030:2060, 1] = 80
    alarms = tracked(rng.normal(mode, 1)).alarm.nonzero()[:, 0].tolist()
    assert [2030 <= row < 2050 for row in alarms if row > 700] == [True]


@pytest.mark.parametrize("seed", range(4))
def test_a_cause_agrees_with_its_numbers(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3000, 3)) + rng.standard_t(2, (30, 3)).repeat(100, 0)
    causes = [each for each in tracked(x).causes if each.change in ("lower", "higher")]
    assert causes
    assert all((each.value > each.expected) == (each.change == "higher") for each in causes)


@pytest.mark.parametrize("where", [0, 3, 12])
def test_a_wild_first_row_silences_nothing(rng, where):
    x = rng.normal(size=(700, 2))
    x[where], x[600, 0] = math.inf, 1e153
    assert tracked(x).alarm.nonzero()[:, 0].tolist() == [600]


def test_a_restarted_column_is_silent_while_it_is_learned_anew(rng):
    tracker = Tracker(PointFoam(1, forgetting=1e-3))
    tracker.step(rng.normal(size=500))
    tracker.restart(0, 0.0, 200)
    x = np.r_[0, 0.01, 1.0, rng.normal(0, 0.01, 900)]
    x[800] = 0.2
    assert 800 in (alarms := tracker.step(x).alarm.nonzero()[:, 0].tolist())
    assert min(alarms) >= 200
    for column, level in ((-1, 0.0), (0, math.nan)):
        with pytest.raises(ValueError, match="must be from"):
            tracker.restart(column, level, 1)


def test_rows_age_by_the_foams_own_clock(rng):
    tracker = Tracker(PointFoam(1, forgetting=1e-3))
    tracker.step(rng.normal(size=900))
    tracker.foam.learn(rng.normal(size=20_000))
    tracker.step(x := rng.normal(30, size=40))
    assert x[0] in tracker.remembered()[0]


def test_a_new_combination_names_the_column_that_is_out_of_place(rng):
    busy = rng.random(3000) < 0.5
    x = np.c_[
        rng.normal(18 + 24 * busy, 0.5),
        rng.normal(30 + 40 * busy, 1),
        rng.normal(5.5 + 2 * busy, 0.05),
    ]
    x[2000:, 2] -= 2 * busy[2000:] * (ROWS[2000:] % 4 > 0)
    cause = next(each for each in tracked(x).causes if each.row >= 2000)
    assert (cause.column, cause.change) == (2, "lower")
    assert abs(cause.value - 5.5) < 0.2
    assert abs(cause.expected - 7.5) < 0.2

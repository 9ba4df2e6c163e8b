"""`watch` can be left running: nothing is lost, and nothing is learned twice."""

import json
import os
import signal
import subprocess
import sys
import time
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from helpers import near

import torchfoam
from torchfoam.cli import main
from torchfoam.cli.watch import keeper
from torchfoam.saving import sole_writer
from torchfoam.tables.lines import Lines

pytestmark = pytest.mark.slow
WATCH = [sys.executable, "-m", "torchfoam", "watch"]


def log(rng, rows=1200, stamped=True):
    """Three states, at 1 Hz."""
    x = rng.normal(size=(rows, 2)) + 12 * rng.integers(3, size=(rows, 1)) + [0, 100]
    when = pd.date_range("2026-01-01", periods=rows, freq="s")
    lines = [f"{time},{a:.3f},{b:.3f}" for time, (a, b) in zip(when, x, strict=True)]
    return ["when,a,b", *lines] if stamped else ["a,b", *(line[20:] for line in lines)]


@pytest.fixture
def watch(run, tmp_path):
    def watch(lines, options="--state s.foam", end="\n", fails=False):
        (tmp_path / "s.csv").write_text("\n".join(lines) + end)
        out, watch.said = run(f"watch s.csv --json {options}", fails)
        return out if fails else [json.loads(line) for line in out.splitlines()]

    return watch


def dents():
    return torchfoam.load("s.foam").foam.dents[:, :2].numpy()


def values(lines):
    return np.array([line.split(",")[-2:] for line in lines[1:]], float)


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize("cut", [2, 5, 9])
def test_a_half_written_last_line(watch, rng, stamped, cut):
    lines = log(rng, 600, stamped)
    watch([*lines[:500], lines[500][:-cut]], end="")
    assert [each["row"] for each in watch(lines)] == list(range(499, 600))
    assert "Line 501 was only half written" in watch.said
    near(dents(), values(lines), 0)


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize("done", [90, 1000])
def test_overlapping_edited_and_rotated_inputs(watch, rng, stamped, done):
    head, *rows = lines = log(rng, 1400, stamped)
    watch(lines[: done + 1])
    assert len(watch([head, *rows[done - 50 : 1100]])) == 1100 - done
    edited = [head, *rows[:300], rows[300][:-1], *rows[302:1200]]
    assert len(watch(edited)) == 100
    assert not watch(lines[:700])
    assert len(watch([head, *rows[1199:1300]])) == 100
    assert len(watch(rows[1300:])) == 100
    near(dents(), values(lines), 0)


@pytest.mark.parametrize("done", [603, 640])
@pytest.mark.parametrize("clock", ["ten rows a second", "set back", "restarted"])
def test_new_rows_under_old_stamps(watch, rng, clock, done):
    head, *rows = lines = log(rng)
    n = np.arange(1200)
    seconds = {"ten rows a second": n // 10, "set back": n - 60 * (n >= 603), "restarted": n % 603}
    rows = [rows[at][:19] + row[19:] for at, row in zip(seconds[clock], rows, strict=True)]
    pieces = rows[:done], rows[done:1000], rows[done:], rows
    found = [each["row"] for piece in pieces for each in watch([head, *piece])]
    assert found == list(range(1200))
    near(dents(), values(lines), 0)


@pytest.mark.parametrize("noise", [0.1, 0.3, 1, 5])
@pytest.mark.parametrize("clock", ["%H:%M:%S", "%Y-%m-%d %H:%M"])
def test_quiet_sensors_do_not_agree_by_chance(watch, rng, noise, clock):
    """Daily files with times of day; and files cut within a minute that has 30 rows."""
    when = pd.date_range("2026-01-01", periods=1440, freq="3min" if clock[1] == "H" else "2s")
    x = rng.normal([21, 45], noise, (1440, 2)).round()
    x[[700, 1100]] = 60
    rows = [*map("{},{},{}".format, when.strftime(clock), *x.T)]
    cuts = [0, 480, 960, 1440] if clock[1] == "H" else [0, 495, 1005, 1440]
    for start, stop in pairwise(cuts):
        assert len(watch(["when,a,b", *rows[start:stop]])) == stop - start
    near(dents(), x, 0)


@pytest.mark.parametrize("start", [30, 90])
def test_an_idle_machine_is_resumed_by_its_times_in_the_warm_up(watch, rng, start):
    head, *rows = (line[:19] + ",0,0" * (n > 0) for n, line in enumerate(log(rng, 400)))
    watch([head, *rows[:90]])
    assert [each["row"] for each in watch([head, *rows[start:]])] == list(range(90, 400))


def test_an_overlap_just_before_the_clock_is_set_back(watch, rng):
    head, *rows = lines = log(rng)
    rows[600:] = [old[:19] + row[19:] for old, row in zip(rows[500:], rows[600:], strict=False)]
    watch(lines[:591])
    assert len(watch([head, *rows[540:]])) == 610
    near(dents(), values(lines), 0)


def test_rows_that_only_a_late_sensor_fills_are_told_apart(watch, rng):
    a, b = rng.normal(size=(2, 900)).round(3)
    lines = [f"{a[n] if n < 300 else ''},{b[n] if n > 250 else ''}" for n in range(900)]
    watch(["a,b", *lines[:600]])
    assert [each["row"] for each in watch(["a,b", *lines[550:]])] == list(range(600, 900))


def test_an_export_that_rounds_the_same_readings(watch, rng):
    head, *rows = lines = log(rng, 700)
    watch(lines[:501])
    rounded = [
        f"{row[:19]},{a:.1f},{b:.1f}" for row, (a, b) in zip(rows, values(lines), strict=True)
    ]
    assert len(watch([head, *rounded[400:]])) == 200


@pytest.mark.parametrize("overlap", [1, 3, 10])
def test_a_short_overlap_whose_last_row_was_revised(watch, rng, overlap):
    head, *rows = lines = log(rng, 500)
    watch(lines[:401])
    rows[399] += "5"
    assert len(watch([head, *rows[400 - overlap :]])) == 100


def test_a_recalibrated_export_is_refused(watch, rng):
    head, *rows = lines = log(rng, 700)
    watch(lines[:501])
    pairs = zip(rows, values(lines) * [1.8, 1] + [32, 0], strict=True)
    other = [f"{row[:19]},{a},{b}" for row, (a, b) in pairs]
    assert "cannot be told" in watch([head, *other], fails=True)
    assert len(dents()) == 500


def test_an_overlap_that_cannot_be_told_is_refused(watch, rng):
    lines = log(rng, stamped=False)
    watch(lines[:1001])
    assert "cannot be told" in watch([*lines[:900], *lines[1001:]], fails=True)
    assert len(dents()) == 1000


def test_a_file_of_few_values_that_grows(watch, rng):
    lines = ["a", *map(str, rng.integers(3, size=300)), *["0"] * 600]
    for stop in (500, 500, 700, 901):
        watch(lines[:stop])
    assert torchfoam.load("s.foam").rows == 900


def test_more_rows_than_are_remembered(watch, rng, monkeypatch):
    monkeypatch.setattr(keeper, "KEPT", 64)
    monkeypatch.setattr("torchfoam.cli.watch.bookmark.KEPT", 64)
    monkeypatch.setattr("torchfoam.tables.lines.CHUNK", 1000)
    lines = log(rng, stamped=False)
    watch(lines[:1001])
    assert len(watch(lines)) == 200
    near(dents(), values(lines), 0)


def test_columns_go_by_name(watch, rng):
    lines = log(rng, 600)
    watch(lines[:401])
    swapped = [",".join(line.split(",")[::-1]) for line in lines]
    watch([swapped[0], *swapped[351:501], lines[0], *lines[501:]])
    near(dents(), values(lines), 0)
    assert "no column 'b'" in watch(["when,a,c", "2026-01-02 00:00:00,1,2"], fails=True)


@pytest.mark.parametrize("stamp", ["1970-01-01 00:00:00", "2026-01-02 00:10:00", "two clocks"])
@pytest.mark.parametrize("resumed", [False, True])
def test_wrong_stamps_erase_nothing(watch, rng, stamp, resumed):
    lines = log(rng)
    for row in range(600, 1200, 2) if stamp == "two clocks" else [600]:
        ahead = pd.Timestamp(lines[row][:19]) + pd.Timedelta("5min")
        lines[row] = f"{ahead if stamp == 'two clocks' else stamp}{lines[row][19:]}"
    found = watch(lines[:601]) if resumed else []
    said = watch.said if resumed else ""
    found += watch(lines)
    assert [event["kind"] for each in found for event in each["events"]] == ["born"] * 3
    assert "out of step" in said + watch.said or stamp == "two clocks"
    near(torchfoam.load("s.foam").foam.time, 1199, 301)


def test_newest_first_and_times_of_day(watch, rng):
    head, *rows = log(rng, 500)
    assert watch([head, *rows[::-1]], "") == watch([head, *rows], "")
    watch([head, *rows[399::-1]])
    assert len(watch([head, *rows[::-1]])) == 100
    hours = pd.date_range("2026-01-01 23:55", periods=500, freq="s").strftime("%H:%M:%S")
    watch(
        [head, *(hour + row[19:] for hour, row in zip(hours, rows, strict=True))], "--state t.foam"
    )
    near(torchfoam.load("t.foam").foam.time, 499, 1e-3)


def test_a_running_total(watch, rng):
    total = rng.exponential(size=5000).cumsum() % 3000
    lines = ["celsius,kwh", *map("{:.2f},{:.2f}".format, rng.normal(20, 1, 5000), total)]
    assert 0.004 < np.mean([each["novel"] for each in watch(lines)]) < 0.02
    assert "the rise of kwh" in watch.said


def test_a_gauge_that_turns_out_to_be_a_total(watch, rng):
    disk = 41 + np.where(np.arange(4000) < 3500, 0.002, 0.08).cumsum()
    lines = ["load,disk", *map("{:.2f},{:.1f}".format, rng.normal(20, 1, 4000), disk)]
    found = watch(lines)
    assert "the rise of disk is watched" in watch.said
    (alarm,) = (each for each in found[2000:] if each["alarm"])
    assert 3500 <= alarm["row"] < 3520
    assert alarm["causes"][0]["column"] == "the rise of disk"
    assert 0 <= alarm["causes"][0]["value"] < 0.11
    assert {each["state"] for each in found[300:3500]} <= {0, -1}
    parts = [each for stop in (2400, 2480, 4001) for each in watch(lines[:stop], "--state t.foam")]
    resumed, unbroken = pd.DataFrame(parts), pd.DataFrame(found)
    assert resumed.drop(columns="events").equals(unbroken.drop(columns="events"))


def test_alarms_are_what_people_see(run, watch, rng):
    lines = ["volts", *map(str, rng.normal(10, 1.5, 1000)), *["10.2"] * 300]
    (alarm,) = [each for each in watch(lines, "") if each["alarm"] and each["row"] >= 1000]
    assert alarm["causes"][0]["column"] == "volts"
    out = run("watch s.csv")[0]
    assert f"row {alarm['row']}: ALARM: volts is " in out
    assert ": novel" not in out
    assert ": novel" in run("watch s.csv --verbose")[0]
    assert "sensitivity" in run("watch s.csv --sensitivity 0", fails=True)[0]


def test_the_numenta_series(run, data):
    """Each labelled window with an alarm in it is caught, and any other alarm is false."""
    caught = false = 0
    for name, windows in json.loads((data / "streams" / "windows.json").read_text()).items():
        if name.startswith(("ec2", "art", "rds")):
            out = run(f"watch {data / 'streams' / name} --json --state {name}.foam")[0]
            rows = [each["row"] for each in map(json.loads, out.splitlines()) if each["alarm"]]
            caught += sum(any(a <= row <= b for row in rows) for a, b in windows)
            false += sum(row > 600 and not any(a <= row <= b for a, b in windows) for row in rows)
    assert caught >= 16
    assert false <= 35
    assert len(torchfoam.load("rds_cpu_utilization_cc0c53.csv.foam").states) == 2


def test_two_writers(watch, rng):
    with sole_writer("s.foam"):
        assert "in use" in watch(log(rng, 300), fails=True)
    assert len(watch(log(rng, 300))) == 300


class Dying:
    """An output that fails after so many lines, as a full disk or a killed process would."""

    def __init__(self, lines):
        self.left, self.text = lines, ""

    def write(self, text):
        self.left -= text.count("\n")
        if self.left < 0:
            raise OSError(28, "No space left on device")
        self.text += text

    def flush(self):
        pass


@pytest.mark.parametrize("seed", range(4))
def test_killed_rotated_truncated_and_resumed_at_random(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    head, *rows = lines = log(rng, 1500, stamped=seed % 2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(keeper, "_SAVE_EVERY", 0.003)
    monkeypatch.setattr("torchfoam.cli.watch.command._SLICE", 1500)
    monkeypatch.setattr("torchfoam.cli.watch.report.Report.close", lambda *_: None)
    answered, start, stop = set(), 0, 0
    while True:
        stop = min(stop + rng.integers(1, 150), len(rows))
        cut = rng.integers(1, 12) * (rng.random() < 0.3 and stop < len(rows))
        text = "\n".join([head, *rows[start:stop], ""])
        (tmp_path / "s.csv").write_text(text[: len(text) - cut])
        monkeypatch.setattr(sys, "stdout", out := Dying(rng.choice([rng.integers(100), 9999])))
        status = main(["watch", "s.csv", "--json", "--state", "s.foam"])
        answered |= {json.loads(line)["row"] for line in out.text.split("\n")[:-1]}
        if not status and stop == len(rows):
            break
        if not (status or cut):  # rotate, or keep only the last rows
            start = rng.choice([start, stop, max(start, stop - rng.integers(1, 60))])
    assert answered == set(range(len(rows)))
    near(dents(), values(lines), 0)


@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
def test_a_quiet_pipe_is_saved_and_a_busy_file_stops(tmp_path, rng):
    options = {"cwd": tmp_path, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*WATCH, "-", "--json", "--state", "s.foam"], **options) as job:
        print("\n".join(log(rng, 1000)), file=job.stdin, flush=True)
        assert [json.loads(job.stdout.readline())["row"] for _ in range(1000)] == list(range(1000))
        answered = time.time()
        while os.path.getmtime(tmp_path / "s.foam") < answered and time.time() < answered + 12:
            time.sleep(0.1)
        job.kill()
    assert torchfoam.load(tmp_path / "s.foam").rows == 1000
    np.savetxt(tmp_path / "long.csv", rng.normal(size=400_000), "%.5f")
    with subprocess.Popen([*WATCH, "long.csv", "--json", "--state", "t.foam"], **options) as job:
        lines = [job.stdout.readline() for _ in range(5000)]
        job.send_signal(signal.SIGTERM)
        lines += job.stdout.readlines()
    assert job.returncode == 130
    assert torchfoam.load(tmp_path / "t.foam").rows == len(lines) < 400_000


def test_a_dead_sensor_blinds_no_other(run, watch, rng):
    rows = np.c_[
        rng.normal(40, 0.5, 1500), rng.normal(0.3, 0.02, 1500) + 5 * (np.arange(1500) == 1300)
    ]
    lines = ["temp,vib", *(f"{a if n < 800 else ''},{b}" for n, (a, b) in enumerate(rows))]
    found = watch(lines[:1001]) + watch(lines)
    assert [each["row"] for each in found] == [*range(800), *range(803, 1500)]
    causes = [each["causes"][0] for each in found if each["alarm"]]
    assert [cause["column"] for cause in causes[-2:]] == ["temp", "vib"]
    assert causes[-2]["change"] == "missing"
    near(causes[-1]["expected"], 0.3, 0.03)
    assert "3 more could not be read" in run("watch s.csv")[0]


def test_missing_rows_are_no_leap_in_a_total(watch, rng):
    when = pd.date_range("2026-01-01", periods=1500, freq="min")
    lines = [*map("{},{:.3f}".format, when, rng.normal(0.4, 0.02, 1500).cumsum())]
    lines[1200] = "garbage"
    found = watch(["when,kwh", *lines[:700], *lines[730:]])
    assert not any(each["alarm"] for each in found)


def test_a_resumed_input_of_bad_lines_is_reported(watch, rng):
    watch(log(rng, 300))
    assert not watch(["when,a,b", "2026-01-02 00:00:00;1;2"])
    assert "line 2: skipped" in watch.said


def test_a_header_alone_does_not_pass_for_the_last_input(watch, rng, monkeypatch):
    monkeypatch.setattr("torchfoam.cli.watch.bookmark.KEPT", 64)
    head, *rows = log(rng, 700)
    watch([head, *rows[:400]])
    resumed = keeper.Keeper.load("s.foam")
    batches = [Lines.of([head]), Lines.of([]), Lines.of(rows[400:], 2)]
    assert [line for each in resumed.unread(iter(batches)) for line in each.text][-300:] == rows[
        400:
    ]


@pytest.mark.parametrize(
    ("other", "error"),
    [
        (["time,oil", "2026-01-02 00:00:00,13.5"], "no column 'a'"),
        (["at,x,y", "2026-01-02 00:00:00,1,2"], "no column 'a'"),
        (["at,x,b", "2026-01-02 00:00:00,1,2"], "no column 'a'"),
        (["when;a;b", "2026-01-02 00:00:00;1;2"], "not separated"),
        (['{"a": 1, "b": 2}'], "not separated"),
    ],
)
def test_another_table_is_refused(watch, rng, other, error):
    lines = log(rng, 400)
    watch(lines[:301])
    assert error in watch(other, fails=True)
    assert [each["row"] for each in watch(lines)] == list(range(300, 400))


@pytest.mark.parametrize(
    "first", ["2026-01-01 00:05:00,,NaN", "2026-01-01 00:05:00,ERR,FAIL", "x,x,x"]
)
def test_a_faulty_first_row_is_no_other_table(watch, rng, first):
    lines = log(rng, 400)
    watch(lines[:301])
    assert len(watch([first, *lines[302:]])) == 99


def test_a_long_preamble_is_no_other_table(watch, rng):
    head, *rows = log(rng, 700)
    above = ["channel,gain", *(f"ch{n},0.5" for n in range(40)), "", head]
    assert len(watch([*above, *rows[:500]])) == 500
    assert len(watch([*above, *rows[500:]])) == 200


@pytest.mark.parametrize("start", [150, 600])
@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_sensor_that_starts_late_raises_alarms(watch, rng, start, form):
    load, oil = rng.normal([5, 70], 1, (1600, 2)).round(2).T
    oil[1300] = 400
    rows = [
        {"load": a} | ({"oil": b} if start <= n < 1500 else {})
        for n, (a, b) in enumerate(zip(load, oil, strict=True))
    ]
    lines = list(map(json.dumps, rows))
    if form == "csv":
        lines = ["load,oil,note", *(f"{row['load']},{row.get('oil', '')}," for row in rows)]
    whole = watch(lines, "")
    assert f"row {start}: oil has a reading" in watch.said
    assert [each["row"] for each in whole] == list(range(1600))
    spike, death = (each for each in whole[1000:] if each["alarm"])
    (cause,) = spike["causes"]
    assert (spike["row"], cause["column"], cause["value"]) == (1300, "oil", 400)
    assert (death["causes"][0]["column"], death["causes"][0]["change"]) == ("oil", "missing")
    assert watch(lines[:400]) + watch(lines[:1510]) + watch(lines) == whole


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize("gaps", ["scattered", "slow", "in turns"])
def test_gaps_that_are_a_habit_lose_no_more_rows(watch, rng, gaps, stamped):
    table, row = pd.DataFrame(rng.normal(20, 1, (1500, 4)).round(3)), np.arange(1500)[:, None]
    blank = {
        "scattered": (rng.random((1500, 4)) < 0.2) & (row % 4 != np.arange(4)),
        "slow": (row % 3 == 1) & (np.arange(4) == 2),
        "in turns": row % 4 != np.arange(4),
    }[gaps]
    table.loc[1200, 0] = 60
    table = table.mask(blank).add_prefix("s")
    if stamped:
        table.insert(0, "when", pd.date_range("2026-01-01", periods=1500, freq="s"))
    head, *lines = table.to_csv(index=False).splitlines()
    whole = watch([head, *lines], "")
    skipped = np.flatnonzero(blank.any(1))[:20]
    assert [each["row"] for each in whole] == sorted(set(range(1500)) - set(skipped))
    assert (watch.said.count("skipped"), watch.said.count("last values now fill")) == (20, 1)
    spike = whole[1200 - 20]["causes"][0]
    assert (spike["column"], spike["value"]) == ("s0", 60)
    pieces = lines[:100], lines[:700], lines[500:]
    assert [each for piece in pieces for each in watch([head, *piece])] == whole


def test_rare_gaps_are_faults(watch, rng):
    head, *lines = log(rng)
    lines[50::25] = [line.rsplit(",", 1)[0] + "," for line in lines[50::25]]
    found = [each["row"] for each in watch([head, *lines])]
    assert found == sorted(set(range(1200)) - set(range(50, 1200, 25)))


@pytest.mark.parametrize("every", [1, 5])
def test_stuck_and_stopped_sensors_are_told_apart(watch, rng, every):
    a, b = rng.normal(20, 1, (2, 3000)).round(2)
    b[1500:2000] = 20
    lines = ["a,b", *(f"{a[n]},{b[n] if n < 2500 and not n % every else ''}" for n in range(3000))]
    found = watch(lines, "")
    causes = [(each["row"], cause) for each in found[1400:] for cause in each.get("causes", [])]
    told = {cause["change"]: row for row, cause in causes if cause["column"] == "b"}
    assert 1500 < told["stuck"] < 2000
    assert told["missing"] == 2500 - every + 2 * every + 21
    assert watch(lines[:2510]) + watch(lines[:2600]) + watch(lines) == found


def test_gaps_are_no_leap_in_a_total(watch, rng):
    table = pd.DataFrame(rng.normal(1, 0.03, (1500, 3)), columns=["a", "b", "kwh"])
    table["kwh"] = table["kwh"].cumsum()
    watch(table.mask(rng.random((1500, 3)) < 0.04).to_csv(index=False).splitlines())
    assert "last values now fill" in watch.said
    near(torchfoam.load("s.foam").foam.dents[200:, 2], 1, 0.15)


def test_a_slow_meter_is_no_clock(watch, rng):
    lines = [f"{n * 0.11 if n % 4 == 0 else ''},{a}" for n, a in enumerate(rng.normal(size=300))]
    assert len(watch(["kwh,a", *lines])) == 300
    assert "Watching a, with a half-life of 1000 rows" in watch.said


def test_all_sensors_stop(watch, rng):
    lines = log(rng, 700)
    found = watch(lines[:601] + [line[:19] + ",," for line in lines[601:]])
    assert len(found) == 697
    told = [(c["column"], c["change"]) for each in found[600:] for c in each.get("causes", [])]
    assert {("a", "missing"), ("b", "missing")} <= set(told)


def test_a_column_that_a_later_header_adds(watch, rng):
    head, *rows = log(rng, 1000)
    co2 = rng.normal(600, 5, 1000).round(1) + 4000 * (np.arange(1000) == 700)
    wider = [f"{row},{value}" for row, value in zip(rows, co2, strict=True)]
    found = watch([head, *rows[:400]]) + watch([f"{head},co2", *wider[400:900], head, *rows[900:]])
    assert len(found) == 1000
    assert found[700]["causes"][0]["column"] == "co2"


def test_a_fault_during_another_sensors_outage(watch, rng):
    table = pd.DataFrame(rng.normal([20, 10], 0.5, (900, 2)), columns=["temp", "amps"])
    table.loc[600:614, "temp"], table.loc[605:609, "amps"] = np.nan, 80
    lines = table.to_csv(index=False).splitlines()
    found = {each["row"]: each for each in watch(lines[:603]) + watch(lines)}
    assert set(range(900)) - set(found) == {600, 601, 602}
    assert found[605]["causes"][0]["column"] == "amps"


def test_a_row_for_each_reading_is_remarked_on(watch, rng):
    watch(["sensor,value", *(f"{'abc'[n % 3]},{v}" for n, v in enumerate(rng.normal(size=300)))])
    assert "if 'sensor' tells sensors apart" in watch.said

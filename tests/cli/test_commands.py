"""The commands, as users run them."""

import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import near, python
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tunes import RATE, synthesised

import torchfoam

pytestmark = pytest.mark.slow
soundfile = pytest.importorskip("soundfile")


def only_run(tmp_path):
    (folder,) = (tmp_path / "runs").iterdir()
    return folder, EventAccumulator(str(folder)).Reload()


def test_help_loads_no_torch():
    code = (
        "import sys, torchfoam.cli as c; c._parser().format_help(); print('torch' in sys.modules)"
    )
    assert python("-c", code).strip() == "False"
    assert "watch" in python("-m", "torchfoam", "--help")


def test_demo(run, tmp_path):
    out, err = run("demo --json")
    near([note["hz"] for note in json.loads(out)["notes"]], [490, 434, 388], 2)
    assert "synthesised" in err
    folder, events = only_run(tmp_path)
    assert {"notes/mass", "notes/attractors"} == set(events.Tags()["scalars"])
    assert {"forming", "paths", "polygons", "pitch", "notes/landscape"} < set(
        events.Tags()["images"]
    )
    assert len(events.Tags()["audio"]) == len(list(folder.glob("phrases/*.wav"))) == 5
    assert torchfoam.load(folder / "phrases.foam").dim == 4


def test_music_with_a_memory(run, tmp_path):
    soundfile.write("a.wav", synthesised("A4 G4 C5 D5 C5 D5 C5 D5"), RATE)
    soundfile.write("b.wav", synthesised("A4 G4 F#5"), RATE)
    first = json.loads(run("music a.wav --length 3 --memory m.foam --learn --json")[0])["phrases"][
        0
    ]
    assert (first["notes"], first["count"]) == (["C5", "D5", "C5"], 2)
    (clip,) = only_run(tmp_path)[0].glob("phrases/01_*.wav")
    near(soundfile.info(clip).duration, 0.9, 0.05)
    assert "A4 G4 C5  one wrong note" in run("music b.wav --memory m.foam")[0]
    assert "F#5" in run("music b.wav --memory m.foam --learn")[0]
    assert "there are 6 in a.wav." in run("music a.wav --memory m.foam")[0]
    heard = json.loads(run("music b.wav --memory m.foam --json")[0])["heard"]
    assert heard["sources"] == {"b.wav": 1}


@pytest.mark.parametrize("option", ["", "--paper"])
def test_broken_recordings(run, tmp_path, option):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("not audio")
    for name, wave in {"header": [], "silent": np.zeros(RATE), "short": np.ones(100)}.items():
        soundfile.write(f"{name}.wav", wave, RATE)
    causes = {
        "empty": "empty",
        "text": "not readable",
        "header": "no samples",
        "silent": "silent",
        "short": "too short",
        "absent": "No such",
    }
    for name, cause in causes.items():
        assert cause in run(f"music {name}.wav {option}", fails=True)[0].split(f"{name}.wav")[1]
    assert not (tmp_path / "runs").exists()


def test_cluster(run, tmp_path, rng):
    names = ["=1+1", "$\\bad{$ <b>*価格*"]
    frame = pd.DataFrame(
        rng.normal(size=(400, 2)) + np.repeat([[0], [9]], [300, 100], 0), columns=names
    )
    frame.iloc[5, 0], frame.iloc[6, 1] = np.nan, -9999
    frame.to_csv("t.csv")
    out, err = run("cluster t.csv --labels out.csv --json")
    found = json.loads(out)
    assert (found["rows"], found["columns"]) == (399, names)
    near([each["position"] for each in found["attractors"]], [[0, 0], [9, 9]], 0.4)
    assert pd.read_csv("out.csv")["label"].tolist() == [0] * 5 + [-1] * 2 + [0] * 293 + [1] * 100
    assert "row 5 " in err
    folder, events = only_run(tmp_path)
    assert pd.read_csv(folder / "patterns.csv").columns[3] == "'=1+1"
    page = markdown_to_safe_html(
        events.Tensors("report/text_summary")[0].tensor_proto.string_val[0]
    )
    assert "&lt;b&gt;*価格*" in page
    assert "overwrite" in run("cluster t.csv --labels ./t.csv", fails=True)[0]
    assert "no column 'z'" in run("cluster t.csv --columns z", fails=True)[0]
    assert "bandwidth" in run("cluster t.csv --bandwidth -1", fails=True)[0]


def test_labels_are_not_passed_off_as_a_workbook(run, tmp_path):
    (tmp_path / "t.csv").write_text("a\n1\n2\n")
    assert "writes CSV" in run("cluster t.csv --labels out.xlsx", fails=True)[0]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_topics_are_told_by_their_text(run, rng, name):
    topic = rng.integers(2, size=600)
    frame = pd.DataFrame(rng.normal(size=(600, 12)) + 6 * topic[:, None]).add_prefix("e")
    frame["note"] = [f"about {('cats', 'taxes')[t]} {n}" for n, t in enumerate(topic)]
    frame.to_csv(name, index=False) if name == "t.csv" else frame.to_parquet(name)
    found = json.loads(run(f"cluster {name} --json")[0])["attractors"]
    texts = [frame["note"][each["typical_row"]] for each in found]
    assert [each["typical_text"] for each in found] == texts
    assert all(text in run(f"cluster {name}")[0] for text in texts)
    states = run(f"watch {name}")[0].splitlines()[-2:]
    assert sorted(line.split()[3] for line in states) == ["cats", "taxes"]
    assert 390 < sum(int(line.split()[1]) for line in states) <= 400


def test_cluster_across_midnight(run, rng):
    pd.DataFrame({"hour": rng.normal(0, 1, 500) % 24}).to_csv("t.csv", index=False)
    assert len(json.loads(run("cluster t.csv --periodic hour=0:24 --json")[0])["attractors"]) == 1


def test_cluster_count(run, rng):
    x = rng.normal(size=(900, 1)) + np.repeat([[0], [8], [60]], 300, 0)
    np.savetxt("t.csv", x)
    found = json.loads(run("cluster t.csv --count 2 --json")[0])["attractors"]
    assert sorted(each["rows"] for each in found) == [300, 600]
    assert "--count" in run("cluster t.csv --count 0", fails=True)[0]


def test_watch_by_a_named_time_column(run, rng):
    pd.DataFrame({"tick": np.arange(300) * 2.5, "a": rng.normal(size=300)}).to_csv(
        "s.csv", index=False
    )
    run("watch s.csv --time tick --half-life 100s --state s.foam")
    foam = torchfoam.load("s.foam").foam
    assert foam.dim == 1
    near([foam.time, foam.forgetting], [299 * 2.5, np.log(2) / 100], 1e-3)
    assert "no column 'tock'" in run("watch s.csv --time tock", fails=True)[0]


@pytest.mark.parametrize("rate", [0.02, 0.2])
def test_watch_false_alarm(run, rng, rate):
    np.savetxt("s.csv", rng.normal(size=4000))
    novel = [each["novel"] for each in answers(run(f"watch s.csv --json --false-alarm {rate}")[0])]
    assert 0.6 * rate < np.mean(novel[1000:]) < 1.4 * rate
    assert "--false-alarm must be" in run("watch s.csv --false-alarm 2", fails=True)[0]


def stream(rng, rows=900):
    x = rng.normal(size=(rows, 2)) + 15 * (np.arange(rows) >= 600)[:, None]
    when = pd.date_range("2026-01-01", periods=rows, freq="min")
    return ["when,a,b", *(f"{time},{a:.3f},{b:.3f}" for time, (a, b) in zip(when, x, strict=True))]


def answers(out):
    return [json.loads(line) for line in out.splitlines()]


def test_watch(run, tmp_path, rng):
    lines = stream(rng)
    lines[51], lines[301], lines[401] = "garbage", lines[301] + ",7", lines[401][:20] + "1e300,0"
    (tmp_path / "s.csv").write_text("\n".join(lines))
    out, err = run("watch s.csv --json --half-life 5h")
    found = {each["row"]: each for each in answers(out)}
    assert list(found) == [row for row in range(900) if row not in (50, 300)]
    assert "line 52: skipped" in err
    assert "line 302: skipped" in err
    assert [found[row]["novel"] for row in (400, 600, 601)] == [True] * 3
    assert [
        np.median([found[row]["state"] for row in range(at, at + 99)]) for at in (500, 800)
    ] == [0, 1]
    assert [event["kind"] for each in found.values() for event in each["events"]] == ["born"] * 2
    assert {"stream/state", "stream/novel"} < set(only_run(tmp_path)[1].Tags()["scalars"])
    assert "state 1 is born" in run("watch s.csv --half-life 300")[0]
    assert "half-life" in run("watch s.csv --half-life soon", fails=True)[0]


@pytest.mark.parametrize("window", [1, 3])
def test_watch_resumes(run, tmp_path, rng, window):
    lines, options = stream(rng), f"--json --window {window}"
    (tmp_path / "all.csv").write_text("\n".join(lines))
    whole, parts, grown = run(f"watch all.csv {options}")[0], "", ""
    for start, stop in [(1, 90), (90, 333), (333, 606), (606, 901)]:
        (tmp_path / "part.csv").write_text("\n".join(lines[: start < 400] + lines[start:stop]))
        (tmp_path / "grows.csv").write_text("\n".join([*lines[:stop], ""]))
        parts += run(f"watch part.csv --state a.foam {options}")[0]
        grown += run(f"watch grows.csv --state b.foam {options}")[0]
    assert parts == grown == whole
    assert "--window" in run("watch all.csv --state a.foam --window 9", fails=True)[0]
    assert "damaged" in run("watch all.csv --state part.csv", fails=True)[0]


def test_a_pipe_that_starts_over_is_not_learned_twice(run, tmp_path, rng, monkeypatch):
    lines, out = [f"{line}\n" for line in stream(rng)], ""
    for stop in (500, 20, 901):
        (tmp_path / "s.csv").write_text("".join(lines[:stop]))
        with open("s.csv") as pipe:
            monkeypatch.setattr(sys, "stdin", pipe)
            out += run("watch - --json --state s.foam")[0]
    assert out == run("watch s.csv --json")[0]


def test_a_gap_ages_the_memory_and_adds_no_weight(run, tmp_path, rng):
    lines = [*stream(rng, 300), "2026-01-01 14:59:00,50,50"]
    (tmp_path / "s.csv").write_text("\n".join(lines))
    run("watch s.csv --half-life 1h --state s.foam")
    before = sum(0.5 ** (np.arange(300) / 60)) * 0.5**10
    near(
        torchfoam.load("s.foam").foam.attractors(count=2).share,
        np.array([1, before]) / (1 + before),
        1e-6,
    )


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_watch_answers_a_pipe_as_it_fills_and_saves_on_ctrl_c(tmp_path, rng):
    command = [
        sys.executable,
        "-m",
        "torchfoam",
        "watch",
        "-",
        "--json",
        "--state",
        "s.foam",
        "--warm-up",
        "20",
    ]
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as watch:
        header, *lines = stream(rng, 40)
        print(header, file=watch.stdin)
        for row, line in enumerate(lines):
            print(line, file=watch.stdin, flush=True)
            assert json.loads(watch.stdout.readline())["row"] == row
        watch.send_signal(signal.SIGINT)
        assert watch.wait(60) == 130
    assert torchfoam.load(tmp_path / "s.foam").rows == 40

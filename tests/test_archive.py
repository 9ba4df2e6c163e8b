"""What is saved opens whole, and a failed save loses nothing."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import oracle
import pytest
import torch
from helpers import near, same_state

import torchfoam
from torchfoam import FoamLayer, GridFoam, PointFoam, Tracker
from torchfoam.cli import main

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_saved_foam_goes_on_identically(make, device, rng, tmp_path):
    rows = rng.normal(size=(60, 2))
    foam = make(2, [1, 2], forgetting=0.1, periodic={1: (0, 9)}, dtype=torch.float64).learn(
        rows[:30]
    )
    foam.save(tmp_path / "new folder" / "a.foam")
    loaded = torchfoam.load(tmp_path / "new folder" / "a.foam", device=device)
    assert repr(loaded) == repr(foam)
    same_state(loaded.learn(rows[30:] * 9), foam.learn(rows[30:] * 9))


@pytest.mark.parametrize("kind", [GridFoam, PointFoam])
def test_format_1_opens(kind):
    """These files are never rewritten. Every release must open them."""
    foam = torchfoam.load(FIXTURES / f"{kind.__name__}-1.foam")
    rows, x = [[0, 0], [1, 0.5], [6, 2]], [[0, 0], [5, 2], [2, 1]]
    exact = oracle.potential(rows, x, [1, 2], oracle.stream_weights(3, 0.1, weight=[1, 2, 3]))
    assert type(foam) is kind
    near(foam(x), exact, 0.005 * -exact.min())
    assert (foam.time, foam.forgetting, len(foam.learn([[30, 0]]).attractors().depth)) == (
        3,
        0.1,
        3,
    )


def test_format_1_of_the_jobs_opens():
    assert torchfoam.load(FIXTURES / "Tracker-1.foam").step([0.1, 10.1]).state.tolist() == [0, 1]
    assert torchfoam.load(FIXTURES / "watch-1.foam").rows == 60
    assert torchfoam.load(FIXTURES / "Memory-1.foam").findings().phrases[0].notes == ["B4"] * 4


@pytest.mark.parametrize("name", ["grid", "points"])
def test_format_1_state_dicts_load(name):
    saved = torch.load(FIXTURES / "state_dicts-1.pt", weights_only=True)
    foams = {
        "grid": GridFoam(2, 1.0, forgetting=0.01),
        "points": PointFoam(2, 1.0, forgetting=0.01, capacity=40),
    }
    model = torch.nn.Sequential(FoamLayer(foams[name], "log_density")).eval()
    model.load_state_dict(saved[name]["state"])
    near(model(saved["queries"]), saved[name]["answers"], 1e-6)
    assert (model[0].skipped, model[0].foam.time) == (1, 60)


def test_a_format_1_tracker_goes_on_from_its_state_dict():
    saved = torch.load(FIXTURES / "state_dicts-1.pt", weights_only=True)["tracker"]
    tracker = Tracker(GridFoam(1, 0.8, forgetting=0.004))
    tracker.load_state_dict(saved["state"])
    assert torch.equal(tracker.step(saved["rows"]).state, saved["answers"])


@pytest.mark.parametrize(("name", "done"), [("watch-warming-1", 20), ("watch-window-1", 70)])
def test_format_1_of_watch_resumes(tmp_path, capsys, name, done):
    state = shutil.copy(FIXTURES / f"{name}.foam", tmp_path)
    options = ["--json", "--state", state, "--logdir", str(tmp_path)]
    assert main(["watch", str(FIXTURES / "watch-1.csv"), *options]) == 0
    answers = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [answer["row"] for answer in answers] == list(range(done, 120))
    assert torchfoam.load(state).rows == 119  # in windows of two


def test_a_state_dict_is_a_snapshot_and_fits_only_its_like(make):
    foam = make(1, 1.0).learn([0.0])
    state = foam.state_dict()
    foam.learn([1.0]).load_state_dict(state)
    same_state(foam, make(1, 1.0).learn([0.0]))
    with pytest.raises(RuntimeError, match="different bandwidth"):
        make(1, 2.0).load_state_dict(state)


class Runs:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


def test_bad_files(tmp_path):
    path = tmp_path / "bad.foam"
    GridFoam(1, 1.0).learn([0, 90]).save(path)
    good, content = path.read_bytes(), torch.load(path, weights_only=True)
    middle = len(good) // 2
    for data in (b"", b"hello", good[:middle], good[:middle] + b"!" + good[middle + 1 :]):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"bad.foam is cut off, damaged"):
            torchfoam.load(path)
    for saved, cause in [
        ({"weight": torch.ones(1)}, "not a torchfoam file"),
        (Runs(tmp_path / "ran"), "not a torchfoam file"),
        (content | {"version": 3}, "newer"),
        (content | {"content": {}}, "damaged"),
    ]:
        torch.save(saved, path)
        with pytest.raises(ValueError, match=f"bad.foam.*{cause}"):
            torchfoam.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch, code):
    def fail(_):
        raise OSError(code, os.strerror(code))

    foam = PointFoam(1, 1.0).learn([0.0])
    foam.save(tmp_path / "a.foam")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=f"{os.strerror(code)}.*a.foam"):
        foam.learn([1.0]).save(tmp_path / "a.foam")
    assert [torchfoam.load(path).mass for path in tmp_path.iterdir()] == [1]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.slow
def test_a_kill_while_saving(tmp_path):
    PointFoam(1, 1.0).learn([0.0]).save(tmp_path / "a.foam")
    code = "import os, torchfoam; os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
    code += "torchfoam.PointFoam(1, 1).save('a.foam')"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGKILL
    assert torchfoam.load(tmp_path / "a.foam").mass == 1


@pytest.mark.parametrize("kind", [GridFoam, PointFoam])
def test_a_foam_sent_to_another_process_is_a_copy(kind):
    foam = kind(1, 1.0).learn([0.0, 9.0])
    before = foam.state_dict()
    with torch.inference_mode():
        received = ForkingPickler.loads(ForkingPickler.dumps(foam))
    assert received.learn([5.0]).mass == 3
    same_state(foam, before)


def test_format_2_opens(tmp_path, capsys):
    """These files are never rewritten either."""
    saved = torch.load(FIXTURES / "state_dicts-2.pt", weights_only=True)
    x = saved["queries"]
    for name, fresh in {"GridFoam": GridFoam(2, 1.0), "PointFoam": PointFoam(2)}.items():
        fresh.load_state_dict(saved[name]["state"])
        for foam in (fresh, torchfoam.load(FIXTURES / f"{name}-2.foam")):
            near(foam.log_density(x), saved[name]["log_density"], 1e-6)
            near(foam.novelty(x), saved[name]["novelty"], 0.05)
    assert fresh.automatic
    tracker = torchfoam.load(FIXTURES / "Tracker-2.foam")
    assert (tracker.rows, tracker.step([0.1, 10.1]).state.tolist()) == (300, [0, 1])
    assert torchfoam.load(FIXTURES / "Memory-2.foam").findings().phrases[0].notes == ["B4"] * 4
    state = shutil.copy(FIXTURES / "watch-2.foam", tmp_path)
    options = ["--json", "--state", state, "--logdir", str(tmp_path)]
    assert main(["watch", str(FIXTURES / "watch-1.csv"), *options]) == 0
    answers = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [answer["row"] for answer in answers] == list(range(89, 120))
    assert torchfoam.load(state).rows == 120

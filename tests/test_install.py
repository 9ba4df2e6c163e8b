"""Machines on which the package cannot write, or on which a dependency is broken."""

import os
import shutil

import numpy as np
import pytest
from helpers import ROOT, python

pytestmark = pytest.mark.slow
LEARN = "import torchfoam; print(torchfoam.PointFoam(1, 1.0).learn([0.0, 1.0]).mass)"


@pytest.fixture
def installed(tmp_path):
    """A copy of the package, and a way to run code on it with a given cache folder."""
    site = tmp_path / "site"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "torchfoam", site / "torchfoam", ignore=ignore)

    def run(code, cache):
        settings = {"XDG_CACHE_HOME": str(cache), "NUMBA_CACHE_DIR": ""}
        return python("-B", "-c", code, cwd=site, env=os.environ | settings).split()

    return site, run


def test_loops_are_cached_outside_the_package_and_follow_its_constants(installed, tmp_path):
    site, run = installed
    before = set(site.rglob("*"))
    code = "import torchfoam; print(float(torchfoam.PointFoam(1, 1).learn([0]).log_density([1e3])))"
    assert float(*run(code, tmp_path / "cache")) == pytest.approx(-(1e3**2) / 2, abs=1)
    assert set(site.rglob("*")) == before
    assert list((tmp_path / "cache").rglob("*.nbi"))
    fields = site / "torchfoam" / "kernels" / "fields.py"
    fields.write_text(fields.read_text("utf-8") + "FARTHEST = 100.0\n", "utf-8")
    assert float(*run(code, tmp_path / "cache")) == pytest.approx(-(100**2) / 2, abs=1)


def test_watch_leaves_the_trackers_loops_to_a_second_process(tmp_path):
    code = """
import torch
from torchfoam.cli.watch.compiling import compile_loops
from torchfoam.tracker.loops import loops
torch.set_num_threads(2)
compile_loops(30, True)
print(loops("judging")._judge.signatures)
"""
    settings = {"XDG_CACHE_HOME": str(tmp_path), "NUMBA_CACHE_DIR": "", "PYTHONPATH": str(ROOT)}
    assert python("-c", code, env=os.environ | settings).strip() == "[]"
    kept = {path.name.split("-")[0] for path in tmp_path.rglob("*.nbc")}
    assert {"judging._judge", "contexts._follow", "screened._sum"} <= kept


def test_with_nowhere_to_cache(installed, tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder inside it
    assert installed[1](LEARN, tmp_path / "file") == ["2.0"]


def test_a_broken_torchaudio_stops_only_audio(tmp_path, rng):
    (tmp_path / "torchaudio.py").write_text("raise RuntimeError('different CUDA\\nversions')")
    np.savetxt(tmp_path / "t.csv", rng.normal(size=(60, 2)), delimiter=",")
    code = """
import sys, torchfoam.board, torchfoam.plot
from torchfoam.cli import main
assert main(["cluster", "t.csv"]) == main(["watch", "t.csv", "--warm-up", "30"]) == 0
sys.stderr = sys.stdout
assert main(["demo"]) == 1
"""
    last = python("-c", code, cwd=tmp_path).splitlines()[-1]
    assert last.startswith("torchfoam demo: audio needs torchaudio")
    assert "install the torchaudio built for" in last

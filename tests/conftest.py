import os
from functools import partial

import numpy as np
import pytest
import torch
from helpers import ROOT

from torchfoam import GridFoam, PointFoam
from torchfoam.cli import main

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]

if "PYTEST_XDIST_WORKER" in os.environ:  # the cores are taken by the other workers
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield 3
    torch.set_num_threads(before)


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(params=[GridFoam, PointFoam])
def make(request, device):
    """Each storage on each device. A test that uses this is part of the contract."""
    return partial(request.param, device=device)


@pytest.fixture
def rng():
    torch.manual_seed(0)
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public recordings and point sets are not in ../shared/data")
    return folder


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """A command, in an empty folder. It gives what was printed, and what was said."""
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False):
        status, (out, err) = main(line.split()), capsys.readouterr()
        assert bool(status) == fails, err
        if fails:
            assert (out, len(err.splitlines())) == ("", 1)
        return (err if fails else out), err

    return run

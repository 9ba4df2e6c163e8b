import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from torchfoam import GridFoam, PointFoam

ROOT = Path(__file__).parents[1]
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


def array(tensor):
    return tensor.detach().cpu().double().numpy()


def near(found, wanted, tolerance):
    found = array(found) if isinstance(found, torch.Tensor) else np.asarray(found)
    wanted = array(wanted) if isinstance(wanted, torch.Tensor) else np.asarray(wanted)
    assert wanted.size in (1, found.size)
    assert found.size
    np.testing.assert_allclose(found.ravel(), wanted.ravel().squeeze(), rtol=0, atol=tolerance)


def same_state(a, b):
    a, b = (each if isinstance(each, dict) else each.state_dict() for each in (a, b))
    assert a.keys() == b.keys()
    for key in a:  # a GPU adds in no fixed order
        rtol = 1e-12 if a[key].is_cuda else 0
        torch.testing.assert_close(a[key], b[key], rtol=rtol, atol=0, equal_nan=True)


def python(*arguments, **options):
    """Run Python in a new process, which must succeed, and give its output."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

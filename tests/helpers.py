"""What many tests share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).parents[1]
WORKERS = ROOT / "tests" / "workers"
TWO_RANKS = [
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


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
    env = dict(options.pop("env", os.environ))
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "tests"), env.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=env, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

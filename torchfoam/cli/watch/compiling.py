"""The first run's compiling, shared between two processes, as Numba does one loop at a time."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import torch

from ... import tracker
from ...foam import PointFoam, Snapshot

_ONE_STEP = "import torchfoam as t; t.Tracker(t.PointFoam(4)).step([0.0] * 4)"


@cache
def compile_loops(dim: int, automatic: bool) -> None:
    """The other process leaves the tracker's own in the cache; this one takes the foam's.

    Whatever either leaves undone is compiled when it is needed.
    """
    from ...kernels.cpu.cache import folder

    kept = folder(Path(tracker.__file__).parent)
    if not kept or any(kept.rglob("*.nbc")) or torch.get_num_threads() < 2:
        return
    quiet = subprocess.DEVNULL
    with subprocess.Popen([sys.executable, "-Pc", _ONE_STEP], stdin=quiet, stderr=quiet):
        rows = np.random.default_rng(0).normal(size=(32, dim))
        snapshot = Snapshot.of(PointFoam(dim, None if automatic else 1.0).learn(rows))
        snapshot.log_height(rows)
        if not automatic:
            snapshot.landscape()

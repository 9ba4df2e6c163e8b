"""The jobs of `benchmark.py` and `accuracy.py`, and what they share."""

import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch


def timed(job: Callable[[], Any], budget: float = 1.0) -> tuple[float, Any]:
    """The best seconds of as many runs as fit the budget, and the result. A first run warms up."""
    best, spent, runs = math.inf, 0.0, 0
    while runs < 2 or (spent < budget and runs < 200):
        start = time.perf_counter()
        result = job()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        best, spent, runs = min(best, seconds), spent + seconds * (runs > 0), runs + 1
    return best, result


def peak_memory() -> int:
    """Of this process so far, in MiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def show(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def blobs(rows: int, dim: int, spreads: Any, span: float, seed: int) -> tuple[Any, Any]:
    """Float64 rows from Gaussians with these spreads, set apart within `span`, and their labels."""
    rng, spreads = np.random.default_rng(seed), np.asarray(spreads, float)
    tries = rng.uniform(0, span, (50, len(spreads), dim))
    gaps = np.linalg.norm(tries[:, :, None] - tries[:, None], axis=-1) + span * np.eye(len(spreads))
    labels = rng.integers(len(spreads), size=rows)
    centres = tries[gaps.min((1, 2)).argmax()]
    return centres[labels] + spreads[labels, None] * rng.standard_normal((rows, dim)), labels


def voice(seconds: float, rate: int, seed: int) -> tuple[Any, Any]:
    """A float32 tune with overtones, vibrato and noise, and its pitch at each sample."""
    rng, t = np.random.default_rng(seed), np.arange(int(seconds * rate)) / rate
    steps = rng.choice([0, 2, 4, 5, 7, 9, 11, 12], int(2 * seconds) + 1)
    hz = 196 * 2 ** ((steps[(2 * t).astype(int)] + 0.2 * np.sin(2 * np.pi * 5.5 * t)) / 12)
    phase = 2 * np.pi * np.cumsum(hz) / rate
    wave = sum(np.sin(k * phase) * level for k, level in enumerate([0.2, 0.3, 0.1, 0.05], 1))
    return (wave + 0.005 * rng.standard_normal(len(t))).astype(np.float32), hz


def row(*cells: Any) -> None:
    """Print a row of a Markdown table."""
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def command(*arguments: Any) -> tuple[str, float, float]:
    """Run a torchfoam command: its JSON output, its seconds and its peak memory in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        line = [
            sys.executable,
            "-m",
            "torchfoam",
            *map(str, arguments),
            "--json",
            "--logdir",
            folder,
        ]
        start = time.perf_counter()
        with subprocess.Popen(
            line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as job:
            output = job.stdout.read()
            _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(line)}")
    return output, time.perf_counter() - start, usage.ru_maxrss / 1024

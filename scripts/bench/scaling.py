"""The calls that have no peer, from small inputs to large. A cliff shows as a jump along a row."""

import resource
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import torchfoam
from torchfoam import FoamLayer, GridFoam, PointFoam, Tracker

from . import blobs, command, show, timed, voice

SIZES = (100, 10_000, 1_000_000, 10_000_000)
Job = Callable[[torch.Tensor, Path], Callable[[], Any]]


def fresh(kind: Any, x: torch.Tensor, **options: Any) -> Any:
    return kind(x.shape[1], max(1, x.shape[1] ** 0.5 / 2), device=x.device, **options)


def learn(kind: Any, x: torch.Tensor, _: Path, **options: Any) -> Any:
    return lambda: fresh(kind, x, **options).learn(x)


def small_batch(x: torch.Tensor, _: Path) -> Any:
    """32 rows on a grid of as many cells as there are rows."""
    side = len(x) ** 0.5 / 2
    foam, rows = (
        GridFoam(2, 1.0, bounds=[(0, side)] * 2, device=x.device),
        torch.rand_like(x[:32]) * side,
    )
    return lambda: foam.learn(rows).force(rows)


def read(kind: Any, call: str, x: torch.Tensor, _: Path) -> Any:
    return partial(getattr(fresh(kind, x).learn(x[:10_000]), call), x)


def attractors(kind: Any, x: torch.Tensor, _: Path) -> Any:
    foam = fresh(kind, x).learn(x)
    return lambda: foam.learn(x[:1]).attractors(3.0)


def flow(x: torch.Tensor, _: Path) -> Any:
    return partial(torchfoam.flow, fresh(GridFoam, x).learn(x), x, [0, 100])


def layer(kind: Any, x: torch.Tensor, _: Path) -> Any:
    module, x = (
        FoamLayer(fresh(kind, x, forgetting=1e-3), "log_density"),
        x.clone().requires_grad_(),
    )
    return lambda: module(x).sum().backward()


def track(kind: Any, x: torch.Tensor, _: Path) -> Any:
    return lambda: Tracker(fresh(kind, x, forgetting=1e-4)).step(x)


def estimate(x: torch.Tensor, _: Path) -> Any:
    return lambda: torchfoam.estimator.FoamClustering().fit(x)


def save(kind: Any, x: torch.Tensor, folder: Path) -> Any:
    foam = fresh(kind, x).learn(x)
    return lambda: (foam.save(folder / "saved.foam"), torchfoam.load(folder / "saved.foam"))


def log(x: torch.Tensor, folder: Path) -> Any:
    from torch.utils.tensorboard import SummaryWriter

    return partial(torchfoam.board.log_foam, SummaryWriter(folder), fresh(GridFoam, x).learn(x), 0)


def whole(name: str, x: torch.Tensor, folder: Path) -> Any:
    """A whole command, start-up included. For `music`, a row is 160 samples: one pitch frame."""
    if name == "music":
        from scipy.io import wavfile

        wavfile.write(file := folder / "tune.wav", 16_000, voice(len(x) / 100, 16_000, 0)[0])
    else:
        np.savetxt(file := folder / "table.csv", x.cpu(), "%.5f", ",")
    return partial(command, name, file, "--device", x.device)


# The job, its dimension, and its largest number of rows.
JOBS: dict[str, tuple[Job, int, int]] = {
    **{f"GridFoam.learn, {d}-D": (partial(learn, GridFoam), d, 10**7) for d in (1, 2, 3)},
    "GridFoam.learn, 2-D, float64": (partial(learn, GridFoam), 2, 10**7),
    "GridFoam.learn, 2-D, tight": (partial(learn, GridFoam), 2, 10**7),
    "GridFoam.learn, 2-D, spread": (partial(learn, GridFoam), 2, 10**7),
    "GridFoam.learn, 2-D, forgetting": (partial(learn, GridFoam, forgetting=1e-6), 2, 10**7),
    "32 rows on a grid of this many cells": (small_batch, 2, 10**7),
    **{
        f"GridFoam.{call}, 2-D": (partial(read, GridFoam, call), 2, 10**7)
        for call in ("force", "recall", "classify")
    },
    "PointFoam.learn, 2-D": (partial(learn, PointFoam), 2, 10**6),
    "PointFoam.learn, 128-D": (partial(learn, PointFoam), 128, 10**6),
    "PointFoam.log_density, 2-D, spread": (partial(read, PointFoam, "log_density"), 2, 10**6),
    "PointFoam.classify, 2-D": (partial(read, PointFoam, "classify"), 2, 10**6),
    "PointFoam.recall, 16-D": (partial(read, PointFoam, "recall"), 16, 10**4),
    **{f"GridFoam.attractors, {d}-D": (partial(attractors, GridFoam), d, 10**7) for d in (2, 3)},
    "GridFoam.attractors, 2-D, spread": (partial(attractors, GridFoam), 2, 10**7),
    "PointFoam.attractors, 2-D": (partial(attractors, PointFoam), 2, 10**6),
    "PointFoam.attractors, 128-D": (partial(attractors, PointFoam), 128, 10**4),
    "flow, 2-D": (flow, 2, 10**6),
    "layer, forward and backward, grid, 2-D": (partial(layer, GridFoam), 2, 10**6),
    "layer, forward and backward, points, 16-D": (partial(layer, PointFoam), 16, 10**4),
    "Tracker.step, grid, 2-D": (partial(track, GridFoam), 2, 10**6),
    "Tracker.step, points, 2-D": (partial(track, PointFoam), 2, 10**6),
    "FoamClustering.fit, 2-D": (estimate, 2, 10**7),
    "FoamClustering.fit, 8-D": (estimate, 8, 10**6),
    "FoamClustering.fit, 128-D": (estimate, 128, 10**4),
    "save and load, grid, 3-D": (partial(save, GridFoam), 3, 10**6),
    "save and load, points, 128-D": (partial(save, PointFoam), 128, 10**4),
    "board.log_foam, 2-D": (log, 2, 10**6),
    "torchfoam cluster": (partial(whole, "cluster"), 2, 10**6),
    "torchfoam watch": (partial(whole, "watch"), 2, 10**6),
    "torchfoam music": (partial(whole, "music"), 1, 10**4),
}


def run(device: torch.device, only: str, seed: int) -> None:
    print("| Call | " + " | ".join(f"{size:,} rows" for size in SIZES) + " |\n" + "|---" * 5 + "|")
    for name, (job, dim, most) in JOBS.items():
        if only not in name:
            continue
        scale = 0.01 if "tight" in name else 20 if "spread" in name else 1
        dtype = torch.float64 if "float64" in name else torch.float32
        cells = []
        for size in (size for size in SIZES if size <= most):
            x = torch.from_numpy(blobs(size, dim, [1.0] * 5, 25, seed)[0] * scale).to(device, dtype)
            with tempfile.TemporaryDirectory() as folder:
                cells.append(show(timed(job(x, Path(folder)), budget=0.3)[0]))
        print(
            "| " + " | ".join([name, *cells, *[""] * (len(SIZES) - len(cells))]) + " |", flush=True
        )
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")

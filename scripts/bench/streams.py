"""The tracker beside river."""

import json
import math
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from torchfoam import GridFoam, PointFoam, Tracker

from . import command, row


def kept_ids(truth: np.ndarray, ids: np.ndarray) -> float:
    """The part of the rows that have their state's commonest id, which no other state has."""
    table = pd.crosstab(truth, ids).drop(columns=-1, errors="ignore").to_numpy()
    return float((table * (table == table.max(0))).max(1).sum() / len(truth))


def drift(_: Path) -> None:
    from river.cluster import DBSTREAM

    results: dict[str, list[list[float]]] = {}
    for seed in range(5):
        rng, at = np.random.default_rng(seed), np.arange(12_000)
        odds = np.c_[at >= 0, at < 4000, at >= 6000]  # one state retires, and one appears
        truth = (rng.random((len(at), 1)) * odds.sum(1, keepdims=True) > odds.cumsum(1)).sum(1)
        x = np.array([[0, 0], [10, 0], [-4, 12]])[truth] + at[:, None] * [5e-4, 2e-4]
        x, first = x + rng.normal(size=x.shape), np.flatnonzero(truth == 2)
        for kind in (GridFoam, PointFoam):
            step = Tracker(kind(2, 0.8, forgetting=math.log(2) / 500)).step(x)
            novel = step.novel.numpy()
            scores = [
                kept_ids(truth, step.state.numpy()),
                novel[first[:5]].mean(),
                np.delete(novel, first[:30]).mean(),
            ]
            results.setdefault(kind.__name__, []).append(scores)
        for radius in (1.5, 3, 5):
            model, ids = DBSTREAM(clustering_threshold=radius, fading_factor=1 / 500), []
            for record in map(dict, map(enumerate, x.tolist())):
                ids.append(model.predict_one(record))
                model.learn_one(record)
            results.setdefault(f"DBSTREAM, radius {radius}", []).append(
                [kept_ids(truth, np.array(ids))]
            )
    row("", "Rows that keep their id", "Newcomer's first 5 rows novel", "False alarms")
    for name, scores in results.items():
        row(name, *np.mean(scores, 0))


def anomalies(data: Path) -> None:
    from river.anomaly import HalfSpaceTrees

    row("Series", "Method", "Windows caught", "False alarms: rows", "episodes")
    for name in ("nyc_taxi", "office_temperature"):
        table = pd.read_csv(file := data / "points" / f"{name}.csv")
        windows, count = ndimage.label(table["label"])
        ours = np.array(
            [
                json.loads(line)["novel"]
                for line in command("watch", file, "--window", 8)[0].splitlines()
            ]
        )
        scaled = ((table["x0"] - table["x0"].min()) / np.ptp(table["x0"])).tolist()
        trees, scores = HalfSpaceTrees(seed=0), np.zeros(len(table))
        for at in range(8, len(table) + 1):
            record = dict(enumerate(scaled[at - 8 : at]))
            scores[at - 1] = trees.score_one(record)
            trees.learn_one(record)
        theirs = np.isin(np.arange(len(table)), np.argsort(-scores)[: ours.sum()])  # as many alarms
        for method, alarms in (("watch --window 8", ours), ("HalfSpaceTrees", theirs)):
            false = alarms & (windows == 0)
            caught = len(set(windows[alarms]) - {0})
            row(name, method, f"{caught} of {count}", false.sum(), ndimage.label(false)[1])


def long_run(_: Path) -> None:
    row("Storage", "Million rows", "µs a row", "Numbers held", "Process, MiB")
    for kind in (GridFoam, PointFoam):
        rng, tracker = np.random.default_rng(0), Tracker(kind(2, 0.8, forgetting=1e-4))
        for million in range(10):
            start = time.perf_counter()
            for first in range(million * 10**6, (million + 1) * 10**6, 10**5):
                at = np.arange(first, first + 10**5)[:, None]
                x = rng.normal(size=(len(at), 2)) + 9 * (at % 2) + at * [5e-5, 2e-5]  # it wanders
                x[777] = 1e9
                tracker.step(x)
            if million in (0, 1, 4, 9):
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                held = next(tracker.foam.buffers()).numel()
                row(
                    kind.__name__,
                    million + 1,
                    f"{time.perf_counter() - start:.1f}",
                    held,
                    pages // 256,
                )

"""The tracker beside river."""

import io
import json
import math
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchfoam import GridFoam, PointFoam, Tracker
from torchfoam.cli import main
from torchfoam.cli.watch.settings import Settings
from torchfoam.cli.watch.watcher import Watcher
from torchfoam.tables.lines import Lines

from . import blobs, features, row, show, timed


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
        for kind, width in ((GridFoam, 0.8), (PointFoam, 0.8), (PointFoam, None)):
            step = Tracker(kind(2, width, forgetting=math.log(2) / 500)).step(x)
            novel = step.novel.numpy()
            scores = [
                kept_ids(truth, step.state.numpy()),
                novel[first[:5]].mean(),
                np.delete(novel, first[:30]).mean(),
            ]
            results.setdefault(f"{kind.__name__}(2, {width})", []).append(scores)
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


def nab(series: list[tuple[np.ndarray, list[list[int]]]]) -> tuple[float, int, int]:
    """NAB's standard score of alarms by row, the windows caught, and the false alarms."""

    def worth(place: float) -> float:
        return -1.0 if place > 3 else 2 / (1 + math.exp(5 * place)) - 1

    total, caught, false = 0.0, 0, 0
    for alarm, windows in series:
        rows = np.flatnonzero(alarm)
        rows = rows[rows >= min(int(0.15 * len(alarm)), 750)]
        for start, stop in windows:
            inside = rows[(rows >= start) & (rows <= stop)]
            if len(inside):
                total += 1 + worth((inside[0] - stop - 1) / (stop - start + 1)) / worth(-1)
                caught += 1
        for at in rows:
            start, stop = max((each for each in windows if each[0] <= at), default=(-1, -1))
            if at > stop:
                total += 0.11 * (worth((at - stop) / max(stop - start, 1)) if start >= 0 else -1)
                false += 1
    return 50 * total / sum(len(windows) for _, windows in series), caught, false


def anomalies(data: Path) -> None:
    """Every third series was kept aside while the alarms were fitted."""
    windows = json.loads((data / "streams" / "windows.json").read_text())
    row("Options", "Series", "Standard score", "Windows caught", "False alarms", "Novel rows")
    for options in ([], ["--sensitivity", "1.5"], ["--sensitivity", "0.7"]):
        series, novel = [], []
        for name, spans in windows.items():
            with tempfile.TemporaryDirectory() as folder, redirect_stdout(out := io.StringIO()):
                path = str(data / "streams" / name)
                with redirect_stderr(io.StringIO()):
                    main(["watch", path, "--json", "--logdir", folder, *options])
            answers = pd.DataFrame(map(json.loads, out.getvalue().splitlines()))
            series.append((answers["alarm"].to_numpy(), spans))
            novel.append(answers["novel"].mean())
        for name, some in (("all", series), ("kept aside", series[1::3])):
            row(" ".join(options), name, *nab(some), f"{np.median(novel):.1%}")


def topics(data: Path) -> None:
    """Ten intents, shuffled, and then an eleventh."""
    with np.load(data / "features" / "clinc150.npz") as file:
        x, intent = torch.from_numpy(file["x"]).float(), file["y"]
    own, noticed = [], []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        *ten, last = rng.choice(150, 11, replace=False)
        rows = rng.permutation(np.flatnonzero(np.isin(intent, ten)))
        tracker = Tracker(PointFoam(384, forgetting=1e-3))
        for part in x[rows].split(50):
            tracker.step(part)
        places, ids = tracker.remembered()
        truth = intent[rows][torch.cdist(torch.from_numpy(places).float(), x[rows]).argmin(1)]
        table = pd.crosstab(truth, ids).drop(columns=-1, errors="ignore").to_numpy()
        own.append(int((2 * table.max(1) > table.sum(0)[table.argmax(1)]).sum()))
        step = tracker.step(x[intent == last])
        state = int(step.state[20:].mode().values)
        births = [event.row - len(rows) + 1 for event in step.events if event.state == state]
        noticed.append(births[0] if births else math.inf)
    row("Intents with a state of their own", *own)
    row("Rows until the newcomer has one", *noticed)


def broad_topics(data: Path) -> None:
    """Eleven of Stack Overflow's tags, 150 titles each, in five draws."""
    with np.load(data / "features" / "stackoverflow.npz") as file:
        x, tag = torch.from_numpy(file["x"]).float(), file["y"]
    row("Order", "Ids given", "Merges", "States at the end")
    for order in ("mixed", "one after another"):
        counts = []
        for rng in map(np.random.default_rng, range(5)):
            tags = rng.choice(np.unique(tag), 11, replace=False)
            rows = np.concatenate([rng.permutation(np.flatnonzero(tag == t))[:150] for t in tags])
            tracker = Tracker(PointFoam(384, forgetting=1e-3))
            step = tracker.step(x[rng.permutation(rows) if order == "mixed" else rows])
            kinds = [event.kind for event in step.events]
            given = kinds.count("born") + kinds.count("split")
            counts.append([given, kinds.count("merged"), len(tracker.states)])
        row(order, *np.mean(counts, 0))


def speed(data: Path) -> None:
    from river.anomaly import HalfSpaceTrees

    x = blobs(30_000, 2, [1, 1, 1], 20, 0)[0]

    def trees() -> None:
        model = HalfSpaceTrees(seed=0)
        for record in records:
            model.score_one(record)
            model.learn_one(record)

    def track(make: Any, parts: Any) -> None:
        tracker = Tracker(make(forgetting=math.log(2) / 1000))
        for part in parts:
            tracker.step(part)

    records = list(map(dict, map(enumerate, ((x - x.min(0)) / np.ptp(x, axis=0)).tolist())))
    peer = timed(trees, 3)[0] / len(x)
    row("Foam", "Batches of 1,000", "Speed-up", "One row at a time", "Speed-up")
    makers = partial(PointFoam, 2), partial(PointFoam, 2, 0.8), partial(GridFoam, 2, 0.8)
    for name, make in zip(
        ("PointFoam(2)", "PointFoam(2, 0.8)", "GridFoam(2, 0.8)"), makers, strict=True
    ):
        times = [timed(partial(track, make, torch.from_numpy(x).split(n)), 3)[0] for n in (1000, 1)]
        row(name, *(c for t in times for c in (show(t / len(x)), f"{peer * len(x) / t:.1f}×")))
    row("HalfSpaceTrees", show(peer))
    rows = next(features.sets(data))[1]
    seconds = timed(partial(track, partial(PointFoam, 384), rows.split(50)), 0)[0]
    row("PointFoam(384), in batches of 50", f"{len(rows) / seconds:,.0f} rows a second")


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


def costs(_: Path) -> None:
    """Each job at two sizes. The seconds should grow no faster than the size."""
    rng = np.random.default_rng(0)

    def lines_of(x: np.ndarray) -> list[str]:
        names = ",".join(f"sensor{column}" for column in range(x.shape[1]))
        return [names, *(",".join(f"{value:.4f}" for value in each) for each in x)]

    def feed(lines: list[str], step: int, **settings: Any) -> float:
        def job() -> None:
            watcher = Watcher(Settings(**settings))
            for at in range(0, len(lines), step):
                watcher.feed(Lines.of(lines[at : at + step], at + 1))

        with redirect_stderr(io.StringIO()):
            return timed(job, 0)[0]

    def window(size: int) -> float:
        wave = np.sin(np.arange(20_000)[:, None] / 8) + rng.normal(0, 0.2, (20_000, 1))
        return feed(lines_of(wave), 1000, window=size)

    def columns(count: int, rows: int = 20_000) -> float:
        return feed(lines_of(blobs(rows, count, [1, 1, 1], 20, 0)[0]), 1000)

    def warm_up(rows: int) -> float:
        return feed(lines_of(rng.normal(size=(rows, 3))), 1, warm_up=rows)

    def minima(count: int) -> float:
        x = rng.uniform(0, 20 * count**0.5, (count, 2))
        return timed(lambda: Tracker(PointFoam(2, 1.0)).step(x), 0)[0]

    def attractors(count: int) -> float:
        side = np.arange(round(count**0.5)) * 8.0
        x = np.stack(np.meshgrid(side, side), -1).reshape(-1, 2)
        x += rng.normal(0, 0.3, x.shape)
        return timed(lambda: PointFoam(2, 1.0).learn(x).attractors(), 0)[0]

    def events(rows: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "x.csv")).write_text(
                "\n".join(lines_of(rng.normal(size=(rows, 1))))
            )
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                main(["watch", str(path), "--logdir", folder])
            return sum(each.stat().st_size for each in Path(folder).rglob("events*")) / 2**20

    row("What grows tenfold", "From", "Seconds", "Then", "Ratio")
    for name, job, size in (
        ("--window, on 20,000 rows", window, 8),
        ("Columns, on 20,000 rows", columns, 8),
        ("Rows, in 80 columns", partial(columns, 80), 10_000),
        ("A warm-up fed line by line", warm_up, 1000),
        ("Lone rows, in a tracker", minima, 2000),
        ("Minima, in `attractors`", attractors, 2000),
        ("Rows, to a week at 1 Hz: MiB of TensorBoard events", events, 60_480),
    ):
        small, large = job(size), job(10 * size)
        row(name, f"{size:,}", small, large, f"{large / small:.1f}×")

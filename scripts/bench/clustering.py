"""Clustering with default settings, and the error that merging dents adds."""

import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score

from torchfoam import PointFoam
from torchfoam.estimator import FoamClustering

from . import blobs, features, peak_memory, row, show, timed

PUBLIC = ["s1", "s3", "a2", "unbalance", "d31", "aggregation", "hepta"]


def score(truths: Any, labels: np.ndarray) -> float:
    """The best adjusted Rand index over the labellings. A stray row is a cluster of its own."""
    labels = np.where(labels < 0, -1 - np.arange(len(labels)), labels)
    return max(adjusted_rand_score(y[y >= 0], labels[y >= 0]) for y in np.atleast_2d(truths))


def _battery(data: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for path in sorted((data / "battery").glob("*.npz")):
        with np.load(path) as file:
            yield path.stem, file["x"], file["y"]


def sets(data: Path) -> None:
    import fast_hdbscan

    tables = {name: pd.read_csv(data / "points" / f"{name}.csv").to_numpy() for name in PUBLIC}
    points = [(name, table[:, :-1].copy(), table[:, -1]) for name, table in tables.items()]
    row("Set", "torchfoam", "HDBSCAN", "HDBSCAN, clusters of 1%")
    for cases in (points, _battery(data)):
        scores = []
        for name, x, truths in cases:
            peers = [fast_hdbscan.HDBSCAN(min_cluster_size=n) for n in (5, max(len(x) // 100, 5))]
            scores.append(
                [score(truths, each.fit_predict(x)) for each in (FoamClustering(), *peers)]
            )
            row(name, *scores[-1])
        row("Mean", *np.mean(scores, 0))


def embeddings(data: Path) -> None:
    from umap import UMAP

    def peer(x: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            places = UMAP(n_components=5, min_dist=0.0, metric="cosine").fit_transform(x)
        return HDBSCAN(min_cluster_size=15, copy=True).fit_predict(places)

    row("Set", "torchfoam", "Time", "UMAP and HDBSCAN", "Time", "Speed-up")
    scores = []
    for name, x, truth in features.sets(data):
        jobs = FoamClustering().fit_predict, peer
        (ours, found), (theirs, other) = (timed(partial(job, x.numpy()), 0) for job in jobs)
        scores.append([score(truth, found), score(truth, other)])
        row(name, scores[-1][0], show(ours), scores[-1][1], show(theirs), f"{theirs / ours:.0f}×")
    row("Mean", *np.mean(scores, 0))


def speed(_: Path) -> None:
    import fast_hdbscan

    row("Rows in 2-D", "torchfoam", "Score", "fast_hdbscan", "Score", "Speed-up")
    for rows in (5000, 10_000, 100_000, 1_000_000):
        x, truth = blobs(rows, 2, [0.5, 1, 1, 1.5, 1, 0.7], 40, 0)
        peer = fast_hdbscan.HDBSCAN(min_cluster_size=min(rows // 100, 1000), min_samples=10)
        (ours, found), (theirs, other) = (
            timed(partial(each.fit_predict, x)) for each in (FoamClustering(), peer)
        )
        scores = score(truth, found), score(truth, other)
        row(f"{rows:,}", show(ours), scores[0], show(theirs), scores[1], f"{theirs / ours:.1f}×")


def noise(_: Path) -> None:
    row("Dimensions", "Gaussians that give one pattern", "Uniform boxes")
    for dim in (1, 2, 3, 5, 8, 9, 16, 32, 128):
        cells = []
        for law in ("normal", "uniform"):
            draw = getattr(np.random.default_rng(dim), law)
            sizes = [50, 200, 1000] * 30 + [5000] * 10
            counts = [len(FoamClustering().fit(draw(size=(n, dim))).shares_) for n in sizes]
            cells.append(f"{counts.count(1)} of {len(counts)}")
        row(dim, *cells)


def sizes(_: Path) -> None:
    """Each size in its own process, so that the peaks are apart."""
    row("Rows", "Columns", "fit", "Score", "Peak above start, MiB")
    for dim in (8, 384):
        for rows in (10**5, 10**6):
            code = f"from bench import clustering; clustering.one_size({rows}, {dim})"
            subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)


def one_size(rows: int, dim: int) -> None:
    rng = np.random.default_rng(0)
    x, truth = rng.standard_normal((rows, dim), np.float32), rng.integers(10, size=rows)
    centres = rng.normal(0, 12 / dim**0.5, (10, dim))
    for start in range(0, rows, 10_000):
        x[start : start + 10_000] += centres[truth[start : start + 10_000]]
    FoamClustering().fit(x[:500])
    start, began = peak_memory(), time.perf_counter()
    labels = FoamClustering().fit_predict(x)
    seconds, peak = time.perf_counter() - began, peak_memory() - start
    row(f"{rows:,}", dim, show(seconds), score(truth, labels), peak)


def merging(_: Path) -> None:
    row("Capacity", "Bandwidth", "Dents held", "blur", "Error of V")
    for capacity, width in ((500, 0.25), (500, 0.5), (2000, 0.25), (32_768, 0.1)):
        x = blobs(100 * capacity, 2, [0.5, 1, 1.5], 8, 0)[0]
        foam = PointFoam(2, width, capacity=capacity).learn(x)
        exact = PointFoam(2, width, capacity=len(x)).learn(x)(x[:1000])
        error = (foam(x[:1000]) - exact).abs().max() / -exact.min()
        row(capacity, width, foam.size, foam.blur, f"{error:.2%}")

"""Clustering with default settings, and the error that merging dents adds."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.cluster import HDBSCAN, MeanShift
from sklearn.metrics import adjusted_rand_score

from torchfoam import PointFoam
from torchfoam.estimator import FoamClustering

from . import blobs, row

PUBLIC = ["s1", "s3", "a2", "unbalance", "d31", "aggregation", "hepta"]


def sets(data: Path) -> None:
    tables = {name: pd.read_csv(data / "points" / f"{name}.csv").to_numpy() for name in PUBLIC}
    cases = {name: (table[:, :-1], table[:, -1]) for name, table in tables.items()}
    for dim in (6, 32, 128):
        cases[f"blobs, {dim}-D"] = datasets.make_blobs(1000, dim, centers=6, random_state=dim)
    for name in ("iris", "wine", "digits"):
        cases[name] = getattr(datasets, f"load_{name}")(return_X_y=True)
    row("Set", "True count", "Found", "torchfoam", "HDBSCAN", "MeanShift")
    scores = []
    for name, (x, truth) in cases.items():
        found = [
            model.fit_predict(x) for model in (FoamClustering(), HDBSCAN(copy=True), MeanShift())
        ]
        scores.append([adjusted_rand_score(truth, labels) for labels in found])
        row(name, len(set(truth)), found[0].max() + 1, *scores[-1])
        if name == PUBLIC[-1]:
            row("Mean", "", "", *np.mean(scores, 0))


def one_gaussian(_: Path) -> None:
    row("Dimensions", "Rows", "Seeds that give one pattern")
    for dim in (1, 2, 3, 8):
        for rows, seeds in ((200, 40), (3000, 40 if dim < 3 else 20), (1_000_000, 20)):
            tables = (np.random.default_rng(seed).normal(size=(rows, dim)) for seed in range(seeds))
            right = sum(len(FoamClustering().fit(x).shares_) == 1 for x in tables)
            row(dim, rows, f"{right} of {seeds}")


def merging(_: Path) -> None:
    row("Capacity", "Bandwidth", "Dents held", "blur", "Error of V")
    for capacity, width in ((500, 0.25), (500, 0.5), (2000, 0.25), (32_768, 0.1)):
        x = blobs(100 * capacity, 2, [0.5, 1, 1.5], 8, 0)[0]
        foam = PointFoam(2, width, capacity=capacity).learn(x)
        exact = PointFoam(2, width, capacity=len(x)).learn(x)(x[:1000])
        error = (foam(x[:1000]) - exact).abs().max() / -exact.min()
        row(capacity, width, foam.size, foam.blur, f"{error:.2%}")

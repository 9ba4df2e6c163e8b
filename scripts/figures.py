"""Draw Figs. 1 to 4 of Janson and Marsden's paper, and check what they claim.

python scripts/figures.py [--out runs/figures] [--no-grid]
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import signal, stats

from torchfoam import GridFoam, plot
from torchfoam.audio import Recording
from torchfoam.music import Findings, flute, paper

WIDTH = math.sqrt(0.1 / 2)  # the paper's σ_z = √0.1
PEAKS = [(0.6, -1.0, 0.35), (0.4, 1.0, 0.45)]  # weight, mean and spread


def density(x: np.ndarray, smoothing: float = 0.0) -> np.ndarray:
    return sum(w * stats.norm.pdf(x, mean, math.hypot(sd, smoothing)) for w, mean, sd in PEAKS)


def stimulus(count: int, correlation: float, seed: int) -> np.ndarray:
    """A stationary series with the two-peak density: a Gaussian AR(1) through its quantiles."""
    shocks = np.random.default_rng(seed).standard_normal(count)
    shocks[1:] *= math.sqrt(1 - correlation**2)
    x = np.linspace(-4, 4, 4001)
    cdf = sum(w * stats.norm.cdf(x, mean, sd) for w, mean, sd in PEAKS)
    return np.interp(stats.norm.cdf(signal.lfilter([1], [1, -correlation], shocks)), cdf, x)


def forming(
    figure: Figure,
    row: tuple[int, int],
    eta: np.ndarray,
    dt: float,
    width: float,
    x: np.ndarray,
    limit: np.ndarray | None = None,
) -> None:
    """V(x, t) as a surface and as a map, side by side in row `row[0]` of `row[1]`."""
    foam, parts = GridFoam(1, width), np.array_split(eta, 150)
    v = np.array([foam.learn(part[np.isfinite(part)], dt=dt)(x).numpy() for part in parts])
    t = np.cumsum([len(part) for part in parts]) * dt
    ax = figure.add_subplot(row[1], 2, 2 * row[0] + 1, projection="3d")
    ax.plot_surface(*np.meshgrid(x, t), v, cmap="Blues_r", rcount=75, ccount=200, linewidth=0)
    ax.plot(
        x, np.full_like(x, t[-1]), v[-1] if limit is None else -limit, color="crimson", zorder=9
    )
    ax.set(xlabel="x", ylabel="time", zlabel="V", ylim=(t[-1], 0))
    ax = figure.add_subplot(row[1], 2, 2 * row[0] + 2)
    plot.history(t, x, v, ax, stimulus=(np.arange(len(eta)) * dt, eta))


def dents() -> Figure:
    figure, x = Figure((11, 2.8), layout="constrained"), np.linspace(-3, 3, 400)
    foam, stones = GridFoam(1, 0.35, forgetting=0.5), [[], [-1.0], [1.2], [0.9]]
    for time, (ax, stone) in enumerate(
        zip(figure.subplots(1, 4, sharey=True), stones, strict=True)
    ):
        ax.plot(x, foam.learn(stone)(x) * foam.mass)
        ax.scatter(stone, foam(stone) * foam.mass + 0.07, s=120, color="grey")
        ax.set(title=f"t = {time}", xlabel="x")
    figure.axes[0].set_ylabel("U")
    return figure


def two_stimuli() -> Figure:
    figure, x = Figure((12, 9), layout="constrained"), np.linspace(-2.6, 2.6, 300)
    print("Largest error of V, as a part of the smoothed density's peak; mean of 100 seeds")
    for row, (name, correlation) in enumerate([("uncorrelated", 0.0), ("correlated", 0.95)]):
        limit = density(x, WIDTH)
        forming(figure, (row, 2), stimulus(1500, correlation, 1), 1.0, WIDTH, x, limit)
        figure.axes[-2].set_title(name)
        for count in (100, 1000, 10_000, 100_000):
            foams = (
                GridFoam(1, WIDTH).learn(stimulus(count, correlation, seed)) for seed in range(100)
            )
            error = np.mean([abs(foam(x).numpy() + limit).max() for foam in foams]) / limit.max()
            print(f"  {name:12} {count:7,} rows  {error:6.1%}")
    return figure


def notes(found: Findings) -> Figure:
    figure = Figure((12, 4.5), layout="constrained")
    forming(
        figure,
        (0, 1),
        found.track.hz.numpy(),
        paper.DT,
        paper.BANDWIDTH,
        np.linspace(370, 510, 600),
    )
    figure.axes[0].set_xlabel("Hz")
    figure.axes[1].set(
        xlabel="time (s)",
        ylabel="Hz",
        title=", ".join(f"{n.name} {n.hz:.1f} Hz" for n in found.notes),
    )
    return figure


def phrases(found: Findings) -> Figure:
    figure = Figure((10, 7), layout="constrained")
    grid = figure.add_gridspec(3, 10)
    one = figure.add_subplot(grid[:2, :5])
    plot.polygons([[490, 434, 388, 434]], [1], one, limits=(337, 500)).set_title(
        "One input: B A G A"
    )
    small = [figure.add_subplot(grid[2, 2 * n : 2 * n + 2]) for n in range(5)]
    plot.phrases(found, [figure.add_subplot(grid[:2, 5:]), *small])
    return figure


def compare_storages(found: Findings) -> None:
    grid = GridFoam(4, paper.BANDWIDTH).learn(paper.phrase_rows(found.track.hz)[0], dt=paper.DT)
    a, b = grid.attractors(), found.phrase_foam.attractors()
    apart, match = torch.cdist(b.position[:10], a.position).min(1)
    error = (a.depth[match] - b.depth[:10]).abs().max() / b.depth[0]
    print(
        f"The ten deepest phrases on a {list(grid.grid.shape)} grid lie within "
        f"{apart.max() / paper.BANDWIDTH:.2%} of a bandwidth of PointFoam's; depths, {error:.2%}"
    )
    if apart.max() > 0.02 * paper.BANDWIDTH or error > 0.005:
        raise SystemExit("the storages disagree")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default="runs/figures")
    parser.add_argument(
        "--no-grid", action="store_true", help="skip the 4-D grid, which maps 6 GiB"
    )
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    found = paper.analyse(Recording.of(flute.play(), flute.RATE))
    for number, figure in enumerate([dents(), two_stimuli(), notes(found), phrases(found)], 1):
        figure.savefig(args.out / f"fig{number}.png", dpi=90)
    print(f"Wrote fig1.png to fig4.png in {args.out}")
    if not args.no_grid:
        compare_storages(found)


if __name__ == "__main__":
    main()

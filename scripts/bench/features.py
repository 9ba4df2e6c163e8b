"""`PointFoam(dim)` with nothing else given, on real features, beside its peers."""

import math
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import Tensor

from torchfoam import FoamLayer, PointFoam, delay_embed

from . import peak_memory, row, show, timed, twins

NAMES = ["clinc150", "stackoverflow", "mnist_pixels", "mnist_resnet18"]


def sets(data: Path) -> Iterator[tuple[str, Tensor, np.ndarray]]:
    """Shuffled float32 rows, and their classes."""
    for name in NAMES:
        with np.load(data / "features" / f"{name}.npz") as file:
            yield name, torch.from_numpy(file["x"]).float(), file["y"]
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    yield "digits", torch.from_numpy(x[order]).float(), y[order]


def split(x: Tensor, y: np.ndarray, unseen: int = 0) -> tuple[Tensor, Tensor, Tensor]:
    """Rows to learn, familiar queries, and the rows of every fourth class."""
    seen = x[y % 4 != unseen]
    return seen[: 3 * len(seen) // 4], seen[3 * len(seen) // 4 :], x[y % 4 == unseen]


def auroc(familiar: Tensor, strange: Tensor) -> float:
    return roc_auc_score([0] * len(familiar) + [1] * len(strange), torch.cat([familiar, strange]))


def novelty(data: Path) -> None:
    row(
        "Set",
        "novelty",
        "Nearest row",
        "Familiar rows over 0.9",
        "Capacity 512",
        "Its last 512 rows",
        "Over 0.9",
        "Nearest by cosine",
        "novelty, normalised",
    )
    for unseen in (0, 3):
        scores = []
        for name, x, y in sets(data):
            learned, *queries = split(x, y, unseen)
            cells = []
            for capacity, kept in ((32_768, learned), (512, learned[-512:])):
                foam = PointFoam(x.shape[1], capacity=capacity).learn(learned)
                found = [foam.novelty(each) for each in queries]
                nearest = auroc(*(torch.cdist(each, kept).amin(1) for each in queries))
                cells += [auroc(*found), nearest, float((found[0] > 0.9).float().mean())]
            learned, *queries = map(torch.nn.functional.normalize, (learned, *queries))
            cells.append(auroc(*(torch.cdist(each, learned).amin(1) for each in queries)))
            cells.append(auroc(*map(PointFoam(x.shape[1]).learn(learned).novelty, queries)))
            scores.append(cells)
            row(name, *cells)
        row(f"Mean, with classes {unseen}, {unseen + 4}, … unseen", *np.mean(scores, 0))


def speed(data: Path) -> None:
    row(
        "Set",
        "log_density",
        "Speed-up",
        "Error",
        "recall",
        "Speed-up",
        "The first time",
        "Right",
        "Twin's",
        "Layer step",
        "Speed-up",
        "Full at 1,024",
        "Speed-up",
    )
    for name, x, y in sets(data):
        learned, *queries = split(x, y)
        foam = PointFoam(x.shape[1]).learn(learned)
        twin, queries = twins.Memory(learned, foam.bandwidth), torch.cat(queries)
        ours, found = timed(partial(foam.log_density, queries))
        theirs = timed(partial(twin.log_density, queries))[0]
        exact = twins.Memory(learned.double(), foam.bandwidth).log_density(queries.double())
        cells = [show(ours), f"{theirs / ours:.1f}×", f"{(found - exact).abs().max():.0e}"]

        wanted = learned[:900]
        noise = torch.randn(wanted.shape, generator=torch.Generator().manual_seed(0))
        cue = wanted + noise * learned.var(0).mean().sqrt()
        ours, found = timed(partial(foam.recall, cue))
        theirs, attended = timed(partial(twin.recall, cue))
        right = [recalled(each, wanted, learned) for each in (found.position, attended)]
        first = min(first_recall(learned, cue) for _ in range(10))
        cells += [show(ours), f"{theirs / ours:.1f}×", f"{theirs / first:.1f}×", *right]
        for capacity in (32_768, 1024):
            ours, theirs = layer_steps(x, capacity)
            cells += [show(ours), f"{theirs / ours:.1f}×"]
        row(name, *cells)


def first_recall(learned: Tensor, cue: Tensor) -> float:
    """On a foam that has been read, but has yet to find out which of its dents stand alone."""
    foam = PointFoam(learned.shape[1]).learn(learned)
    foam.log_density(cue)
    began = time.perf_counter()
    foam.recall(cue)
    return time.perf_counter() - began


def recalled(found: Tensor, wanted: Tensor, learned: Tensor) -> float:
    """The share of the results whose nearest learned row is the wanted one."""
    return float((learned[torch.cdist(found, learned).argmin(1)] == wanted).all(1).float().mean())


def layer_steps(x: Tensor, capacity: int, batch: int = 128) -> tuple[float, float]:
    """The mean seconds of a step of the layer and of its twin, over the last third of the rows."""
    start, best = 2 * len(x) // 3, [math.inf, math.inf]
    for _ in range(3):
        foam = PointFoam(x.shape[1], capacity=capacity).learn(x[:start])
        twin = twins.Layer(x[:start], foam.bandwidth, min(capacity, len(x)))
        for at, layer in enumerate((FoamLayer(foam, "log_density"), twin)):
            batches, began = x[start:].split(batch), time.perf_counter()
            for rows in batches:
                layer(rows.clone().requires_grad_()).sum().backward()
            best[at] = min(best[at], (time.perf_counter() - began) / len(batches))
    return best[0], best[1]


def codebook(data: Path) -> None:
    """Mean squared error at held-out rows. The peer has k-means, expiry and ten epochs; we, one."""
    from vector_quantize_pytorch import VectorQuantize

    row(
        "Set",
        "Codes",
        "Error over the peer's",
        "Codes in use",
        "The peer's",
        "Learning",
        "The peer's",
    )
    for name, x, _ in sets(data):
        learned, held = x[: 3 * len(x) // 4], x[3 * len(x) // 4 :]
        for codes in (64, 512):
            seconds, foam = timed(lambda: PointFoam(x.shape[1], capacity=codes).learn(learned), 0)  # noqa: B023
            torch.manual_seed(0)
            peer = VectorQuantize(
                x.shape[1], codes, kmeans_init=True, dead_code_threshold_ratio=0.1
            )
            began = time.perf_counter()
            for _ in range(10):
                for rows in learned[torch.randperm(len(learned))].split(1024):
                    peer(rows[None])
            taken = time.perf_counter() - began
            quantised = foam.recall(held).position, peer.eval()(held[None])[0][0]
            ours, theirs = (float((each - held).square().mean()) for each in quantised)
            centres = foam.dents[:, :-2].float(), peer.codebook
            used = [len(torch.cdist(learned, each).argmin(1).unique()) for each in centres]
            row(name, codes, ours / theirs, *used, show(seconds), show(taken))


def completion(data: Path) -> None:
    """The second half of new rows: the RMS error over that of the columns' means."""
    row("Set", "expect", "Time", "Mean of the five nearest", "Time")
    for name, x, y in sets(data):
        learned, new, _ = split(x, y)
        known = torch.arange(x.shape[1]) < x.shape[1] // 2
        ours = timed(partial(PointFoam(x.shape[1]).learn(learned).expect, new, known=known))
        theirs = timed(partial(twins.nearest_mean, learned, new, known))
        unit = (learned.mean(0) - new)[:, ~known].norm()
        errors = [float((found - new)[:, ~known].norm() / unit) for _, found in (ours, theirs)]
        row(name, errors[0], show(ours[0]), errors[1], show(theirs[0]))


def cases(data: Path) -> None:
    """Past the capacity, missing cells, and forecasts."""
    pixels = next(x for name, x, _ in sets(data) if name == "mnist_pixels")[:2000]
    for capacity in (2000, 1900, 1500):
        found = PointFoam(784, 1.0, capacity=capacity).learn(pixels).recall(pixels).position
        close = float(((found - pixels).norm(dim=1) < 1).float().mean())
        row(
            f"2,000 images at capacity {capacity:,}, bandwidth 1: come back",
            close,
            recalled(found, pixels, pixels),
        )
    foam = PointFoam(784).learn(pixels)
    scattered = torch.rand(pixels.shape, generator=torch.Generator().manual_seed(0)) < 0.5
    for name, known in (("scattered", scattered), ("lower", torch.arange(784) < 392)):
        found = foam.recall(pixels.where(known, math.nan), known=known).position
        row(
            f"With the {name} half of the pixels unknown: come back",
            recalled(found, pixels, pixels),
        )
    with np.load(data / "features" / "clinc150.npz") as file:
        x, *queries = (
            torch.from_numpy(file[key]).float() for key in ("x", "familiar", "unfamiliar")
        )
    foam = PointFoam(384, 0.1, capacity=1024).learn(x)
    last = PointFoam(384, 0.1).learn(x[-1024:])
    scores = [auroc(*(-each.log_density(rows) for rows in queries)) for each in (foam, last)]
    row(
        "clinc150 at capacity 1,024: AUROC by log_density; of the last rows; by novelty",
        *scores,
        auroc(*map(foam.novelty, queries)),
    )
    for name, noise in (("clean", 0.0), ("noisy", 0.03)):
        rows = delay_embed(henon(4000) + noise * np.random.default_rng(0).normal(size=4000), 3)
        past, future = rows[:3000], rows[3000:]
        found = PointFoam(3).learn(past).expect(future, known=[True, True, False])[:, 2]
        apart = torch.cdist(future[:, :2], past[:, :2]).square() / 2
        tried = [(-apart / width**2).softmax(1) @ past[:, 2] for width in np.geomspace(1e-4, 1, 60)]
        ours, *theirs = (
            float((each - future[:, 2]).square().mean().sqrt()) for each in (found, *tried)
        )
        row(
            f"Hénon map, {name}: RMS error; of kernel regression at its best",
            f"{ours:.4f}",
            f"{min(theirs):.4f}",
        )


def henon(count: int) -> np.ndarray:
    series = [0.1, 0.1]
    for _ in range(count + 100):
        series.append(1 - 1.4 * series[-1] ** 2 + 0.3 * series[-2])
    return np.array(series[-count:])


def sizes(data: Path) -> None:
    """Each size in its own process, so that the peaks are apart."""
    row(
        "Dents",
        "learn",
        "log_density of 256",
        "recall of 256",
        "First novelty",
        "Next",
        "Peak above start, MiB",
        "Its dents, MiB",
    )
    for size in (10**4, 10**5, 10**6):
        code = f"from bench import features; features.one_size({str(data.resolve())!r}, {size})"
        subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)


def one_size(data: str, size: int) -> None:
    """Blends of sentence embeddings, made a batch at a time."""
    x = next(sets(Path(data)))[1]

    def blends(count: int) -> Tensor:
        return x[torch.randint(len(x), (count,))].lerp(x[torch.randint(len(x), (count,))], 0.3)

    torch.manual_seed(0)
    queries, warm = blends(256), PointFoam(384).learn(x[:500])
    warm.log_density(queries), warm.recall(queries), warm.novelty(queries)
    start = peak_memory()
    foam, learning = PointFoam(384, capacity=size), 0.0
    for _ in range(size // 5000):
        rows, began = blends(5000), time.perf_counter()
        foam.learn(rows)
        learning += time.perf_counter() - began
    reads = [timed(partial(read, queries), 0)[0] for read in (foam.log_density, foam.recall)]
    began = time.perf_counter()
    foam.novelty(queries)
    reads += [time.perf_counter() - began, timed(partial(foam.novelty, queries), 0)[0]]
    peak = peak_memory() - start
    row(f"{size:,}", show(learning), *map(show, reads), peak, foam.dents.nbytes >> 20)

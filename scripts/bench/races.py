"""torchfoam's public calls, with default settings, against each peer at its best settings."""

import contextlib
import copy
import io
import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import ndimage
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

import torchfoam
from torchfoam import GridFoam, PointFoam

from . import blobs, row, show, timed, twins, voice


class Race(NamedTuple):
    """`peers` yields settings to try; the fastest whose error is within `tolerance` counts."""

    ours: Callable[[], Any]
    peers: Callable[[], Iterator[tuple[str, Callable[[], Any]]]]
    error: Callable[[Any], float]
    tolerance: float
    calls: int = 1


def host(result: Any) -> Any:
    return result.detach().cpu().numpy() if isinstance(result, torch.Tensor) else result


@cache
def density_case(dim: int, seed: int) -> tuple[Any, Any, Any, Any]:
    """Rows with features from half a bandwidth wide to four, queries, and the exact sums there."""
    rows, span = {1: (4_000_000, 100), 2: (2_000_000, 70), 3: (1_000_000, 22)}[dim]
    x = blobs(rows, dim, [0.5, 1, 2, 3, 4 if dim < 3 else 3], span, seed)[0]
    queries, data = x[:300].copy(), torch.from_numpy(x)
    density, force = [], []
    for query in torch.from_numpy(queries):
        offset = data - query
        dents = offset.square().sum(1).mul_(-0.5).clamp_min_(-100).exp_()
        density.append(float(dents.mean()))
        force.append((dents @ offset).numpy() / rows)
    norm = (2 * math.pi) ** (dim / 2)
    return x, queries, np.array(density) / norm, np.array(force) / norm


def relative(exact: Any) -> Callable[[Any], float]:
    return lambda found: float(
        np.abs(host(found)[: len(exact)] - exact).max() / np.abs(exact).max()
    )


def learn(peer: str, dim: int, device: torch.device, seed: int) -> Race:
    x, queries, exact, _ = density_case(dim, seed)
    rows = torch.from_numpy(x).to(device)
    low, high = x.min(0) - 4, x.max(0) + 4  # given to the peers for free

    def kdepy(sizes: Any, grid: Any, order: int) -> Any:
        from KDEpy import FFTKDE

        width = math.sqrt(
            1 - np.mean(((high - low) / (sizes - 1)) ** 2) / 6
        )  # binning adds the rest
        values = FFTKDE(bw=width).fit(x).evaluate(grid).reshape(sizes)
        nodes = (queries - low) / (high - low) * (sizes - 1)
        return ndimage.map_coordinates(values, nodes.T, order=order)

    def histogram(sizes: Any, _: Any, order: int) -> Any:
        import fast_histogram as fast

        ranges, step = list(zip(low, high, strict=True)), (high - low) / sizes
        if dim == 1:
            counts = fast.histogram1d(x[:, 0], sizes[0], ranges[0])
        elif dim == 2:
            counts = fast.histogram2d(x[:, 0], x[:, 1], sizes, ranges)
        else:
            counts = fast.histogramdd(x, sizes, ranges)
        sigma = np.sqrt(1 / step**2 - 1 / 12)  # less the variance that binning adds
        values = ndimage.gaussian_filter(counts, sigma, mode="constant")
        nodes = (queries - low) / step - 0.5
        return ndimage.map_coordinates(values, nodes.T, order=order) / len(x) / step.prod()

    def peers() -> Iterator[tuple[str, Callable[[], Any]]]:
        method = kdepy if peer == "KDEpy" else histogram
        for order in (3, 1):  # the coarsest grid that is accurate, for each way of reading it
            for fineness in (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8)[: 9 if dim > 2 else 13]:
                sizes = ((high - low) * fineness).astype(int)
                axes = [np.linspace(*axis) for axis in zip(low, high, sizes, strict=True)]
                grid = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, dim)
                job = partial(method, sizes, grid, order)
                if relative(exact)(job()) <= 0.005:
                    yield f"{peer}, {fineness} nodes a bandwidth", job
                    break

    def ours() -> Any:
        return -GridFoam(dim, 1.0, device=device).learn(rows).potential(queries)

    return Race(ours, peers, relative(exact), 0.005)


def force(device: torch.device, seed: int) -> Race:
    x, _, _, exact = density_case(2, seed)
    foam = GridFoam(2, 1.0, device=device).learn(x)
    points = torch.from_numpy(x[:1_000_000]).float().to(device)
    low, high = points.amin(0) - 1, points.amax(0) + 1

    def sampled(image: Any, unit: Any) -> Any:
        at = unit.detach().requires_grad_()
        sample = torch.nn.functional.grid_sample(image, at, mode="bicubic", align_corners=True)
        return torch.autograd.grad(sample.sum(), at)[0].view(-1, 2) * (2 / (high - low))

    def peers() -> Iterator[tuple[str, Callable[[], Any]]]:
        # Its gradient is far less accurate than its values, so it is excused from the check.
        axes = [torch.linspace(a, b, int(2 * (b - a))) for a, b in zip(low, high, strict=True)]
        image = -foam(torch.stack(torch.meshgrid(*axes, indexing="xy"), -1))
        for batch in (1, 2 * torch.get_num_threads()):  # it threads over the batch only
            unit = (2 * (points - low) / (high - low) - 1)[: len(points) // batch * batch]
            images = image.expand(batch, 1, -1, -1).contiguous()
            yield (
                "bicubic grid_sample (any error)",
                partial(sampled, images, unit.view(batch, 1, -1, 2)),
            )

    return Race(lambda: foam.force(points), peers, relative(exact), math.inf)


def cluster(dim: int, device: torch.device, seed: int) -> Race:
    x, truth = blobs(1_000_000, dim, [1.0] * 8, 40 if dim == 2 else 25, seed)
    rows = torch.from_numpy(x).to(device)

    def peers() -> Iterator[tuple[str, Callable[[], Any]]]:
        import mlpack
        from gudhi.clustering.tomato import Tomato
        from sklearn.cluster import MeanShift

        def by_mlpack(radius: float) -> Any:
            return mlpack.mean_shift(input_=x.copy(), radius=radius, labels_only=True)["output"]

        def by_sklearn(radius: float) -> Any:
            return MeanShift(bandwidth=radius, bin_seeding=True, min_bin_freq=1000).fit_predict(x)

        for radius in (2.0, 3.0):
            yield f"mlpack, radius {radius:g}", partial(by_mlpack, radius)
            yield f"scikit-learn, radius {radius:g}", partial(by_sklearn, radius)
        yield "ToMATo", lambda: Tomato(k=10, n_clusters=8, n_jobs=-1).fit_predict(x)

    def ours() -> Any:
        return GridFoam(dim, 1.0, device=device).learn(rows).classify(rows)

    return Race(
        ours, peers, lambda found: 1 - adjusted_rand_score(truth, host(found).ravel()), 0.01
    )


def dents(dim: int, device: torch.device, seed: int) -> Race:
    # One cloud, so wide that no dent can be skipped: the hardest case for torchfoam.
    x = np.random.default_rng(seed).standard_normal((16_384 + 8_192, dim), np.float32)
    width = math.sqrt(dim) / 2
    centres, queries = torch.from_numpy(x).to(device).split(16_384)
    squared = ((x[16_384:16_434, None].astype(float) - x[:16_384]) ** 2).sum(-1)
    norm = math.log(16_384) + dim * math.log(width * math.sqrt(2 * math.pi))
    exact = logsumexp(-0.5 * squared / width**2, 1) - norm
    foam = PointFoam(dim, width, device=device).learn(centres)

    def peers() -> Iterator[tuple[str, Callable[[], Any]]]:
        from pykeops.torch import LazyTensor

        def keops() -> Any:
            scale = 1 / (width * math.sqrt(2))
            a, b = LazyTensor(queries[:, None] * scale), LazyTensor(centres[None] * scale)
            return (-a.sqdist(b)).logsumexp(1)[:, 0] - norm

        yield "PyKeOps", keops

    def error(found: Any) -> float:
        return float(np.abs(host(found)[:50] - exact).max())

    return Race(lambda: foam.log_density(queries), peers, error, 1e-3)


def stream(radii: tuple[float, ...], device: torch.device, seed: int) -> Race:
    x, truth = blobs(20_000, 2, [1.0] * 5, 40, seed)
    tensors = list(torch.from_numpy(x).to(device)[:, None])
    records = [dict(enumerate(one)) for one in x.tolist()]

    def ours() -> Any:
        foam = GridFoam(2, 1.0, device=device)
        found = (foam.learn(one).recall(one).position for one in tensors)
        return list(deque(found, 500))

    def dbstream(radius: float) -> Any:
        from river.cluster import DBSTREAM

        model, found = DBSTREAM(clustering_threshold=radius, fading_factor=1e-4), []
        for record in records:
            model.learn_one(record)
            found.append(model.predict_one(record))
        return found

    def error(found: Any) -> float:
        from scipy.cluster.hierarchy import fclusterdata

        found = found[-500:]
        if isinstance(found[0], torch.Tensor):
            found = fclusterdata(host(torch.cat(found)), 1.0, "distance")
        return 1 - adjusted_rand_score(truth[-500:], found)

    def peers() -> Iterator[tuple[str, Callable[[], Any]]]:
        for radius in radii:
            yield f"DBSTREAM, radius {radius:g}", partial(dbstream, radius)

    return Race(ours, peers, error, 0.01 if len(radii) > 1 else 1, len(x))


def pitch(rate: int, device: torch.device, seed: int) -> Race:
    wave, truth = voice(60, rate, seed)
    waveform = torch.from_numpy(wave).to(device)

    def yin() -> Any:
        import librosa

        hop, frame = rate // 100, 1024 if rate < 30_000 else 2048
        hz = librosa.yin(wave, fmin=55, fmax=2093, sr=rate, frame_length=frame, hop_length=hop)
        return np.arange(len(hz)) * hop / rate, hz

    def error(found: Any) -> float:
        time, hz = map(host, found[:2])
        wanted = truth[np.minimum(time * rate, len(truth) - 1).astype(int)]
        steady = np.abs(time % 0.5 - 0.25) < 0.2
        return 1 - float((np.abs(1200 * np.log2(hz / wanted)) < 50)[steady].mean())

    ours = partial(torchfoam.audio.pitch, waveform, rate)
    return Race(ours, lambda: iter([("librosa yin", yin)]), error, 0.01)


def definition(job: str, device: torch.device, seed: int) -> Race:
    """The compiled kernels against the torch definition, on rows that land on few cells."""
    count = 20_000_000 if device.type == "cuda" else 1_000_000
    x = torch.from_numpy(blobs(count, 2, [0.5, 1, 2], 50, seed)[0]).float().to(device)
    foam = GridFoam(2, 1.0, device=device).learn(x)

    def ours() -> Any:
        if job == "force":
            return foam.force(x)[:300]
        return GridFoam(2, 1.0, device=device).learn(x).potential(x[:300])

    def in_torch() -> Any:
        with torchfoam.kernels.use("reference"):
            return ours()

    error = relative(host(in_torch()))
    return Race(ours, lambda: iter([(f"torch definition, {count:,} rows", in_torch)]), error, 1e-5)


def memory(job: str, device: torch.device, seed: int) -> Race:
    """A `PointFoam` of 384-D rows with nothing else given, against its twin in plain torch."""
    count, asked = (200_000, 4096) if device.type == "cuda" else (8000, 1024)
    generator = torch.Generator().manual_seed(seed)
    centres = torch.randn(200, 384, generator=generator)
    x = (centres.repeat(count // 200, 1) + torch.randn(count, 384, generator=generator)).to(device)
    cues = x[:asked] + torch.randn(asked, 384, generator=generator).to(device)
    foam = PointFoam(384, capacity=count, device=device).learn(x)
    twin, exact = twins.Memory(x, foam.bandwidth), twins.Memory(x.double(), foam.bandwidth)

    def ours() -> Any:
        return foam.recall(cues).position if job == "recall" else foam.log_density(cues)

    peer = f"plain torch, {asked:,} rows on {count:,}", partial(getattr(twin, job), cues)
    error = relative(host(getattr(exact, job)(cues[:300].double())))
    return Race(ours, lambda: iter([peer]), error, 1e-4)


def layer(dim: int, device: torch.device, seed: int) -> Race:
    """Forty steps, forward and backward, of 128 rows each."""
    x = torch.randn(4096 + 40 * 128, dim, generator=torch.Generator().manual_seed(seed)).to(device)
    width = dim**0.5 / 8
    foam = (GridFoam if dim <= 3 else PointFoam)(dim, width, device=device).learn(x[:4096])

    def steps(make: Callable[[], Any]) -> Any:
        module = make()
        for rows in x[4096:].split(128):
            (found := module(rows.clone().requires_grad_())).sum().backward()
        return found.topk(64).values

    ours = partial(steps, lambda: torchfoam.FoamLayer(copy.deepcopy(foam), "log_density"))
    twin = partial(steps, partial(twins.Layer, x[:4096], foam.bandwidth, len(x)))
    return Race(ours, lambda: iter([("plain torch", twin)]), relative(host(twin())), 5e-3, 40)


JOBS: dict[str, Callable[[torch.device, int], Race]] = {
    **{f"learn, {d}-D, KDEpy": partial(learn, "KDEpy", d) for d in (1, 2, 3)},
    **{f"learn, {d}-D, histogram": partial(learn, "fast-histogram", d) for d in (1, 2, 3)},
    "force, 2-D": force,
    **{f"learn and classify, {d}-D": partial(cluster, d) for d in (2, 3)},
    **{f"log_density, {d}-D": partial(dents, d) for d in (4, 16, 128)},
    "one row at a time": partial(stream, (3.0, 4.0, 6.0)),
    "one row at a time, peer untuned": partial(stream, (1.0,)),
    **{f"pitch, {rate / 1000:g} kHz": partial(pitch, rate) for rate in (16_000, 44_100)},
    **{f"torch: {job}, 384-D": partial(memory, job) for job in ("log_density", "recall")},
    **{f"torch: layer step, {d}-D": partial(layer, d) for d in (2, 384)},
    **{f"torch: {job}, 2-D": partial(definition, job) for job in ("learn", "force")},
}


def run(device: torch.device, only: str, seed: int) -> None:
    print("| Job | torchfoam | Error | Fastest accurate peer | Time | Error | Speed-up |")
    print("|---" * 7 + "|")
    for name, make in JOBS.items():
        if only not in name:
            continue
        race = make(device, seed)
        seconds, result = timed(race.ours)
        error = race.error(result)
        if error > race.tolerance:
            raise SystemExit(f"{name}: torchfoam's error {error:.2g} exceeds {race.tolerance}")
        finishers, absent = [], "none was accurate enough"
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                for peer, job in race.peers():
                    time, result = timed(job)
                    if (miss := race.error(result)) <= race.tolerance:
                        finishers.append((time, peer, miss))
        except ImportError as missing:
            finishers, absent = [], f"{missing.name} is not installed"
        cells = [name, show(seconds / race.calls), f"{error:.1e}", absent, "", "", ""]
        if finishers:
            time, peer, miss = min(finishers)
            cells[3:] = peer, show(time / race.calls), f"{miss:.1e}", f"{time / seconds:.1f}×"
        row(*cells)

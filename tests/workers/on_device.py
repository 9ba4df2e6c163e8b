"""The package on the pretend GPU. `python on_device.py budgets` prints launches and waits."""

import copy
import sys
import threading

import pretend
import standins
import torch
from helpers import near
from torch import nn
from torch.utils.checkpoint import checkpoint

from torchfoam import FoamLayer, GridFoam, PointFoam, Tracker, flow, kernels
from torchfoam.estimator import FoamClustering

DEVICE = pretend.DEVICE
FOAMS = {
    "grid, 2-D": lambda: GridFoam(2, 0.3, forgetting=1e-3),
    "points, 8-D": lambda: PointFoam(8, forgetting=1e-3, capacity=4096),
    "points, 64-D": lambda: PointFoam(64, forgetting=1e-3, capacity=4096),
}


def cost(job, *arguments):
    pretend.COUNT.clear()
    pretend.SYNCS.clear()
    job(*arguments)
    return pretend.COUNT["launches"], pretend.SYNCS.total()


def step(layer, x):
    y = layer(x.requires_grad_())
    torch.autograd.grad(y, x, y.detach())


def budgets():
    for name, make in FOAMS.items():
        for output in ("log_density", "potential", "recall"):
            layer = FoamLayer(make().learn(torch.randn(4000, make().dim)), output).to(DEVICE)
            batches = [torch.randn(64, layer.foam.dim).to(DEVICE) for _ in range(21)]
            costs = [cost(step, layer, batch) for batch in batches][1:]
            usual = sorted(costs)[len(costs) // 4]  # the others grow, merge or choose a bandwidth
            mean = [sum(each) / len(costs) for each in zip(*costs, strict=True)]
            layer.eval()(batches[0])
            frozen = cost(layer, batches[1].detach())
            print(f"{name}, {output}: usual {usual}, mean {mean}, frozen {frozen}")
            assert usual[0] <= 60
            assert (usual[1], frozen[1]) == (1, 0), pretend.SYNCS
            assert mean[0] < 200
            assert mean[1] < 6
            compiled = len(standins.VARIANTS)
            for size in (1, 7, 16):
                step(layer.train(), batches[2].detach()[3 : 3 + size])
            assert len(standins.VARIANTS) == compiled
    x = (torch.randn(600, 2) + 8 * (torch.arange(600) % 2)[:, None]).to(DEVICE)
    for kind in (GridFoam, PointFoam):
        foam = kind(2, 0.5, forgetting=1e-3, device=DEVICE).learn(x)
        tracker = Tracker(copy.deepcopy(foam))
        tracker.step(x)
        jobs = {
            "attractors": (cost(foam.attractors, 3), 90),
            "flow": (cost(flow, foam, x[:100], [0, 50]), 15),
            "Tracker.step": (cost(tracker.step, x), 150),
        }
        for name, (found, most) in jobs.items():
            print(f"{kind.__name__}, {name}: {found}")
            assert found[1] <= most, pretend.SYNCS


def reads(foam, x, known):
    yield from (foam.log_density(x), foam.recall(x).position, foam.novelty(x), foam.force(x))
    if isinstance(foam, PointFoam):
        yield from (foam.expect(x, known=known), foam.recall(x, known=known).position)


def answers():
    """The same as on the CPU."""
    for make in FOAMS.values():
        rows = torch.randn(4500, make().dim) + 8 * (torch.arange(4500) % 2)[:, None]
        here, there = make().learn(rows[:2000]), make().to(DEVICE).learn(rows[:2000].to(DEVICE))
        x, known = rows[-9:], torch.arange(here.dim) > 0
        pairs = zip(reads(there, x, known), reads(here, x, known), strict=True)
        for found, wanted in pairs:
            assert found.device == DEVICE
            near(found, wanted, 1e-3)
        assert there.learn(rows[2000:]).sample(3, torch.Generator()).device == DEVICE
        near(copy.deepcopy(there).cpu().log_density(x), there.log_density(x), 1e-3)
    x = rows[:600, :2]
    near(FoamClustering().fit_predict(x.to(DEVICE)), FoamClustering().fit_predict(x), 0)
    for kind in (GridFoam, PointFoam):
        trackers = (Tracker(kind(2, 0.8, forgetting=0.01, device=each)) for each in ("cpu", DEVICE))
        near(*(each.step(x[:200]).state for each in trackers), 0)


def rules():
    torch.use_deterministic_algorithms(True)
    layer = FoamLayer(GridFoam(2, 0.2)).to(DEVICE)
    layer(torch.cat([torch.randn(20, 2), torch.tensor([[1e6, 0]])]).to(DEVICE))
    assert layer.skipped == 1
    torch.use_deterministic_algorithms(False)

    places = torch.cartesian_prod(*[torch.arange(182.0) * 6] * 2)  # over 32,000 minima
    foam = GridFoam(2, 1.0).learn(places).to(DEVICE)
    assert len(foam._storage.overlap(places.double().to(DEVICE))) == len(places)

    rows = torch.randn(300, 2)
    on_cpu = PointFoam(2).learn(rows)
    torch.set_default_device(DEVICE)
    for foam in (
        on_cpu,
        GridFoam(2, 0.5),
        PointFoam(2, capacity=99),
        GridFoam(2, 0.5, device="cpu"),
    ):
        assert len(foam.learn(rows).attractors(3).depth) == 1
        assert foam.classify(rows).device == foam.novelty(rows).device == foam.device
        flow(foam, rows[:3], [0, 1])
        Tracker(foam).step(rows[:40])
    torch.set_default_device(None)


def threads():
    """One thread is in a checkpointed backward, on the device's thread, while another reads."""
    foam = PointFoam(2, 1.0, device=DEVICE).learn(torch.randn(50, 2))
    model, done = nn.Sequential(FoamLayer(foam, "log_density"), nn.Tanh()).eval(), []

    def work(backward):
        with kernels.use("reference"):
            for _ in range(8):
                x = torch.randn(4, 2).to(DEVICE).requires_grad_()
                if backward:
                    checkpoint(model, x, use_reentrant=False).sum().backward()
                else:
                    foam.recall(x)
        done.append(backward)

    workers = [threading.Thread(target=work, args=[each], daemon=True) for each in (False, True)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
    assert len(done) == 2


def without_triton():
    """The real Triton cannot build for this device."""
    x = torch.randn(30, 2)
    foam = GridFoam(2, 1.0, device=DEVICE).learn(x)
    assert kernels.backend(foam.grid) is kernels.reference
    near(foam.recall(x).position, GridFoam(2, 1.0).learn(x).recall(x).position, 1e-5)


if __name__ == "__main__":
    torch.manual_seed(0)
    for job in sys.argv[1:]:
        if job != "without_triton":
            standins.install()
        globals()[job]()
        print(job, "passed")

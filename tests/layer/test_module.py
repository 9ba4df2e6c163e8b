"""The layer under what training does to it."""

import copy
import io
import math
import pickle
import sys
from functools import partial

import pytest
import torch
from helpers import TWO_RANKS, WORKERS, near, python, same_state
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from torchfoam import FoamLayer, GridFoam, PointFoam

outputs = pytest.mark.parametrize("output", ["recall", "potential", "log_density"])


def build(make, output="log_density", learned=True):
    torch.manual_seed(0)
    foam = make(2, 1.0).learn(torch.randn(20 * learned, 2))
    return nn.Sequential(nn.Linear(2, 2), FoamLayer(foam, output)).to(foam.device)


@outputs
def test_it_reads_and_then_learns(make, device, output):
    layer, x = build(make, output)[1], torch.randn(3, 5, 2, device=device, requires_grad=True)
    frozen = copy.deepcopy(layer).eval()
    before = (
        frozen.foam.recall(x).position if output == "recall" else getattr(frozen.foam, output)(x)
    )
    for each in (layer, frozen):
        y = each(x)
        assert y.shape == before.shape
        near(y, before, 1e-6)
        assert torch.autograd.grad(y.sum(), x)[0].abs().min() > 0
    assert (layer.foam.mass, frozen.foam.mass) == (35, 20)


@outputs
def test_an_empty_foam_trains(make, device, output):
    model = build(make, output, learned=False)
    model(torch.randn(4, 2, device=device)).sum().backward()
    assert model[0].weight.grad.isfinite().all()


@outputs
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("together", [False, True])
def test_checkpointing(make, device, output, reentrant, together):
    found, x = [], torch.randn(4, 2, device=device, requires_grad=True)
    for run in (lambda f, x: f(x), lambda f, x: checkpoint(f, x, use_reentrant=reentrant)):
        model = build(make, output)
        losses = [scale * run(model, x).square().sum() for scale in (1, 3)]
        for loss in [sum(losses)] if together else losses:
            loss.backward()
        assert model[1].foam.mass == 28
        found.append(model[0].weight.grad)
    near(*found, 1e-5 * float(found[0].abs().max()))


@pytest.mark.parametrize("run", [lambda f, x: f(x), partial(checkpoint, use_reentrant=False)])
def test_novelty_as_the_output(make, device, run):
    model, x = build(make, "novelty"), torch.randn(4, 2, device=device, requires_grad=True)
    before = model[1].foam.novelty(model[0](x))
    run(lambda x: model(x) * x[:, 0], x).sum().backward()
    near(x.grad, torch.stack([before, 0 * before], 1), 0)
    assert model[1].foam.mass == 24


def test_two_forwards_then_one_backward(make, device):
    layer = build(make)[1]
    xs = [torch.randn(4, 2, device=device, requires_grad=True) for _ in range(2)]
    wanted, loss = [], 0
    for x in xs:
        wanted += torch.autograd.grad(layer.foam.log_density(x).sum(), x)
        loss = loss + layer(x).sum()
    near(torch.cat(torch.autograd.grad(loss, xs)), torch.cat(wanted), 1e-6)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.slow
def test_low_precision(make, device, autocast):
    model, x = build(make, learned=False), torch.ones(1, 2, device=device)
    if not autocast:
        model, x = model.bfloat16(), x.bfloat16()
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        for _ in range(1000):
            y = model(x)
        near(model[1].foam.attractors().position, model[0](x), 0.02)
    assert model[1].foam.mass == 1000
    near(y, -math.log(2 * math.pi), 0.005)


@outputs
def test_bad_rows_and_padding(make, device, output):
    layer, twin = build(make, output)[1], build(make, output)[1]
    x = torch.tensor([[0, 1], [math.inf, 0], [1, math.nan], [math.nan, 0], [500, 0], [1, 1]])
    x, mask = x.to(device).requires_grad_(), torch.tensor([1, 1, 1, 0, 0, 1]).bool()
    y = layer(x, mask)
    near(y[[0, 5]], twin(x[[0, 5]]), 1e-6)
    assert y[1:3].isnan().all()
    near(y[3:5], 0, 0)
    near(torch.autograd.grad(y[[0, 3, 4, 5]].sum(), x)[0][1:5], 0, 0)
    assert layer.skipped == 2
    same_state(layer.foam, twin.foam)


def test_a_finite_spike_does_not_stop_a_grid():
    layer = FoamLayer(GridFoam(2, 0.5))
    layer(torch.tensor([[0, 0], [1, 1], [65504, -65504]]).half())
    assert (layer.foam.mass, layer.skipped) == (2, 1)
    with pytest.raises(ValueError, match="PointFoam"):
        layer(torch.full((3, 2), 65504.0))


def test_a_parents_state_dict_loads_into_a_fresh_one(make, device):
    model, fresh, file = build(make), build(make, learned=False), io.BytesIO()
    x = torch.randn(9, 2, device=device) * 30
    model(x)
    torch.save(model.state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True), strict=True)
    copies = [fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    with torch.inference_mode():
        y = model(2 * x)
    for each in copies:
        near(each(2 * x), y, 1e-6 * float(y.abs().max()))
        same_state(each, model)


@outputs
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # raised by torch at any graph break
@pytest.mark.slow
def test_compile(make, device, output):
    torch.compiler.reset()
    plain, model = build(make, output), build(make, output)
    x = torch.randn(8, 2, device=device)
    backend = "inductor" if output == "log_density" else "aot_eager"
    training = torch.compile(model, backend="aot_eager")
    frozen = torch.compile(model, backend=backend, fullgraph=output != "recall")
    for compiled in (training, training, frozen, training, frozen):
        ys = [each.train(compiled is training)(x) for each in (plain, compiled)]
        near(*ys, 1e-5)
        near(
            *(
                torch.autograd.grad(y.sum(), m[0].weight)[0]
                for y, m in zip(ys, (plain, model), strict=True)
            ),
            1e-4,
        )
    assert model[1].foam.mass == plain[1].foam.mass == 44


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("kind", [GridFoam, PointFoam])
@pytest.mark.slow
def test_forked_workers(kind):
    layer, x = build(kind, "recall")[1].eval(), torch.randn(2, 20_000, 2)
    wanted = layer(x)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    near(torch.stack(list(DataLoader(x, None, collate_fn=layer, **options))), wanted, 0)


@pytest.mark.slow
def test_two_ranks():
    assert python(*TWO_RANKS, WORKERS / "ranks.py", timeout=300).count("agreed") == 2

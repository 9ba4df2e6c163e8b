"""The layer in torch's tools, Lightning and transformers, where it behaves as BatchNorm does."""

import copy

import pytest
import torch
from helpers import near, same_state
from torch import nn
from torch.func import functional_call
from torch.optim.swa_utils import AveragedModel, get_ema_avg_fn
from torch.utils.checkpoint import checkpoint

from torchfoam import FoamLayer, GridFoam, PointFoam, kernels

FOAMS = {
    "grid": lambda: GridFoam(2, 0.5),
    "bounded": lambda: GridFoam(2, 0.5, bounds=[(-5, 5)] * 2),
    "points": lambda: PointFoam(2, capacity=64),
    "trained": lambda: PointFoam(2, nn.Parameter(torch.tensor(0.5))),
}
kinds = pytest.mark.parametrize("kind", FOAMS)
X = torch.linspace(-2, 2, 14).view(7, 2)


def build(kind, steps=0, seed=0):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(2, 2), FoamLayer(FOAMS[kind](), "log_density"))
    for _ in range(steps):
        model(torch.randn(40, 2))
    return model


def frozen(model):
    return copy.deepcopy(model).eval()(X)


@kinds
@pytest.mark.parametrize("options", [{}, {"use_buffers": True, "avg_fn": get_ema_avg_fn()}])
def test_weight_averaging_takes_the_live_foam(kind, options):
    model = build(kind)
    averaged = AveragedModel(model, **options)
    for step in range(3):
        model(torch.randn(40, 2) * (1 + step))
        averaged.update_parameters(model)
        near(averaged.eval()(X), frozen(model), 1e-5)
    same_state(copy.deepcopy(averaged).module[1], model[1])
    averaged.train()(X)
    assert (model[1].foam.mass, averaged.module[1].foam.mass) == (120, 127)


@kinds
@pytest.mark.parametrize("by_name", [False, True])
def test_functional_call(kind, by_name):
    model, other = build(kind, 1).eval(), build(kind, 3, seed=1)
    own, theirs = model(X), frozen(other)
    named = dict(other.named_parameters()) | dict(other.named_buffers())
    state = named if by_name else other.state_dict()
    near(functional_call(model, state, X), theirs, 0)
    near(model(X), own, 0)
    functional_call(model.train(), state, X)
    near(frozen(other), theirs, 0)
    model(X)
    assert model[1].foam.mass == 47


def test_buffers_that_are_copied_in_place_are_followed():
    model, other = build("bounded", 1), build("bounded", 3)
    for mine, theirs in zip(model.buffers(), other.buffers(), strict=True):
        mine.copy_(theirs)
    near(model.eval()(X), frozen(other), 0)


@kinds
@pytest.mark.parametrize("assign", [False, True])
def test_building_on_meta(kind, assign):
    source = build(kind, 3)
    with torch.device("meta"):
        model = build(kind)
    if not assign:
        model.to_empty(device="cpu")
    model.load_state_dict(source.state_dict(), assign=assign)
    near(model(X), source(X), 0)
    same_state(model, source)


@kinds
def test_a_replica_reads_its_own_copy_and_teaches_the_original(kind):
    """As `nn.DataParallel` makes one on each GPU."""
    layer = build(kind, 2)[1]
    replica, foam = (each._replicate_for_data_parallel() for each in (layer, layer.foam))
    replica._modules["foam"] = foam
    for name, buffer in layer.foam.named_buffers():
        setattr(foam, name, buffer.clone())
    wanted = frozen(layer)
    near(replica(X), wanted, 1e-6)
    assert layer.foam.mass == 87


@pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)
@pytest.mark.parametrize("output", ["recall", "log_density"])
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no jit.trace")
def test_tracing_is_refused(make, output):
    with pytest.raises(RuntimeError, match=r"torch\.export"):
        torch.jit.trace(FoamLayer(make(2, 1.0).learn(X), output).eval(), X)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_cuda_graph_is_refused():
    foam, x = GridFoam(2, 1.0, device="cuda").learn(X), X.cuda()
    with pytest.raises(RuntimeError, match="CUDA graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        foam(x + 1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["grid", "points"])
def test_export_with_a_dynamic_batch(kind):
    model = build(kind, 3).eval()
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(model, (X,), dynamic_shapes=shapes).module()
    x = torch.randn(30, 2)
    wanted = model(x)
    model.train()(X)
    near(program(x), wanted, 1e-5)


@pytest.mark.parametrize("training", [False, True])
def test_a_checkpointed_block_runs_twice(make, device, training):
    layer, runs = FoamLayer(make(2, 1.0).learn(X)).train(training), []

    def block(x):
        runs.append(1)
        return layer(x.sin()).sin()

    with kernels.use("reference"):
        checkpoint(
            block, X.to(device, copy=True).requires_grad_(), use_reentrant=False
        ).sum().backward()
    assert len(runs) == 2


@pytest.mark.parametrize("spike", [(1000, 1000), (1e6, 0)])
@pytest.mark.parametrize("before", [0, 2])
@pytest.mark.parametrize("company", [0, 40])
def test_one_spike_is_skipped_and_costs_nothing(device, spike, before, company):
    layer = FoamLayer(GridFoam(2, 0.2, device=device), "log_density")
    for _ in range(before):
        layer(torch.randn(40, 2))
    if before or company:
        layer(torch.cat([torch.randn(company, 2), torch.tensor([spike]).float()]))
    layer(torch.randn(40, 2))
    assert layer.skipped == bool(before or company)
    assert layer.foam.mass == 40 * before + company + 40
    assert layer.foam.grid.numel() < 50_000


def test_features_that_grow_or_part_are_no_spikes():
    layer = FoamLayer(GridFoam(2, 0.2))
    for scale in (0.01, 1, 8):
        layer(scale * torch.randn(200, 2))
    assert layer.skipped == 0
    layer(torch.randn(200, 2) / 9 + 120 * (torch.arange(200) < 20)[:, None])
    assert layer.skipped <= 2


def test_the_memory_stays_off_a_device_with_no_float64():
    def to_mps(tensor):
        if tensor.dtype is torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return tensor.to("meta")

    layer = build("points", 1)[1]._apply(to_mps)
    assert (layer.foam.device.type, layer.foam.mass) == ("cpu", 40)


@pytest.mark.slow
@kinds
def test_hugging_face_saves_and_loads_it(kind, tmp_path):
    transformers = pytest.importorskip("transformers")

    class Config(transformers.PretrainedConfig):
        model_type = "foamy"

    class Model(transformers.PreTrainedModel):
        config_class = Config

        def __init__(self, config):
            super().__init__(config)
            self.body = build(kind)
            self.post_init()

    model = Model(Config())
    model.body(torch.randn(99, 2) * 90)
    model.body(torch.full((1, 2), torch.nan))
    model.save_pretrained(tmp_path)
    loaded = Model.from_pretrained(tmp_path)
    near(loaded.body(X), frozen(model.body), 0)
    near(loaded.train().body(X), model.body(X), 0)
    same_state(loaded, model)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("kind", ["grid", "points"])
def test_lightning_averages_weights_and_saves_the_foam(kind, tmp_path):
    lightning = pytest.importorskip("lightning.pytorch")

    class Job(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body = build(kind)

        def training_step(self, x):
            return -self.body(x).mean()

        def validation_step(self, x):
            seen.append(self.body(x).std())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    class Sometimes(lightning.callbacks.WeightAveraging):
        def should_update(self, step_idx=None, epoch_idx=None):
            return step_idx is not None and step_idx % 3 == 0

    job, seen, rows = Job(), [], torch.utils.data.DataLoader(torch.randn(100, 2), 20)
    options = {"logger": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    trainer = lightning.Trainer(
        max_epochs=2,
        callbacks=[Sometimes()],
        accelerator="cpu",
        default_root_dir=tmp_path,
        **options,
    )
    trainer.fit(job, rows, rows)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    loaded = Job.load_from_checkpoint(tmp_path / "last.ckpt")
    assert min(seen) > 0
    assert loaded.body[1].foam.mass == 200
    near(frozen(loaded.body), frozen(job.body), 1e-6)

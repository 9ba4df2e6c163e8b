"""Pictures and TensorBoard."""

import pytest
import torch
from helpers import same_state
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

from torchfoam import FoamLayer, GridFoam, PointFoam, board, flow, plot


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("count", [0, 40])
@pytest.mark.slow
def test_reading_and_logging_change_nothing(make, rng, tmp_path, dim, count):
    rows, x = rng.normal(size=(count, dim)) * 3, torch.zeros(2, dim)
    foam, twin = make(dim, 1.0).learn(rows), make(dim, 1.0).learn(rows)
    random = torch.get_rng_state()
    for query in (foam, foam.log_density, foam.force, foam.recall, foam.classify):
        query(x)
    with SummaryWriter(tmp_path) as writer:
        board.log_foam(writer, foam, 7)
        board.log_paths(writer, foam, flow(foam, x, [0, 1, 2]), 7)
        board.log_figure(writer, "tree", board.figure(lambda ax: plot.hierarchy(foam, ax)))
    assert torch.equal(random, torch.get_rng_state())
    events = EventAccumulator(str(tmp_path)).Reload()
    assert events.Scalars("foam/mass")[0].value == count
    assert events.Scalars("foam/attractors")[0].value == len(foam.attractors().depth)
    assert set(events.Tags()["images"]) == {"foam/landscape", "foam/paths", "tree"}
    same_state(foam.learn(x), twin.learn(x))


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 2, 48])
def test_one_call_logs_every_layer_and_changes_no_training(tmp_path, device, dim):
    def train(writer):
        torch.manual_seed(0)
        foams = [PointFoam(dim, forgetting=1e-3), GridFoam(2, 0.5), PointFoam(2)]
        layers = torch.nn.ModuleList(FoamLayer(each, "log_density") for each in foams).to(device)
        encoder = torch.nn.Linear(dim, dim, device=device)
        optimiser = torch.optim.SGD(encoder.parameters(), 1e-9)
        for step in range(12):
            x = (
                torch.randn(60, dim, device=device)
                + 12 * (torch.arange(60, device=device) % 3)[:, None]
            )
            layers[1](x[:, :1].expand(-1, 2))
            layers[0](encoder(x)).clamp_min(-99).mean().neg().backward()
            optimiser.step()
            if writer and step > 9:
                board.log_model(writer, layers, step)
        return layers.state_dict() | encoder.state_dict() | {"next": torch.rand(1)}

    with SummaryWriter(tmp_path) as writer:
        same_state(train(writer), train(None))
    events = EventAccumulator(str(tmp_path)).Reload()
    assert set(events.Tags()["images"]) == {"0/map", "1/map"}
    assert [events.Scalars(f"{n}/patterns")[0].value for n in "01"] == [3, 3]
    assert events.Scalars("0/fill")[0].value == pytest.approx(660 / 32_768)
    assert 0.3 < events.Scalars("0/novelty")[0].value < 0.7
    assert events.Scalars("0/dimensions")[0].value < 1.5
    assert "0/memory" in (tmp_path / "projector_config.pbtxt").read_text()

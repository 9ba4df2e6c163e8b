"""Pictures and TensorBoard."""

import pytest
import torch
from helpers import same_state
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

from torchfoam import board, flow, plot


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

"""Run under torchrun with two processes: the layer on each rank."""

import copy
import os

import torch
import torch.distributed as dist
from helpers import near, same_state
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from torchfoam import FoamLayer, GridFoam, PointFoam, merge_ranks


def on_each_rank(kind, rank):
    linear, layer = nn.Linear(1, 1), FoamLayer(kind(1, 1.0), "log_density")
    nn.init.ones_(linear.weight)
    nn.init.zeros_(linear.bias)
    model = DistributedDataParallel(nn.Sequential(linear, layer))
    model(torch.full((5, 1), 10.0) if rank else torch.zeros(3, 1)).sum().backward()
    near(layer.foam.attractors().share, [5 / 8, 3 / 8], 1e-3)
    model(torch.full((2 * rank, 1), -300.0)).sum().backward()
    if rank == 0:
        with torch.no_grad():
            model.eval()(torch.zeros(1, 1))
            model(torch.zeros(1, 1))
    dist.barrier()
    states = [None, None]
    dist.all_gather_object(states, layer.state_dict())
    same_state(*states)
    near(layer.foam.attractors().position, [10, 0, -300], 0.02)

    resumed = FoamLayer(kind(1, 1.0).learn([] if rank else [7.0]))
    resumed(torch.zeros(1, 1))
    near(resumed.foam.attractors().share, [2 / 3, 1 / 3], 1e-3)
    alone = FoamLayer(kind(1, 1.0), sync=False)
    private = FoamLayer(kind(1, 1.0).learn([90.0] * 9 * rank), "log_density", sync=False)
    wrapped = DistributedDataParallel(nn.Sequential(nn.Linear(1, 1), private))
    for _ in range(2):  # foams of different sizes, which DDP must leave alone
        wrapped(torch.zeros(2 + rank, 1)).sum().backward()
    assert private.foam.mass == 4 + 11 * rank
    for _ in range(1 + rank):  # the ranks need not even keep step
        alone(torch.full((3, 1), 20.0 * rank))
    near(alone.foam.attractors().position, [20 * rank], 0.02)
    assert alone.foam.mass == 3 + 3 * rank
    merged = merge_ranks(kind(1, 1.0).learn([50.0 * rank] * (1 + 2 * rank)))
    near(merged.attractors().share, [0.75, 0.25], 1e-3)


def sharded(kind, rank):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 2), FoamLayer(kind(2, 1.0), "log_density"))
    plain, x = copy.deepcopy(model), torch.randn(2, 5, 2)
    plain[1].sync = False
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    for _ in range(2):
        found = model(x[rank])
        found.sum().backward()
        near(found, plain(x)[rank], 1e-5)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for kind in (GridFoam, PointFoam):
        on_each_rank(kind, dist.get_rank())
        sharded(kind, dist.get_rank())
    dist.barrier()
    dist.destroy_process_group()
    print("agreed", flush=True)
    os._exit(0)  # gloo can abort while the interpreter tears down a device mesh

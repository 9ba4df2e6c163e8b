"""One foam across the processes of `torch.distributed`."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import get_worker_info

from .model import Foam
from .unpacking import unpack_foam


def several_ranks() -> bool:
    """Whether this process is one of several. A DataLoader's worker is not."""
    running = dist.is_available() and dist.is_initialized() and get_worker_info() is None
    return running and dist.get_world_size() > 1


def merge_ranks[F: Foam](foam: F) -> F:
    """Give every rank the merge of all ranks' foams, in place. Call it once on each rank."""
    if several_ranks():
        merged = _foam_of(0, foam)
        for rank in range(1, dist.get_world_size()):
            merged.merge(_foam_of(rank, foam))
        foam.load_state_dict(merged.state_dict())
    return foam


def _foam_of(rank: int, foam: Foam) -> Foam:
    parcel: list[Any] = [None]
    if rank == dist.get_rank():
        parcel[0] = foam.pack()
        parcel[0]["state"] = {key: value.cpu() for key, value in parcel[0]["state"].items()}
    dist.broadcast_object_list(parcel, rank, device=_carrier(foam))
    return unpack_foam(parcel[0], foam.device)


def _carrier(foam: Foam) -> torch.device:
    """Where tensors must be for the process group to carry them."""
    if foam.device.type == "cpu" and dist.get_backend() == "nccl":
        return torch.device("cuda", torch.cuda.current_device())
    return foam.device


def gather_rows(foam: Foam, rows: Tensor) -> Tensor:
    """Every rank's rows, in rank order.

    Foams that have not seen the same stream first take rank 0's, as parameters do under DDP.
    """
    rows = rows.to(_carrier(foam))
    ranks = range(dist.get_world_size())
    own = [len(rows), rows.dtype is torch.float64, foam.time, foam.mass]
    header = torch.tensor(own, dtype=torch.float64, device=rows.device)
    headers = [torch.empty_like(header) for _ in ranks]
    dist.all_gather(headers, header)
    counts, wide, times, masses = torch.stack(headers).T.tolist()
    if len(set(zip(times, masses, strict=True))) > 1:
        foam.load_state_dict(_foam_of(0, foam).state_dict())
    dtype = torch.float64 if any(wide) else torch.float32
    padded = rows.new_zeros(max(int(max(counts)), 1), rows.shape[1], dtype=dtype)
    padded[: len(rows)] = rows
    parts = [torch.empty_like(padded) for _ in ranks]
    dist.all_gather(parts, padded)
    pairs = zip(parts, counts, strict=True)
    return torch.cat([part[: int(count)] for part, count in pairs]).to(foam.device)

"""Learn a data set that is too large for one machine: each rank takes some `.npy` shards.

torchrun --nproc-per-node 2 scripts/learn_shards.py *.npy --bandwidth 0.5 --out all.foam
"""

import argparse
from pathlib import Path

import numpy as np
import torch.distributed as dist

from torchfoam import GridFoam, PointFoam, merge_ranks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", type=Path, nargs="+", help="arrays of shape (rows, dim)")
    parser.add_argument("--bandwidth", type=float, required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    if args.out.exists():
        raise SystemExit(f"{args.out} exists already")
    dist.init_process_group("gloo")
    dim = np.load(args.shards[0], mmap_mode="r").shape[1]
    foam = (GridFoam if dim <= 2 else PointFoam)(dim, args.bandwidth)
    for path in args.shards[dist.get_rank() :: dist.get_world_size()]:
        shard, step = np.load(path, mmap_mode="r"), 2**23 // dim
        for start in range(0, len(shard), step):
            foam.learn(shard[start : start + step])
    merge_ranks(foam)
    if dist.get_rank() == 0:
        foam.save(args.out)
        print(f"Learned {foam.mass:,.0f} rows into {args.out}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

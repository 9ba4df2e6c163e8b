"""Time torchfoam beside its peers, and time what has no peer.

    python scripts/benchmark.py                  # the races; `pip install ".[bench]"` for the peers
    python scripts/benchmark.py --scaling        # every public call, from small inputs to large
    python scripts/benchmark.py --device cuda    # on a GPU, also against the torch definition

Both sides get the same data in the same run, and their accuracy is checked in that run.
"""

import argparse
import platform

import torch
from bench import races, scaling


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--scaling", action="store_true", help="time the calls that have no peer")
    parser.add_argument("--only", default="", help="run the jobs whose name contains this")
    parser.add_argument("--seed", type=int, default=0, help="try other data")
    args = parser.parse_args()
    cuda = args.device.type == "cuda"
    machine = torch.cuda.get_device_name(args.device) if cuda else platform.machine()
    print(f"{machine}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    (scaling if args.scaling else races).run(args.device, args.only, args.seed)


if __name__ == "__main__":
    main()

"""Train an encoder with a foam layer on digits 0 to 6, and tell the unseen 7, 8 and 9 by novelty.

python scripts/train.py [--device cuda] [--amp] [--resume]
torchrun --standalone --nproc-per-node 2 scripts/train.py
"""

import argparse
import math
import os
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from torchfoam import FoamLayer, PointFoam, board

KNOWN, FEATURES = 7, 64


class Model(nn.Module):
    def __init__(self, half_life: float) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, FEATURES))
        self.head = nn.Linear(FEATURES, KNOWN)
        # Forgetting lets the foam, and the bandwidth that it finds, follow a changing encoder.
        foam = PointFoam(FEATURES, forgetting=math.log(2) / half_life)
        self.density = FoamLayer(foam, output="log_density")

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(images)
        return self.head(features), self.density(features)


def digits(device: torch.device) -> tuple[Tensor, ...]:
    """Training images and labels of the known digits; test images and labels of all ten."""
    images, labels = (torch.tensor(each, device=device) for each in load_digits(return_X_y=True))
    images, test = images.float() / 16, torch.arange(len(labels), device=device) % 3 == 0
    train = ~test & (labels < KNOWN)
    return images[train], labels[train], images[test], labels[test]


@torch.inference_mode()
def evaluate(model: Model, seen: Tensor, images: Tensor, labels: Tensor) -> dict[str, float]:
    """The layer holds a near copy of each row from every epoch, so a new foam learns them once."""
    features, learned, known = model.encoder(images), model.encoder(seen), labels < KNOWN
    novelty = PointFoam(FEATURES, device=seen.device).learn(learned).novelty(features)
    return {
        "accuracy": float((model.head(features).argmax(1) == labels)[known].float().mean()),
        "auroc_foam": roc_auc_score(~known.cpu(), novelty.cpu()),
        "auroc_nearest_neighbour": roc_auc_score(
            ~known.cpu(), torch.cdist(features, learned).amin(1).cpu()
        ),
        "known_over_0.9": float((novelty[known] > 0.9).float().mean()),
    }


def train(args: argparse.Namespace, device: torch.device, rank: int, ranks: int) -> None:
    torch.manual_seed(args.seed)
    images, labels, *test = digits(device)
    model = Model(half_life=len(images)).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    checkpoint, first = args.logdir / "checkpoint.pt", 0
    if args.resume:
        saved = torch.load(checkpoint, map_location=device, weights_only=True)
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        first = saved["epoch"]
    wrapped = DistributedDataParallel(model) if ranks > 1 else model
    writer = SummaryWriter(args.logdir, purge_step=first + 1) if rank == 0 else None
    for epoch in tqdm(range(first + 1, args.epochs + 1), unit="epoch", disable=rank > 0):
        wrapped.train()
        order = torch.randperm(
            len(images), generator=torch.Generator().manual_seed(args.seed + epoch)
        )
        for batch in order.tensor_split(len(order) // 64):
            batch = batch.tensor_split(ranks)[rank]
            with torch.autocast(device.type, torch.bfloat16, enabled=args.amp):
                logits, log_density = wrapped(images[batch])
                loss = nn.functional.cross_entropy(logits, labels[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        if writer:
            latest = {"loss": loss.item(), "log_density": log_density.mean().item()}
            for name, value in (evaluate(model, images, *test) | latest).items():
                writer.add_scalar(f"train/{name}", value, epoch)
            if epoch % 5 == 0 or epoch in (1, args.epochs):
                board.log_model(writer, model, epoch)
            state = {
                "model": model.state_dict(),
                "optimiser": optimiser.state_dict(),
                "epoch": epoch,
            }
            torch.save(state, draft := checkpoint.with_suffix(".tmp"))
            draft.replace(checkpoint)
    if writer:
        writer.close()
        for name, value in evaluate(model, images, *test).items():
            print(f"{name}: {value:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--amp", action="store_true", help="mixed precision, in bfloat16")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logdir", type=Path, default="runs/train")
    parser.add_argument(
        "--resume", action="store_true", help="go on from the checkpoint in --logdir"
    )
    args = parser.parse_args()
    if (args.logdir / "checkpoint.pt").exists() != args.resume:
        fault = (
            "no checkpoint" if args.resume else "a checkpoint; give --resume or another --logdir"
        )
        raise SystemExit(f"{args.logdir} holds {fault}")
    device, ranks = args.device, int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1:
        if device.type == "cuda":
            torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(args, device, dist.get_rank() if ranks > 1 else 0, ranks)
    if ranks > 1:
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    main()

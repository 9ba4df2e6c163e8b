"""What a user would write in torch instead, given torchfoam's bandwidth for nothing."""

import math

import torch
from torch import Tensor


class Memory:
    def __init__(self, rows: Tensor, bandwidth: Tensor) -> None:
        self.bandwidth = bandwidth.to(rows)
        self.keys = rows / self.bandwidth
        self.bias = -self.keys.square().sum(1) / 2
        self.log_peak = -float((bandwidth * math.sqrt(2 * math.pi)).log().sum())

    def log_density(self, x: Tensor) -> Tensor:
        z = x / self.bandwidth
        log_sum = torch.addmm(self.bias, z, self.keys.T).logsumexp(1) - z.square().sum(1) / 2
        return log_sum + (self.log_peak - math.log(len(self.keys)))

    def recall(self, x: Tensor) -> Tensor:
        z = x / self.bandwidth
        for _ in range(3):
            z = torch.addmm(self.bias, z, self.keys.T).softmax(1) @ self.keys
        return z * self.bandwidth


class Layer(Memory):
    """Reads a batch, and then keeps it among the last `capacity` rows."""

    def __init__(self, rows: Tensor, bandwidth: Tensor, capacity: int) -> None:
        super().__init__(rows[-capacity:], bandwidth)
        self.capacity = capacity

    def __call__(self, x: Tensor) -> Tensor:
        found, z = self.log_density(x), x.detach() / self.bandwidth
        self.keys = torch.cat([self.keys, z])[-self.capacity :]
        self.bias = torch.cat([self.bias, -z.square().sum(1) / 2])[-self.capacity :]
        return found


def nearest_mean(rows: Tensor, cues: Tensor, known: Tensor) -> Tensor:
    """Of the five rows that are nearest in the known columns."""
    return rows[torch.cdist(cues[:, known], rows[:, known]).topk(5, largest=False).indices].mean(1)

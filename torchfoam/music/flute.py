"""A synthetic flute that plays the paper's song. The paper's own recording is not available."""

import math

import numpy as np
import torch
from torch import Tensor

RATE = 8000
SCORE = "BAGA BBBB AAAA BBBB BAGA BBBB AABA GGGG".replace(" ", "")
TUNING = {"G": 388.0, "A": 434.0, "B": 490.0}  #: the paper's, in Hz


def play(repeats: int = 6, seed: int = 0) -> Tensor:
    """ "Mary had a little lamb" at `RATE`, with overtones, breath and a player's unevenness."""
    rng, notes = np.random.default_rng(seed), []
    for name in SCORE * repeats:
        t = np.arange(round(RATE * rng.normal(0.75, 0.02))) / RATE
        vibrato = 0.8 * np.sin(2 * math.pi * rng.uniform(4.5, 5.5) * t + rng.uniform(0, 7))
        hz = rng.normal(TUNING[name], 1.0) + vibrato - 4 * np.exp(-t / 0.03)
        phase = 2 * math.pi * np.cumsum(hz) / RATE
        tone = sum(level * np.sin(k * phase) for k, level in enumerate([1, 0.4, 0.2, 0.07], 1))
        breath = rng.normal(size=len(t)) * (0.03 + 0.15 * np.exp(-t / 0.04))
        envelope = np.minimum(1, np.minimum(t / 0.05, t[::-1] / 0.06))
        notes.append((tone + breath) * envelope * rng.uniform(0.3, 0.45))
    return torch.from_numpy(np.concatenate(notes)).float()

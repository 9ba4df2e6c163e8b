"""Each threshold of the note finder, from both sides, on pitch tracks that are drawn by hand."""

import numpy as np
import pytest
import torch

from torchfoam.audio.salience import Frames
from torchfoam.cents import to_hz
from torchfoam.music.events import find_events


def part(frames, cents=0.0, level=0.0, *, to=None, fade=0.0, swing=0.0):
    """Cents are from A4, and None is silence."""
    pitch = np.linspace(cents or 0, (cents or 0) if to is None else to, frames)
    pitch += swing * np.sin(np.arange(frames) * 2 * np.pi / 18) + (np.nan if cents is None else 0)
    return np.array([6900 + pitch, np.linspace(level, level - fade, frames)])


def rest(frames, level=-60.0):
    return part(frames, None, level)


def dipped(depths, every=50, swing=0.0):
    track = part(every * (len(depths) + 1), swing=swing)
    for number, depth in enumerate(depths, 1):
        track[1, number * every - 4 : number * every + 5] -= 1.12 * depth * np.bartlett(9)
    return track


def tune(depth):
    """Five notes, with dips this deep between them."""
    return [
        each for n in range(5) for each in (part(44, 200 * n + 200), part(3, 200 * n + 200, -depth))
    ]


NOTE = part(60)
FLICKER = np.outer([0, 0.5], np.sin(np.arange(100)))
PAIRS = {  # two tracks on either side of a threshold, each with its number of notes
    "same note": ([part(99), part(99, 50)], 1, [part(99), part(99, 70)], 2),
    "step cost": ([NOTE, part(8, 70), NOTE], 1, [NOTE, part(30, 70), NOTE], 3),
    "longest step": ([part(900)], 1, [part(450), part(450, 100)], 2),
    "shortest": ([part(6)], 0, [part(7)], 1),
    "dropout": ([part(4), rest(5, 0), part(4)], 0, [part(4), rest(4, 0), part(4)], 1),
    "fragment": ([part(2), rest(1, 0)] * 9, 0, [part(3), rest(1, 0)] * 9, 1),
    "brief gap": ([NOTE, rest(16, 0), NOTE], 1, [NOTE, rest(17, 0), NOTE], 2),
    "fast": ([part(100, to=95)], 0, [part(120, to=90)], 1),
    "far": ([part(20, to=85)], 0, [part(20, to=50)], 1),
    "straight": ([part(36, to=90)], 0, [part(36, to=90, swing=30)], 1),
    "harmonic": ([NOTE, part(10, 1200)], 1, [NOTE, part(10, 1100)], 2),
    "brief ghost": ([NOTE, part(15, 1200)], 1, [NOTE, part(16, 1200)], 2),
    "lesser": ([part(19), part(12, 1200)], 1, [part(17), part(12, 1200)], 2),
    "touching": ([part(10, 1200), rest(10), NOTE], 1, [part(10, 1200), rest(11), NOTE], 2),
    "faint": ([part(10, 500, -13), NOTE], 1, [part(10, 500, -11), NOTE], 2),
    "fading": ([part(40, 1200, -13, fade=6), NOTE], 1, [part(40, 1200, -13, fade=2), NOTE], 2),
    "wobble": (
        [part(54, swing=60), rest(1, 0), part(15, 130, swing=25)], 1,
        [part(54, swing=60), rest(1, 0), part(15, 130, swing=5)], 2,
    ),
    "widest wobble": (
        [part(54, swing=70), rest(1, 0), part(15, 150, swing=25)], 1,
        [part(54, swing=70), rest(1, 0), part(15, 190, swing=25)], 2,
    ),
    "echo level": (
        [NOTE, part(60, 300), part(30, 0, -11, fade=9)], 2,
        [NOTE, part(60, 300), part(30, 0, -9, fade=9)], 3,
    ),
    "echo gap": (
        [NOTE, part(60, 300), rest(49, -15), part(30, 0, -15, fade=9)], 2,
        [NOTE, part(60, 300), rest(50, -15), part(30, 0, -15, fade=9)], 3,
    ),
    "struck": (
        [NOTE, part(60, 300), rest(20, -17), part(30, 0, -15, fade=9)], 2,
        [NOTE, part(60, 300), rest(20, -20), part(30, 0, -15, fade=9)], 3,
    ),
    "echoed": (
        [NOTE, *[part(30, 300 + 200 * (n % 2)) for n in range(7)], part(30, 0, -11, fade=9)], 8,
        [NOTE, *[part(30, 300 + 200 * (n % 2)) for n in range(8)], part(30, 0, -11, fade=9)], 10,
    ),
    "died away": (
        [part(99, fade=15), part(40, 1500, -15)], 1, [part(99, fade=5), part(40, 1500, -15)], 2
    ),
    "calm": ([dipped([1.5])], 1, [dipped([3])], 2),
    "restless": ([dipped([4]) + FLICKER], 1, [dipped([4]) + FLICKER / 9], 2),
    "tremolo": ([dipped([13] * 6, 20)], 1, [dipped([13] * 6, 30)], 7),
    "deep": ([dipped([14] * 6, 20)], 1, [dipped([17] * 6, 20)], 7),
    "stands out": ([dipped([10, 13, 10], 20)], 1, [dipped([8, 13, 8], 20)], 2),
    "vibrato": ([dipped([8], swing=40)], 1, [dipped([8], swing=10)], 2),
    "this player's changes": (
        [*tune(18), dipped([7]) + 2 * FLICKER], 6, [*tune(5), dipped([7]) + 2 * FLICKER], 7
    ),
    "leap": ([part(50, level=-2, fade=0.2), NOTE], 1, [part(50, level=-9, fade=0.2), NOTE], 2),
    "edge": ([part(5), part(3, level=-20), NOTE], 1, [part(15), part(3, level=-20), NOTE], 2),
}  # fmt: skip


def count(parts):
    cents, level = torch.from_numpy(np.concatenate(parts, 1))[:, None]
    frames = Frames(None, torch.from_numpy(to_hz(cents.numpy())), None, level, level, None)
    return len(find_events(frames).cents)


@pytest.mark.parametrize("name", PAIRS)
def test_either_side_of(name):
    one, first, other, second = PAIRS[name]
    assert (count(one), count(other)) == (first, second)

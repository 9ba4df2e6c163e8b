"""What either method finds in a recording, and how notes get their names."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from .. import kernels
from ..audio import Pitch
from ..cents import to_hz
from ..foam import Foam
from .events import SAME_NOTE

_NAMES = ("C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B")
_FEW_PHRASES = 300
_AGREED = 0.6  # the mean cosine of the notes' places within their semitones


class Note(NamedTuple):
    name: str
    hz: float
    cents: float  #: from the equal-tempered note of that name, with A4 at 440 Hz
    share: float  #: of the time in which a note sounded


class Phrase(NamedTuple):
    notes: list[str]
    hz: list[float]
    share: float
    depth: float  #: of its attractor
    times: list[tuple[float, float]]  #: the start and stop of each occurrence, in seconds
    sources: list[str]  #: the recording of each occurrence


class Findings(NamedTuple):
    """Notes and phrases, most probable first, with the foams that hold them."""

    notes: list[Note]
    phrases: list[Phrase]
    tuning: float  #: cents from A4 at 440 Hz
    track: Pitch | None  #: of the last recording
    note_foam: Foam
    phrase_foam: Foam


def gather_near(cents: np.ndarray) -> np.ndarray:
    """For attractors, deepest first, the one whose note each belongs to: itself, or a near one."""
    owner = np.arange(len(cents))
    for index in range(1, len(cents)):
        apart = np.where(
            owner[:index] == np.arange(index), abs(cents[:index] - cents[index]), np.inf
        )
        if apart.min() < SAME_NOTE:
            owner[index] = apart.argmin()
    return owner


def name_notes(cents: Sequence[float], weights: Sequence[float]) -> tuple[list[Note], float]:
    """The notes, and their overall tuning. Where they agree on one, they are named in it.

    No two get one name: where that would be, the one that can better spare it takes the next.
    """
    pitch, share = np.asarray(cents), np.asarray(weights) / sum(weights)
    turn = share @ np.exp(2j * np.pi * pitch / 100)
    tuning = float(np.angle(turn) * 50 / np.pi)
    tuned = (pitch - tuning * (abs(turn) > _AGREED)) / 100
    offered = np.arange(round(tuned.min()) - len(pitch), round(tuned.max()) + len(pitch) + 1)
    misfit = np.square(tuned[:, None] - offered) * (1 + share[:, None])
    keys = offered[linear_sum_assignment(misfit)[1]].tolist()
    notes = [
        Note(f"{_NAMES[key % 12]}{key // 12 - 1}", to_hz(at), at - 100 * key, part)
        for key, at, part in zip(keys, pitch.tolist(), share.tolist(), strict=True)
    ]
    return notes, tuning


def kernels_for(phrases: int) -> AbstractContextManager[None]:
    """Torch's own for a few phrases, which it sorts in less time than the loops take to compile."""
    return kernels.use("reference") if phrases < _FEW_PHRASES else nullcontext()


def no_pitch(name: str) -> ValueError:
    return ValueError(f"{name} has no pitched notes: it is silent, noise, or outside E1 to C8")

"""The paper's music experiment, with the paper's method and numbers."""

import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from ..audio import Recording, highest_peak, peak
from ..cents import to_cents
from ..checks import as_int
from ..foam import Foam, GridFoam, PointFoam
from ..series import delay_embed
from .findings import Findings, Note, Phrase, gather_near, kernels_for, name_notes, no_pitch
from .memory import LONGEST_PHRASE

BANDWIDTH = math.sqrt(5 / 2)  #: σ_z = √5 Hz
DT = 1 / peak.PER_SECOND
BEAT = round(peak.WINDOW * peak.PER_SECOND)  #: frames


def phrase_rows(hz: Tensor, length: int = 4) -> tuple[Tensor, Tensor]:
    """The rows of ψ(t) that span no silence, and the frame at which each starts."""
    sounding = delay_embed(hz, (length - 1) * BEAT + 1).isfinite().all(1)
    return delay_embed(hz, length, BEAT)[sounding], sounding.nonzero()[:, 0]


def analyse(recording: Recording, length: int = 4) -> Findings:
    """Press the highest spectral peak into a foam of notes, and its delays into one of phrases.

    Attractors that name the same notes are reported as one, at the deepest. Notes with under 2% of
    the time are left out: they come from windows that straddle a change.
    """
    length, track = as_int(length, "length", 2, LONGEST_PHRASE), highest_peak(recording)
    sounding = track.hz[track.hz.isfinite()]
    if not len(sounding):
        raise no_pitch(recording.name)
    note_foam = GridFoam(1, BANDWIDTH, device=sounding.device).learn(sounding, dt=DT)
    found = note_foam.attractors()
    cents = to_cents(found.position[:, 0].cpu())
    share = np.bincount(gather_near(cents), found.share.cpu().numpy())
    order = [index for index in np.argsort(-share) if share[index] >= min(0.02, share.max())]
    notes, tuning = name_notes(cents[order].tolist(), share[order].tolist())
    rows, frames = phrase_rows(track.hz, length)
    phrase_foam = PointFoam(length, BANDWIDTH, device=rows.device)
    with kernels_for(len(rows) // BEAT):
        phrases = _phrases(phrase_foam.learn(rows, dt=DT), rows, frames, notes, recording.name)
    return Findings(notes, phrases, tuning, track, note_foam, phrase_foam)


def _phrases(
    foam: Foam, rows: Tensor, frames: Tensor, notes: list[Note], name: str
) -> list[Phrase]:
    found = foam.attractors()
    apart = abs(to_cents(found.position.cpu())[..., None] - to_cents([note.hz for note in notes]))
    spelling = np.where(apart.min(-1) < 100, apart.argmin(-1), -1).tolist()
    basins: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for index, spelled in enumerate(spelling):
        basins[tuple(spelled)].append(index)
    labels, phrases = foam.classify(rows), []
    for spelled, members in basins.items():
        starts = frames[torch.isin(labels, labels.new_tensor(members))].cpu().numpy()
        if -1 in spelled or not len(starts):
            continue
        times = []
        for run in np.split(starts, np.flatnonzero(np.diff(starts) > 1) + 1):
            for beat in np.array_split(run, max(1, round(len(run) / BEAT))):
                start = max(0.0, float(beat.mean()) * DT - peak.WINDOW / 2)
                times.append((start, start + foam.dim * peak.WINDOW))
        names, hz = [notes[index].name for index in spelled], found.position[members[0]].tolist()
        depth = float(found.depth[members[0]])
        phrases.append(
            Phrase(names, hz, len(starts) / len(rows), depth, times, [name] * len(times))
        )
    return sorted(phrases, key=lambda phrase: -phrase.share)

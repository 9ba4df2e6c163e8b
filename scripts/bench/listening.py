"""Pitch and notes against annotations, and a long recording."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from torchfoam import audio, music
from torchfoam.cents import to_cents
from torchfoam.music.events import find_events

from . import command, row, voice


def singing(data: Path) -> None:
    recording = audio.Recording.open(data / "melodies" / "vocadito_1.wav")
    frames = audio.listen(recording)
    time, truth = pd.read_csv(data / "melodies" / "vocadito_1_f0.csv").to_numpy().T
    hz = frames.hz[0].numpy()[np.minimum(np.round(time * 100).astype(int), len(frames.time) - 1)]
    row(
        "Voiced frames within 50 cents",
        (abs(to_cents(hz[truth > 0]) - to_cents(truth[truth > 0])) < 50).mean(),
    )
    row("Unvoiced frames given a pitch", np.isfinite(hz[truth == 0]).mean())
    onset, pitch, _ = pd.read_csv(data / "melodies" / "vocadito_1_notesA1.csv").to_numpy().T
    events, notes = find_events(frames), music.Memory().learn(recording).findings().notes
    match = (abs(onset[:, None] - events.start) < 0.1) & (
        abs(to_cents(pitch)[:, None] - events.cents) < 50
    )
    row("Annotated, found, and matched within 0.1 s and 50 cents", *match.shape, match.any(1).sum())
    apart = abs(to_cents(pitch)[:, None] - to_cents([note.hz for note in notes]))
    row("Notes", " ".join(note.name for note in notes))
    row("Annotated notes within 50 cents of one", (apart.min(1) < 50).sum())


def an_hour(_: Path) -> None:
    row("Minutes at 44.1 kHz", "Seconds", "Peak MiB")
    minute = voice(60, 44_100, 0)[0]
    for minutes in (1, 6, 60):
        with tempfile.TemporaryDirectory() as folder:
            with soundfile.SoundFile(path := Path(folder) / "long.wav", "w", 44_100, 1) as file:
                for _ in range(minutes):
                    file.write(minute)
            row(minutes, *(f"{each:.0f}" for each in command("music", path)[1:]))

"""Tunes for the tests, synthesised or assembled from recorded notes."""

import numpy as np
import pytest
from scipy.signal import fftconvolve

RATE = 44_100
MARY = "BAGA BBBB AAAA BBBB BAGA BBBB AABA GGGG".replace(" ", "")


def hz(name):
    step = ["C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B"].index(name[:-1])
    return 440 * 2 ** ((step - 9) / 12 + int(name[-1]) - 4)


def tone(pitch, seconds, rate=RATE, overtones=(1, 0.5, 0.25)):
    """`pitch` is in Hz, or a function from times to Hz."""
    t = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(pitch(t) if callable(pitch) else np.full(len(t), pitch)) / rate
    return faded(sum(a * np.sin(k * phase) for k, a in enumerate(overtones, 1)) / 4, rate)


def faded(wave, rate=RATE, rise=0.01, fall=0.03):
    t = np.arange(len(wave)) / rate
    return wave * np.minimum(1, np.minimum(t / rise, t[::-1] / fall))


def synthesised(names, seconds=0.3, rate=RATE):
    return np.concatenate([tone(hz(name), seconds, rate) for name in names.split()])


def recorded(path):
    """A note from its attack on, at a common loudness."""
    wave = pytest.importorskip("soundfile").read(path, always_2d=True)[0].mean(1)
    wave = wave[np.argmax(np.abs(wave) > 0.05 * np.abs(wave).max()) :]
    return wave / wave[: RATE // 2].std() / 10


def assemble(notes, beat, rng, uneven=0.2, snr=30, reverb=0.0, gap=0.02, wet=0.5):
    """Play the waveforms in turn. `reverb` is the seconds in which a room's echo falls by 60 dB."""
    parts = []
    for note in notes:
        length = beat * (1 + uneven * rng.uniform(-1, 1))
        parts += [
            faded(note[: int((length - gap) * RATE)]) * rng.uniform(0.7, 1),
            np.zeros(int(gap * RATE)),
        ]
    wave = np.concatenate([*parts, np.zeros(RATE // 2)])
    if reverb:
        t = np.arange(int(reverb * RATE)) / RATE
        echo = rng.normal(size=len(t)) * 10 ** (-3 * t / reverb) * (t > 0.01)
        wave = wave + wet * fftconvolve(wave, echo / np.linalg.norm(echo))[: len(wave)]
    wave = wave + rng.normal(size=len(wave)) * wave.std() * 10 ** (-snr / 20)
    return 0.8 * wave / np.abs(wave).max()

"""Pitch, and reading recordings."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import array, near
from tunes import tone

from torchfoam import audio


def cents(hz, wanted):
    return np.abs(1200 * np.log2(array(hz) / wanted))


@pytest.mark.parametrize(
    "overtones", [[1], [1, 2], [0.05, 1, 0.6, 0.4], [0, 1, 1, 1, 1], [1, 0, 0.5, 0, 0.3]]
)
def test_the_fundamental_from_a1_to_c7(device, overtones):
    hz = 55 * 2 ** (np.arange(64) / 12)
    waves = torch.tensor(
        np.array([tone(each, 0.4, 32_000, overtones) for each in hz]), device=device
    )
    found = audio.pitch(waves.view(8, 8, -1), 32_000)
    assert found.hz.shape == (8, 8, len(found.time))
    assert found.hz.device == waves.device
    assert cents(found.hz.view(64, -1)[:, 12:28], hz[:, None]).max() < 10


@pytest.mark.parametrize("level", [1e-9, 1.0, 3e4])
@pytest.mark.parametrize("colour", [0, 0.5, 1])
def test_silence_and_noise_have_no_pitch_at_any_level(rng, level, colour):
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=32_000)) / np.arange(1, 16_002) ** colour)
    wave = np.r_[tone(440, 1, 16_000), np.zeros(16_000), noise / noise.std() / 10]
    time, hz = audio.pitch((wave + 0.3) * level, 16_000)
    assert cents(hz[(time > 0.1) & (time < 0.9)], 440).max() < 3
    assert hz[time > 1.1].isfinite().float().mean() < 0.02


@pytest.mark.parametrize("rate", [22_050, 11_025])
def test_time_does_not_drift(rate):
    time, hz = audio.pitch(tone(lambda t: np.where(t < 59, 440, 494), 60, rate), rate)
    assert len(time) == 6000
    near(time[hz > 466][0], 59, 0.0101)
    assert cents(hz[5:5890], 440).max() < 3


def test_singing_against_its_annotation(data):
    found = audio.listen(audio.Recording.open(data / "melodies" / "vocadito_1.wav"))
    time, truth = pd.read_csv(data / "melodies" / "vocadito_1_f0.csv").to_numpy().T
    hz = found.hz[0, np.minimum(np.round(time * 100).astype(int), len(found.time) - 1)]
    assert (cents(hz[truth > 0], truth[truth > 0]) < 50).mean() >= 0.97
    assert hz[truth == 0].isfinite().float().mean() <= 0.2


def test_bad_waveforms():
    for wave, rate, cause in [
        (np.full(8000, np.nan), 8000, "NaN"),
        (np.zeros(10), 8000, "too short"),
        (np.zeros(0), 8000, "no samples"),
        (np.zeros(8000), 0, "sample rate"),
    ]:
        with pytest.raises(ValueError, match=cause):
            audio.pitch(wave, rate)


def test_pieces_do_not_depend_on_blocks(rng):
    wave = torch.tensor(rng.normal(size=50_500), dtype=torch.float32)
    whole, split = (
        audio.Recording.of(wave, 1000),
        audio.Recording(lambda: iter(wave.split(777)), 1000, ""),
    )
    for a, b in zip(whole.pieces([2000]), split.pieces([2000]), strict=True):
        assert torch.equal(a[0][0], b[0][0])
    assert torch.equal(split.cut([(0.5, 2.0)])[0], wave[500:2000])

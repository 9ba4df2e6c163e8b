"""Notes and phrases, by the paper's method and by default."""

import numpy as np
import pandas as pd
import pytest
from helpers import near
from tunes import MARY, RATE, assemble, hz, recorded, synthesised, tone

import torchfoam
from torchfoam.audio import Recording, listen
from torchfoam.music import Memory, flute, paper
from torchfoam.music.events import find_events

soundfile = pytest.importorskip("soundfile")

TUNE = "C4 E4 G4 C5 D4 D4 A4 C4 E4 G4 C5 B4 A4 C4 E4 G4 C5 D5 D5 E4"


def heard(wave, rate=RATE, length=4):
    return Memory(length).learn(Recording.of(wave, rate)).findings()


def names(found):
    return {note.name for note in found.notes}


@pytest.fixture(scope="module")
def flute_notes(data):
    return {
        path.stem.split("_")[1]: recorded(path)
        for path in (data / "notes").glob("flute_*_iowa.wav")
    }


def check_mary(found, pitches, tolerance):
    near(sorted(note.hz for note in found.notes), pitches, tolerance)
    for phrases in (found.phrases, sorted(found.phrases, key=lambda phrase: -phrase.depth)):
        spelled = {"".join(name[0] for name in phrase.notes) for phrase in phrases[:5]}
        assert len(spelled) == 5
        assert all(each in MARY for each in spelled)


def test_the_papers_experiment(device):
    check_mary(paper.analyse(Recording.of(flute.play().to(device), flute.RATE)), [388, 434, 490], 2)


@pytest.mark.parametrize("uneven", [0, 0.04])
def test_the_papers_experiment_on_a_real_flute(flute_notes, rng, uneven):
    wave = assemble([flute_notes[f"{name}4"] for name in MARY * 6], 0.75, rng, uneven)
    check_mary(paper.analyse(Recording.of(wave, RATE)), [395, 446, 500], 3)


def test_each_recorded_note_is_one_note(data):
    for row in pd.read_csv(data / "notes" / "pitches.csv").itertuples():
        (note,) = Memory().learn(Recording.open(data / "notes" / row.file)).findings().notes
        assert note.name == row.note
        near(1200 * np.log2(note.hz / row.yin_hz), 0, 25)


@pytest.mark.parametrize("beat", [0.25, 0.5, 1.0])
@pytest.mark.parametrize("reverb", [0, 0.5])
def test_a_tune_of_real_notes(flute_notes, rng, beat, reverb):
    found = heard(
        assemble([flute_notes[name] for name in TUNE.split() * 2], beat, rng, snr=25, reverb=reverb)
    )
    assert sorted(note.name for note in found.notes) == sorted(set(TUNE.split()))
    assert (found.phrases[0].notes, len(found.phrases[0].times)) == (["C4", "E4", "G4", "C5"], 6)


@pytest.mark.parametrize(
    ("file", "notes"),
    [
        ("sax_phrase.wav", "F4 A4 A#4 B4 C5 C#5 D5 D#5"),
        ("cello_phrase.wav", "E4 F4 G4 G#4 A4"),
        ("trumpet_solo.ogg", "F4 G#4 A#4 C5 D5 D#5"),
    ],
)
def test_real_performances(data, file, notes):
    """The expected notes are model-labelled, from the spectrograms."""
    assert names(Memory().learn(Recording.open(data / "melodies" / file)).findings()) == set(
        notes.split()
    )


def test_a_singer_is_familiar_to_their_own_memory(data):
    recording = Recording.open(data / "melodies" / "vocadito_1.wav")
    notes = Memory().learn(recording).recognise(recording).notes
    assert all(note.familiar for note in notes if note.stop - note.start > 0.16)


def test_repeated_notes_count_again(device):
    wave = synthesised(" ".join(f"{name}4" for name in MARY))
    found = Memory(device=device).learn(Recording.of(wave, RATE)).findings()
    assert sum(len(phrase.times) for phrase in found.phrases) == 29
    assert found.phrases[0].notes == ["B4"] * 4
    near([start for start, _ in found.phrases[0].times], [1.2, 3.6, 3.9, 6.0], 0.04)


def test_silence_ends_a_phrase():
    wave = np.r_[tone(440, 1), np.zeros(RATE), tone(392, 1)]
    for found in (heard(wave, length=2), paper.analyse(Recording.of(wave, RATE), 2)):
        assert (len(found.notes), names(found)) == (2, {"A4", "G4"})
        assert all(len(set(phrase.notes)) == 1 for phrase in found.phrases)


def test_an_overtone_is_not_the_note():
    wave = tone(220, 2, overtones=[1, 2])
    near([note.hz for note in heard(wave).notes], [220], 0.5)
    near([note.hz for note in paper.analyse(Recording.of(wave, RATE)).notes], [440], 0.5)


@pytest.mark.parametrize(
    ("semitones", "notes"),
    [
        (lambda t: 0.8 * np.sin(2 * np.pi * 5.5 * t), "A4"),
        (lambda t: 0.8 * (t / 4 - 0.5), "A4"),
        (lambda t: 1.0 * (abs(t - 2) < 0.1), "A4 A#4"),
        (lambda t: np.interp(t, [1.5, 2.5], [0, 7]), "A4 E5"),
        (lambda t: np.interp(t, [2, 2.2], [0, -12]), "A4 A3"),
    ],
    ids=["vibrato", "drift", "semitone", "slow slide", "fast slide"],
)
def test_what_makes_a_note(semitones, notes):
    found = heard(tone(lambda t: 440 * 2 ** (semitones(t) / 12), 4))
    assert sorted(note.name for note in found.notes) == sorted(notes.split())


def test_notes_are_named_in_the_players_tuning():
    off = {"C4": -44, "E4": -53, "G4": -42}
    found = heard(
        np.concatenate([tone(hz(name) * 2 ** (cents / 1200), 0.4) for name, cents in off.items()])
    )
    assert {note.name: round(note.cents) for note in found.notes} == pytest.approx(off, abs=2)
    near(found.tuning, -46, 2)


@pytest.mark.parametrize(
    ("suffix", "options", "rate", "channels"),
    [
        ("wav", {"subtype": "PCM_U8"}, 8000, [1]),
        ("wav", {"subtype": "PCM_16"}, 44_100, [1, -1]),
        ("wav", {"subtype": "PCM_24", "format": "WAVEX"}, 96_000, [0, 1]),
        ("wav", {"subtype": "FLOAT"}, 22_050, [1e-4]),
        ("flac", {}, 48_000, [1, 0.5]),
        ("ogg", {}, 16_000, [1]),
        ("mp3", {}, 44_100, [1, 1]),
    ],
)
def test_formats(tmp_path, suffix, options, rate, channels):
    repeats = 5 if suffix == "mp3" else 1  # long enough to be read in two blocks
    wave = np.tile(synthesised(TUNE, rate=rate), repeats)
    soundfile.write(file := tmp_path / f"tüne.{suffix}", np.outer(wave, channels), rate, **options)
    found = Memory().learn(Recording.open(file)).findings()
    assert names(found) == set(TUNE.split())
    assert len(found.phrases[0].times) == 3 * repeats


def test_recognising_and_learning_on(tmp_path):
    Memory().learn(Recording.of(synthesised(TUNE), RATE, "first")).save(tmp_path / "memory.foam")
    memory = torchfoam.load(tmp_path / "memory.foam")
    rest, odd = np.zeros(RATE), synthesised("F#5 G#5 F#5 A#5", 0.5)
    parts = [
        synthesised("C4 E4 G4 C5", 0.5),
        rest,
        synthesised("C4 E4 F#3 C5"),
        rest,
        synthesised("C4 D5 G4 C5"),
        rest,
        odd,
    ]
    result = memory.recognise(Recording.of(np.concatenate(parts), RATE))
    right = ["C4", "E4", "G4", "C5"]
    assert [(each.notes, each.familiar) for each in result.phrases] == [
        (right, True),
        (right, False),
        (right, False),
        (None, False),
    ]
    assert [each.notes for each in result.notes[4:8]] == [["C4"], ["E4"], None, ["C5"]]
    found = memory.learn(Recording.of(np.r_[odd, rest, parts[0]], RATE, "second")).findings()
    assert found.phrases[0].sources == ["first"] * 3 + ["second"]
    assert all(each.familiar for each in memory.recognise(Recording.of(odd, RATE)).phrases)


@pytest.mark.parametrize("seconds", [0.4, 1.0])
def test_soft_legato_notes_are_not_echoes(seconds):
    t = np.arange(round(12 * seconds * RATE)) / RATE
    which = (t / seconds).astype(int) % 4
    pitches = np.array([hz(name) for name in ("A4", "B4", "G4", "E4")])
    found = heard(tone(lambda _: pitches[which], 12 * seconds) * np.where(which, 0.25, 1))
    assert (found.phrases[0].notes, len(found.phrases[0].times)) == (["A4", "B4", "G4", "E4"], 3)


def with_hum(wave, rate, decibels, rng, kind):
    t = np.arange(len(wave)) / rate
    bins = np.fft.rfftfreq(len(wave), 1 / rate)
    shapes = {"rumble": (bins > 48) & (bins < 64), "room": np.maximum(bins, 30) ** -0.5}
    if kind in shapes:
        added = np.fft.irfft(np.fft.rfft(rng.normal(size=len(t))) * shapes[kind], len(t))
    else:
        partials = {50: [1, 0.5, 0.6, 0.2, 0.3], 60: [1]}[kind]
        added = sum(a * np.sin(2 * np.pi * kind * k * t) for k, a in enumerate(partials, 1))
    loud = wave[abs(wave) > 0.05 * abs(wave).max()].std()
    return wave + added / added.std() * loud * 10 ** (decibels / 20)


@pytest.mark.parametrize(("kind", "decibels"), [(60, -18), (60, -40), (50, -20), ("rumble", -20)])
def test_hum_is_no_note(rng, kind, decibels):
    tune = ["C6", "E6", "G6", "A5", "D6", "C6"]
    wave = np.concatenate([np.r_[tone(hz(n), 0.15, overtones=[1]), np.zeros(20_000)] for n in tune])
    assert names(heard(with_hum(wave, RATE, decibels, rng, kind))) == set(tune)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "decibels"), [(60, -18), (50, -25), ("room", -25), ("rumble", -20)]
)
def test_real_recordings_with_hum_and_noise(data, rng, kind, decibels):
    for path in sorted([*data.glob("melodies/*"), *data.glob("notes/*")]):
        if path.suffix != ".csv":
            wave, rate = soundfile.read(path, always_2d=True)
            noisy = with_hum(wave.mean(1), rate, decibels, rng, kind)
            assert names(heard(noisy, rate)) == names(heard(wave.mean(1), rate)), path.name


@pytest.mark.parametrize(
    ("name", "overtones"),
    [
        *[(name, [1]) for name in ("D7", "G7", "C8", "E1")],
        *[(name, [1, 0.6, 0.4, 0.3]) for name in ("E1", "G1", "C8")],
        *[(name, [0, 0, 1, 1, 1, 1, 1]) for name in ("C2", "C3", "G4")],
    ],
)
def test_the_whole_range_and_a_missing_fundamental(name, overtones):
    assert names(heard(tone(hz(name), 1, overtones=overtones))) == {name}


@pytest.mark.parametrize("name", ["B0", "F8"])
def test_beyond_the_range_is_left_out_and_said_to_be(caplog, name):
    assert names(heard(synthesised(f"A4 {name}", 0.8))) == {"A4"}
    assert "outside E1 to C8" in caplog.text
    with pytest.raises(ValueError, match="outside E1 to C8"):
        heard(synthesised(name, 0.8))


def test_a_vibrato_and_an_organ_are_one_note_each(data):
    sung = Recording.open(data / "melodies" / "singer_vibrato.wav")
    assert sum(note.start > 4.1 for note in Memory().learn(sung).recognise(sung).notes) == 1
    organ = Recording.open(data / "notes" / "organ_C3_sms.wav")
    assert len(Memory().learn(organ).recognise(organ).notes) == 1


def test_two_notes_never_share_a_name():
    pitches = 440 * 2 ** ((np.array([60.65, 61.4, 64, 67, 57]) - 69) / 12)
    assert len(names(heard(np.concatenate([tone(each, 0.5) for each in pitches])))) == 5


def encoded(path, codec, wave, **options):
    av = pytest.importorskip("av")
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(codec, RATE, layout="mono")
        if codec == "libmp3lame":
            stream.codec_context.qscale = True
        frame = av.AudioFrame.from_ndarray(wave[None].astype("f4"), "flt", "mono")
        frame.rate = RATE
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path.read_bytes()


def test_memos_and_mp3s_are_read_to_their_end(tmp_path):
    wave = np.r_[np.zeros(RATE), synthesised(TUNE)]
    encoded(tmp_path / "memo.m4a", "aac", wave)
    encoded(tmp_path / "bare.mp3", "libmp3lame", wave, write_xing="0")
    (tmp_path / "joined.mp3").write_bytes(encoded(tmp_path / "one.mp3", "libmp3lame", wave) * 2)
    for name, repeats in {"memo.m4a": 1, "bare.mp3": 1, "joined.mp3": 2}.items():
        found = Memory().learn(Recording.open(tmp_path / name)).findings()
        assert names(found) == set(TUNE.split())
        assert len(found.phrases[0].times) == 3 * repeats


@pytest.mark.parametrize("seed", range(3))
def test_a_note_that_dies_away_is_not_split_before_the_next_stroke(seed):
    rng, names = (
        np.random.default_rng(seed),
        ["C4", "C4", "G4", "G4", "A4", "A4", "G4", "F4", "F4", "E4", "E4", "D4", "D4", "C4"],
    )
    notes = []
    for name in names:
        t = np.arange(round(RATE * rng.choice([0.45, 0.9]))) / RATE
        k = np.arange(1, 12)[:, None]
        partials = np.sin(2 * np.pi * k * hz(name) * t) * np.exp(-t * (1.5 + 0.6 * k)) / k
        notes.append(sum(partials) * rng.uniform(0.7, 1) / 4)
    events = find_events(listen(Recording.of(np.concatenate(notes), RATE)))
    assert len(events.start) == len(names)

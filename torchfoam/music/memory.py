"""A memory of notes and phrases that holds for any instrument, tuning and tempo."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from .. import archive
from ..audio import Pitch, Recording, listen
from ..audio.salience import PER_SECOND
from ..cents import to_hz
from ..checks import as_int
from ..foam import Foam, GridFoam, PointFoam, unpack_foam
from ..series import delay_embed
from ..space import Device
from .events import Events, find_events
from .findings import Findings, Phrase, gather_near, kernels_for, name_notes, no_pitch

LONGEST_PHRASE = 64
_NOTE_WIDTH, _PHRASE_WIDTH = 20.0, 10.0  # bandwidths in cents
_LOG = logging.getLogger(__name__)
_WORTH_SAYING = 0.1  # seconds
_HELD = 0.16  # seconds, or half the usual note, for which a note must once have lasted
_REST = 0.8  # seconds of silence that no phrase spans

Spelling = tuple[int, ...]  #: a phrase as indices of notes, where −1 is an unfamiliar note


class Heard(NamedTuple):
    """A note or a phrase in a new recording."""

    start: float
    stop: float
    hz: list[float]  #: as played
    notes: list[str] | None  #: what it is recalled as; None if nothing learned is close
    familiar: bool  #: whether it was played as it was learned


class Recognition(NamedTuple):
    notes: list[Heard]
    phrases: list[Heard]
    track: Pitch


class Memory:
    """Two foams, one feeding the other.

    Each played note presses its centre pitch, in cents, into `note_foam` for as long as it lasts.
    Every run of `length` notes, as that foam recognises them, presses into a foam of phrases.

    >>> from torchfoam.music import flute
    >>> memory = Memory().learn(Recording.of(flute.play(repeats=1), flute.RATE))
    >>> [note.name for note in memory.findings().notes]
    ['B4', 'A4', 'G4']
    """

    def __init__(self, length: int = 4, *, device: Device | None = None) -> None:
        self.length = as_int(length, "length", 2, LONGEST_PHRASE)
        self.note_foam: Foam = GridFoam(1, _NOTE_WIDTH, device=device)
        # The notes shift a little with each recording, so phrases are learned afresh from these.
        self._takes: list[tuple[str, Events]] = []
        self._track: Pitch | None = None

    @property
    def sources(self) -> list[str]:
        """The names of the recordings learned."""
        return [name for name, _ in self._takes]

    def learn(self, recording: Recording) -> Self:
        events, self._track = _hear(recording)
        self.note_foam.learn(events.cents, dt=events.stop - events.start)
        self._takes.append((recording.name, events))
        return self

    def _notes(self) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Each note's cents and seconds, longest first, and each take's events as note numbers.

        A pitch that was only ever touched in passing is no note, and its events are −1.
        """
        if not self._takes:
            raise ValueError("this memory is empty; learn a recording first")
        start, stop, cents = map(
            np.concatenate, zip(*(events for _, events in self._takes), strict=True)
        )
        centres = self.note_foam.attractors().position[:, 0].cpu().numpy()
        basin, lasted = (
            gather_near(centres)[self.note_foam.classify(cents).cpu().numpy()],
            stop - start,
        )
        seconds = np.bincount(basin, lasted, len(centres))
        held = np.unique(basin[lasted >= min(_HELD, 0.5 * np.median(lasted))])
        held = held[np.argsort(-seconds[held], kind="stable")]
        number = np.full(len(centres), -1)
        number[held] = np.arange(len(held))
        ends = np.cumsum([len(events.cents) for _, events in self._takes])
        return centres[held], seconds[held], np.split(number[basin], ends[:-1])

    def _runs(self, events: Events) -> np.ndarray:
        """`(n, length)` indices of the consecutive events that span no rest."""
        runs = delay_embed(np.arange(len(events.start)), self.length).long().numpy()
        return runs[(events.start[runs[:, 1:]] - events.stop[runs[:, :-1]] < _REST).all(1)]

    def _occurrences(
        self, numbers: list[np.ndarray]
    ) -> Iterator[tuple[Spelling, str, float, float]]:
        for (name, events), number in zip(self._takes, numbers, strict=True):
            events, number = Events(*(each[number >= 0] for each in events)), number[number >= 0]
            runs = self._runs(events)
            starts, stops = events.start[runs[:, 0]].tolist(), events.stop[runs[:, -1]].tolist()
            for spelled, start, stop in zip(number[runs].tolist(), starts, stops, strict=True):
                yield tuple(spelled), name, start, stop

    def findings(self) -> Findings:
        cents, seconds, numbers = self._notes()
        notes, tuning = name_notes(cents.tolist(), seconds.tolist())
        played = list(self._occurrences(numbers))
        rows = cents[np.array([each[0] for each in played], int).reshape(-1, self.length)]
        capacity, device = max(2, len(rows)), self.note_foam.device
        foam = PointFoam(self.length, _PHRASE_WIDTH, capacity=capacity, device=device)
        with kernels_for(len(rows)):
            labels, depth = foam.learn(rows).classify(rows), foam.attractors().depth.tolist()
        basins, phrases = defaultdict(list), []
        for basin, occurrence in zip(labels.tolist(), played, strict=True):
            basins[basin].append(occurrence)
        for basin, found in sorted(basins.items(), key=lambda item: -len(item[1])):
            spelled = [notes[index] for index in found[0][0]]
            names, hz = [note.name for note in spelled], [note.hz for note in spelled]
            times, sources = [each[2:] for each in found], [each[1] for each in found]
            phrases.append(
                Phrase(names, hz, len(found) / len(played), depth[basin], times, sources)
            )
        return Findings(notes, phrases, tuning, self._track, self.note_foam, foam)

    def recognise(self, recording: Recording) -> Recognition:
        """Name the learned note and phrase for each part of a recording, without learning it.

        A phrase with one wrong note is recalled as the learned one, and marked as unfamiliar.
        """
        cents, seconds, numbers = self._notes()
        names = [note.name for note in name_notes(cents.tolist(), seconds.tolist())[0]]
        events, track = _hear(recording)
        rested = self.note_foam.recall(events.cents).position.cpu().numpy()
        number = abs(rested - cents).argmin(1)
        # A note reaches half a semitone either way, or as far as it was ever played.
        low, high, learned = cents - 50, cents + 50, np.concatenate(numbers)
        played = np.concatenate([each.cents for _, each in self._takes])[learned >= 0]
        np.minimum.at(low, learned[learned >= 0], played)
        np.maximum.at(high, learned[learned >= 0], played)
        number[(events.cents < low[number]) | (events.cents > high[number])] = -1

        def heard(run: list[int], recalled: Spelling | None) -> Heard:
            start, stop = float(events.start[run[0]]), float(events.stop[run[-1]])
            spelled = recalled and [names[index] for index in recalled]
            familiar = recalled == tuple(number[run].tolist())
            return Heard(start, stop, to_hz(events.cents[run]).tolist(), spelled or None, familiar)

        runs = self._runs(events).tolist()
        known = Counter(each[0] for each in self._occurrences(numbers))
        recalled = _recall(known, runs, number.tolist(), abs(events.cents[:, None] - cents))
        notes = [heard([at], None if n < 0 else (n,)) for at, n in enumerate(number.tolist())]
        return Recognition(notes, list(map(heard, runs, recalled)), track)

    def to(self, device: Device) -> Self:
        self.note_foam.to(device)
        return self

    def save(self, path: archive.PathLike) -> None:
        """Write a file for `torchfoam.load`."""
        takes = [
            (name, torch.tensor(np.array([events.start, events.stop, events.cents])))
            for name, events in self._takes
        ]
        content = {"length": self.length, "foam": self.note_foam.pack(), "takes": takes}
        archive.write(path, "Memory", content)

    @classmethod
    def unpack(cls, content: Mapping[str, Any]) -> Self:
        memory = cls(content["length"])
        memory.note_foam = unpack_foam(content["foam"])
        for name, table in content["takes"]:
            start, stop, cents = table.numpy()
            memory._takes.append((name, Events(start=start, stop=stop, cents=cents)))
        return memory


def _hear(recording: Recording) -> tuple[Events, Pitch]:
    frames = listen(recording)
    if len(frames.hz) != 1:
        raise ValueError(f"{recording.name} must be one channel of samples, got {len(frames.hz)}")
    events = find_events(frames)
    beyond = float(frames.beyond.sum()) / PER_SECOND
    if len(events.cents) and beyond >= _WORTH_SAYING:
        _LOG.warning(
            "left out %.1f s of %s, whose pitch is outside E1 to C8", beyond, recording.name
        )
    if not len(events.cents):
        raise no_pitch(recording.name)
    return events, Pitch(frames.time, frames.hz[0])


def _recall(
    known: Counter[Spelling], runs: list[list[int]], number: list[int], apart: np.ndarray
) -> list[Spelling | None]:
    """For each run, itself if it is known, or else the likeliest known phrase one note away.

    A wrong note may be any distance from the right one, so this counts notes and not cents. The
    correction that mends most of the runs around it wins; then the smallest, in `apart`.
    """
    similar = defaultdict(list)
    for phrase in known:
        for at in range(len(phrase)):
            similar[at, phrase[:at] + phrase[at + 1 :]].append(phrase)
    played = [tuple(number[event] for event in run) for run in runs]
    options = [
        [
            ((event, phrase[at]), phrase)
            for at, event in enumerate(run)
            for phrase in similar.get((at, spelled[:at] + spelled[at + 1 :]), ())
            if spelled not in known
        ]
        for run, spelled in zip(runs, played, strict=True)
    ]
    votes = Counter(change for each in options for change, _ in each)

    def merit(option: tuple[tuple[int, int], Spelling]) -> tuple[int, float]:
        return votes[option[0]], np.log(known[option[1]]) - apart[option[0]] / 100

    return [
        spelled if spelled in known else max(each, key=merit)[1] if each else None
        for spelled, each in zip(played, options, strict=True)
    ]

"""`torchfoam music`"""

import json
from argparse import Namespace
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from ..audio import Recording
from ..cents import to_cents
from ..checks import as_int
from ..foam import GridFoam
from ..loading import load
from ..music import Findings, Heard, Memory, Phrase, Recognition, paper
from ..saving import sole_writer
from . import runs, terminal

_WAIT = 600.0  # seconds, for another command that is adding to the same memory


def run(args: Namespace) -> None:
    if args.paper and args.memory:
        raise ValueError("--paper keeps no memory; leave out --paper or --memory")
    if args.learn and not args.memory:
        raise ValueError("--learn needs --memory FILE")
    terminal.spare(args.file, args.memory, "--memory")
    device, length = terminal.device(args), 4 if args.length is None else args.length
    recording, top = Recording.open(args.file, device), as_int(args.top, "--top", 0)
    if args.paper:
        with terminal.working("Listening"):
            found = paper.analyse(recording, length)
        return report(found, recording, args, top)
    with terminal.working("Listening"), sole_writer(args.memory if args.learn else None, _WAIT):
        memory = _memory(args, length, device)
        heard = memory.recognise(recording) if args.memory and not args.learn else None
        if not heard:
            memory.learn(recording)
        if args.learn:
            memory.save(args.memory)
        found = memory.findings()
    if heard:
        return _report_recognition(found, heard, args)
    if args.learn:
        terminal.say(f"{args.memory} now holds, and this reports on: {', '.join(memory.sources)}")
    report(found, recording, args, top, memory)


def _memory(args: Namespace, length: int, device: str) -> Memory:
    memory = Memory(length, device=device)
    if args.memory and (args.memory.exists() or not args.learn):
        memory = load(args.memory, device=device)
        if not isinstance(memory, Memory):
            raise ValueError(f"{args.memory} is not a music memory; a run's memory.foam is one")
        if args.length not in (None, memory.length):
            memory.length = Memory(length).length
    return memory


def report(
    found: Findings, recording: Recording, args: Namespace, top: int, memory: Memory | None = None
) -> None:
    text = _describe(found, top, recording.name)
    terminal.show(json.dumps(_as_json(found)) if args.json else text)
    with terminal.working("Drawing"), runs.start(args.logdir, args.command) as run:
        if memory:
            memory.save(run.folder / "memory.foam")
        found.note_foam.save(run.folder / "notes.foam")
        found.phrase_foam.save(run.folder / "phrases.foam")
        run.text("report", text)
        _draw(run, found, in_cents=memory is not None)
        clips = {}
        for rank, phrase in enumerate(found.phrases[:top], 1):
            if recording.name in phrase.sources:
                name = f"phrases/{rank:02}_{'-'.join(phrase.notes[:16]).replace('#', 's')}"
                start, stop = phrase.times[phrase.sources.index(recording.name)]
                clips[name] = start, min(stop, start + 30)
        for name, clip in zip(clips, recording.cut(list(clips.values())), strict=True):
            run.sound(name, clip, recording.rate)


def _as_json(found: Findings) -> dict[str, Any]:
    phrases = [
        phrase._asdict()
        | {"count": len(phrase.times), "times": [round(a, 2) for a, _ in phrase.times]}
        for phrase in found.phrases
    ]
    if len({source for phrase in found.phrases for source in phrase.sources}) < 2:
        phrases = [
            {key: value for key, value in each.items() if key != "sources"} for each in phrases
        ]
    return {
        "notes": [note._asdict() for note in found.notes],
        "phrases": phrases,
        "tuning": found.tuning,
    }


def _describe(found: Findings, top: int, name: str) -> str:
    notes = [(n.name, f"{n.hz:.1f}", f"{round(n.cents):+}", f"{n.share:.1%}") for n in found.notes]
    tuning = (
        f"Tuning: {round(found.tuning):+} cents, or A4 = {440 * 2 ** (found.tuning / 1200):.1f} Hz"
    )

    def starts(phrase: Phrase) -> str:
        here = sorted({at for (at, _), source in zip(*phrase[-2:], strict=True) if source == name})
        return ", ".join(f"{at:.1f}" for at in here[:5]) + ", …" * (len(here) > 5) or "(elsewhere)"

    phrases = [
        (
            " ".join(p.notes),
            len(p.times),
            f"{p.share:.1%}",
            starts(p),
        )
        for p in found.phrases[:top]
    ]
    listed = terminal.table(["Phrase", "Count", "Share", "Starts at (s)"], phrases)
    if not found.phrases:
        listed = f"No phrases: there are no {found.phrase_foam.dim} notes in a row without a rest."
    elif len(found.phrases) > top:
        listed += f"\nand {len(found.phrases) - top} rarer phrases, which --json lists"
    return "\n\n".join([terminal.table(["Note", "Hz", "Cents", "Share"], notes), tuning, listed])


def _draw(run: runs.Run, found: Findings, in_cents: bool) -> None:
    from .. import board, plot
    from ..particles import flow

    assert found.track
    time, hz = (each.cpu().numpy() for each in found.track)
    run.picture("pitch", board.figure(partial(plot.pitch_track, time, hz, found.notes), (11, 4.5)))
    run.picture("notes", figure := board.figure(partial(plot.notes, found, in_cents=in_cents)))
    foam, unit = found.note_foam, figure.axes[0].get_xlabel()
    figure = board.figure(size=(9, 8))
    grid = figure.add_gridspec(4, 5)
    plot.phrases(
        found,
        [figure.add_subplot(grid[:3, :]), *(figure.add_subplot(grid[3, n]) for n in range(5))],
    )
    run.picture("polygons", figure)

    # The pitch track is pressed into a fresh foam, to show the landscape as it forms.
    centres, width = np.array([note.hz for note in found.notes]), float(foam.bandwidth)
    stimulus, centres = (to_cents(hz), to_cents(centres)) if in_cents else (hz, centres)
    x = np.linspace(centres.min() - 10 * width, centres.max() + 10 * width, 500)
    growing, times, potentials = GridFoam(1, width), [], []
    for part in np.array_split(np.arange(len(time)), min(len(time), 60)):
        growing.learn(stimulus[part][np.isfinite(stimulus[part])], dt=float(time[1] - time[0]))
        times.append(time[part[-1]])
        potentials.append(growing(x).numpy())
        board.log_foam(
            run.writer,
            growing,
            len(times),
            tag="notes",
            significance=2,
            picture=len(times) % 15 == 0,
        )
    figure = board.figure(partial(plot.history, times, x, np.array(potentials)))
    figure.axes[0].set(xlabel="time (s)", ylabel=unit)
    run.picture("forming", figure)

    t = np.linspace(0, 25 * width**2 / float(foam.attractors().depth[0]), 60)
    starts = (centres[:12, None] + width * np.linspace(-2.8, 2.8, 8)).ravel()
    figure = board.figure(partial(plot.paths, foam, flow(foam, starts, t), t=t))
    figure.axes[0].set(ylabel=unit, title="Particles roll to the notes")
    run.picture("paths", figure)


def _sources(found: Findings, heard: Recognition) -> dict[str, int]:
    """How many of the familiar phrases occur in each learned recording, the most first."""
    homes = {tuple(phrase.notes): dict.fromkeys(phrase.sources) for phrase in found.phrases}
    familiar = [tuple(part.notes or ()) for part in heard.phrases if part.familiar]
    return dict(Counter(name for each in familiar for name in homes.get(each, ())).most_common())


def _report_recognition(found: Findings, heard: Recognition, args: Namespace) -> None:
    def rows(parts: list[Heard]) -> list[tuple[str, ...]]:
        return [
            (
                f"{part.start:.2f}",
                " ".join(f"{hz:.0f}" for hz in part.hz),
                " ".join(part.notes or "?"),
                "familiar" if part.familiar else "one wrong note" if part.notes else "unfamiliar",
            )
            for part in parts
        ]

    tables = [
        terminal.table(["Time (s)", "Played (Hz)", name, "Verdict"], rows(parts))
        for name, parts in (("Note", heard.notes), ("Phrase", heard.phrases))
    ]
    known = [f"{sum(part.familiar for part in parts)} of {len(parts)}" for parts in heard[:2]]
    summary = f"{known[0]} notes and {known[1]} phrases are familiar."
    sources = _sources(found, heard)
    if sources:
        counts = ", ".join(f"{count} in {name}" for name, count in sources.items())
        summary += terminal.plain(f" Of those phrases, there are {counts}.")
    text = "\n\n".join([*tables, summary])
    parts = {
        "notes": [each._asdict() for each in heard.notes],
        "phrases": [each._asdict() for each in heard.phrases],
        "sources": sources,
    }
    terminal.show(json.dumps(_as_json(found) | {"heard": parts}) if args.json else text)
    from .. import board, plot

    with terminal.working("Drawing"), runs.start(args.logdir, args.command) as run:
        run.text("report", text)
        draw = partial(plot.pitch_track, *heard.track, found.notes)
        run.picture("pitch", board.figure(draw, (11, 4.5)))

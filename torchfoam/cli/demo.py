"""`torchfoam demo`"""

from argparse import Namespace

from ..audio import Recording
from ..music import flute, paper
from . import terminal
from .music import report


def run(args: Namespace) -> None:
    terminal.say(
        'A synthesised flute plays "Mary had a little lamb" six times, at the paper\'s tuning.'
    )
    waveform = flute.play().to(terminal.device(args))
    recording = Recording.of(waveform, flute.RATE, "the synthesised flute")
    with terminal.working("Listening"):
        found = paper.analyse(recording)
    report(found, recording, args, top=5)

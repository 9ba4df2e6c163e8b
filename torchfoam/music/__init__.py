"""Notes and phrases of a recording of one voice or instrument, as the attractors of two foams."""

from . import flute, paper
from .findings import Findings, Note, Phrase
from .memory import Heard, Memory, Recognition

__all__ = ["Findings", "Heard", "Memory", "Note", "Phrase", "Recognition", "flute", "paper"]

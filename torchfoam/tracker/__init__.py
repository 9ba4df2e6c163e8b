"""Which state a stream is in, and when it enters a new one."""

from .module import Step, Tracker
from .states import Event

__all__ = ["Event", "Step", "Tracker"]

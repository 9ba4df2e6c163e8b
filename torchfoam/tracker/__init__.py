"""Which state a stream is in, when it enters a new one, and when a person should look."""

from .alarms import Alarms, Cause
from .module import Step, Tracker
from .states import Event

__all__ = ["Alarms", "Cause", "Event", "Step", "Tracker"]

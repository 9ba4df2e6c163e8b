"""From a waveform or a file to its pitch. This package knows nothing of foams."""

from .peak import highest_peak
from .recording import Recording
from .salience import Frames, Pitch, listen, pitch

__all__ = ["Frames", "Pitch", "Recording", "highest_peak", "listen", "pitch"]

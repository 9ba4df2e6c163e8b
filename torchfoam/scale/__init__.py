"""How wide a dent should be."""

from .likelihood import choose_bandwidth
from .units import column_units

__all__ = ["choose_bandwidth", "column_units"]

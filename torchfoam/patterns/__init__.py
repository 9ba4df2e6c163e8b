"""The patterns in a table, at widths that follow the data. It needs only NumPy and SciPy.

`sample` and `measure` turn rows into places, `embedding` lays out those with many columns, `graph`
gives each place a depth and a small basin, and `merging` joins the basins that `barriers` does not
find parted.
"""

from .found import Patterns
from .sample import Reservoir

__all__ = ["Patterns", "Reservoir"]

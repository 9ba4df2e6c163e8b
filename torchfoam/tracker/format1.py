"""A tracker's state of format 1, as one of today's format."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..foam import Foam, Snapshot, unpack_foam
from .interval import Interval, Judged
from .states import States

_DRAWN, _AT_MARK = 1000, 8  # rows in all, and at least for each state


def migrated(state: Mapping[str, Any], foam: Foam) -> dict[str, Any]:
    """Format 1 kept an id for each minimum, and no rows. Rows like those learned now carry them."""
    last, (levels, threshold), (marks, issued, ids) = (
        state[key] for key in ("round", "calibration", "states")
    )
    judge = unpack_foam(last["judge"], "cpu") if last["judge"] else foam
    levels = torch.cat([levels, last["levels"]]).cpu() + judge.space.log_peak
    threshold += judge.space.log_peak
    states, snapshot = States(foam.dim), Snapshot.of(judge)
    states.marks, states.issued = dict(marks), issued
    if marks:
        rows = judge.remembered(_DRAWN).numpy()
        basins = judge.landscape().minimum_of(torch.from_numpy(rows))
        home = ids.cpu().numpy()[basins.clamp_max(len(ids) - 1).numpy()]
        places = np.array([*marks.values()]).repeat(_AT_MARK, 0)
        places += np.random.default_rng(0).normal(size=places.shape) * judge.space.widths / 2
        rows, home = np.vstack([rows, places]), np.append(home, np.repeat([*marks], _AT_MARK))
        ages = np.full(len(rows), judge.forgetting * judge.time - 1)
        states.sample = Judged(rows, np.zeros(len(rows)), home, np.zeros(len(rows), bool), ages)
        states.numbers = np.arange(-len(rows), 0)
    interval = Interval(foam.dim, last["start"] + last["rows"], last["length"] - last["rows"])
    return {
        "snapshot": snapshot.pack(),
        "interval": interval.pack(),
        "reviewed": last["start"],
        "calibration": (levels, torch.zeros_like(levels, dtype=torch.bool), *[threshold] * 2),
        "states": states.pack(),
        "alarms": None,
        "admission": state["gate"],
    }

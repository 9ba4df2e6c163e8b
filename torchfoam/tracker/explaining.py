"""Which columns make a row novel, where no column is unusual by itself."""

import numpy as np
import torch

from ..foam import Snapshot
from .alarms import SHOWN, Cause
from .interval import Interval, Judged


def explained(
    causes: list[Cause], interval: Interval, sample: Judged, snapshot: Snapshot | None
) -> list[Cause]:
    """With the columns in which each novel row differs most from the nearest row of a state.

    They are named only if they are few, and if the alarm names none already.
    """
    named = {cause.row for cause in causes if cause.column is not None}
    usual, result = sample.rows[sample.home >= 0], []
    for cause in causes:
        at = cause.row - interval.start
        if snapshot and len(usual) and cause.row not in named and interval.record.novel[at]:
            result += _differences(cause.row, interval.record.rows[at], usual, snapshot)
        result.append(cause)
    return result


def _differences(
    number: int, row: np.ndarray, usual: np.ndarray, snapshot: Snapshot
) -> list[Cause]:
    tame = row.clip(-snapshot.space.farthest, snapshot.space.farthest)
    ways = snapshot.space.offset(torch.from_numpy(usual), torch.from_numpy(tame)).numpy()
    nearest = np.square(ways).sum(1).argmin()
    way = ways[nearest]
    far = [at for at in np.argsort(-abs(way)).tolist() if abs(way[at]) > abs(way).max() / 2]
    return [
        Cause(
            number,
            at,
            "higher" if way[at] > 0 else "lower",
            row[at].item(),
            usual[nearest, at].item(),
        )
        for at in (far if len(far) <= SHOWN else ())
    ]

"""Which columns of a table are measurements."""

import re
from collections.abc import Sequence

import numpy as np

_ID = re.compile(
    r"(?i:(.*[_ .-])?(id|idx|index|no\.?|nr\.?|code|zip|postcode|phone)|#|row|unnamed.*|)"
    r"|.*[a-z](ID|Id)"
)
_LABEL = re.compile(r"labels?|class|target|cluster|category", re.I)
_TIME = re.compile(r"time([_ ]?(stamp|s|sec|ms))?|date(time)?|epoch", re.I)


def named(wanted: str, names: Sequence[str]) -> int:
    """The column of that name; or, failing that, of that number, counted from 0."""
    wanted = wanted.strip()
    found = [index for index, name in enumerate(names) if name == wanted]
    if len(found) > 1:
        raise ValueError(
            f"there are {len(found)} columns named {wanted!r}; give their numbers, {found}"
        )
    if not found and not (wanted.isdecimal() and int(wanted) < len(names)):
        raise ValueError(f"there is no column {wanted!r}; the columns are {', '.join(names[:30])}")
    return found[0] if found else int(wanted)


def choose(
    names: Sequence[str],
    values: np.ndarray,
    filled: np.ndarray,
    wanted: str | None,
    keep_constant: bool = False,
) -> tuple[list[int], list[str]]:
    """The columns to use, and a remark on each that is left out.

    Args:
        values: `(rows, columns)`, NaN where a cell is no number.
        filled: How many cells of each column are not blank or marked as missing.
        wanted: The user's own list, which settles it.
    """
    numeric = np.isfinite(values).sum(0)
    if wanted is not None:
        used = [named(each, names) for each in ([wanted] if wanted in names else wanted.split(","))]
        if empty := [names[index] for index in used if not numeric[index]]:
            raise ValueError(f"column {empty[0]!r} holds no numbers")
        return list(dict.fromkeys(used)), []
    unusable, unlikely = {}, {}
    for index, name in enumerate(names):
        column = values[np.isfinite(values[:, index]), index]
        whole, steps = (column == column.round()).all(), np.diff(column)
        if numeric[index] <= filled[index] / 2:
            unusable[index] = "text or dates" if filled[index] else "empty"
        elif numeric[index] < numeric.max() / 2:
            unlikely[index] = "mostly empty"
        elif whole and (
            _ID.fullmatch(name)
            or (len(steps) > 8 and (steps == max(1, np.median(steps))).mean() > 0.95)
        ):
            unlikely[index] = "an id or a code"
        elif whole and _LABEL.fullmatch(name):
            unlikely[index] = "labels"
        elif _TIME.fullmatch(name) and (steps >= 0).all():
            unlikely[index] = "times"
        elif not keep_constant and not steps.any():
            unlikely[index] = "constant"
    left_out = unusable | unlikely
    if len(left_out) == len(names):
        left_out = unusable | {index: why for index, why in unlikely.items() if why != "constant"}
    if len(left_out) == len(names):
        left_out = unusable
    if len(left_out) == len(names):
        raise ValueError(f"no column holds numbers; the columns are {', '.join(names[:30])}")
    remarks = [
        f"left out column {names[index]!r}: {why}" for index, why in sorted(left_out.items())
    ]
    return [index for index in range(len(names)) if index not in left_out], remarks

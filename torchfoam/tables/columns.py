"""Which columns of a table are measurements."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

_WORD = r"(.*[_ .-])?"  # before the last word of a name
_ID = re.compile(
    rf"(?i:{_WORD}(id|code|zip|zipcode|postcode|plz|phone)|"
    r"(customer|user|order|product|item|client|account|device|sensor|store|patient|passenger)id)"
    r"|.*[a-z](ID|Id)"
)
_MAYBE_ID = re.compile(
    rf"{_WORD}(idx|index|no\.?|nr\.?|num|number|key)|.*id|#|row|unnamed.*|", re.I
)
_LABEL = re.compile(rf"{_WORD}(labels?|class|target|cluster|category)", re.I)
_MAYBE_LABEL = re.compile(
    rf"{_WORD}(is)?(anomal(y|ous)|outlier|fault|fraud|attack|truth|species|group|outcome)|y", re.I
)
_TIME = re.compile(rf"{_WORD}(time([_ ]?(stamp|s|sec|ms))?|date(time)?|epoch|when)|.*_at", re.I)
_CLASSES = 10  # values, at most, in a column that is labels by a vague name
_NEARLY_ALL = 0.95
_RISES = 50  # in a running total, at least


def listed(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" * (len(names) > most)
    return ", ".join(names[:most]) + more


def named(wanted: str, names: Sequence[str]) -> int:
    """The column of that name; or, failing that, of that number, counted from 0."""
    wanted = wanted.strip()
    found = [index for index, name in enumerate(names) if name == wanted]
    if len(found) > 1:
        raise ValueError(
            f"there are {len(found)} columns named {wanted!r}; give their numbers, {found}"
        )
    if not found and not (wanted.isdecimal() and int(wanted) < len(names)):
        raise ValueError(f"there is no column {wanted!r}; the columns are {listed(names, 30)}")
    return found[0] if found else int(wanted)


def choose(
    names: Sequence[str],
    values: np.ndarray,
    filled: np.ndarray,
    wanted: str | None,
    keep_constant: bool = False,
    a_log: bool = False,
) -> tuple[list[int], list[str]]:
    """The columns to use, and a remark on each that is left out.

    Args:
        values: `(rows, columns)`, NaN where a cell is no number.
        filled: How many cells of each column are not blank or marked as missing.
        wanted: The user's own list, which settles it.
        a_log: The rows are in time order, so a column that never falls only tells the time.
    """
    numeric = np.isfinite(values).sum(0)
    if wanted is not None:
        used = [at for each in _asked(wanted, names) for at in each]
        if empty := [names[index] for index in used if not numeric[index]]:
            raise ValueError(f"column {empty[0]!r} holds no numbers")
        return list(dict.fromkeys(used)), []
    unusable, unlikely = {}, {}
    for index, name in enumerate(names):
        column = values[np.isfinite(values[:, index]), index]
        if numeric[index] <= filled[index] / 2:
            unusable[index] = "text or dates" if filled[index] else "empty"
        elif numeric[index] < numeric.max() / 2:
            unlikely[index] = "mostly empty"
        elif why := _no_measurement(name, column):
            unlikely[index] = why
        elif a_log and (np.diff(column) > 0).sum() > _RISES and (np.diff(column) >= 0).all():
            unlikely[index] = "a running total"
        elif not keep_constant and column.min() == column.max():
            unlikely[index] = "constant"
    left_out = unusable | unlikely
    if len(left_out) == len(names):
        left_out = unusable | {index: why for index, why in unlikely.items() if why != "constant"}
    if len(left_out) == len(names):
        if unusable and set(unlikely.values()) == {"an id or a code"}:
            raise ValueError(
                f"its only numbers are the ids in {listed([names[at] for at in unlikely])}; give "
                "--columns to use them. For cells that hold lists, save it as Parquet or JSON Lines"
            )
        left_out = unusable
    if len(left_out) == len(names):
        raise ValueError(f"no column holds numbers; the columns are {listed(names, 30)}")
    reasons: dict[str, list[str]] = {}
    for index, why in sorted(left_out.items()):
        reasons.setdefault(why, []).append(repr(names[index]))
    remarks = [
        f"left out column{'s' * (len(each) > 1)} {listed(each)}: {why}"
        for why, each in reasons.items()
    ]
    return [index for index in range(len(names)) if index not in left_out], remarks


def may_fill(names: Sequence[str], values: np.ndarray, filled: np.ndarray) -> list[int]:
    """The columns that are blank in most of these rows, but may be a sensor's that starts late."""
    blank = (2 * filled < len(values)) & (2 * np.isfinite(values).sum(0) >= filled)
    return [at for at in np.flatnonzero(blank).tolist() if may_be_a_sensor(names[at])]


def may_be_a_sensor(name: str) -> bool:
    """By its name alone, where there are no values to go by."""
    return not any(kind.fullmatch(name) for kind in (_ID, _MAYBE_ID, _LABEL, _MAYBE_LABEL, _TIME))


def takes_turns(cells: Sequence[str]) -> bool:
    """Whether a few words alternate, as sensors' names do where each reading has a row."""
    changes = sum(a != b for a, b in pairwise(cells))
    return 2 * changes > len(cells) > _CLASSES * len(set(cells))


def _asked(wanted: str, names: Sequence[str]) -> Iterator[list[int]]:
    """The name of a column of lists stands for all their items."""
    for each in [wanted] if wanted in names else wanted.split(","):
        items = [at for at, name in enumerate(names) if name.startswith(f"{each.strip()}[")]
        yield items if items and each.strip() not in names else [named(each, names)]


def _no_measurement(name: str, column: np.ndarray) -> str | None:
    """A vague name counts only if the values bear it out: `NO` may be a gas."""
    steps = np.diff(column)
    if _TIME.fullmatch(name) and ((steps >= 0).all() or (steps <= 0).all()):
        return "times"
    if (column != column.round()).any():
        return None
    values = np.unique(column)
    counts_up = len(steps) > 8 and (steps == max(1, np.median(steps))).mean() > _NEARLY_ALL
    distinct = len(values) > _NEARLY_ALL * len(column)
    serial = (steps > 0).all() or np.ptp(values) < 2 * len(values) or name.lower().endswith("id")
    if _ID.fullmatch(name) or counts_up or (_MAYBE_ID.fullmatch(name) and distinct and serial):
        return "an id or a code"
    if _LABEL.fullmatch(name) or (_MAYBE_LABEL.fullmatch(name) and len(values) <= _CLASSES):
        return "labels" if name != "y" or len(values) == 2 else None
    return None

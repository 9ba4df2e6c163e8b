"""Numbers, times and durations, from the way that people write them."""

import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

MISSING = {"", "na", "n/a", "nan", "null", "none", "-", "--", "?", ".", "#n/a"}
_DRESS = str.maketrans({"−": "-"} | dict.fromkeys("$€£¥%"))
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other} '’]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def number(cell: str, decimal: str) -> float:
    """The finite number in a cell, or NaN. Currency and percent signs are passed over."""
    try:
        if decimal == "," or "_" in cell:
            raise ValueError
        value = float(cell)
    except ValueError:
        text = unicodedata.normalize("NFKC", cell).translate(_DRESS).strip()
        text = re.sub(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", text)  # as accountants write a minus
        if not (
            _NUMBER[decimal].fullmatch(text) and re.match(r"\D*\d", text.lower().split("e")[0])
        ):
            return math.nan
        value = float(re.sub(rf"[^\deE+\-{decimal}]", "", text).replace(decimal, "."))
    return value if math.isfinite(value) else math.nan


def is_number(cell: str) -> bool:
    return not (math.isnan(number(cell, ".")) and math.isnan(number(cell, ",")))


def decimal_mark(cells: Iterable[str], separator: str) -> str:
    """The mark under which most cells are numbers. Where either would do, it must not matter."""
    votes, doubtful = {".": 0, ",": 0}, None
    for cell in cells:
        point, comma = number(cell, "."), number(cell, ",")
        if math.isnan(point) != math.isnan(comma):
            votes["," if math.isnan(point) else "."] += 1
        elif point != comma and not math.isnan(point) and ("," in cell or separator == ";"):
            doubtful = cell
    if doubtful and votes["."] == votes[","]:
        raise ValueError(
            f"{doubtful!r} may hold a decimal or a thousands mark; give --decimal . or ,"
        )
    return "," if votes[","] > votes["."] else "."


def looks_like_time(cell: str) -> bool:
    pattern = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d"
    pattern += r"|\d.*[a-z]{3}.*\d\d|[a-z]{3}.* \d{1,2},? \d{4}"
    return not is_number(cell) and bool(re.match(pattern, cell.strip(), re.I) and _formats(cell))


def _formats(cell: str) -> set[str]:
    if re.match(r"\d{4}-\d\d-\d\d", cell := cell.strip()):
        return {"ISO8601"}
    if re.fullmatch(r"\d{1,2}:\d\d:\d\d(\.\d+)?", cell):
        return {"%H:%M:%S.%f" if "." in cell else "%H:%M:%S"}
    orders = [False] if re.match(r"\d{4}", cell) else [False, True]
    with warnings.catch_warnings(action="ignore"):
        return {found for order in orders if (found := guess_datetime_format(cell, dayfirst=order))}


def time_format(cells: Sequence[str]) -> str:
    """The format in which most cells are times; "number" if they are plain seconds."""
    if sum(map(is_number, cells)) > len(cells) / 2:
        return "number"
    formats = sorted({found for cell in [*cells[:5], *cells[-5:]] for found in _formats(cell)})
    readings = {found: seconds(cells, found, ".") for found in formats}
    fits = {found: int(np.isfinite(times).sum()) for found, times in readings.items()}
    best = [found for found in formats if fits[found] == max(fits.values()) > len(cells) / 2]
    if not best:
        raise ValueError(
            f"{cells[0]!r} is not a time; give --time-format, such as '%d/%m/%Y %H:%M'"
        )
    if len(best) > 1:
        raise ValueError(
            f"{cells[0]!r} may be {best[0]!r} or {best[1]!r}; give one as --time-format"
        )
    return best[0]


def seconds(cells: Sequence[str], form: str, decimal: str) -> np.ndarray:
    """Each time in seconds, or NaN."""
    if form == "number":
        return np.array([number(cell, decimal) for cell in cells])
    times = pd.to_datetime([cell.strip() for cell in cells], format=form, utc=True, errors="coerce")
    return ((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1)).to_numpy()


def duration(text: str) -> float:
    """Seconds, from "90s", "15min", "2h" or "7d"."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return float(pd.Timedelta(text).total_seconds())
    except (ValueError, OverflowError):
        return math.nan

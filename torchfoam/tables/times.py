"""Times and durations as people log them, and which column is a table's clock."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .cells import is_number, numbers

DAY = 86_400.0
_DATED = re.compile(
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{1,2}:\d\d|\d.*[a-z]{3}.*\d\d|[a-z]{3}.* \d{1,2},? \d{4}",
    re.I,
)
_TIME_OF_DAY = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?", re.I)
_MONTH = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.I)
_NAME = re.compile(
    r"(unix|epoch|elapsed|up|run|date)?[_ ]?(time(stamp|r)?|ts?|date|when|epoch|elapsed|sec(ond)?s|"
    r"milli(second)?s|ms)([_ ]*[(\[]?(s|secs?|seconds|ms|us|ns|utc)[)\]]?)?",
    re.I,
)
_EPOCH = 6e8, 5e9  # seconds from 1970 that are dates of 1989 to 2128
_SERIAL = 30_000, 70_000  # a spreadsheet's days from 1900 that are dates of 1982 to 2091
_IN_ORDER = 0.9  # of the steps
_NUMBER = "number"


class Clock(NamedTuple):
    columns: list[int]  #: one, or a date and a time of day
    form: str  #: as for strptime; or "number", or "number/1000" for milliseconds

    @property
    def period(self) -> float:
        """A day, if it tells only the time of day."""
        return DAY if self.form.startswith(("%H", "%I")) and "%d" not in self.form else 0.0

    def seconds(self, table: Sequence[Sequence[str]], decimal: str) -> np.ndarray:
        """Of each row of a table of columns; NaN where it cannot be read."""
        return _seconds(_texts(table, self.columns), self.form, decimal)


def looks_like_time(cell: str) -> bool:
    cell = cell.strip()
    wordy = re.search("[a-z]{3}", cell, re.I) and not re.search(r"\d:\d\d", cell)
    return (
        bool(_DATED.match(cell)) and not is_number(cell) and not (wordy and not _MONTH.search(cell))
    )


def find_clock(
    names: Sequence[str],
    table: Sequence[Sequence[str]],
    values: np.ndarray,
    named: int | None,
    form: str | None,
) -> Clock | None:
    """The `named` column; or else the first of dates, or of numbers that run like a timer."""
    dated = [at for at, cells in enumerate(table) if _mostly(looks_like_time, cells)]
    timers = (at for at in range(len(table)) if _is_timer(names[at], values[:, at], not at))
    first = named if named is not None else dated[0] if dated else next(timers, None)
    if first is None:
        return None
    if np.isfinite(values[:, first]).mean() > 0.5 and not form:
        return Clock([first], f"{_NUMBER}/{_per_second(names[first], values[:, first])}")
    hours = [at for at in dated if _mostly(_TIME_OF_DAY.fullmatch, table[at])]
    days = [at for at in dated if not any(":" in cell for cell in table[at][:5])]
    both = [*days[:1], *hours[:1]]
    columns = both if first in both and not (form and " " not in form) else [first]
    return Clock(columns, form or time_format(_texts(table, columns)))


def _mostly(test: Callable[[str], object], cells: Sequence[str]) -> bool:
    return 2 * sum(bool(test(cell.strip())) for cell in cells[:5]) > len(cells[:5])


def _texts(table: Sequence[Sequence[str]], columns: list[int]) -> list[str]:
    cells = zip(*(table[at] for at in columns), strict=True)
    return [" ".join(map(str.strip, each)) for each in cells]


def _is_timer(name: str, values: np.ndarray, first: bool) -> bool:
    """It runs one way, and is named like a time, counts from 1970, or comes first and ticks."""
    filled, values = np.isfinite(values).mean() > 0.5, values[np.isfinite(values)]
    steps = np.diff(values)
    steps *= np.sign(np.sign(steps).sum())
    if not (filled and len(steps) >= 3 and (steps > 0).any() and (steps >= 0).mean() >= _IN_ORDER):
        return False
    tick = np.median(steps)
    ticks = tick > 0 and (abs(steps / tick - 1) < 0.2).mean() > _IN_ORDER
    fractional = (values != values.round()).any()
    return bool(
        _NAME.fullmatch(name) or (first and (_epoch_unit(values) or (ticks and fractional)))
    )


def _epoch_unit(values: np.ndarray) -> float:
    middle = np.nanmedian(values)
    return next((n for n in (1.0, 1e3, 1e6, 1e9) if _EPOCH[0] < middle / n < _EPOCH[1]), 0.0)


def _per_second(name: str, values: np.ndarray) -> float:
    if re.search("date|when", name, re.I) and _SERIAL[0] < np.nanmedian(values) < _SERIAL[1]:
        return 1 / DAY
    unit = re.search(r"(?:^|[\W_])(m|u|n)s\W?$|(m)illi", name.lower())
    return {"m": 1e3, "u": 1e6, "n": 1e9}[unit[1] or "m"] if unit else _epoch_unit(values) or 1.0


def _formats(cell: str) -> set[str]:
    from pandas.tseries.api import guess_datetime_format

    if re.match(r"\d{4}-\d\d-\d\d(?!.*[AP]M)", cell):
        return {"ISO8601"}
    if (found := _TIME_OF_DAY.search(cell)) and found.end() == len(cell):
        parts = ":%S" * bool(found[1]) + ".%f" * bool(found[2])
        hours = f"%I:%M{parts}{found[3][:-2]}%p" if found[3] else f"%H:%M{parts}"
        if not (day := cell[: found.start()].rstrip()):
            return {hours}
        if found[3]:
            return {f"{each} {hours}".replace("ISO8601", "%Y-%m-%d") for each in _formats(day)}
    orders = [False] if re.match(r"\d{4}", cell) else [False, True]
    with warnings.catch_warnings(action="ignore"):
        return {form for order in orders if (form := guess_datetime_format(cell, dayfirst=order))}


def time_format(cells: Sequence[str]) -> str:
    """The format in which most cells are times, and run on most evenly."""
    formats = sorted({found for cell in [*cells[:5], *cells[-5:]] for found in _formats(cell)})
    readings = {found: _seconds(cells, found, ".") for found in formats}
    fits = {found: int(np.isfinite(times).sum()) for found, times in readings.items()}
    best = [found for found in formats if fits[found] == max(fits.values()) > len(cells) / 2]
    if not best:
        raise ValueError(
            f"{cells[0]!r} is not a time; give --time-format, such as '%d/%m/%Y %H:%M'"
        )
    best.sort(key=lambda found: np.nanmax(readings[found]) - np.nanmin(readings[found]))
    if len(best) > 1 and not _is_even(*(readings[found] for found in best[:2])):
        raise ValueError(
            f"{cells[0]!r} may be {best[0]!r} or {best[1]!r}; give one as --time-format"
        )
    return best[0]


def _is_even(times: np.ndarray, other: np.ndarray) -> bool:
    """Whether these pass a midnight in their stride, where the other reading leaps by weeks."""
    return bool(np.nanmax(abs(np.diff(times))) < DAY < np.nanmax(abs(np.diff(other))) / 20)


def _seconds(cells: Sequence[str], form: str, decimal: str) -> np.ndarray:
    if form.startswith(_NUMBER):
        return numbers(cells, decimal) / float(form.partition("/")[2] or 1)
    import pandas as pd

    times = pd.to_datetime(list(cells), format=form, utc=True, errors="coerce")
    return np.array((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1), float)


def duration(text: str) -> float:
    """Seconds, from "90s", "15min", "2h" or "7d"."""
    import pandas as pd

    try:
        with warnings.catch_warnings(action="ignore"):
            return float(pd.Timedelta(text).total_seconds())
    except (ValueError, OverflowError):
        return math.nan


def spoken(seconds: float) -> str:
    """A duration in the largest unit of which it holds two."""
    units = {"days": DAY, "h": 3600, "min": 60}
    name = next((name for name, size in units.items() if seconds >= 2 * size), "s")
    return f"{seconds / units.get(name, 1):.4g} {name}"

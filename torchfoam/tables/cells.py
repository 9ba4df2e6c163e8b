"""Numbers, from the way that people write them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

MISSING = {"", "na", "n/a", "nan", "null", "none", "-", "--", "?", ".", "#n/a"}
_TRIED = 100  # cells
_DRESS = str.maketrans({"−": "-"} | dict.fromkeys("$€£¥₹%"))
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


def numbers(cells: Sequence[str], decimal: str) -> np.ndarray:
    """`number` of each cell. A column in which a fair sample holds none is taken to be text."""
    joined = "\n".join(cells)
    if "_" not in joined and not (decimal == "," and "." in joined):
        with suppress(ValueError):
            plain = joined.replace(",", ".").split("\n") if decimal == "," else cells
            values = np.array(plain, float).reshape(len(cells))
            return np.where(np.isfinite(values), values, math.nan)
    distinct = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)]
    tried = distinct[:: 1 + len(distinct) // _TRIED]
    read = {cell: number(cell, decimal) for cell in distinct} if any(map(is_number, tried)) else {}
    return np.array([read.get(cell, math.nan) for cell in cells])


def parsed(cells: Sequence[str], decimal: str) -> tuple[np.ndarray, int]:
    """`numbers`, and how many of the cells are not missing."""
    values = numbers(cells, decimal)
    gaps = sum(is_missing(cells[at]) for at in np.flatnonzero(np.isnan(values)).tolist())
    return values, len(cells) - gaps


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def caption(row: Iterable[str]) -> str:
    """What a person would know a row by: its longest cell that is no number."""
    return max((cell.strip() for cell in row if not is_number(cell)), key=len, default="")

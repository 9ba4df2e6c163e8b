"""Each column's decimal mark. Only cells such as `1,618` leave any doubt."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from .cells import is_number, number

_POINT, _COMMA, _EITHER_POINT, _EITHER_COMMA, _BARE, _ROUND = range(6)  # what is counted
_ENOUGH = 20  # cells that settle a column
_FEW = 3  # cells such as `1,618` that may be decimals which just happen to be that long
_MARKED, _SMALL = re.compile(r"\d[.,]\d"), re.compile(r"[^\w.,]*[1-9]\d{0,2}\W*")
_EITHER = re.compile(r"[^\w.,]*[1-9]\d{0,2}[.,]\d{3}[^\w.,]*")
_HUNDREDS = re.compile(r"00\D*$|[$€£¥₹]")


class Marks:
    def __init__(self, given: str | None, separator: str) -> None:
        self.given = given
        self._doubts_points = separator == ";"
        self._counts: dict[str, list[int]] = {}
        self._examples: dict[str, str] = {}

    def survey(self, name: str, cells: Sequence[str]) -> None:
        counts = self._counts.setdefault(name, [0] * 6)
        if self.given or max(counts[_POINT], counts[_COMMA]) >= _ENOUGH:
            return
        marked = (cell for cell in cells if _MARKED.search(cell) and not _EITHER.fullmatch(cell))
        for cell in islice(marked, 5 * _ENOUGH):
            point, comma = number(cell, "."), number(cell, ",")
            if np.isnan(point) != np.isnan(comma):
                counts[_COMMA if np.isnan(point) else _POINT] += 1
            if max(counts[_POINT], counts[_COMMA]) >= _ENOUGH:
                return
        for cell in islice(filter(_EITHER.fullmatch, cells), 5 * _ENOUGH):
            if is_number(cell):
                counts[_EITHER_COMMA if "," in cell else _EITHER_POINT] += 1
                counts[_ROUND] += bool(_HUNDREDS.search(cell))
                self._examples.setdefault(name, cell)
        counts[_BARE] += name in self._examples and any(map(_SMALL.fullmatch, cells))

    def of(self, names: Sequence[str]) -> list[str | None]:
        """The mark of each of these columns, or None where it cannot be told."""
        shown = {_shown(counts) for counts in self._counts.values()} - {None}
        others = shown.pop() if len(shown) == 1 else None
        return [self.given or self._mark(self._counts.get(name), others) for name in names]

    def _mark(self, counts: list[int] | None, others: str | None) -> str | None:
        if not counts or not (doubtful := counts[_EITHER_POINT] + counts[_EITHER_COMMA]):
            return (counts and _shown(counts)) or others or "."
        mark, opposite = ",." if counts[_EITHER_COMMA] else ".,"
        if _shown(counts) or others == mark:
            return _shown(counts) or mark
        if mark == "." and not (others or self._doubts_points):
            return mark
        # Thousands are marked beside smaller numbers with no mark, or are round sums of money.
        grouped = counts[_BARE] or (others and counts[_ROUND] == doubtful)
        return opposite if grouped and (others or doubtful >= _FEW) else None

    def likeliest(self) -> str:
        """Of the table as a whole."""
        counts = np.sum([[0] * 6, *self._counts.values()], 0)
        commas = counts[_COMMA] + counts[_EITHER_COMMA]
        return "," if commas > counts[_POINT] + counts[_EITHER_POINT] else "."

    def doubt(self, name: str) -> ValueError:
        return ValueError(
            f"{self._examples[name]!r} in column {name!r} may hold a decimal or a thousands mark; "
            "give --decimal . or ,"
        )

    def pack(self) -> dict[str, Any]:
        counts = {name: list(each) for name, each in self._counts.items()}
        return {"given": self.given, "counts": counts, "examples": dict(self._examples)}

    def load(self, packed: dict[str, Any]) -> None:
        self.given, self._counts, self._examples = (
            packed[key] for key in ("given", "counts", "examples")
        )


def _shown(counts: list[int]) -> str | None:
    if counts[_POINT] == counts[_COMMA]:
        return None
    return "." if counts[_POINT] > counts[_COMMA] else ","

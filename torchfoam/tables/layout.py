"""How a text table is laid out, judged from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .cells import MISSING, decimal_mark, is_number, looks_like_time

MAX_LINE = 1 << 20
_UNIT = re.compile(
    r"[(\[].*[)\]]|[^\W\d]{0,3}[/°%²³$€-].{0,5}|[kcmµn]?(m|g|s|l|V|A|W|Pa|Hz)|deg|units?|"
)
_SEPARATORS = ("\t", ";", ",", "|", " ")


class Layout(NamedTuple):
    separator: str  #: " " stands for any run of blanks
    decimal: str
    names: list[str]
    start: int  #: the lines before the first row
    titled: bool  #: whether the names came from a header


def split(line: str, separator: str) -> list[str]:
    """The cells of a line. A line that cannot be split is one cell."""
    line = re.sub(r"[ \t]+", " ", line.strip()) if separator == " " else line.rstrip("\r\n")
    if '"' not in line:
        return line.split(separator)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]


def is_remark(line: str) -> bool:
    """Whether a line is blank or a comment."""
    return not line.strip() or line.startswith("# ")


def sniff(lines: Sequence[str], decimal: str | None = None) -> Layout:
    """Raises `ValueError` if the lines hold no rows of numbers, or could be read in two ways."""
    if (head := "".join(lines[:5])).count("\0") > len(head) / 20:
        raise ValueError(
            "it is not UTF-8 text; save it as that, or give --encoding, such as utf-16"
        )
    if not any(line.strip() for line in lines):
        raise ValueError("it is empty")
    separator = max(_SEPARATORS, key=lambda each: _fit(lines, each))
    records = [[cell.strip() for cell in split(line, separator)] for line in lines]
    numbers = [
        0 if line.startswith("# ") else sum(map(is_number, r))
        for line, r in zip(lines, records, strict=True)
    ]
    shapes = Counter((len(r), count) for r, count in zip(records, numbers, strict=True) if count)
    if not shapes:
        raise ValueError("it holds no rows of numbers")
    width, usual = max(shapes, key=lambda shape: (shapes[shape], shape))
    typical = next(
        r for r, count in zip(records, numbers, strict=True) if (len(r), count) == (width, usual)
    )
    start = next(at for at, r in enumerate(records) if numbers[at] and _is_row(r, typical))
    body = [record for record in records[start + 1 :] if len(record) == width]
    start += _counts_columns(records[start], body)
    names, first = _header(records[:start], typical)
    if names is None and separator == "," and width == 2 and start and _decimal_commas(body):
        separator, width, (names, first) = ";", 1, _header(records[:start], ["0"])
    cells = (cell for line in lines[start : start + 200] for cell in split(line, separator)[:100])
    decimal = decimal or decimal_mark(cells, separator)
    return Layout(separator, decimal, names or [f"x{n}" for n in range(width)], first, bool(names))


def _fit(lines: Sequence[str], separator: str) -> tuple[bool, int, bool]:
    """How well a separator cuts the lines into equal rows with numbers in them."""
    records = [split(line, separator) for line in lines[-30:] if not is_remark(line)]
    widths = Counter(len(record) for record in records if any(map(is_number, record[:200])))
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    # Blanks and commas also occur inside cells, so they must leave little that is not a number.
    cells = [cell for record in records if len(record) == width for cell in record[:200]]
    torn = sum(any(other in cell for other in _SEPARATORS[:2]) for cell in cells) > count / 2
    return (
        width > 1 and count > len(records) / 3 and not torn,
        count * 4 // (len(records) + 1),
        width == 1,
    )


def _is_row(record: list[str], typical: list[str]) -> bool:
    """Whether a line has numbers, or gaps, where rows have numbers."""
    cells = [cell for cell, model in zip(record, typical, strict=False) if is_number(model)]
    if len(record) < len(typical) - (not typical[-1]) or not any(map(is_number, cells)):
        return False
    times = [cell for cell, model in zip(record, typical, strict=False) if looks_like_time(model)]
    if not all(cell.lower() in MISSING or looks_like_time(cell) for cell in times):
        return False
    return sum(is_number(cell) or cell.lower() in MISSING for cell in cells) >= len(cells) / 2


def _counts_columns(first: list[str], body: list[list[str]]) -> bool:
    """Whether the first row is really a header of column numbers, as pandas writes one."""
    cells = first[1:] if not first[0] else first
    if not all(cell.isdecimal() for cell in cells) or not body or int(cells[0]) > 1:
        return False
    in_order = [int(cell) - int(cells[0]) for cell in cells] == list(range(len(cells)))
    return in_order and all(not re.fullmatch(r"-?\d+", record[-1]) for record in body[:20])


def _header(records: list[list[str]], typical: list[str]) -> tuple[list[str] | None, int]:
    """The names among the lines above the first good row, and the line at which rows begin.

    Titles come before the names, and read as prose or fill fewer cells. Units come after them.
    Anything else after them is a faulty row.
    """
    width, best, most, start = len(typical), None, sum(map(bool, typical)) / 2, len(records)
    for at, record in enumerate(records):
        if record[0] == "#" and len(record) > width:
            record = record[1:]
        record = [record[0].removeprefix("# "), *record[1:]]
        if len(record) == width - 1 and not typical[-1]:
            record = [*record, ""]
        elif len(record) == width - 1 > 1:  # R leaves out the name of the index
            record = ["", *record]
        count = sum(map(bool, record))
        units = all(_UNIT.fullmatch(cell) and cell.lower() != "n/a" for cell in record)
        if best and units:
            start += start == at
        elif len(record) >= width and not any(record[width:]) and count >= most:
            prose = best and any(cell.count(" ") > 1 or cell.endswith(":") for cell in best)
            gap = not any(records[at - 1]) or (width == 1 and best and " " in best[0])
            if not best or (
                (count > most or prose or gap) and record[0].lower() not in MISSING - {""}
            ):
                best, most, start = record[:width], count, at + 1
    return best, start


def _decimal_commas(body: list[list[str]]) -> bool:
    return all(re.fullmatch(r"-?[\d.]+", whole) and part.isdecimal() for whole, part in body)

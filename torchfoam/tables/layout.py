"""How a text table is laid out, judged from its first lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from .cells import MISSING, is_number
from .lines import MAX_LINE
from .times import looks_like_time

JSON = "json"  #: in place of a separator, for JSON Lines
SNIFFED = 300  #: lines
_WIDEST = 40  # cells of a line that are looked at
_YEARS = range(1800, 2101)
_UNIT = re.compile(
    r"[(\[].*[)\]]|[^\W\d]{0,3}[/°%²³$€-].{0,5}|[kcmµn]?(m|g|s|l|V|A|W|Pa|Hz)|deg|units?|"
)
_SEPARATORS = ("\t", ";", ",", "|", " ")


class Layout(NamedTuple):
    separator: str  #: " " stands for any run of blanks
    names: list[str]
    start: int  #: the lines before the first row
    titled: bool  #: whether the names came from a header


def split(line: str, separator: str) -> list[str]:
    """The cells of a line. A line that cannot be split is one cell."""
    line = re.sub(r"[ \t]+", " ", line.strip()) if separator == " " else line.rstrip("\r\n")
    if '"' not in line:
        return line.split(separator)
    if line.count('"') % 2:  # a stray quote
        line = re.sub(rf'(^|(?<=[{separator}])) *"(?![^"]*"([{separator}]|$))', "", line)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]


def fields(line: str) -> dict[str, str] | None:
    """The cells of a line of JSON, by name; or None if it is none."""
    try:
        return dict(_flattened(json.loads(line, parse_float=str, parse_int=str), ""))
    except (ValueError, RecursionError):
        return None


def _flattened(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _flattened(each, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for at, each in enumerate(value):
            yield from _flattened(each, f"{name}[{at}]" if name else f"x{at}")
    else:
        yield name or "x0", "" if value is None else str(value)


def is_remark(line: str) -> bool:
    """Whether a line is blank or a comment."""
    return not line.strip() or line.startswith("# ")


def sniff(lines: Sequence[str], decimal: str | None = None) -> Layout:
    """Raises `ValueError` if the lines hold no rows of numbers, or could be read in two ways."""
    if (head := "".join(lines[:5])).count("\0") > len(head) / 20:
        raise ValueError("it is not text; give a workbook its usual suffix, or give --encoding")
    if not any(line.strip() for line in lines):
        raise ValueError("it is empty")
    if max(map(len, lines)) > MAX_LINE:
        raise ValueError(f"it has a line of over {MAX_LINE:,} characters")
    if 2 * sum(line.lstrip()[:1] in ("{", "[") for line in lines) >= sum(map(bool, lines)):
        found = [each for each in map(fields, lines) if each]
        if found:
            return Layout(JSON, list({key: 0 for each in found for key in each}), 0, True)
        if lines[0].lstrip().startswith("{"):
            raise ValueError("it is JSON, but neither an array of rows nor one row a line")
    separator = max(_SEPARATORS, key=lambda each: _fit(lines, each))
    records = [[cell.strip() for cell in split(line, separator)] for line in lines]
    numbers = [
        0 if line.startswith("# ") else sum(map(is_number, r[:_WIDEST]))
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
    names, first = _header(records[:start], typical)
    if names is None and _names_are_numbers(records[start], body):
        names, first = records[start], start + 1
    if names is None and separator == "," and width <= 2:
        rows = [record for record in records[start:] if any(record)]
        if _is_one_column(rows, decimal, titled=start > 0):
            separator, width, (names, first) = ";", 1, _header(records[:start], ["0"])
    names = [name.strip() for name in names] if names else None
    return Layout(separator, names or [f"x{n}" for n in range(width)], first, bool(names))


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
    cells = [
        cell for cell, model in zip(record, typical[:_WIDEST], strict=False) if is_number(model)
    ]
    if len(record) < len(typical) - (not typical[-1]) or not any(map(is_number, cells)):
        return False
    times = [cell for cell, model in zip(record, typical, strict=False) if looks_like_time(model)]
    if not all(cell.lower() in MISSING or looks_like_time(cell) for cell in times):
        return False
    return sum(is_number(cell) or cell.lower() in MISSING for cell in cells) >= len(cells) / 2


def _names_are_numbers(first: list[str], body: list[list[str]]) -> bool:
    """Whether the first row is a header of years, column numbers or the like, unlike the rest."""
    places = [at for at, cell in enumerate(first) if is_number(cell)]
    if not body or not all(first[at].isdecimal() for at in places):
        return False

    def in_step(record: list[str]) -> bool:
        if not all(record[at].isdecimal() for at in places):
            return False
        steps = {int(record[b]) - int(record[a]) for a, b in pairwise(places)}
        return 0 not in steps and len(steps) <= 1

    years = all(int(first[at]) in _YEARS for at in places)
    whole = any(record[at].lstrip("-").isdecimal() for record in body[:20] for at in places[-1:])
    if years and not any(
        r[at].isdecimal() and int(r[at]) in _YEARS for r in body[:3] for at in places
    ):
        return True
    numbered = int(first[places[0]]) <= 1 or len(places) > 2
    return in_step(first) and numbered and not whole and not any(map(in_step, body[:20]))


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
            gap = not any(records[at - 1]) or (width == 1 and best and " " in best[0])
            if not best or (
                (count > most or _is_title(best, record) or gap)
                and record[0].lower() not in MISSING - {""}
            ):
                best, most, start = record[:width], count, at + 1
    return best, start


def _is_title(record: list[str], below: list[str]) -> bool:
    """Whether a line reads as prose; or has a few numbers, as a logger's make does, over names."""
    words = {cell for cell in below if cell.lower() not in MISSING and not is_number(cell)}
    serials = 0 < sum(map(is_number, record)) < len(record) / 2 and len(words) == len(below)
    return serials or any(cell.count(" ") > 1 or cell.endswith(":") for cell in record)


def _is_one_column(rows: list[list[str]], decimal: str | None, titled: bool) -> bool:
    """Whether what looks like two columns of whole numbers is one, with commas in its numbers."""
    parts = [row[1] for row in rows if len(row) == 2]
    whole = all(re.fullmatch(r"-?[\d.]+", row[0]) for row in rows)
    if not (parts and whole and all(map(str.isdecimal, parts))):
        return False
    padded = any(len(part) > 1 and part[0] == "0" for part in parts)
    triples = len(parts) > 5 and all(len(part) == 3 for part in parts)
    short = all(len(row[0].lstrip("-")) <= 3 for row in rows)
    return titled or padded or decimal == "," or (triples and short and not decimal)

"""A whole table. Every line of it is used, or reported."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import cells, columns
from .frames import typed_columns
from .layout import SNIFFED, split
from .lines import Lines, of_file
from .reader import Reader
from .times import looks_like_time

MOST_CELLS = 2**30
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum:?|mean:?|average:?", re.I)
_CLOSING = 5  # rows, among which a summary may stand
_AT_ONCE = 1 << 19  # cells
_LISTED = 10  # skipped rows
_SAMPLED = 20  # rows


class Table(NamedTuple):
    values: np.ndarray  #: the usable rows of the chosen columns
    names: list[str]
    usable: np.ndarray  #: for each row of the file
    remarks: list[str]  #: on every column and row that was left out
    caption: Callable[[int], str]  #: `cells.caption` of a row of the file


class _Read(NamedTuple):
    reader: Reader
    values: np.ndarray  #: of every column, for each row
    filled: np.ndarray
    lines: Lines | None  #: of the rows
    caption: Callable[[int], str]


def read_table(path: Path, wanted: str | None, decimal: str | None, encoding: str | None) -> Table:
    remarks: list[str] = []
    try:
        typed = typed_columns(path)
        read = _of_text(path, decimal, encoding, remarks) if typed is None else _of(typed, decimal)
        return _chosen(read, wanted, remarks)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _of(typed: dict[str, np.ndarray], decimal: str | None) -> _Read:
    size = max(map(len, typed.values()), default=0)
    if not size or size * len(typed) > MOST_CELLS:
        raise ValueError(f"it has over {MOST_CELLS:,} cells" if size else "it holds no rows")
    reader = Reader("\t", list(typed), decimal)
    texts: list[list[str]] = [
        [] if each.dtype.kind in "fiu" else each.astype(str).tolist() for each in typed.values()
    ]
    reader.survey(texts)
    values, filled = np.empty((size, len(typed)), order="F"), np.empty(len(typed))
    for at, column in enumerate(typed.values()):
        if texts[at]:
            values[:, at], filled[at] = cells.parsed(
                texts[at], reader.marks.of([reader.names[at]])[0] or "."
            )
        else:
            values[:, at] = np.where(np.isfinite(column), column, math.nan)
            filled[at] = np.isfinite(column).sum()
    return _Read(
        reader, values, filled, None, lambda row: cells.caption(each[row] for each in texts if each)
    )


def _of_text(path: Path, decimal: str | None, encoding: str | None, remarks: list[str]) -> _Read:
    parts, size = [], 0
    for part in of_file(path, encoding, remarks):
        parts.append(part)
        if (size := size + sum(map(len, part.text)) + len(part.text)) > 4 * MOST_CELLS:
            raise ValueError(f"it has over {4 * MOST_CELLS:,} characters")
    lines = Lines.joined(parts)
    reader = Reader.of(lines.text[:SNIFFED], decimal)
    above = sum(bool(line.strip(f" {reader.separator}")) for line in reader.preamble)
    if above > reader.titled:
        count = above - reader.titled
        remarks.append(f"passed over {count} line(s) of titles, units or notes above the rows")
    kept = [at for at in range(reader.start, len(lines.text)) if lines.text[at].strip(" ")]
    lines = Lines([lines.text[at] for at in kept], lines.number[kept])
    step = max(_AT_ONCE // len(reader.names), 1)
    starts = range(0, len(kept), step)
    # A late cell may settle the decimal mark of early ones, where commas can lie within cells.
    if len(starts) > 1 and (reader.separator != "," or any('"' in line for line in lines.text)):
        for start in starts:
            reader.survey(reader.cells(lines.text[start : start + step]).columns)
    values = np.full((len(kept), len(reader.names)), math.nan, order="F")
    filled = np.zeros(len(reader.names))
    for start in starts:
        table = reader.cells(lines.text[start : start + step])
        reader.survey(table.columns)
        values[start + table.line], more = reader.numbers(table.columns)
        filled += more
    for row in range(max(1, len(kept) - _CLOSING), len(kept)):
        if _is_summary(lines.text[row], reader):
            values[row] = math.nan
    return _Read(reader, values, filled, lines, lambda row: reader.caption(lines.text[row]))


def _is_summary(line: str, reader: Reader) -> bool:
    return any(_SUMMARY.fullmatch(cell.strip()) for cell in split(line, reader.separator[0])[:3])


def _is_a_log(read: _Read) -> bool:
    """Whether the rows are known by their times, and come in that order."""
    rows = np.linspace(0, len(read.values) - 1, _SAMPLED).round().astype(int).tolist()
    stamps = [read.caption(row) for row in rows]
    return all(map(looks_like_time, stamps)) and stamps == sorted(stamps) and stamps[0] < stamps[-1]


def _chosen(read: _Read, wanted: str | None, remarks: list[str]) -> Table:
    reader = read.reader
    if not len(read.values):
        raise ValueError("it holds no rows")
    used, left_out = columns.choose(
        reader.names, read.values, read.filled, wanted, a_log=_is_a_log(read)
    )
    reader.decimals(used)
    names, values = [reader.names[at] for at in used], read.values[:, used]
    usable = np.asarray(np.isfinite(values).all(1))
    if not usable.any():
        raise ValueError(
            f"no row has a number in each of {columns.listed(names)}; "
            "fill the gaps, or choose with --columns"
        )
    skipped = np.flatnonzero(~usable)
    for row in skipped[:_LISTED].tolist():
        line = f"line {read.lines.number[row]}; " if read.lines else ""
        why = _why(read, row, used[np.isfinite(values[row]).argmin()])
        left_out.append(f"skipped row {row} ({line}rows count from 0): {why}")
    if len(skipped) > _LISTED:
        left_out.append(f"skipped {len(skipped) - _LISTED:,} more rows")
    values = np.ascontiguousarray(values[usable])
    return Table(values, names, usable, remarks + left_out, read.caption)


def _why(read: _Read, row: int, column: int) -> str:
    if not read.lines:
        return f"{read.reader.names[column]!r} is no number"
    line = read.lines.text[row]
    if _is_summary(line, read.reader):
        return "it is a summary"
    table = read.reader.cells([line])
    if not len(table.line):
        return "it is blank, a comment or a header"
    return table.faults.get(0) or read.reader.unreadable(column, table.columns[column][0])

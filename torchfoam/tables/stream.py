"""Rows from lines of text as they arrive."""

import codecs
import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import cells, columns
from .layout import MAX_LINE, is_remark, sniff, split


def arriving(
    descriptor: int, encoding: str, read: Callable[[int, int], bytes] = os.read
) -> Iterator[list[str]]:
    """Whatever whole lines have come, without waiting for more. Overlong lines are cut short."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True)
    rest = ""
    while data := read(descriptor, 1 << 18):
        *lines, rest = (rest + decoder.decode(data)).split("\n")
        rest = rest if len(rest) < MAX_LINE else "(an overlong line)"
        if lines:
            yield lines
    if rest := (rest + decoder.decode(b"", True)).removesuffix("\n"):
        yield [rest]


class Rows(NamedTuple):
    line: np.ndarray  #: the index of each row among the lines given
    text: list[str]
    values: np.ndarray
    time: np.ndarray | None  #: in seconds
    faults: dict[int, str]  #: by row; these rows hold NaN


class Reader(NamedTuple):
    """What a stream's lines mean."""

    separator: str
    decimal: str
    names: list[str]
    used: list[int]
    clock: int | None  #: the time column
    time_format: str
    preamble: list[str]  #: titles and headers, which are passed over wherever they recur

    @classmethod
    def of(
        cls,
        lines: Sequence[str],
        wanted: str | None,
        decimal: str | None,
        time: str | bool,
        time_format: str | None,
    ) -> tuple["Reader", list[str]]:
        """A reader for lines like these, and its remarks.

        `time` is the name of the time column, or whether to look for one.
        """
        layout = sniff(lines, decimal)
        names, records = (
            layout.names,
            (split(line, layout.separator) for line in lines[layout.start :]),
        )
        table = list(zip(*(r[: len(names)] for r in records if len(r) >= len(names)), strict=True))
        if not table:
            raise ValueError("it holds no rows of numbers")
        clock = columns.named(time, names) if isinstance(time, str) else None
        if time is True:
            dated = (
                sum(map(cells.looks_like_time, column[:5])) > len(column[:5]) / 2
                for column in table
            )
            clock = next((index for index, found in enumerate(dated) if found), None)
        values = np.array(
            [[cells.number(cell, layout.decimal) for cell in column] for column in table]
        ).T
        filled = np.array(
            [sum(c.strip().lower() not in cells.MISSING for c in column) for column in table]
        )
        if clock is not None:
            values[:, clock] = math.nan
            time_format = time_format or cells.time_format(table[clock])
        used, remarks = columns.choose(names, values, filled, wanted, keep_constant=True)
        if clock is not None:
            remarks = [each for each in remarks if repr(names[clock]) not in each]
        preamble = [line for line in lines[: layout.start] if line.strip()]
        return cls(
            layout.separator, layout.decimal, names, used, clock, time_format or "", preamble
        ), remarks

    def pack(self) -> tuple[Any, ...]:
        return (
            self.separator,
            self.decimal,
            self.names,
            self.used,
            self.clock,
            self.time_format,
            self.preamble,
        )

    @classmethod
    def unpack(cls, packed: Sequence[Any]) -> "Reader":
        separator, decimal, names, used, clock, time_format, preamble = packed
        return cls(separator, decimal, names, used, clock, time_format, preamble)

    def read(self, lines: Sequence[str]) -> Rows:
        skip, width, blank = set(self.preamble), len(self.names), f" \t{self.separator}\ufeff"
        index = [
            at
            for at, line in enumerate(lines)
            if line.strip(blank) and not is_remark(line) and line not in skip
        ]
        records, faults = [split(lines[at], self.separator) for at in index], {}
        for row, record in enumerate(records):
            if len(record) != width:
                if any(cell.strip() for cell in record[width:]) or len(record) < width - (
                    not self.names[-1]
                ):
                    faults[row] = f"it has {len(record)} of {width} cells"
                records[row] = (record + [""] * width)[:width]
        number, decimal = cells.number, self.decimal
        columns = [[number(record[at], decimal) for record in records] for at in self.used]
        if self.clock is not None:
            columns.append(
                cells.seconds([r[self.clock] for r in records], self.time_format, decimal).tolist()
            )
        table = np.array(columns).T.copy()
        for row, column in np.argwhere(np.isnan(table)).tolist():
            at = [*self.used, self.clock][column] or 0
            faults.setdefault(row, f"{self.names[at]!r} reads {records[row][at][:40]!r}")
        table[list(faults)] = math.nan
        time = None if self.clock is None else table[:, -1]
        return Rows(
            np.array(index, int),
            [lines[at] for at in index],
            table[:, : len(self.used)],
            time,
            faults,
        )

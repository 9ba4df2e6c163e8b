"""Rows of numbers from lines of text: the one reader behind `cluster` and `watch`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from . import cells, columns
from .layout import JSON, SNIFFED, fields, is_remark, sniff, split
from .lines import MAX_LINE
from .marks import Marks
from .times import Clock, find_clock, looks_like_time

_DIGITS = frozenset("0123456789-")  # with which a line is surely no comment, nor blank
_MOST_SPARE = 128  # columns


class Cells(NamedTuple):
    line: np.ndarray  #: the index of each row among the lines given
    columns: Sequence[Sequence[str]]
    faults: dict[int, str]  #: by row; the cells of these rows are blank


class Rows(NamedTuple):
    line: np.ndarray
    values: np.ndarray
    time: np.ndarray | None  #: in seconds
    faults: dict[int, str]  #: by row; these rows hold NaN
    legible: np.ndarray  #: the values, with NaN only for the cells that cannot be read
    spare: np.ndarray  #: the same for the reader's `spare` columns

    @property
    def good(self) -> np.ndarray:
        """Which rows have all their values."""
        return np.isfinite(self.values[:, 0])

    @property
    def telling(self) -> np.ndarray:
        """Which rows have their time; or, with no clock, at least one value."""
        if self.time is not None:
            return np.isfinite(self.time)
        return np.isfinite(self.legible).any(1) | np.isfinite(self.spare).any(1)


class Reader:
    """What a table's lines mean. Columns go by name, so a later header may reorder them."""

    def __init__(self, separator: str, names: list[str], decimal: str | None) -> None:
        self.separator = separator
        self.names = names
        self.marks = Marks("." if separator == JSON else decimal, separator)
        self.preamble: list[str] = []  #: titles and units; passed over wherever they recur
        self.start = 0  #: how many lines came before the first row
        self.titled = False
        self.used = list(range(len(names)))
        self.spare: list[int] = []  #: columns that were too empty to use, but may yet fill
        self.grows = False  #: whether columns that come later join those
        self.clock: Clock | None = None
        self._order = list(range(len(names)))  # where each column now lies; −1 if it is gone
        self._width = self._first_width = len(names)
        self._distinct = len(set(names)) == len(names)

    @classmethod
    def of(cls, lines: Sequence[str], decimal: str | None) -> Self:
        """For lines that begin as these do."""
        layout = sniff(lines[:SNIFFED], decimal)
        reader = cls(layout.separator, layout.names, decimal)
        reader.preamble = [line for line in lines[: layout.start] if line.strip()]
        reader.start, reader.titled = layout.start, layout.titled
        return reader

    def choose(
        self, lines: Sequence[str], wanted: str | None, time: str | bool, time_format: str | None
    ) -> list[str]:
        """Settle a stream's columns by these lines, and remark on those left out.

        `time` is the name of the time column, or whether to look for one.
        """
        table = self.cells(lines[self.start :])
        good = [row for row in range(len(table.line)) if row not in table.faults]
        texts = [[column[row] for row in good] for column in table.columns]
        if not good:
            raise ValueError("it holds no rows of numbers")
        self.survey(texts)
        values, filled = self.numbers(texts)
        named = columns.named(time, self.names) if isinstance(time, str) else None
        clock = find_clock(self.names, texts, values, named, time_format) if time else None
        others = [at for at in range(len(self.names)) if not (clock and at in clock.columns)]
        if wanted is not None or not np.isfinite(values[:, others]).any():
            others = list(range(len(self.names)))
        names = [self.names[at] for at in others]
        used, remarks = columns.choose(names, values[:, others], filled[others], wanted, True)
        self.used = [others[at] for at in used]
        if len(used) == 1:
            remarks += [
                f"if {self.names[at]!r} tells sensors apart, give each a column: they are now mixed"
                for at in others
                if not np.isfinite(values[:, at]).any() and columns.takes_turns(texts[at])
            ]
        if wanted is None and self.titled:
            spare = columns.may_fill(names, values[:, others], filled[others])
            self.spare = [others[at] for at in spare if at not in used]
            self.grows = True
        self.clock = None if clock and named is None and clock.columns[0] in self.used else clock
        return remarks

    def cells(self, lines: Sequence[str]) -> Cells:
        """Blank lines, comments and headers are no rows."""
        index: list[int] = []
        records, faults, blank = [], {}, [""] * len(self.names)
        separator, known, in_order = self.separator, set(self.names), self._in_order()
        for at, line in enumerate(lines):
            record = line.split(separator)
            quick = in_order and len(record) == len(blank) and line[:1] in _DIGITS
            if not quick or '"' in line or record[0] in known or line in self.preamble:
                record, fault = self._record(line)
                in_order = in_order if record else self._in_order()
                if fault:
                    faults[len(index)], record = fault, blank
                elif not record:
                    continue
            index.append(at)
            records.append(record)
        if added := [""] * (len(self.names) - len(blank)):
            records = [(record + added)[: len(self.names)] for record in records]
        texts = list(zip(*records, strict=True)) or [()] * len(self.names)
        return Cells(np.array(index, int), texts, faults)

    def _in_order(self) -> bool:
        return self.separator not in (JSON, " ") and self._order == list(range(self._width))

    def _record(self, line: str) -> tuple[list[str], str]:
        """The cells in the order of `names`, or a fault; or neither, if it is no row."""
        if len(line) > MAX_LINE:
            return [], f"it has over {MAX_LINE:,} characters"
        if self.separator == JSON:
            found = fields(line)
            if found is None:
                return [], "it is not JSON" * bool(line.strip())
            self._add([new for new in found.keys() - self.names if cells.is_number(found[new])])
            return [found.get(name, "") for name in self.names], ""
        record = split(line, self.separator)
        if line in self.preamble:
            if not set(self.names).isdisjoint(filter(None, map(str.strip, record))):
                self._lay_out(self._first_width)
            return [], ""
        if not any(map(str.strip, record)) or is_remark(line) or self._take_header(record):
            return [], ""
        if any(map(str.strip, record[self._width :])) or len(record) < self._width - (
            not self.names[-1]
        ):
            return [], f"it has {len(record)} of {self._width} cells"
        record += [""] * (self._width + 1 - len(record))
        return [record[at] if at >= 0 else "" for at in self._order], ""

    def _add(self, names: Iterable[str]) -> None:
        """A column that first comes later is a spare one."""
        for name in sorted(names) if self.grows else ():
            if len(self.spare) < _MOST_SPARE and columns.may_be_a_sensor(name):
                self.spare = [*self.spare, len(self.names)]
                self.names = [*self.names, name]

    def _lay_out(self, width: int) -> None:
        """The first so many columns lie in their own order, and the others are gone."""
        self._order, self._width = [*range(width), *[-1] * (len(self.names) - width)], width

    def _take_header(self, record: list[str]) -> bool:
        """If this is a header, find the columns by it from now on."""
        names = [cell.strip() for cell in record]
        if not (self.titled and any(name and name in self.names for name in names[:2])):
            return False
        if names[: len(self.names)] == self.names and not any(names[len(self.names) :]):
            self._lay_out(len(self.names))
            return True
        if any(cells.is_number(name) and name not in self.names for name in names):
            return False
        if missing := self._missing(names):
            if len(names) < len(self.names) - len(missing) or len(names) < 2:
                return False
            raise _absent(missing)
        self._add(set(names) - set(self.names))
        self._order = [names.index(name) if name in names else -1 for name in self.names]
        self._width = len(names)
        return True

    def _missing(self, names: list[str]) -> list[str]:
        needed = [*self.used, *(self.clock.columns if self.clock else [])]
        return [self.names[at] for at in needed if names.count(self.names[at]) != 1]

    def require_same_table(self, head: Sequence[str]) -> None:
        """Refuse an input that begins with these lines, if it has the header of another table."""
        if not self.titled or any(line in self.preamble for line in head):
            return
        try:
            other = sniff(head, self.marks.given)
        except ValueError:
            return
        words = set(filter(None, other.names))  # a faulty first row may have passed for a header
        values = cells.is_number, cells.is_missing, looks_like_time
        if not other.titled or len(words) < 2 or any(is_(w) for is_ in values for w in words):
            return
        if other.separator != self.separator:
            raise ValueError("its cells are not separated as they were when the state was made")
        missing = [name for name in self._missing(other.names) if name not in other.names]
        # A line of JSON may leave out a sensor that is down.
        if len(missing) >= (len(self.used) + bool(self.clock) if self.separator == JSON else 1):
            raise _absent(missing)

    def survey(self, texts: Sequence[Sequence[str]]) -> None:
        """Look at every column for signs of its decimal mark."""
        for at, column in enumerate(texts):
            self.marks.survey(self._key(at), column)

    def _key(self, column: int) -> str:
        name = self.names[column]
        return name if self._distinct else f"{name} ({column})"

    def decimals(self, which: Sequence[int]) -> list[str]:
        """The marks of these columns; or a `ValueError` that asks."""
        keys = [self._key(at) for at in which]
        found = self.marks.of(keys)
        if None in found:
            raise self.marks.doubt(keys[found.index(None)])
        return [mark or "." for mark in found]

    def numbers(self, texts: Sequence[Sequence[str]]) -> tuple[np.ndarray, np.ndarray]:
        """`cells.parsed` of every column. One whose mark is in doubt is read with a point."""
        marks = self.marks.of([self._key(at) for at in range(len(texts))])
        read = [cells.parsed(each, mark or ".") for each, mark in zip(texts, marks, strict=True)]
        values, filled = zip(*read, strict=True)
        return np.array(values).T, np.array(filled)

    def read(self, lines: Sequence[str]) -> Rows:
        """The chosen columns and the clock."""
        line, texts, faults = self.cells(lines)
        self.survey(texts)
        read = [
            cells.numbers(texts[at], mark)
            for at, mark in zip(self.used, self.decimals(self.used), strict=True)
        ]
        which = list(self.used)
        if self.clock:
            which.append(self.clock.columns[-1])
            read.append(self.clock.seconds(texts, self.marks.of([self._key(which[-1])])[0] or "."))
        table = np.array(read).T.copy()
        for row, column in np.argwhere(np.isnan(table)).tolist():
            faults.setdefault(row, self.unreadable(which[column], texts[which[column]][row]))
        legible = table[:, : len(self.used)]
        values = legible.copy()
        values[list(faults)] = math.nan
        spare = np.full((len(line), len(self.spare)), math.nan)
        for column, at in enumerate(self.spare):
            if mark := self.marks.of([self._key(at)])[0]:
                spare[:, column] = cells.numbers(texts[at], mark)
        return Rows(line, values, table[:, -1] if self.clock else None, faults, legible, spare)

    def caption(self, line: str) -> str:
        """`cells.caption` of a row."""
        return cells.caption(cell for column in self.cells([line]).columns for cell in column)

    def unreadable(self, column: int, cell: str) -> str:
        why = "is missing" if cells.is_missing(cell) else f"reads {cell.strip()[:40]!r}"
        return f"{self.names[column]!r} {why}"

    def pack(self) -> dict[str, Any]:
        return {
            "separator": self.separator,
            "names": self.names,
            "marks": self.marks.pack(),
            "preamble": self.preamble,
            "titled": self.titled,
            "used": self.used,
            "spare": self.spare,
            "grows": self.grows,
            "clock": self.clock and tuple(self.clock),
            "order": list(self._order),
            "width": self._width,
            "first_width": self._first_width,
        }

    @classmethod
    def unpack(cls, packed: Any) -> Self:
        if not isinstance(packed, dict):  # format 1
            separator, decimal, names, used, clock, form, preamble = packed
            reader = cls(separator, names, decimal)
            reader.used, reader.preamble, reader.titled = used, preamble, bool(preamble)
            reader.clock = None if clock is None else Clock([clock], form)
            return reader
        reader = cls(packed["separator"], packed["names"], None)
        reader.marks.load(packed["marks"])
        reader.preamble, reader.titled, reader.used = (
            packed[key] for key in ("preamble", "titled", "used")
        )
        reader.spare, reader.grows = packed["spare"], packed["grows"]
        reader.clock = packed["clock"] and Clock(*packed["clock"])
        reader._order, reader._width = packed["order"], packed["width"]
        reader._first_width = packed["first_width"]
        return reader


def _absent(names: list[str]) -> ValueError:
    return ValueError(f"its header has no column {names[0]!r}, which is being watched")

"""Files and pipes as numbered lines of text."""

import codecs
import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .frames import as_text, typed_columns

MAX_LINE = 1 << 20  #: characters
CHUNK = 1 << 18  #: bytes that are read at once
_JUDGED = 1 << 24  # bytes of a file by which its encoding is told
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_RECORDINGS = (b"RIFF", b"fLaC", b"OggS", b"ID3\3", b"ID3\4")
_LONGEST_CELL = 200  # lines
_QUOTED = re.compile(r'"[^"]*"')
_OPENS = re.compile(r'(^|[,;\t|]) *"')


class Lines(NamedTuple):
    text: list[str]  #: one may hold line breaks within a quoted cell
    number: np.ndarray  #: counted from 1
    cut: bool = False  #: whether the last has no line break, and so may be half written

    @classmethod
    def of(cls, text: list[str], first: int = 1, cut: bool = False) -> "Lines":
        return cls(text, np.arange(first, first + len(text)), cut)

    @classmethod
    def joined(cls, parts: list["Lines"]) -> "Lines":
        text = list(chain.from_iterable(part.text for part in parts))
        numbers = np.concatenate([np.zeros(0, int), *(part.number for part in parts)])
        return cls(text, numbers, any(part.cut for part in parts))

    def part(self, start: int, stop: int | None = None) -> "Lines":
        to_the_end = stop is None or stop >= len(self.text)
        text = self.text[start:stop]
        return Lines(text, self.number[start:stop], self.cut and to_the_end and bool(text))


def of_file(path: Path, encoding: str | None, remarks: list[str]) -> Iterator[Lines]:
    """Of text, which may be compressed; or of any other table, as if it were text."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    if (typed := typed_columns(path)) is not None:
        yield from _decoded(as_text(typed), "utf-8")
        return
    if path.suffix.lower() in _WORKBOOKS:
        yield from _decoded([_sheet(path, remarks)], "utf-8")
        return
    with path.open("rb") as raw:
        try:
            file = compr[infer_compression(path.name)](raw, mode="rb")
            head = file.read(_JUDGED)
            chunks = (head[at : at + CHUNK] for at in range(0, len(head), CHUNK))
            rest = chain(chunks, iter(partial(file.read, CHUNK), b""))
            lines = _decoded(rest, encoding or _encoding_of(head))
            yield from _records(lines) if ".json" in path.name.lower() else lines
        except (ValueError, MemoryError):
            raise
        except Exception as error:  # each decompressor has its own kinds
            raise ValueError(f"it is cut off or damaged: {error}") from None


def of_pipe(chunks: Iterator[bytes], encoding: str | None) -> Iterator[Lines]:
    """Whatever whole lines have come. An empty chunk, for a quiet pipe, gives no lines."""
    for head in chunks:
        if head:
            yield from _decoded(chain([head], chunks), encoding or _encoding_of(head))
        yield Lines.of([])


def _encoding_of(head: bytes) -> str:
    from charset_normalizer import from_bytes

    if head.startswith(b"PK\3\4"):
        raise ValueError("it is an archive; give a workbook its usual suffix, or an array as .npy")
    if head.startswith(_RECORDINGS):
        raise ValueError("it is a recording; try torchfoam music")
    end = head.rfind(b"\n") if len(head) in (CHUNK, _JUDGED) else len(head)
    end -= end % 2 * (head[end - 1 : end + 1] == b"\0\n")
    found = from_bytes(head[:end], cp_isolation=_ENCODINGS, threshold=math.inf).best()
    if not found:
        raise ValueError("it is no table, or not Unicode or Western text; give --encoding")
    return found.encoding


def _decoded(chunks: Iterable[bytes], encoding: str) -> Iterator[Lines]:
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True)
    rest, first, quotes = "", 1, _Quotes()
    for chunk in chunks:
        text = decoder.decode(chunk).replace("\ufeff", "")
        *whole, rest = (rest + text).split("\n")
        rest = rest[: MAX_LINE + 1]
        yield quotes.whole(Lines.of(whole, first), '"' in text or '"' in "".join(whole[:1]))
        first += len(whole)
    end = rest + decoder.decode(b"", True)
    last = Lines.of([end.removesuffix("\n")] if end else [], first, cut=not end.endswith("\n"))
    yield quotes.whole(last, True, final=True)


class _Quotes:
    """It joins the lines of a quoted cell. A quote that opens before whole rows is a stray one."""

    def __init__(self) -> None:
        self._held = Lines.of([])
        self._last = ""

    def whole(self, lines: Lines, quoted: bool, final: bool = False) -> Lines:
        if not (quoted or self._held.text):
            self._last = lines.text[-1] if lines.text else self._last
            return lines
        lines = Lines.joined([self._held, lines])
        text: list[str] = []
        starts, at = [], 0
        while at < len(lines.text) and (count := self._span(lines.text, at, final)):
            self._last = "\n".join(lines.text[at : at + count])
            text.append(self._last)
            starts.append(at)
            at += count
        self._held = lines.part(at)
        return Lines(text, lines.number[starts], lines.cut and bool(text))

    def _span(self, text: list[str], at: int, final: bool) -> int:
        """How many lines make the record that begins here, or 0 if more must come to tell."""
        line = text[at]
        if not line.count('"') % 2 or not _OPENS.search(line) or line.startswith("{"):
            return 1
        following = text[at + 1 : at + _LONGEST_CELL]
        usual = _separators(_QUOTED.sub("", self._last))
        for count, other in enumerate(following, 2):
            is_row = _separators(other) >= usual if usual else not _separators(other)
            if count == 2 and is_row and _separators(line) >= usual:
                return 1
            if other.count('"') % 2:
                return count
        return int(final or len(following) == _LONGEST_CELL - 1)


def _separators(line: str) -> int:
    return max(map(line.count, ",;\t|"))


def _records(batches: Iterator[Lines]) -> Iterator[Lines]:
    """A file that is one JSON array gives a line for each of its items."""
    lines = Lines.joined(list(batches))
    first = next((line.strip() for line in lines.text if line.strip()), "")
    one_a_line = first.endswith(("]", "}")) and sum(map(bool, lines.text[:3])) > 1
    if one_a_line or not first.startswith("["):
        yield lines
    else:
        yield Lines.of([json.dumps(item) for item in json.loads("\n".join(lines.text))])


def _sheet(path: Path, remarks: list[str]) -> bytes:
    """The sheet with the most numbers, with tabs between its cells."""
    from python_calamine import CalamineError, CalamineWorkbook

    with path.open("rb") as file:
        try:
            book = CalamineWorkbook.from_filelike(file)
            sheets = {name: book.get_sheet_by_name(name).to_python() for name in book.sheet_names}
        except CalamineError as error:
            raise ValueError(f"it is not a readable workbook: {error}") from None
    name = max(sheets, key=lambda at: sum(type(c) in (int, float) for r in sheets[at] for c in r))
    if sum(map(bool, sheets.values())) > 1:
        remarks.append(f"read the sheet {name!r}, which has the most numbers")
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(map(_cell, row) for row in sheets[name])
    return text.getvalue().encode()


def _cell(value: Any) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)

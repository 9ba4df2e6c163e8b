"""A whole table from CSV, TSV, Parquet or `.npy`."""

import csv
import re
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from . import columns
from .cells import MISSING, number
from .layout import MAX_LINE, sniff

_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum:?|mean:?|average:?", re.I)


class Table(NamedTuple):
    values: np.ndarray  #: the usable rows of the chosen columns
    names: list[str]
    usable: np.ndarray  #: for each row of the file
    remarks: list[str]  #: on every column and row that was left out


def read_table(path: Path, wanted: str | None, decimal: str | None, encoding: str) -> Table:
    with path.open("rb") as file:
        magic = file.read(6)
    remarks: list[str] = []
    try:
        if magic.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
            frame = pd.read_parquet(path)
        elif magic == b"\x93NUMPY" or path.suffix.lower() == ".npy":
            frame = _from_array(np.load(path, mmap_mode="r"))
        elif magic.startswith((b"PK\3\4", b"\x1f\x8b", b"\xd0\xcf")):
            raise ValueError("it is a workbook or an archive; save it as CSV, TSV, Parquet or .npy")
        elif magic.startswith((b"RIFF", b"fLaC", b"OggS", b"ID3\3", b"ID3\4")):
            raise ValueError("it is a recording; try torchfoam music")
        else:
            frame, decimal, remarks = _from_text(path, decimal, encoding)
        return _numbers(frame, wanted, decimal or ".", remarks)
    except (ValueError, EOFError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def _from_array(array: np.ndarray) -> pd.DataFrame:
    if array.ndim not in (1, 2) or array.dtype.kind == "c":
        raise ValueError(f"it must hold real rows, but is {array.dtype} of shape {array.shape}")
    frame = pd.DataFrame(array.astype(array.dtype.newbyteorder("=")))
    return frame if array.dtype.names else frame.add_prefix("x")


def _from_text(
    path: Path, decimal: str | None, encoding: str
) -> tuple[pd.DataFrame, str, list[str]]:
    with path.open(encoding=encoding, errors="replace") as file:
        lines = list(islice(iter(lambda: file.readline(MAX_LINE), ""), 300))
        if any(len(line) == MAX_LINE for line in lines):
            raise ValueError(f"it has a line of over {MAX_LINE:,} characters")
        lines = _joined(lines)
        layout = sniff(lines, decimal)
        file.seek(0)
        file.read(sum(map(len, lines[: layout.start])))
        width = len(layout.names)
        frame = pd.read_csv(
            file,
            sep=r"\s+" if layout.separator == " " else layout.separator,
            decimal=layout.decimal,
            names=range(width + 4),  # room for cells that should not be there
            index_col=False,
            skipinitialspace=True,
            low_memory=False,
        )
    # A row with too many cells may have them all shifted.
    frame = frame.iloc[:, :width].mask(frame.iloc[:, width:].notna().any(axis=1), axis=0)
    above = (
        sum(bool(line.strip(f" \n{layout.separator}")) for line in lines[: layout.start])
        - layout.titled
    )
    remarks = [f"passed over {above} line(s) of titles, units or notes above the rows"] * (
        above > 0
    )
    return frame.set_axis(layout.names, axis=1), layout.decimal, remarks


def _joined(lines: list[str]) -> list[str]:
    """The lines, with those of a quoted cell that holds line breaks put together."""
    joined: list[str] = []
    for line in lines:
        if joined and joined[-1].count('"') % 2 and re.search(r'(^|[,;\t|])"', joined[-1]):
            line = joined.pop() + line
        joined.append(line)
    return joined


def _numbers(frame: pd.DataFrame, wanted: str | None, decimal: str, remarks: list[str]) -> Table:
    if frame.empty:
        raise ValueError("it holds no rows")
    names, series = [str(name) for name in frame.columns], [column for _, column in frame.items()]
    values, filled = np.empty(frame.shape, order="F"), np.empty(len(names))
    for index, column in enumerate(series):
        values[:, index], filled[index] = _parse(column, decimal)
    summary = np.zeros(len(frame), bool)
    for row in range(max(1, len(frame) - 5), len(frame)):
        summary[row] = any(_SUMMARY.fullmatch(str(cell).strip()) for cell in frame.iloc[row, :3])
    values[summary] = np.nan
    used, left_out = columns.choose(names, values, filled, wanted)
    values = values[:, used]
    usable = np.asarray(np.isfinite(values).all(1))
    if not usable.any():
        raise ValueError(f"no row has a number in each of {', '.join(names[at] for at in used)}")
    skipped = np.flatnonzero(~usable)
    for row in skipped[:10].tolist():
        at = used[np.isfinite(values[row]).argmin()]
        cell = series[at].iloc[row]
        why = "is missing" if pd.isna(cell) is True else f"reads {str(cell)[:40]!r}"
        why = "it is a summary" if summary[row] else f"{names[at]!r} {why}"
        left_out.append(f"skipped row {row} (counted from 0): {why}")
    left_out += [f"skipped {len(skipped) - 10} more rows"] * (len(skipped) > 10)
    return Table(
        np.ascontiguousarray(values[usable]), [names[at] for at in used], usable, remarks + left_out
    )


def _parse(column: pd.Series, decimal: str) -> tuple[Any, int]:
    """A column as floats, and how many of its cells are filled."""
    if column.dtype.kind in "fiu":
        values = column.to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(values), values, np.nan), int(column.count())
    if column.dtype.kind in "bMmc":
        return np.nan, len(column)
    codes, cells = pd.factorize(column.astype(str).where(column.notna(), ""))
    texts = cells.tolist()
    numbers = np.array([number(text, decimal) for text in texts])
    present = np.array([text.strip().lower() not in MISSING for text in texts])
    return numbers[codes], int(present[codes].sum())

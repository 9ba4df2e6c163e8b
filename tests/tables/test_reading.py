"""A table as people save it reads as the clean one does, whole or as a stream."""

import numpy as np
import pandas as pd
import pytest
from helpers import near

from torchfoam.tables import cells
from torchfoam.tables.files import read_table
from torchfoam.tables.stream import Reader, arriving

VALUES = np.round(np.random.default_rng(0).normal(size=(30, 2)) * [1, 4000], 2)


def text(row="{a},{b}", head="a,b\n", foot="", style=str):
    lines = (
        row.format(a=style(a), b=style(b), n=n, day=n % 28 + 1) for n, (a, b) in enumerate(VALUES)
    )
    return head + "\n".join(lines) + "\n" + foot


def comma(value):
    return str(value).replace(".", ",")


def grouped(value):
    return f"{value:,.2f}"


FORMS = {
    "clean": text(),
    "tabs": text("{a}\t{b}", "a\tb\n"),
    "bars": text("{a}|{b}", "a|b\n"),
    "blanks": text("  {a}   {b}", "# a b\n"),
    "spaces after commas": text("{a}, {b}", "a, b\n"),
    "decimal commas": text("{a};{b}", "a;b\n", style=comma),
    "quoted decimal commas": text('"{a}","{b}"', '"a","b"\n', style=comma),
    "thousands": text('"{a}","{b}"', style=grouped),
    "continental thousands": text(
        "{a};{b}", "a;b\n", style=lambda v: grouped(v).translate({44: 46, 46: 44})
    ),
    "minus signs": text(style=lambda value: str(value).replace("-", "−")),
    "trailing minus": text(style=lambda value: f"{abs(value)}{'-' * int(value < 0)}"),
    "a title just above": text(head="Survey of May 2026, second run\na,b\n"),
    "byte-order mark and CRLF": "\ufeff" + text().replace("\n", "\r\n"),
    "carriage returns": text().replace("\n", "\r"),
    "title": text(head="Survey of 2026, second run\n\na,b\n"),
    "padded title": text(head="Survey,\n,\na,b\n"),
    "units": text(head="a,b\nm,kg\n"),
    "blank rows": text("{a},{b}\n", foot=",\n,\n"),
    "trailing separators": text("{a},{b},", "a,b,\n"),
    "ids, dates and text": text(
        "{day},2026-01-{day:02},{a},item {n},{b}", "CustomerID,when,a,note,b\n"
    ),
    "an index with no name": text("{n},{a},{b}", ",a,b\n"),
    "labels": text("{a},{b},{day}", "a,b,label\n"),
    "a repeated header": text(foot="a,b\n"),
    "no header": text(head=""),
    "numbered columns": text(head="0,1\n"),
}


def streamed(path):
    with path.open("rb") as file:
        lines = [line for batch in arriving(file.fileno(), "utf-8-sig") for line in batch]
    reader = Reader.of(lines, None, None, False, None)[0]
    return reader.read(lines).values, [reader.names[at] for at in reader.used]


def whole(path, wanted=None, decimal=None):
    return read_table(path, wanted, decimal, "utf-8-sig")


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "table.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return tmp_path / "table.csv"

    return save


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("read", [whole, streamed])
def test_forms(saved, form, read):
    values, names = read(saved(FORMS[form]))[:2]
    near(values, VALUES, 1e-9)
    assert names == {"no header": ["x0", "x1"], "numbered columns": ["0", "1"]}.get(
        form, ["a", "b"]
    )


def test_one_column_with_decimal_commas(saved):
    near(whole(saved(text("{a}", "a\n", style=comma))).values, VALUES[:, 0], 0)


def test_parquet_and_npy(tmp_path):
    frame = pd.DataFrame(VALUES, columns=["a", "b"]).assign(
        note="x", when=pd.Timestamp("2026-01-01")
    )
    frame.to_parquet(tmp_path / "table.parquet")
    np.save(tmp_path / "table.npy", np.asfortranarray(VALUES.astype(">f8")))
    for name in ("table.parquet", "table.npy"):
        near(whole(tmp_path / name).values, VALUES, 0)


@pytest.mark.parametrize("cell", ["n/a", "about 3", "", "inf", "1,2"])
@pytest.mark.parametrize("row", [0, 7])
def test_a_bad_cell_loses_its_row_and_not_its_column(saved, cell, row):
    lines = text().splitlines()
    lines[row + 1] = f"0.5,{cell}"
    table = whole(saved("\n".join(lines)))
    near(table.values, np.delete(VALUES, row, 0), 1e-9)
    assert np.flatnonzero(~table.usable).tolist() == [row]
    assert f"row {row} " in table.remarks[0]


@pytest.mark.parametrize("first", ["n/a,n/a", "broken,line", "oops"])
def test_rows_line_up_when_the_first_is_bad(saved, first):
    table = whole(saved(text(head=f"a,b\n{first}\n")))
    assert (table.names, table.usable.tolist()) == (["a", "b"], [False] + [True] * 30)


def test_line_breaks_within_cells(saved):
    table = whole(saved(text('"one\ntwo",{a},{b}', 'Title\n"long\nname",a,b\n')))
    near(table.values, VALUES, 1e-9)


def test_what_is_left_out_is_said(saved):
    table = whole(saved(text("r{n},{a},{b},7", "Survey\nname,a,b,batch\n", "Total,3,4,210\n")))
    near(table.values, VALUES, 1e-9)
    for remark, word in zip(
        table.remarks, ["title", "'name'", "'batch': constant", "summary"], strict=True
    ):
        assert word in remark


def test_an_ambiguous_mark_is_asked_about(saved):
    path = saved("a;b\n1,250;2,500\n3,125;1,000\n")
    with pytest.raises(ValueError, match="give --decimal"):
        whole(path)
    near(whole(path, decimal=",").values[0], [1.25, 2.5], 0)
    near(whole(path, decimal=".").values[0], [1250, 2500], 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        (text().encode("utf-16"), "--encoding"),
        (b"PK\3\4", "workbook"),
        ("9" * 2**21, "line of over"),
    ],
    ids=lambda each: each[:9],
)
def test_unreadable_tables(saved, content, cause):
    with pytest.raises(ValueError, match=f"table.csv.*{cause}"):
        whole(saved(content))


def test_times():
    assert cells.time_format(["13/01/2026 10:00", "14/01/2026 10:00"]) == "%d/%m/%Y %H:%M"
    with pytest.raises(ValueError, match="--time-format"):
        cells.time_format(["01/02/2026", "01/03/2026"])
    assert (
        np.diff(cells.seconds(["2026-01-01T01:00+01:00", "2026-01-01 00:00:30Z"], "ISO8601", "."))
        == 30
    )
    assert [cells.duration(each) for each in ("90s", "15min", "2h", "7d")] == [
        90,
        900,
        7200,
        604_800,
    ]

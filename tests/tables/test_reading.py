"""A table as people save it reads as the clean one does, whole or as a stream."""

import numpy as np
import pandas as pd
import pytest
from helpers import near

from torchfoam.tables import times
from torchfoam.tables.files import read_table
from torchfoam.tables.lines import Lines, of_file
from torchfoam.tables.reader import Reader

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
    "a logger's make above": text(
        "2026-01-{day:02},x,{a},{b}", '"TOA5","1234","CR1000","Min1"\nwhen,note,a,b\n,,m,kg\n'
    ),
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
    "years for names": text("land {n},{a},{b}", "country,2022,2023\n"),
    "UTF-16": text().encode("utf-16"),
    "Excel's Unicode text": text("{a}\t{b}", "a\tb\n").replace("\n", "\r\n").encode("utf-16"),
    "Western, with euros": text(
        "é{n};{a} €;{b}\xa0€",
        "désignation;a;b\n",
        style=lambda v: grouped(v).translate({44: 160, 46: 44}),
    ).encode("cp1252"),
    "UTF-8, with euros": text("{a}\xa0€;{b}\u202f€", "a;b\n", style=comma),
    "JSON Lines": text('{{"a": {a}, "note": "x, y", "b": {b}, "ok": true}}', ""),
    "stray quotes": text("{a},pipe {n},{b}", "a,note,b\n").replace(",pipe 1", ',"pipe 1'),
    "a quote before a number": text().replace("\n-", '\n"-', 2),
    "ids and labels by their values": text("{a},{b},9{n}{day}7,0", "a,b,customerid,anomaly\n"),
}


def streamed(path):
    lines = Lines.joined(list(of_file(path, None, []))).text
    reader = Reader.of(lines, None)
    reader.choose(lines, None, False, None)
    return reader.read(lines).values, [reader.names[at] for at in reader.used]


def whole(path, wanted=None, decimal=None):
    return read_table(path, wanted, decimal, None)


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
    others = {"no header": "x0 x1", "numbered columns": "0 1", "years for names": "2022 2023"}
    assert names == others.get(form, "a b").split()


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
        (text('{n},"[{a}, {b}]"', "id,vector\n"), "only numbers are the ids"),
        (b"PK\3\4" + bytes(99), "workbook"),
        ("9" * 2**21, "line of over"),
    ],
    ids=lambda each: each[:9],
)
def test_unreadable_tables(saved, content, cause):
    with pytest.raises(ValueError, match=f"table.csv.*{cause}"):
        whole(saved(content))


@pytest.mark.parametrize("name", ["t.xlsx", "t.csv.gz", "t.csv.zip", "t.tsv.xz", "t.json", "parts"])
@pytest.mark.parametrize("read", [whole, streamed])
def test_other_kinds_of_file(tmp_path, name, read):
    frame, path = pd.DataFrame(VALUES, columns=["a", "b"]).assign(note="x"), tmp_path / name
    if name == "t.xlsx":
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"About": ["a survey"]}).to_excel(book, sheet_name="notes")
            frame.to_excel(book, sheet_name="data", startrow=2, index=False)
    elif name == "parts":
        path.mkdir()
        frame[:9].to_parquet(path / "0.parquet", index=False)
        frame[9:].to_parquet(path / "1.parquet", index=False)
    elif name == "t.json":
        frame.to_json(path, orient="records", indent=2)
    else:
        frame.to_csv(path, sep="\t" if "tsv" in name else ",", index=False)
    values, names = read(path)[:2]
    near(values, VALUES, 1e-9)
    assert names == ["a", "b"]
    if not path.is_dir():
        path.write_bytes(path.read_bytes()[:-60])
        with pytest.raises(ValueError, match=name):
            whole(path)


def test_a_column_of_embeddings(tmp_path):
    frame = pd.DataFrame({"text": "x", "vector": list(VALUES), "price": VALUES[:, 0]})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    for name in ("t.parquet", "t.jsonl"):
        assert whole(tmp_path / name).names == ["vector[0]", "vector[1]", "price"]
        near(whole(tmp_path / name, "vector").values, VALUES, 1e-9)


def test_stray_quotes_far_apart_and_a_long_row(saved):
    lines = [f"{n / 7:.2f},item,{n % 13}" for n in range(300)]
    for row in (100, 201):
        lines[row] = lines[row].replace("item", '"item')
    lines[250] += ",1,2,3,4,5"
    table = whole(saved("\n".join(["a,note,b", *lines])))
    assert np.flatnonzero(~table.usable).tolist() == [250]
    assert "line 252" in table.remarks[-1]


@pytest.mark.parametrize(
    ("content", "last"),
    [
        ("a;b\n" + "7;0\n8;0\n" * 200 + "7;1,603\n", None),
        ("a;b\n" + "7,5;0\n8;0\n" * 200 + "7;1,603\n", 1.603),
        ("a;b\n" + "7;2,604\n8;1,603\n" * 200 + "7;0,5\n8;1,603\n", 1.603),
        ("a;b\n" + "7.5;2,604\n8.25;1,618\n" * 20, None),
        ("a,b\n" + '7.5,604\n8.25,"1,618"\n' * 20, 1618),
        ("a,b\n" + '7.5,"52,000"\n8.25,"61,500"\n' * 20, 61_500),
        ("2,604\n1,618\n" * 20, None),
        ("2,04\n1,6\n" * 20, 1.6),
    ],
    ids=range(8),
)
def test_the_decimal_mark_of_each_column(saved, content, last):
    if last is None:
        with pytest.raises(ValueError, match="give --decimal"):
            whole(saved(content))
    near(whole(saved(content), decimal=None if last else ",").values[-1, -1], last or 1.61, 0.01)


def test_vague_names_are_measurements_if_their_values_are(saved, rng):
    frame = pd.DataFrame(rng.integers(1, 90, (200, 4)), columns=["NO", "uv_index", "humid", "y"])
    frame["No"], frame["is_anomaly"] = rng.permutation(200), rng.integers(2, size=200)
    assert whole(saved(frame.to_csv(index=False))).names == ["NO", "uv_index", "humid", "y"]


@pytest.mark.parametrize(
    ("head", "stamp"),
    [
        ("when", "{:%Y-%m-%d %H:%M:%S}".format),
        ("date,time", "{:%d/%m/%Y,%H:%M:%S}".format),
        ("time,day", "{:%I:%M:%S %p,%Y-%m-%d}".format),
        ("x", lambda time: time.timestamp() + 0.25),
        ("timestamp", lambda time: int(time.timestamp() * 1000)),
        ("millis", lambda time: int(time.timestamp() % 1e6 * 1000)),
        ("date", lambda time: time.timestamp() / 86_400 + 25_569),
        ("run", lambda time: time.timestamp() % 1e6 + 0.5),
    ],
)
def test_clocks(head, stamp):
    stamps = pd.date_range("2026-03-01 23:00", periods=30, freq="150s")
    lines = [f"{head},a", *(f"{stamp(t)},{a}" for t, a in zip(stamps, VALUES[:, 0], strict=True))]
    reader = Reader.of(lines, None)
    reader.choose(lines, None, True, None)
    rows = reader.read(lines)
    near(np.diff(rows.time), 150, 1e-5)
    near(rows.values, VALUES[:, 0], 0)


def test_times():
    assert times.time_format(["13/01/2026 10:00", "14/01/2026 10:00"]) == "%d/%m/%Y %H:%M"
    with pytest.raises(ValueError, match="--time-format"):
        times.time_format(["01/02/2026", "01/03/2026"])
    stamps = [["2026-01-01T01:00+01:00", "2026-01-01 00:00:30Z"]]
    assert np.diff(times.Clock([0], "ISO8601").seconds(stamps, ".")) == 30
    durations = [times.duration(each) for each in ("90s", "15min", "2h", "7d")]
    assert durations == [90, 900, 7200, 604_800]


@pytest.mark.parametrize(("in_order", "names"), [(True, ["a"]), (False, ["a", "kwh"])])
def test_a_running_total_is_told_from_a_sorted_column(saved, rng, in_order, names):
    days = pd.date_range("2026-01-01", periods=200)
    days = days if in_order else rng.permutation(days)
    frame = pd.DataFrame({"day": days, "a": rng.normal(size=200), "kwh": rng.random(200).cumsum()})
    assert whole(saved(frame.to_csv(index=False))).names == names

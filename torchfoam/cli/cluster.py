"""`torchfoam cluster`. The answer is printed before torch or matplotlib is loaded."""

import json
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np

from ..checks import as_int
from ..clusters import Clusters
from ..clusters.explaining import portraits
from ..saving import write_atomically
from ..tables.columns import listed, named
from ..tables.files import Table, read_table
from . import runs, terminal

_SHOWN = 8  # columns, up to which the patterns' positions are printed
_NOT_CSV = (".xlsx", ".xls", ".ods", ".parquet", ".npy", ".json", ".jsonl", ".gz", ".zip")
_DRAWN = 10_000  # rows


def run(args: Namespace) -> None:
    terminal.spare(args.file, args.labels, "--labels")
    if args.labels and args.labels.suffix.lower() in _NOT_CSV:
        raise ValueError(f"--labels writes CSV, so it cannot be {args.labels}; end it in .csv")
    count = None if args.count is None else as_int(args.count, "--count", 1)
    bandwidth, device = terminal.bandwidth(args), terminal.device(args)
    with terminal.working(f"Reading {args.file}"):
        table = read_table(args.file, args.columns, args.decimal, terminal.encoding(args))
    periodic = dict(_period(option, table.names) for option in args.periodic)
    with terminal.working("Finding the patterns"):
        clusters = Clusters(len(table.names), bandwidth, count, None, periodic, device)
        found = clusters.add(table.values, None, last=True)
        result = _result(clusters, table, found, count)
    labels = np.full(len(table.usable), -1)
    labels[table.usable] = found
    listing = "row,label\n" + "".join(map("{},{}\n".format, range(len(labels)), labels.tolist()))
    if args.labels:
        write_atomically(args.labels, listing.encode())

    used = f"Used {len(found):,} of {len(labels):,} rows, and the columns {listed(table.names)}"
    used += "." if args.columns else " (--columns chooses others)."
    for remark in table.remarks + [used] * args.json:
        terminal.say(remark)
    text = f"{terminal.plain(used)}\n\n{_describe(result, int((found < 0).sum()))}"
    terminal.show(json.dumps(result) if args.json else text)

    with terminal.working("Drawing"), runs.start(args.logdir, args.command) as run:
        write_atomically(run.folder / "labels.csv", listing.encode())
        run.table("patterns", *_listing(result, positions=True))
        run.text("report", "\n".join([*map(terminal.plain, table.remarks), text]))
        _draw(run, clusters, table, found)


def _result(
    clusters: Clusters, table: Table, found: np.ndarray, count: int | None
) -> dict[str, Any]:
    widths, numbers = clusters.bandwidth.tolist(), np.flatnonzero(table.usable)
    patterns: list[dict[str, Any]] = [
        {
            "position": terminal.in_units(clusters.centres[at].tolist(), widths),
            "share": float(clusters.shares[at]),
            "rows": portrait.rows,
            "barrier": float(clusters.barriers[at]),
            "parent": int(clusters.parents[at]),
            "typical_row": None if portrait.typical is None else int(numbers[portrait.typical]),
            "told_by": {table.names[c]: "high" if high else "low" for c, high in portrait.columns},
        }
        for at, portrait in enumerate(portraits(clusters, table.values, found))
    ]
    for each in patterns:
        row = each["typical_row"]
        each["typical_text"] = "" if row is None else table.caption(row)
    result = {
        "rows": len(found),
        "columns": table.names,
        "bandwidth": widths,
        "attractors": patterns,
    }
    if len(patterns) == 1 and not count and (split := clusters.strongest_split()):
        result["split"] = {"shares": split[0].tolist(), "barrier": split[1]}
    return result


def _listing(result: dict[str, Any], positions: bool) -> tuple[list[str], list[list[Any]]]:
    header = ["Pattern", "Share", "Rows", *result["columns"] * positions, "Typical row", "Told by"]
    return header, [
        [
            *(number, f"{each['share']:.1%}", each["rows"]),
            *each["position"] * positions,
            _example(each, quoting=len(result["columns"]) > _SHOWN),
            ", ".join(f"{side} {name}" for name, side in each["told_by"].items()),
        ]
        for number, each in enumerate(result["attractors"])
    ]


def _example(pattern: dict[str, Any], quoting: bool) -> str:
    """Many numbers tell a person little, so their row's own text is shown."""
    row, text = pattern["typical_row"], terminal.quoted(pattern["typical_text"]) * quoting
    return "" if row is None else f"{row}: {text}" if text else str(row)


def _describe(result: dict[str, Any], strays: int) -> str:
    parts = [terminal.table(*_listing(result, len(result["columns"]) <= _SHOWN))]
    if strays:
        parts.append(f"{strays:,} stray row(s) are in no pattern, and have the label -1.")
    if split := result.get("split"):
        parts.append(
            "There is one pattern. Its strongest split, into {:.0%} and {:.0%} of the rows, is no "
            "more than chance could make.\nTo see it anyway, add --count 2.".format(
                *split["shares"]
            )
        )
    return "\n\n".join(parts)


def _draw(run: runs.Run, clusters: Clusters, table: Table, found: np.ndarray) -> None:
    from .. import board, kernels, plot

    with kernels.use("reference"):  # which has nothing to compile
        clusters.foam().save(run.folder / "table.foam")
    if len(table.names) > 2:
        some, places = clusters.map()
        draw = partial(plot.patterns, places, found[some])
    else:
        some = np.random.default_rng(0).permutation(len(found))[:_DRAWN]
        draw = partial(plot.patterns, table.values[some], found[some], names=table.names)
    run.picture("landscape", board.figure(draw, (8, 6)))
    tree = partial(plot.merges, clusters.parents, clusters.barriers)
    run.picture("hierarchy", board.figure(tree))


def _period(option: str, names: list[str]) -> tuple[int, tuple[float, float]]:
    name, _, ends = option.rpartition("=")
    try:
        low, high = map(float, ends.split(":"))
    except ValueError:
        raise ValueError(f"--periodic must be like hour=0:24, got {option!r}") from None
    return named(name, names), (low, high)

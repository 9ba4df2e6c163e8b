"""`torchfoam cluster`"""

import json
from argparse import Namespace
from functools import partial

import numpy as np

from .. import board, plot
from ..archive import write_atomically
from ..checks import as_int
from ..estimator import FoamClustering
from ..tables.columns import named
from ..tables.files import read_table
from . import runs, terminal


def run(args: Namespace) -> None:
    terminal.spare(args.file, args.labels, "--labels")
    count = None if args.count is None else as_int(args.count, "--count", 1)
    bandwidth, device = terminal.bandwidth(args), terminal.device(args)
    table = read_table(args.file, args.columns, args.decimal, terminal.encoding(args))
    periodic = dict(_period(option, table.names) for option in args.periodic)
    model = FoamClustering(bandwidth, n_clusters=count, periodic=periodic, device=device).fit(
        table.values
    )
    foam, widths = model.foam_, model.bandwidth_.tolist()
    found = foam.attractors(**model.cut_)

    labels = np.full(len(table.usable), -1)
    labels[table.usable] = model.labels_
    sizes = np.bincount(model.labels_ + 1, minlength=len(model.shares_) + 1).tolist()
    positions = [terminal.in_units(centre, widths) for centre in model.cluster_centers_.tolist()]
    patterns = [
        {"position": at, "share": share, "rows": size, "barrier": barrier, "parent": parent}
        for at, share, size, barrier, parent in zip(
            positions,
            model.shares_.tolist(),
            sizes[1:],
            found.barrier.tolist(),
            found.parent.tolist(),
            strict=True,
        )
    ]
    columns = ", ".join(table.names)
    used = f"Used {len(table.values):,} of {len(labels):,} rows, and the columns {columns}" + (
        "." if args.columns else " (--columns chooses others)."
    )
    for remark in table.remarks + [used] * args.json:
        terminal.say(remark)
    header = ["Pattern", "Share", "Rows", *table.names]
    rows = [
        [n, f"{share:.1%}", sizes[n + 1], *positions[n]] for n, share in enumerate(model.shares_)
    ]
    lines = [
        terminal.plain(used),
        f"Bandwidth: {', '.join(f'{width:.4g}' for width in widths)}\n",
        terminal.table(header, rows),
        *[f"\n{sizes[0]} stray row(s) are in no pattern, and have the label -1."] * bool(sizes[0]),
    ]
    listing = (
        "row,label\n" + "".join(map("{},{}\n".format, range(len(labels)), labels.tolist()))
    ).encode()
    if args.labels:
        write_atomically(args.labels, listing)
    with runs.start(args.logdir, args.command) as run:
        write_atomically(run.folder / "labels.csv", listing)
        foam.save(run.folder / "table.foam")
        run.table("patterns", header, rows)
        run.text("report", "\n".join([*map(terminal.plain, table.remarks), *lines]))
        board.log_foam(run.writer, foam, 0, significance=model.cut_["significance"], picture=False)
        run.picture(
            "landscape",
            board.figure(partial(plot.landscape, foam, names=table.names, **model.cut_), (8, 6)),
        )
        run.picture("hierarchy", board.figure(partial(plot.hierarchy, foam, **model.cut_)))
    result = {
        "rows": len(table.values),
        "columns": table.names,
        "bandwidth": widths,
        "attractors": patterns,
    }
    print(json.dumps(result) if args.json else "\n".join(lines))


def _period(option: str, names: list[str]) -> tuple[int, tuple[float, float]]:
    name, _, ends = option.rpartition("=")
    try:
        low, high = map(float, ends.split(":"))
    except ValueError:
        raise ValueError(f"--periodic must be like hour=0:24, got {option!r}") from None
    return named(name, names), (low, high)

"""Files whose columns have types of their own: Parquet and `.npy`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_ROWS = 2048  # rows turned into text at once


def typed_columns(path: Path) -> dict[str, np.ndarray] | None:
    """By name, with each item of a column of lists as a column; or None for any other file."""
    magic, suffix = b"PAR1", path.suffix.lower()
    if not path.is_dir():
        with path.open("rb") as file:
            magic = file.read(6)
    if magic.startswith(b"PAR1") or suffix == ".parquet":
        return dict(_of_parquet(path))
    if magic != b"\x93NUMPY" and suffix != ".npy":
        return None
    try:
        array = np.load(path, mmap_mode="r")
    except EOFError as error:
        raise ValueError(str(error)) from None
    if array.ndim not in (1, 2) or array.dtype.kind == "c":
        raise ValueError(f"it must hold real rows, but is {array.dtype} of shape {array.shape}")
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    columns = array.T if array.ndim == 2 else array[None]
    return {f"x{at}": column for at, column in enumerate(columns)}


def _of_parquet(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    import pandas as pd

    if path.is_dir() and not any(path.rglob("*.parq*")):
        raise ValueError("it is a folder, with no Parquet files in it")
    for name, column in pd.read_parquet(path.absolute()).items():
        first: Any = column.dropna().iloc[0] if column.count() else None
        if isinstance(first, np.ndarray) and first.dtype.kind in "fiu":
            lost = np.full(len(first), np.nan)
            items = np.stack([each if np.shape(each) == lost.shape else lost for each in column])
            yield from ((f"{name}[{at}]", each) for at, each in enumerate(items.T))
        elif column.dtype.kind in "fiu":
            yield str(name), column.to_numpy(float, na_value=np.nan)
        else:
            yield str(name), column.astype(str).where(column.notna(), "").to_numpy(object)


def as_text(columns: dict[str, np.ndarray]) -> Iterator[bytes]:
    """With tabs between the cells, in UTF-8."""
    import pandas as pd

    for start in range(0, max(map(len, columns.values()), default=0), _ROWS):
        part = {name: each[start : start + _ROWS].tolist() for name, each in columns.items()}
        yield pd.DataFrame(part).to_csv(sep="\t", index=False, header=not start).encode()

"""The rows that stand for a table: few enough to search, each of them one observation."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from ..scale.rounding import is_code, rounding_steps
from ..scale.units import FEW_COLUMNS, column_units

Periodic = Mapping[int, tuple[float, float]]
WIDE = 64  #: columns, past which no single one matters much
_MOST_NARROW, _MOST_WIDE = 20_000, 10_000  # rows kept, of few columns and of many
_TYPICAL = 20  # distinct rows that it takes to tell how often a row usually comes
_SPIKE = 16  # copies of one row that may be a pattern of their own
_JITTER = 1e-3  # of a column's unit, by which those copies are set apart
_MEASURED = 2048  # rows from which the columns' units are taken


class Reservoir:
    """A fair sample of all the rows that it has been given; or all of them, while they are few."""

    def __init__(self, dim: int) -> None:
        self.size = _MOST_NARROW if dim <= FEW_COLUMNS else _MOST_WIDE
        self.rows = np.zeros((0, dim))
        self.weight = np.zeros(0)
        self.numbers = np.zeros(0, np.int64)  #: of the rows kept, among all those given
        self.given = 0
        self.seen = 0  #: rows of positive weight
        self.mass = 0.0

    def add(self, x: np.ndarray, weight: np.ndarray | None = None) -> Self:
        usable = None if weight is None else np.flatnonzero(weight)
        count = len(x) if usable is None else len(usable)
        old, new = np.arange(len(self.rows)), np.arange(min(count, self.size))
        if self.seen + count > self.size:
            random = np.random.default_rng(self.seen)
            picks = random.choice(self.seen + count, self.size, replace=False, shuffle=False)
            new = np.sort(picks[picks >= self.seen] - self.seen)
            old = np.sort(random.permutation(old)[: self.size - len(new)])
        new = new if usable is None else usable[new]
        self.rows = np.concatenate([self.rows[old], x[new]])
        added = np.ones(len(new)) if weight is None else weight[new]
        self.weight = np.concatenate([self.weight[old], added])
        self.numbers = np.concatenate([self.numbers[old], self.given + new])
        self.given += len(x)
        self.seen += count
        self.mass += count if weight is None else float(weight.sum())
        return self


class Sample(NamedTuple):
    """Copies and rounding make rows coincide, which would pass for density. Here none do."""

    rows: np.ndarray  #: with each periodic column cut open where it is emptiest
    weight: np.ndarray
    source: np.ndarray  #: the given row that each one comes from
    unit: np.ndarray  #: of each column; 0 for one that is constant or a code
    step: np.ndarray  #: to which each column was rounded, or 0
    of_row: np.ndarray | None  #: each given row's index in `rows`, if none has been moved

    @classmethod
    def of(cls, rows: np.ndarray, weight: np.ndarray, periodic: Periodic) -> "Sample":
        rows = _unwrapped(rows, periodic)
        source, of_row = _distinct(rows)
        weight = np.bincount(of_row, weight)
        distinct = rows[source]
        steps, code = _rounding(distinct, weight)
        step = steps.max(0)
        copies = _copies(weight, bool(((step > 0) | code).all()))
        source, rows = source.repeat(copies), distinct.repeat(copies, 0)
        random = np.random.default_rng(len(rows))
        if step.any():
            rows += steps.repeat(copies, 0) * random.uniform(-0.5, 0.5, rows.shape)
        unit = column_units(rows[:: 1 + len(rows) // _MEASURED])
        if 2 * (code & (unit > 0)).sum() <= (unit > 0).sum():
            unit[code] = 0
        copied = np.flatnonzero(copies.repeat(copies) > 1)
        rows[copied] += _JITTER * unit * random.normal(size=(len(copied), len(unit)))
        unmoved = not (len(copied) or step.any())
        weight = (weight / copies).repeat(copies)
        return cls(rows, weight, source, unit, step, of_row if unmoved else None)


def _unwrapped(rows: np.ndarray, periodic: Periodic) -> np.ndarray:
    rows = rows.copy() if periodic else rows
    for axis, (low, high) in periodic.items():
        turn = np.sort(rows[:, axis] % (high - low))
        cut = turn[np.diff(turn, prepend=turn[-1] - (high - low)).argmax()]
        rows[:, axis] = (rows[:, axis] % (high - low) - cut) % (high - low) + cut
    return rows


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One of each set of equal rows, in an order that depends on their values alone; and whose."""
    first = np.sort(rows[:, 0])
    if (first[1:] > first[:-1]).all():
        order = rows[:, 0].argsort()
    elif rows.shape[1] <= WIDE:
        order = np.lexsort(rows.T[::-1])
    else:
        varying = rows[:, rows.min(0) < rows.max(0)]
        order = (varying * np.random.default_rng(0).random(varying.shape[1])).sum(1).argsort()
    ordered = rows[order]
    new = np.append(True, (ordered[1:] != ordered[:-1]).any(1))
    of_row = np.empty(len(rows), np.int64)
    of_row[order] = new.cumsum() - 1
    return order[new], of_row


def _rounding(distinct: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The step of each cell, and whether each column is a code."""
    dim = distinct.shape[1]
    if dim > WIDE:
        return np.zeros((1, dim)), np.zeros(dim, bool)
    code = np.array([is_code(column) for column in distinct.T])
    if dim > FEW_COLUMNS:
        return np.zeros((1, dim)), code
    copies = _copies(weight, rounded=True)
    steps = np.column_stack([rounding_steps(column.repeat(copies)) for column in distinct.T])
    return steps[copies.cumsum() - 1], code


def _copies(weight: np.ndarray, rounded: bool) -> np.ndarray:
    """How many observations each distinct row counts as.

    Where every row comes many times they are copies, and only the excess is evidence. Rows of
    rounded numbers also coincide by chance, so there the rarest rows tell what one observation is.
    """
    if weight.min() == weight.max() and len(weight) > _TYPICAL:
        return np.ones(len(weight), np.int64)
    if len(weight) > _TYPICAL:
        one = np.quantile(weight, 0.1 if rounded else 0.5, method="lower")
    else:
        one = min(weight.min(), 1.0)
    copies = (weight / max(one, weight.sum() / _MOST_NARROW) + 1e-9).astype(np.int64)
    return np.where(copies >= (1 if rounded else _SPIKE), copies, 1)

"""Rows as places, between which plain distance means something whatever the columns' units."""

import math

import numpy as np

from ..scale.units import FEW_COLUMNS
from .neighbours import Index
from .sample import WIDE, Periodic, Sample

_FARTHEST = 1e9  # units; a wilder value is put here
# With few columns, they are stretched until the neighbourhoods of some rows are round.
_ROUNDS, _ROUND_ENOUGH = 8, 1.12  # at most; and the ratio of variances at which they stop
_TRIED = 800  # rows
_AROUND = 16  # neighbours
_FLATTEST = 0.05  # of the mean variance; no round stretches a direction more than this one
_PRIOR = 40.0  # rows' worth of round neighbourhoods, so that chance stretches no small table
_SHEARED = 4  # columns, up to which the directions may lie across them
# With many, their principal axes are taken, each in its deviation between neighbours.
_WILD = 3.0  # times the usual length; a longer row pulls the axes no harder
_FAINT_AXIS = 0.1  # of the mean deviation; fainter axes are not raised further


class Measure:
    def __init__(self, sample: Sample, periodic: Periodic) -> None:
        self._columns = np.flatnonzero(sample.unit)
        self._unit = sample.unit[self._columns]
        rows = sample.rows[:: 1 + len(sample.rows) // (4 * _TRIED), self._columns]
        self._centre = np.sort(rows.T)[:, len(rows) // 2]
        self._turns = {
            at: periodic[axis][1] - periodic[axis][0]
            for at, axis in enumerate(self._columns.tolist())
            if axis in periodic
        }
        self.many = len(self._columns) > FEW_COLUMNS  #: whether the places need an embedding
        self._axes: np.ndarray | None = None
        if not self.many and len(self._columns) > 1:
            sheared = len(self._columns) <= _SHEARED and not self._turns
            far = _FARTHEST * self._unit
            axes = _rounding_axes((rows - self._centre).clip(-far, far) / self._unit, sheared)
            self._axes = axes if sheared else None
            self._unit = self._unit if sheared else self._unit / axes.diagonal()
        elif self.many:
            self._fit_axes(self.places(sample.rows[:: 1 + len(sample.rows) // (8 * _TRIED)]))

    def _fit_axes(self, z: np.ndarray) -> None:
        length = np.linalg.norm(z, axis=1, keepdims=True)
        z *= np.minimum(1, _WILD * np.quantile(length, 0.9) / np.maximum(length, 1e-300))
        middle = z.mean(0)
        z -= middle
        if not self._turns:
            self._centre = self._centre + middle * self._unit
        if z.shape[1] > WIDE:
            axes = principal_axes(z.astype(np.float32), WIDE)[1]
            some = z[:: 1 + len(z) // (2 * _TRIED)] @ axes
            near = Index(some / (some.std() or 1)).neighbours(min(_AROUND, len(some) - 1))[1]
            deviation = np.sqrt(np.square(some[near] - some[:, None]).mean((0, 1)))
            self._axes = axes / (deviation + _FAINT_AXIS * deviation.mean())
            z = z @ self._axes
        self._lift = np.median(np.linalg.norm(z, axis=1)) or 1.0

    def places(self, rows: np.ndarray) -> np.ndarray:
        """A periodic column becomes a circle."""
        z = rows[:, self._columns] - self._centre
        across = []
        for at, turn in self._turns.items():
            angle, radius = z[:, at] * (2 * math.pi / turn), turn / (2 * math.pi)
            z[:, at] = radius * np.sin(angle)
            across.append(radius / self._unit[at] * (1 - np.cos(angle)))
        z = z.clip(-_FARTHEST * self._unit, _FARTHEST * self._unit, out=z) / self._unit
        z = np.column_stack([z, *across]) if across else z
        return z if self._axes is None else z @ self._axes

    def comparable(self, places: np.ndarray) -> np.ndarray:
        """The places among which to look for neighbours.

        In many dimensions the rows near the middle would be everyone's neighbours. So the places
        are lifted off their plane, and seen from the origin: as points on a sphere.
        """
        if not self.many:
            return places
        lifted = np.column_stack([places, np.full(len(places), self._lift)])
        return (lifted / np.linalg.norm(lifted, axis=1, keepdims=True)).astype(np.float32)


def principal_axes(z: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The variances of centred rows along their widest directions, and those, as columns."""
    basis = np.eye(z.shape[1], dtype=z.dtype)
    if z.shape[1] > 4 * count:  # a few rounds of subspace iteration narrow the search
        basis = np.random.default_rng(0).normal(size=(z.shape[1], 2 * count)).astype(z.dtype)
        for _ in range(3):
            basis = np.linalg.qr(z.T @ (z @ basis))[0]
        z = z @ basis
    variance, axes = np.linalg.eigh(z.T @ z / len(z))
    return variance[::-1][:count].clip(0), basis @ axes[:, ::-1][:, :count]


def _rounding_axes(z: np.ndarray, sheared: bool) -> np.ndarray:
    """The linear map under which the ways from rows to their neighbours favour no direction."""
    z = z[np.random.default_rng(0).permutation(len(z))[:_TRIED]]
    dim = z.shape[1]
    axes = np.eye(dim)
    for _ in range(_ROUNDS if len(z) > 8 else 0):
        places = z @ axes
        distance, index = Index(places).neighbours(min(_AROUND, max(len(z) // 12, 4)))
        ways = (places[index] - places[:, None]) / (distance[:, -1:, None] + 1e-300)
        ways = ways.reshape(-1, dim) / distance.shape[1] ** 0.5
        scatter = ways.T @ ways + _PRIOR / dim * np.eye(dim)
        scatter *= dim / scatter.trace()
        variance, directions = np.linalg.eigh(scatter if sheared else np.diag(scatter.diagonal()))
        if variance[-1] < _ROUND_ENOUGH * variance[0]:
            break
        axes = axes @ (directions / np.sqrt(np.maximum(variance, _FLATTEST))) @ directions.T
    return axes

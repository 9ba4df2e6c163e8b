"""Each compiled kernel, called directly, against its torch definition on seeded random inputs."""

import numpy as np
import pytest
import torch
from helpers import near

from torchfoam import kernels
from torchfoam.kernels import reference
from torchfoam.kernels.fields import Dents, Lattice
from torchfoam.kernels.spline import BASIS, blur_taps, dent_tables

pytestmark = pytest.mark.parametrize("seed", range(12))


@pytest.fixture
def case(seed, device):
    return Case(seed, device)


class Case:
    def __init__(self, seed, device):
        self.rng, self.device = np.random.default_rng(seed), device
        self.dim = 1 + seed % 3
        self.dtype = torch.float32 if seed % 2 else torch.float64
        self.count = int(self.rng.choice([1, 2, 7, 129, 1000]))
        self.kernels = kernels.named(device)

    def tensor(self, values, dtype=torch.float64):
        return torch.tensor(np.array(values), dtype=dtype, device=self.device)

    def rows(self, dtype=None):
        """Some lie off the lattice."""
        return self.tensor(self.rng.uniform(-12, 12, (self.count, self.dim)), dtype or self.dtype)

    def frame(self, dim):
        period = np.where(self.rng.random(dim) < 0.3, self.rng.uniform(4, 12, dim), 0)
        return [self.rng.uniform(0.8, 1.2, dim), -period / 2, period]

    def lattice(self, tables=None):
        shape = self.rng.integers(36, 44, self.dim)
        frame = [*self.frame(self.dim), self.rng.uniform(1.8, 2.2, self.dim), -shape // 2]
        tables = BASIS.repeat(self.dim, 1, 1) if tables is None else tables
        values = self.tensor(self.rng.random(shape))
        return Lattice(values, self.tensor(frame), tables.to(self.device), 0.7)

    def dents(self):
        size = int(self.rng.choice([1, 31, 33, 400]))
        frame = self.frame(self.dim)
        spread = self.rng.random(size) * (self.rng.random(size) < 0.3)
        table = np.c_[self.rng.normal(0, 4, (size, self.dim)), self.rng.random(size), spread]
        images = tuple((int(axis), 3) for axis in np.flatnonzero(frame[2]))
        return Dents(self.tensor(table), self.tensor(frame), 1 / size, images)


def test_extent(case):
    x = case.rows()
    assert case.kernels.extent(x) == reference.extent(x)
    x[case.rng.integers(len(x)), -1] = torch.nan
    assert np.isnan(case.kernels.extent(x)).any()


@pytest.mark.parametrize("whole_dents", [False, True])
def test_splat(case, whole_dents):
    taps = blur_taps(torch.full((case.dim,), 2.0).double())
    found = case.lattice(dent_tables(taps) if whole_dents else None)
    wanted = Lattice(found.values.clone(), found.frame, found.tables)
    x = case.rows()
    weight = case.tensor(case.rng.random(len(x))) if case.rng.random() < 0.5 else 0.3
    case.kernels.splat(found, x, weight, 2)
    reference.splat(wanted, x, weight, 2)
    near(found.values, wanted.values, 1e-12)


def test_blur(case):
    taps = blur_taps(case.tensor(case.rng.uniform(2, 2.2, case.dim)))
    inner = case.tensor(case.rng.random(case.rng.integers(1, 9, case.dim)))
    values = torch.nn.functional.pad(inner, [taps.shape[1] // 2] * 2 * case.dim)
    near(case.kernels.blur(values.clone(), taps), reference.blur(values, taps), 1e-14)


def test_gather(case):
    lattice, x = case.lattice(), case.rows()
    found, wanted = (each.gather(lattice, x, (0, 1, 2)) for each in (case.kernels, reference))
    for pair in zip(found, wanted, strict=True):
        near(*pair, 1e-5 if case.dtype is torch.float32 else 1e-11)


def test_log_sum(case):
    dents, x = case.dents(), case.rows(torch.float64)
    found, wanted = (each.log_sum(dents, x, (0, 1)) for each in (case.kernels, reference))
    for pair in zip(found, wanted, strict=True):
        near(*pair, 1e-10)


@pytest.mark.parametrize("kind", ["lattice", "dents"])
def test_log_height_and_score(case, kind):
    field, x = getattr(case, kind)(), case.rows(torch.float64)
    found, wanted = (each.log_height_and_score(field, x) for each in (case.kernels, reference))
    for pair in zip(found, wanted, strict=True):
        near(*pair, 1e-10)


def test_descend(case):
    field, x = case.dents(), case.rows()[:20]
    found, wanted = (each.descend(field, x) for each in (case.kernels, reference))
    near(found[0], wanted[0], 1e-5)
    assert torch.equal(found[1], wanted[1])


def test_partition(case):
    """The two cut in different orders, so they agree on the groups' quality and not on members."""
    z, weight = case.rows(torch.float64), case.tensor(case.rng.uniform(0.5, 1, case.count))
    groups, scatters = 1 + case.count // 8, []
    for each in (case.kernels, reference):
        group = each.partition(z, weight, groups, 0.0)
        assert group.unique().tolist() == list(range(groups))
        offset = reference.cell_means(z, weight, group, groups)[2]
        scatters.append(float(weight @ offset.square().sum(1)))
    assert scatters[0] <= 1.3 * scatters[1] + 1e-20


def test_neighbours(case):
    points, queries = case.rows(torch.float64), case.rows(torch.float64)
    count = min(3, len(points))
    found, wanted = (each.neighbours(points, queries, count) for each in (case.kernels, reference))
    assert torch.equal(found, wanted)


def test_cell_keys(case):
    x = case.rows()
    rule = case.tensor([[-12] * case.dim, [2] * case.dim, 50 ** np.arange(case.dim)])
    assert torch.equal(case.kernels.cell_keys(x, rule), reference.cell_keys(x, rule))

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
        return Lattice(
            values, self.tensor(frame), tables.to(self.device), 0.7, basis=BASIS.to(self.device)
        )

    def dents(self):
        size = int(self.rng.choice([1, 31, 33, 400]))
        frame = self.frame(self.dim)
        spread = self.rng.random(size) * (self.rng.random(size) < 0.3)
        table = np.c_[self.rng.normal(0, 4, (size, self.dim)), self.rng.random(size), spread]
        images = tuple((int(axis), 3) for axis in np.flatnonzero(frame[2]))
        return Dents(self.tensor(table), self.tensor(frame), 1 / size, images)

    def wide_dents(self):
        """With rows near them, and a mask."""
        dim, size = self.rng.integers(17, 70), int(self.rng.choice([1, 40, 256, 600]))
        centres, bandwidth = self.rng.normal(3, 1, (size, dim)), self.rng.uniform(0.4, 2)
        spread = self.rng.random(size) * (self.rng.random(size) < 0.3) / 10
        table = np.c_[centres, self.rng.random(size), spread]
        frame = [bandwidth * self.rng.uniform(0.8, 1.2, dim), *np.zeros((2, dim))]
        x = centres[self.rng.integers(size, size=min(self.count, 130))]
        x = self.tensor(x + self.rng.normal(0, 0.5, x.shape), self.dtype)
        known = self.tensor(self.rng.random(x.shape) < 0.6, torch.bool)
        return Dents(self.tensor(table), self.tensor(frame), 1 / size, ()), x, known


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


@pytest.mark.parametrize("masked", [False, True])
def test_sums_in_many_dimensions(case, masked):
    dents, x, known = case.wide_dents()
    known = known if masked else None
    found, wanted = (each.log_sum(dents, x, (0, 1), known) for each in (case.kernels, reference))
    for pair in zip(found, wanted, strict=True):
        near(*pair, 2e-4 if case.dtype is torch.float32 else 1e-9)


def test_conditional_mean_top_terms_and_nearest(case):
    dents, x, known = case.wide_dents()
    both, count = (case.kernels, reference), min(3, len(dents.table))
    near(*(each.conditional_mean(dents, x, known) for each in both), 1e-4)
    near(*(each.top_terms(dents, x, count, known)[0].diff(dim=1).sum(1) for each in both), 0.02)
    barred = torch.arange(len(dents.table), device=x.device) % 2 == 1
    assert torch.equal(*(each.nearest(dents, x, 1, barred) for each in both))


def test_descend_in_many_dimensions(case):
    dents, x, free = (each if at == 0 else each[:5] for at, each in enumerate(case.wide_dents()))
    free = free if case.rng.random() < 0.5 else None
    found, wanted = (each.descend(dents, x, free) for each in (case.kernels, reference))
    near(found[0], wanted[0], 1e-4)
    assert found[1].all()


def test_partners_and_contract(case):
    dents = case.wide_dents()[0]
    table = dents.table[:150].repeat(2 if len(dents.table) == 1 else 1, 1)
    given = table, table[:, -2].clone(), dents.frame[0]
    found, wanted = (each.partners(*given) for each in (case.kernels, reference))
    near(found[1], wanted[1], 1e-3)
    outs = [table.new_empty(len(table) - len(table) // 2, table.shape[1]) for _ in range(2)]
    for each, out in zip((case.kernels, reference), outs, strict=True):
        each.contract(*given, *wanted, out)
    near(*outs, 1e-10)


def test_neighbours(case):
    points, queries = case.rows(torch.float64), case.rows(torch.float64)
    count = min(3, len(points))
    found, wanted = (each.neighbours(points, queries, count) for each in (case.kernels, reference))
    assert torch.equal(found, wanted)


def test_cell_keys(case):
    x = case.rows()
    rule = case.tensor([[-12] * case.dim, [2] * case.dim, 50 ** np.arange(case.dim)])
    assert torch.equal(case.kernels.cell_keys(x, rule), reference.cell_keys(x, rule))


def test_distance_counts(case):
    points = (2 * case.rows(torch.float64)).round() * 1.25  # with copies; a square is on no edge
    weight = case.tensor(case.rng.random(len(points)))
    found = case.kernels.distance_counts(points, weight, points[:9])
    near(found, reference.distance_counts(points, weight, points[:9]), 1e-12)
    squared = (points[:9, None] - points).square().sum(2)
    near(found[:, -1], (squared == 0).double() @ weight, 1e-12)
    near(found[:, : 8 * 48].sum(1), ((squared > 0) & (squared < 2**8)).double() @ weight, 1e-9)


def test_sums_where_some_rows_have_many_terms_and_some_few(case):
    crowd, apart = case.rng.normal(size=(700, 20)), 30 * case.rng.normal(size=(50, 20))
    table = np.c_[np.r_[crowd, apart], case.rng.random(750) + 0.1, np.zeros(750)]
    dents = Dents(case.tensor(table), case.tensor([[1.5] * 20, [0] * 20, [0] * 20]), 0.01, ())
    x = case.tensor(table[690:710, :20] + case.rng.normal(size=(20, 20)))
    for found, wanted in zip(
        case.kernels.log_sum(dents, x, (0, 1)), reference.log_sum(dents, x, (0, 1)), strict=True
    ):
        near(found, wanted, 1e-9)
    near(case.kernels.descend(dents, x)[0], reference.descend(dents, x)[0], 1e-5)


def test_log_sum_over_many_runs_of_tiles(case):
    size, frame = 5000, case.tensor(case.frame(case.dim))
    centres = case.rng.normal(size=(size, case.dim)) * case.rng.choice([1, 30, 900], (size, 1))
    table = case.tensor(np.c_[centres, 10 ** case.rng.uniform(-30, 0, size), np.zeros(size)])
    frame[1:], x = 0, table[::100, :-2] + 3
    dents = Dents(table[:4500], frame, 1.0, ())
    for filled in (4500, size):  # the last ones are appended unsorted
        dents.table = table[:filled]
        found, wanted = (each.log_sum(dents, x, (0, 1)) for each in (case.kernels, reference))
        near(torch.column_stack(found), torch.column_stack(wanted), 1e-8)

"""The short cut for one row, against the general path."""

import copy
import pickle
from functools import partial

import numpy as np
import oracle
import pytest
import torch
from helpers import near

from torchfoam import GridFoam, PointFoam, kernels

FOAMS = {
    "grid": lambda: GridFoam(2, 1.0, forgetting=0.01),
    "bounded": lambda: GridFoam(2, 1.0, bounds=[(-2, 2), None]),
    "points": lambda: PointFoam(2, 1.0, capacity=50),
    "automatic": lambda: PointFoam(2, forgetting=0.01),
}


def moved(foam):
    for each in foam.buffers():
        each.share_memory_()
    return foam


def swapped(foam):
    for name, each in copy.deepcopy(foam).learn(np.ones((3, 2))).state_dict().items():
        setattr(foam, name, each)
    return foam


def one_moved(at, foam):
    list(foam.buffers())[at].share_memory_()
    return foam


BETWEEN_ROWS = [
    moved,
    *(partial(one_moved, at) for at in (0, -4, -2, -1)),
    swapped,
    copy.deepcopy,
    lambda foam: pickle.loads(pickle.dumps(foam)),
    lambda foam: foam.learn(np.full((2, 2), 40.0)),
    lambda foam: foam.merge(copy.deepcopy(foam)),
    lambda foam: foam.forget(),
]


@pytest.mark.parametrize("name", FOAMS)
@pytest.mark.parametrize("change", BETWEEN_ROWS)
def test_it_agrees_whatever_comes_between_rows(name, change, rng):
    quick, general = FOAMS[name](), FOAMS[name]()
    for at, row in enumerate(torch.tensor(rng.normal(size=(90, 1, 2)) * 1.5)):
        if at % 30 == 20:
            quick, general = change(quick), change(general)
        found = quick.learn(row).recall(row)
        wanted = general.learn(row, weight=1.0).recall(row.repeat(2, 1))
        near(found.position, wanted.position[:1], 1e-6)
        assert found.converged.tolist() == wanted.converged[:1].tolist()
    x = rng.normal(size=(50, 2)) * 3
    near(quick(x), general(x), 1e-12)
    for key in ("clock", "witnesses", "stamps"):
        torch.testing.assert_close(quick.state_dict()[key], general.state_dict()[key])


@pytest.mark.parametrize("name", FOAMS)
@pytest.mark.parametrize("shape", [(2,), (1, 2)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_each_result_is_its_own(name, shape, dtype, rng):
    foam, row = FOAMS[name]().learn(rng.normal(size=(9, 2))), torch.zeros(shape, dtype=dtype)
    first, second = foam.recall(row), foam.recall(row)
    first.position.fill_(99), first.converged.fill_(False)
    assert (second.position.shape, second.converged.shape) == (shape, shape[:-1])
    assert second.position.dtype == dtype
    assert second.position.abs().max() < 9
    assert second.converged.all()


@pytest.mark.parametrize("kind", [GridFoam, PointFoam])
def test_single_rows_obey_the_choice_of_kernels(kind, monkeypatch):
    foam, row = kind(2, 1.0).learn(np.zeros((9, 2))), np.ones(2)
    monkeypatch.setattr(type(foam._storage), "row_adder", None)
    monkeypatch.setattr(type(foam._storage), "row_descender", None)
    with kernels.use("reference"):
        found = foam.learn(row).recall(row).position
    near(found, oracle.descend(np.r_[np.zeros((9, 2)), [row]], [row]), 0.01)

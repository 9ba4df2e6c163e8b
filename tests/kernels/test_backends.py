"""Each back end against the torch definition. Without a GPU, Triton runs in its interpreter."""

import multiprocessing
import os
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from comparing import compare
from helpers import WORKERS, near, python

from torchfoam import GridFoam, PointFoam, kernels

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")


@pytest.mark.parametrize("dim", [1, 2, 3, 4])
@pytest.mark.parametrize("count", [3, 3000])
@pytest.mark.slow
def test_the_default_kernels(make, device, dim, count):
    compare(device, make.func, dim, device, count, {0: (-4, 4)} if dim == 2 else None)


@needs_triton
@pytest.mark.slow
@pytest.mark.parametrize("job", ["grids", "dents"])
def test_triton_in_the_interpreter(job):
    python(WORKERS / "interpreted.py", job, env=os.environ | {"TRITON_INTERPRET": "1"})


@needs_triton
@pytest.mark.slow
@pytest.mark.parametrize(("capability", "dims", "wide"), [(80, "2", "128,768"), (90, "1,3", "384")])
def test_triton_compiles_without_spills(capability, dims, wide):
    lines = python(WORKERS / "compiled.py", capability, dims, wide).splitlines()
    assert len(lines) > 10
    assert not [line for line in lines if not line.endswith("stack: 0")]


@needs_triton
@pytest.mark.slow
@pytest.mark.parametrize("jobs", ["budgets", "without_triton", "answers threads rules"])
def test_on_a_pretend_gpu(jobs):
    assert python(WORKERS / "on_device.py", *jobs.split()).count("passed") == len(jobs.split())


def test_a_grid_past_32_bit_indices_is_refused():
    with pytest.raises(ValueError, match="over the limit"):
        GridFoam(2, 1.0, bounds=[(0, 2**15)] * 2)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_the_rest_of_the_definition(rng, backend):
    rows = rng.normal(size=(9000, 2)) + rng.choice([0, 8], (9000, 1))
    exact = GridFoam(2, 0.7).learn(rows)
    with kernels.use(backend):
        foam = PointFoam(2, 0.7, capacity=300).learn(rows)
        assert foam.size <= 300
        near(foam(rows[:99]), exact(rows[:99]), 0.01 * float(exact.attractors().depth[0]))
        near(foam.attractors(3).position, exact.attractors(3).position, 0.02)
        labels = foam.classify(rows, 3)
    assert torch.equal(labels, exact.classify(rows, 3))


@pytest.mark.parametrize("kind", [GridFoam, PointFoam])
def test_the_definition_in_inference_mode(kind):
    with kernels.use("reference"), torch.inference_mode():
        near(kind(1, 1.0).learn([0.0, 1.0]).recall([3.0, -2.0]).position, 0.5, 1e-3)


@pytest.mark.parametrize("count", range(2, 10))
def test_fewer_rows_than_pieces_of_work(rng, count, threads):
    foam = PointFoam(8, 3.0).learn(rng.normal(size=(6000, 8)))
    x = rng.normal(size=(count, 8))
    near(foam.recall(x).position, torch.stack([foam.recall(row).position for row in x]), 1e-6)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_deterministic_algorithms():
    torch.use_deterministic_algorithms(True)
    try:
        x = torch.randn(100_000, 2, device="cuda")
        assert torch.equal(*(GridFoam(2, 0.3, device="cuda").learn(x).grid for _ in range(2)))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_in_a_forked_child(rng, threads):
    x = rng.normal(size=(300_000, 2))
    foam = GridFoam(2, 1.0).learn(x)
    wanted = foam.force(x).numpy()
    assert torch.get_num_threads() == threads
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_equal(foam.force(x).numpy(), wanted), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0

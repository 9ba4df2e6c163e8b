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
@pytest.mark.parametrize("dim", [1, 2, 3, 4])
@pytest.mark.slow
def test_triton_in_the_interpreter(dim):
    python(WORKERS / "interpreted.py", dim, env=os.environ | {"TRITON_INTERPRET": "1"})


@needs_triton
@pytest.mark.parametrize("dim", [1, 2, 3, 4])
@pytest.mark.slow
def test_triton_compiles_for_sm_90(dim):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from torchfoam.kernels.cuda import lattice as cuda

    def build(kernel, **constants):
        kinds = dict.fromkeys(["values", "frame", "tables", "weight", "gain"], "*fp64")
        kinds |= dict.fromkeys(["x", "value", "gradient", "hessian"], "*fp32") | {"shape": "*i64"}
        kinds |= dict.fromkeys(constants, "constexpr")
        source = ASTSource(
            kernel, {name: kinds.get(name, "i32") for name in kernel.arg_names}, constants
        )
        return triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm

    for width in (4, 24):
        rows, nodes = cuda.tile(dim, width)
        # Triton turns an integer argument of 1 into a constant.
        for ones in ({}, {"count": 1, "copies": 1, "weight_step": 1}):
            built = build(cuda.splat_kernel, DIM=dim, WIDTH=width, ROWS=rows, NODES=nodes, **ones)
            assert built["cubin"]
            assert "add.f64" in built["ptx"]
    for order in range(3):
        assert build(cuda.gather_kernel, DIM=dim, ORDER=order, ROWS=cuda.tile(dim, 4)[0])["cubin"]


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
def test_deterministic_algorithms_choose_the_definition():
    torch.use_deterministic_algorithms(True)
    try:
        x = torch.randn(100_000, 2, device="cuda")
        assert kernels.backend(x) is kernels.reference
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

"""Compile each Triton kernel for one GPU, and print the registers and the stack that it takes."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import triton
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from torchfoam.kernels.cuda import dents, lattice, launch, screened

KINDS = {
    "*fp64": "values frame tables weight gain table origin log_unit log_gain log_height moments",
    "*fp32": "x rows value gradient hessian position out slack tile left bounds window",
    "*i64": "shape lists",
    "*i1": "rested free known",
    "fp32": "rounding negligible tolerance",
}


def variants(dims, wide):
    for dim in dims:
        for width in (4, 24):
            rows, nodes = lattice.tile(dim, width)
            yield (
                lattice.splat_kernel,
                {"DIM": dim, "WIDTH": width, "ROWS": rows, "NODES": nodes},
                {},
            )
        yield lattice.gather_kernel, {"DIM": dim, "ORDER": 2, "ROWS": lattice.tile(dim, 4)[0]}, {}
        yield lattice.descend_kernel, lattice.descent_constants(dim), {}
    for dim in (*dims, *wide):
        constants = dents.constants(dim, dim == 2)
        yield dents.descend_kernel, constants | {"MASKED": False}, {"x": "*fp64"}
        if dim <= 16:
            yield dents.sum_kernel, constants, {"gradient": "*fp64"}
    for dim in wide:
        yield screened.fill_kernel, screened.constants(dim) | {"DENTS": True}, {"rows": "*fp64"}
        yield screened.refine_kernel, screened.constants(dim) | {"MASKED": False, "MOMENTS": 1}, {}


def build(kernel, constants, special, capability):
    options = {"maxnreg": launch.registers(constants), "num_warps": constants.pop("num_warps", 4)}
    kinds = {name: kind for kind, names in KINDS.items() for name in names.split()} | special
    kinds |= dict.fromkeys(constants, "constexpr")
    source = ASTSource(
        kernel, {name: kinds.get(name, "i32") for name in kernel.arg_names}, constants
    )
    cubin = triton.compile(source, GPUTarget("cuda", capability, 32), options).asm["cubin"]
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "kernel.cubin").write_bytes(cubin)
        command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return re.search(r"REG:(\d+) STACK:(\d+)", report).groups()  # spills go to the stack


if __name__ == "__main__":
    capability, dims, wide = (
        int(sys.argv[1]),
        *([*map(int, each.split(","))] for each in sys.argv[2:]),
    )
    for kernel, constants, special in variants(dims, wide):
        registers, stack = build(kernel, constants, special, capability)
        print(kernel.__name__, constants["DIM"], registers, "registers, stack:", stack, flush=True)

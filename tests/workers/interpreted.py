"""Run with TRITON_INTERPRET=1: the Triton kernels, on CPU tensors."""

import sys

from comparing import compare

from torchfoam import GridFoam

if __name__ == "__main__":
    dim = int(sys.argv[1])
    compare("cuda", GridFoam, dim, "cpu", 3, {0: (-4, 4)} if dim < 3 else None)
    compare("cuda", GridFoam, dim, "cpu", {1: 12_000, 2: 900, 3: 900, 4: 700}[dim])

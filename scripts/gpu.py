"""The CUDA tests, and the races against plain torch, on this machine's GPU.

python scripts/gpu.py
"""

import subprocess
import sys
from pathlib import Path

import torch

TESTS = ["tests/kernels", "tests/foam", "tests/storage", "tests/layer", "tests/landscape"]
TESTS += ["tests/tracker", "tests/test_particles.py", "tests/test_estimator.py", "tests/audio"]


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("torch sees no CUDA device")
    commands = [
        ["-m", "pytest", "-q", "-k", "cuda", *TESTS],
        ["scripts/benchmark.py", "--device", "cuda", "--only", "torch:"],
    ]
    root = Path(__file__).parents[1]
    raise SystemExit(max(subprocess.call([sys.executable, *each], cwd=root) for each in commands))


if __name__ == "__main__":
    main()

"""Every call into a private part of torch or scikit-learn.

`tests/test_compat.py` has a test for each, which fails by its name when the library moves.
"""

import ctypes
import math
import operator
from typing import Any

import numpy as np
import torch


def in_func_transform() -> bool:
    """Whether `torch.func` is transforming the running code."""
    return torch._C._are_functorch_transforms_active()


def in_backward() -> bool:
    """Whether autograd is running a backward pass in this thread."""
    return torch._C._current_graph_task_id() != -1


def in_function_forward() -> bool:
    """Whether the running code is the `forward` of a `torch.autograd.Function`."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def under_saving_hooks() -> bool:
    """Whether `torch.autograd.graph.saved_tensors_hooks` is in force."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def next_node_number() -> int:
    """The number that autograd will give to this thread's next operation."""
    return torch.autograd._get_sequence_nr()


def running_node_number() -> float:
    """The number of the operation whose backward is running, or infinity."""
    node = torch._C._current_autograd_node()
    return node._sequence_nr() if node else math.inf


#: `torch.jit.is_tracing` in a third of the time, for code that is not being compiled.
in_jit_trace = torch._C._is_tracing

#: How many times torch has written to a tensor in place.
version = operator.attrgetter("_version")


def leave_out_of_ddp(wrapper: Any, names: list[str]) -> None:
    """Keep a `DistributedDataParallel` that is being made from broadcasting these buffers."""
    wrapper.parameters_to_ignore.update(names)


def openmp_parallel() -> Any:
    """`GOMP_parallel` of the OpenMP runtime that torch has loaded, or None if it has none."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def onednn_product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a @ b.T` of float32 CPU matrices. The public route to oneDNN copies all three."""
    return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")


def sample_weights(given: Any, rows: int) -> np.ndarray:
    """One float64 weight per row, checked with scikit-learn's own messages."""
    from sklearn.utils.validation import _check_sample_weight

    table = np.empty((rows, 0))
    return _check_sample_weight(given, table, dtype=np.float64, ensure_non_negative=True)

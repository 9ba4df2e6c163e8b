"""Each private call into a library. A failure here means that the library has moved."""

import math
import sys

import pytest
import torch
import torch.distributed as dist
from torch.nn.modules.module import register_module_module_registration_hook

from torchfoam import _compat


def test_in_func_transform():
    seen = []
    torch.func.grad(lambda x: (seen.append(_compat.in_func_transform()), x)[1])(torch.ones(()))
    assert (seen, _compat.in_func_transform()) == ([True], False)


def test_in_jit_trace():
    assert _compat.in_jit_trace() is torch.jit.is_tracing() is False


def test_in_backward():
    seen, x = [], torch.ones((), requires_grad=True)
    x.register_hook(lambda _: seen.append(_compat.in_backward()))
    (2 * x).backward()
    assert (seen, _compat.in_backward()) == ([True], False)


def test_in_function_forward():
    class Asks(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * _compat.in_function_forward()

    assert Asks.apply(torch.ones(())) == 1
    with torch.inference_mode():
        assert not _compat.in_function_forward()
    with torch.no_grad():
        assert not _compat.in_function_forward()


def test_under_saving_hooks():
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
        assert _compat.under_saving_hooks()
    assert not _compat.under_saving_hooks()


def test_node_numbers():
    seen, x = [], torch.ones((), requires_grad=True)
    number = _compat.next_node_number()
    y = 2 * x
    y.grad_fn.register_prehook(lambda _: seen.append(_compat.running_node_number()))
    y.backward()
    assert (seen, _compat.running_node_number()) == ([number], math.inf)


@pytest.mark.skipif(sys.platform != "linux", reason="other builds use other runtimes")
def test_openmp_parallel():
    assert _compat.openmp_parallel()


def test_version():
    x = torch.zeros(1)
    before = _compat.version(x)
    assert _compat.version(x.detach().add_(1)) == before + 1


def test_leave_out_of_ddp(tmp_path):
    dist.init_process_group("gloo", f"file://{tmp_path / 'store'}", world_size=1, rank=0)
    hook = register_module_module_registration_hook(
        lambda parent, name, _: _compat.leave_out_of_ddp(parent, ["running_var"])
    )
    try:
        wrapper = torch.nn.parallel.DistributedDataParallel(torch.nn.BatchNorm1d(1))
    finally:
        hook.remove()
        dist.destroy_process_group()
    assert set(wrapper.named_module_buffers) == {"running_mean", "num_batches_tracked"}


def test_sample_weights():
    assert _compat.sample_weights(2, 3).tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="Negative"):
        _compat.sample_weights([1, -1], 2)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
def test_onednn_product():
    a, b = torch.randn(2, 40, 30, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu"):
        found = _compat.onednn_product(a, b), _compat.onednn_product(a.T.contiguous(), b.T)
    torch.testing.assert_close(found, (a @ b.T, a.T @ b))

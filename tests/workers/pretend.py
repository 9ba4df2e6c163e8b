"""A pretend GPU. `device="pretend"` holds CPU numbers but keeps CUDA's rules.

Mixing it with CPU tensors raises, `.numpy()` raises, backward runs on autograd's device thread, and
torchfoam picks its CUDA back end. `COUNT` tallies launches, and `SYNCS` the waits for the device by
source line. Triton's launches are answered by `standins`. An exception in backward aborts the
process, so this is only imported by workers.
"""

import sys
from collections import Counter
from contextlib import nullcontext
from functools import cache

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("pretend")
torch.pretend.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
torch.pretend.get_rng_state = lambda *_: torch.get_rng_state()
torch.pretend.set_rng_state = lambda *_: None
torch.pretend.device = lambda _: nullcontext()
DEVICE, aten = torch.device("pretend:0"), torch.ops.aten
COUNT, SYNCS = Counter(), Counter()
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # these take CPU indices
_WAITS = {"_local_scalar_dense", "nonzero", "equal", "_unique2", "bincount", "masked_select"}
_WAITS |= {"_linalg_eigh", "isin"}


def _sync(why):
    frame = sys._getframe()
    while frame.f_back and "/torchfoam/" not in frame.f_code.co_filename:
        frame = frame.f_back
    SYNCS[f"{frame.f_code.co_filename.split('/torchfoam/')[-1]}:{frame.f_lineno} {why}"] += 1


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True

    def __new__(cls, real):
        self = cls._make_wrapper_subclass(
            cls, real.shape, real.stride(), real.storage_offset(), dtype=real.dtype, device=DEVICE
        )
        self.real_ = real
        return self

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()

    def __repr__(self):
        return f"pretend({self.real_})"

    def __reduce_ex__(self, _):  # as `torch.load(map_location="cpu")` would give it back
        return self.detach().cpu().__reduce_ex__(_)

    def __deepcopy__(self, _):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy) if isinstance(self, torch.nn.Parameter) else copy

    @classmethod
    def __torch_dispatch__(cls, op, _, args=(), kwargs=None):
        return _run(op, *args, **kwargs or {})


def _map(function, value):
    if isinstance(value, torch.Tensor):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)([_map(function, each) for each in value])
    return value


@cache
def _about(op):
    composite = op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    return op.overloadpacket.__name__, composite, torch.Tag.inplace_view in op.tags


def _run(op, *args, **kwargs):
    (name, composite, reshapes), tensors = _about(op), []
    if composite:
        return op.decompose(*args, **kwargs)  # inference mode skips this step

    def unwrap(t):
        tensors.append(t)
        return getattr(t, "real_", t)

    real_args, real_kwargs = _map(unwrap, args), {k: _map(unwrap, v) for k, v in kwargs.items()}
    host = [t for t in tensors if not isinstance(t, Pretend)]
    there = torch.device(kwargs.get("device") or DEVICE).type == "pretend"
    if name in ("copy_", "_to_copy"):
        if (host or not there) and tensors[0].numel():
            _sync("copy")
    elif name in _INDEXING and isinstance(args[0], Pretend):
        for index in args[1]:
            if index is not None and (index.dtype == torch.bool or not isinstance(index, Pretend)):
                _sync("index")
        host = [t for t in args[2:3] if not isinstance(t, Pretend)]
    if name not in ("copy_", "_to_copy") and any(t.ndim for t in host):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    if host and host[0] is args[0] and op._schema.is_mutable and name != "copy_":
        raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    if kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if op is aten.median.dim and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError("median CUDA with indices output has no deterministic implementation")
    if name == "_linalg_eigh" and args[0].shape[:-2].numel() > 32_000:
        raise RuntimeError("cusolver error: CUSOLVER_STATUS_INVALID_VALUE")
    if name in _WAITS:
        _sync(name)
    if "device" in kwargs:
        real_kwargs["device"] = torch.device("cpu")
    given = {id(getattr(t, "real_", t)): t for t in tensors} if op._schema.is_mutable else {}
    result = op(*real_args, **real_kwargs)
    if reshapes:  # such as `transpose_`: the wrapper's shape must follow
        with torch._C._DisableTorchDispatch():
            torch._C._set_meta_in_tls_dispatch_include(True)
            op(*args, **kwargs)
            torch._C._set_meta_in_tls_dispatch_include(False)
    elif not (op.is_view or "empty" in name or name in ("_unsafe_view", "_local_scalar_dense")):
        COUNT["launches"] += 1

    def wrap(t):
        if id(t) in given or not there:
            return given.get(id(t), t)
        with torch.inference_mode(args[0].is_inference()) if op.is_view else nullcontext():
            return Pretend(t)

    return _map(wrap, result)


_library = torch.library.Library("aten", "IMPL")
_MAKERS = "empty.memory_format empty_strided arange arange.start arange.start_step linspace"
for _op in [*_MAKERS.split(), "eye", "eye.m", "hann_window"]:
    _overload = getattr(getattr(aten, _op.split(".")[0]), (_op + ".default").split(".")[1])
    _library.impl(_op, lambda *a, _op=_overload, **k: _run(_op, *a, **k), "PrivateUse1")
_library.impl("_copy_from", lambda a, b, _=False: _run(aten.copy_.default, b, a), "PrivateUse1")
_autocast = torch.library.Library("_", "IMPL")
_autocast.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")

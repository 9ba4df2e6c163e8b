"""Two of torch's wrappers treat every buffer as a fixed tensor, which a foam's memory is not.

`DistributedDataParallel` would broadcast it at every step, and `AveragedModel` would copy or
average it number by number. Torch announces each submodule that is registered, so a wrapper is
met here just as it takes its model.
"""

from functools import cache, partial
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel

from .._compat import leave_out_of_ddp
from ..foam import Foam


@cache
def watch_wrappers() -> None:
    register_module_module_registration_hook(_meet)


def _meet(parent: nn.Module, name: str, model: nn.Module | None) -> None:
    if name != "module" or model is None:
        return
    if isinstance(parent, DistributedDataParallel):  # the layer keeps the ranks' foams equal
        for path, foam in _foams(model).items():
            leave_out_of_ddp(parent, [key for key, _ in foam.named_buffers(path)])
    elif isinstance(parent, AveragedModel) and _foams(model):
        wrapper: Any = parent
        wrapper.update_parameters = partial(_update_average, parent)


def _foams(model: nn.Module) -> dict[str, Foam]:
    modules = model.named_modules(remove_duplicate=False)
    return {path: each for path, each in modules if isinstance(each, Foam)}


def _update_average(averaged: AveragedModel, model: nn.Module) -> None:
    """Average all but the foams. Two memories have no average, so it takes the live one.

    A layer shares it until that layer itself learns, which spares a copy at every step.
    """
    own, live = _foams(averaged.module), _foams(model)
    with Foam.hidden():
        type(averaged).update_parameters(averaged, model)
    for (path, foam), source in zip(own.items(), live.values(), strict=True):
        holder = averaged.module.get_submodule(path.rpartition(".")[0])
        if hasattr(holder, "share_foam"):
            holder.share_foam(source)  # type: ignore[operator]
        else:
            foam.load_state_dict(source.state_dict())

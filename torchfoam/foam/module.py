"""How a foam's state behaves as an `nn.Module` in `state_dict`, `to`, copies and pickles."""

import threading
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..checks import PRECISE, non_negative
from ..landscape import Landscape
from ..space import Space
from ..storage import Storage
from .clock import Clock


class FoamModule(nn.Module):
    def __init__(self, storage: Storage, forgetting: float, dtype: torch.dtype | None) -> None:
        super().__init__()
        if dtype is not None and dtype not in PRECISE:
            raise ValueError(f"dtype must be torch.float32, torch.float64 or None, got {dtype}")
        self._storage = storage
        self.forgetting = non_negative(forgetting, "forgetting")
        self.register_buffer(storage.name, storage.buffer)
        self._dtype = dtype
        self._learned_float64 = False
        self._clock = Clock()
        self._landscape: Landscape | None = None
        self._lock = threading.RLock()

    @property
    def space(self) -> Space:
        """The axes: it checks rows, and measures between them in bandwidths."""
        return self._storage.space

    @property
    def dim(self) -> int:
        return self.space.dim

    @property
    def bandwidth(self) -> Tensor:
        """The standard deviation of a dent along each axis."""
        return self.space.bandwidth.clone()

    @property
    def periodic(self) -> dict[int, tuple[float, float]]:
        return dict(self.space.periodic)

    @property
    def device(self) -> torch.device:
        return self.space.device

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of attractors and samples."""
        return self._dtype or (torch.float64 if self._learned_float64 else torch.float32)

    def result_type(self, rows: Tensor) -> torch.dtype:
        """The dtype of what is read at these rows."""
        return self._dtype or rows.dtype

    @property
    def time(self) -> float:
        """The time that has passed."""
        return self._clock.time

    @property
    def mass(self) -> float:
        """The weight that is remembered."""
        return self._clock.mass

    @property
    def outside(self) -> float:
        """The remembered weight that fell outside the bounds."""
        return self._clock.outside * self._clock.mass

    @property
    def effective_rows(self) -> float:
        """How many equal rows would give the density its present sampling noise."""
        return 1 / self._clock.noise if self._clock.noise else 0.0

    def _commit(self, clock: Clock, float64: bool = False) -> None:
        """Finish a change of the storage. `float64` says that such rows were learned."""
        # Through `__dict__`: `nn.Module.__setattr__` would take longer than learning a row.
        own = self.__dict__
        own["_clock"] = clock
        own["_learned_float64"] |= float64
        own["_landscape"] = None
        self._buffers[self._storage.name] = self._storage.buffer

    def _require(self, settings: Tensor, action: str) -> None:
        own = self._storage.settings()
        if settings.shape != own.shape:
            raise ValueError(f"{action} of another storage or dim than this foam's {self.dim}")
        names = ["bandwidth", "periodic range", "periodic range", "bounds", "bounds"]
        for name, theirs, ours in zip(names, settings.tolist(), own.tolist(), strict=False):
            if theirs != ours:
                raise ValueError(f"{action} with different {name}: {theirs} against {ours}")

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        with self._lock:
            storage = self._storage
            time, mass, noise, outside = self._clock
            values = [time, mass, noise, outside, storage.total, self._learned_float64]
            clock = storage.space.frame.new_tensor(values)
            state = storage.state() | {"clock": clock, "settings": storage.settings()}
        destination.update({prefix + key: value for key, value in state.items()})

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        _, _, missing, unexpected, errors = rest
        keys = {*self._storage.keys, "clock", "settings"}
        state = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        missing += [prefix + key for key in sorted(keys - set(state))]
        unexpected += [prefix + key for key in sorted(set(state) - keys)]
        if not keys <= set(state):
            return
        try:
            self._require(state["settings"], "it was saved")
            values = [non_negative(value, "its clock") for value in state["clock"].tolist()]
            time, mass, noise, outside, total, float64 = values
            with self._lock, torch.no_grad():
                self._storage.restore(state, total)
                self._learned_float64 = bool(float64)
                self._commit(Clock(time, mass, noise, outside))
        except ValueError as error:
            errors.append(f"cannot load {prefix.rstrip('.') or 'the foam'}: {error}")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a parent to its device and to float32 or float64, but never cast the memory."""
        with self._lock, torch.inference_mode(False):
            moved = [fn(torch.zeros(1, dtype=kind, device=self.device)) for kind in PRECISE]
            if moved[0].dtype == moved[1].dtype and moved[0].dtype in PRECISE:
                self._dtype = moved[0].dtype
            if moved[0].device != self.device:
                self._storage.move(moved[0].device)
                self._commit(self._clock)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in super().__getstate__().items() if key != "_lock"}
        return state | {"_landscape": None, "_buffers": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_lock": threading.RLock()})
        self._storage.move(self._storage.buffer.device)  # `torch.load` may have mapped it elsewhere
        self._commit(self._clock)

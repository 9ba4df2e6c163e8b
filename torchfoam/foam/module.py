"""A foam's state as an `nn.Module` has it: in buffers, `state_dict`, `to`, copies and pickles.

All the state is in the buffers. Beside them the foam keeps a storage and a clock in Python, so
that no call waits for a device to learn the mass. Tools such as `functional_call` swap the buffers
without a word, so every call begins with `_current`, which rebuilds those two if that has happened.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling, is_exporting

from .._compat import version
from ..checks import non_negative
from ..kernels import eager
from ..landscape import Landscape
from ..space import Space
from ..storage import Storage
from ..tensors import PRECISE, packer
from .clock import Clock
from .novelty import Calibration
from .unsized import Unsized
from .witnesses import Witnesses, slot_at, turn_between

#: Where the bandwidth comes from: the constructor, the foam itself, or a later change.
GIVEN, AUTOMATIC, CHANGED = range(3)
_hidden = ContextVar("torchfoam.hidden", default=False)
_CLOCK_SIZE = 7
_pack_clock = packer(_CLOCK_SIZE)
_ADDED_IN_FORMAT_2 = ("witnesses", "stamps")


class FoamModule(nn.Module):
    def __init__(
        self, storage: Storage, forgetting: float, dtype: torch.dtype | None, source: int = GIVEN
    ) -> None:
        super().__init__()
        if dtype is not None and dtype not in PRECISE:
            raise ValueError(f"dtype must be torch.float32, torch.float64 or None, got {dtype}")
        self.forgetting = non_negative(forgetting, "forgetting")
        self._dtype = dtype
        self._lock = threading.RLock()
        self._learned_float64 = False
        self._bandwidth_source = source
        self._install(storage, Clock(), Witnesses.empty(storage.space.dim, storage.space.device))

    @property
    def space(self) -> Space:
        """The axes: it checks rows, and measures between them in bandwidths."""
        return self._current().space

    @property
    def dim(self) -> int:
        """The number of columns."""
        return self._storage.space.dim

    @property
    def bandwidth(self) -> Tensor:
        """The standard deviation of a dent along each axis."""
        return self.space.bandwidth.clone()

    @property
    def periodic(self) -> dict[int, tuple[float, float]]:
        """The range of each axis that wraps around."""
        return dict(self._storage.space.periodic)

    @property
    def device(self) -> torch.device:
        """Where the memory is."""
        return self._buffers["clock"].device  # type: ignore[union-attr]

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of attractors and samples."""
        self._current()
        return self._dtype or (torch.float64 if self._learned_float64 else torch.float32)

    def result_type(self, rows: Tensor) -> torch.dtype:
        """The dtype of what is read at these rows."""
        return self._dtype or rows.dtype

    def _now(self) -> Clock:
        FoamModule._current(self)  # the clock does not depend on a trained bandwidth
        return self._clock

    @property
    def time(self) -> float:
        """The time that has passed."""
        return self._now().time

    @property
    def mass(self) -> float:
        """The weight that is remembered."""
        return self._now().mass

    @property
    def outside(self) -> float:
        """The remembered weight that fell outside the bounds."""
        return self._now().outside * self._clock.mass

    @property
    def effective_rows(self) -> float:
        """How many equal rows would give the density its present sampling noise."""
        return 1 / self._clock.noise if self._now().noise else 0.0

    # Between the buffers and the storage

    def _install(
        self, storage: Storage, clock: Clock, witnesses: Witnesses, borrowed: bool = False
    ) -> None:
        """Make these the foam's own. `borrowed` tensors are copied before anything is written."""
        self._storage = storage
        self._witnesses = witnesses
        self._slots = len(witnesses.rows)
        storage.borrowed = borrowed
        self._calibration: Calibration | None = None
        with torch.inference_mode(False):
            self._published = storage.space.frame.new_zeros(_CLOCK_SIZE)
            settings = storage.settings()
        self._clock_memory: Any = self._published.numpy().data if self._published.is_cpu else None
        self._written = (0.0,) * len(self._published)
        self._buffers.update(storage.state())
        self._buffers.update(clock=self._published, settings=settings)
        self._buffers.update(witnesses=witnesses.rows, stamps=witnesses.stamps)
        self._commit(clock)
        self._mark = version(self._published), self._published.data_ptr()

    def _commit(self, clock: Clock, float64: bool = False, shortcut: Any = None) -> None:
        """Finish a change, of `float64` rows or not. Only a `shortcut` that made it outlives it."""
        # Through `__dict__`: `nn.Module.__setattr__` would take longer than learning a row.
        own = self.__dict__
        storage = own["_storage"]
        own["_clock"] = clock
        own["_landscape"] = None
        own["_shortcut"] = shortcut
        own["_learned_float64"] = float64 = float64 or own["_learned_float64"]
        if own["_buffers"][storage.name] is not storage.buffer:
            self._buffers.update(storage.state())
        time, mass, noise, outside = clock
        total, source = storage.total, own["_bandwidth_source"]
        if memory := own["_clock_memory"]:
            return _pack_clock(memory, 0, time, mass, noise, outside, total, float64, source)
        values = time, mass, noise, outside, total, float64, source
        for at, value in enumerate(values):  # a copy from the host would wait for the device
            if value != self._written[at]:
                self._published[at].fill_(value)
        own["_written"] = values
        own["_mark"] = version(self._published), self._published.data_ptr()

    _clock: Clock
    _landscape: Landscape | None
    _shortcut: Any

    def _current(self) -> Storage:
        """The storage, rebuilt first if the buffers have been replaced or written to."""
        clock = self._buffers["clock"]
        if is_compiling():
            if is_exporting():  # the program keeps the present tensors, so they must not change
                self._storage.borrowed = True
            elif clock is not self._published:
                self._adopt()
        elif clock is not self._published or self._mark != (version(clock), clock.data_ptr()):
            self._adopt()
        return self._storage

    def _writable(self) -> Storage:
        """The storage, for a caller who holds the lock."""
        if self._current().borrowed:
            self._restore(self._buffers, self._storage.space.device, borrow=False)
        return self._storage

    @eager
    def _adopt(self) -> None:
        with self._lock:
            state: Any = self._buffers
            if not any(each.is_meta for each in state.values()):
                self._restore(state, state["clock"].device, borrow=True)

    def _restore(self, state: Mapping[str, Any], device: torch.device, borrow: bool) -> None:
        """Take on a state of format 1 or 2, or raise `ValueError` unchanged."""
        values = [non_negative(value, "its clock") for value in state["clock"].tolist()]
        time, mass, noise, outside, total, float64, *later = values
        source = int(later[0]) if later else GIVEN
        settings = state["settings"].tolist()
        follows = self._follows_bandwidth(source)
        self._require(settings, "it was saved", skip_bandwidth=follows)
        storage = self._storage.like(self._storage.space.with_bandwidth(settings[0], device))
        clock = Clock(time, mass, noise, outside)

        def own(key: str) -> Tensor:
            dtype = self._buffers[key].dtype if key == "origin" else torch.float64  # type: ignore[union-attr]
            return state[key].detach().to(device, dtype, copy=not borrow).contiguous()

        with torch.inference_mode(False):
            storage.restore({key: own(key) for key in storage.keys}, total)
            witnesses = Witnesses(own("witnesses"), own("stamps")) if later else None
            witnesses = witnesses or self._stand_ins(storage, clock)
        if witnesses.rows.shape != self._witnesses.rows.shape:
            raise ValueError(f"its witnesses have the shape {tuple(witnesses.rows.shape)}")
        self._learned_float64 = bool(float64)
        if source or follows:
            self._bandwidth_source = source or CHANGED
        self._install(storage, clock, witnesses, borrow)

    def _follows_bandwidth(self, source: int) -> bool:
        """Whether to take the bandwidth of a state, rather than require it to be this foam's."""
        return source != GIVEN or self._bandwidth_source != GIVEN

    def _stand_ins(self, storage: Storage, clock: Clock) -> Witnesses:
        """Format 1 kept no rows, so rows like those learned take their place."""
        witnesses = Witnesses.empty(storage.space.dim, storage.space.device)
        slots, age = len(witnesses.rows), self.forgetting * clock.time
        if storage.total and clock.outside < 1:
            rows = storage.typical_rows(min(slots, round(1 / clock.noise) + 1))
            turn = turn_between(-float("inf"), clock.turnover(self.forgetting), slots)
            weight = clock.noise * clock.mass
            witnesses.take(rows, weight, weight, weight * len(rows), age, turn)
        return witnesses

    def _slot(self, clock: Clock) -> int:
        return slot_at(clock.turnover(self.forgetting), self._slots)

    def _require(self, settings: list[list[float]], action: str, skip_bandwidth: bool) -> None:
        own = self._storage.settings_list()
        if (len(settings), len(settings[0])) != (len(own), self.dim):
            raise ValueError(f"{action} of another storage or dim than this foam's {self.dim}")
        names = ["bandwidth", "periodic range", "periodic range", "bounds", "bounds"]
        for name, theirs, ours in list(zip(names, settings, own, strict=False))[skip_bandwidth:]:
            if theirs != ours:
                raise ValueError(f"{action} with different {name}: {theirs} against {ours}")

    # Torch's hooks

    @staticmethod
    @contextmanager
    def hidden() -> Iterator[None]:
        """Within this, foams are left out of their parents' modules, parameters and buffers."""
        token = _hidden.set(True)
        try:
            yield
        finally:
            _hidden.reset(token)

    def named_modules(self, *arguments: Any, **options: Any) -> Iterator[tuple[str, Any]]:
        if is_compiling() or not _hidden.get():
            yield from super().named_modules(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        found: Any = super().__getattr__(name)
        unsized = name in self.__dict__["_buffers"] and found.is_meta
        return found.as_subclass(Unsized) if unsized else found

    def __setattr__(self, name: str, value: Any) -> None:
        buffers = self.__dict__.get("_buffers", ())
        loading = name in buffers and buffers[name].is_meta
        if loading:
            buffers[name] = value
            self._adopt()  # once the last of them has come
        else:
            super().__setattr__(name, value)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Copies, so that later learning does not change them."""
        with self._lock:
            if not is_compiling():
                self._current()
            super()._save_to_state_dict(destination, prefix, keep_vars)
            for key in () if keep_vars else self._buffers:
                destination[prefix + key] = destination[prefix + key].clone()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        _, _, missing, unexpected, errors = rest
        state = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        needed = set(self._buffers)
        if "clock" in state and state["clock"].numel() < len(self._published):
            needed -= set(_ADDED_IN_FORMAT_2)
        missing += [prefix + key for key in sorted(needed - set(state))]
        unexpected += [prefix + key for key in sorted(set(state) - needed)]
        meta = self._storage.space.device.type == "meta"
        try:
            if needed <= set(state):
                with self._lock:
                    device = state["clock"].device if meta else self.device
                    self._restore(state, device, borrow=False)
            elif meta:  # loaders of sharded files hand over one tensor at a time
                for key in needed & set(state):
                    setattr(self, key, state[key])
        except ValueError as error:
            errors.append(f"cannot load {prefix.rstrip('.') or 'the foam'}: {error}")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a parent to its device and to float32 or float64, but never cast the memory.

        On a device with no float64 the memory stays where it is.
        """
        with self._lock, torch.inference_mode(False):
            here = FoamModule._current(self).space.device  # a parameter may not be filled in yet
            single = fn(torch.zeros(1, dtype=torch.float32, device=here))
            try:
                double = fn(torch.zeros(1, dtype=torch.float64, device=here))
            except TypeError:
                return self
            if single.dtype == double.dtype and single.dtype in PRECISE:
                self._dtype = single.dtype
            if single.device != here and _has_float64(single.device):
                self._move(single.device)
                buffers, self._buffers = self._buffers, {}
                super()._apply(fn)  # a trained bandwidth
                self._buffers = buffers
        return self

    def _move(self, device: torch.device) -> None:
        space = self._storage.space
        if "meta" in (device.type, space.device.type):  # nothing is there to carry over
            storage = self._storage.like(space.with_bandwidth(space.widths, device))
            self._install(storage, Clock(), Witnesses.empty(space.dim, device))
        else:
            source = self._bandwidth_source
            self._restore(self._buffers, device, borrow=self._storage.borrowed)
            self._bandwidth_source = source

    def _replicate_for_data_parallel(self) -> Self:
        replica = super()._replicate_for_data_parallel()
        replica.__dict__.update(_lock=threading.RLock(), _published=None, _shortcut=None)
        return replica

    def __getstate__(self) -> dict[str, Any]:
        """With copies, as multiprocessing would otherwise share the buffers between two foams."""
        with self._lock:
            storage = self._current()
            state = super().__getstate__()
            for key in ("_lock", "_landscape", "_calibration", "_clock_memory", "_shortcut"):
                state[key] = None
            state["_buffers"] = {key: each.clone() for key, each in state["_buffers"].items()}
            state["_witnesses"] = Witnesses(*(state["_buffers"][k] for k in _ADDED_IN_FORMAT_2))
            return state | {"_storage": storage.recipe()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        kind, (dim, widths, periodic), option = state["_storage"]
        device = state["_buffers"]["clock"].device  # `torch.load` may have mapped it elsewhere
        storage = kind(Space(dim, widths, periodic, device), option)
        super().__setstate__(state | {"_lock": threading.RLock(), "_storage": storage})
        if device.type == "meta":
            self._move(device)
        else:
            self._restore(self._buffers, device, borrow=True)


def _has_float64(device: torch.device) -> bool:
    try:
        torch.zeros(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True

"""The foam on points, and the three ways in which it comes by its bandwidth."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..kernels import tracing
from ..scale.likelihood import choose_bandwidth
from ..space import Device, Periodic, Space
from ..storage import Batch, Points, Storage
from .clock import epoch
from .model import Foam
from .module import AUTOMATIC, CHANGED, GIVEN


class PointFoam(Foam):
    """A foam that keeps the dents themselves, for any dimension and an unbounded domain.

    It is exact up to `capacity` dents. Past that it merges the dents that are cheapest to merge,
    keeping their mass, mean and spread, so a small capacity makes it a codebook.

    Args:
        dim: The number of columns.
        bandwidth: The standard deviation of a dent: one number, or one per axis. With None the
            foam chooses it from what it remembers, and again whenever half of that is new. An
            `nn.Parameter` is trained with the rest of a model.
        forgetting: The paper's k, which is `log(2) / half-life`.
        capacity: The most dents to keep.
        periodic: `{axis: (low, high)}` for the axes that wrap around.

    >>> foam = PointFoam(3, bandwidth=1.0).learn([[0, 0, 0], [0, 0, 1], [9, 9, 9]])
    >>> foam.recall([2.0, 1.0, 0.0]).position.abs().round(decimals=3).tolist()
    [0.0, 0.0, 0.5]
    >>> rows = torch.randn(500, 64, generator=torch.Generator().manual_seed(0))
    >>> torch.allclose(PointFoam(64).learn(rows).recall(rows + 0.3).position, rows, atol=1e-3)
    True
    """

    kind = "PointFoam"
    _storage: Points

    def __init__(
        self,
        dim: int,
        bandwidth: Any = None,
        *,
        forgetting: float = 0.0,
        capacity: int = 32_768,
        periodic: Periodic | None = None,
        device: Device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        trained = isinstance(bandwidth, nn.Parameter)
        device = bandwidth.device if trained and device is None else device
        space = Space.provisional(dim, periodic, device)
        space = space if bandwidth is None else space.with_bandwidth(bandwidth)
        source = AUTOMATIC if bandwidth is None else GIVEN
        super().__init__(Points(space, capacity), forgetting, dtype, source)
        if trained:
            self.bandwidth = bandwidth

    @property
    def capacity(self) -> int:
        """The most dents that it holds."""
        return self._storage.capacity

    @property
    def size(self) -> int:
        """The number of dents held."""
        return len(self._current().buffer)

    @property
    def blur(self) -> float:
        """The spread that merged dents stand in for: its RMS per axis, in bandwidths."""
        self._current()
        return self._storage.blur()

    def coarsen(self, within: float) -> Self:
        """Merge the dents that lie within this many bandwidths of each other."""
        with self._lock:
            self._writable()
            self._storage.coarsen(within)
            self._calibration = None
            self._commit(self._clock)
        return self

    def merge(self, other: Foam) -> Self:
        with self._lock:
            super().merge(other)
            if self.automatic:
                self._choose_bandwidth()
                self._commit(self._clock)
        return self

    def forget(self) -> Self:
        with self._lock:
            super().forget()
            if self.automatic:  # the chosen bandwidth was part of the memory
                self._set_bandwidth(Space.provisional(self.dim, self.periodic, None).widths)
                self._commit(self._clock)
        return self

    def options(self) -> dict[str, Any]:
        chosen = {"bandwidth": None} if self.automatic else {}
        return super().options() | {"capacity": self.capacity} | chosen

    def _cue(self, x: Any, known: Any) -> tuple[Tensor, Tensor, tuple[int, ...]]:
        rows, shape = self.space.rows(x)
        mask = known if isinstance(known, Tensor) else torch.from_numpy(np.array(known))
        if mask.dtype is not torch.bool:
            raise TypeError(f"known must be boolean, got {mask.dtype}")
        if self.dim == 1 and mask.shape == shape:
            mask = mask[..., None]
        try:
            mask = mask.to(rows.device).expand(*shape, self.dim).reshape(rows.shape).contiguous()
        except RuntimeError:
            raise ValueError(
                f"known must broadcast to {(*shape, self.dim)}, got shape {tuple(mask.shape)}"
            ) from None
        return rows.where(mask, 0), mask, shape

    # The bandwidth

    @property
    def automatic(self) -> bool:
        """Whether the foam chooses its bandwidth."""
        self._current()
        return self._bandwidth_source == AUTOMATIC

    @property
    def bandwidth(self) -> Tensor:
        """The standard deviation of a dent along each axis; or the parameter, if it is one.

        Assigning to it keeps the memory. None makes it automatic.
        """
        trained = self._parameters.get("bandwidth")
        return self.space.bandwidth.clone() if trained is None else trained

    @bandwidth.setter
    def bandwidth(self, value: Any) -> None:
        with self._lock:
            self._writable()
            trained = isinstance(value, nn.Parameter)
            if value is not None:
                self._set_bandwidth(value.detach().abs() if trained else value)
            self._parameters.pop("bandwidth", None)
            self._parameters.update({"bandwidth": value} if trained else {})
            self._bandwidth_source = AUTOMATIC if value is None else CHANGED
            if value is None:
                self._choose_bandwidth()
            self._commit(self._clock)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "bandwidth":  # torch would file a parameter away without calling the setter
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    def _set_bandwidth(self, bandwidth: Any) -> None:
        self._storage.set_bandwidth(bandwidth)
        with torch.inference_mode(False):
            self._buffers["settings"] = self._storage.settings()

    def _choose_bandwidth(self) -> None:
        storage = self._storage
        chosen = choose_bandwidth(storage.buffer, storage.space) if len(storage.buffer) else None
        if chosen is not None:
            self._set_bandwidth(chosen)

    def _current(self) -> Storage:
        storage: Any = Foam._current(self)
        storage.trained = trained = self._parameters.get("bandwidth")
        if trained is not None and not (tracing() or trained.is_meta):
            with self._lock:
                if trained.detach().abs().expand(self.dim).tolist() != storage.space.widths:
                    self._set_bandwidth(trained.detach().abs())
                    self._buffers["dents"] = storage.buffer
                    self._landscape = None
        return storage

    def _add(self, batch: Batch, before: float, after: float) -> None:
        """An automatic bandwidth is chosen at each row that begins an epoch.

        A choice that the next would replace before any merge has used it is passed over, so the
        result does not depend on how the rows were batched.
        """
        storage = self._storage
        if self._bandwidth_source != AUTOMATIC or epoch(before) == epoch(after):
            return storage.add(batch)
        count = len(batch.rows)
        weight = torch.as_tensor(batch.weight, dtype=torch.float64, device="cpu").expand(count)
        running = np.concatenate([[0], weight.numpy().cumsum()])
        epochs = epoch(
            after + np.log((storage.total + running[1:]) / (storage.total + running[-1]))
        )
        first = epoch(before) if storage.total else -np.inf
        stops = (np.flatnonzero(np.diff(epochs, prepend=first) > 0) + 1).tolist()
        start = 0
        for stop, following in zip([*stops, count], [*stops[1:], None, None], strict=False):
            if following and len(storage.buffer) + following - start <= storage.capacity:
                continue
            if stop > start:
                part = batch.weight if isinstance(batch.weight, float) else batch.weight[start:stop]
                total = running[stop] - running[start]
                storage.add(Batch(batch.rows[start:stop], part, float(total), batch.box))
                if stop in stops[-1:] or following:
                    self._choose_bandwidth()
            start = stop

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        """A trained bandwidth is also in `settings`, so a foam of any kind can take the state."""
        key = prefix + "bandwidth"
        buffers = {name: value for name, value in state_dict.items() if name != key}
        super()._load_from_state_dict(buffers, prefix, *rest)
        trained = self._parameters.get("bandwidth")
        if trained is None or prefix + "settings" not in state_dict:
            return
        self._bandwidth_source = CHANGED
        self._commit(self._clock)
        widths = state_dict[prefix + "settings"][0]
        saved = state_dict.get(key, widths[: trained.numel()].view(trained.shape))
        if saved.shape != trained.shape:
            rest[-1].append(f"cannot load {key} of shape {tuple(saved.shape)}")
        elif trained.is_meta:
            self._parameters["bandwidth"] = nn.Parameter(saved.clone(), trained.requires_grad)
        else:
            with torch.no_grad():
                trained.copy_(saved)

"""Clusters that are found again after each batch, and keep their numbers."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..checks import as_int, non_negative, periods
from ..patterns import Patterns, Reservoir

if TYPE_CHECKING:
    from ..foam import Foam
    from .fixed import FixedWidth

_FOLLOWED = 2000  # rows by which old clusters are known among the new
_MANY = 100_000  # rows, from which it pays to classify them by the cells that they lie in
_CELL = 0.5  # bandwidths; two such cells fit between the clusters' finest details


class Clusters:
    """With no bandwidth it stands on `Patterns`, and loads torch only for a foam or many rows."""

    def __init__(
        self,
        dim: int,
        bandwidth: Any = None,
        count: int | None = None,
        significance: float | None = None,
        periodic: Any = None,
        device: Any = None,
    ) -> None:
        self.periodic = periods(periodic, dim)
        self._given = bandwidth
        self._count = None if count is None else as_int(count, "n_clusters", 1)
        self._significance = significance and non_negative(significance, "significance")
        self._device = device
        self._reservoir = Reservoir(dim)
        self._foam: Foam | None = None
        self._found: Patterns | FixedWidth

    def add(self, x: np.ndarray, weight: np.ndarray | None, last: bool) -> np.ndarray:
        """Take in finite rows, and give their clusters. `last` says that no others are expected."""
        kept = self._reservoir
        followed = kept.rows[:: 1 + len(kept.rows) // _FOLLOWED]
        before = self.classify(followed) if len(followed) else None
        if self._given is not None:
            self._learn(x, weight, last)
        kept.add(x, weight)
        if self._given is None:
            self._found, self._foam = self._patterns(), None
        found = self._found
        size = len(found.centres)
        self._numbers = np.append(np.arange(size), -1)
        self.bandwidth = found.bandwidth()
        if before is not None:
            self._numbers[:-1] = _carried_over(before, self.classify(followed), size)
        order = self._numbers[:-1].argsort()
        self.centres = found.centres[order]
        self.shares = found.shares[order]
        self.barriers = found.barriers[order]
        self.parents = self._numbers[found.parents[order]]
        if isinstance(found, Patterns) and len(kept.rows) == kept.given:
            return self._numbers[found.labels[-len(x) :]]
        labels = self.classify(x)
        if isinstance(found, Patterns) and kept.given == len(x):
            self.shares = np.bincount(labels + 1, weight, size + 1)[1:] / kept.mass
        return labels

    def _patterns(self) -> Patterns:
        return Patterns(
            self._reservoir.rows,
            self._reservoir.weight,
            periodic=self.periodic,
            count=self._count,
            significance=self._significance,
        )

    def _learn(self, x: np.ndarray, weight: np.ndarray | None, last: bool) -> None:
        from .fixed import FixedWidth, foam_for

        foam = self._foam
        if foam is None:
            rows = (x if weight is None else x[weight > 0]) if last else None
            foam = foam_for(rows, self._given, x.shape[1], self.periodic, self._device)
        counts = weight is not None and (weight == weight.round()).all()
        self._foam = foam.learn(x, weight=weight, count=np.maximum(weight, 1) if counts else 1.0)  # type: ignore[arg-type]
        self._found = FixedWidth(foam, self._count, self._significance)

    def classify(self, x: np.ndarray) -> np.ndarray:
        """The cluster in whose basin each row lies, or −1."""
        found = self._found
        if len(x) < _MANY or not isinstance(found, Patterns):
            return self._numbers[found.classify(x)]
        import torch

        from ..landscape.labels import label_rows
        from ..space import Space
        from ..tensors import as_float_tensor

        def label(rows: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(self._numbers[found.classify(rows.numpy())])

        space = Space(x.shape[1], _CELL * self.bandwidth, None, "cpu")
        return label_rows(label, as_float_tensor(x, "X"), space).numpy()

    def foam(self) -> "Foam":
        """With no bandwidth given, it is made of the sample's rows that are not stray."""
        if self._foam is None:
            from ..foam import PointFoam

            assert isinstance(self._found, Patterns)
            kept = self._reservoir
            foam = PointFoam(
                kept.rows.shape[1], self.bandwidth, periodic=self.periodic, device=self._device
            )
            used = self._found.labels >= 0
            weight = kept.weight[used] * (kept.mass / kept.weight.sum())
            self._foam = foam.double().learn(kept.rows[used], weight=weight)
        return self._foam

    @property
    def cut(self) -> dict[str, Any]:
        """The arguments with which the foam's `attractors` come nearest to these clusters."""
        if isinstance(self._found, Patterns):
            return {"significance": 0.0, "count": len(self.centres)}
        return self._found.cut

    def map(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of some of the rows given, and their places in a 2-D layout."""
        some, places = (
            self._found if isinstance(self._found, Patterns) else self._patterns()
        ).map()
        return self._reservoir.numbers[some], places

    def strongest_split(self) -> tuple[np.ndarray, float] | None:
        """`Patterns.strongest_split`; None at a given bandwidth."""
        return self._found.strongest_split() if isinstance(self._found, Patterns) else None


def _carried_over(before: np.ndarray, after: np.ndarray, size: int) -> np.ndarray:
    """A number below `size` for each new cluster, such that the most rows keep theirs."""
    from scipy.optimize import linear_sum_assignment

    both = (before >= 0) & (before < size) & (after >= 0)
    shared = np.bincount(after[both] * size + before[both], minlength=size * size)
    return linear_sum_assignment(shared.reshape(size, size), maximize=True)[1]

"""Clustering with no parameters, as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from ._compat import sample_weights
from .checks import as_float_tensor, as_int, non_negative
from .foam import Foam, Periodic, PointFoam
from .kernels import backend
from .space import Space
from .sweep import Sample, choose_bandwidth, foam_for, significance_for


class FoamClustering(ClusterMixin, BaseEstimator):
    """Clusters are the basins of a foam's significant attractors. Stray rows get the label −1.

    It takes arrays, data frames and tensors, and chooses the storage. Sample weights scale each
    row's dent, as repeating the row would.

    Args:
        bandwidth: One number, or one per column. By default it is found from the data, whatever
            the columns' units; `partial_fit` finds it from the first batch.
        n_clusters: Cut the hierarchy of patterns to at most this many.
        significance: As in `Foam.attractors`. By default it follows the number of rows.
        periodic: `{column index: (low, high)}` for the columns that wrap around.
        device: Where the foam lives; by default, where the first rows are.

    Attributes:
        labels_: The cluster of each row of the last batch.
        cluster_centers_: The attractors, deepest first.
        shares_: Each cluster's part of the mass.
        bandwidth_: One per column.
        foam_: The foam. `foam_.attractors(**cut_)` gives the clusters with their barriers.

    >>> rng = np.random.default_rng(0)
    >>> x = np.r_[rng.normal(0, 1, (300, 2)), rng.normal(8, 1, (100, 2)), [[-9999, 0]]]
    >>> np.unique_counts(FoamClustering().fit_predict(x)).counts.tolist()
    [1, 300, 100]
    """

    def __init__(
        self,
        bandwidth: Any = None,
        *,
        n_clusters: int | None = None,
        significance: float | None = None,
        periodic: Periodic | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.n_clusters = n_clusters
        self.significance = significance
        self.periodic = periodic
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        return self._start(X, sample_weight, streaming=False)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch. Clusters are numbered by depth, so their numbers may change."""
        if not hasattr(self, "foam_"):
            return self._start(X, sample_weight, streaming=True)
        x = self._rows(X, reset=False)
        self._learn(self.foam_, x, _weights(sample_weight, x))
        return self._label(x)

    def predict(self, X: Any) -> np.ndarray:
        """The cluster in whose basin each row lies."""
        check_is_fitted(self, "foam_")
        return self.foam_.classify(self._rows(X, reset=False), **self.cut_).cpu().numpy()

    def score_samples(self, X: Any) -> np.ndarray:
        """`Foam.familiarity` at each row: a log density that goes on falling far from the data."""
        check_is_fitted(self, "foam_")
        return self.foam_.familiarity(self._rows(X, reset=False)).cpu().numpy()

    def _rows(self, X: Any, reset: bool) -> Tensor:
        if isinstance(X, Tensor) and X.ndim == 2 and X.numel():
            validate_data(self, X, reset=reset, skip_check_array=True)
            return as_float_tensor(X.detach(), "X").contiguous()
        X = X.detach().cpu() if isinstance(X, Tensor) else X
        return as_float_tensor(
            validate_data(self, X, reset=reset, dtype=["float64", "float32"]), "X"
        )

    def _start(self, X: Any, sample_weight: Any, streaming: bool) -> Self:
        if self.n_clusters is not None:
            as_int(self.n_clusters, "n_clusters", 1)
        x = self._rows(X, reset=True).to(self.device)
        space = Space(
            x.shape[1], 1e-30 if self.bandwidth is None else self.bandwidth, self.periodic, x.device
        )
        space.check(x, backend(x).extent(x))
        rows, weight = x, _weights(sample_weight, x)
        if weight is not None:
            rows, weight = x[weight > 0], weight[weight > 0]
        sample = Sample.of(rows, weight)
        self._unit, self._swept = sample.unit, None
        if self.bandwidth is None:
            self.bandwidth_ = choose_bandwidth(sample, space.periodic, self.n_clusters)
            self._swept = sample.weight.sum()
        else:
            self.bandwidth_ = np.array(space.widths)
        options: dict[str, Any] = {"periodic": self.periodic, "dtype": torch.float64}
        if streaming:  # later batches may lie anywhere
            foam: Foam = PointFoam(
                space.dim, self.bandwidth_, capacity=4096, device=x.device, **options
            )
        else:
            foam = foam_for(rows, self.bandwidth_, **options)
        self.foam_ = sample.learned(foam) if sample.part == 1 else self._learn(foam, rows, weight)
        return self._label(x)

    def _learn(self, foam: Foam, x: Tensor, weight: Tensor | None) -> Foam:
        count = 1.0 if weight is None else (weight / self._unit).clamp_min(1)
        return foam.learn(x, weight=weight, count=count)

    def _label(self, x: Tensor) -> Self:
        foam, count = self.foam_, self.n_clusters
        if self.significance is not None:
            significance = non_negative(self.significance, "significance")
        else:
            # Rows beyond those that were swept make real patterns plainer, so ask for more.
            more = (foam.mass / self._swept) ** 0.5 if self._swept else 2.0
            significance = min(significance_for(foam.dim) * max(more, 1.0), 3.0)
            if foam.landscape().significant(significance).sum() < (count or 1):
                significance, count = 0.0, count or (1 if self._swept else None)
        self.cut_: dict[str, Any] = {"significance": significance, "count": count}
        found = foam.attractors(**self.cut_)
        self.cluster_centers_, self.shares_ = (
            found.position.cpu().numpy(),
            found.share.cpu().numpy(),
        )
        self.labels_ = foam.classify(x, **self.cut_).cpu().numpy()
        return self


def _weights(sample_weight: Any, x: Tensor) -> Tensor | None:
    if sample_weight is None:
        return None
    given = sample_weight.detach().cpu() if isinstance(sample_weight, Tensor) else sample_weight
    weight = sample_weights(given, len(x))
    if not weight.any():
        raise ValueError("sample_weight must hold at least one non-zero weight")
    return as_float_tensor(weight, "sample_weight").to(x.device)

"""Clustering with no parameters, as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from ._compat import sample_weights
from .clusters import Clusters
from .foam import Foam, Periodic
from .tensors import as_float_tensor


class FoamClustering(ClusterMixin, BaseEstimator):
    """Clusters are basins that significant barriers part. Stray rows get the label −1.

    It takes arrays, data frames and tensors, of any number of columns. A row's sample weight
    counts as repeating the row would.

    Args:
        bandwidth: One number, or one per column: the clusters are then the basins of a foam with
            that bandwidth. By default each row has a width of its own, set by its neighbours.
        n_clusters: Cut the hierarchy of patterns to at most this many.
        significance: The least barrier, in standard errors. By default it follows the data's size.
        periodic: `{column index: (low, high)}` for the columns that wrap around.
        device: Where `foam_` lives; by default, where the first rows are.

    Attributes:
        labels_: The cluster of each row of the last batch.
        cluster_centers_: The attractors. `fit` numbers them deepest first.
        shares_: Each cluster's part of the mass.
        parents_: The cluster that each would first merge into, or −1 for the deepest.
        barriers_: The height of that merge in standard errors, up to 50.
        bandwidth_: One per column, as given; or else one that suits a density of the rows.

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
        """Find the clusters of these rows, and forget any others."""
        return self._add(X, sample_weight, first=True, last=True)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch, and find what `fit` would of all the rows so far.

        Clusters keep their numbers, but when some merge, the last ones take the numbers set free.
        """
        return self._add(X, sample_weight, first=not hasattr(self, "labels_"), last=False)

    def predict(self, X: Any) -> np.ndarray:
        """The cluster in whose basin each row lies."""
        check_is_fitted(self, "labels_")
        return self._clusters.classify(self._rows(X, reset=False))

    def score_samples(self, X: Any) -> np.ndarray:
        """`Foam.familiarity` at each row: a log density that goes on falling far from the data."""
        return self.foam_.familiarity(self._rows(X, reset=False)).cpu().numpy()

    @property
    def foam_(self) -> Foam:
        """A foam of the rows, at `bandwidth_`. `foam_.attractors(**cut_)` are its main minima."""
        check_is_fitted(self, "labels_")
        return self._clusters.foam()

    def _rows(self, X: Any, reset: bool) -> np.ndarray:
        X = as_float_tensor(X.detach(), "X").cpu().numpy() if isinstance(X, Tensor) else X
        return validate_data(self, X, reset=reset, dtype=["float64", "float32"])

    def _add(self, X: Any, sample_weight: Any, first: bool, last: bool) -> Self:
        x = self._rows(X, reset=first)
        weight = _weights(sample_weight, len(x))
        if first:
            device = X.device if self.device is None and isinstance(X, Tensor) else self.device
            options = self.n_clusters, self.significance, self.periodic, device
            clusters = Clusters(x.shape[1], self.bandwidth, *options)
        else:
            clusters = self._clusters
        self.labels_ = clusters.add(x, weight, last)
        self._clusters: Clusters = clusters
        self.cluster_centers_ = clusters.centres
        self.shares_ = clusters.shares
        self.parents_ = clusters.parents
        self.barriers_ = clusters.barriers
        self.bandwidth_ = clusters.bandwidth
        self.cut_ = clusters.cut
        return self


def _weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    given = sample_weight.detach().cpu() if isinstance(sample_weight, Tensor) else sample_weight
    weight = sample_weights(given, rows)
    if not weight.any():
        raise ValueError("sample_weight must hold at least one non-zero weight")
    return weight

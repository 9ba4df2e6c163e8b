"""The clusters of all the rows given so far: what `FoamClustering` and `cluster` share."""

from .running import Clusters

__all__ = ["Clusters"]

"""A foam as a layer of a larger model."""

from .module import FoamLayer

__all__ = ["FoamLayer"]

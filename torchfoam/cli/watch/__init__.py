"""`torchfoam watch`"""

from .command import run

__all__ = ["run"]

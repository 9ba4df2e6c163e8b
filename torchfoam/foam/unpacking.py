"""A foam from its packed form."""

from collections.abc import Mapping
from typing import Any

from ..space import Device
from .grid import GridFoam
from .model import Foam
from .points import PointFoam


def unpack_foam(packed: Mapping[str, Any], device: Device | None = None) -> Foam:
    """The foam that `Foam.pack` described."""
    kind = {"GridFoam": GridFoam, "PointFoam": PointFoam}[packed["kind"]]
    foam: Foam = kind(**packed["options"], device=device)
    foam.load_state_dict(packed["state"])
    return foam

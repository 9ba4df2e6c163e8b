"""Opening whatever torchfoam has saved."""

from importlib import import_module
from typing import Any

from . import archive
from .foam import Device

_HOMES = {"Foam": ".foam", "Tracker": ".tracker", "Memory": ".music"}


def load(path: archive.PathLike, *, device: Device | None = None) -> Any:
    """The foam, tracker or music memory in a file written by its `save`. No code in it is run.

    Raises:
        ValueError: The file is cut off, damaged, foreign, or from a newer release.
    """
    content = archive.read(path)
    if content.get("kind") == "Watcher":  # the state of `torchfoam watch`
        with archive.rebuilding(path):
            content = {"kind": "Tracker", "content": content["content"]["tracker"]}
        if content["content"] is None:
            raise ValueError(f"{path} was saved during the warm-up, and holds no tracker yet")
    with archive.rebuilding(path):
        kind = getattr(import_module(_HOMES[content["kind"]], __package__), content["kind"])
        loaded = kind.unpack(content["content"])
    return loaded if device is None else loaded.to(device)

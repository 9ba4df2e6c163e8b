"""Opening whatever torchfoam has saved."""

from typing import Any

from . import archive
from .foam import unpack_foam
from .space import Device
from .tracker import Tracker


def _unpack_memory(content: Any) -> Any:
    from .music import Memory  # which loads the audio libraries

    return Memory.unpack(content)


_UNPACK: dict[str, Any] = {"Foam": unpack_foam, "Tracker": Tracker.unpack, "Memory": _unpack_memory}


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
        loaded = _UNPACK[content["kind"]](content["content"])
    return loaded if device is None else loaded.to(device)

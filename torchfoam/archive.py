"""Saved files: atomic to write, versioned, and safe to read."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .saving import PathLike, write_atomically

VERSION = 2


def write(path: PathLike, kind: str, content: dict[str, Any]) -> None:
    """Save tensors and plain Python values as an object of the class named `kind`."""
    data = io.BytesIO()
    torch.save({"format": "torchfoam", "version": VERSION, "kind": kind, "content": content}, data)
    write_atomically(path, data.getbuffer())


def read(path: PathLike) -> dict[str, Any]:
    """What `write` saved, on the CPU. No code in the file is run."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:  # torch does not verify the checksums
                stored = all(part.compress_type == zipfile.ZIP_STORED for part in archive.filelist)
                if not stored or archive.testzip():
                    raise zipfile.BadZipFile
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
        except MemoryError:
            raise
        except Exception as error:  # damaged bytes surface as almost any exception
            raise ValueError(f"{path} is cut off, damaged, or not a torchfoam file") from error
    if not isinstance(content, dict) or content.get("format") != "torchfoam":
        raise ValueError(f"{path} is not a torchfoam file; it was not written by save()")
    if content.get("version") not in range(1, VERSION + 1):
        raise ValueError(
            f"{path} has format version {content.get('version')}, newer than the {VERSION} that "
            "this release reads; upgrade torchfoam"
        )
    return content


@contextmanager
def rebuilding(path: PathLike) -> Iterator[None]:
    """Blame the file for content that does not make the object that it claims to hold."""
    try:
        yield
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise ValueError(f"{path} is damaged: {type(error).__name__}: {reason}") from error

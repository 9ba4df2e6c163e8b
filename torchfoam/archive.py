"""Saved files: atomic to write, versioned, and safe to read."""

import io
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

VERSION = 2
PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, data: bytes | memoryview) -> None:
    """Give `path` all of `data`, or leave it as it was."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
            target.write_bytes(data)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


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

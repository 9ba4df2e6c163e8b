"""Writing a file so that neither a crash nor another writer loses anything."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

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


@contextmanager
def sole_writer(path: PathLike | None, wait: float = 0.0) -> Iterator[None]:
    """Keep other processes from `path` until this one leaves or dies; or raise after `wait` s."""
    if path is None:
        yield
        return
    from filelock import FileLock, Timeout

    target = Path(os.path.realpath(path))
    try:
        held = FileLock(target.with_name(f".{target.name[:100]}.lock")).acquire(wait)
    except Timeout:
        raise ValueError(f"{path} is in use by another torchfoam command") from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    with held:
        yield

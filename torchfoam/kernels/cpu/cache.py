"""Where compiled loops are kept between runs.

Left to itself, Numba writes inside the package, where the files outlive an uninstall, and rebuilds
a loop only when that loop's own file changes. So the cache is in the user's cache folder, under a
digest of all the kernels' sources and of those beside the loop.
"""

import hashlib
import inspect
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

_SETTINGS: Any = numba.config


@cache
def folder(home: Path) -> Path | None:
    """The folder for the loops that are written in `home`, or None if it cannot be written."""
    digest = hashlib.sha256()
    here = Path(__file__).parent
    for source in sorted(path for each in {here, here.parent, home} for path in each.glob("*.py")):
        digest.update(source.read_bytes())
    root = _SETTINGS.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    try:
        path = Path(root).expanduser() / "torchfoam" / digest.hexdigest()[:16]
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except (OSError, RuntimeError):  # the second: the user has no home
        return None
    return path


def keep(loop: Any) -> Callable[..., Any]:
    """Let a Numba function use the cache. With no folder, it is compiled anew in each process."""
    if path := folder(Path(inspect.getfile(loop.py_func)).parent):
        users_own = _SETTINGS.CACHE_DIR
        _SETTINGS.CACHE_DIR = str(path)
        try:
            loop.enable_caching()
        finally:
            _SETTINGS.CACHE_DIR = users_own
    return loop

"""How loops are compiled and shared between threads.

Numba's own `parallel=True` hangs forked DataLoader workers and changes torch's thread count, so the
loops release the GIL and are handed to threads here. Torch's OpenMP threads spin for milliseconds
after each operation and would halve the speed of any others, so they are the ones to use. A forked
child, where they are gone, and a torch without them get a pool.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from typing import Any

import numba.extending
import torch

from ... import FIRST_PROCESS
from ..._compat import openmp_parallel
from .cache import keep

OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}
INLINE: Any = OPTIONS | {
    "forceinline": True,
    "no_cpython_wrapper": True,
}

inline: Callable[..., Any] = numba.njit(**INLINE)
#: For a helper that is large, or called from many places.
helper: Callable[..., Any] = numba.njit(**INLINE | {"forceinline": False})
#: For helpers whose sums may be reordered, so that they vectorise.
_REORDER: Any = {"fastmath": {"contract", "reassoc", "nsz"}, "no_cpython_wrapper": True}
reordering: Callable[..., Any] = numba.njit(**OPTIONS | _REORDER)
intrinsic: Any = numba.extending.intrinsic
#: Gives a function a body that is chosen, when compiling, by the types of its arguments.
implements: Any = partial(numba.extending.overload, jit_options=INLINE, strict=False)

_WORTH_A_THREAD = 50_000  # nanoseconds


_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_OPENMP = openmp_parallel()


def brief(loop: Callable[..., Any]) -> Callable[..., Any]:
    """As `kernel`, for a loop that ends sooner than the GIL could be handed over."""
    return keep(numba.njit(**OPTIONS)(loop))


def kernel(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop on first use, to run without the GIL."""
    return keep(numba.njit(nogil=True, **OPTIONS)(loop))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="torchfoam")


def _on_threads(work: Callable[[], None], threads: int) -> None:
    if _OPENMP and os.getpid() == FIRST_PROCESS:
        _OPENMP(_TASK(lambda _: work()), None, torch.get_num_threads(), 0)
    else:
        helpers = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
        work()
        wait(helpers)


def threads_for(nanoseconds: float) -> int:
    """How many of torch's threads a job of about this length deserves."""
    if nanoseconds < 2 * _WORTH_A_THREAD:
        return 1
    return min(torch.get_num_threads(), int(nanoseconds / _WORTH_A_THREAD))


def share(job: Callable[[int, int, int], None], count: int, threads: int, pieces: int = 1) -> None:
    """Call `job(piece, start, stop)` over `range(count)`, cut into `pieces` for each thread."""
    if threads == 1:
        job(0, 0, count)
        return
    pieces *= threads
    queue, errors = iter(range(pieces)), []

    def work() -> None:
        try:
            for piece in queue:
                job(piece, count * piece // pieces, count * (piece + 1) // pieces)
        except BaseException as error:  # it cannot pass through OpenMP
            errors.append(error)

    _on_threads(work, threads)
    if errors:
        raise errors[0]


def each_row(loop: Callable[..., None], count: int, nanoseconds: float, *arguments: Any) -> None:
    """Run `loop(*arguments, start, stop)` over independent rows that each take about that long."""
    if count < 2 or (threads := min(threads_for(count * nanoseconds), count)) == 1:
        loop(*arguments, 0, count)
    else:
        share(lambda _, start, stop: loop(*arguments, start, stop), count, threads, pieces=4)

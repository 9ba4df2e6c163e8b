"""How loops are compiled and shared between threads.

Numba's own `parallel=True` hangs forked DataLoader workers and changes torch's thread count, so the
loops release the GIL and run on a pool that a forked child makes afresh.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numba
import torch

OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
INLINE: dict[str, Any] = OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

kernel: Callable[..., Any] = numba.njit(nogil=True, cache=True, no_cfunc_wrapper=True, **OPTIONS)
inline: Callable[..., Any] = numba.njit(**INLINE)

_WORTH_A_THREAD = 150_000  # nanoseconds


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="torchfoam")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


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
    queue = iter(range(pieces))

    def work() -> None:
        for piece in queue:
            job(piece, count * piece // pieces, count * (piece + 1) // pieces)

    helpers = [_pool().submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        wait(helpers)
    for helper in helpers:
        helper.result()


def each_row(loop: Callable[..., None], count: int, nanoseconds: float, *arguments: Any) -> None:
    """Run `loop(*arguments, start, stop)` over independent rows that each take about that long."""
    threads = threads_for(count * nanoseconds)
    if threads == 1:
        loop(*arguments, 0, count)
    else:
        share(lambda _, start, stop: loop(*arguments, start, stop), count, threads, pieces=4)

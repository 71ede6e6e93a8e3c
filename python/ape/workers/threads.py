"""Holding a running process's numerical libraries to a number of threads."""

import contextlib
from collections.abc import Callable

import threadpoolctl


def thread_limit(threads: int | None) -> Callable[[], contextlib.AbstractContextManager[object]]:
    """A function whose context holds the libraries that are loaded by now to `threads`."""
    pools = threadpoolctl.ThreadpoolController()
    blas = pools.select(user_api="blas").lib_controllers

    def limit() -> contextlib.AbstractContextManager[object]:
        if threads is None or max((pool.num_threads for pool in blas), default=None) == threads:
            return contextlib.nullcontext()  # asking is much quicker than setting
        held: contextlib.AbstractContextManager[object] = pools.limit(limits=threads)
        return held

    return limit

"""Holding a running process's numerical libraries to a number of threads."""

import contextlib
from collections.abc import Callable
from functools import partial

import threadpoolctl


def thread_limit(threads: int | None) -> Callable[[], contextlib.AbstractContextManager[object]]:
    """A maker of contexts, for the libraries that are loaded by now."""
    pools = threadpoolctl.ThreadpoolController()
    counts = [pool["num_threads"] for pool in pools.select(user_api="blas").info()]
    if threads is None or max(counts, default=None) == threads:
        return contextlib.nullcontext
    return partial(pools.limit, limits=threads)

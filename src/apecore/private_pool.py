"""Memory for CUDA graphs, which keep using the addresses that they were captured with."""

import weakref
from typing import Self

from apecore import pool


class PrivatePool:
    """A pool whose blocks are allocated and reused only inside `with private_pool:`.

    It can be entered many times. Keep it for as long as any CUDA graph that was captured in it.
    """

    def __init__(self) -> None:
        self._pool = pool.Pool(parent=pool.POOL)
        weakref.finalize(self, self._pool.close).atexit = False

    @property
    def nbytes(self) -> int:
        return self._pool.borrowed_nbytes

    def __enter__(self) -> Self:
        self._outer, pool.CURRENT.pool = pool.CURRENT.pool, self._pool
        return self

    def __exit__(self, *_: object) -> None:
        pool.CURRENT.pool = self._outer

"""Memory for CUDA graphs, which keep using the addresses that they were captured with."""

import weakref
from typing import Self

from apecore import pool
from apecore.linalg.handles import open_handles


class PrivatePool:
    """What is allocated inside `with memory:` is reused only there. It can be entered many times.

    Keep it for as long as any graph that was captured within it.
    """

    def __init__(self) -> None:
        self._pool = pool.Pool(lender=pool.POOL)
        self._handles: list[object] = []  # a graph uses their workspaces too
        weakref.finalize(self, self._pool.dissolve).atexit = False

    @property
    def nbytes(self) -> int:
        return self._pool.borrowed_nbytes

    def __enter__(self) -> Self:
        self._outer, pool.CURRENT.pool = pool.CURRENT.pool, self._pool
        return self

    def __exit__(self, *_: object) -> None:
        pool.CURRENT.pool = self._outer
        self._handles = [*{*self._handles, *open_handles()}]

"""Readable, unique names that depend only on a graph's structure."""

from collections import Counter
from collections.abc import Iterable


class Namer:
    """Hands out names, never the same one twice.

    >>> names = Namer(reserved=["Dot_1"])
    >>> names.numbered("Dot"), names.plain("x"), names.plain("x")
    ('Dot_2', 'x', 'x_2')
    """

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = set(reserved)
        self._counts: Counter[str] = Counter()

    def plain(self, stem: str) -> str:
        if stem in self._taken:
            self._counts[stem] = max(self._counts[stem], 1)
            return self.numbered(stem)
        self._taken.add(stem)
        return stem

    def numbered(self, stem: str) -> str:
        while True:
            self._counts[stem] += 1
            if (name := f"{stem}_{self._counts[stem]}") not in self._taken:
                self._taken.add(name)
                return name

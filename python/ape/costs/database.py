"""Measurements kept on disk, so that only what is new gets measured.

All that was measured under one set of conditions is in one file, to which each result is appended
as a line with its own checksum. So processes share a file without locks, whatever was finished
before a crash survives it, and damage costs only the lines that it touches.
"""

import contextlib
import hashlib
import time
import zlib
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from ape.costs.links import Point
from ape.costs.overheads import Overheads
from ape.costs.records import Cost
from ape.files import write_atomically

R = TypeVar("R", Cost, Overheads, Point)

_FORMAT = 1


class Cache:
    """With `fresh`, nothing is recalled, but new results are still kept."""

    def __init__(self, folder: Path, *, fresh: bool = False) -> None:
        self.folder = folder
        self.fresh = fresh
        self.trouble: str | None = None  # why results could not be kept

    def table(self, kind: type[R], *conditions: object) -> "CacheTable[R]":
        """The results of one kind that were measured under exactly these conditions."""
        key = msgspec.json.encode((_FORMAT, kind.__name__, conditions), order="sorted")
        return CacheTable(self, self.folder / hashlib.sha256(key).hexdigest()[:32], kind)


class CacheTable(Generic[R]):
    """`recalled` has what was there when the table was opened, each result with its age."""

    def __init__(self, cache: Cache, path: Path, kind: type[R]) -> None:
        self._cache, self._path = cache, path
        self._kind: type[R] = kind
        stored = self._read()
        self.recalled: dict[str, R] = {} if cache.fresh else stored

    def keep(self, key: str, result: R) -> None:
        body = msgspec.json.encode((key, time.time(), result))
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab", buffering=0) as file:
                file.write(b"\n" + _checksum(body) + body)  # in one write, and after any torn line
        except OSError as error:
            self._cache.trouble = f"{self._path.parent} can't be written ({error.strerror})"

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()

    def _read(self) -> dict[str, R]:
        try:
            lines = [line for line in self._path.read_bytes().split(b"\n") if line]
        except OSError:
            return {}
        entry_type = tuple[str, float, self._kind]  # type: ignore[name-defined]
        decoder, now = msgspec.json.Decoder(entry_type), time.time()
        results, latest, sound = {}, {}, 0
        for line in lines:
            if line[:9] == _checksum(line[9:]):
                with contextlib.suppress(msgspec.DecodeError):
                    key, measured, result = decoder.decode(line[9:])
                    age = round(max(now - measured, 0.0), 1)
                    results[key] = msgspec.structs.replace(result, age_seconds=age)
                    latest[key], sound = line, sound + 1
        if sound < len(lines) or len(lines) > 4 * len(latest):
            with contextlib.suppress(OSError):  # a line appended meanwhile is just measured again
                write_atomically(self._path, b"\n".join(latest.values()))
        return results


def _checksum(body: bytes) -> bytes:
    return b"%08x " % zlib.crc32(body)

"""Objects that stay in a worker between calls."""

import contextlib
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_OBJECTS: dict[str, Any] = {}  # in a worker, by key; each has a `close` method


@dataclass(frozen=True)
class Reference:
    """Stands for an object in a worker. As an argument of a call, it arrives as that object.

    worker.call(create, reference.key, open, "log", "w")
    worker.call(lambda file: file.write("text"), reference)
    worker.call(release, reference.key)
    """

    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __reduce__(self) -> tuple[Any, ...]:
        return _resolve, (self.key,)


def create(key: str, factory: Callable[..., object], *args: Any) -> None:
    """In a worker: keep `factory(*args)` under `key`, in place of anything that was there."""
    release(key)
    _OBJECTS[key] = factory(*args)


def release(key: str) -> None:
    """In a worker: close and forget the object under `key`, if there is one."""
    if key in _OBJECTS:
        _OBJECTS.pop(key).close()


def release_all() -> None:
    with contextlib.ExitStack() as releases:
        for key in _OBJECTS:
            releases.callback(release, key)


def _resolve(key: str) -> Any:
    return _OBJECTS[key]

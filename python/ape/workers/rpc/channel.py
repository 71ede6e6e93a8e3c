"""Messages over a socket. Arrays travel beside their pickle, so that they are never copied."""

import contextlib
import pickle
import socket
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

_HEADER = struct.Struct("!8sI")  # the kind, and the number of frames; their sizes follow
_SIZE = struct.Struct("!Q")


class Message(NamedTuple):
    kind: str
    frames: Sequence[Any] = ()  # buffers: a pickle, then the contents of its arrays

    @classmethod
    def of(cls, kind: str, content: object) -> "Message":
        arrays: list[pickle.PickleBuffer] = []
        body = cloudpickle.dumps(content, protocol=5, buffer_callback=arrays.append)
        return cls(kind, [body, *(array.raw() for array in arrays)])

    def content(self) -> Any:
        return pickle.loads(self.frames[0], buffers=self.frames[1:])


class Channel:
    """Raises `TimeoutError` after `seconds` of silence, and `EOFError` when the peer has gone."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def send(self, message: Message, seconds: float | None = None) -> None:
        self.socket.settimeout(seconds)
        header = _HEADER.pack(message.kind.encode(), len(message.frames))
        self._write(header + b"".join(_SIZE.pack(len(frame)) for frame in message.frames))
        for frame in message.frames:
            self._write(frame)

    def receive(self, seconds: float | None = None) -> Message:
        self.socket.settimeout(seconds)
        kind, count = _HEADER.unpack(self._read(_HEADER.size))
        sizes = _SIZE.iter_unpack(self._read(count * _SIZE.size))
        return Message(kind.rstrip(b"\0").decode(), [self._read(size) for [size] in sizes])

    def send_bytes(self, data: bytes) -> None:
        """With `recv_bytes`, what the standard library's challenge and response need."""
        self._write(_SIZE.pack(len(data)) + data)

    def recv_bytes(self, limit: int) -> bytes:
        [size] = _SIZE.unpack(self._read(_SIZE.size))
        if size > limit:
            raise EOFError
        return bytes(self._read(size))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # wakes any thread that is waiting on it
        self.socket.close()

    def _write(self, data: Any) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self.socket.send(rest, socket.MSG_NOSIGNAL) :]

    def _read(self, nbytes: int) -> memoryview:
        rest = data = np.empty(nbytes, np.uint8).data  # aligned and paged as any other array is
        while rest:
            if not (count := self.socket.recv_into(rest)):
                raise EOFError
            rest = rest[count:]
        return data

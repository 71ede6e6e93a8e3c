"""Making one stream current in every library that has such a notion and is in use."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from apecore.streams import LEGACY, Stream


@contextlib.contextmanager
def current_everywhere(stream: Stream) -> Iterator[None]:
    """Triton launches on PyTorch's stream. Numba and PyCUDA have no current stream."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(stream)
        is_default = stream.handle == LEGACY
        if torch := _torch_on_gpu():
            theirs = (
                torch.cuda.default_stream(stream.device)
                if is_default
                else torch.cuda.ExternalStream(stream.handle, stream.device)
            )
            stack.enter_context(torch.cuda.stream(theirs))
        if cupy := sys.modules.get("cupy"):
            streams = cupy.cuda.Stream
            if is_default:
                stack.enter_context(streams.null)
            elif hasattr(streams, "from_external"):
                stack.enter_context(streams.from_external(stream))
            else:
                stack.enter_context(cupy.cuda.ExternalStream(stream.handle, stream.device))
        yield


def _torch_on_gpu() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_available() else None

"""Where a pickle made by the first release looks for `IpcHandle`."""

from apecore.arrays import IpcHandle

__all__ = ["IpcHandle"]

"""The errors that a user can cause. Each is also the built-in type that fits."""

import difflib
from collections.abc import Iterable


class ApeError(Exception):
    """Something that ape can explain: what happened, where, and what to do."""


class InputError(ApeError, ValueError):
    """A graph, file or option is invalid."""


class WrongTypeError(ApeError, TypeError):
    """A variable or array is not of the kind that is needed."""


class UnknownNameError(ApeError, KeyError):
    """A node, value, machine or link was asked for that does not exist."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes


class FileError(ApeError, OSError):
    """A file can't be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or its folder does not exist."""


class TooLargeError(ApeError, MemoryError):
    """Values don't fit in memory."""


class MissingExtraError(ApeError, ImportError):
    """An optional library is not installed."""


class NoGpuFormError(ApeError, NotImplementedError):
    """A node can't run on a GPU."""


class WorkerError(ApeError, RuntimeError):
    """A worker could not start, raised an error, hung or died."""


def summarise(error: BaseException) -> str:
    """Another library's error in one line, without the pages of context that some append."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def unknown(kind: str, name: object, known: Iterable[str]) -> UnknownNameError:
    """The error for a name that is not among `known`, with the closest ones."""
    known = list(known)
    close = difflib.get_close_matches(str(name), known, n=3)
    if close:
        hint = f"did you mean {' or '.join(map(repr, close))}?"
    else:
        hint = f"there are: {', '.join(known[:8]) or 'none'}{', ...' if len(known) > 8 else ''}"
    return UnknownNameError(f"unknown {kind} {name!r}; {hint}")

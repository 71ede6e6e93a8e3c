"""The errors that a user can cause. Each is also the built-in type that fits."""

import difflib
import warnings
from collections.abc import Container, Iterable
from itertools import islice

_NAMES_SEARCHED = 10_000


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


class RankLostError(WorkerError):
    """A rank died or hung. MPI can't go on without it, so no other measurement can follow."""


class UnusedInputWarning(UserWarning):
    """A file or an argument has an entry that ape ignores."""


def warn_unused(entry: str) -> None:
    warnings.warn(f"ape ignores {entry}", UnusedInputWarning, stacklevel=2)


def summarise(error: BaseException) -> str:
    """Another library's error in one line, without the pages of context that some append."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def shortened(error: Exception) -> str:
    """An error's message, cut to a few lines, since it may quote a very long name from a file."""
    text = str(error)
    return text if len(text) <= 600 else f"{text[:400]} ... {text[-195:]}"


def wrong_type(argument: str, needed: str, given: object) -> WrongTypeError:
    """
    >>> print(wrong_type("`v`", "a variable", 3))
    `v` must be a variable, not int
    """
    kind = "None" if given is None else type(given).__name__
    return WrongTypeError(f"{argument} must be {needed}, not {kind}")


def check_known(names: Iterable[str], known: Container[str], place: str, kind: str) -> None:
    """Raise `InputError` if `place`, an entry of a file, names something that isn't `known`."""
    for name in names:
        if name not in known:
            raise InputError(f"{place} has an unknown {kind}, {name!r}")


def unknown(kind: str, name: object, known: Iterable[str]) -> UnknownNameError:
    """The error for a name that is not among `known`, with the closest ones."""
    known = list(islice(known, _NAMES_SEARCHED))
    close = difflib.get_close_matches(str(name)[:200], known, n=3)
    if close:
        hint = f"did you mean {' or '.join(map(repr, close))}?"
    else:
        hint = f"there are: {', '.join(known[:8]) or 'none'}{', ...' if len(known) > 8 else ''}"
    return UnknownNameError(f"unknown {kind} {name!r}; {hint}")

"""What ape's JSON files share: a format, a version, and errors that name the file."""

import contextlib
from collections.abc import Iterator

import msgspec

from ape.errors import InputError
from ape.files import PathLike


class _Header(msgspec.Struct):
    format: object = None
    version: object = None


def encode(record: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n"


@contextlib.contextmanager
def reading(path: PathLike, noun: str, cure: str = "") -> Iterator[None]:
    """Around decoding and checking a file that should hold a `noun`."""
    try:
        yield
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"{path} can't be read as a {noun}: {error}") from None
    except msgspec.DecodeError as error:
        cause = "is truncated" if "truncated" in str(error) else f"is not valid JSON ({error})"
        raise InputError(f"{path} {cause}{cure and f'; {cure}'}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a {noun}") from None


def check_header(text: str, format: str, newest_version: int) -> None:
    header = msgspec.json.decode(text, type=_Header)
    if header.format != format:
        raise InputError(f'it lacks "format": "{format}"')
    if not isinstance(header.version, int) or header.version < 1:
        raise InputError(f"its format version, {header.version!r}, is not a positive whole number")
    if header.version > newest_version:
        raise InputError(
            f"a newer ape wrote it in format version {header.version}, "
            f"and this one reads up to version {newest_version}; upgrade ape"
        )

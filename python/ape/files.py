"""Reading files up to a size limit, and writing them atomically."""

import json
import os
import secrets
import stat
from pathlib import Path

from ape.errors import FileError, InputError, MissingFileError, wrong_type
from ape.limits import MAX_FILE_NBYTES
from ape.units import format_bytes

PathLike = str | os.PathLike[str]

_PIECE_NBYTES = 4 * 2**20


def as_path(path: PathLike) -> Path:
    try:
        checked = Path(path)
    except TypeError:
        raise wrong_type("a file's path", "text or a Path", path) from None
    if not os.fspath(path) or "\0" in str(checked):
        raise InputError(f"{os.fspath(path)!r} can't be a file's path")
    return checked


def read_bytes(path: PathLike, limit_nbytes: int = MAX_FILE_NBYTES) -> bytes:
    try:
        with as_path(path).open("rb") as file:
            # A pipe has no size, and may have no end.
            nbytes, pieces = os.fstat(file.fileno()).st_size, []
            while nbytes <= limit_nbytes and (piece := file.read(_PIECE_NBYTES)):
                pieces.append(piece)
                nbytes = max(nbytes, sum(map(len, pieces)))
    except OSError as error:
        raise _file_error("read", path, error) from None
    if nbytes > limit_nbytes:
        raise InputError(f"{path} is larger than ape's limit of {format_bytes(limit_nbytes)}")
    return b"".join(pieces)


def read_text(path: PathLike, limit_nbytes: int = MAX_FILE_NBYTES) -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32."""
    data = read_bytes(path, limit_nbytes)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not {error.encoding.upper()} text. "
            "The file is damaged, or must be saved again as UTF-8"
        ) from None
    return text.removeprefix("\ufeff")  # converting a file with a byte-order mark can add another


def check_writable(path: PathLike) -> None:
    """Raise the error that `write_atomically` would, before minutes are spent on measuring."""
    target = Path(os.path.realpath(as_path(path)))
    try:
        target.stat()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise _file_error("write", path, error) from None
    if target.is_dir():
        raise FileError(f"can't write {path}: it is a folder")
    if _is_special(Path(path)):
        return
    if not target.parent.is_dir():
        raise MissingFileError(f"can't write {path}: there is no folder {target.parent}")
    if not os.access(target.parent, os.W_OK):
        raise FileError(f"can't write {path}: the folder {target.parent} is read-only")


def write_atomically(path: PathLike, data: bytes) -> None:
    """Replace the file whole, or leave it as it was. Links and permissions are kept."""
    check_writable(path)
    try:
        if _is_special(Path(path)):
            Path(path).write_bytes(data)
        else:
            _replace(Path(path).resolve(), data)
    except OSError as error:
        raise _file_error("write", path, error) from None


def _replace(target: Path, data: bytes) -> None:
    draft = target.with_name(f".ape-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _is_special(path: Path) -> bool:
    """Whether `path` is a pipe or a device, which must be written to and never replaced."""
    return path.exists() and not path.is_file()


def _file_error(verb: str, path: PathLike, error: OSError) -> FileError:
    kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
    return kind(f"can't {verb} {path}: {(error.strerror or str(error)).lower()}")

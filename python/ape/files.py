"""Reading text however it was saved, and writing it without ever leaving half a file."""

import codecs
import os
import secrets
import stat
from pathlib import Path

from ape.errors import FileError, InputError, MissingFileError

PathLike = str | os.PathLike[str]

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise _file_error("read", path, error) from None


def read_text(path: PathLike) -> str:
    """UTF-8, or whatever a byte-order mark says."""
    data = read_bytes(path)
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8")
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not {encoding.upper()} text. "
            "The file is damaged, or must be saved again as UTF-8"
        ) from None


def check_writable(path: PathLike) -> None:
    """Fail now, and not after minutes of measuring, if `write_atomically` would."""
    target = Path(path).resolve()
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
    """Pipes and devices such as /dev/null must be written to, never replaced."""
    return path.exists() and not path.is_file()


def _file_error(verb: str, path: PathLike, error: OSError) -> FileError:
    kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
    return kind(f"can't {verb} {path}: {(error.strerror or str(error)).lower()}")

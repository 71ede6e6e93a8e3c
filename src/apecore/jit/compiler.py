"""Specialising a kernel template through NVRTC, with the results kept on disk."""

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

from apecore.devices import current_device
from apecore.errors import CudaError
from apecore.libraries import library
from apecore.native import cuda, installed_file

_CHECKSUM_NBYTES = hashlib.sha256().digest_size


def specialised(
    template: str,
    types: dict[str, str],
    constants: dict[str, int],
    macros: dict[str, str] | None = None,
) -> str:
    """The source of a template with its types, constants and macros filled in."""
    lines = [
        '#include "types.cuh"',
        *(f"using {name} = {value};" for name, value in types.items()),
        *(f"constexpr int {name} = {int(value)};" for name, value in constants.items()),
        *(f"#define {name} {value}" for name, value in (macros or {}).items()),
        f'#include "{template}.cuh"',
    ]
    return "\n".join(lines)


def load(template: str, source: str) -> int:
    """Compile and load a template's kernel, which has the template's name. Gives its handle."""
    return _loaded(template, source, current_device().compute_capability)


@functools.cache
def _loaded(template: str, source: str, capability: tuple[int, int]) -> int:
    return cuda.load_kernel(cubin(source, capability), template)


def cubin(source: str, capability: tuple[int, int]) -> bytes:
    """Compile to machine code, or read an undamaged copy from the disk cache. It needs no GPU."""
    options = ["--std=c++17", "--gpu-architecture=sm_{}{}".format(*capability)]
    identity = repr((source, options, templates_version(), library("NVRTC").nvrtcVersion()[1:]))
    path = cache_folder() / "kernels" / hashlib.sha256(identity.encode()).hexdigest()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        code = stored[_CHECKSUM_NBYTES:]
        if stored[:_CHECKSUM_NBYTES] == hashlib.sha256(code).digest():
            return code
    code = _compile(source, options)
    with contextlib.suppress(OSError):  # a read-only home only makes the next start slower
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(hashlib.sha256(code).digest() + code)
        Path(draft.name).replace(path)
    return code


def cache_folder() -> Path:
    return Path(os.environ.get("APE_CACHE_DIR") or platformdirs.user_cache_dir("ape"))


@functools.cache
def templates() -> dict[str, str]:
    folder = installed_file("templates")
    if folder is None:
        raise CudaError("apecore's kernel templates are missing; install ape again")
    return {path.name: path.read_text() for path in sorted(folder.glob("*.cuh"))}


@functools.cache
def templates_version() -> str:
    """A hash of the templates' text. Any edit, even to a comment, makes cached GPU costs stale."""
    return hashlib.sha256(repr(templates()).encode()).hexdigest()[:12]


def _compile(source: str, options: list[str]) -> bytes:
    nvrtc = library("NVRTC")
    names = [name.encode() for name in templates()]
    headers = [text.encode() for text in templates().values()]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"ape.cu", len(names), headers, names)
    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise CudaError(f"NVRTC failed ({status.name}): {log[:-1].decode(errors='replace')}")
        code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, code)
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)

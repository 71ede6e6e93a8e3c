"""Compiles the real kernel templates for the CPU. A misaligned access traps, as on a GPU."""

import ctypes
import functools
import hashlib
import os
import subprocess
from pathlib import Path

from apecore.jit import compiler
from apecore.native import installed_file

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build" / "stand-in"
FLAGS = ["-std=c++17", "-shared", "-fPIC", "-w", "-fwrapv", "-U_FORTIFY_SOURCE"]
TRAP = ["-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"]
ENTRY = """
template <typename P> void call_with(void (*kernel)(P), const void* bytes) {{
  kernel(*static_cast<const P*>(bytes));
}}
extern "C" __attribute__((visibility("default"))) void entry(const void* bytes) {{
  call_with({name}, bytes);
}}
"""


def build(source, *flags):
    key = hashlib.sha256((source + compiler.templates_version()).encode()).hexdigest()
    library = BUILD / f"{key[:24]}.so"
    if not library.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")
        command = ["g++", *FLAGS, *flags, "-xc++", "-", "-o", draft]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        draft.replace(library)
    return library


@functools.cache
def runner():
    return ctypes.CDLL(build((HERE / "runner.cpp").read_text(), "-O1"), ctypes.RTLD_GLOBAL)


def load_kernel(source, name):
    runner()
    source = (HERE / "prelude.h").read_text() + source + ENTRY.format(name=name)
    flags = [f"-I{installed_file('templates')}", "-fvisibility=hidden", "-nodefaultlibs", *TRAP]
    return ctypes.CDLL(build(source, *flags, "-lm", "-lgcc")).entry


def launch(kernel, shape, parameters, stream):
    runner().run(kernel, parameters, *map(ctypes.c_uint, shape))

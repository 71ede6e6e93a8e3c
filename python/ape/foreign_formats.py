"""Formats that users may bring and ape doesn't read, so that an error can name them."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from ape.errors import InputError
from ape.files import PathLike

_HEAD_NBYTES = 1 << 16
_WHAT_APE_READS = (
    "It reads a graph from a Python file that defines a PyTorch model or a PyTensor graph, or from "
    "a .pt2 file saved by torch.export; and costs from JSON: a profile, a cost table, or SAGA's"
)
# What to call the file, its usual suffixes, and a pattern for its first bytes.
_FORMATS = (
    ("an ONNX model", ".onnx .ort", rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a]"),
    (
        "a WfFormat (WfCommons) workflow",
        "",
        rb'[^{]{0,9}\{(?>.*?"workflow"\s*:\s*\{).*?"(specification|tasks|jobs)"\s*:\s*[\[{]',
    ),
    ("an STG (Standard Task Graph) file", ".stg", rb"(\s*+#[^\n]*+)*+\s*+\d+\s+0\s+0\s+0\s"),
    ("a Graphviz DOT graph", ".dot .gv", rb"\s*(strict\s+)?(di)?graph\b[^=(\n]*\{"),
    ("a GraphML graph", ".graphml", rb"\s*<.*<graphml"),
    ("a safetensors file of weights", ".safetensors", rb'.{4}\0{4}\{"'),
    ("a GGUF file of weights", ".gguf", rb"GGUF.\0"),
    (
        "a PyTorch checkpoint or TorchScript file",
        ".pt .pth .ckpt",
        rb"PK\x03\x04.{26}[^/]*/data\.pkl",
    ),
    ("a TensorFlow or Keras model", ".tflite .keras .h5", rb".{4}TFL3"),
    ("a pickle", ".pkl .pickle", rb"\x80[\x02-\x05]"),
    ("a spreadsheet", ".csv .tsv .xlsx .ods", None),
    ("a compressed file", ".gz .bz2 .xz .zst", rb"\x1f\x8b"),
)
# Suffixes of files that ape does read, given where it wants the other kind.
_MISPLACED = {
    "graph": ((".json",), "is JSON, and a graph is needed here: a Python file, or a .pt2 file"),
    "JSON": ((".py", ".pt2"), "is a graph, and JSON is needed here. `ape profile` takes a graph"),
}


@contextlib.contextmanager
def naming_foreign_formats(path: PathLike, wanted: Literal["graph", "JSON"]) -> Iterator[None]:
    """If reading `path` fails and it is in another format, name that in place of the error."""
    try:
        yield
    except InputError:
        if name := _format_of(Path(path)):
            message = f"{path} is {name}, which ape doesn't read. {_WHAT_APE_READS}"
            raise InputError(message) from None
        suffixes, fault = _MISPLACED[wanted]
        if Path(path).suffix.lower() in suffixes:
            raise InputError(f"{path} {fault}") from None
        raise


def _format_of(path: Path) -> str | None:
    head = b""
    with contextlib.suppress(OSError):
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as file:
                head = file.read(_HEAD_NBYTES)
    by_content = [name for name, _, start in _FORMATS if start and re.match(start, head, re.DOTALL)]
    by_suffix = [name for name, suffixes, _ in _FORMATS if path.suffix.lower() in suffixes.split()]
    return next(iter(by_content + by_suffix), None)

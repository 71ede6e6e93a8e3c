"""Registering an op that isn't PyTorch's own in a worker."""

import contextlib
import importlib
import inspect
import io
import pickle
import re
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import cloudpickle
import torch
from torch._library.custom_ops import OPDEFS, CustomOpDef
from torch._library.simple_registry import singleton as fake_kernels
from torch._ops import OpOverload

from ape.frontends import siblings


@dataclass(frozen=True)
class OpSources:
    """All the sources from which another process may register a custom op."""

    libraries: tuple[str, ...]  # from `torch.ops.load_library`
    modules: tuple[str, ...]
    folders: tuple[str, ...]  # of graph files, in case the modules lie beside one
    definitions: tuple[bytes, ...]  # pickles of the `custom_op`s that a worker may not import

    @classmethod
    def of(cls, op: OpOverload) -> Self:
        # One op's kernel may call another op by name, so all such definitions are sent.
        local = [
            definition
            for name, definition in OPDEFS.items()
            if name == op._schema.name or not siblings.workers_can_import(_module_of(definition))
        ]
        return cls(
            tuple(sorted(torch.ops.loaded_libraries)),
            _modules_registering(op),
            siblings.folders(),
            tuple(filter(None, map(_pickled, local))),
        )

    def register(self) -> None:
        """Try every source. The caller reports an op that is still missing."""
        sys.path += [folder for folder in self.folders if folder not in sys.path]
        for module in self.modules:
            with contextlib.suppress(ImportError):
                importlib.import_module(module)
        for library in self.libraries:
            with contextlib.suppress(OSError):
                torch.ops.load_library(library)
        for definition in self.definitions:
            with contextlib.suppress(ImportError):
                _define(*pickle.loads(definition))


def _module_of(definition: CustomOpDef) -> str | None:
    return getattr(definition._init_fn, "__module__", None)


def _modules_registering(op: OpOverload) -> tuple[str, ...]:
    """The modules that register the op, found by the file names that PyTorch records."""
    definition = OPDEFS.get(op._schema.name)
    if definition:
        names = [_module_of(definition)]
    else:
        fake = fake_kernels.find(op.name()).fake_impl.kernel
        places = re.findall(r"registered at (.+?:\d+)", torch._C._dispatch_dump(op.name()))
        files = {place.rpartition(":")[0] for place in (*places, fake.source if fake else "")}
        modules = list(sys.modules.items())
        names = [n for n, m in modules if getattr(m, "__dict__", {}).get("__file__") in files]
        names.append(op.namespace)
    return tuple(name for name in names if name in sys.modules and not name.startswith("__"))


def _pickled(definition: CustomOpDef) -> bytes | None:
    """The op's schema and kernels, or None if a kernel can't be pickled."""
    kernels = {
        device: inspect.getclosurevars(inspect.unwrap(wrapper)).nonlocals["fn"]
        for device, wrapper in definition._backend_fns.items()
    }
    file = io.BytesIO()
    try:
        _KernelPickler(file).dump((definition._qualname, definition._schema, kernels))
    except Exception:
        return None
    return file.getvalue()


def _define(name: str, schema: str, kernels: dict[str | None, Any]) -> None:
    if name not in OPDEFS:
        definition = CustomOpDef(*name.split("::"), schema, next(iter(kernels.values())))
        for device, kernel in kernels.items():
            definition.register_kernel(device)(kernel)


class _KernelPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a kernel's references to other custom ops, and to PyTorch's modules, by name."""

    def reducer_override(self, thing: object) -> Any:
        if isinstance(thing, CustomOpDef):
            return _OpByName, (thing._qualname,)
        if isinstance(thing, ModuleType) and type(thing) is not ModuleType:  # as `torch.ops` is
            return importlib.import_module, (thing.__name__,)
        return super().reducer_override(thing)


@dataclass(frozen=True)
class _OpByName:
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return OPDEFS[self.name](*args, **kwargs)

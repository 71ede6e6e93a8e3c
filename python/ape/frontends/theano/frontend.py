"""PyTensor and Theano behind the `Frontend` and `Job` protocols."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from ape.frontends.arrays import NumpyData
from ape.frontends.theano import compiled_calls, gpu_forms, host_side, numpy_calls, signatures
from ape.frontends.theano.library import Apply, family, library_named
from ape.frontends.theano.walking import applied, stand_in
from ape.graph.dag import Node
from ape.graph.frontend import Call, Data, GpuForm, Runner

_LONGEST_DESCRIPTION = 120
_SAME_IN_EVERY_VERSION = {
    "AdvancedSubtensor1": "AdvancedSubtensor",
    "AdvancedIncSubtensor1": "AdvancedIncSubtensor",
    "Composite": "Fused",
}


@dataclass(frozen=True)
class TheanoFrontend(NumpyData):
    library: str

    def job(self, node: Node) -> "TheanoJob":
        args = [stand_in(arg, named=False) for arg in node.args]
        host_side.remember(node.args, args)
        return TheanoJob(applied(node.fn, args, node.outputs))

    def versions(self, runner: Runner) -> dict[str, str]:
        library = library_named(self.library)
        versions = {
            library.name: library.module.__version__,
            "numpy": np.__version__,
            "scipy": scipy.__version__,
        }
        if runner == "compiled":
            versions["compiler"] = compiled_calls.compiler(library)
        return versions


@dataclass(frozen=True)
class TheanoJob:
    node: Apply

    @cached_property
    def label(self) -> str:
        op = self.node.op
        if family(op) == "Blockwise":
            op = op.core_op
        if family(op) == "Elemwise":
            op = op.scalar_op
        name = type(op).__name__
        return _SAME_IN_EVERY_VERSION.get(name, name)

    @cached_property
    def description(self) -> str:
        text = re.sub(r" at 0x[0-9a-f]+", "", " ".join(str(self.node.op).split()))
        return text if len(text) <= _LONGEST_DESCRIPTION else f"{text[:_LONGEST_DESCRIPTION]}…"

    @cached_property
    def signature(self) -> str:
        return signatures.signature(self.node)

    @property
    def aliases(self) -> Mapping[int, int]:
        views = getattr(self.node.op, "view_map", {})
        return {output: args[0] for output, args in views.items()}

    def steering(self, args: Sequence[Data]) -> Sequence[int]:
        return signatures.steering(self.node)

    def cpu_call(self, runner: Runner) -> Call:
        module = compiled_calls if runner == "compiled" else numpy_calls
        call: Call = module.prepare(self.node)
        return call

    def gpu_form(self) -> GpuForm:
        return gpu_forms.gpu_form(self.node)

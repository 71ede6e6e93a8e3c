"""Evaluating a graph node by node, to learn the data that reach each node, and so its op key."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ape.errors import ApeError, InputError, TooLargeError, summarise
from ape.graph.op_key import OpKey, op_key, user_op_indices
from ape.graph.program import Program, ProgramNode
from ape.graph.protocols import ArrayBackend, Call, Data, Runner
from ape.timings.nodes.value_classes import FEWEST_ELEMENTS, value_class
from ape.units import format_shape


@dataclass(frozen=True)
class EvaluatedNode:
    """A node, with the data that really reach it and the results that `call` gave."""

    node: ProgramNode
    key: OpKey
    call: Call
    args: Sequence[Data]
    outputs: Sequence[Data]
    arrays: ArrayBackend


class Evaluator:
    """Evaluates a program's nodes in order, and holds each value only until its last use."""

    def __init__(self, program: Program, runner: Runner) -> None:
        self._program, self._runner = program, runner
        self._arrays = program.frontend.arrays
        self._data = dict(program.samples)
        self._layouts = {name: self._arrays.layout(data) for name, data in self._data.items()}
        self._uses = Counter(name for node in program.nodes for name in node.args)
        self._seeded = set(program.seeded)  # made-up inputs, and all that is computed from them
        self._user_op_indices = user_op_indices(program.nodes)

    def evaluate(self, node: ProgramNode) -> EvaluatedNode:
        args = [self._data[name] for name in node.args]
        call, outputs = self._run(node, args)
        self._data.update(zip(node.outputs, outputs, strict=True))
        self._layouts.update(zip(node.outputs, map(self._arrays.layout, outputs), strict=True))
        key = op_key(node, self._layouts, self._user_op_indices.get(node.name))
        key = _with_values(key, args, outputs, self._arrays)
        if not self._seeded.isdisjoint(node.args):
            self._seeded.update(node.outputs)
            if key.nan_outputs and not any(map(self._arrays.has_nan, args)):
                problem = "gave NaN, which would make its time untypical"
                raise InputError(f"{self._describe(node)} {problem}. {self._seeded_hint(node)}")
        self._uses.subtract(node.args)
        for name in {*node.args, *node.outputs}:
            if not self._uses[name]:
                del self._data[name]
        return EvaluatedNode(node, key, call, args, outputs, self._arrays)

    def _run(self, node: ProgramNode, args: list[Data]) -> tuple[Call, Sequence[Data]]:
        try:
            call = node.job.cpu_call(self._runner)
            return call, call(*node.writable(args, self._arrays))
        except MemoryError as error:
            raise TooLargeError(f"{self._describe(node)} ran out of memory: {error}") from None
        except ApeError as error:
            raise InputError(f"{self._describe(node)} failed: {error}") from None
        except Exception as error:
            hint = "Check the graph's inputs"
            if not self._seeded.isdisjoint(node.args):
                hint = f"{self._seeded_hint(node)}, or check the shapes"
            cause = summarise(error).rstrip(".")
            raise InputError(f"{self._describe(node)} failed: {cause}. {hint}") from None

    def _describe(self, node: ProgramNode) -> str:
        shapes = ", ".join(format_shape(self._layouts[name].shape) for name in node.args)
        return f"node {node.name} ({node.job.description}, on shapes {shapes})"

    def _seeded_hint(self, node: ProgramNode) -> str:
        needed = set(node.args)
        for earlier in reversed(self._program.nodes):
            if not needed.isdisjoint(earlier.outputs):
                needed.update(earlier.args)
        names = ", ".join(sorted(needed & self._program.seeded))
        return f"ape made up {names} from shapes alone: give `input_values`"


def evaluate_all(program: Program, runner: Runner) -> dict[str, EvaluatedNode]:
    """Every node's data, all in memory at once. Nodes with one signature share the first's."""
    evaluator, firsts = Evaluator(program, runner), dict[str, EvaluatedNode]()
    evaluated = map(evaluator.evaluate, program.nodes)
    return {each.node.name: firsts.setdefault(each.key.signature, each) for each in evaluated}


def _with_values(
    key: OpKey, args: Sequence[Data], outputs: Sequence[Data], arrays: ArrayBackend
) -> OpKey:
    """The op key, with the fields that need real data filled in."""
    # x @ x.T reads half the memory of x @ y.T, and BLAS has a quicker routine for it.
    buffers: dict[int, int] = {}
    firsts = [buffers.setdefault(arrays.storage(arg), i) for i, arg in enumerate(args)]
    return replace(
        key,
        content_digests=tuple(arrays.digest(args[i]) for i in key.value_dependent_inputs),
        value_classes=dict(value_classes(key, [*args, *outputs], arrays)),
        shared_memory={i: j for i, j in enumerate(firsts) if i != j and key.inputs[i].shape},
        # A failed Cholesky factorisation stops early.
        nan_outputs=tuple(i for i, output in enumerate(outputs) if arrays.has_nan(output)),
    )


def value_classes(
    key: OpKey, values: Sequence[Data], arrays: ArrayBackend
) -> Iterator[tuple[int, str]]:
    layouts, digested = (*key.inputs, *key.outputs), set(key.value_dependent_inputs)
    if len(digested) == len(key.inputs) or all(x.size < FEWEST_ELEMENTS for x in layouts):
        return
    for position, (data, layout) in enumerate(zip(values, layouts, strict=True)):
        array = None if position in digested else arrays.as_array(data)
        if array is not None and (found := value_class(array, layout.dtype, key.value_traits)):
            yield position, found

"""Running the graph inside a Scan or an OpFromGraph with ape's calls for its nodes."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ape.frontends.theano.fusion import fused_parts
from ape.frontends.theano.library import Apply, Op, Variable, inner_graph, is_a, library_of
from ape.frontends.theano.rewriting import rewritten
from ape.frontends.theano.walking import applied, detached, leaves, list_of_nodes, node_of
from ape.graph.dicts.dag import DagNode, Value
from ape.graph.protocols import Call, Data

Prepare = Callable[[Apply], Call]


def inlined(op: Op, prepare: Prepare) -> Call:
    """One call for the whole of an op's inner graph."""
    inputs, outputs = body_of(op)
    nodes = list_of_nodes(inputs, outputs)
    calls = [node_of(node)._replace(fn=prepare(node)) for node in nodes]
    constants = {v: v.data for v in leaves(nodes, outputs) if is_a(v, "Constant")}
    # The op declares no views, so its results must share nothing with arguments or constants.
    results = list(outputs)
    for position, output in enumerate(outputs):
        if _views_a_leaf(output):
            results[position] = detached(output)
            calls.append(
                DagNode(lambda data: [copy.deepcopy(data)], (output,), (results[position],))
            )
    return run_in_order(calls, constants, inputs, results)


def _views_a_leaf(variable: Variable) -> bool:
    while variable.owner is not None:
        bases = getattr(variable.owner.op, "view_map", {}).get(variable.index)
        if not bases:
            return False
        variable = variable.owner.inputs[bases[0]]
    return True


def run_in_order(
    calls: Sequence[DagNode],
    constants: dict[Value, Data],
    inputs: Sequence[Value],
    outputs: Sequence[Value],
) -> Call:
    """One call that makes all of `calls`: nodes whose `fn` is a prepared call."""

    def call(*args: Data) -> Sequence[Data]:
        data = constants | dict(zip(inputs, args, strict=True))
        for prepared, reads, writes in calls:
            data.update(zip(writes, prepared(*[data[variable] for variable in reads]), strict=True))
        return [data[variable] for variable in outputs]

    return call


def scan_with_prepared_body(node: Apply, prepare: Prepare) -> Apply:
    """The same Scan, with its own loop, around a body that is one prepared call."""
    op, library = node.op, library_of(node)
    if library.name == "theano":
        return node
    inputs = [detached(variable) for variable in op.inner_inputs]
    body = applied(_body_op()(inlined(op, prepare)), inputs, op.inner_outputs)
    linker = library.submodule("link.vm").VMLinker(use_cloop=False, c_thunks=False)
    mode = library.submodule("compile.mode").Mode(linker, None)
    scan = type(op)(inputs, list(body.outputs), op.info, mode=mode, name=op.name)
    return scan.make_node(*node.inputs)  # which also readies the op


def body_of(op: Op) -> tuple[list[Variable], list[Variable]]:
    """The inputs and outputs of an op's inner graph, rewritten as the library would."""
    inner = inner_graph(op)
    assert inner is not None
    if fused_parts(op):
        return inner
    # The formula inside a Softmax would be recognised as a Softmax, and so on without end.
    return rewritten(*inner, without=["symbolic_op_recognition"] if is_a(op, "OpFromGraph") else [])


@functools.cache
def _body_op() -> Callable[[Call], Op]:
    from pytensor.graph.op import Op as Base

    class Body(Base):  # type: ignore[misc]
        def __init__(self, call: Call) -> None:
            self._call = call

        def perform(self, node: Apply, args: list[Data], cells: list[list[Any]]) -> None:
            # Scan hands in views of its buffers, and may write to those before it reads these.
            for cell, result in zip(cells, self._call(*args), strict=True):
                is_view = getattr(result, "base", None) is not None
                shared = is_view or any(result is arg for arg in args)
                cell[0] = result.copy() if shared and hasattr(result, "shape") else result

    return Body

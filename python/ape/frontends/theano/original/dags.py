"""Converting graphs of PyTensor or Theano variables to DAGs of dictionaries, and back."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ape.errors import InputError, summarise
from ape.frontends.theano.importing import checked_variables
from ape.frontends.theano.library import Variable, is_a, library_of
from ape.frontends.theano.walking import applied, detached, list_of_nodes, node_of
from ape.graph.dicts.dag import (
    Dag,
    DagNode,
    Value,
    dag_of,
    nodes_by_key,
    nodes_of,
    sorted_nodes,
    toposort,
)
from ape.graph.dicts.keys import issend
from ape.graph.dicts.messages import (
    non_comm_dag,
    ordered_inputs,
    ordered_outputs,
    peer_of,
    sends,
)

Variables = tuple[Variable, ...]


def theano_graph_to_dag(
    i: Sequence[Variable], o: Sequence[Variable]
) -> tuple[Dag, Variables, Variables]:
    """`(dag, inputs, outputs)`. The DAG's values and ops are the graph's own."""
    inputs, outputs = checked_variables(i, o, may_be_empty=True)
    given = set(inputs)
    nodes = [
        node._replace(outputs=tuple(detached(v) if v in given else v for v in node.outputs))
        for node in map(node_of, list_of_nodes(inputs, outputs))
    ]
    return dag_of(nodes), tuple(inputs), tuple(outputs)


def dag_to_theano_graph(
    dag: Dag,
    ith_output: Callable[[Any, list[Variable], int, Value], Variable] | None = None,
    *,
    inputs: Sequence[Value] | None = None,
    outputs: Sequence[Value] | None = None,
) -> tuple[list[Variable], list[Variable]]:
    """`(inputs, outputs)` of a new graph that computes the DAG.

    By default the inputs are the values that no job computes, in order of first use and without
    constants or shared variables, and the outputs are those that are sent or that nothing uses.
    `ith_output(fn, inputs, index, old_value)` rebuilds each job's outputs, messages included.
    """
    dag = {key: dag[key] for key in toposort(dag)}
    inputs, outputs = ([ends] if is_a(ends, "Variable") else ends for ends in (inputs, outputs))
    written = dag if ith_output else non_comm_dag(dag)[0]
    jobs = written if ith_output else expanded(written)
    if outputs is None:
        sent = [key for key, job in dag.items() if issend(job["fn"])]
        sent = sent if ith_output else [value for value, _ in sends(dag)]
        outputs = list(dict.fromkeys([*ordered_outputs(dag), *sent]))
    if inputs is None:
        made = {value for node in nodes_of(jobs) for value in node.outputs}
        used = [*ordered_inputs(written), *ordered_inputs(jobs), *outputs]
        free = [v for v in used if v not in made and (ith_output or is_a(v, "Variable"))]
        inputs = [value for value in dict.fromkeys(free) if not has_own_value(value)]
    # A value that came from a larger graph must be detached from it.
    built = {v: detached(v) if getattr(v, "owner", None) else v for v in inputs}

    def variable(value: Value) -> Variable:
        if value not in built and not has_own_value(value):
            raise InputError(f"the graph needs {value}, which is not among its inputs")
        return built.get(value, value)

    for node in _needed(jobs, inputs, outputs):
        args = [variable(value) for value in node.args]
        if ith_output:
            results = [ith_output(node.fn, args, i, old) for i, old in enumerate(node.outputs)]
        else:
            results = _rebuilt(node, args)
        for old, new in zip(node.outputs, results, strict=True):
            built.setdefault(old, new)
    return [built[value] for value in inputs], [variable(value) for value in outputs]


def has_own_value(value: Value) -> bool:
    return is_a(value, "Constant") or is_a(value, "SharedVariable")


def expanded(dag: Dag) -> Dag:
    """Replace each job by the nodes that its `fn` makes. `pt.mean`, for one, makes several."""
    result: Dag = {}
    for key, node in nodes_by_key(dag).items():
        job = dag[key]
        whole = peer_of(job) is not None or _is_one_node(node)
        result |= {key: dict(job)} if whole else dag_of(_expansion(node))
    return result


def _is_one_node(node: DagNode) -> bool:
    owner = getattr(node.outputs[0], "owner", None)
    is_apes = type(node.fn).__module__.startswith("ape.")  # made by a rewrite, so already checked
    return is_apes or (owner is not None and node_of(owner) == node)


def _expansion(node: DagNode) -> Iterator[DagNode]:
    if not all(is_a(value, "Variable") for value in node.outputs):
        raise InputError(f"the job for {node.key!r} needs PyTensor variables for its values")
    # Given detached copies, a helper can't simplify by looking at how its arguments were made.
    originals = {
        (arg if is_a(arg, "Constant") else detached(arg)): arg
        for arg in dict.fromkeys(node.args)
        if is_a(arg, "Variable")
    }
    copies = {arg: new for new, arg in originals.items()}
    try:
        called = node.fn(*(copies.get(arg, arg) for arg in node.args))
    except Exception as error:
        raise InputError(f"the job for {node.key} can't be built: {summarise(error)}") from error
    results = list(called) if isinstance(called, list | tuple) else [called]
    if len(results) != len(node.outputs) and getattr(node.fn, "default_output", None) is not None:
        results = called.owner.outputs
    if list(map(_kind, results)) != list(map(_kind, node.outputs)):
        made, declared = (
            ", ".join(str(getattr(v, "type", v)) for v in vs) for vs in (results, node.outputs)
        )
        raise InputError(f"the job for {node.key} makes {made}, but its key is {declared}")
    for position, result in enumerate(results):
        if result.owner is None or result in results[:position]:  # each needs a node of its own
            results[position] = library_of(result).submodule("tensor.basic").tensor_copy(result)
    renamed = originals | dict(zip(results, node.outputs, strict=True))
    for fn, args, outputs in map(node_of, list_of_nodes(originals, results)):
        yield DagNode(fn, *(tuple(renamed.get(v, v) for v in values) for values in (args, outputs)))


def _kind(variable: Any) -> tuple[object, object]:
    kind = getattr(variable, "type", None)
    return getattr(kind, "dtype", type(kind)), getattr(kind, "ndim", None)


def _needed(jobs: Dag, inputs: Sequence[Value], outputs: Sequence[Value]) -> list[DagNode]:
    given = set(inputs)
    wanted, nodes = set(outputs) - given, []
    for node in reversed(sorted_nodes(jobs).values()):
        if wanted.intersection(node.outputs):
            wanted.update(value for value in node.args if value not in given)
            nodes.append(node)
    return nodes[::-1]


def _rebuilt(node: DagNode, args: list[Variable]) -> list[Variable]:
    if len({library_of(part).name for part in (node.fn, *args, *node.outputs)}) > 1:
        raise InputError(
            f"the job for {node.key} mixes Theano's variables with GPU variables, which are "
            "PyTensor's; one function can't hold both"
        )
    return list(applied(node.fn, args, node.outputs).outputs)

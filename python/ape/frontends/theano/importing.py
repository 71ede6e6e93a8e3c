"""Making a `Graph` from PyTensor or Theano variables."""

import copy
import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ape.errors import InputError, WrongTypeError, summarise, wrong_type
from ape.frontends.numpy_arrays import NumpyArrays
from ape.frontends.theano.assigning import with_assignments
from ape.frontends.theano.baseline import WrittenGraph, baseline_of
from ape.frontends.theano.dtypes import widened
from ape.frontends.theano.jobs import TheanoImporter
from ape.frontends.theano.library import Variable, is_a, library_of
from ape.frontends.theano.rewriting import rewritten
from ape.frontends.theano.samples import ByInput, find_inputs, sample_inputs
from ape.frontends.theano.sources import sources_of
from ape.frontends.theano.walking import copy_graph, leaves, list_of_nodes, node_of
from ape.frontends.theano.whole_graph import NumbaCompiler
from ape.graph.dicts.dag import dag_of
from ape.graph.graph import CompiledForm, Graph
from ape.graph.naming import Namer
from ape.graph.protocols import Frontend
from ape.graph.state import LiveData

GivenUpdates = Mapping[Variable, Variable] | Iterable[tuple[Variable, Variable]]

_WIDENED = (
    "An op can't give right results in its argument's dtype, as a running sum of booleans can't, "
    "so ape casts the argument first. Later values may be wider than they are declared."
)


def from_theano(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable] | Variable,
    input_shapes: ByInput | None = None,
    input_values: ByInput | None = None,
    *,
    rewrite: bool = True,
    resident: Iterable[Variable | str] = (),
    updates: GivenUpdates = (),
) -> Graph:
    """The graph that `pytensor.function(inputs, outputs, updates=updates)` would compute.

    Each input needs a value or a shape, keyed by the variable or by its name. Values are better:
    from a shape ape can only make seeded data. `resident` inputs stay where they are used between
    calls, as constants and shared variables do. The variables given are not changed: a function
    keeps its own copy of each updated one, which `state()` gives.
    """
    return imported(inputs, outputs, input_shapes, input_values, rewrite, resident, updates)


def imported(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable] | Variable,
    input_shapes: ByInput | None = None,
    input_values: ByInput | None = None,
    rewrite: bool = True,
    resident: Iterable[Variable | str] = (),
    updates: GivenUpdates = (),
    follows_shared: bool = False,
) -> Graph:
    """`from_theano`. With `follows_shared`, a function sees later values of shared variables."""
    inputs, outputs = checked_variables(inputs, outputs)
    written, outputs = outputs, widened(inputs, outputs)
    explicit = _checked_updates(updates)
    shared, updates = _shared_state(inputs, outputs, explicit)
    namer = Namer()
    labels = {v: namer.plain(v.name or f"input_{i}") for i, v in enumerate(inputs, 1)}
    samples, seeded = sample_inputs(labels, input_shapes, input_values)
    labels |= {v: namer.plain(v.name or f"shared_{i}") for i, v in enumerate(shared, 1)}
    samples |= {v: copy.deepcopy(v.get_value(borrow=True)) for v in shared}
    keys = [resident] if isinstance(resident, str) or is_a(resident, "Variable") else resident
    resident_variables = [*find_inputs(keys, inputs, "resident"), *shared]

    given = [*inputs, *shared]
    wanted = [*outputs, *updates.values()]
    sources, results = _rewritten_if_asked(given, wanted, rewrite)
    copies = dict(zip(given, sources, strict=True))
    nodes = list_of_nodes(sources, results)
    constants = [v for v in leaves(nodes, results) if is_a(v, "Constant")]
    next_values = dict(zip((copies[v] for v in updates), results[len(outputs) :], strict=True))
    in_place = {copies[v]: next_values[copies[v]] for v in explicit}
    dag_nodes, assigned = with_assignments(list(map(node_of, nodes)), in_place, results)
    importer = TheanoImporter.of(outputs[0])
    compiled = CompiledForm(NumbaCompiler(given, wanted, importer.float_dtype), tuple(sources))
    return Graph(
        dag=dag_of(dag_nodes),
        inputs=tuple(sources[: len(inputs)]),
        outputs=tuple(results[: len(outputs)]),
        samples={copies[v]: samples[v] for v in given} | {v: v.data for v in constants},
        labels={copies[v]: labels[v] for v in given}
        | {v: namer.numbered("constant") for v in constants},
        frontend=Frontend(importer, NumpyArrays()),
        resident=frozenset([*(copies[v] for v in resident_variables), *constants]),
        seeded=frozenset(copies[v] for v in seeded),
        updates=next_values | assigned,
        live={copies[v]: _live(v) for v in shared if follows_shared and v not in updates},
        rewritten=rewrite,
        baseline=baseline_of(WrittenGraph(inputs, outputs, shared, updates, samples), rewrite),
        compiled=compiled if importer.library == "pytensor" else None,
        sources={node_of(node).key: source for node, source in sources_of(nodes).items()},
        notes=() if outputs == written else (_WIDENED,),
    )


def checked_variables(
    inputs: Any, outputs: Any, *, may_be_empty: bool = False
) -> tuple[list[Variable], list[Variable]]:
    """A graph's inputs and outputs as lists of variables. A lone variable is a list of one."""
    inputs, outputs = _variables(inputs, "inputs"), _variables(outputs, "outputs")
    if not outputs and not may_be_empty:
        raise InputError("`outputs` is empty, so there is nothing to compute")
    if len({library_of(variable).name for variable in (*inputs, *outputs)}) > 1:
        raise InputError("a graph can't mix Theano's variables with PyTensor's")
    seen = set()
    for variable in inputs:
        if variable in seen:
            raise InputError(f"`inputs` has {variable} twice")
        if is_a(variable, "Constant") or is_a(variable, "SharedVariable"):
            raise InputError(f"{variable} has its own value, so leave it out of `inputs`")
        seen.add(variable)
    return inputs, outputs


def _variables(given: Any, argument: str) -> list[Variable]:
    if is_a(given, "Variable"):
        return [given]
    if isinstance(given, dict):
        given = given.values() if argument == "outputs" else given.keys()
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for item in items:
        if not is_a(item, "Variable"):
            raise InputError(
                f"`{argument}` must hold PyTensor variables, not a {type(item).__name__}"
            )
    return items


def _checked_updates(updates: GivenUpdates) -> dict[Variable, Variable]:
    try:
        pairs = [
            (old, new)
            for old, new in (updates.items() if isinstance(updates, Mapping) else updates)
        ]
    except (TypeError, ValueError):
        raise wrong_type("`updates`", "a dict, or a list of pairs", updates) from None
    checked = {}
    for variable, new in pairs:
        if not is_a(variable, "SharedVariable"):
            raise InputError(f"`updates` has {variable}, and only a shared variable can be updated")
        if variable in checked:
            raise InputError(f"`updates` has {variable} twice")
        try:
            checked[variable] = variable.type.filter_variable(new, allow_convert=True)
        except TypeError as error:
            raise WrongTypeError(
                f"the update of {variable} has another type: {summarise(error)}"
            ) from None
    return checked


def _shared_state(
    inputs: list[Variable], outputs: list[Variable], explicit: Mapping[Variable, Variable]
) -> tuple[list[Variable], dict[Variable, Variable]]:
    """The shared variables in use, and the next value of each that is updated."""
    updates = dict(explicit)
    while True:
        results = [*outputs, *updates.values(), *explicit]
        given = set(inputs)
        free = [
            variable
            for variable in leaves(list_of_nodes(inputs, results), results)
            if variable not in given and not is_a(variable, "Constant")
        ]
        for variable in free:
            if not is_a(variable, "SharedVariable"):
                raise InputError(f"the outputs need {variable}, which is not in `inputs`")
        updated = {
            variable: variable.default_update
            for variable in free
            if getattr(variable, "default_update", None) is not None and variable not in explicit
        }
        if updated.keys() <= updates.keys():
            return free, updates
        updates |= updated  # these may use shared variables of their own


def _live(shared: Variable) -> LiveData:
    """`set_value` puts a new object in the variable's storage cell."""
    read = functools.partial(operator.getitem, shared.container.storage, 0)
    return LiveData(read, read())


def _rewritten_if_asked(
    sources: list[Variable], results: list[Variable], rewrite: bool
) -> tuple[list[Variable], list[Variable]]:
    if not rewrite:
        # An input that some node computes must be detached from that node.
        computed = any(variable.owner for variable in sources)
        return copy_graph(sources, results) if computed else (sources, results)
    try:
        return rewritten(sources, results)
    except Exception as error:
        raise InputError(
            f"the graph could not be rewritten ({summarise(error)}); "
            "--as-written, or rewrite=False, skips the rewrites"
        ) from error

"""Making a `GraphRecord` from a `Graph`."""

from collections.abc import Callable, Mapping

from ape.graph.graph import Graph, program_of
from ape.graph.program import ProgramNode
from ape.graph.protocols import Layout
from ape.graph.record import (
    GraphRecord,
    NativeRecord,
    NodeRecord,
    Phase,
    Source,
    TrainingRecord,
    ValueRecord,
)


def record_graph(
    graph: Graph,
    layouts: Mapping[str, Layout] | None = None,
    signature: Callable[[str], str] = lambda node: "",
) -> GraphRecord:
    """The graph as plain data. `layouts` covers as many of the nodes' outputs as are known."""
    program, names = program_of(graph), graph.names
    given = {name: graph.frontend.arrays.layout(data) for name, data in program.samples.items()}
    phases, sources = graph.training.phases if graph.training else {}, graph.sources
    return GraphRecord(
        name=graph.name,
        settings=dict(graph.settings),
        rewritten=graph.rewritten,
        inputs=tuple(names[value] for value in graph.inputs),
        outputs=tuple(names[value] for value in graph.outputs),
        resident=tuple(sorted(names[value] for value in graph.resident)),
        seeded=tuple(sorted(names[value] for value in graph.seeded)),
        dataless=tuple(sorted(names[value] for value in graph.dataless)),
        updates={names[old]: names[new] for old, new in graph.updates.items()},
        state_names=dict.fromkeys(graph.unused_state, "")
        | {path: names[value] for path, value in (graph.state_names or {}).items()},
        values={
            name: ValueRecord(layout.dtype, layout.shape, layout.nbytes)
            for name, layout in {**given, **(layouts or {})}.items()
        },
        nodes=tuple(
            _node_record(node, signature(node.name), phases.get(key, "forward"), sources.get(key))
            for node, key in zip(program.nodes, graph.keys.values(), strict=True)
        ),
        native=_native_record(graph),
        training=_training_record(graph),
    )


def _native_record(graph: Graph) -> NativeRecord | None:
    if (native := graph.native) is None:
        return None
    names, nodes = graph.names, {key: name for name, key in graph.keys.items()}
    last_use = {
        v: node.name for node in program_of(graph).nodes for v in (*node.args, *node.outputs)
    }
    inputs = {names[value] for value in graph.inputs}
    kept = ((names[value], nodes[key]) for value, key in native.kept_until.items())
    return NativeRecord(
        kept_until={v: node for v, node in kept if node != last_use[v] or v in inputs},
        in_place={names[new]: names[old] for new, old in native.in_place.items()},
        unused_nbytes=tuple(native.unused_nbytes),
        omitted_nbytes=native.omitted_nbytes,
    )


def _training_record(graph: Graph) -> TrainingRecord | None:
    if (training := graph.training) is None:
        return None
    nodes = {key: name for name, key in graph.keys.items()}
    return TrainingRecord(
        gradients=tuple(graph.names[value] for value in training.gradients),
        optimizer_state=tuple(graph.names[value] for value in training.optimizer_state),
        updates=tuple(tuple(nodes[key] for key in keys) for keys in training.updates if keys),
        repeated_draws={nodes[new]: nodes[old] for new, old in training.repeated_draws.items()},
        shared_calls={
            path: tuple(tuple(nodes[key] for key in keys) for keys in calls)
            for path, calls in training.shared_calls.items()
        },
    )


def _node_record(
    node: ProgramNode, signature: str, phase: Phase, source: Source | None
) -> NodeRecord:
    form = node.gpu_form_if_any()
    host_args = tuple(sorted(form.host_args)) if form else ()
    host_outputs = tuple(sorted(form.host_outputs)) if form else ()
    views = {node.outputs[view]: node.args[base] for view, base in node.job.aliases.items()}
    overwrites = {node.outputs[new]: node.args[old] for new, old in node.job.overwrites.items()}
    op, module = node.job.description, node.job.module
    return NodeRecord(
        node.name,
        op,
        signature,
        node.args,
        node.outputs,
        views | overwrites,
        host_args,
        host_outputs,
        module,
        overwrites,
        phase,
        source,
        draws_on_gpu=bool(form and form.draws),
    )

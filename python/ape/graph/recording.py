"""What scheduling needs to know of a graph, apart from its costs."""

from collections.abc import Callable, Mapping

from ape.graph.graph import Graph, program_of
from ape.graph.program import ProgramNode
from ape.graph.protocols import Layout
from ape.graph.record import GraphRecord, NodeRecord, ValueRecord


def record_graph(
    graph: Graph,
    layouts: Mapping[str, Layout] | None = None,
    signature: Callable[[str], str] = lambda node: "",
) -> GraphRecord:
    """`layouts` has those of the values that nodes make, as far as they are known."""
    program, names = program_of(graph), graph.names
    given = {name: graph.frontend.arrays.layout(data) for name, data in program.samples.items()}
    return GraphRecord(
        name=graph.name,
        rewritten=graph.rewritten,
        inputs=tuple(names[value] for value in graph.inputs),
        outputs=tuple(names[value] for value in graph.outputs),
        resident=tuple(sorted(names[value] for value in graph.resident)),
        seeded=tuple(sorted(names[value] for value in graph.seeded)),
        updates={names[old]: names[new] for old, new in graph.updates.items()},
        values={
            name: ValueRecord(layout.dtype, layout.shape, layout.nbytes)
            for name, layout in {**given, **(layouts or {})}.items()
        },
        nodes=tuple(outline(task, signature(task.name)) for task in program.nodes),
    )


def outline(task: ProgramNode, signature: str = "") -> NodeRecord:
    form = task.gpu_form_if_any()
    host_args = tuple(sorted(form.host_args)) if form else ()
    host_outputs = tuple(sorted(form.host_outputs)) if form else ()
    views = {task.outputs[view]: task.args[base] for view, base in task.job.aliases.items()}
    op, module = task.job.description, task.job.module
    return NodeRecord(
        task.name, op, signature, task.args, task.outputs, views, host_args, host_outputs, module
    )

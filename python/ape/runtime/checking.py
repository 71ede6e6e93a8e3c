"""Comparing a plan's outputs with those of the graph's own library, or of the unsplit graph."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from ape.errors import InputError, summarise
from ape.graph.graph import Graph, program_of
from ape.graph.program import Program
from ape.graph.protocols import Data, Runner
from ape.scheduling.run_record import OWN_LIBRARY, UNSPLIT
from ape.workers.rpc.calls import Worker
from ape.workers.rpc.serving import report_progress

T = TypeVar("T")


class Expected(NamedTuple):
    source: str  # what computed the outputs, for messages and the run's record
    outputs: Sequence[Data]

    def mismatches(self, graph: Graph, actual: Sequence[Data]) -> Iterator[str]:
        for index, (value, *pair) in enumerate(
            zip(graph.outputs, actual, self.outputs, strict=True), 1
        ):
            if difference := graph.frontend.arrays.difference(*pair):
                name = graph.names[value]
                yield f"output {index} ({name}) differs from that of {self.source}: {difference}"


def expected_outputs(graph: Graph, runner: Runner, worker: Worker) -> Expected:
    """The outputs for the sample inputs: from the graph's own library, if it can give them cheaply.

    Otherwise they come from ape's own CPU calls, which shows a fault in the split or on a GPU, but
    not one in those calls.
    """
    if graph.baseline and graph.baseline.reference:
        outputs = in_own_library(OWN_LIBRARY, graph.baseline.reference)
        if outputs is not None:
            return Expected(OWN_LIBRARY, outputs)
    wanted = [graph.names[value] for value in graph.outputs]
    [outputs] = worker.stream(_evaluate_unsplit, program_of(graph), wanted, runner)
    return Expected(UNSPLIT, outputs)


def in_own_library(name: str, function: Callable[[], T]) -> T:
    """Call a function of a graph's `Baseline`. Its library's objects can't be sent to a worker."""
    try:
        return function()
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} failed: {summarise(error)}") from error


def _evaluate_unsplit(
    program: Program, wanted: Sequence[str], runner: Runner
) -> Iterator[list[object]]:
    """In a worker: make every node's CPU call in turn, with none of the runtime's machinery."""
    data, kept = dict(program.samples), set(wanted)
    last_use = {name: node for node in program.nodes for name in node.args}
    for node in program.nodes:
        report_progress(f"in node {node.name} of the unsplit graph")
        args = node.writable([data[name] for name in node.args], program.frontend.arrays)
        results = node.job.cpu_call(runner)(*args)
        del args
        data.update(zip(node.outputs, results, strict=True))
        for name in set(node.args) - kept:
            if last_use[name] is node:
                del data[name]
    yield [program.frontend.arrays.pack(data[name]) for name in wanted]

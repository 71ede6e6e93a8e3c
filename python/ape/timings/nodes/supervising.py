"""Measuring every node on one machine, with a new worker whenever a node kills or hangs one."""

from collections.abc import Iterator
from dataclasses import dataclass

from ape.costs.records import Cost
from ape.graph.program import Program
from ape.graph.protocols import Runner
from ape.timings.nodes.node_worker import Begun, Evaluated, NodeTimer, Timed, evaluate_and_time
from ape.workers.rpc.calls import Worker


@dataclass(frozen=True)
class Unevaluated:
    """A node that could not be evaluated, so that it has neither an op key nor a time."""

    node: str
    reason: str


NodeEvent = Begun | Evaluated | Timed | Unevaluated


def measure_nodes(
    worker: Worker,
    program: Program,
    runner: Runner,
    timer: NodeTimer,
    known: frozenset[str] = frozenset(),
    skipped: frozenset[str] = frozenset(),
) -> Iterator[NodeEvent]:
    """Report on each node. Signatures in `known` have a cost, and nodes in `skipped` a reason."""
    timed, signatures = set(known), {}
    while True:
        current = None
        with worker.attempt() as attempt:
            arguments = program, runner, timer, frozenset(timed), skipped
            for event in worker.stream(evaluate_and_time, *arguments):
                match event:
                    case Begun():
                        current = event
                    case Evaluated():
                        signatures[event.node] = event.signature
                    case Timed():
                        timed.add(event.signature)
                        current = None
                yield event
        if attempt.error is None:
            return
        if current is None:
            raise attempt.error
        reason = f"while {current.activity} {current.node}, {attempt.error}"
        if current.activity == "timing":
            timed.add(signatures[current.node])
            yield Timed(signatures[current.node], Cost(reason=reason, failed=True))
        else:
            affected = list(_with_descendants(program, current.node, reason))
            yield from (each for each in affected if each.node not in skipped)
            skipped |= {each.node for each in affected}


def _with_descendants(program: Program, failed: str, reason: str) -> Iterator[Unevaluated]:
    """The failed node, and those that need its results: made-up inputs would give made-up times."""
    missing: set[str] = set()
    for node in program.nodes:
        if node.name == failed:
            yield Unevaluated(node.name, reason)
        elif missing.intersection(node.args):
            needs = f"it needs the result of {failed}, which could not be computed"
            yield Unevaluated(node.name, needs)
        else:
            continue
        missing.update(node.outputs)

"""Measuring every node on one machine, with a new worker whenever a node takes one down."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ape.costs.records import Cost
from ape.errors import RankLostError, WorkerError
from ape.graph.program import Program
from ape.graph.protocols import Runner
from ape.timings.nodes.node_worker import Begun, Evaluated, EvaluatedNode, Timed, survey
from ape.workers.rpc.calls import Worker


@dataclass(frozen=True)
class Lost:
    """A node that could not be evaluated, so that it has neither a signature nor a time."""

    node: str
    reason: str


NodeEvent = Begun | Evaluated | Timed | Lost


def measure_nodes(
    worker: Worker,
    program: Program,
    runner: Runner,
    timer: Callable[[EvaluatedNode], Cost],
    known: frozenset[str] = frozenset(),
    lost: frozenset[str] = frozenset(),
) -> Iterator[NodeEvent]:
    """Signatures in `known` already have a cost, and nodes in `lost` already have a reason."""
    timed, signatures = set(known), {}
    while True:
        suspect = None
        try:
            for event in worker.stream(survey, program, runner, timer, frozenset(timed), lost):
                match event:
                    case Begun():
                        suspect = event
                    case Evaluated():
                        signatures[event.node] = event.signature
                    case Timed():
                        timed.add(event.signature)
                        suspect = None
                yield event
            return
        except WorkerError as error:
            if suspect is None or isinstance(error, RankLostError):
                raise
            worker.renew()
            reason = f"while {suspect.stage} {suspect.node}, {error}"
            if suspect.stage == "timing":
                timed.add(signatures[suspect.node])
                yield Timed(signatures[suspect.node], Cost(reason=reason, failed=True))
            else:
                casualties = list(_casualties(program, suspect.node, reason))
                yield from (casualty for casualty in casualties if casualty.node not in lost)
                lost |= {casualty.node for casualty in casualties}


def _casualties(program: Program, culprit: str, reason: str) -> Iterator[Lost]:
    """The node, and those that need its results: made-up inputs would give made-up times."""
    missing: set[str] = set()
    for task in program.nodes:
        if task.name == culprit:
            yield Lost(task.name, reason)
        elif missing.intersection(task.args):
            yield Lost(task.name, f"it needs the result of {culprit}, which could not be computed")
        else:
            continue
        missing.update(task.outputs)

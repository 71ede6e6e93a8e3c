"""The worker's part of profiling: evaluate a graph once, and time each node on the way."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from ape.costs.records import Cost
from ape.graph.op_key import OpKey
from ape.graph.program import Program
from ape.graph.protocols import Runner
from ape.timings.nodes.evaluating import EvaluatedNode, Evaluator
from ape.workers.tuning import shorten_blas_spin

NodeTimer = Callable[[EvaluatedNode], Cost]


@dataclass(frozen=True)
class Begun:
    """The worker has started on a node. If the worker dies now, that node is the cause."""

    node: str
    activity: Literal["evaluating", "timing"]


@dataclass(frozen=True)
class Evaluated:
    node: str
    signature: str
    key: OpKey


@dataclass(frozen=True)
class Timed:
    signature: str
    cost: Cost


def evaluate_and_time(
    program: Program,
    runner: Runner,
    timer: NodeTimer,
    known: frozenset[str],
    skipped: frozenset[str],
) -> Iterator[Begun | Evaluated | Timed]:
    """Time each signature that isn't `known`. The nodes in `skipped` are not even evaluated."""
    shorten_blas_spin()
    evaluator, timed = Evaluator(program, runner), set(known)
    for node in program.nodes:
        if node.name in skipped:
            continue
        yield Begun(node.name, "evaluating")
        evaluated = evaluator.evaluate(node)
        signature = evaluated.key.signature
        yield Evaluated(node.name, signature, evaluated.key)
        if signature not in timed:
            timed.add(signature)
            yield Begun(node.name, "timing")
            yield Timed(signature, timer(evaluated))
        del evaluated  # so that its arguments are freed before the next node runs

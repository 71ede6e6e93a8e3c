"""The worker's part of profiling: evaluate a graph once, and time each node on the way."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ape.costs.records import Cost
from ape.errors import ApeError, InputError, TooLargeError, summarise
from ape.graph.program import Program, ProgramNode
from ape.graph.protocols import ArrayBackend, Call, Data, Layout, Runner
from ape.units import format_shape
from ape.workers.tuning import shorten_blas_spin


@dataclass(frozen=True)
class EvaluatedNode:
    """A node, with the data that really reaches it and the results that the CPU gave."""

    task: ProgramNode
    cpu_call: Call
    args: Sequence[Data]
    outputs: Sequence[Data]
    arrays: ArrayBackend


@dataclass(frozen=True)
class Begun:
    """If the worker dies now, this node is to blame."""

    node: str
    stage: Literal["evaluating", "timing"]


@dataclass(frozen=True)
class Evaluated:
    node: str
    signature: str
    layouts: tuple[Layout, ...]  # of its outputs


@dataclass(frozen=True)
class Timed:
    signature: str
    cost: Cost


def survey(
    program: Program,
    runner: Runner,
    time: Callable[[EvaluatedNode], Cost],
    known: frozenset[str],
    lost: frozenset[str],
) -> Iterator[Begun | Evaluated | Timed]:
    """Signatures in `known` are not timed again. Nodes in `lost` are not even evaluated."""
    shorten_blas_spin()
    arrays = program.frontend.arrays
    data = dict(program.samples)
    seeds = {name: frozenset([name]) for name in program.seeded}  # those that each value rests on
    uses = Counter(name for task in program.nodes for name in task.args)
    timed = set(known)
    for task in program.nodes:
        if task.name in lost:
            continue
        yield Begun(task.name, "evaluating")
        guesses = frozenset[str]().union(*(seeds.get(name, ()) for name in task.args))
        trial = _evaluate(task, [data[name] for name in task.args], arrays, runner, guesses)
        signature = _signature(trial)
        yield Evaluated(task.name, signature, tuple(map(arrays.layout, trial.outputs)))
        if signature not in timed:
            timed.add(signature)
            yield Begun(task.name, "timing")
            yield Timed(signature, time(trial))
        data.update(zip(task.outputs, trial.outputs, strict=True))
        seeds.update(dict.fromkeys(task.outputs, guesses))
        uses.subtract(task.args)
        for name in {*task.args, *task.outputs}:
            if not uses[name]:
                del data[name]


def trials_of(program: Program, runner: Runner) -> dict[str, EvaluatedNode]:
    """Every node's trial, all in memory at once and untimed. Equal nodes share one."""
    kept: list[EvaluatedNode] = []

    def keep(trial: EvaluatedNode) -> Cost:
        kept.append(trial)
        return Cost(reason="not timed")

    events = list(survey(program, runner, keep, frozenset(), frozenset()))
    signatures = {event.node: event.signature for event in events if isinstance(event, Evaluated)}
    by_signature = {signatures[trial.task.name]: trial for trial in kept}
    return {node: by_signature[signature] for node, signature in signatures.items()}


def _evaluate(
    task: ProgramNode,
    args: list[Data],
    arrays: ArrayBackend,
    runner: Runner,
    guesses: frozenset[str],
) -> EvaluatedNode:
    def place() -> str:
        shapes = ", ".join(format_shape(arrays.layout(arg).shape) for arg in args)
        return f"node {task.name} ({task.job.description}, on shapes {shapes})"

    advice = f"ape made up {', '.join(sorted(guesses))} from shapes alone: give `input_values`"
    try:
        call = task.job.cpu_call(runner)
        outputs = call(*args)
    except MemoryError as error:
        raise TooLargeError(f"{place()} ran out of memory: {error}") from None
    except ApeError as error:
        raise InputError(f"{place()} failed: {error}") from None
    except Exception as error:
        cure = f"{advice}, or check the shapes" if guesses else "Check the graph's inputs"
        raise InputError(f"{place()} failed: {summarise(error).rstrip('.')}. {cure}") from None
    if guesses and any(map(arrays.has_nan, outputs)) and not any(map(arrays.has_nan, args)):
        raise InputError(f"{place()} gave NaN, which would make its time untypical. {advice}")
    return EvaluatedNode(task, call, args, outputs, arrays)


def _signature(trial: EvaluatedNode) -> str:
    """What two nodes must agree in to share a measurement."""
    arrays, job = trial.arrays, trial.task.job
    # x @ x.T reads half the memory of x @ y.T, and BLAS has a quicker routine for it.
    storage = [arrays.storage(arg) for arg in trial.args]
    sharing = [storage.index(block) for block in storage]
    layouts = [arrays.layout(data) for data in (*trial.args, *trial.outputs)]
    facts = (
        job.signature,
        [(layout.dtype, layout.shape, layout.strides) for layout in layouts],
        [block if layouts[i].shape else None for i, block in enumerate(sharing)],
        [arrays.has_nan(output) for output in trial.outputs],  # a failed Cholesky stops early
        [arrays.digest(trial.args[position]) for position in job.value_dependent_args()],
    )
    return hashlib.blake2b(repr(facts).encode(), digest_size=12).hexdigest()

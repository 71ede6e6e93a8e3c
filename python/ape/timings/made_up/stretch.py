"""A stretch: a sample of a graph's nodes in their order, ready to run on made-up arguments."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ape.costs.records import Cost
from ape.graph.protocols import ArrayBackend, Data, GpuForm, Range, Runner
from ape.runtime.actions import ValueTable, launch_action
from ape.scheduling.lowering.steps import Launch, Slot
from ape.timings.made_up.arguments import ArgumentTracker, NodeArguments
from ape.timings.made_up.node_worker import CallResult, result_without_running
from ape.timings.made_up.outline import Outline
from ape.timings.made_up.replays import ReadyNode
from ape.timings.made_up.values import Recipe

_STRETCH_SECONDS, _STRETCH_NODES = 0.03, 500  # more launches might fill a stream's queue
_LONGEST_STRETCH_SECONDS = 0.25  # then even one node of each kind would take too long
_COLD_NBYTES = 128 << 20  # of each kind of weight: more than a GPU's cache, or most CPUs'


def stretch_of(signatures: Mapping[str, str], costs: Mapping[str, Cost]) -> list[str]:
    """The first nodes of each signature, in order: the same share of each, and at least one.

    There are none if even those would take too long.
    """
    seconds = _seconds(list(costs.values()))
    share = min(_STRETCH_SECONDS / max(seconds, 1e-9), _STRETCH_NODES / max(len(costs), 1), 1.0)
    left = Counter({s: math.ceil(share * n) for s, n in Counter(signatures.values()).items()})
    stretch = []
    for node, signature in signatures.items():
        if left[signature]:
            left[signature] -= 1
            stretch.append(node)
    is_too_long = _seconds([costs[node] for node in stretch]) > _LONGEST_STRETCH_SECONDS
    return [] if is_too_long else stretch


def _seconds(costs: Sequence[Cost]) -> float:
    return sum(cost.seconds for cost in costs)


def ready_nodes(
    outline: Outline,
    runner: Runner,
    results: Mapping[str, CallResult],
    stretch: Mapping[str, Cost],
    on_gpu: bool,
) -> Iterator[ReadyNode]:
    """Each node's launch, as the runtime makes it. Its results are freed at once."""
    tracker, table = ArgumentTracker(outline, runner), ValueTable()
    pool = _ArgumentPool(outline.program.frontend.arrays)
    for node in outline.program.nodes:
        arguments = tracker.of(node)
        result = results.get(arguments.call_id) or result_without_running(tracker, arguments)
        if node.name in stretch:
            form = node.job.gpu_form() if on_gpu else None
            call = form.call if form else node.job.cpu_call(runner)
            slots = tuple(Slot(f"{node.name}/{i}", "") for i in range(len(node.args)))
            data = pool.args(arguments, form, result.float_range)
            for place, each in zip(table.places(slots), data, strict=True):
                table.values[place] = each
            step = Launch(node.name, "", slots, tuple(Slot(name, "") for name in node.outputs))
            launch = launch_action(call, step, table, table.places(step.outputs))
            yield ReadyNode(
                result.key.signature, stretch[node.name], launch, bool(arguments.weights)
            )
        tracker.advance(arguments, result.key.outputs, result.views)


class _ArgumentPool:
    """Made-up arrays. Activations of one layout are one array, and so are warm.

    Weights take turns among enough copies that none is still cached when it is read again.
    """

    def __init__(self, arrays: ArrayBackend) -> None:
        self._arrays = arrays
        self._made: dict[object, Data] = {}
        self._turns = Counter[Recipe]()

    def args(
        self, arguments: NodeArguments, form: GpuForm | None, float_range: Range | None
    ) -> list[Data]:
        args = []
        for position, layout in enumerate(arguments.layouts):
            on_gpu = form is not None and position not in form.host_args
            if position in arguments.given:
                data = arguments.given[position]
                key: object = layout, arguments.digests[position], on_gpu
                if key not in self._made:
                    self._made[key] = self._arrays.mirror_on_gpu(data) if on_gpu else data
            else:
                recipe = arguments.recipe(position, float_range)
                key = recipe, 0 if arguments.node.job.aliases else self._turn(recipe), on_gpu
                if key not in self._made:
                    self._made[key] = recipe.make(self._arrays, on_gpu)
            args.append(self._made[key])
        return args

    def _turn(self, recipe: Recipe) -> int:
        if not recipe.is_weight:
            return 0
        self._turns[recipe] += 1
        return (self._turns[recipe] - 1) % math.ceil(_COLD_NBYTES / max(recipe.layout.nbytes, 1))

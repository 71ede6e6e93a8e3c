"""Running a placed graph in this process. Its CPU machines take turns, on this host's GPUs."""

from collections import deque
from collections.abc import Iterator, Mapping

from ape.cluster.cluster import Cluster
from ape.costs.outline import outline
from ape.graph.frontend import Data
from ape.graph.graph import Graph, program_of
from ape.runtime.executor import Executor
from ape.scheduling.lowering import lower
from ape.scheduling.steps import Send, Slot, Wait


def run_placed(graph: Graph, placement: Mapping[str, str], cluster: Cluster) -> list[Data]:
    """The graph's outputs for its sample inputs, with each node on the machine given for it."""
    program, outputs = program_of(graph), [graph.names[value] for value in graph.outputs]
    steps = lower([outline(task) for task in program.tasks], outputs, placement, cluster)
    memory = {Slot(name, cluster.home): data for name, data in program.samples.items()}
    post: dict[Slot, Data] = {}

    def turns(messages: Iterator[Send | Wait]) -> Iterator[bool]:
        for message in messages:
            if isinstance(message, Send):
                post[message.destination] = memory[message.source]
                continue
            while message.destination not in post:
                yield True
            memory[message.destination] = post.pop(message.destination)

    machines = deque(turns(Executor(program, own, cluster).run(memory)) for own in steps.values())
    while machines:
        machine = machines.popleft()
        if next(machine, False):
            machines.append(machine)
    return [memory[Slot(name, cluster.home)] for name in outputs]

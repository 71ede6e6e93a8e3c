"""From a placement to steps: split the DAG, rewrite its GPU parts, and put each part in order."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ape.cluster.topology import Topology
from ape.graph.dicts.dag import Dag, DagNode, Key, Value, dag_of, node_at, toposort
from ape.graph.dicts.gpu_rewrite import GpuJob, merge_with_gpu
from ape.graph.dicts.messages import isrecv, issend
from ape.graph.dicts.splitting import split_dag
from ape.graph.record import GraphRecord, NodeRecord
from ape.scheduling.lowering.segments import in_segments, with_frees
from ape.scheduling.lowering.steps import (
    BULKY_COPY_NBYTES,
    BULKY_MESSAGE_NBYTES,
    Copy,
    Detach,
    Launch,
    Recv,
    Routine,
    Send,
    Slot,
    Step,
    WaitCopy,
    reads,
)

_COPY = "copy"


def lower(
    graph: GraphRecord,
    topology: Topology,
    placement: Mapping[str, str],
    sequence: Sequence[str],
    replayable: Collection[str] = (),
) -> dict[str, Routine]:
    """Each CPU machine's routine. `sequence` has the nodes in a topological order.

    Every message has its place in that one order too, and every host keeps to it. So the earliest
    step not yet taken can always be taken, and the steps can't deadlock.
    """
    by_name = {node.name: node for node in graph.nodes}
    nodes = [by_name[name] for name in sequence]
    parts = _split(nodes, graph.results, placement, topology)
    order = _Order(graph, nodes, placement, topology, parts)
    staying, inputs = graph.staying, set(graph.inputs)
    routines = {}
    for host in topology.cpus:
        steps = [_step(node, host, placement, graph) for node in order.on(host)]
        steps = [s for s in steps if isinstance(s, Launch) or s.source.value not in staying]
        kept = [Slot(value, host) for value in graph.results] if host == topology.home else []
        steps_in_full = [*_with_collects(steps, host), *_detached(steps, kept, by_name)]
        needed = (*kept, *(slot for step in steps for slot in reads(step)))
        resident = frozenset(slot for slot in needed if slot.value in staying)
        # The caller may change a resident input where it lies, on the host.
        fixed = {slot for slot in resident if slot.machine != host or slot.value not in inputs}
        grouped = in_segments(steps_in_full, host, replayable, fixed, kept)
        routines[host] = Routine(with_frees(grouped, {*kept, *resident}), resident)
    return routines


def _split(
    nodes: Sequence[NodeRecord],
    results: Sequence[str],
    placement: Mapping[str, str],
    topology: Topology,
) -> dict[str, Dag]:
    entries = [DagNode(node, node.inputs, node.outputs) for node in nodes]
    parts = split_dag(
        dag_of(entries),
        {entry.key: placement[entry.fn.name] for entry in entries},
        machines={
            m: {"type": "cpu" if m == h else "gpu", "host": h} for m, h in topology.hosts.items()
        },
        home=topology.home,
        outputs=results,
        network=topology.network,
    )
    for gpu in topology.gpus:
        if part := parts.pop(gpu):
            host = topology.host_of(gpu)
            parts[host] = merge_with_gpu(host, parts[host], gpu, part, _Gpu(gpu), outputs=())
    return parts


@dataclass(frozen=True)
class _Gpu:
    name: str
    upload: str = _COPY
    download: str = _COPY

    def twin(self, value: Value) -> Slot:
        return Slot(value, self.name)

    def job(self, node: DagNode) -> GpuJob:
        return GpuJob(node.fn, node.fn.gpu_host_inputs, node.fn.gpu_host_outputs)


class _Order:
    """A download starts as soon as its value is made, and a message leaves before its sender turns
    to other work. Uploads, and waits for small messages, come only when the value is needed."""

    def __init__(
        self,
        graph: GraphRecord,
        nodes: Sequence[NodeRecord],
        placement: Mapping[str, str],
        topology: Topology,
        parts: Mapping[str, Dag],
    ) -> None:
        self._graph, self._parts = graph, parts
        self._made: dict[str, int] = {}
        self._sent: dict[str, float] = {}
        next_work: dict[str, int] = {}
        first_use: dict[str, int] = {}
        for turn, node in reversed(list(enumerate(nodes))):
            host = topology.host_of(placement[node.name])
            for value in node.outputs:
                due = min(next_work.get(host, len(nodes)), first_use.get(value, len(nodes)))
                self._made[value], self._sent[value] = turn, due - 0.25
            next_work[host] = turn
            first_use.update(dict.fromkeys(node.inputs, turn))

    def on(self, host: str) -> list[DagNode]:
        dag = self._parts[host]
        nodes = {key: node_at(dag, key) for key in dag}
        keys = sorted(dag, key=lambda key: self._turn(nodes[key], host))
        ordered: list[Key] = toposort({key: dag[key] for key in keys})
        return [nodes[key] for key in ordered]

    def _turn(self, node: DagNode, host: str) -> tuple[Any, ...]:
        if isinstance(node.fn, NodeRecord):
            return (self._made[node.fn.outputs[0]],)
        if issend(node.fn):
            return self._message_turn(node.args[0], host, node.fn[1])
        value = node.outputs[0]
        if isrecv(node.fn) and self._graph.nbytes(value) >= BULKY_MESSAGE_NBYTES:
            return self._message_turn(value, node.fn[1], host)
        is_download = node.fn is _COPY and not isinstance(value, Slot)
        return (self._made[value] + 0.25 if is_download else math.inf,)

    def _message_turn(self, value: str, source: str, destination: str) -> tuple[Any, ...]:
        hops = 0
        while (job := self._parts[source].get(value)) and isrecv(job["fn"]):
            source, hops = job["fn"][1], hops + 1
        return self._sent.get(value, -1), value, hops, destination


def _step(
    node: DagNode, host: str, placement: Mapping[str, str], graph: GraphRecord
) -> Launch | Copy | Send | Recv:
    def slots(values: Iterable[str | Slot]) -> tuple[Slot, ...]:
        return tuple([v if isinstance(v, Slot) else Slot(v, host) for v in values])

    if isinstance(node.fn, NodeRecord):
        return Launch(node.fn.name, placement[node.fn.name], slots(node.args), slots(node.outputs))
    if isrecv(node.fn):
        return Recv(Slot(node.outputs[0], node.fn[1]), Slot(node.outputs[0], host))
    [source] = slots(node.args)
    nbytes = graph.nbytes(source.value)
    if issend(node.fn):
        return Send(source, Slot(source.value, node.fn[1]), nbytes >= BULKY_MESSAGE_NBYTES)
    return Copy(source, slots(node.outputs)[0], nbytes >= BULKY_COPY_NBYTES)


def _with_collects(steps: Iterable[Step], host: str) -> Iterator[Step]:
    under_way: dict[Slot, WaitCopy] = {}
    for step in steps:
        yield from (under_way.pop(slot) for slot in reads(step) if slot in under_way)
        yield step
        if isinstance(step, Copy) and step.destination.machine == host:
            under_way[step.destination] = WaitCopy(step.source, step.destination)
    yield from under_way.values()


def _detached(
    steps: Iterable[Step], kept: Iterable[Slot], nodes: Mapping[str, NodeRecord]
) -> list[Detach]:
    fresh: set[Slot] = set()
    for step in steps:
        if isinstance(step, Copy | Recv):
            fresh.add(step.destination)
        elif isinstance(step, Launch):
            views = nodes[step.node].views
            fresh.update(
                slot
                for slot in step.outputs
                if slot.machine == step.machine
                and (slot.value not in views or Slot(views[slot.value], slot.machine) in fresh)
            )
    return [Detach(slot) for slot in dict.fromkeys(kept) if slot not in fresh]

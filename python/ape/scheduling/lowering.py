"""From a placement to steps: split the DAG, rewrite its GPU parts, and put each part in order."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ape.cluster.cluster import Cluster
from ape.costs.records import NodeRecord
from ape.errors import InputError, unknown
from ape.graph.dag import Dag, Key, Node, Value, dag_of, node_at, toposort
from ape.graph.gpu import GpuJob, merge_with_gpu
from ape.graph.messages import isrecv, issend
from ape.graph.splitting import split_dag
from ape.scheduling.steps import Copy, Free, Launch, Send, Slot, Step, Wait

_COPY = "copy"


def lower(
    nodes: Sequence[NodeRecord],
    outputs: Sequence[str],
    placement: Mapping[str, str],
    cluster: Cluster,
) -> dict[str, list[Step]]:
    """Each CPU machine's steps. `nodes` must be in topological order, and run in that order.

    Every machine keeps to that one order and sends don't wait, so the steps can't deadlock.
    """
    entries = {node.name: Node(node, node.inputs, node.outputs) for node in nodes}
    for name in placement.keys() - entries.keys():
        raise unknown("node in the placement,", name, entries)
    for name in entries:
        if name not in placement:
            raise InputError(f"the placement gives no machine for node {name}")
    machines = {name: {"type": m.type, "host": m.host} for name, m in cluster.machines.items()}
    parts = split_dag(
        dag_of(entries.values()),
        {entry.key: placement[name] for name, entry in entries.items()},
        machines=machines,
        home=cluster.home,
        outputs=outputs,
        network=cluster.network,
    )
    for gpu in cluster.gpus:
        host = cluster.host_of(gpu)
        parts[host] = merge_with_gpu(host, parts[host], gpu, parts[gpu], _Gpu(gpu), outputs=())
    turns = {value: turn for turn, node in enumerate(nodes) for value in node.outputs}
    kept = {Slot(value, cluster.home) for value in outputs}
    return {
        host: _with_frees(
            [_step(node, host, placement) for node in _in_order(parts[host], turns)], kept
        )
        for host in cluster.cpus
    }


@dataclass(frozen=True)
class _Gpu:
    name: str
    upload: str = _COPY
    download: str = _COPY

    def twin(self, value: Value) -> Slot:
        return Slot(value, self.name)

    def job(self, node: Node) -> GpuJob:
        return GpuJob(node.fn, node.fn.gpu_host_inputs, node.fn.gpu_host_outputs)


def _in_order(dag: Dag, turns: Mapping[str, int]) -> list[Node]:
    """A value is sent as soon as it is made, and waited for or copied only when it is needed."""

    def turn(key: Key) -> float:
        node = node_at(dag, key)
        if issend(node.fn):
            return turns.get(node.args[0], -1) + 0.5
        return turns[node.fn.outputs[0]] if isinstance(node.fn, NodeRecord) else math.inf

    return [node_at(dag, key) for key in toposort({k: dag[k] for k in sorted(dag, key=turn)})]


def _step(node: Node, host: str, placement: Mapping[str, str]) -> Step:
    def slots(values: Iterable[Any]) -> tuple[Slot, ...]:
        return tuple(value if isinstance(value, Slot) else Slot(value, host) for value in values)

    if issend(node.fn):
        return Send(Slot(node.args[0], host), Slot(node.args[0], node.fn[1]))
    if isrecv(node.fn):
        return Wait(Slot(node.outputs[0], node.fn[1]), Slot(node.outputs[0], host))
    if node.fn is _COPY:
        return Copy(*slots(node.args), *slots(node.outputs))
    return Launch(node.fn.name, placement[node.fn.name], slots(node.args), slots(node.outputs))


def _with_frees(steps: list[Step], kept: set[Slot]) -> list[Step]:
    last_use = {slot: index for index, step in enumerate(steps) for slot in _touched(step)}
    result: list[Step] = []
    for index, step in enumerate(steps):
        done = (slot for slot in dict.fromkeys(_touched(step)) if last_use[slot] == index)
        result += [step, *(Free(slot) for slot in done if slot not in kept)]
    return result


def _touched(step: Step) -> tuple[Slot, ...]:
    match step:
        case Launch():
            return (*step.args, *step.outputs)
        case Copy():
            return step.source, step.destination
        case Send():
            return (step.source,)
        case Wait():
            return (step.destination,)
        case Free():
            return ()

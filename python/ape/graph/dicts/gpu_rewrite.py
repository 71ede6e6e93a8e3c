"""Rewriting a DAG for a GPU. A value in GPU memory is a value of its own: the host value's twin."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, Protocol

from ape.errors import InputError
from ape.graph.dicts.dag import (
    Dag,
    DagNode,
    Value,
    check_jobs,
    dag_of,
    producers_of,
    sorted_nodes,
    toposort,
)
from ape.graph.dicts.keys import isrecv
from ape.graph.dicts.messages import (
    SendToken,
    check_matched,
    non_comm_dag,
    ordered_outputs,
    peer_of,
    sends,
)


class GpuJob(NamedTuple):
    """A job's GPU form, and the positions of the arguments and outputs that stay on the host."""

    fn: Any
    host_args: Collection[int]
    host_outputs: Collection[int]


class GpuTarget(Protocol):
    """One GPU, in the terms of the DAG that is being rewritten."""

    @property
    def upload(self) -> Any: ...

    @property
    def download(self) -> Any: ...

    def twin(self, value: Value) -> Value:
        """The value's counterpart in GPU memory. Every call for one value gives the same twin."""

    def job(self, node: DagNode) -> GpuJob: ...


def on_gpu(
    jobs: Dag,
    target: GpuTarget,
    *,
    given_on_gpu: Collection[Value] = (),
    given_on_host: Collection[Value] | None = None,
    wanted_on_gpu: Iterable[Value] = (),
    wanted_on_host: Iterable[Value] = (),
) -> Dag:
    """GPU jobs for a DAG with no messages, and a transfer for each value that is on the wrong side.

    By default an input is on the host unless it is given on the GPU.
    """
    nodes: list[DagNode] = []
    in_gpu = set(given_on_gpu)
    only_in_gpu = in_gpu - set(given_on_host or ())

    def fetched(value: Value, to_host: bool) -> Value:
        if to_host:
            if value in only_in_gpu:
                only_in_gpu.remove(value)
                nodes.append(DagNode(target.download, (target.twin(value),), (value,)))
            return value
        if value not in in_gpu:
            in_gpu.add(value)
            nodes.append(DagNode(target.upload, (value,), (target.twin(value),)))
        return target.twin(value)

    for node in sorted_nodes(jobs).values():
        fn, host_args, host_outputs = target.job(node)
        args = tuple(fetched(value, i in host_args) for i, value in enumerate(node.args))
        made = {
            value: target.twin(value)
            for i, value in enumerate(node.outputs)
            if i not in host_outputs
        }
        in_gpu.update(made)
        only_in_gpu.update(made)
        nodes.append(DagNode(fn, args, tuple(made.get(value, value) for value in node.outputs)))
    for value in wanted_on_gpu:
        fetched(value, to_host=False)
    for value in wanted_on_host:
        fetched(value, to_host=True)
    return dag_of(nodes)


def merge_with_gpu(
    host: str,
    host_dag: Dag,
    gpu: str,
    gpu_dag: Dag,
    target: GpuTarget,
    outputs: Iterable[Value] | None = None,
) -> Dag:
    """The host's DAG with the GPU's work in it, and transfers in place of their messages.

    The host takes over any messages that the GPU had with other machines. `outputs` are brought
    to the host too; by default those are the values that the GPU makes and nothing uses.
    """
    check_jobs(host_dag)
    jobs = non_comm_dag(gpu_dag)[0]
    check_matched({host: host_dag, gpu: gpu_dag}, closed=False)
    merged = {key: dict(job) for key, job in host_dag.items() if peer_of(job) != gpu}
    for key, job in gpu_dag.items():
        if isrecv(job["fn"]) and peer_of(job) != host:
            merged.setdefault(key, dict(job))
    already_sent = set(sends(merged))
    for value, destination in sends(gpu_dag):
        if destination != host and (value, destination) not in already_sent:
            merged[SendToken(value, destination)] = {"fn": ("send", destination), "args": (value,)}
    results = ordered_outputs(gpu_dag) if outputs is None else outputs
    work = on_gpu(jobs, target, wanted_on_host=[*(v for v, _ in sends(gpu_dag)), *results])
    on_host = producers_of(merged)
    for value in producers_of(work):
        if value in on_host and work.get(on_host[value]) != merged[on_host[value]]:
            raise InputError(f"{host!r} and {gpu!r} make {value} differently")
    merged |= work
    return {key: merged[key] for key in toposort(merged)}

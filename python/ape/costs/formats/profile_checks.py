"""Refusing a saved profile whose parts disagree."""

import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ape.cluster.topology import LINK_TYPES
from ape.costs.links import Link
from ape.costs.records import MachineRecord
from ape.errors import InputError, check_known, warn_unused
from ape.graph.record import GraphRecord, NodeRecord
from ape.limits import MAX_MACHINES, MAX_NODES, check_limit

if TYPE_CHECKING:
    from ape.costs.formats.profile_file import ProfileRecord


def check_profile(record: "ProfileRecord") -> None:
    check_limit(len(record.graph.nodes), MAX_NODES, "nodes")
    check_limit(len(record.machines), MAX_MACHINES, "machines")
    _check_graph(record.graph)
    _check_machines(record.machines, record.home)
    _check_costs(record)
    check_links(record.links, record.machines)
    _check_networks(record)
    _check_contexts(record)
    _check_native(record)
    _check_training(record.graph)


def _check_graph(graph: GraphRecord) -> None:
    ready = set(graph.leaves)
    for field in ("inputs", "seeded", "dataless", "updates"):
        check_known(getattr(graph, field), ready, f"`graph.{field}`", "input")
    names = set()
    for node in graph.nodes:
        if node.name in names:
            raise InputError(f"two nodes are named {node.name!r}")
        names.add(node.name)
        for value in node.inputs:
            if value not in ready:
                raise InputError(f"node {node.name!r} needs {value!r}, which nothing earlier makes")
        for value in node.outputs:
            if value in ready:
                raise InputError(f"value {value!r} is made twice")
            ready.add(value)
        if node.views or node.overwrites or node.gpu_host_inputs or node.gpu_host_outputs:
            _check_views_and_positions(node)
    check_known(graph.outputs, ready, "`graph.outputs`", "value")
    check_known(graph.resident, ready, "`graph.resident`", "value")
    check_known(graph.updates.values(), ready, "`graph.updates`", "value")
    check_known(filter(None, graph.state_names.values()), ready, "`graph.state_names`", "value")
    writers = {node for nodes in graph.writers.values() for node in nodes}
    for node in graph.nodes:
        if node.overwrites and node.name not in writers:
            raise InputError(f"node {node.name!r} overwrites a value that is not state")


def _check_views_and_positions(node: NodeRecord) -> None:
    check_known(node.views, node.outputs, f"`views` of node {node.name!r}", "output")
    check_known(node.views.values(), node.inputs, f"`views` of node {node.name!r}", "input")
    if not node.overwrites.items() <= node.views.items():
        raise InputError(f"`overwrites` of node {node.name!r} must be among its `views`")
    for side, values, positions in (
        ("inputs", node.inputs, node.gpu_host_inputs),
        ("outputs", node.outputs, node.gpu_host_outputs),
    ):
        if (last := max(positions, default=-1)) >= len(values):
            raise InputError(
                f"node {node.name!r} has {len(values)} {side}, "
                f"so `gpu_host_{side}` can't have position {last}"
            )


def _check_machines(machines: dict[str, MachineRecord], home: str) -> None:
    check_known([home], machines, "`home`", "machine")
    if machines[home].type != "cpu":
        raise InputError(f"the home must be a CPU machine, and {home!r} is a GPU")
    for name, machine in machines.items():
        others = [other for other in (machine.host, machine.same_as) if other is not None]
        check_known(others, machines, f"machine {name!r}", "machine")
        host_type = None if machine.host is None else machines[machine.host].type
        if host_type != ("cpu" if machine.type == "gpu" else None):
            raise InputError(f"machine {name!r}: a GPU needs a CPU as its host, and a CPU has none")
        if machine.same_as is not None:
            twin = machines[machine.same_as]
            if twin.same_as is not None or twin.type != machine.type:
                raise InputError(
                    f"machine {name!r} is the same as {machine.same_as!r}, "
                    f"which is not a measured {machine.type.upper()}"
                )


def _check_costs(record: "ProfileRecord") -> None:
    check_known(record.costs, record.machines, "`costs`", "machine")
    check_known(record.overheads, record.machines, "`overheads`", "machine")
    nodes = {node.signature: node.name for node in record.graph.nodes}
    for machine in record.machines:
        costs = record.costs.get(machine, {})
        unused = sorted(costs.keys() - nodes.keys())
        if named := next(filter(None, map(record.graph.by_name.get, unused)), None):
            raise InputError(
                f"costs[{machine!r}] has a cost under the name of node {named.name!r}. Costs are "
                f"listed by signature, so put it under {named.signature!r}; to change this node "
                "alone, first give it a `signature` of its own in `graph.nodes`"
            )
        for signature, node in nodes.items():
            if signature not in costs:
                raise InputError(f"node {node!r} has no cost on {machine!r}")
        if unused:
            listed = reprlib.repr(unused)
            warn_unused(f"the costs on {machine!r} under {listed}: no node has such a signature")


def check_links(links: Sequence[Link], machines: Mapping[str, MachineRecord]) -> None:
    listed = Counter((link.source, link.destination) for link in links)
    measured = {(k.source, k.destination): k for k in links if k.same_as is None}
    for link in links:
        ends = (link.source, link.destination)
        name = f"the link from {link.source!r} to {link.destination!r}"
        check_known(ends, machines, name, "machine")
        source, destination = (machines[end] for end in ends)
        if listed[ends] > 1:
            raise InputError(f"it has {name} twice")
        if link.same_as is not None and link.same_as not in measured:
            raise InputError(f"{name} is the same as {link.same_as}, which was not measured")
        if link.same_as is not None and link.points not in ((), measured[link.same_as].points):
            raise InputError(f"{name} has `points` of its own, so remove its `same_as`")
        if link.source == link.destination:
            raise InputError(f"{name} must join two machines")
        if link.type != LINK_TYPES[source.type, destination.type]:
            raise InputError(f"{name} can't have the type {link.type!r}")
        if source.type != destination.type and (source.host or destination.host) not in ends:
            raise InputError(f"{name}: a GPU can be linked only to its own host, or to a GPU")


def _check_networks(record: "ProfileRecord") -> None:
    cpus = {name for name, machine in record.machines.items() if machine.type == "cpu"}
    check_limit(len(record.networks), MAX_MACHINES, "networks")
    for index, network in enumerate(record.networks):
        place, hosts = f"networks[{index}]", Counter(h for group in network.groups for h in group)
        check_known(hosts, cpus, place, "CPU machine")
        if not all(network.groups):
            raise InputError(f"{place} has an empty group")
        if twice := [host for host, count in hosts.items() if count > 1]:
            raise InputError(f"{place} has {twice[0]!r} twice")
        if network.link.type != "mpi" or network.link.same_as is not None:
            raise InputError(f"the link of {place} must have the type 'mpi', and no `same_as`")


def _check_contexts(record: "ProfileRecord") -> None:
    gpus = [name for name, machine in record.machines.items() if machine.type == "gpu"]
    check_known(record.contexts, gpus, "`contexts`", "GPU")
    names = dict.fromkeys(("node", "launch"), frozenset(record.graph.by_name))
    names |= dict.fromkeys(("upload", "download", "wait"), frozenset(record.graph.values))
    for gpu, context in record.contexts.items():
        for penalties in filter(None, (context.all_gpu, context.mixed)):
            for kind, by_name in penalties.seconds.items():
                place = f"the {kind!r} penalties in contexts[{gpu!r}]"
                check_known(by_name, names.get(kind, {""}), place, "name")


def _check_native(record: "ProfileRecord") -> None:
    graph = record.graph
    if times := record.native_times:
        check_known(times.python_seconds, graph.by_name, "`native_times.python_seconds`", "node")
        check_known(times.after_waits, graph.by_name, "`native_times.after_waits`", "node")
    if native := graph.native:
        values = {*graph.producers, *(value for node in graph.nodes for value in node.inputs)}
        check_known(native.kept_until, values, "`graph.native.kept_until`", "value")
        check_known(native.kept_until.values(), graph.by_name, "`graph.native.kept_until`", "node")
        check_known(native.in_place, graph.producers, "`graph.native.in_place`", "value")
        for new, old in native.in_place.items():
            place = f"`graph.native.in_place[{new!r}]`"
            check_known([old], graph.producers[new].inputs, place, "input")


def _check_training(graph: GraphRecord) -> None:
    if training := graph.training:
        check_known(training.gradients, graph.producers, "`graph.training.gradients`", "value")
        place = "`graph.training.optimizer_state`"
        check_known(training.optimizer_state, graph.updates, place, "piece of state")
        draws = (node for pair in training.repeated_draws.items() for node in pair)
        check_known(draws, graph.by_name, "`graph.training.repeated_draws`", "node")
        for nodes in training.updates:
            check_known(nodes, graph.by_name, "`graph.training.updates`", "node")
        for nodes in (call for calls in training.shared_calls.values() for call in calls):
            check_known(nodes, graph.by_name, "`graph.training.shared_calls`", "node")

"""One DAG into one for each machine, and back."""

import contextlib
import gc
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from ape.errors import InputError, UnknownNameError, WrongTypeError, unknown
from ape.graph.dicts.dag import Dag, Key, Value, check_jobs, check_mapping, toposort, values_of
from ape.graph.dicts.messages import SendToken, check_matched, ordered_outputs, peer_of
from ape.graph.routes import Ends, Routes

Machines = Mapping[str, Mapping[str, Any]]


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A split makes no garbage, but so many dicts that the collector would keep rescanning them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_collector_paused()
def split_dag(
    dag: Dag,
    placement: Mapping[Key, str],
    *,
    machines: Machines | None = None,
    home: str | None = None,
    outputs: Iterable[Value] | None = None,
    network: Iterable[Ends] | None = None,
) -> dict[str, Dag]:
    """`{machine: dag}`, with a send and a receive wherever a value must cross a link.

    With `machines`, each gets a DAG, and a GPU's values pass through its host. With `home`, inputs
    come from there and `outputs` go there; by default those are the values that nothing uses.
    `network` lists the links, if not every two hosts have one.

    >>> dag = {"b": {"fn": "f", "args": ("a",)}, "c": {"fn": "g", "args": ("b",)}}
    >>> split_dag(dag, {"b": "left", "c": "right"})["right"]
    {'b': {'fn': ('recv', 'left'), 'args': ()}, 'c': {'fn': 'g', 'args': ('b',)}}
    """
    order = toposort(dag)
    _check_placement(dag, placement, machines, home)
    if isinstance(outputs, str):
        raise WrongTypeError(f"`outputs` must be a list of values, such as [{outputs!r}]")
    post = _Post(machines, network, [*placement.values(), *([] if home is None else [home])])
    origins: dict[Value, str] = {}
    for key in order:
        job, machine = dag[key], placement[key]
        for value in job["args"]:
            origin = origins.get(value, home)
            if origin != machine and origin is not None:
                post.deliver(value, origin, machine)
        post.parts[machine][key] = dict(job)
        for value in values_of(key):
            origins[value] = machine
    if home is not None:
        for value in ordered_outputs(dag) if outputs is None else outputs:
            post.deliver(value, origins.get(value, home), home)
    return post.parts


def merge_dags(dags: Mapping[str, Dag]) -> Dag:
    """The one DAG that the parts compute together. Every send must have its receive."""
    check_mapping(dags, "the parts, keyed by machine,")
    for dag in dags.values():
        check_jobs(dag)
    check_matched(dags, closed=True)
    merged: Dag = {}
    owners: dict[Key, str] = {}
    for machine, dag in dags.items():
        for key, job in dag.items():
            if peer_of(job) is None:
                if merged.setdefault(key, dict(job)) != job:
                    raise InputError(f"{owners[key]!r} and {machine!r} make {key} differently")
                owners[key] = machine
    return {key: merged[key] for key in toposort(merged)}


class _Post:
    """Adds messages to the parts. The routes from one machine form a tree, so no two meet."""

    def __init__(
        self, machines: Machines | None, network: Iterable[Ends] | None, in_use: Iterable[str]
    ) -> None:
        self.parts: dict[str, Dag] = {name: {} for name in dict.fromkeys(machines or in_use)}
        self._hosts = {
            name: machine["host"]
            for name, machine in (machines or {}).items()
            if machine.get("type") == "gpu"
        }
        self._network = None if network is None else Routes(network)
        self._routes: dict[Ends, list[Ends]] = {}

    def deliver(self, value: Value, origin: str, machine: str) -> None:
        if (origin, machine) not in self._routes:
            self._routes[origin, machine] = self._route(origin, machine)
        for source, destination in self._routes[origin, machine]:
            part = self.parts[destination]
            if value not in part:
                send = {"fn": ("send", destination), "args": (value,)}
                self.parts[source][SendToken(value, destination)] = send
                part[value] = {"fn": ("recv", source), "args": ()}

    def _route(self, source: str, destination: str) -> list[Ends]:
        if self._network is not None:
            route = self._network.between(source, destination)
            for _, stop in route:
                self.parts.setdefault(stop, {})
            return route
        if source == destination:
            return []
        hosts = (self._hosts.get(end, end) for end in (source, destination))
        return list(pairwise(dict.fromkeys([source, *hosts, destination])))


def _check_placement(
    dag: Dag, placement: Mapping[Key, str], machines: Machines | None, home: str | None
) -> None:
    check_mapping(placement, "a placement")
    if machines is not None:
        check_mapping(machines, "`machines`")
        for name, machine in machines.items():
            check_mapping(machine, f"machine {name!r}")
    for key, job in dag.items():
        if placement.get(key) is None:
            raise InputError(f"the placement gives no machine for {key}")
        if peer_of(job) is not None:
            raise InputError(
                f"{key} is a send or a receive; merge the parts before splitting again"
            )
        if machines is not None and placement[key] not in machines:
            cause = unknown("machine", placement[key], machines)
            raise UnknownNameError(f"{key} is placed on an {cause}")
    if len(placement) > len(dag):
        stray = next(key for key in placement if key not in dag)
        raise UnknownNameError(f"the placement has {stray}, which is not a key of the DAG")
    if machines is None:
        return
    hosts = [name for name, machine in machines.items() if machine.get("type", "cpu") == "cpu"]
    for name, machine in machines.items():
        if name not in hosts and (machine["type"] != "gpu" or machine.get("host") not in hosts):
            raise InputError(f"{name!r} must be a 'cpu', or a 'gpu' whose 'host' is one")
    if home is not None and home not in hosts:
        raise unknown("CPU machine for `home`,", home, hosts)

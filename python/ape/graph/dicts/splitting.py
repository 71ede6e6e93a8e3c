"""One DAG into one for each machine, and back."""

import contextlib
import functools
import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from ape.errors import InputError, UnknownNameError, WrongTypeError, unknown
from ape.graph.dicts.dag import Dag, Key, Value, check_jobs, check_mapping, producers_of, toposort
from ape.graph.dicts.keys import keys_of_several
from ape.graph.dicts.messages import SendToken, check_matched, ordered_outputs, peer_of
from ape.graph.routes import Ends, Routes
from ape.graph.transfers import Transfers

MachineDicts = Mapping[str, Mapping[str, Any]]


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would keep rescanning the many dicts of a split."""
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
    machines: MachineDicts | None = None,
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
    results = _results(dag, outputs)
    order, several = toposort(dag, results), keys_of_several(dag, results)
    _check_placement(dag, placement, machines, home)
    names = machines or [*placement.values(), *([] if home is None else [home])]
    parts: dict[str, Dag] = defaultdict(dict, {name: {} for name in dict.fromkeys(names)})
    transfers = Transfers(_route_finder(machines or {}, network), home)

    def bring(value: Value, machine: str) -> None:
        for source, destination in transfers.bring(value, machine):
            send = {"fn": ("send", destination), "args": (value,)}
            parts[source][SendToken(value, destination)] = send
            parts[destination][value] = {"fn": ("recv", source), "args": ()}

    for key in order:
        job, machine = dag[key], placement[key]
        for value in job["args"]:
            bring(value, machine)
        parts[machine][key] = dict(job)
        for value in several.get(key, (key,)):
            transfers.made(value, machine)
    if home is not None:
        for result in ordered_outputs(dag) if outputs is None else results:
            for value in several.get(result, (result,)):
                bring(value, home)
    return dict(parts)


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


def _results(dag: Dag, outputs: Iterable[Value] | None) -> list[Value]:
    """`outputs` as a list. One value that happens to be iterable is refused."""
    if outputs is None:
        return []
    is_a_value = isinstance(outputs, tuple | frozenset) and outputs in producers_of(dag)
    if is_a_value or isinstance(outputs, str) or not isinstance(outputs, Iterable):
        raise WrongTypeError(f"`outputs` must be a list of values, such as [{outputs!r}]")
    return list(outputs)


def _route_finder(
    machines: MachineDicts, network: Iterable[Ends] | None
) -> Callable[[str, str], list[Ends]]:
    """With no `network`, every two hosts have a link, and a GPU has links to its host only."""
    if network is not None:
        return Routes(network).between
    hosts = {name: each["host"] for name, each in machines.items() if each.get("type") == "gpu"}

    @functools.cache
    def route(source: str, destination: str) -> list[Ends]:
        stops = source, hosts.get(source, source), hosts.get(destination, destination), destination
        return list(pairwise(dict.fromkeys(stops)))

    return route


def _check_placement(
    dag: Dag, placement: Mapping[Key, str], machines: MachineDicts | None, home: str | None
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

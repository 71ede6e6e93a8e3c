"""The profile's file format: versioned JSON that holds no code."""

from collections import Counter
from typing import Literal

import msgspec

from ape.costs import documents
from ape.costs.links import Link
from ape.costs.records import Cost, GraphRecord, MachineRecord, Overheads, Record
from ape.errors import InputError
from ape.files import PathLike, read_text

FORMAT = "ape-profile"
VERSION = 1


class ProfileRecord(Record, frozen=True, kw_only=True):
    format: str
    version: int
    created: str  # ISO 8601, UTC
    cpu_runner: Literal["numpy", "compiled"]
    cache_mode: Literal["hot", "cold"]
    home: str  # the CPU machine on which inputs start and outputs end
    notes: tuple[str, ...] = ()
    graph: GraphRecord
    machines: dict[str, MachineRecord]
    costs: dict[str, dict[str, Cost]]  # by machine, then by signature
    links: tuple[Link, ...]
    overheads: dict[str, Overheads] = msgspec.field(default_factory=dict)  # by machine


def read(path: PathLike) -> ProfileRecord:
    text = read_text(path)
    with documents.reading(path, "profile", "profile the graph again"):
        documents.check_header(text, FORMAT, VERSION)
        record = msgspec.json.decode(text, type=ProfileRecord)
        _check_graph(record.graph)
        _check_machines(record)
        _check_links(record.links)
    return record


def _check_graph(graph: GraphRecord) -> None:
    made = {value for node in graph.nodes for value in node.outputs}
    ready = graph.values.keys() - made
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
    for value in (*graph.inputs, *graph.outputs):
        if value not in ready:
            raise InputError(f"the graph's input or output {value!r} is not among its values")


def _check_machines(record: ProfileRecord) -> None:
    hosts = [machine.host for machine in record.machines.values() if machine.type == "gpu"]
    ends = [end for link in record.links for end in (link.source, link.destination)]
    for name in (record.home, *hosts, *ends, *record.costs):
        if name not in record.machines:
            raise InputError(f"it refers to an unknown machine, {name!r}")
    for machine in record.machines:
        costs = record.costs.get(machine, {})
        for node in record.graph.nodes:
            if node.signature not in costs:
                raise InputError(f"node {node.name!r} has no cost on {machine!r}")


def _check_links(links: tuple[Link, ...]) -> None:
    listed = Counter((link.source, link.destination) for link in links)
    measured = {(link.source, link.destination) for link in links if link.same_as is None}
    for link in links:
        name = f"the link from {link.source!r} to {link.destination!r}"
        if listed[link.source, link.destination] > 1:
            raise InputError(f"it has {name} twice")
        if link.same_as is not None and link.same_as not in measured:
            raise InputError(f"{name} is the same as {link.same_as}, which was not measured")

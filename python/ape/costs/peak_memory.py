"""The memory that a graph needs when all of it runs on one machine."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ape.costs.records import Cost
from ape.graph.record import GraphRecord, NativeRecord

if TYPE_CHECKING:
    from ape.costs.profile import Profile

_AS_A_GRAPH = NativeRecord()  # nothing is overwritten, or kept past its last use


class Peak(NamedTuple):
    """The moment at which most memory is in use."""

    held: dict[str, int]  # the bytes of each value that has memory of its own then
    node: str | None  # which is running
    workspace_nbytes: int  # that node's

    @property
    def nbytes(self) -> int:
        return sum(self.held.values()) + self.workspace_nbytes


def peak_nbytes(profile: "Profile", machine: str) -> int:
    """The most bytes in use at once, with the nodes in the profile's order.

    No time enters this figure, so it repeats exactly. A plan needs more: the buffers of its
    transfers, and a library's own.
    """
    graph, costs = profile.record.graph, profile.record.costs[machine]
    return find_peak(graph, costs, graph.nbytes).nbytes


def memory_owners(
    graph: GraphRecord, costs: Mapping[str, Cost], native: NativeRecord = _AS_A_GRAPH
) -> dict[str, str]:
    """For each output that allocates nothing, the value whose memory it uses.

    `costs` are one machine's, by signature.
    """
    owners: dict[str, str] = {}
    for node in graph.nodes:
        if not costs[node.signature].copies:
            owners |= {view: owners.get(base, base) for view, base in node.views.items()}
        for value in node.outputs:
            if base := native.in_place.get(value):
                owners[value] = owners.get(base, base)
    return owners


def find_peak(
    graph: GraphRecord,
    costs: Mapping[str, Cost],
    nbytes: Callable[[str], int],
    native: NativeRecord = _AS_A_GRAPH,
) -> Peak:
    """Inputs, constants and state are held throughout, unless `native` says when they are freed.

    Any other value is held until its last use or that of a view of it, or as long as `native` says;
    and a workspace while its node runs.
    """
    owners = memory_owners(graph, costs, native)
    last_use: dict[str, int] = {}
    for position, node in enumerate(graph.nodes):
        for value in (*node.inputs, *node.outputs):
            last_use[owners.get(value, value)] = position
    positions = {name: position for position, name in enumerate(graph.by_name)}
    for value, name in native.kept_until.items():
        owner = owners.get(value, value)
        last_use[owner] = max(last_use[owner], positions[name])
    replaced = [value for value in graph.leaves if value in native.kept_until]
    lasting = (*(value for value in graph.leaves if value not in native.kept_until), *graph.results)
    last_use |= {owners.get(value, value): len(graph.nodes) for value in lasting}

    freed = [0] * (len(graph.nodes) + 1)
    for value in replaced:
        freed[last_use[value]] += nbytes(value)
    in_use = most = sum(freed)
    at = -1
    for position, node in enumerate(graph.nodes):
        for value in node.outputs:
            if value not in owners:
                in_use += nbytes(value)
                freed[last_use[value]] += nbytes(value)
        if (needed := in_use + costs[node.signature].workspace_nbytes) > most:
            most, at = needed, position
        in_use -= freed[position]

    made = (value for node in graph.nodes[: at + 1] for value in node.outputs)
    alive = (value for value in made if value not in owners and last_use[value] >= at)
    leaves = (value for value in graph.leaves if last_use[value] >= at)
    held = {value: nbytes(value) for value in (*leaves, *alive)}
    if at < 0:
        return Peak(held, None, 0)
    return Peak(held, graph.nodes[at].name, costs[graph.nodes[at].signature].workspace_nbytes)

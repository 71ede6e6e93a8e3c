"""The memory that a graph needs when all of it runs on one machine."""

from ape.costs.profile import Profile


def peak_nbytes(profile: Profile, machine: str) -> int:
    """The most bytes in use at once, with the nodes in the profile's order.

    Inputs, constants and state are held throughout. Any other value is held until its last use or
    that of a view of it, and a node's workspace while the node runs. No time enters this figure,
    so it repeats exactly. A plan needs more: the buffers of its transfers, and a library's own.
    """
    graph, costs = profile.record.graph, profile.record.costs[machine]
    owners: dict[str, str] = {}  # the value whose memory each view uses
    last_use: dict[str, int] = {}
    for position, node in enumerate(graph.nodes):
        if not costs[node.signature].copies:
            owners |= {view: owners.get(base, base) for view, base in node.views.items()}
        for value in (*node.inputs, *node.outputs):
            last_use[owners.get(value, value)] = position
    for value in (*graph.leaves, *graph.results):
        last_use.pop(owners.get(value, value), None)
    freed = [0] * len(graph.nodes)
    for value, position in last_use.items():
        freed[position] += graph.nbytes(value)

    peak = in_use = sum(map(graph.nbytes, graph.leaves))
    for node, nbytes in zip(graph.nodes, freed, strict=True):
        in_use += sum(graph.nbytes(value) for value in node.outputs if value not in owners)
        peak = max(peak, in_use + costs[node.signature].workspace_nbytes)
        in_use -= nbytes
    return peak

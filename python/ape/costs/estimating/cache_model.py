"""How much of what each node reads is no longer in a GPU's L2 cache, in a call among others."""

from collections.abc import Mapping

from ape.graph.record import GraphRecord


def cold_shares(graph: GraphRecord, owners: Mapping[str, str], l2_nbytes: int) -> list[float]:
    """For each node, the share of the bytes that it reads which come from the GPU's main memory.

    Weights, state and inputs were last read a whole call ago, so they are cold unless they all fit
    the cache. Once read or written, a value stays until a cacheful of other bytes has passed.
    """
    leaves_fit = sum(map(graph.nbytes, graph.leaves)) <= l2_nbytes
    always_warm = frozenset(graph.leaves if leaves_fit else ())
    passed = 0  # bytes read and written so far
    touched: dict[str, int] = {}  # `passed` when each value's memory was last used
    shares = []
    for node in graph.nodes:
        written = [value for value in node.outputs if value not in owners]
        reads: dict[str, int] = {}
        for value in node.inputs if written or not node.views else ():
            owner = owners.get(value, value)
            reads[owner] = min(reads.get(owner, 0) + graph.nbytes(value), graph.nbytes(owner))
        cold = sum(
            nbytes
            for owner, nbytes in reads.items()
            if owner not in always_warm
            and (owner not in touched or passed - touched[owner] + nbytes > l2_nbytes)
        )
        shares.append(cold and cold / sum(reads.values()))
        passed += sum(reads.values()) + sum(map(graph.nbytes, written))
        touched |= dict.fromkeys((*reads, *written), passed)
    return shares

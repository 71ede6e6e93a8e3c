"""How a Scan's time divides among the nodes of its body."""

from collections.abc import Sequence
from operator import itemgetter
from time import perf_counter

from ape.frontends.theano import numpy_calls
from ape.frontends.theano.inner_graphs import scan_with_prepared_body
from ape.frontends.theano.library import Apply
from ape.graph.protocols import Call, Data
from apecore.api.timing import Rule, collect

_RUNS = Rule.fixed(20, max_seconds=0.2, min_samples=2)


def body_shares(scan: Apply, args: Sequence[Data]) -> dict[Apply, float]:
    """Each inner node's share of the time, in order. The rest goes to the loop itself."""
    spent: dict[Apply, float] = {}

    def clocked(node: Apply) -> Call:
        call, spent[node] = numpy_calls.prepare(node), 0.0

        def timed(*inner_args: Data) -> Sequence[Data]:
            start = perf_counter()
            results = call(*inner_args)
            spent[node] += perf_counter() - start
            return results

        return timed

    loop = numpy_calls.python_call(scan_with_prepared_body(scan, clocked))

    def run() -> tuple[float, dict[Apply, float]]:
        spent.update(dict.fromkeys(spent, 0.0))
        start = perf_counter()
        loop(*args)
        return perf_counter() - start, dict(spent)

    runs, _ = collect(run, _RUNS, key=itemgetter(0))
    # Whatever disturbed a slower run was charged to a single node.
    seconds, quickest = min(runs, key=itemgetter(0))
    return {node: own / seconds for node, own in quickest.items()}

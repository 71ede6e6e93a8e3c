"""Each node's time alone on one machine: from the cost database, or else from a worker."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec.structs import replace

from ape.cluster import cgroups
from ape.costs.database import CacheTable
from ape.costs.records import Cost
from ape.graph.fingerprint import GraphKey, digest
from ape.graph.op_key import OpKey
from ape.graph.program import Program
from ape.graph.protocols import ArrayBackend, Data
from ape.graph.record import Record
from ape.timings.nodes.node_worker import Evaluated, NodeTimer, Timed
from ape.timings.nodes.supervising import NodeEvent, measure_nodes
from ape.timings.nodes.timers import CpuNodeTimer, GpuNodeTimer
from ape.timings.session import ProfilingSession


class Evaluation(Record, frozen=True):
    """What evaluating a graph on its samples showed. With it, a graph needn't run again."""

    signatures: dict[str, str]  # by node
    keys: dict[str, OpKey]  # by signature


def evaluation_key(program: Program) -> GraphKey:
    """A key for all that decides a program's values: its jobs, their wiring, and every sample."""
    if not program.is_cacheable:
        return GraphKey("", cacheable=False)
    arrays, samples = program.frontend.arrays, program.samples
    with ThreadPoolExecutor(cgroups.core_count()) as threads:
        contents = list(threads.map(partial(_content_digest, arrays), samples.values()))
    buffers: dict[int, str] = {}
    layouts = [
        (name, arrays.layout(data), buffers.setdefault(arrays.storage(data), name))
        for name, data in samples.items()
    ]
    nodes = [(node.name, node.job.signature, node.args, node.outputs) for node in program.nodes]
    return GraphKey(digest((nodes, layouts, contents, sorted(program.seeded))), cacheable=True)


def looped_times(
    session: ProfilingSession,
    program: Program,
    key: GraphKey,
    machine: str,
    min_samples: int,
    skipped: frozenset[str],
) -> Iterator[NodeEvent]:
    """Report each node's op key and time. `key` is the program's `evaluation_key`."""
    table = session.node_table(machine)
    known = {
        signature: replace(cost, age_seconds=None) if cost.reason else cost
        for signature, cost in table.recalled.items()
        if cost.reason or cost.samples >= min_samples
    }
    yield from (Timed(signature, cost) for signature, cost in known.items())
    evaluations = session.table(Evaluation, session.cluster.host_of(machine), graph=key)
    earlier = evaluations.recalled.get("")
    if earlier and earlier.keys.keys() <= known.keys():
        for node, signature in earlier.signatures.items():
            yield Evaluated(node, signature, earlier.keys[signature])
        return
    worker, timer = session.workers.of(machine), _timer(session, machine, min_samples)
    found = Evaluation({}, {})
    for event in measure_nodes(worker, program, session.runner, timer, frozenset(known), skipped):
        match event:
            case Evaluated(node, signature):
                found.signatures[node] = signature
                found.keys.setdefault(signature, event.key)
            case Timed(signature, cost):
                _keep(table, found.keys[signature], signature, cost)
        yield event
    if len(found.signatures) == len(program.nodes) and found != earlier:
        evaluations.keep("", found)


def _keep(table: CacheTable[Cost], key: OpKey, signature: str, cost: Cost) -> None:
    """Cache a cost that will hold in another run. A missing GPU form will; a crash may not."""
    if key.user_op_index is None and not cost.failed and "out_of_memory" not in cost.flags:
        table.keep(signature, cost)


def _timer(session: ProfilingSession, name: str, min_samples: int) -> NodeTimer:
    machine = session.cluster.machines[name]
    if machine.type == "gpu":
        return GpuNodeTimer(machine.device, min_samples, session.contention)
    return CpuNodeTimer(min_samples, session.contention)


def _content_digest(arrays: ArrayBackend, data: Data) -> str:
    """A hash of a sample, without a broadcast's repeats, which may not fit in memory."""
    layout = arrays.layout(data)
    if layout.strides and layout.distinct_nbytes < layout.nbytes:
        data = data[tuple(slice(None if stride else 1) for stride in layout.strides)]
    return arrays.digest(data)

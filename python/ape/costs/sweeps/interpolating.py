"""A profile at one value of one setting, from the profiles at the values around it."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise

from msgspec.structs import replace

from ape.costs.context import Context, Penalties
from ape.costs.curves import interpolate
from ape.costs.formats.profile_file import Captured, ProfileRecord
from ape.costs.records import INEXACT, Cost, NativeTimes
from ape.costs.sweeps.alignment import Alignment, align, structural_difference, unpaired_nodes
from ape.costs.sweeps.counts import count_at
from ape.costs.sweeps.layouts import LayoutsAt
from ape.costs.sweeps.node_costs import Neighbour, cost_at, with_alignment_doubt
from ape.errors import InputError
from ape.graph.fingerprint import digest
from ape.graph.op_key import OpKey
from ape.graph.record import NativeRecord, NodeRecord, ValueRecord


def profile_between(
    name: str, neighbours: Mapping[float, ProfileRecord], setting: float
) -> ProfileRecord:
    """The profile where the setting `name` is `setting`.

    `neighbours` has one or two profiles on each side, by that setting, in rising order. The graph
    is that of the one just above, because libraries leave out steps for a length of 1.
    """
    low = max(x for x in neighbours if x < setting)
    high = min(x for x in neighbours if x > setting)
    own, graph = neighbours[high], neighbours[high].graph
    aligned = {}
    for x, record in neighbours.items():
        alignment = align(graph, record)
        if (difference := structural_difference(own, alignment)) is None:
            aligned[x] = alignment
        elif x == low:
            raise InputError(
                f"the graph's structure differs between {name}={low} ({len(record.graph.nodes):,} "
                f"nodes) and {name}={high} ({len(graph.nodes):,}): {difference}. Nothing between "
                f"them can be interpolated, so measure {name}={setting}"
            )

    layouts = LayoutsAt(graph, aligned, setting)
    nodes, costs, op_keys = _nodes_and_costs(name, aligned, setting, layouts)
    notes = [*neighbours[low].notes, *own.notes, *_notes(name, low, high, own, aligned[low])]
    if layouts.inexact and not any(note.startswith(INEXACT) for note in notes):
        notes.append(f"{INEXACT}, such as that of {layouts.inexact[0]}.")
    share = (setting - low) / (high - low)
    return replace(
        own,
        graph=replace(
            graph,
            settings={**graph.settings, name: setting},
            nodes=tuple(nodes),
            values=layouts.values,
            native=graph.native and _native(graph.native, aligned, setting),
            counts_digest="",  # these two can't be derived, and without them a plan checks shapes
            jobs_digest="",
        ),
        native_times=own.native_times and _native_times(own.native_times, aligned[low], share),
        captured=own.captured and _captured(name, neighbours, setting),
        costs=costs,
        op_keys=op_keys,
        contexts={
            gpu: _context(context, aligned[low], gpu, share)
            for gpu, context in own.contexts.items()
            if gpu in neighbours[low].contexts
        },
        notes=tuple(dict.fromkeys(notes)),
    )


def _captured(
    name: str, neighbours: Mapping[float, ProfileRecord], setting: float
) -> Captured | None:
    """None if those graphs differ in structure. An estimate then warns that they are missing."""
    records = {x: record.under_capture() for x, record in neighbours.items()}
    try:
        return Captured.of(profile_between(name, records, setting))
    except InputError:
        return None


def _nodes_and_costs(
    name: str, aligned: Mapping[float, Alignment], setting: float, layouts: LayoutsAt
) -> tuple[list[NodeRecord], dict[str, dict[str, Cost]], dict[str, OpKey]]:
    """Nodes that share their signatures at both nearest neighbours share one here too."""
    neighbours = {x: each.other for x, each in aligned.items()}
    low = max(x for x in aligned if x < setting)
    high = min(x for x in aligned if x > setting)
    own = neighbours[high]
    nodes, op_keys = [], {}
    costs: dict[str, dict[str, Cost]] = {machine: {} for machine in own.costs}
    signatures: dict[tuple[str, str | None], str] = {}
    for node in own.graph.nodes:
        below = aligned[low].nodes.get(node.name)
        if (pair := (node.signature, below.signature if below else None)) not in signatures:
            is_fixed = pair[0] == pair[1]
            signature = signatures[pair] = node.signature if is_fixed else digest((pair, setting))
            twins = {
                x: each.nodes[node.name] for x, each in aligned.items() if node.name in each.nodes
            }
            if key := _op_key(node, own, twins, neighbours, layouts):
                op_keys[signature] = key
            works = _works(node, key, layouts.values, twins, neighbours, setting)
            nearest = [(neighbours[x], twins[x]) for x in (low, high) if x in twins]
            keys = [key, *(record.op_keys.get(twin.signature) for record, twin in nearest)]
            for machine, table in costs.items():
                samples = [
                    Neighbour(x, works[x], neighbours[x].costs[machine][twin.signature])
                    for x, twin in twins.items()
                    if x in works
                ]
                samples.sort(key=lambda sample: sample.work)
                cost = cost_at(name, samples, setting, works[setting])
                is_gpu = own.machines[machine].type == "gpu"
                table[signature] = with_alignment_doubt(cost, keys) if is_gpu else cost
        nodes.append(replace(node, signature=signatures[pair]))
    return nodes, costs, op_keys


def _native(
    own: NativeRecord, neighbours: Mapping[float, Alignment], setting: float
) -> NativeRecord:
    seen = {x: native for x, each in neighbours.items() if (native := each.other.graph.native)}
    omitted = tuple((x, native.omitted_nbytes) for x, native in seen.items())
    alike = {
        x: n.unused_nbytes
        for x, n in seen.items()
        if len(n.unused_nbytes) == len(own.unused_nbytes)
    }
    unused = (tuple(zip(alike, sizes, strict=True)) for sizes in zip(*alike.values(), strict=True))
    return replace(
        own,
        omitted_nbytes=count_at(omitted, setting).value,
        unused_nbytes=tuple(count_at(sizes, setting).value for sizes in unused),
    )


def _native_times(own: NativeTimes, below: Alignment, share: float) -> NativeTimes:
    other = below.other.native_times or own
    python_seconds = {
        name: _between(other.python_seconds.get(twin.name, 0.0), seconds, share)
        for name, twin in below.nodes.items()
        if (seconds := own.python_seconds.get(name, 0.0)) or twin.name in other.python_seconds
    }
    return replace(
        own,
        python_seconds=own.python_seconds | python_seconds,
        runtime_seconds=_between(other.runtime_seconds, own.runtime_seconds, share),
        pace_seconds=_between(other.pace_seconds, own.pace_seconds, share),
    )


def _between(low: float, high: float, share: float) -> float:
    return interpolate([(0, low), (1, high)], share)


def _op_key(
    node: NodeRecord,
    own: ProfileRecord,
    twins: Mapping[float, NodeRecord],
    records: Mapping[float, ProfileRecord],
    layouts: LayoutsAt,
) -> OpKey | None:
    values = (*node.inputs, *node.outputs)
    keys = {
        x: key
        for x, twin in twins.items()
        if (key := records[x].op_keys.get(twin.signature))
        and (len(key.inputs), len(key.outputs)) == (len(node.inputs), len(node.outputs))
    }
    key = own.op_keys.get(node.signature)
    if key is None or key not in keys.values() or not set(values) <= layouts.values.keys():
        return None
    return layouts.op_key(key, keys, values)


def _works(
    node: NodeRecord,
    key: OpKey | None,
    values: Mapping[str, ValueRecord],
    twins: Mapping[float, NodeRecord],
    records: Mapping[float, ProfileRecord],
    setting: float,
) -> dict[float, float]:
    """The node's work by setting: its operations, or else its bytes, or else the setting itself.

    That is the first of those that changes, and a far neighbour is left out if it doesn't go on
    changing the same way. Time then grows with tokens² wherever the work does.
    """

    def flops(key: OpKey | None) -> float:
        return key.work.flops if key and key.work else 0.0

    def nbytes(node: NodeRecord, values: Mapping[str, ValueRecord]) -> float:
        return sum(values[v].nbytes for v in (*node.inputs, *node.outputs) if v in values)

    by_flops = {x: flops(records[x].op_keys.get(twin.signature)) for x, twin in twins.items()}
    by_nbytes = {x: nbytes(twin, records[x].graph.values) for x, twin in twins.items()}
    order = sorted([*twins, setting])
    near = order[max(order.index(setting) - 1, 0) : order.index(setting) + 2]
    for works in (by_flops | {setting: flops(key)}, by_nbytes | {setting: nbytes(node, values)}):
        # Work may fall as a setting rises, but not for a node that has no neighbour below.
        for sign in (1, -1) if len(near) == 3 else (1,):
            if all(works[x] for x in near) and _rises([sign * works[x] for x in near]):
                return {
                    x: works[x]
                    for x in order
                    if _rises([sign * works[each] for each in sorted({x, *near})])
                }
    shift = 1 - order[0] if order[0] <= 0 else 0  # work is positive
    return {x: x + shift for x in order}


def _rises(numbers: list[float]) -> bool:
    return all(a < b for a, b in pairwise(numbers))


def _notes(
    name: str, low: float, high: float, own: ProfileRecord, below: Alignment
) -> Iterator[str]:
    if any(unpaired := unpaired_nodes(own, below)):
        first = next(node for nodes in unpaired for node in nodes)
        yield (
            f"The graphs at {name}={low} and {name}={high} differ in a few nodes, such as "
            f"{first.name}. This profile has the nodes of {name}={high}."
        )


def _context(own: Context, below: Alignment, gpu: str, share: float) -> Context:
    other = below.other.contexts[gpu]

    between = partial(_between, share=share)

    def counterpart(kind: str, name: str) -> str:
        if kind in ("node", "launch"):
            return below.nodes[name].name if name in below.nodes else ""
        return below.values.get(name, "")

    def penalties(low: Penalties, high: Penalties) -> Penalties:
        seconds = {
            kind: {
                name: between(low.seconds.get(kind, {}).get(counterpart(kind, name), extra), extra)
                for name, extra in extras.items()
            }
            for kind, extras in high.seconds.items()
        }
        return replace(
            high, cpu_seconds=between(low.cpu_seconds, high.cpu_seconds), seconds=seconds
        )

    return replace(
        own,
        all_gpu=penalties(other.all_gpu, own.all_gpu),
        mixed=own.mixed and other.mixed and penalties(other.mixed, own.mixed),
        spread=max(own.spread, other.spread),
        flags=tuple(dict.fromkeys([*other.flags, *own.flags])),
    )

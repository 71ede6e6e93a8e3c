"""A training step's profile as it would be if some modules recomputed their activations.

Every recomputed node is one that the profile has already timed, so this needs no hardware.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from ape.costs.formats.profile_file import ProfileRecord
from ape.errors import InputError
from ape.graph.modules import modules_matching, parents
from ape.graph.record import GraphRecord, NativeRecord, NodeRecord

_AGAIN = "{} again"


def repeated_blocks(graph: GraphRecord) -> list[str]:
    """The outermost modules that have a number for a name, and other modules within them."""
    paths = (parents(node.module)[:-1] for node in graph.nodes)
    numbered = (next((p for p in own if p.rpartition(".")[2].isdecimal()), "") for own in paths)
    return list(dict.fromkeys(filter(None, numbered)))


def with_checkpointing(record: ProfileRecord, pattern: str | None) -> ProfileRecord:
    graph = record.graph
    if graph.training is None:
        raise InputError(f"checkpointing is for a training step, and {graph.name} is not one")
    paths = (*(node.module for node in graph.nodes), *graph.training.shared_calls)
    if not (blocks := modules_matching(pattern, paths) if pattern else repeated_blocks(graph)):
        raise InputError(f"{graph.name} has no numbered blocks, so say which modules to checkpoint")

    before: dict[str, list[NodeRecord]] = {}  # the recomputation that precedes a node
    changed: dict[str, NodeRecord] = {}
    copies: dict[str, str] = {}  # by the value of the forward pass
    holds: list[tuple[str, str]] = []
    for forward, backward in _calls_of(blocks, graph, graph.training.shared_calls):
        again = _up_to_last_saved(forward, backward)
        own = {value: _AGAIN.format(value) for node in again for value in node.outputs}
        before[backward[0].name] = [_recomputed(node, own) for node in again]
        changed |= {node.name: _renamed(node, own) for node in backward}
        copies |= own
        holds += _held_by_checkpoint(graph, again, backward[-1])
    nodes = [x for n in graph.nodes for x in (*before.get(n.name, ()), changed.get(n.name, n))]
    values = {copy: graph.values[value] for value, copy in copies.items() if value in graph.values}
    native = _native(graph, copies, changed)
    positions = {node.name: position for position, node in enumerate(nodes)}
    holds = sorted([*native.kept_until.items(), *holds], key=lambda hold: positions[hold[1]])
    native = replace(native, kept_until=dict(holds))  # the latest for each value
    note = f"This is the step as it would be with checkpointing in {len(blocks)} modules."
    return replace(
        record,
        graph=replace(graph, nodes=tuple(nodes), values=graph.values | values, native=native),
        contexts={},
        notes=(note, *record.notes),
    )


def _calls_of(
    blocks: Iterable[str], graph: GraphRecord, shared_calls: Mapping[str, Sequence[Sequence[str]]]
) -> Iterator[tuple[list[NodeRecord], list[NodeRecord]]]:
    """The forward and backward nodes of each call that has both, and is not within another."""
    wanted, by_path = set(blocks), defaultdict[str, list[str]](list)
    for node in graph.nodes:
        for block in wanted.intersection(parents(node.module)):
            by_path[block].append(node.name)
    calls = [call for block in sorted(wanted) for call in shared_calls.get(block, [by_path[block]])]
    taken = set[str]()
    for call in sorted(calls, key=len, reverse=True):
        nodes = [graph.by_name[name] for name in call if name not in taken]
        taken.update(call)
        forward, backward = ([n for n in nodes if n.phase == p] for p in ("forward", "backward"))
        if forward and backward:
            yield forward, backward


def _up_to_last_saved(
    forward: Sequence[NodeRecord], backward: Sequence[NodeRecord]
) -> Sequence[NodeRecord]:
    """PyTorch stops recomputing once it has all that the backward pass reads."""
    read = {value for node in backward for value in node.inputs}
    own, count = set[str](), 0  # a view of a weight or of the block's input is not the block's own
    for position, node in enumerate(forward, 1):
        made = {v for v in node.outputs if v not in node.views or node.views[v] in own}
        own |= made
        count = position if made & read else count
    return forward[:count]


def _held_by_checkpoint(
    graph: GraphRecord, again: Sequence[NodeRecord], last_backward: NodeRecord
) -> Iterator[tuple[str, str]]:
    """Values, each with the node until which it is held.

    A block's arguments last until its backward pass ends. While it is recomputed, Python holds its
    results for as long as it did the first time.
    """
    names, kept_until = {node.name for node in again}, (graph.native or NativeRecord()).kept_until
    for node in again:
        for value in node.inputs:
            if (producer := graph.producers.get(value)) and producer.name not in names:
                yield value, last_backward.name
        for value in filter(kept_until.__contains__, node.outputs):
            last = kept_until[value] if kept_until[value] in names else again[-1].name
            yield _AGAIN.format(value), _AGAIN.format(last)


def _recomputed(node: NodeRecord, copies: Mapping[str, str]) -> NodeRecord:
    again = _renamed(node, copies)
    return replace(again, name=_AGAIN.format(node.name), phase="backward", overwrites={})


def _renamed(node: NodeRecord, copies: Mapping[str, str]) -> NodeRecord:
    def renamed(values: Iterable[str]) -> tuple[str, ...]:
        return tuple(copies.get(value, value) for value in values)

    views = dict(zip(renamed(node.views), renamed(node.views.values()), strict=True))
    return replace(node, inputs=renamed(node.inputs), outputs=renamed(node.outputs), views=views)


def _native(
    graph: GraphRecord, copies: Mapping[str, str], backward: Mapping[str, NodeRecord]
) -> NativeRecord:
    """What a block kept for its own backward pass, it now keeps a copy of."""
    native = graph.native or NativeRecord()
    kept_until = {
        copies[value] if value in copies and node in backward else value: node
        for value, node in native.kept_until.items()
    }
    in_place = {
        new: copies.get(old, old) if graph.producers[new].name in backward else old
        for new, old in native.in_place.items()
    }
    in_place |= {
        copies[new]: copies.get(old, old) for new, old in in_place.items() if new in copies
    }
    return replace(native, kept_until=kept_until, in_place=in_place)

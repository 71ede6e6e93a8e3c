"""Gathering a host's GPU launches into replays, and freeing each value after its last use."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from ape.scheduling.lowering.steps import Copy, Free, Launch, Replay, Slot, Step, reads, touches

S = TypeVar("S", bound=Step)


def in_segments(
    steps: Sequence[Step],
    host: str,
    replayable: Collection[str],
    fixed: Collection[Slot],
    kept: Iterable[Slot],
) -> list[Step]:
    """`fixed` slots hold the same in every call, and `kept` ones are needed after the last step."""
    if not replayable:
        return list(steps)
    groups = list(_grouped(steps, host, replayable))
    last_read = {
        slot: index
        for index, group in enumerate(groups)
        for step in (group if isinstance(group, list) else [group])
        for slot in reads(step)
    } | dict.fromkeys(kept, len(groups))

    replayed: set[Slot] = set()

    def replay(launches: list[Launch], index: int) -> Replay:
        made = dict.fromkeys(slot for launch in launches for slot in launch.outputs)
        given = dict.fromkeys(s for launch in launches for s in launch.args if s not in made)
        outputs = tuple(slot for slot in made if last_read.get(slot, index) > index)
        inner = tuple(with_frees(launches, {*given, *outputs}))
        args = tuple(slot for slot in given if slot not in fixed)
        compared = tuple(slot for slot in args if slot.machine == host and slot not in replayed)
        replayed.update(outputs)
        return Replay(launches[0].machine, inner, args, outputs, compared)

    return [replay(g, index) if isinstance(g, list) else g for index, g in enumerate(groups)]


def with_frees(steps: Sequence[S], kept: Collection[Slot]) -> list[S | Free]:
    last_use = {slot: index for index, step in enumerate(steps) for slot in touches(step)}
    frees: list[list[Free]] = [[] for _ in steps]
    for slot, index in last_use.items():
        if slot not in kept:
            frees[index].append(Free(slot))
    return [step for own, after in zip(steps, frees, strict=True) for step in (own, *after)]


def _grouped(
    steps: Iterable[Step], host: str, replayable: Collection[str]
) -> Iterator[Step | list[Launch]]:
    """Small copies don't end a segment: uploads go before it, and downloads after it."""
    segment: list[Launch] = []
    downloads: list[Copy] = []
    made: set[Slot] = set()
    unsettled: set[Slot] = set()  # what an eager launch makes has a new address in every call
    for step in steps:
        joins = False
        if isinstance(step, Launch) and step.machine != host:
            joins = step.node in replayable and unsettled.isdisjoint(step.args)
            if not joins:
                unsettled.update(slot for slot in step.outputs if slot.machine != host)
        elif segment and isinstance(step, Copy) and not step.bulky:
            if step.destination.machine == host:
                downloads.append(step)
                continue
            if step.source not in made:
                yield step
                continue
        if segment and not (
            joins and isinstance(step, Launch) and step.machine == segment[0].machine
        ):
            yield segment
            yield from downloads
            segment, downloads, made = [], [], set()
        if joins and isinstance(step, Launch):
            segment.append(step)
            made.update(step.outputs)
        else:
            yield step
    if segment:
        yield segment
        yield from downloads

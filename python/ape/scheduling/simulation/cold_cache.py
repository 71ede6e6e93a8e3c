"""What a host's steps cost beyond their usual time, because of the rest of the call.

Queueing a copy takes 4 µs straight after another, and ten times that after a large product.
An upload reads its source from whichever cache holds the call's data, and may wake threads first.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import compress
from operator import not_
from typing import NamedTuple

from ape.costs.links import values_in_turn
from ape.costs.overheads import Curve, UploadHabits, on_curve
from ape.graph.routes import Ends
from ape.scheduling.lowering.steps import (
    Copy,
    Launch,
    Recv,
    Replay,
    Send,
    Step,
    WaitCopy,
    reads,
    touches,
)
from ape.scheduling.simulation.cost_model import CostModel

# Steps of one kind share their code, which the last of them has warmed. Each also has buffers and
# driver records of its own, which have cooled for a whole call. This is the second's share.
_OWN_SHARE = 1 / 3
_MOST_COLD_LAUNCHES = 10  # a node's later launches run code that these have warmed


class _Work(NamedTuple):
    seconds: float  # the host's
    kind: Hashable = None
    chill: Curve = ()
    device_seconds: float = 0.0
    waits: bool = False
    launches: float = 0.0  # of an eager node


def chills(cost_model: CostModel, host: str, steps: Sequence[Step]) -> list[float]:
    """The extra seconds for each step, in a call that follows others like it."""
    works = [_work(cost_model, host, step) for step in steps]
    extras = list(_for_code(works))
    for gpu in {step.destination.machine for step in steps if isinstance(step, Copy)} - {host}:
        if habits := cost_model.overheads[gpu].uploads:
            for index, extra in _for_uploads(cost_model, (host, gpu), habits, steps, works):
                extras[index] += extra
    return extras


def _work(cost_model: CostModel, host: str, step: Step) -> _Work:
    match step:
        case Launch(node, machine):
            cost = cost_model.costs[machine][node]
            if machine == host:
                return _Work(cost.seconds)
            overheads = cost_model.overheads[machine]
            launches = cost.host_seconds / (overheads.launch_seconds or math.inf)
            return _Work(
                cost.host_seconds, Launch, overheads.chill, cost.seconds, cost.waits, launches
            )
        case Replay(gpu):
            overheads = cost_model.overheads[gpu]
            device_seconds = sum(cost_model.replayed(each.node, gpu) for each in step.launches)
            return _Work(overheads.replay_host_seconds, Replay, overheads.chill, device_seconds)
        case Copy(source, destination):
            ends = source.machine, destination.machine
            price = cost_model.copy(ends, cost_model.graph.nbytes(source.value))
            return _Work(
                price.host, ends, cost_model.overheads[ends[ends[0] == host]].chill, price.wire
            )
        case WaitCopy(source):
            overheads = cost_model.overheads[source.machine]
            return _Work(overheads.collect_seconds, WaitCopy, overheads.chill, waits=True)
        case Send(source, destination) | Recv(source, destination):
            link = cost_model.links[source.machine, destination.machine]
            seconds = link.host_seconds(cost_model.graph.nbytes(source.value))
            return _Work(seconds, type(step), cost_model.overheads[host].chill)
    return _Work(0.0)


def _for_code(works: Sequence[_Work]) -> Iterator[float]:
    lengths = [work.seconds for work in works]
    whole = sum(lengths)
    for work, pause in zip(works, _pauses([work.kind for work in works], lengths), strict=True):
        if work.kind is Launch:  # it was timed in a call of eager launches, with no such pause
            yield min(work.launches, _MOST_COLD_LAUNCHES) * on_curve(work.chill, pause)
        elif curve := work.chill:
            shared, own = on_curve(curve, pause + work.seconds), on_curve(curve, whole)
            # A step was timed after others like it, so that much cooling is in its time already.
            yield max(shared + _OWN_SHARE * (own - shared) - on_curve(curve, work.seconds), 0.0)
        else:
            yield 0.0


def _for_uploads(
    cost_model: CostModel,
    ends: Ends,
    habits: UploadHabits,
    steps: Sequence[Step],
    works: Sequence[_Work],
) -> Iterator[tuple[int, float]]:
    """By index. Negative where the call is kinder to the caches than measuring the link was."""
    nbytes = cost_model.graph.nbytes
    uploads = {
        index: step.source.value
        for index, step in enumerate(steps)
        if isinstance(step, Copy) and step.destination.machine == ends[1]
    }
    threaded = [i in uploads and habits.is_threaded(nbytes(uploads[i])) for i in range(len(steps))]
    lengths = [0.0 if own else each for own, each in zip(threaded, _with_waits(works), strict=True)]
    rested = _ratio(habits.rested, sum(lengths), 0)
    by_all = _footprint(cost_model, ends[0], steps)
    by_one = _footprint(
        cost_model, ends[0], compress(steps, map(not_, threaded))
    )  # the calling core
    pauses = _pauses(threaded, lengths)
    for index, value in uploads.items():
        size, factor, waking = nbytes(value), 1.0, 0.0
        curve, footprint = habits.plain, by_one
        if threaded[index]:
            curve, footprint = habits.threaded, by_all
            factor, waking = rested, on_curve(habits.waking, pauses[index])
        factor *= _ratio(curve, footprint, size * values_in_turn(size))
        reading = max(cost_model.copy(ends, size).host - cost_model.copy(ends, 0).host, 0.0)
        yield index, reading * (factor - 1) + waking


def _footprint(cost_model: CostModel, host: str, steps: Iterable[Step]) -> int:
    """The bytes that the host's cores read or write in these steps. A download needs no core."""
    values = {
        slot.value
        for step in steps
        if not isinstance(step, WaitCopy | Replay)
        for slot in (reads(step) if isinstance(step, Copy) else touches(step))
        if slot.machine == host and slot.value not in cost_model.views
    }
    return sum(map(cost_model.graph.nbytes, values))


def _with_waits(works: Sequence[_Work]) -> Iterator[float]:
    """Roughly how long each step holds the host, if it waits for all that has been queued."""
    queued = 0.0
    for work in works:
        queued = max(queued + work.device_seconds - work.seconds, 0.0)
        yield work.seconds + queued * work.waits
        queued *= not work.waits


def _pauses(kinds: Sequence[Hashable], lengths: Sequence[float]) -> list[float]:
    """For each step, the time since the last of its kind ended, in this call or the one before.

    >>> _pauses("abab", [1, 2, 4, 8])
    [8.0, 1.0, 2.0, 4.0]
    """
    ended: dict[Hashable, float] = {}
    now, pauses = 0.0, []
    for kind, length in 2 * list(zip(kinds, lengths, strict=True)):
        pauses.append(now - ended.get(kind, 0.0))
        now = ended[kind] = now + length
    return pauses[len(kinds) :]


def _ratio(curve: Curve, x: float, usual: float) -> float:
    return on_curve(curve, x) / base if (base := on_curve(curve, usual)) else 1.0

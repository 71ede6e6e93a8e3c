"""What a host's steps cost beyond their usual time, because of the rest of the call.

Queueing a copy takes 4 µs straight after another, and ten times that after a large product.
An upload reads its source from whichever cache holds the call's data, and may wake threads first.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ape.costs.links import values_in_turn
from ape.costs.records import Curve, UploadHabits
from ape.scheduling.prices import Prices
from ape.scheduling.steps import Collect, Copy, Launch, Replay, Send, Step, Wait, touches

# Steps of one kind share their code, which the last of them has warmed. Each also has buffers and
# driver records of its own, which have cooled for a whole call. This is the second's share.
_OWN_SHARE = 1 / 3


class _Work(NamedTuple):
    seconds: float  # the host's
    kind: Hashable = None
    chill: Curve = ()
    device_seconds: float = 0.0
    waits: bool = False


def chills(prices: Prices, host: str, steps: Sequence[Step]) -> list[float]:
    """The extra seconds for each step, in a call that follows others like it."""
    works = [_work(prices, host, step) for step in steps]
    extras = list(_for_code(works))
    uploads = {
        index: (step, habits)
        for index, step in enumerate(steps)
        if isinstance(step, Copy) and (habits := prices.overheads[step.destination.machine].uploads)
    }
    if uploads:
        footprint, fed = _footprint(prices, host, steps), set(prices.graph.fed)
        crews: list[Hashable] = [None] * len(steps)  # whose threads each step wakes
        for index, (step, habits) in uploads.items():
            if step.source.value in fed:  # any other value has just been made
                extras[index] += _for_source(prices, step, habits, footprint)
            if habits.is_threaded(prices.graph.nbytes(step.source.value)):
                crews[index] = step.destination.machine
        lengths = [0.0 if c else each for c, each in zip(crews, _with_waits(works), strict=True)]
        for index, pause in enumerate(_pauses(crews, lengths)):
            if crews[index]:
                extras[index] += _on(uploads[index][1].waking, pause)
    return extras


def _work(prices: Prices, host: str, step: Step) -> _Work:
    match step:
        case Launch(node, machine):
            cost = prices.costs[machine][node]
            if machine == host:
                return _Work(cost.seconds)
            return _Work(cost.host_seconds, device_seconds=cost.seconds, waits=cost.waits)
        case Replay(gpu):
            overheads = prices.overheads[gpu]
            device_seconds = sum(prices.replayed(each.node, gpu) for each in step.launches)
            return _Work(overheads.replay_host_seconds, Replay, overheads.chill, device_seconds)
        case Copy(source, destination):
            ends = source.machine, destination.machine
            price = prices.copy(ends, prices.graph.nbytes(source.value))
            return _Work(
                price.host, ends, prices.overheads[ends[ends[0] == host]].chill, price.wire
            )
        case Collect(source):
            overheads = prices.overheads[source.machine]
            return _Work(overheads.collect_seconds, Collect, overheads.chill, waits=True)
        case Send(source, destination) | Wait(source, destination):
            link = prices.links[source.machine, destination.machine]
            seconds = link.host_seconds(prices.graph.nbytes(source.value))
            return _Work(seconds, type(step), prices.overheads[host].chill)
    return _Work(0.0)


def _for_code(works: Sequence[_Work]) -> Iterator[float]:
    lengths = [work.seconds for work in works]
    whole = sum(lengths)
    for work, pause in zip(works, _pauses([work.kind for work in works], lengths), strict=True):
        if curve := work.chill:
            shared, own = _on(curve, pause + work.seconds), _on(curve, whole)
            # A step was timed after others like it, so that much cooling is in its time already.
            yield max(shared + _OWN_SHARE * (own - shared) - _on(curve, work.seconds), 0.0)
        else:
            yield 0.0


def _for_source(prices: Prices, step: Copy, habits: UploadHabits, footprint: int) -> float:
    """Negative if the call touches less memory than the link's own measurement did."""
    ends = step.source.machine, step.destination.machine
    nbytes = prices.graph.nbytes(step.source.value)
    curve = habits.threaded if habits.is_threaded(nbytes) else habits.plain
    usual = _on(curve, nbytes * values_in_turn(nbytes))
    reading = max(prices.copy(ends, nbytes).host - prices.copy(ends, 0).host, 0.0)
    return reading * (_on(curve, footprint) / usual - 1) if usual else 0.0


def _footprint(prices: Prices, host: str, steps: Sequence[Step]) -> int:
    """The bytes that the host's cores read or write in a call. A download needs no core."""
    values = {
        slot.value
        for step in steps
        if not isinstance(step, Collect | Replay)
        for slot in (touches(step)[:1] if isinstance(step, Copy) else touches(step))
        if slot.machine == host and slot.value not in prices.views
    }
    return sum(map(prices.graph.nbytes, values))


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


def _on(curve: Curve, x: float) -> float:
    """
    >>> [_on([(0, 0), (1, 4), (3, 6)], x) for x in (0, 0.5, 2, 9)]
    [0, 2.0, 5.0, 6]
    """
    if not curve:
        return 0.0
    index = bisect_left(curve, x, key=lambda point: point[0])
    if index in (0, len(curve)):
        return curve[max(index - 1, 0)][1]
    (x0, y0), (x1, y1) = curve[index - 1], curve[index]
    return y0 + (y1 - y0) * (x - x0) / (x1 - x0)

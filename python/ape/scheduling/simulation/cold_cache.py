"""A step's cold-cache penalty from its machine's own curve, which holds for any graph.

It prices messages, and GPU steps where the profile has no probes of the graph itself.
"""

from collections.abc import Hashable, Sequence

from ape.costs.curves import interpolate
from ape.scheduling.simulation.cost_model import CostModel, HostWork

# Steps of one kind share their code, which the last of them has warmed. Each also has buffers and
# driver records of its own, which were last used a whole call ago. This is the second's share.
_OWN_SHARE = 1 / 3
_TIMED_IN_SEQUENCE = frozenset({"node", "launch", "detach"})


def cold_cache_penalties(
    cost_model: CostModel, host: str, works: Sequence[HostWork]
) -> list[float]:
    """The extra seconds for each piece of work, in a call that follows others like it."""
    penalties, lengths = [0.0] * len(works), [work.seconds for work in works]
    whole, pauses = sum(lengths), _pauses([work.kind for work in works], lengths)
    for index, work in enumerate(works):
        if work.kind not in _TIMED_IN_SEQUENCE and (
            curve := cost_model.overheads[work.gpu or host].chill
        ):
            shared = interpolate(curve, pauses[index] + work.seconds)
            penalty = shared + _OWN_SHARE * (interpolate(curve, whole) - shared)
            # The step was timed after others like it, so its own time includes that much penalty.
            penalties[index] = max(penalty - interpolate(curve, work.seconds), 0.0)
    return penalties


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

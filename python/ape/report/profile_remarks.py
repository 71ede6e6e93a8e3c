"""The lines beneath a profile's table: how long a call should take, and caveats."""

from collections import defaultdict
from collections.abc import Iterator

from ape.costs.profile import Profile
from ape.costs.records import describe_origins
from ape.errors import InputError
from ape.report.plan_table import LIMITS
from ape.report.ranking import measured_machines
from ape.report.text import first_few
from ape.scheduling.planning import place
from ape.units import format_seconds

_MOST_NODES_PREDICTED = 5000  # more would keep the table waiting for seconds


def predictions(profile: Profile) -> Iterator[str]:
    """The predicted time of a call on each GPU, which is neither of its column's two totals."""
    if len(profile.nodes) > _MOST_NODES_PREDICTED:
        return
    for gpu in measured_machines(profile):
        able = {node for node in profile.nodes if profile.cost(node, gpu).reason is None}
        if profile.machine(gpu).type != "gpu" or not able or gpu not in profile.record.overheads:
            continue
        placement = {node: gpu if node in able else profile.home for node in profile.nodes}
        subject = f"With all that can go on {gpu}, a call in ape's runtime"
        try:
            plans = [place(profile, placement, replay=replay) for replay in (False, True)]
        except InputError as error:
            yield f"{subject} has no prediction: {error}"
            continue
        eager, replayed = (
            f"{format_seconds(execution.seconds)} (mostly {LIMITS[execution.limit]})"
            for plan in plans
            if (execution := plan.execution)
        )
        yield f"{subject} should take {eager} eagerly, or {replayed} as CUDA graphs."


def caveats(profile: Profile) -> Iterator[str]:
    """Each reason and warning once, with the nodes that it applies to; then the notes."""
    for machine in measured_machines(profile):
        affected: dict[tuple[str, str], list[str]] = defaultdict(list)
        for node in profile.nodes:
            cost = profile.cost(node, machine)
            if cost.reason is not None:
                affected["failed" if cost.failed else "none", cost.reason].append(node)
            for warning in cost.warnings:
                affected["~", warning].append(node)
        for (mark, text), nodes in affected.items():
            yield f"{mark} on {machine} ({first_few(nodes)}): {text}"
    yield from notes(profile)


def notes(profile: Profile) -> Iterator[str]:
    """The caveats that are about no node in particular."""
    costs = [
        profile.cost(node, name) for name in measured_machines(profile) for node in profile.nodes
    ]
    if cached := sum(cost.age_seconds is not None for cost in costs):
        yield f"{cached} of {len(costs)} node times came from the cache; --fresh ignores it."
    if origins := describe_origins(cost.origin for cost in costs if cost.reason is None):
        yield origins
    if seeded := profile.record.graph.seeded:
        yield (
            f"Seeded from shapes alone: {first_few(seeded)}. "
            "Give `input_values` if their contents decide how much work is done."
        )
    yield from profile.record.notes

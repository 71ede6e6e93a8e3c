"""`Profile.project`: a profile with another GPU in place of one that was measured."""

from collections.abc import Iterator

from msgspec.structs import replace

from ape.costs.composing.machines import set_apart, with_notes
from ape.costs.estimating.memory import MemoryUse
from ape.costs.estimating.node_times import is_projected
from ape.costs.formats.profile_file import Captured, ProfileRecord
from ape.costs.links import Link, Point, by_ends, without_repeats
from ape.costs.projecting.node_costs import projected_costs
from ape.costs.projecting.roofline import Roofline
from ape.costs.projecting.scaling import Scaling
from ape.costs.projecting.source_limits import source_roofline
from ape.costs.projecting.targets import Target, find_target
from ape.errors import InputError, unknown
from ape.files import PathLike
from ape.graph.protocols import TF32
from ape.units import format_bytes

_SLOW_FLOAT64 = 8  # times as slow as float32


def project(record: ProfileRecord, machine: str, onto: PathLike) -> ProfileRecord:
    target = find_target(onto)
    reasons = [cost.reason for cost in record.costs[machine].values()]
    if reasons and all(reasons):
        raise InputError(f"no node has a time on {machine} to project: {reasons[0]}")
    projected = project_onto(record, machine, target)
    return with_notes(projected, _obstacles(projected, machine, target))


def project_onto(
    record: ProfileRecord, machine: str, target: Target, source: Roofline | None = None
) -> ProfileRecord:
    """`source` has the limits of `machine`. By default the catalogue or the profile gives them.

    The host is the same, so its times, the overheads and the context penalties stay.
    """
    if (was := record.machines.get(machine)) is None:
        raise unknown("machine", machine, record.machines)
    if was.type != "gpu":
        raise InputError(f"only a GPU's costs can be projected, and {machine} is a CPU")
    capabilities = {was.hardware.get("compute_capability"), target.compute_capability} - {None, ""}
    source = source or source_roofline(record, machine, target)
    scaling = Scaling(source, target, same_architecture=len(capabilities) < 2)

    def with_costs(record: ProfileRecord) -> ProfileRecord:
        costs = projected_costs(record, machine, scaling)
        return replace(record, costs=record.costs | {machine: costs})

    unchanged = list(unchanged_gpus(record, machine))
    record = set_apart(record, machine)
    projected = replace(
        with_costs(record),
        machines=record.machines | {machine: replace(was, hardware=target.hardware, same_as=None)},
        links=without_repeats(_links(record, machine, target)),
        captured=record.captured and Captured.of(with_costs(record.under_capture())),
    )
    note = (
        f"The times on {machine} were not measured. They are projected from "
        f"{was.hardware.get('name', 'its GPU')} onto {target.name} by a {target.basis} "
        f"({target.source}), for the same host and software."
    )
    return with_notes(projected, [note, *unchanged, *remarks(record, machine, target)])


def remarks(record: ProfileRecord, machine: str, target: Target) -> Iterator[str]:
    """What weakens the projection, what the target does badly, and its card's own warnings."""
    if is_projected(record, machine):
        yield (
            f"The times on {machine} had been projected already, so they keep that GPU's errors, "
            "its bus and its missing dtypes. Project the measured profile for a better answer."
        )
    graph, rates = record.graph, target.roofline.flops_per_second
    ratio = rates.get("float32", 0.0) / target.roofline.rate("float64")
    has_float64 = any(value.dtype == "float64" and value.shape for value in graph.values.values())
    if has_float64 and ratio > _SLOW_FLOAT64:
        yield f"The {target.name}'s float64 arithmetic is {ratio:.0f} times as slow as its float32."
    if TF32 not in rates and any(k.work and k.work.dtype == TF32 for k in record.op_keys.values()):
        yield (
            f"The {target.name}'s {target.basis} has no rate for {TF32}, so those products are "
            "taken to run in float32."
        )
    if not target.memory_nbytes:
        yield f"The {target.name}'s card has no memory_nbytes, so the graph may not fit it."
    yield from (f"The {target.name}'s card warns: {warning}" for warning in target.warnings)


def _obstacles(projected: ProfileRecord, machine: str, target: Target) -> Iterator[str]:
    untimed = (cost for cost in projected.costs[machine].values() if cost.reason)
    for reason in dict.fromkeys(cost.reason for cost in untimed if cost.origin == "projected"):
        yield f"Some nodes have no projected time: {reason}."
    if 0 < target.memory_nbytes < (nbytes := MemoryUse(projected, machine).nbytes):
        yield (
            f"The whole graph does not fit the {target.name}: it needs {format_bytes(nbytes)} of "
            f"{format_bytes(target.memory_nbytes)}."
        )


def unchanged_gpus(record: ProfileRecord, machine: str) -> Iterator[str]:
    """A note on the GPUs that had the same times, which a user may expect to have changed too."""
    groups = {name: each.same_as or name for name, each in record.machines.items()}
    if (count := list(groups.values()).count(groups[machine])) > 1:
        yield (
            f"Of {count:,} like GPUs, only {machine} was projected. To change them all, keep one "
            "with `ape compose --gpus 1`, project that, and compose the cluster from the result."
        )


def _links(record: ProfileRecord, machine: str, target: Target) -> Iterator[Link]:
    """A slower bus slows the GPU's copies. A quicker one doesn't help, as the host is the same."""
    host = record.machines[machine].host
    own = {(host, machine), (machine, host)}
    for ends, link in by_ends(record.links).items():
        if ends in own and link.origin != "given" and (rate := target.link_bytes_per_second):
            points, pinned = (
                tuple(_no_quicker(point, link.points[0], rate) for point in measured)
                for measured in (link.points, link.pinned)
            )
            if (points, pinned) != (link.points, link.pinned):
                link = replace(link, points=points, pinned=pinned, method="", origin="projected")
                link = replace(link, basis=f"for the {target.name}'s bus")
        yield link


def _no_quicker(point: Point, smallest: Point, bytes_per_second: float) -> Point:
    seconds = smallest.seconds + (point.nbytes - smallest.nbytes) / bytes_per_second
    if seconds <= point.seconds:
        return point
    return replace(point, seconds=seconds, samples=0, age_seconds=None)

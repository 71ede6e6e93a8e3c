"""One node's cost at one setting, from its costs at the neighbouring settings."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ape.costs.curves import interpolate
from ape.costs.records import Cost
from ape.costs.sweeps.counts import count_at
from ape.costs.sweeps.growth import Guess, time_at
from ape.graph.op_key import OpKey

# Libraries choose kernels and tiles by size, so a time strays from a smooth curve in ways that no
# neighbour shows. This is the interquartile range of that, as a share of the time.
_UNSEEN_SPREAD = 0.08
# A GPU's quickest products need rows that start at multiples of 16 bytes. On an H100, attention
# with a mask of 2,037 columns takes 1.8 times as long as with 2,048.
_ROW_ALIGNMENT, _UNALIGNED_SPREAD = 16, 1.6


class Neighbour(NamedTuple):
    """A node's cost at a neighbouring setting."""

    setting: float
    work: float  # a measure of the node's size there, which rises from one sample to the next
    cost: Cost


def cost_at(name: str, samples: Sequence[Neighbour], setting: float, work: float) -> Cost:
    """The cost where the setting `name` is `setting`, from up to two samples on each side.

    The side with more work has at least one.

    Fields go by their types, so that any time or size in a `Cost` is carried: floats are times,
    and whole numbers whose names end in `nbytes` are sizes. The rest are those of the one above.
    """
    above = next(sample for sample in samples if sample.work >= work)
    around = [*[sample for sample in samples if sample.work < work][-1:], above]
    if untimed := [sample for sample in around if sample.cost.reason is not None]:
        if len(untimed) == len(around):
            return untimed[0].cost
        place, _, cost = untimed[0]
        timed = next(sample for sample in around if sample.cost.reason is None)
        return Cost(
            reason=f"it has no time at {name}={place}: {cost.reason}",
            failed=cost.failed,
            workspace_nbytes=round(timed.cost.workspace_nbytes * work / timed.work),
            copies=timed.cost.copies,
        )
    # At a length of 1, an op that copies elsewhere may be a mere view.
    alike = [s for s in samples if s.cost.reason is None and s.cost.copies == above.cost.copies]
    around = [sample for sample in around if sample in alike]
    if around[0] is above:
        alike = alike[alike.index(above) :]

    def guess(values: Sequence[float | None]) -> Guess:
        points = [(s.work, y) for s, y in zip(alike, values, strict=True) if y is not None]
        return time_at(points, work) if around[0].work <= work else _below_all(points, work)

    changes: dict[str, Any] = {}
    for field in Cost.__struct_fields__:
        values, own = [getattr(s.cost, field) for s in alike], getattr(above.cost, field)
        if isinstance(own, float):
            known = all(getattr(sample.cost, field) is not None for sample in around)
            changes[field] = guess(values).value if known else None
        elif isinstance(own, tuple) and own and isinstance(own[0], float):
            columns = zip(
                *(v if len(v) == len(own) else [0.0] * len(own) for v in values), strict=True
            )
            changes[field] = tuple(guess(column).value for column in columns)
        elif isinstance(own, int) and field.endswith("nbytes"):
            sizes = sorted((s.setting, size or 0) for s, size in zip(alike, values, strict=True))
            changes[field] = count_at(tuple(sizes), setting).value
    seconds, doubt = guess([sample.cost.seconds for sample in alike])
    costs = [sample.cost for sample in around]
    noise = interpolate(
        [(s.work, s.cost.spread_seconds / (s.cost.seconds or math.inf)) for s in around], work
    )
    ages = [cost.age_seconds for cost in costs if cost.age_seconds is not None]
    changes |= {
        "origin": "projected" if above.cost.origin == "projected" else "interpolated",
        "projection_error": max(cost.projection_error for cost in costs),
        "spread_seconds": max(math.hypot(noise * seconds, doubt), _UNSEEN_SPREAD * seconds),
        "samples": min(cost.samples for cost in costs),
        "age_seconds": max(ages, default=None),
        "bound": min(around, key=lambda sample: abs(sample.work - work)).cost.bound,
        "replayable": all(cost.replayable for cost in costs),
        "kernels": (),  # libraries choose them by size
        "warnings": tuple(dict.fromkeys(each for cost in costs for each in cost.warnings)),
        "flags": tuple(dict.fromkeys(each for cost in costs for each in cost.flags)),
    }
    return replace(above.cost, **changes)


def with_alignment_doubt(cost: Cost, keys: Sequence[OpKey | None]) -> Cost:
    """A product's cost, less sure if its rows are aligned in only some of `keys`.

    Those are the node's own and its neighbours'.
    """
    aligned = {_has_aligned_rows(key) for key in keys if key and key.work and key.work.flops}
    if len(aligned) < 2 or cost.reason is not None:
        return cost
    return replace(cost, spread_seconds=max(cost.spread_seconds, _UNALIGNED_SPREAD * cost.seconds))


def _has_aligned_rows(key: OpKey) -> bool:
    return all(
        stride % _ROW_ALIGNMENT == 0
        for layout in (*key.inputs, *key.outputs)
        for length, stride in zip(layout.shape, layout.strides, strict=False)
        if length > 1 and stride * layout.size > layout.nbytes  # longer than one element
    )


def _below_all(points: Sequence[tuple[float, float]], work: float) -> Guess:
    """A time for less work than any point has: at most the first, and at least in proportion."""
    (first, most), *others = points
    least = most * work / first
    if not others:
        return Guess(math.sqrt(least * most), most - least)
    slope = (others[0][1] - most) / (others[0][0] - first)
    return Guess(min(max(most - slope * (first - work), least), most), (most - least) / 2)

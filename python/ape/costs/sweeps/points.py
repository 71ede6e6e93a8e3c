"""A sweep's measured points, and the profile at any settings among them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import cast

from ape.costs.formats.profile_file import ProfileRecord
from ape.costs.profile import Profile
from ape.costs.sweeps.grid import Settings
from ape.costs.sweeps.interpolating import profile_between
from ape.errors import InputError
from ape.graph.settings import format_settings


@dataclass(frozen=True)
class SweepPoint:
    """One combination of settings: its profile, or the `reason` that it has none."""

    settings: Settings
    profile: Profile | None = None
    reason: str | None = None
    refined: bool = False  # it is not on the grid, and was added where a curve or the graph changes


def matching(points: Iterable[SweepPoint], settings: Settings) -> list[SweepPoint]:
    return [point for point in points if settings.items() <= point.settings.items()]


def with_records(
    points: Iterable[SweepPoint], changed: Callable[[ProfileRecord], ProfileRecord]
) -> list[SweepPoint]:
    """The points, with each profile changed."""
    return [replace(p, profile=p.profile and Profile(changed(p.profile.record))) for p in points]


def record_at(
    points: Sequence[SweepPoint], settings: Settings, free: Sequence[str]
) -> ProfileRecord:
    """Interpolate along each of the `free` settings in turn. `points` agree on all the others."""
    points = [point for point in points if point.profile or not point.refined]
    if exact := matching(points, settings):
        if exact[0].profile is None:
            where = format_settings(exact[0].settings)
            raise InputError(f"{where} was not measured: {exact[0].reason}")
        return exact[0].profile.record
    if not free:
        raise InputError(f"{format_settings(settings)} was not measured")
    name, *others = free
    setting = cast(float, settings[name])
    slices: dict[float, list[SweepPoint]] = defaultdict(list)
    for point in points:
        slices[cast(float, point.settings[name])].append(point)

    def record_of(x: float) -> ProfileRecord | None:
        """None where an added point failed or is missing, since the grid can stand in for it."""
        try:
            return record_at(slices[x], settings | {name: x}, others)
        except InputError:
            if all(point.refined for point in slices[x]):
                return None
            raise

    if setting in slices and (record := record_of(setting)):
        return record
    neighbours: dict[float, ProfileRecord] = {}
    below, above = ([x for x in slices if sign * x > sign * setting] for sign in (-1, 1))
    for side in (sorted(below, reverse=True), sorted(above)):
        found = ((x, record) for x in side if (record := record_of(x)))
        if (nearest := next(found, None)) is None:
            raise InputError(f"nothing was measured on both sides of {name}={setting}")
        neighbours[nearest[0]] = nearest[1]
        try:  # the next one only shows how the curve bends
            neighbours.update(filter(None, [next(found, None)]))
        except InputError:
            continue
    return profile_between(name, dict(sorted(neighbours.items())), setting)

"""Several GPUs side by side, for a profile or a sweep: time, throughput, fit and cost."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from ape.costs.estimating.estimate import Limit
from ape.costs.profile import Profile
from ape.costs.projecting.catalogue import canonical_name
from ape.costs.projecting.projection import project_onto, remarks
from ape.costs.projecting.targets import PROJECTED, Target
from ape.costs.records import Origin
from ape.costs.sweeps.grid import Settings
from ape.costs.sweeps.points import SweepPoint, with_records
from ape.costs.sweeps.summary import Mode, Summary, unit_name
from ape.costs.sweeps.sweep import Sweep
from ape.errors import InputError
from ape.graph.settings import format_settings

_SECONDS_IN_AN_HOUR = 3600


@dataclass(frozen=True, kw_only=True)
class ComparedGpu:
    label: str  # its name, unless another has that too
    name: str
    basis: Literal["profile", "data sheet", "card"]
    source: str  # the profile's machine, the data sheet or the card's file
    price_per_hour: float | None = None


@dataclass(frozen=True, kw_only=True)
class GpuEstimate:
    """One GPU's estimate at one point. Where it doesn't fit, it has no throughput and no cost."""

    gpu: str  # its label
    settings: Settings
    replay: bool
    origins: dict[Origin, int]
    seconds: float | None
    interval: tuple[float, float] | None
    limit: Limit | None
    reason: str | None
    peak_nbytes: int
    capacity_nbytes: int | None
    fits: bool | None
    unit: str
    per_second: float | None
    cost_per_million: float | None  # of `unit`, in the price's currency
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class SideBySide:
    graph: str
    machine: str
    subject: str
    gpus: list[ComparedGpu]
    rows: list[GpuEstimate]  # by GPU, then by point, then eagerly and as a CUDA graph
    notes: list[str]


def side_by_side(
    measured: Profile | Sweep, machine: str, targets: Sequence[Target], prices: Mapping[str, float]
) -> SideBySide:
    """The profiled GPU comes first. `prices` are for an hour, by a GPU's name or a card's file."""
    sweep = measured if isinstance(measured, Sweep) else _as_sweep(measured)
    profiles = [point.profile for point in sweep.points if point.profile]
    gpus = _priced(_gpus(profiles[0], machine, targets), prices)
    projections = (partial(project_onto, machine=machine, target=each) for each in targets)
    points = [sweep.points, *(with_records(sweep.points, each) for each in projections)]
    rows = [
        row
        for gpu, own in zip(gpus, points, strict=True)
        for row in _rows(gpu, Summary(sweep.grid, own), machine)
    ]
    failed = (point for point in sweep.points if point.reason and not point.refined)
    notes = [
        *(f"{format_settings(p.settings)} was not measured: {p.reason}" for p in failed),
        *(note for each in targets for p in profiles for note in remarks(p.record, machine, each)),
        *(note for profile in profiles for note in profile.record.notes),
    ]
    return SideBySide(
        graph=sweep.name,
        machine=machine,
        subject=profiles[0].estimate(machine).subject,
        gpus=gpus,
        rows=rows,
        notes=list(dict.fromkeys(notes)),
    )


def _as_sweep(profile: Profile) -> Sweep:
    settings = profile.record.graph.settings
    return Sweep({k: (v,) for k, v in settings.items()}, [SweepPoint(dict(settings), profile)])


def _gpus(profile: Profile, machine: str, targets: Sequence[Target]) -> list[ComparedGpu]:
    own = str(profile.machine(machine).hardware.get("name", machine)).removesuffix(PROJECTED)
    gpus = [ComparedGpu(label=own, name=own, basis="profile", source=machine)]
    gpus += (
        ComparedGpu(label=t.name, name=t.name, basis=t.basis, source=t.source) for t in targets
    )
    counts, labelled = Counter(gpu.name for gpu in gpus), dict[str, ComparedGpu]()
    for gpu in gpus:
        label = gpu.name
        if counts[gpu.name] > 1:
            label += f" ({gpu.basis if gpu.basis == 'data sheet' else gpu.source})"
        if label in labelled:
            raise InputError(f"{label} is given twice")
        labelled[label] = replace(gpu, label=label)
    return list(labelled.values())


def _priced(gpus: Sequence[ComparedGpu], prices: Mapping[str, float]) -> list[ComparedGpu]:
    """A price for one file, machine or label outranks one for every GPU of its name."""
    labels = {gpu.source: gpu.label for gpu in gpus if gpu.basis != "data sheet"}
    labels |= {gpu.label: gpu.label for gpu in gpus if gpu.label != gpu.name}
    names = {canonical_name(gpu.name) for gpu in gpus}
    by_label, by_name = dict[str, float](), dict[str, float]()
    for name, price in prices.items():
        if name in labels:
            earlier = by_label.setdefault(labels[name], price)
        elif canonical_name(name) in names:
            earlier = by_name.setdefault(canonical_name(name), price)
        else:
            raise InputError(
                f"there is a price for {name!r}, which is not one of the GPUs: "
                f"{', '.join(gpu.label for gpu in gpus)}"
            )
        if earlier != price:
            raise InputError(f"there are two prices for {name!r}")
    return [
        replace(gpu, price_per_hour=by_label.get(gpu.label, by_name.get(canonical_name(gpu.name))))
        for gpu in gpus
    ]


def _rows(gpu: ComparedGpu, summary: Summary, machine: str) -> Iterator[GpuEstimate]:
    for point in summary.points:
        for mode in (Mode(machine, replay=False), Mode(machine, replay=True)):
            if (estimate := summary.estimate(point, mode)) is None:
                continue
            is_timed = estimate.reason is None
            per_second = None if estimate.fits is False else summary.per_second(point, mode)
            cost = None
            if per_second and gpu.price_per_hour is not None:
                cost = 1e6 * gpu.price_per_hour / (_SECONDS_IN_AN_HOUR * per_second)
            yield GpuEstimate(
                gpu=gpu.label,
                settings=point.settings,
                replay=mode.replay,
                origins=estimate.origins,
                seconds=estimate.seconds if is_timed else None,
                interval=estimate.interval if is_timed else None,
                limit=estimate.limit,
                reason=estimate.reason,
                peak_nbytes=estimate.peak_nbytes,
                capacity_nbytes=estimate.capacity_nbytes,
                fits=estimate.fits,
                unit=unit_name(summary.unit(point)),
                per_second=per_second,
                cost_per_million=cost,
                warnings=estimate.warnings,
            )

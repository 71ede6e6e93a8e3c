"""Where the graph should run, and how long it will take."""

from collections.abc import Sequence
from dataclasses import dataclass

from ape.costs.profile import Profile
from ape.report.plan_table import streaming
from ape.scheduling.plan import Plan
from ape.scheduling.run_record import RunRecord

_LEAST_GAIN_SHARE = 0.01


@dataclass(frozen=True)
class Option:
    label: str
    seconds: float
    measured: bool = False
    machine: str | None = None


@dataclass(frozen=True)
class PlanSummary:
    counts: dict[str, int]  # of nodes, for the machines that have any, the busiest first
    options: list[Option]
    quicker: str | None  # a machine that alone would beat the plan
    warnings: list[str]
    streaming: list[str]


def summarise(
    profile: Profile, plan: Plan, run: RunRecord | None, mismatches: Sequence[str]
) -> PlanSummary:
    busy = {name: sum(s.end - s.start for s in own) for name, own in plan.order.items() if own}
    options = [Option("This plan", plan.makespan)]
    if run:
        options.append(Option("This plan", run.seconds, measured=True))
    alone = sorted(plan.alternatives.items(), key=lambda item: item[1])
    for name, seconds in alone:
        if profile.machine(name).same_as is None:
            is_cpu = profile.machine(name).type == "cpu"
            runs_all = is_cpu and not any(profile.cost(node, name).reason for node in profile.nodes)
            label = "All on" if runs_all else "All that can go on"
            compiled = plan.execution.compiled if plan.execution and name == profile.home else None
            if is_measured := compiled is not None and compiled.seconds == seconds:
                label = "All, compiled, on"
            options.append(Option(label, seconds, is_measured, name))
    if run and run.baseline and run.baseline_seconds is not None:
        options.append(Option(run.baseline, run.baseline_seconds, measured=True))
    quicker = [name for name, seconds in alone if seconds < plan.makespan * (1 - _LEAST_GAIN_SHARE)]
    too_small = plan.execution.streaming if plan.execution else {}
    warnings = [
        *mismatches,
        *(plan.execution.warnings if plan.execution else ()),
        *(run.warnings if run else ()),
    ]
    return PlanSummary(
        {name: len(plan.order[name]) for name in sorted(busy, key=lambda name: -busy[name])},
        options,
        next((name for name in quicker if name not in too_small), None),
        list(dict.fromkeys(warnings)),
        list(streaming(plan)),
    )

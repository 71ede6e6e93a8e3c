"""A plan on the terminal: its makespan, its alternatives, and its nodes and transfers."""

from collections.abc import Callable, Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table

from ape.report.text import plain
from ape.scheduling.plan import Execution, Plan, Transfer
from ape.units import format_bytes, format_seconds

_ROWS_SHOWN = 60
_MOST_MACHINES = 24  # of more, those with no nodes are only counted
LIMITS = {
    "cpu": "a CPU's work",
    "gpu": "a GPU's work",
    "launches": "launching",
    "transfers": "transfers",
}

TimedRow = tuple[str, str, float, float]


def render_plan(plan: Plan) -> Iterator[RenderableType]:
    time = _time_format(plan)
    yield plain(f"makespan {time(plan.makespan)}, by {plan.method}", "bold")
    yield from render_choices(plan)
    if plan.execution and plan.execution.is_compiled:  # its nodes have no times of their own
        return
    rows = [(s.node, name, s.start, s.end) for name, own in plan.order.items() for s in own]
    yield _table(("node", "machine"), sorted(rows, key=lambda row: row[2:]), time)
    yield from render_transfers(plan)


def render_choices(plan: Plan) -> Iterator[RenderableType]:
    time, execution = _time_format(plan), plan.execution
    if likely := likely_range(plan):
        yield plain(f"a call is likely to take {likely}")
    yield from map(plain, (*throughput(plan), *streaming(plan)))
    if plan.bound is not None:
        yield plain(f"no plan is shorter than {time(plan.bound)}")
    yield from map(plain, alternatives(plan))
    if execution:
        yield _machines(plan, execution)
        yield plain(f"The time goes mostly to {LIMITS[execution.limit]}.")
        yield from (plain(warning, "yellow") for warning in execution.warnings)


def likely_range(plan: Plan) -> str | None:
    """The prediction's interval, if the plan has one."""
    if plan.execution is None or plan.execution.interval is None:
        return None
    return " to ".join(map(format_seconds, plan.interval))


def throughput(plan: Plan) -> Iterator[str]:
    if pipeline := plan.execution and plan.execution.pipeline:
        likely = " to ".join(map(format_seconds, pipeline.interval))
        yield (
            f"in a pipeline, a call ends every {format_seconds(plan.period)} (likely {likely}); "
            f"the bottleneck is {pipeline.bottleneck}"
        )


def streaming(plan: Plan) -> Iterator[str]:
    for gpu, streamed in plan.execution.streaming.items() if plan.execution else ():
        weights = {weight for block in streamed.blocks for weight in block}
        nbytes = sum(
            t.nbytes for t in plan.transfers if t.destination == gpu and t.value in weights
        )
        yield (
            f"{len(weights)} weights ({format_bytes(nbytes)}) are streamed to {gpu} in every call, "
            f"through {streamed.buffers} buffer{'s' * (streamed.buffers > 1)}"
        )


def alternatives(plan: Plan) -> Iterator[str]:
    time, execution = _time_format(plan), plan.execution
    for name, makespan in plan.alternatives.items():
        if execution is None:
            yield f"all on {name}: {time(makespan)}"
        elif name in execution.streaming:
            yield f"all that can go on {name}, if its memory held that: {time(makespan)}"
        elif execution.machines[name].host:
            yield f"all that can go on {name}: {time(makespan)}"
        elif name != execution.home or (compiled := execution.compiled) is None:
            yield f"all on {name}: {time(makespan)} (node by node, not compiled as one function)"
        else:
            how = f"compiled by {compiled.compiler}"
            yield f"all on {name}, {how}: {time(compiled.seconds)} (measured)"
            if compiled.node_by_node_seconds is not None:
                yield f"all on {name}, node by node: {time(compiled.node_by_node_seconds)}"


def render_transfers(plan: Plan, most: int = _ROWS_SHOWN) -> Iterator[RenderableType]:
    if plan.transfers:
        rows = [
            (_transfer_label(t), f"{t.source} → {t.destination}", t.start, t.end)
            for t in plan.transfers
        ]
        yield _table(("transfer", "link"), rows, _time_format(plan), most)


def _time_format(plan: Plan) -> Callable[[float], str]:
    """The function that formats the plan's times. A cost table's have no known unit."""
    return format_seconds if plan.execution else "{:g}".format


def _transfer_label(transfer: Transfer) -> str:
    if transfer.value:
        return f"{transfer.value} ({format_bytes(transfer.nbytes)})"
    return f"{transfer.node} → {transfer.consumer}"


def _machines(plan: Plan, execution: Execution) -> Table:
    table = Table("machine", box=box.SIMPLE, pad_edge=False)
    for heading in ("nodes", "busy", "peak memory"):
        table.add_column(heading, justify="right")
    table.add_column("")
    shown = {n: own for n, own in plan.order.items() if own or len(plan.order) <= _MOST_MACHINES}
    for name, nodes in shown.items():
        busy = format_seconds(sum(scheduled.end - scheduled.start for scheduled in nodes))
        manner = "replayed as CUDA graphs" if execution.replay else "launched eagerly"
        note = manner if nodes and execution.machines[name].host else ""
        if nodes and execution.is_compiled:
            note = "as one compiled function"
        peak = format_bytes(execution.peak_nbytes.get(name, 0))
        table.add_row(plain(name), str(len(nodes)), busy, peak, note)
    if idle := len(plan.order) - len(shown):
        table.add_row(plain(f"{idle:,} more with no nodes", "dim"))
    return table


def _table(
    headings: tuple[str, str],
    rows: Sequence[TimedRow],
    time: Callable[[float], str],
    most: int = _ROWS_SHOWN,
) -> Table:
    table = Table(*headings, box=box.SIMPLE, pad_edge=False)
    table.add_column("start", justify="right")
    table.add_column("end", justify="right")
    for what, where, start, end in rows[:most]:
        table.add_row(plain(what), plain(where), time(start), time(end))
    if len(rows) > most:
        table.add_row(plain(f"{len(rows) - most} more in --json", "dim"))
    return table

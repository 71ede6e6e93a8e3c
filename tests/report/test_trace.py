import json
import random
from collections import Counter, defaultdict
from itertools import pairwise

import ape
from ape.report.trace import trace_of
from ape.scheduling.run_record import FORMAT, VERSION, RunRecord, Span

NAME = '"}, </script> 名前\n\\'


def run_with(timeline):
    compute = {NAME: {"a": 1, "b": 9}, "q": {"a": 9, "b": 1}}
    plan = ape.schedule(ape.CostTable(["a", "b"], compute, [(NAME, "q", 5)]))
    return RunRecord(
        format=FORMAT, version=VERSION, plan=plan, samples=(1,), first_seconds=2, timeline=timeline
    )


def slices(record):
    """`(process, lane, thread, name, start, end)`, in nanoseconds as Perfetto reads them."""
    events = json.loads(trace_of(record))["traceEvents"]
    names = {(e["pid"], e.get("tid")): e["args"]["name"] for e in events if e["ph"] == "M"}
    for event in (e for e in events if e["ph"] == "X"):
        process, thread, start = event["pid"], event["tid"], round(event["ts"] * 1000)
        where = names[process, None], names[process, thread], thread
        yield *where, event["name"], start, start + round(event["dur"] * 1000)


def test_both_timelines_are_there():
    record = run_with((Span("replay", "b", "replay", 0.5, 0.75, ("q",)),))
    assert [(p, lane, name, s / 1e9, e / 1e9) for p, lane, _, name, s, e in slices(record)] == [
        ("predicted", "a", NAME, 0, 1),
        ("predicted", "b", "q", 6, 7),
        ("predicted", "a → b", NAME, 1, 6),
        ("measured", "b", "replay", 0.5, 0.75),
    ]


def test_no_string_ends_as_perfetto_would_misread():
    assert rb'\\"' not in trace_of(run_with(()))


def awkward_spans():
    rng = random.Random(0)
    ticks = sorted(rng.uniform(0, 1e-5) for _ in range(300))
    touching = [Span("t", "a", "node", start, end) for start, end in pairwise(ticks)]
    lengths = (rng.choice([0, 1e-10, 1e-7, 2e-6]) for _ in ticks)
    crossing = [Span("c", "b", "wait", t, t + n) for t, n in zip(ticks, lengths, strict=True)]
    return (*touching, *crossing)


def test_no_span_is_lost_and_none_overlaps_another_on_its_thread():
    threads = defaultdict(list)
    for process, lane, thread, _, start, end in slices(run_with(awkward_spans())):
        if process == "measured":
            threads[lane, thread].append((start, end))
    assert sum(map(len, threads.values())) == 599
    assert Counter(lane for lane, _ in threads)["a"] == 1
    for spans in threads.values():
        assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))

"""From records to a timing, and the choice of a method, with records that the tests make up."""

import contextlib
import itertools
import sys
import time
import types

import pytest

import apecore
from apecore import Kernel, Timing
from apecore.native import cuda
from apecore.timer import cross_checking, cupti, gpu, tracing
from apecore.timer.activities import Activity
from apecore.timer.events import GATED, REPLAY, UNGATED, InexactError
from apecore.timer.gpu_timer import EventTimes
from apecore.timer.graphs import CapturedCalls
from apecore.timer.probing import Behaviour, ProbedFunction
from apecore.timer.sampling import NO_WORK, Request
from apecore.timer.trace import time_by_trace

US = 1000


class Recorder:
    """Stands in for CUPTI. `run` adds kernels as (name, start, length), in µs from now."""

    def __init__(self):
        self.now, self.records, self.lost, self.late = 0, [], 0, []

    def run(self, *kernels, device=0):
        for name, start, length in kernels:
            begin = self.now + start * US
            self.records.append(Activity(begin, begin + length * US, name, device))
        self.now += 1000 * US

    def take(self):
        taken, self.records = self.records[::-1], []
        return taken, self.lost

    def sleep(self, _):
        while self.late:
            self.run(self.late.pop())


@pytest.fixture
def recorder(monkeypatch):
    recorder = Recorder()
    monkeypatch.setattr(cupti, "attached", contextlib.nullcontext)
    monkeypatch.setattr(tracing, "take_activities", recorder.take)
    monkeypatch.setattr(tracing.time, "sleep", recorder.sleep)
    marker = ("ape_trace_marker", 0, 1)
    monkeypatch.setattr(cuda, "launch_marker", lambda _: recorder.run(marker))
    return recorder


def traced(fn, **options):
    return time_by_trace(Request(fn=fn, **options))


@pytest.mark.device
class TestRecords:
    def test_busy_time_span_and_kernels_leave_out_the_setup(self, recorder):
        #  a a a a . . . . . a
        #  . b b . . . . . . .
        #  . . . c c c . . . .
        call = ("a", 0, 4), ("b", 1, 2), ("c", 3, 3), ("a", 9, 1)
        timing = traced(lambda: recorder.run(*call), setup=lambda: recorder.run(("setup", 0, 50)))
        assert (timing.method, timing.seconds, timing.span_seconds) == ("trace", 7e-6, 10e-6)
        assert timing.kernels == (Kernel("a", 2, 5e-6), Kernel("b", 1, 2e-6), Kernel("c", 1, 3e-6))

    @pytest.mark.parametrize("prompt", [(), (("prompt", 0, 1),)])
    def test_work_that_is_launched_after_the_call_returns(self, recorder, prompt):
        def call():
            recorder.run(*prompt)
            recorder.late = [("late", 0, 20)]

        assert set(traced(call).samples) == {(20 + len(prompt)) / 1e6}

    def test_quick_calls_share_a_fetch_of_records_and_keep_their_own_times(
        self, recorder, monkeypatch
    ):
        lengths, fetches = itertools.count(1), []
        monkeypatch.setattr(tracing, "_QUICK_SECONDS", 60)
        monkeypatch.setattr(
            tracing, "take_activities", lambda: fetches.append(1) or recorder.take()
        )
        tracer = tracing.CallTracer(
            lambda: recorder.run(("a", 0, next(lengths))), list, may_batch=True
        )
        assert [tracer().busy_seconds for _ in range(10)] == [n / 1e6 for n in range(2, 12)]
        assert len(fetches) == 3

    def test_nothing_ran(self, recorder):
        timing = traced(list, setup=lambda: recorder.run(("setup", 0, 50)))
        assert (timing.method, timing.seconds) == (NO_WORK, 0)

    def test_a_trace_that_records_nothing_at_all_proves_nothing(self, recorder, monkeypatch):
        monkeypatch.setattr(cuda, "launch_marker", lambda _: None)
        with pytest.raises(cupti.TraceError, match="recorded nothing"):
            traced(list)

    def test_lost_records_give_no_time(self, recorder):
        recorder.lost = 12
        with pytest.raises(cupti.TraceError, match="lost 12 records"):
            traced(lambda: recorder.run(("a", 0, 4)))

    def test_work_in_only_a_few_calls_is_not_a_time_of_zero(self, recorder):
        turns = itertools.cycle([[("a", 0, 4)], [], []])
        with pytest.raises(ValueError, match="only some calls"):
            traced(lambda: recorder.run(*next(turns)))

    def test_calls_that_differ_are_warned_of(self, recorder):
        turns = itertools.cycle([("a", 0, 4), ("b", 0, 4), ("a", 0, 4)])
        assert "the same kernels" in traced(lambda: recorder.run(next(turns))).warnings[0]

    def test_work_on_another_gpu(self, recorder):
        def elsewhere():
            recorder.run(("b", 0, 9), device=1)

        with pytest.raises(ValueError, match="another GPU"):
            traced(elsewhere)
        timing = traced(lambda: (elsewhere(), recorder.run(("a", 0, 4))))
        assert (timing.seconds, "another GPU" in timing.warnings[0]) == (4e-6, True)

    def test_a_sustained_time_is_that_after_the_loading(self, recorder):
        hot = time.perf_counter() + 0.05

        def call():
            recorder.run(("a", 0, 100 if time.perf_counter() < hot else 110))

        timing = traced(call, loading_seconds=0.05, max_seconds=0.02)
        assert (set(timing.samples), timing.sustained) == ({110e-6}, True)


def timing(method, seconds, kernels=()):
    return Timing(samples=(seconds,), host_seconds=1e-5, method=method, kernels=kernels)


REPLAYED, EMPTY = timing(REPLAY, 2e-7, (Kernel("a", 1),)), timing(NO_WORK, 0.0)
TRACED, ROUGH = timing("trace", 5e-6, (Kernel("a", 2, 5e-6),)), timing(UNGATED, 9e-5)


def chosen(monkeypatch, method, by_events, has_cupti, doubted=False):
    def time_by_events(_, exact_only=False):
        if exact_only and by_events is ROUGH:
            raise InexactError
        return by_events

    def time_by_trace(_):
        if not has_cupti:
            raise cupti.TraceError("CUPTI is away")
        return TRACED

    monkeypatch.setattr(gpu, "time_by_events", time_by_events)
    monkeypatch.setattr(gpu, "may_miss_work", lambda *_: doubted)
    monkeypatch.setattr(gpu, "time_by_trace", time_by_trace)
    return gpu.measure_gpu(Request(fn=list), method)


@pytest.mark.parametrize(
    ("method", "by_events", "expected"),
    [
        ("auto", REPLAYED, REPLAYED),
        ("auto", ROUGH, TRACED),
        ("auto", EMPTY, TRACED),
        ("auto", timing(GATED, 1e-7), TRACED),
        ("auto", timing(REPLAY, 1e-6), timing(REPLAY, 1e-6)),  # whose kernels have no names
        ("events", ROUGH, ROUGH),
        ("events", EMPTY, TRACED),
        ("unchecked events", EMPTY, EMPTY),
        ("trace", REPLAYED, TRACED),
    ],
)
def test_the_choice_of_method(monkeypatch, method, by_events, expected):
    assert chosen(monkeypatch, method, by_events, has_cupti=True) == expected


def test_doubted_events_give_way_only_to_a_trace_that_finds_more(monkeypatch):
    assert chosen(monkeypatch, "auto", REPLAYED, has_cupti=True, doubted=True) == TRACED
    before_throttling = timing(REPLAY, 4e-6, (Kernel("a", 2),))
    for right in (before_throttling, timing(GATED, 4.9e-6)):
        assert chosen(monkeypatch, "auto", right, has_cupti=True, doubted=True) == right
    assert chosen(monkeypatch, "auto", timing(GATED, 4e-6), has_cupti=True, doubted=True) == TRACED
    unchecked = chosen(monkeypatch, "auto", right, has_cupti=False, doubted=True)
    assert "may have been missed" in unchecked.warnings[-1]


@pytest.mark.device
@pytest.mark.parametrize(("really", "doubted"), [(5e-6, False), (1e-5, True), (3e-4, True)])
def test_the_hosts_clock_finds_work_that_events_missed(monkeypatch, really, doubted):
    now, queued = [0.0], []

    def synchronize():
        now[0] += sum(queued) + 8e-6
        queued.clear()

    monkeypatch.setattr(cross_checking, "synchronize", synchronize)
    monkeypatch.setattr(cross_checking, "perf_counter", lambda: now[0])
    request = Request(fn=lambda: queued.append(really))
    assert cross_checking.may_miss_work(request, timing(REPLAY, 5e-6)) == doubted


@pytest.mark.device
def test_a_result_from_jax_rules_out_events_without_a_gate(monkeypatch):
    def probed(result):
        gate_times_out = types.SimpleNamespace(gated=lambda *_, **__: EventTimes(0.0, held=False))
        function = ProbedFunction(lambda: result, None, gate_times_out, apecore.current_stream())
        return function.probe(quickly=True)

    tree = types.SimpleNamespace(leaves=lambda result: [result[key] for key in sorted(result)])
    monkeypatch.setitem(sys.modules, "jax", types.SimpleNamespace(Array=bytearray, tree=tree))
    assert probed({"steps": 1, "gradient": bytearray()}) is Behaviour.USES_ANOTHER_STREAM
    assert probed({"steps": 1}) is Behaviour.WAITS
    assert probed({"unsortable": 1, 2: 3}) is Behaviour.WAITS


@pytest.mark.device
def test_a_graph_whose_kernels_cannot_be_named_is_still_timed(monkeypatch):
    def refuse(_):
        raise apecore.CudaError("invalid argument")

    graph = CapturedCalls(list, 2, apecore.Stream())
    monkeypatch.setattr(cuda, "graph_names", lambda _: [b"a", b"memset", b"a"] * 2)
    assert graph.kernels() == (Kernel("a", 2), Kernel("memset", 1))
    monkeypatch.setattr(cuda, "graph_names", refuse)
    assert graph.kernels() == ()


@pytest.mark.parametrize("method", ["auto", "trace"])
def test_with_no_cupti_events_are_used_but_never_for_a_time_of_zero(monkeypatch, method):
    fallback = chosen(monkeypatch, method, ROUGH, has_cupti=False)
    assert (fallback.method, "CUPTI is away" in fallback.warnings[-1]) == (UNGATED, True)
    with pytest.raises(apecore.CudaError, match=r"events saw no GPU work.*CUPTI is away"):
        chosen(monkeypatch, method, EMPTY, has_cupti=False)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "cupti"},
        {"sustained": -1},
        {"sustained": float("nan")},
        {"sustained": "yes"},
        {"method": "trace", "device": "cpu"},
        {"sustained": True, "device": "cpu"},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        apecore.measure(pytest.fail, **options)

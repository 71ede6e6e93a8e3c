"""Plans that stream weights, against times worked out by hand."""

import json
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from msgspec.structs import replace

import ape
from ape.costs.links import Point
from ape.report.compatibility import mismatch_warnings
from ape.report.plan_table import streaming
from ape.scheduling.lowering.prefetching import Streaming
from ape.scheduling.lowering.routines import lower
from ape.scheduling.lowering.steps import Launch, Prefetch, WaitPrefetch
from ape.units import format_seconds
from tests.streamed import UPLOAD, WEIGHT_NBYTES, WIDTH, layers, room_for, timed

CAP = {"gpu": room_for(8)}
HOST = ape.Cluster({"cpu": {}, "gpu": {"type": "gpu", "host": "cpu"}})


def streamed(plan):
    return [weight for block in plan.execution.streaming["gpu"].blocks for weight in block]


def test_uploads_hide_behind_slow_kernels():
    plan = ape.schedule(timed(layers()[0], on_gpu=3 * UPLOAD), memory=CAP)
    assert set(plan.placement.values()) == {"gpu"}
    assert plan.makespan == pytest.approx(12 * 3 * UPLOAD, rel=0.01)
    assert plan.execution.peak_nbytes["gpu"] <= CAP["gpu"]


def test_quick_kernels_leave_the_time_of_the_excess_and_two_buffers():
    plan = ape.schedule(timed(layers(40)[0], on_gpu=UPLOAD / 100), memory={"gpu": room_for(12)})
    assert 40 - 12 < len(streamed(plan)) <= 40 - 12 + 3
    assert plan.makespan == pytest.approx(len(streamed(plan)) * UPLOAD, rel=0.02)
    assert plan.execution.limit == "transfers"
    assert {t.value for t in plan.transfers} >= set(streamed(plan))
    assert "are streamed to gpu in every call" in next(streaming(plan))


@pytest.mark.parametrize(("stream", "is_warned"), [(True, True), (False, False)])
def test_a_plan_for_throughput_says_if_streaming_would_beat_it(stream, is_warned):
    profile = timed(layers()[0], on_gpu=3 * UPLOAD, on_cpu=100 * UPLOAD)
    plan = ape.schedule(profile, objective="throughput", memory=CAP, stream=stream)
    seconds = format_seconds(ape.schedule(profile, memory=CAP).makespan)
    assert any(f"takes only {seconds}" in text for text in plan.execution.warnings) == is_warned


def test_a_cpu_as_quick_as_the_link_works_beside_it():
    profile = timed(layers(40)[0], on_gpu=UPLOAD / 100, on_cpu=UPLOAD)
    cap = {"gpu": room_for(12)}
    mixed, unstreamed = (ape.schedule(profile, memory=cap, stream=s) for s in (True, False))
    on_gpu = ape.place(profile, dict.fromkeys(profile.nodes, "gpu"), memory=cap, stream=True)
    assert not unstreamed.execution.streaming and not on_gpu.order["cpu"]
    assert mixed.order["cpu"] and streamed(mixed)
    assert mixed.makespan < 0.7 * min(unstreamed.makespan, on_gpu.makespan)


@pytest.mark.parametrize(("share", "is_used"), [(0.8, False), (0.3, True)])
def test_a_cpu_takes_more_than_its_cache_holds_only_if_it_would_gain_at_a_third_of_its_speed(
    share, is_used
):
    nbytes = 16 * WEIGHT_NBYTES
    upload = nbytes / 20e9
    graph, cap = layers(24, width=4 * WIDTH)[0], {"gpu": int(4.4 * nbytes)}
    profile = timed(graph, on_gpu=upload / 100, on_cpu=share * upload)
    profile = profile.with_link("cpu", "gpu", bandwidth=20e9)
    plan = ape.schedule(profile, memory=cap)
    assert (len(plan.order["cpu"]) * nbytes > 32 << 20) == is_used

    mixed = {node: "gpu" if n % 2 else "cpu" for n, node in enumerate(profile.nodes)}
    warnings = ape.place(profile, mixed, memory=cap, stream=True).execution.warnings
    assert f"up to {format_seconds(12 * 2 * share * upload)} longer" in "".join(warnings)


def test_a_weight_larger_than_the_cap_goes_to_the_cpu_and_the_rest_are_still_streamed():
    x = y = pt.dmatrix("x")
    for columns in [WIDTH] * 12 + [6 * WIDTH]:
        y = y @ pytensor.shared(np.ones((WIDTH, columns)))
    profile = timed(ape.from_theano([x], [y], {x: (2, WIDTH)}), UPLOAD / 100, on_cpu=50 * UPLOAD)
    plan = ape.schedule(profile, memory={"gpu": room_for(4)})
    assert [each.node for each in plan.order["cpu"]] == profile.nodes[-1:]
    assert plan.makespan == pytest.approx((50 + len(streamed(plan))) * UPLOAD, rel=0.05)


def test_nothing_is_streamed_if_it_all_fits_or_the_cpu_is_quicker():
    graph, _ = layers()
    assert not ape.schedule(timed(graph, UPLOAD), memory={"gpu": room_for(12)}).execution.streaming
    assert not ape.schedule(timed(graph, 1e-6, 3e-6), memory=CAP).execution.streaming


def test_a_placement_streams_only_if_asked():
    profile = timed(layers()[0], UPLOAD)
    with pytest.raises(ape.ApeError, match="doesn't fit"):
        ape.place(profile, dict.fromkeys(profile.nodes, "gpu"), memory=CAP)
    with pytest.raises(ape.ApeError, match="`stream` must be"):
        ape.schedule(profile, stream="yes")


def test_one_buffer_serves_when_no_more_fit():
    plan = ape.schedule(timed(layers()[0], UPLOAD), memory={"gpu": room_for(1)})
    assert (plan.execution.streaming["gpu"].buffers, len(streamed(plan))) == (1, 12)
    assert plan.makespan == pytest.approx(2 * 12 * UPLOAD, rel=0.02)


def eager_plan(graph, cap):
    profile = timed(graph, UPLOAD)
    placement = dict.fromkeys(profile.nodes, "gpu")
    return ape.place(profile, placement, memory={"gpu": cap}, stream=True, replay=False)


@pytest.mark.parametrize(("room", "spare"), [(18, 6), (14, 5), (12, 3)])
def test_eager_nodes_get_room_for_gaps_as_large_as_their_arrays_or_what_is_left(room, spare):
    # The input, and two results at a time, each take as much as two weights.
    plan = eager_plan(layers(20, rows=512)[0], room_for(room))
    free = room_for(room) - plan.execution.peak_nbytes["gpu"]
    assert free // WEIGHT_NBYTES == spare


def test_sizes_that_the_pool_rounds_up_stream_no_more_than_others():
    block = 576 << 10  # for a weight of 516 KiB
    plan = eager_plan(layers(20, width=257)[0], int(8.9 * block))
    assert 20 - len(streamed(plan)) + plan.execution.streaming["gpu"].buffers == 8


def test_a_weight_that_is_used_at_both_ends_or_is_given_back_stays():
    graph, _ = layers(arrange=lambda n, weights: weights[n % 11], outputs=lambda ws: [ws[5].T])
    profile = timed(graph, UPLOAD)
    placement = dict.fromkeys(profile.nodes, "gpu")
    plan = ape.place(profile, placement, memory={"gpu": room_for(5)}, stream=True)
    assert set(streamed(plan)) == {f"w{n}" for n in range(11)} - {"w0", "w5"}


@pytest.mark.parametrize("buffers", [1, 2, 3])
def test_each_weight_is_awaited_and_is_in_its_buffer_when_read(buffers):
    graph = timed(layers(arrange=lambda n, weights: weights[n].T)[0], UPLOAD).record.graph
    order = sorted(graph.by_name, key=lambda name: int(_layer_of(graph, name)))
    blocks = (("w1", "w2"), ("w4",), ("w5",), ("w7", "w9"), ("w11",))
    plan = {"gpu": Streaming(blocks=blocks, buffers=buffers)}
    steps = lower(graph, HOST, dict.fromkeys(order, "gpu"), order, streaming=plan)["cpu"].steps
    arrived, read = {}, set()
    for step in steps:
        if isinstance(step, Prefetch):
            arrived[step.buffer] = ()
        elif isinstance(step, WaitPrefetch):
            arrived[step.prefetch.buffer] = step.prefetch.values
        elif isinstance(step, Launch):
            weights = {graph.views.get(s.value, s.value) for s in step.args} & {*sum(blocks, ())}
            assert weights <= {*sum(arrived.values(), ())}
            read |= weights
    assert len(read) == 7


def _layer_of(graph, node):
    values = (graph.views.get(value, value) for value in graph.by_name[node].inputs)
    return next(value[1:] for value in values if value in graph.staying)


def test_a_saved_plan_loads_and_a_wrong_one_names_its_fault(tmp_path):
    path = Path(__file__).parents[1] / "plan_v1_streaming.json"
    assert streamed(ape.Plan.load(path)) == ["w1", "w3"]
    for own, says in [
        ({"cpu": {"blocks": [["w1"]], "buffers": 1}}, "unknown GPU, 'cpu'"),
        ({"gpu": {"blocks": [["w1"]], "buffers": 0}}, "needs a buffer"),
        ({"gpu": {"blocks": [["w1"], []], "buffers": 1}}, "a weight in each block"),
        ({"gpu": {"blocks": [["w1"], ["w1"]], "buffers": 1}}, "2 times"),
    ]:
        document = json.loads(path.read_text())
        document["execution"]["streaming"] = own
        (tmp_path / "plan.json").write_text(json.dumps(document))
        with pytest.raises(ape.ApeError, match=says):
            ape.Plan.load(tmp_path / "plan.json")


@pytest.mark.parametrize(
    ("flags", "share", "says"),
    [(None, 1, "no times for pinned"), ((), 0.5, ""), (("unpinned",), 0.5, "refused to pin")],
)
def test_uploads_are_priced_as_they_were_measured_from_pinned_memory(flags, share, says):
    """Here that is twice as quick as the link's usual upload."""
    record = timed(layers()[0], on_gpu=1e-9).record
    pinned = () if flags is None else (Point(WEIGHT_NBYTES, UPLOAD / 2, 0, 9, (), None, 0, flags),)
    links = tuple(replace(x, pinned=pinned) if x.type == "togpu" else x for x in record.links)
    plan = ape.schedule(ape.Profile(replace(record, links=links)), memory=CAP)
    assert plan.makespan / len(streamed(plan)) == pytest.approx(share * UPLOAD, rel=0.03)
    assert [says in text for text in plan.execution.warnings if "pin" in text] == [True] * bool(
        says
    )


def test_a_report_prices_the_plan_with_its_streaming():
    profile = timed(layers()[0], UPLOAD / 100)
    plan = ape.schedule(profile, memory=CAP)
    assert not mismatch_warnings(plan, profile)
    slower = profile.with_link("cpu", "gpu", bandwidth=5e8)
    assert "other measurements" in mismatch_warnings(plan, slower)[0]

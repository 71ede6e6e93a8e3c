"""Estimates from made-up costs, against times and sizes that are worked out by hand."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import ape
from ape.costs.overheads import Overheads
from ape.costs.records import Cost, NativeTimes, Pace
from ape.graph.record import GraphRecord, NativeRecord, NodeRecord, TrainingRecord, ValueRecord
from tests.report.examples import made_up_profile

US, MIB = 1e-6, 1 << 20
TEMPLATE = made_up_profile(["n0"]).record


def kernel(gpu_us, host_us=10, **fields):
    usual = {"samples": 9, "replayable": True, "looped_seconds": host_us * US / 2}
    return Cost(seconds=gpu_us * US, host_seconds=host_us * US, **usual | fields)


def chain(*costs, weight=MIB, activation=MIB, overheads=None, **hardware):
    """x → n0 → n1 → ..., where node N also reads the weight wN, and is in module layers.N."""
    names = [f"n{n}" for n in range(len(costs))]
    nodes = tuple(
        NodeRecord(name, "Op", name, (before, f"w{n}"), (name,), module=f"layers.{n}")
        for n, (before, name) in enumerate(zip(["x", *names], names, strict=False))
    )
    sizes = dict.fromkeys(["x", *names], activation) | {f"w{n}": weight for n in range(len(costs))}
    graph = GraphRecord(
        name="chain",
        rewritten=False,
        inputs=("x",),
        outputs=(names[-1],),
        resident=tuple(f"w{n}" for n in range(len(costs))),
        values={name: ValueRecord("uint8", (size,), size) for name, size in sizes.items()},
        nodes=nodes,
    )
    gpu = replace(TEMPLATE.machines["local-gpu"], hardware={"l2_nbytes": 50 * MIB} | hardware)
    record = replace(
        TEMPLATE,
        graph=graph,
        machines=TEMPLATE.machines | {"local-gpu": gpu},
        costs={
            "local": dict.fromkeys(names, Cost(seconds=1e-3, samples=9)),
            "local-gpu": dict(zip(names, costs, strict=True)),
        },
        overheads={"local-gpu": overheads or Overheads()},
    )
    return ape.Profile(record)


def micros(profile, replay=False):
    return pytest.approx(profile.estimate("local-gpu", replay).seconds / US)


def width(profile, replay=True):
    low, high = profile.estimate("local-gpu", replay).interval
    assert low < profile.estimate("local-gpu", replay).seconds < high
    return high / low


def test_a_cpu_runs_its_nodes_in_turn():
    estimate = chain(kernel(1), kernel(1), kernel(1)).estimate("local")
    assert (estimate.seconds, estimate.limit) == (pytest.approx(3e-3), "cpu")
    assert "NumPy calls" in estimate.subject


def test_short_kernels_wait_for_their_launches():
    profile = chain(*[kernel(2)] * 5)
    assert (micros(profile), micros(profile, replay=True)) == (5 * 10 + 2, 5 * 2)
    assert profile.estimate("local-gpu").limit == "launches"
    assert profile.estimate("local-gpu", replay=True).limit == "kernels"


def test_long_kernels_hide_their_launches():
    profile = chain(*[kernel(100, bound="compute")] * 4, kernel(150, bound="memory"))
    assert micros(profile) == 10 + 550
    assert profile.estimate("local-gpu").limit == "compute"


def test_launches_run_ahead_only_of_kernels_that_come_earlier():
    short, long = [kernel(1)] * 5, kernel(100)
    assert (micros(chain(long, *short)), micros(chain(*short, long))) == (115, 160)


def test_a_node_that_waits_drains_the_pipeline_and_cannot_be_captured():
    waiting = kernel(20, 20, waits=True, replayable=False)
    profile = chain(kernel(100), waiting, kernel(1), kernel(1))
    assert micros(profile) == 110 + 20 + 21
    replayed = profile.estimate("local-gpu", replay=True)
    assert (replayed.seconds, replayed.interval) == (math.inf, (math.inf, math.inf))
    assert replayed.reason == "a CUDA graph can't hold n1 in layers.1: it waits for the GPU"


def test_a_node_with_no_time_gives_its_reason_and_leaves_the_memory_known():
    estimate = chain(kernel(1), *[Cost(reason="it draws random numbers")] * 2).estimate("local-gpu")
    assert (estimate.seconds, estimate.limit) == (math.inf, None)
    assert "n1 in layers.1 (and 1 more): it draws random numbers" in estimate.reason
    assert estimate.peak_nbytes == 6 * MIB


def test_gaps_and_the_start_of_a_graph_are_added():
    overheads = Overheads(
        launch_gap_seconds=3 * US,
        replay_gap_seconds=1 * US,
        replay_seconds=4 * US,
        replay_host_seconds=5 * US,
    )
    profile = chain(kernel(100), kernel(100, replayed_seconds=120 * US), overheads=overheads)
    assert micros(profile, replay=True) == 5 + 4 + 101 + 120
    assert micros(profile) == 10 + 103 + 122


@pytest.mark.parametrize(
    ("weight", "activation", "expected"),
    [
        (3 * MIB, MIB, 10 + 10),  # everything fits the cache
        (30 * MIB, 10 * MIB, 18 + 16),  # cold weights, and a cold input but a warm activation
        (MIB, 60 * MIB, 18 + 18),  # the activation is too large to stay
    ],
)
def test_a_time_is_as_cold_as_the_bytes_that_the_node_reads(weight, activation, expected):
    cost = kernel(10, cold_seconds=18 * US)
    assert micros(chain(cost, cost, weight=weight, activation=activation), replay=True) == expected


def test_doubts_widen_the_interval_and_are_said():
    sound = chain(kernel(5))
    assert width(sound, replay=False) > width(sound)
    assert sound.estimate("local-gpu", replay=True).warnings == ()
    for doubtful, words in (
        (chain(kernel(5, flags=("contended",))), "other work"),
        (chain(kernel(5, flags=("assumed",))), "assumed"),
        (chain(kernel(5, origin="interpolated")), "1 interpolated"),
        (chain(kernel(5), weight=99 * MIB), "only hot"),
    ):
        assert width(doubtful) > 1.05 * width(sound)
        assert words in " ".join(doubtful.estimate("local-gpu", replay=True).warnings)


def in_pytorch(profile, native=None, **times):
    record = profile.record
    home = replace(record.machines["local"], versions={"torch": "2"})
    return ape.Profile(
        replace(
            record,
            machines=record.machines | {"local": home},
            graph=replace(record.graph, native=native or NativeRecord()),
            native_times=NativeTimes(**times) if times else None,
        )
    )


def test_pythons_time_is_added_to_launches_and_apes_own_is_taken_off():
    profile = chain(kernel(1), kernel(1), kernel(1))
    timed = in_pytorch(profile, python_seconds={"n1": 20 * US}, runtime_seconds=4 * US)
    assert (micros(timed), micros(timed, replay=True)) == (3 * 6 + 20 + 1, 3)
    assert timed.estimate("local").seconds == pytest.approx(3e-3 + 8 * US)
    assert timed.estimate("local-gpu").warnings == ()
    assert width(in_pytorch(profile), replay=False) > width(timed, replay=False)
    assert "was not timed" in in_pytorch(profile).estimate("local-gpu").warnings[0]


def test_launches_after_a_wait_in_the_models_python_do_not_hide_behind_earlier_kernels():
    profile = chain(kernel(100), kernel(1), kernel(1))
    times = {"python_seconds": {}, "runtime_seconds": 0}
    assert micros(in_pytorch(profile, **times)) == 10 + 100 + 2
    waiting = in_pytorch(profile, **times, after_waits=("n1",))
    assert (micros(waiting), micros(waiting, replay=True)) == (10 + 100 + 2 * 10 + 1, 102)


@pytest.mark.parametrize("replay", [False, True])
def test_other_branches_widen_the_interval_of_the_way_of_running_that_takes_them(replay):
    def estimates(**branches):
        profile = in_pytorch(chain(kernel(50)), python_seconds={}, runtime_seconds=0, **branches)
        return profile.estimate("local-gpu", replay), profile.estimate("local-gpu", not replay)

    field = "depends_on_capture" if replay else "depends_on_tracing"
    (plain, other), (doubtful, unchanged) = estimates(), estimates(**{field: True})
    assert (doubtful.seconds, unchanged) == (plain.seconds, other)
    assert doubtful.interval[replay] != plain.interval[replay]
    assert "other branches" in doubtful.warnings[0]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"native": NativeRecord(kept_until={"n0": "n9"})}, "kept_until"),
        ({"native": NativeRecord(in_place={"n1": "x"})}, "in_place"),
        ({"python_seconds": {"n9": 0}, "runtime_seconds": 0}, "python_seconds"),
        ({"python_seconds": {}, "runtime_seconds": 0, "after_waits": ("n9",)}, "after_waits"),
    ],
)
def test_a_file_whose_native_facts_name_the_wrong_things_is_refused(tmp_path, fields, named):
    in_pytorch(chain(kernel(1), kernel(1)), **fields).save(tmp_path / "p.json")
    with pytest.raises(ape.ApeError, match=named):
        ape.Profile.load(tmp_path / "p.json")


def test_modules_add_up_to_the_whole():
    costs = kernel(100), kernel(1, workspace_nbytes=7 * MIB), kernel(30)
    estimate = chain(*costs, weight=1000, overheads=Overheads(library_nbytes=MIB)).estimate(
        "local-gpu"
    )
    uses = estimate.modules
    assert [uses[f"layers.{n}"].seconds / US for n in range(3)] == pytest.approx([110, 1, 30])
    assert [uses[f"layers.{n}"].resident_nbytes for n in range(3)] == [1024] * 3
    assert [use.transient_nbytes / MIB for use in uses.values()] == [1, 8, 0, 1]
    assert estimate.peak_nbytes == 3 * 1024 + 11 * MIB


@pytest.mark.parametrize(("capacity", "fits"), [(3 * MIB, True), (3 * MIB - 1, False)])
def test_it_fits_if_the_peak_does(capacity, fits):
    estimate = chain(kernel(1), memory_nbytes=capacity).estimate("local-gpu")
    assert estimate.fits is fits
    assert any("only just fits" in warning for warning in estimate.warnings) is fits
    assert chain(kernel(1)).estimate("local-gpu").fits is None


def test_wrong_arguments_are_named():
    with pytest.raises(ape.ApeError, match="local-gpu"):
        chain(kernel(1)).estimate("gpu")
    with pytest.raises(ape.ApeError, match="local is a CPU"):
        chain(kernel(1)).estimate("local", replay=True)


def test_a_saved_profile_estimates_with_no_array_library(tmp_path):
    chain(kernel(2, cold_seconds=3 * US), weight=99 * MIB).save(path := tmp_path / "p.json")
    code = (
        f"import sys, ape; print(ape.Profile.load({str(path)!r}).estimate('local-gpu').seconds);"
        "assert not {'numpy', 'torch', 'apecore'} & sys.modules.keys()"
    )
    assert float(subprocess.check_output([sys.executable, "-c", code])) == pytest.approx(13 * US)


def test_an_unsteady_host_widens_an_eager_interval_to_its_quick_and_slow_speeds():
    def estimate(pace, gpu_us=1, replay=False):
        return chain(*[kernel(gpu_us, 30, pace=pace)] * 9).estimate("local-gpu", replay)

    steady, shared = Pace(60 * US, 60 * US, 60 * US), Pace(40 * US, 60 * US, 80 * US)
    low, high = estimate(shared).interval
    assert estimate(shared).seconds == estimate(steady).seconds
    assert low < 9 * 30 * US * 0.72 and high > 9 * 30 * US * 80 / 60
    assert "2.0 times as slowly" in estimate(shared).warnings[0]
    assert not (estimate(steady).warnings or estimate(shared, gpu_us=500).warnings)
    assert estimate(shared, replay=True) == estimate(steady, replay=True)


def test_the_models_python_is_scaled_to_the_pace_of_the_launches():
    profile = chain(kernel(1, 30, pace=Pace(60 * US, 60 * US, 60 * US)))
    times = {"python_seconds": {"n0": 5 * US}, "runtime_seconds": 1 * US, "pace_seconds": 30 * US}
    assert micros(in_pytorch(profile, **times)) == 30 + 2 * (5 - 1) + 1


def test_a_saved_training_step_has_its_phases_and_memory():
    profile = ape.Profile.load(Path(__file__).with_name("profile_v1_training.json"))
    estimate = profile.estimate("local")
    assert estimate.phases.keys() == {"forward", "backward", "optimizer"}
    assert estimate.memory["parameters"] == estimate.memory["optimizer"] == 3 * 3 * 4


def test_a_cuda_graph_is_estimated_from_its_saved_captured_branches():
    profile = ape.Profile.load(Path(__file__).with_name("profile_v1_captured.json"))
    assert (micros(profile), micros(profile, replay=True)) == (10 + 50, 2 * 70)


def test_a_training_step_fits_a_gpu_only_with_room_for_gaps():
    def estimate(memory_mib):
        record = chain(kernel(1), activation=50 * MIB, memory_nbytes=memory_mib * MIB).record
        training = TrainingRecord(gradients=(), optimizer_state=(), updates=())
        graph = replace(record.graph, training=training)
        return ape.Profile(replace(record, graph=graph)).estimate("local-gpu")

    assert estimate(108).peak_nbytes == 101 * MIB
    assert (estimate(108).fits, estimate(109).fits) == (False, True)
    assert "but for the gaps" in estimate(108).warnings[-1]


def test_optimiser_state_that_lands_in_a_freed_segment_keeps_it_from_the_next_step():
    # The first update puts w2 (30 MiB) where n0 (100 MiB) was, so the next n0 needs a new segment.
    def fits(memory_mib, optimizer_state):
        record = chain(*[kernel(1)] * 3, memory_nbytes=memory_mib * MIB).record
        large = {"n0": 100 * MIB, "w2": 30 * MIB}
        graph = replace(
            record.graph,
            nodes=(*record.graph.nodes[:2], replace(record.graph.nodes[2], phase="optimizer")),
            values=record.graph.values
            | {k: ValueRecord("uint8", (n,), n) for k, n in large.items()},
            training=TrainingRecord(gradients=(), optimizer_state=optimizer_state, updates=()),
        )
        return ape.Profile(replace(record, graph=graph)).estimate("local-gpu").fits

    assert (fits(200, ("w2",)), fits(210, ("w2",)), fits(150, ())) == (False, True, True)


@pytest.mark.parametrize(
    ("weight_mib", "looped_seconds", "is_doubted"),
    [(20, None, True), (20, 5e-4, False), (1, None, False), (300, None, False)],
)
def test_a_cpus_weights_that_were_cached_only_while_timed_are_doubted(
    weight_mib, looped_seconds, is_doubted
):
    record = chain(*[kernel(1)] * 4, weight=weight_mib * MIB).record
    cost = Cost(seconds=1e-3, samples=9, looped_seconds=looped_seconds)
    costs = record.costs | {"local": dict.fromkeys(record.costs["local"], cost)}
    estimate = ape.Profile(replace(record, costs=costs)).estimate("local")
    assert any("timed only hot" in warning for warning in estimate.warnings) == is_doubted
    assert (estimate.interval[1] > 2 * estimate.seconds) == is_doubted

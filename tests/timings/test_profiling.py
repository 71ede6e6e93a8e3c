import math
import os
import time

import numpy as np
import pytensor.tensor as pt
import pytest
from msgspec.structs import replace

import ape
import apecore
from ape.workers import hardware
from tests.timings import toys
from tests.timings.toys import profile_here


def cached(profile, machine="local"):
    return [node for node in profile.nodes if profile.cost(node, machine).age_seconds is not None]


def signatures(outputs, values):
    graph = ape.from_theano(list(values), outputs, input_values=values, rewrite=False)
    profile = profile_here(graph)
    return [profile.node(name).signature for name in profile.record.graph.outputs]


def test_a_time_agrees_with_the_clock():
    def nap(x):
        time.sleep(0.02)
        return x

    profile = profile_here(toys.graph(y=(nap, "x"), z=(np.exp, "y")))
    assert profile.compute_time("exp_1", "local") < 0.02 <= profile.compute_time("nap_1", "local")
    assert profile.value("exp_1").nbytes == 800


def test_equal_nodes_are_measured_once(monkeypatch):
    calls, measure = [], apecore.measure
    monkeypatch.setattr(apecore, "measure", lambda *a, **k: calls.append(a) or measure(*a, **k))
    profile = profile_here(toys.graph(y=(np.sin, "x"), z=(np.sin, "y"), w=(np.cos, "z")))
    timed = [
        call.args for [call] in calls if getattr(call, "args", None) and len(call.args[0]) == 100
    ]
    assert (len(profile.nodes), len(timed)) == (3, 2)


def test_only_a_result_with_gaps_has_a_time_for_closing_them():
    def vast(x):
        return np.broadcast_to(x.astype(int), (10**9, 100))

    graph = toys.graph(y=(np.flip, "x"), z=(np.transpose, "x"), w=(vast, "x"))
    profile = profile_here(graph)
    flipped, same, broadcast = (
        profile.cost(f"{n}_1", "local") for n in ("flip", "transpose", "vast")
    )
    assert same.gather_seconds == ()
    assert 0 < flipped.gather_seconds[0] < 1 < broadcast.gather_seconds[0]


@pytest.mark.mpi
def test_messages_have_a_cold_cache_penalty_only_where_there_are_several_workers():
    graph = toys.graph(y=(np.sin, "x"))
    assert not ape.profile(graph).record.overheads["local"].chill
    machines = {name: {"address": "localhost"} for name in "ab"}
    overheads = ape.profile(graph, ape.Cluster(machines, {}, [["a", "b"]])).record.overheads
    assert overheads["b"].chill[-1][1] > 0


def test_a_reshape_that_copies_counts_against_memory():
    x = pt.dmatrix("x")
    peaks = []
    for flat in (x.ravel(), x.T.ravel()):
        graph = ape.from_theano([x], flat.max(), {x: (100, 100)}, rewrite=False)
        peaks.append(ape.schedule(profile_here(graph)).execution.peak_nbytes["local"])
    assert peaks == pytest.approx([80_000, 160_000], abs=100)


def test_a_factorisation_that_fails_is_other_work():
    values = {pt.dmatrix(): -np.eye(4), pt.dmatrix(): np.eye(4)}
    failing, sound = signatures([pt.linalg.cholesky(matrix) for matrix in values], values)
    assert failing != sound


def test_other_strides_or_indices_are_other_work(rng):
    x, y, i, j, k = pt.dmatrix("x"), pt.dmatrix("y"), *pt.lvectors("i", "j", "k")
    values = {x: rng.random((9, 9)), y: rng.random((9, 9))}
    plain, other, transposed = signatures([pt.exp(x), pt.exp(y), pt.exp(x.T)], values)
    assert plain == other != transposed
    values = {x: values[x], i: np.arange(9), j: np.arange(9), k: np.zeros(9, int)}
    plain, other, zeros = signatures([x[i], x[j], x[k]], values)
    assert plain == other != zeros


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("build", "message"),
    [(lambda x: pt.log(x - 5), "Log_1.* gave NaN"), (lambda x: x[7], "Subtensor_1.* failed")],
)
def test_seeded_inputs_that_mislead_ask_for_values(build, message):
    x = pt.dvector("x")
    with pytest.raises(ValueError, match=f"on local: node {message}.*`input_values`"):
        profile_here(ape.from_theano([x], [build(x)], {x: (3,)}, rewrite=False))


def test_the_cache_is_not_used_under_other_conditions(monkeypatch):
    graph = toys.graph(y=(np.sin, "x"))
    samples = profile_here(graph).cost("sin_1", "local").samples
    more = profile_here(graph, min_samples=samples + 1)
    assert not cached(more)
    assert more.cost("sin_1", "local").samples > samples
    assert not cached(profile_here(graph, runner="compiled"))
    assert not cached(profile_here(toys.graph(toys.frontend_of("2"), y=(np.sin, "x"))))
    assert cached(profile_here(graph))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "77")
    assert not cached(profile_here(graph))


def test_a_group_is_measured_once_and_a_member_that_differs_is_reported(monkeypatch):
    describe, memory = hardware.describe_cpu, iter([1000, 1001, 2000])

    def varied(versions):
        record = describe(versions)
        return replace(record, hardware=record.hardware | {"memory_nbytes": next(memory)})

    monkeypatch.setattr(hardware, "describe_cpu", varied)
    stages = set()
    cluster = ape.Cluster({name: {} for name in "abc"}, {}, [["a", "b", "c"]])
    graph = toys.graph(y=(np.sin, "x"))
    profile = profile_here(graph, cluster, progress=lambda stage, *_: stages.add(stage))
    assert stages == {"a"}
    assert profile.cost("sin_1", "c") == profile.cost("sin_1", "a")
    [note] = profile.record.notes
    assert note.startswith("c was given the times of a")
    assert "memory_nbytes: 2000, not 1000" in note


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.mpi)])
def test_a_node_that_crashes_or_hangs_costs_only_itself_and_what_needs_it(workers):
    def crash(x):
        os.abort()

    def hang(x):
        time.sleep(600)

    def fragile(x, calls=[]):  # noqa: B006
        calls.append(x)
        return x if len(calls) == 1 else 1 / 0  # fails only when it is timed

    jobs = {"a": (crash, "x"), "b": (np.exp, "a"), "c": (hang, "x"), "d": (fragile, "x")}
    cluster = ape.Cluster({f"m{i}": {"address": "localhost"} for i in range(workers)}, {})
    cluster = ape.Cluster(cluster.machines, {}, [cluster.cpus])
    profile = ape.profile(toys.graph(**jobs, e=(np.sin, "d")), cluster, timeout_seconds=2)
    reasons = {node: profile.cost(node, "m0").reason for node in profile.nodes}
    assert "crash_1, the worker was killed by signal 6" in reasons["crash_1"]
    assert "needs the result of crash_1" in reasons["exp_1"]
    assert "hang_1, the worker gave no answer in 2 s" in reasons["hang_1"]
    assert "ZeroDivisionError" in reasons["fragile_1"]
    assert math.isfinite(profile.compute_time("sin_1", "m0"))


@pytest.mark.parametrize(
    "options",
    [{"cpu": "fast"}, {"min_samples": 0}, {"timeout_seconds": math.nan}, {"cluster": "a.toml"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ape.ApeError, match="must be"):
        ape.profile(toys.graph(y=(np.sin, "x")), **options)


@pytest.mark.skipif(apecore.device_count() > 7, reason="this host has such a GPU")
def test_a_gpu_that_is_not_there_is_named():
    cluster = ape.Cluster({"local": {}, "g": {"type": "gpu", "host": "local", "device": 7}})
    with pytest.raises(ValueError, match=r"machine 'local': .* has no GPU 7"):
        profile_here(toys.graph(y=(np.sin, "x")), cluster)


@pytest.mark.device
def test_a_gpu_result_is_checked_and_a_node_with_no_gpu_form_says_so(monkeypatch):
    def double(x):
        return 2 * x

    double.on_gpu = lambda x: x
    timing = apecore.Timing(samples=(1.0,) * 3, host_seconds=0.5, method="a stand-in")
    monkeypatch.setattr(apecore, "measure", lambda *_, **__: timing)
    cluster = ape.Cluster({"local": {}, "g": {"type": "gpu", "host": "local"}}, {})
    for recalled in ([], ["double_1"]):
        profile = profile_here(toys.graph(y=(double, "x"), z=(np.sin, "y")), cluster)
        assert cached(profile, "g") == recalled
        assert "differs from the CPU's" in profile.cost("double_1", "g").warnings[0]
        assert profile.cost("sin_1", "g") == ape.Cost(reason="it is a toy")


@pytest.mark.gpu
@pytest.mark.parametrize("example", ["dot", "kalman", "matrix_chain"])
def test_every_node_of_an_example_has_a_gpu_time(example):
    profile = ape.profile(ape.load_graph(example))
    for node in profile.nodes:
        cost = profile.cost(node, "local-gpu")
        assert math.isfinite(cost.seconds), (node, cost.reason)
        assert not [warning for warning in cost.warnings if "differs" in warning], node
    for ends in (("local", "local-gpu"), ("local-gpu", "local")):
        assert 0 < profile.transfer_time(8, *ends) < profile.transfer_time(64 << 20, *ends) < 1


@pytest.mark.gpu
def test_a_sticky_cuda_error_costs_one_node():
    def poison(x):
        return x

    def sound(x):
        return x

    def stray_write(x):
        from apecore.native import cuda

        cuda.launch_copy(1 << 12, x.pointer, 512, apecore.current_stream().handle)
        apecore.synchronize()
        return x

    poison.on_gpu, sound.on_gpu = stray_write, lambda x: x
    profile = ape.profile(toys.graph(y=(poison, "x"), z=(sound, "y")))
    assert "can't be used again" in profile.cost("poison_1", "local-gpu").reason
    assert math.isfinite(profile.compute_time("sound_1", "local-gpu"))
    assert math.isfinite(profile.transfer_time(8, "local", "local-gpu"))

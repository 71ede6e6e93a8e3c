"""Each machine's totals, and the gate on them."""

import random

import pytest
from msgspec.structs import replace

import ape
from ape.costs.peak_memory import peak_nbytes
from ape.costs.records import Cost
from ape.graph.record import NodeRecord, ValueRecord
from tests.made_up import profile_of
from tests.report.examples import cost, made_up_profile

MIB = 1 << 20
TEMPLATE = made_up_profile(["n0"]).record
NO_FORM = Cost(reason="it has no GPU form")


def model(layers, width=1, speed=lambda: 1, gpu=None):
    """Layers of a weight and six ops. A value has `width` MiB, and op N takes `width` × N ms."""
    nodes, last, weights = [], "x", [f"w{layer}" for layer in range(layers)]
    for weight in weights:
        for op in "123456":
            name = f"Op{op}_{weight}"
            nodes.append(NodeRecord(name, f"Op{op}", f"{op}@{width}", (last, weight), (name,)))
            last = name
    value = ValueRecord("uint8", (width, MIB), width * MIB)
    values = dict.fromkeys(["x", *weights, *(node.name for node in nodes)], value)
    times = {op: op * width * 1e-3 for op in range(1, 7)}
    on_gpu = {op: cost(time / 10, host_seconds=2e-5) for op, time in times.items()} | (gpu or {})
    costs = {
        "local": {f"{op}@{width}": cost(time * speed()) for op, time in times.items()},
        "local-gpu": {f"{op}@{width}": each for op, each in on_gpu.items()},
    }
    graph = replace(TEMPLATE.graph, nodes=tuple(nodes), values=values, outputs=(last,))
    return ape.Profile(replace(TEMPLATE, graph=graph, costs=costs))


def test_more_layers_fail_on_each_total():
    result = ape.compare(model(2), model(20))
    cpu, gpu = result.totals
    assert (cpu.old_nodes, cpu.new_nodes) == (12, 120)
    assert (cpu.old_peak_nbytes, cpu.new_peak_nbytes) == ((1 + 2 + 2) * MIB, (1 + 20 + 2) * MIB)
    assert [time.new_seconds for time in gpu.times] == pytest.approx([20 * 2.1e-3, 120 * 2e-5])
    apart = "apart from noise, more than 5%"
    assert result.failures("5%") == [
        f"the total cpu time on 'local' rose by 900.0% {apart} (42 ms → 420 ms)",
        f"the total device time on 'local-gpu' rose by 900.0% {apart} (4.2 ms → 42 ms)",
        f"the total launch time on 'local-gpu' rose by 900.0% {apart} (240 µs → 2.4 ms)",
    ]


@pytest.mark.parametrize(
    ("old", "new", "slower", "larger"),
    [
        (model(20), model(20), False, False),
        (model(20), model(2), False, False),
        (model(40), model(41), False, False),
        (model(20), model(22), True, True),
        (model(2), model(2, width=2), True, True),
        (model(2, width=2), model(2), False, False),
        (model(8), model(2, width=3), False, True),
        (model(2, gpu={6: NO_FORM}), model(2), False, False),
        (model(40, gpu={6: NO_FORM}), model(41, gpu={6: NO_FORM}), False, False),
    ],
)
def test_time_and_memory_are_gated_apart(old, new, slower, larger):
    result = ape.compare(old, new)
    assert bool(result.failures("5%")) == slower
    assert bool(result.failures(None, memory_over="5%")) == larger


@pytest.mark.parametrize("limits", [{"over": "5%"}, {"over": None, "memory_over": "5%"}])
def test_a_total_that_is_incomplete_or_missing_fails(limits):
    old = model(2, width=2)
    for width in (1, 2):  # with other shapes, the node has no match
        new = model(2, width, gpu={6: Cost(reason="out of memory")})
        assert "no time on 'local-gpu' for 'Op6_w0'" in ape.compare(old, new).failures(**limits)[0]
    machines, costs = {"local": old.machine("local")}, {"local": old.record.costs["local"]}
    without_gpu = ape.Profile(replace(old.record, machines=machines, costs=costs, links=()))
    assert ape.compare(old, without_gpu).failures(**limits) == [
        "machine 'local-gpu' is missing from the new profile"
    ]
    assert ape.compare(without_gpu, old).failures(**limits) == []


def test_a_noisy_host_neither_hides_new_layers_nor_adds_to_them():
    def cpu_time(layers, seed):
        ratios = random.Random(seed).sample([1, 1.1, 1.2, 1.3, 1.4, 1.5], 6)
        return ape.compare(model(100), model(layers, speed=ratios.pop)).totals[0].times[0]

    for seed in range(20):
        assert cpu_time(101, seed).exceeds(0.05)
        assert [cpu_time(n, seed).regressed(0.05) for n in (100, 101, 110)] == [False, False, True]


def test_added_nodes_count_however_wide_their_spreads():
    wide = {op: cost(1e-4, spread_seconds=1e-3) for op in range(1, 7)}
    device, _ = ape.compare(model(2, gpu=wide), model(3, gpu=wide)).totals[1].times
    assert device.clear_change_seconds == pytest.approx(6e-4)


def test_a_total_that_was_zero_can_regress():
    views = {op: cost(0, host_seconds=2e-5) for op in range(1, 7)}
    assert (
        "device time on 'local-gpu' rose by 4.2 ms"
        in (ape.compare(model(2, gpu=views), model(2)).failures()[0])
    )


def test_more_layers_pass_if_they_are_really_quicker():
    assert ape.compare(model(2), model(4, speed=lambda: 0.4)).totals[0].times[0].verdict == "faster"


def test_contention_is_no_regression_and_hides_no_new_layers():
    def contended(profile):
        cpu = {
            key: replace(c, flags=("contended",))
            for key, c in profile.record.costs["local"].items()
        }
        return ape.Profile(replace(profile.record, costs=profile.record.costs | {"local": cpu}))

    busy = contended(model(2, speed=lambda: 2))
    assert ape.compare(model(2), busy).failures() == []
    assert "competed" in ape.compare(model(2), busy).warnings[-1].message
    assert ape.compare(model(2), contended(model(2, speed=lambda: 3))).failures()
    stalled = contended(model(2, speed=lambda: 300))
    assert "total cpu time" in ape.compare(stalled, model(20)).failures()[0]


def test_a_limit_needs_its_sign():
    with pytest.raises(ape.ApeError, match="ambiguous"):
        ape.compare(model(1), model(1)).failures(5)


@pytest.mark.parametrize("example", ["kalman", "mlp", "matrix_chain"])
def test_peak_memory_is_that_of_a_plan_for_one_cpu(example):
    profile = profile_of(ape.load_graph(example), ape.Cluster({"a": {}}))
    plan = ape.place(profile, dict.fromkeys(profile.nodes, "a"), profile.nodes)
    assert peak_nbytes(profile, "a") == plan.execution.peak_nbytes["a"]


def test_peak_memory_has_a_nodes_workspace():
    profile = model(1, gpu={3: cost(1e-3, workspace_nbytes=7 * MIB)})
    assert [peak_nbytes(profile, machine) for machine in profile.machines] == [4 * MIB, 11 * MIB]

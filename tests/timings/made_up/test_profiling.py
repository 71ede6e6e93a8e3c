import math
import os
import time
from types import SimpleNamespace

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op

import ape
from ape.costs.records import Cost
from ape.errors import InputError
from ape.timings.contention import ContentionGuard
from ape.timings.made_up import choosing, sequence
from ape.timings.made_up.measuring import MadeUpTimes
from ape.timings.made_up.outline import outline_of
from ape.timings.made_up.stages import measure_on_made_up_data
from ape.timings.profiling import measure_profile
from tests.timings import toys


def profile_here(graph, cluster=None, **options):
    session = toys.session(cluster, graph.frontend)
    return ape.Profile(measure_profile(session, graph, **({"data": "made-up"} | options)))


def of(outputs, values):
    return ape.from_theano(list(values), outputs, input_values=values, rewrite=False)


def network(rng, width=512, layers=3):
    x = h = pt.matrix("x")
    for _ in range(layers):
        h = pt.tanh(h @ pytensor.shared(rng.normal(size=(width, width)) / width))
    return of([h.sum(axis=1)], {x: rng.normal(size=(4, width))})


def test_values_and_keys_are_those_of_a_real_evaluation(rng):
    x, rows = pt.matrix("x"), pt.lvector("rows")
    picked = x[rows].T
    values = {x: rng.normal(size=(30, 20)), rows: np.array([3, 3, 7])}
    graph = of([picked @ picked.T, x[x[:, 0] > 0], x.reshape((-1, 4))[::2]], values)
    real, made_up = (profile_here(graph, data=data) for data in ("real", "made-up"))
    assert (real.record.made_up, made_up.record.made_up) == (False, True)
    assert made_up.record.graph.values == real.record.graph.values
    for node in real.nodes:
        keys = [profile.op_key(node) for profile in (real, made_up)]
        assert len({(key.inputs, key.outputs, key.content_digests) for key in keys}) == 1, node
        assert made_up.cost(node, "local").samples and not made_up.cost(node, "local").flags


def test_it_says_that_no_result_was_checked(rng):
    graph = network(rng, width=8)
    assert any("no result was checked" in note for note in profile_here(graph).record.notes)
    assert not profile_here(graph, data="real").record.notes


def test_a_matrix_to_factorise_is_the_real_one(rng):
    x, weight = pt.matrix("x"), pytensor.shared(rng.normal(size=(400, 400)))
    product = weight @ x
    factor = pt.linalg.cholesky(product @ product.T + pt.eye(400))
    profile = profile_here(of([factor], {x: np.eye(400)}))
    assert all(math.isfinite(profile.compute_time(node, "local")) for node in profile.nodes)
    assert not any("assumed" in profile.cost(node, "local").flags for node in profile.nodes)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_an_op_is_given_numbers_from_its_domain():
    def needs_fractions(x):
        assert 0 < x.min() < x.max() < 1
        return x

    def needs_sevens(x):
        assert (x == 7).all()
        return x

    profile = profile_here(toys.graph(y=(np.arccosh, "x"), z=(needs_fractions, "y")))
    assert [profile.op_key(node).nan_outputs for node in profile.nodes] == [(), ()]
    assert all(profile.cost(node, "local").samples for node in profile.nodes)
    with pytest.raises(InputError, match=r"needs_sevens_1.*real"):
        profile_here(toys.graph(y=(needs_sevens, "x")))


def test_a_second_profile_calls_nothing():
    calls = []

    def counted(x):
        calls.append(x)
        return x + 1

    graph = toys.graph(y=(counted, "x"), z=(counted, "y"))
    first = profile_here(graph)
    calls.clear()
    second = profile_here(graph)
    assert not calls
    assert second.compute_time("counted_2", "local") == first.compute_time("counted_1", "local")


def test_a_time_on_made_up_data_is_never_served_for_real_data(rng):
    graph = network(rng, width=8)
    profile_here(graph)
    real = profile_here(graph, data="real")
    assert [real.cost(node, "local").age_seconds for node in real.nodes] == [None] * len(real.nodes)


def test_auto_makes_up_data_only_if_that_spares_most_of_a_large_graph(rng, monkeypatch):
    x = pt.matrix("x")
    sorting = of([pt.sort(x)], {x: rng.normal(size=(1024, 1024))})
    assert choosing.outline_if_chosen(network(rng), "auto") is None
    monkeypatch.setattr(choosing, "_LARGE_NBYTES", 1 << 20)
    assert choosing.outline_if_chosen(network(rng), "auto").withheld_nbytes > 3 * 512 * 512 * 8
    assert choosing.outline_if_chosen(sorting, "auto") is None
    assert choosing.outline_if_chosen(network(rng), "real") is None


def test_an_unknown_choice_of_data_is_refused(rng):
    with pytest.raises(InputError, match="'auto', 'real' or 'made-up', not 'fake'"):
        ape.profile(network(rng, width=8), data="fake")


def test_a_node_that_ends_its_worker_gets_a_reason(tmp_path):
    class Dying(pytensor.graph.Op):
        itypes = otypes = (pt.dvector,)
        __props__ = ()

        def perform(self, node, inputs, outputs):
            outputs[0][0] = inputs[0].copy()
            if (marker := tmp_path / str(os.getpid())).exists():
                os._exit(3)
            marker.touch()

    x = pt.dvector("x")
    profile = ape.profile(of([pt.exp(Dying()(x))], {x: np.ones(5)}), data="made-up")
    dying, exp = (profile.cost(node, "local") for node in profile.nodes)
    assert dying.failed and "while timing Dying_1" in dying.reason
    assert exp.samples


def test_the_plan_runs_on_the_real_data(rng):
    graph = network(rng, width=16)
    result = ape.run(graph, ape.schedule(profile_here(graph)))
    assert result.mismatches == () and result.outputs[0].shape == (4,)


@pytest.mark.gpu
def test_a_gpu_is_timed_hot_and_cold_and_its_host_takes_only_what_it_cannot(rng):
    x = pt.matrix("x")
    graph = ape.from_theano([x], [pt.exp(pt.linalg.pinv(x) + x)], input_values={x: np.eye(64)})
    profile = profile_here(graph, ape.local_cluster(), only=["local-gpu"])
    inverse, rest = profile.nodes
    assert profile.cost(inverse, "local-gpu").reason and profile.cost(inverse, "local").samples
    assert profile.cost(rest, "local").reason == "not measured"
    assert profile.cost(rest, "local-gpu").cold_seconds > 0
    assert ape.schedule(profile).placement == {inverse: "local", rest: "local-gpu"}


class WithOneCachedWeight(Op):
    """It is slow unless its last call had the same weight."""

    itypes, otypes, __props__ = [pt.dvector, pt.dvector], [pt.dvector], ()
    cached = None

    def perform(self, node, inputs, outputs):
        x, weight = inputs
        if weight is not WithOneCachedWeight.cached:
            time.sleep(0.005)
        WithOneCachedWeight.cached, outputs[0][0] = weight, x * weight


def test_a_cpus_node_is_timed_with_its_weight_as_cold_as_in_a_call(rng):
    x = h = pt.dvector("x")
    for _ in range(3):
        h = WithOneCachedWeight()(h, pytensor.shared(rng.normal(size=5000)))
    profile = profile_here(of([h], {x: rng.normal(size=5000)}))
    cost = profile.cost(profile.nodes[0], "local")
    assert cost.seconds >= 0.005 > cost.looped_seconds


@pytest.mark.device
def test_a_gpus_stretch_gives_a_launch_time_for_each_signature(rng):
    outline = outline_of(network(rng, width=8))
    stretch = {node.name: Cost(seconds=1e-5, host_seconds=1e-5) for node in outline.program.nodes}
    [checked] = sequence._read(ContentionGuard(), outline, "numpy", 0, {}, stretch, False)
    assert len(checked.result.host_paces) == 3  # a product, a tanh and a sum
    assert min(checked.result.host_paces.values()) > 0 and not checked.result.cpu_seconds


@pytest.mark.parametrize(
    ("only_replayed", "order"), [(False, "meanwhile nodes read"), (True, "nodes meanwhile read")]
)
def test_other_work_is_never_done_while_launches_are_timed(rng, monkeypatch, only_replayed, order):
    graph, events = network(rng, width=8), []

    def read(*_):
        events.append("read")
        yield None

    def time_nodes(*arguments, real=MadeUpTimes.events):
        yield from real(*arguments)
        events.append("nodes")

    monkeypatch.setattr(sequence, "_read", read)
    monkeypatch.setattr(MadeUpTimes, "events", time_nodes)
    session = toys.session(None, graph.frontend)
    as_a_gpu = SimpleNamespace(gpus=["local"], cpus=[], hosts=[])
    options = {"meanwhile": lambda: events.append("meanwhile"), "only_replayed": only_replayed}
    measure_on_made_up_data(session, graph, outline_of(graph), as_a_gpu, 3, **options)
    assert events == order.split()

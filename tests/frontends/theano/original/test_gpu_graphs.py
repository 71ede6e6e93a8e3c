import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import ape
import apecore
from tests.graphs import assert_all_match, by_pytensor
from tests.random_graphs import random_graph

a, b, c, d = pt.dmatrices("a", "b", "c", "d")
DOT = {c: {"fn": pt.dot, "args": (a, b)}}
VALUES = list(np.random.default_rng(0).normal(size=(2, 3, 3)))


def twin(variable):
    return ape.cpu_to_gpu_var(variable)[0]


def kinds(dag):
    return sorted(str(job["fn"]) for job in dag.values())


def run(inputs, outputs, values):
    with pytensor.config.change_flags(cxx=""):
        return pytensor.function(inputs, outputs, mode=ape.gpu_mode, on_unused_input="ignore")(
            *values
        )


def test_a_variable_has_one_twin_whatever_its_name():
    gpu, host = ape.cpu_to_gpu_var(a)
    assert (gpu.name, host.owner.inputs, host.type) == ("gpu_a", [gpu], a.type)
    assert isinstance(host.owner.op, ape.HostFromGpu)
    assert twin(a) is gpu
    assert len({twin(v) for v in (a, pt.dmatrix("a"), pt.dmatrix(), pt.dmatrix())}) == 4


def test_a_job_for_one_node():
    inputs, op, outputs = ape.gpu_job((a, b), pt.dot, (c,))
    assert (inputs, outputs) == ((twin(a), twin(b)), (twin(c),))
    assert op(*inputs).type == twin(c).type
    with pytest.raises(ValueError, match="nodes of these inputs, not one"):
        ape.gpu_job((a,), pt.mean, (pt.dscalar(),))


def test_messages_become_transfers():
    dag = {a: {"fn": ("recv", "m"), "args": ()}, **DOT, "t": {"fn": ("send", "m"), "args": (c,)}}
    rewritten = ape.gpu_dag(dag)
    assert rewritten[twin(a)] == {"fn": ape.GpuFromHost(), "args": (a,)}
    assert rewritten[c] == {"fn": ape.HostFromGpu(), "args": (twin(c),)}
    assert rewritten[twin(c)]["args"] == (twin(a), twin(b))
    assert kinds(ape.gpu_dag_transfers(dag)) == ["GpuFromHost"]


def test_a_value_that_only_passes_through_never_visits_the_gpu():
    dag = {a: {"fn": ("recv", "m"), "args": ()}, "t": {"fn": ("send", "n"), "args": (a,)}}
    assert ape.gpu_dag(dag) == ape.gpu_dag_transfers(dag) == ape.gpu_dag({}) == {}


def test_the_edge_of_a_product_is_three_transfers():
    assert kinds(ape.gpu_dag_transfers(DOT)) == ["GpuFromHost", "GpuFromHost", "HostFromGpu"]


@pytest.mark.device
def test_separate_calls_join_up_even_around_helpers():
    mean, shifted = pt.dvector("gpu_a"), pt.dmatrix()
    dag = {
        mean: {"fn": lambda x: pt.mean(x * np.arange(9.0).reshape(3, 3), 0), "args": (a,)},
        shifted: {"fn": pt.add, "args": (b, mean)},
    }
    union = ape.gpu_dag(dag) | ape.gpu_dag_transfers(dag)
    inputs, outputs = ape.dag_to_theano_graph(union)
    assert inputs == [a, b]
    expected = VALUES[1] + (VALUES[0] * np.arange(9).reshape(3, 3)).mean(0)
    assert_all_match(run(inputs, outputs, VALUES), [expected])


@pytest.mark.device
def test_a_gpu_graph_takes_and_gives_device_arrays():
    outputs = [pt.dot(a + 1, b).mean(0), a, a.T, a.shape[0] * 2]
    results = run(*ape.cpu_to_gpu_graph([a, b], outputs), map(ape.togpu_data, VALUES))
    assert all(isinstance(result, apecore.DeviceArray) for result in results)
    assert_all_match(map(ape.tocpu_data, results), by_pytensor([a, b], outputs, VALUES))
    with pytest.raises(TypeError, match="togpu_data"):
        run(*ape.cpu_to_gpu_graph([a], [-a]), VALUES[:1])


def test_a_gpu_graph_prints_legibly():
    dag = {a: {"fn": ("recv", "m"), "args": ()}, **DOT, "t": {"fn": ("send", "m"), "args": (c,)}}
    inputs, outputs = ape.internal_gpu_theano_graph(dag)
    assert inputs == [twin(a), twin(b)]
    words = pytensor.dprint(outputs, file="str").split()
    assert [word for word in words if "gpu" in word.lower()] == [
        "GpuDot",
        "'gpu_c'",
        "gpu_a",
        "gpu_b",
    ]


@pytest.mark.device
@pytest.mark.parametrize("seed", range(8))
def test_a_host_merged_with_two_gpus_runs(seed):
    rng = np.random.default_rng(seed)
    inputs, outputs, values = random_graph(rng, moves=5)
    dag, i, o = ape.theano_graph_to_dag(inputs, outputs)
    machines = {"h": {"type": "cpu"}} | {g: {"type": "gpu", "host": "h"} for g in ("g1", "g2")}
    placement = {
        key: "h" if "SVD" in str(dag[key]["fn"]) else str(rng.choice(list(machines))) for key in dag
    }
    parts = ape.split_dag(dag, placement, machines=machines, home="h", outputs=o)
    merged = parts["h"]
    for gpu in ("g1", "g2"):
        merged = ape.merge_cpu_gpu_dags("h", merged, gpu, parts[gpu])
    assert ape.non_comm_dag(merged)[0] == merged
    results = run(*ape.dag_to_theano_graph(merged, inputs=i, outputs=o), values)
    assert_all_match(results, by_pytensor(inputs, outputs, values))


def test_the_host_takes_over_a_gpus_messages_with_others():
    gpu = {
        a: {"fn": ("recv", "far"), "args": ()},
        **DOT,
        "t": {"fn": ("send", "far"), "args": (c,)},
    }
    merged = ape.merge_cpu_gpu_dags("h", {}, "h-gpu", gpu)
    assert ape.non_comm_dag(merged)[1:] == ({c}, {a})
    assert ape.inputs_of(merged) == {b}


def test_faults_name_the_culprit():
    values = pt.dvector("values")
    with pytest.raises(NotImplementedError, match=r"values = .*SVD.*\(a\) has no GPU form"):
        ape.gpu_dag({values: {"fn": lambda m: pt.linalg.svd(m, compute_uv=False), "args": (a,)}})
    with pytest.raises(ValueError, match="'h' sends d to 'g', with no receive"):
        ape.merge_cpu_gpu_dags("h", {"t": {"fn": ("send", "g"), "args": (d,)}}, "g", DOT)

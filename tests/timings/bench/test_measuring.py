import numpy as np
import pytest

import ape
import apecore
from ape.graph.protocols import Work
from ape.report.bench_table import render_bench
from ape.timings.bench import limits, measuring
from ape.timings.bench.kernel_cases import kernel_cases
from apecore.kernels import sweep
from tests.samples import assert_matches


@pytest.mark.device
@pytest.mark.parametrize("name", kernel_cases("float32"))
def test_each_case_computes_what_it_claims(rng, name):
    case, matrices = kernel_cases("float32")[name], rng.standard_normal((2, 24, 40), "f4")
    assert_matches(case.run(*map(apecore.to_device, matrices)), case.reference(*matrices))


@pytest.mark.device
@pytest.mark.parametrize("task", sweep.TASKS)
def test_the_sweeps_kernels_reach_every_element(rng, task):
    a, b = rng.random((2, 1003), "f4")
    arrays = apecore.to_device(a), apecore.to_device(b), apecore.to_device(np.zeros_like(a))
    sweep.launch(task, a.size, 64, 4)(apecore.current_stream(), arrays)
    assert_matches(arrays[-1], a + b if task == "add" else a)


@pytest.mark.device
@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (Work(8), ("launch", 1.001024e-6)),
        (Work(3_000_000), ("memory", 4e-6)),
        (Work(3_000_000, 1e9, "float32"), ("compute", 1e-3)),
    ],
)
def test_the_limit_that_is_met_first_bounds_the_work(monkeypatch, work, expected):
    monkeypatch.setattr(limits, "_measured_copy", lambda _, nbytes: 1e-6 + nbytes / 1e12)
    monkeypatch.setattr(limits, "flops_per_second", lambda *_: 1e12)
    assert limits.least_seconds(work) == (expected[0], pytest.approx(expected[1]))


@pytest.mark.device
def test_no_rate_is_measured_for_a_product_that_is_too_small_to_meet_it(monkeypatch):
    measured = []
    monkeypatch.setattr(limits, "_measured_copy", lambda _, nbytes: 1e-6 + nbytes / 1e12)
    monkeypatch.setattr(limits, "flops_per_second", lambda _, dtype: measured.append(dtype) or 1e11)
    bounds = [limits.least_seconds(Work(3_000_000, 1e6, f"float{n}"))[0] for n in (32, 64)]
    assert (bounds, measured) == (["memory", "compute"], ["float64"])


@pytest.mark.gpu
def test_a_profile_gives_each_nodes_limit():
    profile = ape.profile(ape.load_graph("dot"), fresh=True)
    bounds = [profile.cost(node, "local-gpu").bound for node in ("Add_1", "Dot_1")]
    assert bounds == ["memory", "compute"]


@pytest.mark.gpu
def test_a_wrong_result_stops_the_bench(monkeypatch):
    real = sweep.launch
    monkeypatch.setattr(sweep, "launch", lambda task, size, *shape: real(task, size - 1, *shape))
    with pytest.raises(ape.ApeError, match="add gave a wrong result with 32 threads"):
        measuring.run_bench(0, True, lambda *_: None)


def test_rates_are_plotted_against_their_limit():
    found = measuring.Limits("[red]GPU", 2e12, {"float32": 5e13}, 1e-6, 1e-5)
    rates = [measuring.MeasuredRate("add", 1e-4, 1e12, 0.5, ("noisy",))]
    heading, *_, table, _, warning = render_bench(measuring.Bench(found, rates, rates))
    assert (heading.plain, warning.plain) == ("[red]GPU", "~ add: noisy")
    assert [next(column.cells) for column in table.columns][2:] == ["~1,000", "50%", "█" * 10]

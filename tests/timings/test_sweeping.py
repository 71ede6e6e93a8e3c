import contextlib
import dataclasses
from types import SimpleNamespace

import pytensor.tensor as pt
import pytest

import ape
from ape.errors import RankLostError, WorkerError
from ape.timings import profiling, sweeping
from tests.made_up import US
from tests.made_up_sweeps import transformer


def test_a_real_sweep_shares_measurements_and_its_plans_run(tmp_path, monkeypatch):
    def build(rows, columns=3):
        x, y = pt.dmatrix("x"), pt.dvector("y")
        shapes = {x: (rows, columns), y: (50,)}
        return ape.from_theano([x, y], [x @ x.T, pt.exp(y)], shapes)

    calls = []
    for name in ("measure_links", "measure_overheads"):
        real = getattr(profiling, name)
        monkeypatch.setattr(profiling, name, lambda *a, f=real: calls.append(f.__name__) or f(*a))
    monkeypatch.setenv("APE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(profiling, "time_in_sequence", lambda *_: ())
    sweep = ape.sweep(build, {"rows": [8, 2]}, refine=0, fresh=True, only=iter(["local"]))

    assert calls == ["measure_links", "measure_overheads"]
    assert sweep.grid == {"rows": (2, 8)}
    first, second = (point.profile for point in sweep.points)
    [shared] = [node for node in first.nodes if "y" in first.node(node).inputs]
    cached = [n for n in second.nodes if second.cost(n, "local").age_seconds is not None]
    assert (cached, second.cost(shared, "local").seconds) == (
        [shared],
        first.cost(shared, "local").seconds,
    )
    plan = ape.schedule(sweep.at(rows=5))
    assert plan.execution.settings == {"rows": 5, "columns": 3}
    assert ape.function(build(5), plan)([[1.0] * 3] * 5, [0.0] * 50)[0].tolist() == [[3] * 5] * 5


@pytest.fixture
def made_up(monkeypatch):
    """Sweeps with no workers. `outcome(tokens)` gives each node's microseconds, or raises."""
    graph = ape.load_graph("dot")
    workers = SimpleNamespace(cluster=ape.Cluster({"local": {}}))
    session = SimpleNamespace(cache=SimpleNamespace(), arrays=graph.frontend.arrays)
    monkeypatch.setattr(sweeping, "start_workers", lambda *_, **__: contextlib.nullcontext(workers))
    monkeypatch.setattr(sweeping, "ProfilingSession", lambda *_, **__: session)

    def sweep(outcome, grid, build=lambda tokens=1: graph, profile=transformer, **options):
        def measure(_, built, *__, meanwhile, **___):
            meanwhile()
            seconds = outcome(tokens := built.settings["tokens"]) * US
            return profile(2, tokens, seconds=lambda _: seconds).record

        monkeypatch.setattr(sweeping, "measure_profile", measure)
        return ape.sweep(build, grid, **options)

    return sweep


def failing_at(size, error):
    def outcome(tokens):
        if tokens == size:
            raise error
        return 10

    return outcome


def test_refining_closes_in_on_a_step_within_its_limit_and_says_so(made_up):
    shown, grid = [], {"tokens": [64, 128, 256, 512, 1024, 2048]}
    sweep = made_up(lambda n: 10 if n < 300 else 30, grid, progress=lambda *a: shown.append(a))
    assert [p.settings["tokens"] for p in sweep.points if p.refined] == [384, 320]
    assert "2 points were added" in sweep.notes[0]
    assert "may still bend or step near tokens=288" in sweep.notes[1]
    assert (shown[0], shown[-1]) == (("sweep", "tokens=64", 0, 6), ("sweep", "", 8, 8))


def window_of(tokens):
    """A graph that gains ops from 300 tokens on, as attention gains a mask."""
    x = pt.dvector("x")
    return ape.from_theano([x], [pt.exp(x).sum() if tokens >= 300 else x.sum()], {x: (tokens,)})


def chain_of(tokens):
    x = y = pt.dvector("x")
    for _ in range(tokens // 100):
        y = pt.cumsum(y)
    return ape.from_theano([x], [y], {x: (tokens,)})


def only_even(tokens):
    if tokens % 2:
        raise ValueError("an odd length")
    return window_of(tokens)


@pytest.mark.parametrize(
    ("build", "high", "refine", "added"),
    [
        (window_of, 1024, 1, [299, 300]),
        (window_of, 300, 1, [299]),
        (window_of, 1024, 0, []),
        (chain_of, 1024, 1, []),
        (only_even, 1024, 1, []),
    ],
)
def test_both_sides_of_a_change_in_the_graph_are_measured(
    made_up, monkeypatch, build, high, refine, added
):
    def profile(batch, tokens, **_):
        return transformer(batch, tokens, layers=2 if tokens < 300 else 3)

    monkeypatch.setattr(sweeping, "refinements", lambda *_: [])
    grid = {"batch": [2, 4], "tokens": [64, 128, high]}
    sweep = made_up(lambda _: 10, grid, lambda batch, tokens: build(tokens), profile, refine=refine)
    expected = [{"batch": batch, "tokens": tokens} for tokens in added for batch in (2, 4)]
    assert [point.settings for point in sweep.points if point.refined] == expected
    if added:
        assert sweep.at(batch=2, tokens=250).nodes == profile(2, 250).nodes


def test_a_point_that_fails_costs_only_itself(made_up):
    with pytest.warns(UserWarning, match="1 of the sweep's points .* tokens=32: it hung"):
        sweep = made_up(failing_at(32, WorkerError("it hung")), {"tokens": [16, 32, 64]})
    assert [point.reason for point in sweep.points] == [None, "it hung", None]


@pytest.mark.parametrize(
    ("has_weights", "order"), [(True, "b1 m1 b2 b3 m3 b4 m4"), (False, "b1 b2 m1 b3 b4 m3 m4")]
)
def test_a_graph_with_no_weights_is_built_while_the_last_is_measured(made_up, has_weights, order):
    graph, events = ape.load_graph("dot"), []

    def build(tokens):
        events.append(f"b{tokens}")
        if tokens == 2:
            raise ValueError("an even length")
        return (
            graph if has_weights else dataclasses.replace(graph, dataless=frozenset(graph.inputs))
        )

    with pytest.warns(UserWarning, match="1 of the sweep's points .* tokens=2: .*an even length"):
        made_up(lambda n: events.append(f"m{n}") or 10, {"tokens": [1, 2, 3, 4]}, build, refine=0)
    assert events == order.split()


@pytest.mark.parametrize("error", [KeyboardInterrupt(), RankLostError("rank 1 died")])
def test_what_was_measured_survives_an_early_end(made_up, error):
    with pytest.warns(UserWarning, match="2 of the sweep's points .* stopped before it"):
        sweep = made_up(failing_at(64, error), {"tokens": [16, 32, 64, 128]})
    assert sweep.at(tokens=20).value("ids").shape == (2, 20)
    assert sweep.notes == (f"The sweep stopped early: {str(error) or 'it was interrupted'}.",)


@pytest.mark.parametrize(
    ("grid", "options", "cause"),
    [
        ({}, {}, "needs a setting and its values"),
        ([1, 2], {}, "`grid` must be a mapping"),
        ({"tokens": []}, {}, "tokens has no values"),
        ({"tokens": [2, "2"]}, {}, "has the value 2 twice"),
        ({"tokens": [2, "x"]}, {}, "tokens must be a whole number, not 'x'"),
        ({"token": [2]}, {}, "no setting 'token'; it takes tokens=1"),
        ({"tokens": range(10**9)}, {}, "ape's limit is 1,000"),
        ({"tokens": 2}, {"refine": -1}, "`refine` must be a whole number"),
        ({"tokens": 2}, {"only": ["gpu"]}, "^unknown machine 'gpu'"),
        ({"tokens": 2}, {"build": 3}, "`build` must be a function"),
        ({"tokens": 2}, {"build": lambda tokens: 1 / 0}, "no point .* tokens=2: ZeroDivisionError"),
        ({"tokens": 2}, {"build": lambda tokens: None}, "must be a Graph, not None"),
    ],
)
def test_a_wrong_grid_or_function_is_explained(made_up, grid, options, cause):
    with pytest.raises(ape.ApeError, match=cause):
        made_up(lambda _: 10, grid, **options)

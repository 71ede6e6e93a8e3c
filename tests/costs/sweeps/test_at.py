import math
import random
import statistics
import subprocess
import sys

import pytest
from msgspec.structs import replace

import ape
from ape.costs.records import Cost
from ape.costs.sweeps.points import SweepPoint
from ape.errors import InputError
from ape.report.html.page import page
from tests.made_up import US, profile_of
from tests.made_up_sweeps import sweep_of, transformer

SWEEP = sweep_of()


def with_gpu_costs(profile, change):
    record = profile.record
    costs = {key: change(record.op_keys[key], cost) for key, cost in record.costs["gpu"].items()}
    return ape.Profile(replace(record, costs=record.costs | {"gpu": costs}))


def test_a_measured_point_is_given_as_it_was():
    assert SWEEP.at(batch=4, tokens=128) == transformer(4, 128)
    assert SWEEP.at(batch="4", tokens=128.0, layers=2).cost("tanh_1", "gpu").origin == "measured"


@pytest.mark.parametrize(("batch", "tokens"), [(6, 500), (2, 17), (3, 4096), (1, 77), (63, 4095)])
def test_shapes_sizes_and_work_are_exact(batch, tokens):
    ours, true = SWEEP.at(batch=batch, tokens=tokens), transformer(batch, tokens)
    assert ours.nodes == true.nodes
    assert ours.record.graph.values == true.record.graph.values
    assert ours.record.graph.native == true.record.graph.native
    assert ours.record.native_times.python_seconds == pytest.approx({"slice_1": batch * US})
    assert ours.record.graph.settings == true.record.graph.settings
    assert list(map(ours.op_key, ours.nodes)) == list(map(true.op_key, true.nodes))
    assert ours.estimate("gpu").peak_nbytes == true.estimate("gpu").peak_nbytes
    assert {ours.cost(node, "gpu").origin for node in ours.nodes} == {"interpolated"}
    assert ours.cost("tanh_1", "cpu").reason == "not measured"
    assert not any("approximate" in note for note in ours.record.notes)


@pytest.mark.parametrize("replay", [False, True])
def test_whole_calls_are_near_the_truth_and_within_a_wider_interval(replay):
    rng, errors = random.Random(0), []
    for _ in range(30):
        size = {"batch": round(2 ** rng.uniform(0, 6)), "tokens": round(2 ** rng.uniform(4, 12))}
        ours, true = (p.estimate("gpu", replay) for p in (SWEEP.at(**size), transformer(**size)))
        errors.append(abs(ours.seconds / true.seconds - 1))
        assert ours.interval[0] < true.seconds < ours.interval[1]
        assert ours.interval[1] / ours.seconds > true.interval[1] / true.seconds
    assert statistics.median(errors) < 0.01
    assert max(errors) < 0.06


@pytest.mark.parametrize("batch", [4, 6])
def test_a_products_interval_allows_for_rows_that_are_not_aligned_as_on_the_grid(batch):
    def spread(node, tokens):
        cost = SWEEP.at(batch=batch, tokens=tokens).cost(node, "gpu")
        return cost.spread_seconds / cost.seconds

    assert spread("mix_1", 2037) > 1.5  # which reads rows of that length
    assert max(spread("mix_1", 2040), spread("linear_1", 2037), spread("tanh_1", 2037)) < 0.3


def test_a_step_between_neighbours_widens_the_spread():
    def stepping(tokens):
        return transformer(4, tokens, seconds=lambda work: (10 if tokens < 300 else 30) * US)

    sweep = sweep_of({"tokens": [64, 128, 256, 512, 1024, 2048]}, stepping)
    flat, across = (sweep.at(tokens=n).cost("tanh_1", "gpu") for n in (200, 384))
    assert (flat.seconds, flat.spread_seconds) == pytest.approx((10 * US, 0.8 * US))
    assert 10 * US < across.seconds < 30 * US
    assert across.spread_seconds > 5 * US


def test_every_time_and_size_of_a_cost_is_carried():
    times = [name for name in Cost.__struct_fields__ if name.endswith("seconds")]
    times = [name for name in times if name not in ("spread_seconds", "age_seconds")]
    sizes = [name for name in Cost.__struct_fields__ if name.endswith("nbytes")]

    def fields(batch):
        found = dict.fromkeys(times, batch * US) | dict.fromkeys(sizes, 100 * batch)
        return found | {"gather_seconds": (batch * US,)}

    def build(batch):
        return with_gpu_costs(transformer(batch), lambda _, cost: replace(cost, **fields(batch)))

    cost = sweep_of({"batch": [2, 8]}, build).at(batch=5).cost("tanh_1", "gpu")
    for name, value in fields(5).items():
        assert getattr(cost, name) == pytest.approx(value), name


def test_a_profile_between_points_is_an_ordinary_one(tmp_path):
    profile, true = SWEEP.at(batch=6, tokens=500), transformer(6, 500)
    profile.save(tmp_path / "profile.json")
    assert ape.Profile.load(tmp_path / "profile.json") == profile
    assert profile.record.contexts["gpu"].all_gpu.seconds["launch"] == pytest.approx(
        true.record.contexts["gpu"].all_gpu.seconds["launch"]
    )
    plan, true_plan = ape.schedule(profile), ape.schedule(true)
    assert plan.makespan == pytest.approx(true_plan.makespan, 0.02)
    assert plan.execution.settings["batch"] == 6
    assert "interpolated" in page(profile, plan)
    comparison = ape.compare(profile, true)
    assert not (comparison.appeared or comparison.vanished)


def test_it_loads_no_array_library(tmp_path):
    SWEEP.save(tmp_path / "sweep.json")
    code = """import sys, ape
ape.Sweep.load(sys.argv[1]).at(batch=6, tokens=500).estimate("gpu")
print({"numpy", "torch", "pytensor", "apecore", "mpi4py"} & sys.modules.keys())"""
    command = [sys.executable, "-c", code, tmp_path / "sweep.json"]
    assert subprocess.check_output(command, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            {"batch": 65, "tokens": 16},
            "batch=65 is outside the sweep, which has batch from 1 to 64",
        ),
        ({"batch": 1, "tokens": "8"}, "tokens=8 is outside"),
        ({"batch": 1, "tokens": math.inf}, "tokens=inf is outside"),
        ({"batch": 1, "tokens": math.nan}, "must be a number"),
        ({"batch": True, "tokens": 16}, "must be a number, not True"),
        ({"batch": "1,2", "tokens": 16}, "must be a number, not '1,2'"),
        ({"batch": 2.5, "tokens": 16}, "must be a whole number"),
        (
            {"batch": 2},
            "give a value for tokens too; the sweep has batch from 1 to 64, tokens from",
        ),
        ({"bach": 2}, "no setting 'bach'; it has batch from 1 to 64"),
        ({"batch": 2, "tokens": 16, "layers": 3}, "which has only layers=2"),
        ({"batch": 2, "tokens": 16, "phase": "decode"}, "has phase=prefill, not 'decode'"),
    ],
)
def test_settings_that_the_sweep_does_not_cover_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        SWEEP.at(**settings)


def test_text_settings_are_categories():
    sweep = sweep_of({"phase": ["prefill", "decode"], "batch": [2, 8], "tokens": [128]})
    shapes = [sweep.at(phase=p, batch=3).value("scores_1").shape for p in ("prefill", "decode")]
    assert shapes == [(3, 16, 128, 128), (3, 16, 1, 128)]


@pytest.mark.parametrize("layers", [(1, 4), (2, 8), (40, 42)])
def test_a_setting_that_adds_layers_is_not_interpolated(layers):
    sweep = sweep_of({"layers": layers, "batch": [2, 4]})
    with pytest.raises(
        InputError, match=f"structure differs between layers={layers[0]} .*only one"
    ):
        sweep.at(layers=layers[0] + 1, batch=2)
    assert len(sweep.at(layers=layers[1], batch=3).nodes) == 3 + 5 * layers[1]


def test_copies_that_a_batch_of_one_lacks_are_kept_and_noted():
    profile, true = SWEEP.at(batch=2, tokens=1024), transformer(2, 1024)
    assert any("differ in a few nodes, such as clone_2" in note for note in profile.record.notes)
    assert profile.compute_time("clone_2", "gpu") == pytest.approx(
        true.compute_time("clone_2", "gpu")
    )


def test_a_failed_point_spoils_only_its_own_surroundings():
    sweep = sweep_of(
        {"batch": [2, 4, 8, 16]}, lambda batch: "boom" if batch == 8 else transformer(batch)
    )
    assert sweep.at(batch=3).value("ids").shape == (3, 16)
    for batch in (6, 8, 12):
        with pytest.raises(InputError, match=f"at batch={batch}: batch=8 was not measured: boom"):
            sweep.at(batch=batch)


def test_an_added_point_serves_and_one_that_failed_is_passed_over():
    grid = sweep_of({"batch": [2, 16]})
    slow = with_gpu_costs(transformer(4), lambda _, cost: replace(cost, seconds=1.0))
    added = SweepPoint({"batch": 4}, slow, refined=True), SweepPoint({"batch": 8}, None, "no", True)
    sweep = ape.Sweep(grid.grid, [*grid.points, *added])
    assert sweep.at(batch=4) == slow
    assert 0.1 < sweep.at(batch=8).compute_time("tanh_1", "gpu") < 1


def test_a_node_too_large_at_one_neighbour_has_no_time_but_has_its_size():
    def limited(key, cost):
        too_large = key.outputs[0].nbytes > 1 << 30
        return Cost(reason="too large", flags=("out_of_memory",)) if too_large else cost

    sweep = sweep_of(
        {"tokens": [1024, 8192]}, lambda tokens: with_gpu_costs(transformer(2, tokens), limited)
    )
    estimate = sweep.at(tokens=2000).estimate("gpu")
    assert "it has no time at tokens=8192: too large" in estimate.reason
    assert (estimate.seconds, estimate.fits) == (math.inf, True)


def test_an_estimate_warns_of_shapes_that_were_guessed():
    sweep = sweep_of({"length": [64, 256, 1024]}, lambda length: transformer(1, min(length, 300)))
    exact, guessed = (sweep.at(length=n).estimate("gpu") for n in (100, 400))
    assert exact.peak_nbytes == transformer(1, 100).estimate("gpu").peak_nbytes
    assert ["guessed" in " ".join(each.warnings) for each in (exact, guessed)] == [False, True]


def with_large_workspaces(batch):
    """Each `mix` takes 250 MiB a sequence beside its result, and fails if that is over 8 GiB."""

    def change(key, cost):
        nbytes = (batch * 250 << 20) * (key.op == "mix")
        if nbytes > 8 << 30:
            return Cost(reason="too large", flags=("out_of_memory",))
        return replace(cost, workspace_nbytes=nbytes)

    return with_gpu_costs(transformer(batch), change)


def test_a_workspace_goes_on_growing_towards_a_point_that_ran_out_of_memory():
    sweep = sweep_of({"batch": [4, 16, 64]}, with_large_workspaces)
    assert [with_large_workspaces(n).estimate("gpu").fits for n in (32, 33)] == [True, False]
    assert sweep.largest("batch", "gpu") == 32


def test_running_out_of_memory_says_nothing_of_a_larger_gpu():
    sweep = sweep_of({"batch": [16, 64]}, with_large_workspaces)
    smaller, larger = (
        sweep.with_memory(memory).at(batch=64).estimate("gpu") for memory in ("4GiB", "80GiB")
    )
    assert (smaller.fits, larger.fits) == (False, True)
    assert "may lack the workspace" in larger.warnings[-1]


def test_the_largest_size_is_found_beyond_a_gap_that_has_no_profiles():
    def build(batch):
        return transformer(batch, 4096, layers=2 if batch > 8 else 1)

    assert [build(n).estimate("gpu").fits for n in (14, 15)] == [True, False]
    assert sweep_of({"batch": [2, 12, 16]}, build).largest("batch", "gpu") == 14


def test_a_pytorch_model_gets_the_shapes_that_it_really_has():
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.project = torch.nn.Linear(8, 8)

        def forward(self, x):
            heads = self.project(x).unflatten(2, (2, 4)).transpose(1, 2)
            mixed = (heads @ heads.mT).softmax(-1) @ heads
            return mixed.transpose(0, 1).contiguous().flatten(0, 1)[:, 1:].sum(-1)

    def build(batch, tokens):
        graph = ape.from_torch(Model(), (torch.ones(batch, tokens, 8),))
        return profile_of(graph, ape.Cluster({"cpu": {}}))

    ours = sweep_of({"batch": [1, 4], "tokens": [7]}, build).at(batch=3)
    true = build(3, 7).record.graph
    assert (ours.record.graph.values, ours.nodes) == (true.values, list(true.by_name))

import math
import subprocess
import sys

import pytest
from msgspec.structs import replace

import ape
from ape.costs.context import Context, Penalties
from ape.costs.formats.profile_file import Captured
from ape.costs.links import Point
from ape.costs.projecting.catalogue import CATALOGUE
from ape.costs.records import Cost, MachineRecord
from ape.runtime.compatibility import check_hardware
from tests.made_up import US
from tests.made_up_gpus import H100, H200, UNLISTED, MadeUpGpu
from tests.made_up_sweeps import sweep_of, transformer

LARGE = 1 << 29  # elements, which no cache holds
NOT_IN_THE_CATALOGUE = MadeUpGpu("Another", 700e9, 150e12, "8.6", 72)


@pytest.fixture
def card(tmp_path):
    UNLISTED.card().save(path := tmp_path / "card.json")
    return path


def projected(profile, onto):
    return profile.project("gpu", onto).cost("node", "gpu")


def speed_up(profile, onto):
    return profile.compute_time("node", "gpu") / projected(profile, onto).seconds


def on_the_gpu(profile):
    return ape.place(profile, dict.fromkeys(profile.nodes, "gpu"))


@pytest.mark.parametrize(
    ("profile", "onto", "expected"),
    [
        (H100.elementwise(LARGE), "H200", 4800 / 3350),
        (H100.elementwise(LARGE), "L40S", 864 / 3350),
        (H100.product(1, 16384, 16384), "NVIDIA H200", 4800 / 3350),
        (H100.product(8192, 8192, 8192), "h200", 1),
        (H100.product(8192, 8192, 8192), "A100-SXM4-80GB", 312 / 989),
        (H100.elementwise(8), "H200", 1),  # all latency
        (H100.elementwise(1 << 21), "H200", 1),  # in the cache
        (H100.elementwise(LARGE, seconds=0.01), "H200", 1),  # far from the memory's limit
    ],
)
def test_a_time_moves_with_the_limit_that_binds_it(profile, onto, expected):
    assert speed_up(profile, onto) == pytest.approx(expected, rel=0.03)


def test_a_node_of_several_passes_over_its_data_moves_with_the_bandwidth():
    seconds = 3 * H100.elementwise(LARGE).compute_time("node", "gpu")
    unfused_adam = H100.elementwise(LARGE, seconds=seconds, kernels=tuple("abcdefg"))
    assert speed_up(unfused_adam, "H200") == pytest.approx(4800 / 3350, rel=0.01)
    assert speed_up(unfused_adam, "L40S") == pytest.approx(864 / 3350, rel=0.01)
    one_pass = H100.elementwise(LARGE, seconds=seconds, kernels=("memset", "a"))
    assert speed_up(one_pass, "H200") < 1.05


@pytest.mark.parametrize(("onto", "expected"), [("L40S", 733 / 1979), ("B200", 4500 / 1979)])
def test_a_product_in_8_bits_moves_with_the_data_sheets_8_bit_rate(onto, expected):
    seconds = 2 * 16384**3 / (0.75 * 1979e12)
    profile = H100.one_node(
        "aten._scaled_mm", [(16384, 16384)] * 3, 0, "float8_e4m3fn", counted=False, seconds=seconds
    )
    assert speed_up(profile, onto) == pytest.approx(expected, rel=0.03)


def test_a_gpu_projected_onto_itself_keeps_its_times():
    for seconds in (1 * US, 100 * US, 1):
        profile = H100.product(512, 4096, 4096, seconds=seconds, replayed_seconds=1.1 * seconds)
        cost = projected(profile, "H100")
        assert (cost.seconds, cost.replayed_seconds) == pytest.approx((seconds, 1.1 * seconds))


def test_a_gpu_outside_the_catalogue_keeps_its_times_on_its_own_card(tmp_path):
    replace(UNLISTED.card(), clock_mhz=2700).save(path := tmp_path / "card.json")
    assert speed_up(UNLISTED.elementwise(8), path) == pytest.approx(1, rel=0.01)


def test_a_card_knows_what_limits_alone_do_not(card, tmp_path):
    UNLISTED.card(count=0).save(limits_only := tmp_path / "limits.json")
    profile, truth = H100.product(16, 4096, 4096), UNLISTED.product(16, 4096, 4096)
    seconds = truth.compute_time("node", "gpu")
    assert projected(profile, card).seconds == pytest.approx(seconds, rel=0.04)
    assert projected(profile, limits_only).seconds < 0.85 * seconds
    assert (
        projected(profile, card).projection_error < projected(profile, limits_only).projection_error
    )


def test_a_product_far_from_its_roofline_stays_slow(card):
    usual = H100.product(2048, 50257, 768)
    misaligned = H100.product(2048, 50257, 768, seconds=8 * usual.compute_time("node", "gpu"))
    assert projected(misaligned, card).seconds > 2 * projected(usual, card).seconds


@pytest.mark.parametrize(
    ("source", "truth"), [(H100, H200), (H200, H100), (NOT_IN_THE_CATALOGUE, H200)]
)
def test_a_whole_models_truth_is_inside_its_interval(source, truth, tmp_path):
    truth.card().save(path := tmp_path / "card.json")
    settings = {"batch": 4, "tokens": 2048}
    real = truth.transformer(**settings).estimate("gpu", replay=True).seconds
    for onto in (path, truth.name):
        guess = source.transformer(**settings).project("gpu", onto).estimate("gpu", replay=True)
        assert guess.interval[0] < real < guess.interval[1]
        assert guess.seconds == pytest.approx(real, rel=0.04)


def test_the_interval_of_estimates_and_plans_grows_with_the_gpus_difference():
    measured = H100.product(8192, 8192, 8192, replayed_seconds=1.5e-3)
    profiles = [measured, *(measured.project("gpu", onto) for onto in ("H200", "L4"))]
    estimates = [profile.estimate("gpu") for profile in profiles]
    widths = [each.interval[1] / each.seconds for each in estimates]
    assert widths[0] + 0.05 < widths[1] < widths[2] - 0.2
    plan, seconds = on_the_gpu(profiles[2]), estimates[2].seconds
    assert plan.interval[1] - plan.makespan > 0.4 * seconds
    assert "1 projected" in plan.execution.warnings[0]


def test_the_hosts_times_stay_and_their_interval_allows_for_another_host():
    measured = H100.transformer()  # which launches bound
    before, after = (each.estimate("gpu") for each in (measured, measured.project("gpu", "H200")))
    assert after.seconds == pytest.approx(before.seconds, rel=0.01)
    assert after.interval[0] < before.seconds / 1.4 < before.interval[0]
    assert before.interval[1] < before.seconds * 1.4 < after.interval[1]
    warned = (any("Another host" in text for text in each.warnings) for each in (before, after))
    assert list(warned) == [False, True]


def test_a_sustained_loads_slowdown_is_kept():
    seconds = H100.product(8192, 8192, 8192).compute_time("node", "gpu")
    profile = H100.product(8192, 8192, 8192, cold_seconds=seconds, replayed_seconds=1.1 * seconds)
    cost = projected(profile, "A100")
    assert cost.replayed_seconds / cost.seconds == pytest.approx(1.1)


def test_cold_data_come_from_memory_and_hot_data_from_the_cache():
    profile = H100.elementwise(5 << 20, seconds=6.7 * US, cold_seconds=9.7 * US)  # 20 MiB
    cost = projected(profile, "L40S")
    assert cost.seconds < 6.7 * US
    assert cost.cold_seconds == pytest.approx(2.1 * US + (20 << 20) / (0.9 * 864e9), rel=0.02)


def test_a_node_that_waits_keeps_the_hosts_part():
    cost = projected(H100.elementwise(8, seconds=50 * US, host_seconds=50 * US, waits=True), "L4")
    assert cost.seconds == cost.host_seconds == pytest.approx(50 * US, rel=0.01)


def test_doubtful_work_has_a_wide_interval():
    known = projected(H100.elementwise(LARGE), "L4")
    unknown = projected(H100.elementwise(LARGE, counted=False, seconds=0.1), "L4")
    double = H100.elementwise(LARGE, dtype="float64").project("gpu", "L4")
    assert unknown.projection_error > 1.5 * known.projection_error
    assert double.cost("node", "gpu").projection_error > 2 * known.projection_error
    assert "float64 arithmetic is 64 times as slow" in double.record.notes[-1]


def test_an_older_profiles_operations_follow_from_its_time_at_the_limit():
    record = replace(H100.product(8192, 8192, 8192).record, op_keys={})
    assert speed_up(ape.Profile(record), "A100") == pytest.approx(312 / 989, rel=0.03)


def test_a_product_that_no_data_sheet_rates_still_has_a_time():
    assert speed_up(H100.product(512, 512, 512, dtype="int64", seconds=1), "H200") == pytest.approx(
        1
    )


def test_a_missing_dtype_is_said(card):
    profile = H100.product(64, 64, 64).project("gpu", "T4")
    assert profile.compute_time("node", "gpu") == math.inf
    assert "the T4 has no bfloat16 products" in profile.estimate("gpu").reason
    assert "the T4 has no bfloat16 products" in profile.record.notes[-1]
    eighths = H100.one_node("aten._scaled_mm", [(64, 64)] * 3, dtype="float8_e4m3fn", counted=False)
    assert projected(eighths, "A100").reason == "the A100 has no float8_e4m3fn products"
    assert projected(eighths, "L4").reason is None
    assert projected(H100.product(64, 64, 64, dtype="tfloat32"), "T4").reason is None
    assert "no rate for float64" in projected(H100.product(8, 8, 8, dtype="float64"), card).reason


def test_what_a_card_leaves_out_is_said(tmp_path):
    rates = {"float32": 20e12}
    replace(UNLISTED.card(0), flops_per_second=rates, memory_nbytes=0).save(path := tmp_path / "c")
    profile = H100.product(8192, 8192, 8192, dtype="tfloat32")
    brief, full = (str(profile.project("gpu", onto).record.notes) for onto in (path, "A100"))
    for words in ("taken to run in float32", "may not fit"):
        assert words in brief
        assert words not in full


def test_a_model_that_would_not_fit_is_said():
    profile = H100.transformer(batch=41, tokens=4096).project("gpu", "L4")
    assert (profile.estimate("gpu").fits, profile.estimate("gpu").reason) == (False, None)
    assert profile.record.notes[-1].endswith("it needs 22.4 GiB of 22 GiB.")
    huge = projected(H100.elementwise(8 << 30), "L4")
    assert (huge.flags, huge.reason) == (
        ("out_of_memory",),
        "too large for the L4: it needs 32 GiB of 22 GiB",
    )


def test_a_node_too_large_for_the_source_may_fit_the_target():
    record = H100.transformer().record
    full = {record.graph.nodes[0].signature: Cost(reason="too large", flags=("out_of_memory",))}
    profile = ape.Profile(replace(record, costs=record.costs | {"gpu": record.costs["gpu"] | full}))
    small, large = (profile.project("gpu", onto).estimate("gpu") for onto in ("L4", "H200"))
    assert (small.fits, large.fits, large.seconds) == (False, True, math.inf)


@pytest.mark.parametrize("sheet", CATALOGUE, ids=lambda sheet: sheet.name)
def test_a_projection_is_an_ordinary_profile_that_says_what_it_is(sheet, tmp_path):
    measured = H100.transformer(batch=2)
    profile = measured.project("gpu", sheet.name)
    profile.save(tmp_path / "profile.json")
    assert ape.Profile.load(tmp_path / "profile.json") == profile
    assert {profile.cost(node, "gpu").origin for node in profile.nodes} == {"projected"}
    assert profile.record.costs["cpu"] == measured.record.costs["cpu"]
    assert measured == H100.transformer(batch=2)


def test_a_projected_plan_is_refused_even_on_the_gpu_that_it_is_for(card):
    plan = on_the_gpu(H100.transformer().project("gpu", card))
    found = MachineRecord(type="gpu", host="cpu", hardware=UNLISTED.hardware, versions={})
    with pytest.raises(ape.ApeError, match=r"there gpu is Unlisted \(projected\), and here Unl"):
        check_hardware(plan.execution, None, {"gpu": found})


def test_captured_branches_are_projected_too():
    other = H100.elementwise(LARGE)
    record = replace(H100.transformer().record, captured=Captured.of(other.record))
    guess = ape.Profile(record).project("gpu", "H200").estimate("gpu", replay=True)
    assert guess.seconds == pytest.approx(projected(other, "H200").seconds)


def with_a_twin(profile):
    """And with links of 50 GB/s."""
    record, points = profile.record, (Point(0, 10 * US, 0, 9), Point(10**9, 0.02, 0, 9))
    links = [replace(link, points=points) for link in record.links]
    links += [
        replace(links[0], destination="twin", points=(), same_as=("cpu", "gpu")),
        replace(links[1], source="twin", points=(), same_as=("gpu", "cpu")),
    ]
    context = Context(all_gpu=Penalties(cpu_seconds=0, gpu_steps=1, seconds={"call": {"": US}}))
    return ape.Profile(
        replace(
            record,
            machines=record.machines | {"twin": replace(record.machines["gpu"], same_as="gpu")},
            costs=record.costs | {"twin": record.costs["gpu"]},
            links=tuple(links),
            contexts={"gpu": context},
        )
    )


@pytest.mark.parametrize(("machine", "other"), [("gpu", "twin"), ("twin", "gpu")])
def test_only_the_named_gpu_of_a_group_changes(machine, other, tmp_path):
    measured = with_a_twin(H100.elementwise(LARGE))
    measured.project(machine, "A100").save(tmp_path / "profile.json")
    profile = ape.Profile.load(tmp_path / "profile.json")
    assert profile.transfer_time(1e9, "cpu", machine) == pytest.approx(1 / 26, rel=0.01)
    assert profile.transfer_time(1e9, other, "cpu") == 0.02
    assert profile.cost("node", other) == measured.cost("node", other)
    assert [profile.machine(name).same_as for name in (machine, other)] == [None, None]
    assert profile.record.contexts.keys() == {machine, other}


def test_a_cluster_says_that_its_other_gpus_were_not_projected_and_stays_small():
    cluster = H100.transformer().replicate(8, gpus=2, bandwidth=1e9, latency=US)
    record = cluster.project("gpu", "B200").record
    assert any("Of 16 like GPUs, only gpu was projected" in note for note in record.notes)
    assert sum(bool(link.points) for link in record.links) == 2  # an upload and a download
    assert not any("like GPUs" in n for n in H100.transformer().project("gpu", "T4").record.notes)


@pytest.mark.parametrize("nbytes", [1 << 20, 1 << 22, 1 << 26])
def test_streamed_blocks_of_any_size_are_no_quicker_than_the_bus(nbytes):
    record = H100.transformer().record
    pinned = tuple(Point(n, 8 * US + n / 53e9, 0, 9) for n in (1 << 20, 1 << 26))
    links = (replace(record.links[0], pinned=pinned), *record.links[1:])
    link = ape.Profile(replace(record, links=links)).project("gpu", "T4").links["cpu", "gpu"]
    assert nbytes / link.for_streaming.seconds(nbytes) < 15.75e9  # PCIe 3.0


def test_a_large_cache_does_not_hide_slow_memory_where_only_hot_times_are_known():
    weight_nbytes = 2 * 4096 * 2048  # which either GPU's cache holds
    profile = H100.product(1, 4096, 2048)
    assert projected(profile, "L4").cold_seconds > weight_nbytes / 300e9
    assert projected(profile, "H100").cold_seconds is None


def test_a_projection_of_a_given_time_says_so():
    profile = H100.elementwise(LARGE)
    assert not projected(profile, "H200").warnings
    [warning] = projected(profile.with_cost("node", "gpu", "5 ms"), "H200").warnings
    assert "given" in warning


def test_a_projection_of_a_projection_says_so():
    once = H100.elementwise(LARGE).project("gpu", "L4")
    assert "projected already" not in str(once.record.notes)
    assert "projected already" in str(once.project("gpu", "H200").record.notes)


def test_a_quicker_bus_leaves_the_links_as_measured():
    measured = H100.transformer()
    assert measured.project("gpu", "B200").links == measured.links


def test_a_sweep_stays_projected_between_its_points(tmp_path):
    sweep = sweep_of({"batch": [4, 16], "tokens": [1024]}, H100.transformer)
    sweep.project("gpu", "A100").save(tmp_path / "sweep.json")
    first = ape.Sweep.load(tmp_path / "sweep.json").at(batch=8).estimate("gpu")
    second = sweep.at(batch=8).project("gpu", "A100").estimate("gpu")
    assert first.origins.keys() == second.origins.keys() == {"projected"}
    assert first.interval == pytest.approx(second.interval, rel=0.05)


@pytest.mark.parametrize(
    ("profile", "machine", "onto", "message"),
    [
        (H100.transformer(), "cpu", "H200", "cpu is a CPU"),
        (H100.transformer(), "gpus", "H200", "unknown machine 'gpus'"),
        (H100.transformer(), "gpu", "H300", "nor a GPU in the catalogue, which has T4, A100"),
        (H100.transformer(), "gpu", "none.json", "can't read none.json"),
        (H100.transformer(), "gpu", 3, "must be text or a Path"),
        (transformer(), "gpu", "H200", "A GPU is not in the catalogue"),
        (H100.elementwise(8, seconds=math.inf, reason="no"), "gpu", "L4", "no node has a time"),
    ],
)
def test_refusals(profile, machine, onto, message):
    with pytest.raises(ape.ApeError, match=message):
        profile.project(machine, onto)


def test_a_slice_of_a_gpu_goes_by_its_own_measured_limits():
    part = MadeUpGpu("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 3015e9 / 8, 791e12 / 8)
    assert speed_up(part.elementwise(LARGE), "H100") == pytest.approx(8, rel=0.03)


def test_projecting_loads_no_array_library(card, tmp_path):
    H100.transformer().save(path := tmp_path / "profile.json")
    code = f"""import sys
from ape.cli.main import app
app(["project", "{path}", "A100", "{card}", "--html", "{tmp_path}/a.html"], standalone_mode=False)
assert not sys.modules.keys() & {{"numpy", "torch", "apecore"}}"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)

"""How measured context penalties enter a prediction, worked out by hand."""

import pytest
from msgspec.structs import replace

import ape
from ape.costs.context import Context, Penalties
from ape.costs.overheads import Overheads
from ape.errors import InputError
from tests.made_up import US, profile_of
from tests.scheduling.simulation.test_cold_cache import CHILL
from tests.scheduling.simulation.test_simulator import ONE_GPU, SMALL, chain, costing

CPU, GPU = "cpu", "cpu-gpu"


def penalties(cpu_us=0, gpu_steps=4, **us):
    seconds = {kind: {name: n * US for name, n in own.items()} for kind, own in us.items()}
    return Penalties(cpu_seconds=cpu_us * US, gpu_steps=gpu_steps, seconds=seconds)


def with_context(profile, all_gpu=None, mixed=None, **fields):
    context = Context(all_gpu=all_gpu or penalties(), mixed=mixed, **fields)
    return ape.Profile(replace(profile.record, contexts={GPU: context}))


def plan_of(profile, machines, replay=True):
    return ape.place(profile, dict(zip(profile.nodes, machines, strict=True)), replay=replay)


def added_us(machines, all_gpu=None, mixed=None, overheads=None, replay=True):
    """How much later a chain of sines ends than with no penalties. A CPU node takes 100 µs."""
    graph = chain(SMALL, len(machines))
    probed = with_context(profile_of(graph, ONE_GPU, costing(), overheads), all_gpu, mixed)
    later, sooner = (
        plan_of(profile, machines, replay).makespan
        for profile in (probed, profile_of(graph, ONE_GPU, costing()))
    )
    return pytest.approx((later - sooner) / US, abs=1e-6)


def test_a_call_like_a_probe_pays_what_each_step_paid_there():
    all_gpu = penalties(upload={"x": 30}, call={"": 5})
    mixed = penalties(200, node={"Sin_1": 11, "Sin_3": -3}, upload={"Sin_1": 40}, call={"": 9})
    assert added_us([GPU] * 3, all_gpu, mixed) == 30 + 5
    assert added_us([CPU, GPU, CPU], all_gpu, mixed) == 11 + 40 - 3 + 9
    assert added_us([CPU] * 3, all_gpu, mixed) == 0


@pytest.mark.parametrize(("cpu_nodes", "us"), [(0, 10), (1, 30), (4, 50), (9, 50)])
def test_a_gpu_steps_penalty_grows_with_the_root_of_the_cpus_work(cpu_nodes, us):
    all_gpu, mixed = penalties(call={"": 10}), penalties(400, call={"": 50})
    assert added_us([GPU, *[CPU] * cpu_nodes], all_gpu, mixed) == us


def test_a_cpu_nodes_penalty_grows_with_the_root_of_the_gpus_steps():
    mixed = penalties(100, gpu_steps=16, node={"Sin_1": 20})  # the plan has 4 steps
    assert added_us([CPU, GPU], mixed=mixed) == 10


def test_a_value_that_no_probe_moved_pays_as_others_of_its_size_did():
    assert added_us([CPU, GPU], mixed=penalties(100, upload={"x": 20, "Sin_2": 40})) == 30


def test_an_eager_launch_among_cpu_nodes_pays_as_a_replay_did():
    mixed = penalties(100, replay={"": 25})
    assert added_us([CPU, GPU], mixed=mixed, replay=False) == 25
    assert added_us([GPU, GPU], mixed=mixed, replay=False) == 0


def test_probes_replace_the_machines_curve_only_where_they_reach():
    overheads, machines = Overheads(chill=CHILL), [CPU, CPU, GPU]
    assert added_us(machines, mixed=penalties(200), overheads=overheads) == 0
    assert added_us(machines, overheads=overheads).expected > 60


def test_a_gpu_takes_the_context_of_the_one_that_was_measured_for_it():
    machines = {CPU: {}} | {name: {"type": "gpu", "host": CPU} for name in (GPU, "twin")}
    plain = profile_of(chain(SMALL), ape.Cluster(machines), costing())
    twins = plain.record.machines | {"twin": replace(plain.machine("twin"), same_as=GPU)}
    probed = with_context(
        ape.Profile(replace(plain.record, machines=twins)), penalties(call={"": 7})
    )
    later, sooner = (plan_of(profile, ["twin"] * 3).makespan for profile in (probed, plain))
    assert later - sooner == pytest.approx(7 * US)


def test_a_cpu_node_pays_one_penalty_however_many_gpus_its_host_drives():
    gpus = (GPU, "other")
    cluster = ape.Cluster({CPU: {}} | {name: {"type": "gpu", "host": CPU} for name in gpus})
    plain = profile_of(chain(SMALL), cluster, costing())
    contexts = dict.fromkeys(gpus, Context(all_gpu=penalties(node={"Sin_2": 10})))
    probed = ape.Profile(replace(plain.record, contexts=contexts))
    later, sooner = (plan_of(each, [GPU, CPU, "other"]).makespan for each in (probed, plain))
    assert later - sooner == pytest.approx(10 * US)


def test_contexts_are_saved_and_one_for_an_unknown_value_is_refused(tmp_path):
    plain, path = profile_of(chain(SMALL), ONE_GPU), tmp_path / "profile.json"
    (good := with_context(plain, penalties(upload={"x": -2}), spread=0.1)).save(path)
    assert ape.Profile.load(path) == good
    with_context(plain, penalties(upload={"y": 2})).save(path)
    with pytest.raises(InputError, match=r"'upload' penalties in contexts\['cpu-gpu'\].*'y'"):
        ape.Profile.load(path)

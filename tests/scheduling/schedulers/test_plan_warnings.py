import pytest
from msgspec.structs import replace

import ape
from ape.costs.overheads import Overheads, UploadHabits
from ape.costs.records import Cost
from tests.made_up import US, profile_of, usual_cost, usual_points
from tests.scheduling.simulation.test_penalties import CPU, GPU, plan_of, with_context
from tests.scheduling.simulation.test_simulator import ONE_GPU, SMALL, chain

CONTENDED = ("contended",)


def warnings_on(machine, profile):
    return plan_of(profile, [machine] * 5).execution.warnings


def sines(**options):
    return profile_of(chain(SMALL, 5), ONE_GPU, **options)


def test_clean_measurements_give_no_warning():
    assert warnings_on(GPU, sines()) == warnings_on(GPU, with_context(sines())) == ()


def test_a_gpu_profile_from_the_first_release_says_so():
    older = sines(overheads=Overheads(uploads=UploadHabits(plain=((0, US),))))
    [warning] = warnings_on(GPU, older)
    assert "made by an older ape" in warning and "profiled again" in warning
    assert warnings_on(GPU, with_context(older)) == ()


def test_an_older_profile_is_named_even_if_its_gpu_lost_to_the_cpu():
    older = sines(overheads=Overheads(uploads=UploadHabits()))
    assert "older ape" in warnings_on(CPU, older)[0]


def contended_nodes():
    def cost(task, kind):
        return replace(usual_cost(task, kind), seconds=100 * US, flags=CONTENDED * (kind == "gpu"))

    return sines(cost=cost)


def contended_overheads():
    overheads = {CPU: Overheads(), GPU: Overheads(flags=CONTENDED)}
    return ape.Profile(replace(sines().record, overheads=overheads))


def contended_context():
    return with_context(sines(), flags=CONTENDED)


def contended_link():
    def points(kind):
        flags = CONTENDED * (kind == "togpu")
        return tuple(replace(point, flags=flags) for point in usual_points(kind))

    return sines(points=points)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (contended_nodes, "other work competed for the machine, such as Sin_1, Sin_2, Sin_3."),
        (contended_overheads, "overheads were timed (cpu-gpu)"),
        (contended_context, "overheads were timed (cpu-gpu)"),
        (contended_link, "links were timed (cpu to cpu-gpu)"),
    ],
)
def test_contention_is_named_only_if_the_plan_uses_that_time(make, named):
    [warning] = warnings_on(GPU, make())
    assert named in warning
    assert warnings_on(CPU, make()) == ()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"flags": ("noisy",)}, "noisy, such as Sin_1, Sin_2, Sin_3."),
        ({"flags": ("mismatch",)}, "Sin_1 gave another result on cpu."),
        ({"warnings": ("the op's name differs, and is noisy",)}, None),
    ],
)
def test_flags_decide_and_the_words_of_warnings_do_not(fields, expected):
    found = warnings_on(CPU, sines(cost=lambda *_: Cost(seconds=US, samples=9, **fields)))
    assert found[0].endswith(expected) if expected else not found


def test_a_plan_counts_the_times_in_it_that_were_not_measured():
    profile = sines(cost=lambda _, kind: Cost(seconds=US, samples=9 * (kind == "cpu")))
    assert warnings_on(CPU, profile) == ()
    [warning] = plan_of(profile, [CPU, CPU, CPU, GPU, GPU]).execution.warnings
    assert warning == "Not every node time was measured: of 5, 2 given."


def test_a_plan_warns_if_an_edited_time_on_a_gpu_has_no_effect():
    def warnings_with(us):
        cost = Cost(seconds=us * US, samples=9, replayed_seconds=100 * US)
        return plan_of(
            profile_of(chain(SMALL, 1), ONE_GPU, lambda *_: cost), [GPU]
        ).execution.warnings

    assert warnings_with(60) == ()
    for edited_us in (1, 1000):
        [warning] = warnings_with(edited_us)
        assert "remove `replayed_seconds`" in warning

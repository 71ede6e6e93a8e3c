import pytest

from ape.scheduling.simulation.events import Activity, play


def spans(*queues, deviation=0):
    return play(queues, deviation).spans


def test_activities_take_turns_on_one_resource_and_overlap_on_two():
    queue = [Activity((resource,), 2.0, subject=n) for n, resource in enumerate("aab")]
    assert spans(queue) == {0: (0, 2), 1: (2, 4), 2: (0, 2)}
    assert play([queue]).seconds == 4


def test_an_activity_follows_what_is_queued_on_another_resource_without_holding_it():
    queue = [
        Activity(("host",), 1.0),
        Activity(("stream",), 5.0, after=("host",), subject="kernel"),
        Activity(("host",), 1.0, subject="next"),
        Activity(("host", "stream"), 1.0, subject="wait"),
    ]
    assert spans(queue) == {"kernel": (1, 6), "next": (1, 2), "wait": (6, 7)}


@pytest.mark.parametrize("step", [1, -1])
def test_queues_wait_for_each_others_events_whichever_is_listed_first(step):
    asking = [
        Activity(("a",), 1.0, signals="ping"),
        Activity(("a",), 1.0, awaits="pong", subject=0),
    ]
    answering = [Activity(("b",), 3.0, awaits="ping", signals="pong")]
    assert spans(*[asking, answering][::step]) == {0: (4, 5)}


def test_a_subject_spans_its_activities_and_an_account_adds_them_up():
    own = Activity(("a",), 1.0, subject="node", account="cpu")
    timeline = play([[own, Activity(("a",), 5.0), own]])
    assert (timeline.spans, timeline.busy) == ({"node": (0, 7)}, {"cpu": 2})


def test_a_deviation_scales_each_activity_by_its_own_error():
    queue = [Activity(("a",), 2.0, error=1.0), Activity(("a",), 3.0)]
    assert [play([queue], deviation).seconds for deviation in (-1, 0, 1)] == [4, 5, 7]

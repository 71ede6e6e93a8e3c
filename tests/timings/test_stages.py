import threading
import time
from itertools import permutations

import pytest

from ape.errors import WorkerError
from ape.timings.stages import Stage, run_stages


def test_stages_that_share_nothing_run_at_once():
    meeting = threading.Barrier(3, timeout=30)
    met = []
    run_stages(Stage(host, frozenset(host), lambda _: met.append(meeting.wait())) for host in "abc")
    assert sorted(met) == [0, 1, 2]


def test_stages_that_share_anything_never_overlap():
    spans = {}

    def stage(ends):
        def work(_):
            start = time.monotonic()
            time.sleep(0.01)
            spans[ends] = start, time.monotonic()

        return Stage("".join(ends), frozenset(ends), work)

    run_stages(map(stage, permutations("abcd", 2)))
    assert len(spans) == 12
    for one, other in permutations(spans, 2):
        if set(one) & set(other):
            assert spans[one][1] <= spans[other][0] or spans[other][1] <= spans[one][0]


def test_an_error_says_where_and_does_not_wait_for_the_others():
    release = threading.Event()

    def fail(step):
        step("Dot_1", 0, 1)
        raise WorkerError("it broke")

    stages = [
        Stage("a", frozenset("a"), lambda _: release.wait()),
        Stage("b", frozenset("b"), fail),
    ]
    with pytest.raises(WorkerError, match="while measuring Dot_1 on b: it broke"):
        run_stages(stages)
    release.set()

import msgspec
import pytest

from ape.costs.records import Cost


def loaded(**fields):
    return msgspec.convert(fields, Cost)


@pytest.mark.parametrize(
    ("fields", "origin"),
    [
        ({"seconds": 1, "samples": 9}, "measured"),
        ({"seconds": 1}, "given"),
        ({"seconds": 1, "origin": "projected"}, "projected"),
        ({"reason": "no kernel"}, "measured"),
    ],
)
def test_a_time_without_samples_is_given(fields, origin):
    cost = loaded(**fields)
    assert cost.origin == origin
    assert msgspec.json.decode(msgspec.json.encode(cost), type=Cost) == cost


@pytest.mark.parametrize(
    ("warning", "flags"),
    [
        ("noisy: the median is uncertain by more than 10%", ("noisy",)),
        ("the GPU's result differs from the CPU's: by 3", ("mismatch",)),
        ("another process is using this GPU", ("contended",)),
        ("the GPU was throttled by its power cap", ()),
    ],
)
def test_a_file_with_only_warnings_gets_their_flags(warning, flags):
    assert loaded(seconds=1, samples=9, warnings=[warning, warning]).flags == flags

import pytensor.tensor as pt

from ape.frontends.theano import host_side


def chain(start, length):
    values = [start]
    for _ in range(length):
        values.append(values[-1] + values[-1])
    return values


def test_only_what_comes_from_shapes_and_small_constants_is_host_side():
    x = pt.dmatrix("x")
    on_host = [x.shape[0] * 2, x.shape[::-1].prod(), pt.constant([1, 2]) + x.shape]
    others = [x, x.sum() + x.shape[0], pt.arange(x.shape[0]), pt.constant(list(range(9))) + 1]
    assert list(map(host_side.is_host_side, on_host + others)) == [True] * 3 + [False] * 4


def test_each_variable_is_examined_a_bounded_number_of_times(monkeypatch):
    x, examined, family = pt.dvector("x"), [], host_side.family
    data, sizes = chain(x, 600), chain(x.shape[0], 600)
    monkeypatch.setattr(host_side, "family", lambda op: examined.append(op) or family(op))
    assert not any(map(host_side.is_host_side, data))
    assert all(map(host_side.is_host_side, reversed(sizes)))
    assert len(examined) < 3 * (len(data) + len(sizes))

import pytest

from ape.costs.sweeps.counts import count_at

FORMULAS = {
    "constant": lambda n: 4096,
    "itself": lambda n: n,
    "a multiple": lambda n: 24 * n,
    "a square": lambda n: 8 * n * n,
    "a cube": lambda n: n**3,
    "a causal mask": lambda n: 256 * n * (n + 1) // 2,
    "one less": lambda n: n - 1,
    "after a prefix": lambda n: 32 * (n + 512),
    "patches and a class token": lambda n: (n // 16) ** 2 + 1,
    "a quotient": lambda n: 3072 // n,
}


@pytest.mark.parametrize("settings", [(64, 256), (32, 64, 256), (32, 64, 256, 1024)])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_usual_formula_is_exact(name, settings):
    formula = FORMULAS[name]
    assert count_at(tuple((n, formula(n)) for n in settings), 96) == (formula(96), True)


def test_a_quadratic_needs_three_points_and_is_near_with_two():
    known = tuple((n, n * (n + 7)) for n in (16, 128, 256))
    assert count_at(known, 50) == (2850, True)
    assert count_at(known[:2], 50) == (pytest.approx(2850, 0.1), False)


def test_a_window_is_exact_on_either_side_and_not_across():
    known = tuple((n, min(n, 500)) for n in (64, 256, 1024, 4096))
    assert count_at(known[:3], 100) == (100, True)
    assert count_at(known[1:], 2000) == (500, True)
    assert not count_at(known, 600).exact


def test_a_length_that_would_be_rounded_is_not_exact():
    assert count_at(((64, 32), (128, 64)), 99) == (50, False)

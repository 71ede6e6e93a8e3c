import numpy as np
import pytest
import scipy.linalg

from apecore.linalg import solves
from tests.samples import assert_matches, on_gpu, random_view

pytestmark = pytest.mark.device


def well_conditioned(rng, size):
    matrix = random_view(rng, (size, size), "f8")
    matrix /= size
    matrix += np.eye(size)
    return matrix


@pytest.mark.parametrize("right", [(9,), (9, 1), (9, 20), (1, 1), (9, 0)])
def test_solves_agree_with_scipy_and_keep_their_inputs(rng, right):
    for lower, unit in [(True, True), (True, False), (False, False), (False, True)]:
        a, b = well_conditioned(rng, right[0]), random_view(rng, right, "f8")
        on_a, on_b = on_gpu(a), on_gpu(b)
        assert_matches(solves.solve(on_a, on_b), np.linalg.solve(a, b))
        assert_matches(
            solves.solve_triangular(on_a, on_b, lower=lower, unit_diagonal=unit),
            scipy.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit),
        )
        assert_matches(on_a, a)
        assert_matches(on_b, b)


@pytest.mark.parametrize("size", [1, 7, 300])
def test_factors_and_permutations_agree_with_scipy(rng, size):
    matrix = rng.normal(size=(size, size))
    factors, pivots = solves.lu_factor(on_gpu(matrix))
    for actual, expected in zip((factors, pivots), scipy.linalg.lu_factor(matrix), strict=True):
        assert_matches(actual, expected)
    rows = scipy.linalg.lu(matrix, p_indices=True)[0].astype("i8")
    assert_matches(solves.permutation(pivots, inverse=False), rows)
    assert_matches(solves.permutation(pivots, inverse=True), np.argsort(rows))


def test_a_singular_matrix_gives_nan():
    matrix, right = on_gpu(np.array([[1.0, 2], [0, 0]])), on_gpu(np.ones(2))
    triangular = solves.solve_triangular(matrix, right, lower=False)
    for result in (solves.solve(matrix, right), solves.lu_factor(matrix)[0], triangular):
        assert np.isnan(result.copy_to_host()).all()

import numpy as np
import pytest
import scipy.linalg

from apecore.linalg import factors, solves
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
    both, pivots = factors.lu_factor(on_gpu(matrix))
    for actual, expected in zip((both, pivots), scipy.linalg.lu_factor(matrix), strict=True):
        assert_matches(actual, expected)
    rows = scipy.linalg.lu(matrix, p_indices=True)[0].astype("i8")
    assert_matches(factors.permutation(pivots, inverse=False), rows)
    assert_matches(factors.permutation(pivots, inverse=True), np.argsort(rows))


def test_a_singular_matrix_gives_nan():
    matrix, right = on_gpu(np.array([[1.0, 2], [0, 0]])), on_gpu(np.ones(2))
    triangular = solves.solve_triangular(matrix, right, lower=False)
    for result in (solves.solve(matrix, right), factors.lu_factor(matrix)[0], triangular):
        assert np.isnan(result.copy_to_host()).all()


@pytest.mark.parametrize(("batch", "size"), [((), 6), ((2, 3), 6), ((2,), 260)])
def test_stacks_agree_with_numpy(rng, batch, size):
    root = rng.normal(size=(*batch, size, size))
    matrix, right = root @ root.mT + size * np.eye(size), rng.normal(size=(*batch, size, 2))
    lower, expected = np.linalg.cholesky(matrix), np.linalg.solve(matrix, right)
    assert_matches(solves.solve(on_gpu(matrix), on_gpu(right)), expected)
    assert_matches(solves.inverse(on_gpu(matrix)), np.linalg.inv(matrix))
    assert_matches(factors.cholesky(on_gpu(np.tril(matrix)), lower=True), lower)
    assert_matches(factors.cholesky(on_gpu(np.triu(matrix)), lower=False), lower.mT)
    assert_matches(solves.solve_cholesky(on_gpu(lower), on_gpu(right), lower=True), expected)


def test_only_the_matrix_that_fails_gives_nan():
    stack = on_gpu(np.array([np.eye(2), [[1, 2], [2, 4]], [[1, 0], [0, -1]]]))
    failed = np.isnan(factors.cholesky(stack, lower=True).copy_to_host()).all((1, 2))
    assert failed.tolist() == [False, True, True]
    failed = np.isnan(solves.solve(stack, on_gpu(np.ones((3, 2)))).copy_to_host()).all(1)
    assert failed.tolist() == [False, True, False]
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        solves.inverse(stack).copy_to_host()

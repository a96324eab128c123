"""The spectrum of a wide matrix from AA', against known singular values and vectors."""

import numpy as np
import pytest

import convexreg as cr
from convexreg.design import Spectrum


@pytest.mark.parametrize("columns", [80, 200])
@pytest.mark.parametrize("tail", [[], [1e-4], np.geomspace(1e-2, 1e-11, 20), [1e-3, 1e-6, 0, 0]])
def test_small_values_keep_the_accuracy_of_an_svd(columns, tail):
    rng = np.random.default_rng(0)
    values = np.append(np.geomspace(1, 2e-2, 80 - len(tail)), tail)
    left, right = (np.linalg.qr(rng.normal(size=(size, 80)))[0] for size in (80, columns))
    matrix, y = left * values @ right.T, rng.normal(size=80)
    found, rank = Spectrum.of_wide(matrix, matrix @ matrix.T, y, 80), np.count_nonzero(values)

    np.testing.assert_allclose(found.values, values[:rank], rtol=1e-10, atol=1e-15)
    np.testing.assert_allclose(found.vectors @ found.vectors.T, np.eye(rank), atol=1e-10)
    np.testing.assert_allclose(found.left @ found.left.T, np.eye(rank), atol=1e-13)
    np.testing.assert_allclose(found.left.T * found.values @ found.vectors, matrix, atol=1e-14)
    assert found.least_loss == pytest.approx(np.square(y @ left[:, rank:]).sum() / 2, abs=1e-8)
    np.testing.assert_allclose(found.times(3.0).combine(y[:rank]), y[:rank] @ found.vectors)


@pytest.mark.parametrize("standardize", [True, False])
def test_leave_one_out_on_a_square_x_is_that_of_the_hat_matrix(standardize):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 60)).cumsum(axis=1) * rng.uniform(0.5, 2, 60) + 3
    y, lams = X[:, 5] + rng.normal(size=60), [30.0, 0.1, 1e-4]
    tuned = cr.Tuned(cr.Ridge(standardize=standardize), "loo", grid=lams).fit(X, y)
    Z = (X - X.mean(axis=0)) / (X.std(axis=0) if standardize else 1)
    for lam, score in zip(lams, tuned.scores_["score"], strict=True):
        rest = np.eye(60) - 1 / 60 - Z @ np.linalg.solve(Z.T @ Z + 2 * lam * np.eye(60), Z.T)
        assert score == pytest.approx(np.mean((rest @ y / rest.diagonal()) ** 2), rel=1e-5)

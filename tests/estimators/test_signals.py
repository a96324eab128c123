"""The matrices of differences, and the tuning of a signal."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import convexreg as cr

N = 200
EYE, TRUTH = sparse.eye_array(N, format="csc"), np.abs(np.arange(N) % 80 - 40) / 10
Y = TRUTH + np.random.default_rng(0).normal(scale=0.5, size=N)


@given(st.integers(1, 9), st.integers(1, 5))
def test_even_differences_are_numpys(n, order):
    assert np.array_equal(cr.differences(n, order).toarray(), np.diff(np.eye(n), order, axis=0))


@given(st.integers(1, 4), st.integers(0, 99))
def test_uneven_differences_measure_the_change_of_a_derivative(order, seed):
    at = np.cumsum(np.random.default_rng(seed).uniform(0.1, 1, 12))
    D, bend = cr.differences(at, order), at[5]
    assert np.abs(D @ np.vander(at, order)).max() < 1e-7
    # A piece whose derivative of order − 1 jumps by (order − 1)!.
    piece = (at > bend) * (at - bend) ** (order - 1)
    assert (D @ piece).sum() == pytest.approx([1, 1, 2, 6][order - 1])


def test_a_grid_and_a_graph_take_the_differences_of_their_neighbours(rng):
    cube = rng.normal(size=(3, 5, 4))
    for order in 1, 2:
        expected = np.concatenate([np.diff(cube, order, axis).ravel() for axis in range(3)])
        assert_close(cr.grid_differences(cube.shape, order) @ cube.ravel(), expected)
    D = cr.graph_differences([(0, 2), (3, 1), (1, 1)], 5, weights=[1, 2, 3])
    assert list(D @ np.array([1, 10, 100, 1000, 7])) == [99, -1980, 0]
    assert cr.graph_differences([], 3).shape == (0, 3)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: cr.differences([0, 1, 1, 2], 2), "increase strictly"),
        (lambda: cr.differences([0, np.nan]), "finite numbers"),
        (lambda: cr.differences(5, 0), "order"),
        (lambda: cr.differences(2.5), "positions"),
        (lambda: cr.grid_differences(4), "each axis"),
        (lambda: cr.graph_differences([(0, 3)], 3), "from 0 to 2"),
        (lambda: cr.graph_differences([(0, 0.5)], 3), "pairs of integers"),
        (lambda: cr.graph_differences([(0, 1)], 3, [-1]), "weights"),
    ],
)
def test_bad_input_names_its_cause(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()


@pytest.mark.parametrize("criterion", ["cv", "gcv", "bic"])
def test_tuning_removes_most_of_the_noise(criterion):
    fit = cr.Tuned(cr.GeneralizedLasso(D=cr.differences(N, 2)), criterion).fit(EYE, Y)
    assert np.std(fit.predict(EYE) - TRUTH) < 0.2


@pytest.mark.parametrize("X", [EYE, EYE.toarray()])
def test_a_fold_predicts_from_the_trend_of_the_other_points(X):
    test, D = np.arange(4, N - 1, 5), cr.differences(N, 3)
    train, b = np.delete(np.arange(N), test), cp.Variable(N)
    tuned = cr.Tuned(cr.GeneralizedLasso(D=D), cv=[(train, test)], grid=[40.0]).fit(X, Y)
    objective = cp.sum_squares((Y - b)[train]) / 2 + 40 * len(train) / N * cp.norm1(D @ b)
    cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    assert tuned.best_score_ == pytest.approx(np.mean((Y - b.value)[test] ** 2), rel=1e-4)


def test_a_held_out_step_is_the_mean_of_its_neighbours_and_the_ends_are_kept():
    y, model = Y[:12], cr.FusedLasso(l1_ratio=0)
    score = cr.Tuned(model, "loo", grid=[1e-6]).fit(np.eye(12), y).best_score_
    assert score == pytest.approx(np.mean((np.diff(y, 2) / 2) ** 2), rel=1e-4)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        cr.GeneralizedLasso(D=cr.differences(360, 3)),
        cr.GeneralizedLasso(D=cr.grid_differences((18, 20), 2)),
        cr.GeneralizedLasso(D=cr.differences(360, 2), constraints=lambda b: [b <= 0.5, b >= -0.5]),
        cr.GeneralizedLasso(D=cr.differences(360, 2), terms={"a": cr.Term(cp.sum_squares, lam=1)}),
    ],
)
def test_the_degrees_of_freedom_are_the_divergence_of_the_fit(model, intercept, rng):
    X, y = sparse.eye_array(360, format="csc"), np.sin(np.arange(360) / 20) + rng.normal(size=360)
    model.set_params(lam=2.0, fit_intercept=intercept)
    df, base = (
        cr.Tuned(model, "gcv", grid=[2.0]).fit(X, y).scores_["df"][0],
        model.fit(X, y).predict(X),
    )
    # The fit is locally linear, so its derivative is known once further moves add no rank.
    moves, images = np.linalg.qr(rng.normal(size=(360, 100)))[0].T, []
    for move in moves:
        images.append((model.fit(X, y + 1e-6 * move).predict(X) - base) / 1e-6)
        if len(images) % 10 == 0 and np.linalg.matrix_rank(images, 1e-4) <= len(images) - 5:
            break
    moves, images = moves[: len(images)], np.array(images)
    basis = np.linalg.svd(images, full_matrices=False)[2]
    derivative = np.linalg.lstsq(moves @ basis.T, images @ basis.T)[0]
    assert df == pytest.approx(np.trace(derivative), abs=0.01)

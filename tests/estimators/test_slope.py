"""SLOPE against sortedl1, closed forms, and the same model declared by hand."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data, minimum, standardized
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import isotonic_regression
from sortedl1 import Slope

import convexreg as cr
from convexreg.atoms import SortedNorm

X, y = make_data(40, 8)
Z, CENTRED = standardized(X, y)
W = np.array([4, 3, 3, 2.5, 1, 1, 0.5, 0])


def by_hand(b):
    return cp.dotsort(cp.abs(b), W)


@pytest.mark.parametrize("shape", [(100, 20), (60, 60), (30, 500)])
@pytest.mark.parametrize("q", [0.1, 0.4])
def test_a_path_agrees_with_sortedl1(shape, q):
    X, y = make_data(*shape, rho=0.2)
    path = cr.SLOPE(q=q, solver="descent").path(X, y, n_points=12, min_ratio=0.03)
    assert not path.coefs[0].any()
    assert path.coefs[1].any()
    for point in (1, 6, 11):
        peer = Slope(
            alpha=path.lams[point] / len(y),
            q=q,
            tol=1e-12,
            fit_intercept=False,
            solver="fista",
            max_iter=10_000,
        )
        assert_close(path.standardized_coefs[point], peer.fit(*standardized(X, y)).coef_, 1e-6)


def test_on_orthonormal_columns_it_is_an_isotonic_regression_with_a_freedom_for_each_cluster():
    columns = np.linalg.qr(Z)[0]
    z = np.array([-5, 9, 8.5, 0.2, -8.4, 3, 0.1, 4.9])
    order = np.argsort(-np.abs(z))
    expected = np.empty(8)
    expected[order] = isotonic_regression(np.abs(z[order]) - W, increasing=False).x.clip(0)
    model = cr.SLOPE(sequence=W, standardize=False, fit_intercept=False)
    found = model.solve(model.problem(model.prepare(columns, columns @ z)), "lam", np.r_[1.0, 0.0])
    assert_close(found.solution.beta[0], np.sign(z) * expected, 1e-13)
    assert found.degrees_of_freedom().tolist() == [len(set(expected) - {0}), 8]


def test_a_flat_sequence_is_the_lasso():
    fit = cr.SLOPE(sequence=[2] * 8, lam=5).fit(X, y)
    assert_close(fit.coef_, cr.Lasso(lam=10).fit(X, y).coef_)


def test_equal_columns_get_equal_slopes():
    fit = cr.SLOPE(lam=3).fit(np.column_stack([X, -X[:, 0]]), y)
    assert fit.standardized_coef_[0] == -fit.standardized_coef_[-1] > 0


@pytest.mark.parametrize("sequence", [None, W, lambda m: np.arange(m, 0, -1)])
@pytest.mark.parametrize("solver", ["descent", "newton", "clarabel"])
def test_free_excluded_and_constant_columns_take_no_rank(sequence, solver, rng):
    free, other = rng.normal(size=(2, 40, 1)) + y[:, None] / 9
    basis = np.linalg.qr(np.column_stack([np.ones(40), free]))[0]
    model = cr.SLOPE(sequence=sequence, lam=2, standardize=False, solver=solver)
    expected = model.fit(X - basis @ (basis.T @ X), y - basis @ (basis.T @ y)).coef_
    constant = np.ones((40, int(sequence is not W)))
    model.set_params(penalty_weights=[0, np.inf] + [1] * (8 + constant.shape[1]))
    fit = model.fit(np.hstack([free, other, X, constant]), y)
    assert_close(fit.coef_[1:10], [0, *expected])


@pytest.mark.parametrize("shape", [(60, 40), (30, 200)])
def test_newton_finds_the_same_clusters_with_exact_ties(shape):
    X, y = make_data(*shape)
    fits = [cr.SLOPE(lam=4, solver=solver).fit(X, y) for solver in ("descent", "newton")]
    assert_close(fits[1].coef_, fits[0].coef_)
    first, second = (np.unique(np.abs(f.standardized_coef_), return_inverse=True)[1] for f in fits)
    assert first.tolist() == second.tolist()
    assert first.max() < np.count_nonzero(first)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("shape", [(120, 15), (60, 300)])
def test_likelihoods_agree_with_sortedl1_in_both_forms(loss, shape):
    Z, signal = standardized(*make_data(*shape, rho=0.2))
    y = (signal > 0) * 1.0 if loss == "logistic" else np.round(np.exp(signal / signal.std()))
    path = cr.SLOPE(loss=loss).path(Z, y, n_points=4, min_ratio=0.1)
    assert path.solver == "irls"
    assert path.coefs.any(axis=1).tolist() == [False, True, True, True]
    peer = Slope(loss=loss, alpha=path.lams[-1] / len(y), tol=1e-10, max_iter=3000).fit(Z, y)
    assert_close(path.coefs[-1], peer.coef_, 1e-5)
    assert cr.SLOPE(loss=loss, t=path.ts[-1]).fit(Z, y).lam_ == pytest.approx(path.lams[-1])


def test_a_conic_solvers_working_set_grows_until_the_ranks_allow_no_other_column():
    X, y = make_data(40, 700, rho=0)
    fits = [cr.SLOPE(q=0.01, lam=1, solver=solver).fit(X, y) for solver in ("descent", "clarabel")]
    assert_close(fits[1].coef_, fits[0].coef_)


@pytest.mark.parametrize("seed", range(8))
def test_nothing_else_enters_where_the_free_columns_fit_any_y(seed):
    X, y = make_data(4, 18, seed)
    weights = np.r_[np.zeros(5), np.resize([0.01, 1, 3], 13)]
    path = cr.SLOPE(penalty_weights=weights, solver="descent").path(X, y, n_points=5)
    assert not path.coefs[:, 5:].any()
    assert_close(path.predict(X)[:, -1], y)


def test_sparse_wide_data_with_weights_gives_the_dense_fit(rng):
    wide = sparse.random_array((50, 700), density=0.1, rng=rng, format="csc")
    response, weights = wide[:, :5].sum(axis=1) + rng.normal(size=50) / 9, rng.uniform(0.5, 2, 700)
    weights[:3] = 0, 0, np.inf
    model = cr.SLOPE(penalty_weights=weights, t=2.0, solver="descent")
    assert_close(model.fit(wide, response).coef_, model.fit(wide.toarray(), response).coef_)
    assert model.t_ == pytest.approx(2.0)


LOSSES = {
    "squared": lambda r: cp.sum_squares(r) / 2,
    "absolute": cp.norm1,
    cr.losses.Huber(1.0): lambda r: cp.sum(cp.huber(r, 1.0)) / 2,
}


@pytest.mark.parametrize("loss", LOSSES, ids=str)
@pytest.mark.parametrize("as_term", [False, True])
def test_it_is_native_with_other_losses_terms_and_constraints(loss, as_term):
    parts = {"loss": loss, "constraints": lambda b: [b >= -0.5], "standardize": False}

    def model(**level):
        if as_term:
            return cr.Ridge(lam=0.5, terms={"top": cr.Term(by_hand, **level)}, **parts)
        return cr.SLOPE(sequence=W, terms={"l2": cr.Term(cp.sum_squares, 0.5)}, **parts, **level)

    b = cp.Variable(8)
    objective = LOSSES[loss](y - X @ b - cp.Variable()) + cp.sum_squares(b) / 2 + 2 * by_hand(b)
    fit = model(lam=2).fit(X, y)
    assert (fit.certificate_.solver, fit.certificate_.basis) == ("newton", "closed form")
    assert fit.certificate_.primal == pytest.approx(minimum(objective, [b >= -0.5]), rel=1e-8)
    assert fit.declare(X, y).dual.solve("CLARABEL") == pytest.approx(fit.certificate_.primal)
    back = model(t=by_hand(fit.coef_).value).fit(X, y)
    assert_close(back.coef_, fit.coef_, 1e-8)
    lam = back.terms_.lam["top"] if as_term else back.lam_
    assert_close(model(lam=lam).fit(X, y).coef_, fit.coef_, 1e-8)
    assert lam == pytest.approx(2) or loss == "absolute"  # whose vertex has a range of multipliers


@pytest.mark.parametrize(
    ("penalty", "solver"),
    [
        (by_hand, "descent"),
        (lambda b: 3 * cp.dotsort(cp.abs(2 * b[1:]), [1, 3, 2]), "descent"),
        (lambda b: cp.sum_largest(cp.abs(b), 2.5), "descent"),
        (lambda b: cp.sum_largest(cp.abs(cp.diff(b) - 1), 3) + by_hand(b), "newton"),
        (lambda b: cp.sum(cp.sum_largest(cp.abs(b.reshape((4, 2), "C")), 2, axis=0)), "interior"),
    ],
)
def test_sorted_absolute_values_are_recognized(penalty, solver):
    proof, b = cr.Regression(penalty=penalty, lam=6).fit(X, y).certificate_, cp.Variable(8)
    assert (proof.solver, proof.basis) == (solver, "closed form")
    expected = minimum(cp.sum_squares(CENTRED - Z @ b) / 2 + 6 * penalty(b))
    assert proof.primal == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("level", [{"lam": 4}, {"t": 9}])
def test_the_dual_has_the_same_value_and_is_printed(level):
    model = cr.SLOPE(**level)
    declared = model.declare(X, y)
    assert declared.dual.is_dpp()
    assert declared.dual.solve("CLARABEL") == pytest.approx(model.fit(X, y).certificate_.primal)
    assert "w'sort|β|" in str(declared)
    assert "cumsum(sort|Z'θ|) ≤ λcumsum(w)" in str(declared)


@pytest.mark.parametrize("method", [{"cv": 4}, {"criterion": "bic"}])
def test_tuning_keeps_the_true_columns(method):
    fit = cr.Tuned(cr.SLOPE(), **method).fit(X, y)
    assert np.sign(fit.coef_[:4]).tolist() == [1, -1, 1, 1]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"q": 0}, "q must be"),
        ({"q": 1.5}, "q must be"),
        ({"sequence": W[::-1]}, "never rise"),
        ({"sequence": 0 * W}, "start above 0"),
        ({"sequence": W - 1}, "non-negative"),
        ({"sequence": W * np.nan}, "finite"),
        ({"sequence": W[:3]}, "8 entries; got 3"),
        ({"sequence": lambda m: W[1:]}, "8 entries; got 7"),
    ],
)
def test_a_bad_sequence_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        cr.SLOPE(lam=1, **parameters).fit(X, y)


entries = st.lists(st.integers(-4, 4), min_size=5, max_size=5).map(lambda v: np.array(v, float))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(entries, entries.filter(np.any), entries, entries)
def test_the_optimal_set_is_where_the_slopes_stay_a_subgradient(z, sequence, other, offset):
    atom = SortedNorm(np.eye(5), offset, -np.sort(-np.abs(sequence)))
    slopes = atom.into_domain(z)
    assert atom.gauge(slopes) <= 1 + 1e-12
    rows = atom.optimal_set(z - slopes, slopes)
    for v in (z - slopes, other, other * (np.abs(z - slopes) > 1e-9), z - slopes + (other > 2)):
        excess = rows.argument(v + offset)
        inside = np.where(rows.lower < 0, np.abs(excess), excess).max() < 1e-9
        assert inside == (atom.value(v) - slopes @ v < 1e-9)

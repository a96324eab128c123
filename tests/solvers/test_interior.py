"""The interior-point solver, against problems written afresh in CVXPY and closed forms."""

import json

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data, minimum
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import convexreg as cr
from convexreg.solvers.systems import Borders, system_for
from convexreg.solvers.systems.iterative import Iterative

LOSSES = {
    "squared": ("squared", lambda r: cp.square(r) / 2),
    "absolute": ("absolute", cp.abs),
    "quantile": (cr.losses.Quantile(0.8), lambda r: cp.maximum(0.8 * r, -0.2 * r)),
    "huber": (cr.losses.Huber(0.7), lambda r: cp.huber(r, 0.7) / 2),
}
RULES = {
    "none": None,
    "box": lambda b: [b >= -0.2, b <= 0.7],
    "rising": lambda b: [cp.diff(b) >= 0],
    "redundant": lambda b: [b >= 0, 2 * b >= 0, cp.sum(b) == 0.1, 3 * cp.sum(b) == 0.3],
}
MATRICES = {
    "steps": lambda p, rng: cr.differences(p),
    "uneven cubic": lambda p, rng: cr.differences(np.cumsum(rng.uniform(0.5, 2, p)), 4),
    "repeated": lambda p, rng: sparse.vstack([cr.differences(p, 2)] * 2),
    "graph": lambda p, rng: cr.graph_differences(rng.integers(0, p, (2 * p, 2)), p),
    "curved grid": lambda p, rng: cr.grid_differences((p // 6, 6), 2),
}


def one_of(options):
    return st.sampled_from(list(options))


def eye(n):
    return sparse.eye_array(n, format="csc")


def walk(n, seed=0):
    rng = np.random.default_rng(seed)
    return np.cumsum(0.1 * rng.normal(size=n)) + 0.2 * rng.normal(size=n)


@settings(max_examples=60)
@given(
    *map(one_of, (LOSSES, RULES, MATRICES, ["identity", "tall", "wide"], [12, 120])),
    *[st.booleans()] * 4,
    st.integers(0, 99),
)
def test_any_mix_reaches_the_independent_optimum(
    loss, rules, matrix, shape, p, budget, intercept, weighted, further, seed
):
    rng, n = np.random.default_rng(seed), {"identity": p, "tall": p + 20, "wide": p // 3}[shape]
    X = np.eye(p) if shape == "identity" else rng.normal(size=(n, p))
    y, D = X @ walk(p, seed) + rng.standard_t(3, n), MATRICES[matrix](p, rng)
    weights, level = rng.uniform(0.2, 2, n) ** weighted, 10 ** rng.uniform(-0.5, 1)
    fit = cr.GeneralizedLasso(
        D=D,
        loss=LOSSES[loss][0],
        constraints=RULES[rules],
        terms={"size": cr.Term(cp.norm1, lam=0.3)} if further else None,
        fit_intercept=intercept,
        solver="interior",
        **{"t" if budget else "lam": level},
    ).fit(X, y, weights)

    b, b0 = cp.Variable(p), cp.Variable()
    objective = weights @ LOSSES[loss][1](y - X @ b - intercept * b0) + 0.3 * further * cp.norm1(b)
    objective += (not budget) * level * cp.norm1(D @ b)
    limits = [cp.norm1(D @ b) <= level] * budget + (RULES[rules](b) if RULES[rules] else [])
    least = minimum(objective, limits)
    b.value, b0.value = fit.coef_, fit.intercept_
    assert objective.value == pytest.approx(least, rel=1e-6, abs=1e-6)
    assert max([0, *(np.max(limit.violation()) for limit in limits)]) < 1e-9
    assert fit.certificate_.basis == "closed form"


@pytest.mark.parametrize("full", [0, 3, 130])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("matrix", MATRICES)
def test_every_system_solves_its_equations(matrix, intercept, full, rng):
    thin = sparse.vstack([MATRICES[matrix](120, rng), eye(120)[::3]], format="csr")
    if intercept:
        thin = sparse.hstack([thin, rng.integers(0, 2, (thin.shape[0], 1))], format="csr")
    A = np.vstack([thin.toarray(), rng.normal(size=(full, thin.shape[1]))])
    weights = rng.uniform(0, 5, len(A)) * (rng.random(len(A)) < 0.9)
    diagonal, forces = rng.uniform(0.1, 1, (2, A.shape[1]))
    targets = rng.normal(size=len(A))
    system = system_for(thin, A[thin.shape[0] :], Borders(intercept))
    assert_solves(system, A, weights, diagonal, forces, targets)


def assert_solves(system, A, weights, diagonal, forces, targets):
    system.factor(weights, diagonal)
    x, u = system.solve(forces, targets)
    hessian = np.diag(diagonal) + A.T * weights @ A
    assert_close(x, np.linalg.solve(hessian, forces + (weights * targets) @ A))
    assert_close(u, weights * (A @ x - targets))


@pytest.mark.parametrize("patience", [2, 500])
@pytest.mark.parametrize(("n", "by_columns"), [(20, False), (400, True)])
@pytest.mark.parametrize(
    ("others", "full"), [(eye(120).tocsr()[::3], 0), (cr.differences(120)[:50], 2)]
)
def test_iterating_solves_the_equations_or_hands_them_over(
    others, full, n, by_columns, patience, rng
):
    data = sparse.random_array((n, 120), density=0.1, format="csr", rng=rng)
    thin, full = sparse.vstack([data, others], format="csr"), rng.normal(size=(full, 120))
    A = np.vstack([thin.toarray(), full])
    systems = system_for(others, full), system_for(thin, full)
    system = Iterative(data, others, *systems, patience, 1e-13)
    weights = rng.uniform(0, 5, len(A)) * (rng.random(len(A)) < 0.9)
    assert_solves(system, A, weights, *rng.uniform(0.1, 1, (2, 120)), rng.normal(size=len(A)))
    assert (system.by_columns, bool(system.patience)) == (by_columns, patience > 2)


@pytest.mark.parametrize(("n", "order"), [(20_000, 2), (2000, 3), (600, 4)])
def test_a_path_of_trends_starts_at_the_least_squares_polynomial(n, order):
    y, at = walk(n), np.arange(n)
    model = cr.GeneralizedLasso(D=cr.differences(n, order), fit_intercept=False)
    path, polynomial = (
        model.path(eye(n), y, n_points=5),
        np.polynomial.Legendre.fit(at, y, order - 1),
    )
    sums = y - polynomial(at)
    for _ in range(order):
        sums = np.cumsum(sums)[:-1]
    assert path.lams[0] == pytest.approx(np.abs(sums).max(), rel=1e-6)
    assert_close(path.coefs[0], polynomial(at), 1e-8)
    assert np.std(path.coefs[-1] - y) < 0.2


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("loss", ["squared", cr.losses.Huber(0.2)])
@pytest.mark.parametrize(("order", "lam"), [(2, 30), (3, 700), (4, 9000)])
def test_a_trend_follows_the_level_of_y(order, lam, loss, intercept):
    y, D = walk(400), cr.differences(400, order)
    model = cr.GeneralizedLasso(D=D, lam=lam, loss=loss, fit_intercept=intercept)
    low, high = (model.fit(eye(400), y + level).predict(eye(400)) - level for level in (0, 1e7))
    assert model.certificate_.solver == "interior"
    assert_close(high, low, 1e-6)


@pytest.mark.parametrize("order", [2, 3, 4])
def test_a_path_at_very_uneven_positions_is_the_same_with_an_intercept(order, rng):
    y, D = walk(3000), cr.differences(np.sort(rng.uniform(0, 3000, 3000)), order)
    path = cr.GeneralizedLasso(D=D, solver="interior").path(eye(3000), y, n_points=4)
    plain = cr.GeneralizedLasso(D=D, lam=path.lams[0], fit_intercept=False, tol=1e-5)
    assert_close(path.coefs[0] + path.intercepts[0], plain.fit(eye(3000), y).coef_, 1e-6)


def test_an_outlier_moves_a_median_trend_no_more_than_a_mild_one():
    y, model = walk(500), cr.GeneralizedLasso(D=cr.differences(500, 2), lam=20, loss="absolute")
    mild, wild = (
        model.fit(eye(500), y + size * (np.arange(500) == 77)).predict(eye(500))
        for size in (50, 1e12)
    )
    assert_close(wild, mild)


def test_a_fit_beyond_float64_says_so():
    model = cr.GeneralizedLasso(D=cr.differences(5000, 4), lam=1e13)
    with pytest.raises(cr.SolverError, match="rounding of the coefficients"):
        model.fit(eye(5000), walk(5000))


def test_an_image_has_exact_plateaus_and_their_count_as_its_freedom(rng):
    y = (np.add.outer(np.arange(24), np.arange(30)) > 25) + rng.normal(scale=0.3, size=(24, 30))
    model = cr.GeneralizedLasso(D=cr.grid_differences(y.shape), lam=0.5, fit_intercept=False)
    fit, b = model.fit(eye(y.size), y.ravel()), cp.Variable(y.shape)
    jumps = cp.sum(cp.abs(cp.diff(b, axis=0))) + cp.sum(cp.abs(cp.diff(b, axis=1)))
    assert fit.certificate_.primal == pytest.approx(minimum(cp.sum_squares(y - b) / 2 + jumps / 2))
    scores = cr.Tuned(model, "gcv", grid=[0.5]).fit(eye(y.size), y.ravel()).scores_
    assert scores["df"][0] == len(np.unique(fit.coef_)) < 100


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shape", [(2100, 510), (60, 900)])
def test_a_sparse_x_stays_sparse_and_fits_as_a_dense_one(shape, loss, rng, monkeypatch):
    X = sparse.random_array(shape, density=0.03, rng=rng, format="csc")
    y, weights = 4 + 9 * X[:, :30].sum(axis=1) + rng.normal(size=shape[0]), rng.random(shape[0])
    model = cr.FusedLasso(lam=0.5, loss=LOSSES[loss][0], solver="interior")
    expected = model.fit(X.toarray(), y, weights).predict(X)
    if shape[0] > shape[1]:  # the proof for a wide X takes its singular values
        monkeypatch.delattr(cr.design.Design, "matrix")
    assert_close(model.fit(X, y, weights).predict(X), expected, 1e-7)


def test_a_quantile_lasso_is_a_vertex():
    X, y = make_data(150, 40)
    fit = cr.Lasso(lam=8, loss=cr.losses.Quantile(0.3), solver="interior").fit(X, y)
    interpolated = np.count_nonzero(np.abs(y - fit.predict(X)) < 1e-11)
    assert interpolated == 1 + np.count_nonzero(fit.coef_) < 30


@pytest.mark.parametrize("solver", ["auto", "interior"])
def test_engels_curves_are_quantregs(public_data, solver):
    table = pd.read_csv(public_data / "engel.csv")
    for curve in json.loads((public_data / "r_results.json").read_text())["engel"]["unpenalized"]:
        model = cr.OLS(loss=cr.losses.Quantile(curve["quantile"]), solver=solver)
        fit = model.fit(table[["income"]], table["foodexp"])
        expected = curve["coef"]["(Intercept)"], curve["coef"]["income"]
        assert (fit.intercept_, *fit.coef_) == pytest.approx(expected, rel=1e-9)

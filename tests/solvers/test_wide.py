"""Working sets on atoms, wide norms and sifting, each against a route that takes every column."""

from contextlib import nullcontext
from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import convexreg as cr
from convexreg.errors import NoOptimumError
from convexreg.model.existence import require_optimum
from convexreg.solvers import sifting, systems
from convexreg.solvers.interior import Interior
from convexreg.solvers.newton import Newton, working_set
from convexreg.solvers.pivoting import Pivoting
from convexreg.solvers.systems import general

N, P = 25, 600
GROUPS = np.arange(P) // 4


def wide(p=P, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N, p)) * rng.uniform(0.5, 2, p)
    return X, 3 + X[:, [0, 1, 300]] @ [1.0, -1.0, 2.0] + rng.normal(size=N)


def zero_sum(b):
    return [cp.sum(b) == 0]


SPARSE_MODELS = {
    "groups, zero sum": cr.GroupLasso(groups=GROUPS, lam=4, constraints=zero_sum),
    "sparse groups, Huber": cr.GroupLasso(
        groups=GROUPS, l1_ratio=0.5, t=2, loss=cr.losses.Huber(1.0)
    ),
    "SLOPE, signs": cr.SLOPE(
        lam=3, sequence=np.repeat([3.0, 2.0, 1.0], [2, 8, P - 10]), constraints=lambda b: [b >= 0]
    ),
    "ball": cr.Lasso(lam=5, constraints=lambda b: [cp.norm2(b) <= 0.5]),
    "floors": cr.GroupLasso(groups=GROUPS, lam=4, constraints=lambda b: [b[500:503] >= 0.1]),
    "spread thin": cr.Lasso(
        lam=5, constraints=lambda b: [cp.sum(b) == 1, b <= 1 / 150], solver="newton"
    ),
    "spread thin, interior": cr.Lasso(
        lam=5, constraints=lambda b: [cp.sum(b) == 1, b <= 1 / 150], solver="interior"
    ),
    "free columns": cr.Lasso(
        lam=2, loss="absolute", penalty_weights=1.0 * (np.arange(P) > 2), solver="interior"
    ),
    "fused": cr.FusedLasso(lam=30, l1_ratio=0.8, solver="interior"),
    "steps": cr.GeneralizedLasso(D=cr.differences(P), lam=40, loss="absolute", solver="interior"),
    "steps, budget": cr.GeneralizedLasso(D=-3 * cr.differences(P), t=0.5, solver="newton"),
    "rising steps": cr.FusedLasso(
        lam=10, constraints=lambda b: [cp.diff(b[:400]) >= 0, b[400:] >= 0], solver="interior"
    ),
    "fused groups": cr.GroupLasso(groups=GROUPS, lam=6, terms={"tv": cr.Term(cp.tv, lam=6.0)}),
    "elastic budget": cr.ElasticNet(t=1, loss="absolute", solver="newton"),
}


def assert_agrees_with_clarabel(model, X, y, solvers=None):
    optimum = model.declare(X, y).problem.solve(cp.CLARABEL)
    for solver in solvers or [model.solver]:
        found = model.set_params(solver=solver).fit(X, y).certificate_
        assert found.solver in ("newton", "interior")
        assert found.kkt < 1e-7
        assert found.primal == pytest.approx(optimum, rel=1e-6, abs=1e-6)


def working_set_sizes(monkeypatch):
    sizes, solve = [], working_set._on_working_set

    def counted(method, parts, working, *rest):
        sizes.append(len(working.leaders))
        return solve(method, parts, working, *rest)

    monkeypatch.setattr(working_set, "_on_working_set", counted)
    return sizes


@pytest.mark.parametrize("name", SPARSE_MODELS)
def test_a_working_set_gives_the_optimum_on_all_columns(name, monkeypatch):
    monkeypatch.setattr("convexreg.solvers.interior.SMALL_ENTRIES", 0)
    sizes = working_set_sizes(monkeypatch)
    assert_agrees_with_clarabel(SPARSE_MODELS[name], *wide())
    assert 0 < min(sizes) < P / 3


@pytest.mark.parametrize(("lam", "whole"), [(1.0, True), (10.0, False)])
def test_a_small_x_goes_whole_if_many_columns_pull(lam, whole, monkeypatch):
    sizes = working_set_sizes(monkeypatch)
    assert_agrees_with_clarabel(cr.Lasso(lam=lam, loss="absolute", solver="interior"), *wide())
    assert (not sizes) == whole


def largest(b):
    return cp.sum_largest(cp.abs(b), 3)


@pytest.mark.parametrize(
    ("penalty", "solver"),
    [
        *product([cp.norm2, cp.norm_inf, largest], ["newton"]),
        *product([cp.norm_inf, largest, lambda b: largest(b) + cp.max(b[:50])], ["interior"]),
    ],
)
@pytest.mark.parametrize("level", [{"lam": 60.0}, {"t": 0.004}])
def test_one_norm_over_all_columns(penalty, solver, level):
    assert_agrees_with_clarabel(cr.Regression(penalty=penalty, solver=solver, **level), *wide())


@pytest.mark.parametrize("seed", range(3))
def test_a_maximum_ends_on_a_vertex_of_a_wide_linear_programme(seed, monkeypatch):
    monkeypatch.delattr(Newton, "polish")
    model = cr.Regression(
        penalty=cp.norm_inf, lam=12.0, loss="absolute", solver="interior", standardize=False
    )
    assert_agrees_with_clarabel(model, *wide(seed=seed))
    assert np.count_nonzero(np.abs(model.coef_) < (1 - 1e-12) * model.t_) < N


def test_a_maximum_over_a_signal_with_faint_points_needs_no_polish(rng, monkeypatch):
    monkeypatch.delattr(Newton, "polish")
    y, weights = rng.standard_t(2, size=990), np.where(np.arange(990) % 2, 1.0, 1e-7)
    model = cr.Regression(penalty=cp.norm_inf, lam=100.0, fit_intercept=False, standardize=False)
    coef = model.fit(sparse.eye_array(990, format="csr"), y, weights).coef_
    np.testing.assert_allclose(coef, np.clip(y, -model.t_, model.t_), atol=1e-9)
    assert weights @ np.abs(y - coef) == pytest.approx(100.0)


def test_a_path_on_working_sets_has_the_single_fits():
    X, y = wide()
    model = cr.GroupLasso(groups=GROUPS, constraints=zero_sum)
    path = model.path(X, y, lams=[20.0, 5.0, 0.5, 0.0])
    for lam, coef in zip(path.lams, path.coefs, strict=True):
        np.testing.assert_allclose(coef, model.set_params(lam=lam).fit(X, y).coef_, atol=1e-7)


def test_the_least_penalty_of_an_interpolant():
    X, y = wide()
    fit = cr.GroupLasso(groups=GROUPS, s=1.0, standardize=False).fit(X, y)
    b, level = cp.Variable((P // 4, 4)), cp.Variable()
    least = cp.Problem(
        cp.Minimize(2 * cp.sum(cp.norm(b, axis=1))), [X @ cp.vec(b, order="C") + level == y]
    )
    assert fit.t_ == pytest.approx(least.solve(cp.CLARABEL), rel=1e-6)


@pytest.mark.parametrize("level", [{"lam": 10.0}, {"lam": 0.0}, {"t": 0}, {"t": 1.5}, {"t": 1e3}])
@pytest.mark.parametrize("tied", [False, True])
def test_sifting_agrees_with_pivoting(level, tied):
    X, y = wide(450)
    if tied:  # correlated columns, and a y that three of them fit exactly
        X = X + 20 * X[:, :1]
        y = X[:, 1:4].sum(axis=1)
    weights = np.append(0.0, np.linspace(0.5, 2, 449))
    sifted, whole = (
        cr.Dantzig(penalty_weights=weights, solver=solver, **level).fit(X, y)
        for solver in ("sifting", "pivoting")
    )
    np.testing.assert_allclose(sifted.coef_, whole.coef_, atol=1e-8)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_dantzig_without_its_gram_matrix(form):
    X, y = wide(3200)
    X *= np.random.default_rng(1).random(X.shape) < 0.3
    fit = cr.Dantzig(lam=15.0, standardize=False).fit(form(X), y)
    Z, centred, free = X - X.mean(axis=0), y - y.mean(), [(None, None)] * N
    # The variables are β⁺, β⁻ and the residual.
    correlations = sparse.hstack([sparse.csr_array((6400, 6400)), np.vstack([Z.T, -Z.T])])
    least = linprog(
        np.append(np.ones(6400), np.zeros(N)),
        *(correlations, np.full(6400, 15.0), np.hstack([Z, -Z, np.eye(N)]), centred),
        bounds=[(0, None)] * 6400 + free,
    )
    assert fit.certificate_.solver == "sifting"
    assert fit.t_ == pytest.approx(least.fun, rel=1e-7)


def test_the_certificate_of_dantzig_sees_the_columns_that_were_left_out(monkeypatch):
    def stretch_on_few_columns(walk, lam, budget):
        columns = np.sort(np.argsort(-np.abs(walk.correlations))[:50])
        walk.vertex = sifting._Simplex(walk, columns).down_to(0.5, budget)
        walk.pulls = walk.design.correlate(walk.design.fitted(walk.vertex.duals))

    monkeypatch.setattr(sifting._Walk, "_stretch", stretch_on_few_columns)
    with pytest.raises(cr.SolverError, match="could not be certified"):
        cr.Dantzig(lam=0.5, solver="sifting").fit(*wide(3200))


@pytest.mark.parametrize(
    ("n", "p", "density", "separated"),
    [(60, 2000, 1, True), (9000, 8, 1, True), (9000, 8, 1, False), (3000, 2000, 0.01, True)],
)
def test_separation_in_large_data(n, p, density, separated):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < density)
    y = X.sum(axis=1) > 0
    if not separated:  # by one row, which the first sample of rows leaves out
        X[1], y[1] = 0.5, False
    if density < 1:
        X[:, 7] = np.abs(X[:, 7]) * y
    model = cr.OLS(loss="logistic")
    problem = model.posed(model.prepare(X if density == 1 else sparse.csc_array(X), y))
    with pytest.raises(NoOptimumError) if separated else nullcontext():
        assert require_optimum(problem) is None


def test_the_spectrum_of_a_few_columns_among_many_excluded_ones():
    design = cr.Lasso().prepare(*wide(50_000)).without(np.arange(50_000) % 10_000 != 0)
    found, unit = design.spectrum, design.matrix()[:, ::10_000] / N**0.5
    np.testing.assert_allclose(found.values, np.linalg.svd(unit, compute_uv=False))
    np.testing.assert_allclose(found.solution[::10_000], np.linalg.lstsq(unit, design.response)[0])


def test_one_vast_norm_is_a_ridge():
    X, y = wide(2500)
    fit = cr.Regression(penalty=cp.norm2, lam=100.0, standardize=False).fit(X, y)
    ridge = cr.Ridge(t=fit.t_**2, standardize=False).fit(X, y)
    assert fit.certificate_.solver == "newton_cg"
    np.testing.assert_allclose(fit.coef_, ridge.coef_, atol=1e-9)


@pytest.mark.parametrize("penalty", [cr.Ridge(lam=3.0), cr.Lasso(lam=0.0), cr.Lasso(t=5.0)])
def test_a_wide_sparse_design_under_a_loss_with_kinks(penalty):
    rng = np.random.default_rng(0)
    X = sparse.random_array((150, 900), density=0.04, format="csc", rng=rng)
    model = penalty.set_params(loss="absolute")
    assert_agrees_with_clarabel(model, X, rng.normal(size=150), ["interior", "newton"])


def test_reweighting_keeps_its_head_start_when_the_pivots_fail(monkeypatch):
    model = cr.MCP(lam=6.0, constraints=lambda b: [cp.abs(b) <= 1.5])
    expected, solves, path = model.fit(*wide(320)).coef_, [], Interior.path

    def fail(*_):
        raise cr.SolverError("its basis is too nearly singular")

    monkeypatch.setattr(Pivoting, "path", fail)
    monkeypatch.setattr(Interior, "path", lambda *given: solves.append(1) or path(*given))
    np.testing.assert_allclose(model.fit(*wide(320)).coef_, expected, atol=1e-7)
    assert 1 <= len(solves) <= 2


def test_a_tight_budget_on_wide_data_needs_no_unpenalized_fit(monkeypatch):
    levels, path = [], Interior.path

    def recorded(self, problem, budgets):
        levels.extend(budgets)
        return path(self, problem, budgets)

    monkeypatch.setattr(Interior, "path", recorded)
    cr.Lasso(loss="absolute", t=1.0, solver="interior").fit(*wide())
    assert levels == [1.0, 2.0]


@pytest.mark.parametrize("share", [1.0, 1.5])
def test_a_slack_budget_on_wide_data_gives_the_least_penalty(share):
    least = cr.Lasso(lam=0).fit(*wide())
    fit = cr.Lasso(loss="absolute", t=share * least.t_, solver="interior").fit(*wide())
    np.testing.assert_allclose(fit.coef_, least.coef_, atol=1e-7)


@pytest.mark.parametrize("solver", ["interior", "newton"])
def test_a_dense_fit_to_a_wide_sparse_design_needs_no_factor(solver, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = (
        sparse.random_array((150, 900), density=0.04, format="csc", rng=rng),
        rng.normal(size=150),
    )
    model = cr.Ridge(lam=300.0, loss="absolute", solver=solver)
    factored = model.fit(X, y).coef_
    monkeypatch.setattr(general, "MAX_WIDE_ORDER", 100)
    monkeypatch.setattr(systems, "_patience", lambda *_: 500)
    np.testing.assert_allclose(model.fit(X, y).coef_, factored, atol=1e-9)
    monkeypatch.setattr(systems, "_patience", lambda *_: 0)
    with pytest.raises(ValueError, match=r"order 1\d\d; the limit is 100"):
        model.fit(X, y)


def test_a_budget_on_a_large_sparse_design_needs_no_tableau():
    rng = np.random.default_rng(0)
    X = sparse.random_array((2100, 5000), density=0.004, format="csc", rng=rng)
    y = rng.normal(size=2100)
    fit, pivoted = (cr.Lasso(t=1.0, solver=solver).fit(X, y) for solver in ("auto", "homotopy"))
    assert fit.certificate_.solver == "descent"
    np.testing.assert_allclose(fit.coef_, pivoted.coef_, atol=1e-8)


def test_a_signal_takes_no_working_set(monkeypatch):
    monkeypatch.delattr(working_set, "_on_working_set")
    y = np.sin(np.arange(500) / 30) + np.random.default_rng(0).normal(size=500)
    model = cr.GeneralizedLasso(
        D=cr.differences(500, 2), lam=20.0, fit_intercept=False, constraints=lambda b: [b >= 0]
    )
    assert_agrees_with_clarabel(model, sparse.eye_array(500, format="csc"), y)


def test_an_answer_stands_where_its_polish_is_too_large(monkeypatch):
    def too_large(*_):
        raise cr.UnsuitedSolverError("too large")

    model = cr.Lasso(lam=2.0, loss="absolute", solver="clarabel")
    exact = model.fit(*wide(320)).coef_
    monkeypatch.setattr(Newton, "polish", too_large)
    np.testing.assert_allclose(model.fit(*wide(320)).coef_, exact, atol=1e-5)

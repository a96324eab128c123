"""Every kind of constraint is checked at the coefficients that are returned."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data, minimum, named, standardized
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import convexreg as cr
from convexreg.certificate.conic import ConicPair

X, y = make_data(60, 3)


def own_variables(b):
    size = cp.Variable(3)
    return [b <= size, -b <= size, cp.sum(size) <= 1]


def semidefinite(b):
    return [cp.bmat([[1, b[0]], [b[0], 2 + b[1]]]) >> 0]


RULES = {
    "own variables": own_variables,
    "exponential": lambda b: [cp.ExpCone(b[0], cp.Constant(1), 2 + b[1])],
    "logarithm": lambda b: [cp.sum(cp.log(b)) >= -1],
    "power": lambda b: [cp.PowCone3D(1 + b[1], cp.Constant(1), b[0], 0.3)],
    "second order": lambda b: [cp.SOC(cp.Constant(1), b)],
    "semidefinite": semidefinite,
}


class Ignores(cr.Solver):
    def solve(self, problem):
        return cr.Solution(cr.Lasso(lam=problem.lam).fit(X, y).standardized_coef_)


@pytest.mark.parametrize("rules", RULES.values(), ids=RULES)
def test_an_answer_that_ignores_a_constraint_is_rejected(rules):
    model = cr.Lasso(lam=1, constraints=rules)
    problem = model.posed(model.prepare(X, y))
    assert problem.constraints.violation(Ignores().solve(problem).beta, np.ones(1))[0] > 0.05
    with pytest.raises(cr.SolverError):
        model.set_params(solver=Ignores()).fit(X, y)


@pytest.mark.parametrize("solver", named("clarabel", "scs", "ecos"))
@pytest.mark.parametrize("name", RULES)
def test_each_cone_reaches_the_independent_optimum(name, solver):
    model = cr.Lasso(lam=1, constraints=RULES[name], solver=solver)
    if solver == "ecos" and name in ("power", "semidefinite"):
        with pytest.raises(cr.UnsuitedSolverError, match="cones"):
            model.fit(X, y)
        return
    (Z, centred), beta = standardized(X, y), cp.Variable(3)
    objective = cp.sum_squares(centred - Z @ beta) / 2 + cp.norm1(beta)
    optimum = minimum(objective, RULES[name](beta / X.std(axis=0)))
    assert model.fit(X, y).certificate_.primal == pytest.approx(optimum, rel=1e-7)


@pytest.mark.parametrize("factor", [1e-7, 1e7])
def test_variables_of_a_constraints_own_follow_the_units(factor):
    def rules(b):
        size = cp.Variable(3)
        return [b <= size, -b <= size, cp.sum(size) <= factor]

    fit = cr.OLS(constraints=rules).fit(X, factor * y)
    assert_close(fit.coef_, cr.Lasso(t=factor, standardize=False).fit(X, factor * y).coef_, 1e-6)


@pytest.mark.parametrize(
    "rules",
    [
        lambda b: [cp.FiniteSet(b[0], [0, 10])],
        lambda b: [b[0] == cp.Variable(integer=True)],
        lambda b: [b[0] <= cp.Variable(2, boolean=[(0,)])[0]],
    ],
)
def test_integer_sets_are_refused(rules):
    with pytest.raises(ValueError, match="not convex"):
        cr.Lasso(lam=1, constraints=rules).fit(X, y)


@pytest.mark.parametrize("solver", named("auto", "clarabel", "ecos", "osqp"))
@pytest.mark.parametrize(
    "rules",
    [
        lambda b: [b >= np.array([-np.inf, 0, -np.inf])],
        lambda b: [b - np.array([-np.inf, 0, -np.inf]) >= 0, b <= np.inf],
        lambda b: [cp.abs(b) <= np.array([np.inf, 0, np.inf])],
    ],
)
def test_an_infinite_bound_is_no_bound(rules, solver):
    fit = cr.Lasso(lam=1, constraints=rules, solver=solver).fit(X, y)
    assert_close(fit.coef_, cr.Lasso(lam=1, penalty_weights=[1, np.inf, 1]).fit(X, y).coef_)
    assert fit.sensitivity()["slack"].iloc[0] == np.inf


@pytest.mark.parametrize("bound", [np.inf, np.nan])
def test_a_bound_that_nothing_meets_is_named(bound):
    with pytest.raises(ValueError, match="Constraint 1 has a NaN, or an infinite bound"):
        cr.Lasso(lam=1, constraints=lambda b: [b <= 1, b[0] >= bound]).fit(X, y)


def test_a_monotone_quartic_in_calendar_years():
    years, powers = np.arange(1990.0, 2021), np.arange(1, 5)
    u = (years - 2005) / 15
    level = 10 + u + 0.8 * np.sin(3 * u) + np.random.default_rng(0).normal(size=31) / 10
    slopes = powers * years[:, None] ** (powers - 1)
    fit = cr.OLS(constraints=lambda b: [slopes @ b >= 0]).fit(years[:, None] ** powers, level)

    centred, c = u[:, None] ** np.arange(5), cp.Variable(5)
    minimum(cp.sum_squares(centred @ c - level), [centred[:, :4] * powers @ c[1:] >= 0])
    assert np.abs(centred @ np.linalg.lstsq(centred, level)[0] - centred @ c.value).max() > 0.01
    np.testing.assert_allclose(fit.predict(years[:, None] ** powers), centred @ c.value, atol=1e-3)


@given(st.integers(0, 10**6))
def test_any_multipliers_are_moved_into_the_dual_cone(seed):
    """The dual cone is what makes an angle of at most 90° with every point of the cone."""
    rng = np.random.default_rng(seed)
    cones = SimpleNamespace(zero=0, nonneg=1, soc=[3], psd=[2], exp=1, p3d=[0.3], pnd=[[0.5, 0.5]])
    pair = ConicPair(None, np.zeros(1), sparse.eye(16, 1), np.zeros(16), cones, np.zeros(1), None)
    duals = np.split(pair._into_dual_cone(rng.normal(size=16)), [1, 4, 7, 10, 13])
    for _ in range(30):
        (a, b), (c, d) = rng.normal(size=2), np.exp(2 * rng.normal(size=2))
        points = [
            [c],
            [np.hypot(a, b), a, b],
            [a * a, 2**0.5 * a * b, b * b],
            [3 * a * c, c, c * np.exp(3 * a)],
            [c, d, np.sign(a) * c**0.3 * d**0.7],
            [c, d, np.sign(a) * (c * d) ** 0.5],
        ]
        for dual, point in zip(duals, points, strict=True):
            assert dual @ point >= -1e-12 * np.abs(dual) @ np.abs(point)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("norm", [cp.norm1, cp.norm2, cp.norm_inf])
def test_a_norm_held_at_zero_has_the_multiplier_of_a_tiny_bound(norm, solver):
    def multiplier(bound):
        model = cr.Ridge(lam=1, constraints=lambda b: [norm(b[:2]) <= bound], solver=solver)
        return model.fit(X, y).multipliers_[0]

    # That is the least valid one. Every larger one is valid too.
    assert 1 - 1e-5 <= multiplier(0.0) / multiplier(1e-7) <= 1.01


def test_a_square_held_at_zero_has_no_finite_multiplier():
    fit = cr.Ridge(lam=1, constraints=lambda b: [cp.sum_squares(b[:2]) <= 0]).fit(X, y)
    assert fit.multipliers_ == [np.inf]
    assert not fit.coef_[:2].any()


def test_a_constraint_that_defeats_the_solver_is_dropped_only_if_it_is_slack():
    class Fussy(cr.solvers.CvxpySolver):
        def path(self, problem, levels):
            if not problem.recognized:
                raise cr.SolverError("it broke down")
            return super().path(problem, levels)

    def fit(radius):
        def rules(b):
            return [cp.pnorm(b, 3) <= radius, b[0] <= 1]

        return cr.Lasso(lam=1, constraints=rules, solver=Fussy("clarabel")).fit(X, y)

    capped = cr.Lasso(lam=1, constraints=lambda b: [b[0] <= 1]).fit(X, y)
    assert_close(fit(100).coef_, capped.coef_)
    assert fit(100).multipliers_ == pytest.approx([0, capped.multipliers_[0]])
    assert capped.multipliers_[0] > 0
    with pytest.raises(cr.SolverError, match="broke down"):
        fit(0.5)

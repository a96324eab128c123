"""What a user adds with one class: a constraint in the declaration, a loss or a penalty."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data, minimum, named, standardized
from sklearn.base import clone
from sklearn.model_selection import KFold

import convexreg as cr

X, y = make_data(30, 4, seed=3)
Z = standardized(X, y)[0]


class Summing(cr.Problem):
    def declare(self, frame=None):
        plain = super().declare(frame)
        rules = [*plain.problem.constraints, cp.sum(plain.coef) == -1]
        return replace(plain, problem=cp.Problem(plain.problem.objective, rules))


@cr.estimator
class SummingLasso(cr.Lasso):
    def problem(self, design):
        plain = super().problem(design)
        return Summing(design, plain.terms, plain.loss, plain.constraints, plain.names)


@pytest.mark.parametrize("shape", [(30, 4), (12, 140)], ids=str)
@pytest.mark.parametrize("solver", named("auto", "clarabel", "ecos", "scs", "osqp", "highs"))
def test_a_constraint_in_the_declaration_alone_reaches_every_solver(solver, shape):
    X, y = make_data(*shape)
    ours, usual = SummingLasso(solver=solver), cr.Lasso(constraints=lambda b: [cp.sum(b) == -1])
    for level in ({"lam": 4.0}, {"t": 3.0}, {"s": 0.5}, {"lam": 1e4}):
        fit, expected = (clone(model).set_params(**level).fit(X, y) for model in (ours, usual))
        assert fit.coef_.sum() == pytest.approx(-1, abs=1e-6)
        assert_close(fit.coef_, expected.coef_, 1e-4)
    count = 2 if solver == "highs" else 3  # it calls some problems at the ends unbounded
    for levels in ({"lams": [20.0, 2.0, 0.0][:count]}, {"ts": [2.0, 3.0, 1e3][:count]}):
        assert_close(ours.path(X, y, **levels).coefs, usual.path(X, y, **levels).coefs, 1e-3)
    if solver != "highs":
        assert_close(ours.path(X, y, n_points=3).coefs.sum(axis=1), -np.ones(3), 1e-6)


@pytest.mark.parametrize("solver", ["homotopy", "descent", "newton"])
def test_a_native_solver_refuses_a_declaration_that_it_cannot_see(solver):
    with pytest.raises(cr.UnsuitedSolverError, match="cannot do this problem"):
        SummingLasso(lam=1.0, solver=solver).fit(X, y)


class Expectile(cr.losses.Loss):
    def expression(self, y, eta):
        return 0.8 * cp.square(cp.pos(y - eta)) + 0.2 * cp.square(cp.neg(y - eta))


class PowerLoss(cr.losses.Loss):
    def expression(self, y, eta):
        return cp.abs(y - eta) ** 1.5


class Downside(cr.Penalty):
    def expression(self, beta):
        return cp.norm1(beta) + 2 * cp.sum(cp.neg(beta))

    def value(self, betas):
        return (np.abs(betas) + 2 * np.maximum(-betas, 0)).sum(axis=1)


class LargestTwo(cr.Penalty):
    def expression(self, beta):
        return cp.sum_largest(cp.hstack([beta, -beta]), 2)

    def value(self, betas):
        return np.sort(np.abs(betas), axis=1)[:, -2:].sum(axis=1)


def unpenalized(loss):
    beta = cp.Variable(4)
    minimum(cp.sum(loss.expression(y, Z @ beta + cp.Variable())))
    return beta.value


def scad_slopes(sizes):
    return np.clip((3.7 * 4 - len(y) * sizes) / 2.7, 0, 4)


#: Each model at λ = 4, and λ·P by hand from β, the pilot and the fit; a concave P by its tangent.
MODELS = [
    (cr.OLS(), lambda b, pilot, at: 0),
    (cr.Ridge(lam=4), lambda b, pilot, at: 4 * cp.sum_squares(b)),
    (cr.Lasso(lam=4), lambda b, pilot, at: 4 * cp.norm1(b)),
    (cr.ElasticNet(lam=4), lambda b, pilot, at: 2 * cp.norm1(b) + cp.sum_squares(b)),
    (cr.Bridge(lam=4), lambda b, pilot, at: 4 * cp.sum(cp.abs(b) ** 1.5)),
    (cr.SmoothLasso(lam=4, kind="huber"), lambda b, pilot, at: 20 * cp.sum(cp.huber(b, 0.1))),
    (
        cr.GroupLasso(lam=4, groups=[0, 0, 1, 1]),
        lambda b, pilot, at: 4 * 2**0.5 * (cp.norm2(b[:2]) + cp.norm2(b[2:])),
    ),
    (cr.FusedLasso(lam=4, standardize=True), lambda b, pilot, at: 2 * cp.norm1(b) + 2 * cp.tv(b)),
    (
        cr.GeneralizedLasso(lam=4, D=np.tri(4), standardize=True),
        lambda b, pilot, at: 4 * cp.norm1(cp.cumsum(b)),
    ),
    (cr.Regression(lam=4, penalty=cp.norm_inf), lambda b, pilot, at: 4 * cp.norm_inf(b)),
    (cr.AdaptiveLasso(lam=4), lambda b, pilot, at: 4 * cp.norm1(b / pilot)),
    (
        cr.Garrote(lam=4),
        lambda b, pilot, at: cp.sum(4 * cp.abs(b / pilot) + 99 * cp.neg(b / pilot)),
    ),
    (cr.RelaxedLasso(lam=4), lambda b, pilot, at: np.where(at > 1e-7, 2, 99) @ cp.abs(b)),
    (cr.SCAD(lam=4), lambda b, pilot, at: scad_slopes(at) @ cp.abs(b)),
    (cr.MCP(lam=4), lambda b, pilot, at: np.maximum(4 - len(y) * at / 3, 0) @ cp.abs(b)),
    (
        cr.Bridge(lam=4, gamma=0.5),
        lambda b, pilot, at: 2 / np.sqrt(at + 1e-6 * (at == 0)) @ cp.abs(b),
    ),
]
PARTS = {
    "recognized loss": {"loss": Expectile()},
    "other loss": {"loss": PowerLoss()},
    "recognized penalty": {"terms": {"own": cr.Term(Downside(), lam=1.5)}},
    "other penalty": {"terms": {"own": cr.Term(LargestTwo(), lam=1.5)}},
}


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize(("model", "cost"), MODELS, ids=[repr(m)[:24] for m, _ in MODELS])
def test_one_class_works_with_every_estimator_form_and_tuner(model, cost, part):
    model, beta = clone(model).set_params(**PARTS[part]), cp.Variable(4)
    fit, loss = clone(model).fit(X, y), PARTS[part].get("loss", cr.losses.Squared())
    objective = cp.sum(loss.expression(y, Z @ beta + cp.Variable()))
    objective += cost(beta, unpenalized(loss), np.abs(fit.standardized_coef_))
    minimum(objective + sum(1.5 * t.penalty.expression(beta) for t in (model.terms or {}).values()))
    assert_close(fit.standardized_coef_, beta.value, 3e-4)
    assert (fit.certificate_.basis == "closed form") == part.startswith("recognized")

    if isinstance(model, cr.Shrinkage) and not model.penalized_only:
        budgeted = clone(model).set_params(lam=None, t=fit.t_).fit(X, y)
        assert_close(budgeted.coef_, fit.coef_, 3e-4)
        assert_close(budgeted.lam_, 4, 1e-3)
    if model.terms:
        budgeted = clone(model).set_params(own__t=fit.terms_.loc["own", "t"])
        if not isinstance(model, cr.RelaxedLasso):  # whose first stage spends another amount
            assert_close(budgeted.fit(X, y).coef_, fit.coef_, 3e-4)

    level, errors = {} if isinstance(model, cr.OLS) else {"lam": 2.0}, []
    half = clone(model).set_params(**level, **{"own__lam": 0.75} if model.terms else {})
    for train, test in KFold(2).split(X):
        fitted = half.fit(X[train], y[train]).predict(X[test])
        errors.append(loss.value(y[test], fitted).mean() * (2 if model.terms else 1))
    grid = {"own__lam": [1.5]} if model.terms else {}
    tuned = cr.Tuned(model, cv=KFold(2), grid=grid | ({"lam": [4.0]} if level else {})).fit(X, y)
    assert_close(tuned.best_score_, np.mean(errors), 1e-4)


@pytest.mark.parametrize("penalty", [Downside(), LargestTwo()], ids=lambda p: type(p).__name__)
def test_a_penalty_class_is_an_estimator_and_a_term_of_dantzig(penalty):
    @cr.estimator
    class Own(cr.Shrinkage):
        def _penalty(self, design, weights):
            return penalty

    table = cr.compare_forms(Own(), X, y, n_points=3).to_frame()
    assert_close(table["t_back"], table["t"], 1e-4)
    fit, beta = Own(lam=9.0).fit(X, y), cp.Variable(4)
    minimum(cp.sum_squares(y - y.mean() - Z @ beta) / 2 + 9 * penalty.expression(beta))
    assert_close(fit.standardized_coef_, beta.value, 1e-5)
    assert (fit.certificate_.basis == "closed form") == isinstance(penalty, Downside)
    assert_close(cr.Regression(penalty=penalty, lam=9.0).fit(X, y).coef_, fit.coef_, 1e-6)
    assert cr.Tuned(Own(), cv=2).fit(X, y).score(X, y) > 0.8

    dantzig = cr.Dantzig(lam=9.0, terms={"own": cr.Term(penalty, lam=1.5)}).fit(X, y)
    rule = cp.norm_inf(Z.T @ (y - Z @ beta)) <= 9
    expected = minimum(cp.norm1(beta) + 1.5 * penalty.expression(beta), [rule])
    assert_close(dantzig.certificate_.primal, expected, 1e-6)


class Quartic(cr.Penalty):
    """Σ βⱼ⁴/4, with its conjugate and derivatives."""

    closed_form = True

    def expression(self, beta):
        return cp.sum(beta**4) / 4

    def value(self, betas):
        return (betas**4).sum(axis=1) / 4

    def conjugate(self, correlations, shrink, lams):
        sizes = np.abs(correlations * shrink[:, None]) ** (4 / 3)
        return 0.75 * sizes.sum(axis=1) / np.cbrt(np.maximum(lams, 1e-300)) * (lams > 0)

    def gradient(self, betas):
        return betas**3

    def hessian(self, beta, columns):
        return np.diag(3 * beta[columns] ** 2)


def test_a_conjugate_and_derivatives_buy_an_exact_fit_and_degrees_of_freedom():
    model = cr.Regression(penalty=Quartic(), lam=3.0)
    beta = model.fit(X, y).standardized_coef_
    assert model.certificate_.basis == "closed form"
    assert_close(Z.T @ (y - model.predict(X)), 3 * beta**3, 1e-10)
    assert_close(cr.Regression(penalty=Quartic(), t=model.t_).fit(X, y).lam_, 3, 1e-9)
    hat = Z @ np.linalg.solve(Z.T @ Z + np.diag(9 * beta**2), Z.T)
    assert_close(cr.Tuned(model, "aic", grid=[3.0]).fit(X, y).scores_["df"], 1 + np.trace(hat))


class Absolutes(cr.Penalty):
    """The lasso, by every optional method."""

    closed_form = sparse = separable = True

    def __init__(self, p):
        self.p = p

    def expression(self, beta):
        return cp.norm1(beta)

    def value(self, betas):
        return np.abs(betas).sum(axis=1)

    def dual_norm(self, correlations):
        return np.abs(correlations).max(axis=1)

    def gradient(self, betas):
        return np.sign(betas)

    def kinks(self, beta, scale):
        return beta / scale

    def face(self, held, p):
        return cr.design.Subspace(p, np.flatnonzero(~held))

    def blocks(self):
        return cr.penalties.blocks.Blocks.singletons(np.ones(self.p), *np.zeros((2, self.p)))

    def entry_levels(self, correlations):
        return np.abs(correlations)

    def restrict(self, columns):
        return Absolutes(len(columns))


@pytest.mark.parametrize(("solver", "used"), [("auto", "descent"), ("clarabel", "clarabel")])
def test_blocks_buy_the_descent_solver_and_entry_levels_working_sets(solver, used):
    X, y = make_data(20, 300)
    fit = cr.Regression(penalty=Absolutes(300), lam=9.0, solver=solver).fit(X, y)
    lasso = cr.Lasso(lam=9.0).fit(X, y)
    assert (fit.certificate_.solver, fit.certificate_.basis) == (used, "closed form")
    assert_close(fit.coef_, lasso.coef_)
    assert np.array_equal(fit.coef_ == 0, lasso.coef_ == 0)

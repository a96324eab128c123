"""The dual problem, solved alone, against optima that it has no part in."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data, standardized
from sklearn.base import clone
from test_contract import at, each_form, each_row, each_shape, reference

import convexreg as cr

X, y = make_data(40, 6)
X = pd.DataFrame(X, columns=list("abcdef"))
LABELS, COUNTS = 1.0 * (y + 3 * np.sin(np.arange(40)) > 5), np.round(np.abs(y) / 2)
TERMS = {
    "smooth": cr.Term(cp.tv, lam=2.0),
    "tilt": cr.Term(lambda b: cp.norm2(b[["a", "b"]] - 0.1) + 0.5, t=2.0),
    "size": cr.Term(lambda b: cp.sum_squares(b[1:] - 1), lam=0.5),
}


def linear(b):
    return {"invested": cp.sum(b) == 1, "cap": b["a"] <= 0.8, "box": cp.abs(b) <= 1.5}


def shared_variable(b):
    top = cp.Variable()
    return [b <= top, top + cp.sum_largest(b, 2) <= 1.5, b[1] >= -0.2]


def logistic(y, eta):
    return cp.logistic(eta) - cp.multiply(y, eta)


def poisson(y, eta):
    return cp.exp(eta) - cp.multiply(y, eta)


MODELS = {
    "terms": (cr.Lasso(terms=TERMS, constraints=linear), y),
    "balls": (cr.Ridge(constraints=lambda b: [cp.norm2(b) <= 1, cp.sum_squares(b - 1) <= 5]), y),
    "hinges": (
        cr.Regression(penalty=lambda b: cp.sum(cp.pos(b) + cp.pos(b - 1) ** 2) + cp.max(-b) + 1),
        y,
    ),
    "shared variable": (cr.Lasso(constraints=shared_variable), y),
    "unread term": (cr.Lasso(terms={"soft": cr.Term(cp.log_sum_exp, t=1.9)}), y),
    "excluded": (cr.Lasso(penalty_weights={"a": np.inf, "b": 0}, terms=TERMS), y),
    "dantzig": (cr.Dantzig(), y),
    "dantzig with terms": (cr.Dantzig(terms={"smooth": cr.Term(cp.tv, lam=0.1)}), y),
    "absolute": (cr.Lasso(loss="absolute"), y),
    "quantile": (cr.Ridge(loss=cr.losses.Quantile(0.8), fit_intercept=False), y),
    "huber": (cr.ElasticNet(loss=cr.losses.Huber(0.5), constraints=linear), y),
    "twice squared": (cr.Lasso(loss=lambda y, eta: cp.square(y - eta)), y),
    "logistic": (cr.Lasso(loss=logistic), LABELS),
    "poisson": (cr.GroupLasso(loss=poisson, groups=list("aabbbc")), COUNTS),
    "unread loss": (cr.Bridge(loss=lambda y, eta: cp.abs(y - eta) ** 1.5), y),
}
each_model = pytest.mark.parametrize("name", MODELS)
WEIGHTS = 1.0 + np.arange(40) % 3


def posed(name, form):
    model, target = MODELS[name]
    fit = clone(model).set_params(s=0.5).fit(X, target, WEIGHTS)
    return clone(model).set_params(**{form: getattr(fit, f"{form}_")}), target


@each_row
@each_shape
@each_form
def test_its_optimum_is_the_primals_for_every_row_of_the_contract(row, shape, form):
    levels, optima, null_loss = reference(row, shape)
    dual = at(row, **{form: levels[form]}).declare(*make_data(*shape)).dual
    assert isinstance(dual.objective, cp.Maximize)
    assert dual.is_dpp()
    assert abs(dual.solve(solver="CLARABEL") - optima[form]) <= 1e-7 * null_loss
    if form == "t":
        assert dual.var_dict["lam"].value == pytest.approx(levels["lam"], rel=1e-2)


@each_model
@each_form
def test_any_loss_terms_and_constraints_and_it_follows_the_level(name, form):
    model, target = posed(name, form)
    declared = model.declare(X, target, WEIGHTS)
    assert declared.dual.is_dpp()
    for level in getattr(model, form) * np.array([1, 1.2]):
        declared.level.value = level
        optimum = model.set_params(**{form: level}).fit(X, target, WEIGHTS).certificate_.primal
        assert declared.dual.solve(solver="CLARABEL") == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("shape", [(40, 6), (5, 9)])
@pytest.mark.parametrize("model", [cr.OLS(), cr.RelaxedLasso(lam=3), cr.Ridge(lam=0)], ids=str)
def test_with_cvxpys_own_choice_of_solver(model, shape):
    data = make_data(*shape)
    optimum = model.fit(*data).certificate_.primal
    assert model.declare(*data).dual.solve() == pytest.approx(optimum, rel=1e-4, abs=1e-4)


@each_row
def test_a_budget_that_does_not_bind_gives_least_squares(row):
    data = make_data(40, 12)
    model = at(row, s=2)
    optimum = model.fit(*data).certificate_.primal
    assert model.declare(*data).dual.solve(solver="CLARABEL") == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize(
    "model",
    [cr.Ridge(), cr.ElasticNet(), cr.Bridge(), cr.Bridge(gamma=3), cr.SmoothLasso(c=1e8)],
    ids=str,
)
def test_its_cones_are_balanced_for_a_large_y(model):
    optimum = model.set_params(s=0.4).fit(X, 1e4 * y).certificate_.primal
    dual = model.declare(X, 1e4 * y).dual
    assert dual.solve(solver="CLARABEL") == pytest.approx(optimum, rel=1e-6)


def test_fitted_probabilities_of_nearly_0_and_1():
    model, labels = cr.Lasso(lam=0.01, loss=logistic), 1.0 * (X["a"] > X["a"].median())
    optimum = model.fit(X, labels).certificate_.primal
    assert model.declare(X, labels).dual.solve() == pytest.approx(optimum, rel=1e-5)


def test_the_lassos_is_the_projection_of_y_on_a_polytope():
    model, (Z, centred) = cr.Lasso(lam=9), standardized(X.to_numpy(), y)
    declared = model.declare(X, y)
    assert "dual" not in vars(declared)
    (theta,), (polytope,) = declared.dual.variables(), declared.dual.constraints
    assert str(polytope).startswith("norm_inf(")
    declared.dual.solve(solver="CLARABEL")
    assert_close(theta.value, centred - Z @ model.fit(X, y).standardized_coef_, 1e-5)


def test_its_variables_are_the_multipliers_and_it_follows_a_terms_level():
    model = cr.Lasso(t=3, terms=TERMS, constraints=linear)
    declared = model.declare(X, y)
    declared.terms["tilt"].level.value = 1.5
    declared.dual.solve(solver="CLARABEL")
    fit, found = model.set_params(tilt__t=1.5).fit(X, y), declared.dual.var_dict
    assert found["tilt__lam"].value == pytest.approx(fit.terms_.lam["tilt"], rel=1e-3)
    assert found["invested__u"].value == pytest.approx(fit.multipliers_["invested"], rel=1e-3)


class LargestTwo(cr.Penalty):
    def expression(self, beta):
        return cp.sum_largest(cp.hstack([beta, -beta]), 2)

    def value(self, betas):
        return np.sort(np.abs(betas), axis=1)[:, -2:].sum(axis=1)

    def conjugate_expression(self, g, lam):
        return 0, [cp.norm_inf(g) <= lam, cp.norm1(g) <= 2 * lam]


@each_form
@pytest.mark.parametrize("weights", [None, [1, 2, 0, 1, 3, 1]])
def test_a_penalty_may_supply_its_conjugate(form, weights):
    model = cr.Regression(penalty=LargestTwo(), penalty_weights=weights, **{form: 3})
    dual = model.declare(X, y).dual
    assert "norm1" in str(dual)
    assert dual.solve(solver="CLARABEL") == pytest.approx(model.fit(X, y).certificate_.primal)


def test_where_there_is_none_the_error_names_the_part():
    top = cr.Term(lambda b: cp.sum_largest(b - cp.Parameter(value=1.0), 2), lam=1)
    plain = cr.Lasso(lam=1).declare(X, y)
    extended = cp.Problem(plain.problem.objective, [plain.beta >= 0])
    for declared, message in [
        (cr.SCAD(lam=1).declare(X, y), "the penalty .* is not convex"),
        (cr.BestSubset(k=2).declare(X, y), "subset's size, is not convex"),
        (cr.Lasso(lam=1, terms={"top": top}).declare(X, y), "'top' .* conjugate is not known"),
        (replace(plain, problem=extended), "no part of its model"),
    ]:
        with pytest.raises(ValueError, match=message):
            declared.dual.solve()
        assert "No dual" in str(declared)

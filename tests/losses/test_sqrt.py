"""The square-root loss, against CVXPY and against the lasso that it rescales."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data, minimum
from scipy import sparse

import convexreg as cr

PAIRS = {
    "lasso": (cr.Lasso(), cp.norm1),
    "ridge": (cr.Ridge(), cp.sum_squares),
    "net": (cr.ElasticNet(), lambda b: cp.norm1(b) / 2 + cp.sum_squares(b) / 4),
    "groups": (
        cr.GroupLasso(groups=np.arange(24) // 4),
        lambda b: 2 * cp.sum(cp.norm(cp.reshape(b, (6, 4), order="C"), axis=1)),
    ),
    "written": (cr.Regression(penalty=cp.tv), cp.tv),
}
EXTRAS = {
    "alone": ({}, lambda b: (0, [])),
    "linear": (
        {"constraints": lambda b: [cp.sum(b) == 1, b[0] <= 1]},
        lambda b: (0, [cp.sum(b) == 1, b[0] <= 1]),
    ),
    "priced": (
        {"terms": {"top": cr.Term(cp.norm_inf, lam=0.2)}},
        lambda b: (0.2 * cp.norm_inf(b), []),
    ),
}


@pytest.mark.parametrize(
    ("kind", "extra"),
    [(k, e) for k in PAIRS for e in EXTRAS if e != "priced" or k in ("lasso", "written")],
)
@pytest.mark.parametrize(("n", "lam"), [(60, 1.0), (15, 2.0), (15, 0.02)])
def test_both_forms_reach_the_textbook_optimum(kind, extra, n, lam):
    (X, y), (model, penalty), (settings, written) = make_data(n, 24), PAIRS[kind], EXTRAS[extra]
    weights, b, b0 = np.linspace(0.5, 2, n), cp.Variable(24), cp.Variable()
    model = type(model)(**model.get_params() | settings | {"loss": "sqrt", "standardize": False})
    fit, (cost, rules) = model.set_params(lam=lam).fit(X, y, weights), written(b)
    objective = cp.norm(cp.multiply(weights**0.5, y - X @ b - b0)) + lam * penalty(b) + cost
    least, loss = minimum(objective, rules), fit.certificate_.primal - lam * fit.t_
    b.value, b0.value = fit.coef_, fit.intercept_
    assert objective.value == pytest.approx(least, rel=1e-7)
    assert fit.certificate_.solver == "scaled"

    back = model.set_params(lam=None, t=fit.t_).fit(X, y, weights)
    assert back.certificate_.primal == pytest.approx(loss, abs=1e-7)
    if lam > 0.1 and n > 24:  # a fit that interpolates is the answer at a whole range of λ
        assert back.lam_ == pytest.approx(lam, rel=1e-6)


@pytest.mark.parametrize("shape", [(80, 10), (30, 90)])
def test_the_path_is_the_lassos_at_prices_times_the_residual(shape):
    X, y = make_data(*shape)
    path = cr.Lasso(loss="sqrt").path(sparse.csr_array(X), y, n_points=20)
    norms = np.linalg.norm(y[:, None] - path.predict(X), axis=0)
    lams = path.lams * np.where(norms > 1e-9, norms, 0.0)
    assert_close(path.coefs, cr.Lasso().path(X, y, lams=lams).coefs, 1e-7)
    assert not path.coefs[0].any()
    assert path.coefs[1].any()
    assert path.solver == "scaled"


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_lam_does_not_depend_on_the_units_of_y(scale):
    X, y = make_data(50, 8)
    model = cr.Lasso(loss="sqrt", lam=1.5)
    assert_close(model.fit(X, y * scale).coef_ / scale, model.fit(X, y).coef_)


def test_a_signal_without_noise_is_recovered_exactly():
    X, truth = make_data(40, 100, rho=0)[0], np.append([3.0, -2.0], np.zeros(98))
    fit = cr.Lasso(loss="sqrt", lam=2).fit(X, X @ truth)
    assert_close(fit.coef_, truth)
    assert np.count_nonzero(fit.coef_) == 2


@pytest.mark.parametrize("solver", ["newton", "clarabel", "scs"])
def test_other_solvers_and_the_dual_agree(solver):
    X, y = make_data(50, 8)
    model, fit = cr.Lasso(loss="sqrt", t=3, solver=solver), cr.Lasso(loss="sqrt", t=3).fit(X, y)
    assert_close(model.fit(X, y).coef_, fit.coef_, 1e-6)
    declared = model.declare(X, y)
    for problem in declared.problem, declared.dual:
        assert problem.solve("CLARABEL") == pytest.approx(fit.certificate_.primal, rel=1e-6)


def test_tuning_agrees_with_the_lassos():
    X, y = make_data(100, 10)
    fit, squared = cr.Tuned(cr.Lasso(loss="sqrt")).fit(X, y), cr.Tuned(cr.Lasso()).fit(X, y)
    assert fit.best_score_ == pytest.approx(squared.best_score_, rel=0.01)
    by_bic = cr.Tuned(cr.ElasticNet(loss="sqrt"), "bic", grid=[1.0]).fit(X, y)
    lam = np.linalg.norm(y - by_bic.predict(X))
    same = cr.Tuned(cr.ElasticNet(), "bic", grid=[lam]).fit(X, y)
    assert by_bic.best_score_ == pytest.approx(same.best_score_)

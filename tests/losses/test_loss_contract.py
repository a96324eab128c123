"""What every named loss promises, under every kind of penalty. One row each, in `outcomes`."""

import pickle

import cvxpy as cp
import fuzz
import fuzz_losses
import numpy as np
import pytest
from helpers import assert_close, make_data
from outcomes import LOSSES, draw, loss_of
from scipy import sparse
from scipy.optimize import approx_fprime
from sklearn.base import clone

import convexreg as cr
from convexreg.estimators.base import Estimator

MODELS = {
    "lasso": cr.Lasso(),
    "ridge": cr.Ridge(),
    "net": cr.ElasticNet(),
    "groups": cr.GroupLasso(groups=[0, 0, 1, 1, 2], l1_ratio=0.3),
    "slope": cr.SLOPE(),
    "fused": cr.FusedLasso(),
    "bridge": cr.Bridge(),
    "adaptive": cr.AdaptiveLasso(),
    "garrote": cr.Garrote(),
    "bounded": cr.Lasso(constraints=lambda b: [b <= 0.2]),
    "two budgets": cr.Lasso(terms={"size": cr.Term(cp.sum_squares, t=0.2)}),
}
each_loss = pytest.mark.parametrize("name", LOSSES)


def data_for(name, n=70):
    X, signal = make_data(n, 5)
    return X, draw(name, (signal - signal.mean()) / signal.std(), np.random.default_rng(1))


@each_loss
@pytest.mark.parametrize("kind", MODELS)
def test_the_round_trip_closes_at_the_declared_optimum(name, kind):
    (X, y), model = data_for(name), clone(MODELS[kind]).set_params(loss=LOSSES[name])
    forms = cr.compare_forms(model, X, y, n_points=3, solver="auto")
    table = forms.to_frame()
    assert_close(table.t_back, table.t, 1e-5)
    assert_close(forms.penalized.losses, forms.constrained.losses, 1e-6)
    assert table.lam.iloc[0] > table.lam.iloc[1] > table.lam.iloc[2] == pytest.approx(0, abs=1e-9)

    fit = model.set_params(t=table.t[0]).fit(X, y)
    proof = fit.certificate_
    assert (proof.status, proof.basis) == ("optimal", "closed form")
    assert loss_of(name, y, fit.linear_predictor(X), np.ones(len(y))) == pytest.approx(proof.primal)
    declared = model.declare(X, y)
    value = declared.problem.solve("CLARABEL") + fit.lam_ * declared.budget.violation()
    assert value == pytest.approx(proof.primal, rel=1e-6)
    assert declared.budget.dual_value == pytest.approx(fit.lam_, rel=5e-3)


@each_loss
def test_the_default_round_trip_reads_a_conic_solvers_dual_variable(name):
    comparison = cr.compare_forms(cr.Lasso(loss=LOSSES[name]), *data_for(name), n_points=3)
    assert comparison.constrained.solver == "clarabel"
    assert_close(comparison.table.t_back, comparison.table.t, 1e-5)


@each_loss
def test_a_path_on_sparse_weighted_rows_equals_separate_fits(name):
    (X, y), model = data_for(name), cr.Lasso(loss=LOSSES[name])
    weights = np.arange(len(y)) % 3
    path = model.path(sparse.csr_array(X), y, weights, n_points=6)
    assert not path.coefs[0].any()
    for point in 1, 4:
        fit = pickle.loads(pickle.dumps(model.set_params(lam=path.lams[point]).fit(X, y, weights)))
        assert_close(path.coefs[point], fit.coef_, 1e-4)
        assert loss_of(name, y, fit.linear_predictor(X), weights) == pytest.approx(
            path.losses[point]
        )


@each_loss
@pytest.mark.parametrize("kind", [cr.SCAD, cr.MCP, cr.RelaxedLasso])
def test_a_large_coefficient_is_not_shrunk(name, kind):
    (X, y), settings = data_for(name, 200), {"phi": 0} if kind is cr.RelaxedLasso else {}
    X = X[:, [0, 4]]
    lam = cr.Lasso(loss=LOSSES[name]).path(X, y, n_points=1).lams[0] / 10
    fit = kind(loss=LOSSES[name], lam=lam, **settings).fit(X, y)
    eta, coefs = fit.linear_predictor(X), np.atleast_2d(fit.coef_)
    row = np.abs(coefs[:, 0]).argmax()
    along = np.outer(X[:, 0] / X[:, 0].std(), np.arange(len(coefs)) == row).reshape(eta.shape)
    slope = approx_fprime([0.0], lambda step: loss_of(name, y, eta + step * along, np.ones(200)))
    assert coefs[row, 0] != 0
    assert abs(slope[0]) < 1e-3 * lam


@each_loss
def test_tuning_and_the_bootstrap_take_it(name):
    (X, y), model = data_for(name), cr.Lasso(loss=LOSSES[name])
    tuned = cr.Tuned(model, cv=3).fit(X, y)
    assert tuned.best_score_ < tuned.scores_.score.iloc[0]
    spread = cr.bootstrap(tuned.best_estimator_, X, y, n_resamples=8).to_frame()
    assert_close(spread.coef, np.ravel(tuned.coef_), 1e-5)
    assert spread.std_error.max() > 0


def test_a_seeded_slice_of_the_long_run_has_no_wrong_answer():
    assert fuzz.passes(fuzz.run(range(30), fuzz_losses.check))


def test_that_run_fails_on_wrong_slopes(monkeypatch):
    def shrunk(self, *data):
        self.coef_ = 0.9 * fit(self, *data).coef_
        return self

    fit = Estimator.fit
    monkeypatch.setattr(Estimator, "fit", shrunk)
    assert fuzz.run(range(12), fuzz_losses.check)["wrong"] >= 3

"""Awkward inputs, for every estimator and for its tuned form."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data
from hypothesis import given, settings
from hypothesis import strategies as st
from real_data import MODELS
from scipy import sparse
from sklearn.base import clone

import convexreg as cr

X, y = make_data(40, 5)
X = np.round(X * 1024) / 1024  # so that adding a large mean is exact
CHAINED = (cr.FusedLasso, cr.GeneralizedLasso)
PENALIZED = [model for model in MODELS if isinstance(model, cr.Shrinkage)]


def each(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: str(model)[:20])


def fit(model, X, y, weights=None, **parameters):
    """At a level that does not depend on the units of the data."""
    model = clone(model).set_params(**parameters)
    if isinstance(model, cr.Shrinkage) and model.penalized_only:
        model.lam = model.grid(model.problem(model.prepare(X, y, weights)), 10, 1e-3)[3]
    elif isinstance(model, cr.Shrinkage):
        model.s = 0.5
    elif not isinstance(model, cr.OLS):
        model.k = 1
    return model.fit(X, y, weights)


def tolerance(fit):
    return 1e-4 if fit.certificate_.basis == "conic residuals" else 1e-8


@each([model for model in MODELS if not isinstance(model, CHAINED)])
def test_a_constant_column_changes_nothing(model, rng):
    weights = rng.uniform(0.5, 2, 40)
    padded = fit(model, np.insert(X, 2, 0.1, axis=1), y, weights * 1e11)
    assert padded.coef_[2] == 0
    assert_close(np.delete(padded.coef_, 2), fit(model, X, y, weights).coef_, tolerance(padded))


@each([model for model in PENALIZED if not isinstance(model, CHAINED)])
def test_an_infinite_penalty_weight_drops_the_column(model):
    excluded = fit(model, X, y, penalty_weights=[np.inf, 1, 1, 1, 1])
    assert_close(excluded.coef_, [0, *fit(model, X[:, 1:], y).coef_], tolerance(excluded))


@each([model for model in PENALIZED if not isinstance(model, cr.FusedLasso | cr.Garrote)])
def test_penalty_weights_of_zero_give_least_squares(model):
    level = 0 if isinstance(model, cr.Dantzig) else 10
    free = clone(model).set_params(lam=level, penalty_weights=[0] * 5).fit(X, y)
    assert_close(free.coef_, cr.OLS().fit(X, y).coef_, tolerance(free))


@each(MODELS)
def test_containers_and_shifts(model):
    clean = fit(model, X, y)
    shifted = X + np.array([0, 1e9, 0, 0, 0])
    for held in (shifted, sparse.csr_array(X), pd.DataFrame(X).astype("Float64")):
        assert_close(fit(model, held, y + 1000).coef_, clean.coef_, tolerance(clean))


@each(MODELS)
@settings(max_examples=4)
@given(st.lists(st.integers(-8, 8), min_size=6, max_size=6))
def test_units(model, exponents):
    units = 10.0 ** np.array(exponents)
    changed = fit(model, X * units[:5], y * units[5], standardize=True)
    if not isinstance(model, cr.ElasticNet | cr.SmoothLasso):  # which depend on scale
        expected = fit(model, X, y, standardize=True).coef_
        assert_close(changed.coef_ * units[:5] / units[5], expected, tolerance(changed))
    assert changed.certificate_.kkt <= 1e-6


@each(MODELS)
@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_one_column_in_other_units_without_standardizing(model, factor):
    found = fit(model, X * [factor, 1, 1, 1, 1], y, standardize=False)
    assert found.score(X * [factor, 1, 1, 1, 1], y) > 0


@each(MODELS)
def test_degenerate_data(model):
    for data in ((X, np.full(40, 0.1)), (X[:, :1], y), (X[:2], y[:2]), (np.hstack([X, X]), y)):
        found = fit(model, *data)
        assert found.score(*data) >= -1e-9 or np.ptp(data[1]) == 0
        np.testing.assert_array_equal(found.coef_, fit(model, *data).coef_)
    assert not fit(model, X, np.full(40, 0.1)).coef_.any()


@each([model for model in MODELS if not isinstance(model, cr.OLS)])
def test_tuning_a_constant_response_and_a_single_column(model):
    assert_close(cr.Tuned(model, cv=2).fit(X, np.full(40, 0.1)).predict(X), np.full(40, 0.1))
    assert cr.Tuned(model, cv=2).fit(X[:, :1], y).coef_[0] > 0


@pytest.mark.parametrize("model", [cr.OLS(), cr.Ridge(), cr.GroupLasso()], ids=str)
@pytest.mark.parametrize("factor", [1e-6, 1, 1e6])
def test_constraints_in_other_units_than_y(model, factor):
    found = fit(model, X, factor * y, constraints=lambda b: [b >= 0, cp.sum(b) == 1])
    assert found.coef_.min() >= 0
    assert found.coef_.sum() == pytest.approx(1, abs=1e-9)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([m for m in PENALIZED if not m.penalized_only]))
def test_the_budget_falls_as_lam_rises(seed, model):
    ts = model.path(*make_data(12, 4 + seed % 14, seed), n_points=10).ts
    assert (np.diff(ts) >= -1e-7 * ts.max()).all()

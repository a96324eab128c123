import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data, standardized
from sklearn.linear_model import LinearRegression

import convexreg as cr

X, y = make_data(200, 6)


def test_lasso2s_standard_errors(public_data):
    X = pd.read_csv(public_data / "prostate_lasso2.csv")
    y, Z = X.pop("lpsa"), (X - X.mean()) / X.std()
    errors = cr.standard_errors(cr.Lasso(s=0.44), Z, y, sigma=0.7840791)
    np.testing.assert_allclose(
        errors[["lcavol", "lweight", "svi"]], [0.1116, 0.08988, 0.10724], atol=5e-6
    )


def test_ridge_is_a_linear_map_of_y():
    Z, _ = standardized(X, y)
    linear = np.linalg.solve(Z.T @ Z + 60 * np.eye(6), Z.T) / X.std(axis=0)[:, None]
    expected = cr.OLS().fit(X, y).sigma_ * np.linalg.norm(linear, axis=1)
    assert_close(cr.standard_errors(cr.Ridge(lam=30), X, y), expected)


def test_a_tuned_model_has_those_of_its_chosen_level():
    tuned = cr.Tuned(cr.Ridge())
    unfitted = cr.standard_errors(tuned, X, y)
    assert_close(unfitted, cr.standard_errors(cr.Ridge(lam=tuned.fit(X, y).lam_), X, y))
    tuned.fit(X[:15], y[:15])
    assert_close(
        cr.standard_errors(tuned, X, y), cr.standard_errors(cr.Ridge(lam=tuned.lam_), X, y)
    )
    with pytest.raises(TypeError, match="convexreg estimator"):
        cr.standard_errors(LinearRegression(), X, y)


def test_without_shrinkage_they_are_those_of_ols():
    assert_close(cr.standard_errors(cr.Lasso(s=1), X, y), cr.OLS().fit(X, y).std_errors_)


@pytest.mark.parametrize("model", [cr.AdaptiveLasso(lam=1), cr.MCP(lam=1), cr.Lasso(t=0)], ids=str)
def test_where_no_formula_holds_the_error_points_to_the_bootstrap(model):
    with pytest.raises(ValueError, match="bootstrap"):
        cr.standard_errors(model, X, y)


def test_the_bootstrap_of_ols_matches_the_sandwich_formula():
    full = np.column_stack([np.ones(200), X])
    influence = np.linalg.pinv(full)[1:] * (y - cr.OLS().fit(X, y).predict(X))
    table = cr.bootstrap(LinearRegression(), X, y, n_resamples=600).to_frame()
    np.testing.assert_allclose(table["std_error"], np.linalg.norm(influence, axis=1), rtol=0.12)
    np.testing.assert_allclose(
        table["upper"] - table["lower"], 3.92 * table["std_error"], rtol=0.12
    )


def test_selection_frequencies_by_name_and_for_any_number_of_jobs():
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(rare=pd.Categorical([1] + [0] * 199))
    runs = [cr.bootstrap(cr.Lasso(lam=25), frame, y, n_resamples=30, n_jobs=j) for j in (1, 2)]
    assert_close(runs[0].samples, runs[1].samples.to_numpy())
    selected = runs[0].to_frame()["selected"]
    assert selected["a"] == 1
    assert selected["rare[1]"] < 0.5

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import assert_close, make_data, standardized
from scipy.special import expit
from sklearn.linear_model import Lasso
from statsmodels.stats.multitest import multipletests

import convexreg as cr
from convexreg.inference.nodewise import nodewise_level, nodewise_residuals


def scaled_lasso_residuals(columns, level):
    """By scikit-learn, alternating between the fit and its λ."""
    residuals = columns.copy()
    for j, residual in enumerate(residuals):
        others, lasso = np.delete(columns, j, 0).T, Lasso(fit_intercept=False, warm_start=True)
        for _ in range(12):
            lasso.set_params(alpha=level * np.linalg.norm(residual) / len(residual), tol=1e-9)
            residual[:] = columns[j] - others @ lasso.fit(others, columns[j]).coef_
    return residuals


def test_the_estimates_and_errors_are_those_of_the_papers_formulas():
    X, y = make_data(60, 70, rho=0.2)
    columns = np.ascontiguousarray(standardized(X, y)[0].T) / 60**0.5
    scores = scaled_lasso_residuals(columns, nodewise_level(60, 70))
    scores /= np.vecdot(scores, X.T)[:, None]
    fit = cr.Lasso(lam=15.0).fit(X, y)
    residuals, spare = y - fit.predict(X), 59 - np.count_nonzero(fit.coef_)
    table = cr.infer(fit, X, y, method="debiased").to_frame()
    assert_close(table["coef"], fit.coef_ + scores @ residuals * 59 / spare, 2e-3)
    errors = np.linalg.norm(scores, axis=1) * np.linalg.norm(residuals) * 59**0.5 / spare
    assert_close(table["std_error"], errors, 2e-2)


def test_every_nodewise_residual_meets_its_bound():
    columns = np.ascontiguousarray(standardized(*make_data(50, 700, rho=0.8))[0].T) / 50**0.5
    residuals = nodewise_residuals(columns, 0.3)
    correlations = np.abs(residuals @ columns.T) / np.linalg.norm(residuals, axis=1)[:, None]
    np.fill_diagonal(correlations, 0.0)
    np.testing.assert_allclose(correlations.max(axis=1), 0.3, 2e-3)


@pytest.mark.parametrize("errors", ["classical", "robust"])
def test_on_tall_data_it_is_least_squares(errors, rng):
    (X, y), weights = make_data(80, 6), rng.uniform(1, 3, 80)
    found = cr.infer(cr.Tuned(cr.Lasso()), X, y, weights, method="debiased", errors=errors)
    expected = cr.infer(cr.OLS(), X, y, weights, errors=errors.replace("robust", "HC1"))
    assert_close(found.to_frame(), expected.to_frame().to_numpy())


def test_for_the_logistic_loss_on_tall_data_it_is_one_newton_step(rng):
    X, y = make_data(200, 5)
    labels, full = y + rng.logistic(0, 3, 200) > 5, sm.add_constant(X)
    fit = cr.Lasso(loss="logistic", lam=5.0).fit(X, labels)
    chances = fit.predict_proba(X)[:, 1]
    covariance = np.linalg.inv(full.T * chances * (1 - chances) @ full)
    table = cr.infer(fit, X, labels, method="debiased").to_frame()
    assert_close(table["coef"], fit.coef_ + (covariance @ full.T @ (labels - chances))[1:], 1e-6)
    assert_close(table["std_error"], np.sqrt(covariance.diagonal()[1:]), 1e-6)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_on_wide_data_it_covers_about_as_often_as_it_says(loss, rng):
    truth, covered = np.r_[1.0, -1.0, 1.0, np.zeros(157)], []
    for _ in range(15):
        X = rng.normal(size=(150, 160)) + 0.5 * rng.normal(size=(150, 1))
        y, lam = X @ truth + rng.normal(size=150), 25.0
        if loss == "logistic":
            y, lam = rng.random(150) < expit(X @ truth), 10.0
        table = cr.infer(cr.Lasso(loss=loss, lam=lam), X, y, method="debiased").to_frame(0.9)
        covered.append((table["lower"] < truth) & (truth < table["upper"]))
    assert 0.87 < np.mean(covered) < 0.95
    assert np.mean(covered, axis=0)[:3].mean() > (0.75 if loss == "squared" else 0.5)


@pytest.mark.parametrize("rule", ["holm", "bonferroni", "bh", "by"])
def test_adjusted_p_values_pass_over_a_constant_column(rule):
    X, y = make_data(40, 60)
    X[:, 9] = 2.0
    table = cr.infer(cr.Lasso(lam=10.0), X, y, method="debiased", adjust=rule).to_frame().dropna()
    theirs = multipletests(
        table["p_value"], method={"bh": "fdr_bh", "by": "fdr_by"}.get(rule, rule)
    )
    assert len(table) == 59
    np.testing.assert_allclose(table["p_adjusted"], theirs[1])

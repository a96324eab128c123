"""Each study against theory, and the five examples against an independent simulation."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close
from scipy import stats

from convexreg.simulation import Scenario, studies

# Median model errors and mean counts of zeros from 4,000 data sets, in plain NumPy.
# Rows follow `six_methods`; columns are examples 1 to 5.
INDEPENDENT_ERRORS = np.array(
    [
        [5.35, 5.35, 2.37, 5.32, 146.2],
        [3.55, 2.00, 2.19, 2.23, 40.7],
        [3.54, 2.64, 0.90, 4.01, 64.2],
        [3.29, 2.16, 0.72, 3.93, 57.9],
        [3.95, 3.44, 0.83, 4.93, 88.7],
        [4.07, 3.45, 1.01, 5.59, 104.8],
    ]
)
INDEPENDENT_ZEROS = np.array(
    [
        [0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0],
        [2.9, 3.6, 4.5, 2.5, 16.8],
        [3.0, 3.7, 4.6, 2.5, 20.4],
        [3.8, 4.4, 5.2, 3.5, 21.1],
        [4.5, 5.3, 5.6, 4.3, 26.7],
    ]
)


def drawn(study):
    """The study's table, once its figure has been drawn."""
    study.plot().canvas.draw()
    return study.table


def test_the_five_examples_agree_with_an_independent_simulation():
    study = studies.five_examples(60)
    assert drawn(study).loc[(2, "ridge, CV"), "paper_model_error"] == 0.27
    for example, run in study.simulations.items():
        # A sign test: the independent median should split our errors about evenly.
        errors = run.results["model_error"].to_numpy().reshape(60, 6)
        below = (errors < INDEPENDENT_ERRORS[:, example - 1]).sum(axis=0)
        assert (np.abs(below - 30) <= 3.3 * 15**0.5).all()
        summary = run.summary()
        misses = np.abs(summary["mean_zeros"] - INDEPENDENT_ZEROS[:, example - 1])
        assert (misses <= 3.3 * summary["mean_zeros_se"] + 0.05).all()


def test_collinearity_inflates_the_spread_as_theory_says():
    table = drawn(studies.collinearity(400))
    np.testing.assert_allclose(table["std"], table["theory_std"], rtol=0.1)
    np.testing.assert_allclose(table["correlation_of_estimates"], [-0.2, -0.99], atol=0.12)


def test_the_lasso_trades_variance_for_bias():
    study = studies.bias_variance(30)
    totals = drawn(study).groupby("method").sum()
    assert totals.loc["lasso, CV", "mse"] < 0.7 * totals.loc["OLS", "mse"]
    along = study.simulations["path"].bias_variance().groupby("method").sum()
    assert along["variance"].is_monotonic_decreasing
    assert along["mse"].min() < along["mse"].iloc[[0, -1]].min()


def test_ols_becomes_normal():
    table = drawn(studies.ols_normality(500, sizes=(6, 300)))
    assert table.loc[300, "ks_distance"] < 1.63 / 500**0.5
    assert table.loc[300, "variance_over_limit"] == pytest.approx(1, abs=0.2)
    assert table.loc[6, "variance_over_limit"] > 2


def test_the_lasso_is_consistent_only_if_its_penalty_grows_slower_than_n():
    table = drawn(studies.lasso_consistency(30, sizes=(50, 5000)))
    assert table.loc[("λₙ = λ₀·√n", 5000), "distance_to_truth"] < 0.05
    assert table.loc[("λₙ = λ₀·n", 5000), "distance_to_truth"] == pytest.approx(2**0.5 / 3, 0.05)
    assert table.loc[("λₙ = λ₀·n", 5000), "distance_to_limit"] < 0.05


def test_both_limits_solve_their_textbook_problems():
    beta, C = np.array([1.0, 0, -0.5]), 0.6 * np.eye(3) + 0.4
    scenario, u = Scenario(beta, n=1, covariance=C, sigma=2.0), cp.Variable(3)
    cp.Problem(cp.Minimize(cp.quad_form(u - beta, C) + 0.7 * cp.norm1(u))).solve("CLARABEL")
    assert_close(studies.lasso_limit(scenario, 0.7), u.value, 1e-6)
    # With λ₀ = 0 a draw is C⁻¹W, which gives away the W behind each seed.
    noises = studies.sample_limit_law(scenario, 0.0, 5) @ C
    for W, draw in zip(noises, studies.sample_limit_law(scenario, 3.0, 5), strict=True):
        objective = cp.quad_form(u, C) - 2 * u @ W + 3 * (u[0] + cp.abs(u[1]) - u[2])
        cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
        assert_close(draw, u.value, 1e-5)


def test_the_limit_law_has_its_point_mass_at_zero():
    masses = drawn(studies.lasso_limit_law(600, sizes=(1000,)))["mass_at_0"]
    # The signs' pulls on the middle column cancel, and 0.6 of its variance is its own.
    theory = 2 * stats.norm.cdf(1 / 0.6**0.5) - 1
    for n in (1000, "limit"):
        assert masses[n].tolist() == [0, pytest.approx(theory, abs=0.05), 0]


def test_the_risks_approach_their_limits():
    risks = drawn(studies.signal_plus_noise(10, bounds=[0.5, 2.0]))["risk"]
    np.testing.assert_allclose(risks, [1, 1, 0.5, 1, 0.5, 2, 1 / 3, 2 / 3], atol=0.02)


def test_the_lasso_wins_at_weak_signals_and_best_subset_at_strong_ones():
    errors = drawn(studies.subset_or_lasso(20, snrs=(0.25, 6.0), p=12))["relative_test_error"]
    assert errors[0.25, "lasso"] < errors[0.25, "best subset"]
    assert errors[6.0, "best subset"] < errors[6.0, "lasso"]

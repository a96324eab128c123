"""The simulation's data, metrics and bookkeeping, against theory and plain loops."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import linear_model
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeRegressor

import convexreg as cr
from convexreg.simulation import (
    Scenario,
    james_stein,
    nested_gic,
    replications,
    scenarios,
    simulate,
)
from convexreg.tuning import Tuned

FIRST = scenarios.devine(1)
AR = 0.5 ** np.abs(np.subtract.outer(np.arange(8), np.arange(8)))


class Calls(BaseEstimator):
    """Hands its data to a function, and predicts |x₀|."""

    def __init__(self, function):
        self.function = function

    def fit(self, X, y):
        self.function(X, y)
        return self

    def predict(self, X):
        return np.abs(X[:, 0])


@pytest.mark.parametrize("covariance", [0.5, AR])
@pytest.mark.parametrize("noise", [None, stats.expon(3, 7)])
def test_draws_follow_the_scenario(covariance, noise):
    scenario = Scenario(
        FIRST.beta, n=100_000, covariance=covariance, snr=2, noise=noise, intercept=4
    )
    X, y = scenario.draw(0)
    errors = y - X @ FIRST.beta
    assert_close(np.cov(X.T), AR, 0.02)
    assert errors.mean() == pytest.approx(4, abs=0.04)
    assert errors.var() == pytest.approx(FIRST.beta @ AR @ FIRST.beta / 2, rel=0.03)
    assert stats.skew(errors) == pytest.approx(0 if noise is None else 2, abs=0.1)


def test_the_sparse_designs():
    assert np.flatnonzero(scenarios.hastie(1, s=3).beta).tolist() == [0, 1, 2]
    assert np.flatnonzero(scenarios.hastie(1, p=9, s=3, spaced=True).beta).tolist() == [0, 4, 8]


def test_ols_has_its_theoretical_error_and_honest_standard_errors():
    run = simulate(FIRST, {"OLS": cr.OLS(fit_intercept=False)}, 1000)
    row, errors = run.summary().loc["OLS"], run.results["model_error"]
    assert abs(row["mean_model_error"] - 9 * 8 / 11) < 3 * row["mean_model_error_se"]
    resampled = np.median(np.random.default_rng(0).choice(errors, (500, 1000)), axis=1)
    assert row["median_model_error_se"] == pytest.approx(resampled.std(), rel=0.3)
    parts = run.bias_variance().loc["OLS"]
    np.testing.assert_allclose(parts["variance"], 9 / 11 * np.linalg.inv(AR).diagonal(), rtol=0.2)
    assert_close(parts["mse"], parts["variance"] + parts["bias"] ** 2)


def test_metrics_equal_a_plain_loop_on_data_that_no_method_can_spoil():
    seen = []

    def spoil(X, y):
        seen.append((X.copy(), y.copy()))
        X[:], y[:] = 0, 0

    run = simulate(FIRST, {"spoiler": Calls(spoil), "lasso": cr.Lasso(lam=20)}, 12)
    fits = [cr.Lasso(lam=20).fit(*data) for data in seen]
    coefs = np.array([fit.coef_ for fit in fits])
    errors = np.einsum("ri,ij,rj->r", coefs - FIRST.beta, AR, coefs - FIRST.beta)
    rows = run.results.query("method == 'lasso'")
    assert_close(rows["model_error"], errors)
    assert_close(rows["prediction_error"], 9 + errors + [fit.intercept_**2 for fit in fits])
    assert_close(rows["true_positives"], np.count_nonzero(coefs[:, [0, 1, 4]], axis=1))
    assert_close(rows["false_positives"], np.count_nonzero(coefs[:, [2, 3, 5, 6, 7]], axis=1))
    assert_close(rows["exact_support"], (np.sign(coefs) == np.sign(FIRST.beta)).all(axis=1))
    assert_close(run.inclusion().loc["lasso"], (coefs != 0).mean(axis=0))
    summary = run.summary().loc["lasso"]
    assert summary["median_model_error"] == pytest.approx(np.median(errors))
    assert summary["mean_zeros_se"] == pytest.approx(stats.sem((coefs == 0).sum(axis=1)))


def test_a_pipeline_shows_its_slopes_and_a_nonlinear_fit_has_none():
    pipeline = make_pipeline(StandardScaler(), linear_model.Lasso(1.0, tol=1e-12))
    methods = {"own": cr.Lasso(lam=20), "pipeline": pipeline, "bent": Calls(lambda X, y: None)}
    run = simulate(FIRST, methods, 10)
    assert_close(run.coefs["pipeline"], run.coefs["own"].to_numpy(), 1e-8)
    summary = run.summary()
    assert summary.loc["pipeline", "mean_zeros"] == summary.loc["own", "mean_zeros"] > 0
    assert run.coefs["bent"].isna().all(axis=None)
    # |x₀| has mean square 1 and is uncorrelated with x'β.
    expected = 9 + 1 + FIRST.beta @ AR @ FIRST.beta
    assert summary.loc["bent", "mean_prediction_error"] == pytest.approx(expected, rel=0.03)


def test_a_fixed_real_x(diabetes):
    X = diabetes[0].assign(sex=diabetes[0]["sex"].astype("category")).rename(columns={"bp": "$b_$"})
    scenario = Scenario(np.arange(10.0), X=X, sigma=5, intercept=100)
    run = simulate(scenario, {"$_$": cr.OLS(), "mean": DummyRegressor()}, 200)
    row = run.summary().loc["$_$"]
    assert abs(row["mean_model_error"] - 25 * 10 / 442) < 3 * row["mean_model_error_se"]
    assert row["mean_prediction_error"] == pytest.approx(25 * (1 + 11 / 442), rel=0.003)
    assert run.inclusion()["sex[2.0]"].tolist() == [1, 0]
    for figure in (run.plot(), run.plot_coefficients(), run.plot_histogram("$b_$")):
        figure.canvas.draw()  # raises if a name is read as mathematics
    assert repr(pickle.loads(pickle.dumps(run))) == repr(run)


def test_results_depend_on_the_seed_alone():
    methods = {
        "lasso": Tuned(cr.Lasso(), cv=KFold(3, shuffle=True)),
        "tree": GridSearchCV(ExtraTreeRegressor(), {"max_depth": [3]}, cv=2),
    }
    one = simulate(FIRST, methods, 6, 1).results
    pd.testing.assert_frame_equal(simulate(FIRST, methods, 6, 1, 2).results, one, check_exact=True)
    pd.testing.assert_frame_equal(simulate(FIRST, methods, 2, 1).results, one[:4], check_exact=True)
    assert not simulate(FIRST, methods, 2, 2).results.equals(one[:4])


def test_failures_are_recorded_and_reported():
    def sometimes(X, y):
        if y[0] > 0:
            raise ArithmeticError("no luck")

    methods = {"fragile": Calls(sometimes), "sound": cr.OLS(), "no level": cr.Lasso()}
    with pytest.warns(FitFailedWarning, match="of 30 fits failed"):
        run = simulate(FIRST, methods, 10)
    summary = run.summary()
    assert (summary["fits"] + summary["failures"] == 10).all()
    assert 0 == summary["failures"]["sound"] < summary["failures"]["fragile"] < 10
    assert "ArithmeticError: no luck" in run.failures["failure"].tolist()
    assert len(run.plot_coefficients().axes) == 3


@pytest.mark.parametrize("in_a_kernel", [False, True])
def test_an_interrupt_keeps_the_finished_replications(in_a_kernel):
    calls = []

    def interrupt(X, y):
        calls.append(None)
        if len(calls) == 4 and in_a_kernel:
            raise SystemError from KeyboardInterrupt()
        if len(calls) == 4:
            raise KeyboardInterrupt

    methods = {"OLS": cr.OLS(), "other": Calls(interrupt)}
    with pytest.warns(UserWarning, match="kept 3 of 50"):
        run = simulate(FIRST, methods, 50)
    assert run.interrupted
    pd.testing.assert_frame_equal(run.results, simulate(FIRST, methods, 3).results)


def test_only_a_long_run_shows_progress(monkeypatch, capsys):
    for seconds, shown in ((1e6, False), (0, True)):
        monkeypatch.setattr(replications, "SECONDS_BEFORE_PROGRESS", seconds)
        simulate(FIRST, {"OLS": cr.OLS()}, 3)
        assert ("example 1" in capsys.readouterr().err) == shown


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"snr": 1}, "exactly one of sigma and snr"),
        ({"n": 2.5}, "n must be a positive integer"),
        ({"covariance": 1.5}, "at most 1"),
        ({"covariance": AR - np.eye(8)}, "positive semidefinite"),
        ({"covariance": np.eye(3)}, "8 × 8"),
        ({"X": np.ones((5, 8))}, "leave those out"),
        ({"X": np.ones((5, 3)), "n": None, "covariance": None}, "X has 3"),
        ({"beta": [0, 0], "sigma": None, "snr": 1}, "Give sigma"),
        ({"beta": [np.nan]}, "finite"),
        ({"noise": "t"}, "SciPy distribution"),
    ],
)
def test_a_bad_scenario_names_its_fault(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        replace(FIRST, **changes)


@given(st.lists(st.integers(-4, 4), min_size=1, max_size=12), st.sampled_from([0, 1, 2, 4.5]))
def test_nested_gic_equals_brute_force(values, weight):
    y = np.array(values, dtype=float)
    size = np.argmin([np.sum(y[m:] ** 2) + weight * 2 * m for m in range(len(y) + 1)])
    assert nested_gic(y, 2.0, weight).tolist() == values[:size] + [0] * (len(y) - size)


def test_james_stein_shrinks_each_row_and_stops_at_zero():
    assert james_stein([[2, -2], [0.5, 0], [0, 0]], 1.0).tolist() == [[1.5, -1.5], [0, 0], [0, 0]]


def test_a_fit_that_warns_is_recorded_and_still_counts():
    class Hasty(cr.OLS):
        def fit(self, X, y):
            warnings.warn("an old name", DeprecationWarning, 2)
            if y[0] > 0:
                warnings.warn("stopped early", RuntimeWarning, 2)
            return super().fit(X, y)

    with pytest.warns(UserWarning, match="of 24 fits gave a warning") as caught:
        run = cr.simulate(cr.scenarios.devine(1), {"hasty": Hasty(), "OLS": cr.OLS()}, 12)
    assert len(caught) == 1
    assert set(run.warnings["warning"]) == {"RuntimeWarning: stopped early"}
    assert 0 < len(run.warnings) < 12
    assert run.summary()["warnings"].tolist() == [len(run.warnings), 0]
    assert run.summary()["fits"].tolist() == [12, 12]

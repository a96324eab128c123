import json
from itertools import product

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data
from scipy import integrate, stats
from sklearn.base import clone

import convexreg as cr
from convexreg.inference.truncated import Truncated, log_tail


def test_the_results_of_selectiveinference(public_data):
    results = json.loads((public_data / "r_results.json").read_text("utf-8"))
    r = results["prostate_lasso2"]["selective"]
    X = pd.read_csv(public_data / "prostate_lasso2.csv")
    y, Z = X.pop("lpsa"), (X - X.mean()) / X.std(ddof=0)
    found = cr.infer(cr.Lasso(lam=r["lam"]), Z, y, sigma=r["sigma"], condition="signs")
    table = found.to_frame(confidence=0.9)
    assert found.method == "selective"
    assert table.index.tolist() == r["columns"]
    assert_close(table["coef"], r["standardized_estimate"], 1e-8)
    assert_close(table["std_error"], r["sd"], 1e-8)
    limits = np.sort(np.abs(np.vstack(found.regions)))
    assert_close(limits.T, [r["truncation_lower"], r["truncation_upper"]], 1e-6)
    one_sided = np.array(r["one_sided_p"])
    np.testing.assert_allclose(table["p_value"], 2 * np.minimum(one_sided, 1 - one_sided), 1e-4)
    misses = np.abs(table[["lower", "upper"]].to_numpy() - r["interval_90"])
    assert (misses < 0.01 * np.diff(r["interval_90"])).all()


MODELS = {
    "lasso": (cr.Lasso(lam=4.0), 8),
    "wide lasso": (cr.Lasso(lam=6.0), 60),
    "weighted lasso": (cr.Lasso(lam=4.0, penalty_weights=[0, 1, 2, np.inf, 0, 0.5, 1, 1]), 8),
    "raw lasso": (cr.Lasso(lam=9.0, standardize=False, fit_intercept=False), 8),
    "stepwise": (cr.Stepwise(k=5), 8),
    "wide stepwise": (cr.Stepwise(k=4), 60),
    "kept": (cr.Stepwise(k=3, keep=[5, 2]), 8),
    "aic": (cr.Stepwise(), 12),
    "bic, known variance": (cr.Stepwise(criterion="bic", noise_variance=0.3), 8),
}


@pytest.mark.parametrize("condition", ["columns", "signs"])
@pytest.mark.parametrize(("model", "p"), MODELS.values(), ids=MODELS)
def test_the_region_is_where_a_refit_selects_the_same(model, p, condition, rng):
    X, y = make_data(30, p, seed=3, rho=0.7)
    weights = rng.uniform(0.5, 2, 30)
    found = cr.infer(model, X, y, weights, method="selective", sigma=1.0, condition=condition)
    chosen = [int(name[1:]) for name in found.coef.index]

    def rows_for(columns):
        """Least squares on these columns, as a linear map of y."""
        part = np.column_stack([X[:, columns], np.ones((30, int(model.fit_intercept)))])
        return np.linalg.solve(part.T * weights @ part, part.T * weights)[: len(columns)]

    def selection(response):
        fit = clone(model).fit(X, response, weights)
        if condition == "columns":
            return np.flatnonzero(fit.coef_).tolist()
        if isinstance(fit, cr.Lasso):
            penalized = np.not_equal(fit.penalty_weights, 0)
            return (np.sign(fit.coef_) * penalized).tolist()
        kept, order = fit.keep or [], [int(name[1:]) for name in fit.steps_["added"][1:]]
        entering = [rows_for(kept + order[: k + 1])[-1] @ response for k in range(len(order))]
        return order, np.sign(entering).tolist()

    maps, seen = rows_for(chosen), selection(y)
    assert_close(found.coef, maps @ y)
    assert_close(found.std_error, np.sqrt(maps**2 @ (1 / weights)))
    for row, region, error in zip(maps, found.regions, found.std_error, strict=True):
        direction = row / weights / (row @ (row / weights))
        ends = region[np.isfinite(region)]
        values = [*ends - 1e-5 * error, *ends + 1e-5 * error, *rng.normal(0, 15 * error, 8)]
        for value in [row @ y, *values]:
            inside = ((region[:, 0] < value) & (value < region[:, 1])).any()
            assert inside == (selection(y + (value - row @ y) * direction) == seen)


def test_conditioning_on_less_gives_shorter_intervals():
    lengths = {"columns": [], "signs": []}
    for seed, condition in product(range(10), lengths):
        X, y = make_data(60, 10, seed, rho=0.3)
        table = cr.infer(cr.Lasso(lam=4.0), X, y, sigma=1.0, condition=condition).to_frame()
        lengths[condition] += (table["upper"] - table["lower"]).tolist()
    assert np.median(lengths["columns"]) < 0.9 * np.median(lengths["signs"])


@pytest.mark.parametrize("region", [(-0.5, 2.0), (-1e-3, np.inf), (-np.inf, 0.02)])
def test_the_limits_and_p_values_are_those_of_a_truncated_normal(region):
    law = Truncated([np.array([region])], np.inf)

    def below(score):
        return stats.truncnorm.cdf(score, *np.add(region, score))

    assert_close([below(each) for each in law.critical_scores(0.9)[:, 0]], [0.95, 0.05], 1e-6)
    for score in (-3.0, 0.4, 50.0):
        above = stats.truncnorm.sf(score, *np.add(region, score))
        expected = 2 * min(below(score), above)
        np.testing.assert_allclose(law.p_values(np.array([score])), expected, 1e-7)


@pytest.mark.parametrize("df", [3, 40, np.inf])
def test_without_truncation_it_is_students_t(df):
    law = Truncated([np.array([[-np.inf, np.inf]])] * 2, df)
    assert_close(law.critical_scores(0.95)[:, 0], stats.t.ppf([0.975, 0.025], df))
    np.testing.assert_allclose(law.p_values(np.array([-1, 30.0])), 2 * stats.t.sf([1, 30], df))


@pytest.mark.parametrize(("t", "df"), [(40.0, 1e6), (60.0, 3000), (500.0, 300), (1e9, 50)])
def test_the_tail_of_t_beyond_underflow(t, df):
    step = (df + t**2) / (df * t)
    share = integrate.quad(
        lambda u: np.exp(stats.t.logpdf(t + u * step, df) - stats.t.logpdf(t, df)), 0, 200
    )[0]
    expected = stats.t.logpdf(t, df) + np.log(share * step)
    assert log_tail(np.array([t]), df)[0] == pytest.approx(expected, abs=1e-6)


def test_null_p_values_are_uniform_with_two_degrees_of_freedom_for_sigma(rng):
    X, p_values = make_data(8, 5)[0], []
    for _ in range(400):
        found = cr.infer(cr.Lasso(lam=1.5), X, rng.normal(size=8), method="selective")
        scores = (found.coef / found.std_error).to_numpy()[:1]
        regions = [(r - found.coef.iloc[0]) / found.std_error.iloc[0] for r in found.regions[:1]]
        p_values += Truncated(regions, found.df).p_values(scores).tolist()
    assert found.df == 2
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    assert np.mean(np.less(p_values, 0.02)) < 0.04


def test_a_huge_effect_has_the_classical_interval():
    X, y = make_data(50, 3)
    y = y + 1e5 * X[:, 0]
    ours, classical = (cr.infer(model, X, y).to_frame() for model in (cr.Lasso(lam=0.01), cr.OLS()))
    assert_close(ours["upper"] - ours["lower"], classical["upper"] - classical["lower"], 1e-4)


@pytest.mark.parametrize(
    "model",
    [
        cr.Regression(penalty=cp.norm1, lam=8.0),
        cr.ElasticNet(lam=8.0, l1_ratio=1.0),
        cr.Lasso(lam=8.0, solver="clarabel"),
        cr.Lasso(lam=16.0, loss=lambda y, fitted: cp.square(y - fitted)),
    ],
    ids=["written", "elastic net", "conic", "twice the loss"],
)
@pytest.mark.parametrize("sigma", [None, 2.0])
def test_the_lasso_however_it_is_stated(model, sigma):
    X, y = make_data(60, 8)
    ours, named = (cr.infer(m, X, y, sigma=sigma).to_frame() for m in (model, cr.Lasso(lam=8.0)))
    assert_close(ours, named.to_numpy(), 1e-6)


def test_units_and_a_repeated_column_change_nothing():
    X, y = make_data(60, 8)
    for model, scaled in (cr.Lasso(lam=8.0), cr.Lasso(lam=8e-7)), (cr.Stepwise(k=5),) * 2:
        expected = cr.infer(model, X, y).to_frame()["p_value"]
        other = np.column_stack([X * 1e6, X[:, 0] * 1e6, np.ones(60)])
        found = cr.infer(scaled, other, y * 1e-7).to_frame()["p_value"]
        np.testing.assert_allclose(np.sort(found), np.sort(expected), 1e-6)


def test_on_wide_data_an_estimated_sigma_is_owned_up_to():
    X, y = make_data(80, 120)
    found = cr.infer(cr.Lasso(lam=25.0), X, y, method="selective")
    known = cr.infer(cr.Lasso(lam=25.0), X, y, sigma=1.0)
    assert_close(found.std_error, known.std_error, 0.25)
    assert "approximate" in repr(found)
    assert "approximate" not in repr(known)

"""Reports, duality, pilots, benchmarks and simulations, with a likelihood and an offset."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import convexreg as cr

RNG = np.random.default_rng(3)
X, OFFSET = RNG.normal(size=(80, 4)), RNG.normal(size=80) / 2
WEIGHTS, ETA = RNG.uniform(0.5, 2, 80), X @ [0.8, -0.5, 0, 0] + OFFSET
Y = {
    "logistic": np.where(RNG.random(80) < expit(ETA - 0.5), "yes", "no"),
    "poisson": RNG.poisson(np.exp(ETA)),
    "gamma": RNG.gamma(3, np.exp(ETA)),
    "cox": np.column_stack([RNG.exponential(np.exp(-ETA)), RNG.random(80) < 0.7]),
    "squared": ETA + RNG.normal(size=80),
}
SMOOTH = ["logistic", "poisson", "gamma", "cox"]


def test_a_fit_and_a_path_report_their_deviance():
    y, model = Y["poisson"], cr.Lasso(loss="poisson", lam=5.0)
    fit = model.fit(X, y, WEIGHTS, OFFSET)
    null = np.exp(OFFSET) * (WEIGHTS @ y) / (WEIGHTS @ np.exp(OFFSET))
    own, base = (
        metrics.mean_poisson_deviance(y, means, sample_weight=WEIGHTS) * WEIGHTS.sum()
        for means in (fit.predict(X, OFFSET), null)
    )
    assert (fit.deviance_, fit.null_deviance_) == pytest.approx((own, base))
    assert fit.summary().facts["deviance explained"] == f"{1 - own / base:.2%}"
    path = model.path(X, y, WEIGHTS, OFFSET, lams=[1e4, 5.0])
    assert_close(path.to_frame()["deviance_explained"], [0, 1 - own / base], 1e-9)
    assert not hasattr(fit.set_params(loss="squared").fit(X, y), "deviance_")
    assert fit.path(X, y, lams=[5.0]).deviance_explained == pytest.approx([fit.score(X, y)])


@pytest.mark.parametrize(
    ("loss", "name"),
    [("logistic", "odds_ratio"), ("poisson", "rate_ratio"), ("cox", "hazard_ratio")],
)
def test_a_ratio_is_the_effect_of_one_unit(loss, name):
    fit = cr.Tuned(cr.Lasso(loss=loss), grid=[2.0]).fit(X, Y[loss])
    assert_close(fit.to_frame()[name], np.exp(fit.linear_predictor(np.eye(4)) - fit.intercept_))
    assert name in repr(fit.summary())
    assert 0 < fit.deviance_ < fit.null_deviance_


@pytest.mark.parametrize("loss", SMOOTH)
def test_duality(loss):
    model = cr.Lasso(loss=loss, t=0.6, class_weight={"yes": 2} if loss == "logistic" else None)
    dual = cr.Duality(model, X, Y[loss], WEIGHTS, OFFSET)
    assert_close(dual.beta, model.fit(X, Y[loss], WEIGHTS, OFFSET).standardized_coef_)
    for each in dual, pickle.loads(pickle.dumps(dual)):
        assert each.correlations.abs().max() == pytest.approx(model.lam_)
        assert each.dual_point.sum() == pytest.approx(0, abs=1e-8)
        values = each.dual_function(model.lam_ * np.array([0.8, 1, 1.2]))
        assert values.max() == values[1] == pytest.approx(each.f())
    assert "dual value" in repr(dual)
    assert dual.plot().axes


@pytest.mark.parametrize("loss", ["poisson", "squared"])
def test_a_tuned_model_is_tuned_with_the_offset(loss):
    tuned, data = cr.Tuned(cr.Lasso(loss=loss), grid=[1.0, 8.0]), (X[:, :2], Y[loss])
    dual = cr.Duality(tuned, *data, offset=OFFSET)
    forms = cr.compare_forms(tuned, *data, offset=OFFSET, ts=[dual.t], solver="auto")
    figure = cr.plot_geometry(tuned, *data, offset=OFFSET)
    tuned.fit(*data, offset=OFFSET)
    assert_close(dual.beta, tuned.standardized_coef_)
    assert forms.table["lam"][0] == pytest.approx(tuned.lam_)
    points = np.vstack([line.get_xydata() for line in figure.axes[0].lines])
    assert np.abs(points - dual.beta).max(axis=1).min() < 1e-9


def test_subsets_are_compared_with_the_offset():
    y = Y["squared"]
    shifted = cr.compare_forms(cr.BestSubset(), X, y - OFFSET).table
    pd.testing.assert_frame_equal(
        cr.compare_forms(cr.BestSubset(), X, y, None, OFFSET).table, shifted
    )


@pytest.mark.parametrize(
    ("loss", "pilot", "offset"),
    [
        ("logistic", LogisticRegression(class_weight={"yes": 3, "no": 1}), None),
        ("logistic", cr.Ridge(loss="logistic", lam=2.0, class_weight={"yes": 3}), OFFSET),
        ("logistic", cr.Tuned(cr.Ridge(loss="logistic"), grid=[1.0, 9.0]), OFFSET),
        ("cox", cr.Tuned(cr.Ridge(loss="cox"), grid=[1.0, 9.0]), OFFSET),
        ("poisson", cr.Ridge(loss="poisson", lam=2.0), OFFSET),
        ("poisson", cr.Ridge(lam=2.0), OFFSET),
    ],
)
def test_a_pilot_sees_the_labels_and_the_offset(loss, pilot, offset):
    given = {"sample_weight": WEIGHTS} | ({} if offset is None else {"offset": offset})
    first = np.ravel(pilot.fit(X, Y[loss], **given).coef_)
    fits = [
        cr.AdaptiveLasso(loss=loss, lam=1.0, pilot=each).fit(X, Y[loss], **given)
        for each in (pilot, first)
    ]
    assert_close(fits[0].coef_, fits[1].coef_, 1e-7)


def test_a_pilot_that_would_drop_the_offset_is_refused():
    model = cr.AdaptiveLasso(loss="poisson", lam=1.0, pilot=PoissonRegressor())
    with pytest.raises(ValueError, match="takes no offset"):
        model.fit(X, Y["poisson"], offset=OFFSET)


def test_solvers_are_benchmarked_on_every_likelihood(worker):
    for loss in SMOOTH:
        model = cr.Lasso(loss=loss, lam=4.0)
        run = cr.benchmark_solvers(
            model, X, Y[loss], ["auto", "clarabel"], offset=OFFSET, sizes=[60], repeats=1
        )
        table = run.to_frame()
        assert table["status"].tolist() == ["optimal"] * 4, table["reason"].tolist()
        spent = model.fit(X[:60], Y[loss][:60], offset=OFFSET[:60]).t_
        assert table["level"].tolist() == pytest.approx([4.0, 4.0, spent, spent])


def test_a_classifier_from_outside_is_judged_by_the_certificate(worker):
    peers = {
        "right": LogisticRegression(C=1 / 4, tol=1e-12),
        "wrong": LogisticRegression(C=1.0),
    }
    model = cr.Ridge(loss="logistic", lam=2.0)
    run = cr.benchmark_solvers(model, X, Y["logistic"], peers, form="penalized", repeats=1)
    right, wrong = run.to_frame()["raw_gap"]
    assert right < 1e-9 < 1e-3 < wrong


@pytest.mark.parametrize(("outcome", "loss"), [("binary", "logistic"), ("count", "poisson")])
def test_simulated_outcomes_follow_their_law_and_are_judged_on_it(outcome, loss):
    beta, rows = [0.9, 0, -0.5, 0], np.tile(X, (1500, 1))
    new, y = cr.Scenario(beta, X=rows, intercept=0.4, outcome=outcome).draw(0)
    large = cr.OLS(loss=loss).fit(new, y)
    np.testing.assert_allclose([large.intercept_, *large.coef_], [0.4, *beta], atol=0.03)

    fixed = cr.Lasso(loss=loss, lam=0, constraints=lambda b: [b == [0.5, 0.2, 0, 0]])
    fixed.set_params(fit_intercept=False)
    scenario = cr.Scenario(beta, X=X, intercept=0.4, outcome=outcome)
    run = cr.simulate(scenario, {"fixed": fixed}, n_reps=2)
    row, fit = run.results.iloc[0], fixed.fit(new, y)
    assert row["prediction_error"] == pytest.approx(fit.deviance_ / len(y), rel=0.015)
    assert row["excess_deviance"] == pytest.approx(
        (fit.deviance_ - large.deviance_) / len(y), rel=0.04
    )
    assert row["model_error"] == pytest.approx(np.var(X @ (fit.coef_ - beta)))
    if outcome == "binary":
        assert row["misclassification"] == pytest.approx(1 - fit.score(new, y), abs=0.005)
    assert "mean_excess_deviance" in repr(run) + str(list(run.summary()))
    assert run.plot("excess_deviance").axes


def test_any_classifier_is_simulated():
    scenario = cr.Scenario([2.0, 0, -1], n=80, outcome="binary")
    methods = {
        "ours": cr.Ridge(loss="logistic", lam=0.5),
        "theirs": make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10)),
        "tree": DecisionTreeClassifier(max_depth=2),
    }
    run = cr.simulate(scenario, methods, n_reps=3)
    assert_close(run.coefs["ours"].to_numpy(), run.coefs["theirs"].to_numpy(), 1e-6)
    assert run.coefs["tree"].isna().all(axis=None)
    assert run.summary()["mean_misclassification"].idxmax() == "tree"


def test_bad_scenarios_are_refused():
    with pytest.raises(ValueError, match="leave out sigma"):
        cr.Scenario([1.0], n=9, sigma=1, outcome="binary")
    with pytest.raises(ValueError, match="outcome must be"):
        cr.Scenario([1.0], n=9, outcome="ordinal")
    with pytest.raises(ValueError, match="log scale"):
        cr.Scenario([1.0], n=9, intercept=150, outcome="count").draw()

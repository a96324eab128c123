"""Summaries, plots, and life among scikit-learn's tools."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data
from matplotlib.text import Text
from scipy import stats
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import convexreg as cr

X, y = make_data(40, 3)
AWKWARD = pd.DataFrame(X, columns=["<b>x</b>", r"$\cost$", "_lam"])


def test_ols_inference_matches_the_textbook(rng):
    line, fit = stats.linregress(X[:, 0], y), cr.OLS().fit(X[:, :1], y)
    ours = [fit.std_errors_[0], fit.p_values_[0], fit.intercept_std_error_, fit.r_squared_]
    assert ours == pytest.approx([line.stderr, line.pvalue, line.intercept_stderr, line.rvalue**2])
    fit = cr.OLS().fit(X, y)
    assert_close(fit.correlations_, np.corrcoef(X.T))
    assert_close(fit.vif_, np.diag(np.linalg.inv(np.corrcoef(X.T))))

    weights = rng.uniform(0, 2, 40) * (np.arange(40) >= 5)
    fit, full = cr.OLS().fit(X, y, weights), np.column_stack([np.ones(40), X])
    variance = weights @ (y - fit.predict(X)) ** 2 / (35 - 4)
    errors = np.sqrt(variance * np.diag(np.linalg.inv(full.T * weights @ full)))
    assert_close([fit.intercept_std_error_, *fit.std_errors_], errors)


@pytest.mark.parametrize("model", [cr.OLS(), cr.Lasso(s=0.9)])
def test_names_stay_text_in_summaries(model):
    summary = model.fit(AWKWARD, y).summary()
    assert all(name in str(summary) for name in AWKWARD)
    assert "&lt;b&gt;x&lt;/b&gt;" in summary._repr_html_()
    assert "<b>x" not in summary._repr_html_()


@pytest.mark.parametrize(
    "draw",
    [
        lambda X: cr.Lasso().path(X, y).plot(),
        lambda X: cr.Lasso().knots(X, y).plot("t"),
        lambda X: cr.compare_forms(cr.Lasso(), X, y, n_points=4).plot(),
        lambda X: cr.plot_geometry(cr.Lasso(s=0.5), X, y),
    ],
)
def test_names_stay_text_in_plots(draw):
    frame = AWKWARD.iloc[:, 1:]
    figure = draw(frame)
    figure.canvas.draw()
    assert set(frame) <= {text.get_text() for text in figure.findobj(Text)}


@pytest.mark.parametrize(
    ("model", "axes"),
    [
        (cr.BestSubset(k=1), [0, 1]),
        (cr.Stepwise(k=1), [0, 1]),
        (cr.Tuned(cr.BestSubset(), grid=[1]), [0, 1]),
        (cr.BestSubset(k=0, keep=[1]), [1]),
        (cr.BestSubset(k=1, selection_constraints=lambda z: [z[1] == 0]), [0]),
        (cr.BestSubset(k=0), []),
    ],
)
def test_the_set_of_a_subset_is_its_axes(model, axes):
    (ax,) = cr.plot_geometry(model, X[:, :2], y).axes
    assert not [each for each in ax.collections if each.filled]
    spans = [np.ptp(line.get_xydata(), axis=0) for line in ax.lines if line.get_color() == "C0"]
    assert [span.argmax() for span in spans] == axes
    assert [span.max() for span in spans] == pytest.approx([np.ptp(ax.get_xlim())] * len(axes))


@pytest.mark.parametrize(
    ("model", "cost"),
    [
        (cr.Lasso(s=0.5), lambda size: size),
        (cr.Bridge(gamma=0.5, lam=20), np.sqrt),
        (cr.MCP(lam=60), lambda size: np.minimum(size, 4.5) * (9 - np.minimum(size, 4.5))),
    ],
)
def test_the_shaded_set_is_where_the_penalty_is_below_that_of_the_fit(model, cost, rng):
    (ax,) = cr.plot_geometry(model, X[:, :2], y).axes
    (fill,) = (each for each in ax.collections if each.filled)
    points = rng.uniform(*ax.get_xlim(), (2000, 2))
    budget = cost(np.abs(model.fit(X[:, :2], y).standardized_coef_)).sum()
    inside = cost(np.abs(points)).sum(axis=1) <= budget
    assert 0.02 < inside.mean() < 0.9
    assert (fill.get_paths()[0].contains_points(points) == inside).mean() > 0.995


def test_the_plot_of_the_dual_function_peaks_at_the_multiplier():
    dual = cr.Duality(cr.Lasso(s=0.5), X, y)
    lams, values = dual.plot().axes[0].lines[1].get_data()
    assert (lams[values.argmax()], values.max()) == pytest.approx((dual.lam, dual.f()))


def test_a_predictor_named_like_a_level_keeps_its_own_column():
    path = cr.Lasso().path(pd.DataFrame(X, columns=["t", "u", "v"]), y, n_points=3)
    assert_close(path.to_frame()[["t", "coef[t]"]], np.column_stack([path.ts, path.coefs[:, 0]]))


def test_pipelines_and_grid_searches():
    model = make_pipeline(StandardScaler(), cr.Regression(penalty=lambda b: cp.norm1(b)))
    search = GridSearchCV(model, {"regression__lam": [1, 50]}, cv=3).fit(X, y)
    scores = [cross_val_score(cr.Lasso(lam=lam), X, y, cv=3).mean() for lam in (1, 50)]
    assert_close(search.cv_results_["mean_test_score"], scores, 1e-6)


@pytest.mark.parametrize("model", [cr.OLS(), cr.Lasso(s=0.9), cr.Ridge(t=1e4)], ids=str)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_accepts_ols_and_the_constrained_form(model):
    results = check_estimator(model, on_fail=None)
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]

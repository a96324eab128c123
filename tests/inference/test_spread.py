import tracemalloc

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


@pytest.mark.parametrize("shape", [(200, 6), (20, 50)])
def test_ridge_with_free_and_excluded_columns_is_a_linear_map_of_y(shape):
    X, y = make_data(*shape)
    weights = np.r_[0, 0, np.inf, np.linspace(0.1, 9, shape[1] - 3)]
    model = cr.Ridge(lam=3, penalty_weights=weights)
    linear = np.array([model.fit(X, unit).coef_ for unit in np.eye(len(y))])
    assert_close(cr.standard_errors(model, X, y, sigma=2), 2 * np.linalg.norm(linear, axis=0))


def test_wide_ridge_needs_memory_of_the_order_of_x():
    X, y = make_data(50, 8000)
    cr.standard_errors(cr.Ridge(lam=3), X, y, sigma=1)  # so that nothing is left to import
    tracemalloc.start()
    cr.standard_errors(cr.Ridge(lam=3), X, y, sigma=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * X.nbytes


def test_drawing_groups_matches_the_clustered_errors():
    groups = np.arange(600) // 3
    data = X[groups], y[groups]
    table = cr.bootstrap(cr.OLS(), *data, groups=groups.astype(str), n_resamples=400).to_frame()
    expected = cr.infer(cr.OLS(), *data, groups=groups).std_error
    np.testing.assert_allclose(table["std_error"], expected, rtol=0.15)


def test_a_group_shares_a_fold_in_every_resample(rng):
    groups = np.arange(120) // 4
    X, y = rng.normal(size=(30, 40))[groups], rng.normal(size=30)[groups]
    sizes = [
        (cr.bootstrap(cr.Tuned(cr.Lasso()), X, y, groups=g, n_resamples=6).samples != 0).sum().sum()
        for g in (groups, None)
    ]
    assert sizes[0] < sizes[1] / 2


def test_offsets_follow_their_rows(rng):
    offset = 10 * rng.normal(size=200)
    shifted = cr.bootstrap(cr.Lasso(lam=9), X, y + offset, offset=offset, n_resamples=3)
    pd.testing.assert_frame_equal(
        shifted.samples, cr.bootstrap(cr.Lasso(lam=9), X, y, n_resamples=3).samples
    )


def test_labels_of_any_type_and_a_class_of_one_row():
    rare, model = np.arange(200) == 5, cr.Ridge(loss="logistic", lam=1)
    named = cr.bootstrap(model, X, np.where(rare, "yes", "no").tolist(), n_resamples=10)
    pd.testing.assert_frame_equal(
        named.samples, cr.bootstrap(model, X, rare, n_resamples=10).samples
    )


def test_several_responses_have_a_slope_for_each():
    both = cr.bootstrap(LinearRegression(), X, np.column_stack([y, -2 * y]), n_resamples=5)
    alone = cr.bootstrap(LinearRegression(), X, y, n_resamples=5)
    assert_close(both.samples[1], -2 * alone.samples.to_numpy())


def test_the_table_and_the_plot_say_that_they_show_a_spread():
    resampled = cr.bootstrap(cr.Lasso(lam=25), X, y, n_resamples=20)
    assert "spread of the estimate" in repr(resampled)
    ax = resampled.plot(confidence=0.8).axes[0]
    assert ax.get_title().startswith("Spread of the estimate")
    ends = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    assert_close(ends, resampled.samples.quantile([0.1, 0.9]).T.to_numpy())

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data
from sklearn.linear_model import LinearRegression

import convexreg as cr

X, y = make_data(60, 8)
WIDE, SQUARE = make_data(40, 60), make_data(40, 35)


@pytest.mark.parametrize(
    ("model", "data", "options", "method"),
    [
        (cr.OLS(), (X, y), {}, "wald"),
        (cr.Ridge(lam=0), (X, y), {}, "wald"),
        (cr.OLS(constraints=lambda b: [b >= 0]), (X, y), {}, "split"),
        (cr.Lasso(lam=9), (X, y), {}, "selective"),
        (cr.Lasso(t=3), (X, y), {}, "split"),
        (cr.Lasso(s=0.5), (X, y), {"sigma": 1}, "split"),
        (cr.RelaxedLasso(lam=9, phi=0), (X, y), {}, "split"),
        (cr.ElasticNet(lam=9), (X, y), {}, "split"),
        (cr.Dantzig(lam=9), (X, y), {}, "split"),
        (cr.Tuned(cr.Lasso()), (X, y), {"sigma": 1}, "split"),
        (cr.Lasso(lam=9), (X, y), {"errors": "robust"}, "split"),
        (cr.Lasso(lam=9), (X, y), {"groups": np.arange(60) // 3}, "split"),
        (cr.Lasso(lam=9), WIDE, {}, "split"),
        (cr.Lasso(lam=9), SQUARE, {}, "split"),
        (cr.Lasso(lam=9), WIDE, {"sigma": 1}, "selective"),
        (cr.Stepwise(k=3), (X, y), {}, "selective"),
        (cr.Stepwise(), (X, y), {}, "split"),
        (cr.Stepwise(), (X, y), {"sigma": 1}, "selective"),
        (cr.Stepwise(noise_variance=1.0), (X, y), {}, "selective"),
        (cr.Stepwise(k=2, groups=np.arange(8) // 2), (X, y), {}, "split"),
        (cr.Stepwise(k=3, direction="backward"), (X, y), {}, "split"),
    ],
)
def test_auto_takes_a_method_that_is_valid(model, data, options, method):
    assert cr.infer(model, *data, **options).method == method


def test_a_tuned_level_is_not_taken_for_a_fixed_one():
    tuned = cr.Tuned(cr.Lasso()).fit(X, y)
    chosen, expected = pickle.loads(pickle.dumps(tuned.best_estimator_)), cr.infer(tuned, X, y)
    pd.testing.assert_frame_equal(cr.infer(chosen, X, y).to_frame(), expected.to_frame())
    for model in (tuned, chosen):
        with pytest.raises(ValueError, match="tuned on the same data"):
            cr.infer(model, X, y, method="selective")
    assert cr.infer(chosen.set_params(lam=5.0), X, y).method == "selective"


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (cr.Lasso(s=0.5), {"method": "selective"}, "not fixed"),
        (cr.Ridge(lam=1), {"method": "selective"}, "lasso and forward stepwise"),
        (cr.Lasso(lam=1), {"method": "wald"}, "without a penalty"),
        (cr.Lasso(lam=1, loss="absolute"), {"method": "debiased"}, "squared loss"),
        (cr.Lasso(), {}, "needs exactly one of"),
        (cr.OLS(), {"method": "exact"}, "method must be one of"),
        (cr.OLS(), {"confidence": 95}, "confidence"),
        (cr.OLS(), {"confidence": 1}, "below 1"),
        (cr.OLS(), {"sigma": 0}, "sigma"),
        (cr.OLS(), {"sigma": 1, "errors": "robust"}, "classical"),
        (cr.OLS(), {"sigma": 1, "groups": np.arange(60) // 2}, "classical"),
        (cr.OLS(loss="absolute"), {"sigma": 1}, "squared loss only"),
        (cr.OLS(loss="absolute"), {"errors": "HC1"}, "bootstrap"),
        (cr.OLS(), {"groups": np.zeros(60)}, "single label"),
        (cr.OLS(), {"groups": np.zeros(59)}, "groups has 59"),
        (cr.OLS(), {"groups": np.arange(60) // 2, "errors": "classical"}, "independent rows"),
        (cr.Ridge(lam=1), {"held_out": 0.01}, "at least two rows"),
    ],
)
def test_what_cannot_be_done_is_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        cr.infer(model, X, y, **options)


def test_a_model_that_leaves_nothing_to_infer_from_is_refused():
    with pytest.raises(ValueError, match="debiased"):
        cr.infer(cr.OLS(), *WIDE)
    with pytest.raises(ValueError, match="sparse fit"):
        cr.infer(cr.Ridge(lam=1), *WIDE, method="debiased")
    with pytest.raises(TypeError, match="convexreg estimator"):
        cr.infer(LinearRegression(), X, y)


@pytest.mark.parametrize("method", ["wald", "selective", "split", "debiased"])
def test_a_result_reports_and_pickles_and_the_model_is_untouched(method):
    model = cr.Lasso(lam=9.0 * (method != "wald"))
    frame = pd.DataFrame(X, columns=["$a$", *"bcdefgh"])
    found = cr.infer(model, frame, y, method=method, confidence=0.9)
    loaded = pickle.loads(pickle.dumps(found))
    table = loaded.to_frame()
    pd.testing.assert_frame_equal(table, found.to_frame())
    assert not hasattr(model, "coef_")
    assert table.columns.tolist() == ["coef", "std_error", "lower", "upper", "p_value"]
    assert ((table["lower"] > 0) | (table["upper"] < 0)).equals(table["p_value"] < 0.1)
    assert "assuming" in repr(loaded)
    assert "90%" in loaded._repr_html_()
    (ax,) = loaded.plot().axes
    assert [label.get_text() for label in ax.get_yticklabels()] == table.index.tolist()
    assert_close(ax.collections[0].get_segments()[0][:, 0], table.iloc[0][["lower", "upper"]])
    (ax,) = loaded.plot(columns=["b"], standardize=True).axes
    ends = (
        table.loc["b", ["lower", "upper"]]
        * X[found.held_out if method == "split" else ..., 1].std()
    )
    assert_close(ax.collections[0].get_segments()[0][:, 0], ends)


@pytest.mark.parametrize("method", ["selective", "split"])
def test_an_empty_selection_is_an_empty_table(method):
    found = cr.infer(cr.Lasso(lam=1e6), X, y, method=method, adjust="bh")
    assert found.to_frame().shape == (0, 6)
    assert "No column was selected" in repr(found)
    assert found.plot().axes


def test_beyond_memory_what_needs_only_the_cross_products_works():
    lazy = da.from_array(X, chunks=(20, 8)), da.from_array(y, chunks=20)
    for model in cr.OLS(), cr.Lasso(lam=9.0), cr.Stepwise(k=3):
        assert_close(
            cr.infer(model, *lazy).to_frame(), cr.infer(model, X, y).to_frame().to_numpy(), 1e-7
        )
    for model, options in (cr.Tuned(cr.Lasso()), {}), (cr.OLS(), {"errors": "robust"}):
        with pytest.raises(ValueError, match="in memory"):
            cr.infer(model, *lazy, **options)

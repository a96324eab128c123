"""Data as users hold it gives the clean result, or an error that names the cause."""

from decimal import Decimal

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_close, make_data
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning
from sklearn.model_selection import cross_val_predict

import convexreg as cr

X, y = make_data(40, 5)
FRAME = pd.DataFrame(X, columns=list("abcde"))
MODELS = [cr.OLS(), cr.Ridge(s=0.5), cr.Lasso(s=0.5), cr.Lasso(s=0.5, solver="clarabel")]
each_model = pytest.mark.parametrize("model", MODELS, ids=str)


def fit(model, *data):
    return clone(model).fit(*data)


def read_only(array):
    array = array.copy(order="K")
    array.flags.writeable = False
    return array


HOLDERS = {
    "list": np.ndarray.tolist,
    "read-only": read_only,
    "fortran": lambda X: read_only(np.asfortranarray(X)),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "uint8": lambda X: X.astype(np.uint8),
    "float32": lambda X: X.astype(np.float32),
    "objects": lambda X: X.astype(object),
    "nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "polars": pl.DataFrame,
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
}


@each_model
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_any_container(model, hold):
    counts = np.round(np.abs(X) * 40) * (X > 0)
    expected = fit(model, counts, y).predict(counts)
    assert_close(fit(model, hold(counts), read_only(y)).predict(hold(counts)), expected)


@each_model
@pytest.mark.parametrize("hold", [np.asarray, np.asfortranarray, sparse.csc_array])
@pytest.mark.parametrize("mean", [0, 1e9])
@pytest.mark.parametrize("weighted", [False, True])
def test_large_data_is_centred_accurately_and_never_written_to(model, hold, mean, weighted, rng):
    X, y = make_data(12_000, 5)
    X = np.round(X * 1024) / 1024  # so that adding the mean is exact
    weights = read_only(rng.uniform(0.5, 2, len(y))) if weighted else None
    shifted = hold(X + np.array([0, mean, 0, 0, 0]))
    before = shifted.copy()
    expected = fit(model, X - X.mean(axis=0), y, np.ones(len(y)) if weights is None else weights)
    assert_close(fit(model, shifted, y, weights).coef_, expected.coef_)
    assert (shifted != before).sum() == 0


@each_model
@given(st.lists(st.integers(-8, 8), min_size=6, max_size=6), st.integers(0, 1000))
def test_units_and_order_change_the_fit_only_as_they_should(model, exponents, seed):
    rng, units = np.random.default_rng(seed), 10.0 ** np.array(exponents)
    rows, columns = rng.permutation(40), rng.permutation(5)
    changed = fit(model, (X * units[:5])[rows][:, columns], (y[rows] + 100) * units[5])
    assert_close(changed.coef_ * units[columns] / units[5], fit(model, X, y).coef_[columns])


@each_model
@pytest.mark.parametrize("value", [0, 0.1, 1e9 / 3])
def test_a_constant_column_gets_zero(model, value, rng):
    weights = rng.uniform(0.1, 3, 40) * 1e11
    padded = fit(model, np.insert(X, 2, value, axis=1), y, weights)
    assert padded.coef_[2] == 0
    assert_close(np.delete(padded.coef_, 2), fit(model, X, y, weights).coef_)


@each_model
def test_degenerate_shapes(model):
    constant = fit(model, X, np.full(40, 0.1))
    assert not constant.coef_.any()
    assert constant.intercept_ == pytest.approx(0.1)
    assert fit(model, X[:, :1], y).certificate_.status == "optimal"
    assert fit(model, X[:2], y[:2]).certificate_.status == "optimal"
    assert fit(model, X[:1], y[:1]).intercept_ == y[0]


def test_ols_splits_evenly_between_duplicates_and_says_so():
    doubled = cr.OLS().fit(np.hstack([X, X[:, :1]]), y)
    assert_close(doubled.coef_[[0, 5]], [cr.OLS().fit(X, y).coef_[0] / 2] * 2)
    assert np.isnan(doubled.std_errors_).tolist() == [True, False, False, False, False, True]
    assert "not unique" in str(doubled.summary())


@pytest.mark.parametrize("model", [cr.Lasso, cr.Ridge])
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_penalty_weights_free_and_exclude_columns(model, solver):
    free = model(lam=50, penalty_weights=[0] * 5, solver=solver).fit(X, y)
    assert_close(free.coef_, cr.OLS().fit(X, y).coef_)
    without = model(s=0.7, penalty_weights={"a": np.inf}, solver=solver).fit(FRAME, y)
    assert_close(without.coef_, [0, *model(s=0.7).fit(X[:, 1:], y).coef_])


@pytest.mark.parametrize("weight", [1e-8, 1e8])
def test_the_grid_spans_the_path_whatever_the_weights(weight):
    path = cr.Lasso(penalty_weights=[weight, 1, 1, 1, 1]).path(X, y)
    assert not path.coefs[0].any()
    assert path.coefs[-1, 1:].all()


def test_columns_are_matched_by_name():
    model = cr.Lasso(s=0.5).fit(FRAME, y)
    assert_close(model.predict(FRAME[list("edcba")]), model.predict(X))
    with pytest.raises(ValueError, match=r"lacks the columns \['a'\].*\['A'\]"):
        model.predict(FRAME.rename(columns={"a": "A"}))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_categories_become_named_dummies(library):
    def frame(teams):
        if library == "pandas":
            return pd.DataFrame({"a": X[:, 0], "team": pd.Categorical(teams)})
        return pl.DataFrame({"a": X[:, 0], "team": pl.Series(teams, dtype=pl.Categorical)})

    teams = np.array(["red", "blue", "green", "blue"] * 10)
    model = cr.OLS().fit(frame(teams), y)
    assert model.to_frame().index.tolist() == ["a", "team[green]", "team[red]"]
    coded = np.column_stack([X[:, 0], teams == "green", teams == "red"])
    assert_close(model.predict(frame(teams)), cr.OLS().fit(coded, y).predict(coded))
    no_intercept = cr.OLS(fit_intercept=False).fit(frame(teams), y)
    assert_close(no_intercept.predict(frame(teams)), model.predict(frame(teams)))
    with pytest.raises(ValueError, match="'team' has the level 'pink'"):
        model.predict(frame(["pink"] * 40))


def arrow_backed(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize("hold", [pa.table, arrow_backed])
@pytest.mark.parametrize(("ordered", "coded"), [(True, ["mid", "high"]), (False, ["low", "mid"])])
def test_an_arrow_dictionary_keeps_its_order_if_it_has_one(hold, ordered, coded):
    doses = np.array(["low", "mid", "high"])
    codes = np.arange(2, 42) % 3
    column = pa.DictionaryArray.from_arrays(codes, doses, ordered=ordered)
    table = hold(pa.table({"dose": pa.chunked_array([column[:7], column[7:]])}))
    model = cr.OLS().fit(table, y)
    assert model.to_frame().index.tolist() == [f"dose[{level}]" for level in coded]
    assert_close(model.predict(table), pd.Series(y).groupby(codes).transform("mean"))


@pytest.mark.parametrize("hold", [pa.table, arrow_backed, pl.from_arrow])
@pytest.mark.parametrize("kind", [pa.decimal64(12, 2), pa.decimal128(12, 2)], ids=str)
def test_decimal_columns(hold, kind):
    cents = [Decimal(f"{value:.2f}") for value in X[:, 0]]
    table = hold(pa.table({"x": pa.array(cents, kind), "gaps": pa.array([None, *cents[1:]], kind)}))
    only_x = hold(pa.table({"x": pa.array(cents, kind)}))
    assert_close(cr.OLS().fit(only_x, y).coef_, np.polyfit(X[:, 0].round(2), y, 1)[:1])
    assert_close(cr.OLS().fit(only_x, table["x"]).coef_, [1])
    with pytest.raises(ValueError, match=r"column 'gaps' \(1 row\)"):
        cr.OLS().fit(table, y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("levels", ["xabc", "abxc"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", [cr.Lasso, cr.Ridge, cr.GroupLasso, cr.AdaptiveLasso, cr.MCP])
def test_a_declared_level_with_no_rows_gets_zero_and_changes_nothing_else(kind, intercept, levels):
    used = FRAME.assign(g=pd.Categorical(list("abca") * 10))
    declared = used.assign(g=used.g.cat.set_categories(list(levels)))
    model = kind(lam=0.5, fit_intercept=intercept)
    found, expected = fit(model, declared, y), fit(model, used, y)
    coefs = found.to_frame()["coef"]
    assert coefs.pop("g[x]") == 0
    pd.testing.assert_series_equal(coefs, expected.to_frame()["coef"])
    new = declared.assign(g=pd.Categorical(["x"] * 40))
    assert_close(found.predict(new), X @ found.coef_[:5] + found.intercept_)


@pytest.mark.parametrize("model", [cr.OLS(), cr.Lasso(lam=0), cr.Stepwise(keep="g")], ids=str)
def test_a_fit_without_a_penalty_names_a_level_with_no_rows(model):
    frame = FRAME.assign(g=pd.Categorical(list("abca") * 10))
    with pytest.warns(UserWarning, match=r"level g\[a\], so"):
        found = fit(model, frame, y, frame.g != "a")
    assert found.to_frame()["coef"]["g[a]"] == 0


def test_rare_levels_survive_cross_validation_and_the_bootstrap():
    levels = ["a", *"bcde", *"fg" * 17, "f"]  # the baseline has one row too
    frame = pl.DataFrame({"x": X[:, 0], "g": pl.Series(levels, dtype=pl.Categorical)})
    assert np.isfinite(cross_val_predict(cr.Ridge(lam=1), frame.to_pandas(), y)).all()
    samples = cr.bootstrap(cr.Ridge(lam=1), frame, y, n_resamples=60).samples
    assert list(samples) == ["x", *(f"g[{level}]" for level in "bcdefg")]
    assert (samples["g[b]"] == 0).mean() == pytest.approx(1 / np.e, abs=0.15)
    assert samples["g[f]"].all()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((FRAME.assign(c=[np.nan, np.inf] + [1] * 38), y), r"column 'c' \(2 rows\)"),
        ((FRAME.assign(c=pd.array([None] + [1] * 39)), y), r"column 'c' \(1 row\)"),
        ((np.ma.masked_greater(X, X.max() - 1e-9), y), r"NaN.*\(1 row\)"),
        ((FRAME.assign(c=["1"] * 39 + ["1,5"]), y), "'c' is not numeric: it holds '1,5'"),
        ((FRAME.assign(c=pd.Timestamp("2020-01-01")), y), "'c' is not numeric.*2020"),
        ((FRAME.set_axis(list("aabcd"), axis=1), y), r"repeats the column names \['a'\]"),
        ((FRAME, pd.Series(y)[::-1]), "different indexes"),
        ((X, np.r_[np.nan, y[1:]]), "y has NaN or infinity in 1 row"),
        ((X, y[1:]), "X has 40 rows, y has 39"),
        ((X, X[:, :2, None]), r"y should be a 1d array; its shape is \(40, 2, 1\)"),
        ((X[:, 0], y), "Reshape your data"),
        ((X * 1e200, y), "overflow"),
        ((X * 1e-200, y), "underflow"),
        ((X, y, -np.ones(40)), "sample_weight is negative"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(ValueError, match=message):
        cr.Lasso(lam=1).fit(*data)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (cr.Lasso(), "exactly one of lam, t and s.*Tuned"),
        (cr.Lasso(lam=1, t=1), "got lam and t"),
        (cr.Lasso(lam=-1), "lam must be a finite number at least 0"),
        (cr.Ridge(t=np.nan), "t must be a finite number"),
        (cr.Lasso(lam=1, penalty_weights=[1, 1]), "has 2 values, but X has 5 columns"),
        (cr.Lasso(lam=1, penalty_weights=[-1] * 5), "non-negative"),
        (cr.Lasso(lam=1, solver="no_such"), "'no_such' is not installed.*clarabel"),
        (cr.Ridge(lam=1, solver="homotopy"), "needs a lasso penalty"),
        (cr.Regression(lam=1, penalty=lambda b: cp.sum(cp.sqrt(b))), "penalty is not convex"),
        (cr.Regression(lam=1, penalty=cp.abs), "must be a scalar"),
        (cr.Regression(loss=lambda y, f: cp.norm1(y - f)), "must be elementwise"),
        (cr.Lasso(lam=1, constraints=lambda b: [cp.norm(b) >= 1]), "Constraint 0 is not convex"),
        (cr.Lasso(lam=1, constraints=lambda b: [b >= 1, cp.sum(b) <= 0]), "infeasible"),
        (cr.Ridge(s=0.5, constraints=lambda b: [b >= 1, cp.norm(b) <= 1]), "infeasible"),
        (cr.Lasso(t=1, solver="osqp", constraints=lambda b: [b >= 1, b <= 0]), "infeasible"),
    ],
)
def test_a_bad_model_is_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert not hasattr(model, "coef_")


def test_a_column_vector_y_is_a_vector():
    with pytest.warns(DataConversionWarning):
        assert_close(cr.OLS().fit(X, y[:, None]).coef_, cr.OLS().fit(X, y).coef_)


def test_a_problem_too_large_for_cvxpy_is_refused():
    huge = sparse.eye_array(40_000, format="csc")
    with pytest.raises(ValueError, match="the limit is 30,000,000"):
        cr.Lasso(lam=1).declare(huge, np.arange(40_000.0))

"""A row keeps its y, its weight and its group, and its copies never meet across a split."""

import cvxpy as cp
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LassoCV, LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import (
    KFold,
    LeaveOneGroupOut,
    PredefinedSplit,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import convexreg as cr

N, COLUMNS = 600, ["a", "b", "c"]


@pytest.fixture
def table(rng):
    X, y = make_data(N, 3)
    group = rng.integers(0, 12, N)
    return pd.DataFrame(X, columns=COLUMNS).assign(
        y=y + group, w=rng.integers(0, 3, N), group=group, key=np.arange(N) % 20, id=np.arange(N)
    )


@pytest.fixture
def unsteady():
    """A scheduler under which a disk shuffle gives another order in each computation."""
    rng = np.random.default_rng(0)

    def get(graph, keys, **options):
        graph = dict(graph.__dask_graph__() if hasattr(graph, "__dask_graph__") else graph)
        salt = int(rng.integers(2**31))
        for key, task in list(graph.items()):
            if isinstance(key, tuple) and key[0].startswith("diskshuffle-"):
                graph["un" + key[0], key[1]] = task
                graph[key] = (
                    lambda f: f.sample(frac=1, random_state=salt),
                    ("un" + key[0], key[1]),
                )
        return dask.get(graph, keys)

    with dask.config.set({"scheduler": get, "dataframe.shuffle.method": "disk"}):
        yield


def merged(table):
    keys = dd.from_pandas(pd.DataFrame({"key": range(20), "z": 1.0}), npartitions=3)
    return dd.from_pandas(table, npartitions=4).merge(keys, on="key", broadcast=False)


def shuffled(table):
    return dd.from_pandas(table, npartitions=4).shuffle("key")


@pytest.mark.parametrize("lazy", [False, True])
def test_groups_and_scores_are_checked_against_the_index(table, lazy):
    X, other = table[COLUMNS], table[::-1]
    fits = cr.OLS().fit(X, table.y), cr.Tuned(cr.Ridge()).fit(X, table.y)
    X = dd.from_pandas(X, npartitions=3) if lazy else X
    with pytest.raises(ValueError, match="X and groups have different indexes"):
        cr.Tuned(cr.Lasso()).fit(X, table.y, groups=other.group)
    for fit in fits:
        with pytest.raises(ValueError, match="X and y have different indexes"):
            fit.score(X, other.y)
        with pytest.raises(ValueError, match="X and sample_weight have different indexes"):
            fit.score(X, table.y, other.w)


def test_the_bootstrap_checks_the_index_for_any_regressor(table):
    with pytest.raises(ValueError, match="X and sample_weight have different indexes"):
        cr.bootstrap(LinearRegression(), table[COLUMNS], table.y, table.w[::-1])


@pytest.mark.parametrize("mix", [merged, shuffled])
def test_columns_of_one_shuffled_frame_stay_paired(table, unsteady, mix):
    lazy = mix(table)
    assert lazy.id.compute().tolist() != lazy.id.compute().tolist()
    fit = cr.OLS().fit(lazy[COLUMNS], lazy.y, lazy.w)
    assert_close(fit.coef_, LinearRegression().fit(table[COLUMNS], table.y, table.w).coef_)
    expected = r2_score(table.y, fit.predict(table), sample_weight=table.w)
    assert fit.score(lazy[COLUMNS], lazy.y, lazy.w) == pytest.approx(expected)
    both = lazy[[*COLUMNS, "y", "w"]].values
    assert fit.score(both[:, :3], both[:, 3], both[:, 4]) == pytest.approx(expected)


@pytest.mark.parametrize("cv", [4, LeaveOneGroupOut()], ids=str)
def test_groups_of_a_shuffled_frame_give_the_folds_that_they_give_in_memory(table, unsteady, cv):
    found, expected = (
        cr.Tuned(cr.Lasso(), cv=cv).fit(rows[COLUMNS], rows.y, rows.w, rows.group).scores_
        for rows in (merged(table), table)
    )
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9)


@pytest.mark.parametrize(
    "call",
    [
        lambda t, fit: cr.OLS().fit(t[COLUMNS].values, t.y.values),
        lambda t, fit: cr.OLS().fit(t[COLUMNS], t.y.compute()),
        lambda t, fit: cr.OLS().fit(t[COLUMNS].compute(), t.y),
        lambda t, fit: cr.OLS().fit(t[COLUMNS], t.y, t.w.values),
        lambda t, fit: fit.score(t[COLUMNS], t.y.values),
        lambda t, fit: cr.Tuned(cr.Lasso()).fit(t[COLUMNS], t.y, groups=t.group.compute()),
        lambda t, fit: cr.Tuned(cr.Lasso(), cv=PredefinedSplit(np.arange(N) % 3)).fit(
            t[COLUMNS], t.y
        ),
        lambda t, fit: cr.OLS().fit(t.set_index("key")[COLUMNS], np.zeros(N)),
    ],
)
def test_rows_whose_pairing_cannot_be_known_are_refused(table, unsteady, call):
    with pytest.raises(ValueError, match=r"cannot be paired.*persist"):
        call(merged(table), cr.OLS().fit(table[COLUMNS], table.y))


@pytest.mark.parametrize("broadcast", [False, True])
def test_a_merge_of_files_has_no_fixed_order_with_any_method(table, tmp_path, broadcast):
    """Dask reads several files as one partition if few of their columns are needed."""
    dd.from_pandas(table, npartitions=8).to_parquet(tmp_path)
    keys = dd.from_pandas(pd.DataFrame({"key": range(20)}), npartitions=3)
    lazy = dd.read_parquet(tmp_path).merge(keys, shuffle_method="tasks", broadcast=broadcast)
    fit = cr.Tuned(cr.Ridge(), grid=[0.0]).fit(lazy[COLUMNS], lazy.y, groups=lazy.group)
    assert_close(fit.coef_, LinearRegression().fit(table[COLUMNS], table.y).coef_)
    with pytest.raises(ValueError, match="cannot be paired"):
        cr.OLS().fit(lazy[COLUMNS].values, lazy.y.values)


def test_a_fixed_order_pairs_with_anything(table, unsteady):
    kept = merged(table).persist()
    fit = cr.OLS().fit(kept[COLUMNS].values, kept.y.compute())
    assert_close(fit.coef_, LinearRegression().fit(table[COLUMNS], table.y).coef_)
    tuned, by_id = cr.Tuned(cr.Lasso(), cv=TimeSeriesSplit(3)), merged(table).set_index("id")
    expected = tuned.fit(table[COLUMNS], table.y).scores_
    pd.testing.assert_frame_equal(tuned.fit(by_id[COLUMNS], table.y).scores_, expected, rtol=1e-9)


def test_plain_folds_need_no_fixed_order(table, unsteady):
    lazy = merged(table)
    expected = cr.Ridge(lam=1.0).fit(table[COLUMNS], table.y).coef_
    for cv in (3, KFold(3)):
        assert_close(
            cr.Tuned(cr.Ridge(), cv=cv, grid=[1.0]).fit(lazy[COLUMNS], lazy.y).coef_, expected
        )


@pytest.mark.parametrize(
    "model",
    [
        cr.Tuned(cr.Lasso()),
        cr.Tuned(cr.Lasso(), cv=ShuffleSplit(5, test_size=0.3, random_state=0)),
        cr.Tuned(cr.Lasso(), cv=list(KFold(4).split(range(60)))),
        cr.Tuned(cr.Lasso(), "loo", grid=[30, 15, 5, 1]),
        cr.Tuned(cr.Lasso(), "bic"),
        cr.AdaptiveLasso(lam=1e-3, pilot=cr.Tuned(cr.Lasso())),
        make_pipeline(StandardScaler(), cr.Tuned(cr.Lasso())),
        make_pipeline(SelectFromModel(cr.Tuned(cr.Lasso()), threshold=1e-9), cr.Ridge(lam=1)),
        LassoCV(alphas=10, eps=0.03),
    ],
    ids=["cv", "splitter", "pairs", "loo", "bic", "pilot", "pipeline", "selector", "LassoCV"],
)
def test_the_bootstrap_of_a_tuned_model_does_not_learn_noise(model, rng):
    """With copies on both sides of a split, about half of the noise columns are chosen."""
    X = rng.normal(size=(60, 50))
    samples = cr.bootstrap(model, X, 3 * X[:, 0] + rng.normal(size=60), n_resamples=8).samples
    assert (samples.iloc[:, 0] > 1).all()
    assert np.count_nonzero(samples) / len(samples) < 14


def test_a_resample_with_folds_is_fitted_as_its_copies_are(table):
    data = table[COLUMNS], table.y, table.w
    with_folds, without = (
        cr.bootstrap(make_pipeline(StandardScaler(), model), *data, n_resamples=4).samples
        for model in (cr.Tuned(cr.Lasso(), grid=[50.0]), cr.Lasso(lam=50.0))
    )
    assert list(with_folds) == COLUMNS
    assert_close(with_folds, without.to_numpy())


SHIFT = np.linspace(0, 5, 40)


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, fit: cp.square(y - fit - SHIFT),
        lambda y, fit: cp.multiply(1 + SHIFT[: len(y)], cp.abs(y - fit)),
        lambda y, fit: cp.square(y - fit - np.ones(40)),
    ],
)
def test_a_loss_that_holds_a_value_for_each_row_is_neither_resampled_nor_split(loss):
    X, y = make_data(40, 2)
    model = cr.Regression(loss=loss, penalty=cp.norm1, lam=1.0)
    for outer in (model, cr.AdaptiveLasso(lam=1.0, pilot=model)):
        with pytest.raises(ValueError, match="offset"):
            cr.bootstrap(outer, X, y, n_resamples=2)
        for criterion in ("cv", "loo"):
            with pytest.raises(ValueError, match="offset"):
                cr.Tuned(outer, criterion, grid=[1.0]).fit(X, y)


def test_a_loss_may_use_statistics_of_y():
    X, y = make_data(40, 2)
    model = cr.Regression(loss=lambda y, fit: cp.square(y - fit) / y.var())
    found, expected = (cr.bootstrap(m, X, y, n_resamples=2).samples for m in (model, cr.OLS()))
    assert_close(found, expected.to_numpy(), 1e-6)

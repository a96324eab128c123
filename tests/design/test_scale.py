"""Dask input, memory maps and sparse X give what the same data gives as an array in memory."""

import re
import tracemalloc

import cvxpy as cp
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, LeaveOneOut, RepeatedKFold, ShuffleSplit, TimeSeriesSplit
from threadpoolctl import threadpool_limits

import convexreg as cr
from convexreg.design import Design, blocks, sources
from convexreg.tuning import splits

CHUNKS = (0, 1, 130, 0, 7, 162)
N = sum(CHUNKS)
MODELS = [
    cr.OLS(),
    cr.OLS(fit_intercept=False),
    cr.Ridge(t=2.0),
    cr.Lasso(s=0.6),
    cr.Lasso(lam=40.0, standardize=False, constraints=lambda b: [b >= 0]),
    cr.ElasticNet(lam=30.0, l1_ratio=0.5),
    cr.AdaptiveLasso(lam=10.0),
    cr.AdaptiveLasso(lam=10.0, pilot=cr.Ridge(lam=5.0)),
    cr.Garrote(t=2.5),
    cr.RelaxedLasso(lam=60.0),
    cr.FusedLasso(lam=20.0),
    cr.MCP(lam=60.0),
    cr.BestSubset(k=3),
    cr.Stepwise(),
    cr.Tuned(cr.Lasso(), rule="1se"),
    cr.Tuned(cr.Lasso(), "bic"),
    cr.Tuned(cr.Ridge(), "cp"),
    cr.Tuned(cr.BestSubset()),
    cr.Tuned(cr.AdaptiveLasso(), cv=3, grid={"fit_intercept": [False, True]}),
]


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setattr(blocks, "CACHED_ENTRIES", 0)  # so that small blocks take several steps
    with dask.config.set(scheduler="synchronous"), threadpool_limits(1):
        yield


def lazy(values, chunks=CHUNKS):
    return None if values is None else da.from_array(values, (chunks, *values.shape[1:]))


def partitioned(frame, chunks=CHUNKS):
    ends = np.cumsum([0, *chunks])
    return dd.from_map(
        lambda i: frame.iloc[ends[i] : ends[i + 1]], range(len(chunks)), meta=frame[:0]
    )


def counted(values, reads):
    def read(block):
        reads.append(len(block))
        return block

    return lazy(values).map_blocks(read, meta=values[:0], name="counted")


def unreadable(rows, columns):
    def fail(block):
        raise AssertionError("the data was read")

    return da.zeros((rows, columns)).map_blocks(fail, meta=np.zeros((0, 0)))


def assert_same_fit(found, expected, tolerance=1e-9):
    assert_close(found.coef_, expected.coef_, tolerance)
    assert_close(found.intercept_, expected.intercept_, tolerance)
    assert found.certificate_.status == expected.certificate_.status
    assert list(found.to_frame().index) == list(expected.to_frame().index)
    if isinstance(expected, cr.Tuned):
        assert found.best_index_ == expected.best_index_
        assert_close(found.scores_["score"], expected.scores_["score"], tolerance)


def make_frame():
    X, y = make_data(N, 4)
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(
        count=pd.array(rng.integers(0, 9, N), "Int64"),
        town=pd.Categorical(rng.choice(["x", "y", "z"], N), ["unused", "z", "x", "y"]),
        flag=rng.random(N) < 0.3,
    )
    return frame, pd.Series(y + 2 * (frame.town == "x"), name="y")


@pytest.mark.parametrize("model", MODELS, ids=lambda model: re.sub(r"\s", "", repr(model))[:40])
def test_every_estimator_fits_dask_input_as_it_fits_an_array(model, rng):
    X, y = make_data(N, 7)
    X[:, 5] = 0.1
    for weights in (None, rng.integers(0, 4, N) / 2):
        found = clone(model).fit(lazy(X), lazy(y), lazy(weights))
        assert_same_fit(found, clone(model).fit(X, y, weights))


@given(st.lists(st.integers(0, 12), min_size=1, max_size=12), st.integers(1, 9), st.booleans())
def test_any_partition_keeps_the_cross_products(chunks, p, intercept):
    chunks = (*chunks, 2)
    X, y = make_data(sum(chunks), p)
    weights = np.random.default_rng(p).exponential(size=len(y))
    design = Design.of(lazy(X, chunks), lazy(y, chunks[::-1]), weights, intercept, False)
    both = np.column_stack([X, y])
    both -= np.average(both, axis=0, weights=weights) * intercept
    factor = np.column_stack([design.matrix(), design.response])
    assert_close(factor.T @ factor, both.T * weights @ both, 1e-12)
    assert len(factor) <= design.n == len(y)


def test_a_column_of_mean_1e9_keeps_its_digits():
    X, y = make_data(N, 5)
    X[:, 0] += 1e9
    shifted = X - [1e9, 0, 0, 0, 0]  # exactly
    fit = cr.OLS().fit(lazy(X), lazy(y))
    assert_close(fit.coef_, LinearRegression().fit(shifted, y).coef_, 1e-12)
    assert_close(fit.std_errors_, cr.OLS().fit(shifted, y).std_errors_, 1e-12)


def test_wide_dask_input():
    X, y = make_data(12, 30)
    for model in (cr.OLS(), cr.Lasso(lam=1.0), cr.Tuned(cr.Lasso(), "cp"), cr.Dantzig(lam=3.0)):
        found = clone(model).fit(lazy(X, (5, 7)), lazy(y, (5, 7)))
        assert_same_fit(found, clone(model).fit(X, y), 1e-7)


def test_one_pass_serves_the_folds_and_the_refit_and_a_second_only_collinear_columns():
    X, y = make_data(N, 5)
    reads = []
    cr.Tuned(cr.Lasso(), grid={"standardize": [True, False]}).fit(counted(X, reads), y)
    assert sum(reads) == N

    X = np.vander(np.linspace(1, 2, N), 7)[:, :-1]  # cross-products would leave no digits
    reads.clear()
    fit = cr.OLS().fit(counted(X, reads), X.sum(axis=1))
    assert sum(reads) == 2 * N
    assert_close(fit.coef_, np.ones(6), 1e-8)


def test_duplicate_columns_an_exact_response_and_a_column_that_one_fold_holds():
    X, _ = make_data(N, 6)
    X[:, 4], X[:, 5] = X[:, 0], np.arange(N) == 17
    y = X[:, 1] - X[:, 2]
    assert_close(cr.OLS().fit(lazy(X), y + 2 * X[:, 0]).coef_, [1, 1, -1, 0, 1, 0])
    assert cr.Tuned(cr.BestSubset()).fit(lazy(X), y).best_params_ == {"k": 2}
    y = make_data(N, 6)[1]
    assert_same_fit(cr.Tuned(cr.Ridge()).fit(lazy(X), y), cr.Tuned(cr.Ridge()).fit(X, y))
    assert not cr.Tuned(cr.Lasso()).fit(lazy(X), np.full(N, 0.1)).coef_.any()


@pytest.mark.parametrize(
    "cv",
    [
        4,
        KFold(3),
        TimeSeriesSplit(3),
        ShuffleSplit(3, random_state=0),
        RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        [(np.arange(200), np.arange(150, N))],
    ],
)
def test_splitters_and_groups_give_the_folds_that_they_give_in_memory(cv, rng):
    X, y = make_data(N, 5)
    weights, groups = rng.integers(0, 3, N), rng.integers(0, 9, N) if cv == 4 else None
    found = cr.Tuned(cr.Lasso(), cv=cv).fit(lazy(X), lazy(y), lazy(weights), lazy(groups))
    expected = cr.Tuned(cr.Lasso(), cv=cv).fit(X, y, weights, groups)
    pd.testing.assert_frame_equal(found.scores_, expected.scores_, rtol=1e-9)


def test_the_shuffle_repeats_alike_in_memory_and_beyond(monkeypatch):
    X, y = make_data(N, 5)
    unrepeated = cr.Tuned(cr.Lasso()).fit(X, y)
    monkeypatch.setattr(splits, "SHUFFLE_PERIOD", 47)
    expected = cr.Tuned(cr.Lasso()).fit(X, y)
    assert expected.best_score_ != unrepeated.best_score_
    assert_same_fit(cr.Tuned(cr.Lasso()).fit(lazy(X), lazy(y)), expected)


@pytest.mark.filterwarnings("ignore:No training row")
@pytest.mark.parametrize("intercept", [True, False])
def test_frames_keep_their_names_and_categories(intercept):
    X, y = make_frame()
    weights = (X.town != "z").astype(float)  # so that the first two levels have no rows
    for model in (
        cr.OLS(fit_intercept=intercept),
        cr.Tuned(cr.BestSubset(fit_intercept=intercept)),
    ):
        found = clone(model).fit(partitioned(X), partitioned(y))
        assert_same_fit(found, clone(model).fit(X, y))
        assert list(found.feature_names_in_) == list(X)
        found = clone(model).fit(partitioned(X), y, partitioned(weights, (100, 200)))
        assert_same_fit(found, clone(model).fit(X, y, weights))


def test_filtered_parquet_files_with_levels_of_their_own(tmp_path):
    X, y = make_frame()
    whole = X.assign(y=y, town=X.town.astype(str)).sort_values("town", ignore_index=True)
    for index, start in enumerate(range(0, N, 60)):
        part = whole[start : start + 60].astype({"town": "category"})
        part.to_parquet(tmp_path / f"{index}.parquet")
    frame = dd.read_parquet(tmp_path)
    for rows in (frame, frame[frame.a > 0]):
        known = rows.compute()
        found = cr.Tuned(cr.Lasso()).fit(rows[["a", "town", "b"]], rows.y)
        assert_same_fit(found, cr.Tuned(cr.Lasso()).fit(known[["a", "town", "b"]], known.y))
        assert found.score(rows, rows.y) == pytest.approx(found.score(known, known.y))


def test_arrays_of_unknown_length_other_types_and_cut_columns():
    X, y = make_data(N, 6)
    X, rows = X.astype(np.float32), y > 3
    expected = cr.Tuned(cr.Lasso()).fit(X[rows], y[rows])
    filtered = da.from_array(X, (CHUNKS, 4))[lazy(rows)]
    assert_same_fit(cr.Tuned(cr.Lasso()).fit(filtered, lazy(y)[lazy(rows)]), expected)
    assert_same_fit(cr.Tuned(cr.Lasso()).fit(filtered, list(y[rows]), 1.0), expected)
    thin = lazy(X).map_blocks(sparse.csr_array, meta=np.empty((0, 0)))
    assert_same_fit(cr.OLS().fit(thin, y), cr.OLS().fit(X, y))


@pytest.mark.filterwarnings("ignore:No training row")
def test_predictions_are_lazy():
    X, y = make_data(N, 5)
    fit, path, reads = cr.Lasso(s=0.5).fit(X, y), cr.Lasso().path(lazy(X), lazy(y), n_points=4), []
    one, many = fit.predict(counted(X, reads)), path.predict(counted(X, reads))
    assert not reads
    assert (one.shape, many.shape) == ((N,), (N, 4))
    assert_close(one.compute(), fit.predict(X))
    assert_close(many.compute(), cr.Lasso().path(X, y, n_points=4).predict(X))

    X, y = make_frame()
    fit, path = cr.OLS().fit(X, y), cr.Lasso().path(X, y, n_points=4)
    reordered = partitioned(X[X.columns[::-1]])
    pd.testing.assert_series_equal(fit.predict(reordered).compute(), pd.Series(fit.predict(X)))
    assert_close(path.predict(reordered).compute(), path.predict(X))
    with pytest.raises(ValueError, match=r"lacks the columns \['a'\]"):
        fit.predict(reordered.drop(columns="a"))


def holed(values, fill=np.nan):
    return values.mask(values.index.isin([3, 140, 299]), fill)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda X, y: (X.assign(b=holed(X.b), d=holed(X.d, np.inf)), y),
        lambda X, y: (X.assign(count=holed(X["count"])), y),
        lambda X, y: (X.assign(town=holed(X.town)), y),
        lambda X, y: (X.assign(b=X.b * 1e200), y),
        lambda X, y: (X.assign(when=pd.Timestamp("2020-01-01")), y),
        lambda X, y: (X, holed(y)),
        lambda X, y: (X, y, holed(y.abs())),
        lambda X, y: (X, y, holed(y.abs(), -1.0)),
        lambda X, y: (X, y, y * 0),
        lambda X, y: (X, y.rename(index={140: -1})),
    ],
)
@pytest.mark.parametrize("model", [cr.OLS(), cr.Tuned(cr.Ridge())], ids=["fit", "tuned"])
def test_bad_data_gets_the_error_that_it_gets_in_memory(spoil, model):
    data = spoil(*make_frame())
    with pytest.raises(ValueError) as expected:
        model.fit(*data)
    with pytest.raises(ValueError, match=re.escape(str(expected.value))):
        model.fit(*map(partitioned, data))


def test_text_empty_data_and_unequal_lengths_are_named():
    X, y = make_frame()
    with pytest.raises(ValueError, match="'b' is not numeric: it holds '1,5'"):
        cr.OLS().fit(partitioned(X.assign(b="1,5")), y)
    with pytest.raises(ValueError, match="X is empty"):
        cr.Tuned(cr.Lasso()).fit(partitioned(X, (0, 0)), y[:0])
    for short in (y[:-1], lazy(y.to_numpy()[:-1], (N - 1,))):
        with pytest.raises(ValueError, match="X has 300 rows, y has 299"):
            cr.OLS().fit(partitioned(X), short)
    with pytest.raises(ValueError, match="Partition them alike"):
        cr.OLS().fit(partitioned(X), partitioned(y, CHUNKS[::-1]))


@pytest.mark.parametrize(
    ("fit", "columns", "message"),
    [
        (cr.OLS().fit, 3001, "limit is 3,000"),
        (cr.Tuned(cr.Lasso(), cv=10).fit, 3000, "limit is 5"),
        (cr.Tuned(cr.Lasso(), cv=LeaveOneOut()).fit, 3, "limit is 100"),
        (cr.Tuned(cr.Ridge(), "loo").fit, 3, "every row in memory"),
        (cr.Regression(loss=lambda y, fit: cp.abs(y - fit)).fit, 3, "only the squared loss"),
        (cr.Tuned(cr.Regression(loss=lambda y, fit: cp.abs(y - fit))).fit, 3, "the squared loss"),
        (cr.Garrote(t=1.0, pilot=LinearRegression()).fit, 3, "pilot needs every row"),
        (cr.Garrote(t=1.0, pilot=cr.OLS(fit_intercept=False)).fit, 3, "same fit_intercept"),
        (lambda X, y: cr.bootstrap(cr.OLS(), X, y), 3, "draws rows"),
    ],
)
def test_a_refusal_comes_before_any_of_x_is_read(fit, columns, message):
    with pytest.raises(ValueError, match=message):
        fit(unreadable(N, columns), np.zeros(N))


def peak_bytes(work):
    work()  # compiles
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_memory_map_is_never_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MIN_MAPPED_ENTRIES", 0)
    monkeypatch.setattr(sources, "BLOCK_ENTRIES", 20_000)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    X, y = make_data(60_000, 30)
    X, weights = X.astype(np.float32) + 100, np.arange(len(y)) % 3
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    found, peak = peak_bytes(lambda: cr.Tuned(cr.Lasso()).fit(mapped, y, weights))
    assert peak < X.nbytes / 2
    assert_same_fit(found, cr.Tuned(cr.Lasso()).fit(X, y, weights))
    assert_close(found.predict(mapped), found.predict(X))


@pytest.mark.parametrize(
    "model",
    [cr.OLS(), cr.Ridge(lam=3.0), cr.AdaptiveLasso(s=0.5)],
    ids=["OLS", "ridge", "adaptive"],
)
def test_tall_sparse_data_is_not_made_dense_even_when_collinear(model, rng):
    X = sparse.random_array((100_000, 49), density=0.01, format="csr", rng=rng)
    X = sparse.hstack([X, X[:, [0]] + X[:, [1]]], format="csr")
    y = X @ rng.normal(size=50) + rng.normal(size=100_000)
    found, peak = peak_bytes(lambda: clone(model).fit(X, y))
    assert peak < 8 * 100_000 * 50 / 2
    assert_same_fit(found, clone(model).fit(X.toarray(), y))


@pytest.mark.parametrize("points", [2, 8, 19])
def test_a_wide_sparse_path_is_the_dense_one(points, rng):
    X = sparse.random_array((80, 900), density=0.1, rng=rng)
    y = rng.normal(size=80)
    found, expected = (cr.Lasso().path(A, y, n_points=points) for A in (X, X.toarray()))
    assert_close(found.coefs, expected.coefs)
    assert found.gaps.max() < 1e-9


def test_a_dense_factor_of_large_sparse_data_is_refused(rng):
    X, y = sparse.random_array((5_000, 20_000), density=1e-3, rng=rng), rng.normal(size=5_000)
    with pytest.raises(ValueError, match="the limit is 50,000,000"):
        cr.OLS(solver="factorization").fit(X, y)
    assert_close(cr.OLS().fit(X, y).predict(X), y)


def test_a_constrained_grid_on_large_sparse_data_needs_no_interpolant(rng):
    X = sparse.random_array((3000, 30_000), density=2e-3, format="csc", rng=rng)
    y = X[:, :10].sum(axis=1) + 0.1 * rng.normal(size=3000)
    model = cr.Lasso(constraints=lambda b: [cp.sum(b) == 0])
    found = model.path(X, y, n_points=2, min_ratio=0.4)
    assert not found.coefs[0].any() and found.coefs[1].any()
    assert_close(found.lams[0], cr.Lasso().path(X, y, n_points=1).lams[0], 1e-12)

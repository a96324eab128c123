"""Likelihoods on Dask collections and memory maps give what the same rows give in memory."""

import pickle
import tracemalloc

import cvxpy as cp
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from scipy.special import expit
from sklearn.base import clone
from test_scale import N, assert_same_fit, counted, lazy, partitioned, unreadable

import convexreg as cr
from convexreg.design import sources
from convexreg.errors import NoOptimumError, SeparationWarning
from convexreg.model import streamed

RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 5)) + 0.7 * RNG.normal(size=(N, 1))
OFFSET, WEIGHTS = RNG.normal(size=N) / 2, RNG.uniform(0.5, 2, N) * (RNG.random(N) < 0.9)
ETA = X @ [0.9, -0.7, 0.3, 0, 0] + OFFSET
Y = {
    "logistic": np.where(RNG.random(N) < expit(ETA - 0.5), "yes", "no"),
    "poisson": RNG.poisson(np.exp(ETA + 1)),
    "gamma": RNG.gamma(3, np.exp(ETA)),
    "squared": ETA + RNG.normal(size=N),
}
X = X * [1, 10, 0.1, 1, 1] + [0, 5, -3, 0, 100]
FRAME = pd.DataFrame(X, columns=list("abcde")).assign(
    site=pd.Categorical(RNG.choice(list("uvw"), N))
)


@pytest.fixture(autouse=True)
def in_sequence():
    with dask.config.set(scheduler="synchronous"):
        yield


def both(model, *data):
    """The fits to Dask arrays and to the same rows in memory."""
    return clone(model).fit(*map(lazy, data)), clone(model).fit(*data)


def assert_same_values(found, expected):
    if expected.dtype.kind == "f":
        assert_close(found, expected)
    else:
        assert found.tolist() == expected.tolist()


def assert_same_proof(found, expected):
    assert_same_fit(found, expected, 1e-8)
    for name in "primal", "dual":
        value = getattr(expected.certificate_, name)
        assert getattr(found.certificate_, name) == pytest.approx(value, rel=1e-8)
    assert found.lam_ == pytest.approx(expected.lam_, rel=1e-7)


@pytest.mark.parametrize("loss", Y)
def test_a_lasso_with_weights_and_an_offset(loss):
    data = X, Y[loss], WEIGHTS, OFFSET
    found, expected = both(cr.Lasso(loss=loss, lam=6.0), *data)
    assert_same_proof(found, expected)
    assert found.score(*map(lazy, data)) == pytest.approx(expected.score(*data))
    assert len(pickle.dumps(found)) < 5000


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize(
    "model",
    [
        cr.Lasso(t=1.0),
        cr.Lasso(t=0.0),
        cr.Lasso(s=0.5, standardize=False),
        cr.Lasso(lam=1e5),
        cr.Lasso(lam=5.0, fit_intercept=False),
        cr.Lasso(lam=9.0, penalty_weights=[0, 1, 1, np.inf, 2]),
        cr.Lasso(s=0.5, constraints=lambda b: [b[3] >= 0.2]),
        cr.Ridge(lam=4.0),
        cr.GroupLasso(lam=5.0, groups=[0, 0, 1, 2, 2]),
        cr.Lasso(lam=3.0, terms={"tv": cr.Term(cp.tv, lam=2.0)}),
        cr.AdaptiveLasso(lam=2.0),
        cr.RelaxedLasso(lam=15.0),
    ],
)
def test_every_convex_model(model, loss):
    assert_same_proof(*both(clone(model).set_params(loss=loss), X, Y[loss]))


@pytest.mark.parametrize("loss", ["logistic", "gamma"])
def test_an_unpenalized_fit_has_its_standard_errors(loss):
    found, expected = both(cr.OLS(loss=loss), X, Y[loss], WEIGHTS, OFFSET)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), rtol=1e-6)
    assert found.intercept_std_error_ == pytest.approx(expected.intercept_std_error_)
    assert (found.deviance_, found.null_deviance_) == pytest.approx(
        (expected.deviance_, expected.null_deviance_)
    )


@pytest.mark.parametrize(
    ("loss", "weights", "most"),
    [("logistic", None, 20), ("poisson", None, 25), ("logistic", [0, 1, 1, 1, 1], 50)],
)
def test_a_path_takes_tens_of_passes(loss, weights, most):
    reads, model = [], cr.Lasso(loss=loss, penalty_weights=weights)
    found, expected = model.path(counted(X, reads), Y[loss]), model.path(X, Y[loss])
    assert sum(reads) <= most * N
    assert_close(found.lams, expected.lams, 1e-9)
    assert_close(found.coefs, expected.coefs, 1e-6)
    assert_close(found.deviance_explained, expected.deviance_explained, 1e-6)
    assert found.gaps.max() < 1e-9


def test_a_path_needs_only_two_hessians_in_a_pass(monkeypatch):
    monkeypatch.setattr(streamed, "MAX_HESSIAN_ENTRIES", 0)
    reads, model, y = [], cr.Lasso(loss="logistic"), X[:, 0] + OFFSET / 2 > 0
    assert_close(model.path(counted(X, reads), y).coefs, model.path(X, y).coefs, 1e-6)
    assert sum(reads) <= 50 * N


@pytest.mark.parametrize("class_weight", [None, "balanced", {"yes": 3}])
def test_frames_with_categories_and_labels(class_weight):
    table = FRAME.assign(y=Y["logistic"], w=WEIGHTS, o=OFFSET).sort_values("y")  # pure partitions
    parts, names = partitioned(table), list(FRAME)
    model = cr.Lasso(loss="logistic", lam=2.0, class_weight=class_weight)
    found, expected = (clone(model).fit(t[names], t["y"], t["w"], t["o"]) for t in (parts, table))
    assert_same_proof(found, expected)
    assert found.classes_.tolist() == ["no", "yes"]
    for method in "predict", "predict_proba", "decision_function":
        for offset in None, parts["o"], table["o"].to_numpy():
            values = getattr(found, method)(parts[names], offset)
            assert dask.is_dask_collection(values)
            wanted = getattr(found, method)(table[names], None if offset is None else table["o"])
            assert values.compute().index.equals(table.index)
            assert_same_values(values.compute().to_numpy(), wanted)


def test_predictions_for_arrays_are_lazy_and_have_their_shape():
    model = cr.Lasso(loss="logistic", lam=2.0).fit(X, Y["logistic"])
    path = model.path(X, Y["logistic"], n_points=3)
    for predict in model.predict, model.predict_proba, path.predict_proba, path.linear_predictor:
        for offset in None, OFFSET:
            found, expected = predict(lazy(X), lazy(offset, (100, 200))), predict(X, offset)
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            assert_same_values(found.compute(), expected)
        predict(unreadable(N, 5), OFFSET)


def test_a_memory_map(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MIN_MAPPED_ENTRIES", 0)
    monkeypatch.setattr(sources, "BLOCK_ENTRIES", 400)
    np.save(tmp_path / "X.npy", X)
    mapped, model = np.load(tmp_path / "X.npy", mmap_mode="r"), cr.Lasso(loss="logistic", lam=3.0)
    found, expected = (
        clone(model).fit(rows, Y["logistic"], WEIGHTS, OFFSET) for rows in (mapped, X)
    )
    assert_same_proof(found, expected)
    assert_close(found.predict_proba(mapped, OFFSET), found.predict_proba(X, OFFSET))


@pytest.mark.parametrize(
    ("loss", "model", "criterion", "grouped"),
    [
        ("logistic", cr.Lasso(class_weight="balanced"), "cv", False),
        ("logistic", cr.Lasso(), "cv", True),
        ("poisson", cr.Lasso(), "cv", False),
        ("squared", cr.Lasso(), "cv", False),
        ("gamma", cr.ElasticNet(l1_ratio=0.5), "bic", False),
    ],
)
def test_tuning(loss, model, criterion, grouped):
    tuned = cr.Tuned(clone(model).set_params(loss=loss), criterion, cv=3, grid=[20, 5, 1])
    groups = np.arange(N) // 5 if grouped else None
    assert_same_fit(*both(tuned, X, Y[loss], WEIGHTS, groups, OFFSET), 1e-6)


def test_rows_stay_paired_after_a_shuffle_or_are_refused():
    table, names = FRAME.assign(y=Y["poisson"], o=OFFSET), list("abcde")
    parts = dd.from_pandas(table, 4).shuffle("a", shuffle_method="tasks")
    model, data = cr.Lasso(loss="poisson", lam=4.0), (parts[names], parts["y"], None, parts["o"])
    expected = clone(model).fit(table[names], table["y"], None, table["o"])
    assert_same_proof(model.fit(*data), expected)
    assert model.score(*data) == pytest.approx(model.score(table[names], table["y"], None, OFFSET))
    fitted = model.predict(parts[names], parts["o"]).compute().sort_index()
    assert_close(fitted.to_numpy(), model.predict(table[names], OFFSET))
    with pytest.raises(ValueError, match="cannot be paired with offset"):
        model.fit(parts[names], parts["y"], offset=OFFSET)
    with pytest.raises(ValueError, match="cannot be paired with offset"):
        model.predict(parts[names], OFFSET)
    with pytest.raises(ValueError, match="cannot be paired with its folds"):
        cr.Tuned(model).fit(parts[names], parts["y"])


def test_awkward_columns_and_large_counts():
    rows = np.column_stack([X[:, :3], X[:, 3] + 1e9, X[:, 0], np.ones(N)])
    counts = np.random.default_rng(1).poisson(np.exp(2 * ETA + 6))
    found, expected = both(cr.Ridge(loss="poisson", lam=50.0), rows, counts, None, OFFSET - 40)
    assert_close(found.coef_, expected.coef_, 1e-7)
    found, expected = both(cr.Lasso(loss="poisson", lam=500.0), rows, counts)
    assert found.certificate_.primal == pytest.approx(expected.certificate_.primal, rel=1e-7)


@pytest.mark.parametrize("partly", [False, True])
def test_separation(partly):
    rows, y = X.copy(), Y["logistic"] if partly else X[:, 0] > 0
    rows[:, 3] = (y == "yes") & (np.arange(N) < 20) if partly else rows[:, 3]
    with pytest.raises(NoOptimumError, match="separated"):
        cr.OLS(loss="logistic").fit(lazy(rows), y)
    with pytest.warns(SeparationWarning):
        path = cr.Lasso(loss="logistic").path(lazy(rows), y, lams=[1.0, 0.01, 0.0])
    assert_close(path.coefs, cr.Lasso(loss="logistic").path(rows, y, lams=[1, 0.01]).coefs, 1e-6)


@pytest.mark.parametrize(
    ("model", "y", "offset", "message"),
    [
        (cr.Lasso(loss="logistic"), np.arange(N) % 3, None, "3 classes"),
        (cr.Lasso(loss="logistic"), np.ones(N), None, "only one class"),
        (cr.Lasso(loss="logistic"), ETA, None, "continuous"),
        (
            cr.Lasso(loss="logistic"),
            np.where(np.arange(N) % 100, ETA > 0, np.nan),
            None,
            "in 3 rows",
        ),
        (cr.Lasso(loss="poisson"), ETA, None, "non-negative y"),
        (cr.Lasso(loss="poisson"), np.zeros(N), None, "counts are all 0"),
        (cr.Lasso(), ETA, np.where(np.arange(N) % 100, 0, np.inf), "offset has NaN.* in 3 rows"),
        (cr.Lasso(class_weight="balanced"), ETA, None, "needs a classifier"),
        (cr.Lasso(loss="poisson", solver="clarabel"), Y["poisson"], None, "every row in memory"),
        (
            cr.Regression(loss="poisson", penalty=cp.log_sum_exp),
            Y["poisson"],
            None,
            "^The solver 'irls'.*recognized",
        ),
        (cr.MCP(loss="poisson"), Y["poisson"], None, "every row in memory"),
        (cr.BestSubset(loss="poisson"), Y["poisson"], None, "every row in memory"),
        (cr.Lasso(loss="cox"), Y["poisson"], None, "every row in memory"),
    ],
)
def test_bad_input(model, y, offset, message):
    with pytest.raises(ValueError, match=message):
        model.set_params(lam=1.0).fit(lazy(X), lazy(y), offset=lazy(offset))


def test_memory_does_not_grow_with_the_rows():
    def peak(blocks):
        rows = da.random.default_rng(0).normal(size=(5000 * blocks, 10), chunks=(5000, 10))
        tracemalloc.start()
        cr.Lasso(loss="logistic", lam=500.0 * blocks).fit(rows, rows[:, 0] > 0)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(1)
    assert peak(24) < peak(3) + 0.25 * 21 * 5000 * 10 * 8

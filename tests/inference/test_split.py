import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import assert_close, make_data
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import convexreg as cr

X, y = make_data(80, 8)
MODELS = [
    cr.Tuned(cr.Lasso()),
    cr.Tuned(cr.Lasso(), "bic"),
    cr.Tuned(cr.Lasso(), cv=list(KFold(4).split(X))),
    cr.Lasso(s=0.5, constraints=lambda b: [b >= 0]),
    cr.Ridge(lam=1.0),
    cr.MCP(lam=10.0),
    cr.AdaptiveLasso(lam=5.0),
    cr.GroupLasso(lam=20.0, groups=np.arange(8) // 2),
    cr.BestSubset(k=3),
    cr.Stepwise(direction="both"),
    GridSearchCV(cr.Lasso(), {"lam": [5.0, 20.0]}, cv=2),
    make_pipeline(FunctionTransformer(), cr.Tuned(cr.Lasso())),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_it_is_least_squares_on_rows_that_the_selection_never_saw(model):
    found = cr.infer(model, X, y)
    held, chosen = found.held_out, [int(name[1:]) for name in found.coef.index]
    theirs = sm.OLS(y[held], sm.add_constant(X[held][:, chosen])).fit()
    assert (found.method, held.sum(), chosen[0]) == ("split", 40, 0)
    assert_close(found.to_frame()[["lower", "upper"]], theirs.conf_int()[1:])
    spoilt = np.where(held, 100 * X[:, 7], y)
    assert cr.infer(model, X, spoilt).coef.index.equals(found.coef.index)


def test_a_price_shrinks_with_the_rows_that_select():
    found = cr.infer(cr.Lasso(lam=40.0), X, y, method="split", held_out=0.25)
    fit = cr.Lasso(lam=30.0).fit(X[~found.held_out], y[~found.held_out])
    assert found.coef.index.tolist() == [f"x{j}" for j in np.flatnonzero(fit.coef_)]


def test_groups_stay_whole_and_cluster_the_errors():
    groups, weights = np.arange(80) % 20, 1.0 * (np.arange(80) % 7 > 0)
    found = cr.infer(cr.Tuned(cr.Lasso()), X, y, weights, groups=groups)
    held, chosen = found.held_out, [int(name[1:]) for name in found.coef.index]
    assert not set(groups[held]) & set(groups[~held & (weights > 0)])
    assert weights[held].all()
    theirs = sm.OLS(y[held], sm.add_constant(X[held][:, chosen])).fit(
        cov_type="cluster", cov_kwds={"groups": groups[held]}, use_t=True
    )
    assert_close(found.to_frame()[["lower", "upper"]], theirs.conf_int()[1:])


def test_offsets_follow_their_rows(rng):
    offset = rng.normal(size=80)
    counts = rng.poisson(np.exp(y / 6 + offset))
    found = cr.infer(cr.Lasso(loss="poisson", lam=30.0), X, counts, offset=offset, errors="HC0")
    held, chosen = found.held_out, [int(name[1:]) for name in found.coef.index]
    part = sm.add_constant(X[held][:, chosen])
    theirs = sm.GLM(counts[held], part, sm.families.Poisson(), offset[held]).fit(cov_type="HC0")
    assert_close(found.to_frame()[["lower", "upper"]], theirs.conf_int()[1:], 1e-5)


@pytest.mark.parametrize(
    "loss",
    [cr.losses.Quantile(0.7), lambda y, fitted: cp.huber(y - fitted, 2)],
    ids=["quantile", "written"],
)
def test_any_loss_is_refitted_as_itself(loss, monkeypatch):
    monkeypatch.setattr("convexreg.inference.wald.RESAMPLES", 30)
    found = cr.infer(cr.Lasso(loss=loss, s=0.4), X, y)
    held, chosen = found.held_out, [int(name[1:]) for name in found.coef.index]
    assert_close(found.coef, cr.OLS(loss=loss).fit(X[held][:, chosen], y[held]).coef_, 1e-6)
    assert found.to_frame()["p_value"]["x0"] < 0.01


def test_classes_are_split_in_proportion_and_separation_is_survived():
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    labels = y.map({0: "malignant", 1: "benign"})
    found = cr.infer(cr.Lasso(loss="logistic", lam=0.3), X, labels)
    assert abs(y[found.held_out].sum() - y[~found.held_out].sum()) <= 1
    assert np.isfinite(found.to_frame()).all(axis=None)
    assert "separated" in repr(found)
    with pytest.raises(ValueError, match="'tell' alone separates the held-out rows"):
        cr.infer(cr.Lasso(loss="logistic", lam=100.0), X.assign(tell=y), labels)


def test_more_columns_than_the_held_out_rows_can_test_are_cut_to_the_largest():
    found = cr.infer(cr.Ridge(lam=1.0), *make_data(60, 100, rho=0.0))
    assert len(found.coef) == 21
    assert "x0" in found.coef
    assert "the 21 with the largest" in repr(found)


def test_a_level_that_only_one_part_has_does_no_harm():
    frame = pd.DataFrame(X).assign(site=pd.Categorical(["b", "c"] * 39 + ["a", "d"]))
    for seed in range(4):
        table = cr.infer(cr.Ridge(lam=1.0), frame, y, random_state=seed).to_frame()
        assert table.loc["0", "p_value"] < 1e-6


def test_survival_times_follow_their_rows(rng):
    times = rng.exponential(np.exp(-y / 3)), rng.random(80) < 0.8
    found = cr.infer(cr.Lasso(loss="cox", lam=15.0), X, times, errors="classical")
    held, chosen = found.held_out, [int(name[1:]) for name in found.coef.index]
    theirs = sm.PHReg(times[0][held], X[held][:, chosen], times[1][held]).fit()
    assert_close(found.to_frame()[["lower", "upper"]], theirs.conf_int(), 1e-5)


def test_a_formula_gives_y_and_keeps_its_knots():
    rows = pd.DataFrame(X[:, :3], np.arange(80)[::-1], list("abc")).assign(y=y)
    model = cr.Tuned(cr.GroupLasso(formula="y ~ bs(a, df=4) + b * c"))
    found = cr.infer(model, rows)
    coded = model.model.prepare(rows).data
    part = pd.DataFrame(coded.X, columns=coded.columns.names)[found.held_out][found.coef.index]
    assert_close(found.coef, sm.OLS(y[found.held_out], sm.add_constant(part)).fit().params[1:])
    resampled = cr.bootstrap(model, rows, n_resamples=3).samples
    plain = cr.Tuned(cr.GroupLasso(groups=coded.columns.sources))
    assert_close(resampled, cr.bootstrap(plain, coded.X, y, n_resamples=3).samples.to_numpy())


@pytest.mark.parametrize("loss", ["squared", "multinomial"])
def test_a_column_that_any_response_selects_is_tested_for_all(loss, rng):
    X = rng.normal(size=(240, 6))
    y = X[:, :3] * [1, 0, 1] + rng.normal(size=(240, 3))
    y = y if loss == "squared" else np.array(list("abc"))[y.argmax(axis=1)]
    found = cr.infer(cr.Lasso(loss=loss, lam=90.0 if loss == "squared" else 35.0), X, y)
    held = found.held_out
    assert found.coef.index.get_level_values(1).tolist() == ["x0", "x2"] * 3
    assert_close(found.coef, cr.OLS(loss=loss).fit(X[held][:, [0, 2]], y[held]).coef_.ravel(), 1e-6)
    assert len(pickle.loads(pickle.dumps(found)).plot(standardize=True).axes[0].get_yticks()) == 6
    for method in "selective", "debiased":
        with pytest.raises(ValueError, match="one response"):
            cr.infer(cr.Lasso(loss=loss, lam=9.0), X, y, method=method)

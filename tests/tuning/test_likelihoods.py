"""Tuning classifiers and models of counts, against loops of single fits and against statsmodels."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn import metrics
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import KFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import convexreg as cr
from convexreg.errors import NoOptimumError
from convexreg.losses import Poisson, SmoothLoss

LAMS = [8.0, 3.0, 0.5]


def draw(loss, n=90, p=5, seed=0, signal=1.0):
    """X, y, weights and an offset."""
    rng = np.random.default_rng(seed)
    X, offset = rng.normal(size=(n, p)), rng.normal(size=n) / 2
    eta = signal * X[:, :2] @ [0.9, -0.6] + offset
    y = {
        "logistic": lambda: np.where(rng.random(n) < expit(eta - 0.5), "yes", "no"),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "gamma": lambda: rng.gamma(3.0, np.exp(eta) / 3),
        "squared": lambda: 5 + eta + rng.normal(size=n),
    }[loss]()
    return X, y, rng.uniform(0.5, 2, n), offset


def mean_deviance(fit, X, y, weights, offset):
    if is_classifier(fit):
        chances = fit.predict_proba(X, offset)
        return 2 * metrics.log_loss(y, chances, sample_weight=weights, labels=fit.classes_)
    power = {"squared": 0, "poisson": 1, "gamma": 2}[fit.loss]
    fitted = fit.predict(X, offset)
    return metrics.mean_tweedie_deviance(y, fitted, sample_weight=weights, power=power)


def by_loop(model, data, splits, measure):
    """The weighted mean over the folds at each of LAMS."""
    scores, totals, weights = [], [], data[2]
    for train, test in splits:
        share = weights[train].sum() / weights.sum()
        fits = [clone(model).set_params(lam=lam * share) for lam in LAMS]
        fits = [fit.fit(*(each[train] for each in data)) for fit in fits]
        scores.append([measure(fit, *(each[test] for each in data)) for fit in fits])
        totals.append(weights[test].sum())
    return np.average(scores, axis=0, weights=totals)


def tune(model, data, *criterion, groups=None, **options):
    X, y, weights, offset = data
    return cr.Tuned(model, *criterion, **options).fit(X, y, weights, groups, offset)


def folds(loss, data):
    kind = StratifiedKFold if loss == "logistic" else KFold
    return kind(5, shuffle=True, random_state=0).split(*data[:2])


@pytest.mark.parametrize("loss", ["logistic", "poisson", "gamma", "squared"])
def test_the_score_is_the_held_out_deviance(loss):
    data, model = draw(loss), cr.Lasso(loss=loss)
    tuned = tune(model, data, grid=LAMS)
    expected = by_loop(model, data, folds(loss, data), mean_deviance)
    np.testing.assert_allclose(tuned.scores_["score"], expected, rtol=1e-7)
    X, y, weights, offset = data
    refit = cr.Lasso(loss=loss, lam=LAMS[expected.argmin()]).fit(*data)
    np.testing.assert_array_equal(tuned.predict(X, offset), refit.predict(X, offset))
    assert tuned.score(*data) == refit.score(*data)
    assert is_classifier(tuned) == hasattr(tuned, "predict_proba") == (loss == "logistic")
    assert is_regressor(tuned) != hasattr(tuned, "classes_")
    scattered = tune(model, (sparse.csr_array(X), y, weights, offset), grid=LAMS)
    np.testing.assert_allclose(scattered.scores_["score"], expected, rtol=1e-7)


def test_what_rows_add_to_a_deviance_is_their_own_deviance_if_they_are_independent():
    class Coupled(Poisson):
        held_out = SmoothLoss.held_out

    scores = [tune(cr.Lasso(loss=f()), draw("poisson"), grid=LAMS) for f in (Poisson, Coupled)]
    pd.testing.assert_frame_equal(scores[0].scores_, scores[1].scores_)


@pytest.mark.parametrize(
    ("loss", "scoring", "measure"),
    [
        (
            "logistic",
            "roc_auc",
            lambda f, X, y, w, o: metrics.roc_auc_score(
                y, f.decision_function(X, o), sample_weight=w
            ),
        ),
        ("logistic", "accuracy", lambda f, *data: f.score(*data)),
        ("logistic", "neg_log_loss", lambda *arguments: -mean_deviance(*arguments) / 2),
        (
            "poisson",
            metrics.make_scorer(metrics.d2_tweedie_score, power=1),
            lambda f, *data: f.score(*data),
        ),
        ("squared", "r2", lambda f, *data: f.score(*data)),
    ],
)
def test_a_scorer_sees_the_weights_and_offsets_and_more_is_better(loss, scoring, measure):
    data, model = draw(loss), cr.Lasso(loss=loss)
    tuned = tune(model, data, grid=LAMS, scoring=scoring)
    expected = by_loop(model, data, folds(loss, data), measure)
    np.testing.assert_allclose(tuned.scores_["score"], expected, rtol=1e-7)
    assert tuned.best_score_ == pytest.approx(expected.max())
    assert tuned.best_params_ == {"lam": LAMS[expected.argmax()]}
    assert "more is better" in repr(tuned.summary())
    assert pickle.loads(pickle.dumps(tuned)).scores_.equals(tuned.scores_)


def test_the_one_standard_error_rule_gives_up_some_of_a_scorers_score():
    data = draw("logistic", 200)
    best, rule = (
        tune(
            cr.Lasso(loss="logistic"), data, scoring="roc_auc", rule=rule, grid=np.arange(1, 40, 3)
        )
        for rule in ("min", "1se")
    )
    table = best.scores_
    near = table["score"] >= best.best_score_ - table["std_error"][best.best_index_]
    assert rule.lam_ == table["lam"][near].max() > best.lam_
    marks = [line.get_xydata().tolist() for line in rule.plot().axes[0].lines]
    assert [[rule.lam_, rule.best_score_]] in marks


def test_a_scorer_gets_a_fitted_estimator_and_the_users_own_rows():
    X, y, _, _ = draw("logistic")
    frame = pd.DataFrame(X).add_prefix("x").assign(site=pd.Categorical(list("abc") * 30))

    def sparsity(fit, rows, labels):
        assert list(rows) == list(frame)
        assert set(labels) == {"no", "yes"}
        return -abs(np.count_nonzero(fit.coef_) - 3)

    tuned = cr.Tuned(cr.Lasso(loss="logistic"), scoring=sparsity, grid=[50, 5, 0.01])
    assert tuned.fit(frame, pd.Series(y)).lam_ == 5


def test_class_weights_are_tuned_by_a_scorer_alone():
    X, y, _, _ = draw("logistic", 200)
    grid = {"class_weight": [None, {"yes": 20}], "lam": LAMS}
    tuned = cr.Tuned(cr.Lasso(loss="logistic"), grid=grid)
    with pytest.raises(ValueError, match="cannot be compared"):
        tuned.fit(X, y)
    tuned.set_params(scoring=metrics.make_scorer(metrics.recall_score, pos_label="yes")).fit(X, y)
    assert tuned.best_params_["class_weight"] == {"yes": 20}
    assert tuned.best_score_ > 0.95


def test_groups_are_stratified_too():
    data, model, groups = draw("logistic"), cr.Lasso(loss="logistic"), np.arange(90) // 3
    splits = StratifiedGroupKFold(5, shuffle=True, random_state=0).split(*data[:2], groups)
    scores = tune(model, data, grid=LAMS, groups=groups).scores_["score"]
    np.testing.assert_allclose(scores, by_loop(model, data, splits, mean_deviance), rtol=1e-7)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_two_rare_rows_never_share_a_fold_and_one_is_an_error(loss):
    X, y, model = draw(loss, 30)[0], np.zeros(30), cr.Lasso(loss=loss)
    y[:2] = 1
    for seed in range(12):
        assert np.isfinite(cr.Tuned(model, grid=[1.0], random_state=seed).fit(X, y).best_score_)
    with pytest.raises(NoOptimumError, match=r"training rows of a fold.*one class"):
        cr.Tuned(model).fit(X[1:], y[1:])


def test_leave_one_out():
    data = draw("poisson", 20)
    model, rows = cr.Ridge(loss="poisson", standardize=False, lam=2.0), np.arange(20)
    errors = [
        mean_deviance(model.fit(*(v[rows != i] for v in data)), *(v[[i]] for v in data))
        for i in rows
    ]
    tuned = tune(model, data, "loo", grid=[2.0])
    assert tuned.best_score_ == pytest.approx(np.average(errors, weights=data[2]))
    scored = tune(model, data, "loo", grid=[2.0], scoring="neg_mean_poisson_deviance")
    assert scored.best_score_ == pytest.approx(-tuned.best_score_)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "gamma"])
def test_criteria_come_from_the_likelihood(loss):
    sm = pytest.importorskip("statsmodels.api")
    X, y, weights, offset = data = draw(loss)
    family = {"logistic": sm.families.Binomial(), "poisson": sm.families.Poisson()}.get(
        loss, sm.families.Gamma(sm.families.links.Log())
    )
    target = (y == "yes") * 1.0 if loss == "logistic" else y
    full = sm.GLM(target, sm.add_constant(X), family, offset, var_weights=weights).fit(tol=1e-13)
    for name, price in ("aic", 2), ("bic", np.log(90)):
        tuned = tune(cr.Lasso(loss=loss), data, name, grid=[*LAMS, 0])
        table = tuned.scores_
        assert table["deviance"][3] == pytest.approx(full.deviance)
        expected = (table["deviance"] / full.scale + price * (table["nonzeros"] + 1)) / 90
        np.testing.assert_allclose(table["score"], expected, rtol=1e-6)
    assert ("Pearson" in repr(tuned.summary())) == (loss == "gamma")
    for name in "cp", "gcv":
        with pytest.raises(ValueError, match="a likelihood has a deviance"):
            tune(cr.Lasso(loss=loss), data, name)


@pytest.mark.parametrize(
    "model",
    [
        cr.Ridge(),
        cr.ElasticNet(l1_ratio=0.5),
        cr.GroupLasso(groups=[0, 0, 1, 1, 2]),
        cr.Lasso(terms={"tv": cr.Term(cp.tv, lam=3.0)}, constraints=lambda b: [b[0] <= 0.5]),
    ],
)
def test_degrees_of_freedom_are_the_divergence_of_the_fitted_means(model):
    X, y, _, _ = draw("poisson", 30)
    model, y = clone(model).set_params(loss="poisson", lam=2.0), y + 1.0
    moved = [model.fit(X, y + 1e-5 * row).predict(X) @ row for row in np.eye(30)]
    divergence = (moved - model.fit(X, y).predict(X)).sum() / 1e-5
    tuned = cr.Tuned(model, "aic", grid=[2.0]).fit(X, y)
    assert tuned.scores_["df"][0] == pytest.approx(divergence, rel=1e-3)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "gamma"])
@pytest.mark.parametrize(("n", "p"), [(60, 300), (60, 27)])
def test_no_criterion_saturates_on_noise(loss, n, p):
    X, y, _, _ = draw(loss, n, p, signal=0.0)
    table = (tuned := cr.Tuned(cr.Lasso(loss=loss), "aic").fit(X, y)).scores_
    assert table["deviance"][tuned.best_index_] > 0.25 * table["deviance"][0]
    assert table["df"][tuned.best_index_] < n / 3
    assert ("nearly saturated" in repr(tuned.summary())) == table["score"].isna().any()


@pytest.mark.parametrize("over", ["lam", "t"])
@pytest.mark.parametrize("criterion", ["cv", "bic"])
def test_the_automatic_grid_survives_separation(over, criterion):
    X = np.random.default_rng(0).normal(size=(60, 3))
    X[:, 0] += np.sign(X[:, 0])
    tuned = cr.Tuned(cr.Lasso(loss="logistic"), criterion, over=over).fit(X, X[:, 0] > 0)
    assert tuned.score(X, X[:, 0] > 0) == 1
    assert tuned.scores_["score"].notna().all()
    assert len(tuned.scores_) <= 200
    with pytest.raises(NoOptimumError, match="give lam or t"):
        cr.Tuned(cr.Lasso(loss="logistic"), over="s").fit(X, X[:, 0] > 0)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (cr.Lasso(), {"over": "t"}),
        (cr.Lasso(), {"over": "s", "grid": [0.1, 0.5, 0.9]}),
        (cr.Lasso(lam=1.0, terms={"tv": cr.Term(cp.tv)}), {"over": "tv", "grid": [0.1, 30]}),
        (cr.ElasticNet(), {"grid": {"l1_ratio": [0.0, 0.5], "lam": LAMS}}),
    ],
)
def test_other_levels_and_parameters(model, options):
    data, model = draw("logistic", 150), clone(model).set_params(loss="logistic")
    tuned = tune(model, data, cv=3, **options)
    refit = model.set_params(**tuned.best_params_).fit(*data)
    np.testing.assert_allclose(tuned.coef_, refit.coef_, atol=1e-8)
    assert tuned.best_score_ == tuned.scores_["score"].min() < tuned.scores_["score"].max()
    assert tuned.coef_[0] > 0 > tuned.coef_[1]


def test_a_scorer_that_cannot_apply_is_refused():
    X, y, _, _ = draw("squared", 8)
    with pytest.raises(ValueError, match="needs held-out rows"):
        cr.Tuned(cr.Lasso(), "aic", scoring="r2").fit(X, y)
    with pytest.raises(ValueError, match="gives NaN"):
        cr.Tuned(cr.Lasso(), scoring=lambda fit, X, y: np.nan).fit(X, y)


@parametrize_with_checks([cr.Tuned(cr.Lasso(loss="logistic"), cv=2, grid=[1.0, 0.1])])
def test_scikit_learn_checks(estimator, check):
    check(estimator)

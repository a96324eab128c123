"""Tuning, resampling and paths for models with further terms and other losses."""

import pickle
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data
from sklearn.base import clone
from sklearn.model_selection import KFold, LeaveOneOut

import convexreg as cr

X, y = make_data(36, 5, seed=2)
FOLDS = list(KFold(3).split(X))


def smooth(**level):
    return {"smooth": cr.Term(cp.tv, **level)}


def cv_error(model, folds=FOLDS, weights=None, loss=np.square):
    """By hand: `model` takes the training rows' share of the weight."""
    weights, total = np.ones(len(y)) if weights is None else weights, 0.0
    for train, test in folds:
        fit = model(weights[train].sum() / weights.sum()).fit(X[train], y[train], weights[train])
        total += weights[test] @ loss(y[test] - fit.predict(X[test]))
    return total / weights.sum()


OWN_LEVELS = [
    cr.Lasso(lam=5.0),
    cr.Lasso(t=5.0),
    cr.Lasso(s=0.7),
    cr.Lasso(lam=2.0, loss="absolute"),
    cr.Ridge(lam=3.0),
    cr.ElasticNet(t=6.0),
    cr.Bridge(lam=3.0),
    cr.Bridge(lam=3.0, gamma=0.5),
    cr.SmoothLasso(lam=3.0),
    cr.AdaptiveLasso(lam=4.0),
    cr.Garrote(lam=4.0),
    cr.RelaxedLasso(lam=15.0),
    cr.GroupLasso(lam=5.0, groups=[0, 0, 1, 1, 2]),
    cr.FusedLasso(lam=3.0),
    cr.GeneralizedLasso(lam=3.0, D=np.diff(np.eye(5), 2, axis=0)),
    cr.SCAD(lam=8.0),
    cr.MCP(lam=8.0),
    cr.Dantzig(lam=25.0),
    cr.Dantzig(t=5.0),
    cr.Regression(),
    cr.Regression(penalty=cp.norm_inf, t=2.0),
]


@pytest.mark.parametrize("model", OWN_LEVELS, ids=repr)
def test_each_point_of_a_path_over_a_term_is_the_fit_at_that_level(model):
    model = clone(model).set_params(terms=smooth())
    by_price = model.path(X, y, over="smooth", n_points=3)
    budgets = model.path(X, y, over="smooth", ss=[0.8, 0.4]).ts
    by_budget = model.path(X, y, over="smooth", ts=budgets)
    assert by_price.ts[0] < by_price.ts[-1] - 1e-3
    for path, name, levels in ((by_price, "lam", by_price.lams), (by_budget, "t", budgets)):
        for point in (1, len(path) - 1 if name == "lam" else 0):
            fit = clone(model).set_params(**{f"smooth__{name}": levels[point]}).fit(X, y)
            assert_close(path.coefs[point], fit.coef_, 1e-6)
            assert_close(path.ts[point], np.abs(np.diff(fit.standardized_coef_)).sum(), 1e-6)


@pytest.mark.parametrize("over", ["smooth", "smooth__lam"])
def test_a_fold_scales_every_price_and_no_budget(over):
    def model(lam, share=1.0):
        others = {"flat": cr.Term(cp.norm2, lam=7 * share), "cap": cr.Term(cp.norm_inf, t=2.5)}
        return cr.Lasso(lam=3 * share, terms=smooth(lam=lam * share) | others)

    weights, grid = 1 + np.arange(len(y)) % 4.0, [20.0, 1.0]
    tuned = cr.Tuned(model(99), cv=FOLDS, over=over, grid=grid).fit(X, y, weights)
    expected = [cv_error(lambda share, lam=lam: model(lam, share), FOLDS, weights) for lam in grid]
    assert_close(tuned.scores_["score"], expected, 1e-7)
    assert tuned.best_params_ == {"smooth__lam": grid[np.argmin(expected)]}
    assert_close(tuned.coef_, model(grid[np.argmin(expected)]).fit(X, y, weights).coef_)
    assert tuned.lam_ == 3


def test_a_grid_of_a_terms_prices_still_tunes_the_models_own_level():
    grid = {"smooth__lam": [0.5, 9.0], "lam": [6.0, 1.0]}
    scores = cr.Tuned(cr.Lasso(t=4, terms=smooth()), cv=FOLDS, grid=grid).fit(X, y).scores_
    for price, lam, score in scores[["smooth__lam", "lam", "score"]].to_numpy():
        expected = cv_error(lambda c, a=lam, b=price: cr.Lasso(lam=c * a, terms=smooth(lam=c * b)))
        assert_close(score, expected, 1e-7)
    swapped = cr.Tuned(cr.Lasso(t=4, terms=smooth()), cv=FOLDS, over="smooth", grid=grid).fit(X, y)
    assert_close(np.sort(swapped.scores_["score"]), np.sort(scores["score"]), 1e-7)
    free = cr.Tuned(cr.Lasso(t=4, terms=smooth()), cv=FOLDS, grid={"smooth__lam": [0.5]}).fit(X, y)
    assert free.best_estimator_.t is None
    assert free.best_score_ <= scores["score"].min()


def test_dantzigs_terms_are_priced_against_its_norm_and_so_are_not_scaled():
    tuned = cr.Tuned(cr.Dantzig(terms=smooth(lam=2.0)), cv=FOLDS, grid=[12.0]).fit(X, y)
    expected = cv_error(lambda share: cr.Dantzig(lam=12 * share, terms=smooth(lam=2.0)))
    assert_close(tuned.best_score_, expected, 1e-7)


@pytest.mark.parametrize("level", ["lam", "t"])
@pytest.mark.parametrize("kind", [cr.BestSubset, cr.Stepwise])
def test_a_term_of_a_subset_is_tuned_at_its_size(kind, level):
    def model(value, share):
        ridge = {"ridge": 4.0 * share} if kind is cr.BestSubset else {}
        return kind(k=2, terms=smooth(**{level: value * share ** (level == "lam")}), **ridge)

    tuned = cr.Tuned(model(1, 1), cv=FOLDS, over=f"smooth__{level}", grid=[6.0, 2.0]).fit(X, y)
    expected = [cv_error(lambda share, value=value: model(value, share)) for value in (6.0, 2.0)]
    assert_close(tuned.scores_["score"], expected, 1e-7)
    assert np.count_nonzero(tuned.coef_) == 2


def test_budgets_of_a_term_are_tuned_beside_a_share():
    model = cr.Lasso(s=0.8, terms=smooth(lam=1.0))
    tuned = cr.Tuned(model, cv=FOLDS, over="smooth", grid={"smooth__t": [2.0, 7.0]}).fit(X, y)
    expected = [cv_error(lambda _, t=t: cr.Lasso(s=0.8, terms=smooth(t=t))) for t in (2.0, 7.0)]
    assert_close(tuned.scores_["score"], expected, 1e-7)
    assert tuned.best_estimator_.terms["smooth"].lam is None


@pytest.mark.parametrize("kind", [cr.Regression, cr.OLS])
def test_without_a_penalty_of_its_own_the_first_term_is_tuned(kind):
    tuned = cr.Tuned(kind(terms={"size": cr.Term(cp.norm1)}), cv=FOLDS, rule="1se").fit(X, y)
    lasso = cr.Tuned(cr.Lasso(), cv=FOLDS, rule="1se").fit(X, y)
    assert_close(tuned.best_params_["size__lam"], lasso.best_params_["lam"], 1e-6)
    assert_close(tuned.coef_, lasso.coef_, 1e-6)
    two = kind(terms={"size": cr.Term(cp.norm1, lam=1.0)} | smooth())
    named = cr.Tuned(two, cv=FOLDS, grid={"smooth__t": [3.0, 9.0]}).fit(X, y)
    assert list(named.best_params_) == ["smooth__t"]
    assert named.terms_.loc["size", "lam"] == 1


def test_the_automatic_budgets_of_a_term_and_an_information_criterion():
    tuned = cr.Tuned(cr.Regression(terms={"size": cr.Term(cp.norm1)}), "bic", over="size__t")
    lasso = cr.Tuned(cr.Lasso(), "bic", over="t").fit(X, y)
    assert_close(tuned.fit(X, y).coef_, lasso.coef_, 1e-6)
    assert list(tuned.scores_)[:2] == ["size__t", "size__lam"]
    assert "size" in tuned.plot().axes[0].get_xlabel()


def test_leave_one_out_keeps_the_terms_of_a_ridge():
    model = cr.Ridge(lam=1.0, terms=smooth(lam=9.0), standardize=False)
    tuned = cr.Tuned(model, "loo", grid=[1.0]).fit(X, y)
    assert_close(tuned.best_score_, cv_error(lambda _: model, list(LeaveOneOut().split(X))), 1e-7)


def test_tuned_shows_what_binds_at_its_choice():
    model = cr.Lasso(terms=smooth(t=3.0), constraints=lambda b: {"cap": b[0] <= 0.5})
    tuned = cr.Tuned(model, cv=FOLDS, grid=[1.0])
    assert not hasattr(tuned, "terms_")
    tuned = pickle.loads(pickle.dumps(tuned.fit(X, y)))
    fit = clone(model).set_params(lam=1.0).fit(X, y)
    assert tuned.terms_.equals(fit.terms_)
    assert tuned.multipliers_["cap"] == fit.multipliers_["cap"] > 0
    assert list(tuned.sensitivity().index) == ["smooth", "cap"]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (cr.Lasso(lam=1, terms=smooth()), {"over": "rough"}, "over must be one of.*smooth"),
        (cr.Lasso(terms=smooth()), {"over": "smooth"}, "exactly one of lam, t and s"),
        (cr.Lasso(terms=smooth()), {}, "'smooth' needs exactly one of lam and t"),
        (cr.OLS(terms=smooth()), {"over": "smooth__t", "grid": {"smooth__lam": [1]}}, "one level"),
    ],
)
def test_a_level_that_is_missing_or_unknown_is_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        cr.Tuned(model, **options).fit(X, y)


@dataclass(frozen=True, eq=False)
class Offset(cr.losses.Loss):
    offset: np.ndarray

    def expression(self, y, eta):
        return cp.abs(y - eta - self.offset)


def test_a_loss_object_that_holds_a_value_for_each_row_is_not_resampled():
    model = cr.Lasso(lam=1.0, loss=Offset(X[:, 0]))
    shifted = cr.Lasso(lam=1.0, loss="absolute").fit(X, y - X[:, 0])
    assert_close(model.fit(X, y).coef_, shifted.coef_, 1e-7)
    for criterion in ("cv", "loo"):
        with pytest.raises(ValueError, match="a value for each row"):
            cr.Tuned(model, criterion).fit(X, y)
    with pytest.raises(ValueError, match="a value for each row"):
        cr.bootstrap(cr.AdaptiveLasso(lam=1.0, pilot=model), X, y, n_resamples=2)


def sixfold(y, fitted):
    return 3 * cp.square(y - fitted)


@pytest.mark.parametrize("criterion", ["cv", "loo", "bic", "cp"])
@pytest.mark.parametrize("kind", [cr.Lasso, cr.Ridge, cr.AdaptiveLasso, cr.RelaxedLasso])
def test_a_multiple_of_the_squared_loss_moves_the_prices_and_nothing_else(kind, criterion):
    grid, weights = np.array([30.0, 8.0, 1.0]), [1, 1, np.inf, 1, 1]
    plain = cr.Tuned(kind(penalty_weights=weights), criterion, grid=grid).fit(X, y)
    tuned = cr.Tuned(kind(penalty_weights=weights, loss=sixfold), criterion, grid=6 * grid)
    factor = 3 if criterion in ("cv", "loo") else 1
    assert_close(tuned.fit(X, y).scores_["score"], factor * plain.scores_["score"], 1e-8)
    assert_close(tuned.coef_, plain.coef_)


def test_a_multiple_of_the_squared_loss_leaves_the_noise_alone():
    assert_close(cr.OLS(loss=sixfold).fit(X, y).sigma_, cr.OLS().fit(X, y).sigma_)
    for sigma in (None, 2.0):
        errors = cr.standard_errors(cr.Ridge(lam=12.0, loss=sixfold), X, y, sigma=sigma)
        assert_close(errors, cr.standard_errors(cr.Ridge(lam=2.0), X, y, sigma=sigma))


def test_streamed_folds_keep_the_terms():
    array = pytest.importorskip("dask.array")
    rows = array.from_array(X, chunks=(12, 5)), array.from_array(y, chunks=12)
    tuned = cr.Tuned(cr.Lasso(lam=2.0, terms=smooth()), cv=3, over="smooth", grid=[9.0, 1.0])
    expected = clone(tuned).fit(X, y)
    assert_close(tuned.fit(*rows).scores_["score"], expected.scores_["score"], 1e-7)
    assert_close(tuned.coef_, expected.coef_, 1e-7)
    with pytest.raises(ValueError, match="every row in memory"):
        tuned.set_params(model__loss=cr.losses.Huber(1.0)).fit(*rows)


def test_folds_from_cross_products_keep_the_terms():
    X, y = make_data(8000, 4)
    tuned = cr.Tuned(cr.Lasso(terms=smooth(lam=3000.0)), cv=KFold(2), grid=[100.0]).fit(X, y)
    half, errors = cr.Lasso(lam=50.0, terms=smooth(lam=1500.0)), []
    for train, test in KFold(2).split(X):
        errors.append(np.mean((y[test] - half.fit(X[train], y[train]).predict(X[test])) ** 2))
    assert_close(tuned.best_score_, np.mean(errors), 1e-7)


def test_pilots_resamples_and_simulations_keep_the_loss_and_the_terms():
    model = cr.Ridge(lam=1.0, loss="absolute", terms=smooth(t=1.0), standardize=False)
    by_model = cr.AdaptiveLasso(lam=3.0, pilot=model).fit(X, y)
    by_slopes = cr.AdaptiveLasso(lam=3.0, pilot=clone(model).fit(X, y).coef_).fit(X, y)
    assert_close(by_model.coef_, by_slopes.coef_, 1e-7)
    samples = cr.bootstrap(model, X, y, n_resamples=3).samples
    assert_close(np.abs(np.diff(samples)).sum(axis=1), np.ones(3), 1e-7)
    fixed = cr.Ridge(lam=1.0, terms={"off": cr.Term(cp.norm1, t=0.0)})
    results = cr.simulate(cr.scenarios.devine(1), {"fixed": fixed}, n_reps=2).results
    assert (results["zeros"] == 8).all()

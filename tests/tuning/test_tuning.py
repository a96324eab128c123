"""Tuned against plain loops of separate fits, and against the criteria's formulas."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data, standardized
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import comb
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.utils.estimator_checks import check_estimator

import convexreg as cr
from convexreg import Tuned, criteria
from convexreg.penalties import Elastic
from convexreg.solvers.homotopy import Homotopy

FOLDS = KFold(5, shuffle=True, random_state=0)
CRITERIA = ["cv", "loo", "aic", "bic", "ebic", "cp", "gcv"]


@cr.estimator
class PilotRidge(cr.Shrinkage):
    """A user's two-stage estimator: ridge, with weights that depend on y."""

    def _penalty(self, design, weights):
        return Elastic(np.zeros(design.p), design.n / np.abs(design.xty))


def loop(model, over, values, X, y, splits, weights=None, loss=np.square):
    """The pooled held-out error, by one separate fit for each fold and value."""
    weights = np.ones(len(y)) if weights is None else weights
    sums, held = np.zeros(len(values)), 0.0
    for train, test in splits:
        share = weights[train].sum() / weights.sum() if over == "lam" else 1
        held += weights[test].sum()
        for point, value in enumerate(values):
            fit = clone(model).set_params(**{over: value * share})
            fit.fit(X[train], y[train], weights[train])
            sums[point] += weights[test] @ loss(y[test] - fit.predict(X[test]))
    return sums / held


def sample(tuned, over, count=5):
    table = tuned.scores_.iloc[np.linspace(1, len(tuned.scores_) - 1, count).astype(int)]
    return table[over].tolist(), table["score"].to_numpy()


@pytest.mark.parametrize("shape", [(43, 8), (23, 40), (4001, 12)], ids=str)
@pytest.mark.parametrize(
    ("model", "over"),
    [
        (cr.Lasso(), "lam"),
        (cr.Lasso(), "t"),
        (cr.Lasso(), "s"),
        (cr.Lasso(fit_intercept=False, standardize=False), "lam"),
        (cr.Ridge(), "lam"),
        (cr.Ridge(), "s"),
        (PilotRidge(), "lam"),
    ],
    ids=str,
)
def test_k_fold_scores_equal_a_loop_of_separate_fits(model, over, shape):
    X, y = make_data(*shape)
    tuned = Tuned(model, over=over).fit(X, y)
    values, scores = sample(tuned, over)
    np.testing.assert_allclose(scores, loop(model, over, values, X, y, FOLDS.split(X)), rtol=1e-8)
    assert tuned.best_score_ == pytest.approx(tuned.scores_["score"].min(), rel=1e-10)
    assert_close(tuned.coef_, clone(model).set_params(**tuned.best_params_).fit(X, y).coef_)


@pytest.mark.parametrize("shape", [(43, 8), (4001, 12)], ids=str)
@pytest.mark.parametrize(
    ("model", "over"),
    [
        (cr.AdaptiveLasso(), "lam"),
        (cr.AdaptiveLasso(gamma=2), "s"),
        (cr.AdaptiveLasso(pilot=Tuned(cr.Ridge(), "gcv")), "lam"),
        (cr.RelaxedLasso(), "lam"),
        (cr.ElasticNet(), "t"),
        (cr.BestSubset(), "k"),
        (cr.BestSubset(), "lam"),
        (cr.Stepwise(direction="backward"), "k"),
    ],
    ids=str,
)
def test_pilots_and_searches_are_redone_in_each_fold(model, over, shape):
    X, y = make_data(*shape)
    values, scores = sample(Tuned(model, over=over).fit(X, y), over, 4)
    np.testing.assert_allclose(scores, loop(model, over, values, X, y, FOLDS.split(X)), rtol=1e-8)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_smallest_exact_subset(criterion):
    X, _ = make_data(20, 7)
    tuned = Tuned(cr.BestSubset(), criterion).fit(X, 3 + 2 * X[:, 1] - X[:, 4])
    assert tuned.best_params_ == {"k": 2}
    assert np.flatnonzero(tuned.coef_).tolist() == [1, 4]


def test_the_sizes_grow_while_the_largest_is_best(rng):
    X = rng.normal(size=(400, 45))
    tuned = Tuned(cr.BestSubset(), "bic").fit(X, X[:, :13].sum(axis=1) + rng.normal(size=400))
    assert tuned.best_params_ == {"k": 13}
    assert tuned.scores_["k"].tolist() == list(range(16))
    grouped = Tuned(cr.BestSubset(groups=np.arange(45) % 3), rule="1se").fit(X, X.sum(axis=1))
    assert grouped.scores_["k"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("kind", [cr.SCAD, cr.MCP])
def test_a_non_convex_refit_is_the_fit_that_was_scored(kind):
    for seed in (2, 6, 7):  # where a cold start finds another local minimum
        X, y = make_data(40, 30, seed, rho=0.9)
        tuned = Tuned(kind(), "aic").fit(X, y)
        scored = tuned.scores_["rss"][tuned.best_index_]
        assert np.sum((y - tuned.predict(X)) ** 2) == pytest.approx(scored)


def test_a_declared_penalty_equals_the_loop():
    X, y = make_data(40, 6)
    model, lams = cr.Regression(penalty=cp.norm_inf), [60.0, 10.0, 1.0]
    scores = Tuned(model, grid=lams).fit(X, y).scores_["score"]
    np.testing.assert_allclose(scores, loop(model, "lam", lams, X, y, FOLDS.split(X)), rtol=1e-8)


def test_a_declared_loss_scores_the_held_out_rows():
    X, y = make_data(40, 4)
    model = cr.Regression(penalty=cp.sum_squares, loss=lambda y, fit: cp.abs(y - fit))
    cv = KFold(2)
    scores = Tuned(model, grid=[3.0, 0.3], cv=cv).fit(X, y).scores_["score"]
    assert_close(scores, loop(model, "lam", [3.0, 0.3], X, y, cv.split(X), loss=np.abs), 1e-6)


@pytest.mark.parametrize("n", [60, 6000])
@pytest.mark.parametrize(
    "cv",
    [KFold(3), TimeSeriesSplit(3), ShuffleSplit(2, random_state=0), GroupKFold(3)],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter_with_weights(cv, n, rng):
    X, y = make_data(n, 8)
    weights = rng.integers(0, 4, n) * 1e11
    groups = rng.integers(0, 9, n) if isinstance(cv, GroupKFold) else None
    tuned = Tuned(cr.Lasso(), cv=cv).fit(X, y, weights, groups)
    values, scores = sample(tuned, "lam", 3)
    expected = loop(cr.Lasso(), "lam", values, X, y, cv.split(X, y, groups), weights)
    np.testing.assert_allclose(scores, expected, rtol=1e-8)


@pytest.mark.parametrize("trouble", ["rare", "outlier", "duplicate", "constant", "quiet", "none"])
def test_tall_folds_keep_their_digits(trouble, rng):
    X, y = make_data(7000, 8)
    X -= X.mean(axis=0) - 0.5
    if trouble == "quiet":
        y = X[:, 0] + 1e-5 * y
    X[:, 7] = {
        "rare": np.arange(7000) == 5,
        "outlier": np.where(np.arange(7000) == 5, 1e7, X[:, 7]),
        "duplicate": X[:, 0],
        "constant": 0.1,
    }.get(trouble, X[:, 7])
    tuned = Tuned(cr.Ridge()).fit(X, y)
    values, scores = sample(tuned, "lam", 3)
    expected = loop(cr.Ridge(), "lam", values, X, y, FOLDS.split(X))
    np.testing.assert_allclose(scores, expected, rtol=1e-8)


def test_lasso_folds_agree_with_scikit_learn():
    X, y = make_data(50, 6)
    peer = linear_model.LassoCV(alphas=20, cv=FOLDS, tol=1e-13, max_iter=10**5).fit(X, y)
    tuned = Tuned(cr.Lasso(standardize=False), grid=50 * peer.alphas_).fit(X, y)
    assert_close(tuned.scores_.filter(like="fold_"), peer.mse_path_, 1e-8)
    assert_close(tuned.scores_["std_error"], peer.mse_path_.std(axis=1, ddof=1) / 5**0.5, 1e-8)
    assert tuned.lam_ == pytest.approx(50 * peer.alpha_)


def test_a_number_of_folds_keeps_groups_together(rng):
    X, y = make_data(60, 5)
    groups = rng.choice(list("abcdefgh"), 60)
    own = Tuned(cr.Lasso(), cv=4).fit(X, y, groups=groups)
    peer = Tuned(cr.Lasso(), cv=GroupKFold(4, shuffle=True, random_state=0)).fit(X, y, None, groups)
    pd.testing.assert_frame_equal(own.scores_, peer.scores_)


@given(
    n=st.integers(4, 14),
    p=st.integers(2, 18),
    seed=st.integers(0, 99),
    kind=st.sampled_from([cr.Ridge, cr.Ridge, cr.Lasso]),
    first_weight=st.sampled_from([1.0, 0.0, 3.0, np.inf]),
    intercept=st.booleans(),
)
def test_leave_one_out_keeps_the_scaling_and_lam(n, p, seed, kind, first_weight, intercept):
    X, y = make_data(n, p, seed)
    weights, lams = np.random.default_rng(seed).uniform(0.5, 2, n), [5.0, 0.1, 0.0]
    model = kind(penalty_weights=[first_weight] + [1] * (p - 1), fit_intercept=intercept)
    scores = Tuned(model, "loo", grid=lams).fit(X, y, weights).scores_["score"]
    centred = X - np.average(X, axis=0, weights=weights) * intercept
    Z = X / np.sqrt(np.average(centred**2, axis=0, weights=weights))
    errors = np.empty((n, 3))
    for row in range(n):
        rest = np.arange(n) != row
        path = (
            clone(model)
            .set_params(standardize=False)
            .path(Z[rest], y[rest], weights[rest], lams=lams)
        )
        errors[row] = (y[row] - path.predict(Z[[row]])[0]) ** 2
    np.testing.assert_allclose(scores, np.average(errors, axis=0, weights=weights), rtol=1e-7)


def test_leave_one_out_agrees_with_scikit_learn_and_press():
    X, y = make_data(1100, 6)
    alphas = np.geomspace(100, 0.01, 9)
    peer = linear_model.RidgeCV(alphas, store_cv_results=True).fit(*standardized(X, y))
    tuned = Tuned(cr.Ridge(), "loo", grid=alphas / 2).fit(X, y)
    assert_close(tuned.scores_["score"], peer.cv_results_.mean(axis=0))
    assert_close(tuned.scores_["std_error"], peer.cv_results_.std(axis=0, ddof=1) / 1100**0.5)
    ones = np.column_stack([np.ones(1100), X])
    hat = ones @ np.linalg.pinv(ones)
    press = np.mean(((y - hat @ y) / (1 - hat.diagonal())) ** 2)
    assert Tuned(cr.OLS(), "loo").fit(X, y).best_score_ == pytest.approx(press, rel=1e-10)


def test_leave_one_out_refits_a_pilot():
    X, y = make_data(12, 3)
    model, errors = PilotRidge(standardize=False), []
    for row in range(12):
        fit = clone(model).set_params(lam=5.0).fit(np.delete(X, row, 0), np.delete(y, row))
        errors.append((y[row] - fit.predict(X[[row]])[0]) ** 2)
    assert Tuned(model, "loo", grid=[5.0]).fit(X, y).best_score_ == pytest.approx(np.mean(errors))


@pytest.mark.parametrize("kind", [cr.Lasso, cr.Ridge])
def test_each_criterion_is_its_formula(kind):
    X, y = make_data(n := 40, p := 7)
    Z, lams = standardized(X, y)[0], [50.0, 8.0, 0.5]
    fits = [kind(lam=lam).fit(X, y) for lam in lams]
    rss = np.array([np.sum((y - fit.predict(X)) ** 2) for fit in fits])
    slopes = np.array([np.count_nonzero(fit.coef_) for fit in fits])
    if kind is cr.Ridge:
        hats = [Z @ np.linalg.solve(Z.T @ Z + 2 * lam * np.eye(p), Z.T) for lam in lams]
        slopes = np.trace(hats, axis1=1, axis2=2)
    df = slopes + 1
    variance = np.linalg.lstsq(np.column_stack([np.ones(n), X]), y)[1][0] / (n - p - 1)
    bic = np.log(rss / n) + np.log(n) * df / n
    for criterion, expected in {
        "aic": np.log(rss / n) + 2 * df / n,
        "bic": bic,
        "ebic": bic + np.log(comb(p, slopes)) / n,
        criteria.EBIC(1.0): bic + 2 * np.log(comb(p, slopes)) / n,
        "cp": rss / n + 2 * variance * df / n,
        criteria.GIC(np.sqrt): rss / n + n**0.5 * variance * df / n,
        "gcv": rss / n / (1 - df / n) ** 2,
        lambda fits: fits.rss + 9 * fits.df: rss + 9 * df,
    }.items():
        tuned = Tuned(kind(), criterion, grid=lams).fit(X, y)
        assert_close(tuned.scores_[["score", "rss", "df"]].T, [expected, rss, df], 1e-11)
        assert tuned.lam_ == lams[np.argmin(expected)]
    known = Tuned(kind(), "aic", grid=lams, noise_variance=3.0).fit(X, y)
    assert_close(known.scores_["score"], rss / (3 * n) + 2 * df / n)


@pytest.mark.parametrize("criterion", CRITERIA[2:])
@pytest.mark.parametrize("p", [39, 200])
def test_a_criterion_never_picks_the_saturated_fit(criterion, p):
    X, y = make_data(40, p)
    tuned = Tuned(cr.Lasso(), criterion).fit(X, y)
    assert 0 < np.count_nonzero(tuned.coef_) <= 35
    if criterion != "gcv":
        assert tuned.noise_variance_ == pytest.approx(Tuned(cr.Lasso()).fit(X, y).best_score_)
        assert "cross-validated" in tuned.summary().facts["noise variance"]


@pytest.mark.parametrize("criterion", ["aic", "bic", "ebic", "cp"])
@pytest.mark.parametrize("p", [45, 55, 58])
def test_a_criterion_does_not_saturate_as_p_nears_n(criterion, p):
    fits = [Tuned(cr.Lasso(), criterion).fit(*make_data(60, p, seed)) for seed in range(12)]
    assert max(np.count_nonzero(fit.coef_) for fit in fits) <= 30


def test_a_dense_truth_does_not_inflate_the_variance(rng):
    X = rng.normal(size=(400, 280))
    y = X.sum(axis=1) + rng.normal(size=400)
    assert 1 < Tuned(cr.Lasso(), "bic").fit(X, y).noise_variance_ < 2
    assert Tuned(cr.Lasso()).fit(X, y).best_score_ > 5


def test_up_to_half_as_many_columns_as_rows_bic_needs_no_variance():
    tuned = Tuned(cr.Lasso(), "bic").fit(*make_data(40, 20))
    table = tuned.scores_
    assert_close(table["score"], np.log(table["rss"] / 40) + np.log(40) * table["df"] / 40)
    assert tuned.noise_variance_ is None


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState])
def test_random_state_takes_numpy_generators(kind):
    X, y = make_data(30, 4)
    scenario, ols = cr.scenarios.devine(1), {"OLS": cr.OLS()}
    for run in (
        lambda state: Tuned(cr.Lasso(), random_state=state).fit(X, y).scores_,
        lambda state: cr.bootstrap(cr.OLS(), X, y, n_resamples=3, random_state=state).samples,
        lambda state: cr.simulate(scenario, ols, 3, state).to_frame(),
        lambda state: pd.DataFrame(scenario.draw(state)[0]),
    ):
        assert run(kind(1)).equals(run(kind(1)))
        assert not run(kind(1)).equals(run(kind(2)))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("shape", [(30, 8), (40, 30), (40, 60)], ids=str)
def test_an_exact_y_gives_the_smallest_exact_model(criterion, shape):
    X, _ = make_data(*shape)
    tuned = Tuned(cr.Lasso(), criterion).fit(X, 3 + 2 * X[:, 1] - X[:, 4])
    assert np.flatnonzero(tuned.coef_).tolist() == [1, 4]
    assert_close(tuned.coef_[[1, 4]], [2, -1], 1e-8)


def test_the_grid_grows_only_while_its_weak_end_is_best(rng):
    X = rng.normal(size=(60, 30))
    y = 1e5 * X[:, 0] + X[:, 1] + 0.1 * rng.normal(size=60)
    tuned = Tuned(cr.Lasso()).fit(X, y)
    assert 0 < tuned.lam_ < 1e-5 * tuned.scores_["lam"].max()
    assert tuned.best_index_ < len(tuned.scores_) - 1
    assert tuned.coef_[1] == pytest.approx(1, abs=0.1)
    assert len(Tuned(cr.Lasso()).fit(X, X[:, 1] + rng.normal(size=60)).scores_) == 100
    assert len(Tuned(cr.Lasso(), grid=[1e4, 1e3]).fit(X, y).scores_) == 2


@pytest.mark.parametrize("over", ["t", "s"])
def test_a_grid_of_budgets_grows_up_to_the_unpenalized_fit(over, rng):
    X = rng.normal(size=(40, 1)) + 0.01 * rng.normal(size=(40, 2))
    tuned = Tuned(cr.Lasso(), "aic", over=over).fit(X, 50 * X[:, 0] - 49 * X[:, 1] + X.sum(axis=1))
    assert_close(tuned.coef_, [51, -48])
    assert tuned.scores_[over].is_unique
    assert tuned.scores_[over].max() == pytest.approx(1 if over == "s" else tuned.t_)


@pytest.mark.parametrize("over", ["lam", "t", "s"])
def test_the_one_standard_error_rule_takes_the_simpler_side(over, diabetes):
    best = Tuned(cr.Lasso(), over=over).fit(*diabetes)
    table, row = best.scores_, best.scores_.loc[best.best_index_]
    near = table.loc[table["score"] <= row["score"] + row["std_error"], over]
    backwards = table[over].to_numpy()[::-1]
    simple = Tuned(cr.Lasso(), over=over, rule="1se", grid=backwards).fit(*diabetes)
    assert simple.best_params_[over] == (near.max() if over == "lam" else near.min())
    assert simple.t_ < best.t_


def test_further_parameters_are_searched_with_the_level():
    X, y = make_data(40, 6)
    grid = {"fit_intercept": [False, True], "standardize": [True, False]}
    tuned = Tuned(cr.Lasso(t=1.0), grid=grid).fit(X, y)
    for (intercept, standardize), rows in tuned.scores_.groupby(list(grid)):
        alone = Tuned(cr.Lasso(fit_intercept=intercept, standardize=standardize)).fit(X, y)
        assert_close(rows["score"], alone.scores_["score"])
    assert tuned.best_index_ == tuned.scores_["score"].idxmin()
    assert tuned.best_params_ == tuned.scores_.loc[tuned.best_index_, [*grid, "lam"]].to_dict()
    assert tuned.model.t == 1.0
    assert Tuned(cr.Lasso(), grid={"s": [0.5]}).fit(X, y).best_params_ == {"s": 0.5}


def test_a_point_that_is_infeasible_in_one_fold_is_missing():
    X, y = make_data(30, 3)
    model = cr.Lasso(constraints=lambda b: [b[1] >= 1])
    least = np.sort([X[train, 1].std() for train, _ in FOLDS.split(X)])
    tuned = Tuned(model, over="t", grid=[least[-2:].mean(), 50.0]).fit(X, y)
    assert tuned.scores_["score"].isna().tolist() == [True, False]
    assert tuned.scores_.filter(like="fold_").isna().to_numpy().sum() == 1
    assert tuned.best_params_ == {"t": 50.0}
    with pytest.raises(ValueError, match="infeasible"):
        Tuned(model, over="t", grid=[0.01]).fit(X, y)


@pytest.mark.parametrize("criterion", ["cv", "aic"])
def test_a_solver_failure_is_missing_and_reported(criterion):
    class Fragile(Homotopy):
        def path(self, problem, levels):
            if levels.min() < 20:
                raise cr.SolverError("too weak")
            return super().path(problem, levels)

    with pytest.warns(FitFailedWarning, match="2 of the grid points.*too weak"):
        tuned = Tuned(cr.Lasso(solver=Fragile()), criterion, grid=[90, 40, 5, 1]).fit(
            *make_data(40, 5)
        )
    assert tuned.lam_ == 40


def test_failing_points_are_isolated_in_few_attempts_and_in_one_fold():
    failures, grid = [], np.geomspace(100, 0.1, 100)

    class Fragile(Homotopy):
        def path(self, problem, levels):
            if np.isclose(grid[7], levels * 1.25).any() or levels.min() * 1.25 < grid[64] * (
                1 - 1e-9
            ):
                failures.append(len(levels))
                raise cr.SolverError("too weak")
            return super().path(problem, levels)

    X, y = make_data(40, 5)
    with pytest.warns(FitFailedWarning, match="36 of the grid points"):
        scores = Tuned(cr.Lasso(solver=Fragile()), grid=grid).fit(X, y).scores_["score"]
    assert failures == [100, 10, 1, 10, 1, 1, 1]
    whole = Tuned(cr.Lasso(), grid=grid).fit(X, y).scores_["score"]
    assert_close(scores.dropna(), whole[:65].drop(7))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("kind", [cr.Lasso, cr.Ridge])
def test_awkward_inputs(kind, criterion, rng):
    X, y = make_data(30, 5)

    def fit(*data):
        return Tuned(kind(), criterion).fit(*data)

    plain = fit(X, y)
    assert fit(X, np.full(30, 7.0)).predict(X) == pytest.approx(7.0)
    assert fit(X[:, :1], y).coef_[0] > 0
    assert np.isfinite(fit(X[:2], y[:2]).predict(X)).all()
    assert_close(fit(sparse.csr_array(X), y).coef_, plain.coef_, 1e-7)
    scales = np.array([1e-8, 1, 1e8, 1, 1])
    assert_close(fit(X * scales, 1e8 * y).coef_ * scales / 1e8, plain.coef_, 1e-7)
    assert_close(fit(X + np.array([1e9, 0, 0, 0, 0]), y).coef_, plain.coef_, 1e-5)
    assert_close(fit(X, y, np.full(30, 1e11)).coef_, plain.coef_, 1e-7)
    padded = np.vstack([rng.normal(size=(4, 5)), X]), np.append(np.ones(4), y)
    assert_close(fit(*padded, np.arange(34) >= 4).coef_, plain.coef_)
    constant = fit(np.column_stack([X, np.ones(30)]), y)
    assert_close(constant.coef_, [*plain.coef_, 0])
    assert_close(constant.scores_["score"], plain.scores_["score"])


def test_frames_with_a_level_that_some_folds_lack():
    X, y = make_data(30, 2)
    frame = pd.DataFrame(X, columns=["$a", "b"])
    frame["kind"] = pd.Categorical(["rare"] + ["one", "two"] * 14 + ["one"])
    tuned = pickle.loads(pickle.dumps(Tuned(cr.Lasso()).fit(frame, y)))
    assert tuned.scores_["score"].notna().all()
    assert tuned.to_frame().index.tolist() == ["$a", "b", "kind[rare]", "kind[two]"]
    assert_close(tuned.predict(frame[["kind", "b", "$a"]]), tuned.predict(frame))
    (ax,) = tuned.plot().axes
    assert ax.lines[2].get_xydata().tolist() == [[tuned.lam_, tuned.best_score_]]
    assert len(ax.collections[0].get_segments()) == len(tuned.scores_)


def test_workers_give_the_same_scores():
    X, y = make_data(40, 6)
    one, two = (Tuned(cr.Lasso(), n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    pd.testing.assert_frame_equal(one.scores_, two.scores_, check_exact=True)


@pytest.mark.parametrize(
    ("tuned", "message"),
    [
        (Tuned(cr.Regression(penalty=lambda b: cp.pnorm(b, 3)), "aic", grid=[1]), 'criterion="cv"'),
        (Tuned(cr.Lasso(), "AIC"), "criterion must be one of"),
        (Tuned(cr.Lasso(), "aic", rule="1se"), "standard errors"),
        (Tuned(cr.Lasso(), rule="1se", cv=ShuffleSplit(1)), "two folds"),
        (Tuned(cr.Lasso(), over="k"), "no parameter 'k'"),
        (Tuned(cr.OLS(), grid=[1]), "no parameter 'lam'"),
        (Tuned(cr.Lasso(), over="t", grid={"lam": [1]}), "one level at a time"),
        (Tuned(cr.Lasso(), grid=[-1]), "non-negative"),
        (Tuned(cr.Lasso(), grid={"rho": [1]}), "rho"),
        (Tuned(cr.Lasso(), cv=1), "at least 2 folds"),
        (Tuned(cr.Lasso(), lambda fits: 1.0), "one score for each"),
        (Tuned(cr.Lasso(), criteria.GIC(-1)), "GIC's weight"),
        (Tuned(cr.Lasso(solver="absent")), "not installed"),
        (Tuned(cr.Lasso(tol=-1)), "tol must be"),
        (Tuned(linear_model.Lasso()), "GridSearchCV"),
    ],
)
def test_errors_name_the_cause(tuned, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tuned.fit(*make_data(20, 3))
    with pytest.raises(NotFittedError):
        tuned.summary()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_accepts_it():
    results = check_estimator(Tuned(cr.Lasso()), on_fail=None)
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]


def test_leave_one_out_ridge_refits_no_row(monkeypatch):
    monkeypatch.delattr("convexreg.tuning.scorers.CrossValidation.__init__")
    assert Tuned(cr.Ridge(), "loo").fit(*make_data(40, 6)).scores_["score"].notna().all()

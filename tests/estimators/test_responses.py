"""Least squares with several responses, and the multinomial loss."""

import pickle
from itertools import combinations

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.linalg import block_diag
from scipy.special import log_softmax, softmax
from sklearn import linear_model
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import KFold
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import convexreg as cr
from convexreg.certificate import assess
from convexreg.errors import NoOptimumError, SeparationWarning
from convexreg.losses.softmax import Softmax
from convexreg.penalties import Elastic
from convexreg.solvers.irls import Irls
from convexreg.solvers.kronecker import Kronecker

N, P, K = 70, 5, 3
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(N, P)) * [1, 2, 3, 0.5, 1] + [0, 1, 5, 0, 0], columns=[*"abcde"])
ETA = X.to_numpy() @ (RNG.normal(size=(K, P)) * [1, 0.5, 0, 0, 1]).T
Y = pd.DataFrame(ETA + RNG.normal(size=(N, K)), columns=[*"uvw"])
CODES = ((ETA - ETA.mean(axis=0)) / 2 + RNG.gumbel(size=(N, K))).argmax(axis=1)
LABELS = np.array([*"uvw"])[CODES]
WEIGHTS, OFFSET = RNG.uniform(0.5, 2, N), 0.3 * RNG.normal(size=(N, K))
TARGETS = {"squared": Y, "multinomial": LABELS}
both = pytest.mark.parametrize("loss", TARGETS)
RAW = {"standardize": False}
STEPS = np.diff(np.eye(P), axis=0)


def close(actual, expected, tol=1e-7):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol)


def column_norms(b):
    return cp.sum(cp.norm(b, axis=0))


def by_cvxpy(loss, penalty, constraints=lambda b: []):
    """The optimum of the model as a user would write it."""
    b, constant = cp.Variable((K, P)), cp.Variable((1, K))
    eta = X.to_numpy() @ b.T + np.ones((N, 1)) @ constant + OFFSET
    if loss == "squared":
        rows = cp.sum(cp.square(Y.to_numpy() - eta), axis=1) / 2
    else:
        rows = cp.log_sum_exp(eta, axis=1) - eta[np.arange(N), CODES]
    return cp.Problem(cp.Minimize(WEIGHTS @ rows + penalty(b)), constraints(b)).solve("CLARABEL")


def objective(fit, penalty):
    eta = fit.linear_predictor(X, OFFSET)
    if fit.loss == "squared":
        rows = ((Y.to_numpy() - eta) ** 2).sum(axis=1) / 2
    else:
        rows = -log_softmax(eta, axis=1)[np.arange(N), CODES]
    return WEIGHTS @ rows + penalty(cp.Constant(fit.coef_)).value


def l1(b):
    return cp.sum(cp.abs(b))


MODELS = {
    "lasso": (cr.Lasso(lam=4), lambda b: 4 * l1(b)),
    "ridge": (cr.Ridge(lam=4), lambda b: 4 * cp.sum_squares(b)),
    "net": (cr.ElasticNet(lam=4), lambda b: 2 * l1(b) + cp.sum_squares(b)),
    "columns": (cr.GroupLasso(lam=5), lambda b: 5 * column_norms(b)),
    "groups": (
        cr.GroupLasso(lam=5, groups=[0, 0, 1, 1, 1], l1_ratio=0.2),
        lambda b: (
            l1(b) + 4 * 2**0.5 * cp.norm(b[:, :2], "fro") + 4 * 3**0.5 * cp.norm(b[:, 2:], "fro")
        ),
    ),
    "fused": (cr.FusedLasso(lam=4), lambda b: 2 * l1(b) + 2 * l1(b @ STEPS.T)),
    "generalized": (cr.GeneralizedLasso(lam=4, D=STEPS), lambda b: 4 * l1(b @ STEPS.T)),
    "slope": (
        cr.SLOPE(lam=2, sequence=[3.0] + [1.0] * (K * P - 1)),
        lambda b: 2 * l1(b) + 4 * cp.max(cp.abs(b)),
    ),
    "weights by row": (
        cr.Lasso(lam=1, penalty_weights=np.arange(K * P).reshape(K, P)),
        lambda b: l1(cp.multiply(np.arange(K * P).reshape(K, P), b)),
    ),
    "a Penalty": (
        cr.Regression(lam=2, penalty=Elastic.lasso(np.arange(1.0, 6))),
        lambda b: 2 * cp.sum(cp.abs(b) @ np.arange(1.0, 6)),
    ),
    "a term": (
        cr.Lasso(lam=2, terms={"shared": cr.Term(column_norms, lam=3)}),
        lambda b: 2 * l1(b) + 3 * column_norms(b),
    ),
    "nuclear": (cr.Regression(lam=3, penalty=cp.normNuc), lambda b: 3 * cp.normNuc(b)),
    "by SCS": (cr.GroupLasso(lam=5, solver="scs"), lambda b: 5 * column_norms(b)),
}


@both
@pytest.mark.parametrize("name", MODELS)
def test_each_penalty_matches_the_model_written_out(loss, name):
    model, penalty = MODELS[name]
    model = clone(model).set_params(loss=loss, **RAW)
    fit, best = model.fit(X, TARGETS[loss], WEIGHTS, OFFSET), by_cvxpy(loss, penalty)
    assert fit.coef_.shape == fit.standardized_coef_.shape == (K, P)
    assert fit.certificate_.status == "optimal"
    close([objective(fit, penalty), fit.certificate_.primal, fit.certificate_.dual], best, 1e-5)
    thin = clone(model).fit(sparse.csr_array(X.to_numpy()), TARGETS[loss], WEIGHTS, OFFSET)
    close(objective(thin, penalty), best, 1e-5)


@both
def test_constraints_take_a_table_and_names(loss):
    def named(b):
        assert b.shape == (K, P)
        return {
            "cap": b["a"] <= 0.05,
            "one": b["v", "b"] >= 0.4,
            "rows": b[["u", "w"], ["d", "e"]] >= 0,
        }

    def written(b, more=0.0):
        return [b[:, 0] <= 0.05, b[1, 1] >= 0.4 - more, b[[0, 2]][:, 3:] >= 0]

    fit = cr.Lasso(lam=3, loss=loss, constraints=named, **RAW).fit(
        X, TARGETS[loss], WEIGHTS, OFFSET
    )
    close(fit.certificate_.primal, by_cvxpy(loss, lambda b: 3 * l1(b), written), 1e-5)
    assert fit.multipliers_["cap"].shape == (K,)
    assert fit.multipliers_["rows"].shape == (2, 2)
    ends = [
        by_cvxpy(loss, lambda b: 3 * l1(b), lambda b, e=e: written(b, e)) for e in (-1e-3, 1e-3)
    ]
    assert fit.multipliers_["one"] == pytest.approx((ends[0] - ends[1]) / 2e-3, rel=1e-2)
    assert "cap[v: a]" in fit.sensitivity().index
    with pytest.raises(KeyError, match=r"For that row, write \['u', :\]"):
        fit.set_params(constraints=lambda b: [b["u"] >= 0]).fit(X, TARGETS[loss])


@both
@pytest.mark.parametrize("model", [cr.Lasso(), cr.Ridge(), cr.GroupLasso()], ids=repr)
def test_the_round_trip_closes(loss, model):
    table = cr.compare_forms(clone(model).set_params(loss=loss), X, TARGETS[loss], n_points=3).table
    close(table["t_back"], table["t"], 1e-6)
    close(table["coef_difference"], 0, 1e-6)
    assert (table["lam"][:2] > 0).all()


@both
def test_the_declaration_and_its_dual_reach_the_fit(loss):
    model = cr.GroupLasso(t=0.8, loss=loss, constraints=lambda b: [cp.norm(b, axis=1) <= 0.5])
    data = X, TARGETS[loss], WEIGHTS, OFFSET
    fit, declared = model.fit(*data), model.declare(*data)
    for problem in declared.problem, declared.dual:
        close(problem.solve("CLARABEL"), fit.certificate_.primal, 1e-4)
    close(declared.coef.value, fit.coef_, 1e-3)
    close(declared.intercept.value, fit.intercept_, 1e-3)
    close(declared.beta["a"].value, fit.standardized_coef_[:, 0], 1e-3)
    assert "Z = I ⊗ Z₁" in repr(declared)
    assert ("ln Σₖ exp" in repr(declared)) == (loss == "multinomial")


@both
def test_duality_has_a_dual_point_for_each_row_and_response(loss):
    model = cr.GroupLasso(lam=3, loss=loss)
    dual, fit = cr.Duality(model, X, TARGETS[loss]), model.fit(X, TARGETS[loss])
    residuals = Y - fit.predict(X) if loss == "squared" else np.eye(K)[CODES] - fit.predict_proba(X)
    for each in dual, pickle.loads(pickle.dumps(dual)):
        close(each.dual_point.unstack(0), residuals, 1e-4)


def test_least_squares_agrees_with_scikit_learn():
    exact = {"tol": 1e-14, "max_iter": 100_000}
    for ours, theirs in [
        (cr.GroupLasso(lam=N * 0.3), linear_model.MultiTaskLasso(0.3, **exact)),
        (cr.Lasso(lam=N * 0.1), linear_model.Lasso(0.1, **exact)),
        (cr.Ridge(lam=2.0), linear_model.Ridge(4.0)),
        (cr.OLS(), linear_model.LinearRegression()),
    ]:
        ours.set_params(**RAW).fit(X, Y), theirs.fit(X, Y)
        close(ours.coef_, theirs.coef_)
        close(ours.intercept_, theirs.intercept_)
        close(ours.score(X, Y), theirs.score(X, Y))


@pytest.mark.parametrize("class_weight", [None, "balanced", {"u": 3.0}])
def test_multinomial_agrees_with_scikit_learn(class_weight):
    options = {"class_weight": class_weight, "tol": 1e-12, "max_iter": 100_000}
    for ours, theirs in [
        (cr.Ridge(lam=1.0), {"C": 0.5, "solver": "newton-cholesky"}),
        (cr.ElasticNet(lam=2.0), {"C": 0.5, "solver": "saga", "l1_ratio": 0.5}),
    ]:
        ours.set_params(loss="multinomial", class_weight=class_weight, **RAW).fit(
            X - X.mean(), LABELS
        )
        peer = linear_model.LogisticRegression(**theirs, **options).fit(X - X.mean(), LABELS)
        close(ours.coef_, peer.coef_, 1e-6)
        close(ours.intercept_, peer.intercept_ - peer.intercept_.mean(), 1e-6)
        close(ours.predict_proba(X), peer.predict_proba(X), 1e-5)
        assert (ours.predict(X) == peer.predict(X)).all()


@pytest.mark.parametrize(
    "model",
    [cr.AdaptiveLasso(lam=2), cr.Garrote(lam=2), cr.RelaxedLasso(lam=9), cr.SCAD(lam=9), cr.OLS()],
    ids=repr,
)
def test_a_sum_over_coefficients_fits_each_response_as_if_alone(model):
    units = np.array([1.0, 1e3, 1e-2])
    fit = clone(model).fit(X, Y * units, WEIGHTS)
    for k, name in enumerate(Y):
        alone = clone(model).fit(X, Y[name] * units[k], WEIGHTS)
        np.testing.assert_allclose(fit.to_frame().loc[name], alone.to_frame(), 1e-7, 1e-12)
        assert fit.intercept_[k] == pytest.approx(alone.intercept_)


@pytest.mark.parametrize("model", [cr.AdaptiveLasso, cr.RelaxedLasso, cr.MCP], ids=repr)
def test_two_stage_and_concave_classifiers_are_stationary(model):
    fit = model(lam=4, loss="multinomial").fit(X, LABELS)
    assert 0 < np.count_nonzero(fit.coef_) < K * P
    Z = ((X - X.mean()) / X.std(ddof=0)).to_numpy()
    pulls, beta = (np.eye(K)[CODES] - fit.predict_proba(X)).T @ Z, fit.standardized_coef_
    if model is cr.AdaptiveLasso:
        slopes = 4 / np.abs(cr.OLS(loss="multinomial").fit(X, LABELS).standardized_coef_)
    else:
        slopes = 2.0 if model is cr.RelaxedLasso else np.maximum(4 - N * np.abs(beta) / 3, 0)
    close(pulls[beta != 0], (slopes * np.sign(beta))[beta != 0], 1e-5)


def test_two_classes_are_the_logistic_model_split_evenly():
    labels = LABELS == "u"
    fit, one = (cr.Lasso(lam=2, loss=name).fit(X, labels) for name in ("multinomial", "logistic"))
    close(fit.coef_, np.outer([-0.5, 0.5], one.coef_))
    close(fit.intercept_, np.array([-0.5, 0.5]) * one.intercept_)
    close(fit.decision_function(X), one.decision_function(X))
    fit, one = (cr.OLS(loss=name).fit(X, labels) for name in ("multinomial", "logistic"))
    close(fit.std_errors_, np.outer([0.5, 0.5], one.std_errors_))
    close(fit.intercept_std_error_, one.intercept_std_error_ / 2)


@pytest.mark.parametrize("model", [cr.Lasso(lam=3), cr.GroupLasso(t=0.5)], ids=repr)
def test_what_is_not_identified_sums_to_zero(model):
    fit = clone(model).set_params(loss="multinomial", penalty_weights={"a": 0}).fit(X, LABELS)
    close([fit.intercept_.sum(), fit.coef_[:, 0].sum()], 0, 1e-12)
    assert np.abs(fit.coef_[:, 0]).min() > 0
    squares = fit.problem(fit.prepare(X, LABELS)).quadratic_model(np.zeros(K * P), 0.0)[0]
    assert squares.free_spectrum[0].rank == np.count_nonzero(squares.design.norms[::P]) == K - 1


def test_standard_errors_invert_the_information():
    fit, rows = cr.OLS(loss="multinomial").fit(X, LABELS), np.column_stack([np.ones(N), X])
    information = sum(
        np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x))
        for p, x in zip(fit.predict_proba(X), rows, strict=True)
    )
    errors = np.linalg.pinv(information, 1e-10).diagonal().reshape(K, -1) ** 0.5
    close(np.column_stack([fit.intercept_std_error_, fit.std_errors_]), errors)


@both
def test_a_path_has_an_axis_more(loss):
    model = cr.GroupLasso(loss=loss)
    path = model.path(X, TARGETS[loss], offset=OFFSET, n_points=6)
    fit = model.set_params(lam=path.lams[3]).fit(X, TARGETS[loss], offset=OFFSET)
    assert not path.coefs[0].any()
    assert ((path.coefs != 0).sum(axis=1) % K == 0).all()
    close(path.coefs[3], fit.coef_)
    close(path.linear_predictor(X, OFFSET)[:, 3], fit.linear_predictor(X, OFFSET))
    close(path.to_frame().loc[(3, "v"), ["intercept", "b"]], [fit.intercept_[1], fit.coef_[1, 1]])
    assert "a" in [text.get_text() for text in path.plot().axes[0].get_legend().get_texts()]
    drawn = path.plot(response="v").axes[0]
    assert drawn.get_title().endswith("of response v" if loss == "squared" else "of class v")
    assert np.isin(drawn.lines[1].get_ydata()[:-1], path.standardized_coefs[:, 1]).all()
    lazy = da.from_array(X.to_numpy(), chunks=(30, P))
    close(path.linear_predictor(lazy).compute(), path.linear_predictor(X))
    assert fit.predict(lazy).shape == fit.predict(lazy).compute().shape == fit.predict(X).shape


@both
def test_reports_name_the_rows_and_survive_a_pickle(loss):
    frame = X.assign(site=pd.Categorical(np.resize([*"pqr"], N)))
    fit = cr.GroupLasso(lam=2, loss=loss, formula="a + site").fit(frame, TARGETS[loss])
    again = pickle.loads(pickle.dumps(fit))
    assert again.to_frame().loc[("w", "site[r]"), "coef"] == fit.coef_[2, 2]
    assert (
        again.summary().tables["Coefficients"].loc[("v", "(intercept)"), "coef"]
        == fit.intercept_[1]
    )
    assert again.summary().facts["rows"] == str(N)
    assert (again.predict(frame) == fit.predict(frame)).all()


@both
def test_the_bootstrap_names_each_response(loss):
    model = cr.GroupLasso(lam=2, loss=loss)
    found = cr.bootstrap(model, X, TARGETS[loss], offset=OFFSET, n_resamples=5)
    fit = model.fit(X, TARGETS[loss], offset=OFFSET)
    pd.testing.assert_series_equal(found.coef, fit.to_frame()["coef"], check_names=False)
    assert found.to_frame().loc[("u", "a"), "std_error"] > 0


@both
@pytest.mark.parametrize("criterion", ["cv", "loo"])
def test_tuning_holds_out_whole_rows(loss, criterion):
    model, n = cr.GroupLasso(loss=loss, **RAW), 30
    rows, y, offset, weights = X[:n], TARGETS[loss][:n], OFFSET[:n], WEIGHTS[:n]
    splits = list(KFold(n if criterion == "loo" else 3).split(rows))
    tuned = cr.Tuned(model, criterion, cv=splits, grid=[6.0, 2.0]).fit(
        rows, y, weights, offset=offset
    )
    total = 0.0
    for train, test in splits:
        lam = 2.0 * (weights[train].sum() / weights.sum() if criterion == "cv" else 1.0)
        kept = np.isin(np.arange(n), train)
        eta = (
            model.set_params(lam=lam)
            .fit(rows, y, weights * kept, offset)
            .linear_predictor(rows, offset)
        )
        if loss == "squared":
            errors = ((y.to_numpy() - eta) ** 2).sum(axis=1)
        else:
            errors = -2 * log_softmax(eta, axis=1)[np.arange(n), CODES[:n]]
        total += weights[test] @ errors[test]
    assert tuned.scores_["score"][1] == pytest.approx(total / weights.sum(), rel=1e-5)
    assert tuned.coef_.shape == (K, P)


@both
@pytest.mark.parametrize("model", [cr.Lasso, cr.GroupLasso])
def test_a_criterion_counts_what_the_data_determine(loss, model):
    tuned = cr.Tuned(model(loss=loss), "aic", grid=[1e4, 0.0]).fit(X, TARGETS[loss])
    rows = K - (loss == "multinomial")
    close(tuned.scores_["df"], [rows, rows * (P + 1)], 1e-6)


def test_a_scorer_sees_every_class():
    tuned = cr.Tuned(cr.Lasso(loss="multinomial"), grid=[6.0, 2.0])
    deviances = tuned.fit(X, LABELS, offset=OFFSET).scores_["score"]
    scores = tuned.set_params(scoring="neg_log_loss").fit(X, LABELS, offset=OFFSET).scores_["score"]
    close(-2 * scores, deviances, 1e-6)


@pytest.mark.parametrize("thin", [False, True])
@pytest.mark.parametrize("model", [cr.Lasso, cr.GroupLasso])
def test_a_wide_path_walks_on_working_sets(model, thin):
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(150, 200)) * (rng.random((150, 200)) < 0.3)
    codes = (2 * rows[:, :4] + rng.gumbel(size=(150, 4))).argmax(axis=1)
    model = model(loss="multinomial", penalty_weights={0: 0, 1: np.inf})
    problem = model.problem(model.prepare(sparse.csc_array(rows) if thin else rows, codes))
    lams = np.geomspace(25, 1, 30)
    walked = Irls().walk(problem, lams)
    assert len(walked.beta) == len(lams)
    assert assess(problem, lams, walked).error.max() < 1e-6


def test_the_formulas_refuse_several_responses():
    with pytest.raises(ValueError, match="for one response"):
        cr.standard_errors(cr.Lasso(lam=1), X, Y)


@both
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"groups": np.arange(40) % 15, "fit_intercept": False},
        {"penalty_weights": {0: 0, 1: np.inf, 2: 3.0}, "standardize": False},
    ],
    ids=["plain", "groups", "weights"],
)
def test_kronecker_agrees_with_the_general_solvers(loss, options):
    rng = np.random.default_rng(3)
    rows = (rng.normal(size=(N, 40)) + 0.5) * (rng.random((N, 40)) < 0.4)
    rows[:, :P], rows[:, -1] = X, 0.0
    model, rest = cr.GroupLasso(loss=loss, **options), (TARGETS[loss], WEIGHTS, OFFSET)
    path = model.path(rows, *rest, n_points=12, min_ratio=0.02)
    model.set_params(solver="kronecker", lam=path.lams[6])
    for each in rows, sparse.csr_array(rows):
        problem = model.problem(model.prepare(each, *rest))
        raw = Kronecker().path(problem, path.lams)
        assert assess(problem, path.lams, raw).error.max() < 1e-6
        close(raw.beta.reshape(path.coefs.shape), path.standardized_coefs, 1e-4)
    close(model.fit(rows, *rest).coef_, path.coefs[6], 1e-5)
    if loss == "squared":
        assert model.set_params(lam=None, t=path.ts[6]).fit(rows, *rest).lam_ == pytest.approx(
            path.lams[6]
        )


@pytest.mark.parametrize("model", [cr.Lasso, cr.GroupLasso])
def test_a_budget_on_many_sparse_columns_needs_no_dense_hessian(model):
    rng = np.random.default_rng(5)
    rows = sparse.random_array((1500, 5000), density=0.002, rng=rng, format="csc")
    codes = rng.integers(K, size=1500)
    fit = model(t=0.05, loss="multinomial").fit(rows, codes)
    close(model(lam=fit.lam_, loss="multinomial").fit(rows, codes).t_, 0.05, 1e-8)


def test_kronecker_is_chosen_for_wide_groups_of_whole_columns():
    rows = np.random.default_rng(4).normal(size=(300, 300))
    models = cr.GroupLasso(lam=60), cr.GroupLasso(lam=60, l1_ratio=0.5)
    assert [m.fit(rows, rows[:, :4]).certificate_.solver for m in models] == [
        "kronecker",
        "descent",
    ]


@both
@pytest.mark.parametrize("constraints", [None, lambda b: [b["b"] == 0.1 * b["e"]]])
def test_a_subset_holds_its_columns_for_every_response(loss, constraints):
    def loss_on(columns):
        def only(b):
            return [b[sorted(set(X) - set(columns))] == 0, *(constraints(b) if constraints else [])]

        return cr.OLS(loss=loss, constraints=only).fit(X, TARGETS[loss]).certificate_.primal

    best = min(map(loss_on, combinations(X, 2)))
    fit = cr.BestSubset(k=2, loss=loss, constraints=constraints).fit(X, TARGETS[loss])
    close([fit.certificate_.primal, loss_on(X.columns[fit.support_])], best, 1e-6)


@both
def test_stepwise_counts_the_coefficients_of_every_response(loss):
    model, rows = cr.Stepwise(loss=loss), K - (loss == "multinomial")
    steps = model.fit(X, TARGETS[loss]).steps_
    losses = {c: cr.OLS(loss=loss).fit(X[[c]], TARGETS[loss]).certificate_.primal for c in X}
    assert steps["added"][1] == min(losses, key=losses.get)
    assert (steps["df"] == rows * (steps["k"] + 1)).all()
    table = model.path(X, TARGETS[loss], ks=[model.k_]).to_frame()
    close(table.loc[0, list(X)], model.coef_, 1e-6)


def test_a_subset_is_declared_with_a_table_of_coefficients():
    declared = (model := cr.BestSubset(k=2)).declare(X, Y)
    close(declared.problem.solve("SCIP"), model.fit(X, Y).certificate_.primal, 1e-2)
    close(declared.coef.value, model.coef_, 1e-2)


def test_a_score_matches_responses_by_name():
    fit = cr.Lasso(lam=1).fit(X, Y)
    assert fit.score(X, Y[[*"wuv"]]) == fit.score(X, Y.to_numpy())


@both
def test_a_benchmark_gives_a_peer_the_responses_side_by_side(loss, worker):
    peer = linear_model.LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-12)
    peer = linear_model.Ridge(2.0) if loss == "squared" else peer
    model = cr.Ridge(lam=1, loss=loss)
    options = {"solvers": {"peer": peer}, "form": "penalized", "repeats": 1, "progress": False}
    row = cr.benchmark_solvers(model, X, TARGETS[loss], **options).to_frame().iloc[0]
    assert (row["n"], row["p"], row["reached"]) == (N, P, True)


def test_separation_is_named():
    rows, species = load_iris(return_X_y=True)
    with pytest.raises(NoOptimumError, match="classes are separated"):
        cr.OLS(loss="multinomial").fit(rows, species)
    with pytest.warns(SeparationWarning, match="leaves out λ = 0"):
        path = cr.Lasso(loss="multinomial").path(rows, species, lams=[1.0, 1e-6, 0.0])
    assert path.gaps.max() < 1e-9
    with pytest.raises(NoOptimumError, match="the class 'u' has no row"):
        cr.Lasso(lam=1, loss="multinomial", class_weight={"u": 0}).fit(X, LABELS)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (cr.Lasso(lam=1, loss="absolute"), (Y,), "Several responses need loss='squared'"),
        (cr.Lasso(lam=1), (Y.assign(v=np.where(np.arange(N) < 2, np.nan, 0)),), "NaN.* 2 rows"),
        (cr.Lasso(lam=1), (Y, None, OFFSET[:, 0]), r"a column for each response.*\(70, 3\)"),
        (cr.Lasso(lam=1, loss="multinomial"), (LABELS, None, 1.0), "a column for each class"),
        (cr.Lasso(lam=1, penalty_weights=np.ones((2, P))), (Y,), "one for each response"),
        (cr.Lasso(lam=1), (Y.set_axis([*"uuv"], axis=1),), "repeats a name"),
        (cr.AdaptiveLasso(lam=1, pilot=cr.Ridge(lam=1, loss="absolute")), (Y,), "does not take"),
    ],
)
def test_what_has_no_meaning_is_refused(model, data, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, *data)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_the_stacked_design_is_the_block_matrix(seed, thin, fit_intercept):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(3, 9, 2)
    rows = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.7)
    model = cr.OLS(fit_intercept=fit_intercept)
    data = sparse.csr_array(rows) if thin else rows, rng.normal(size=(n, K)), rng.uniform(1, 2, n)
    dropped, kept = rng.random(K * p) < 0.2, rng.permutation(K * p)[: rng.integers(2, K * p)]
    design = model.prepare(*data).without(dropped).restrict(kept)
    one = model.prepare(data[0], data[1][:, 0], data[2]).matrix()
    whole = (block_diag(*[one] * K) * ~dropped)[:, kept]
    betas, y = rng.normal(size=(2, len(kept))), design.response
    close(design.matrix(), whole)
    close(design.gram_rows(slice(1, None)), (whole.T @ whole)[1:])
    close(design.evaluate(betas)[1], (y - betas @ whole.T) @ whole)
    best = np.linalg.lstsq(whole, y, 1e-10)[0]
    close(whole @ (design.spectrum.solution * design.inverse_norms), whole @ best)
    close(design.spectrum.least_loss, np.sum((y - whole @ best) ** 2) / 2)
    close(design.factor().T @ design.factor(), np.c_[whole, y].T @ np.c_[whole, y])


@pytest.mark.parametrize("scale", [1.0, 30.0, 1e4])
def test_the_intercepts_are_profiled_out(scale):
    likelihood, eta = (
        Softmax(CODES * 1.0, WEIGHTS, K, True),
        scale * (OFFSET + np.array([0, 3, -5])).T,
    )
    fit = likelihood.fit(eta.reshape(1, -1))
    close(softmax(eta + fit.intercepts.T, axis=0) @ WEIGHTS, np.bincount(CODES, WEIGHTS))
    move = np.random.default_rng(1).normal(size=K * N)
    after, before = likelihood.residuals(eta.ravel() + np.outer([1e-5, -1e-5], move))
    close(likelihood.hessian_product(eta.ravel(), move[None])[0], (before - after) / 2e-5, 1e-5)


def test_the_tag_says_who_takes_several_responses():
    models = (
        cr.Lasso(),
        cr.Lasso(loss="absolute"),
        cr.Lasso(loss="multinomial"),
        cr.Lasso(loss="cox"),
    )
    assert [get_tags(each).target_tags.multi_output for each in models] == [True, *[False] * 3]


@parametrize_with_checks(
    [model(lam=0.1, loss="multinomial") for model in (cr.Lasso, cr.GroupLasso)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)

"""Logistic, Poisson, gamma and Tweedie models, against R, CVXPY and their own definitions."""

import json
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, minimum
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression, TweedieRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import convexreg as cr
from convexreg.certificate import assess
from convexreg.losses import Tweedie, get_loss

LOSSES = {"logistic": "logistic", "poisson": "poisson", "gamma": "gamma", "tweedie": Tweedie(1.4)}
each_loss = pytest.mark.parametrize("name", LOSSES)


def draw(name, n=120, p=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    eta = 0.3 + X[:, :3] @ [0.8, -0.6, 0.3]
    y = {
        "logistic": lambda: rng.binomial(1, 1 / (1 + np.exp(-eta))),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "gamma": lambda: rng.gamma(2.0, np.exp(eta) / 2),
        "tweedie": lambda: rng.gamma(rng.poisson(np.exp(0.6 * eta)), np.exp(0.4 * eta)),
    }[name]()
    return X * rng.uniform(0.5, 2, p) + rng.normal(size=p), y.astype(float)


def textbook(name, y, eta):
    """Each row's loss, up to a constant."""
    if name == "logistic":
        return cp.logistic(eta) - cp.multiply(y, eta)
    if name == "poisson":
        return cp.exp(eta) - cp.multiply(y, eta)
    if name == "gamma":
        return cp.multiply(y, cp.exp(-eta)) + eta
    return cp.multiply(y, cp.exp(-0.4 * eta)) / 0.4 + cp.exp(0.6 * eta) / 0.6


@pytest.fixture(scope="module")
def r_results(public_data):
    return json.loads((public_data / "r_results.json").read_text())


def coefficients(fit):
    return np.append(fit.intercept_, fit.coef_)


def test_logistic_fits_match_glmnet_and_glm(public_data, r_results):
    X, known = pd.read_csv(public_data / "pima.csv"), r_results["pima"]
    y = X.pop("type")
    for case in [*known["lasso"], known["unpenalized"]]:
        fit = cr.Lasso(loss="logistic", lam=case.get("lam", 0)).fit(X, y)
        assert_close(coefficients(fit), list(case["coef"].values()), 1e-6)
    assert fit.classes_.tolist() == ["No", "Yes"]


def test_poisson_fits_with_an_offset_match_glmnet_and_glm(public_data, r_results):
    frame, known = pd.read_csv(public_data / "insurance.csv"), r_results["insurance"]
    X = frame[["District", "Group", "Age"]].apply(lambda c: pd.Categorical(c, c.unique()))
    for case in [*known["lasso"], known["unpenalized"]]:
        model = cr.Lasso(loss="poisson", lam=case.get("lam", 0))
        fit = model.fit(X, frame["Claims"], offset=np.log(frame["Holders"]))
        assert_close(coefficients(fit), list(case["coef"].values()), 1e-6)
    expected = fit.predict(X, offset=np.log(frame["Holders"]))
    assert expected.sum() == pytest.approx(frame["Claims"].sum())
    assert_close(expected, fit.predict(X) * frame["Holders"])


@each_loss
def test_ridge_matches_scikit_learn(name):
    (X, y), lam = draw(name), 3.0
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    if name == "logistic":
        peer = LogisticRegression(C=1 / (2 * lam), solver="newton-cholesky", tol=1e-12)
    else:
        power, alpha = get_loss(LOSSES[name]).power, 2 * lam / weights.sum()
        peer = TweedieRegressor(power=power, alpha=alpha, solver="newton-cholesky", tol=1e-12)
    peer.fit(X, y, weights)
    fit = cr.Ridge(loss=LOSSES[name], lam=lam, standardize=False).fit(X, y, weights)
    assert_close(coefficients(fit), coefficients(peer), 1e-7)
    assert_close(fit.predict(X), peer.predict(X), 1e-6)
    assert fit.score(X, y) == pytest.approx(peer.score(X, y))


GROUPS = [0, 0, 1, 1, 2, 2]
MODELS = {
    "lasso": (cr.Lasso(), cp.norm1),
    "free column": (cr.Lasso(penalty_weights=[0, 1, 1, 1, 1, 1]), lambda b: cp.norm1(b[1:])),
    "net": (cr.ElasticNet(), lambda b: cp.norm1(b) / 2 + cp.sum_squares(b) / 4),
    "groups": (
        cr.GroupLasso(groups=GROUPS),
        lambda b: 2**0.5 * sum(cp.norm(b[k : k + 2]) for k in (0, 2, 4)),
    ),
    "written": (cr.Regression(penalty=cp.tv), cp.tv),
    "unrecognized": (cr.Regression(penalty=lambda b: cp.pnorm(b, 3)), lambda b: cp.pnorm(b, 3)),
}
RULES = {
    "none": None,
    "linear": lambda b: [cp.sum(b) == 0.2, b[0] <= 0.3],
    "ball": lambda b: [cp.norm(b) <= 0.5],
}


@each_loss
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("rules", RULES)
def test_both_forms_reach_the_textbook_optimum(name, kind, rules):
    (X, y), (model, penalty) = draw(name), MODELS[kind]
    rng = np.random.default_rng(2)
    weights, offset = rng.uniform(0.5, 2, len(y)), rng.normal(size=len(y)) / 3
    settings = {"loss": LOSSES[name], "standardize": False, "constraints": RULES[rules]}
    model = type(model)(**model.get_params() | settings)
    fit = model.set_params(lam=4.0).fit(X, y, weights, offset)

    b, b0 = cp.Variable(6), cp.Variable()
    objective = weights @ textbook(name, y, X @ b + b0 + offset) + 4 * penalty(b)
    least = minimum(objective, RULES[rules](b) if RULES[rules] else [])
    b.value, b0.value, coef = fit.coef_, fit.intercept_, fit.coef_
    assert objective.value == pytest.approx(least, abs=1e-5)
    assert fit.certificate_.solver == ("clarabel" if kind == "unrecognized" else "irls")

    back = model.set_params(lam=None, t=fit.t_).fit(X, y, weights, offset)
    assert_close(back.coef_, coef, 1e-3 if kind == "unrecognized" else 1e-6)
    assert back.lam_ == pytest.approx(4.0, rel=1e-2 if kind == "unrecognized" else 1e-5)


@each_loss
@pytest.mark.parametrize("solver", ["newton", "clarabel", "scs"])
def test_other_solvers_agree(name, solver):
    X, y = draw(name)
    fits = [cr.Lasso(loss=LOSSES[name], lam=5, solver=s).fit(X, y) for s in ("auto", solver)]
    assert_close(*map(coefficients, fits), 1e-6)
    assert fits[1].certificate_.solver == solver


@each_loss
def test_the_declaration_and_its_dual_have_the_certified_optimum(name):
    X, y = draw(name)
    model, offset = cr.Lasso(loss=LOSSES[name], t=0.7), X[:, 5] / 4
    declared, fit = model.declare(X, y, offset=offset), model.fit(X, y, offset=offset)
    for problem in declared.problem, declared.dual:
        assert problem.solve("CLARABEL") == pytest.approx(fit.certificate_.primal, rel=1e-6)
    assert declared.budget.dual_value == pytest.approx(fit.lam_, rel=1e-3)
    assert "exp(" in str(declared)


@each_loss
@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), noise=st.floats(-9, 0), lam=st.sampled_from([0, 1e-9, 0.1, 8]))
def test_the_bound_never_exceeds_the_optimum_and_exposes_a_wrong_point(name, seed, noise, lam):
    (X, y), rng = draw(name, seed=seed), np.random.default_rng(seed)
    model = cr.Lasso(loss=LOSSES[name], lam=lam, penalty_weights=[seed % 2, 1, 1, 1, 1, 1])
    problem, level = model.posed(model.prepare(X, y)), np.array([float(lam)])
    best = model.solve(problem, "lam", level)
    beta, intercept = best.solution.beta, best.solution.intercept
    moved = cr.Solution(beta + 10**noise * rng.normal(size=6), intercept=intercept + 10**noise)
    found, optimum = assess(problem, level, moved), best.assessment.primal[0]
    assert found.dual[0] <= optimum * (1 + 1e-12)
    assert found.error[0] > 1e-6 or noise < -5


@pytest.mark.parametrize(
    ("name", "written", "labels"),
    [
        ("logistic", lambda y, eta: textbook("logistic", y, eta), lambda y: y),
        ("logistic", lambda y, eta: cp.logistic(-cp.multiply(y, eta)), lambda y: 2 * y - 1),
        ("poisson", lambda y, eta: textbook("poisson", y, eta), lambda y: y),
    ],
)
def test_a_loss_written_in_cvxpy_is_recognized(name, written, labels):
    X, y = draw(name)
    data = {"sample_weight": 1.0 + (X[:, 0] > 0), "offset": X[:, 1] / 3}
    named = cr.Lasso(loss=name, lam=3).fit(X, y, **data)
    fit = cr.Lasso(loss=written, lam=3).fit(X, labels(y), **data)
    assert fit.certificate_.solver == "irls"
    assert_close(coefficients(fit), coefficients(named))
    eta = fit.predict(X, data["offset"])
    value = data["sample_weight"] @ written(labels(y), cp.Constant(eta)).value + 3 * fit.t_
    assert fit.certificate_.primal == pytest.approx(value)


@each_loss
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_sparse_columns_and_repeated_rows_give_the_same_path(name, fit_intercept):
    X, y = draw(name)
    X[np.abs(X) < 1] = 0
    counts = np.random.default_rng(0).integers(0, 3, len(y))
    model = cr.Lasso(loss=LOSSES[name], fit_intercept=fit_intercept)
    repeated = model.path(X.repeat(counts, axis=0), y.repeat(counts), n_points=8)
    weighted = model.path(sparse.csr_array(X), y, counts, n_points=8)
    assert_close(weighted.coefs, repeated.coefs, 1e-5)
    assert not repeated.coefs[0].any()
    assert repeated.coefs[1].any()


@pytest.mark.parametrize("loss", ["squared", "absolute", lambda y, f: cp.huber(y - f)])
def test_an_offset_under_a_loss_of_the_residual_moves_y(loss):
    X, y = draw("gamma")
    model, offset = cr.Lasso(loss=loss, lam=2), X[:, 0] ** 2
    expected = model.fit(X, y - offset).predict(X) + offset
    assert_close(model.fit(X, y, offset=offset).predict(X, offset), expected, 1e-7)


@pytest.mark.parametrize(
    "labels", [["no", "yes"], [False, True], [-1, 1], [0.0, 2.0], pd.to_datetime([2001, 2002])]
)
@pytest.mark.parametrize("holder", [list, pd.Series, pd.Categorical])
def test_labels_of_any_type(labels, holder):
    X, y = draw("logistic")
    expected = cr.Lasso(loss="logistic", lam=2).fit(X, y)
    named = [labels[int(code)] for code in y]
    fit = pickle.loads(pickle.dumps(cr.Lasso(loss="logistic", lam=2).fit(X, holder(named))))
    assert_close(fit.predict_proba(X), expected.predict_proba(X))
    assert list(fit.predict(X)) == [labels[int(code)] for code in expected.predict(X)]


def test_class_weights_multiply_the_rows_weights():
    X, y = draw("logistic")
    for class_weight, rows in (
        ({1: 3}, 1 + 2 * y),
        ("balanced", 0.5 / np.where(y, y.mean(), 1 - y.mean())),
    ):
        fit = cr.Lasso(loss="logistic", lam=2, class_weight=class_weight).fit(X, y)
        assert_close(fit.coef_, cr.Lasso(loss="logistic", lam=2).fit(X, y, rows).coef_)


def test_only_a_classifier_has_probabilities():
    assert is_classifier(cr.Lasso(loss="logistic"))
    assert is_regressor(cr.Lasso(loss="poisson"))
    assert not hasattr(cr.Lasso(loss="poisson"), "predict_proba")


@parametrize_with_checks([cr.Lasso(loss="logistic", lam=0.1), cr.Ridge(loss="poisson", lam=0.1)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"loss": "poisson"}, [1, -2, 0, 3], "non-negative y.*1 row.*-2"),
        ({"loss": "gamma"}, [1, 2, 0, 3], "positive y"),
        ({"loss": "poisson"}, [0, 0, 0, 0], "counts are all 0"),
        ({"loss": "logistic"}, [1, 1, 1, 1], "only one class"),
        ({"loss": "logistic"}, [0, 1, 2, 1], "multinomial"),
        ({"loss": "logistic"}, [0.1, 0.5, 0.1, 0.5], "continuous"),
        ({"loss": "logistic"}, ["a", None, "b", "a"], "NaN"),
        ({"loss": "logistic"}, ["a", 1, 1, "a"], "mixes"),
        ({"loss": "logistic", "class_weight": {"c": 2}}, list("abab"), r"names \['c'\]"),
        ({"class_weight": "balanced"}, [0, 1, 0, 1], "needs a classifier"),
    ],
)
def test_bad_outcomes_are_named(settings, y, message):
    with pytest.raises(ValueError, match=message):
        cr.Lasso(lam=1, **settings).fit(np.arange(4.0)[:, None], y)


def test_an_offset_is_paired_by_index():
    X, y = draw("poisson")
    with pytest.raises(ValueError, match="offset have different indexes"):
        cr.Lasso(loss="poisson", lam=1).fit(pd.DataFrame(X), y, offset=pd.Series(y)[::-1])


@pytest.mark.parametrize("scale", [1e-8, 1e4, 1e12])
@pytest.mark.parametrize("name", ["poisson", "gamma", "tweedie"])
def test_the_size_of_y_moves_only_the_intercept(name, scale):
    (X, y), loss = draw(name), get_loss(LOSSES[name])
    fit = cr.Lasso(loss=loss, lam=3).fit(X, y)
    scaled = cr.Lasso(loss=loss, lam=3 * scale ** (2 - loss.power)).fit(X, y * scale)
    assert_close(scaled.coef_, fit.coef_, 1e-7)
    assert scaled.intercept_ == pytest.approx(fit.intercept_ + np.log(scale))


@pytest.mark.parametrize("size", [1e4, 1e8])
def test_an_extreme_predictor_on_its_right_side_changes_nothing(size):
    X, y = draw("logistic")
    far = np.vstack([X, size * np.eye(6)[0]])
    fit = cr.OLS(loss="logistic").fit(far, np.append(y, 1))
    assert_close(fit.coef_, cr.OLS(loss="logistic").fit(X, y).coef_, 1e-6)


def test_one_case_in_many_thousands():
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    path = cr.Lasso(loss="logistic").path(X, np.arange(20_000) == 7, n_points=5)
    assert path.gaps.max() <= 1e-6
    assert_close(path.predict_proba(X)[:, :, 1].sum(axis=0), np.ones(5), 1e-6)


@pytest.mark.parametrize("solver", ["auto", "newton", "clarabel"])
@pytest.mark.parametrize("quasi", [False, True])
def test_separation_is_named_and_ends_a_path(solver, quasi):
    X, y = draw("logistic")
    X[:, 4] = y * (X[:, 0] > 0) if quasi else y + X[:, 4] / 100
    model = cr.Lasso(loss="logistic", lam=0, solver=solver)
    with pytest.raises(ValueError, match=r"no finite optimum.*x4"):
        model.fit(X, y)
    with pytest.warns(cr.SeparationWarning, match="stops at λ = 0.1"):
        assert model.path(X, y, lams=[5, 0, 0.1]).lams.tolist() == [5, 0.1]


@pytest.mark.parametrize("distance", [45, 800])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "cox", "multinomial"])
def test_an_offset_does_not_hide_separation(loss, distance):
    X, y = draw("logistic")
    X[:, 0] = (y == 0) & (X[:, 0] > 0)
    offset = -distance * (np.outer(X[:, 0], [0, 1]) if loss == "multinomial" else X[:, 0])
    y = np.column_stack([1 + X[:, 1] ** 2, y]) if loss == "cox" else y
    free = {"lam": 1, "penalty_weights": np.arange(X.shape[1]).clip(0, 1)}
    for model in (cr.OLS(), cr.Lasso(**free), cr.Ridge(**free), cr.MCP(**free)):
        with pytest.raises(ValueError, match=r"no finite optimum.*x0"):
            model.set_params(loss=loss).fit(X, y, offset=offset)


def test_an_automatic_path_ends_where_nothing_is_left_to_explain():
    X, y = draw("logistic")
    X[:, 4] = y + X[:, 4] / 100
    with pytest.warns(cr.SeparationWarning, match="classes are separated"):
        path = cr.Lasso(loss="logistic").path(X, y, min_ratio=1e-8)
    assert path.losses[-1] <= 1e-3 * path.losses[0] < path.losses[-2]


def test_the_forms_are_compared_though_there_is_no_unpenalized_fit():
    X, y = draw("logistic", n=30, p=40)
    table = cr.compare_forms(cr.Lasso(loss="logistic"), X, y, n_points=4).to_frame()
    assert_close(table.t_back, table.t, 1e-5)
    with pytest.raises(ValueError, match="s needs the unpenalized fit"):
        cr.Lasso(loss="logistic", s=0.5).fit(X, y)

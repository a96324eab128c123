"""Cox's model, against R, CVXPY and a partial likelihood that is summed risk set by risk set."""

import json
import pickle
from enum import Enum
from itertools import combinations

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, minimum, named
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_score

import convexreg as cr
from convexreg.certificate import assess
from convexreg.design import Design
from convexreg.losses import Cox

TIES = "efron", "breslow"
STRATIFIED = Cox(strata="site")


def draw(n=90, p=5, seed=0, ticks=6):
    """With ties, late entry and strata."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    start = rng.integers(0, 2 * ticks, n) * (rng.random(n) < 0.6)
    stop = start + np.ceil(ticks * rng.exponential(np.exp(-X[:, :3] @ [0.8, -0.6, 0.3])))
    event, site = rng.random(n) < 0.7, rng.choice(["a", "b", "c"], n)
    y = pd.DataFrame({"start": start, "stop": stop, "event": event, "site": site})
    return X * rng.uniform(0.5, 2, p) + rng.normal(size=p), y


def risk_sets(y, weights, ties):
    """For each event: its row, the weight of its logarithm, and that of each row in its sum."""
    start = np.asarray(y["start"]) if "start" in y else -np.inf
    site = np.asarray(y["site"]) if "site" in y else np.zeros(len(y))
    stop, event = np.asarray(y["stop"]), np.asarray(y["event"], dtype=bool)
    for row in np.flatnonzero(event):
        at_risk = (site == site[row]) & (start < stop[row]) & (stop[row] <= stop)
        tied = at_risk & event & (stop == stop[row])
        if ties == "efron":
            yield (
                row,
                weights[tied].mean(),
                weights * (at_risk - tied * tied[:row].sum() / tied.sum()),
            )
        else:
            yield row, weights[row], weights * at_risk


def brute_force(y, eta, weights=None, ties="efron"):
    """The value, the gradient and the Hessian."""
    weights = np.ones(len(y)) if weights is None else weights
    value, gradient, hessian = 0.0, np.zeros(len(y)), np.zeros((len(y), len(y)))
    for row, power, factors in risk_sets(y, weights, ties):
        logs = np.log(factors, where=factors > 0, out=np.full(len(y), -np.inf)) + eta
        shares = np.exp(logs - logsumexp(logs))
        value += power * logsumexp(logs) - weights[row] * eta[row]
        gradient += power * shares - weights[row] * (np.arange(len(y)) == row)
        hessian += power * (np.diag(shares) - np.outer(shares, shares))
    return value, gradient, hessian


def likelihood_of(y, weights, ties):
    loss = Cox(ties, "site" if "site" in y else None)
    return loss.likelihood(loss.read(y, len(y))[0], weights)


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    n=st.integers(1, 70),
    ticks=st.sampled_from([1, 5, 1000]),
    dropped=st.sets(st.sampled_from(["start", "site"])),
    ties=st.sampled_from(TIES),
    spread=st.sampled_from([1.0, 40.0, 3000.0]),
)
def test_the_likelihood_is_the_sum_over_risk_sets(seed, n, ticks, dropped, ties, spread):
    y, rng = draw(n, 3, seed, ticks)[1].drop(columns=list(dropped)), np.random.default_rng(seed)
    y.loc[0, "event"] = True
    weights, etas = rng.uniform(0.2, 3, n), spread * (rng.normal(size=(2, n)) + 5)
    likelihood = likelihood_of(y, weights, ties)
    value, gradient, hessian = brute_force(y, etas[1], weights, ties)
    close = {"rtol": 1e-10, "atol": 1e-12 * n * spread}
    np.testing.assert_allclose(likelihood.values(etas)[1], value, **close)
    np.testing.assert_allclose(likelihood.residuals(etas)[1], -gradient, **close)
    np.testing.assert_allclose(likelihood.hessian_product(etas[1], np.eye(n)), hessian, **close)
    columns = rng.normal(size=(n, 3)).astype(np.float32)
    rough = likelihood.rough_hessian(etas[1], columns)
    np.testing.assert_allclose(rough, columns.T @ hessian @ columns, atol=1e-5 * n)
    above = np.diag(likelihood.curvatures(etas)[1]) - hessian
    assert np.linalg.eigvalsh(above).min() > -1e-9
    saturated = -100 * (2 * y["stop"].rank(method="dense") - y["event"]).to_numpy()
    assert likelihood.least == pytest.approx(brute_force(y, saturated, weights, ties)[0], abs=1e-8)


@pytest.fixture(scope="module")
def veteran(public_data):
    table = pd.read_csv(public_data / "veteran.csv")
    return table[["trt", "karno", "diagtime", "age", "prior"]], table[
        ["time", "status", "celltype"]
    ]


def test_fits_match_glmnet_and_coxph(veteran, public_data):
    X, y = veteran[0], veteran[1][["time", "status"]]
    known = json.loads((public_data / "r_results.json").read_text())["veteran"]
    for point in known["lasso"]:
        fit = cr.Lasso(lam=point["lam"], loss=Cox("breslow")).fit(X, y)
        assert_close(fit.coef_, list(point["coef"].values()), 1e-5)
    for ties in TIES:
        fit = cr.Regression(loss=Cox(ties)).fit(X, y)
        assert_close(fit.coef_, list(known[ties]["coef"].values()), 1e-8)
        assert fit.certificate_.primal == pytest.approx(-known[ties]["log_likelihood"], rel=1e-11)
        assert fit.intercept_ == 0


#: From survival 3.8.3: `survfit` of two rows at three times, `concordance`, `basehaz` at time 8.
SURVFIT = {
    "efron": [0.944367431, 0.858475985, 0.749647472, 0.937098252, 0.639515706, 0.271237453],
    "breslow": [0.946067970, 0.859251216, 0.749622447, 0.936662708, 0.640998053, 0.273569238],
}
CONCORDANCE = {"efron": 0.698846116, "breslow": 0.699940316}
BASEHAZ = {"efron": [1.3609894763, 0.8972383511], "breslow": [1.3222997127, 0.8874495930]}


@pytest.mark.parametrize("ties", TIES)
def test_weighted_curves_in_strata_match_survfit(veteran, ties):
    (X, y), rows = veteran, [0, 19]
    weights = 1 + X["age"] % 3 / 2
    fit = cr.Regression(loss=Cox(ties, "celltype")).fit(X, y, weights)
    fit = pickle.loads(pickle.dumps(fit))
    curves = fit.survival_function(X.loc[rows], [8, 30, 100], y["celltype"][rows])
    assert curves.columns.tolist() == rows
    assert_close(curves.to_numpy().T.ravel(), SURVFIT[ties], 1e-8)
    assert_close(fit.baseline_hazard().loc[8, ["adeno", "smallcell"]], BASEHAZ[ties], 1e-8)
    assert fit.score(X, y, weights) == pytest.approx(CONCORDANCE[ties], abs=1e-8)


@pytest.mark.parametrize("ties", TIES)
def test_the_cumulative_hazard_sums_over_risk_sets(ties):
    (X, y), rng = draw(), np.random.default_rng(1)
    y.loc[y["site"] == "c", "event"] = False
    weights, offset, times = rng.uniform(0.5, 2, 90), rng.normal(size=90), [0, 4, 4.5, 1e9]
    fit = cr.Lasso(loss=Cox(ties, "site"), lam=2).fit(X, y, weights, offset)
    risks, expected = np.exp(X @ fit.coef_ + offset), np.zeros((4, 90))
    for row, power, factors in risk_sets(y, weights, ties):
        reached = np.outer(y["stop"][row] <= np.array(times), y["site"] == y["site"][row])
        expected += reached * risks * power / (factors @ risks)
    assert_close(fit.cumulative_hazard(X, times, y["site"], offset), expected)
    assert_close(fit.predict(X, offset), np.log(risks))
    far = clone(fit).fit(X + 1e5, y, weights, offset)
    assert_close(far.survival_function(X + 1e5, times, y["site"], offset), np.exp(-expected), 1e-7)


def test_curves_need_a_known_stratum():
    X, y = draw()
    fit = cr.Lasso(loss=STRATIFIED, lam=2).fit(X, y)
    assert fit.survival_function(X, strata="b").equals(fit.survival_function(X, strata=["b"] * 90))
    with pytest.raises(ValueError, match="Give strata"):
        fit.survival_function(X)
    with pytest.raises(ValueError, match=r"\['z'\] have no baseline"):
        fit.survival_function(X, strata="z")
    with pytest.raises(ValueError, match="not negative"):
        fit.baseline_hazard([1, np.nan])
    fit.set_params(loss="cox").fit(X, y[["stop", "event"]])
    assert fit.baseline_hazard().index.tolist() == sorted(set(y["stop"][y["event"]]))
    with pytest.raises(ValueError, match="no strata"):
        fit.survival_function(X, strata="a")
    assert not hasattr(cr.Lasso(loss="poisson"), "survival_function")


def test_a_formula_takes_times_and_strata_from_the_table():
    X, y = draw()
    table = y.assign(u=X[:, 0], v=X[:, 1], old=X[:, 2] > 0)
    loss, formula = Cox(strata=["site", "old"]), "start + stop + event + site + old ~ u + v"
    fit = cr.Lasso(formula=formula, loss=loss, lam=2).fit(table)
    joined = y.assign(site=y["site"] + table["old"].astype(str))
    plain = cr.Lasso(loss=STRATIFIED, lam=2).fit(X[:, :2], joined)
    expected = plain.survival_function(X[:, :2], strata=joined["site"])
    assert_close(fit.survival_function(table), expected.to_numpy())
    expected = plain.survival_function(X[:, :2], strata="aTrue")
    assert_close(fit.survival_function(table, strata=("a", True)), expected.to_numpy())


@given(seed=st.integers(0, 10**6), dropped=st.sets(st.sampled_from(["start", "site"])))
def test_the_concordance_counts_pairs(seed, dropped):
    y, rng = draw(40, seed=seed)[1].drop(columns=list(dropped)), np.random.default_rng(seed)
    eta, weights, agreeing, pairs = rng.integers(0, 9, 40), rng.integers(0, 4, 40) / 3, 0.0, 0.0
    for row, power, factors in risk_sets(y, weights, "breslow"):
        outliving = factors * ~(y["event"] & (y["stop"] == y["stop"][row]))
        agreeing += power * outliving @ (1 + np.sign(eta[row] - eta)) / 2
        pairs += power * outliving.sum()
    loss = Cox(strata="site" if "site" in y else None)
    assert loss.score(y, eta, weights) == pytest.approx(agreeing / pairs)


GROUPS = [0, 0, 1, 1, 2]
MODELS = {
    "lasso": (cr.Lasso(), cp.norm1),
    "free column": (cr.Lasso(penalty_weights=[0, 1, 1, 1, 1]), lambda b: cp.norm1(b[1:])),
    "ridge": (cr.Ridge(), cp.sum_squares),
    "groups": (
        cr.GroupLasso(groups=GROUPS),
        lambda b: 2**0.5 * (cp.norm(b[:2]) + cp.norm(b[2:4])) + cp.abs(b[4]),
    ),
    "unrecognized": (cr.Regression(penalty=lambda b: cp.pnorm(b, 3)), lambda b: cp.pnorm(b, 3)),
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("constrained", [False, True])
def test_both_forms_reach_the_textbook_optimum(kind, constrained):
    (X, y), (model, penalty), rng = draw(50), MODELS[kind], np.random.default_rng(2)
    weights, offset = rng.uniform(0.5, 2, 50), rng.normal(size=50) / 3
    model, b, rules = clone(model), cp.Variable(5), []
    model.set_params(loss=STRATIFIED, standardize=False)
    if constrained:
        rules = [cp.sum(b) == 0.2, cp.sum_squares(b) <= 0.3]
        terms = {"ball": cr.Term(cp.sum_squares, t=0.3)}
        model.set_params(constraints=lambda b: [cp.sum(b) == 0.2], terms=terms)
    fit = model.set_params(lam=2.0).fit(X, y, weights, offset)

    eta, objective = X @ b + offset, 2 * penalty(b)
    for row, power, factors in risk_sets(y, weights, "efron"):
        total = cp.log_sum_exp(eta[factors > 0] + np.log(factors[factors > 0]))
        objective += power * total - weights[row] * eta[row]
    least, coef = minimum(objective, rules), fit.coef_
    b.value = coef
    assert objective.value == pytest.approx(least, abs=1e-5)
    assert fit.certificate_.primal == pytest.approx(least, abs=1e-5)

    back = model.set_params(lam=None, t=fit.t_).fit(X, y, weights, offset)
    assert_close(back.coef_, coef, 1e-3 if kind == "unrecognized" else 1e-6)
    assert back.lam_ == pytest.approx(2.0, rel=1e-2 if kind == "unrecognized" else 1e-5)


@pytest.mark.parametrize("solver", named("clarabel", "scs", "ecos"))
def test_other_solvers_agree(solver):
    X, y = draw()
    fits = [cr.Lasso(loss=STRATIFIED, lam=4, solver=s).fit(X, y) for s in ("auto", solver)]
    assert_close(fits[1].coef_, fits[0].coef_, 1e-6)
    assert [fit.certificate_.solver for fit in fits] == ["irls", solver]


def test_the_declaration_and_its_dual_have_the_certified_optimum():
    X, y = draw()
    model, data = cr.Lasso(loss=STRATIFIED, t=0.7), (X, y, 1.0 + (X[:, 0] > 0), X[:, 4] / 4)
    declared, fit = model.declare(*data), model.fit(*data)
    for problem in declared.problem, declared.dual:
        assert problem.solve("CLARABEL") == pytest.approx(fit.certificate_.primal, rel=1e-6)
    assert declared.budget.dual_value == pytest.approx(fit.lam_, rel=1e-3)
    assert_close(declared.coef.value, fit.coef_, 1e-4)
    assert declared.intercept.value == 0
    assert "ln Σⱼ Rᵢⱼ·wⱼ·exp(ηⱼ)" in str(declared)


@pytest.mark.parametrize("ties", TIES)
def test_the_declaration_has_a_few_cones_for_each_row(ties):
    X, y = draw(2000, ticks=200)
    problem = cr.Lasso(loss=Cox(ties, "site"), lam=1).declare(X, y.drop(columns="start")).problem
    assert problem.get_problem_data("CLARABEL")[0]["dims"].exp <= 3 * 2000


@settings(max_examples=25)
@given(seed=st.integers(0, 10**6), noise=st.floats(-9, 0), lam=st.sampled_from([0, 1e-9, 0.1, 8]))
def test_the_bound_never_exceeds_the_optimum_and_exposes_a_wrong_point(seed, noise, lam):
    (X, y), rng = draw(seed=seed), np.random.default_rng(seed)
    model = cr.Lasso(loss=STRATIFIED, lam=lam, penalty_weights=[seed % 2, 1, 1, 1, 1])
    problem, level = model.posed(model.prepare(X, y)), np.array([float(lam)])
    best = model.solve(problem, "lam", level)
    found = assess(problem, level, cr.Solution(best.solution.beta + 10**noise * rng.normal(size=5)))
    assert found.dual[0] <= best.assessment.primal[0] * (1 + 1e-12)
    assert found.error[0] > 1e-6 or noise < -5


@pytest.mark.parametrize(("n", "p"), [(90, 5), (40, 120)])
@pytest.mark.parametrize("holder", [np.asarray, sparse.csr_array])
def test_a_path_meets_the_optimality_conditions(n, p, holder):
    (X, y), weights = draw(n, p), np.random.default_rng(0).uniform(0.5, 2, n)
    X[np.abs(X) < 1] = 0
    path = cr.Lasso(loss=STRATIFIED, standardize=False).path(holder(X), y, weights, n_points=12)
    assert [bool(coef.any()) for coef in path.coefs[:2]] == [False, True]
    assert not path.intercepts.any()
    for lam, coef in zip(path.lams, path.coefs, strict=True):
        pull = -brute_force(y, X @ coef, weights)[1] @ X / lam
        assert np.abs(pull - np.sign(coef))[coef != 0].max(initial=0) <= 1e-4
        assert np.abs(pull).max() <= 1 + 1e-4


def test_a_large_sparse_x_is_never_filled(monkeypatch):
    rng = np.random.default_rng(0)
    X = sparse.random_array((1500, 600), density=0.02, rng=rng, format="csc")
    y = rng.exponential(np.exp(-3 * X[:, :10].sum(axis=1))), rng.random(1500) < 0.7
    priced = cr.Lasso(loss="cox", lam=60).fit(X, y)
    monkeypatch.delattr(Design, "matrix")
    budgeted = cr.Lasso(loss="cox", t=priced.t_).fit(X, y)
    assert_close(budgeted.coef_, priced.coef_, 1e-6)
    assert budgeted.lam_ == pytest.approx(60)


def test_two_stage_and_non_convex_models_use_the_partial_likelihood():
    X, y = draw(200)
    free = cr.Regression(loss=STRATIFIED).fit(X, y)
    adaptive = cr.AdaptiveLasso(loss=STRATIFIED, lam=3).fit(X, y)
    weighted = cr.Lasso(loss=STRATIFIED, lam=3, penalty_weights=1 / abs(free.standardized_coef_))
    assert_close(adaptive.coef_, weighted.fit(X, y).coef_, 1e-6)
    mcp = cr.MCP(loss=STRATIFIED, lam=12).fit(X, y)
    kept = mcp.coef_ != 0
    assert 0 < kept.sum() < 5
    assert np.abs(brute_force(y, X @ mcp.coef_)[1] @ (X / X.std(axis=0))).max() <= 12
    assert mcp.certificate_.status == "stationary"


def test_the_best_subset_is_that_of_all_subsets():
    X, y = draw(p=7)
    fits = [cr.Regression(loss=STRATIFIED).fit(X[:, s], y) for s in combinations(range(7), 2)]
    best = cr.BestSubset(loss=STRATIFIED, k=2).fit(X, y)
    assert best.certificate_.primal == pytest.approx(min(f.certificate_.primal for f in fits))


def test_weights_repeat_rows_under_breslows_ties_and_splitting_a_row_changes_nothing():
    (X, y), counts = draw(), np.random.default_rng(0).integers(0, 3, 90)
    model, rows = cr.Lasso(loss=Cox("breslow", "site"), lam=2), np.arange(90).repeat(counts)
    assert_close(model.fit(X, y, counts).coef_, model.fit(X[rows], y.iloc[rows]).coef_, 1e-7)
    middle, model = (y["start"] + y["stop"]) / 2, cr.Regression(loss=STRATIFIED)
    halves = pd.concat([y.assign(stop=middle, event=False), y.assign(start=middle)])
    assert_close(model.fit(np.vstack([X, X]), halves).coef_, model.fit(X, y).coef_, 1e-7)


def test_every_form_of_y_gives_the_same_fit():
    X, y = draw()
    time, event, site = y["stop"], y["event"], y["site"]
    records = np.array(list(zip(event, time, strict=True)), [("dead", bool), ("days", float)])
    forms = [np.column_stack([time, event]), (time, event), (list(time), list(event * 1)), records]
    forms += [y[["event", "stop"]], y[["stop", "event"]].convert_dtypes(), (0 * time, time, event)]
    forms += [np.column_stack([time, event]).tolist()]
    model = cr.Lasso(loss="cox", lam=2)
    expected = model.fit(X, y[["stop", "event"]]).coef_
    for form in forms:
        assert_close(model.fit(X, form).coef_, expected)

    codes = site.map({"a": 7, "b": -1, "c": 0.5})
    expected = cr.Lasso(loss=STRATIFIED, lam=2).fit(X, y.drop(columns="start")).coef_
    kinds, dates = Enum("Kind", "a b c"), pd.to_datetime(10 * codes + 20, unit="D")
    for labels in site, codes, site.astype("category"), site.map(kinds.__getitem__), dates:
        fit = cr.Lasso(loss=Cox(strata=2), lam=2).fit(X, (time, event, labels))
        assert_close(fit.coef_, expected)
        assert fit.survival_function(X, 3, labels).shape == (1, 90)
    fit = cr.Lasso(loss=Cox(strata=0), lam=2).fit(X, np.column_stack([codes, time, event]))
    assert_close(fit.coef_, expected)


def test_there_is_no_intercept_and_a_category_keeps_its_reference_level():
    X, y = draw()
    X = pd.DataFrame({"u": X[:, 0] + 100, "site": y.pop("site").astype("category")})
    fits = [cr.Lasso(loss="cox", lam=1, fit_intercept=flag).fit(X, y) for flag in (True, False)]
    assert fits[1].to_frame().index.tolist() == ["u", "site[b]", "site[c]"]
    assert_close(fits[1].coef_, fits[0].coef_)
    assert "intercept" not in str(fits[0].summary())


@pytest.mark.parametrize("holder", [np.asarray, sparse.csr_array])
def test_a_column_that_is_constant_in_every_risk_set_gets_zero(holder):
    X, y = draw()
    y.loc[45:, ["start", "stop"]] += 1000
    y.loc[0, ["start", "stop", "event"]] = [0, 0.5, False]
    idle = np.column_stack([y["site"] == "a", y["stop"] > 1000, np.arange(90) == 0])
    model = cr.Lasso(loss=STRATIFIED, lam=1)
    expected = np.append(model.fit(X, y).coef_, [0, 0, 0])
    model.set_params(penalty_weights=[1] * 5 + [0] * 3)
    assert_close(model.fit(holder(np.hstack([X, idle])), y).coef_, expected, 1e-7)


def test_columns_may_add_up_to_a_stratum():
    X, y = draw()
    wards = np.column_stack([(y["site"] == "a") & (X[:, 4] * side > 0) for side in (1, -1)])
    for lam in (0, 1):
        fits = [
            cr.Lasso(loss=STRATIFIED, lam=lam, penalty_weights=[1] * 5 + [0] * k)
            .fit(np.hstack([X, wards[:, :k]]), y)
            .coef_
            for k in (1, 2)
        ]
        assert_close(np.append(fits[1][:5], fits[1][5] - fits[1][6]), fits[0], 1e-7)
        assert np.abs(fits[1]).max() < 3


def test_strata_follow_their_rows_into_scikit_learns_folds():
    (X, y), model = draw(), cr.Lasso(loss=STRATIFIED, lam=2)
    first = clone(model).fit(X[45:], y[45:]).score(X[:45], y[:45])
    assert cross_val_score(model, X, y, cv=KFold(2))[0] == first > 0.6


def test_tuning_uses_the_cross_validated_partial_likelihood():
    (X, y), rng = draw(), np.random.default_rng(0)
    weights, offset, expected = rng.uniform(0.5, 2, 90), rng.normal(size=90) / 3, np.zeros(2)
    model, grid = cr.Lasso(loss=STRATIFIED), [8.0, 2.0]
    columns = tuple(column for _, column in y.items())
    tuned = cr.Tuned(model, cv=KFold(3), grid=grid).fit(X, columns, weights, offset=offset)
    for train, _ in KFold(3).split(X):
        for point, lam in enumerate(grid):
            fit = clone(model).set_params(lam=lam * weights[train].sum() / weights.sum())
            eta = fit.fit(X[train], y.iloc[train], weights[train], offset[train]).predict(X, offset)
            alone = brute_force(y.iloc[train], eta[train], weights[train])[0]
            expected[point] += 2 * (brute_force(y, eta, weights)[0] - alone) / weights.sum()
    assert np.diff(tuned.scores_["score"]) == pytest.approx(np.diff(expected), rel=1e-4)
    curves = [fit.survival_function(X, strata="a") for fit in (tuned, tuned.best_estimator_)]
    assert curves[0].equals(curves[1])
    assert not hasattr(cr.Tuned(cr.Lasso()), "baseline_hazard")


def test_every_fold_gets_its_share_of_few_events():
    X, y = draw()
    y["event"] = np.arange(90) < 5
    counts = []

    def count_events(fit, X, y):
        counts.append(y["event"].sum())
        return 0.0

    cr.Tuned(cr.Lasso(loss=STRATIFIED), grid=[1.0], scoring=count_events).fit(X, y)
    assert counts == [1] * 5


def test_bic_counts_events_and_no_intercept():
    (X, y), grid = draw(), [15.0, 6.0, 1.0]
    fits = [cr.Lasso(loss=STRATIFIED, lam=lam).fit(X, y) for lam in grid]
    losses = np.array([brute_force(y, fit.predict(X))[0] for fit in fits])
    sizes = np.count_nonzero([fit.coef_ for fit in fits], axis=1)
    for criterion, price in ("aic", 2), ("bic", np.log(y["event"].sum())):
        scores = cr.Tuned(cr.Lasso(loss=STRATIFIED), criterion, grid=grid).fit(X, y).scores_
        assert_close(
            np.diff(scores["score"]) * y["event"].sum(), np.diff(2 * losses + price * sizes), 1e-4
        )
        assert scores["df"].tolist() == sizes.tolist()


def test_the_forms_agree_along_a_path():
    frame = cr.compare_forms(cr.Lasso(loss=STRATIFIED), *draw(), n_points=5).to_frame()
    assert_close(frame["t_back"], frame["t"], 1e-5)


@pytest.mark.parametrize(
    ("strata", "y", "message"),
    [
        (None, [1, 2, 3], r"\(time, event\).*shape \(3,\)"),
        (None, ([1, 2, 3], [0, 0, 0]), "no events"),
        (None, ([1, -2, 3], [1, 0, 1]), "negative time in 1 row, such as -2"),
        (None, ([0, 2, 1], [1, 2, 3], [1, 0, 1]), r"start must be before.*\(2, 2\]"),
        (None, ([1, 2, 3], [1, 2, 2]), "event column must be 1.*2 rows, such as 2"),
        (None, ([1, 2, 3], ["dead", "alive", "dead"]), "event column"),
        (None, ([1, np.nan, 3], [1, 0, 1]), "time column has NaN"),
        (None, ([1, 2, 3], [1, 0]), "inconsistent lengths"),
        (None, np.ones((3, 4)), "has 4 columns"),
        ("site", ([1, 2, 3], [1, 0, 1]), "names the column 'site'"),
        (2, ([1, 2, 3], [1, 0, 1], ["a", None, "a"]), "strata has NaN"),
        (None, (pd.Series([1, 2, 3], [2, 1, 0]), [1, 0, 1]), "different indexes"),
    ],
)
def test_bad_outcomes_are_named(strata, y, message):
    with pytest.raises(ValueError, match=message):
        cr.Lasso(loss=Cox(strata=strata), lam=1).fit(pd.DataFrame({"x": [1.0, 4, 2]}), y)


def test_bad_parameters_are_named():
    with pytest.raises(ValueError, match="ties"):
        Cox("exact")
    for labels in np.arange(5), list("aab"):
        with pytest.raises(ValueError, match="Put the labels themselves in y"):
            Cox(strata=labels)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("quasi", [False, True])
def test_monotone_likelihood_is_named_and_ends_a_path(solver, quasi):
    X, y = draw()
    X[:, 4] = ~y["event"] & (X[:, 0] > 0) if quasi else y["event"] / 2 - y["stop"]
    model = cr.Lasso(loss=STRATIFIED, lam=0, solver=solver)
    with pytest.raises(ValueError, match=r"no finite optimum.*x4.*monotone likelihood"):
        model.fit(X, y)
    with pytest.warns(cr.SeparationWarning, match="stops at λ = 0.1"):
        assert model.path(X, y, lams=[5, 0, 0.1]).lams.tolist() == [5, 0.1]
    bounded = model.set_params(constraints=lambda b: [cp.abs(b[4]) <= 2]).fit(X, y)
    assert abs(bounded.coef_[4]) == pytest.approx(2)


@pytest.mark.parametrize("size", [1e4, 1e8])
def test_an_extreme_late_entrant_that_fails_at_once_changes_nothing(size):
    (X, y), model = draw(), cr.Regression(loss=STRATIFIED)
    extra = pd.DataFrame({"start": [5.25], "stop": 5.5, "event": True, "site": "a"})
    fit = clone(model).fit(np.vstack([X, size * np.eye(5)[0]]), pd.concat([y, extra]))
    assert_close(fit.coef_, model.fit(X, y).coef_, 1e-6)

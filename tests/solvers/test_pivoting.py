"""The pivoting solver's own answers, before any refinement, against CVXPY and closed forms."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data, minimum, standardized
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import convexreg as cr
from convexreg.errors import SolverError
from convexreg.solvers.pivoting import Pivoting, stretches


def cycle(p):
    """The edges of a ring, some of them twice: a D with neither full row nor column rank."""
    edges = np.eye(p) - np.roll(np.eye(p), 1, axis=1)
    return np.vstack([edges, edges[:2]])


# Each as the library takes it, and written afresh.
LOSSES = {
    "squared": ("squared", lambda r: cp.sum_squares(r) / 2),
    "absolute": ("absolute", cp.norm1),
    "quantile": (cr.losses.Quantile(0.2), lambda r: cp.sum(0.2 * cp.pos(r) + 0.8 * cp.neg(r))),
    "huber": (cr.losses.Huber(0.7), lambda r: cp.sum(cp.huber(r, 0.7)) / 2),
    "insensitive": (
        lambda y, fit: cp.pos(y - fit - 0.3) + cp.pos(fit - y - 0.3),
        lambda r: cp.sum(cp.pos(cp.abs(r) - 0.3)),
    ),
}
PENALTIES = {
    "lasso": (cr.Lasso(), cp.norm1),
    "elastic": (cr.ElasticNet(l1_ratio=0.8), lambda b: 0.8 * cp.norm1(b) + cp.sum_squares(b) / 10),
    "fused": (cr.FusedLasso(l1_ratio=0.4), lambda b: 0.4 * cp.norm1(b) + 0.6 * cp.tv(b)),
    "ring": (cr.GeneralizedLasso(D=cycle), lambda b: cp.norm1(cycle(b.size) @ b)),
    "largest": (cr.Regression(penalty=cp.norm_inf), lambda b: cp.max(cp.abs(b))),
}
CONSTRAINTS = {
    "none": None,
    "sum": lambda b: [cp.sum(b) == 0],
    "box": lambda b: [b >= -0.2, b <= 0.6],
    "simplex": lambda b: [cp.sum(b) == 1, b >= 0],
    "ordered": lambda b: [b[1:] <= b[:-1], b[0] >= 0.1],
    "redundant": lambda b: [cp.sum(b) == 1, 2 * cp.sum(b) == 2, cp.sum(b) <= 1, b[0] == 0, b >= 0],
}


def data(kind, seed):
    X, y = make_data(*((8, 14) if kind == "wide" else (25, 7)), seed)
    if kind == "duplicates":
        X[:, 3], X[:, 5], X[-3:], y[-3:] = X[:, 0], -X[:, 1], X[:3], y[:3]
    return (np.sign(X.round()), y.round() % 3) if kind == "ties" else (X, y)


def exact_result(model, X, y, form, levels):
    """It fails if the library had to mend the solver's answer."""
    model = clone(model).set_params(solver="pivoting")
    result = model.solve(model.problem(model.prepare(X, y)), form, np.asarray(levels, float))
    np.testing.assert_array_equal(result.solution.beta, result.raw.beta)
    return result


@settings(max_examples=120)
@given(
    loss=st.sampled_from(list(LOSSES)),
    penalty=st.sampled_from(list(PENALTIES)),
    rules=st.sampled_from(list(CONSTRAINTS)),
    kind=st.sampled_from(["tall", "wide", "duplicates", "ties"]),
    form=st.sampled_from(["lam", "t"]),
    further=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_mix_reaches_the_independent_optimum(loss, penalty, rules, kind, form, further, seed):
    (X, y), constraints = data(kind, seed), CONSTRAINTS[rules]
    model = clone(PENALTIES[penalty][0]).set_params(
        loss=LOSSES[loss][0],
        constraints=constraints,
        standardize=False,
        terms={"ends": cr.Term(lambda b: cp.abs(b[0] - b[-1] - 1), lam=0.7)} if further else None,
    )
    levels = [9.0, 1.1, 0.13]
    if form == "t":  # between the vertices of a linear programme
        ts = exact_result(model, X, y, "lam", levels).assessment.penalty
        levels = [0.7 * ts[0] + 0.3 * ts[1] + 1e-3, 0.5 * ts[1] + 0.5 * ts[2] + 2e-3]
    found = exact_result(model, X, y, form, levels).assessment

    b, intercept = cp.Variable(X.shape[1]), cp.Variable()
    f = LOSSES[loss][1](y - X @ b - intercept) + 0.7 * further * cp.abs(b[0] - b[-1] - 1)
    size, rows = PENALTIES[penalty][1](b), constraints(b) if constraints else []
    for level, primal, lam in zip(levels, found.primal, found.lam, strict=True):
        priced = minimum(f + lam * size, rows)
        optimum = priced if form == "lam" else minimum(f, [*rows, size <= level])
        assert primal == pytest.approx(optimum, abs=1e-6, rel=1e-7)
        if form == "t":  # the multiplier is a price for the same fit
            assert priced - lam * level == pytest.approx(optimum, abs=1e-6, rel=1e-6)


@pytest.mark.parametrize("kind", ["tall", "wide", "duplicates"])
@pytest.mark.parametrize("rules", ["none", "sum"])
def test_both_forms_of_dantzig(kind, rules):
    (X, y), constraints = data(kind, 1), CONSTRAINTS[rules]
    model = cr.Dantzig(constraints=constraints)
    Z, centred = standardized(X, y)
    b = cp.Variable(X.shape[1])
    largest = cp.norm_inf(Z.T @ (centred - Z @ b))
    rows = constraints(b / X.std(axis=0)) if constraints else []
    budgets = [0.3, 1.0, 2.5]
    lams = exact_result(model, X, y, "t", budgets).assessment.primal
    assert_close(lams, [minimum(largest, [*rows, cp.norm1(b) <= t]) for t in budgets], 1e-7)
    sizes = exact_result(model, X, y, "lam", 1.1 * lams).assessment.primal
    assert_close(sizes, [minimum(cp.norm1(b), [*rows, largest <= 1.1 * v]) for v in lams], 1e-7)


@pytest.mark.parametrize("shape", [(400, 30), (40, 500)])
@pytest.mark.parametrize("loss", ["squared", "quantile", "huber"])
@pytest.mark.parametrize("rules", ["sum", "box", "simplex"])
def test_a_long_path_misses_nothing_that_it_did_not_watch(shape, loss, rules):
    X, y = make_data(*shape, rho=0.3)
    model = cr.Lasso(loss=LOSSES[loss][0], constraints=CONSTRAINTS[rules], standardize=False)
    lams = model.grid(model.problem(model.prepare(X, y)), 60)
    found = exact_result(model, X, y, "lam", lams).assessment
    assert found.exact.all()
    b, intercept = cp.Variable(shape[1]), cp.Variable()
    objective = LOSSES[loss][1](y - X @ b - intercept) + lams[45] * cp.norm1(b)
    assert found.primal[45] == pytest.approx(minimum(objective, CONSTRAINTS[rules](b)), rel=1e-7)


@pytest.mark.parametrize("spare", [1, 30])  # the first misses variables at every turn
@pytest.mark.parametrize("loss", ["squared", "quantile", "huber"])
@pytest.mark.parametrize("rules", ["sum", "box", "simplex", "redundant"])
def test_working_sets_leave_a_wide_path_as_it_is(spare, loss, rules, monkeypatch):
    X, y = make_data(25, 600, rho=0.3)
    model = cr.Lasso(loss=LOSSES[loss][0], constraints=CONSTRAINTS[rules])
    lams = model.grid(model.problem(model.prepare(X, y)), 40)[1:]
    monkeypatch.setattr(stretches, "SPARE", 300)
    whole, done, visit = exact_result(model, X, y, "lam", lams), [], stretches.visit
    monkeypatch.setattr(stretches, "SPARE", spare)
    monkeypatch.setattr(stretches, "LENGTHS", (4,))
    monkeypatch.setattr(stretches, "ENTERING", 600)
    monkeypatch.setattr(stretches, "visit", lambda *given: done.append(visit(*given)) or done[-1])
    found = exact_result(model, X, y, "lam", lams)
    assert done[0] > 2
    assert found.assessment.exact.all()
    assert_close(found.solution.beta, whole.solution.beta, 1e-9)


@pytest.mark.parametrize("shape", [(50, 20), (15, 60)])
def test_it_agrees_with_the_homotopy_down_to_the_least_penalty(shape):
    X, y = make_data(*shape)
    lams = [*cr.Lasso().path(X, y, n_points=20).lams, 0.0]
    ours, theirs = (cr.Lasso(solver=s).path(X, y, lams=lams) for s in ("pivoting", "homotopy"))
    assert_close(ours.coefs, theirs.coefs)
    np.testing.assert_array_equal(ours.coefs == 0, theirs.coefs == 0)


def test_zeros_ties_and_bounds_are_exact():
    X, y = make_data(60, 20)
    model = cr.FusedLasso(loss="absolute", constraints=lambda b: [b >= -0.25, b <= 0.5])
    path = model.path(X, y, n_points=30)
    assert path.solver == "pivoting"
    for gaps in path.coefs, np.diff(path.coefs), path.coefs - 0.5, path.coefs + 0.25:
        assert (gaps == 0).any()
        assert np.abs(gaps[gaps != 0]).min() > 1e-9


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
@pytest.mark.parametrize("rules", ["sum", "box", "simplex"])
def test_the_grid_starts_at_the_first_knot(loss, rules):
    X, y = make_data(41, 9)
    model = cr.Lasso(loss=LOSSES[loss][0], constraints=CONSTRAINTS[rules])
    top = model.path(X, y, n_points=2).lams[0]
    ts = model.set_params(solver="clarabel").path(X, y, lams=top * np.array([10, 1.001, 0.999])).ts
    assert ts[1] == pytest.approx(ts[0], abs=1e-9)
    assert ts[2] > ts[0] + 1e-7


@pytest.mark.parametrize("l1_ratio", [1, 0.4])
def test_the_first_knot_under_a_zero_sum_is_half_the_range_of_the_correlations(l1_ratio):
    X, y = make_data(30, 50)
    model = cr.ElasticNet(l1_ratio=l1_ratio, constraints=CONSTRAINTS["sum"], standardize=False)
    path = model.path(X, y, n_points=3)
    assert l1_ratio * path.lams[0] == pytest.approx(np.ptp((y - y.mean()) @ X) / 2)
    assert not path.coefs[0].any()


def test_constraints_that_keep_the_fit_tiny_beside_y_hold_to_rounding():
    X, y = make_data(300, 40)
    model = cr.Lasso(constraints=CONSTRAINTS["simplex"])
    lams = model.path(X, 1e5 * y).lams
    assert_close(
        exact_result(model, X, 1e5 * y, "lam", lams).coefficients()[0].sum(axis=1), 1, 1e-14
    )


@pytest.mark.parametrize("rules", ["sum", "box", "simplex", "ordered", "redundant"])
@pytest.mark.parametrize("penalty", ["lasso", "elastic", "fused"])
@pytest.mark.parametrize("kind", ["tall", "wide"])
def test_the_degrees_of_freedom_are_the_divergence_of_the_fit(rules, penalty, kind):
    X, y = data(kind, 3)
    model = clone(PENALTIES[penalty][0]).set_params(constraints=CONSTRAINTS[rules], lam=0.8)
    fitted, step = model.fit(X, y).predict(X), 1e-6
    moved = [model.fit(X, y + step * unit).predict(X) @ unit for unit in np.eye(len(y))]
    slopes = exact_result(model, X, y, "lam", [0.8]).degrees_of_freedom()[0]
    assert 1 + slopes == pytest.approx((moved - fitted).sum() / step, abs=1e-5)


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_a_criterion_counts_one_slope_less_under_a_zero_sum(criterion):
    X, y = make_data(60, 10)
    tuned = cr.Tuned(cr.Lasso(constraints=CONSTRAINTS["sum"]), criterion=criterion).fit(X, y)
    moving = tuned.scores_[tuned.scores_["nonzeros"] > 0]
    assert_close(moving["df"].to_numpy(), moving["nonzeros"].to_numpy())  # with the intercept
    assert tuned.coef_[:3].all()


@pytest.mark.parametrize("kind", [cr.SCAD, cr.MCP])
def test_concave_penalties_take_it_for_their_weighted_lassos(kind):
    X, y = make_data(60, 10)
    model = kind(lam=12, constraints=CONSTRAINTS["sum"])
    assert model.fit(X, y).certificate_.solver == "pivoting"
    assert_close(model.coef_, clone(model).set_params(solver="clarabel").fit(X, y).coef_, 1e-6)


@pytest.mark.parametrize("kind", [cr.SCAD, cr.MCP])
@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize("rules", ["sum", "box", "simplex", "ordered"])
def test_warm_reweighting_ends_where_cold_steps_do(kind, loss, rules, monkeypatch):
    X, y = make_data(40, 8)
    model = kind(loss=LOSSES[loss][0], constraints=CONSTRAINTS[rules], solver="pivoting")
    steps, path = [], Pivoting.path
    monkeypatch.setattr(Pivoting, "path", lambda *given: steps.append(1) or path(*given))
    warm = model.path(X, y, lams=[20.0, 6.0, 2.0])
    assert len(steps) == 3

    def fail(*_):
        raise SolverError("it has no basis")

    monkeypatch.setattr(Pivoting, "reweigher", fail)
    assert_close(warm.coefs, model.path(X, y, lams=warm.lams).coefs, 1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_a_concave_fit_breaks_ties_between_equal_columns_as_its_path_does(seed):
    X, y = data("duplicates", seed)
    model = cr.MCP(constraints=CONSTRAINTS["box"], solver="pivoting")
    path = model.path(X, y, lams=np.geomspace(25, 0.25, 5))
    fits = [model.set_params(lam=lam).fit(X, y).coef_ for lam in path.lams]
    assert_close(path.coefs, fits, 1e-9)


@pytest.mark.parametrize(
    "rules", [lambda b: [b >= 1, b[0] <= 0], lambda b: [cp.sum(b) == -1, b >= 0]]
)
def test_infeasible_constraints_are_named(rules):
    with pytest.raises(ValueError, match="constraints are infeasible"):
        cr.Lasso(lam=1, constraints=rules, solver="pivoting").fit(*make_data(20, 4))


def test_it_says_what_it_cannot_do():
    X, y = make_data(20, 4)
    with pytest.raises(cr.UnsuitedSolverError, match="second budget"):
        cr.Lasso(lam=1, terms={"tv": cr.Term(cp.tv, t=1)}, solver="pivoting").fit(X, y)
    with pytest.raises(cr.UnsuitedSolverError, match="piecewise"):
        cr.GroupLasso(lam=1, groups=[0, 0, 1, 1], solver="pivoting").fit(X, y)

"""What every convex estimator promises, in both forms, on every solver. One row each."""

import pickle
from dataclasses import dataclass
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data, minimum, named, standardized
from scipy.stats import norm
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import convexreg as cr
from convexreg.certificate import assess


@dataclass(frozen=True, eq=False)
class Row:
    model: Any
    #: P written afresh, from the variable and the standardized data.
    penalty: Any
    #: The solver that "auto" should pick.
    fastest: str
    #: The gap that refinement reaches.
    gap: float = 1e-9
    #: Whether the fit follows a rescaling of y.
    equivariant: bool = True
    #: Whether check_estimator applies: it needs a model that suits any number of columns.
    any_width: bool = True


P = 12
WEIGHTS = np.array([0, 1, 2, 0.5] * 3)
GROUPS = np.array(list("bacbacbaddde"))
STEPS = np.array([4, 3, 3, 3, 2, 1, 1, 0.5, 0])
TALL = np.random.default_rng(0).integers(-1, 2, (20, P))


def pilot(Z, y):
    ridge = 0.01 * len(y) * (len(y) <= P)
    return np.linalg.solve(Z.T @ Z + ridge * np.eye(P), y @ Z)


def garrote(b, Z, y):
    factors = b / pilot(Z, y)
    return cp.sum(factors) + cp.transforms.indicator([factors >= 0])


def groups(b, first=None):
    members = [np.flatnonzero(label == GROUPS) for label in "abcde"]
    sizes = [1 if first is None else np.linalg.norm(first[m]) for m in members]
    return sum(len(m) ** 0.5 * cp.norm(b[m]) / s for m, s in zip(members, sizes, strict=True))


def sorted_sum(sizes, sequence):
    steps = -np.diff(sequence, append=0)
    return sum(step * cp.sum_largest(sizes, k) for k, step in enumerate(steps, 1) if step)


def bends(p):
    return np.diff(np.eye(p), 2, axis=0)


ROWS = {
    "lasso": Row(cr.Lasso(), lambda b, Z, y: cp.norm1(b), "homotopy"),
    "weighted lasso": Row(
        cr.Lasso(penalty_weights=WEIGHTS),
        lambda b, Z, y: WEIGHTS @ cp.abs(b),
        "homotopy",
        any_width=False,
    ),
    "ridge": Row(cr.Ridge(), lambda b, Z, y: cp.sum_squares(b), "factorization"),
    "weighted ridge": Row(
        cr.Ridge(penalty_weights=WEIGHTS),
        lambda b, Z, y: WEIGHTS @ cp.square(b),
        "factorization",
        any_width=False,
    ),
    "elastic net": Row(
        cr.ElasticNet(l1_ratio=0.3),
        lambda b, Z, y: 0.3 * cp.norm1(b) + 0.35 * cp.sum_squares(b),
        "homotopy",
        equivariant=False,
    ),
    "bridge 1.5": Row(cr.Bridge(), lambda b, Z, y: cp.sum(cp.abs(b) ** 1.5), "descent"),
    "bridge 3": Row(cr.Bridge(gamma=3), lambda b, Z, y: cp.sum(cp.abs(b) ** 3), "descent"),
    "adaptive": Row(
        cr.AdaptiveLasso(gamma=2), lambda b, Z, y: cp.norm1(b / pilot(Z, y) ** 2), "homotopy"
    ),
    "garrote": Row(cr.Garrote(), garrote, "homotopy"),
    "groups of one": Row(cr.GroupLasso(), lambda b, Z, y: cp.norm1(b), "descent"),
    "group": Row(
        cr.GroupLasso(groups=GROUPS), lambda b, Z, y: groups(b), "descent", any_width=False
    ),
    "sparse group": Row(
        cr.GroupLasso(groups=GROUPS, l1_ratio=0.4),
        lambda b, Z, y: 0.6 * groups(b) + 0.4 * cp.norm1(b),
        "descent",
        any_width=False,
    ),
    "adaptive group": Row(
        cr.GroupLasso(groups=GROUPS, adaptive=True),
        lambda b, Z, y: groups(b, pilot(Z, y)),
        "descent",
        any_width=False,
    ),
    "slope": Row(
        cr.SLOPE(),
        lambda b, Z, y: sorted_sum(cp.abs(b), norm.isf(0.05 * np.arange(1, P + 1) / P)),
        "descent",
    ),
    "weighted slope": Row(
        cr.SLOPE(sequence=STEPS, penalty_weights=WEIGHTS),
        lambda b, Z, y: sorted_sum(cp.abs(cp.multiply(WEIGHTS, b)), STEPS),
        "descent",
        any_width=False,
    ),
    "fused": Row(
        cr.FusedLasso(l1_ratio=0.3), lambda b, Z, y: 0.3 * cp.norm1(b) + 0.7 * cp.tv(b), "pivoting"
    ),
    "total variation": Row(cr.FusedLasso(l1_ratio=0), lambda b, Z, y: cp.tv(b), "pivoting"),
    "trend": Row(cr.GeneralizedLasso(D=bends), lambda b, Z, y: cp.norm1(cp.diff(b, 2)), "pivoting"),
    "tall D": Row(
        cr.GeneralizedLasso(D=TALL), lambda b, Z, y: cp.norm1(TALL @ b), "pivoting", any_width=False
    ),
    "smooth": Row(
        cr.SmoothLasso(c=0.2),
        lambda b, Z, y: sum(cp.norm(cp.hstack([b[j], 0.2])) - 0.2 for j in range(P)),
        "descent",
        equivariant=False,
    ),
    "huber": Row(
        cr.SmoothLasso(c=0.2, kind="huber"),
        lambda b, Z, y: cp.sum(cp.huber(b, 0.2)) / 0.4,
        "descent",
        equivariant=False,
    ),
    "custom": Row(
        cr.Regression(penalty=cp.norm_inf),
        lambda b, Z, y: cp.max(cp.abs(b)),
        "pivoting",
    ),
    "unrecognized": Row(
        cr.Regression(penalty=lambda b: cp.sum_largest(cp.hstack([b, -b]), 2)),
        lambda b, Z, y: cp.max(
            cp.hstack([cp.norm1(b[[i, j]]) for i in range(P) for j in range(i)])
        ),
        "clarabel",
        gap=1e-6,
        any_width=False,
    ),
}
SHAPES = {"tall": (40, P), "wide": (9, P)}

each_row = pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
each_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
each_form = pytest.mark.parametrize("form", ["t", "lam"])


def at(row, **parameters):
    return clone(row.model).set_params(**parameters)


@cache
def reference(row, shape):
    """Both levels of one point, and the optimum of each form, declared here in CVXPY."""
    X, y = make_data(*shape)
    fit = at(row, s=0.4).fit(X, y)
    Z, centred = standardized(X, y)
    Z = Z if row.model.standardize else X - X.mean(axis=0)
    beta = cp.Variable(P)
    loss, penalty = 0.5 * cp.sum_squares(centred - Z @ beta), row.penalty(beta, Z, centred)
    optima = {"t": minimum(loss, [penalty <= fit.t_]), "lam": minimum(loss + fit.lam_ * penalty)}
    return {"t": fit.t_, "lam": fit.lam_}, optima, 0.5 * centred @ centred


@each_row
@each_shape
@each_form
@pytest.mark.parametrize("solver", named("auto", "clarabel", "ecos", "osqp", "scs"))
def test_reaches_the_independent_optimum_and_reads_back_the_other_level(row, shape, form, solver):
    levels, optima, null_loss = reference(row, shape)
    model = at(row, solver=solver, **{form: levels[form]})
    X, y = make_data(*shape)
    if solver == "osqp" and not model.declare(X, y).problem.is_qp():
        with pytest.raises(cr.UnsuitedSolverError, match="osqp"):
            model.fit(X, y)
        return
    proof = model.fit(X, y).certificate_
    assert proof.status == "optimal"
    smooth = isinstance(model, cr.Bridge | cr.SmoothLasso) and row.fastest == "descent"
    fastest = "woodbury" if smooth and X.shape[1] > len(X) else row.fastest
    assert proof.solver == (fastest if solver == "auto" else solver)
    assert 0 <= proof.gap <= row.gap
    assert abs(proof.primal - optima[form]) <= 1e-7 * null_loss
    assert (model.t_, model.lam_) == pytest.approx((levels["t"], levels["lam"]), rel=100 * row.gap)


@each_row
@each_form
def test_the_declaration_is_dpp_and_solves_alone(row, form):
    shape = SHAPES["tall"]
    levels, optima, _ = reference(row, shape)
    X, y = make_data(*shape)
    model = at(row, **{form: levels[form]})
    declared = model.declare(X, y)
    assert declared.problem.is_dpp()
    assert declared.beta.value is None
    assert declared.problem.solve(solver="CLARABEL") == pytest.approx(optima[form], rel=1e-6)
    assert_close(
        X @ declared.coef.value + declared.intercept.value, model.fit(X, y).predict(X), 1e-3
    )
    if form == "t":
        assert declared.budget.dual_value == pytest.approx(levels["lam"], rel=1e-3)


@each_row
@each_shape
def test_the_round_trip_closes(row, shape):
    table = cr.compare_forms(row.model, *make_data(*shape), n_points=5).to_frame()
    assert_close(table["t_back"], table["t"], 100 * row.gap)
    assert table["lam"].is_monotonic_decreasing
    assert table["lam"].iloc[-1] == 0


@each_row
@each_shape
def test_a_path_equals_separate_fits(row, shape):
    X, y = make_data(*shape)
    path = row.model.path(X, y, n_points=8)
    assert (np.diff(path.ts) >= -row.gap * path.ts.max()).all()
    assert path.ts[0] < 0.01 * path.ts[-1]
    order = [5, 1, 7, 5]
    shuffled = row.model.path(X, y, lams=path.lams[order])
    for position, point in enumerate(order):
        alone = at(row, lam=path.lams[point]).fit(X, y).predict(X)
        assert_close(path.predict(X)[:, point], alone, 100 * row.gap)
        assert_close(shuffled.predict(X)[:, position], alone, 100 * row.gap)


@each_row
@each_shape
@each_form
def test_the_dual_is_a_lower_bound_at_any_coefficients(row, shape, form, rng):
    levels, optima, null_loss = reference(row, shape)
    model = at(row, **{form: levels[form]})
    X, y = make_data(*shape)
    problem = model.posed(model.prepare(X, y))
    if not problem.recognized:
        pytest.skip("its bound comes from the solver's conic pair, not from the coefficients")
    noise = rng.normal(size=(200, P)) * np.geomspace(1e-6, 10, 200)[:, None]
    points = model.solve(problem, form, np.array([problem.level])).solution.take([0] * 200)
    points.beta += noise
    found = assess(problem, np.full(200, problem.level), points)
    assert (found.dual <= optima[form] + 1e-8 * null_loss).all()
    assert found.dual[0] >= optima[form] - 1e-3 * null_loss
    assert (found.error[50:] > 1e-6).all()


@each_row
@pytest.mark.parametrize("solver", named("auto", "clarabel", "ecos", "scs"))
@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_scale_of_y_does_not_matter(row, solver, factor):
    X, y = make_data(*SHAPES["tall"])
    scaled = at(row, s=0.4, solver=solver).fit(X, factor * y)
    again = at(row, lam=scaled.lam_, solver=solver).fit(X, factor * y)
    expected = at(row, s=0.4).fit(X, y).coef_ * factor if row.equivariant else scaled.coef_
    assert_close(scaled.coef_, expected, 100 * row.gap)
    assert_close(again.coef_, expected, 100 * row.gap)


@each_row
def test_integer_weights_repeat_rows(row, rng):
    X, y = make_data(*SHAPES["tall"])
    counts = rng.integers(0, 4, len(y))
    weighted = at(row, s=0.4).fit(X, y, sample_weight=counts)
    repeated = at(row, s=0.4).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_close(weighted.predict(X), repeated.predict(X), 100 * row.gap)
    assert weighted.lam_ == pytest.approx(repeated.lam_, rel=100 * row.gap)


@each_row
def test_constraints_hold_and_their_multiplier_is_the_price(row):
    X, y = make_data(*SHAPES["tall"])
    lam = reference(row, SHAPES["tall"])[0]["lam"]

    def fit(total):
        return at(row, lam=lam, constraints=lambda b: [cp.sum(b) == total, b >= -0.3]).fit(X, y)

    middle = fit(1.0)
    assert middle.coef_.sum() == pytest.approx(1.0)
    assert middle.coef_.min() >= -0.3 - 1e-8
    assert middle.certificate_.gap <= row.gap
    slope = (fit(1.001).certificate_.primal - fit(0.999).certificate_.primal) / 0.002
    assert middle.multipliers_[0] == pytest.approx(-slope, rel=1e-3)
    assert middle.certificate_.duals["constraint_0"] == pytest.approx(-slope, rel=1e-3)
    assert_close(pickle.loads(pickle.dumps(middle)).predict(X), middle.predict(X))


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row.any_width])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_accepts_it(name):
    results = check_estimator(at(ROWS[name], lam=0.1), on_fail=None)
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]

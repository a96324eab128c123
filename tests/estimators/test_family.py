"""What is particular to each estimator, against closed forms and peers."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data, minimum, named, standardized
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog
from sklearn import linear_model
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import convexreg as cr

X, y = make_data(60, 8)
NON_CONVEX = [cr.SCAD(), cr.MCP(), cr.Bridge(gamma=0.5)]
OTHERS = [*NON_CONVEX, cr.RelaxedLasso(), cr.Dantzig()]


def at(model, **parameters):
    return clone(model).set_params(**parameters)


def soft(z, level):
    return np.sign(z) * np.maximum(np.abs(z) - level, 0)


def half_thresholding(z):
    """Xu, Chang, Xu and Zhang (2012), at λ = 1."""
    angle = np.arccos(np.minimum((np.abs(z) / 3) ** -1.5 / 4, 1))
    return np.where(np.abs(z) > 1.5, 2 / 3 * z * (1 + np.cos(2 * (np.pi - angle) / 3)), 0)


RULES = [
    (cr.Lasso(), lambda z: soft(z, 1)),
    (cr.Dantzig(), lambda z: soft(z, 1)),
    (cr.Ridge(), lambda z: z / 3),
    (cr.ElasticNet(), lambda z: soft(z, 0.5) / 1.5),
    (cr.Garrote(), lambda z: z * np.maximum(1 - 1 / z**2, 0)),
    (cr.AdaptiveLasso(gamma=2), lambda z: soft(z, 1 / z**2)),
    (cr.RelaxedLasso(phi=0), lambda z: z * (np.abs(z) > 1)),
    (cr.RelaxedLasso(phi=0.3), lambda z: soft(z, 0.3) * (np.abs(z) > 1)),
    (cr.MCP(), lambda z: np.where(np.abs(z) <= 3, 1.5 * soft(z, 1), z)),
    (
        cr.SCAD(),
        lambda z: np.select(
            [np.abs(z) <= 2, np.abs(z) <= 3.7], [soft(z, 1), (2.7 * z - 3.7 * np.sign(z)) / 1.7], z
        ),
    ),
    (cr.Bridge(gamma=0.5), half_thresholding),
]


@pytest.mark.parametrize(("model", "rule"), RULES, ids=[str(model) for model, _ in RULES])
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_thresholding_on_an_orthonormal_design(model, rule, solver):
    values = np.linspace(-5, 5, 48)
    found = cr.threshold(at(model, lam=1, solver=solver), values)
    assert_close(found, rule(values))
    np.testing.assert_array_equal(found == 0, rule(values) == 0)


def test_the_thresholding_plot_draws_the_rule():
    values, curve = cr.plot_thresholding(cr.Lasso(lam=2)).axes[0].lines[1].get_data()
    assert_close(curve, soft(values, 2))


@pytest.mark.parametrize("shape", [(60, 8), (30, 500)])
@pytest.mark.parametrize("solver", ["homotopy", "descent"])
def test_elastic_net_agrees_with_scikit_learn(shape, solver):
    X, y = make_data(*shape, rho=0.2)
    path = cr.ElasticNet(solver=solver).path(X, y, n_points=20)
    options = {"alphas": path.lams / len(y), "tol": 1e-14, "max_iter": 10**5}
    assert_close(
        path.standardized_coefs, linear_model.enet_path(*standardized(X, y), **options)[1].T
    )


def test_group_lasso_and_mcp_agree_with_skglm(monkeypatch):
    X, y = make_data(200, 12, rho=0.2)
    Z, centred = standardized(X, y)
    options = {"alpha": 0.2, "tol": 1e-12, "fit_intercept": False}
    with monkeypatch.context() as patch:
        patch.setattr("numba.config.DISABLE_JIT", True)  # it has no cache, and compiles for 12 s
        patch.setattr("numba.types.bool_", np.bool_)  # which it uses as a dtype
        skglm = pytest.importorskip("skglm")
        groups = skglm.GroupLasso(groups=3, weights=np.full(4, 3**0.5), **options).fit(Z, centred)
        mcp = skglm.MCPRegression(gamma=3, **options).fit(Z, centred)
    ours = cr.GroupLasso(groups=np.arange(12) // 3, lam=40).fit(X, y)
    assert_close(ours.standardized_coef_, groups.coef_)
    assert np.linalg.eigvalsh(Z.T @ Z / 200)[0] > 1 / 3  # so the objective is convex
    assert_close(cr.MCP(lam=40).fit(X, y).standardized_coef_, mcp.coef_)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_wide_groups_on_working_sets(l1_ratio, rng):
    X, y = make_data(30, 900)
    model = cr.GroupLasso(groups=rng.integers(0, 250, 900), l1_ratio=l1_ratio)
    path = model.path(X, y, n_points=30)
    assert path.solver == "descent"
    assert_close(at(model, t=path.ts[20], solver="clarabel").fit(X, y).coef_, path.coefs[20], 1e-8)


def test_groups_on_the_birth_weight_data(public_data):
    X = pd.read_csv(public_data / "birthwt.csv").drop(columns="low")
    y, groups = X.pop("bwt"), pd.read_csv(public_data / "birthwt_groups.csv", index_col=0)["group"]
    model = cr.GroupLasso(groups=groups[::-1])
    path = model.path(X, y, n_points=30)
    chosen = pd.DataFrame(path.coefs.T != 0, X.columns).groupby(groups)
    assert chosen.all().equals(chosen.any())
    assert 1 == chosen.any()[1].sum() < chosen.any()[29].sum() == 8
    Z, centred = standardized(X.to_numpy(), y.to_numpy())
    beta = cp.Variable(16)
    members = X.columns.to_series().groupby(groups).indices.values()
    penalty = sum(len(m) ** 0.5 * cp.norm(beta[m]) for m in members)
    optimum = minimum(0.5 * cp.sum_squares(centred - Z @ beta), [penalty <= path.ts[8]])
    assert path.losses[8] == pytest.approx(optimum, rel=1e-7)


def test_a_categorical_column_is_one_group(rng):
    frame = pd.DataFrame({"a": X[:, 0], "team": pd.Categorical(rng.integers(0, 4, 60))})
    coded = pd.get_dummies(frame, drop_first=True)
    expected = cr.GroupLasso(groups=[9, "x", "x", "x"], s=0.9).fit(coded, y)
    assert_close(cr.GroupLasso(s=0.9).fit(frame, y).coef_, expected.coef_)


@given(st.integers(0, 10**6), st.integers(2, 15), st.sampled_from([0, 0.3]), st.booleans())
def test_signals_match_a_declaration(seed, n, l1_ratio, intercept):
    rng = np.random.default_rng(seed)
    y, lam = rng.integers(-3, 4, n).astype(float), rng.choice([0.1, 0.5, 1, 2, 50])
    weights = rng.integers(1, 4, n) if l1_ratio == 0 and seed % 2 else None
    model = cr.FusedLasso(lam=lam, l1_ratio=l1_ratio, fit_intercept=intercept)
    proof = model.fit(sparse.eye_array(n), y, weights).certificate_
    beta, level = cp.Variable(n), cp.Variable()
    squares = cp.multiply(1 if weights is None else weights, (y - beta - intercept * level) ** 2)
    penalty = l1_ratio * cp.norm1(beta) + (1 - l1_ratio) * cp.tv(beta)
    assert proof.solver == "signal"
    assert proof.primal == pytest.approx(minimum(cp.sum(squares) / 2 + lam * penalty), abs=1e-6)
    assert proof.gap <= 1e-9


def test_the_copy_number_signal(public_data):
    y = pd.read_csv(public_data / "cgh_gbm.csv")["y"].to_numpy()
    model = cr.FusedLasso(l1_ratio=0.05, s=0.1, fit_intercept=False)
    fit = model.fit(np.eye(990), y)
    beta = cp.Variable(990)
    budget = 0.05 * cp.norm1(beta) + 0.95 * cp.tv(beta) <= fit.t_
    assert fit.t_ == pytest.approx(0.1 * (0.05 * np.abs(y).sum() + 0.95 * np.abs(np.diff(y)).sum()))
    assert fit.certificate_.primal == pytest.approx(minimum(cp.sum_squares(y - beta) / 2, [budget]))
    assert fit.lam_ == pytest.approx(budget.dual_value, rel=1e-5)
    assert fit.certificate_.solver == "signal"
    assert np.count_nonzero(np.diff(fit.coef_)) == (np.abs(np.diff(beta.value)) > 1e-5).sum()


def test_fused_coefficients_are_exactly_equal_through_cvxpy():
    coefs = cr.FusedLasso(s=0.3, l1_ratio=0.2, solver="scs").fit(X, y).coef_
    jumps = np.abs(np.diff(coefs))
    assert (jumps == 0).any()
    assert jumps[jumps > 0].min() > 1e-4


@pytest.mark.parametrize("shape", [(60, 8), (10, 30)])
@pytest.mark.parametrize("solver", named("auto", "ecos"))
@pytest.mark.parametrize("factor", [1e-6, 1, 1e6])
def test_dantzig_against_a_linear_programme(shape, solver, factor):
    X, y = make_data(*shape)
    Z, centred = standardized(X, y)
    gram, xty = np.hstack([Z.T @ Z, -Z.T @ Z]), centred @ Z
    lam = 0.2 * np.abs(xty).max()
    exact = linprog(np.ones(len(gram.T)), np.vstack([gram, -gram]), np.r_[xty + lam, lam - xty])
    first = cr.Dantzig(lam=factor * lam, solver=solver).fit(X, factor * y)
    second = cr.Dantzig(t=first.t_, solver=solver).fit(X, factor * y)
    assert (first.t_ / factor, second.lam_ / factor) == pytest.approx((exact.fun, lam), rel=1e-7)
    assert np.count_nonzero(first.coef_) == np.count_nonzero(exact.x)
    slope = -exact.ineqlin.marginals.sum()
    duals = first.certificate_.duals["budget"], 1 / second.certificate_.duals["budget"]
    assert duals == pytest.approx((slope, slope), rel=1e-5)
    assert cr.Dantzig(lam=lam).declare(X, y).problem.solve("CLARABEL") == pytest.approx(exact.fun)


@pytest.mark.parametrize("shape", [(60, 8), (10, 30)])
def test_dantzigs_round_trip(shape):
    table = cr.compare_forms(cr.Dantzig(), *make_data(*shape), n_points=4).to_frame()
    assert_close(table["t_back"], table["t"], 1e-7)


def test_the_relaxed_lasso_is_a_lasso_on_the_lassos_support():
    path = cr.RelaxedLasso(phi=0.25).path(X, y, n_points=12)
    for lam, coefs in list(zip(path.lams, path.coefs, strict=True))[1:]:
        chosen = cr.Lasso(lam=lam).fit(X, y).coef_ != 0
        assert_close(coefs[chosen], cr.Lasso(lam=lam / 4).fit(X[:, chosen], y).coef_)
        assert not coefs[~chosen].any()
    declared = cr.RelaxedLasso(phi=0.25, lam=path.lams[3]).declare(X, y)
    declared.problem.solve("CLARABEL")
    assert_close(declared.coef.value, path.coefs[3], 1e-5)


@pytest.mark.parametrize(
    "pilot", [cr.Ridge(lam=3, standardize=False), linear_model.Ridge(alpha=6), "coefficients"]
)
def test_a_pilot_of_any_kind(pilot):
    first = linear_model.Ridge(alpha=6).fit(X, y).coef_
    fit = cr.AdaptiveLasso(lam=5, pilot=first if isinstance(pilot, str) else pilot).fit(X, y)
    expected = cr.Lasso(lam=5, penalty_weights=1 / np.abs(first * X.std(axis=0))).fit(X, y)
    assert_close(fit.coef_, expected.coef_)


SLOPES = [
    lambda x, lam: np.clip((3.7 * lam - 60 * x) / 2.7, 0, lam),
    lambda x, lam: np.maximum(lam - 60 * x / 3, 0),
    lambda x, lam: lam / 2 / np.sqrt(x + 1e-300),
]


@pytest.mark.parametrize(("model", "slope"), list(zip(NON_CONVEX, SLOPES, strict=True)))
@pytest.mark.parametrize(
    ("p", "solver"), [(8, "auto"), (600, "auto"), (8, "homotopy"), (8, "osqp")]
)
def test_non_convex_paths_are_stationary(model, slope, p, solver):
    X, y = make_data(60, p)
    Z, centred = standardized(X, y)
    path = at(model, solver=solver).path(X, y, n_points=25 if solver == "auto" else 4)
    betas = path.standardized_coefs
    correlations, slopes = (centred - betas @ Z.T) @ Z, slope(np.abs(betas), path.lams[:, None])
    assert not betas[0].any()
    assert betas[-1].any()
    assert np.abs(correlations - np.sign(betas) * slopes)[betas != 0].max() < 1e-6
    assert (np.abs(correlations) <= slopes + 1e-6).all()
    assert path.solver == solver.replace("auto", "descent")


@pytest.mark.parametrize("model", NON_CONVEX, ids=str)
@pytest.mark.parametrize("seed", range(5, 9))
def test_a_non_convex_fit_is_the_point_of_the_path(model, seed):
    X, y = make_data(40, 30, seed, rho=0.9)
    path = model.path(X, y)
    for point in (40, 70, 95):
        assert_close(at(model, lam=path.lams[point]).fit(X, y).coef_, path.coefs[point], 1e-7)
    assert_close(model.path(X, y, lams=[0, path.lams[70]]).coefs[0], cr.OLS().fit(X, y).coef_)


@pytest.mark.parametrize("model", NON_CONVEX, ids=str)
def test_the_declared_sequence_of_lassos_reaches_the_fit(model):
    X, y = make_data(200, 6, rho=0.1)
    model = at(model, lam=80)
    declared = model.declare(X, y)
    assert declared.problem.is_dpp()
    for _ in range(30):
        declared.problem.solve("CLARABEL")
        change = declared.reweight()
    assert change < 1e-4
    assert_close(declared.coef.value, model.fit(X, y).coef_, 1e-4)
    assert model.certificate_.status == "stationary"


@pytest.mark.parametrize("model", [*NON_CONVEX, cr.RelaxedLasso()], ids=str)
def test_a_form_without_meaning_says_why(model):
    with pytest.raises(ValueError, match=r"takes lam, not t: \w+"):
        at(model, t=1).fit(X, y)
    with pytest.raises(ValueError, match="no two forms"):
        cr.compare_forms(model, X, y)


@pytest.mark.parametrize("model", OTHERS, ids=str)
def test_the_rest_of_the_contract(model, rng):
    counts = rng.integers(0, 3, 60)
    weighted = at(model, lam=15).fit(X, y, counts)
    repeated = at(model, lam=15).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_close(weighted.coef_, repeated.coef_, 1e-7)
    assert type(model).__name__ in str(weighted.summary())

    summing = at(model, constraints=lambda b: [cp.sum(b) == 1, b >= -0.2])
    path = summing.path(X, y, n_points=3)
    assert_close(path.coefs.sum(axis=1), np.ones(3), 1e-7)
    assert path.coefs.min() >= -0.2 - 1e-7
    assert len(at(summing, lam=path.lams[1]).fit(X, y).multipliers_) == 2
    bounded = at(model, lam=60, constraints=lambda b: [cp.norm(b) <= 1]).fit(X, y)
    assert np.linalg.norm(bounded.coef_) <= 1 + 1e-6


@pytest.mark.parametrize("model", OTHERS, ids=str)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_accepts_it(model):
    results = check_estimator(at(model, lam=0.1), on_fail=None)
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]


@pytest.mark.parametrize(
    "model",
    [
        cr.Ridge(),
        cr.ElasticNet(),
        cr.GroupLasso(groups=np.arange(8) // 2),
        cr.FusedLasso(),
        cr.Bridge(),
    ],
    ids=str,
)
def test_degrees_of_freedom_are_the_divergence_of_the_fit(model):
    model = at(model, lam=20, fit_intercept=False)
    result = model.solve(model.problem(model.prepare(X, y)), "lam", np.array([20.0]))
    moved = [model.fit(X, y + 1e-4 * step).predict(X) @ step for step in np.eye(60)]
    divergence = (sum(moved) - model.fit(X, y).predict(X).sum()) / 1e-4
    assert result.degrees_of_freedom()[0] == pytest.approx(divergence, rel=1e-3)

"""The walk of a smooth loss's path, judged by optimality conditions that are written out here."""

import tracemalloc

import numpy as np
import pytest
from helpers import assert_close, make_data
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer

import convexreg as cr
from convexreg.atoms.profile import pointer
from convexreg.errors import NoOptimumError, SeparationWarning
from convexreg.fitting import irls
from convexreg.losses.smooth import RowLikelihood
from convexreg.penalties.blocks import Blocks, linear
from convexreg.solvers.irls import walk
from convexreg.solvers.irls.lanes import LANES
from convexreg.solvers.irls.model import Model

MEANS = {"logistic": expit, "poisson": np.exp}


@pytest.fixture
def walk_only(monkeypatch):
    """Neither the general route nor refinement may stand in for the walk."""

    def refuse(*_):
        raise AssertionError("the walk stopped short")

    monkeypatch.setattr(irls, "converge", refuse)


def sample(loss, n, p, seed=0):
    X, signal = make_data(n, p, seed)
    eta, rng = (signal - signal.mean()) / signal.std(), np.random.default_rng(seed)
    return X, 1.0 * (rng.random(n) < expit(eta) if loss == "logistic" else rng.poisson(np.exp(eta)))


def worst_miss(loss, X, y, path, l1=1.0, l2=0.0, size=0, weights=None, offset=0.0):
    """Over λ, for P = l1·‖β‖₁ + ½·l2·‖β‖² + √size·Σ‖β_g‖ on the standardized columns."""
    weights = np.ones(len(y)) if weights is None else weights
    centred = X - np.average(X, 0, weights)
    spreads = np.sqrt(np.average(centred**2, 0, weights))
    residuals = weights * (y - MEANS[loss](path.intercepts[:, None] + path.coefs @ X.T + offset))
    betas = path.coefs * spreads
    pulls = residuals @ (centred / spreads) / path.lams[:, None] - l2 * betas
    misses = np.where(betas == 0, pulls - np.clip(pulls, -l1, l1), pulls - l1 * np.sign(betas))
    if size:
        misses, betas = (each.reshape(len(betas), -1, size) for each in (misses, betas))
        norms = np.linalg.norm(betas, axis=2, keepdims=True)
        misses = np.linalg.norm(misses - size**0.5 * betas / np.maximum(norms, 1e-300), axis=2)
        misses = np.maximum(misses / size**0.5 - (norms[..., 0] == 0), 0.0)
    return max(np.abs(misses).max(), np.abs(residuals.sum(axis=1) / path.lams).max())


@pytest.mark.usefixtures("walk_only")
@pytest.mark.parametrize("loss", MEANS)
@pytest.mark.parametrize(("n", "p"), [(80, 8), (700, 120), (60, 400)])
@pytest.mark.parametrize("storage", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("kind", ["lasso", "net", "group"])
def test_paths_meet_their_conditions(loss, n, p, storage, kind):
    X, y = sample(loss, n, p)
    X[np.random.default_rng(1).random(X.shape) < 0.5] = 0.0
    model, penalty = {
        "lasso": (cr.Lasso(), {}),
        "net": (cr.ElasticNet(l1_ratio=0.3), {"l1": 0.3, "l2": 0.7}),
        "group": (cr.GroupLasso(groups=np.arange(p) // 4), {"l1": 0.0, "size": 4}),
    }[kind]
    path = model.set_params(loss=loss).path(storage(X), y, n_points=40, min_ratio=0.02)
    assert len(path.lams) == 40
    assert worst_miss(loss, X, y, path, **penalty) < 2e-6


@pytest.mark.usefixtures("walk_only")
@pytest.mark.parametrize("loss", MEANS)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csc_array])
def test_weights_offsets_and_a_free_column(loss, storage):
    (X, y), rng = sample(loss, 600, 100), np.random.default_rng(2)
    weights, offset, l1 = rng.uniform(0.1, 3, 600), rng.normal(size=600), rng.uniform(0.5, 2, 100)
    l1[7] = 0.0
    model = cr.Lasso(loss=loss, penalty_weights=l1)
    path = model.path(storage(X), y, weights, offset, lams=np.geomspace(500, 1, 30))
    assert worst_miss(loss, X, y, path, l1, weights=weights, offset=offset) < 3e-6


@pytest.mark.usefixtures("walk_only")
@pytest.mark.parametrize("p", [10, 150, 1200])
def test_ridge(p):
    X, y = sample("logistic", 100, p)
    path = cr.Ridge(loss="logistic").path(X, y, lams=np.geomspace(100, 0.1, 20))
    assert worst_miss("logistic", X, y, path, l1=0.0, l2=2.0) < 2e-6


@pytest.mark.usefixtures("walk_only")
@pytest.mark.parametrize(("tol", "points"), [(1e-6, 100), (1e-6, 4), (1e-10, 30)])
def test_nearly_separated_classes_reach_tol(tol, points):
    X, y = load_breast_cancer(return_X_y=True)
    path = cr.Lasso(loss="logistic", tol=tol).path(X, y, n_points=points)
    assert worst_miss("logistic", X, y, path) < 2 * tol


@pytest.mark.usefixtures("walk_only")
def test_one_fit_goes_to_rounding():
    X, y = load_breast_cancer(return_X_y=True)
    assert worst_miss("logistic", X, y, cr.Lasso(loss="logistic").path(X, y, lams=[0.5])) < 1e-9


@pytest.mark.usefixtures("walk_only")
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_beyond_float32_change_nothing(unit):
    (X, y), lams = sample("logistic", 700, 120), np.geomspace(50, 1, 20)
    model = cr.Lasso(loss="logistic", standardize=False)
    expected = model.path(X, y, lams=lams).coefs
    assert_close(model.path(X * unit, y, lams=lams * unit).coefs * unit, expected, 1e-5)


@pytest.mark.usefixtures("walk_only")
def test_copies_of_columns_change_no_prediction():
    (X, y), model = sample("logistic", 700, 60), cr.Lasso(loss="logistic")
    once, twice = model.path(X, y), model.path(np.column_stack([X, X, np.ones(700)]), y)
    assert_close(twice.coefs[:, :60] + twice.coefs[:, 60:120], once.coefs, 1e-5)


def test_the_general_route_goes_on_where_the_walk_stops(monkeypatch):
    (X, y), advance = sample("poisson", 100, 12), walk.Walk._advance

    def at_large_lams_only(self, lams, *others):
        return advance(self, lams, *others)[: np.count_nonzero(lams > 10)]

    monkeypatch.setattr(walk.Walk, "_advance", at_large_lams_only)
    path = cr.Lasso(loss="poisson").path(X, y, lams=np.geomspace(60, 1, 12))
    assert worst_miss("poisson", X, y, path) < 2e-6


@pytest.mark.parametrize(
    "model", [cr.Lasso(constraints=lambda b: [b[0] + b[1] == 0]), cr.FusedLasso(), cr.SLOPE()]
)
def test_models_that_resume_give_the_fits_of_cold_ones(model, monkeypatch):
    (X, y), model = sample("logistic", 60, 12), clone(model).set_params(loss="logistic")
    path = model.path(X, y, lams=np.geomspace(2, 1, 8))
    monkeypatch.setattr(irls, "_resumed", lambda *_: None)
    for lam, coef in zip(path.lams[2::5], path.coefs[2::5], strict=True):
        assert_close(model.set_params(lam=lam).fit(X, y).coef_, coef, 1e-9)


def test_a_free_column_that_separates_is_reported():
    X, y = sample("logistic", 100, 6)
    X[:, 0] = y + 0.1 * X[:, 0] / np.abs(X[:, 0]).max()
    with pytest.raises(NoOptimumError, match="no finite optimum"):
        cr.Lasso(lam=1.0, loss="logistic", penalty_weights=[0, 1, 1, 1, 1, 1]).fit(X, y)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
@pytest.mark.parametrize("kind", [cr.Lasso, cr.Ridge, cr.MCP])
def test_a_free_dummy_whose_rows_are_all_of_one_class_is_reported(kind, loss):
    if kind is cr.MCP and loss == "multinomial":
        kind = cr.ElasticNet
    for seed in range(4):
        X, rare = np.random.default_rng(seed).normal(size=(40, 3)), np.arange(40) < 2
        X[:, 0], y = rare, np.arange(40) % (2 if loss == "logistic" else 3) * ~rare
        with pytest.raises(NoOptimumError, match="no finite optimum"):
            kind(lam=0.5, loss=loss, penalty_weights=[0, 1, 1]).fit(X, y)


def test_a_path_does_not_carry_a_run_off_to_zero():
    X, rare = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) < 2
    X[:, 0], y = rare, np.arange(40) % 2 * ~rare
    with pytest.warns(SeparationWarning, match="leaves out λ = 0"):
        path = cr.Lasso(loss="logistic").path(X, y, lams=[1e-3, 1e-25, 0])
    assert path.lams.all()


@pytest.mark.usefixtures("walk_only")
def test_a_sparse_x_is_never_made_dense():
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 3000), density=2e-3, format="csc", rng=rng)
    y = rng.random(20_000) < expit(X[:, :300] @ rng.normal(0, 3, 300))
    cr.Lasso(loss="logistic").path(X[:500, :50], y[:500], n_points=5, min_ratio=0.5)  # compiles
    tracemalloc.start()
    path = cr.Lasso(loss="logistic").path(X, y, n_points=10, min_ratio=0.3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 20_000 * np.count_nonzero(path.coefs[-1])  # the columns in use alone


@pytest.mark.parametrize("width", [1, LANES, 2 * LANES + 5])
@pytest.mark.parametrize("count", [1, 5, LANES])
def test_the_model_solves_a_linear_system_in_each_lane(width, count):
    rng, zeros = np.random.default_rng(0), np.zeros(width)
    rows, starts = rng.normal(size=(3 * width, width)), rng.normal(size=(2, count, width))
    gram, free, lams = rows.T @ rows, Blocks.singletons(zeros, zeros, zeros), np.ones(count)
    points = Model(gram, free, pointer(linear), True, lams, starts[0]).step(lams, starts)
    assert_close(points, starts[0] + np.linalg.solve(gram, starts[1].T).T)


def test_labels_keep_the_digits_of_the_general_formulas():
    eta = np.array([0.0, 1e-9, 1.0, 40.0, 700.0, 1e4])
    etas, y = np.tile([eta, -eta], 2), np.repeat([0.0, 1.0], 6)
    weights, loss = np.linspace(1, 2, 12), cr.losses.Logistic()
    for name in ("values", "residuals", "curvatures"):
        found = getattr(loss.likelihood(y, weights), name)(etas)
        np.testing.assert_allclose(
            found, getattr(RowLikelihood(loss, y, weights), name)(etas), 1e-14
        )


@pytest.mark.usefixtures("walk_only")
@pytest.mark.parametrize("model", [cr.Lasso(), cr.ElasticNet(), cr.GroupLasso(groups=[0, 1] * 10)])
def test_many_budgets_give_back_their_lams(model):
    X, y = sample("poisson", 200, 20)
    model = clone(model).set_params(loss="poisson", tol=1e-11)
    penalized = model.path(X, y, lams=np.geomspace(80, 1, 12))
    constrained = model.set_params(tol=1e-6).path(X, y, ts=penalized.ts)
    np.testing.assert_allclose(constrained.lams, penalized.lams, 1e-6)
    assert_close(constrained.coefs, penalized.coefs, 1e-8)


def test_budgets_of_zero_and_slack_ones_join_the_others():
    X, y = sample("logistic", 200, 8)
    path = cr.Lasso(loss="logistic").path(X, y, ss=np.linspace(0, 1, 12))
    assert not path.coefs[0].any()
    assert_close(path.coefs[-1], cr.OLS(loss="logistic").fit(X, y).coef_, 1e-7)
    assert_close(path.ts, np.linspace(0, path.ts[-1], 12))


@pytest.mark.usefixtures("walk_only")
@pytest.mark.parametrize("loss", MEANS)
def test_mcp_walks_through_stationary_points(loss, monkeypatch):
    (X, y), model = sample(loss, 300, 40), cr.MCP(loss=loss, gamma=3.0)
    monkeypatch.setattr(walk.Walk, "_advance", None)  # nor may a sequence of lassos
    path = model.path(X, y, min_ratio=0.05)
    slopes = np.maximum(1 - 300 * np.abs(path.standardized_coefs) / (3 * path.lams[:, None]), 0)
    assert worst_miss(loss, X, y, path, slopes) < 1e-8
    assert np.count_nonzero(path.coefs[-1]) > 4


def test_an_mcp_fit_is_the_point_of_its_path():
    X, y = sample("logistic", 300, 40)
    path = cr.MCP(loss="logistic").path(X, y)
    assert_close(cr.MCP(lam=path.lams[45], loss="logistic").fit(X, y).coef_, path.coefs[45])


def test_an_mcp_path_stops_where_its_free_coefficients_separate():
    X, y = sample("logistic", 40, 60)
    with pytest.warns(SeparationWarning, match="leaves out λ ≤"):
        path = cr.MCP(loss="logistic").path(X, y, n_points=30)
    assert 3 < len(path.lams) < 30
    tuned = cr.Tuned(cr.MCP(loss="logistic"), cv=3).fit(X, y)
    assert tuned.lam_ > path.lams[-1] / 2

"""BestSubset as users call it, against brute force, SCIP and published results."""

import itertools
import pickle
import runpy
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data, minimum, standardized
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator
from subset_oracle import brute_force, least_rss

import convexreg as cr
from convexreg.subset import solver_base

X, y = make_data(40, 6)
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def random_case(seed, duplicates=True):
    """A model, its data, and the optimum of each size up to 4 by brute force."""
    rng = np.random.default_rng(seed)
    p = rng.integers(2, 15)
    X, y = make_data(rng.choice([8, 30]) if duplicates else 30, p, seed, rng.choice([0, 0.9]))
    if seed % 4 == 0:
        X, y = (np.median(X, axis=0) < X).astype(float), np.round(y / 2)
    if seed % 3 == 0 and duplicates:
        X[:, -1] = X[:, 0]
    X, y = X * 10.0 ** rng.integers(-6, 7, p), y * 10.0 ** rng.integers(-6, 7)
    weights = rng.uniform(0.1, 3, len(y)) if seed % 2 else np.ones(len(y))
    labels = rng.integers(p, size=p) if rng.random() < 0.4 else np.arange(p)
    keep, ridge = [0] * (rng.random() < 0.3), rng.choice([0, 0, 2.0])
    model = cr.BestSubset(groups=[f"g{label}" for label in labels], keep=keep, ridge=ridge)

    Z, centred = (A - np.average(A, axis=0, weights=weights) for A in (X, y))
    Z = Z / np.sqrt(np.average(Z**2, axis=0, weights=weights))
    codes = np.unique(np.where(np.isin(labels, labels[keep]), -1, labels), return_inverse=True)[1]
    root = np.sqrt(weights)
    every = brute_force(Z * root[:, None], centred * root, codes - len(keep), 2 * ridge, 4)
    best = np.minimum.accumulate([values[0] / 2 for values in every])
    return model, (X, y, weights), best, weights @ centred**2 / 2


def test_equals_brute_force_on_hundreds_of_problems():
    for seed in range(200):
        model, (X, y, weights), best, null = random_case(seed)
        path = model.path(X, y, weights, ks=range(len(best)))
        losses = weights @ (y[:, None] - path.predict(X)) ** 2 / 2
        objectives = losses + model.ridge * (path.standardized_coefs**2).sum(axis=1)
        np.testing.assert_allclose(objectives, best, atol=1e-9 * null, err_msg=f"seed {seed}")
        assert (path.ks <= np.arange(len(best))).all()
        assert path.gaps.max() < 1e-9


@pytest.mark.parametrize("seed", range(1, 9))
def test_scip_agrees_in_both_forms(seed):
    model, data, best, null = random_case(seed, duplicates=False)
    k = min(2, len(best) - 1)
    proof = model.set_params(k=k, solver="scip").fit(*data).certificate_
    assert (proof.status, proof.solver, proof.basis) == ("optimal", "scip", "search")
    assert proof.primal == pytest.approx(best[k], rel=1e-7)
    by_scip = model.set_params(k=None, lam=0.05 * null).fit(*data).certificate_
    by_search = model.set_params(solver="auto").fit(*data).certificate_
    assert by_search.solver == "branch_and_bound"
    assert by_scip.primal == pytest.approx(by_search.primal, rel=1e-7)


def test_hitters(public_data):
    table = pd.read_csv(public_data / "hitters.csv").dropna().drop(columns="Player")
    table = table.astype(dict.fromkeys(["League", "Division", "NewLeague"], "category"))
    data = table.drop(columns="Salary"), table.Salary
    best, greedy = (m.path(*data, ks=range(1, 9)) for m in (cr.BestSubset(), cr.Stepwise()))
    by_leaps = [0.3214501, 0.4252237, 0.4514294, 0.4754067, 0.4908036, 0.5087146, 0.5141227]
    np.testing.assert_allclose(best.r_squared, [*by_leaps, 0.5285569], atol=5e-8, rtol=0)
    assert (best.selected == greedy.selected).all(axis=1).tolist()[:7] == [True] * 6 + [False]


def test_prostate(public_data):
    table = pd.read_csv(public_data / "prostate.data", sep=r"\s+")
    X, train = table.loc[:, "lcavol":"pgg45"], table.train == 1
    X = (X - X.mean()) / X.std()
    fit = cr.BestSubset(k=2).fit(X[train], table.lpsa[train])
    assert fit.selected_ == ["lcavol", "lweight"]
    assert fit.coef_[:2].round(3).tolist() == [0.740, 0.316]
    assert round(np.mean((fit.predict(X[~train]) - table.lpsa[~train]) ** 2), 3) == 0.492


def test_diabetes64(public_data):
    table = pd.read_csv(public_data / "diabetes64.csv")
    path = cr.BestSubset().path(table.drop(columns="y"), table.y, ks=range(1, 9))
    by_leaps = [1719581.811, 1416694.107, 1362707.673, 1321682.212, 1287878.728, 1251706.053]
    by_leaps += [1221328.328, 1205933.485]
    np.testing.assert_allclose(path.to_frame().rss, by_leaps, atol=5e-4, rtol=0)


@pytest.mark.parametrize("ridge", [0, 5])
def test_the_declaration_solves_alone_at_any_size(ridge):
    model = cr.BestSubset(k=1, ridge=ridge, keep=[5])
    declared = model.declare(X, y)
    assert declared.problem.is_mixed_integer()
    assert declared.problem.is_dpp()
    for k in (1, 3):
        declared.level.value = k
        value, fit = declared.problem.solve("SCIP"), model.set_params(k=k).fit(X, y)
        assert value == pytest.approx(fit.certificate_.primal, rel=1e-5)
        assert (declared.selected.value > 0.5).tolist() == fit.support_.tolist()
        assert_close(declared.coef.value, fit.coef_, 1e-2)
        assert declared.intercept.value == pytest.approx(fit.intercept_, abs=0.05)


@pytest.mark.parametrize("unit", [1, 1e3])
@pytest.mark.parametrize("ridge", [0, 5])
def test_the_declaration_does_not_stall_scip_on_a_large_loss(diabetes, unit, ridge):
    X, y, model = diabetes[0], diabetes[1] * unit, cr.BestSubset(k=3, ridge=ridge)
    problem = model.declare(X, y).problem
    value = problem.solve("SCIP", scip_params={"limits/nodes": 5000, "limits/time": 20})
    assert problem.status == "optimal"
    assert value == pytest.approx(model.fit(X, y).certificate_.primal, rel=1e-4)


@given(st.integers(0, 10_000), st.sampled_from([(20, 0), (20, 0.5), (4, 0.5)]), st.booleans())
def test_big_m_holds_the_fit_on_every_support(seed, shape, standardize):
    (n, ridge), p = shape, 5
    X, y = make_data(n, p, seed, rho=0.99)
    box = cr.BestSubset(k=2, ridge=ridge, standardize=standardize).declare(X, y).box
    Z = standardized(X, y)[0] if standardize else X - X.mean(axis=0)
    assert box.ceiling == np.inf
    for mask in map(np.array, itertools.product([False, True], repeat=p)):
        part = Z[:, mask]
        beta = np.linalg.solve(part.T @ part + 2 * ridge * np.eye(mask.sum()), part.T @ y)
        assert (box.lower[mask] <= beta).all()
        assert (beta <= box.upper[mask]).all()


@pytest.mark.parametrize(
    ("constraints", "rows"),
    [
        (lambda b: [b >= 0], 40),
        (lambda b: [cp.norm(b) <= 1], 40),
        (lambda b: [cp.sum(b) == 1], 40),
        (lambda b: [cp.norm(b[:2] - 100) <= 1], 40),  # far outside the first box
        (lambda b: [b >= 0, cp.sum(b) == 1], 5),  # p > n: the constraints alone bound β
    ],
)
@pytest.mark.parametrize("solver", ["branch_and_bound", "scip"])
def test_constraints_equal_brute_force(constraints, rows, solver):
    A, b = X[:rows] - X[:rows].mean(axis=0), y[:rows] - y[:rows].mean()
    values = []
    for support in itertools.combinations(range(6), 2):
        coef = np.eye(6)[:, support] @ cp.Variable(2)
        values.append(minimum(cp.norm(A @ coef - b), constraints(coef)) ** 2 / 2)
    fit = cr.BestSubset(k=2, constraints=constraints, solver=solver).fit(X[:rows], y[:rows])
    assert (fit.certificate_.status, fit.certificate_.solver) == ("optimal", solver)
    assert fit.certificate_.primal == pytest.approx(min(values), rel=1e-6)
    assert np.count_nonzero(fit.coef_) <= 2


def test_selection_constraints_equal_brute_force():
    def rules(z):
        return [z[0] <= z[5], z[1] + z[2] <= 1]

    allowed = [
        s for s in itertools.combinations(range(6), 3) if all(rules(np.isin(range(6), s) * 1))
    ]
    best = min(allowed, key=lambda s: least_rss(*standardized(X, y), list(s)))
    model = cr.BestSubset(k=3, selection_constraints=rules).fit(X, y)
    assert tuple(np.flatnonzero(model.coef_)) == best
    assert (model.support_ != cr.BestSubset(k=3).fit(X, y).support_).any()
    assert_close(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_a_required_group_is_paid_for_even_with_slope_zero():
    model = cr.BestSubset(
        lam=5, constraints=lambda b: [b >= 0], selection_constraints=lambda z: [z[1] == 1]
    ).fit(X, y)
    assert (model.support_[1], model.coef_[1]) == (True, 0)
    loss = np.sum((y - model.predict(X)) ** 2) / 2
    assert model.certificate_.primal == pytest.approx(
        loss + 5 * (np.count_nonzero(model.coef_) + 1)
    )
    assert model.path(X, y).ks[0] == 1  # the automatic sizes start at the first feasible one


def test_a_big_m_that_is_not_proved_claims_nothing():
    twice = np.hstack([X, X[:, :1]])
    with pytest.raises(ValueError, match=r"rank 6 of 7.*ridge.*big_m"):
        cr.BestSubset(k=2, solver="scip").fit(twice, y)
    given = cr.BestSubset(k=2, solver="scip", big_m=50).fit(twice, y)
    assert (given.certificate_.status, given.certificate_.dual) == ("heuristic", 0)
    assert_close(given.predict(twice), cr.BestSubset(k=2).fit(X, y).predict(X))
    for big_m, status in ((0.1, "heuristic"), (1e9, "optimal")):
        fit = cr.BestSubset(k=1, solver="scip", big_m=big_m).fit(X, y)
        assert (fit.certificate_.status, np.count_nonzero(fit.coef_)) == (status, 1)


@pytest.mark.skipif("ECOS_BB" not in cp.installed_solvers(), reason="ECOS is absent")
def test_ecos_bb_runs_when_asked_and_is_not_believed():
    fit = cr.BestSubset(k=2, solver="ecos_bb").fit(X, y)
    assert (fit.certificate_.solver, fit.certificate_.status, fit.k_) == ("ecos_bb", "heuristic", 2)


def test_a_users_solver_is_refitted_and_its_size_checked():
    class Fixed(cr.Solver):
        def solve(self, problem):
            return cr.Solution(np.array([1.0, 1, 0, 0, 0, 0]))

    fit = cr.BestSubset(k=2, solver=Fixed()).fit(X, y)
    assert fit.certificate_.status == "heuristic"
    assert_close(fit.coef_[:2], cr.OLS().fit(X[:, :2], y).coef_)
    with pytest.raises(cr.SolverError, match="too large"):
        cr.BestSubset(k=1, solver=Fixed()).fit(X, y)


@pytest.mark.parametrize("solver", ["auto", "scip"])
def test_the_time_limit_gives_the_best_model_and_its_gap(solver, rng):
    X, y = rng.normal(size=(70, 60)), rng.normal(size=70)
    with pytest.warns(ConvergenceWarning, match="stopped at its limit"):
        fit = cr.BestSubset(k=20, time_limit=0.01, solver=solver).fit(X, y)
    assert fit.certificate_.status == "limit"
    assert fit.certificate_.primal == pytest.approx(np.sum((y - fit.predict(X)) ** 2) / 2)
    assert fit.certificate_.dual < fit.certificate_.primal
    assert np.count_nonzero(fit.coef_) <= 20


def test_a_long_search_shows_its_gap(rng, monkeypatch, capsys):
    monkeypatch.setattr(solver_base, "QUIET_SECONDS", 0)
    with pytest.warns(ConvergenceWarning):
        cr.BestSubset(k=20, time_limit=1.5).fit(rng.normal(size=(60, 100)), rng.normal(size=60))
    assert "nodes, gap" in capsys.readouterr().err


def test_the_ranking_lists_the_best_of_each_size():
    path = cr.BestSubset().path(FRAME, y, ks=[3, 1], n_best=4)
    every = brute_force(*standardized(X, y), np.arange(6), 0)
    assert path.ks.tolist() == [3, 1]
    assert path.ranking["rank"].tolist() == [1, 2, 3, 4] * 2
    assert_close(path.ranking.rss, every[1][:4] + every[3][:4])
    for names, rss in zip(path.ranking.selected, path.ranking.rss, strict=True):
        assert 2 * cr.OLS().fit(FRAME[list(names)], y).certificate_.primal == pytest.approx(rss)


@pytest.mark.parametrize("ks", [None, [0, 1], [2]])
def test_compare_forms_finds_the_size_that_no_price_reaches(ks, rng):
    # Two columns that help only together: size 1 lies above the chord from 0 to 2.
    common, own = rng.normal(size=(2, 50))
    X = np.column_stack([common, common + 0.1 * own, rng.normal(size=50)])
    y = own + 0.1 * rng.normal(size=50)
    table = cr.compare_forms(cr.BestSubset(), X, y, ks=ks).to_frame().set_index("k")
    best = np.array([v[0] / 2 for v in brute_force(*standardized(X, y), np.arange(3), 0)])
    assert_close(table.primal, best[table.index])
    assert table.reached.tolist() == [k != 1 for k in table.index]
    assert (table.k_back == table.index).tolist() == table.reached.tolist()
    assert (table.relaxed <= table.primal).all()
    if 1 in table.index:
        assert table.dual[1] == pytest.approx((best[0] + best[2]) / 2)
        assert table.relaxation_gap[1] >= table.duality_gap[1] > 0.3
    if 2 in table.index:
        assert table.lam_high[2] == pytest.approx((best[0] - best[2]) / 2)


def test_groups_categories_and_kept_columns(rng):
    team = pd.Categorical(rng.choice(list("xyz"), 40))
    frame, target = FRAME.assign(team=team), y + 20 * (team == "z")
    fit = cr.BestSubset(k=1, keep="f").fit(frame, target)
    assert (fit.selected_, fit.k_, np.count_nonzero(fit.coef_)) == (["f", "team"], 1, 3)
    for keep in ([5], np.arange(7) == 5):
        assert_close(cr.BestSubset(k=1, keep=keep).fit(frame, target).coef_, fit.coef_)
    pair = cr.BestSubset(k=2, groups=["pair", 1, 2, 3, "pair", 5, "team"]).fit(frame, target)
    assert pair.selected_ == ["pair", "team"]


def test_degrees_of_freedom():
    Z = standardized(X, y)[0]
    for model, expected in [
        (cr.BestSubset(keep=[5]), 3),
        (cr.BestSubset(ridge=5), np.trace(np.linalg.solve(Z.T @ Z + 10 * np.eye(6), Z.T @ Z))),
    ]:
        size = np.array([6.0 if model.ridge else 2.0])
        result = model.solve(model.problem(model.prepare(X, y)), "t", size)
        assert result.degrees_of_freedom()[0] == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(40, 12), (20, 60), (3000, 12)])
@pytest.mark.parametrize("level", [{"k": 6}, {"lam": 0}])
def test_an_exact_fit_is_the_smallest_one(shape, level):
    X = make_data(*shape)[0]
    fit = cr.BestSubset(**level).fit(X, 2 * X[:, 3] - X[:, 7] + 1)
    assert np.flatnonzero(fit.coef_).tolist() == [3, 7]
    assert fit.certificate_.status == "optimal"


@pytest.mark.parametrize("model", [cr.BestSubset(k=2), cr.Stepwise(k=2)], ids=str)
def test_awkward_inputs(model, rng):
    expected = model.fit(X, y).coef_
    assert_close(model.fit(sparse.csr_array(X), y).coef_, expected)
    assert_close(model.fit(np.tile(X, (80, 1)), np.tile(y, 80)).coef_, expected)
    assert_close(model.fit(X + np.eye(6)[0] * 1e9, y, np.full(40, 1e11)).coef_, expected, 1e-6)
    assert_close(model.fit(np.insert(X, 0, 0.1, axis=1), y).coef_, [0, *expected])
    assert_close(model.fit(np.hstack([X, X]), y).coef_, [*expected, *np.zeros(6)])
    assert not model.fit(X, np.full(40, 0.1)).coef_.any()
    assert model.fit(X[:, :1], y).k_ == model.fit(X[:2], y[:2]).k_ == 1
    assert model.fit(np.ones((40, 2)), y).k_ == 0


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "exactly one of k and lam.*Tuned"),
        ({"k": 1, "lam": 1}, "got both"),
        ({"k": 1.5}, "whole number"),
        ({"k": -1}, "at least 0"),
        ({"k": 1, "ridge": -1}, "ridge must be"),
        ({"k": 1, "time_limit": 0}, "time_limit must be"),
        ({"k": 1, "keep": ["z"]}, r"keep names columns that X lacks: \['z'\]"),
        ({"k": 1, "groups": [1, 2]}, "groups has 2 values"),
        ({"k": 1, "groups": [1, 1, 2, 2, 3, np.nan]}, "no label for 'f'"),
        ({"k": 1, "solver": "osqp"}, "mixed-integer"),
        ({"k": 1, "solver": "homotopy"}, "cannot do this problem"),
        ({"k": 1, "solver": "scip", "loss": "absolute"}, "needs the squared loss"),
        ({"k": 1, "constraints": lambda b: [b[:2] >= 1]}, "infeasible.*k = 1"),
        ({"k": 1, "selection_constraints": lambda z: [z[:2] == 1]}, "infeasible"),
        ({"k": 1, "selection_constraints": lambda z: [z[0] * z[1] == 0]}, "not a convex"),
    ],
)
def test_a_bad_model_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        cr.BestSubset(**parameters).fit(FRAME, y)


def test_reports_keep_names_as_text():
    frame = FRAME.rename(columns={"a": "<b>a</b>", "b": r"$\cost$"})
    assert "<b>a</b>" not in cr.BestSubset(k=2).fit(frame, y).summary()._repr_html_()
    figure = cr.BestSubset().path(frame, y).plot()
    figure.canvas.draw()
    assert r"$\cost$" in [label.get_text() for label in figure.axes[0].get_xticklabels()]
    assert len(cr.compare_forms(cr.BestSubset(ridge=1), frame, y).plot().axes) == 2


@pytest.mark.parametrize(
    "model", [cr.BestSubset(k=2), cr.BestSubset(lam=1, ridge=0.1), cr.Stepwise(k=2)], ids=str
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_accepts_it(model):
    results = check_estimator(model, on_fail=None)
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]


def test_a_ranking_too_large_to_keep_is_refused():
    with pytest.raises(ValueError, match="at most 10,000,000"):
        cr.BestSubset().path(X, y, n_best=10**7)


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "best_subset.py"))
    assert "misses the best subset at k = [5]" in capsys.readouterr().out
    assert (tmp_path / "best_subsets.png").stat().st_size > 10_000

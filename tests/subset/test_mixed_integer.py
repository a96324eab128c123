"""The mixed-integer route: what it checks, where it stops, and what it says."""

import itertools
import signal
import subprocess
import sys
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data, minimum, standardized
from sklearn.exceptions import ConvergenceWarning
from subset_oracle import least_rss

import convexreg as cr
from convexreg.subset import program, solver_base

X, y = make_data(40, 6)


def positive(b):
    return [b >= 0]


def hard(rng):
    return rng.normal(size=(60, 40)), rng.normal(size=60)


class Fixed(cr.Solver):
    """Chooses the first two columns, and claims whatever it is told to."""

    exact = True

    def __init__(self, bound=None):
        self.bound = bound

    def solve(self, problem):
        return cr.Solution(np.array([1.0, 1, 0, 0, 0, 0]), bound=self.bound)


def not_the_first_two(z):
    spare = cp.Variable(nonneg=True)
    return [z[0] + z[1] + spare == 1]


def odd_size(z):
    return [cp.sum(z) == 2 * cp.Variable(integer=True) + 1]


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [
        (not_the_first_two, lambda s: not {0, 1} <= set(s)),
        (odd_size, lambda s: len(s) % 2),
        (lambda z: [cp.FiniteSet(cp.sum(z), [1, 5])], lambda s: len(s) in (1, 5)),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")  # from within CVXPY's FiniteSet
def test_rules_with_their_own_variables_are_kept_and_checked(rules, allowed):
    subsets = [s for k in (1, 2) for s in itertools.combinations(range(6), k) if allowed(s)]
    best = min(subsets, key=lambda s: least_rss(*standardized(X, y), list(s)))
    model = cr.BestSubset(k=2, selection_constraints=rules)
    assert tuple(np.flatnonzero(model.fit(X, y).support_)) == best
    with pytest.raises(cr.SolverError, match="breaks a constraint"):
        model.set_params(solver=Fixed()).fit(X, y)


def test_constraints_with_their_own_variables_are_kept_and_checked():
    def rules(b):
        size = cp.Variable(6)
        return [b <= size, -b <= size, cp.sum(size) <= 2, b[5] >= size[4] + 0.1]

    A, b, values = X - X.mean(axis=0), y - y.mean(), []
    for other in range(5):
        coef = np.eye(6)[:, [other, 5]] @ cp.Variable(2)
        values.append(minimum(cp.sum_squares(A @ coef - b) / 2, rules(coef)))
    model = cr.BestSubset(k=2, constraints=rules)
    assert model.fit(X, y).certificate_.primal == pytest.approx(min(values), rel=1e-6)
    assert np.abs(model.coef_).sum() <= 2 + 1e-7
    with pytest.raises(cr.SolverError, match="breaks a constraint"):
        model.set_params(solver=Fixed()).fit(X, y)


def test_an_integer_set_on_the_slopes_is_refused():
    model = cr.BestSubset(k=2, constraints=lambda b: [cp.FiniteSet(b[0], [0, 10])])
    with pytest.raises((ValueError, cr.SolverError), match=r"convex|violation"):
        model.fit(X, y)


@pytest.mark.parametrize(
    "slack",
    [
        lambda b: [cp.norm(b) <= 1e9],
        lambda b: [cp.abs(b) <= 1e9],
        lambda b: [cp.norm(b[1:]) <= 1e3, cp.sum(b) >= 1],
        lambda b: [b >= np.r_[0, np.full(5, -np.inf)], cp.norm(b) <= 1e9],
    ],
)
@pytest.mark.parametrize("size", [0, 1e5, 1e8])
def test_a_slack_constraint_changes_nothing(size, slack):
    target = y + size * X[:, 0]
    fit = cr.BestSubset(k=3, constraints=slack).fit(X, target)
    assert fit.certificate_.status == "optimal"
    np.testing.assert_allclose(fit.coef_, cr.BestSubset(k=3).fit(X, target).coef_, 0, 1e-4)


@pytest.mark.parametrize("solver", ["scip", "branch_and_bound"])
@pytest.mark.parametrize(("centre", "radius"), [(1e4, 1), (1e7, 1e3)])
def test_constraints_far_from_the_data_are_not_called_infeasible(centre, radius, solver):
    model = cr.BestSubset(k=2, constraints=lambda b: [cp.norm(b[:2] - centre) <= radius])
    fit = model.set_params(solver=solver).fit(X, y)
    assert fit.certificate_.status == "optimal"
    assert np.linalg.norm(fit.coef_ - [centre, centre, 0, 0, 0, 0]) == pytest.approx(radius)


@pytest.mark.parametrize("rules", [positive, lambda b: [cp.sum(b) == 3]])
@pytest.mark.parametrize("solver", ["auto", "scip"])
def test_an_exact_fit_under_constraints(rules, solver):
    fit = cr.BestSubset(k=2, constraints=rules, solver=solver).fit(
        np.c_[X, np.ones(40)], X[:, 1] + 2 * X[:, 4]
    )
    assert fit.certificate_.status == "optimal"
    assert_close(fit.coef_, [0, 1, 0, 0, 2, 0, 0], 1e-7)


def test_a_bound_above_the_objective_is_an_error(monkeypatch):
    reached = least_rss(*standardized(X, y), [0, 1]) / 2
    assert cr.BestSubset(k=2, solver=Fixed(reached)).fit(X, y).certificate_.status == "optimal"
    with pytest.raises(cr.SolverError, match=r"lower bound.*is wrong"):
        cr.BestSubset(k=2, solver=Fixed(reached * (1 + 1e-8))).fit(X, y)

    def boastful(*arguments, solve=program.ScaledProgram.solve):
        return replace(found := solve(*arguments), bound=found.bound + 1)

    monkeypatch.setattr(program.ScaledProgram, "solve", boastful)
    with pytest.raises(cr.SolverError, match=r"lower bound.*is wrong"):
        cr.BestSubset(k=2, solver="scip", selection_constraints=lambda z: [z[0] == 0]).fit(X, y)


def test_a_bound_that_is_close_only_beside_a_huge_y_is_not_a_proof():
    with pytest.warns(ConvergenceWarning, match="stopped at its limit"):
        fit = cr.BestSubset(k=2, solver=Fixed(0.0)).fit(X, y + 1e6 * X[:, 0])
    assert fit.certificate_.gap < 1e-9
    assert fit.certificate_.status == "limit"


@pytest.mark.parametrize(
    "limit",
    [
        {"limits/stallnodes": 1},
        {"limits/nodes": 1},
        {"limits/gap": 10.0},
        {"limits/solutions": 1},
        {"limits/bestsol": 1},
        {"scip_params": {"limits/totalnodes": 1}},
    ],
    ids=str,
)
def test_a_limit_of_scip_keeps_the_subset(limit, rng):
    X, y = hard(rng)
    best = cr.BestSubset(k=8).fit(X, y)
    barred = np.flatnonzero(cr.Stepwise(k=8).fit(X, y).support_ & ~best.support_)
    assert len(barred)  # so the subset is SCIP's, and not the greedy one that it starts from
    model = cr.BestSubset(k=8, solver="scip", selection_constraints=lambda z: [z[barred] == 0])
    with pytest.warns(ConvergenceWarning, match="stopped at its limit"):
        proof = model.set_params(solver_options=limit).fit(X, y).certificate_
    assert proof.status == "limit"
    assert proof.dual < best.certificate_.primal <= proof.primal * (1 + 1e-12)
    assert proof.primal == pytest.approx(np.sum((y - model.predict(X)) ** 2) / 2)


@pytest.mark.parametrize("solver", ["auto", "scip"])
def test_the_gap_option_stops_early(solver, rng):
    X, y = hard(rng)
    model = cr.BestSubset(k=8, solver=solver, solver_options={"gap": 0.5})
    with pytest.warns(ConvergenceWarning):
        assert 1e-6 < model.fit(X, y).certificate_.gap <= 0.5 + 1e-12
    assert model.set_params(k=2, tol=0.5).fit(X, y).certificate_.status == "optimal"


@pytest.mark.parametrize("progress", [True, False])
def test_progress_under_constraints(progress, rng, monkeypatch, capsys):
    monkeypatch.setattr(solver_base, "QUIET_SECONDS", 0)
    model = cr.BestSubset(k=12, constraints=lambda b: [b >= -10], time_limit=2, solver="scip")
    with pytest.warns(ConvergenceWarning):
        model.set_params(solver_options={"progress": progress}).fit(*hard(rng))
    assert ("nodes, gap" in capsys.readouterr().err) == progress


@pytest.mark.parametrize("solver", ["auto", "scip"])
@pytest.mark.parametrize(
    "options", [{"gapp": 0.1}, {"gap": "small"}, {"progress": "no"}, {"limits/nodes": "few"}]
)
def test_a_mistyped_option_is_named(options, solver):
    with pytest.raises(ValueError, match=f"option '?{next(iter(options))}"):
        cr.BestSubset(k=2, solver=solver, solver_options=options).fit(X, y)


def test_a_cone_that_scip_lacks_goes_to_the_search():
    model = cr.BestSubset(k=2, constraints=lambda b: [cp.exp(b[0]) <= 2])
    linear = cr.BestSubset(k=2, constraints=lambda b: [b[0] <= np.log(2)]).fit(X, y)
    assert model.fit(X, y).certificate_.status == "optimal"
    assert_close(model.coef_, linear.coef_, 1e-5)
    with pytest.raises(cr.UnsuitedSolverError, match="second-order cone"):
        model.set_params(solver="scip").fit(X, y)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_scip():
    script = """
import numpy as np, convexreg as cr
from convexreg.subset import solver_base
solver_base.QUIET_SECONDS = 0
rng = np.random.default_rng(0)
cr.BestSubset(k=20, solver="scip").fit(rng.normal(size=(70, 60)), rng.normal(size=70))
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as child:
        assert b"Best" in child.stderr.read(10)  # the progress line: SCIP is at work
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate()[1]

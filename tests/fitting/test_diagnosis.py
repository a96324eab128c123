"""Where there is no fit, the error names the true cause."""

import re
import signal
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data, named
from sklearn import linear_model

import convexreg as cr
from convexreg.atoms.pooling import pool

X, y = make_data(60, 3)


def logistic(y, eta):
    return cp.logistic(eta) - cp.multiply(y, eta)


def logistic_by_cones(y, eta):
    return cp.log_sum_exp(cp.vstack([eta, 0 * y]), axis=0) - cp.multiply(y, eta)


def poisson(y, eta):
    return cp.exp(eta) - cp.multiply(y, eta)


SEPARATED, OVERLAPPING = 1.0 * (X[:, 0] > np.median(X[:, 0])), 1.0 * (np.arange(60) % 3 == 0)
RARE = np.column_stack([X, np.arange(60) % 15 == 0])  # a level whose rows are all of one class


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("loss", [logistic, logistic_by_cones])
def test_separated_classes_have_no_optimum(loss, solver):
    model = cr.Regression(loss=loss, solver=solver)
    for data in (X, SEPARATED), (RARE, OVERLAPPING), (X, np.ones(60)):
        with pytest.raises(ValueError, match="no finite optimum"):
            model.fit(*data)
    peer = linear_model.LogisticRegression(C=np.inf, tol=1e-10).fit(X, OVERLAPPING)
    assert_close(model.fit(X, OVERLAPPING).coef_, peer.coef_[0], 1e-3)


def test_the_column_that_separates_is_named_and_a_penalty_or_a_bound_cures_it():
    with pytest.raises(ValueError, match=r"\['x3'\]"):
        cr.Lasso(loss=logistic, lam=1, penalty_weights=[1, 1, 1, 0]).fit(RARE, OVERLAPPING)
    assert cr.Lasso(loss=logistic, lam=0.1).fit(X, SEPARATED).coef_[0] > 1
    bounded = cr.Regression(loss=logistic, constraints=lambda b: [b[3] <= 4])
    assert bounded.fit(RARE, OVERLAPPING).coef_[3] == 4
    assert len(cr.Lasso(loss=logistic).path(X, SEPARATED, n_points=5)) == 5


def test_a_hinge_loss_reaches_its_least_value():
    fit = cr.Regression(loss=lambda y, eta: cp.pos(1 - cp.multiply(y, eta))).fit(
        X, 2 * SEPARATED - 1
    )
    assert ((2 * SEPARATED - 1) * fit.predict(X)).min() >= 1 - 1e-9


def test_a_level_whose_counts_are_all_zero_has_no_optimum():
    with pytest.raises(ValueError, match="no finite optimum"):
        cr.Regression(loss=poisson).fit(RARE, (1 - RARE[:, 3]) * (1 + np.arange(60) % 4))


@pytest.mark.parametrize("mean", [3, 1e3, 1e6])
def test_counts_of_any_size(mean, rng):
    counts = rng.poisson(mean * np.exp(0.3 * X[:, 0]))
    peer = linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)
    assert_close(cr.Regression(loss=poisson).fit(X, counts).coef_, peer.fit(X, counts).coef_, 1e-7)


def test_an_objective_that_is_unbounded_says_so():
    with pytest.raises(ValueError, match="no finite optimum"):
        cr.Regression(loss="absolute", penalty=cp.sum, lam=1e3).fit(X, y)


@pytest.mark.parametrize("solver", named("clarabel", "ecos", "osqp", "scs", "highs"))
def test_a_mistyped_option_is_named(solver):
    with pytest.raises(ValueError, match="max_itr") as raised:
        cr.Lasso(lam=1, solver=solver, solver_options={"max_itr": 5}).fit(X, y)
    assert "collinear" not in str(raised.value)


class GivesUp(cr.Solver):
    def solve(self, problem):
        return cr.Solution(np.zeros(problem.design.p))


def test_collinearity_is_blamed_only_where_it_is_present():
    model = cr.Lasso(lam=1, solver=GivesUp())
    with pytest.raises(cr.SolverError) as raised:
        model.fit(X, y)
    assert "collinear" not in str(raised.value)
    with pytest.raises(cr.SolverError, match="nearly collinear"):
        model.fit(np.column_stack([X, X[:, 0] + 1e-9 * y]), y)


def test_the_advice_never_names_the_solver_that_refused():
    with pytest.raises(cr.UnsuitedSolverError) as raised:
        cr.GroupLasso(lam=1, groups=[0, 0, 1], solver="osqp").fit(X, y)
    assert "Try solver='auto'" in str(raised.value)


SLOW_FIT = """
import os, signal, sys, time, traceback, numpy as np, convexreg as cr
from convexreg.solvers.conic import program

rng = np.random.default_rng(0)
X, y = rng.normal(size=(1500, 150)), rng.normal(size=1500)
original, parent, senders = program.call, os.getpid(), []

def call(*arguments):
    senders.append(os.fork())
    if not senders[-1]:  # a thread would need the interpreter, which the solver may hold
        os.closerange(1, 3)
        for wait in 0.5, 3:  # a solver may lose one that comes in its setup or its last step
            time.sleep(wait)
            if os.getppid() == parent:
                os.kill(parent, signal.SIGINT)
        os._exit(0)
    original(*arguments)
    time.sleep(5)

program.call = call
for solver in sys.argv[1:]:
    try:
        cr.Lasso(lam=1, loss="absolute", solver=solver).fit(X, y)
    except KeyboardInterrupt:
        while senders:
            os.kill(senders.pop(), signal.SIGKILL)
        traceback.print_exc()
        print("stopped", solver)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_ctrl_c_stops_each_solver():
    names = [name for name in ("clarabel", "ecos", "osqp", "scs") if name in cr.available_solvers()]
    done = subprocess.run([sys.executable, "-c", SLOW_FIT, *names], capture_output=True, text=True)
    assert re.findall(r"stopped (\w+)", done.stdout) == names
    assert "SolverError" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs a timer's signal")
def test_ctrl_c_in_the_sorted_norms_kernel_is_no_crash(rng):
    v = rng.normal(size=500_000)
    arguments = v, 0 * v, np.linspace(1, 0, len(v)), 0.1, np.arange(len(v))
    pool(v[:2], v[:2], v[:2], 0.1, np.arange(2))
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    with pytest.raises((KeyboardInterrupt, SystemError)):  # Numba may wrap the one in the other
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.002)
        while True:
            pool(*arguments)
    signal.signal(signal.SIGVTALRM, before)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_process_can_use_clarabel_after_its_parent():
    script = """
import multiprocessing, numpy as np, convexreg as cr
X = np.random.default_rng(0).normal(size=(150, 320))
def job(lam): return cr.Ridge(lam=lam, solver="clarabel").fit(X, X[:, 0]).t_
first = job(5)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert np.isclose(pool.apply_async(job, [5]).get(30), first)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_path_that_fails_at_its_weak_end_is_refined_nowhere_else(monkeypatch):
    class Idle(cr.Solver):
        def solve(self, problem):
            return cr.Solution(np.full(problem.design.p, 9.0))

    refined = []
    monkeypatch.setattr(
        "convexreg.fitting.pipeline.refine",
        lambda problem, solution, *_: refined.append(problem.level) or solution,
    )
    with pytest.raises(cr.SolverError, match="at lam = 1 the gap"):
        cr.Lasso(solver=Idle()).path(*make_data(30, 4), lams=[5, 1, 3])
    assert refined == [1]

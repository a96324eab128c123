"""benchmark_solvers: each row tells the truth, and no solver can stop the run."""

import os
import pickle
import re
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import cvxpy as cp
import numba
import numpy as np
import pandas as pd
import pytest
from helpers import make_data, standardized
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model

import convexreg as cr
from convexreg.benchmark import (
    Attempt,
    Benchmark,
    Entrant,
    Schedule,
    Task,
    Worker,
    benchmark_solvers,
    measure,
    sweep,
)

# With orthogonal columns of ±1, the lasso at λ = 2n lowers each slope by 2, and stops at 0.
N = 8
X = np.array([[(-1.0) ** (row >> bit) for bit in range(3)] for row in range(N)])
y = X @ [5.0, 3.0, 1.0]
LASSO, NULL_LOSS = cr.Lasso(lam=2.0 * N), N * 35 / 2


class Fixed(cr.Solver):
    def __init__(self, beta, lam=None):
        self.beta, self.lam = beta, lam

    def solve(self, problem):
        return cr.Solution(np.array(self.beta), self.lam, iterations=7)


class Does(cr.Solver):
    def __init__(self, action):
        self.action = action

    def solve(self, problem):
        self.action()
        return cr.Solution(np.array([3.0, 1.0, 0.0]))


class Misses(cr.Solver):
    tolerance_options = ("by",)

    def solve(self, problem, by=0.0):
        return cr.Solution(np.array([3.0 + by, 1.0, 0.0]))


@pytest.fixture
def run(worker):
    return lambda *data, **options: benchmark_solvers(*data, **{"repeats": 1} | options)


def by(result, *keys):
    return result.to_frame().set_index(list(keys))


def test_both_forms_are_timed_at_the_same_solution(run):
    table = run(LASSO, X, y, ["homotopy", "clarabel"], repeats=3).to_frame()
    assert table["form"].tolist() == ["penalized"] * 2 + ["constrained"] * 2
    assert table["level"].tolist() == pytest.approx([16, 16, 4, 4])
    assert (table["status"] == "optimal").all()
    assert (table["repeats"] == 3).all()
    assert (table["fastest_seconds"] <= table["total_seconds"]).all()
    assert (table["total_seconds"] <= table["slowest_seconds"]).all()
    assert (table["solve_seconds"] < table["total_seconds"]).all()
    assert (table["compile_seconds"] > 0).tolist() == [False, True] * 2
    assert table["raw_spurious"].tolist() == [0, 1] * 2  # an interior point is never exactly 0
    assert (table["spurious"] == 0).all()


def test_refinement_does_not_hide_what_the_solver_did(run):
    beta = np.array([3.5, 1.0, 1e-8])
    rows = by(run(LASSO, X, y, Fixed(beta, lam=20.0)), "form")
    residual = y - X @ beta
    point = residual * min(1, 16 / np.abs(residual @ X).max())
    primal, dual = residual @ residual / 2 + 16 * beta.sum(), point @ y - point @ point / 2
    assert rows.raw_gap["penalized"] == pytest.approx((primal - dual) / NULL_LOSS)
    assert rows.raw_lam_error["constrained"] == pytest.approx(4 / 16)
    assert rows.raw_violation["constrained"] == pytest.approx(0.5 / 4, rel=0.01)
    assert (rows["raw_spurious"] == 1).all()
    assert (rows["iterations"] == 7).all()
    assert (rows["status"] == "optimal").all()
    assert rows[["gap", "violation", "lam_error", "spurious"]].max().max() < 1e-12


def test_an_answer_beyond_repair_keeps_its_figures_and_never_wins(run):
    result = run(LASSO, X, y, {"zero": Fixed([0.0, 0, 0]), "scs": "scs"}, form="penalized")
    row = by(result, "solver").loc["zero"]
    assert row.status == "inaccurate"
    # Between the true excess over the optimum, 100, and the gap at the shrunken residual.
    assert 1 - 100 / NULL_LOSS - 1e-9 <= row.raw_gap == row.gap <= (1 - 2 / 5) ** 2 + 1e-9
    assert result.best()["solver"].tolist() == ["scs"]
    assert result.profile().to_numpy().tolist() == [[np.inf, 1.0]]


class Fista(cr.Solver):
    def __init__(self, steps):
        self.steps = steps

    def solve(self, problem):
        Z, y = problem.design.matrix(), problem.design.response
        step, beta = np.linalg.norm(Z, 2) ** -2, np.zeros(Z.shape[1])
        ahead = beta
        for k in range(self.steps):
            moved = ahead + step * (y - Z @ ahead) @ Z
            last, beta = beta, np.sign(moved) * np.maximum(np.abs(moved) - step * problem.lam, 0)
            ahead = beta + k / (k + 3) * (beta - last)
        return cr.Solution(beta)


def test_a_solver_is_ranked_on_what_it_reached_itself(run):
    solvers = {"rough": Fista(30), "patient": Fista(3000), "clarabel": "clarabel"}
    result = run(cr.Lasso(lam=10.0), *make_data(60, 8), solvers, form="penalized")
    rows = by(result, "solver")
    assert (rows["status"] == "optimal").all()
    assert rows["reached"].tolist() == [False, True, True]
    assert result.best()["solver"].item() != "rough"
    assert np.isinf(result.profile()).to_numpy().tolist() == [[True, False, False]]
    assert len(result.plot_sizes().axes[0].lines) == 2
    assert "needed refinement" in str(list(result.plot().axes[0].get_legend().get_texts()))


def test_no_thread_of_the_worker_reads_its_input_during_a_job():
    def job(clock):
        # A thread that waits in a read holds the buffer's lock, and this would wait for it.
        clock.allow(5)
        sys.stdin.buffer.close()
        return "closed"

    with Worker() as own:
        assert own.call(job) == "closed"


def test_a_busy_worker_ends_when_its_parent_dies():
    script = """
import os, signal, time
from convexreg.benchmark import Worker
Worker().call(lambda clock: (os.kill(parent, signal.SIGTERM), time.sleep(100)))
"""
    command = [sys.executable, "-c", "import os; parent = os.getpid()" + script]
    # The worker shares this pipe, which closes only when both processes are gone.
    assert subprocess.run(command, stderr=subprocess.PIPE, timeout=60).returncode == (
        -15 if os.name == "posix" else 15
    )


def test_no_solver_stops_the_run(run, tmp_path):
    def hang():  # inside one call that holds the interpreter's lock, and sees no signal
        (tmp_path / "pid").write_text(str(os.getpid()))
        sum(range(10**18))

    solvers = {
        "raises": Does(lambda: 1 / 0),
        "nan": Fixed([np.nan, 0, 0]),
        "short": Fixed([1.0]),
        "crashes": Does(lambda: os._exit(3)),
        "hangs": Does(hang),
        "absent": "no such solver",
        "unsuited": "factorization",
        "prints": Does(lambda: os.write(1, b"iteration 1\n")),
    }
    rows = by(run(LASSO, X, y, solvers, form="penalized", time_limit=1), "solver")
    expected = {
        "raises": ("failed", "ZeroDivisionError"),
        "nan": ("failed", "not finite"),
        "short": ("failed", "3 coefficients"),
        "crashes": ("failed", "exit code 3"),
        "hangs": ("time limit", "after 1 s"),
        "absent": ("absent", "not installed"),
        "unsuited": ("unsuited", "ridge"),
        "prints": ("optimal", ""),
    }
    for name, (status, words) in expected.items():
        assert rows.status[name] == status
        assert words in rows.reason[name]
    if os.name == "posix":
        with pytest.raises(ProcessLookupError):
            os.kill(int((tmp_path / "pid").read_text()), 0)


def test_the_clock_stands_still_while_numba_compiles(worker):
    def job(clock):
        class Slow(numba.core.event.Listener):
            def on_start(self, event):
                time.sleep(1.2)

            def on_end(self, event):
                pass

        with numba.core.event.install_listener("numba:compile", Slow()):
            compiled = numba.njit(lambda x: x + 1)
            clock.allow(1.0)
            return compiled(1)

    assert worker.call(job) == 2


def test_the_warm_up_is_not_timed(worker):
    class Scripted(Entrant):
        def start(self, task, tolerance):
            seconds = iter([100.0, 2.0, 9.0, 1.0])
            raw = cr.Solution(np.array([3.0, 1.0, 0.0]), compile_seconds=0.25)
            return lambda: Attempt(raw, 0.75, next(seconds))

    trial = measure(worker, Task.of(LASSO, X, y), Scripted(), Schedule(repeats=3))
    assert (trial.fastest_seconds, trial.total_seconds, trial.slowest_seconds) == (1, 2, 9)
    assert (trial.compile_seconds, trial.solve_seconds) == (0.25, 0.5)


def test_tolerances_reach_the_solvers_that_have_one(run):
    solvers = {"misses": Misses(), "exact": "homotopy", "clarabel": "clarabel"}
    result = run(LASSO, X, y, solvers, form="penalized", tolerances=[1e-2, 1e-6])
    gaps = by(result, "solver")["raw_gap"]
    assert result.to_frame()["tolerance"].isna().tolist() == [False, False, True, False, False]
    assert gaps["misses"].iloc[0] > 1000 * gaps["misses"].iloc[1] > 0
    assert gaps["clarabel"].iloc[0] > 100 * gaps["clarabel"].iloc[1]


def test_options_go_only_to_the_solver_that_they_were_meant_for(run):
    model = cr.Lasso(lam=16.0, solver=Misses(), solver_options={"by": 0.5})
    solvers = [model.solver, "homotopy", (Misses(), {"by": 0.0})]
    rows = by(run(model, X, y, solvers, form="penalized"), "solver")
    assert (rows["raw_gap"] > 1e-3).to_dict() == {
        "custom": True,
        "homotopy": False,
        "custom (2)": False,
    }


def test_a_regressor_is_judged_on_the_same_weighted_problem(run, rng):
    X, y = make_data(40, 6)
    weights = rng.integers(0, 4, 40)

    def matched(problem):
        if problem.form == "lam":
            return linear_model.Lasso(problem.lam / weights.sum(), tol=1e-12)

    solvers = [matched, linear_model.LinearRegression()]
    result = run(cr.Lasso(lam=30.0), pd.DataFrame(X), y, solvers, sample_weight=weights)
    rows = by(result, "solver", "form")
    assert rows.raw_gap["matched", "penalized"] < 1e-10
    assert rows.status["matched", "constrained"] == "unsuited"
    assert rows.status["LinearRegression", "penalized"] == "inaccurate"


def test_a_solver_with_no_bound_of_its_own_is_still_judged(run):
    model = cr.Regression(penalty=lambda b: cp.norm(b, "inf"), lam=8.0)
    solvers = {"right": Fixed([4.0, 3.0, 1.0]), "wrong": Fixed([5.0, 3.0, 1.0])}
    gaps = by(run(model, X, y, solvers, form="penalized"), "solver")["raw_gap"]
    assert gaps.tolist() == pytest.approx([0, (40 - 36) / NULL_LOSS], abs=1e-8)


def test_each_kind_of_model_gets_the_forms_that_it_has(run):
    models = {"subset": cr.BestSubset(k=2), "mcp": cr.MCP(lam=8.0), "ridge": cr.Ridge(s=0.5)}
    table = by(run(models, X, y, ["scip", "clarabel"]), "model", "form", "solver")
    rows = table["status"]
    assert table["reached"]["subset"].tolist() == [True, False]
    assert table["reached"]["mcp", "penalized", "clarabel"]
    assert rows["subset"].to_dict() == {
        ("constrained", "scip"): "optimal",
        ("constrained", "clarabel"): "unsuited",
    }
    assert rows["mcp"].index.unique("form").tolist() == ["penalized"]
    assert rows["mcp", "penalized", "clarabel"] == "stationary"
    assert (rows["ridge"].xs("clarabel", level="solver") == "optimal").sum() == 2


def test_a_path_is_judged_at_its_worst_point(run):
    solvers = ["homotopy", Fixed([0.0, 0, 0])]
    rows = by(run(cr.Lasso(), X, y, solvers, n_points=4), "solver", "form")
    assert rows.status["homotopy"].tolist() == ["optimal"] * 2
    assert rows.raw_gap["custom", "penalized"] == pytest.approx(1, abs=0.01)


def test_a_sweep_takes_the_leading_rows_and_columns(run):
    X, y = make_data(60, 8)
    frame, solvers = pd.DataFrame(X), {"$a_$<b>": "homotopy", "scs": "scs"}
    result = run(cr.Lasso(s=1), frame, pd.Series(y), solvers, sizes=[30, (50, 4)])
    levels = by(result, "form", "solver", "data")["level"].sort_index()["constrained", "scs"]
    for name, (n, p) in {"30×8": (30, 8), "50×4": (50, 4)}.items():
        slopes = np.linalg.lstsq(*standardized(X[:n, :p], y[:n]))[0]
        assert levels[name] == pytest.approx(np.abs(slopes).sum())

    for plot in (result.plot, result.plot_accuracy, result.plot_sizes, result.plot_profile):
        plot().canvas.draw()  # which fails if a name is read as mathematics
    assert {tuple(line.get_xdata()) for line in result.plot_sizes().axes[0].lines} == {(200, 240)}
    assert "$a_$&lt;b&gt;" in result._repr_html_()
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert result.environment["cvxpy"] == cp.__version__


def test_ctrl_c_keeps_the_finished_rows(run, monkeypatch):
    calls = count()

    def interrupted(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return measure(*arguments)

    monkeypatch.setattr(sweep, "measure", interrupted)
    with pytest.warns(UserWarning, match="kept 3 rows"):
        result = run(LASSO, {"a": (X, y), "b": (X, 2 * y)}, solvers="homotopy")
    assert result.interrupted
    assert result.to_frame()["data"].tolist() == ["a", "a", "b"]


@given(st.lists(st.lists(st.floats(1e-6, 1e3) | st.none(), min_size=3, max_size=3), min_size=1))
def test_a_profile_divides_by_the_best_certified_time(times):
    rows = [
        {"data": str(problem), "model": "m", "form": "f", "solver": f"s{solver}"}
        | {"status": "optimal" if seconds else "inaccurate", "total_seconds": seconds or 1e-9}
        | {"reached": bool(seconds)}
        for problem, each in enumerate(times)
        for solver, seconds in enumerate(each)
    ]
    expected = [[t / min(filter(None, each)) if t else np.inf for t in each] for each in times]
    np.testing.assert_allclose(Benchmark(rows, {}).profile(), expected)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"models": cr.Lasso()}, ValueError, "exactly one of lam"),
        ({"models": []}, ValueError, "models is empty"),
        ({"models": linear_model.Lasso()}, TypeError, "among the solvers"),
        ({"models": cr.Stepwise()}, ValueError, "no solver"),
        ({"models": cr.RelaxedLasso(), "n_points": 5}, ValueError, "no path"),
        ({"y": y * np.nan}, ValueError, "NaN"),
        ({"y": y[:6], "sizes": [4]}, ValueError, "y has 6"),
        ({"sizes": [9]}, ValueError, "within X's 8×3"),
        ({"X": {"a": X}, "y": None}, ValueError, "Each data set"),
        ({"solvers": [3]}, TypeError, "Each solver must be"),
        ({"solvers": [Misses]}, TypeError, "Each solver must be"),
        ({"form": "dual"}, ValueError, "form must be"),
        ({"repeats": 0}, ValueError, "repeats"),
        ({"time_limit": 0}, ValueError, "time_limit"),
        ({"tolerances": [-1]}, ValueError, "tolerances"),
    ],
)
def test_bad_input_is_refused_before_any_process_starts(change, error, words, monkeypatch):
    monkeypatch.delattr(sweep, "Worker")
    with pytest.raises(error, match=words):
        benchmark_solvers(**{"models": LASSO, "X": X, "y": y} | change)


@pytest.mark.skipif(os.name != "posix", reason="the command stops its peers by a signal")
def test_the_command_races_a_peer_and_skips_an_absent_one():
    script = Path(__file__).parents[2] / "benchmarks" / "run.py"
    options = ["path", "--shapes", "30x6", "--peers", "lars", "adelie", "--adelie", "no such"]
    output = subprocess.check_output([sys.executable, script, *options], encoding="utf-8")
    ours, _, peer, theirs, ratio = re.search(r"30×6.*?\| (.*)", output)[1].split(" | ")[:5]
    assert peer == "scikit-learn LARS"
    assert float(ratio[:-1]) == pytest.approx(float(theirs) / float(ours), rel=0.02)
    assert "Skipped adelie: --adelie names no Python" in output

"""Whatever can be timed on a task: a solver behind the library, or a regressor from outside."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from convexreg import fitting
from convexreg.benchmark.tasks import Task
from convexreg.errors import SolverError, UnsuitedSolverError
from convexreg.model import Problem, Solution
from convexreg.solvers import Solver, get_solver

TOLERANCE_OPTIONS = {
    "clarabel": ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
    "ecos": ("abstol", "reltol", "feastol"),
    "osqp": ("eps_abs", "eps_rel"),
    "scs": ("eps_abs", "eps_rel"),
}


@dataclass
class Attempt:
    """One timed run. `solve_seconds` includes `raw.compile_seconds`."""

    raw: Solution
    solve_seconds: float
    total_seconds: float
    result: fitting.Result | None = None


class Entrant(ABC):
    #: Whether its user gets the refined answer. Its status is that of what its user gets.
    delivers_refined = False
    #: Whether to report what refinement makes of its answer, which is slow on a long path.
    refine = True

    def takes_tolerance(self, task: Task) -> bool:
        """Whether a sweep of tolerances applies to it."""
        return False

    @abstractmethod
    def start(self, task: Task, tolerance: float | None) -> Callable[[], Attempt]:
        """Do what is not timed, and return a function that makes one run from scratch."""


@dataclass
class Absent(Entrant):
    reason: str

    def start(self, task: Task, tolerance: float | None) -> Callable[[], Attempt]:
        raise ModuleNotFoundError(self.reason)


@dataclass
class Inside(Entrant):
    """A solver behind the library. The total is a whole fit, from the data to the certificate."""

    solver: str | Solver
    options: dict[str, Any] = field(default_factory=dict)

    delivers_refined = True

    @property
    def _tolerance_options(self) -> tuple[str, ...]:
        known = TOLERANCE_OPTIONS.get(getattr(self.solver, "name", "auto"), ())
        return getattr(self.solver, "tolerance_options", known)

    def takes_tolerance(self, task: Task) -> bool:
        return bool(self._tolerance_options)

    def start(self, task: Task, tolerance: float | None) -> Callable[[], Attempt]:
        options, levels = dict(self.options), task.levels
        if tolerance is not None:
            options |= dict.fromkeys(self._tolerance_options, tolerance)

        def run() -> Attempt:
            started, problem, raw = time.perf_counter(), task.pose(), None
            procedure = fitting.procedure_for(problem)
            for solver in procedure.solvers(problem, self.solver, len(levels)):
                try:
                    began = time.perf_counter()
                    raw = procedure.raw_solution(problem, levels, solver, options)
                    solving = time.perf_counter() - began
                    result = procedure.finish(problem, levels, raw, solver, task.model.tol)
                except SolverError as error:
                    failure = error
                else:
                    result.coefficients()
                    return Attempt(raw, solving, time.perf_counter() - started, result)
            if raw is None:
                raise failure
            return Attempt(raw, solving, time.perf_counter() - started)

        return run


@dataclass
class Outside(Entrant):
    """A scikit-learn-style regressor, fitted on the standardized data. Only its `fit` is timed."""

    #: The regressor, or a function from the problem at one level to a regressor or None.
    source: Any

    def takes_tolerance(self, task: Task) -> bool:
        try:
            return hasattr(self._at(task.pose()), "tol")
        except Exception:  # its row will say why
            return False

    def start(self, task: Task, tolerance: float | None) -> Callable[[], Attempt]:
        problem = task.pose()
        if len(task.levels) > 1 and hasattr(self.source, "fit"):
            raise UnsuitedSolverError("A path needs a function from each problem to a regressor.")
        regressors = [self._at(problem.at(task.form, float(level))) for level in task.levels]
        design, roots = problem.design, problem.design.shared.centred.root_weights
        Z = np.asfortranarray(design.shared.matrix() / roots[:, None])
        y = (design.columns.shaped(design.response) / roots).T
        given = {} if (roots == 1).all() else {"sample_weight": roots**2}
        if (data := design.data) is not None:
            y = data.y if problem.risk.smooth else y  # a y behind a link cannot be centred
            given |= {} if data.offset is None else {"offset": data.offset}

        def run() -> Attempt:
            seconds, points = 0.0, []
            for regressor in regressors:
                fit, rows, response = clone(regressor, safe=False), Z.copy("F"), y.copy()
                if tolerance is not None:
                    fit.tol = tolerance
                started = time.perf_counter()
                fit.fit(rows, response, **given)
                seconds += time.perf_counter() - started
                points.append(_read_fit(fit, problem))
            return Attempt(Solution.join(points), seconds, seconds)

        return run

    def _at(self, problem: Problem) -> Any:
        regressor = self.source if hasattr(self.source, "fit") else self.source(problem)
        if regressor is None:
            raise UnsuitedSolverError("Its function gave no regressor for this problem.")
        return regressor


def _read_fit(fit: Any, problem: Problem) -> Solution:
    beta, count = np.ravel(fit.coef_), getattr(fit, "n_iter_", None)
    if len(beta) != problem.design.p:
        raise ValueError(f"its coef_ has {len(beta)} entries, for {problem.design.p} columns")
    intercept = None
    if problem.risk.has_intercept:
        intercept = np.ravel(getattr(fit, "intercept_", 0.0))
        intercept = intercept + (0.0 if problem.risk.smooth else problem.design.centred.y_mean)
    iterations = None if count is None else int(np.sum(count))
    return Solution(beta, intercept=intercept, iterations=iterations)


def as_entrant(entry: Any) -> Entrant:
    """From any of the ways in which `benchmark_solvers` takes a solver."""
    if isinstance(entry, Entrant):
        return entry
    solver, options = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, {})
    if isinstance(solver, str | Solver) and isinstance(options, Mapping):
        if isinstance(solver, str) and solver.lower() == "auto":
            return Inside("auto", dict(options))
        try:  # here, where the user's solvers are registered
            return Inside(get_solver(solver), dict(options))
        except UnsuitedSolverError as error:
            return Absent(str(error))
    if not isinstance(entry, type) and (hasattr(entry, "fit") or callable(entry)):
        return Outside(entry)
    raise TypeError(
        "Each solver must be a name, a Solver instance, a pair of one and its options, a "
        f"regressor, or a function from the problem to a regressor; got {entry!r}."
    )

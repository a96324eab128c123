"""A problem as CVXPY's solvers can take it: reduced, scaled to order 1, and compiled once."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.conic import ConicPair
from convexreg.errors import SolverError, UnsuitedSolverError
from convexreg.problem import Problem, Solution
from convexreg.solvers.scaling import Balancer

# Each solver's primal and dual points, from the answer that it hands to CVXPY.
PAIRS: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "CLARABEL": lambda raw: (raw.x, raw.z),
    "ECOS": lambda raw: (raw["x"], np.concatenate([raw["y"], raw["z"]])),
    "OSQP": lambda raw: (raw.x, raw.y),
    "SCS": lambda raw: (raw["x"], raw["y"]),
}
# For a second try after a breakdown. Clarabel's own scaling can upset a degenerate problem.
RETRY = {"CLARABEL": {"equilibrate_enable": False}}


class Program:
    """The problem in z = β / unit, with the loss and the penalty divided by their sizes."""

    def __init__(self, problem: Problem, solver: str, options: dict[str, Any]) -> None:
        started = time.perf_counter()
        self.problem, self.solver, self.options = problem, solver, options
        design, loss = problem.design, problem.loss
        self.z, self.shift = cp.Variable(design.p), cp.Variable()
        self.beta = cp.multiply(problem.typical, self.z)
        self.intercept = cp.Constant(loss.null_intercept)
        if loss.has_intercept:
            self.intercept += problem.reach / design.centred.total_weight**0.5 * self.shift
        balancer = Balancer([self.z, self.shift])

        expression, self.loss_constant = loss.expression(self.beta, self.intercept, reduced=True)
        self.loss = balancer.expression(expression) / problem.loss_size
        self.penalty = balancer.expression(problem.penalty.expression(self.beta))
        self.penalty /= problem.typical_penalty
        self.constraints: list[cp.Constraint] = []
        self.constraint_sizes: list[Any] = []
        if problem.constraints:
            for each in problem.constraints.declare(cp.multiply(design.to_user, self.beta)):
                balanced, size = balancer.constraint(each)
                self.constraints.append(balanced)
                self.constraint_sizes.append(size)
        self._compiled: tuple[cp.Problem, cp.Parameter, cp.Constraint] | None = None
        self._seconds = time.perf_counter() - started

    def solve(self, level: float, reuse: bool) -> Solution:
        """At one level. With `reuse` the level is a parameter: slower once, and quick after."""
        problem = self.problem
        objective_size, level_size = problem.sizes()
        scaled = level / level_size
        if self._compiled is None or not reuse:
            parameter = cp.Parameter(nonneg=True) if reuse else scaled
            objective, budget = problem.combine(self.loss, self.penalty, parameter)
            constraints = self.constraints + ([] if budget is None else [budget])
            program = cp.Problem(cp.Minimize(objective), constraints)
            if reuse:
                self._compiled = program, parameter, budget
        if reuse and self._compiled is not None:
            program, parameter, budget = self._compiled
            parameter.value = scaled
        solution = self._run(program, objective_size)
        solution.lam = np.array([level])
        if budget is not None:
            solution.lam[0] = _dual(budget)[0] * objective_size / level_size
        return solution

    def least_loss(self) -> Solution:
        """Some minimizer of the loss under the user's constraints."""
        return self._run(
            cp.Problem(cp.Minimize(self.loss), self.constraints), self.problem.loss_size
        )

    def least_penalty(self, *conditions: cp.Constraint) -> Solution:
        """A minimizer of the penalty under the user's constraints and these."""
        program = cp.Problem(cp.Minimize(self.penalty), [*self.constraints, *conditions])
        solution = self._run(program, self.problem.typical_penalty, checked=True)
        if not solution.residual[0] <= 1e-6:
            raise SolverError("the least penalty could not be found accurately")
        return solution

    def _run(self, program: cp.Problem, unit: float, checked: bool = False) -> Solution:
        """Solve, and return to the problem's units, in which the objective is `unit` times this."""
        started, options = time.perf_counter(), dict(self.options)
        if self.solver == "SCS" and not program.constraints and not program.parameters():
            # CVXPY refuses SCS some problems that have no constraint of their own.
            program = cp.Problem(program.objective, [cp.Variable() == 0])
        try:
            data, chain, inverse = program.get_problem_data(self.solver, solver_opts=options)
        except cp.SolverError as error:
            raise UnsuitedSolverError(
                f"The solver {self.solver.lower()!r} cannot do this problem: it lacks the cones "
                f"that the problem needs in this form. Try solver='clarabel'. ({error})"
            ) from error
        seconds, self._seconds = self._seconds + time.perf_counter() - started, 0.0
        verbose = options.pop("verbose", False)
        with warnings.catch_warnings():
            # The certificate judges the accuracy.
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            retries = [RETRY[self.solver] | options] if self.solver in RETRY else []
            for settings in [options, *retries]:
                with suppress(cp.SolverError):
                    raw = chain.solve_via_data(
                        program, data, settings is options, verbose, settings
                    )
                    program.unpack_results(raw, chain, inverse)
                    break
            else:
                raise SolverError("it stopped with a numerical error")
        if program.status not in ("optimal", "optimal_inaccurate", "user_limit"):
            raise SolverError(f"it reported the problem {program.status}")

        for variable in (self.z, self.shift):
            if not any(variable is used for used in program.variables()):
                variable.value = np.zeros(variable.shape)
        if self.z.value is None or not np.isfinite(self.z.value).all():
            raise SolverError("it returned no finite answer")
        duals = [
            _dual(constraint) * unit / np.ravel(size, order="F")
            for constraint, size in zip(self.constraints, self.constraint_sizes, strict=True)
        ]
        bound = residual = None
        if (checked or not self.problem.closed_form) and self.solver in PAIRS:
            gap, residual = _conic_pair(data, *PAIRS[self.solver](raw)).check()
            bound = (program.solution.opt_val - gap) * unit + self.loss_constant
        return Solution(
            beta=self.problem.typical * self.z.value,
            lam=0.0,
            intercept=self.intercept.value if self.problem.loss.has_intercept else None,
            duals=np.concatenate(duals) if duals else None,
            bound=bound,
            residual=residual,
            iterations=program.solver_stats.num_iters,
            compile_seconds=seconds,
        )


def _dual(constraint: cp.Constraint) -> Floats:
    """The constraint's multipliers as a vector; zeros from a solver that returns none."""
    parts = [np.zeros(d.size) if d.value is None else d.value for d in constraint.dual_variables]
    return np.concatenate([np.ravel(part, order="F") for part in parts])


def _conic_pair(data: dict[str, Any], x: Any, y: Any) -> ConicPair:
    """From `get_problem_data`, which names the same blocks differently for each kind of solver."""
    if "F" in data:
        cost, blocks = data["q"], [(data["A"], data["b"]), (data["F"], data["G"])]
    else:
        cost, blocks = data["c"], [(data["A"], data["b"]), (data.get("G"), data.get("h"))]
    matrices, sides = zip(*(block for block in blocks if block[0] is not None), strict=True)
    cones = data["dims"]
    return ConicPair(
        data.get("P"),
        cost,
        sparse.vstack(matrices),
        np.concatenate(sides),
        cones.zero,
        cones.nonneg,
        cones.soc,
        np.asarray(x, float),
        np.asarray(y, float),
    )

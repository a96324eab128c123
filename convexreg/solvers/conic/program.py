"""The declaration, reduced for CVXPY's solvers: fewer rows, all of order 1, compiled once."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.certificate.assessment import objective_at
from convexreg.errors import SolverError, UnsuitedSolverError
from convexreg.expressions import Balancer
from convexreg.model import Frame, Part, Problem, Solution
from convexreg.model.risk import Centre
from convexreg.solvers.conic.calls import PAIRS, call, conic_pair


class Program:
    """The declaration in z = (β − centre)/unit, with each function divided by its size.

    With `reuse` the varied level is a parameter, which is slower once and quick after.
    """

    def __init__(
        self,
        problem: Problem,
        solver: str,
        options: dict[str, Any],
        reuse: bool = False,
        centre: Centre | None = None,
        size: float | None = None,
    ) -> None:
        started, design, risk = time.perf_counter(), problem.design, problem.risk
        self.problem, self.solver, self.options = problem, solver, options
        self.centre = centre or Centre(
            np.zeros(design.p), risk.null_intercept, problem.response_norm
        )
        self.size, self.units = (
            size or problem.objective_scale,
            self.centre.norm * design.inverse_norms,
        )
        self.z, self.shift = cp.Variable(design.p), cp.Variable()
        self.variables = [self.z, self.shift] if risk.has_intercept else [self.z]
        beta, self.intercept = cp.multiply(self.units, self.z), cp.Constant(self.centre.intercept)
        self.shift_unit = self.centre.norm / design.centred.total_weight**0.5
        if risk.has_intercept:
            self.intercept += self.shift_unit * self.shift
        beta = beta + centre.beta if centre else beta
        loss, self.constant = risk.reduced(beta, self.intercept, self.centre)
        self.level = cp.Parameter(nonneg=True, value=problem.level) if reuse else None
        self.declared = problem.declare(
            Frame(beta, self.intercept, loss, problem.levels(self.level))
        )

        self.balancer = balancer = Balancer(self.variables)
        given = self.declared.problem.constraints
        budgets = zip(self.declared.budgets, problem.part_scales, strict=True)
        sizes = {id(budget): size for budget, size in budgets if budget is not None}
        rules = [each for each in given if id(each) not in sizes]
        scaled = dict(zip(map(id, rules), balancer.with_scaled_variables(rules), strict=True))
        #: For each declared constraint, its balanced version and what it was divided by.
        self.balanced = {
            id(each): balancer.constraint(scaled.get(id(each), each), sizes.get(id(each)))
            for each in given
        }
        for pin in [] if reuse else _zero_budgets(problem, beta):
            self.balanced[id(pin)] = balancer.constraint(pin)
        self.program = self._minimizing(self.declared.problem.objective.expr, self.size)
        self._seconds = time.perf_counter() - started

    def solve(self, level: float) -> Solution:
        problem, declared = self.problem, self.declared
        if self.level is not None:
            self.level.value = level
        solution = self._run(self.program, self.size, not problem.closed_form)
        roles = zip(problem.roles(problem.levels(level)), declared.budgets, strict=True)
        prices = [at if form == "lam" else self._dual(budget)[0] for (form, at), budget in roles]
        solution.prices, solution.lam = np.array([prices]), np.array([prices[problem.varied_part]])
        if declared.rules:
            solution.duals = np.concatenate([self._dual(rule) for rule in declared.rules])[None]
        if solution.bound is not None:
            solution.bound += self.constant
        return solution

    def value_at(self, point: Solution) -> float:
        """The objective as the program sees it: scaled, and without the `constant`."""
        if len(set(self.program.objective.variables()) - {self.z, self.shift}):
            return (objective_at(self.problem, point) - self.constant) / self.size
        self.z.value = (point.beta[0] - self.centre.beta) / self.units
        self.shift.value = (point.intercepts[0] - self.centre.intercept) / self.shift_unit
        return self.program.objective.value

    def least(self, part: int, *conditions: cp.Constraint) -> Solution:
        """A minimizer of the loss or of one penalty, under the constraints and these."""
        size = self.problem.part_scales[part]
        program = self._minimizing(self.declared.functions[part], size, *conditions)
        solution = self._run(program, size, checked=True)
        if not solution.residual[0] <= 1e-6:
            raise SolverError("the least penalty could not be found accurately")
        return solution

    def _minimizing(
        self, objective: cp.Expression, size: float, *more: cp.Constraint
    ) -> cp.Problem:
        constraints = [constraint for constraint, _ in self.balanced.values()] + list(more)
        # CVXPY refuses SCS some such problems, and gives no solver one without variables.
        if not constraints and (self.solver == "SCS" or objective.is_constant()):
            constraints = [cp.Variable() == 0]
        return cp.Problem(cp.Minimize(self.balancer.expression(objective) / size), constraints)

    def _run(self, program: cp.Problem, unit: float, checked: bool) -> Solution:
        """Solve, and return to the problem's units, in which the objective is `unit` times this."""
        started = time.perf_counter()
        try:
            compiled = program.get_problem_data(self.solver, solver_opts=dict(self.options))
        except cp.SolverError as error:
            raise UnsuitedSolverError(
                f"The solver {self.solver.lower()!r} cannot do this problem: it lacks the cones "
                f"that the problem needs in this form. Try solver='auto'. ({error})"
            ) from error
        except NotImplementedError as error:
            raise SolverError(f"CVXPY could not compile the problem: {error}") from error
        seconds, self._seconds = self._seconds + time.perf_counter() - started, 0.0
        raw = call(self.solver, program, compiled, self.options)
        for variable in self.variables:
            if not any(variable is used for used in program.variables()):
                variable.value = np.zeros(variable.shape)
        if self.z.value is None or not np.isfinite(self.z.value).all():
            raise SolverError("it returned no finite answer")
        bound = residual = None
        if checked and self.solver in PAIRS:
            gap, residual = conic_pair(self.solver, compiled[0], raw).check()
            bound = (program.solution.opt_val - gap) * unit
            if self.problem.redeclared:  # nothing else will look at its own constraints
                residual = max([residual, *(np.max(c.violation()) for c in program.constraints)])
        return Solution(
            beta=self.centre.beta + self.units * self.z.value,
            intercept=self.intercept.value if self.problem.risk.has_intercept else None,
            bound=bound,
            residual=residual,
            iterations=program.solver_stats.num_iters,
            compile_seconds=seconds,
        )

    def _dual(self, declared: cp.Constraint | None) -> Floats:
        """The multipliers of a declared constraint, flat; zeros from a solver that returns none."""
        if declared is None:
            return np.zeros(1)
        balanced, size = self.balanced[id(declared)]
        parts = [np.zeros(d.size) if d.value is None else d.value for d in balanced.dual_variables]
        return np.hstack([np.ravel(part, "F") for part in parts]) * self.size / np.ravel(size, "F")


def _zero_budgets(problem: Problem, beta: cp.Expression) -> list[cp.Constraint]:
    """Each curved budget of 0 as equations. A cone meets it only to a root of the tolerance."""
    pins = []
    for term in problem.terms:
        if term.t == 0 and term.penalty.convex and (atoms := term.penalty.atoms) is not None:
            solved = Part(atoms, "t", 0.0).as_solved().function
            for atom, rows in zip(atoms.atoms, solved.atoms, strict=True):
                if rows is not atom and not atom.homogeneous:
                    both = np.flatnonzero((rows.lower < 0) & (rows.upper > 0))  # type: ignore[attr-defined]
                    pins += [rows.matrix[both] @ beta == rows.offset[both]] if len(both) else []
    return pins

"""Any solver that CVXPY drives."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices
from convexreg.problem import Problem, Solution
from convexreg.solvers.base import Solver
from convexreg.solvers.cvxpy_program import Program

# Tight enough to tell the zeros from the small coefficients.
DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {
    "CLARABEL": {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11},
    "ECOS": {"abstol": 1e-11, "reltol": 1e-11, "feastol": 1e-11, "max_iters": 200},
    "HIGHS": {"qp_regularization_value": 1e-12},
    "OSQP": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 100_000, "polishing": True},
    "SCS": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iters": 100_000},
}
SPARE_COLUMNS = 60


@cache
def installed() -> list[str]:
    return cp.installed_solvers()


class CvxpySolver(Solver):
    """The solver of that name in CVXPY. Its options go to the solver as they are."""

    def __init__(self, name: str) -> None:
        self.name = name.lower()

    def unsuited(self, problem: Problem) -> str | None:
        return None if self.name.upper() in installed() else "it is not installed"

    def program(self, problem: Problem, **options: Any) -> Program:
        name = self.name.upper()
        defaults = DEFAULT_OPTIONS.get(name, {})
        if name == "CLARABEL" and problem.design.p <= 300:
            # At this size threads cost more than they gain.
            defaults = defaults | {"direct_solve_method": "qdldl"}
        return Program(problem, name, defaults | options)

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        run = _Run(self, problem, options, reuse=len(levels) > 1)
        return Solution.join([run.solve(float(level)) for level in levels])


#: Answers the side questions, such as whether the constraints can be met at all.
REFEREE = CvxpySolver("CLARABEL")


class _Run:
    """The solves along one path, which share their programs."""

    def __init__(
        self, solver: CvxpySolver, problem: Problem, options: dict[str, Any], reuse: bool
    ) -> None:
        self.solver, self.problem, self.options, self.reuse = solver, problem, options, reuse
        self.working: tuple[Indices, Program] | None = None
        design, self.extensions = problem.design, 0
        if design.p > max(design.n, 2 * SPARE_COLUMNS) and problem.separable:
            self._extend(problem.null_fit[1], 0.0)

    def solve(self, level: float) -> Solution:
        problem = self.problem
        if problem.form == "lam":
            if level == 0 and problem.adds_penalty:
                return self.unpenalized
            # Every λ past λ_max has the same answer, and a huge one would upset the solver.
            if not problem.constraints and problem.lam_max is not None:
                level = min(
                    level, 2 * problem.lam_max or problem.loss_size / problem.typical_penalty
                )
            return self._solve(level)
        if level > 1e3 * problem.typical_penalty and self._slack(level):
            return self.unpenalized
        solution = self._solve(level)
        if level == 0 and not problem.closed_form:
            # Every large multiplier is valid here. The least is the limit from larger budgets.
            near, far = (self._solve(share * problem.typical_penalty).lam for share in (1e-5, 2e-5))
            solution.lam = 2 * near - far if near[0] <= 1.05 * far[0] else solution.lam
        if solution.lam[0] * level < 1e-4 * problem.loss_size and self._slack(level):
            return self.unpenalized
        return solution

    def _slack(self, budget: float) -> bool:
        return bool(self.problem.penalty.value(self.unpenalized.beta)[0] <= budget * (1 + 1e-9))

    @cached_property
    def whole(self) -> Program:
        return self.solver.program(self.problem, **self.options)

    @cached_property
    def unpenalized(self) -> Solution:
        """The minimizer of the loss that has the least penalty."""
        problem, spectrum = self.problem, self.problem.design.spectrum
        if (easier := problem.unpenalized()).loss is not problem.loss:
            # Another loss has the same minimizers, and this one is 0 there, which bounds it.
            found = _Run(self.solver, easier, self.options, reuse=False).unpenalized
            return replace(found, bound=0.0, residual=0.0)
        solution = self.whole.least_loss()
        flat_loss = problem.loss.flat
        if spectrum.rank == problem.design.p and not flat_loss:
            return solution
        # The named solver has found an optimum. Choosing among the optima is a degenerate
        # problem, on which first-order methods stop far from the answer.
        program = REFEREE.program(problem)
        if flat_loss:
            least_loss = problem.loss.value(solution.beta, solution.intercept)[0]
            ties = [program.loss <= least_loss / problem.loss_size + 1e-10]
        else:
            moved = program.z - self.whole.z.value
            ties = [spectrum.vectors @ moved == 0] if spectrum.rank else []
            ties += [program.shift == self.whole.shift.value] * problem.loss.has_intercept
        least = program.least_penalty(*ties)
        solution.beta, solution.intercept = least.beta, least.intercept
        return solution

    def _solve(self, level: float) -> Solution:
        """On the working set, which grows until no other column wants to enter."""
        design, rounds = self.problem.design, []
        while self.working is not None:
            columns, program = self.working
            found, beta = program.solve(level, self.reuse), np.zeros(design.p)
            beta[columns] = found.beta[0]
            rounds.append(replace(found, beta=beta))
            correlations = design.evaluate(beta[None])[1][0]
            outside = correlations.copy()
            outside[columns] = 0.0
            if self.problem.penalty.lam_max(outside) <= rounds[-1].lam[0]:
                return Solution.join(rounds).take([-1])
            self._extend(correlations, float(found.lam[0]))
        return self.whole.solve(level, self.reuse)

    def _extend(self, correlations: Floats, lam: float) -> None:
        """Add the columns that are nearest to entering; give up once that is half of them."""
        problem = self.problem
        scores = problem.penalty.entry_levels(correlations[None])[0]
        spare = SPARE_COLUMNS
        if self.working is not None:
            kept = self.working[0]
            # A path keeps its columns, to compile seldom. One fit drops those that it left at 0.
            if self.reuse or self.extensions > 8:
                spare = max(spare, len(kept) // 2)
            else:
                kept = kept[scores[kept] >= lam * (1 - 1e-4)]
            scores[kept] = np.inf
        size, self.extensions = int(np.isinf(scores).sum()) + spare, self.extensions + 1
        self.working = None
        if 2 * size < len(scores):
            columns = np.flatnonzero(scores >= np.partition(scores, -size)[-size])
            self.working = columns, self.solver.program(problem.restrict(columns), **self.options)

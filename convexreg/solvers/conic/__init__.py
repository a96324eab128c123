"""Any solver that CVXPY drives."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices
from convexreg.certificate.assessment import assess, resolution
from convexreg.errors import ReportedUnbounded, SolverError
from convexreg.model import Problem, Solution
from convexreg.model.risk import Centre
from convexreg.solvers.base import Solver
from convexreg.solvers.conic.program import Program
from convexreg.tolerances import EXACT_KKT

# Tight enough to tell the zeros from the small coefficients.
DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {
    "CLARABEL": {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11},
    "ECOS": {"abstol": 1e-11, "reltol": 1e-11, "feastol": 1e-11, "max_iters": 200},
    "HIGHS": {"qp_regularization_value": 1e-12},
    "OSQP": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 100_000, "polishing": True},
    "SCS": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iters": 100_000},
}
RELATIVE_GAP = {"clarabel": ["tol_gap_rel"], "ecos": ["reltol"]}
SPARE_COLUMNS = 60
MAX_RECENTRINGS = 4


@cache
def installed() -> list[str]:
    return cp.installed_solvers()


class CvxpySolver(Solver):
    """The solver of that name in CVXPY. Its options go to the solver as they are."""

    leaves_ties = True

    def __init__(self, name: str) -> None:
        self.name = name.lower()

    def unsuited(self, problem: Problem) -> str | None:
        return None if self.name.upper() in installed() else "it is not installed"

    def program(self, problem: Problem, options: dict[str, Any], *frame: Any) -> Program:
        name = self.name.upper()
        defaults = DEFAULT_OPTIONS.get(name, {})
        if name == "CLARABEL" and problem.design.p <= 300:
            # At this size threads cost more than they gain.
            defaults = defaults | {"direct_solve_method": "qdldl"}
        return Program(problem, name, defaults | options, *frame)

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        run = _Run(self, problem, options, reuse=len(levels) > 1)
        return Solution.join([run.solve(float(level)) for level in levels])


#: Answers the side questions, such as whether the constraints can be met at all.
AUXILIARY_SOLVER = CvxpySolver("CLARABEL")


def takes_working_sets(problem: Problem) -> bool:
    return problem.design.p > max(problem.design.n, 2 * SPARE_COLUMNS) and problem.separable


class Guide(NamedTuple):
    """Fits by another solver, in `Problem.known`. They give working sets, and the fit at λ = 0."""

    ts: Floats
    lams: Floats
    betas: Floats

    def columns(self, problem: Problem) -> Indices:
        """Those that have entered, or nearly, at the nearest level."""
        point = np.abs((self.ts if problem.form == "t" else self.lams) - problem.level).argmin()
        correlations = problem.design.evaluate(self.betas[[point]])[1]
        scores = problem.penalty.entry_levels(correlations)[0]
        return np.flatnonzero(scores >= min(0.99 * self.lams[point], scores.max()))


class _Run:
    """The solves along one path, which share their programs."""

    def __init__(
        self, solver: CvxpySolver, problem: Problem, options: dict[str, Any], reuse: bool
    ) -> None:
        self.solver, self.problem, self.options, self.reuse = solver, problem, options, reuse
        self.whole: Program | None = None
        self.working: tuple[Indices, Program | None] | None = None
        self.extensions, self.guide = 0, problem.known.get("guide")
        if takes_working_sets(problem):
            self._extend(problem.null_fit[1], 0.0)

    def solve(self, level: float) -> Solution:
        try:
            return self._solve(level)
        except ReportedUnbounded:
            # The outliers entered by their tangents, and one may have a column to itself.
            problem, design = self.problem.at(self.problem.form, level), self.problem.design
            if design.y_norm <= problem.response_norm:
                raise
            centre = Centre(np.zeros(design.p), problem.risk.null_intercept, design.y_norm)
            frame = False, centre, problem.risk.change(design.y_norm)
            return self.solver.program(problem, self.options, *frame).solve(level)

    def _solve(self, level: float) -> Solution:
        problem = self.problem
        # Every λ past λ_max has the same answer, and a huge one would upset the solver.
        if problem.form == "lam" and not problem.constraints and problem.lam_max is not None:
            level = min(level, max(2 * problem.lam_max, problem.loss_scale / problem.penalty_scale))
        problem = problem.at(problem.form, level)
        if problem.is_relaxed or problem.t == 0:  # without the term, or with it as equations
            found = self.solver.program(problem, self.options).solve(level)
        elif (on_working_set := self._on_working_set(problem)) is not None:
            return on_working_set
        else:
            self.whole = self.whole or self.solver.program(problem, self.options, self.reuse)
            found = self.whole.solve(level)
        return (
            found if problem.recognized or found.bound is None else self._recentred(problem, found)
        )

    def _recentred(self, problem: Problem, found: Solution) -> Solution:
        """Solve again about the answer, in the units of its residuals, while those are too fine."""
        levels, norm, best = np.array([problem.level]), problem.response_norm, found
        least = assess(problem, levels, found).error[0]
        # A dominant slope leaves a large constant in the objective, which must not end the solve.
        absolute = dict.fromkeys(RELATIVE_GAP.get(self.solver.name, ()), 1e-16)
        for _ in range(MAX_RECENTRINGS):
            finer, size = resolution(problem, found.beta[0], found.intercepts[0])
            if least <= (EXACT_KKT if finer > norm / 3 else EXACT_KKT / 10):
                break
            # The answer is only good to about the square root of the solver's tolerance.
            norm = max(finer, 1e-5 * norm)
            size = max(size, problem.objective_scale * (norm / problem.response_norm) ** 2)
            centre = Centre(found.beta[0], found.intercepts[0], norm)
            try:
                program = self.solver.program(problem, absolute | self.options, False, centre, size)
                found = Solution.join([found, program.solve(problem.level)]).take([-1])
            except SolverError:
                break
            if (error := assess(problem, levels, found).error[0]) < least:
                best, least = found, error
            elif norm == finer:
                break
        return best

    def _on_working_set(self, problem: Problem) -> Solution | None:
        """It grows until no other column wants to enter; None once it is too large to pay."""
        design, rounds = problem.design, []
        if self.guide is not None:
            self.working, self.reuse = (self.guide.columns(problem), None), False
        while self.working is not None:
            columns, program = self.working
            program = program or self.solver.program(
                problem.restrict(columns), self.options, self.reuse
            )
            self.working = columns, program
            found, beta = program.solve(problem.level), np.zeros(design.p)
            beta[columns] = found.beta[0]
            rounds.append(replace(found, beta=beta))
            correlations = design.evaluate(beta[None])[1][0]
            outside = np.delete(problem.penalty.entry_levels(correlations[None])[0], columns)
            if outside.max(initial=0.0) <= rounds[-1].lam[0]:
                return Solution.join(rounds).take([-1])
            self._extend(correlations, float(found.lam[0]))
        return None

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
            self.working = columns, None

"""Any recognized model, by the method of multipliers with semismooth Newton steps."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.certificate.assessment import is_slack
from convexreg.model import Part, Problem, Solution
from convexreg.solvers.base import Solver
from convexreg.solvers.newton import working_set
from convexreg.solvers.newton.faces import optimal_set, snapped
from convexreg.solvers.newton.multipliers import COLD, STIFF, WARM, Iterate, Multipliers, Scales
from convexreg.solvers.newton.translation import (
    as_solution,
    first_reported,
    scales_of,
    solved_parts,
    too_large,
)
from convexreg.threads import one_blas_thread

#: A penalty that rises by this share is no longer the least.
STRAYED = 1e-8


class Newton(Solver):
    name = "newton"
    exact = leaves_ties = True

    def unsuited(self, problem: Problem) -> str | None:
        if not problem.recognized:
            return "it needs a loss, penalties and constraints that are all recognized"
        if problem.risk.smooth and problem.risk.outer is None:
            return "it needs a loss that is a sum over rows"
        return problem.risk.unformed or too_large(problem)

    def slow(self, problem: Problem, points: int) -> bool:
        """A trend's kinks move one row at a time, where an interior point moves them all."""
        return problem.design.is_identity

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        self.refuse_options(options)
        run, point, solutions = _Run(problem), None, []
        for level in levels.tolist():
            point = run.solve(level, point)
            solutions.append(run.solution(point))
        return Solution.join(solutions)

    def polish(self, problem: Problem, start: Solution) -> Solution:
        """The exact optimum near another solver's answer, with its dual vectors."""
        if start.lam is not None and start.lam[0] == 0 and problem.t:
            problem = problem.relaxed() if is_slack(problem, start, problem.t) else problem
        run = _Run(problem)
        found = run.solution(
            run.solve(problem.level, run.iterate(start), near=problem.design.is_identity)
        )
        if start.lam is not None and problem.t == 0:  # where any larger one would be valid too
            found.lam = start.lam
        return replace(found, iterations=start.iterations, compile_seconds=start.compile_seconds)

    def least_penalty(self, problem: Problem, start: Solution) -> Solution:
        """Among the optima of the relaxed problem, near one of them, the one of least penalty."""
        relaxed = problem.relaxed()
        run = _Run(relaxed)
        first = run.solve(relaxed.level, run.iterate(start))
        parts = [*optimal_set(run.parts, first, run.scales), Part(problem.penalty.atoms)]
        scales = run.scales._replace(curvature=2 * problem.penalty_scale / problem.response_norm**2)

        def least(
            parts: list[Part], columns: Indices, own: Scales, near: Iterate | None
        ) -> Iterate:
            point = near or Iterate.at(first.x[columns], parts)
            found = Multipliers(parts, own).minimize(point, WARM if near else COLD)
            return found._replace(x=snapped(found.x, parts, own))

        # Enough columns to give the same fitted values in many ways.
        largest = np.argsort(-np.abs(first.x) * scales.lengths)[: 3 * problem.design.max_rank + 1]
        with one_blas_thread():
            x = working_set.minimize(least, parts, scales, run.origin, first=largest).x
        found = run.solution(first._replace(x=x))  # the duals of one optimum serve them all
        polished = run.solution(run.solve(relaxed.level, first._replace(x=x)))
        # Where the loss is flat, steps on its rounding errors can stray to another optimum.
        before, after = problem.penalty.value(np.vstack([found.beta, polished.beta]))
        return polished if after - before <= STRAYED * abs(before) else found


class _Run:
    """Between a problem and the method's arrays, along one path."""

    def __init__(self, problem: Problem) -> None:
        self.problem, design = problem, problem.design
        self.origin = problem.risk.points(np.zeros((1, design.p)), None)[0]
        weakest = 1.0 if problem.risk.is_sparse else design.spectrum.values.min(initial=1.0)
        self.scales = scales_of(problem, weakest)
        self.parts = solved_parts(problem, problem.level)
        self.method: Multipliers | None = None

    def solve(self, level: float, start: Iterate | None, near: bool = False) -> Iterate:
        self.parts = solved_parts(self.problem, level)
        method = partial(self._minimize, near=near)
        with one_blas_thread():
            return working_set.minimize(
                method,
                self.parts,
                self.scales,
                self.origin,
                start,
                *working_set.hints(self.problem),
            )

    def _minimize(
        self, parts: list[Part], columns: Indices, scales: Scales, start: Iterate | None, near: bool
    ) -> Iterate:
        method = self.method = (
            self.method.at(parts, scales) if self.method else Multipliers(parts, scales)
        )
        found = method.minimize(start, STIFF, 40) if start and near else None
        if found is None or found.error > 100:
            first = start or Iterate.at(self.origin[columns], parts)
            again = method.minimize(first, WARM if start else COLD)
            found = again if found is None or again.error < found.error else found
        return found._replace(x=snapped(found.x, parts, scales))

    def solution(self, point: Iterate) -> Solution:
        return as_solution(self.problem, point)

    def iterate(self, solution: Solution) -> Iterate:
        """With as much of a dual point as the solution has."""
        problem = self.problem
        point = Iterate.at(problem.risk.points(solution.beta, solution.intercept)[0], self.parts)
        if solution.prices is not None:
            point.prices[: solution.prices.shape[1]] = np.maximum(solution.prices[0], 0.0)
        if solution.lam is not None and 0 < solution.lam[0] < np.inf:
            point.prices[problem.varied_part] = solution.lam[0]
        if problem.rows is not None and solution.duals is not None:
            point.duals[-1][0][:] = solution.duals[0]
        if (
            solution.subgradients is not None
            and not np.isnan(rest := solution.subgradients[0]).any()
        ):
            for dual in (dual for part in point.duals[first_reported(problem) :] for dual in part):
                dual[:], rest = np.split(rest, [len(dual)])
        return point

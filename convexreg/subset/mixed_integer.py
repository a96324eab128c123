"""Best subset by any mixed-integer solver that CVXPY drives."""

from __future__ import annotations

import time
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.errors import SolverError, UnsuitedSolverError
from convexreg.problem import Problem, Solution
from convexreg.solvers.cvxpy_solver import REFEREE, CvxpySolver
from convexreg.subset.box import Box, NoBoxError
from convexreg.subset.problem import SubsetProblem

# SCIP's default of 1e-6 would show in the gap, and let a big-M pass a coefficient unpaid.
SCIP_OPTIONS = {"numerics/feastol": 1e-8}
MIN_SECONDS = 1.0  # late points of a path still need some model
# Each time that a box holds no feasible point, the next reaches ten times as far.
WIDENINGS = 4


class InfeasibleError(ValueError):
    """No subset meets the constraints."""


class MixedInteger(CvxpySolver):
    """It returns the rounded binaries and its bound. The coefficients are refitted afterwards."""

    def unsuited(self, problem: Problem) -> str | None:
        if not isinstance(problem, SubsetProblem):
            return "it solves best-subset problems only"
        return super().unsuited(problem)

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        assert isinstance(problem, SubsetProblem)
        deadline, box = time.monotonic() + problem.time_limit, problem.box()
        points = [
            self._point(problem.at(problem.form, at), box, deadline, options) for at in levels
        ]
        return Solution.join(points)

    def _point(
        self, problem: SubsetProblem, box: Box, deadline: float, options: dict[str, Any]
    ) -> Solution:
        """Solve in the box, and in a wider one until it is proved to hold the optimum."""
        for _ in range(WIDENINGS + 1):
            found, value = self._solve_in(problem, box, deadline, options)
            if found is not None and (value <= box.ceiling or np.isinf(box.ceiling)):
                return replace(found, bound=np.minimum(found.bound, box.ceiling))
            if np.isinf(box.ceiling):
                break
            box = problem.box(100 * box.ceiling if found is None else 1.01 * value)
        size = f" with at most k = {problem.level:g} groups" if problem.form == "t" else ""
        within = " within big_m" if box.ceiling == -np.inf else ""
        raise InfeasibleError(
            f"The constraints are infeasible: no subset{size} satisfies them all{within}. "
            "Relax them" + (", or raise k." if size else ".")
        )

    def _solve_in(
        self, problem: SubsetProblem, box: Box, deadline: float, options: dict[str, Any]
    ) -> tuple[Solution | None, float]:
        selected = cp.Variable(len(problem.penalty.kept), boolean=True)
        program, x, constant = _scaled(problem, selected, box)
        name, options = self.name.upper(), dict(options)
        if name == "SCIP":
            seconds = min(max(deadline - time.monotonic(), MIN_SECONDS), 1e20)
            options = SCIP_OPTIONS | {"limits/time": seconds} | options
        verbose = options.pop("verbose", False)
        try:
            data, chain, inverse = program.get_problem_data(name, solver_opts=options)
        except cp.SolverError as error:
            raise UnsuitedSolverError(
                f"The solver {self.name!r} cannot do this problem: it is mixed-integer and "
                "quadratic. Try solver='auto' or solver='scip'."
            ) from error
        try:
            raw = chain.solve_via_data(program, data, False, verbose, options)
            if name == "SCIP" and raw["scip_status"] == "userinterrupt":  # it catches Ctrl-C
                raise KeyboardInterrupt
            with warnings.catch_warnings():  # the certificate judges the accuracy
                warnings.filterwarnings("ignore", r"(?s)Solution may be inacc|.*infeasible or unb")
                program.unpack_results(raw, chain, inverse)
        except cp.SolverError as error:
            raise SolverError(
                f"The solver {self.name!r} stopped without a feasible subset. Raise time_limit."
            ) from error
        if selected.value is None:
            return None, np.inf
        bound = program.value if program.status == "optimal" else 0.0
        if name == "SCIP":
            bound = max(raw["model"].getDualbound(), 0.0)
        elif name == "ECOS_BB":  # known to prune optima, so its bound proves nothing
            bound = -np.inf
        found = Solution(
            problem.typical * x.value,
            bound=bound * problem.loss_size + constant,
            selected=np.round(selected.value),
        )
        return found, program.objective.value * problem.loss_size + constant


def relaxed_optimum(problem: SubsetProblem) -> float:
    """The optimum with the binaries let go between 0 and 1."""
    try:
        box = problem.box()
    except NoBoxError:
        box = Box(np.full(problem.design.p, -np.inf), np.full(problem.design.p, np.inf), np.inf)
    selected = cp.Variable(len(problem.penalty.kept), bounds=[0, 1])
    program, _, constant = _scaled(problem, selected, box)
    return program.solve("CLARABEL") * problem.loss_size + constant


def _scaled(
    problem: SubsetProblem, selected: cp.Variable, box: Box
) -> tuple[cp.Problem, cp.Variable, float]:
    """The problem in x = β / typical, over the size of the loss; x; and the constant left out."""
    convex = REFEREE.program(problem.on_support(np.ones(selected.size, bool)))
    ridge, size, links = problem.link(convex.z, problem.typical, selected, box)
    level = problem.level / (problem.loss_size if problem.form == "lam" else 1)
    objective, budget = problem.combine(convex.loss + ridge / problem.loss_size, size, level)
    constraints = links + convex.constraints + ([] if budget is None else [budget])
    return cp.Problem(cp.Minimize(objective), constraints), convex.z, convex.loss_constant

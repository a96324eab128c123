"""One mixed-integer solve of the declared model, moved and scaled so that a solver can see it."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Mask, dense
from convexreg.errors import SolverError
from convexreg.expressions import Balancer
from convexreg.model import Part
from convexreg.subset.box import Box
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.solver_base import Show, unknown_options

# SCIP's default of 1e-6 would show in the gap, and let a big-M pass a coefficient unpaid.
SCIP_OPTIONS = {"numerics/feastol": 1e-8}
PRECISION = 1e-7  # of a solver's bound, while the variables stay within PLAIN_WIDTH
PLAIN_WIDTH = 100.0
SLICE_SECONDS = 0.25  # SCIP is paused this often, to show its progress and see if that is enough
CLOSE = 1e-4  # a gap at which SCIP can stall for good, and another round does better


@dataclass(frozen=True)
class Proposal:
    """A solver's subset, if it has one, and its bound on the objective less its likely error."""

    selected: Mask | None
    bound: float
    stopped: bool  # at a limit
    proved: bool = True


@dataclass(frozen=True)
class Goal:
    """When to stop: at the `deadline`, or with a bound within `slack` of the best objective."""

    deadline: float
    incumbent: float
    slack: float
    show: Show


class ScaledProgram:
    """min (cost − least + price·size) / scale over at most `most` groups, the `seen` ones aside."""

    def __init__(
        self,
        problem: SubsetProblem,
        box: Box,
        scale: float,
        price: float = 0.0,
        most: float = np.inf,
        seen: Sequence[Mask] = (),
        relaxed: bool = False,
    ) -> None:
        full, groups = problem.full_fit, len(problem.penalty.kept)
        self.least, self.scale = full.least, scale
        kind = {"bounds": [0, 1]} if relaxed else {"boolean": True}
        self.selected = selected = cp.Variable(groups, **kind)
        # A slope that is far from 0 in the whole box is measured from the full fit's.
        far = np.abs(full.beta) > 2 * full.half_widths(scale)
        origin = np.where(far, full.beta.clip(box.lower, np.maximum(box.lower, box.upper)), 0.0)
        widths = np.maximum(np.abs(box.lower - origin), np.abs(box.upper - origin))
        units = np.minimum((2 * scale) ** 0.5 / full.lengths, np.where(widths > 0, widths, np.inf))
        width = np.max(widths / units, where=np.isfinite(widths), initial=PLAIN_WIDTH)
        self.error = PRECISION * width / PLAIN_WIDTH

        x = cp.Variable(len(units))
        beta = origin + cp.multiply(units, x)
        model = problem.formulate(beta, selected, box, scale)
        constraints = [*model.links, model.size <= min(most, groups)]
        for subset in seen:
            # With no price, a part of a subset is no better than the whole, if that was allowed.
            parts_too = not price and problem.rules is None
            weights = np.where(subset, 0.0 if parts_too else -1.0, 1.0)
            if weights.any():
                constraints.append(weights @ selected >= 1 + weights @ subset)
            else:  # CVXPY hands SCIP no empty row
                constraints.append(cp.sum(selected) >= groups + 1)
        if given := problem.constraints:
            balancer, declared = Balancer([x]), given.declare(given.coefficients(beta))
            for each, reading in zip(declared, given.readings, strict=True):
                if isinstance(reading, Part) and reading.form == "lam":
                    constraints += _rescaled(reading.function.atoms[0], origin, units, x, width)
                else:
                    constraints.append(balancer.constraint(each)[0])
        objective = model.excess + price / scale * model.size
        self.program = cp.Problem(cp.Minimize(objective), constraints)

    def refusal(self, solver: str) -> str | None:
        """Why the solver cannot take the program, or None if it can."""
        try:
            self.program.get_problem_data(solver.upper())
        except cp.SolverError:
            if solver == "scip":
                return "it takes only linear and second-order cone constraints"
            return "it is mixed-integer and quadratic"
        return None

    def solve(self, solver: str, options: dict[str, Any], goal: Goal) -> Proposal:
        program, options = self.program, dict(options)
        verbose = options.pop("verbose", False)
        data, chain, inverse = program.get_problem_data(solver.upper(), solver_opts=options)
        if solver == "scip":
            options |= options.pop("scip_params", {})
            if "limits/time" in options:
                goal = replace(goal, deadline=time.monotonic() + options.pop("limits/time"))
            seconds = np.clip(goal.deadline - time.monotonic(), 0, SLICE_SECONDS)
            own = {"limits/time": seconds, "limits/absgap": goal.slack / 2 / self.scale}
            raw = chain.solve_via_data(program, data, False, verbose, SCIP_OPTIONS | own | options)
            asked = bool({"limits/gap", "limits/absgap"} & options.keys())
            return self._follow_scip(raw, partial(self._unpack, chain, inverse), goal, asked)
        try:
            raw = chain.solve_via_data(program, data, False, verbose, options)
            self._unpack(chain, inverse, raw)
        except TypeError as error:
            raise ValueError(f"The solver {solver!r} refused {list(options)}: {error}") from error
        except cp.SolverError as error:
            raise SolverError(f"The solver {solver!r} stopped with an error.") from error
        finished = program.status in ("optimal", "infeasible")
        # ECOS_BB is known to prune optima, so its bound proves nothing.
        return self._proposal(program.value if finished else 0.0, not finished, solver != "ecos_bb")

    def _follow_scip(
        self, raw: dict[str, Any], unpack: Callable[[Any], None], goal: Goal, gap_is_limit: bool
    ) -> Proposal:
        """Resume SCIP until it ends or meets the goal. `gap_is_limit` if the user set its gap."""
        model = raw["model"]
        while True:
            status, bound = model.getStatus(), model.getDualbound()
            if status == "userinterrupt":  # it catches Ctrl-C
                raise KeyboardInterrupt
            if status in ("infeasible", "inforunbd"):
                return Proposal(None, np.inf, stopped=False)
            gap = np.inf
            if model.getNSols():  # CVXPY discards what SCIP holds at some of its limits
                variables = sorted(model.getVars(), key=lambda variable: variable.getIndex())
                primal, value = np.array(list(map(model.getVal, variables))), model.getObjVal()
                unpack(raw | {"status": "optimal_inaccurate", "primal": primal, "value": value})
                gap = value - bound
                bound = self.program.solution.opt_val - gap  # with the objective's constant
            ended = status == "optimal" or (status == "gaplimit" and not gap_is_limit)
            found, left = self._proposal(bound, not ended), goal.deadline - time.monotonic()
            if status != "timelimit" or left <= 0:
                return found
            if gap < CLOSE or found.bound >= goal.incumbent - goal.slack:
                return replace(found, stopped=False)
            shortfall = min(goal.incumbent - max(found.bound, self.least), self.scale * gap)
            goal.show(model.getNNodes(), shortfall)
            model.setParam("limits/time", model.getSolvingTime() + min(left, SLICE_SECONDS))
            model.optimize()

    def _unpack(self, chain: Any, inverse: Any, raw: Any) -> None:
        with warnings.catch_warnings():  # the refit judges the accuracy
            warnings.filterwarnings("ignore", r"(?s)Solution may be inacc|.*infeasible or unb")
            self.program.unpack_results(raw, chain, inverse)

    def _proposal(self, bound: float, stopped: bool, proved: bool = True) -> Proposal:
        selected = None if self.selected.value is None else self.selected.value > 0.5
        if np.isfinite(bound):
            bound -= self.error * max(bound, 1.0)
        return Proposal(selected, self.least + self.scale * bound, stopped, proved)


def check_options(solver: str, options: dict[str, Any]) -> None:
    """Name the options that SCIP lacks, or whose values it refuses."""
    if solver != "scip":
        return
    from pyscipopt import Model

    model, given = Model(), options | options.get("scip_params", {})
    given = {name: value for name, value in given.items() if name not in ("verbose", "scip_params")}
    if unknown := given.keys() - model.getParams().keys():
        advice = "It takes 'gap', 'progress', 'verbose' and SCIP's own, such as 'limits/nodes'."
        raise unknown_options(solver, sorted(unknown), advice)
    for name, value in given.items():
        try:
            model.setParam(name, value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The option {name!r} cannot be {value!r}.") from error


def _rescaled(
    rows: Any, origin: Floats, units: Floats, x: cp.Variable, width: float
) -> list[cp.Constraint]:
    """Linear constraints on β = origin + units·x, less those that are far from binding.

    Each is scaled by its slopes: its constant may be a dominant coefficient's.
    """
    matrix, constants, equality = dense(rows.matrix) * units, rows.argument(origin), rows.lower < 0
    sizes = np.abs(matrix)
    largest, smallest = sizes.max(axis=1), sizes.min(axis=1, where=sizes > 0, initial=np.inf)
    middle = np.sqrt(largest * np.where(largest > 0, smallest, 0)) + (largest == 0)
    scaled = matrix / middle[:, None] @ x + constants / middle
    near = ~equality & (constants > -1e6 * width * largest)
    return [scaled[equality] == 0] if equality.any() else [scaled[near] <= 0] if near.any() else []

"""A non-convex penalty, as a sequence of weighted lassos, and what its certificate can say."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, ratio
from convexreg.certificate import Assessment
from convexreg.certificate.assessment import allowance_of, constraint_violation, prices_of
from convexreg.certificate.closed_form import complementarity, feasible_duals, lagrangian
from convexreg.design.allowance import Allowance
from convexreg.errors import NoOptimumError, SolverError
from convexreg.fitting.diagnosis import COLLINEAR
from convexreg.fitting.levels import FASTEST, lam_grid, pilot
from convexreg.fitting.pipeline import CONVEX, Procedure, solve
from convexreg.model import Declaration, Frame, Problem, Solution, Term
from convexreg.model.declaration import flat
from convexreg.model.existence import require_no_run_off
from convexreg.model.notation import Nonconvex
from convexreg.penalties import Elastic
from convexreg.penalties.concave import Concave
from convexreg.solvers import Solver
from convexreg.solvers.irls import Irls
from convexreg.solvers.pivoting import Pivoting
from convexreg.tolerances import EXACT_KKT

MAX_STEPS = 1000
#: The drift of the thresholds at which a sequence of exact steps has ended.
SETTLED = EXACT_KKT / 100


class Reweighting(Procedure):
    def raw_solution(
        self, problem: Any, levels: Floats, solver: Solver, options: dict[str, Any]
    ) -> Solution:
        """Which stationary point is found depends on the route, so a fit takes that of a path."""
        if not solver.finds_stationary_points:
            return _sequences(problem, levels, solver, options)
        route = _route(problem, levels)
        parts = [solver.path(problem, route, **options)] if len(route) else []
        if np.array_equal(route, levels):
            return parts[0]
        if levels.min() == 0:
            parts.append(
                solve(problem.at("lam").tangent(problem.start), np.zeros(1), FASTEST).solution
            )
        return Solution.join(parts).take(np.searchsorted(-route, -levels))

    def with_evidence(
        self, problem: Problem, levels: Floats, raw: Solution, solver: Solver
    ) -> Solution:
        return raw

    @staticmethod
    def refine(problem: Problem, solution: Solution, tol: float) -> Solution:
        return solution  # each weighted lasso of the sequence was refined already

    @staticmethod
    def assess(problem: Any, levels: Floats, solution: Solution) -> Assessment:
        """Nothing global is proved. The gap is the gain, to first order, of moving βⱼ by |βⱼ|."""
        betas, allowance = solution.beta, allowance_of(problem, solution)
        prices = prices_of(problem, levels, solution)
        lams, used = np.ascontiguousarray(prices[:, 1]), np.flatnonzero(betas.any(axis=0))
        costs = problem.concave.restrict(used).terms(0, betas.take(used, axis=1), lams).sum(axis=1)
        others = [term.penalty.value(betas) for term in problem.terms[1:]]
        values = np.column_stack([ratio(costs, lams), *others])
        if problem.closed_form:
            losses, gain, kkt = _stationarity(problem, solution, lams, used, allowance)
        else:  # those of the last weighted lasso
            losses = problem.risk.value(betas, solution.intercept)
            gain, kkt = 0.0 - solution.bound, solution.residual
        priced = np.array([term.form == "lam" for term in problem.terms])
        primal = losses + np.vecdot(prices[:, 1:] * priced, values)
        violation = (
            constraint_violation(problem, solution, allowance)
            if problem.constraints
            else 0 * levels
        )
        gap = gain / np.maximum(np.abs(primal), problem.null_value or np.inf)
        basis: Any = (
            "closed form"
            if problem.closed_form or problem.convex_surrogate().recognized
            else "conic residuals"
        )
        figures = primal, primal - gain, gap, kkt, violation
        return Assessment(
            basis, losses, values, prices[:, 1:], *figures, "stationary", problem.varied
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class SequenceDeclaration(Declaration):
    """One weighted lasso of the sequence. Solve it, call `reweight()`, and repeat.

    Attributes:
        thresholds: The parameter in Σ thresholdsⱼ·|βⱼ|: the penalty's slopes, λ included.
        reweight: Sets them from the values of `beta` and `level`; returns their relative change.
    """

    thresholds: cp.Parameter
    reweight: Callable[[], float]

    @property
    def nonconvex(self) -> Nonconvex:
        rule = "w = φ′(|β|; λ)", "thresholds, which reweight() takes from the last β"
        return Nonconvex("the penalty Σ φ(|β|; λ) is not convex", ["w'|β|"], [], [rule])


class ConcaveProblem(Problem):
    """A problem whose own penalty is Σ φ(|βⱼ|; λ), to be solved to a stationary point."""

    procedure = Reweighting()

    @property
    def concave(self) -> Concave:
        return self.terms[0].penalty

    @cached_property
    def start(self) -> Floats:
        """Where the sequence starts: at 0, which makes its first step the lasso, if it can."""
        if not self.concave.sticks_at_zero:
            return np.zeros(self.design.p)
        # Collinear columns make the unpenalized fit huge, and every sequence from it ends at 0.
        values = self.design.spectrum.values
        collinear = values.max(initial=0.0) > COLLINEAR * values.min(initial=1.0)
        return pilot(self.design, self.loss, collinear)

    @cached_property
    def lam_max(self) -> float | None:
        if not self.plain or self.constraints:
            return self.convex_surrogate().lam_max
        if not self.concave.sticks_at_zero:
            return self.concave.lam_max(self.null_fit[1])
        # Where the first weighted lasso of the sequence keeps nothing.
        return float(ratio(np.abs(self.null_fit[1]), self.thresholds(self.start, 1.0)).max())

    def thresholds(self, beta: Floats, lam: float) -> Floats:
        return self.concave.thresholds(beta[None], np.array([lam]))[0]

    def tangent(self, beta: Floats) -> Problem:
        """The weighted lasso that touches the objective at β and lies above it elsewhere."""
        lam = self.terms[0].level
        return self._with_lasso(
            self.thresholds(beta, lam) / lam if lam > 0 else self.concave.weights
        )

    def convex_surrogate(self) -> Problem:
        return self._with_lasso(self.concave.weights)

    def declare(self, frame: Frame | None = None) -> SequenceDeclaration:
        plain = self._with_lasso(np.zeros(self.design.p)).declare(frame)
        thresholds = cp.Parameter(self.design.p, nonneg=True, name="thresholds")
        # A threshold that no correlation can reach stands in for an infinite one.
        ceiling = 1e3 * 2 * self.loss_scale / self.coef_scale

        def slopes(beta: Floats) -> Floats:
            found = self.thresholds(beta, float(plain.level.value))
            return found if not self.concave.sticks_at_zero else np.minimum(found, ceiling)

        def reweight() -> float:
            before, thresholds.value = thresholds.value, slopes(np.ravel(plain.beta.value))
            return float(ratio(np.abs(thresholds.value - before), before.max()).max())

        thresholds.value = slopes(self.start)
        objective = plain.problem.objective.expr + thresholds @ cp.abs(flat(plain.beta))
        changes = {
            "problem": cp.Problem(cp.Minimize(objective), plain.problem.constraints),
            "model": self,
        }
        return SequenceDeclaration(
            **plain.parts | changes, thresholds=thresholds, reweight=reweight
        )

    def _with_lasso(self, weights: Floats) -> Problem:
        design, weights = self.design.excluding(weights)
        terms = Term(Elastic.lasso(weights), self.terms[0].level), *self.terms[1:]
        parts = self.design, terms, self.loss, self.constraints, self.names, self.varied
        lasso = Problem(*parts, risk=self.risk)
        return lasso if design is self.design else lasso.on(design)


def _stationarity(
    problem: ConcaveProblem, solution: Solution, lams: Floats, used: Indices, allowance: Allowance
) -> tuple[Floats, Floats, Floats]:
    """For least squares: the loss, the first-order gain and the KKT residual."""
    betas, duals = solution.beta, feasible_duals(problem, solution)
    losses, slack, correlations = lagrangian(problem, betas, duals)
    part, sizes, inside = problem.concave.restrict(used), betas.take(used, 1), correlations[:, used]
    slopes = part.thresholds(sizes, lams)
    misses = np.maximum(np.abs(inside) - slopes, 0.0)
    misses = np.where(sizes != 0, np.abs(inside - np.copysign(slopes, sizes)), misses)
    kkt = allowance.worst(misses, np.abs(inside) + part.shrinkage(lams), used)
    # A column that is used nowhere needs only a comparison with its threshold.
    at_zero = problem.concave.thresholds(np.zeros((1, betas.shape[1])), np.ones(1))[0]
    outside = Elastic.lasso(np.minimum(at_zero, 1e100))
    kkt = np.maximum(kkt, outside.kkt(betas, correlations, lams, allowance.ignoring(used)))
    if duals is not None:
        kkt = np.maximum(kkt, complementarity(problem, betas, duals, allowance))
    return losses, np.vecdot(misses, np.abs(sizes)) + np.abs(slack), kkt


def _route(problem: ConcaveProblem, levels: Floats) -> Floats:
    """The positive levels, falling, and if they are few, those of a path above the last."""
    route = levels[levels > 0]
    if 0 < len(route) < 50 and not problem.penalty.sticks_at_zero:
        grid = lam_grid(problem, 100)
        route = np.append(route, grid[grid > route.min() * (1 + 1e-12)])
    return np.unique(route)[::-1].copy()


def _sequences(
    problem: ConcaveProblem, levels: Floats, solver: Solver, options: dict[str, Any]
) -> Solution:
    """Each level by weighted lassos: from the fit of a walk along the path, where there is one."""
    walked: dict[float, Solution] = {}
    if isinstance(solver, Irls) and not problem.risk.streamed and solver.walks(problem):
        solver.refuse_options(options)
        found = solver.walk(problem, _route(problem, levels))
        walked = {lam: found.take([point]) for point, lam in enumerate(found.lam.tolist())}
    points: dict[float, Solution] = {}
    # A level that the walk has not reached may have no optimum, which is best known first.
    for level in sorted(set(levels.tolist()), key=lambda level: (level in walked, -level)):
        try:
            at = problem.at(problem.form, level)
            points[level] = _reweight(at, solver, options, walked.get(level))
        except NoOptimumError as error:
            error.level = 0.0 if problem.varied else level
            raise
    return Solution.join([points[level] for level in levels.tolist()])


def _head_start(problem: ConcaveProblem, solver: Solver) -> tuple[Floats, int]:
    """A β of the sequence, and the steps that are left.

    Pivoting takes all steps but the last from one basis, and only the last needs a certificate.
    Each level has a basis of its own, so that a fit breaks ties as a path does. A solver that
    follows after it has failed, as it may once the fit interpolates, keeps that head start.
    """
    beta, left, lam = problem.start, MAX_STEPS, problem.terms[0].level
    finite = lam > 0 and not problem.concave.sticks_at_zero
    if isinstance(solver, Pivoting):
        problem.known["pivoting"] = solver
    if (
        not ((pivoting := problem.known.get("pivoting")) and finite)
        or problem.varied
        or problem.budgeted
    ):
        return beta, left
    with suppress(SolverError):  # the steps from there start cold, and report what they meet
        solve_at = pivoting.reweigher(problem._with_lasso(np.ones(len(beta))))
        before = problem.thresholds(beta, lam)
        while left > 1:
            solution = solve_at(before / lam)
            following = solution.beta[0] * (problem.design.to_user > 0)
            after = problem.thresholds(following, lam)
            if _drift(problem, solution, following, before, after) <= SETTLED:
                break
            beta, before, left = following, after, left - 1
    return beta, left


def _reweight(
    problem: ConcaveProblem, solver: Solver, options: dict[str, Any], known: Solution | None
) -> Solution:
    """Solve the tangent's weighted lasso, move the tangent there, and repeat until it stays.

    A `known` stationary point solves its own tangent's lasso, and only has to be certified.
    """
    level, lam = np.array([problem.level]), problem.terms[0].level
    beta, steps = _head_start(problem, solver) if known is None else (known.beta[0], MAX_STEPS)
    for _ in range(steps):
        tangent = problem.tangent(beta)
        tangent.known["near"] = beta
        if known is not None:
            require_no_run_off(tangent, known)
        raw, known = known or CONVEX.raw_solution(tangent, level, solver, options), None
        try:
            step = CONVEX.finish(tangent, level, raw, solver, 1e-6)
        except SolverError:
            CONVEX.require_optimum(tangent)  # a fit that has run off can look stationary
            raise
        solution, before = step.solution, problem.thresholds(beta, lam)
        beta = solution.beta[0] * (tangent.design.to_user > 0)
        drift = _drift(problem, solution, beta, before, problem.thresholds(beta, lam))
        if drift <= (SETTLED if step.assessment.basis == "closed form" else 5 * EXACT_KKT):
            if (dropped := _worth_dropping(problem, beta, lam)) is None:
                break
            beta[dropped] = 0.0
    found = step.assessment
    solution = replace(solution, beta=beta, subgradients=None)
    if problem.closed_form:
        return solution
    return replace(solution, bound=found.dual - found.primal, residual=np.maximum(found.kkt, drift))


def _drift(
    problem: ConcaveProblem, solution: Solution, beta: Floats, before: Floats, after: Floats
) -> float:
    """How far a step has moved the thresholds of the slopes that it uses, as a KKT residual."""
    used, lams = np.flatnonzero(beta), np.array([problem.terms[0].level])
    terms = before[used] + problem.concave.shrinkage(lams)[:, used]
    changes = (after[used] - before[used])[None]
    return float(allowance_of(problem, solution).worst(changes, terms, used)[0])


def _worth_dropping(problem: ConcaveProblem, beta: Floats, lam: float) -> int | None:
    """The coefficient, if any, whose penalty is more than the loss of setting it to 0."""
    if problem.constraints or not problem.plain:
        return None
    losses, correlations = problem.design.evaluate(beta[None])
    rise = beta * (correlations[0] + 0.5 * beta * problem.design.norms**2)
    gains = problem.concave.terms(0, beta[None], np.array([lam]))[0] - rise
    return (
        int(gains.argmax())
        if gains.max() > 1e-10 * losses[0] + 1e-20 * problem.loss_scale
        else None
    )

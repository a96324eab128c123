"""The ends of a path, where the optimum or its multiplier is not unique.

Without a penalty, the answer is the optimum of least penalty. At t = 0, the multiplier is the
least valid one. These are side questions, so they do not go to the solver that was named.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats
from convexreg.atoms import Kinks
from convexreg.certificate.assessment import assess, is_slack, objective_at
from convexreg.errors import InfeasibleError, ReportedInfeasible, ReportedUnbounded, SolverError
from convexreg.losses import SQUARED
from convexreg.losses.residual import Piecewise
from convexreg.model import Problem, Solution
from convexreg.solvers.conic import AUXILIARY_SOLVER
from convexreg.solvers.interior import Interior
from convexreg.solvers.newton import Newton
from convexreg.tolerances import ROUNDING, SAME_BUDGET

NEWTON, INTERIOR = Newton(), Interior()
#: Solves a problem at some levels of its form.
PathSolver = Callable[[Problem, Floats], Solution]


def with_ends(problem: Problem, levels: Floats, path: PathSolver, easiest: PathSolver) -> Solution:
    """The path of a solver that `leaves_ties`. `easiest` may use any solver."""
    relaxed = problem.relaxed()
    some_optimum = cache(lambda: path(relaxed, np.array([relaxed.level])))
    unpenalized = cache(lambda: _least_penalty(problem, some_optimum, easiest))
    if problem.form == "lam":
        inner = (levels > 0) | problem.budgeted
    else:  # a huge budget would upset a solver, and one that is only just spent would slow it
        suspect = min(1e3 * problem.penalty_scale, problem.known.get("t0", np.inf))
        inner = np.array([t < suspect or not is_slack(problem, unpenalized(), t) for t in levels])
    null = problem.form == "t" and levels[0] == 0 and inner[0]
    inner[0] &= not (null and NEWTON.unsuited(problem) is None)
    solved = path(problem, levels[inner]) if inner.any() else None
    if solved is not None and problem.form == "lam" and inner.all():
        return solved

    # On wide data it is far quicker to show that more budget helps than to fit without any.
    looser = np.array([levels[-1] + max(abs(levels[-1]), 1e-3 * problem.penalty_scale)])
    wide = problem.design.p > problem.design.n and inner[-1]
    rivals = [*[cache(lambda: path(problem, looser))] * bool(wide), some_optimum]
    points = []
    for index, level in enumerate(levels):
        if solved is not None and inner[index]:
            point = solved.take([np.count_nonzero(inner[:index])])
        else:
            point = _exact_path(problem, levels[:1]) if null and not level else unpenalized()
        if null and not level:
            point = _with_least_multiplier(problem, point, path)
        elif (
            problem.form == "t"
            and inner[index]
            and _may_be_slack(problem.at("t", level), point, rivals)
        ):
            point = unpenalized() if is_slack(problem, unpenalized(), level) else point
        points.append(point)
    counts = solved or points[0]
    return replace(
        Solution.join(points), iterations=counts.iterations, compile_seconds=counts.compile_seconds
    )


def least_budget(problem: Problem) -> float:
    """t_min: the least penalty that the constraints and the other budgets allow."""
    atoms = problem.penalty.atoms
    others = problem.constraints or len(problem.terms) > 1 or problem.redeclared
    homogeneous = atoms and atoms.zero_set and not any(a.offset.any() for a in atoms.atoms)
    if problem.lam_max is not None or (problem.penalty.closed_form and not others):
        return 0.0
    if homogeneous and not others:
        return atoms.constant
    if problem.risk.streamed:  # the loss plays no part
        problem = replace(problem, loss=SQUARED)
    try:
        found = AUXILIARY_SOLVER.program(problem.relaxed(), {}).least(1 + problem.varied)
    except ReportedInfeasible:
        zero = np.zeros((1, problem.design.p))
        met = all(t.t is None or t.penalty.value(zero)[0] <= t.t for t in problem.relaxed().terms)
        if met and not (problem.constraints or problem.redeclared):
            raise  # the solver is wrong
        raise InfeasibleError(
            "The constraints are infeasible: no coefficients satisfy them all"
            + " within the terms' budgets" * any(term.t is not None for term in problem.terms[1:])
            + ". Relax them."
        ) from None
    except ReportedUnbounded:
        return -np.inf
    least = float(problem.penalty.value(found.beta)[0])
    return 0.0 if abs(least) < 1e-9 * problem.penalty_scale else least


def _may_be_slack(
    problem: Problem, point: Solution, rivals: Sequence[Callable[[], Solution]]
) -> bool:
    """The `rivals` are fits with more budget. The last has no limit."""
    if point.subgradients is None:  # only an exact solver's multiplier is 0 there
        small = point.lam[0] * problem.level < 1e-4 * problem.objective_scale
    else:
        small = point.lam[0] * problem.penalty_scale < 1e-7 * problem.objective_scale
    if small or not problem.risk.flat:
        return small
    value = objective_at(problem, point)
    if problem.unpenalized().risk is not problem.risk:  # its least value is 0
        return value < 1e-6 * problem.loss_scale
    # Where the loss has corners, t₀ has a whole range of multipliers.
    others = (objective_at(problem, rival()) for rival in rivals)
    return all(value - v <= 1e-8 * problem.objective_scale + ROUNDING * abs(v) for v in others)


def _exact_path(problem: Problem, levels: Floats) -> Solution:
    """By the solver on atoms that suits the problem better."""
    large = problem.risk.is_sparse and INTERIOR.unsuited(problem) is None
    return (INTERIOR if large else NEWTON).path(problem, levels)


def _optima_agree(problem: Problem) -> bool:
    """Whether it is plain that the penalty is the same at every optimum of the relaxed problem."""
    design, atoms = problem.design, problem.penalty.atoms
    if atoms is not None and not atoms.atoms:
        return True
    if not design.is_identity:
        return not problem.risk.flat and design.max_rank == design.p and design.full_rank
    # A signal's optima differ only in the level that an intercept takes over.
    alone = isinstance(problem.loss, Piecewise) and not (problem.names or problem.constraints)
    if problem.risk.flat and not alone:
        return False
    return not design.fit_intercept or (
        atoms is not None and all(atom.ignores(1 / design.multiplier) for atom in atoms.atoms)
    )


def _least_penalty(
    problem: Problem, some_optimum: Callable[[], Solution], easiest: PathSolver
) -> Solution:
    relaxed = problem.relaxed()
    if (guide := problem.known.get("guide")) and not guide.lams.all():  # it has the answer
        return Solution(guide.betas[guide.lams.argmin()], 0.0, prices=[1.0, 0.0])
    if (easier := problem.unpenalized()).risk is not problem.risk:
        # Another loss has the same minimizers, and this one is 0 there, which bounds it.
        return Solution(
            easiest(easier, np.zeros(1)).beta, 0.0, bound=0.0, residual=0.0, prices=[1.0, 0.0]
        )
    found = some_optimum()
    if _optima_agree(problem):
        return found
    if NEWTON.unsuited(problem) is None:
        with suppress(SolverError):
            least = NEWTON.least_penalty(problem, found)
            return replace(
                least, iterations=found.iterations, compile_seconds=found.compile_seconds
            )
    return _least_penalty_by_cones(relaxed, found)


def _least_penalty_by_cones(problem: Problem, found: Solution) -> Solution:
    design, risk, vectors = problem.design, problem.risk, problem.design.spectrum.vectors
    program, ties = AUXILIARY_SOLVER.program(problem, {}), []
    if risk.flat or len(problem.terms) > 1:
        ties.append(program.program.objective.expr <= program.value_at(found) + 1e-10)
    if not risk.flat:
        ties += [vectors @ (program.z - found.beta[0] / program.units) == 0] * bool(len(vectors))
        if risk.has_intercept:
            ties.append((program.intercept - found.intercept[0]) / program.units.min() == 0)
    least = program.least(1 + problem.varied, *ties)
    before, after = problem.penalty.value(np.vstack([found.beta, least.beta]))
    if before - after <= 1e-5 * abs(before):  # no more than the room that the ties were given
        return found
    versions = [replace(found, beta=least.beta, intercept=least.intercept, subgradients=None)]
    # If the fitted values have moved by that room alone, it is better to move them back.
    moved = (least.beta - found.beta) * design.lengths @ vectors.T @ vectors * design.inverse_norms
    if np.abs(moved / problem.coef_scale).max() < 1e-5:
        versions.append(replace(versions[0], beta=least.beta - moved, intercept=found.intercept))
    return min(versions, key=lambda each: assess(problem, np.array([problem.level]), each).error[0])


def _with_least_multiplier(problem: Problem, point: Solution, path: PathSolver) -> Solution:
    lam = _least_multiplier(problem, point, path)
    if problem.closed_form and point.subgradients is not None and lam[0] < np.inf:
        # That certificate needs the constraints' multipliers that go with this λ.
        return _exact_path(problem.at("lam"), lam * (1 + SAME_BUDGET))
    return replace(point, lam=lam)


def _least_multiplier(problem: Problem, point: Solution, path: PathSolver) -> Floats:
    """Every large multiplier is valid at t = 0. The least is the limit from larger budgets."""
    exact = point.subgradients is not None and NEWTON.unsuited(problem) is None
    if exact and (only := _only_multiplier(problem, point)) is not None:
        return only
    path, share = (_exact_path, 1e-7) if exact else (path, 1e-5)
    budget = share * problem.penalty_scale
    for _ in range(2):
        near, far = path(problem, np.array([budget, 2 * budget])).lam
        if not exact or near * budget <= 10 * share * problem.objective_scale:
            break
        budget = share * problem.objective_scale / near
    if near <= 1.05 * far:
        return np.array([2 * near - far])
    return np.array([np.inf]) if exact or problem.penalty.atoms is not None else point.lam


def _only_multiplier(problem: Problem, point: Solution) -> Floats | None:
    """The dual is unique if the loss is differentiable and the penalty's rows are independent."""
    if problem.constraints or len(problem.terms) > 1 or len(problem.penalty.atoms.atoms) != 1:
        return None
    rows = problem.penalty.atoms.atoms[0]
    losses = problem.parts()[0].function.atoms if problem.risk.has_dual else ()
    if not isinstance(rows, Kinks) or rows.softness.any() or rows.zero_set() is None:
        return None
    if (
        any(atom.kinked(0 * atom.offset, 0 * atom.offset).any() for atom in losses)
        or problem.at("lam").budgeted
    ):
        return None
    matrix = sparse.csr_array(rows.matrix).sorted_indices()
    if not np.diff(matrix.indptr).all() or (np.diff(matrix.indices[matrix.indptr[:-1]]) <= 0).any():
        return None  # not in echelon form, which is the quick proof of independence
    return np.array([rows.gauge(point.subgradients[0, -len(rows) :])])

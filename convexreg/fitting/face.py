"""Newton's method on a face: the zeros and the tight constraints are held as equalities."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from convexreg.arrays import Floats, Mask, ratio
from convexreg.model import Problem, Solution
from convexreg.penalties import Penalty

SaddleSolver = Callable[[Floats, Floats], tuple[Floats, Floats]]

MAX_DIMENSION = 8000
MAX_FACES = 30
MAX_NEWTON_STEPS = 30


def solve_on_face(problem: Problem, solution: Solution, threshold: float) -> Solution | None:
    """The optimum on the face where everything within `threshold` of its kink or bound is at it.

    A step that would cross another kink or constraint stops there, and holds that one too.
    """
    if problem.design.p > MAX_DIMENSION and not problem.penalty.separable:
        return None  # its faces involve every column
    beta, penalty = solution.beta[0], problem.penalty.near(solution.beta[0])
    kinks = penalty.kinks
    held = np.abs(kinks(beta, problem.coef_scale)) <= threshold
    if not len(held):  # a smooth P may still bend so sharply at 0 that Newton must start there
        beta = beta * (np.abs(beta) > threshold * problem.coef_scale)
    tight = _slacks(problem, beta) <= threshold
    lam = float(solution.lam[0])
    budget = problem.form == "t" and lam > 0
    for _ in range(MAX_FACES):
        found = _newton(problem, penalty, solution, beta, held, tight, budget)
        if found is None:
            return None
        if budget and found.lam[0] < 0:
            budget = False
            continue
        new = found.beta[0]
        before = np.concatenate([kinks(beta, problem.coef_scale), _slacks(problem, beta)])
        after = np.concatenate([kinks(new, problem.coef_scale), _slacks(problem, new)])
        crossed = (after * np.sign(before) < 1e-14) & ~np.concatenate([held, tight])
        if found.lam[0] == 0:  # the penalty plays no part, so its kinks may be crossed
            crossed[: len(held)] &= np.abs(after[: len(held)]) < 1e-14
        if not crossed.any():
            return _tidy(problem, found)
        steps = np.where(crossed, ratio(np.abs(before), np.abs(before - after)), np.inf)
        blocking = steps <= steps.min() * (1 + 1e-9)
        beta = beta + min(steps.min(), 1.0) * (new - beta)
        held, tight = held | blocking[: len(held)], tight | blocking[len(held) :]
    return None


def _slacks(problem: Problem, beta: Floats) -> Floats:
    """Each linear constraint's slack, relative to its terms; 0 for an equality."""
    if (rows := problem.rows) is None:
        return np.zeros(0)
    slacks = ratio(-rows.excess(beta[None])[0], abs(rows.matrix) @ problem.coef_scale, 1.0)
    return np.where(rows.equality, 0.0, slacks)


def _newton(
    problem: Problem,
    penalty: Penalty,
    start: Solution,
    beta: Floats,
    held: Mask,
    tight: Mask,
    budget: bool,
) -> Solution | None:
    """Solve the optimality conditions on one face, for β and the multipliers.

    Residuals come from the data each time, so further steps also undo the Gram matrix's rounding.
    """
    design, rows = problem.design, problem.rows
    face = penalty.face(held, design.p)
    if face.dimension > MAX_DIMENSION:
        return None
    beta = face.expand(face.project(beta))
    sides = penalty.kinks(beta, problem.coef_scale)
    lam = float(start.lam[0]) if budget or problem.form == "lam" else 0.0
    duals = np.zeros(0) if rows is None else start.duals[0] * tight
    active_rows = np.zeros((0, design.p)) if rows is None else rows.matrix[tight].toarray()
    gram = face.compress(design.gram(face.columns))
    # Where P is linear on the face, its gradient must stay that of the signs that we started with.
    slope, solver, previous = penalty.gradient(beta[None])[0], None, np.inf

    for _ in range(MAX_NEWTON_STEPS if face.dimension else 0):
        hessian = penalty.hessian(beta, face.columns) if lam > 0 else None
        if hessian is not None:
            slope = penalty.gradient(beta[None])[0]
        negative_gradient = (
            design.evaluate(beta[None])[1][0] - lam * slope - duals[tight] @ active_rows
        )
        normals, shortfalls = (
            active_rows,
            np.zeros(0) if rows is None else -rows.excess(beta[None])[0][tight],
        )
        if budget:
            spent = slope @ beta if hessian is None else penalty.value(beta[None])[0]
            normals, shortfalls = (
                np.vstack([active_rows, slope]),
                np.append(shortfalls, problem.level - spent),
            )
        if solver is None or hessian is not None:
            curvature = gram if hessian is None else gram + lam * face.compress(hessian)
            if not np.isfinite(curvature).all():
                return None
            solver = _saddle_solver(curvature, face.project(normals))
        step, changes = solver(face.project(negative_gradient), shortfalls)
        step = face.expand(step)
        size = np.abs(step / problem.coef_scale).max()
        if not size < np.inf:
            return None
        beta = beta + step
        duals[tight] += changes[: len(active_rows)]
        lam += changes[-1] if budget else 0.0
        if size < 1e-13 or lam < 0 or (size > previous / 2 and (hessian is None or size < 1e-9)):
            break
        if (
            hessian is not None
            and (penalty.kinks(beta, problem.coef_scale) * sides < 0)[~held].any()
        ):
            break  # off the face, where the caller takes over
        previous = size
    if (
        budget
        and 0 < lam * np.abs(slope * design.inverse_norms).max() < 1e-13 * problem.response_norm
    ):
        lam = 0.0  # the budget is met, but only just
    return replace(
        start, subgradients=None, beta=beta, lam=lam, duals=None if rows is None else duals
    )


def _saddle_solver(curvature: Floats, normals: Floats) -> SaddleSolver:
    """Solves with [H N'; N 0] for a step and the multipliers' changes; the least if singular."""
    scales = np.sqrt(ratio(1.0, curvature.diagonal()))
    scales[scales == 0] = scales.max(initial=0.0) or 1.0
    curvature, normals = curvature * scales * scales[:, None], normals * scales
    row_scales = ratio(1.0, np.linalg.norm(normals, axis=1))
    normals = normals * row_scales[:, None]
    inner = _by_cholesky(curvature, normals) or _by_pseudoinverse(curvature, normals)

    def solve(negative_gradient: Floats, shortfalls: Floats) -> tuple[Floats, Floats]:
        step, changes = inner(negative_gradient * scales, shortfalls * row_scales)
        return step * scales, changes * row_scales

    return solve


def _by_cholesky(curvature: Floats, normals: Floats) -> SaddleSolver | None:
    try:
        factor = cho_factor(curvature, check_finite=False)
    except LinAlgError:
        return None
    if factor[0].diagonal().min() < 1e-5:
        return None
    if not len(normals):
        return lambda negative_gradient, shortfalls: (
            cho_solve(factor, negative_gradient, check_finite=False),
            shortfalls,
        )
    along = cho_solve(factor, normals.T, check_finite=False)
    inverse = np.linalg.pinv(normals @ along, 1e-13, hermitian=True)

    def solve(negative_gradient: Floats, shortfalls: Floats) -> tuple[Floats, Floats]:
        step = cho_solve(factor, negative_gradient, check_finite=False)
        changes = inverse @ (normals @ step - shortfalls)
        return step - along @ changes, changes

    return solve


def _by_pseudoinverse(curvature: Floats, normals: Floats) -> SaddleSolver:
    system = np.block([[curvature, normals.T], [normals, np.zeros((len(normals),) * 2)]])
    inverse = np.linalg.pinv(system, 1e-14, hermitian=True)

    def solve(negative_gradient: Floats, shortfalls: Floats) -> tuple[Floats, Floats]:
        both = inverse @ np.concatenate([negative_gradient, shortfalls])
        return both[: len(negative_gradient)], both[len(negative_gradient) :]

    return solve


def _tidy(problem: Problem, solution: Solution) -> Solution:
    """Make rounding noise exactly 0, and give sign constraints their least multipliers."""
    beta = solution.beta[0]
    beta[np.abs(beta) < 1e-20 * problem.coef_scale] = 0.0
    if (rows := problem.rows) is None:
        return solution
    beta[np.abs(beta) < 1e-14 * np.abs(beta / problem.coef_scale).max() * problem.coef_scale] = 0.0
    if problem.penalty.elastic is not None:
        solution.duals[0, rows.sign_rows[0]] = 0.0
        correlations = problem.design.evaluate(solution.beta)[1] - solution.duals @ rows.matrix
        solution.duals += problem.sign_multipliers(solution.beta, correlations, solution.lam)
    return solution

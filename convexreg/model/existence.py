"""Whether a loss with an asymptote has an optimum at all (Albert and Anderson 1984)."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, stack
from convexreg.errors import NoOptimumError
from convexreg.model.problem import Problem
from convexreg.model.risk import RowRisk

# A predictor this many times its scale shows where each row's loss is heading.
DISTANT = 1e6


def require_optimum(problem: Problem) -> None:
    """Look for a direction along which some rows' losses fall for ever and nothing rises."""
    from scipy.optimize import linprog

    risk, design = problem.risk, problem.design
    if not isinstance(risk, RowRisk) or not problem.loss.has_asymptote(risk.y):
        return
    step = DISTANT * problem.response_norm / design.centred.total_weight**0.5
    # The best constant may itself have run off, so it serves only where 0 is outside the domain.
    inside = np.isfinite(problem.loss.value(risk.y, np.zeros(design.n))).all()
    middle = np.full(design.n, 0.0 if inside else risk.null_intercept)
    down, at, up = (problem.loss.value(risk.y, middle + side * step) for side in (-1, 0, 1))
    sides = 1.0 * (up < at) - (down < at)
    if not sides.any():
        return
    # A row that would rise either way must stay as it is.
    matrix = risk.matrix / np.maximum(np.abs(risk.matrix).max(axis=0), 1e-300)
    units = 1 / np.maximum(np.abs(risk.matrix).max(axis=0), 1e-300)
    moving, still = -sides[sides != 0, None] * matrix[sides != 0], matrix[(up > at) & (down > at)]
    limits = _recession_rows(problem, units)
    rows = stack([sparse.csr_array(each) for each in (moving, still, -still, *limits)])
    found = linprog(moving.sum(axis=0), rows, np.zeros(rows.shape[0]), bounds=(-1, 1))
    if not found.success or found.fun > -1e-6:
        return
    direction = (found.x * units)[: design.p] * (design.norms > 0)
    if problem.recognized or _is_free(problem, step * direction):
        names = [
            design.columns.names[j]
            for j in np.flatnonzero(np.abs(found.x[: design.p]) * design.norms > 1e-9)
        ]
        raise NoOptimumError(
            "There is no finite optimum: the loss falls for ever as "
            + (f"the coefficients of {names[:10]} grow" if names else "the intercept grows")
            + ", as it does where classes are separated or counts are 0. Penalize or bound them."
        )


def _recession_rows(problem: Problem, units: Floats) -> list[sparse.csr_array]:
    """Rows that a direction must not increase, if no recognized term or constraint is to rise."""
    functions = [term.penalty.atoms for term in problem.terms if term.t is not None or term.lam]
    functions += [getattr(reading, "function", None) for reading in _readings(problem)]
    rows = []
    for atom in (atom for function in functions if function for atom in function.atoms):
        cone, matrix = atom.zero_set(), sparse.csr_array(atom.matrix)
        matrix.resize((len(atom), len(units)))
        matrix = sparse.csr_array(matrix * units)
        matrix = sparse.csr_array(matrix / np.maximum(abs(matrix).sum(axis=1), 1e-300)[:, None])
        rising, falling = (cone.upper > 0, cone.lower < 0) if cone else (slice(None),) * 2
        rows += [matrix[rising], -matrix[falling]]
    return rows


def _readings(problem: Problem) -> list[object]:
    return list(problem.constraints.readings) if problem.constraints else []


def _is_free(problem: Problem, distant: Floats) -> bool:
    """Whether the terms and constraints that are only known by value let β go this far."""
    ends = np.array([0 * distant, distant])
    for term in problem.terms:
        if (term.t is not None or term.lam) and np.diff(term.penalty.value(ends))[0] > 0:
            return False
    constraints = problem.constraints
    return (
        not constraints
        or constraints.violation(ends[1:], np.array([problem.response_norm]))[0] <= 1e-6
    )

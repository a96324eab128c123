"""Whether a loss with an asymptote has an optimum at all (Albert and Anderson 1984)."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, Matrix, ratio, stack
from convexreg.errors import NoOptimumError
from convexreg.model.problem import Problem
from convexreg.model.row_risk import DISTANT, RowRisk
from convexreg.model.smooth import SmoothRisk, square_root
from convexreg.model.solution import Solution
from convexreg.model.terms import NO_BUDGET, Term

#: A fit may have run off where the loss keeps only this share of its curvature in some direction.
FADED = 1e-6

#: A linear programme with more entries is tried in parts first.
LARGE = 50_000
#: A fall of the unit rows' sum that the programme's tolerance explains.
NO_GAIN = 1e-6


def require_optimum(problem: Problem) -> None:
    """Look for a direction along which some rows' losses fall for ever and nothing rises."""
    risk, design = problem.risk, problem.design
    if not isinstance(risk, RowRisk) or (risk.smooth and any(map(is_coercive, problem.terms))):
        return
    if (recession := risk.recession()) is None:
        return
    matrix, units = _balanced(risk.rows, design.p, design.fit_intercept)
    box = np.ones(len(units))
    if free := recession[0].shape[1] - matrix.shape[0]:
        matrix = sparse.block_diag([matrix, sparse.eye_array(free)], format="csr")
        # A constant column only shifts η, and must not pass for a direction below.
        moves = np.pad(design.norms > 0, (0, len(units) - design.p))
        units, box = np.append(units, np.ones(free)), np.append(moves, np.full(free, np.inf))
    moving, still = (_unit_rows(rows @ matrix) for rows in (-recession[0], recession[1]))
    rows = stack([moving, still, -still, *_recession_rows(problem, units)])
    if (found := _direction(moving.sum(axis=0), sparse.csr_array(rows), box)) is None:
        return
    direction = (found * units)[: design.p] * (design.norms > 0)
    step = DISTANT * problem.response_norm / design.centred.total_weight**0.5
    if problem.recognized or _is_free(problem, step * direction):
        moving = np.flatnonzero(np.abs(found[: design.p]) * design.norms > 1e-9)
        names = [design.columns.names[j] for j in moving[:10]]
        raise NoOptimumError(
            "There is no finite optimum: the loss falls for ever as "
            + (f"the coefficients of {names} grow" if names else "the intercept grows")
            + f", as it does {risk.loss.asymptote}. Penalize or bound them."
        )


def _direction(cost: Floats, rows: Matrix, box: Floats) -> Floats | None:
    """A d with cost'd < 0 and rows·d ≤ 0. One on some of the columns is one on all."""
    if rows.nnz > LARGE:
        rises, falls = (rows > 0).sum(axis=0) > 0, (rows < 0).sum(axis=0) > 0
        alone = (box == 1) * (1.0 * (falls & ~rises) - (rises & ~falls))
        if (alone := alone * (cost * alone < -NO_GAIN)).any():
            return alone
        filled = np.count_nonzero(np.diff(rows.indptr) > 1)
        if 4 * filled < len(cost):
            some, found = np.flatnonzero(box != 1), np.zeros(len(cost))
            some = np.union1d(some, np.argsort(-np.abs(cost))[: 2 * filled])
            if (part := _by_programme(cost[some], rows[:, some], box[some])) is not None:
                found[some] = part
                return found
    return _by_programme(cost, rows, box)


def _by_programme(cost: Floats, rows: Matrix, box: Floats) -> Floats | None:
    """Of many rows, it takes a sample and then those that its answer violates."""
    from scipy.optimize import linprog

    batch, used = 5 * len(cost), np.ones(rows.shape[0], dtype=bool)
    if rows.nnz > LARGE and 4 * batch < len(used) and np.isfinite(box).all():
        used = np.arange(len(used)) % (len(used) // batch) == 0
    while True:
        found = linprog(cost, rows[used], np.zeros(used.sum()), bounds=np.c_[-box, box])
        if not found.success or found.fun > -NO_GAIN:
            return None
        excess = np.where(used, 0.0, rows @ found.x)
        if not (worst := np.argsort(-excess)[: min(batch, np.count_nonzero(excess > 0))]).size:
            # A true direction reaches the box. A short one has an outlier magnify the tolerance.
            return found.x if (np.abs(found.x[box == 1]) >= 0.5).any() else None
        used[worst] = True


def require_no_run_off(problem: Problem, fits: Solution) -> None:
    """`require_optimum`, if the loss at the first fit has gone flat along what no penalty holds.

    The slope there is only rounding, so the fit would pass its certificate.
    """
    risk, free = problem.risk, problem.penalty.null_space
    assert isinstance(risk, SmoothRisk)
    if free is None:
        return
    first = fits.take([0])
    etas = risk.null_eta, risk.predictor(first.beta, first.intercept)[0]
    if np.exp(-2 * np.abs(etas[1] - etas[0]).max()) > FADED:  # by self-concordance
        return
    spectrum, scales = problem.free_spectrum
    moves = np.vstack([risk.moves(free.expand(spectrum.vectors * scales)), risk.constant_moves])
    if len(moves):
        before, after = (risk.likelihood.hessian_product(eta, moves) @ moves.T for eta in etas)
        whiten = np.linalg.pinv(square_root(before, np.zeros(len(moves)))[0])
        if np.linalg.eigvalsh(whiten.T @ after @ whiten)[0] < FADED:
            require_optimum(problem)


def hides_run_off(problem: Problem) -> bool:
    """Whether the offset alone can take a row's curvature so low that no step would show one."""
    offset = problem.risk.offset if isinstance(problem.risk, RowRisk) else None
    return offset is not None and bool(np.exp(-np.ptp(offset)) < FADED)


def is_coercive(term: Term) -> bool:
    """Whether it keeps every slope finite."""
    return _counts(term) and term.penalty.closed_form and term.penalty.null_space is None


def _counts(term: Term) -> bool:
    return bool(term.lam) if term.t is None else term.t != NO_BUDGET


def _balanced(rows: Matrix, p: int, has_intercept: bool) -> tuple[Matrix, Floats]:
    """The rows with each column over its usual size, which no outlier sets; and those factors."""
    if sparse.issparse(rows):
        units = ratio(1.0, abs(rows).max(axis=0).toarray().ravel(), 1.0)
        return sparse.csr_array(rows * units), units
    rows = rows.copy()
    rows[:, :p] -= has_intercept * np.median(rows[:, :p], axis=0)
    sizes = np.ma.masked_less_equal(abs(rows), 1e-14 * abs(rows).max(axis=0))
    units = 1 / np.ma.median(sizes, axis=0).filled(1.0)
    return rows * units, units


def _unit_rows(rows: Matrix) -> sparse.csr_array:
    rows = sparse.csr_array(rows)
    return sparse.csr_array(rows * ratio(1.0, abs(rows).sum(axis=1))[:, None])


def _recession_rows(problem: Problem, units: Floats) -> list[sparse.csr_array]:
    """Rows that a direction must not increase, if no recognized term or constraint is to rise."""
    functions = [term.penalty.atoms for term in problem.terms if _counts(term)]
    functions += [getattr(reading, "function", None) for reading in _readings(problem)]
    rows = []
    for atom in (atom for function in functions if function for atom in function.atoms):
        cone, matrix = atom.zero_set(), sparse.csr_array(atom.matrix)
        matrix.resize((len(atom), len(units)))
        matrix = _unit_rows(matrix * units)
        rising, falling = (cone.upper > 0, cone.lower < 0) if cone else (slice(None),) * 2
        rows += [matrix[rising], -matrix[falling]]
    return rows


def _readings(problem: Problem) -> list[object]:
    return list(problem.constraints.readings) if problem.constraints else []


def _is_free(problem: Problem, distant: Floats) -> bool:
    """Whether the terms and constraints that are only known by value let β go this far."""
    ends = np.array([0 * distant, distant])
    for term in problem.terms:
        if _counts(term) and np.diff(term.penalty.value(ends))[0] > 0:
            return False
    constraints = problem.constraints
    return (
        not constraints
        or constraints.violation(ends[1:], np.array([problem.response_norm]))[0] <= 1e-6
    )

"""Ridge from products with X alone, by the Lanczos process.

With β = scales·z and the free columns projected out, the problem is (A'A + λI)z = A'y. Its Krylov
space does not depend on λ, so one tridiagonal matrix serves every λ and every budget (Gould,
Lucidi, Roma and Toint 1999). As in conjugate gradients, nothing is reorthogonalized.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import eigh_tridiagonal
from scipy.linalg.lapack import dgtsv

from convexreg.arrays import Floats, Indices, ratio
from convexreg.certificate import assess
from convexreg.design import Design, iterative
from convexreg.design.allowance import Allowance
from convexreg.errors import OutOfDigits, SolverError
from convexreg.jit import njit
from convexreg.losses import SQUARED, Loss
from convexreg.model import Problem, Solution, Term
from convexreg.penalties import Elastic
from convexreg.solvers.base import Solver
from convexreg.solvers.factorization import (
    Factorization,
    budget_multipliers,
    spectrum_is_cheap,
    takes_cholesky,
)
from convexreg.tolerances import EXACT_GAP, EXACT_KKT

#: The most entries of the basis that are kept. Later vectors are computed a second time.
MAX_BASIS_ENTRIES = 50_000_000
#: "auto" tries it where a factorization would cost this many steps: for one fit, and for a path.
WORTH_A_FIT, WORTH_A_PATH = 50, 2000
#: The steps that estimate the ends of the spectrum.
SURVEY = 100
#: Convergence in so few steps shows a condition number at which rounding does no harm.
FEW_STEPS = 50


class Krylov(Solver):
    name = "krylov"
    exact = True

    def __init__(self, on_trial: bool = False) -> None:
        """On trial, it gives up once a factorization looks quicker."""
        self.on_trial = on_trial

    def for_auto(self) -> Solver:
        return Krylov(on_trial=True)

    def unsuited(self, problem: Problem) -> str | None:
        if problem.design.n_responses > 1:
            return "it takes one response at a time"
        if (reason := Factorization().unsuited(problem)) is not None:
            return reason
        assert problem.penalty.elastic is not None
        if problem.penalty.elastic[1] is None:
            return "it needs a ridge penalty"
        return "a factorization is quicker" if self.on_trial and self.slow(problem, 1) else None

    def slow(self, problem: Problem, points: int) -> bool:
        worth = WORTH_A_FIT if points == 1 else WORTH_A_PATH
        return _factorization_steps(problem, points) < worth

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        self.refuse_options(options)
        design = problem.design
        patience = _factorization_steps(problem, len(levels)) if self.on_trial else np.inf
        unpenalized = problem.form == "lam" and levels[-1] == 0
        if unpenalized and patience < np.inf and not (patience := iterative.patience(design)):
            raise SolverError("the proof of least squares would need a factorization anyway")
        uneven = unpenalized and len(levels) == 1 and not design.standardize
        if uneven and iterative.patience(design) and design.full_rank:
            # The penalty has no choice to make, and columns of one length take far fewer steps.
            problem = evenly_ridged(design)
        found = _solve(problem, levels, patience)
        # The normal equations can hold to rounding while a weak direction is still unfitted.
        if found.lam[-1] == 0 and assess(problem, levels[-1:], found.take([-1])).gap[0] > EXACT_GAP:
            raise _failure(problem, "it could not prove the least loss")
        return found

    def extreme_squares(self, problem: Problem) -> tuple[Floats, bool]:
        """Estimates of A's squared singular values, largest first; and whether the last is sure."""
        if (lanczos := _lanczos(problem)).is_empty:
            return np.zeros(0), True
        settled = lanczos.converge("lam", 0.0, SURVEY)
        return eigh_tridiagonal(*lanczos.tridiagonal(), eigvals_only=True)[::-1], settled


def least_squares(design: Design) -> Floats:
    """The shortest solution for columns of length 1: by products, where those are quicker."""
    if iterative.patience(design):
        try:
            return Krylov(on_trial=True).path(evenly_ridged(design), np.zeros(1)).beta[0]
        except SolverError:
            if not design.factor_fits:
                raise
    return design.spectrum.solution * design.inverse_norms


def evenly_ridged(design: Design, loss: Loss = SQUARED) -> Problem:
    """With the ridge penalty that plain ridge has on columns of length 1."""
    return Problem(design, (Term(Elastic.ridge(design.lengths**2)),), loss)


def _solve(problem: Problem, levels: Floats, patience: float) -> Solution:
    if (lanczos := _lanczos(problem)).is_empty:
        return Solution(np.tile(problem.null_fit[0], (len(levels), 1)), 0 * levels)
    converged = lanczos.converge(problem.form, levels[-1], iterative.MAX_STEPS, patience)
    if converged:
        lams = levels if problem.form == "lam" else lanczos.multipliers(levels)
        betas = lanczos.coefficients(lams)
        if problem.penalty.null_space is not None:
            betas += problem.free_step(problem.design.evaluate(betas)[1])
        found = Solution(betas, lams, iterations=lanczos.steps)
        if not lanczos.wide or lanczos.steps <= FEW_STEPS:
            return found
        if assess(problem, levels[-1:], found.take([-1])).kkt[0] <= EXACT_KKT:
            return found
    if lanczos.wide and patience == np.inf:
        # The part of y that nothing fits grows in u, and its rounding has spoilt A'u.
        problem.known["lanczos"] = _Lanczos(problem, wide=False)
        return _solve(problem, levels, patience)
    raise _failure(problem, f"it had not converged in {lanczos.steps:,} steps")


def _failure(problem: Problem, what: str) -> SolverError:
    """It ends the fit where no factorization could take over."""
    if problem.design.factor_fits:
        return SolverError(f"{what}. Shrink more")
    return OutOfDigits(
        f"The solver 'krylov' failed: {what}, and X is too large to factor. The columns are nearly "
        "collinear: drop some, or shrink more."
    )


def _factorization_steps(problem: Problem, points: int) -> float:
    """How many steps take as long as a factorization does; infinite if that is refused."""
    if spectrum_is_cheap(design := problem.design):
        return 0.0
    if not design.factor_fits:
        return np.inf
    if design.has_gram:
        return 0.0
    short, long = sorted((len(design.response), design.p))
    # A product of sparse matrices takes as long as 500 dense operations for each term or entry.
    terms = design.centred.rows.size**2 / long + short**2
    gram = 500 * terms if iterative.is_thin(design) else short**2 * long
    factor = short**3 * (0.5 if points == 1 and takes_cholesky(problem) else 12)
    return iterative.steps_in(design, gram + factor)


def _lanczos(problem: Problem) -> _Lanczos:
    """The grid, t₀ and the fits of one problem all extend the same basis."""
    if "lanczos" not in problem.known:
        problem.known["lanczos"] = _Lanczos(
            problem, problem.design.p > len(problem.design.response)
        )
    return problem.known["lanczos"]


class _State(NamedTuple):
    """A vector of the basis with its image, and the one before."""

    vector: Floats
    image: Floats
    previous: Floats
    #: Its length before it was normalized.
    length: float
    #: Its largest entry in z, over the norm of that column of A.
    peak: float


class _Lanczos:
    """If `wide`, each vector z is held as the short u with z = A'u."""

    def __init__(self, problem: Problem, wide: bool) -> None:
        design, penalty = problem.design, problem.penalty
        assert penalty.elastic is not None
        self.design, self.wide = design, wide
        self.scales = np.sqrt(ratio(design.norms > 0, penalty.elastic[1]))
        self.inverse_norms = ratio(design.inverse_norms, self.scales)
        self.free = np.zeros((0, len(design.response)))
        if penalty.null_space is not None:
            spectrum, matrix = problem.free_spectrum[0], penalty.null_space.unit_matrix(design)[0]
            self.free = np.linalg.qr(matrix @ spectrum.vectors.T)[0].T
        self.factors = self.scales * design.multiplier
        in_one_pass = sparse.issparse(design.centred.rows) and (self.wide or not len(self.free))
        self.lines = self._lines() if in_one_pass else ()
        #: The correlation of a unit column that the certificate takes for rounding, with room.
        self.noise = float(Allowance.of(design, np.zeros(design.p), design.y_norm).noise) / 4

        response = self._project(design.response.copy())
        start = response if self.wide else design.correlate(response) * self.scales
        self.state = self._normalized(start, 0 * start)
        self.first_residual = self.state.length * self.state.peak
        self.is_empty = self.first_residual <= self.noise
        self.diagonal: list[float] = []
        self.lengths = [self.state.length]
        #: The first vectors, and the state from which the others follow.
        self.basis: list[Floats] = []
        self.checkpoint = self.state

    @property
    def steps(self) -> int:
        return len(self.diagonal)

    def converge(self, form: str, level: float, most: int, patience: float = np.inf) -> bool:
        """Take steps until this level is solved, if `patience` steps look like doing that."""
        lam, revised, first = level, 0, self.first_residual
        if not self.steps:
            self._extend()
        while True:
            # A budget's multiplier rises with the steps, so an earlier one is on the safe side.
            if form == "t" and self.steps >= 1.25 * revised:
                lam, revised = self.multipliers(np.array([level]))[0], self.steps
            residual = abs(self._solve(lam)[-1]) * self.state.length * self.state.peak
            if residual <= self.noise:
                return True
            progress = np.log(first / residual) / np.log(first / self.noise)
            if self.steps >= most or progress < self.steps / patience - 0.15:
                return False
            for _ in range(1 + self.steps // 50):  # the check itself grows with the steps
                self._extend()

    def multipliers(self, budgets: Floats) -> Floats:
        squares, vectors = eigh_tridiagonal(*self.tridiagonal())
        kept = squares > 0
        return budget_multipliers(squares[kept], self.lengths[0] * vectors[0, kept], budgets)

    def coefficients(self, lams: Floats) -> Floats:
        weights, kept = np.array([self._solve(lam) for lam in lams]), len(self.basis)
        total, state = weights[:, :kept] @ np.array(self.basis), self.checkpoint
        for column in weights.T[kept:]:
            total += np.outer(column, state.vector)
            state = self._next(state)[0]
        betas = self.design.correlate(total) if self.wide else total
        betas *= self.scales**2 if self.wide else self.scales
        return betas

    def tridiagonal(self) -> tuple[Floats, Floats]:
        return np.array(self.diagonal), np.array(self.lengths[1:-1])

    def _solve(self, lam: float) -> Floats:
        """z, in the basis."""
        (diagonal, beside), right = self.tridiagonal(), np.zeros(self.steps)
        right[0] = self.lengths[0]
        if self.steps == 1:
            return right / (diagonal + lam)
        return dgtsv(beside, diagonal + lam, beside, right)[3]

    def _extend(self) -> None:
        vector = self.state.vector
        self.state, diagonal = self._next(self.state)
        if not self.basis or (len(self.basis) + 1) * len(vector) <= MAX_BASIS_ENTRIES:
            self.basis.append(vector)
            self.checkpoint = self.state
        self.diagonal.append(diagonal)
        self.lengths.append(self.state.length)

    def _next(self, state: _State) -> tuple[_State, float]:
        diagonal = float(state.image @ (state.image if self.wide else state.vector))
        following = state.image - diagonal * state.vector - state.length * state.previous
        following = self._project(following) if self.wide else following
        return self._normalized(following, state.vector), diagonal

    def _normalized(self, vector: Floats, previous: Floats) -> _State:
        design, centred = self.design, self.design.centred
        if self.wide and self.lines:
            image, square, peak = _there_and_back(*self.lines, vector)
            image = self._project(image)
        else:
            z = design.correlate(vector) * self.scales if self.wide else vector
            square, peak = z @ z, np.abs(z * self.inverse_norms).max()
            if self.lines:
                slopes = z * self.factors
                image = _there_and_back(*self.lines, slopes)[0]
                if centred.offset is not None:
                    image -= centred.offset * (centred.total_weight * (centred.offset @ slopes))
                image *= self.factors
            else:
                image = self._project(design.fitted(z * self.scales))
                image = image if self.wide else design.correlate(image) * self.scales
        length = float(square) ** 0.5
        unit = 1 / length if length else 0.0
        return _State(vector * unit, image * unit, previous, length, peak * unit)

    def _lines(self) -> tuple[Any, ...]:
        """The columns of a sparse X if `wide`, or else its rows, for `_there_and_back`.

        In order of their lengths, the ends of its loops are predicted, which halves its time.
        """
        rows = self.design.centred.rows
        lines = rows.T.tocsr() if self.wide else rows.tocsr()
        counts = np.diff(lines.indptr).clip(max=255).astype(np.uint8)
        order = np.argsort(counts, kind="stable")[np.count_nonzero(counts == 0) :]
        lines, ones = lines[order], np.ones(len(order))
        scales = (self.factors[order], self.inverse_norms[order]) if self.wide else (ones, ones)
        return lines.indptr, lines.indices.view(f"u{lines.indices.itemsize}"), lines.data, *scales

    def _project(self, fitted: Floats) -> Floats:
        """Take out, in place, what the intercept and the free columns fit."""
        if self.design.centred.offset is not None or self.design.data is not None:
            roots, total = self.design.centred.root_weights, self.design.centred.total_weight
            fitted -= roots * (self.design.fit_intercept * (roots @ fitted) / total)
        if len(self.free):
            fitted -= self.free @ fitted @ self.free
        return fitted


@njit(cache=True, nogil=True, fastmath={"contract", "nnan", "nsz"})
def _there_and_back(
    starts: Indices, places: Indices, values: Floats, factors: Floats, weights: Floats, u: Floats
) -> tuple[Floats, float, float]:
    """With M the lines times their factors, and z = Mu: M'z, ‖z‖² and max |weights·z|."""
    image, square, peak = np.zeros(len(u)), 0.0, 0.0
    for line in range(len(factors)):
        first, last, z = np.uintp(starts[line]), np.uintp(starts[line + 1]), 0.0
        for entry in range(first, last):
            z += values[entry] * u[places[entry]]
        z *= factors[line]
        square, peak = square + z * z, max(peak, abs(z) * weights[line])
        z *= factors[line]
        for entry in range(first, last):
            image[places[entry]] += values[entry] * z
    return image, square, peak

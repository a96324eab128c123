"""What the spectrum would say of a large sparse X, from products with it alone.

Each question is how much of a vector lies outside the range of Z or of Z'. Conjugate gradients take
the rest away, and the answer is held to the same numerical rank as the spectrum's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from convexreg.arrays import EPSILON, Floats
from convexreg.design.spectrum import rank_threshold
from convexreg.tolerances import EXACT_GAP

if TYPE_CHECKING:
    from convexreg.design.standardized import Design

MAX_STEPS = 10_000
#: With no more columns than this, the spectrum costs too little to avoid.
FEW_COLUMNS = 1000
#: Below this share of entries, a product of sparse matrices is quicker than one of dense copies.
MAX_DENSITY = 0.03
#: A random vector has more than this in any one direction, but for a chance of the same size.
UNLIKELY = 1e-8


class Scaled(LinearOperator):
    """Z with its columns times some scales. The vectors that it meets need not be centred."""

    def __init__(self, design: Design, scales: Floats) -> None:
        super().__init__(float, (len(design.response), design.p))
        self.design, self.scales = design, scales

    def _matmat(self, x: Floats) -> Floats:
        return self.design.fitted(x.T * self.scales).T

    def _rmatmat(self, u: Floats) -> Floats:
        design, centred = self.design, self.design.centred
        products = design.correlate(u.T)
        if centred.offset is not None:
            shift = centred.offset * design.multiplier
            products -= np.multiply.outer(u.T @ centred.root_weights, shift)
        products *= self.scales
        return products.T

    _matvec, _rmatvec = _matmat, _rmatmat

    def row_gram(self) -> Floats:
        """Its product with its transpose, for a sparse X."""
        centred, factors = self.design.centred, self.design.multiplier * self.scales
        rows = centred.rows @ sparse.diags_array(factors)
        gram = (rows @ rows.T).toarray(order="C")
        if centred.offset is not None:
            shift, roots = centred.offset * factors, centred.root_weights
            cross = rows @ shift - roots * (shift @ shift / 2)
            for row, root, own in zip(gram, roots, cross, strict=True):  # no second square
                row -= root * cross + own * roots
        return gram

    def row_solver(self, ridge: float) -> Callable[[Floats], Floats]:
        """Solves with `row_gram` + ridge·I by conjugate gradients, to three digits."""
        design = self.design
        diagonal = design.centred.rows.power(2) @ (design.multiplier * self.scales) ** 2
        ridge += 1e-12 * diagonal.max()  # centring makes it singular
        square = LinearOperator(
            (design.n,) * 2, lambda u: self._matmat(self._rmatmat(u)) + ridge * u
        )
        jacobi = sparse.diags_array(1 / (diagonal + 0.01 * diagonal.mean() + ridge))
        return lambda right: cg(square, right, rtol=1e-3, maxiter=MAX_STEPS // 10, M=jacobi)[0]


def is_thin(design: Design) -> bool:
    """Whether X is large and has few entries, or is sparse and has no room for a dense copy."""
    rows = design.centred.rows
    if not sparse.issparse(rows) or design.n_responses > 1 or design.p <= FEW_COLUMNS:
        return False
    return rows.nnz < MAX_DENSITY * design.n * design.p or not design.factor_fits


def steps_in(design: Design, operations: float) -> float:
    """How many products with Z and Z' take as long as so many operations on dense matrices."""
    rows = design.centred.rows
    # An entry of a product with a vector takes about as long as 20 of those operations.
    step = rows.size * (4 if sparse.issparse(rows) else 2) + 10 * max(rows.shape) + 200_000
    return operations / 20 / step


def patience(design: Design) -> int:
    """How many steps are worth trying before the spectrum."""
    if not is_thin(design) or "spectrum" in design.__dict__:
        return 0
    if not design.factor_fits:
        return MAX_STEPS
    return int(min(steps_in(design, 12 * min(design.n, design.p) ** 3) / 2, MAX_STEPS))


def least_loss(design: Design, beta: Floats) -> float:
    """A lower bound on the least loss. It is exact if the steps settle, as they soon do near it.

    Of a vector θ, at most ‖Z'θ‖ over the least singular value that counts can still be fitted.
    """
    if not (most := patience(design)):
        return 0.0
    matrix, best = Scaled(design, design.inverse_norms), 0.0
    magnitudes, units = abs(design.centred.rows), design.multiplier * design.inverse_norms
    threshold, enough = _threshold(design), 0.01 * EXACT_GAP * design.null_loss
    remainders = _remainders(matrix, design.response - design.fitted(beta))
    for residual, correlations in islice(remainders, 0, most, 4):
        loss = 0.5 * float(residual @ residual)
        sizes = np.abs(residual) + (2 * loss / design.n) ** 0.5  # centring mixes the rows
        rounding = 2 * EPSILON * (sizes @ magnitudes) * units  # of that very product
        within = np.linalg.norm(np.maximum(np.abs(correlations) - rounding, 0.0)) / threshold
        if loss - (best := max(best, loss - 0.5 * float(within) ** 2)) <= enough:
            break
    return best


def dependent_columns(design: Design) -> np.ndarray | None:
    """Which columns are combinations of the others, the constant ones too; None if unsettled."""
    probe = np.random.default_rng(0).normal(size=design.p) * (design.norms > 0)
    left = _outside(design, Scaled(design, design.inverse_norms).T, probe)
    return None if left is None else (np.abs(left) > UNLIKELY) | (design.norms == 0)


def has_max_rank(design: Design) -> bool:
    """Whether the steps show that the columns are independent, or for a wide X the rows."""
    if not patience(design):
        return False
    if design.max_rank == design.n_live:
        return (found := design.dependent_columns) is not None and not found @ design.norms
    probe, roots = np.random.default_rng(0).normal(size=design.n), design.centred.root_weights
    probe -= roots * (design.fit_intercept * (roots @ probe) / design.centred.total_weight)
    left = _outside(design, Scaled(design, design.inverse_norms), probe)
    return left is not None and not left.any()


def _outside(design: Design, matrix: LinearOperator, probe: Floats) -> Floats | None:
    """The part of a random vector that is outside the range; None if the steps do not settle."""
    threshold = _threshold(design)
    for left, products in islice(_remainders(matrix, probe), patience(design)):
        if (size := np.linalg.norm(left)) <= UNLIKELY:
            return 0 * left
        if np.linalg.norm(products) <= threshold * size:
            return left
    return None


def _threshold(design: Design) -> float:
    """Of the numerical rank, with a lower bound for the largest singular value of unit columns."""
    largest = (design.n_live / max(design.max_rank, 1)) ** 0.5
    return rank_threshold(max(design.n, design.p), max(largest, 1.0))


def _remainders(matrix: LinearOperator, vector: Floats) -> Iterator[tuple[Floats, Floats]]:
    """The vector less ever better combinations of the columns, and its products with them."""
    direction, last = np.zeros(matrix.shape[1]), 1.0
    while True:
        products = matrix.rmatvec(vector)
        yield vector, products
        square = products @ products
        direction, last = products + square / last * direction, square or 1.0
        move = matrix.matvec(direction)
        vector = vector - (move @ vector) / (move @ move or 1.0) * move

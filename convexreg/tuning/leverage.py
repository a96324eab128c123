"""Leave-one-out errors without refitting, for fits that are linear in y: ridge and OLS."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexreg.arrays import Floats, ratio
from convexreg.design import Design
from convexreg.estimators.base import Estimator
from convexreg.estimators.shrinkage import Shrinkage
from convexreg.model import Problem
from convexreg.penalties.elastic import ridge_spectrum
from convexreg.tuning.candidate import Candidate
from convexreg.tuning.folds import own_loss

# A row whose least-squares leverage is this near 1 is fitted exactly, whatever its y.
EXACT_LEVERAGE = 1e-10
MAX_CONDITION = 1e4
BLOCK = 512


def left_out_errors(candidate: Candidate, values: Floats) -> Iterator[tuple[Floats, Floats]] | None:
    """Blocks of squared errors (rows × points) with the rows' weights, or None without a formula.

    The error is r / (1 − h). Both parts are written as their least-squares value plus what
    shrinkage adds to it, so that nothing cancels as λ tends to 0.
    """
    if (l2 := _fixed_ridge_weights(candidate)) is None:
        return None
    form, lams = candidate.levels(values)
    problem, design = candidate.problem, candidate.problem.design
    if form != "lam":
        return None
    spectrum, scales = ridge_spectrum(design, l2)
    if (shrunk := spectrum.left) is None:
        directions = spectrum.vectors * scales
        if problem.penalty.null_space is not None:
            directions += problem.free_step(-design.correlate(design.fitted(directions)))
        shrunk = _left_vectors(design, directions, spectrum.values)
    basis = shrunk
    if spectrum.rank < design.max_rank and spectrum.rank < design.spectrum.rank:
        whole = design.spectrum
        basis = _left_vectors(design, whole.vectors * design.inverse_norms, whole.values)

    weights = design.centred.root_weights**2
    slack = 1 - np.einsum("ki,ki->i", basis, basis)
    slack -= weights * (design.fit_intercept / design.centred.total_weight)
    residuals = design.response - (basis @ design.response) @ basis
    # For a row that least squares fits exactly, both parts are multiples of λ, which drops out.
    exact = (slack < EXACT_LEVERAGE) | (len(basis) == design.n - design.fit_intercept)
    if exact.any() and (np.square(shrunk[:, exact]).sum(axis=0) < EXACT_LEVERAGE).any():
        return None  # free columns alone fit the row, and are not determined without it
    inverses = 1 / (spectrum.values[:, None] ** 2 + lams)
    components = inverses * (shrunk @ design.response)[:, None]

    def block(rows: slice) -> tuple[Floats, Floats]:
        vectors, inexact = shrunk[:, rows].T, ~exact[rows, None]
        factors = np.where(inexact, lams, 1.0)
        top = vectors @ components * factors + residuals[rows, None] * inexact
        top /= vectors**2 @ inverses * factors + slack[rows, None] * inexact
        return top**2 / weights[rows, None], weights[rows]

    return (block(slice(start, start + BLOCK)) for start in range(0, design.n, BLOCK))


def _fixed_ridge_weights(candidate: Candidate) -> Floats | None:
    """The ridge weights, if they are all there is to the fit and no pilot drew them from y."""
    problem, design = candidate.problem, candidate.design
    solves_as_posed = type(candidate.model).solve in (Estimator.solve, Shrinkage.solve)
    plain = type(problem) is Problem and solves_as_posed
    if not plain or problem.constraints or not problem.plain or own_loss(problem):
        return None
    l1, l2 = problem.penalty.elastic or (True, None)
    if l1 is not None or l2 is None:
        return None
    centred = replace(design.centred, response=design.response * np.linspace(1, 2, design.n))
    other = Design(centred, design.columns, design.fit_intercept, design.standardize, design.data)
    again = candidate.model.problem(other).penalty.elastic
    return l2 if again is not None and np.array_equal(again[1], l2) else None


def _left_vectors(design: Design, directions: Floats, values: Floats) -> Floats:
    """Orthonormal rows along Z·direction, given that those have the lengths `values`."""
    vectors = design.fitted(directions)
    vectors *= ratio(1.0, values)[:, None]
    if len(values) and values[0] > MAX_CONDITION * values[-1]:
        # Dividing by a small value magnifies the rounding, which lies mostly along the others.
        constant = [design.centred.root_weights] * design.fit_intercept
        vectors = np.linalg.qr(np.vstack([*constant, vectors]).T)[0].T[len(constant) :]
    return vectors

"""The spread of the ridge and lasso estimates, by formula."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dpotri

from convexreg.arrays import Floats
from convexreg.design import Design, Spectrum
from convexreg.design.standardized import require_room
from convexreg.estimators.nested import at_chosen_level
from convexreg.fitting.levels import unpenalized_fit
from convexreg.losses import SQUARED
from convexreg.parameters import check_number
from convexreg.solvers.factorization import ridge_cholesky, spectrum_is_cheap

BLOCK_ENTRIES = 2_000_000
NEEDS_FULL_RANK = "The formula needs columns of full rank. Use bootstrap."


def standard_errors(
    model: Any, X: Any, y: Any = None, sample_weight: Any = None, *, sigma: float | None = None
) -> pd.Series:
    """√diag(σ²·(A + W)⁻¹ A (A + W)⁻¹) for the slopes, in the user's units, with A = X'X.

    For ridge W = 2λI and this is exact. For the lasso W = gg' / (‖β‖₁‖g‖∞) with g = X'r, which
    is the approximation of Osborne, Presnell and Turlach. Both ignore the bias and treat the
    level as fixed, also the one that a `Tuned` chose. `sigma` defaults to the residual standard
    deviation of the full OLS fit.
    """
    model = at_chosen_level(model, X, y, sample_weight)
    problem = model.posed(model.prepare(X, y, sample_weight))
    design, elastic = problem.design, problem.penalty.elastic
    if design.n_responses > 1:
        raise ValueError("The formulas are for one response. Give them one at a time.")
    plain = problem.closed_form and not problem.constraints and not model.two_stage
    if not plain or elastic is None or (elastic[0] is not None and elastic[1] is not None):
        raise ValueError(
            "There is a formula only for the lasso and ridge, without constraints, further terms "
            "or another loss. Use bootstrap."
        )
    result = model.solve(problem, problem.form, np.array([problem.level]))
    beta, lam, (l1, l2) = result.solution.beta[0], result.assessment.lam[0], elastic
    if sigma is None:
        if (spare := design.n - design.fit_intercept - design.rank) <= 0:
            raise ValueError("OLS fits these data exactly, so it cannot estimate sigma. Give it.")
        squares = unpenalized_fit(design, SQUARED).residual_squares()[0]
        sigma = (squares / problem.loss.multiple / spare) ** 0.5
    if (l2 is None or lam == 0) and not design.full_rank:
        raise ValueError(NEEDS_FULL_RANK)
    if lam > 0 and result.assessment.penalty[0] == 0:
        raise ValueError("The formula is not defined where every slope is 0. Use bootstrap.")

    errors = None if l2 is None else _spread_by_cholesky(design, l2, lam)
    if errors is None:
        live, spectrum = np.flatnonzero(design.norms), design.spectrum
        unit, errors = design.inverse_norms[live], np.zeros(design.p)
        root = spectrum.vectors[:, live] * spectrum.values[:, None]
        if l2 is not None and lam > 0:
            errors[live] = _ridge_spread(root, lam * l2[live] * unit**2) * unit
        else:
            system = root.T @ root
            if l1 is not None and lam > 0:
                pull = design.evaluate(beta[None])[1][0, live] * unit
                system += np.outer(pull, pull) / (lam * result.assessment.penalty[0])
            errors[live] = np.linalg.norm(np.linalg.solve(system, root.T), axis=1) * unit
    errors *= check_number(sigma, "sigma") * problem.loss.multiple**0.5 * design.to_user
    return pd.Series(errors, design.columns.names, name="std_error")


def _spread_by_cholesky(design: Design, l2: Floats, lam: float) -> Floats | None:
    """The length of each row of (Z'Z + λ·diag(l2))⁻¹Z', from one square of the shorter side."""
    if spectrum_is_cheap(design) or not l2.all():
        return None
    order = min(design.n, design.p)
    require_room(order, order, "The inverse that the standard errors need")
    if (found := ridge_cholesky(design, l2, lam)) is None:
        return None
    matrix, inverse = found[0], dpotri(found[1], lower=True, overwrite_c=True)[0]
    squares, step = np.zeros(design.p), max(BLOCK_ENTRIES // max(matrix.shape), 8)
    for first in range(0, len(inverse), step):
        block = slice(first, first + step)
        rows = np.tril(inverse[block], first) + np.triu(inverse[:, block].T, first + 1)
        if len(inverse) < design.p:
            squares += np.square(rows @ matrix).sum(axis=0)
        else:
            squares[block] = np.square(rows @ matrix.T).sum(axis=1)
    return np.sqrt(squares / l2)


def _ridge_spread(root: Floats, ridge: Floats) -> Floats:
    """The length of each row of (R'R + diag(ridge))⁻¹R', with no matrix larger than R."""
    free, spread = ridge == 0, np.empty(len(ridge))
    unpenalized = Spectrum.of_matrix(root[:, free], np.zeros(len(root)), len(root))
    if unpenalized.rank < free.sum():
        raise ValueError(NEEDS_FULL_RANK)
    free_map = unpenalized.solve_normal(root[:, free]).T
    scaled = root[:, ~free] / np.sqrt(ridge[~free])
    links = free_map @ scaled
    scaled -= root[:, free] @ links
    left, values, shrunk = np.linalg.svd(scaled, full_matrices=False)
    shrunk *= (values / (values**2 + 1))[:, None]
    spread[~free] = np.sqrt(np.vecdot(shrunk.T, shrunk.T) / ridge[~free])
    spread[free] = np.linalg.norm(free_map - links @ shrunk.T @ left.T, axis=1)
    return spread

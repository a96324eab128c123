"""The spread of the ridge and lasso estimates, by formula."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from convexreg.arrays import Floats
from convexreg.design import Spectrum
from convexreg.estimators.nested import at_chosen_level
from convexreg.parameters import check_number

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
    beta, lam, spectrum = result.solution.beta[0], result.assessment.lam[0], design.spectrum
    if sigma is None:
        if (spare := design.n - design.fit_intercept - spectrum.rank) <= 0:
            raise ValueError("OLS fits these data exactly, so it cannot estimate sigma. Give it.")
        sigma = (2 * spectrum.least_loss / problem.loss.multiple / spare) ** 0.5
    l1, l2 = elastic
    live = np.flatnonzero(design.norms)
    if (l2 is None or lam == 0) and spectrum.rank < len(live):
        raise ValueError(NEEDS_FULL_RANK)
    if lam > 0 and result.assessment.penalty[0] == 0:
        raise ValueError("The formula is not defined where every slope is 0. Use bootstrap.")

    unit, errors = design.inverse_norms[live], np.zeros(design.p)
    root = spectrum.vectors[:, live] * spectrum.values[:, None]
    if l2 is not None and lam > 0:
        errors[live] = _ridge_spread(root, lam * l2[live] * unit**2) * unit
    else:
        system = root.T @ root
        if l1 is not None and lam > 0:
            correlations = design.evaluate(beta[None])[1][0, live] * unit
            system += np.outer(correlations, correlations) / (lam * result.assessment.penalty[0])
        errors[live] = np.linalg.norm(np.linalg.solve(system, root.T), axis=1) * unit
    errors *= check_number(sigma, "sigma") * problem.loss.multiple**0.5 * design.to_user
    return pd.Series(errors, design.columns.names, name="std_error")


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

"""Degrees of freedom: the trace of the hat matrix, with the active face held fixed."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from convexreg.arrays import Floats, dense, ratio
from convexreg.certificate import Assessment
from convexreg.certificate.assessment import allowance_of
from convexreg.design import Spectrum
from convexreg.model import Part, Problem, Solution
from convexreg.tolerances import ROUNDING

MAX_COLUMNS = 5000


def degrees_of_freedom(problem: Problem, solution: Solution, found: Assessment) -> Floats | None:
    """Of the slopes at each point, for the squared loss (Tibshirani and Taylor 2012)."""
    design, own = problem.design, problem.terms[0].penalty
    if not problem.loss.squared:
        return None
    simple = problem.plain and (not problem.constraints or problem.signs is not None)
    if simple and (counted := own.degrees_of_freedom(design, solution.beta, found.lam)) is not None:
        return counted
    if not problem.recognized or design.p > MAX_COLUMNS:
        return None
    sizes, traces = allowance_of(problem, solution).sizes(solution.beta), []
    for point, beta in enumerate(solution.beta):
        prices = list(found.lams[point])
        if problem.constraints:
            prices += problem.constraints.prices(solution.duals[point])
        traces.append(
            _trace(problem, list(zip(problem.parts()[1:], prices, strict=True)), beta, sizes[point])
        )
    return np.array(traces)


def _trace(problem: Problem, parts: list[tuple[Part, float]], beta: Floats, sizes: Floats) -> float:
    design, units = problem.design, problem.design.inverse_norms
    held, soft = [np.zeros((0, design.p))], [np.zeros((0, design.p))]
    for index, (part, price) in enumerate(parts):
        if price == 0:
            continue
        normal = np.zeros(design.p)
        for atom in part.function.atoms:
            rows, weights, slopes = atom.face(beta, 8 * ROUNDING * atom.terms(sizes))
            rows, weights = dense(rows) * units, price * weights
            held.append(rows[np.isinf(weights)])
            soft.append(rows[weights < np.inf] * np.sqrt(weights[weights < np.inf, None]))
            normal += slopes @ atom.matrix
        if part.form == "t" and index >= len(problem.terms):  # a term counts as at its price
            held.append(normal[None] * units)
    active = np.vstack(held)
    active *= ratio(1.0, np.linalg.norm(active, axis=1))[:, None]
    free = linalg.null_space(active) if len(active) else np.eye(design.p)
    fitted = (design.spectrum.values[:, None] * design.spectrum.vectors) @ free
    both = np.vstack([fitted, np.vstack(soft) @ free])
    if not both.size or np.abs(fitted).max(initial=0.0) < 1e-12:
        return 0.0
    spectrum = Spectrum.of_matrix(both, np.zeros(len(both)), design.n)
    kept = spectrum.values > 1e-12
    return float(np.square(fitted @ spectrum.vectors[kept].T / spectrum.values[kept]).sum())

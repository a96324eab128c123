"""Degrees of freedom: the trace of the hat matrix, with the active face held fixed."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from convexreg.arrays import Floats, Matrix, dense, ratio, selection, stack
from convexreg.atoms import Kinks
from convexreg.certificate import Assessment
from convexreg.certificate.assessment import allowance_of
from convexreg.design import Spectrum
from convexreg.losses import SmoothLoss
from convexreg.model import Part, Problem, Solution
from convexreg.solvers.systems import system_for
from convexreg.tolerances import ROUNDING

#: Up to this many variables, a face's basis comes from a singular value decomposition.
FEW_VARIABLES = 300
#: The most entries in such a basis.
MAX_BASIS_ENTRIES = 25_000_000


def degrees_of_freedom(problem: Problem, solution: Solution, found: Assessment) -> Floats | None:
    """Of the slopes at each point, for the squared loss (Tibshirani and Taylor 2012)."""
    design, own = problem.design, problem.terms[0].penalty
    if not problem.loss.squared:
        counts = isinstance(problem.loss, SmoothLoss) and is_lasso(problem)
        count: Any = own.degrees_of_freedom(design, solution.beta, found.lam) if counts else None
        if counts and design.n_responses > 1:  # only differences between classes are fitted
            count -= design.columns.shaped(solution.beta != 0).all(axis=1).sum(axis=1)
        return count
    simple = problem.plain and (not problem.constraints or problem.signs is not None)
    if simple and (counted := own.degrees_of_freedom(design, solution.beta, found.lam)) is not None:
        return counted
    if not problem.recognized:
        return None
    sizes, traces = allowance_of(problem, solution).sizes(solution.beta), []
    for point, beta in enumerate(solution.beta):
        prices = list(found.lams[point])
        if problem.constraints:
            prices += problem.constraints.prices(solution.duals[point])
        traces.append(
            _trace(problem, list(zip(problem.parts()[1:], prices, strict=True)), beta, sizes[point])
        )
    return None if np.isnan(traces).any() else np.array(traces)


def is_lasso(problem: Problem) -> bool:
    """Whether the degrees of freedom are a count, whatever the rows' weights are."""
    l1, l2 = problem.penalty.elastic or (None, None)
    alone = len(problem.terms) == 1 and not problem.redeclared and problem.signs is not None
    return alone and l1 is not None and l2 is None


def _trace(problem: Problem, parts: list[tuple[Part, float]], beta: Floats, sizes: Floats) -> float:
    """NaN if the face is too large for its basis, and no count gives its dimension."""
    design, (held, soft) = problem.design, _face(problem, parts, beta, sizes)
    clusters, rest = _contracted(held, design.lengths)
    size, leading = clusters.shape[1], len(np.unique(rest.indices[rest.indptr[:-1]]))
    if design.is_identity and not soft.shape[0] and leading == rest.shape[0]:
        # Rows that start in different columns are independent.
        level_is_free = Kinks.constraints(held, 0.0, True).ignores(1 / design.multiplier)
        return size - leading - (design.fit_intercept and level_is_free)
    if (
        max(design.p, len(design.response) * (not design.can_factor)) * (size - leading)
        > MAX_BASIS_ENTRIES
    ):
        return np.nan
    free = clusters @ _null_space(rest, size - leading)
    if problem.risk.is_sparse or not design.can_factor:
        fitted = design.fitted(free.T).T
    else:
        fitted = (design.spectrum.values[:, None] * design.spectrum.vectors * design.lengths) @ free
    both = np.vstack([fitted, soft @ free])
    if not both.size or np.abs(fitted).max(initial=0.0) < 1e-12:
        return 0.0
    spectrum = Spectrum.of_matrix(both, np.zeros(len(both)), design.n)
    # An identity shrinks no direction but the level, which a projected basis has to fewer digits.
    kept = spectrum.values > (1e-4 if design.is_identity else 1e-12)
    return float(np.square(fitted @ spectrum.vectors[kept].T / spectrum.values[kept]).sum())


def _face(
    problem: Problem, parts: list[tuple[Part, float]], beta: Floats, sizes: Floats
) -> tuple[Matrix, Matrix]:
    """The rows that are held at 0, and rows whose squares add up to the terms' curvature."""
    held, soft = [sparse.csr_array((0, len(beta)))], [sparse.csr_array((0, len(beta)))]
    for index, (part, price) in enumerate(parts):
        if price == 0:
            continue
        normal = np.zeros(len(beta))
        for atom in part.function.atoms:
            rows, weights, slopes = atom.face(beta, 8 * ROUNDING * atom.terms(sizes))
            rows, stiff = sparse.csr_array(rows), np.isinf(weights)
            held.append(rows[stiff])
            soft.append(rows[~stiff] * np.sqrt(price * weights[~stiff, None]))
            normal += slopes @ atom.matrix
        if part.form == "t" and index >= len(problem.terms):  # a term counts as at its price
            held.append(sparse.csr_array(normal[None]))
    return stack(held), stack(soft)


def _contracted(held: Matrix, lengths: Floats) -> tuple[Matrix, Matrix]:
    """A basis of the β that keep the zeros and the ties, and the other rows in that basis."""
    (first, second, _), p = Kinks.constraints(held, 0.0, True).simple_rows, len(lengths)
    simple = first >= 0
    # A zero is a tie to one more node.
    links = first[simple], np.where(second >= 0, second, p)[simple]
    graph = sparse.coo_array((np.ones(simple.sum()), links), shape=(p + 1, p + 1))
    count, labels = connected_components(graph, directed=False)
    units = ratio(1.0, np.sqrt(np.bincount(labels[:p], lengths**2, count)))
    clusters = selection(labels[:p], count, units[labels[:p]])[:, np.arange(count) != labels[p]]
    rest = sparse.csr_array(held[~simple] @ clusters)
    scales = ratio(1.0, np.sqrt((abs(held[~simple]) @ clusters).power(2).sum(axis=1)))
    rest = sparse.csr_array(rest * scales[:, None])
    rest.data[np.abs(rest.data) <= ROUNDING] = 0.0
    rest.eliminate_zeros()
    return clusters, rest[np.diff(rest.indptr) > 0].sorted_indices()


def _null_space(rows: Matrix, most: int) -> Floats:
    """An orthonormal basis, of at most this many columns. If large, from projected noise."""
    count, size = rows.shape
    if not count or not most:
        return np.eye(size, most)
    if size <= FEW_VARIABLES or (10 * rows.nnz > count * size and size**2 <= MAX_BASIS_ENTRIES):
        return linalg.null_space(dense(rows))
    system, zeros = system_for(rows, np.zeros((0, size))), np.zeros(count)
    system.factor(np.full(count, min(system.stiffest, 1e22)), np.ones(size))
    noise = np.random.default_rng(0).normal(size=(most + 10, size))
    for _ in range(2):
        noise = np.array([system.solve(row, zeros)[0] for row in noise])
    vectors, values, _ = np.linalg.svd(noise.T, full_matrices=False)
    return vectors[:, values > 1e-3]

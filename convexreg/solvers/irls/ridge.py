"""Ridge on more columns than rows, in the span of the rows, where its answers all lie."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexreg.arrays import Floats, ratio
from convexreg.design import Design
from convexreg.design.columns import Columns
from convexreg.design.standardized import MAX_SPARSE_FACTOR_ENTRIES
from convexreg.model import Problem, Term
from convexreg.model.smooth import SmoothRisk
from convexreg.penalties import Elastic
from convexreg.solvers.irls.matrix_free import is_large_and_sparse

#: With more rows, products with a sparse X are quicker.
MAX_SPARSE_ROWS = 200


def is_wide_ridge(problem: Problem) -> bool:
    design, (l1, l2) = problem.design, problem.penalty.elastic or (None, None)
    roomy = design.n_responses == 1 and design.n * design.p <= MAX_SPARSE_FACTOR_ENTRIES
    roomy &= not (is_large_and_sparse(design) and design.n > MAX_SPARSE_ROWS)
    return l1 is None and l2 is not None and roomy and 2 * design.n < int(np.count_nonzero(l2))


def rotated(problem: Problem) -> tuple[Problem, Floats]:
    """The same problem in as many coefficients θ as there are rows, and the B of β = θ·B."""
    design, risk, l2 = problem.design, problem.risk, problem.penalty.elastic[1]  # type: ignore[index]
    assert isinstance(risk, SmoothRisk)
    assert design.data is not None
    assert l2 is not None
    scales, free = np.sqrt(ratio(1.0, l2)) * (design.norms > 0), np.flatnonzero(l2 == 0)
    span = np.linalg.qr((design.matrix() * scales).T)[0].T
    basis = np.vstack([span * scales, free[:, None] == np.arange(design.p)])
    data = replace(design.data, X=risk.moves(basis).T, columns=Columns(len(basis)))
    ridge = Elastic.ridge(np.repeat([0.5, 0.0], [len(span), len(free)]))
    small = Design.of_data(data, design.fit_intercept, False)
    return Problem(small, (Term(ridge),), problem.loss), basis

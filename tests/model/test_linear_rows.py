"""The compiled passes over linear constraints, against dense arithmetic."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from convexreg.design.allowance import rounding_sizes
from convexreg.model.rows import LinearRows


@given(seed=st.integers(0, 10_000), points=st.integers(1, 3))
def test_no_row_that_is_violated_or_wrongly_priced_is_passed_over(seed, points):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(-2, 3, (30, 5)) * (rng.random((30, 5)) < 0.3) * 1.0
    bound, equality = rng.integers(0, 5, 30) * 1.0, rng.random(30) < 0.05
    betas = rng.integers(-1, 2, (points, 5)) * 1.0
    duals = rng.choice([0.0, 1.0, -1.0], (points, 30), p=[0.9, 0.08, 0.02])
    rows, excess = LinearRows(sparse.csr_array(matrix), bound, equality), betas @ matrix.T - bound

    violated = equality | (excess > 0).any(axis=0)
    wrong = violated | ((duals < 0) | (duals * excess != 0)).any(axis=0)
    np.testing.assert_array_equal(rows.unsettled(betas), np.flatnonzero(violated))
    np.testing.assert_array_equal(found := rows.unsettled(betas, duals), np.flatnonzero(wrong))
    np.testing.assert_array_equal(rows.atom.argument(betas), excess)

    lengths = rng.uniform(0.1, 10, 5)
    measures, sizes = rows.measure(found, betas, lengths), rounding_sizes(betas, lengths, 0.0)
    np.testing.assert_array_equal(measures.excess, excess[:, found])
    terms = measures.terms + np.outer(measures.largest_effect, measures.unit_terms)
    np.testing.assert_allclose(terms, (sizes @ np.abs(matrix).T + bound)[:, found], rtol=1e-13)

    correlations = np.zeros_like(betas)
    slacks = rows.charge(betas, duals, correlations)
    np.testing.assert_array_equal(correlations, -duals @ matrix)
    np.testing.assert_array_equal(slacks, -(duals * excess).sum(axis=1))

"""Least squares on the selected columns, which is what selective inference tests."""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Indices
from convexreg.design import Design


class Submodel:
    """All on columns of length 1.

    Attributes:
        estimate, inverse: The coefficients, and the inverse of the selected columns' Gram matrix.
        gram_rows, correlations: The products of the selected columns, and of y, with all columns.
    """

    def __init__(self, design: Design, columns: Indices) -> None:
        self.design, self.columns = design, columns
        part, unit = design.restrict(columns), design.inverse_norms
        if (spectrum := part.spectrum).rank < len(columns):
            raise ValueError(
                "The selected columns are collinear, so their coefficients are not determined. "
                "Drop the columns that repeat others."
            )
        self.estimate, self.rss = spectrum.solution, 2 * spectrum.least_loss
        self.inverse = spectrum.solve_normal(np.eye(len(columns)))
        if design.full_gram is None:
            products = design.correlate(part.fitted(np.eye(len(columns))))
        else:
            products = design.full_gram[columns]
        self.gram_rows = products * unit * unit[columns, None]
        self.correlations = design.xty * unit

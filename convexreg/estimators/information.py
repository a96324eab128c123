"""The covariance of an unpenalized fit: the inverse of its information, or a sandwich of that."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from convexreg import fitting
from convexreg.arrays import Floats, Indices
from convexreg.design import Columns, Data, Design
from convexreg.model import Problem
from convexreg.model.smooth import SmoothRisk
from convexreg.penalties import Penalty

#: For each kind of sandwich, the power of 1 − leverage that divides a row's squared score.
SANDWICHES = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
# A combination of coefficients is estimable if no more than this share of it leaves the row space.
OUTSIDE = 1e-9


class Information:
    """Of least squares on a design, which may stand for a likelihood near its peak.

    Vectors hold the intercept and then the slopes, in the user's units, with NaN for a coefficient
    that the data do not determine.

    Attributes:
        design: Its Gram matrix is the expected information, with the intercept profiled out.
        df_resid: The rows, less the coefficients that they determine.
        dispersed: Whether the variance has an unknown factor.
        df: Of the t distribution for a score; infinite if it is not `dispersed`.
    """

    def __init__(self, design: Design, rows: int | None = None, dispersed: bool = True) -> None:
        self.design, self.rows, self.dispersed = design, rows or design.n, dispersed
        self.df_resid = self.rows - design.spectrum.rank - design.fit_intercept
        self.df = self.df_resid if dispersed else np.inf

    @staticmethod
    def at(result: fitting.Result, columns: Indices) -> Information:
        """At an unpenalized fit on these columns."""
        design, risk, solution = result.problem.design, result.problem.risk, result.solution
        if not isinstance(risk, SmoothRisk):
            return Information(design if len(columns) == design.p else design.restrict(columns))
        eta = risk.predictor(solution.beta, solution.intercept)[0]
        return Information(working_design(risk, eta, columns), design.n, risk.likelihood.dispersed)

    @property
    def dispersion(self) -> float:
        """σ² for least squares, and Pearson's estimate for a likelihood that has one."""
        if not self.dispersed:
            return 1.0
        return 2 * self.design.spectrum.least_loss / self.df_resid if self.df_resid > 0 else np.nan

    @cached_property
    def inflation(self) -> Floats:
        """Each slope's variance inflation factor."""
        return np.where(self._estimable[1:], np.vecdot(self._root.T, self._root.T), np.inf)

    def unit_errors(self) -> Floats:
        """The standard errors if the dispersion is 1."""
        centred = self.design.centred
        at_means = self._root @ (centred.means * self._to_user)
        intercept = np.sqrt(1 / centred.total_weight + at_means @ at_means)
        errors = np.append(intercept, np.sqrt(self.inflation) * self._to_user)
        return np.where(self._estimable, errors, np.nan)

    def sandwich_errors(self, kind: str, clusters: Indices | None = None) -> Floats:
        """White's errors, or with `clusters` Liang and Zeger's. They hold for any variances."""
        (influences, leverages), n = self._influences(), self.rows
        influences /= (1 - leverages[:, None]) ** (SANDWICHES[kind] / 2)
        correction = n / self.df_resid
        if clusters is not None:
            influences, count = cluster_sums(influences, clusters), clusters.max() + 1
            correction = count / (count - 1) * (n - 1) / self.df_resid
        errors = np.linalg.norm(influences, axis=0) * (correction**0.5 if kind == "HC1" else 1.0)
        return np.where(self._estimable, errors, np.nan)

    def _influences(self) -> tuple[Floats, Floats]:
        """How far each row moves the coefficients, to first order; and its leverage."""
        design, centred = self.design, self.design.centred
        whitened = design.fitted(self._root * design.inverse_norms).T
        constant = centred.root_weights * (design.fit_intercept / centred.total_weight)
        slopes = whitened @ self._root * self._to_user
        leverages = np.vecdot(whitened, whitened) + constant * centred.root_weights
        residuals = design.response - whitened @ design.spectrum.projection
        # A row that is fitted exactly says nothing of its variance, so the others stand in.
        exact = leverages > 1 - OUTSIDE
        residuals[exact], leverages[exact] = self.dispersion**0.5, 0.0
        moves = np.column_stack([constant - slopes @ centred.means, slopes])
        return moves * residuals[:, None], leverages

    @cached_property
    def _root(self) -> Floats:
        """R with R'R the inverse information, for columns of length 1."""
        spectrum = self.design.spectrum
        return spectrum.vectors / spectrum.values[:, None]

    @cached_property
    def _to_user(self) -> Floats:
        return self.design.to_user * self.design.inverse_norms

    @cached_property
    def _estimable(self) -> Any:
        vectors, means = self.design.spectrum.vectors, self.design.centred.means * self._to_user
        spanned = np.sum((vectors @ means) ** 2) >= (1 - OUTSIDE) * (means @ means)
        slopes = (vectors**2).sum(axis=0) > 1 - OUTSIDE
        return np.append(self.design.fit_intercept and spanned, slopes)


def is_unpenalized(problem: Problem) -> bool:
    """Whether it is the loss alone."""
    if problem.constraints or type(problem) is not Problem:
        return False
    return all(term.lam == 0 or _is_void(term.penalty) for term in problem.terms)


def _is_void(penalty: Penalty) -> bool:
    return penalty.elastic is not None and all(part is None for part in penalty.elastic)


def working_design(risk: SmoothRisk, eta: Floats, columns: Indices) -> Design:
    """Fisher scoring's least squares at η: the response is the working residual."""
    data, weights = risk.design.data, risk.likelihood.information(eta)
    assert data is not None
    weights = np.maximum(weights, 1e-100 * weights.max())
    residuals = risk.likelihood.residuals(eta[None])[0] / weights
    data = Data(data.X[:, columns], residuals, weights, Columns(len(columns)))
    return Design.of_data(data, risk.design.fit_intercept, standardize=False)


def cluster_sums(rows: Floats, clusters: Indices) -> Floats:
    """The sum of each cluster's rows. Clusters are numbered from 0."""
    return sparse.csr_array((np.ones(len(rows)), (clusters, np.arange(len(rows))))) @ rows

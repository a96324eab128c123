"""The covariance of an unpenalized fit: the inverse of its information, or a sandwich of that."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from convexreg import fitting
from convexreg.arrays import Floats, Indices, ratio
from convexreg.design import Columns, Data, Design
from convexreg.design.stacked import StackedDesign
from convexreg.losses import Loss, Sqrt
from convexreg.model import Problem
from convexreg.model.responses import MultinomialRisk
from convexreg.model.smooth import SmoothRisk
from convexreg.model.streamed import StreamRisk
from convexreg.penalties import Penalty

#: For each kind of sandwich, the power of 1 − leverage that divides a row's squared score.
SANDWICHES = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
# A combination of coefficients is estimable if no more than this share of it leaves the row space.
OUTSIDE = 1e-9
# A curvature below this share of its bound, for each parameter, is rounding.
FLAT = 1e-14


class Information(ABC):
    """The curvature of a loss at its least value.

    Vectors hold the intercept and then the slopes, in the user's units, with NaN for a coefficient
    that the data do not determine. With several responses or classes, there is a row for each.

    Attributes:
        df_resid: The rows, less the coefficients that they determine.
        dispersed: Whether the variance has an unknown factor.
        df: Of the t distribution for a score; infinite if it is not `dispersed`.
    """

    def __init__(self, rows: int, rank: int, dispersed: bool) -> None:
        self.rows, self.df_resid, self.dispersed = rows, rows - rank, dispersed
        self.df = self.df_resid if dispersed else np.inf

    @staticmethod
    def at(result: fitting.Result, columns: Indices) -> Information:
        """At an unpenalized fit on these columns, which are all if there are several responses."""
        design, risk, solution = result.problem.design, result.problem.risk, result.solution
        if not isinstance(risk, SmoothRisk):
            if isinstance(design, StackedDesign):
                return ResponsesInformation(design)
            whole = len(columns) == design.p
            return SquaresInformation(design if whole else design.restrict(columns))
        eta, likelihood = risk.predictor(solution.beta, solution.intercept)[0], risk.likelihood
        if likelihood.diagonal or risk.streamed:
            return SquaresInformation(working_design(risk, eta, columns), likelihood.dispersed)
        if isinstance(risk, MultinomialRisk):
            hessian, scores = risk.hessian(eta), partial(risk.scores, eta)
            bounds, wanted = hessian.diagonal(), risk.coefficient_map()
        else:
            moves = design.restrict(columns).matrix().T / design.centred.root_weights
            hessian = likelihood.hessian_product(eta, moves) @ moves.T
            scores = partial(likelihood.scores, eta, moves)
            bounds = moves**2 @ likelihood.curvatures(eta[None])[0]
            wanted = np.eye(1 + len(columns), len(columns), -1) * design.to_user[columns]
        return CoupledInformation(hessian, bounds, wanted, scores, design.shared.n)

    @property
    def dispersion(self) -> Any:
        return 1.0

    @abstractmethod
    def unit_errors(self) -> Floats:
        """The standard errors if the dispersion is 1."""

    @abstractmethod
    def influences(self) -> tuple[Floats, Floats]:
        """How far each row moves the coefficients, to first order; and its leverage."""

    def sandwich_errors(self, kind: str, clusters: Indices | None = None) -> Floats:
        """White's errors, or with `clusters` Liang and Zeger's. They hold for any variances."""
        (influences, leverages), n = self.influences(), self.rows
        influences /= (1 - leverages[:, None]) ** (SANDWICHES[kind] / 2)
        correction = n / self.df_resid
        if clusters is not None:
            influences, count = cluster_sums(influences, clusters), clusters.max() + 1
            correction = count / (count - 1) * (n - 1) / self.df_resid
        errors = np.linalg.norm(influences, axis=0) * (correction**0.5 if kind == "HC1" else 1.0)
        unknown = np.isnan(self.unit_errors())
        return np.where(unknown, np.nan, errors.reshape(unknown.shape))


class SquaresInformation(Information):
    """Of least squares on a design, which may stand for a sum over rows near its least value."""

    def __init__(self, design: Design, dispersed: bool = True) -> None:
        super().__init__(design.n, design.spectrum.rank + design.fit_intercept, dispersed)
        self.design = design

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
        centred = self.design.centred
        at_means = self._root @ (centred.means * self._to_user)
        intercept = np.sqrt(1 / centred.total_weight + at_means @ at_means)
        errors = np.append(
            intercept, np.sqrt(np.vecdot(self._root.T, self._root.T)) * self._to_user
        )
        return np.where(self._estimable, errors, np.nan)

    def influences(self) -> tuple[Floats, Floats]:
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


class ResponsesInformation(Information):
    """Of least squares for each of several responses, each with a variance of its own."""

    def __init__(self, design: StackedDesign) -> None:
        self.parts = [SquaresInformation(part) for part in design.parts]
        rows = design.shared.n
        super().__init__(rows, rows - min(part.df_resid for part in self.parts), dispersed=True)

    @property
    def dispersion(self) -> Floats:
        return np.array([[part.dispersion] for part in self.parts])

    def unit_errors(self) -> Floats:
        return np.array([part.unit_errors() for part in self.parts])

    def influences(self) -> tuple[Floats, Floats]:
        moves, leverages = zip(*(part.influences() for part in self.parts), strict=True)
        return np.hstack(moves), np.max(leverages, axis=0)


class CoupledInformation(Information):
    """Of a likelihood whose Hessian in η is not diagonal. Its rows have no leverage.

    Parameters:
        bounds: On the Hessian's diagonal, to tell a small curvature from rounding.
        wanted: Each coefficient as a combination of the parameters, along the last axis.
        scores: Gives a row for each parameter, and a column for each of the data's rows.
    """

    def __init__(
        self,
        hessian: Floats,
        bounds: Floats,
        wanted: Floats,
        scores: Callable[[], Floats],
        rows: int,
    ) -> None:
        unit = ratio(1.0, np.sqrt(bounds), 1.0)
        values, vectors = np.linalg.eigh(hessian * unit * unit[:, None])
        kept, along = values > FLAT * len(values), wanted * unit @ vectors
        super().__init__(rows, int(kept.sum()), dispersed=False)
        flat, roots = along[..., ~kept], np.sqrt(values[kept])
        self.estimable = np.vecdot(flat, flat) < OUTSIDE * np.vecdot(along, along)
        self.root, self.whitener = (
            along[..., kept] / roots,
            unit[:, None] * vectors[:, kept] / roots,
        )
        self.scores = scores

    def unit_errors(self) -> Floats:
        return np.where(self.estimable, np.linalg.norm(self.root, axis=-1), np.nan)

    def influences(self) -> tuple[Floats, Floats]:
        moves = np.inner(self.scores().T @ self.whitener, self.root)
        return moves.reshape(self.rows, -1), np.zeros(self.rows)


def is_least_squares(loss: Loss) -> bool:
    """Whether its unpenalized fit is."""
    return loss.squared or isinstance(loss, Sqrt)


def is_unpenalized(problem: Problem) -> bool:
    """Whether it is the loss alone."""
    if problem.constraints or type(problem) is not Problem:
        return False
    return all(term.lam == 0 or _is_void(term.penalty) for term in problem.terms)


def _is_void(penalty: Penalty) -> bool:
    return penalty.elastic is not None and all(part is None for part in penalty.elastic)


def working_design(risk: SmoothRisk, eta: Floats, columns: Indices) -> Design:
    """Fisher scoring's least squares at η: the response is the working residual."""
    if isinstance(risk, StreamRisk):
        return risk.working_design(eta).restrict(columns)
    data, (residuals, weights) = risk.design.data, risk.likelihood.working_residuals(eta)
    assert data is not None
    data = Data(data.X[:, columns], residuals, weights, Columns(len(columns)))
    return Design.of_data(data, risk.design.fit_intercept, standardize=False)


def cluster_sums(rows: Floats, clusters: Indices) -> Floats:
    """The sum of each cluster's rows. Clusters are numbered from 0."""
    return sparse.csr_array((np.ones(len(rows)), (clusters, np.arange(len(rows))))) @ rows

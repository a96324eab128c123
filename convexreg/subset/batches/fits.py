"""A subset problem's groups as the variables of batches of fits."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import helmert

from convexreg.arrays import EPSILON, Floats, Indices, Mask
from convexreg.losses.residual import Piecewise
from convexreg.losses.smooth import RowLikelihood
from convexreg.losses.softmax import Softmax
from convexreg.model.row_risk import RowRisk
from convexreg.model.smooth import SmoothRisk
from convexreg.subset.batches import samples
from convexreg.subset.batches.kernels import Batch, Fits, Goals
from convexreg.subset.problem import SubsetProblem
from convexreg.subset.search.incumbents import TIE

#: The entries in the arrays of one batch, which then stay in the cache.
BATCH_ENTRIES = 200_000
#: A fit on more variables is no longer a small one.
MAX_VARIABLES = 200


def can_batch(problem: SubsetProblem) -> bool:
    if not problem.unhindered or problem.loss.squared:
        return False
    known = problem.risk.smooth or isinstance(problem.loss, Piecewise)
    return known and np.bincount(problem.penalty.codes + 1).max() <= MAX_VARIABLES


class SubsetFits:
    """A feature is the constant or a column of X. It has a variable for each of the `contrasts`.

    Those of the constant and the kept groups come first, and then each optional group's.
    """

    def __init__(self, problem: SubsetProblem) -> None:
        design, penalty, self.sample = problem.design.shared, problem.penalty, _sample_of(problem)
        self.problem, self.design, classes = problem, design, self.sample.classes
        #: Orthonormal, so that the ridge term is the same in the variables.
        self.contrasts = helmert(classes) if classes > 1 else np.ones((1, 1))
        constants = int(design.fit_intercept and not problem.loss.relative)
        codes = np.append(np.full(constants, -1), penalty.codes[: design.p])
        order = np.argsort(codes, kind="stable")
        #: Each feature's column; −1 for the constant.
        self.sources, self.each = order - constants, len(self.contrasts)
        #: Each variable's optional group, or −1; and where each of those groups starts.
        self.codes = codes[order].repeat(self.each)
        self.starts = np.searchsorted(self.codes, np.arange(len(penalty.optional) + 1))
        self.ridge = np.where(self.sources >= 0, 2 * penalty.ridge, 0.0).repeat(self.each)
        self.n_intercepts, self.least = constants * self.each, float(self.sample.least[0])
        self.is_sparse = sparse.issparse(design.centred.rows)

    def batch_size(self, variables: int) -> int:
        entries = self.sample.origin.size
        gathered = entries * self.each if self.is_sparse or self.each > 1 else entries
        return max(BATCH_ENTRIES // (gathered + variables**2), 1)

    def places(self, allowed: Mask) -> tuple[Indices, Indices]:
        """The variables of each row's optional groups, and how many there are."""
        used = np.column_stack([allowed, np.ones(len(allowed), bool)])[:, self.codes]
        counts = used.sum(axis=1)
        return np.argsort(~used, axis=1, kind="stable")[:, : counts.max()].copy(), counts

    def fit(
        self,
        places: Indices,
        counts: Indices,
        starts: Floats | None = None,
        goals: Goals | None = None,
    ) -> Fits:
        """From the null fit plus the starts. Without goals, each fit converges."""
        ridge, zeros = self.ridge[places], np.zeros(places.shape)
        if self.is_sparse or self.each > 1:
            features, local = np.unique(places // self.each, return_inverse=True)
            columns = self.variables(self.features(features))
            places = local * self.each + places % self.each
        else:
            columns = self._dense
        fits = self.sample.fit(
            Batch(columns, places, counts, ridge, zeros),
            zeros if starts is None else starts,
            goals or Goals.below(np.full(len(counts), np.inf)),
        )
        return fits._replace(ranks=fits.ranks - self.n_intercepts)

    def features(self, which: Indices) -> Floats:
        """As dense rows."""
        return self._gather(which) if self.is_sparse else self._dense[which]

    def variables(self, features: Floats) -> Floats:
        """Their moves of η. The last two axes are over the features and the rows."""
        if self.sample.classes == 1:
            return features
        moves = features[..., None, None, :] * self.contrasts[:, :, None]
        *others, count, each, classes, rows = moves.shape
        return moves.reshape(*others, count * each, classes * rows)

    @cached_property
    def sparse_columns(self) -> sparse.csc_array:
        """Of Z, without the weights or the centring."""
        design, roots = self.design, self.design.centred.root_weights
        columns = sparse.csc_array(design.centred.rows * (1 / roots)[:, None] * design.multiplier)
        columns.eliminate_zeros()
        return columns

    @cached_property
    def _dense(self) -> Floats:
        return self._gather(np.arange(len(self.sources)))

    def _gather(self, features: Indices) -> Floats:
        columns, rows = self.sources[features], np.ones((len(features), self.design.n))
        if (slopes := columns >= 0).any():
            part = self.design.restrict(columns[slopes])
            rows[slopes] = part.matrix().T / part.centred.root_weights
        return rows


def _sample_of(problem: SubsetProblem) -> samples.Sample:
    risk, noise = problem.risk, 1e-3 * TIE * problem.null_value
    assert isinstance(risk, RowRisk)
    y, weights = risk.y[None], risk.weights[None]
    if not isinstance(risk, SmoothRisk):
        assert isinstance(problem.loss, Piecewise)
        origin = np.full(y.shape, risk.null_intercept)
        noise += 16 * EPSILON * float(risk.weights @ problem.loss.value(risk.y, 0 * risk.y))
        return samples.PiecewiseSample(y, weights, origin, noise, problem.loss)
    likelihood, rest = risk.likelihood, (risk.null_eta[None], noise)
    if isinstance(likelihood, RowLikelihood):
        return samples.RowSample(likelihood.y[None], likelihood.weights[None], *rest, likelihood)
    if isinstance(likelihood, Softmax):
        unprofiled = Softmax(risk.y, risk.weights, problem.design.n_responses, False)
        return samples.SoftmaxSample(y, weights, *rest, unprofiled)
    return samples.CoupledSample(y, weights, *rest, likelihood)

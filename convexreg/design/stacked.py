"""The design I ⊗ Z of several responses, known through the one Z that they share.

β holds each response's coefficients in turn, and the rows are each response's in turn. So a model
with several responses is an ordinary one, to every penalty, solver and certificate.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from convexreg.arrays import Floats, Indices, ratio
from convexreg.design.centring import Centred, centre, centre_response, rounding_noise
from convexreg.design.columns import Columns
from convexreg.design.inputs import Data
from convexreg.design.responses import StackedColumns
from convexreg.design.spectrum import MAX_GRAM_CONDITION, Spectrum
from convexreg.design.standardized import ALL, MAX_SPARSE_FACTOR_ENTRIES, Design, require_room


def design_of(data: Data, fit_intercept: bool, standardize: bool) -> Design:
    """Of one response, or of several."""
    if not isinstance(columns := data.columns, StackedColumns):
        return Design.of_data(data, fit_intercept, standardize)
    count, p = columns.shape
    ys = data.y.T if data.classes is None else 1.0 * (data.y == np.arange(count)[:, None])
    first = replace(data, y=ys[0], columns=columns.shared, offset=None, classes=None)
    shared = Design(centre(first, fit_intercept), columns.shared, fit_intercept, standardize, first)
    one = shared.centred
    shares = one.root_weights**2 * (fit_intercept / one.total_weight)
    settings = shares, one.root_weights, rounding_noise(one.total_weight)
    with np.errstate(invalid="ignore", over="ignore"):
        responses, means, sums = zip(*(centre_response(y, *settings) for y in ys), strict=True)
    response = np.concatenate(responses)
    if not sum(sums) < np.inf:
        raise ValueError("The squares of y overflow float64. Rescale the data.")
    roots, squares, centres = (
        np.tile(v, count) for v in (one.root_weights, one.squares, one.means)
    )
    centred = Centred(
        one.rows, response, None, roots, squares, centres, 0.0, count * one.n, one.total_weight
    )
    places = np.divmod(np.arange(count * p), p)
    return StackedDesign(shared, centred, columns, data, None, np.array(means), *places)


class StackedDesign(Design):
    """Some or all of the columns of I ⊗ Z. Of its `centred`, the rows are those of the one Z.

    Attributes:
        owners, sources: For each column, its response and its column of `shared`.
        factors: Each column over that column of `shared`: 1, or 0 if it is excluded.
    """

    def __init__(
        self,
        shared: Design,
        centred: Centred,
        columns: Columns,
        data: Data | None,
        to_user: Floats | None,
        y_means: Floats,
        owners: Indices,
        sources: Indices,
    ) -> None:
        super().__init__(centred, columns, shared.fit_intercept, shared.standardize, data, to_user)
        self._shared, self._y_means, self.n_responses = shared, y_means, len(y_means)
        self.owners, self.sources = owners, sources
        self.factors = ratio(self.multiplier, shared.multiplier[sources])
        live = np.bincount(owners, self.norms > 0)
        self.max_rank = int(np.minimum(live, shared.max_rank).sum())
        self.places = owners * shared.p + sources
        self.is_whole = np.array_equal(self.places, np.arange(self.n_responses * shared.p))

    @property
    def shared(self) -> Design:
        return self._shared

    @property
    def y_mean(self) -> Floats:
        return self._y_means

    @cached_property
    def is_identity(self) -> bool:
        return False

    @cached_property
    def parts(self) -> list[Design]:
        """Each response's own design."""
        parts: list[Design] = []
        for owner, response in enumerate(self.response.reshape(self.n_responses, -1)):
            own = np.flatnonzero(self.owners == owner)
            rows = self.shared if self.is_whole else self.shared.restrict(self.sources[own])
            centred = replace(rows.centred, response=response, squares=self.centred.squares[own])
            centred.y_mean, centred.products = self._y_means[owner], None
            settings = rows.columns, self.fit_intercept, self.standardize, None, self.to_user[own]
            parts.append(part := _Response(centred, *settings))
            if self.is_whole and owner and np.array_equal(part.norms, parts[0].norms):
                part.twin = parts[0]
        return parts

    def user_units(self, betas: Floats, intercepts: Floats | None) -> tuple[Floats, Floats]:
        """The slopes have an axis over the responses, as the intercepts given and returned have."""
        coefs = self.columns.shaped(betas * self.to_user)
        at_means = self._y_means if intercepts is None else intercepts
        return coefs, at_means - coefs @ self.shared.centred.means

    def fitted(self, betas: Floats) -> Floats:
        return self.shared.fitted(self._to_rows(betas)).reshape(*betas.shape[:-1], self.n)

    def correlate(self, residuals: Floats) -> Floats:
        products = self.shared.correlate(residuals.reshape(-1, self.shared.n))
        return self._from_rows(products, residuals.shape[:-1])

    @property
    def has_gram(self) -> bool:
        return self.shared.has_gram

    def times_gram(self, betas: Floats) -> Floats:
        return self._from_rows(self.shared.times_gram(self._to_rows(betas)), betas.shape[:-1])

    def gram(self, columns: Indices | None = None) -> Floats:
        return (self if columns is None else self.restrict(columns)).gram_rows()

    def gram_rows(self, which: slice | Indices = ALL) -> Floats:
        numbers = np.arange(self.p)[which]
        require_room(len(numbers), self.p, "The Gram matrix")
        shared, block = self.shared.gram(), np.zeros((len(numbers), self.p))
        for owner in range(self.n_responses):
            own, wanted = np.flatnonzero(self.owners == owner), self.owners[numbers] == owner
            rows = numbers[wanted]
            part = shared[np.ix_(self.sources[rows], self.sources[own])]
            block[np.ix_(wanted, own)] = part * np.outer(self.factors[rows], self.factors[own])
        return block

    def matrix(self, scales: Floats | float = 1.0) -> Floats:
        require_room(self.n, self.p, "A dense copy of X for each response")
        matrix = np.zeros((self.n_responses, self.shared.n, self.p))
        columns = self.shared.matrix()[:, self.sources] * (self.factors * scales)
        matrix[self.owners, :, np.arange(self.p)] = columns.T
        return matrix.reshape(self.n, self.p)

    def factor(self) -> Floats:
        matrix, response, constant = self.reduced
        rows = block_diag(matrix, (2 * constant) ** 0.5)
        rows[:-1, -1] = response
        return np.asarray(np.linalg.qr(rows, mode="r"))

    @property
    def can_factor(self) -> bool:
        return self.shared.can_factor and self.max_rank * self.p <= MAX_SPARSE_FACTOR_ENTRIES

    @cached_property
    def spectrum(self) -> Spectrum:
        parts = [part.spectrum for part in self.parts if part.p]
        values, projection = (
            np.concatenate([getattr(each, name) for each in parts])
            for name in ("values", "projection")
        )
        order = np.argsort(-values, kind="stable")
        vectors = self._side_by_side([each.vectors for each in parts])[order]
        least = sum(part.spectrum.least_loss if part.p else part.null_loss for part in self.parts)
        return Spectrum(values[order], vectors, projection[order], least)

    @cached_property
    def full_rank(self) -> bool:
        return all(part.full_rank for part in self.parts if part.p)

    @cached_property
    def reduced(self) -> tuple[Floats, Floats, float]:
        blocks, responses, constants = zip(*(e.reduced for e in self.parts if e.p), strict=True)
        unfitted = sum(part.null_loss for part in self.parts if not part.p)
        return (
            self._side_by_side(list(blocks)),
            np.concatenate(responses),
            sum(constants) + unfitted,
        )

    def pilot(self, shrunk: bool = False) -> Floats:
        return np.concatenate([part.pilot(shrunk) for part in self.parts])

    def rescaled(self, standardize: bool) -> Design:
        if standardize == self.standardize:
            return self
        rest = self.columns, self.data, None, self._y_means, self.owners, self.sources
        return StackedDesign(self.shared.rescaled(standardize), self.centred, *rest)

    def _like(self, centred: Centred, data: Data | None, to_user: Floats) -> Design:
        rest = self._y_means, self.owners, self.sources
        return StackedDesign(self.shared, centred, self.columns, data, to_user, *rest)

    def restrict(self, columns: Indices) -> Design:
        used, sources = np.unique(self.sources[columns], return_inverse=True)
        shared = self.shared if len(used) == self.shared.p else self.shared.restrict(used)
        squares = (self.centred.squares * (self.multiplier > 0))[columns]
        centred = replace(
            self.centred,
            rows=shared.centred.rows,
            squares=squares,
            means=self.centred.means[columns],
        )
        rest = self.to_user[columns], self._y_means, self.owners[columns], sources
        part = StackedDesign(shared, centred, Columns(len(columns)), None, *rest)
        part.chosen = columns
        return part

    def _to_rows(self, betas: Floats) -> Floats:
        """Coefficients of the shared columns: a row for each response, at each point in turn."""
        rows, count = betas * self.factors, betas[..., :1].shape[:-1]
        if not self.is_whole:
            rows, scaled = np.zeros((*count, self.n_responses * self.shared.p)), rows
            rows[..., self.places] = scaled
        return rows.reshape(int(np.prod(count)) * self.n_responses, self.shared.p)

    def _from_rows(self, rows: Floats, count: tuple[int, ...]) -> Floats:
        rows = rows.reshape(*count, self.n_responses * self.shared.p)
        rows = rows if self.is_whole else rows.take(self.places, axis=-1)
        rows *= self.factors
        return rows

    def _side_by_side(self, blocks: list[Floats]) -> Floats:
        """A block of rows for each response that has columns, which is 0 in the others' columns."""
        what = "The factor of all the responses together"
        require_room(sum(map(len, blocks)), self.p, what, 2 * MAX_SPARSE_FACTOR_ENTRIES)
        whole, order = block_diag(*blocks), np.argsort(self.owners, kind="stable")
        return whole if self.is_whole else whole[:, np.argsort(order)]


class _Response(Design):
    """One of several responses. What depends on its columns alone, it takes from a `twin`."""

    twin: Design | None = None

    @cached_property
    def spectrum(self) -> Spectrum:
        known = self.twin and self.twin.spectrum
        if (
            not (known and known.rank)
            or (known.values[0] / known.values[-1]) ** 2 > MAX_GRAM_CONDITION
        ):
            return super().spectrum
        projection = known.vectors @ (self.xty * self.inverse_norms) / known.values
        found = replace(known, projection=projection)
        residual = self.response - self.fitted(found.solution * self.inverse_norms)
        return replace(found, least_loss=0.5 * float(residual @ residual))

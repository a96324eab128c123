"""The standardized design Z, known through its products so that X is never copied to make it."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, Indices, Mask, Matrix
from convexreg.design import iterative
from convexreg.design.centring import SMALL, Centred, centre
from convexreg.design.checks import Checks
from convexreg.design.columns import Columns
from convexreg.design.dense_products import few_products, gather, residual_products
from convexreg.design.inputs import Data, read_data
from convexreg.design.locator import Locator, locator_of
from convexreg.design.moments import QRMoments
from convexreg.design.sources import is_streamed
from convexreg.design.sparse_products import scaled_products
from convexreg.design.spectrum import Spectrum
from convexreg.design.stream import Stream
from convexreg.jit import njit
from convexreg.threads import product

ALL = slice(None)
MAX_DENSE_ENTRIES = 500_000_000
#: The largest dense matrix that a factorization of sparse X may need.
MAX_SPARSE_FACTOR_ENTRIES = 50_000_000
#: A second pass over so many entries finds them in the cache.
CACHED_ENTRIES = 500_000
QR_BLOCK_ENTRIES = 250_000
# The loss from a Gram matrix is off by about ε·(Σ|βⱼ|‖zⱼ‖)². Up to this multiple of ‖y‖,
# that is 2e-12 of the null loss.
MAX_GRAM_AMPLIFICATION = 100.0
# Below this share of the null loss, that error would be most of a loss's digits.
MIN_GRAM_LOSS = 1e-8


class Design:
    """Z and y such that the weighted squared loss, at the best intercept, is ½‖y − Zβ‖².

    Coefficient vectors are rows: methods take and return one row for each point of a path.
    """

    #: How many rows of coefficients there are, one after another in β.
    n_responses = 1

    #: For a design that `restrict` made, its columns in the one that it came from.
    chosen: Indices
    #: Of the path that was solved last, until it is evaluated.
    checks: Checks
    _evaluated: tuple[Floats, Floats, Floats] | None = None

    def __init__(
        self,
        centred: Centred,
        columns: Columns,
        fit_intercept: bool,
        standardize: bool,
        data: Data | None = None,
        to_user: Floats | None = None,
    ) -> None:
        self.centred, self.columns, self.data = centred, columns, data
        self.fit_intercept, self.standardize = fit_intercept, standardize
        self.n, self.p = centred.n, len(centred.squares)
        self.response = centred.response
        self.null_loss = 0.5 * float(self.response @ self.response)
        self.y_norm = (2 * self.null_loss) ** 0.5

        lengths, live = np.sqrt(centred.squares), centred.squares > 0
        #: coef = β · to_user
        self.to_user = np.ones(self.p) if to_user is None else to_user
        if standardize and to_user is None:
            np.divide(centred.total_weight**0.5, lengths, out=self.to_user, where=live)
        #: Z = centred columns · multiplier; 0 for a constant column
        self.multiplier = self.to_user * live
        self.norms = lengths * self.multiplier
        #: How many columns are not constant.
        self.n_live = int(np.count_nonzero(live))
        self.max_rank = min(self.n - fit_intercept, self.n_live)
        self.full_gram: Floats | None = None
        #: The last weights that `ridge_spectrum` was asked about, and its answer.
        self.last_ridge: tuple[Floats, Spectrum] | None = None

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        fit_intercept: bool = True,
        standardize: bool = True,
    ) -> Design:
        if is_streamed(X):
            X = Stream(X, y, sample_weight)
        if isinstance(X, Stream):
            return cls(
                X.centred(fit_intercept), X.columns(fit_intercept), fit_intercept, standardize
            )
        return cls.of_data(
            read_data(X, y, sample_weight, fit_intercept), fit_intercept, standardize
        )

    @classmethod
    def of_data(cls, data: Data, fit_intercept: bool, standardize: bool) -> Design:
        return cls(centre(data, fit_intercept), data.columns, fit_intercept, standardize, data)

    @property
    def shared(self) -> Design:
        """The design of one response, whose columns the others share."""
        return self

    @property
    def y_mean(self) -> Any:
        return self.centred.y_mean

    @property
    def n_intercepts(self) -> int:
        return self.fit_intercept * self.n_responses

    def user_units(self, betas: Floats, intercepts: Floats | None) -> tuple[Floats, Floats]:
        """Slopes and intercepts for X and y as given. The default intercept is the best one."""
        coefs = betas * self.to_user
        at_means = self.centred.y_mean if intercepts is None else intercepts
        return coefs, at_means - coefs @ self.centred.means

    @property
    def classes(self) -> Any:
        """For a classifier, the labels that y holds the positions of."""
        source = self.data or (self.centred.passes and self.centred.passes.stream.reading)
        return source and source.classes

    @cached_property
    def xty(self) -> Floats:
        known = self.centred.products
        return self.correlate(self.response) if known is None else known * self.multiplier

    @cached_property
    def inverse_norms(self) -> Floats:
        return 1 / self.lengths

    @cached_property
    def lengths(self) -> Floats:
        """‖zⱼ‖. A zero column gets the length of a standardized one."""
        return np.where(self.norms > 0, self.norms, self.centred.total_weight**0.5)

    @property
    def spreads(self) -> Floats:
        """The root mean square of each centred column, in the user's units."""
        return np.sqrt(self.centred.squares / self.centred.total_weight)

    @cached_property
    def locator(self) -> Locator:
        return locator_of(self.columns)

    @cached_property
    def is_identity(self) -> bool:
        """Whether X is the identity, so that the coefficients are a smoothed y."""
        if self.data is None or not self.n == self.p == self.n_live:
            return False
        X = self.data.X
        entries = np.count_nonzero(X.data if sparse.issparse(X) else X)
        return entries == self.n and bool((X.diagonal() == 1).all())

    def fitted(self, betas: Floats) -> Floats:
        """Zβ."""
        scaled, rows = betas * self.multiplier, self.centred.rows
        fitted = scaled @ rows.T if isinstance(rows, np.ndarray) else (rows @ scaled.T).T
        if self.centred.offset is not None:
            fitted -= np.multiply.outer(scaled @ self.centred.offset, self.centred.root_weights)
        return fitted

    def correlate(self, residuals: Floats) -> Floats:
        """Z'r. Residuals are centred already, so the columns' offset drops out."""
        rows = self.centred.rows
        if not isinstance(rows, np.ndarray) and residuals.ndim == 2 and len(residuals) > 1:
            return scaled_products(residuals, rows, self.multiplier)
        if not isinstance(rows, np.ndarray):
            products = (self._transposed @ residuals.T).T
        elif rows.size > SMALL and residuals.ndim == 2 and 1 < len(residuals) < 8:
            products = few_products(residuals, rows)
        else:
            products = np.ascontiguousarray(product(residuals, rows))
        products *= self.multiplier
        return products

    @cached_property
    def _transposed(self) -> Matrix:
        """SciPy takes as long to make this view as to multiply by 50,000 entries."""
        return self.centred.rows.T

    def evaluate(self, betas: Floats) -> tuple[Floats, Floats]:
        """The loss ½‖r‖² and the correlations Z'r at each β."""
        if self.has_gram:
            size = (np.abs(betas) @ self.norms).max()
            if size**2 <= 2 * self.null_loss * MAX_GRAM_AMPLIFICATION**2:
                correlations = self.xty - self.times_gram(betas)
                losses = self.null_loss - 0.5 * np.vecdot(betas, correlations + self.xty)
                if losses.min() >= MIN_GRAM_LOSS * self.null_loss:
                    return losses, correlations
        if len(betas) > 1 and (checks := self.__dict__.pop("checks", None)):
            return checks.complete(betas, self._evaluate_on_rows)
        if len(betas) > 1 or self.n * self.p <= SMALL:
            return self._evaluate_on_rows(betas)
        # A solver's last check and the certificate ask for the same pass over X.
        if (last := self._evaluated) is None or not np.array_equal(last[0], betas):
            self._evaluated = last = betas.copy(), *self._evaluate_on_rows(betas)
        return last[1].copy(), last[2].copy()

    def _evaluate_on_rows(self, betas: Floats) -> tuple[Floats, Floats]:
        rows, offset = self.centred.rows, self.centred.offset
        tall = len(betas) == 1 and rows.size > CACHED_ENTRIES and self.n >= self.p
        if tall and self.n_responses == 1 and _by_rows(rows):
            coef = betas[0] * self.multiplier
            level = 0.0 if offset is None else coef @ offset
            response = self.response + level * self.centred.root_weights
            squares, products = residual_products(rows, coef, response)
            return np.array([squares / 2]), products[None] * self.multiplier
        used = np.flatnonzero(betas.any(axis=0)) if self.p > 100 else np.arange(self.p)
        if len(used) * (8 if len(betas) < 8 else 2) < self.p:
            residuals = self.response - self.restrict(used).fitted(betas[:, used])
        else:
            residuals = self.response - self.fitted(betas)
        return 0.5 * np.vecdot(residuals, residuals), self.correlate(residuals)

    @property
    def has_gram(self) -> bool:
        return self.full_gram is not None

    def times_gram(self, betas: Floats) -> Floats:
        """Z'Zβ, if it `has_gram`."""
        assert self.full_gram is not None
        return betas @ self.full_gram

    def gram(self, columns: Indices | None = None) -> Floats:
        """Z'Z on the given columns, as a new array that the caller may overwrite."""
        if self.full_gram is not None:
            whole = self.full_gram
            return whole.copy() if columns is None else whole.take(columns, 0).take(columns, 1)
        if columns is not None:
            return self.restrict(columns).gram()
        gram = self.gram_rows()
        if 2 * self.p <= self.n:
            self.full_gram = gram.copy()
        return gram

    def gram_rows(self, which: slice | Indices = ALL) -> Floats:
        """These rows of Z'Z, computed afresh."""
        rows, offset, numbers = self.centred.rows, self.centred.offset, np.arange(self.p)[which]
        require_room(len(numbers), self.p, "The Gram matrix")
        block = product((rows if which is ALL else rows[:, which]).T, rows, which is ALL)
        block = block.toarray(order="C") if sparse.issparse(block) else block
        shift = np.zeros(self.p) if offset is None else offset * self.centred.total_weight**0.5
        _centre_and_scale(block, numbers, shift, self.multiplier)
        return block

    def matrix(self, scales: Floats | float = 1.0) -> Floats:
        """Z itself, with its columns times these, as a new dense array."""
        rows = self.centred.rows
        limit = MAX_SPARSE_FACTOR_ENTRIES if sparse.issparse(rows) else MAX_DENSE_ENTRIES
        require_room(rows.shape[0], self.p, "A dense copy of X", limit)
        return self._standardized(rows, self.centred.root_weights, self.multiplier * scales)

    def with_row_gram(self, scales: Floats) -> tuple[Any, Floats]:
        """Z with its columns times these, dense unless X is thin; and that times its transpose."""
        if iterative.is_thin(self):
            return (operator := iterative.Scaled(self, scales)), operator.row_gram()
        return (matrix := self.matrix(scales)), product(matrix, matrix.T, symmetric=True)

    def factor(self) -> Floats:
        """The triangular factor of [Z, y], by QR on a block of rows at a time."""
        rows, roots = self.centred.rows, self.centred.root_weights
        rows = rows.tocsr() if sparse.issparse(rows) else rows
        factor, step = np.zeros((0, self.p + 1)), max(QR_BLOCK_ENTRIES // (self.p + 1), 4 * self.p)
        for start in range(0, len(roots), step):
            part = slice(start, start + step)
            block = self._standardized(rows[part], roots[part], self.multiplier)
            factor = QRMoments.absorb(factor, np.column_stack([block, self.response[part]]))
        return factor

    def _standardized(self, rows: Matrix, root_weights: Floats, scales: Floats) -> Floats:
        dense, offset = rows.toarray() if sparse.issparse(rows) else rows, self.centred.offset
        if offset is None:
            return dense * scales
        dense = dense - (offset if (root_weights == 1).all() else np.outer(root_weights, offset))
        dense *= scales
        return dense

    @property
    def factor_fits(self) -> bool:
        """Whether `spectrum` is allowed the room that it needs."""
        entries = min(self.n, self.p) * self.p
        return entries <= MAX_SPARSE_FACTOR_ENTRIES or not sparse.issparse(self.centred.rows)

    @property
    def can_factor(self) -> bool:
        """Whether `spectrum` takes a reasonable time and memory, or is known already."""
        small = self.p <= 3000 or len(self.response) * self.p <= 50_000_000
        return small or "spectrum" in self.__dict__

    @cached_property
    def spectrum(self) -> Spectrum:
        """Of Z with unit columns, so that the rank does not depend on anyone's units."""
        unit, found = self.inverse_norms, None
        if 0 < 2 * self.n_live < self.p and self.p > self.n:  # as after a first stage
            part = self.restrict(live := np.flatnonzero(self.norms)).spectrum
            vectors = np.zeros((part.rank, self.p))
            vectors[:, live] = part.vectors
            return Spectrum(part.values, vectors, part.projection, part.least_loss)
        if sparse.issparse(self.centred.rows):
            what = "The dense factor that least squares needs of this sparse X"
            require_room(min(self.n, self.p), self.p, what, MAX_SPARSE_FACTOR_ENTRIES)
        if self.max_rank == self.n_live:
            gram = self.gram() * unit * unit[:, None]
            found = Spectrum.of_gram(gram, self.xty * unit, self.null_loss, self.max_rank)
        if found is None and self.n > self.p:
            factor = self.factor()
            found = Spectrum.of_matrix(factor[:, :-1] * unit, factor[:, -1], self.n)
        if found is None:
            found = Spectrum.of_wide(*self.with_row_gram(unit), self.response, self.max_rank)
            found = found or Spectrum.of_matrix(self.matrix(unit), self.response, self.n)
        found.explicit[:, self.norms == 0] = 0.0
        return found

    @property
    def rank(self) -> int:
        return self.max_rank if iterative.has_max_rank(self) else self.spectrum.rank

    @cached_property
    def dependent_columns(self) -> Mask | None:
        """By products with X, where those have `patience`; None if they do not settle."""
        return iterative.dependent_columns(self)

    @cached_property
    def full_rank(self) -> bool:
        """Whether least squares is unique, the constant columns aside."""
        if self.max_rank < self.n_live:
            return False
        if iterative.patience(self) and (found := self.dependent_columns) is not None:
            return not found[self.norms > 0].any()
        return self.spectrum.rank == self.n_live

    @cached_property
    def reduced(self) -> tuple[Floats, Floats, float]:
        """R, q and c with loss = ½‖q − Rβ‖² + c. R is triangular, or Z itself if that is wide."""
        if self.n <= self.p:
            return self.matrix(), self.response, 0.0
        spectrum = self.spectrum
        if spectrum.rank == 0:
            return np.zeros((1, self.p)), np.zeros(1), self.null_loss
        rotation, factor = np.linalg.qr(spectrum.values[:, None] * spectrum.vectors)
        return factor * self.norms, spectrum.projection @ rotation, spectrum.least_loss

    def pilot(self, shrunk: bool = False) -> Floats:
        """Least squares; or if that is not unique, ridge with 1% added to the diagonal of Z'Z."""
        spectrum = self.spectrum
        ridge = 0.0 if self.full_rank and not shrunk else 0.01
        along = spectrum.projection * spectrum.values / (spectrum.values**2 + ridge)
        return along @ spectrum.vectors * self.inverse_norms

    def rescaled(self, standardize: bool) -> Design:
        """The same data, standardized or not."""
        if standardize == self.standardize:
            return self
        return Design(self.centred, self.columns, self.fit_intercept, standardize, self.data)

    def reweighted(self, factor: float) -> Design:
        """The same rows and the same scaling, with every weight multiplied by this factor."""
        assert self.data is not None
        data = replace(self.data, weights=factor * self.centred.root_weights**2)
        design = self._like(centre(data, self.fit_intercept), data, self.to_user)
        return design if design.n_live == self.n_live else design.without(self.norms == 0)

    def scaled_by(self, to_user: Floats) -> Design:
        """The same centred rows, scaled as another design is."""
        return self._like(self.centred, self.data, to_user)

    def _like(self, centred: Centred, data: Data | None, to_user: Floats) -> Design:
        return Design(centred, self.columns, self.fit_intercept, self.standardize, data, to_user)

    def restrict(self, columns: Indices) -> Design:
        """The design with these columns alone."""
        whole = self.centred
        rows = whole.rows
        part = replace(
            whole,
            rows=_columns_of(rows, columns),
            offset=None if whole.offset is None else whole.offset[columns],
            squares=whole.squares[columns] * (self.multiplier[columns] > 0),
            means=whole.means[columns],
        )
        part.products = None if whole.products is None else whole.products[columns]
        settings = self.fit_intercept, self.standardize, None, self.to_user[columns]
        design = Design(part, Columns(len(columns)), *settings)
        design.full_gram = None if self.full_gram is None else self.gram(columns)
        design.chosen = columns
        return design

    def excluding(self, weights: Floats) -> tuple[Design, Floats]:
        """Turn infinite penalty weights into columns that play no part, and finite weights."""
        if weights.max() < np.inf:
            return self, weights
        return self.without(np.isinf(weights)), np.where(np.isinf(weights), 1.0, weights)

    def without(self, excluded: Mask) -> Design:
        """The same columns, but with the excluded ones' slopes 0 whatever β says."""
        centred = copy.copy(self.centred)
        centred.squares = centred.squares * ~excluded
        design = self._like(centred, self.data, self.to_user * ~excluded)
        if self.full_gram is not None:
            design.full_gram = self.full_gram * np.outer(~excluded, ~excluded)
        return design


def _columns_of(rows: Matrix, columns: Indices) -> Matrix:
    if not _by_rows(rows):
        return rows[:, columns]
    if rows.size <= SMALL:
        return rows.take(columns, axis=1)
    return gather(rows, np.arange(rows.shape[1])[columns])


def _by_rows(rows: Matrix) -> bool:
    return isinstance(rows, np.ndarray) and rows.flags.c_contiguous


@njit(cache=True)
def _centre_and_scale(block: Floats, rows: Indices, shift: Floats, scales: Floats) -> None:
    for row in range(len(block)):
        own_shift, own_scale = shift[rows[row]], scales[rows[row]]
        for j in range(len(scales)):
            block[row, j] = (block[row, j] - own_shift * shift[j]) * (own_scale * scales[j])


def require_room(rows: int, columns: int, what: str, limit: int = MAX_DENSE_ENTRIES) -> None:
    if rows * columns > limit:
        raise ValueError(
            f"{what} would have {rows:,} × {columns:,} entries; the limit is {limit:,}. "
            "Use fewer columns, or a sparse penalty with solver='auto'."
        )

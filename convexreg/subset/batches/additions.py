"""The subsets with one group more than a given one. Two cheap bounds rule most of them out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from convexreg.arrays import Floats, Indices, Mask
from convexreg.subset.batches.fits import BATCH_ENTRIES, SubsetFits
from convexreg.subset.batches.kernels import Batch, Fits, Goals
from convexreg.subset.batches.samples import SmoothSample

#: So many of the most promising groups are fitted first, to get a limit for the others.
LEADERS = 8
#: The rows of the first core, for each feature; and the steps of a fit on one.
CORE_ROWS, CORE_STEPS = 12, 10
#: Where the base leaves less of a column, the first step is mostly rounding.
CANCELLED = 1e-7


class Additions:
    """To the base, which is the fit on the optional groups `inside`."""

    def __init__(self, fits: SubsetFits, inside: Mask) -> None:
        self.fits, self.sample, (places, counts) = fits, fits.sample, fits.places(inside[None])
        self.base, self.places = fits.fit(places, counts), places[0]
        self.features = fits.features(self.places[:: fits.each] // fits.each)
        self.columns = fits.variables(self.features)
        self.eta = self.sample.origin + self.base.x @ self.columns
        #: Minus the loss's gradient in the base's variables.
        self.pull = self.columns @ self.base.residuals[0]

    def below(self, groups: Indices, limit: Callable[[], float]) -> Iterator[tuple[Indices, Fits]]:
        """Fit those whose cost may be below the limit, which the caller lowers as they come.

        It yields often, if only an empty batch, so that the caller can watch the clock.
        """
        fits, screens = self.fits, self.base.converged[0]
        groups = groups[np.argsort(-self.promise()[groups], kind="stable")]
        widths, entries = np.diff(fits.starts)[groups], self._entries(groups)
        kinds = 64 * widths + np.frexp(entries)[1]
        if limit() > 0.999 * self.base.bounds[0] and len(groups) > 8 * LEADERS:
            kinds[:LEADERS] *= -1
        for kind in np.unique(kinds):
            width, most = widths[kinds == kind][0], entries[kinds == kind].max()
            count = BATCH_ENTRIES // ((most + CORE_ROWS * (len(self.features) + 1)) * fits.each**2)
            for some in _split(groups[kinds == kind], max(count, fits.batch_size(0))):
                some = self._sift(some, most, limit()) if screens else some
                for few in _split(some, fits.batch_size(len(self.places) + width)):
                    places = fits.starts[few, None] + np.arange(width)
                    if screens and len(few) and isinstance(self.sample, SmoothSample):
                        hopeful = self._by_first_step(self.sample, places) < limit()
                        few, places = few[hopeful], places[hopeful]
                    yield few, self._fit(places, limit()) if len(few) else self.base

    def promise(self) -> Floats:
        """For each optional group, the squared slopes of the loss along its unit columns."""
        design, penalty = self.fits.design, self.fits.problem.penalty
        residuals = self.base.residuals.reshape(-1, design.n) / design.centred.root_weights
        squares = ((design.correlate(residuals) * design.inverse_norms) ** 2).sum(axis=0)
        return penalty.totals(squares)

    def _fit(self, added: Indices, limit: float) -> Fits:
        count, ones = len(added), np.ones((len(added), 1), np.intp)
        places = np.hstack([ones * self.places, added])
        starts = np.hstack([ones * self.base.x, np.zeros(added.shape)])
        goals = Goals.below(np.full(count, limit))
        return self.fits.fit(places, np.full(count, places.shape[1]), starts, goals)

    def _by_first_step(self, sample: SmoothSample, places: Indices) -> Floats:
        """The bound at the base's own η, where all the fits share their derivatives."""
        fits, base, (count, width) = self.fits, self.base, places.shape
        added = fits.variables(fits.features(places[:, :: fits.each].ravel() // fits.each))
        curved = sample.likelihood.hessian_product(self.eta[0], added)
        shared = curved @ self.columns.T
        along, left = shared @ base.inverses[0], self.pull - fits.ridge[self.places] * base.x[0]
        pulls = (added @ base.residuals[0] - along @ left).reshape(count, width, 1)
        added, curved, shared, along = (
            each.reshape(count, width, each.shape[1]) for each in (added, curved, shared, along)
        )
        whole = curved @ added.mT + fits.ridge[places][:, None] * np.eye(width)
        values, vectors = np.linalg.eigh(whole - along @ shared.mT)
        sound = values[:, 0] > CANCELLED * whole.max(axis=(1, 2))
        steps = (vectors @ (vectors.mT @ pulls / np.where(sound, values.T, 1).T[..., None])).mT
        moves = np.einsum("ij,ijk->ik", steps[:, 0], added) - (steps @ along)[:, 0] @ self.columns
        gains = sample.most_gain((steps @ pulls).ravel(), moves, sample.derivatives(self.eta)[1])
        return np.where(sound, base.bounds[0] - gains, -np.inf)

    def _entries(self, groups: Indices) -> Indices:
        """How many rows each group touches, if it is one sparse column; and otherwise all."""
        fits, entries = self.fits, np.full(len(groups), self.fits.design.n)
        if fits.is_sparse and self.sample.by_rows:
            alone = np.diff(fits.starts)[groups] == fits.each
            entries[alone] = np.diff(fits.sparse_columns.indptr)[self._sources(groups[alone])]
        return entries

    def _sources(self, groups: Indices) -> Indices:
        return self.fits.sources[self.fits.starts[groups] // self.fits.each]

    def _sift(self, groups: Indices, entries: int, limit: float) -> Indices:
        """Those that no core rules out. They touch so many rows at most."""
        size = CORE_ROWS * (len(self.features) + 1)
        while 3 * (size + entries) < self.fits.design.n:
            for relieved in (True, False) if self.sample.can_run_off else (False,):
                parts = _split(groups, BATCH_ENTRIES // (size + entries) + 1)
                if len(groups):
                    kept = [self._survive_core(part, size, relieved, limit) for part in parts]
                    groups = groups[np.concatenate(kept)]
            size *= 8
        return groups

    def _survive_core(self, groups: Indices, size: int, relieved: bool, limit: float) -> Mask:
        """Fit each column on its own rows and a core, with tangents for the other rows.

        Newton's method finds no bound for a column that separates its rows, unless `relieved`.
        """
        fits, base, matrix, count = self.fits, self.base, self.fits.sparse_columns, len(groups)
        core, sources = self._leading_rows[:size], self._sources(groups)
        lengths = np.diff(matrix.indptr)[sources]
        stored = np.arange(lengths.max()) < lengths[:, None]
        at = (matrix.indptr[sources, None] + np.arange(stored.shape[1])) * stored
        rows = np.hstack([np.tile(core, (count, 1)), matrix.indices[at]])
        own = np.hstack([np.zeros((count, size)), matrix.data[at] * stored])
        # A row that is in both counts once, among the column's own.
        counted = np.hstack([np.ones((count, size), bool), stored])
        fit, entry = np.nonzero(stored & (self._ranks[rows[:, size:]] < size))
        counted[fit, self._ranks[rows[fit, size + entry]]] = False

        features = np.concatenate([self.features[:, rows].swapaxes(0, 1), own[:, None]], axis=1)
        moves, sample = fits.variables(features * counted[:, None]), self.sample.on(rows, counted)
        width, known = moves.shape[1], len(self.places)
        ridge, tilt, starts = np.zeros((3, count, width))
        ridge[:, :known], starts[:, :known] = fits.ridge[self.places], base.x
        ridge[:, known:] = 2 * fits.problem.penalty.ridge
        residuals = self.sample.entries(base.residuals, rows)
        tilt[:, :known] = self.pull - np.vecdot(moves[:, :known], residuals[:, None])
        rest = base.bounds[0] - sample.values(self.sample.entries(self.eta, rows))
        rest -= np.vecdot(starts, ridge * starts / 2 - tilt)
        if relieved:
            others = sample.relieved(own, residuals)
            rest, sample = rest + sample.least - others.least, others
        places = np.arange(count * width).reshape(count, width)
        columns = np.ascontiguousarray(moves.reshape(places.size, -1))
        batch = Batch(columns, places, np.full(count, width), ridge, tilt)
        goals = Goals(limit - rest, limit - rest, np.full(count, -np.inf))
        return sample.fit(batch, starts, goals, CORE_STEPS).bounds < goals.closing

    @cached_property
    def _leading_rows(self) -> Indices:
        """First those that do most to hold the base's variables in place."""
        weighted = self.features * self.sample.stiffness(self.eta) ** 0.5
        return np.argsort(-(np.linalg.qr(weighted.T)[0] ** 2).sum(axis=1), kind="stable")

    @cached_property
    def _ranks(self) -> Indices:
        return np.argsort(self._leading_rows)


def _split(groups: Indices, size: int) -> list[Indices]:
    return np.split(groups, range(size, len(groups), size))

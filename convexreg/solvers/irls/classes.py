"""A working set of the multinomial loss: some columns of the one Z for each class."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, Indices, Matrix
from convexreg.model.responses import MultinomialRisk
from convexreg.solvers.irls.columns import (
    DAMPING,
    LEAST_ROUGH_WORK,
    PIECE_ENTRIES,
    ROUGH_DAMPING,
    Columns,
    Dense,
    Sparse,
)


class ByClass(Columns):
    """Each class has its own `Columns`, with its own intercept."""

    risk: MultinomialRisk

    def __init__(self, risk: MultinomialRisk, columns: Indices, basis: Matrix | None) -> None:
        super().__init__(risk)
        design, intercepts = risk.design, len(risk.constant_moves)
        self.width = len(columns) + intercepts
        if ((factors := design.factors[columns]) != 1).any():
            scales = sparse.diags_array(factors, format="csr")
            basis = scales if basis is None else scales @ basis
        #: For each class that has any: its places in a point, and its columns.
        self.parts: dict[int, tuple[Indices, Columns]] = {}
        for k in range(design.n_responses):
            own = np.flatnonzero(design.owners[columns] == k)
            if len(places := np.append(own, len(columns) + k) if intercepts else own):
                part = None if basis is None else basis[own][:, own]
                self.parts[k] = (
                    places,
                    Columns.of(risk.one_class, design.sources[columns[own]], part),
                )

    def moves(self, points: Floats) -> Floats:
        moves = np.zeros((len(points), *self.risk.likelihood.shape))
        for k, (places, part) in self.parts.items():
            moves[:, k] = part.moves(points.take(places, axis=1))
        return moves.reshape(len(points), -1)

    def correlate(self, residuals: Floats) -> Floats:
        tables = residuals.reshape(-1, *self.risk.likelihood.shape)
        products = np.empty((len(tables), self.width))
        for k, (places, part) in self.parts.items():
            products[:, places] = part.correlate(tables[:, k])
        return products

    def weighted_gram(self, weights: Floats, rough: bool) -> Floats:
        raise NotImplementedError("The classes' Hessian is not diagonal.")

    def hessian(self, eta: Floats, width: int, rough: bool) -> Floats:
        """Z'·w·pₖ·(δₖₗ − pₗ)·Z between the classes k and l."""
        likelihood = self.risk.likelihood
        fit, rough = likelihood.fit(eta[None]), rough and len(eta) * width**2 > LEAST_ROUGH_WORK
        roots = fit.probabilities[0] * np.sqrt(likelihood.weights)
        weights = np.maximum(likelihood.hessian_diagonal(fit)[0], 1e-8 * np.abs(fit.residuals[0]))
        hessian, first = -self._gram(roots, rough), 0
        for k, (places, part) in self.parts.items():
            own = slice(first, first := first + len(places))
            hessian[own, own] = part.weighted_gram(weights[k] + 1e-100, rough)
        # It is singular along a move common to the classes, where the errors of all blocks add up.
        hessian.reshape(-1)[:: width + 1] *= 1 + len(roots) * (
            4 * ROUGH_DAMPING if rough else DAMPING
        )
        order = np.argsort(np.concatenate([places for places, _ in self.parts.values()]))
        return hessian.take(order, 0).take(order, 1)

    def _gram(self, roots: Floats, rough: bool) -> Floats:
        """Of all the columns, class after class, with each class's rows scaled by its roots."""
        dense = {k: part for k, (_, part) in self.parts.items() if isinstance(part, Dense)}
        thin = {k: part for k, (_, part) in self.parts.items() if isinstance(part, Sparse)}
        if thin:
            rows = sparse.vstack([part.rows * roots[k] for k, part in thin.items()], "csr")
            maps = sparse.block_diag([part.map for part in thin.values()], "csr")
            return maps.T @ (maps.T @ (rows @ rows.T).toarray()).T
        scales = np.ones(self.width)
        blocks = [part.rows for part in dense.values()]
        if rough:
            blocks, lengths = zip(*(part.unit_rows for part in dense.values()), strict=True)  # type: ignore[assignment]
            scales = np.concatenate(lengths) * roots.max()
            roots = np.where(roots > 1e-12 * roots.max(), roots / roots.max(), 0).astype("f4")
        gram, step = np.zeros((self.width,) * 2), max(PIECE_ENTRIES // self.width, 2 * self.width)
        for first in range(0, roots.shape[1], step):
            rows = slice(first, first + step)
            piece = np.vstack(
                [each[:, rows] * roots[k, rows] for k, each in zip(dense, blocks, strict=True)]
            )
            gram += piece @ piece.T
        gram *= scales
        gram *= scales[:, None]
        return gram

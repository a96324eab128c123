"""A sum over rows beyond memory, known by the passes that evaluate it at many points at once.

A linear predictor is fixed by its values at p + 1 pivots: the columns' means, and one spread
further along each column. Those values stand for η here, so whatever knows a `SmoothRisk` through
its likelihood, such as the certificate, needs no rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from convexreg.arrays import Floats
from convexreg.design import Data, Design
from convexreg.design.blocks import moments_by_part
from convexreg.design.moments import Moments, QRMoments
from convexreg.design.passes import Passes
from convexreg.losses import Likelihood, RowLoss
from convexreg.model.risk import NEEDS_ROWS
from convexreg.model.smooth import SMALL_MOVE, Expansion, SmoothRisk, require_finite, square_root

#: A pass gathers no more Hessians than this, nor more entries of them unless two hold more.
MAX_HESSIANS, MAX_HESSIAN_ENTRIES = 10, 40_000_000
#: The furthest that one step moves the predictor, in the root mean square over the rows.
LONGEST_STEP = 4.0


@dataclass
class Sums:
    """What a pass finds at each point, in the scaled columns' slopes and then the constant."""

    values: Floats
    #: Minus the gradients.
    pulls: Floats
    #: The constant's row of each Hessian; and all of it, at some of the points.
    bends: Floats
    hessians: Floats
    least: float
    #: The largest norm of a row.
    radius: float

    def __add__(self, other: Sums) -> Sums:
        sums: dict[str, Any] = {
            name: value + getattr(other, name) for name, value in vars(self).items()
        }
        return replace(Sums(**sums), radius=max(self.radius, other.radius))


class StreamLikelihood(Likelihood):
    """f of the predictor at the pivots, the mean last. It remembers the points of recent passes."""

    def __init__(self, passes: Passes, loss: RowLoss) -> None:
        self.passes, self.loss, self.dispersed = passes, loss, loss.dispersed
        self.most_hessians = int(
            np.clip(MAX_HESSIAN_ENTRIES // len(passes.means) ** 2, 2, MAX_HESSIANS)
        )
        self.radius = np.inf
        #: The best constant, once it is known.
        self.constant: float | None = None
        self._points: dict[bytes, tuple[float, Floats, Floats]] = {}
        self._hessians: dict[bytes, Floats] = {}
        self._path: list[Floats] = []

    def read(self, etas: Floats, with_hessian: Sequence[int] = ()) -> Sums:
        """One pass."""
        task = partial(_sums, self.loss, _slopes(etas), list(with_hessian))
        sums = self.passes.sum(task, len(etas))
        self.least, self.radius = sums.least, sums.radius
        keys = [eta.tobytes() for eta in etas]
        self._points |= zip(
            keys, zip(sums.values, sums.pulls, sums.bends, strict=True), strict=True
        )
        if len(with_hessian):
            self._hessians = dict(zip((keys[k] for k in with_hessian), sums.hessians, strict=True))
        return sums

    def forget(self, etas: Floats) -> None:
        """Of points that were only steps on the way."""
        for eta in etas:
            self._points.pop(eta.tobytes(), None)

    def values(self, etas: Floats) -> Floats:
        return self._known(etas, 0)

    def pulls(self, etas: Floats) -> Floats:
        return self._known(etas, 1)

    def residuals(self, etas: Floats) -> Floats:
        return _at_pivots(self.pulls(etas))

    def curvatures(self, etas: Floats) -> Floats:
        """The Hessian's row sums, which are exact for a move of the constant."""
        return _at_pivots(self._known(etas, 2))

    def hessian(self, eta: Floats) -> Floats:
        """The same pass serves the next points of the path that was last asked for."""
        if (key := eta.tobytes()) not in self._hessians:
            keys = [each.tobytes() for each in self._path]
            batch = self._path[keys.index(key) :][: self.most_hessians] if key in keys else [eta]
            self.read(np.array(batch), range(len(batch)))
        return self._hessians[key]

    def hessian_at(self, eta: Floats) -> Callable[[Floats], Floats]:
        return lambda moves: _at_pivots(_slopes(moves) @ self.hessian(eta))

    def _known(self, etas: Floats, part: int) -> Floats:
        self._path = list(etas.copy()) if len(etas) > 1 else self._path
        if new := [eta for eta in etas if eta.tobytes() not in self._points]:
            self.read(np.array(new))
        return np.array([self._points[eta.tobytes()][part] for eta in etas])


class StreamRisk(SmoothRisk):
    """Its design only stands in for the rows, with their cross-products."""

    streamed = True
    likelihood: StreamLikelihood

    def __init__(self, design: Design, loss: RowLoss, passes: Passes) -> None:
        self.design, self.loss, self.has_intercept = design, loss, design.fit_intercept
        self.likelihood = passes.known.setdefault(repr(loss), StreamLikelihood(passes, loss))
        #: The slopes of the scaled columns are β times this.
        self.units = design.multiplier * passes.spreads
        self.response_norm = self._root_total = design.centred.total_weight**0.5
        self.offset = None  # the passes add it
        if self.likelihood.constant is None:
            self.likelihood.constant = self._best_constant() if self.has_intercept else 0.0
        self.null_intercept = self.likelihood.constant
        self.null_eta = np.full(design.p + 1, self.null_intercept)
        self.null_value = float(self.likelihood.values(self.null_eta[None])[0])
        self.least = self.likelihood.least

    @property
    def matrix(self) -> NoReturn:  # type: ignore[override]
        raise ValueError(NEEDS_ROWS)

    @property
    def sample_size(self) -> int:
        return self.design.n

    @property
    def constant_moves(self) -> Floats:
        return np.ones((int(self.has_intercept), self.design.p + 1))

    def recession(self) -> None:
        """Only the steps themselves can show that there is no optimum."""

    def moves(self, betas: Floats) -> Floats:
        return np.column_stack([betas * self.units, np.zeros(len(betas))])

    def correlate(self, residuals: Floats) -> Floats:
        return residuals[..., :-1] * self.units

    def is_small(self, etas: Floats, moves: Floats) -> Floats:
        slopes = _slopes(moves)
        farthest = self.likelihood.radius * np.linalg.norm(slopes[..., :-1], axis=-1)
        return farthest + np.abs(slopes[..., -1]) <= SMALL_MOVE

    def expansion(self, beta: Floats, intercept: float) -> Expansion:
        eta = self.predictor(beta[None], np.array([intercept]))
        hessian = self.likelihood.hessian(eta[0])
        return self.model(hessian, self.likelihood.pulls(eta)[0], beta, intercept)

    def model(self, hessian: Floats, pull: Floats, beta: Floats, intercept: float) -> Expansion:
        """With any Hessian, in the terms of `Sums`."""
        units = np.append(self.units, [1.0] * self.has_intercept)
        own = slice(len(units))
        root = square_root(hessian[own, own] * units * units[:, None], pull[own] * units)
        return self._least_squares(*root, beta, intercept)

    def working_design(self, eta: Floats) -> Design:
        """Fisher scoring's least squares at η: the response is the working residual."""
        passes, intercept = self.likelihood.passes, self.has_intercept
        moments = passes.sum(partial(_working_moments, self.likelihood.loss, _slopes(eta)))
        scales = np.append(passes.spreads, 1.0)
        origin = moments.origin * scales + np.append(passes.means, 0.0)
        given = {"shift": moments.shift * scales, "spread": moments.spread * scales}
        centred = replace(moments, origin=origin, **given).centred(intercept)
        assert centred is not None
        return Design(centred, self.design.columns, intercept, False)

    def pearson(self, beta: Floats, intercept: float) -> float:
        working = self.working_design(self.predictor(beta[None], np.array([intercept]))[0])
        return 2 * working.null_loss + working.centred.total_weight * working.centred.y_mean**2

    def _best_constant(self) -> float:
        likelihood, mean = self.likelihood, np.array([self.design.centred.y_mean])
        constant = require_finite(likelihood.loss.start(mean, np.ones(1), None))
        if likelihood.passes.stream.source.given["offset"] is not None:
            total, weight = likelihood.passes.sum(partial(_weighted_start, likelihood.loss))
            constant = total / weight if weight else constant
        low, high = -np.inf, np.inf
        for _ in range(100):
            sums = likelihood.read(np.full((1, self.design.p + 1), constant), [0])
            step = sums.pulls[0, -1] / max(sums.bends[0, -1], abs(sums.pulls[0, -1]) / LONGEST_STEP)
            if abs(step) <= 1e-12 * (1 + abs(constant)):
                break
            low, high = (constant, high) if step > 0 else (low, constant)
            constant = constant + step if low < constant + step < high else (low + high) / 2
        return float(constant)


def _slopes(etas: Floats) -> Floats:
    """The slopes and the constant, from the values at the pivots."""
    return np.concatenate([etas[..., :-1] - etas[..., -1:], etas[..., -1:]], axis=-1)


def _at_pivots(gradients: Floats) -> Floats:
    """The transpose of `_slopes`."""
    rest = gradients[..., -1:] - gradients[..., :-1].sum(axis=-1, keepdims=True)
    return np.concatenate([gradients[..., :-1], rest], axis=-1)


def _predictor(points: Floats, rows: Data) -> Floats:
    etas = points[..., :-1] @ rows.X.T + points[..., -1:]
    return etas if rows.offset is None else etas + rows.offset


def _sums(loss: RowLoss, points: Floats, with_hessian: list[int], rows: Data) -> Sums:
    assert rows.weights is not None
    likelihood, etas = loss.likelihood(rows.y, rows.weights), _predictor(points, rows)
    columns, curvatures = (
        np.column_stack([rows.X, np.ones(len(rows.y))]),
        likelihood.curvatures(etas),
    )
    hessians = np.empty((len(with_hessian), *columns.shape[1:] * 2))
    for hessian, roots in zip(hessians, np.sqrt(curvatures[with_hessian]), strict=True):
        weighted = columns * roots[:, None]
        np.matmul(weighted.T, weighted, out=hessian)
    pulls, radius = likelihood.residuals(etas) @ columns, np.vecdot(rows.X, rows.X).max() ** 0.5
    values = likelihood.values(etas)
    return Sums(values, pulls, curvatures @ columns, hessians, likelihood.least, radius)


def _weighted_start(loss: RowLoss, rows: Any) -> Floats:
    start = loss.start(rows.y, rows.weights, rows.offset)
    return np.array([start, 1.0]) * rows.weights.sum() if np.isfinite(start) else np.zeros(2)


def _working_moments(loss: RowLoss, point: Floats, rows: Any) -> Moments:
    likelihood = loss.likelihood(rows.y, rows.weights)
    residuals, weights = likelihood.working_residuals(_predictor(point, rows))
    return moments_by_part(QRMoments, rows.X, residuals, weights, np.zeros(len(weights), np.intp))[
        0
    ]

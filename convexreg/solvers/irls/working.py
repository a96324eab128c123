"""Newton's method on a working set, for several λ at once.

The gradient is always the true one. The Hessian is taken once, in the middle of the batch, and
Anderson's mixing makes up for its error.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convexreg.arrays import Floats, Indices
from convexreg.atoms.profile import pointer
from convexreg.design.allowance import Allowance
from convexreg.model import Problem
from convexreg.model.smooth import SmoothRisk
from convexreg.penalties.blocks import Blocks, linear
from convexreg.solvers.irls import trail
from convexreg.solvers.irls.classes import ByClass
from convexreg.solvers.irls.columns import Columns
from convexreg.solvers.irls.model import Model

#: The most gradients that one Hessian is used for.
MAX_TURNS = 16
#: How many earlier turns are mixed in.
DEPTH = 3
#: After a turn with a larger KKT residual, float32 is enough for the next gradient.
ROUGH_ERROR = 2e-2


class Batch(NamedTuple):
    #: The coefficients and their correlations.
    pairs: Floats
    #: Unless the working set has every column.
    residuals: Floats
    #: The KKT residuals.
    errors: Floats
    turns: int


class WorkingSet:
    """Some whole blocks of the penalty, and the intercepts as further blocks that are free.

    A pair is an array of coefficients and one of their correlations, with a row for each point.
    """

    def __init__(self, problem: Problem, columns: Indices) -> None:
        assert isinstance(problem.risk, SmoothRisk)
        self.risk, p = problem.risk, problem.design.p
        self.whole = len(columns) == p
        self.penalty = penalty = (
            problem.penalty if self.whole else problem.penalty.restrict(columns)
        )
        blocks, self.intercepts = penalty.blocks(), len(self.risk.constant_moves)
        assert blocks is not None
        order, added = blocks.columns, np.arange(self.intercepts)
        self.columns, self.slopes = columns[order], len(columns)
        #: Where its coordinates are among all the slopes and the intercepts.
        self.places = np.append(self.columns, p + added)
        lengths = problem.design.lengths[self.columns]
        self.basis: Any = None
        if penalty.basis is not None:
            self.basis, self.root = (
                each[order][:, order] for each in (penalty.basis, penalty.root)
            )
            lengths = lengths @ abs(self.basis)
        self.units = 1 / np.append(lengths, 0 * added + self.risk.response_norm)
        sizes = np.diff(blocks.starts)
        self.kinks = blocks.l1 + np.repeat(blocks.weights / np.sqrt(sizes), sizes)
        self.blocks = Blocks(
            np.arange(len(self.places)),
            np.append(blocks.starts, self.slopes + 1 + added),
            np.append(blocks.weights, 0 * added),
            np.append(blocks.l1, 0 * added),
            np.append(blocks.l2, 0 * added),
            blocks.a,
            blocks.b,
        )
        self.profile, self.linear = pointer(penalty.profile), penalty.profile is linear
        make: Any = ByClass if problem.design.n_responses > 1 else Columns.of
        self.products: Columns = make(self.risk, self.columns, self.basis)

    def gather(self, pairs: Floats) -> Floats:
        """In its own coordinates, from pairs on its `places`."""
        pairs = np.ascontiguousarray(pairs)
        if self.basis is not None:
            own = pairs[..., : self.slopes]
            own[0], own[1] = own[0] @ self.root.T, own[1] @ self.basis
        return pairs

    def expand(self, pairs: Floats, residuals: Floats) -> Floats:
        """For each point, its pair on all the slopes and the intercepts."""
        p = self.risk.design.p
        out = np.zeros((pairs.shape[1], 2, p + self.intercepts))
        out[:, :, self.places] = pairs.transpose(1, 0, 2)
        if self.basis is not None:
            out[:, 0, self.columns] = pairs[0, :, : self.slopes] @ self.basis.T
            out[:, 1, self.columns] = pairs[1, :, : self.slopes] @ self.root
        if not self.whole:
            out[:, 1, :p] = self.risk.correlate(residuals)
        return out

    def model(self, eta: Floats, lams: Floats, points: Floats, rough: bool) -> Model:
        """With the Hessian at η, for steps near these points."""
        gram = self.products.hessian(eta, len(self.places), rough)
        return Model(gram, self.blocks, self.profile, self.linear, lams, points)

    def error(self, lams: Floats, pair: Floats, allowance: Allowance) -> float:
        """The KKT residual of one point."""
        turns, live = np.empty((1, 1, 3, len(self.places))), np.arange(1)
        scales = self.units, self.kinks, allowance.noise[0], allowance.floor[0]
        return trail.record(turns, 0, live, *pair, self.blocks, self.profile, lams, *scales)[0]

    def converge(
        self, lams: Floats, guesses: Floats, target: float, allowance: Allowance, rough: bool
    ) -> Batch:
        products, count, width = self.products, len(lams), len(self.places)
        eta = products.predictor(guesses[0, count // 2, None])[0]
        model = self.model(eta, lams, guesses[0], rough)
        turns, points = np.empty((count, MAX_TURNS, 3, width)), model.step(lams, guesses)
        residuals, (errors, least) = np.empty((count, len(eta))), np.full((2, count), np.inf)
        scales = self.units, self.kinks, allowance.noise[0], allowance.floor[0]
        live, penalty = np.arange(count), (self.blocks, self.profile, lams)
        for turn in range(MAX_TURNS):
            far = rough and turn < MAX_TURNS // 2 and errors[live].max() > ROUGH_ERROR
            correlations = products.rough_correlations(points) if far else None
            if exact := correlations is None:
                found = self.risk.likelihood.residuals(products.predictor(points))
                correlations = products.correlate(found)
            assert correlations is not None
            if not abs(correlations.sum() + points.sum()) < np.inf:
                errors[live] = np.inf
                break
            errors[live] = now = trail.record(
                turns, turn, live, points, correlations, *penalty, *scales
            )
            # A point whose error has grown tenfold is beyond this Hessian's reach.
            # The error is relative, so however far a point strays, that stays near 1.
            reach = np.minimum(np.maximum(least[live], 0.5), 10 * least[live])
            going = (now > target) & (now < reach) & (turn + 1 < MAX_TURNS)
            np.minimum(least, errors, out=least)
            if exact and np.count_nonzero(going) < len(live):
                ended = live[~going]
                guesses[:, ended] = turns[ended, turn, :2].transpose(1, 0, 2)
                if not self.whole:
                    residuals[ended] = found[~going]
                if not len(live := live[going]):
                    break
            mixed = np.empty((2, len(live), width))
            trail.mix(turns, turn, DEPTH, live, mixed)
            model.review(mixed[0])
            points = model.step(lams[live], mixed)
        return Batch(guesses, residuals, errors, turn + 1)

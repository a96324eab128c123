"""Newton's method on a working set, for several λ at once.

The gradient is always the true one. The Hessian is taken once, in the middle of the batch, and
Anderson's mixing makes up for its error. Coefficients that stay away from the penalty's kinks are
eliminated from it, so that only a few are left for coordinate descent to settle.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrf

from convexreg.arrays import Floats, Indices, Mask
from convexreg.atoms.profile import pointer
from convexreg.design.allowance import Allowance
from convexreg.errors import SolverError
from convexreg.model import Problem
from convexreg.model.smooth import SmoothRisk
from convexreg.penalties.blocks import Blocks
from convexreg.solvers.descent import kernels as descent
from convexreg.solvers.descent.gram import Gram
from convexreg.solvers.irls import kernels
from convexreg.solvers.irls.classes import ByClass
from convexreg.solvers.irls.columns import Columns
from convexreg.threads import one_blas_thread

#: The most gradients that one Hessian is used for.
MAX_TURNS = 16
#: How many earlier turns are mixed in.
DEPTH = 4
#: The most smooth blocks that are left to coordinate descent.
MAX_LEFT_SMOOTH = 16


class WorkingSet:
    """Some whole blocks of the penalty, and the intercepts as further blocks that are free.

    A pair is an array of coefficients and one of their correlations, with a row for each point.
    """

    def __init__(self, problem: Problem, columns: Indices) -> None:
        assert isinstance(problem.risk, SmoothRisk)
        self.risk, p = problem.risk, problem.design.p
        penalty = problem.penalty if len(columns) == p else problem.penalty.restrict(columns)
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
        self.lengths = np.append(lengths, 0 * added + self.risk.response_norm)
        self.blocks = Blocks(
            np.arange(len(self.places)),
            np.append(blocks.starts, self.slopes + 1 + added),
            np.append(blocks.weights, 0 * added),
            np.append(blocks.l1, 0 * added),
            np.append(blocks.l2, 0 * added),
            blocks.a,
            blocks.b,
        )
        self.profile = pointer(penalty.profile)
        make: Any = ByClass if problem.design.n_responses > 1 else Columns.of
        self.products: Columns = make(self.risk, self.columns, self.basis)

    def gather(self, pairs: Floats) -> Floats:
        """In its own coordinates, from pairs on its `places`."""
        pairs = np.ascontiguousarray(pairs)
        if self.basis is not None:
            own = pairs[..., : self.slopes]
            own[0], own[1] = own[0] @ self.root.T, own[1] @ self.basis
        return pairs

    def scatter(self, points: Floats, width: int) -> Floats:
        """All the slopes and the intercepts."""
        out = np.zeros((len(points), width))
        out[:, self.places] = points
        if self.basis is not None:
            out[:, self.columns] = points[:, : self.slopes] @ self.basis.T
        return out

    def newton_step(self, lam: float, pair: Floats, eta: Floats, rough: bool) -> Floats:
        """The minimum of the quadratic model at this one point."""
        gram, lams = self.products.hessian(eta, len(self.places), rough), np.array([lam])
        return Model(self, gram, lams, pair[0]).step(lams, pair)

    def converge(
        self, lams: Floats, guesses: Floats, targets: Floats, allowance: Allowance, rough: bool
    ) -> tuple[Floats, Floats, Floats, int]:
        """The points, their residuals, their KKT residuals and the gradients that were taken."""
        products, count, width = self.products, len(lams), len(self.places)
        eta = products.predictor(guesses[0, count // 2, None])[0]
        model = Model(self, products.hessian(eta, width, rough), lams, guesses[0])
        trail, points = np.empty((count, MAX_TURNS, 3, width)), model.step(lams, guesses)
        residuals, errors = np.empty((count, len(eta))), np.full(count, np.inf)
        live, scales = np.arange(count), (self.intercepts, allowance.noise[0], allowance.floor[0])
        least = errors.copy()
        for turn in range(MAX_TURNS):
            found = self.risk.likelihood.residuals(products.predictor(points))
            trail[live, turn, 0], trail[live, turn, 1] = points, products.correlate(found)
            now = kernels.judge(
                trail, turn, live, self.blocks, self.profile, lams, self.lengths, *scales
            )
            # A point whose error has grown tenfold is beyond this Hessian's reach.
            # The error is relative, so however far a point strays, that stays near 1.
            reach = np.clip(0.5, least[live], 10 * least[live])
            going = (now > targets[live]) & (now < reach) & (turn + 1 < MAX_TURNS)
            errors[live], least[live] = now, np.minimum(least[live], now)
            if not going.all():
                ended = live[~going]
                residuals[ended], guesses[0, ended] = found[~going], points[~going]
                if not len(live := live[going]):
                    break
            mixed = np.empty((2, len(live), width))
            kernels.mix(trail, turn, DEPTH, live, mixed)
            model.review(mixed[0])
            points = model.step(lams[live], mixed)
        return guesses[0], residuals, errors, turn + 1


class Model:
    """The loss's Hessian, with the penalty's own wherever that is smooth at these points."""

    def __init__(self, working: WorkingSet, gram: Floats, lams: Floats, points: Floats) -> None:
        self.blocks, self.profile, self.gram = working.blocks, working.profile, gram
        self.lam, self.beta = lams[len(lams) // 2], points[len(lams) // 2].copy()
        self.smooth: Mask = kernels.smooth_blocks(points, self.blocks, gram)
        self.elimination = self._eliminate()

    def step(self, lams: Floats, starts: Floats) -> Floats:
        points = np.empty(starts.shape[1:])
        while True:
            crossed = kernels.step(
                self.elimination, self.blocks, self.profile, lams, starts, points
            )
            if not crossed.any():
                return points
            self.smooth &= ~crossed
            self.elimination = self._eliminate()

    def review(self, points: Floats) -> None:
        """Eliminate again if many blocks have left their kinks, since descent on them is slow."""
        if np.count_nonzero(~self.smooth) > MAX_LEFT_SMOOTH:
            smooth = kernels.smooth_blocks(points, self.blocks, self.gram)
            if np.count_nonzero(smooth & ~self.smooth) > MAX_LEFT_SMOOTH:
                self.smooth, self.beta = smooth, points[len(points) // 2].copy()
                self.elimination = self._eliminate()

    def _eliminate(self) -> kernels.Elimination:
        blocks, gram, beta = self.blocks, self.gram, self.beta
        sizes, kinked = np.diff(blocks.starts), ~self.smooth
        own, others = (np.flatnonzero(np.repeat(each, sizes)) for each in (self.smooth, kinked))
        upper: Any = kernels.hessian(gram, beta, blocks, self.profile, self.lam, own)
        rows = gram.take(others, 0)
        left, across = rows.take(others, 1), rows.take(own, 1).T
        if len(own):
            with one_blas_thread():
                if dpotrf(upper.T, lower=True, overwrite_a=True, clean=False)[1]:
                    raise SolverError("its Hessian is singular")
                across = dtrsm(1.0, upper.T, across, lower=True, overwrite_b=True)
            left -= across.T @ across
        starts = np.append(0, np.cumsum(sizes[kinked]))
        weights = blocks.weights[kinked], blocks.l1[others], blocks.l2[others]
        part = Blocks(others, starts, *weights, blocks.a, blocks.b)
        state = descent.start(Gram.of_matrix(left), np.zeros(len(others)), part)
        factor = np.empty((len(own), len(gram)))
        factor[:, : len(own)], factor[:, len(own) :] = upper, across
        return kernels.Elimination(np.append(own, others), factor, state, part)

"""SCAD and MCP with a smooth loss: Newton steps from each stationary point to the next.

Coefficients jump once they pass the concave part, so no line through earlier fits predicts a
batch. Each step minimizes the quadratic model under the penalty's tangents (Zou and Li 2008).
"""

from __future__ import annotations

import numpy as np

from convexreg.arrays import Floats
from convexreg.certificate.assessment import allowance_of
from convexreg.errors import SolverError
from convexreg.model.smooth import SMALL_MOVE
from convexreg.penalties.concave import Concave
from convexreg.solvers.irls.model import Model
from convexreg.solvers.irls.walk import Walk
from convexreg.solvers.irls.working import WorkingSet

#: The most steps at one λ. More are a sign that the coefficients run off.
MAX_STEPS = 40
#: The most tangents for one quadratic model, and the share of λ by which the last may move.
MAX_TANGENTS, SETTLED = 30, 1e-13


class ConcaveWalk(Walk):
    def _advance(self, lams: Floats, target: float, careful: bool) -> Floats:
        lams, pair = lams[:1], self.knots[-1][1] if self.knots else self.null
        allowance, near = allowance_of(self.problem, self._solution(pair[:1], lams)), True
        for _ in range(MAX_STEPS):
            working = self._choose(pair[0] != 0, self._levels(pair[1]), lams[0])
            own = working.gather(pair[:, None, working.places])
            # Steps that stay long as the gradient vanishes are those of a fit that runs off.
            if near and working.error(lams, own, allowance) <= target:
                self.knots = [(lams[0], pair)]
                return pair[:1]
            eta = working.products.predictor(own[0])[0]
            change = self._step(working, lams, own, eta)
            pair, near = self._move(working, own, eta, change, SMALL_MOVE)
        raise SolverError("its steps did not converge")

    def _step(self, working: WorkingSet, lams: Floats, pair: Floats, eta: Floats) -> Floats:
        """That of the last tangent if it lowers the objective. That of the first always can."""
        penalty, slopes, start = working.penalty, slice(working.slopes), pair[0]
        assert isinstance(penalty, Concave)
        gram, l1 = working.products.hessian(eta, start.size, self.rough), np.zeros(start.size)

        def tangent(point: Floats) -> Floats:
            return penalty.thresholds(point[:, slopes].copy(), lams)[0] / lams[0]

        l1[slopes] = tangent(start)
        lasso = working.blocks._replace(weights=0 * l1, l1=l1)
        model = Model(gram, lasso, working.profile, True, lams, start)
        last = first = model.step(lams, pair)
        for _ in range(MAX_TANGENTS):
            before, l1[slopes] = l1.copy(), tangent(last)
            if not np.abs(l1 - before).max() > SETTLED:
                break
            last = model.step(lams, np.array([last, pair[1] - (last - start) @ gram]))
        if last is not first:
            points = np.vstack([start, last])
            costs = penalty.terms(0, points[:, slopes].copy(), lams.repeat(2)).sum(axis=1)
            before, after = self.risk.likelihood.values(working.products.predictor(points)) + costs
            # A step whose gain is lost in rounding is short enough for the model to hold.
            last = last if after <= before + 1e-14 * abs(before) else first
        return last - start

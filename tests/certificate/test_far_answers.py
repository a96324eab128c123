"""The bound at an answer that is wrong must still be one."""

from dataclasses import replace

import numpy as np
import pytest

import convexreg as cr
from convexreg import fitting
from convexreg.certificate import assess


@pytest.mark.parametrize("size", [1e-8, 1e-3, 1.0, 5.0])
def test_no_bound_is_above_the_optimum(size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 4))
    y = np.argmax(3 * X[:, :3] + rng.gumbel(size=(40, 3)), axis=1)
    model, lams = cr.FusedLasso(loss="multinomial"), np.ones(1)
    problem = model.problem(model.prepare(X, y)).at("lam", 1.0)
    best = fitting.solve(problem, lams, fitting.Settings())
    for move in size * rng.normal(size=(5, 12)):
        found = assess(problem, lams, replace(best.solution, beta=best.solution.beta + move))
        assert found.dual[0] <= best.assessment.primal[0]
        assert size > 1e-8 or found.gap[0] < 1e-6

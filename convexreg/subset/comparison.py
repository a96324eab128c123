"""The two forms of best subset side by side. Without convexity, some sizes have no λ."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from convexreg.arrays import Floats
from convexreg.compare.forms import FormComparison, compare_forms
from convexreg.parameters import check_levels
from convexreg.solvers import Solver
from convexreg.subset.best_subset import BestSubset
from convexreg.subset.mixed_integer import relaxed_optima
from convexreg.subset.path import SubsetPath
from convexreg.subset.plots import subset_forms
from convexreg.subset.problem import SubsetProblem

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False)
class SubsetComparison(FormComparison):
    """The best subset of each size, and the penalized fit at the λ that suits that size best."""

    def to_frame(self) -> pd.DataFrame:
        """A row for each size `k`, with its optimum `primal`.

        The penalized form has that size for λ from `lam_low` to `lam_high`, if it is `reached`
        at all. `k_back` is the size that it gives at `lam`. `dual` is the best bound that any λ
        gives, and `relaxed` the optimum with the binaries let go between 0 and 1. Their gaps
        are shares of the loss with all slopes 0.
        """
        return self.table.copy()

    def plot(self) -> Figure:
        """The optimum and its two bounds against k, and the range of λ for each k."""
        return subset_forms(self.table, self.constrained.title)


@compare_forms.register
def _compare_subset_forms(
    model: BestSubset,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    *,
    ks: Any = None,
    solver: str | Solver | None = None,
) -> SubsetComparison:
    model = clone(model).set_params(solver=solver or model.solver)
    problem = model.problem(model.prepare(X, y, sample_weight, offset))
    grid = model.grid(problem)
    sizes = grid if ks is None else model.levels(problem, "k", check_levels(ks, "ks"))[1]
    every = np.union1d(sizes, np.arange(grid[0], min(sizes.max(), problem.design.p) + 1))
    first = model.solve(problem, "t", every)
    corners, heights = _envelope(model, problem, first.assessment.penalty, first.assessment.primal)

    # Corner i is optimal for λ from prices[i + 1] to prices[i].
    complete = sizes.max() >= len(problem.penalty.optional) or corners[-1] < sizes.max()
    prices = np.array([np.inf, *(-np.diff(heights) / np.diff(corners)), 0 if complete else np.nan])
    place = np.searchsorted(corners, sizes)
    reached = np.isin(sizes, corners)
    high, low = prices[place], np.append(prices, 0)[place + 1]
    lams = np.where(np.isnan(low), high * (1 - 1e-6), (np.minimum(high, 3 * low) + low) / 2)
    lams = np.where(reached, np.where(low == 0, high / 2, lams), high)
    lams = np.where(np.isinf(lams), problem.loss_scale, lams)
    second = model.solve(problem, "lam", lams)

    points = np.searchsorted(every, sizes)
    primal, dual = first.assessment.primal[points], np.interp(sizes, corners, heights)
    relaxed = np.minimum(relaxed_optima(problem, sizes), primal)
    scale = problem.null_value or np.inf
    table = pd.DataFrame(
        {
            "k": sizes.astype(int),
            "primal": primal,
            "reached": reached,
            "lam_low": np.where(reached, low, np.nan),
            "lam_high": np.where(reached, high, np.nan),
            "lam": lams,
            "k_back": second.assessment.penalty.astype(int),
            "dual": dual,
            "duality_gap": (primal - dual) / scale,
            "relaxed": relaxed,
            "relaxation_gap": (primal - relaxed) / scale,
        }
    )
    return SubsetComparison(SubsetPath(first, model), SubsetPath(second, model), table)


def _envelope(
    model: BestSubset, problem: SubsetProblem, sizes: Floats, values: Floats
) -> tuple[Floats, Floats]:
    """The corners of the optimum's convex envelope over k, up to the first at or past `sizes`.

    A larger subset can undercut the last edge, so the penalized form is asked at that edge's slope.
    """
    optima, last = dict(zip(sizes, values, strict=True)), sizes.max()
    while True:
        corners = _lower_hull(optima)
        corners = corners[: np.searchsorted(corners, last) + 1]
        heights = np.array([optima[size] for size in corners])
        if len(corners) == 1 or last == len(problem.penalty.optional):
            return corners, heights
        price = (heights[-2] - heights[-1]) / (corners[-1] - corners[-2])
        found = model.solve(problem, "lam", np.array([price])).assessment
        if (size := found.penalty[0]) in optima:
            return corners, heights
        optima[size] = found.primal[0] - price * size


def _lower_hull(points: dict[float, float]) -> Floats:
    hull: list[float] = []
    for size in sorted(points):
        while len(hull) > 1 and points[hull[-1]] >= np.interp(
            hull[-1], [hull[-2], size], [points[hull[-2]], points[size]]
        ):
            hull.pop()
        hull.append(size)
    return np.array(hull)

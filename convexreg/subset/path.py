"""A path of subsets."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from convexreg.arrays import Floats, Indices, Mask, ratio
from convexreg.fitting import Result
from convexreg.losses import SmoothLoss
from convexreg.model.smooth import SmoothRisk
from convexreg.path import Path
from convexreg.subset.plots import subset_map
from convexreg.subset.problem import SubsetProblem

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class SubsetPath(Path):
    """One subset for each level. In the constrained form no λ is read back, so `lams` is NaN.

    Attributes:
        ks: How many groups each subset has, the kept ones aside.
        selected: Which groups, as a mask of shape (points, groups).
        groups: The groups' labels.
        r_squared: R², or for a likelihood the share of the deviance explained.
    """

    def __init__(self, result: Result, model: Any = None) -> None:
        super().__init__(result, model)
        problem = result.problem
        assert isinstance(problem, SubsetProblem)
        self.ks, self.selected = self.ts.astype(int), result.solution.selected > 0
        self.groups, (halves, self.r_squared) = problem.penalty.labels, misfits(result)
        self._kept, self._rss = problem.penalty.kept, 2 * halves
        self._listed = self.selected, halves, self.r_squared
        if (listed := getattr(result.raw, "listed", None)) is not None:
            self._listed = listed, *misfits(replace(result, solution=problem.solutions(listed)))

    def __repr__(self) -> str:
        return (
            f"<Path of {len(self)} subsets, sizes {self.ks.min()} to {self.ks.max()}, "
            f"by {self.solver}; largest gap {self.gaps.max():.1e}>"
        )

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The subsets by name: the `n_best` of each size, the best first."""
        selected, losses, explained = self._listed
        table = pd.DataFrame({"k": self._sizes(selected)} | self._measures(2 * losses, explained))
        table.insert(1, "rank", table.groupby("k").cumcount() + 1)
        names = [tuple(compress(self.groups, row)) for row in selected]
        return table.assign(selected=names)

    def to_frame(self) -> pd.DataFrame:
        """The size, RSS, R², gap and intercept of each point, then its coefficients by name."""
        facts = {} if np.isnan(self.lams).all() else {"lam": self.lams}
        facts |= {"k": self.ts.astype(int)} | self._measures(self._rss, self.r_squared)
        facts |= {"gap": self.gaps, "intercept": self.intercepts}
        return self._with_coefficients(facts)

    def plot(
        self, against: str = "k", ax: Axes | None = None, mark: Any = None, response: Any = None
    ) -> Figure:
        """Which groups each subset of the ranking holds; or the coefficients against "t"."""
        if against == "k":
            selected, _, explained = self._listed
            sizes, names = self._sizes(selected).astype(float), list(map(str, self.groups))
            marked = None if mark is None else self._marked(mark, "t")[1]
            share = "deviance explained" if isinstance(self._loss, SmoothLoss) else "R²"
            return subset_map(selected, sizes, (share, explained), names, self.title, marked, ax)
        if against != "t" and (against != "lam" or np.isnan(self.lams).any()):
            raise ValueError(
                f"against must be 'k', 't', or 'lam' for a path over lams; got {against!r}."
            )
        return super().plot(against, ax, mark, response)

    def _measures(self, misfit: Floats, explained: Floats) -> dict[str, Any]:
        if isinstance(self._loss, SmoothLoss):
            return {"deviance": misfit, "deviance_explained": explained}
        return {"rss": misfit, "r_squared": explained}

    def _sizes(self, selected: Mask) -> Indices:
        return (selected & ~self._kept).sum(axis=1)


def misfits(result: Result) -> tuple[Floats, Floats]:
    """Half the RSS, and R². For a likelihood, half the deviance and the share explained."""
    problem, fits = result.problem, result.solution
    if isinstance(problem.loss, SmoothLoss) and isinstance(risk := problem.risk, SmoothRisk):
        halves = risk.value(fits.beta, fits.intercept) - risk.least
        return halves, 1 - ratio(2 * halves, risk.null_deviance, np.nan)
    assert isinstance(problem, SubsetProblem)
    halves = problem.losses(fits) if problem.loss.squared else result.residual_squares() / 2
    return halves, 1 - ratio(halves, problem.design.null_loss, np.nan)

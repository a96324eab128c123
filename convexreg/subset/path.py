"""A path of subsets."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from convexreg.arrays import Floats, Indices, Mask, ratio
from convexreg.design import Design
from convexreg.fitting import Result
from convexreg.path import Path, with_coefficients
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
        r_squared: R².
    """

    def __init__(self, result: Result, model: Any = None) -> None:
        super().__init__(result, model)
        problem = result.problem
        assert isinstance(problem, SubsetProblem)
        self.ks, self.selected = self.ts.astype(int), result.solution.selected > 0
        halves = half_rss(result)
        self.groups, self.r_squared = problem.penalty.labels, r_squared(halves, problem.design)
        self._kept, self._rss = problem.penalty.kept, 2 * halves
        self._listed = self.selected, halves, self.r_squared
        if (listed := getattr(result.raw, "listed", None)) is not None:
            squares = replace(result, solution=problem.solutions(listed)).residual_squares()
            self._listed = listed, squares / 2, r_squared(squares / 2, problem.design)

    def __repr__(self) -> str:
        return (
            f"<Path of {len(self)} subsets, sizes {self.ks.min()} to {self.ks.max()}, "
            f"by {self.solver}; largest gap {self.gaps.max():.1e}>"
        )

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The subsets by name: the `n_best` of each size, the best first."""
        selected, losses, explained = self._listed
        table = pd.DataFrame({"k": self._sizes(selected), "rss": 2 * losses})
        table.insert(1, "rank", table.groupby("k").cumcount() + 1)
        names = [tuple(compress(self.groups, row)) for row in selected]
        return table.assign(r_squared=explained, selected=names)

    def to_frame(self) -> pd.DataFrame:
        """The size, RSS, R², gap and intercept of each point, then its coefficients by name."""
        facts = {} if np.isnan(self.lams).all() else {"lam": self.lams}
        facts |= {"k": self.ts.astype(int), "rss": self._rss, "r_squared": self.r_squared}
        facts |= {"gap": self.gaps, "intercept": self.intercepts}
        return with_coefficients(pd.DataFrame(facts), self.coefs, self.names)

    def plot(self, against: str = "k", ax: Axes | None = None, mark: Any = None) -> Figure:
        """Which groups each subset of the ranking holds; or the coefficients against "t"."""
        if against == "k":
            selected, _, explained = self._listed
            sizes, names = self._sizes(selected).astype(float), list(map(str, self.groups))
            marked = None if mark is None else self._marked(mark, "t")[1]
            return subset_map(selected, sizes, explained, names, self.title, marked, ax)
        if against != "t" and (against != "lam" or np.isnan(self.lams).any()):
            raise ValueError(
                f"against must be 'k', 't', or 'lam' for a path over lams; got {against!r}."
            )
        return super().plot(against, ax, mark)

    def _sizes(self, selected: Mask) -> Indices:
        return (selected & ~self._kept).sum(axis=1)


def half_rss(result: Result) -> Floats:
    return result.assessment.loss if result.problem.loss.squared else result.residual_squares() / 2


def r_squared(losses: Floats, design: Design) -> Floats:
    return 1 - ratio(losses, design.null_loss, np.nan)

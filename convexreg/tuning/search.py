"""Following each candidate's curve of scores, and choosing a point."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexreg.arrays import Floats, Mask
from convexreg.storage import Stored
from convexreg.tuning import grids
from convexreg.tuning.candidate import Candidate
from convexreg.tuning.scorers import Scorer

# Scores this close, relative to their size, differ by rounding.
TIE = 1e-11


@dataclass
class Curve(Stored):
    """One candidate's scores. `failure` says why some are missing."""

    values: Floats
    columns: dict[str, Floats]
    failure: Exception | None

    @property
    def least(self) -> float:
        return float(np.fmin.reduce(self.columns["score"], initial=np.inf))

    def within(self, margin: float = 0.0) -> Mask:
        """Which points are at most this far above the best. A missing one never is."""
        least = self.least
        slack = TIE * abs(least) if np.isfinite(least) else 0.0
        return self.columns["score"] <= least + margin + slack


def trace(candidate: Candidate, given: Floats | None, scorer: Scorer) -> Curve:
    """Score the given values, or an automatic grid that grows while its weak end is the best."""
    values = grids.automatic(candidate) if given is None else given
    curve = Curve(values, *scorer(candidate, values))
    while given is None and len(more := grids.extension(candidate, curve.values, curve.within())):
        columns, failure = scorer(candidate, more)
        joined = {name: np.append(curve.columns[name], new) for name, new in columns.items()}
        curve = Curve(np.append(curve.values, more), joined, curve.failure or failure)
    return curve


def choose(curves: list[Curve], level: str | None, rule: str) -> tuple[int, int]:
    """The best curve, and its simplest point among the best or within a standard error of them."""
    index = int(np.argmin([curve.least for curve in curves]))
    curve = curves[index]
    if curve.least == np.inf:
        raise curve.failure or ValueError(
            "No grid point has a finite score. Try more shrinkage, or criterion='cv'."
        )
    complexity = -curve.values if level == "lam" else curve.values
    point = np.argmin(np.where(curve.within(), complexity, np.inf))
    if rule == "1se":
        if np.isnan(margin := curve.columns["std_error"][point]):
            raise ValueError("rule='1se' needs at least two folds, to give a standard error.")
        point = np.argmin(np.where(curve.within(margin), complexity, np.inf))
    return index, int(point)

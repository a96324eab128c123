"""An estimator with a penalty: its two forms, its weights and its path."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from convexreg import fitting
from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.estimators.base import Estimator, estimator
from convexreg.fitting.concave import ConcaveProblem
from convexreg.fitting.separation import up_to_saturation, up_to_separation
from convexreg.model import Form, Problem
from convexreg.parameters import check_count, check_levels, check_number
from convexreg.path import Path
from convexreg.penalties import Penalty
from convexreg.penalties.custom import with_atoms
from convexreg.summary import number
from convexreg.threads import sparing_threads


@estimator
class Shrinkage(Estimator):
    """An estimator with a penalty P, in the penalized or the constrained form.

    Parameters:
        lam: Solve min f(β) + lam·P(β).
        t: Solve min f(β) subject to P(β) ≤ t.
        s: The same with t = s·t₀, where t₀ is the penalty of the unpenalized fit.
        penalty_weights: One weight for each column, as a list or by name. 0 leaves a column
            free, and infinity excludes it.
    """

    lam: float | None = None
    t: float | None = None
    s: float | None = None
    penalty_weights: Any = None

    #: Why there is no constrained form, for an estimator that has none.
    penalized_only: ClassVar[str | None] = None

    @sparing_threads
    def path(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        lams: Any = None,
        ts: Any = None,
        ss: Any = None,
        n_points: int = 100,
        min_ratio: float | None = None,
        over: str | None = None,
    ) -> Path:
        """Certified fits at the given `lams`, `ts` or shares `ss`; the estimator is unchanged.

        Without those, at `n_points` log-spaced λ from the null fit down to `min_ratio` of its λ.
        With `over`, the levels are those of that further term, and the estimator's own stays.
        A path that runs into separation stops there, with a warning.
        """
        given = {n: v for n, v in (("lam", lams), ("t", ts), ("s", ss)) if v is not None}
        if len(given) > 1:
            raise ValueError("Give only one of lams, ts and ss.")
        given = {name: check_levels(values, f"{name}s") for name, values in given.items()}
        problem = self.varying(self.prepare(X, y, sample_weight, offset), over or self.leading_term)
        if given:
            result = up_to_separation(self.solve, problem, *self.levels(problem, *given.popitem()))
        else:
            lams = self.grid(problem, n_points, min_ratio)
            result = up_to_saturation(up_to_separation(self.solve, problem, "lam", lams))
        return Path(result, self)

    def grid(self, problem: Problem, n_points: int = 100, min_ratio: float | None = None) -> Floats:
        """The automatic grid of λ, the largest first."""
        check_count(n_points, "n_points")
        if min_ratio is not None:
            check_number(min_ratio, "min_ratio", most=1, open_below=True)
        return fitting.lam_grid(problem, n_points, min_ratio)

    def problem(self, design: Design) -> Problem:
        design, weights = design.excluding(self._weights(design))
        penalty = with_atoms(self._penalty(design, weights), design)
        return self._assemble(design, penalty, Problem if penalty.convex else ConcaveProblem)

    def levels(self, problem: Problem, name: str, values: Floats) -> tuple[Form, Floats]:
        if name != "lam" and self.penalized_only and not problem.varied:
            raise ValueError(f"{type(self).__name__} takes lam, not {name}: {self.penalized_only}.")
        return super().levels(problem, name, values)

    def solve(self, problem: Problem, form: Form, levels: Floats) -> fitting.Result:
        if not problem.varied or self.s is None:
            return super().solve(problem, form, levels)
        # The budget that a share stands for moves with the further term's level.
        name, points = problem.names[problem.varied - 1], []
        for level in levels:
            posed = self._at_own_level(problem.at(form, level).over(None)).over(name)
            points.append(super().solve(posed, form, np.array([level])))
        return fitting.Result.join(points)

    @abstractmethod
    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        """P, given one finite weight for each column."""

    def _weights(self, design: Design) -> Floats:
        if self.penalty_weights is None:
            return np.ones(design.p)
        weights = np.array(
            design.columns.spread(self.penalty_weights, "penalty_weights", 1.0), float
        )
        if weights.ndim != 1 or not (weights >= 0).all():
            raise ValueError("penalty_weights must be non-negative numbers, one for each column.")
        return weights

    def _given_level(self) -> tuple[str, float]:
        given = [name for name in ("lam", "t", "s") if getattr(self, name) is not None]
        if len(given) != 1:
            name = type(self).__name__
            raise ValueError(
                f"{name} needs exactly one of lam, t and s; got {' and '.join(given) or 'none'}. "
                f"Write {name}(lam=...) for the penalized form, {name}(t=...) or {name}(s=...) "
                f"for the constrained form, or Tuned({name}()) to choose the level from the data."
            )
        return given[0], check_number(getattr(self, given[0]), given[0])

    def _facts(self) -> dict[str, str]:
        given = "lam" if self.lam is not None else "t"
        return {
            "form": "penalized" if given == "lam" else "constrained",
            "λ": number(self.lam_) + ("" if given == "lam" else " (the budget's multiplier)"),
            "t": number(self.t_) + (" (the penalty at the fit)" if given == "lam" else ""),
        }

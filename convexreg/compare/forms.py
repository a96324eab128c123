"""The two forms side by side: the round trip t → λ → t."""

from __future__ import annotations

from dataclasses import dataclass
from functools import singledispatch
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from convexreg import fitting, plots
from convexreg.arrays import Floats
from convexreg.design.iterative import is_thin
from convexreg.estimators.base import Estimator
from convexreg.estimators.shrinkage import Shrinkage
from convexreg.model import Problem
from convexreg.parameters import check_count, check_levels
from convexreg.path import Path
from convexreg.solvers import CvxpySolver, Solver, get_solver
from convexreg.solvers.conic import Guide, takes_working_sets
from convexreg.storage import Stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False)
class FormComparison(Stored):
    """The constrained fits, and the penalized fits at their multipliers."""

    constrained: Path
    penalized: Path
    table: pd.DataFrame
    #: Minus the slope of the optimum at each budget, where that is not `lam`.
    _multipliers: Any = None

    def to_frame(self) -> pd.DataFrame:
        """A row for each budget `t`.

        `lam` is its multiplier, and `t_back` the penalty of the penalized fit at that λ.
        `coef_difference` is the largest difference between the two fits' standardized
        coefficients. `primal`, `dual` and `gap` certify the first fit; `penalized_gap` the second.
        """
        return self.table.copy()

    def plot(self) -> Figure:
        """Coefficients against t and against λ, the t↔λ curve, the value curve, and duality."""
        first, second = self.constrained, self.penalized
        shape = len(first), -1
        coefs = first.standardized_coefs.reshape(shape), second.standardized_coefs.reshape(shape)
        return plots.form_comparison(
            self.table, *coefs, first.colour_groups(), self._multipliers, first.title
        )

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.7g}".format)

    def _repr_html_(self) -> str:
        return self.table.to_html(float_format="{:.7g}".format)


@singledispatch
def compare_forms(
    model: Estimator,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    *,
    ts: Any = None,
    n_points: int = 20,
    solver: str | Solver | None = None,
    over: str | None = None,
) -> Any:
    """Solve at each budget, read λ from the dual variable, and solve the penalized form there.

    The budgets are `ts`, or `n_points` even steps up to t₀; or if separation leaves no t₀, up
    to the end of the automatic path. The solver is `solver`, or the one
    that the model names, or else Clarabel through CVXPY, so that λ is a true dual variable. Large
    sparse X, which Clarabel would need dense, goes to "auto" instead.

    With `over`, t and λ are those of that further term, and the estimator's own level stays. A
    `Tuned` stands for the model that it chooses.
    """
    reason = getattr(model, "penalized_only", None)
    if not isinstance(model, Shrinkage if over is None else Estimator):
        reason = "it has no penalty"
    if reason:
        raise ValueError(f"{type(model).__name__} has no two forms to compare: {reason}.")
    design = model.prepare(X, y, sample_weight, offset)
    solver = solver or (model.solver if model.solver != "auto" or is_thin(design) else "clarabel")
    model = clone(model).set_params(solver=solver)
    problem = model.varying(design, over)
    if ts is None:
        budgets = fitting.even_budgets(problem, check_count(n_points, "n_points"))
    else:
        budgets = check_levels(ts, "ts")
    automatic = isinstance(solver, str) and solver.lower() == "auto"
    if (
        not automatic
        and isinstance(get_solver(solver), CvxpySolver)
        and takes_working_sets(problem)
    ):
        _guide(problem, budgets)
    first = model.solve(problem, "t", budgets)
    found = first.assessment
    if np.isinf(found.lam).any():
        raise ValueError(
            f"No finite λ corresponds to t = {budgets[np.isinf(found.lam)][0]:g} for this "
            "penalty. Leave that budget out."
        )
    second = model.solve(problem, "lam", found.lam)
    table = pd.DataFrame(
        {
            "t": budgets,
            "lam": found.lam,
            "t_back": second.assessment.penalty,
            "primal": found.primal,
            "dual": found.dual,
            "gap": found.gap,
            "penalized_gap": second.assessment.gap,
            "coef_difference": np.abs(first.solution.beta - second.solution.beta).max(axis=1),
        }
    )
    own = None if np.allclose(first.multipliers(), found.lam, 1e-9, 0) else first.multipliers()
    return FormComparison(Path(first, model), Path(second, model), table, own)


def _guide(problem: Problem, budgets: Floats) -> None:
    """A native path says which columns matter, in a fraction of the time of one conic solve."""
    fits = fitting.solve(problem.at("t"), budgets, fitting.Settings())
    problem.known["guide"] = Guide(budgets, fits.assessment.lam, fits.solution.beta)

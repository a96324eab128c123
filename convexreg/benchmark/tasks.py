"""What every solver is asked to do: one model on one data set, in one form."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from convexreg import fitting
from convexreg.arrays import Floats, Mask
from convexreg.benchmark.worker import Clock
from convexreg.errors import SolverError
from convexreg.estimators.base import Estimator
from convexreg.estimators.shrinkage import Shrinkage
from convexreg.model import Form, Problem
from convexreg.solvers import Solver


@dataclass(frozen=True)
class Reference:
    """The certified answer of "auto", which says what λ is and which coefficients are 0."""

    solver: str
    lams: Floats
    penalties: Floats
    support: Mask


@dataclass(frozen=True)
class Task:
    model: Estimator
    data: tuple[Any, ...]  # X, y, the sample weights and the offset
    shape: tuple[int, int]
    form: Form
    levels: Floats
    is_path: bool
    reference: Reference | None = None

    @classmethod
    def of(
        cls,
        model: Any,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        n_points: int | None = None,
    ) -> Task:
        """At the model's own level, or along `n_points` of its automatic grid."""
        if not isinstance(model, Estimator):
            raise TypeError(
                f"A model must be a convexreg estimator that states one problem; got {model!r}. "
                "Other regressors go among the solvers."
            )
        model = clone(model).set_params(solver="auto", solver_options=None)
        design = model.prepare(X, y, sample_weight, offset)
        # An estimator that is an algorithm, and takes no solver, says so here.
        problem = clone(model).set_params(solver=Solver()).problem(design)
        if n_points is None:
            problem = model.posed(design)
            form, levels = problem.form, np.array([problem.level])
            if getattr(model, "s", None) is not None:  # finding t₀ is no solver's work
                model.set_params(s=None, t=problem.level)
        elif hasattr(model, "grid") and type(model).posed is Estimator.posed:
            name = getattr(model, "tuned_over", "lam")
            form, levels = model.levels(problem, name, model.grid(problem, n_points))
        else:
            raise ValueError(
                f"{type(model).__name__} has no path of one problem. Leave out n_points."
            )
        data = X, y, sample_weight, offset
        return cls(
            model, data, (design.shared.n, design.shared.p), form, levels, n_points is not None
        )

    def pose(self) -> Problem:
        """The problem, anew from the data, so that nothing is cached on it."""
        design = self.model.prepare(*self.data)
        problem = self.model.problem(design) if self.is_path else self.model.posed(design)
        return problem.at(self.form, float(self.levels[0]))

    def other_form(self) -> Task | None:
        """The task with the same answer, if the model has two forms and the reference is known."""
        model, known = self.model, self.reference
        if known is None or not isinstance(model, Shrinkage) or model.penalized_only:
            return None
        if self.form == "lam":
            return replace(self, form="t", levels=known.penalties)
        return replace(self, form="lam", levels=known.lams) if known.lams.max() < np.inf else None


def find_reference(clock: Clock, task: Task, time_limit: float) -> Reference | None:
    """None if no solver certifies an answer."""
    clock.allow(time_limit)
    problem, levels = task.pose(), task.levels
    try:
        result = fitting.solve(problem, levels, task.model.settings())
    except SolverError:
        return None
    found, support = result.assessment, result.solution.beta != 0
    certified = found.error.max() <= task.model.tol
    return Reference(result.solver, found.lam, found.penalty, support) if certified else None

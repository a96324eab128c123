"""The regression problem in its two forms, and its declaration in CVXPY."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask, ratio
from convexreg.design import Design, Spectrum
from convexreg.penalties import Penalty
from convexreg.problem.constraints import Constraints, LinearRows
from convexreg.problem.losses import Loss, SquaredLoss

#: A form goes by the name of its level: "lam" is the penalized form and "t" the constrained.
Form = Literal["lam", "t"]


@dataclass(frozen=True)
class Declaration:
    """The textbook problem on the standardized data, unsolved.

    Attributes:
        problem: The `cp.Problem`.
        beta: Its variable, the standardized coefficients.
        level: The parameter, t or λ. Change its value and solve again without recompiling.
        budget: The constraint P(β) ≤ t, whose dual value is λ; None in the penalized form.
        coef: The slopes in the user's units, as an expression.
        intercept: The intercept in the user's units, as an expression.
        constraints: The user's constraints, as they stand in the problem.
    """

    problem: cp.Problem
    beta: cp.Variable
    level: cp.Parameter
    budget: cp.Constraint | None
    coef: cp.Expression
    intercept: cp.Expression
    constraints: list[cp.Constraint]


class Problem:
    """min f(β) + λ·P(β), or min f(β) subject to P(β) ≤ t, under the user's constraints."""

    form: Form = "lam"
    level: float = 0.0
    #: Whether the "lam" form is the loss plus λ times the penalty.
    adds_penalty = True

    def __init__(
        self,
        design: Design,
        penalty: Penalty,
        loss: Loss | None = None,
        constraints: Constraints | None = None,
    ) -> None:
        self.design, self.penalty = design, penalty
        self.loss = loss or SquaredLoss(design)
        self.constraints = constraints or None
        #: The user's constraints as a matrix, if there are any and all are linear.
        self.rows: LinearRows | None = constraints.linear if constraints else None
        #: Whether the dual is known, so that the coefficients and multipliers prove themselves.
        self.closed_form = (
            self.loss.squared and penalty.closed_form and (not constraints or bool(self.rows))
        )
        #: The norm of the fitted values that y, or the constraints, call for. It sets every scale.
        self.reach = max(self.loss.reach, self._forced_reach()) or 1.0

    def at(self, form: Form, level: float = 0.0) -> Self:
        """The same model in the given form. What is cached does not depend on the level."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, form=form, level=level)
        return other

    @property
    def lam(self) -> float | None:
        return self.level if self.form == "lam" else None

    @property
    def t(self) -> float | None:
        return self.level if self.form == "t" else None

    def declare(self) -> Declaration:
        beta = cp.Variable(self.design.p, name="beta")
        centre = cp.Constant(self.loss.null_intercept)
        if self.loss.has_intercept:
            centre = cp.Variable(name="intercept")
        level = cp.Parameter(nonneg=True, name=self.form, value=self.level)
        loss, _ = self.loss.expression(beta, centre, reduced=False)
        objective, budget = self.combine(loss, self.penalty.expression(beta), level)
        coef = cp.multiply(self.design.to_user, beta)
        own = self.constraints.declare(coef) if self.constraints else []
        problem = cp.Problem(cp.Minimize(objective), own if budget is None else [budget, *own])
        intercept = centre - self.design.centred.means @ coef
        return Declaration(problem, beta, level, budget, coef, intercept, own)

    def combine(self, loss: Any, penalty: Any, level: Any) -> tuple[Any, Any]:
        """This form's objective and budget, for CVXPY expressions or for arrays."""
        return (loss + level * penalty, None) if self.form == "lam" else (loss, penalty <= level)

    def as_seen(self, whole: bool) -> Problem:
        """The kind of problem that a solver is handed; `whole` if it takes non-convex ones."""
        return self

    def sizes(self) -> tuple[float, float]:
        """The sizes of a change that matters in this form's objective, and in its level."""
        loss, penalty = self.loss_size, self.typical_penalty
        return loss, (loss / penalty if self.form == "lam" else penalty)

    def unpenalized(self) -> Problem:
        """A problem whose answer is the minimizer of the loss that has the least penalty."""
        return self.at("lam", 0.0)

    @property
    def separable(self) -> bool:
        """Whether it can be solved on some of the columns, and the others checked afterwards."""
        return self.penalty.separable and self.loss.squared and not self.constraints

    def restrict(self, columns: Indices) -> Problem:
        """A separable problem on these columns alone."""
        part = Problem(self.design.restrict(columns), self.penalty.restrict(columns))
        return part.at(self.form, self.level)

    @property
    def signs(self) -> tuple[Mask, Mask] | None:
        """Which βⱼ may be positive and which negative, if that is all the constraints say."""
        if not self.constraints:
            return (np.ones(self.design.p, dtype=bool),) * 2
        signs = self.rows.signs if self.rows else None
        free = self.penalty.null_space
        if signs is None or self.penalty.elastic is None:
            return None
        return None if free and not (signs[0] & signs[1])[free.columns].all() else signs

    @property
    def loss_size(self) -> float:
        """The size of a change in the loss that matters."""
        return 0.5 * self.reach**2 if self.loss.squared else abs(self.loss.null_value) or 1.0

    @cached_property
    def typical(self) -> Floats:
        """The size of each coefficient if its column alone made up the fit."""
        return self.reach * self.design.inverse_norms

    @cached_property
    def typical_penalty(self) -> float:
        """The size of P at coefficients of the typical size."""
        sizes = self.typical * np.random.default_rng(0).uniform(0.1, 1, (2, self.design.p))
        sizes[1] *= -1
        values = np.abs(self.penalty.value(sizes / self.design.p**0.5))
        return float(values[np.isfinite(values)].max(initial=0.0)) or 1.0

    @cached_property
    def null_fit(self) -> tuple[Floats, Floats]:
        """The best β with P(β) = 0, for the squared loss, and the correlations there."""
        if (free := self.penalty.null_space) is None:
            return np.zeros(self.design.p), self.design.xty
        spectrum, scales = self._free_spectrum
        beta = free.expand(spectrum.solution * scales)
        return beta, self.design.evaluate(beta[None])[1][0]

    @cached_property
    def lam_max(self) -> float | None:
        """The least λ that gives the null fit, where there is a formula. It may be infinite."""
        if not self.closed_form:
            return None
        correlations = self.null_fit[1]
        if self.constraints:
            if (signs := self.signs) is None:
                return None
            correlations = correlations * np.where(correlations > 0, *signs)
        return self.penalty.lam_max(correlations) if correlations.any() else 0.0

    def free_step(self, correlations: Floats) -> Floats:
        """The change of β, at no change in P, that removes the correlations along that change."""
        assert self.penalty.null_space is not None
        free, (spectrum, scales) = self.penalty.null_space, self._free_spectrum
        return free.expand(spectrum.solve_normal(free.project(correlations) * scales) * scales)

    def sign_multipliers(self, betas: Floats, correlations: Floats, lams: Floats) -> Floats:
        """The least multipliers for the sign constraints that hold a coefficient at 0."""
        assert self.rows is not None
        assert self.penalty.elastic is not None
        l1 = self.penalty.elastic[0]
        thresholds = np.zeros_like(betas) if l1 is None else np.outer(lams, l1)
        return self.rows.sign_multipliers(betas, correlations, thresholds)

    @cached_property
    def _free_spectrum(self) -> tuple[Spectrum, Floats]:
        assert self.penalty.null_space is not None
        matrix, scales = self.penalty.null_space.unit_matrix(self.design)
        return Spectrum.of_matrix(matrix, self.design.response, self.design.n), scales

    def _forced_reach(self) -> float:
        """How far from 0 the linear constraints push the fitted values, at least."""
        if (rows := self.rows) is None:
            return 0.0
        needed = np.where(rows.equality, np.abs(rows.bound), -rows.bound)
        lengths = np.sqrt(rows.matrix.power(2) @ self.design.inverse_norms**2)
        return float(ratio(needed, lengths).max(initial=0.0))

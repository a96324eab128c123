"""The regression problem: a design, a loss, terms and constraints."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from convexreg.arrays import EPSILON, Floats, Indices, Mask, ratio
from convexreg.design import Design, Spectrum
from convexreg.losses import SQUARED, Loss, RowLoss, Sqrt
from convexreg.model.constraints import Constraints
from convexreg.model.declaration import Declaration, Frame, declare, textbook_frame
from convexreg.model.responses import MultinomialRisk, stacked_risk
from convexreg.model.risk import NEEDS_ROWS, Risk, SquaredRisk
from convexreg.model.root import RootRisk
from convexreg.model.rows import LinearRows
from convexreg.model.smooth import SmoothRisk, row_risk
from convexreg.model.streamed import StreamRisk
from convexreg.model.terms import NO_BUDGET, Form, Part, Term
from convexreg.penalties import Penalty, read_penalty


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """min f(β) + Σ λₖ·Pₖ(β), subject to Pₖ(β) ≤ tₖ for the other terms and to the constraints.

    One term is the `varied` one, whose level a path runs over. `penalty`, `form`, `level`, `lam`
    and `t` are its. Derive other problems with `at`, `over` and `dataclasses.replace`.

    Attributes:
        terms: The estimator's own penalty, and then the further ones.
        names: Of the further terms.
        risk: The loss on this design.
    """

    design: Design
    terms: tuple[Term, ...]
    loss: Loss = SQUARED
    constraints: Constraints | None = None
    names: tuple[str, ...] = ()
    varied: int = 0
    risk: Risk = field(default=None, kw_only=True)  # type: ignore[assignment]

    #: How a kind of problem that is not convex is solved and certified.
    procedure: ClassVar[Any] = None

    def __post_init__(self) -> None:
        state, risk, design = self.__dict__, self.risk, self.design
        if risk is None or risk.design is not design or risk.loss is not self.loss:
            state["risk"] = risk = self._bind_loss()
        constraints = state["constraints"] = (
            self.constraints.on(design) if self.constraints else None
        )
        #: A cache of what holds at every level, such as t₀, and of hints where to start. Copies by
        #: `at` share it, and those by `replace` do not. No answer may depend on it.
        self.known: dict[str, Any]
        state["known"] = {}
        #: The user's constraints as a matrix, if there are any and all are linear.
        self.rows: LinearRows | None
        state["rows"] = rows = constraints.linear if constraints else None
        #: Whether the objective is the squared loss and one penalty, and nothing else.
        self.plain: bool
        alone = len(self.terms) == 1 and not self.redeclared
        state["plain"] = plain = alone and isinstance(risk, SquaredRisk)
        #: Whether it is plain, and its dual follows from the coefficients.
        self.closed_form: bool
        simple = alone and self.penalty.closed_form and bool(rows or not constraints)
        state["closed_form"] = plain and simple
        #: Whether it is so but for a smooth loss, whose tangent then gives the dual.
        self.by_tangent: bool
        state["by_tangent"] = simple and risk.smooth
        #: The norm of the fitted values that y, or the constraints, call for. It sets every scale.
        self.response_norm: float
        state["response_norm"] = max(risk.response_norm, self._forced_norm()) or 1.0

    @classmethod
    def of(cls, design: Design, penalty: Penalty) -> Problem:
        """Least squares with one penalty, at λ = 0."""
        return Problem(design, (Term(penalty),))

    def at(self, form: Form, level: float = 0.0) -> Self:
        """The same model in the given form. What is cached does not depend on the level."""
        other, terms, varied = object.__new__(type(self)), list(self.terms), self.varied
        terms[varied] = terms[varied].at(form, level)
        other.__dict__.update(self.__dict__, terms=tuple(terms))
        return other

    def over(self, name: str | None) -> Self:
        """The same model, with this further term as the varied one; None is the estimator's own."""
        if name is not None and name not in self.names:
            raise ValueError(f"over must be one of the terms {list(self.names)}; got {name!r}.")
        varied = 0 if name is None else 1 + self.names.index(name)
        return self if varied == self.varied else replace(self, varied=varied)

    def on(self, design: Design, **changes: Any) -> Self:
        """The same model on a design that excludes more columns, which no further term sees."""
        kept, (own, *others) = np.sign(design.to_user), changes.pop("terms", self.terms)
        if design is not self.design:
            others = [
                replace(term, penalty=read_penalty(term.penalty, design, kept)) for term in others
            ]
        return replace(self, design=design, terms=(own, *others), **changes)

    @property
    def penalty(self) -> Penalty:
        return self.terms[self.varied].penalty

    @property
    def form(self) -> Form:
        return "lam" if self.terms[self.varied].t is None else "t"

    @property
    def level(self) -> float:
        return self.terms[self.varied].level

    @property
    def lam(self) -> float | None:
        return self.level if self.form == "lam" else None

    @property
    def t(self) -> float | None:
        return self.terms[self.varied].t

    def declare(self, frame: Frame | None = None) -> Declaration:
        """In CVXPY: as a textbook writes it, or in a solver's frame."""
        return declare(self, frame or textbook_frame(self))

    @property
    def redeclared(self) -> bool:
        """Whether a subclass declares more than its parts show, so that only CVXPY can solve it."""
        return type(self).declare is not Problem.declare and self.procedure is None

    def levels(self, varied: Any = None) -> list[Any]:
        """Each term's level; the varied term's may be given, as a number, array or parameter."""
        levels: list[Any] = [term.level for term in self.terms]
        levels[self.varied] = levels[self.varied] if varied is None else varied
        return levels

    def roles(self, levels: list[Any]) -> list[tuple[Form, Any]]:
        """For the loss and then each term: whether it has a price or a budget, and how large."""
        return [("lam", 1.0), *[(term.form, levels[k]) for k, term in enumerate(self.terms)]]

    @property
    def varied_part(self) -> int:
        """Which of the `roles` holds the varied level."""
        return 1 + self.varied

    @property
    def budgeted(self) -> bool:
        """Whether the varied level is a budget, and so has a multiplier."""
        return self.form == "t"

    def term_lams(self, prices: Floats, losses: Floats) -> Floats:
        """Each term's λ at each point, given the price or multiplier of each of the `roles`."""
        return prices[:, 1:]

    def parts(self, varied: Any = None, without_loss: bool = False) -> list[Part]:
        """The loss, the terms and the constraints of a `recognized` problem, as atoms."""
        functions: list[Any] = [] if without_loss else [self.risk.atoms]
        functions += [term.penalty.atoms for term in self.terms]
        roles = self.roles(self.levels(varied))[without_loss:]
        parts = [Part(function, *role) for function, role in zip(functions, roles, strict=True)]
        return parts + (self.constraints.parts or [] if self.constraints else [])

    @property
    def recognized(self) -> bool:
        """Whether the loss, the terms and the constraints are all made of atoms."""
        if self.risk.unrecognized or (self.constraints and self.constraints.parts is None):
            return False
        return not self.redeclared and all(term.penalty.atoms is not None for term in self.terms)

    def relaxed(self) -> Self:
        """The problem in which the varied term plays no part."""
        return self.at("t", NO_BUDGET) if self.at("lam").budgeted else self.at("lam", 0.0)

    @property
    def is_relaxed(self) -> bool:
        return self.level == (NO_BUDGET if self.budgeted else 0.0)

    def lagrangian(self) -> Problem:
        """The problem whose varied level is the price of the `varied_part`."""
        return self.at("lam")

    def unpenalized(self) -> Problem:
        """The easiest problem whose answer is the relaxed optimum that has the least penalty."""
        return self.relaxed()

    def convex_surrogate(self) -> Problem:
        """The kind of problem that a convex solver is handed."""
        return self

    def quadratic_model(
        self, beta: Floats, intercept: float
    ) -> tuple[Problem, Callable[[Floats], float]]:
        """The same model with a smooth loss expanded about this fit; and its intercept at any β."""
        assert isinstance(self.risk, SmoothRisk)
        design, best_intercept = self.risk.expansion(beta, intercept)
        if isinstance(self.risk, MultinomialRisk) and not (self.names or self.constraints):
            design = design.without(self.risk.redundant(self.penalty))
        model = replace(self, design=design, loss=SQUARED)
        model.known["near"] = beta
        return model, best_intercept

    # Scales.

    @cached_property
    def loss_scale(self) -> float:
        """The size of a change in the loss that matters."""
        return self.risk.change(self.response_norm) or abs(self.risk.null_value) or 1.0

    @cached_property
    def coef_scale(self) -> Floats:
        """The size of each coefficient if its column alone made up the fit."""
        return self.response_norm * self.design.inverse_norms

    @cached_property
    def part_scales(self) -> list[float]:
        """The loss's scale, and then the size of each penalty at coefficients of that scale."""
        sizes = self.coef_scale * np.random.default_rng(0).uniform(0.1, 1, (2, self.design.p))
        sizes[1] *= -1
        values = [np.abs(term.penalty.value(sizes / self.design.p**0.5)) for term in self.terms]
        return [self.loss_scale, *(float(v[np.isfinite(v)].max(initial=0)) or 1.0 for v in values)]

    @property
    def penalty_scale(self) -> float:
        return self.part_scales[1 + self.varied]

    @property
    def objective_scale(self) -> float:
        return self.loss_scale

    @property
    def null_value(self) -> float:
        """What the gap is relative to. The deviance of a constant y is only rounding."""
        return abs(self.risk.null_value) + (self.risk.smooth and EPSILON * self.loss_scale)

    # Least squares with one penalty.

    @property
    def separable(self) -> bool:
        """Whether it can be solved on some of the columns, and the others checked afterwards."""
        return self.plain and self.penalty.separable and not self.constraints

    def restrict(self, columns: Indices) -> Self:
        """A separable problem on these columns alone."""
        own = replace(self.terms[0], penalty=self.penalty.restrict(columns))
        return replace(self, design=self.design.restrict(columns), terms=(own,))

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

    @cached_property
    def null_fit(self) -> tuple[Floats, Floats]:
        """The best β with P(β) = 0, and the correlations there, if `lam_max` is known."""
        if (free := self.penalty.null_space) is None:
            if isinstance(self.risk, SmoothRisk):
                return np.zeros(self.design.p), self.risk.null_correlations
            return np.zeros(self.design.p), self.design.xty
        spectrum, scales = self.free_spectrum
        beta = free.expand(spectrum.solution * scales)
        return beta, self.design.evaluate(beta[None])[1][0]

    @cached_property
    def lam_max(self) -> float | None:
        """The least λ that gives the null fit, where there is a formula. It may be infinite."""
        if not (self.closed_form or (self.by_tangent and self.penalty.null_space is None)):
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
        free, (spectrum, scales) = self.penalty.null_space, self.free_spectrum
        return free.expand(spectrum.solve_normal(free.project(correlations) * scales) * scales)

    def sign_multipliers(self, betas: Floats, correlations: Floats, lams: Floats) -> Floats:
        """The least multipliers for the sign constraints that hold a coefficient at 0."""
        assert self.rows is not None
        assert self.penalty.elastic is not None
        l1 = self.penalty.elastic[0]
        thresholds = np.zeros_like(betas) if l1 is None else np.outer(lams, l1)
        return self.rows.sign_multipliers(betas, correlations, thresholds)

    @cached_property
    def free_spectrum(self) -> tuple[Spectrum, Floats]:
        """Of the directions that the penalty ignores, as unit columns; and their factors."""
        assert self.penalty.null_space is not None
        matrix, scales = self.penalty.null_space.unit_matrix(self.design)
        return Spectrum.of_matrix(matrix, self.design.response, self.design.n), scales

    def _bind_loss(self) -> Risk:
        if self.design.n_responses > 1:
            return stacked_risk(self.design, self.loss)
        if self.loss.squared:
            return SquaredRisk(self.design, self.loss)
        if (passes := self.design.centred.passes) and isinstance(self.loss, RowLoss):
            if type(self) is not Problem:
                raise ValueError(NEEDS_ROWS)
            return StreamRisk(self.design, self.loss, passes)
        return (RootRisk if isinstance(self.loss, Sqrt) else row_risk)(self.design, self.loss)

    def _forced_norm(self) -> float:
        """How far from 0 the linear constraints push the fitted values, at least."""
        if (rows := self.rows) is None:
            return 0.0
        needed = np.where(rows.equality, np.abs(rows.bound), -rows.bound)
        return float(ratio(needed, rows.lengths(self.design.inverse_norms)).max(initial=0.0))

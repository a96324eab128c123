"""A problem in CVXPY. This is the one place where its parts are put together."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from convexreg import expressions
from convexreg import lazy_cvxpy as cp
from convexreg.model import notation
from convexreg.model.dual import lagrange_dual
from convexreg.model.terms import NO_BUDGET

if TYPE_CHECKING:
    from convexreg.model.problem import Problem


class Frame(NamedTuple):
    """What a declaration is written in. A solver's program changes these, and nothing else."""

    beta: cp.Expression
    #: The fitted value at the columns' means.
    intercept: cp.Expression
    loss: cp.Expression
    #: For each term, a parameter or a number.
    levels: list[Any]
    #: Stands in for an estimator's own penalty that has no convex expression.
    penalty: cp.Expression | None = None


class DeclaredTerm(NamedTuple):
    """A term's P(β), its level, and the constraint that this level bounds, if there is one."""

    penalty: cp.Expression
    level: cp.Parameter
    budget: cp.Constraint | None


@dataclass(frozen=True, kw_only=True, repr=False)
class Declaration:
    """The textbook problem on the standardized data, unsolved. It prints as mathematics.

    Attributes:
        problem: The `cp.Problem`.
        beta: Its variable, the standardized coefficients. It takes names, as `coef` does.
        level: The parameter, t or λ. Change its value and solve again without recompiling.
        budget: The constraint P(β) ≤ t, whose dual value is λ; None in the penalized form.
        coef: The slopes in the user's units, as an expression.
        intercept: The intercept in the user's units, as an expression.
        constraints: The user's constraints, as they stand in the problem: a list or a dict.
        terms: The `penalty`, `level` and `budget` of each further term, by name.
    """

    problem: cp.Problem
    beta: cp.Variable
    level: cp.Parameter
    budget: cp.Constraint | None
    coef: cp.Expression
    intercept: cp.Expression
    constraints: Any
    terms: dict[str, DeclaredTerm]
    #: What was declared.
    model: Problem
    #: The level of each term, the estimator's own first.
    levels: list[Any]
    #: f, and then each term's P; and for each of those its budget, or None.
    functions: list[cp.Expression]
    budgets: list[cp.Constraint | None]
    #: The constraints of `model.constraints`, the estimator's own included.
    rules: list[cp.Constraint]

    @cached_property
    def dual(self) -> cp.Problem:
        """The Lagrange dual, which maximizes. It shares the parameters, `level` among them.

        In its `var_dict`, "theta" is the dual point, "lam" the multiplier of the budget, and
        "name__lam" that of a further term's or a non-linear constraint's. "name__u" holds the
        multipliers of a linear constraint.
        """
        if not self._has_model:
            raise ValueError("This declaration was saved without its model. Call declare() again.")
        return lagrange_dual(self)

    @property
    def nonconvex(self) -> notation.Nonconvex | None:
        """What stands in for the estimator's own penalty, if that is not convex."""
        return None

    def __repr__(self) -> str:
        return notation.as_text(self) if self._has_model else str(self.problem)

    def _repr_latex_(self) -> str | None:
        return notation.as_latex(self) if self._has_model else None

    @property
    def _has_model(self) -> bool:
        """A pickle of version 0.1.0 has none."""
        return "model" in vars(self)

    @property
    def parts(self) -> dict[str, Any]:
        """Its fields, for a declaration that extends it."""
        return {each.name: getattr(self, each.name) for each in fields(Declaration)}


def textbook_frame(problem: Problem) -> Frame:
    design, risk = problem.design, problem.risk
    shape = design.columns.shaped(design.norms).shape
    beta = expressions.named_variable(shape, design.locator, name="beta")
    intercept = risk.declared_intercept()
    prefixes = ["", *(f"{name}__" for name in problem.names)]
    levels = [
        cp.Parameter(nonneg=True, name=prefix + term.form, value=term.level)
        for prefix, term in zip(prefixes, problem.terms, strict=True)
    ]
    return Frame(beta, intercept, risk.expression(flat(beta), intercept), levels)


def flat(beta: cp.Expression) -> cp.Expression:
    """A table with a row for each response, as the one vector that the parts of a problem take."""
    return beta if beta.ndim == 1 else cp.vec(beta, order="C")


def declare(problem: Problem, frame: Frame) -> Declaration:
    design, constraints = problem.design, problem.constraints
    beta = flat(frame.beta)
    own = problem.terms[0].penalty.expression(beta) if frame.penalty is None else frame.penalty
    functions = [
        frame.loss,
        own,
        *(term.penalty.expression(beta) for term in problem.terms[1:]),
    ]
    priced, budgets = [], list[cp.Constraint | None]()
    for function, (form, level) in zip(functions, problem.roles(frame.levels), strict=True):
        number = None if isinstance(level, cp.Expression) else level
        budgets.append(function <= level if form == "t" and number != NO_BUDGET else None)
        if form == "lam" and number != 0:
            priced.append(function if number == 1 else level * function)
    coef = expressions.named(beta, design.to_user, design.locator)
    rules = constraints.declare(coef) if constraints else []
    terms = zip(functions[2:], frame.levels[1:], budgets[2:], strict=True)
    return Declaration(
        problem=cp.Problem(
            cp.Minimize(sum(priced[1:], priced[0])), [b for b in budgets if b is not None] + rules
        ),
        beta=frame.beta,
        level=frame.levels[problem.varied],
        budget=budgets[problem.varied_part],
        coef=coef,
        intercept=problem.risk.user_intercept(frame.intercept, coef),
        constraints=constraints.pack(rules) if constraints else [],
        terms={name: DeclaredTerm(*term) for name, term in zip(problem.names, terms, strict=True)},
        model=problem,
        levels=frame.levels,
        functions=functions,
        budgets=budgets,
        rules=rules,
    )

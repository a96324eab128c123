"""The Lagrange dual, from the conjugates of a problem's parts.

With the loss h(Mx), and terms and constraints Pₖ with prices or multipliers λₖ, it is

    max −h*(−θ) − Σ (λₖPₖ)*(gₖ) − Σ λₖtₖ   subject to   M'θ = Σ gₖ.

The last sum is over the budgets. The estimator's own g is eliminated.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.atoms import Atom, AtomSum, Conjugate
from convexreg.model.terms import Form, Part

if TYPE_CHECKING:
    from convexreg.model.declaration import Declaration


class Piece(NamedTuple):
    """The loss, a term or a constraint, with its price or its budget."""

    #: The user's name for it, or "loss" or "penalty".
    name: str
    #: None if it is not recognized.
    function: AtomSum | None
    form: Form
    level: Any


def pieces(declaration: Declaration) -> tuple[list[Piece], list[Piece]]:
    """The loss, as a function of Mx, and each term; and then each constraint."""
    model, rules = declaration.model, []
    names = "loss", "penalty", *model.names
    functions = model.risk.outer, *(term.penalty.atoms for term in model.terms)
    parts = zip(names, functions, model.roles(declaration.levels), strict=True)
    if constraints := model.constraints:
        for name, reading in zip([*constraints.names, "signs"], constraints.readings, strict=False):
            known = reading if isinstance(reading, Part) else (None, "lam", 1.0)
            rules.append(Piece(str(name), *known))
    return [Piece(name, function, *role) for name, function, role in parts], rules


def obstacle(declaration: Declaration) -> str | None:
    """Why there is no dual, or None if there is one."""
    if declaration.nonconvex is not None:
        return declaration.nonconvex.reason
    own = {id(each) for each in (*declaration.budgets, *declaration.rules)}
    if any(id(each) not in own for each in declaration.problem.constraints):
        return "the declaration has a constraint that is no part of its model"
    terms, rules = pieces(declaration)
    stated = zip(terms + rules, declaration.functions + declaration.rules, strict=True)
    for piece, expression in stated:
        if piece.function is None and expression.parameters():
            return (
                f"{piece.name!r} is not recognized and holds a cp.Parameter, so its conjugate is "
                "not known; write the parameter's value in its place"
            )
    return None


def lagrange_dual(declaration: Declaration) -> cp.Problem:
    if (reason := obstacle(declaration)) is not None:
        raise ValueError(f"This model has no dual problem: {reason}.")
    model, ((loss, own, *terms), rules) = declaration.model, pieces(declaration)
    matrix, p = model.risk.inner_matrix(), model.design.p
    dual, theta = _Dual(np.ones(len(matrix))), cp.Variable(len(matrix), name="theta")
    dual.add(loss, "loss__", -theta, model.risk.outer_expression, model.risk.conjugate_expression)
    if model.risk.has_intercept:
        dual.constraints.append(cp.sum(theta) == 0)

    dual.sizes = model.coef_scale / p
    rest = matrix[:, :p].T @ theta
    for piece, term in zip(terms, model.terms[1:], strict=True):
        rest -= (share := cp.Variable(p, name=f"{piece.name}__g"))
        penalty = term.penalty
        dual.add(piece, f"{piece.name}__", share, penalty.expression, penalty.conjugate_expression)
    for piece in rules:
        if piece.function is not None:
            prefix = f"{piece.name}__"
            rest -= dual.add_atoms(piece.function, dual.price(piece, prefix), prefix, p)
    # These may share variables of their own, so they make one set.
    pairs = zip(rules, declaration.rules, strict=True)
    if unread := [rule for piece, rule in pairs if piece.function is None]:
        rest -= (normal := cp.Variable(p, name="constraints__g"))
        dual.charge(_support(declaration.beta, unread, normal))
    penalty = model.terms[0].penalty
    dual.add(own, "", rest, penalty.expression, penalty.conjugate_expression)
    return cp.Problem(cp.Maximize(-sum(dual.costs[1:], dual.costs[0])), dual.constraints)


class _Dual:
    """Collects what the objective subtracts, and the constraints."""

    def __init__(self, sizes: Floats) -> None:
        #: The usual size of each entry of the argument, for the pieces that are added next.
        self.sizes = sizes
        self.costs: list[cp.Expression] = []
        self.constraints: list[cp.Constraint] = []

    def charge(self, conjugate: tuple[Any, list[Any]]) -> None:
        value, constraints = conjugate
        if isinstance(value, cp.Expression) and not value.is_quadratic():
            # CVXPY reports the objective at the solver's point, and a perspective or an entropy is
            # infinite a rounding error away from it, as under a budget that does not bind.
            bound = cp.Variable()
            value, constraints = bound, [*constraints, value <= bound]
        self.costs += [value] if isinstance(value, cp.Expression) or value else []
        self.constraints += constraints

    def price(self, piece: Piece, prefix: str) -> Any:
        """Its own price, or a new variable for the multiplier of its budget."""
        if piece.form == "lam":
            return piece.level
        multiplier = cp.Variable(nonneg=True, name=f"{prefix}lam")
        self.costs.append(piece.level * multiplier)
        return multiplier

    def add(
        self,
        piece: Piece,
        prefix: str,
        g: cp.Expression,
        expression: Callable[[Any], Any],
        given: Callable[[Any, Any], Any] = lambda g, lam: None,
    ) -> None:
        """Charge the piece's conjugate at g: as it is given, by its atoms, or by its epigraph."""
        lam, function = self.price(piece, prefix), piece.function
        if (conjugate := given(g, lam)) is not None:
            self.charge(conjugate)
        elif function is None:
            self.charge(_by_epigraph(expression, g, lam))
        elif (
            len(atoms := function.atoms) == 1
            and atoms[0].has_identity_matrix
            and _takes(atoms[0], lam)
        ):
            self._add_atom(atoms[0], g, lam)  # g itself is its dual vector
            self.charge((function.constant and -function.constant * lam, []))
        else:
            self.constraints.append(g == self.add_atoms(function, lam, prefix, g.size))

    def add_atoms(self, function: AtomSum, lam: Any, prefix: str, width: int) -> Any:
        """Give each atom a dual vector u, and return Σ A'u."""
        total = np.zeros(width)
        for index, atom in enumerate(function.atoms):
            u = cp.Variable(len(atom), name=f"{prefix}u{index or ''}")
            if _takes(atom, lam):
                self._add_atom(atom, u, lam)
            else:  # in terms of u/λ, since dividing by a parameter is not DPP
                self._add_atom(atom, u, 1.0, lam)
                u = lam * u
            total = atom.matrix.T @ u + total if index else atom.matrix.T @ u
        self.charge((function.constant and -function.constant * lam, []))
        return total

    def _add_atom(self, atom: Atom, u: cp.Expression, lam: Any, factor: Any = None) -> None:
        value, constraints = atom.conjugate_expression(u, lam, atom.terms(self.sizes))
        value = value + atom.offset @ u if atom.offset.any() else value
        self.charge((value if factor is None else factor * value, constraints))


def _takes(atom: Atom, lam: Any) -> bool:
    return atom.homogeneous or not isinstance(lam, cp.Parameter)


def _by_epigraph(expression: Callable[[Any], Any], g: cp.Expression, lam: Any) -> Conjugate:
    """(λP)*(g) is the support function of P's epigraph, at (g, −λ)."""
    point = cp.Variable(g.size + 1)
    return _support(point, [expression(point[:-1]) <= point[-1]], cp.hstack([g, -lam]))


def _support(x: cp.Variable, constraints: list[cp.Constraint], at: cp.Expression) -> Conjugate:
    direction = cp.Variable(x.shape)  # CVXPY's atom would hide the parameters in its argument
    return Conjugate(cp.suppfunc(x, constraints)(direction), [cp.vec(direction, order="C") == at])

"""A penalty with its price or its budget."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from convexreg.atoms import AtomSum
from convexreg.storage import Stored

#: A form goes by the name of its level: "lam" is the penalized form and "t" the constrained.
Form = Literal["lam", "t"]
#: A budget that is no constraint at all.
NO_BUDGET = 1e100


@dataclass(frozen=True, repr=False)
class Term(Stored):
    """A further penalty, with the price `lam` or the budget `t`.

    Parameters:
        penalty: A `Penalty`, or a function from the standardized coefficients, which it may take
            by name, to a convex CVXPY scalar.
        lam: Add lam·P(β) to the objective.
        t: Or require P(β) ≤ t.
    """

    penalty: Any
    lam: float | None = None
    t: float | None = None

    def __repr__(self) -> str:
        levels = (f"{n}={v!r}" for n, v in (("lam", self.lam), ("t", self.t)) if v is not None)
        name = getattr(self.penalty, "__name__", None) or repr(self.penalty)
        return f"Term({', '.join([name, *levels])})"

    @property
    def form(self) -> Form:
        return "lam" if self.t is None else "t"

    @property
    def level(self) -> float:
        return (self.lam or 0.0) if self.t is None else self.t

    def at(self, form: Form, level: float) -> Term:
        return Term(self.penalty, level) if form == "lam" else Term(self.penalty, None, level)


class Part(NamedTuple):
    """The loss, a term or a constraint as atoms, with its price or its budget."""

    function: AtomSum
    form: Form = "lam"
    level: Any = 1.0

    def as_solved(self) -> Part:
        """The least possible budget has no finite multiplier, so it becomes linear constraints."""
        if self.form == "t" and self.level == self.function.constant:
            return Part(zero) if (zero := self.function.zero_set) is not None else self
        return self

"""The proof that an answer is optimal, computed from the data and outside every solver."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from convexreg.certificate.assessment import Assessment, Basis, Status, assess
from convexreg.storage import Stored

__all__ = ["Assessment", "Basis", "Certificate", "Status", "assess"]


@dataclass(frozen=True)
class Certificate(Stored):
    """What is proved about a fit.

    Attributes:
        status: "optimal" (proved global), "stationary" (a local solution of a non-convex
            problem), "heuristic", or "limit" (stopped early, with the gap that is proved).
        basis: What the bound rests on: "closed form", "conic residuals" or "search".
        solver: The solver that found the answer.
        primal: The objective's value.
        dual: A lower bound on the optimum.
        gap: primal − dual, over the loss with all slopes 0 (or the primal value, if the
            constraints make that larger).
        kkt: The worst residual of an optimality condition, relative to its own terms.
        violation: The worst relative violation of the budget and the constraints.
        duals: The multipliers as the solver returned them: "budget", "constraint_0", ...
        seconds: The time to solve, refine and certify.
    """

    status: Status
    basis: Basis
    solver: str
    primal: float
    dual: float
    gap: float
    kkt: float
    violation: float
    duals: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0

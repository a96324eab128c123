"""What the library makes of a model: its parts, its solver and its certificate."""

from __future__ import annotations

from typing import TYPE_CHECKING

from convexreg import fitting
from convexreg.atoms import AtomSum
from convexreg.design import Design
from convexreg.errors import UnsuitedSolverError
from convexreg.model import Part, Problem
from convexreg.model.smooth import SmoothRisk
from convexreg.model.symbols import formulas
from convexreg.penalties import Penalty
from convexreg.solvers.registry import get_solver, refusal
from convexreg.summary import Summary

if TYPE_CHECKING:
    from convexreg.estimators.base import Estimator

PATH_POINTS = 100


def explain(model: Estimator, design: Design, path: Problem | None = None) -> Summary:
    """Of the model at its own level, or of this `path` of it."""
    problem, points = _posed(model, design) if path is None else (path, PATH_POINTS)
    facts = _parts(problem) | _solvers(model, problem, points)
    facts["certificate"] = model._proof or _proof(problem)
    task = "one fit" if points == 1 else "a path" + ", as no level is given" * (path is None)
    shape = f"{design.shared.n:,} × {design.shared.p:,}"
    shape += f", with {design.n_responses} rows of coefficients" * (design.n_responses > 1)
    return Summary(f"{type(model).__name__} on {shape}: {task}", facts)


def _posed(model: Estimator, design: Design) -> tuple[Problem, int]:
    """The problem in the form that is asked for, and how many levels it will be solved at."""
    problem, parameters = model.problem(design), model.get_params(deep=False)
    try:
        name, level = model._given_level()
    except ValueError:
        if any(parameters.get(name) is not None for name in ("lam", "t", "s", "k")):
            raise
        return problem.at("t" if "k" in parameters else "lam", 1.0), PATH_POINTS
    # A share stands in for its budget, which would take a solve to find.
    return problem.at("lam" if name == "lam" else "t", level), 1


def _parts(problem: Problem) -> dict[str, str]:
    risk, (own, *others) = problem.risk, problem.terms
    if isinstance(risk, SmoothRisk):
        known = getattr(risk.likelihood, "loss", problem.loss)
        loss = f"recognized: {type(known).__name__}, which is smooth"
    else:
        loss = _reading(risk.unrecognized or risk.outer)
    facts = {"loss": "recognized: least squares" if problem.loss.squared else loss}
    facts["penalty"] = _penalty(own.penalty)
    for name, term in zip(problem.names, others, strict=True):
        facts[f"term {name!r}"] = _penalty(term.penalty)
    if constraints := problem.constraints:
        labels = [
            f"constraint {name!r}" if constraints.keyed else name for name in constraints.names
        ]
        for label, found in zip([*labels, "own constraint"], constraints.readings, strict=False):
            bounded = isinstance(found, Part) and found.form == "t"
            reading = found.function if isinstance(found, Part) else found
            facts[label] = _reading(reading, "a bound on " * bounded)
    return facts


def _penalty(penalty: Penalty) -> str:
    if not penalty.convex:
        return "not convex"
    if penalty.atoms is None and penalty.closed_form:
        return "gives its own conjugate and derivatives, but no atoms"
    return _reading(penalty.unrecognized if penalty.atoms is None else penalty.atoms)


def _reading(found: AtomSum | str | None, prefix: str = "") -> str:
    if not isinstance(found, AtomSum):
        return f"not recognized: {found}"
    kinds = dict.fromkeys(formula.kind for _, formula in formulas(found))
    return f"recognized: {prefix}{' + '.join(kinds)}" if kinds else "none"


def _solvers(model: Estimator, problem: Problem, points: int) -> dict[str, str]:
    solvers = model._automatic_solvers(problem, points)
    reasons = {solver.name: refusal(solver, problem) for solver in solvers}
    first = next((name for name, reason in reasons.items() if reason is None), None)
    facts = {"solver": f'{first or "none"}, by "auto"'}
    if not (isinstance(model.solver, str) and model.solver.lower() == "auto"):
        try:
            given = next(fitting.procedure_for(problem).solvers(problem, model.solver, points))
            facts["solver"] = f'{given.name}, as given; "auto" would take {first or "none"}'
        except UnsuitedSolverError as error:
            facts["solver"] = str(error)
    for name, reason in reasons.items():
        if name != first:
            facts[f"  {name}"] = f"no: {reason}" if reason else f"could, but ranks after {first}"
    return facts


def _proof(problem: Problem) -> str:
    status = "optimal" if problem.terms[0].penalty.convex else "stationary, not proved global"
    if problem.closed_form or problem.by_tangent:
        multipliers = " and the constraints' multipliers" * bool(problem.constraints)
        return f"{status}; in closed form, from the coefficients{multipliers}"
    if not (convex := problem.convex_surrogate()).recognized:
        return f"{status}; by the conic residuals of a CVXPY solver, as a part is not recognized"
    if not convex.risk.smooth and get_solver("newton").unsuited(convex):
        return f"{status}; in closed form if a native solver takes it, or else by conic residuals"
    return f"{status}; in closed form, from a dual vector for each atom"

"""Which levels to solve at: the budget for a share s, and the automatic grid of λ."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from convexreg.arrays import Floats, ratio
from convexreg.design import Design, iterative
from convexreg.errors import InfeasibleError, NoOptimumError, SolverError
from convexreg.fitting import scaled
from convexreg.fitting.ends import INTERIOR, least_budget
from convexreg.fitting.pipeline import CONVEX, Settings, by_the_fastest, solve
from convexreg.fitting.precision import value_noise
from convexreg.fitting.responses import one_at_a_time
from convexreg.fitting.result import Result
from convexreg.fitting.search import HOMOTOPY, by_products
from convexreg.losses import Loss
from convexreg.model import Problem, Term
from convexreg.model.root import RootRisk
from convexreg.penalties import Elastic
from convexreg.penalties.elastic import ridge_spectrum
from convexreg.solvers.irls import matrix_free
from convexreg.solvers.krylov import Krylov, evenly_ridged
from convexreg.solvers.pivoting import Pivoting

# These are properties of the problem, so the fastest solver finds them for all the others.
FASTEST = Settings()
PIVOTING, KRYLOV = Pivoting(), Krylov()
# The grid starts this much higher, or rounding could leave its first fit just short of null.
HAIR = 1e-10
# A share beyond this must tell a budget that binds from one that does not.
NEARLY_ALL = 0.999


def budget_range(problem: Problem, exact: bool = True) -> tuple[float, float]:
    """t_min and t₀: the least penalty that is feasible, and the least that minimizes the loss.

    Unless it is to be `exact`, t₀ need not come with a fit that spends it.
    """
    free, found = problem.unpenalized(), None
    if not exact and (HOMOTOPY.unsuited(free) or HOMOTOPY.slow(free, 100)):
        found = by_products(free, FASTEST.tol)
    if found is None:
        most = float(solve(free, np.array([free.level]), FASTEST).assessment.penalty[0])
    else:
        most = found[1]
    problem.known["t0"] = most
    return min(least_budget(problem.convex_surrogate()), most), most


def resolve_shares(problem: Problem, shares: Floats) -> Floats:
    """The budgets t_min + s·(t₀ − t_min)."""
    try:
        least, most = budget_range(problem, exact=shares.max() > NEARLY_ALL)
    except NoOptimumError as error:
        raise NoOptimumError(f"s needs the unpenalized fit: give lam or t. {error}") from None
    if least == -np.inf:
        raise ValueError("s has no meaning for a penalty with no least value. Give t or lam.")
    return least + shares * (most - least)


def even_budgets(problem: Problem, count: int) -> Floats:
    """Steps from t_min to t₀, or to the end of the automatic path if the fit runs off."""
    shares = np.linspace(0, 1, count + 1)[1:]
    try:
        return resolve_shares(problem, shares)
    except NoOptimumError:
        last = solve(problem.at("lam"), lam_grid(problem, 2)[1:], FASTEST)
        least = least_budget(problem.convex_surrogate())
        return least + shares * (last.assessment.penalty[0] - least)


def lam_grid(problem: Problem, count: int, min_ratio: float | None = None) -> Floats:
    """Log-spaced λ, from the null fit or nearly, down to a nearly unpenalized one."""
    design, top = problem.design, problem.lam_max
    if top is None and (surrogate := problem.convex_surrogate()) is not problem:
        return lam_grid(surrogate, count, min_ratio)  # it starts as the lasso does
    if problem.risk.smooth and (top is None or top == np.inf or problem.constraints):
        return lam_grid(_model_at_the_null_fit(problem), count, min_ratio) * (1 + HAIR)
    if isinstance(problem.risk, RootRisk):
        grid = lam_grid(scaled.as_least_squares(problem, problem.response_norm), 2)
        top, least = scaled.lam_range(problem, grid, by_the_fastest)
        return np.geomspace(top, top * (min_ratio or min(least / top, 0.5)), count) * (1 + HAIR)
    size = problem.risk.sample_size if problem.loss.relative else design.n  # type: ignore[attr-defined]
    span = min_ratio or (1e-2 if design.n_live > size else 1e-3)
    if top is None:
        top = _first_knot(problem)
    if top is None:
        top = _least_lam_of_the_null_fit(problem)
    if top is None and problem.constraints and matrix_free.is_large_and_sparse(design):
        top = _unconstrained_top(problem)  # t₀ would take longer than the path, or be refused
    if top is None or top == np.inf:
        top, weakest = _multipliers_near_the_ends(problem)
        if min_ratio is None and min(top, weakest) > 0:
            span = float(np.clip(weakest / top, 1e-12, span))
    elif problem.constraints and problem.lam_max is None:
        # Constraints can put the first knot far from where the data pull against the penalty.
        usual = _unconstrained_top(problem) or top
        top = top or usual
        span *= min(usual / top, 1.0) if top and min_ratio is None else 1.0
    elif (
        min_ratio is None
        and top > 0
        and problem.lam_max is not None
        and problem.penalty.elastic is not None
    ):
        # One lightly penalized column sets λ_max, and must not keep the grid from the rest.
        weights = problem.penalty.elastic[0]
        if weights is not None and weights.min() < weights.max():
            usual = np.abs(problem.null_fit[1]).max() / np.median(weights[weights > 0])
            span *= min(usual / top, 1.0)
    elif top > 0 and design.is_identity and problem.lam_max is None:
        weakest, strongest = _signal_range(problem)
        top = min(top, strongest)
        span = min_ratio or float(np.clip(weakest / top, 1e-12, span))
    return (top or 1.0) * span ** (np.arange(count) / max(count - 1, 1))


def pilot(design: Design, loss: Loss, shrunk: bool = False) -> Floats:
    """The unpenalized fit; where that is not unique or not finite, ridge with 1% more curvature."""
    if loss.squared and not iterative.patience(design.shared):
        return design.pilot(shrunk)
    if design.full_rank and not shrunk:
        with suppress(NoOptimumError):
            return unpenalized_fit(design, loss).solution.beta[0]
    problem = evenly_ridged(design, loss)
    lam = 0.01 * problem.loss_scale / problem.response_norm**2
    return solve(problem, np.array([lam]), FASTEST).solution.beta[0]


def unpenalized_fit(design: Design, loss: Loss) -> Result:
    """Of the loss alone. Among several optima, the shortest for columns of length 1."""
    return solve(evenly_ridged(design, loss), np.zeros(1), FASTEST)


def _needs_krylov(problem: Problem) -> bool:
    """Whether it is ridge on an X whose spectrum is out of reach, or nearly."""
    return not KRYLOV.slow(problem, 100) and KRYLOV.unsuited(problem) is None


def _model_at_the_null_fit(problem: Problem) -> Problem:
    """Least squares whose path starts where that of a smooth loss does."""
    beta, intercept = np.zeros(problem.design.p), problem.risk.null_intercept
    if problem.lam_max is None:
        with suppress(SolverError, InfeasibleError):
            least = max(least_budget(problem), 0.0)
            null = solve(problem.at("t"), np.array([least]), FASTEST).solution
            beta, intercept = null.beta[0], null.intercepts[0]
    return problem.quadratic_model(beta, intercept)[0]


def _first_knot(problem: Problem) -> float | None:
    """The λ at which a piecewise-linear path starts to move; 0 if it never does."""
    rows, (l1, l2) = problem.rows, problem.penalty.elastic or (None, None)
    if l1 is not None and l2 is not None and problem.penalty.sparse and not problem.varied:
        # Squares have no slope at 0, so where that is feasible the path starts as a lasso's.
        if problem.constraints and not (rows and rows.allows_zero):
            return None
        problem = replace(problem, terms=(Term(Elastic.lasso(l1)), *problem.terms[1:]))
    if PIVOTING.unsuited(problem) or PIVOTING.needs_search(problem) or PIVOTING.slow(problem, 100):
        return None
    try:
        return PIVOTING.first_knot(problem) * (1 + HAIR)
    except SolverError:
        return None


def _unconstrained_top(problem: Problem) -> float | None:
    free = replace(problem, constraints=None)
    return _first_knot(free) if free.lam_max is None else free.lam_max


def _signal_range(problem: Problem) -> tuple[float, float]:
    """A λ that only begins to smooth the noise, and the largest at which float64 allows a proof.

    A trend's λ_max grows as a power of its length, far beyond the first and at last the second.
    """
    design, roots = problem.design, problem.design.centred.root_weights
    signal = design.response / roots
    steps = float(np.linalg.norm(np.diff(signal) * roots[1:]))
    betas = signal[None] / design.multiplier
    weakest = ratio(problem.risk.change(steps), problem.penalty.value(betas)[0], np.inf)
    noise = value_noise(problem.penalty, betas)[0]
    return float(weakest), float(ratio(FASTEST.tol * problem.null_value / 2, noise, np.inf))


def _least_lam_of_the_null_fit(problem: Problem) -> float | None:
    """The multiplier at t = 0, for a recognized penalty that has no smaller value."""
    atoms = problem.penalty.atoms
    if problem.constraints or not problem.recognized or atoms.constant or atoms.zero_set is None:
        return None
    null, zero = problem.at("t"), np.zeros(1)
    try:
        if problem.design.is_identity and INTERIOR.unsuited(null) is None:
            # A long trend's null fit is beyond proof in float64, and only a grid rests on it.
            top = float(CONVEX.raw_solution(null, zero, INTERIOR, {}).lam[0])
        else:
            top = float(solve(null, zero, FASTEST).assessment.lam[0])
    except (SolverError, ValueError):  # such as where another budget rules that fit out
        return None
    return top * (1 + HAIR)


def _multipliers_near_the_ends(problem: Problem) -> tuple[float, float]:
    elastic = problem.penalty.elastic
    if problem.lam_max is not None and elastic and elastic[0] is None and elastic[1] is not None:
        # Ridge shrinks each direction by σ² / (σ² + λ).
        if problem.design.n_responses > 1:  # each has the same spectrum
            return _multipliers_near_the_ends(next(one_at_a_time(problem)))
        if _needs_krylov(problem):  # a λ far below an unsettled estimate would take too many steps
            squares, settled = KRYLOV.extreme_squares(problem)
        else:
            squares, settled = ridge_spectrum(problem.design, elastic[1])[0].values ** 2, True
        if len(squares):
            return 100 * squares[0], squares[-1] / (200 if settled else 1)
    usual = problem.loss_scale / problem.penalty_scale
    # Collinear columns, or very many, can put the weak end out of reach, but not the rest.
    vast = matrix_free.is_large_and_sparse(problem.design) and matrix_free.takes(problem)
    try:
        least, most = (0.0, np.inf) if vast else budget_range(problem)
    except (SolverError, NoOptimumError):
        least, most = least_budget(problem), np.inf
    if not (least > -np.inf and most > least):
        return 100 * usual, 0.0

    def multiplier(budget: float) -> float:
        return float(solve(problem.at("t"), np.array([budget]), FASTEST).assessment.lam[0])

    # Collinear columns also make t₀ huge, so a small share of it need not be a small budget.
    top = multiplier(least + 1e-4 * min(most - least, problem.penalty_scale))
    with suppress(SolverError):
        if most < np.inf:
            return top, multiplier(least + 0.99 * (most - least))
    return top, top * (1e-4 if vast else 1e-7)

"""The square-root loss, by a search over least-squares fits.

‖r‖ + λP and ½‖r‖² + σλP have the same minimizer when σ = ‖r‖ there, and their dual vectors differ
by that factor. Along a lasso's path ‖r‖² is piecewise linear in the square of the price, so the
secant method in those squares ends exactly. Without kinks, as for ridge, it is σ/‖r‖ that is nearly
linear in σ. If ‖r‖ stays below σ however small that is, the fit interpolates, and is the limit of
those fits.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import lsqr

from convexreg.arrays import Floats, Indices, ratio
from convexreg.design import iterative
from convexreg.errors import SolverError
from convexreg.fitting.ends import PathSolver
from convexreg.losses import SQUARED
from convexreg.model import Problem, Solution
from convexreg.tolerances import ROUNDING, TINY

MAX_ROUNDS = 60
#: The relative error in σ at which a search ends.
SETTLED = 1e-11
#: σ falls by no more than this in a round.
STEEPEST = 1e-2
#: Below this share of y, the rounding in a residual would show in its correlations.
FEW_DIGITS = 1e-3
DUALS = ("lam", "duals", "prices", "subgradients")


def path(problem: Problem, levels: Floats, least_squares: PathSolver) -> Solution:
    priced = [index for index, term in enumerate(problem.terms) if term.lam]
    if set(priced) - {problem.varied}:  # each level then has a curve of its own
        posed = (problem.at(problem.form, level) for level in levels.tolist())
        return Solution.join([_Curve(each, least_squares).at(np.ones(1)) for each in posed])
    parts, positive = [], levels[levels > 0] if problem.form == "lam" else levels[:0]
    if len(positive):
        parts.append(_Curve(problem.at("lam", 1.0), least_squares).at(positive))
    if len(rest := levels[len(positive) :]):  # nothing has a price, so σ does not matter
        squares = replace(problem, loss=SQUARED)
        found, norms = _with_evidence(squares, problem, rest, least_squares(squares, rest))
        exact = norms <= _noise(problem, found)
        parts.append(with_duals_times(found, ratio(~exact, norms)))
    return Solution.join(parts)


def lam_range(problem: Problem, grid: Floats, least_squares: PathSolver) -> Floats:
    """The λ with the fits that least squares has at the two ends of its grid."""
    ends, squares = grid[[0, -1]], as_least_squares(problem, problem.response_norm)
    losses = squares.risk.value(least_squares(squares.at("lam"), ends).beta, None)
    return ratio(ends, np.sqrt(2 * losses), 1.0)


def as_least_squares(problem: Problem, sigma: float) -> Problem:
    terms = (term.at("lam", sigma * term.lam) if term.lam else term for term in problem.terms)
    return replace(problem, terms=tuple(terms), loss=SQUARED)


class _Curve:
    """The least-squares fits at σ times the problem's prices, as far as they are known."""

    def __init__(self, problem: Problem, least_squares: PathSolver) -> None:
        self.problem, self.least_squares = problem, least_squares
        self.sigmas, self.norms, self.fits = np.zeros(0), np.zeros(0), list[Solution]()
        self.smooth = not problem.penalty.sparse and problem.penalty.blocks() is not None
        #: Whether a limit has come within rounding of y, so that the next is as good as any.
        self.arrived = False
        #: Where σ moves the varied level alone, one problem, so that the fits share their work.
        self.squares: Problem | None = None
        if not any(term.lam for term in problem.relaxed().terms):
            self.squares = as_least_squares(problem, 1.0)
            _ = self.squares.lam_max  # its copies take over only what is cached already

    def at(self, factors: Floats) -> Solution:
        """The square-root fits at these multiples of the prices, where σ = factor·‖r‖."""
        design, norm = self.problem.design, self.problem.response_norm
        if (near := self.problem.known.get("near")) is not None:
            norm = max(float(2 * design.evaluate(near[None])[0][0]) ** 0.5, STEEPEST * norm)
        trials, best = factors * norm, np.full(len(factors), np.inf)
        for _ in range(MAX_ROUNDS):
            self._visit(np.setdiff1d(trials, self.sigmas)[::-1].copy())
            with np.errstate(divide="ignore"):
                misses = np.log(factors[:, None] * self.norms / self.sigmas)
            nearest, error = np.abs(misses).argmin(axis=1), np.abs(misses).min(axis=1)
            done = (error <= SETTLED) | ((error > best / 2) & (error < 1e-8))
            limit = self._limit() if (below := ~done & (misses.max(axis=1) < 0)).any() else None
            if limit is not None:
                done |= below & (factors * np.linalg.norm(limit.subgradients[0, : design.n]) <= 1)
            if done.all():
                known = Solution.join([*self.fits, *[limit] * (limit is not None)])  # type: ignore[list-item]
                return with_duals_times(
                    known.take(np.where(below & (limit is not None), -1, nearest)), factors
                )
            trials, best = self._secant(factors[~done], misses[~done]), error
        raise SolverError("no σ equals the norm of its residual")

    def _visit(self, sigmas: Floats) -> None:
        if not len(sigmas):
            raise SolverError("its search for σ stalled")
        squares = self.squares or as_least_squares(self.problem, sigmas[0])
        near = self.fits[-1].beta[0] if self.fits else self.problem.known.get("near")
        squares.known["near"] = near
        levels = sigmas * self.problem.level if squares.form == "lam" else np.array([squares.level])
        found, norms = _with_evidence(
            squares, self.problem, levels, self.least_squares(squares, levels)
        )
        self.fits.append(with_duals_times(found, 1 / sigmas))
        self.sigmas, self.norms = np.append(self.sigmas, sigmas), np.append(self.norms, norms)

    def _secant(self, factors: Floats, misses: Floats) -> Floats:
        """The next σ for each factor: through its two nearest fits, or else halving its bracket."""
        order, x, y = np.argsort(np.abs(misses), axis=1), self.sigmas**2, self.norms**2
        first, second = order[:, 0], order[:, min(1, len(x) - 1)]
        if self.smooth and len(x) > 1:
            x, y = self.sigmas, ratio(self.sigmas, self.norms)
        slopes = ratio(np.abs(y[first] - y[second]), np.abs(x[first] - x[second]))
        if x is self.sigmas:
            trials = x[first] + ratio(factors - y[first], slopes)
        else:
            crossing = np.maximum(y[first] - slopes * x[first], 0.0)
            trials = np.sqrt(ratio(crossing, factors**-2.0 - slopes))
        low = np.where(misses > 0, self.sigmas, 0.0).max(axis=1)
        high = np.where(misses < 0, self.sigmas, np.inf).min(axis=1)
        with np.errstate(invalid="ignore"):
            middle = np.where(high == np.inf, 4 * low, np.sqrt(low * high))
        inside = (np.maximum(low, STEEPEST * np.nan_to_num(high, posinf=0.0)) < trials) & (
            trials < high
        )
        return np.where(
            inside, trials, np.where(low > 0, middle, np.where(slopes > 0, STEEPEST, 0.3) * high)
        )

    def _limit(self) -> Solution | None:
        """The fit at σ = 0 on the line through the last two, if that interpolates."""
        if len(self.sigmas) < 2:
            return None
        pair: Indices = np.argsort(self.sigmas)[:2]
        known, (near, far) = Solution.join(self.fits).take(pair), self.sigmas[pair]
        if far < 1.5 * near:  # too close to extrapolate from
            pair[1] = np.argmin(np.abs(np.log(self.sigmas / (2 * near))) + (self.sigmas == near))
            known, far = Solution.join(self.fits).take(pair), self.sigmas[pair[1]]
        limit, share = known.take([0]), near / (far - near)
        for name in ("beta", *DUALS):
            if (values := getattr(known, name)) is not None:
                setattr(limit, name, values[:1] + share * (values[:1] - values[1:]))
        limit.beta[np.abs(limit.beta) <= 1e3 * ROUNDING * np.abs(limit.beta).max()] = 0.0
        norm = self.problem.risk.value(limit.beta, limit.intercept)[0]
        noise = _noise(self.problem, limit)[0]
        allowed, self.arrived = noise if self.arrived else noise / 50, norm <= noise
        return limit if norm <= allowed else None


def _noise(problem: Problem, found: Solution) -> Floats:
    """The rounding in the norm of each residual."""
    design = problem.design
    level = abs(design.centred.y_mean) * design.centred.total_weight**0.5
    return 4 * ROUNDING * (design.y_norm + level + np.abs(found.beta) @ design.norms)


def _with_evidence(
    squares: Problem, problem: Problem, levels: Floats, found: Solution
) -> tuple[Solution, Floats]:
    """Least-squares fits with a dual vector for every atom, and their residuals' norms."""
    design, prices = problem.design, found.prices
    residuals = design.response - design.fitted(found.beta)
    if design.fit_intercept:
        roots = design.centred.root_weights
        residuals -= np.outer(residuals @ roots / design.centred.total_weight, roots)
    lams = levels if squares.form == "lam" else found.lam
    if (duals := found.subgradients) is None:
        if not squares.closed_form:
            raise SolverError("least squares gave no dual vectors")
        if iterative.is_thin(design) and squares.penalty.blocks() and not squares.constraints:
            _restore_digits(squares, found.beta, lams, residuals)
        duals = _subgradients(squares, levels, found, lams, design.correlate(residuals))
    intercept = np.full(len(levels), design.centred.y_mean) if design.fit_intercept else None
    evidence = {"subgradients": np.hstack([-residuals, duals]), "bound": None, "residual": None}
    solution = replace(found, intercept=intercept, lam=lams, prices=prices, **evidence)  # type: ignore[arg-type]
    return solution, np.linalg.norm(residuals, axis=1)


def _restore_digits(squares: Problem, betas: Floats, lams: Floats, residuals: Floats) -> None:
    """Correct in place each residual so small that it has lost digits: Z'r = λ∇P on the support."""
    design = squares.design
    small = np.linalg.norm(residuals, axis=1) < FEW_DIGITS * design.y_norm
    for point in np.flatnonzero(small & (lams > 0)):
        units = design.inverse_norms * (betas[point] != 0)
        matrix = iterative.Scaled(design, units).T
        wanted = lams[point] * squares.penalty.gradient(betas[[point]])[0] * units
        residuals[point] += lsqr(matrix, wanted - matrix @ residuals[point], 0, 1e-9, 1e-9)[0]


def _subgradients(
    squares: Problem, levels: Floats, found: Solution, lams: Floats, correlations: Floats
) -> Floats:
    """Of a closed-form penalty, whose atoms pick coefficients. The last takes its share first."""
    duals = [np.zeros((len(levels), 0))]
    if squares.rows is not None:
        squares.rows.charge(found.beta, found.duals, correlations)
        duals.append(found.duals)
    rows = []
    for point, level in enumerate(levels):
        own = squares.parts(level, without_loss=True)[0]
        part, left, shares = own.as_solved(), correlations[point], list[Floats]()
        price = max(lams[point], TINY) if part is own else 1.0
        for atom in reversed(part.function.atoms):
            v, stiff = atom.argument(found.beta[point]), np.full(len(atom), 1e40)
            shares.insert(0, price * atom.respond(atom.matrix @ left, v, stiff, price).slopes)
            left = left - atom.matrix.T @ shares[0]
        rows.append(np.concatenate([*shares, []]))
    return np.hstack([np.array(rows), *duals])


def with_duals_times(solution: Solution, factors: Floats) -> Solution:
    """With each point's dual variables multiplied."""
    scaled = solution.take(slice(None))
    for name in DUALS:
        if (values := getattr(solution, name)) is not None:
            with np.errstate(invalid="ignore"):
                setattr(scaled, name, np.nan_to_num((values.T * factors).T, posinf=np.inf))
    return scaled

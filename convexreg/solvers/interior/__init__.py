"""A quadratic plus kinks, by a primal-dual interior-point method that ends on the exact face."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, Indices
from convexreg.atoms import Atom, Kinks, Squares
from convexreg.model import Part, Problem, Solution
from convexreg.solvers.base import Solver
from convexreg.solvers.interior.barrier import START
from convexreg.solvers.interior.epigraphs import Epigraphs, count_levels
from convexreg.solvers.interior.method import minimize
from convexreg.solvers.interior.program import Program
from convexreg.solvers.interior.rows import Rows
from convexreg.solvers.newton import working_set
from convexreg.solvers.newton.faces import snapped
from convexreg.solvers.newton.multipliers import Iterate, Scales
from convexreg.solvers.newton.translation import as_solution, scales_of, solved_parts, too_large
from convexreg.solvers.systems import Borders
from convexreg.threads import one_blas_thread

#: Each is a variable in so many rows that it has to be eliminated on its own.
MAX_LEVELS = 4
#: On an X of this size, a run on all the columns costs no more than three on a few.
SMALL_ENTRIES = 300_000


class Interior(Solver):
    name = "interior"
    exact = leaves_ties = True

    def unsuited(self, problem: Problem) -> str | None:
        if not problem.recognized:
            return "it needs a loss, penalties and constraints that are all recognized"
        if problem.risk.smooth:
            return "it needs every part to be piecewise linear or quadratic"
        if reason := too_large(problem):
            return reason
        parts = problem.parts()
        levels = [sum(map(count_levels, part.function.atoms)) for part in parts]
        if levels[0] or sum(levels) > MAX_LEVELS:
            return f"it takes at most {MAX_LEVELS} maxima or sums of the largest, outside the loss"
        for part in parts:
            for atom in (atom for atom in part.function.atoms if not count_levels(atom)):
                if not isinstance(atom, Kinks | Squares):
                    return "it needs every part to be piecewise linear or quadratic"
                if part.form == "t" and _shape(atom)[2].any():
                    return "it takes a budget only on a piecewise linear function"
        return None

    def path(self, problem: Problem, levels: Floats, **options: Any) -> Solution:
        self.refuse_options(options)
        run = _Run(problem)
        with one_blas_thread(), np.errstate(all="ignore"):
            return Solution.join([run.solve(level) for level in levels.tolist()])


class _Run:
    """Between a problem and the method's arrays, which hold x − origin, along one path."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.null_point = problem.risk.points(np.zeros((1, problem.design.p)), None)[0]
        self.atoms: list[Atom] = []
        self.last: Iterate | None = None

    def solve(self, level: float) -> Solution:
        problem, parts = self.problem, solved_parts(self.problem, level)
        design, hints = problem.design, working_set.hints(problem)
        cheap = design.n * design.p <= SMALL_ENTRIES
        self.last = working_set.minimize(
            self._minimize, parts, scales_of(problem), self.null_point, self.last, *hints, cheap
        )
        return as_solution(problem, self.last)

    def _minimize(
        self, parts: list[Part], columns: Indices, scales: Scales, _: Iterate | None
    ) -> Iterate:
        lifted = Epigraphs(parts, scales.lengths)
        found = self._minimize_kinks(lifted, columns, scales._replace(lengths=lifted.lengths))
        x = found.x[: len(columns)]
        if self.has_simple_rows:
            x = snapped(x, parts, scales if lifted.tops else self.scales)
        return found._replace(x=x, duals=lifted.duals(found.duals))

    def _minimize_kinks(self, lifted: Epigraphs, columns: Indices, scales: Scales) -> Iterate:
        parts = lifted.parts
        used = [
            (index, atom)
            for index, part in enumerate(parts)
            for atom in part.function.atoms
            if part.level or part.form == "t"
        ]
        used.sort(key=lambda pair: not sparse.issparse(pair[1].matrix))
        if (atoms := [atom for _, atom in used]) != self.atoms:
            self._lay_out(atoms, parts[0].function.atoms, columns, scales)
        scales = self.scales
        limited = [index for index, part in enumerate(parts) if part.form == "t"]
        prices = np.array([part.level if part.form == "lam" else 1.0 for part in parts])
        owners = np.full(len(parts), -1)
        owners[limited] = range(len(limited))
        indices, counts = [index for index, _ in used], [len(atom) for atom in atoms]
        each, (lower, upper, softness) = np.repeat(prices[indices], counts), self.shapes
        budgets = np.array([parts[k].level - parts[k].function.constant for k in limited])
        shapes = lower * each, upper * each, softness / each, np.repeat(owners[indices], counts)
        program = Program(self.rows, *shapes, budgets, scales.norm, scales.curvature)
        guesses = np.array([self._usual_price(parts[k]) for k in limited])
        prices[limited], start = guesses, np.zeros(len(self.rows.lengths))
        # On the central path a maximum is so far above its rows that they just pay for it.
        for index, column, slope in lifted.levels:
            if prices[index] > 0:
                start[column] = (
                    START * scales.curvature * scales.norm**2 / 2 / (prices[index] * slope)
                )
        point, steps = minimize(program, start, guesses)

        prices[limited] = np.maximum(point.prices, 0.0)
        x = self.origin.copy()
        x[: len(point.x)] += point.x
        found = Iterate.at(x, parts)
        u = np.clip(point.u, *program.bounds(point.prices))
        for (index, atom), dual in zip(used, np.split(u, np.cumsum(counts)[:-1]), strict=True):
            found.duals[index][parts[index].function.atoms.index(atom)] = dual
        return found._replace(prices=prices, steps=steps)

    def _lay_out(
        self, atoms: list[Atom], losses: tuple[Atom, ...], columns: Indices, scales: Scales
    ) -> None:
        design, self.atoms = self.problem.design, atoms
        self.scales, size, levels = scales, len(scales.lengths), len(scales.lengths) - len(columns)
        self.origin = np.append(self.null_point[columns], np.zeros(levels))
        others = [atom for atom in atoms if atom not in losses]
        if (
            design.is_identity
            and not levels
            and all(a.ignores(1 / design.multiplier) for a in others)
        ):
            size = design.p  # the slopes can do whatever an intercept would
            if not design.fit_intercept:
                self._start_from_the_level()
        # The other atoms do not move with the origin.
        offsets = [-a.argument(self.origin) if a in losses else a.offset for a in atoms]
        matrices, lengths = [atom.matrix for atom in atoms], self.scales.lengths[:size]
        data_rows = sum(len(atom) for atom in losses if sparse.issparse(atom.matrix))
        borders = Borders(bool(columns[size - levels - 1] == design.p), levels)
        self.rows = Rows(matrices, np.concatenate(offsets), lengths, borders, data_rows)
        self.shapes = [np.concatenate(each) for each in zip(*map(_shape, atoms), strict=True)]
        self.has_simple_rows = any(
            not sparse.issparse(atom.matrix) or np.diff(atom.matrix.tocsr().indptr).min() <= 2
            for atom in atoms
            if atom not in losses
        )

    def _start_from_the_level(self) -> None:
        """Of a signal, which then neither rounds its differences away nor sets their scale."""
        risk, design = self.problem.risk, self.problem.design
        self.origin = np.median(design.response / design.centred.root_weights) / design.multiplier
        norm = risk.residual_norm(self.origin, 0.0)
        if norm > 0 and (change := risk.change(norm, self.origin)) > 0:
            self.scales = self.scales._replace(norm=norm, curvature=2 * change / norm**2)

    def _usual_price(self, part: Part) -> float:
        """A guess that is rather too high, since a price falls in fewer steps than it rises."""
        scales = self.scales
        sizes = scales.norm / len(scales.lengths) / scales.lengths
        weight = 0.0
        for atom in part.function.atoms:
            slopes = np.nan_to_num(np.abs(_shape(atom)[:2]), posinf=0.0).max(axis=0)
            weight += slopes @ atom.terms(sizes)
        return scales.curvature * scales.norm**2 / (weight or 1.0)


def _shape(atom: Any) -> tuple[Floats, Floats, Floats]:
    """The lower and upper bounds of its multipliers, and its softness."""
    if isinstance(atom, Kinks):
        return atom.lower, atom.upper, atom.softness
    return np.full(len(atom), -np.inf), np.full(len(atom), np.inf), 1 / atom.weights

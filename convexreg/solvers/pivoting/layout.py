"""A problem's atoms as the system that is pivoted, and its unknowns as a solution."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from convexreg.arrays import Floats, Indices, dense, ratio
from convexreg.atoms import Atom, Kinks, Maxima
from convexreg.errors import ReportedInfeasible
from convexreg.model import Part, Problem, Solution
from convexreg.model.risk import SquaredRisk
from convexreg.model.terms import NO_BUDGET
from convexreg.solvers.pivoting import staircases
from convexreg.solvers.pivoting.basis import EDGES, FEW, LINE, PARKED, Basis, System, aligned_zeros
from convexreg.solvers.pivoting.staircases import Corners

#: The most variables that may be off their knots at once, and the most rows on theirs.
MAX_BASIC = 3000


class Rows(NamedTuple):
    """Kinks at v = Ax − offset − θ·drift. Their slopes are times θ where `priced` is 1."""

    offset: Floats
    drift: Floats
    lower: Floats
    upper: Floats
    softness: Floats
    priced: Floats
    #: Of their multipliers among those that are reported; negative for none.
    places: Indices

    @classmethod
    def of(cls, count: int, *fields: Any) -> Rows:
        *numbers, first = fields
        places = first + np.arange(count)
        return cls._make([*(np.full(count, each, float) for each in numbers), places])

    @classmethod
    def join(cls, blocks: list[Rows]) -> Rows:
        return cls._make(map(np.concatenate, zip(NO_ROWS, *blocks, strict=True)))

    def take(self, rows: Indices) -> Rows:
        return Rows._make(field[rows] for field in self)


NO_ROWS = Rows.of(0, *[0.0] * 6, -1)


def explicit_parts(problem: Problem) -> Iterator[tuple[int, Part]]:
    """Numbered as in `Problem.parts`, but without a squared loss, which is never factored here."""
    roles = problem.roles(problem.levels())
    if not isinstance(problem.risk, SquaredRisk):
        yield 0, Part(problem.risk.atoms, *roles[0])  # type: ignore[arg-type]
    for index, term in enumerate(problem.terms, 1):
        yield index, Part(term.penalty.atoms, *roles[index])
    yield from enumerate(problem.constraints.parts or [] if problem.constraints else [], len(roles))


def is_ceiling(part: Part) -> bool:
    """Whether a budget on it is a linear constraint on each row."""
    atoms = part.function.atoms
    return len(atoms) == 1 and isinstance(atoms[0], Maxima) and len(atoms[0].sizes) == 1


def is_curved(problem: Problem) -> bool:
    """Whether the varied price changes K, so that the path is not piecewise linear."""
    atoms = problem.penalty.atoms.atoms if problem.varied_part else ()
    return any(isinstance(atom, Kinks) and atom.softness.any() for atom in atoms)


class Layout:
    """θ is the varied level; or its price, where it is a budget that is not a `ceiling`."""

    def __init__(self, problem: Problem) -> None:
        design, risk, norm = problem.design, problem.risk, problem.response_norm
        self.problem, self.parts = problem, dict(explicit_parts(problem))
        self.ceiling = problem.budgeted and is_ceiling(self.parts[problem.varied_part])
        #: x = origin + units·z. Powers of 2 round nothing.
        self.units = _power_of_two(problem.coef_scale)
        if risk.has_intercept:
            self.units = np.append(
                self.units, _power_of_two(norm / design.centred.total_weight**0.5)
            )
        self.scale = float(_power_of_two(2 * problem.objective_scale))
        # Not so near the null fit's intercept, itself inexact, that it could stay parked there.
        self.origin = risk.null_intercept + 1e-6 * self.units[-1] if risk.has_intercept else 0.0
        #: Where each part's multipliers are among the `subgradients`.
        self.ends: dict[int, slice] = {}

        squared = isinstance(risk, SquaredRisk)
        by_gram = squared and design.p <= 1.5 * len(design.response)
        blocks = list(self._blocks())
        if squared and not by_gram:
            count = len(design.response)
            rows = Rows.of(count, design.response, 0, -np.inf, np.inf, 1, 0, -count)
            blocks.append((design.matrix(), rows))
        self._assemble(self._sort(blocks), design.gram() if by_gram else np.zeros((0, 0)))

    def _blocks(self) -> Iterator[tuple[Any, Rows]]:
        """Each atom as kinks, with its price or its budget worked in."""
        place, curved = 0, is_curved(self.problem)
        if self.problem.closed_form:  # its certificate needs only the constraints' multipliers
            place -= sum(map(len, self.problem.penalty.atoms.atoms))
        for index, part in self.parts.items():
            varied, first = index == self.problem.varied_part and not curved, place
            for atom in part.function.atoms:
                if varied or part.level != (NO_BUDGET if part.form == "t" else 0.0):
                    yield from self._atom_blocks(atom, part, varied, place)
                place += len(atom)
            self.ends[index] = slice(first, place)
        self.width = place

    def _atom_blocks(
        self, atom: Atom, part: Part, varied: bool, place: int
    ) -> Iterator[tuple[Any, Rows]]:
        count, price = len(atom), 1.0 if varied else part.level
        if isinstance(atom, Kinks):
            shape = atom.lower * price, atom.upper * price, atom.softness / price
            yield atom.matrix, Rows.of(count, atom.offset, 0, *shape, varied, place)
            return
        assert isinstance(atom, Maxima)
        if part.form == "t" and is_ceiling(part):
            weight, room = atom.weights[0], (not varied) * part.level - part.function.constant
            bounds = atom.offset + room / weight, varied / weight
            yield atom.matrix, Rows.of(count, *bounds, 0, np.inf, 0, 0, place)
            return
        # Each maximum is a further variable, which has a price and lies above its rows.
        groups, (_, width), known = len(atom.sizes), atom.matrix.shape, len(self.units)
        lengths = np.sqrt((atom.matrix * atom.matrix) @ self.units[:width] ** 2)
        units = _power_of_two(np.maximum.reduceat(lengths, atom.starts))
        self.units = np.append(self.units, units)
        maxima = sparse.eye_array(groups, known + groups, k=known, format="csr")
        above = maxima[atom.spread(np.arange(groups))][:, width:]
        both = sparse.hstack([sparse.csr_array(atom.matrix), -above], format="csr")
        matrix = both if sparse.issparse(atom.matrix) else both.toarray()
        yield matrix, Rows.of(count, atom.offset, 0, 0, np.inf, 0, 0, place)
        yield maxima, Rows.of(groups, 0, 0, *[price * atom.weights] * 2, 0, varied, -groups)

    def _sort(self, blocks: list[tuple[Any, Rows]]) -> list[Floats]:
        """Into sparse rows, one variable's corners and squares, and the dense matrices returned."""
        wide = [rows for matrix, rows in blocks if not sparse.issparse(matrix)]
        thin = [matrix.tocsr() for matrix, _ in blocks if sparse.issparse(matrix)]
        rows = Rows.join([rows for matrix, rows in blocks if sparse.issparse(matrix)])
        none = np.zeros(0, np.intp)
        counts = np.concatenate([none, *(np.diff(matrix.indptr) for matrix in thin)])
        columns = np.concatenate([none, *(matrix.indices for matrix in thin), [0, 0]])
        entries = np.concatenate([*(matrix.data for matrix in thin), [0.0, 0.0]])
        starts = np.cumsum(counts) - counts
        first, leading, hard = columns[starts], entries[starts], rows.softness == 0
        single = (counts == 1) & (leading != 0) & (rows.drift == 0)
        cornered = np.flatnonzero(single & hard)
        squared = single & ~hard & np.isinf(rows.lower) & np.isinf(rows.upper)
        self.squares = first[squared], leading[squared], rows.take(np.flatnonzero(squared))

        own, self.entries = rows.take(cornered), leading[cornered]
        ends, self.places = (own.lower * self.entries, own.upper * self.entries), own.places
        knots = own.offset / self.entries + 0.0
        self.corners = Corners(
            first[cornered], knots, np.minimum(*ends), np.maximum(*ends), own.priced
        )
        fusing = (counts == 2) & (leading == -entries[starts + 1]) & hard & (leading != 0)
        fusing &= (rows.offset == 0) & (rows.drift == 0)
        self.ties = first[fusing], columns[starts[fusing] + 1]

        rest = ~(single & hard) & ~squared
        kept = np.flatnonzero(np.repeat(rest, counts))
        #: The row, column and value of each entry of the sparse rows.
        self.triplets = np.repeat(np.arange(rest.sum()), counts[rest]), columns[kept], entries[kept]
        self.rows = Rows.join([*wide, rows.take(np.flatnonzero(rest))])
        return [matrix for matrix, _ in blocks if not sparse.issparse(matrix)]

    def _assemble(self, matrices: list[Floats], gram: Floats) -> None:
        units, scale, rows, design = self.units, self.scale, self.rows, self.problem.design
        p, tall = len(units), sum(map(len, matrices))
        transposed, top = aligned_zeros(p, tall), 0
        for block in matrices:
            (height, width), top = block.shape, top + len(block)
            np.multiply(block.T, units[:width, None], out=transposed[:width, top - height : top])
        numbers, columns, entries = self.triplets
        numbers, entries, offset = numbers + tall, entries * units[columns], rows.offset.copy()
        if self.origin:
            at_origin = np.zeros(p)
            at_origin[design.p] = self.origin / units[design.p]
            offset -= np.bincount(numbers, entries * at_origin[columns], len(offset))
            offset[:tall] -= at_origin @ transposed
        squares = np.bincount(numbers, entries**2, len(offset)).astype(float)
        squares[:tall] = np.einsum("ji,ji->i", transposed, transposed)
        shrink = 1 / _power_of_two(np.sqrt(squares))
        transposed *= shrink[:tall]
        #: u = row_units·z.
        self.row_units = shrink * scale
        softness, size = rows.softness * shrink * self.row_units, p + len(offset)

        q = np.append(np.zeros(p), offset * shrink)
        if len(gram):
            given, gram = gram, aligned_zeros(p, p)
            np.multiply(given, units[: design.p], out=gram[: design.p, : design.p])
            gram *= units[:, None] / scale
            q[: design.p] = design.xty * units[: design.p] / scale
        curved, factors, own = self.squares
        factors = factors * units[curved]
        np.add.at(q, curved, factors * own.offset / own.softness / scale)
        soft = tall + np.flatnonzero(softness[tall:])
        entries = entries * shrink[numbers]
        left = np.concatenate([p + numbers, columns, curved, p + soft])
        right = np.concatenate([columns, p + numbers, curved, p + soft])
        values = np.concatenate(
            [entries, entries, factors**2 / own.softness / scale, -softness[soft]]
        )
        order = np.argsort(left, kind="stable")
        compressed = np.searchsorted(left[order], np.arange(size + 1)), right[order], values[order]

        matrix = np.zeros((0, p)) if softness[:tall].all() else transposed.T.copy()
        self.system = System(
            gram,
            transposed,
            matrix,
            softness[:tall],
            *compressed,
            q,
            *self._staircases(q[p:], tall),
        )
        hard_rows = int(np.count_nonzero(softness[:tall] == 0)) + len(offset) - tall
        #: How many variables can be basic, and how many rows.
        self.ranks = min(p, len(gram) + len(offset) + len(curved)), min(hard_rows, p + len(soft))

    def _staircases(self, offset: Floats, tall: int) -> tuple[Floats, Floats]:
        """It also notes the steps at x = 0, where the first basis has no members."""
        units, corners, rows, p = self.units, self.corners, self.rows, len(self.units)
        slope_units, knots = units[corners.columns] / self.scale, corners.knots.copy()
        if self.origin:
            knots[corners.columns == self.problem.design.p] -= self.origin
        knots /= units[corners.columns]
        scaled = corners._replace(
            knots=knots, lower=corners.lower * slope_units, upper=corners.upper * slope_units
        )
        first = 1 + 3 * p + 2 * len(knots)
        steps, rates = np.zeros((2, first + 5 * len(offset)))
        at, tread = np.zeros((2, p + len(offset)), np.intp)
        order = np.lexsort((knots, corners.columns))
        if not staircases.merge(scaled, order, steps, rates, at[:p], tread[:p]):
            raise ReportedInfeasible("it found a lower bound above an upper one")

        own_steps, own_rates = steps[first:].reshape(-1, 5), rates[first:].reshape(-1, 5)
        own_steps[:, 0], own_steps[:, 4] = np.inf, -np.inf
        own_rates[:, 2] = -rows.drift * self.row_units / self.scale
        for column, bound in (1, rows.lower / self.row_units), (3, rows.upper / self.row_units):
            moves = (rows.priced > 0) & np.isfinite(bound)
            own_steps[:, column] = np.where(moves, 0.0, bound)
            own_rates[:, column] = np.where(moves, bound, 0.0)
        with np.errstate(divide="ignore", invalid="ignore"):
            wanted = -offset * (self.scale / self.row_units) / rows.softness
        wanted = np.where(np.isnan(wanted), 0.0, wanted)
        solved = (rows.softness > 0) & (np.arange(len(offset)) < tall)
        wanted = np.clip(wanted, rows.lower, rows.upper)
        ended = np.isfinite(wanted) & ((wanted == rows.lower) | (wanted == rows.upper))
        wanted = np.where(ended | solved, wanted, np.clip(0.0, rows.lower, rows.upper))
        tread[p:] = middle = first + 2 + 5 * np.arange(len(offset))
        inside = np.where(solved, middle, PARKED)
        at[p:] = np.where(
            wanted == rows.lower, middle - 1, np.where(wanted == rows.upper, middle + 1, inside)
        )
        self._start = at, tread, np.append(np.zeros(p, bool), at[p:] == middle)
        return steps, rates

    def first_basis(self) -> Basis:
        at, tread, basic = self._start
        size, (variables, rows) = len(at), np.minimum(self.ranks, MAX_BASIC)
        rising = np.where(basic | (np.arange(size) < len(self.units)), 1, -1)
        below, above = (np.where(at == PARKED, tread, at + side * rising) for side in (-1, 1))
        order = LINE * ((variables + rows) // LINE + 2 | 1)  # odd, so rows share no cache set
        width = LINE * (max(size, order) // LINE + 2 | 1)
        return Basis(
            aligned_zeros(order, order),
            np.zeros(order, np.intp),
            basic.copy(),
            at.copy(),
            below,
            above,
            self.lines(at, below, above),
            np.zeros(size),
            np.zeros(size),
            np.zeros(size),
            np.arange(size),
            np.array([variables + 4, variables + 4, size, 0]),
            np.zeros(2),
            aligned_zeros(FEW + 1, width),
            np.zeros((EDGES + 1, width), np.intp),
        )

    def lines(self, *steps: Indices) -> Floats:
        return np.array(
            [each[at] for each in (self.system.steps, self.system.rates) for at in steps]
        )

    def priced_steps(self) -> tuple[Indices, Indices]:
        """The steps that move with θ and the variable of each, if no row has any."""
        steps = np.flatnonzero(self.system.rates)
        return steps, np.searchsorted(np.flatnonzero(self.system.steps == -np.inf), steps) - 1

    def submatrix(self, members: Indices, basic: Any) -> Floats:
        """K on these unknowns, with the basic soft rows solved for."""
        system, size, (p, tall) = self.system, len(basic), self.system.columns.shape
        layout = system.entries, system.indices, system.starts
        matrix = dense(sparse.csr_array(layout, shape=(size, size))[members][:, members])
        fitted, variables = np.flatnonzero(members < len(system.gram)), np.flatnonzero(members < p)
        rows = np.flatnonzero((members >= p) & (members < p + tall))
        matrix[np.ix_(fitted, fitted)] += system.gram[np.ix_(members[fitted], members[fitted])]
        columns = system.columns[members[variables]]
        matrix[np.ix_(variables, rows)] = columns[:, members[rows] - p]
        matrix[np.ix_(rows, variables)] = columns[:, members[rows] - p].T
        columns *= np.sqrt(ratio(basic[p : p + tall], system.softness))
        matrix[np.ix_(variables, variables)] += columns @ columns.T
        return matrix

    def variables(self, points: Floats) -> Floats:
        """x, with its exact zeros and ties."""
        x = points[:, : len(self.units)] * self.units
        if self.origin:
            x[:, self.problem.design.p] += self.origin
        staircases.snap(x, self.units, self.corners, *self.ties)
        return x

    def _share_out(self, x: Floats, points: Floats, duals: Floats) -> None:
        """Only on the variables with a multiplier to report: a path meets few of its bounds."""
        columns, knots, lower, upper, _ = self.corners
        idle = (upper == 0) & (x.min(axis=0)[columns] > knots)
        idle |= (lower == 0) & (x.max(axis=0)[columns] < knots)
        needed = np.zeros(len(self.units), dtype=bool)
        needed[columns[~idle & (self.places >= 0)]] = True
        if len(kept := np.flatnonzero(needed[columns] & ~idle)):
            corners = Corners._make(field[kept] for field in self.corners)
            theirs = corners, self.entries[kept], self.places[kept]
            staircases.share_out(x, points, self.scale / self.units, *theirs, duals)

    def solution(self, points: Floats, pivots: int) -> Solution:
        problem, p, x = self.problem, self.problem.design.p, self.variables(points)
        duals, rows = np.zeros((len(x), self.width)), self.rows
        self._share_out(x, points, duals)
        shown = np.flatnonzero(rows.places >= 0)
        duals[:, rows.places[shown]] = points[:, len(self.units) + shown] * self.row_units[shown]
        curved, factors, own = self.squares
        if len(shown := np.flatnonzero(own.places >= 0)):
            slopes = (x[:, curved] * factors - own.offset) / own.softness
            duals[:, own.places[shown]] = slopes[:, shown]

        count, prices = 1 + len(problem.terms), np.ones((len(x), max(self.parts) + 1))
        for index, part in self.parts.items():
            if part.form == "t" and is_ceiling(part):
                weight = part.function.atoms[0].weights[0]  # type: ignore[attr-defined]
                prices[:, index] = duals[:, self.ends[index]].sum(axis=1) / weight
            elif index == problem.varied_part:
                prices[:, index] = points[:, -1]
            else:
                prices[:, index] = part.level * (part.form == "lam")
        multipliers: Any = None
        if problem.constraints:
            theirs = [duals[:, self.ends[index]] for index in self.parts if index >= count]
            multipliers = theirs[0]
            if problem.rows is None:
                each = zip(zip(*theirs, strict=True), prices[:, count:], strict=True)
                multipliers = [problem.constraints.multipliers(list(u), at) for u, at in each]
        return Solution(
            x[:, :p],
            lam=prices[:, problem.varied_part],
            intercept=problem.risk.intercepts(x[:, : p + 1]),
            duals=multipliers,
            prices=prices[:, :count],
            subgradients=None if problem.closed_form else duals,
            iterations=pivots,
        )


def _power_of_two(sizes: Any) -> Floats:
    """The least one above each size; 1 for 0."""
    return np.ldexp(1.0, np.frexp(sizes)[1])

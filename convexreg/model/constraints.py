"""The user's constraints on the coefficients, which are written in the user's units."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, compress, pairwise
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from convexreg import expressions
from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask, ratio, stack
from convexreg.atoms import AtomSum, Kinks
from convexreg.design import Design
from convexreg.errors import Unrecognized
from convexreg.model.rows import LinearRows
from convexreg.model.terms import Part
from convexreg.penalties.base import coef_scale

#: The name of the estimator's own constraint, which none of the user's can equal.
IMPLIED = object()


class KnownRows(NamedTuple):
    """Linear constraints as they were read on one design."""

    fingerprint: bytes
    rows: LinearRows
    to_user: Floats
    sizes: list[int]
    entry_columns: list[Indices]

    def rows_for(self, design: Design) -> LinearRows:
        """The same rows in the user's units, on columns that are scaled otherwise."""
        matrix = copy(self.rows.matrix)
        matrix.data = matrix.data * (design.to_user / self.to_user)[matrix.indices]
        return LinearRows(matrix, self.rows.bound, self.rows.equality)


class Constraints:
    """A function from the coefficients to CVXPY constraints, checked and read as atoms.

    Their multipliers travel as one flat vector: each constraint's in turn, column-major.
    """

    def __init__(
        self,
        function: Callable[[cp.Expression], Any] | None,
        design: Design,
        implied: Callable[[cp.Expression], cp.Constraint] | None = None,
        earlier: KnownRows | None = None,
    ) -> None:
        """`implied` is a last constraint that belongs to the estimator, and is not reported.

        The function is always called. If it writes what was read `earlier`, that reading serves.
        """
        if function is not None and not callable(function):
            raise TypeError("constraints must be a function, such as lambda b: [b >= 0].")
        self.function, self.design, self.implied = function, design, implied
        self._beta = cp.Variable(design.p, name="beta")
        self._coef = self.coefficients(self._beta)
        given, self.keyed = self._call(self._coef)
        self._given = list(given.values())
        #: Of the user's own constraints: the keys of a dict, or "constraint_0" and so on.
        self.names = list(given)[: len(given) - (implied is not None)]
        self.linear: LinearRows | None
        if earlier is not None and earlier.fingerprint == self._fingerprint():
            self._declared, self.sizes = self._given, earlier.sizes
            self.linear, self.entry_columns = earlier.rows_for(design), earlier.entry_columns
            self.reading = earlier
            return
        for name, constraint in given.items():
            expressions.require_convex_constraint(constraint, self._label(name))
        self._declared = self._finite(given)
        #: How many multipliers each constraint has.
        self.sizes = [sum(dual.size for dual in c.dual_variables) for c in self._declared]
        self.linear = self._tabulate()

    @cached_property
    def readings(self) -> list[Part | str]:
        """Each constraint as atoms, or why it is not."""
        return [self._read(constraint) for constraint in self._declared]

    @cached_property
    def entry_columns(self) -> list[Indices]:
        """For each constraint, the one column that each entry is about, or −1."""
        return list(map(_entry_columns, self.readings, self.sizes))

    @cached_property
    def reading(self) -> KnownRows | None:
        """What a later fit may take over, if they are all linear."""
        if not self._are_rows or (fingerprint := self._fingerprint()) is None:
            return None
        assert self.linear is not None
        rows = replace(self.linear, matrix=self.linear.matrix.copy())
        return KnownRows(fingerprint, rows, self.design.to_user, self.sizes, self.entry_columns)

    def __len__(self) -> int:
        return len(self._declared)

    def on(self, design: Design) -> Constraints:
        """The same constraints, for another version of the same columns."""
        if design is self.design:
            return self
        if design.to_user is not self.design.to_user:
            return Constraints(self.function, design, self.implied)
        other = copy(self)  # β means the same, so they need no second reading
        other.design = design
        return other

    def recognized(self) -> tuple[Constraints, Mask]:
        """Those that are read as atoms, and which of the multipliers are theirs."""
        kept = [isinstance(reading, Part) for reading in self.readings]
        some = Constraints(lambda coef: list(compress(self.declare(coef), kept)), self.design)
        return some, np.repeat(kept, self.sizes)

    def coefficients(self, beta: cp.Expression) -> cp.Expression:
        """The slopes in the user's units, which can be taken by name."""
        return expressions.named(beta, self.design.to_user, self.design.locator)

    def declare(self, coef: cp.Expression) -> list[cp.Constraint]:
        return self._finite(self._call(coef)[0])

    def pack(self, values: list[Any]) -> Any:
        """A value for each of the user's constraints: by name if they came in a dict."""
        values = values[: len(self.names)]
        return dict(zip(self.names, values, strict=True)) if self.keyed else values

    def split(self, multipliers: Floats) -> list[Any]:
        """The flat multipliers as one scalar or array for each of the user's constraints."""
        parts = []
        for constraint, part in zip(self._declared, self._cut(multipliers), strict=True):
            duals = constraint.dual_variables
            parts.append(part.reshape(duals[0].shape, order="F")[()] if len(duals) == 1 else part)
        return parts[: len(self.names)]

    @cached_property
    def parts(self) -> list[Part] | None:
        """As atoms, if all are recognized. Linear ones make a single part."""
        if self.linear is not None:
            return [Part(AtomSum((self.linear.atom,)))]
        parts = [reading for reading in self.readings if isinstance(reading, Part)]
        return parts if len(parts) == len(self) else None

    def multipliers(self, duals: list[Floats], prices: Floats) -> Floats:
        """The flat multipliers, from the dual vector and the price of each of the `parts`."""
        if self.linear is not None:
            return duals[0]
        assert self.parts is not None
        found = []
        for part, dual, price, size in zip(self.parts, duals, prices, self.sizes, strict=True):
            if part.form == "lam":
                found.append(dual.reshape(-1, size).sum(axis=0))
            else:
                found.append(price if part.as_solved() is part else part.function.gauge(dual))
        return np.hstack(found)

    def prices(self, multipliers: Floats) -> list[Any]:
        """The price of each of the `parts` at each point: 1, or the multiplier of its budget."""
        assert self.parts is not None
        pairs = zip(self.parts, self._cut(multipliers), strict=False)
        return [np.maximum(cut[..., 0], 0.0) if part.form == "t" else 1.0 for part, cut in pairs]

    def slacks(self, beta: Floats) -> list[Floats]:
        """For each multiplier, the room left in its constraint; NaN where β alone does not say."""
        if self._are_rows:
            assert self.linear is not None
            return self._cut(self.linear.bound - self.linear.matrix @ beta)[: len(self.names)]
        slacks = []
        for constraint, size in zip(self._given, self.sizes, strict=True):
            slack = np.full(size, np.nan)
            if self._is_evaluable(constraint):
                slack = -np.ravel(expressions.evaluate(constraint.expr, self._beta, beta), "F")
            slacks.append(slack)
        return slacks[: len(self.names)]

    def violation(self, betas: Floats, norms: Floats) -> Floats:
        """The worst violation at each point, relative to the constraint's own terms.

        Each |βⱼ| counts as if it moved the fitted values by up to `norms` more. Only a constraint
        through 0, which has no scale of its own, gets all of that where β is far smaller.
        """
        lengths, linear = self.design.lengths, self.linear

        def moves(fitted: Floats) -> tuple[Floats, Floats]:
            return np.minimum(norms, fitted), np.minimum(norms, fitted + 1e-4 * norms)

        if linear is None:
            fitted = np.linalg.norm(betas * lengths, axis=1)
            small, large = (np.abs(betas) + np.outer(move, 1 / lengths) for move in moves(fitted))
            return np.array([self._violation(*at) for at in zip(betas, small, large, strict=True)])
        if not len(rows := linear.unsettled(betas)):
            return np.zeros(len(betas))
        excess, terms, unit_terms, fitted = linear.measure(rows, betas, lengths)
        excess, (least, most) = np.where(linear.equality[rows], abs(excess), excess), moves(fitted)
        terms += np.where(linear.bound[rows] == 0, most[:, None], least[:, None]) * unit_terms
        return ratio(excess, terms).max(axis=1, initial=0.0)

    def _violation(self, beta: Floats, small: Floats, large: Floats) -> float:
        worst, unknown = 0.0, not all(map(self._is_evaluable, self._declared))
        for constraint in filter(self._is_evaluable, self._declared):
            at_zero = expressions.evaluate(constraint.expr, self._beta, 0 * beta)
            excess = expressions.evaluate(constraint.expr, self._beta, beta)
            excess = np.abs(excess) if expressions.is_equality(constraint) else excess
            own, any_scale = (
                expressions.sizes_of_sides(constraint, self._beta, np.copysign(sizes, beta))
                for sizes in (small, large)
            )
            unknown |= not np.all(excess < np.inf)  # outside its domain, if only just
            errors = ratio(
                np.where(excess < np.inf, excess, 0.0), np.where(at_zero, own, any_scale)
            )
            worst = max(worst, errors.max())
        if not unknown:
            return worst
        # Where β is no more than a solver's noise, it has no size of its own.
        return max(worst, self._distance(beta, large if (small < 1e-4 * large).all() else small))

    def _distance(self, beta: Floats, sizes: Floats) -> float:
        """How far each coefficient must move, at most and over its size, to be feasible."""
        move = cp.Variable(len(beta))
        balancer = expressions.Balancer([move])
        declared = self.declare(self.coefficients(beta + cp.multiply(sizes, move)))
        rules = [balancer.constraint(each)[0] for each in balancer.with_scaled_variables(declared)]
        return expressions.least_value(cp.norm_inf(move), rules)

    @property
    def _are_rows(self) -> bool:
        """Whether `linear` is the constraints just as they were given."""
        return self.linear is not None and all(map(is_, self._declared, self._given))

    def _fingerprint(self) -> bytes | None:
        """None where a column is excluded, which drops it from the rows; or for bad input."""
        comparisons = all(map(expressions.is_comparison, self._given))
        if not (comparisons and self.design.to_user.all()):
            return None
        return expressions.fingerprint(self._given, self._coef)

    def _is_evaluable(self, constraint: cp.Constraint) -> bool:
        alone = all(variable is self._beta for variable in constraint.variables())
        return alone and expressions.is_comparison(constraint)

    def _call(self, coef: cp.Expression) -> tuple[dict[Any, Any], bool]:
        given = [] if self.function is None else self.function(coef)
        if not (keyed := isinstance(given, Mapping)):
            listed = given if isinstance(given, list | tuple) else [given]
            given = {f"constraint_{index}": each for index, each in enumerate(listed)}
        return dict(given) | ({} if self.implied is None else {IMPLIED: self.implied(coef)}), keyed

    def _finite(self, given: dict[Any, cp.Constraint]) -> list[cp.Constraint]:
        return [expressions.without_infinities(c, self._label(name)) for name, c in given.items()]

    def _label(self, name: Any) -> str:
        return repr(name) if self.keyed else str(name).removeprefix("constraint_")

    def _cut(self, multipliers: Floats) -> list[Floats]:
        return [multipliers[..., a:b] for a, b in pairwise(accumulate(self.sizes, initial=0))]

    def _read(self, constraint: cp.Constraint) -> Part | str:
        scales = coef_scale(self.design)
        try:
            if (rows := expressions.recognize_rows(constraint, self._beta, scales)) is not None:
                return Part(AtomSum((rows,)))
            if constraint.size > 1:
                raise Unrecognized("it bounds each of several non-linear expressions")
            found = expressions.recognize(constraint.expr, self._beta, scales)
            return Part(AtomSum(found.atoms), "t", -found.constant)
        except Unrecognized as reason:
            return str(reason)

    def _tabulate(self) -> LinearRows | None:
        blocks: list[Any] = []
        for reading, size in zip(self.readings, self.sizes, strict=True):
            if not isinstance(reading, Part) or reading.form == "t":
                return None
            if not isinstance(rows := reading.function.atoms[0], Kinks) or len(rows) > size:
                return None
            blocks.append((rows.matrix, rows.offset, rows.lower < 0))
        if not blocks:
            return None
        matrices, bounds, equality = zip(*blocks, strict=True)
        return LinearRows(stack(matrices), np.concatenate(bounds), np.concatenate(equality))


def _entry_columns(reading: Part | str, size: int) -> Indices:
    """The one column that each entry is about, if they are all about different ones."""
    if isinstance(reading, Part) and reading.form == "lam":
        first, second, _ = reading.function.atoms[0].simple_rows
        columns = np.where(second < 0, first, -1)[:size]
        if len(set(columns[columns >= 0])) == np.count_nonzero(columns >= 0):
            return columns
    return np.full(size, -1)

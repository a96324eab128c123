"""The best-subset problem, and its mixed-integer declaration."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.linalg import lapack, lstsq

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Mask
from convexreg.design import Design
from convexreg.design.standardized import require_room
from convexreg.penalties import Elastic
from convexreg.problem.constraints import Constraints
from convexreg.problem.losses import MAX_CVXPY_ENTRIES
from convexreg.problem.regression import Declaration, Problem
from convexreg.subset import search
from convexreg.subset.box import Box, coefficient_box
from convexreg.subset.penalty import SubsetSize

RANK_TOLERANCE = search.DEPENDENT**0.5


@dataclass(frozen=True)
class SubsetDeclaration(Declaration):
    """A mixed-integer declaration. Its `budget` has no dual value.

    Attributes:
        selected: The binary variable, with an entry for each group; 1 for the kept ones.
        box: The big-M bounds on `beta`, and the objective up to which they are proved.
    """

    selected: cp.Variable
    box: Box


class SubsetProblem(Problem):
    """min f(β) + ridge·Σβⱼ², with at most t groups, or plus λ for each group."""

    penalty: SubsetSize

    def __init__(
        self,
        design: Design,
        penalty: SubsetSize,
        constraints: Constraints | None = None,
        selection_constraints: Callable[[cp.Variable], Any] | None = None,
        big_m: Floats | None = None,
        time_limit: float = np.inf,
    ) -> None:
        super().__init__(design, penalty, constraints=constraints)
        self.selection_constraints = selection_constraints
        self.big_m, self.time_limit = big_m, time_limit
        if selection_constraints is not None:
            self._selection_rules(cp.Variable(len(penalty.kept)))  # a bad one is named at once

    def declare(self) -> SubsetDeclaration:
        design, box = self.design, self.box()
        beta = cp.Variable(design.p, name="beta")
        selected = cp.Variable(len(self.penalty.kept), boolean=True, name="selected")
        level = cp.Parameter(nonneg=True, name="lam" if self.form == "lam" else "k")
        level.value = self.level
        # The same values as the textbook's, but every cone sees numbers of order 1. SCIP's
        # tolerances are absolute: with a loss near 1e6 it would never finish.
        require_room(min(design.n, design.p), design.p, "The CVXPY problem", MAX_CVXPY_ENTRIES)
        matrix, response, constant = design.reduced
        residuals = (matrix / self.reach) @ beta - response / self.reach
        loss = self.loss_size * cp.sum_squares(residuals) + constant
        ridge, size, links = self.link(beta / self.typical, self.typical, selected, box)
        objective, budget = self.combine(loss + ridge, size, level)
        coef = cp.multiply(design.to_user, beta)
        own = self.constraints.declare(coef) if self.constraints else []
        constraints = ([] if budget is None else [budget]) + links + own
        intercept = self.loss.null_intercept - design.centred.means @ coef
        problem = cp.Problem(cp.Minimize(objective), constraints)
        return SubsetDeclaration(problem, beta, level, budget, coef, intercept, own, selected, box)

    def box(self, ceiling: float = 0.0) -> Box:
        """Bounds on β that hold at the optimum, at least if its objective is within `ceiling`."""
        return coefficient_box(self, self.penalty.ridge, self.big_m, self.free, ceiling)

    @property
    def free(self) -> Mask:
        """The columns that are in every subset."""
        return self.penalty.kept[self.penalty.groups]

    def in_some_subset(self, betas: Floats, size: float) -> Mask:
        """Which β a permitted subset of at most this size holds. It tries every subset."""
        penalty, inside = self.penalty, np.zeros(len(betas), dtype=bool)
        switches = cp.Variable(len(penalty.kept))
        rules = self._selection_rules(switches)
        for choice in product((False, True), repeat=len(penalty.kept)):
            selected = penalty.kept | choice
            permitted = cp.Problem(cp.Minimize(0), [switches == 1.0 * selected, *rules])
            if penalty.size(selected) <= size and (not rules or permitted.solve() == 0):
                inside |= (penalty.support(betas) <= selected).all(axis=1)
        return inside

    def link(
        self, x: cp.Expression, units: Floats, selected: cp.Variable, box: Box
    ) -> tuple[Any, cp.Expression, list[cp.Constraint]]:
        """For β = units·x: the ridge term, the size, and what ties β to `selected`."""
        penalty, switches = self.penalty, selected[self.penalty.groups]
        links = self._selection_rules(selected)
        if penalty.kept.any():
            links.append(selected[penalty.kept] == 1)
        if len(bounded := np.flatnonzero(np.isfinite(box.upper - box.lower))):
            lower, upper = (side[bounded] / units[bounded] for side in (box.lower, box.upper))
            links.append(x[bounded] >= cp.multiply(lower, switches[bounded]))
            links.append(x[bounded] <= cp.multiply(upper, switches[bounded]))
        size = (~penalty.kept).astype(float) @ selected
        if not penalty.ridge:
            return 0.0, size, links
        # The perspective form: xⱼ² ≤ squareⱼ·switchⱼ, which is dear for a fractional switch.
        squares = cp.Variable(self.design.p, nonneg=True, name="squares")
        links.append(cp.SOC(squares + switches, cp.vstack([2 * x, squares - switches]), axis=0))
        return (penalty.ridge * units**2) @ squares, size, links

    def on_support(self, selected: Mask) -> Problem:
        """The convex problem that is left once the groups are chosen."""
        design = self.design.without(~selected[self.penalty.groups])
        constraints = Constraints(self.constraints.function, design) if self.constraints else None
        squares = Elastic.ridge(np.ones(design.p))
        return Problem(design, squares, constraints=constraints).at("lam", self.penalty.ridge)

    def least_squares(self, selected: Mask) -> Floats:
        """The best β on each row's groups, ignoring constraints. Duplicates share evenly."""
        design, ridge = self.design, self.penalty.ridge
        supports = selected[:, self.penalty.groups] & (design.norms > 0)
        betas, used = np.zeros(supports.shape), np.flatnonzero(supports.any(axis=0))
        if len(used) == 0:
            return betas
        # One factor of all the columns in use stands for the data at every point.
        units = design.inverse_norms[used]
        stacked = design.restrict(used).factor() * np.append(units, 1.0)
        if ridge:
            stacked = np.vstack([stacked, np.diag(np.append(units, 0) * (2 * ridge) ** 0.5)])
        whole = np.asarray(np.linalg.qr(stacked, mode="r"))
        for beta, support in zip(betas, supports[:, used], strict=True):
            if support.any():
                solution = _solve_last_column(whole[:, np.append(support, True)])
                beta[used[support]] = solution * units[support]
        return betas

    def arrays(self) -> search.SearchData:
        """The data as the search takes it. Its RSS is twice the objective here."""
        design, penalty = self.design, self.penalty
        codes = np.where(penalty.kept, -1, np.cumsum(~penalty.kept) - 1)[penalty.groups]
        if len(design.response) <= max(2000, 4 * design.p):
            require_room(len(design.response), design.p, "A dense copy of X")
            return search.arrange(
                lambda part: design.restrict(part).matrix(),
                design.response,
                codes,
                2 * penalty.ridge,
            )
        factor, response, constant = design.reduced
        square = np.zeros((design.p + 1, design.p + 1))
        square[: len(factor)] = np.column_stack([factor, response])
        square[-1, -1] = (2 * constant) ** 0.5
        return search.arrange(lambda part: square[:, part], square[:, -1], codes, 2 * penalty.ridge)

    def selection(self, chosen: Iterable[Any]) -> Mask:
        """A row of `selected` for each subset of `arrays()`."""
        chosen = list(chosen)
        selected = np.tile(self.penalty.kept, (len(chosen), 1))
        for row, groups in zip(selected, chosen, strict=True):
            row[self.penalty.optional[list(groups)]] = True
        return selected

    def selection_violation(self, selected: Mask) -> Floats:
        """For each point, the worst violation of the selection constraints."""
        worst = np.zeros(len(selected))
        if self.selection_constraints is not None:
            variable = cp.Variable(selected.shape[1])
            # A rule with variables of its own is the solver's to keep.
            rules = [rule for rule in self._selection_rules(variable) if len(rule.variables()) == 1]
            rules = [rule for rule in rules if rule.variables()[0] is variable]
            for point, values in enumerate(selected):
                variable.value = values.astype(float)
                worst[point] = max((np.max(rule.violation()) for rule in rules), default=0.0)
        return worst

    def _selection_rules(self, selected: cp.Variable) -> list[cp.Constraint]:
        if self.selection_constraints is None:
            return []
        if not callable(self.selection_constraints):
            raise TypeError(
                "selection_constraints must be a function, such as lambda z: [z[2] <= z[0]]."
            )
        rules = self.selection_constraints(selected)
        rules = list(rules) if isinstance(rules, list | tuple) else [rules]
        for index, rule in enumerate(rules):
            if not (isinstance(rule, cp.Constraint) and rule.is_dcp()):
                raise ValueError(
                    f"Selection constraint {index} is not a convex CVXPY constraint: {rule}."
                )
        return rules


def _solve_last_column(matrix: Floats) -> Floats:
    """Its least-squares fit by the others, which have about unit length; the least such."""
    count, factor = matrix.shape[1] - 1, lapack.dgeqrf(matrix)[0]
    if len(factor) >= count and np.abs(factor.diagonal()[:count]).min() > RANK_TOLERANCE:
        return lapack.dtrtrs(factor[:count, :count], factor[:count, -1])[0]
    return lstsq(matrix[:, :-1], matrix[:, -1], cond=RANK_TOLERANCE)[0]

"""The best-subset problem, and its mixed-integer declaration."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, TypeVar

import numpy as np
from scipy.linalg import lapack, lstsq

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Mask
from convexreg.design.spectrum import MAX_GRAM_CONDITION
from convexreg.design.standardized import require_room
from convexreg.expressions import named_variable
from convexreg.model import Declaration, Frame, Problem, Solution
from convexreg.model.risk import MAX_CVXPY_ENTRIES
from convexreg.subset import search
from convexreg.subset.box import Box, FullFit, coefficient_box, coefficient_ranges
from convexreg.subset.penalty import SubsetSize
from convexreg.tolerances import ROUNDING

T = TypeVar("T")

RANK_TOLERANCE = search.DEPENDENT**0.5
# If no column explains this share of y, the subsets differ only in the last digits of their RSS.
FAINT = 1e-6
# A ridge term that is a smaller share of the diagonal tightens no bound, and its cones stall SCIP.
MIN_PERSPECTIVE = 1e-3


@dataclass(frozen=True, kw_only=True)
class SubsetDeclaration(Declaration):
    """A mixed-integer declaration. Its `budget` has no dual value.

    Attributes:
        selected: The binary variable, with an entry for each group; 1 for the kept ones.
        box: The big-M bounds on `beta`, and the objective up to which they are proved.
    """

    selected: cp.Variable
    box: Box


@dataclass(frozen=True)
class Formulation:
    """The mixed-integer model in numbers of order 1, for solvers whose tolerances are absolute.

    Attributes:
        excess: The loss and the ridge term, less those of the full fit, over the model's scale.
        size: The number of chosen groups.
        links: The selection constraints, and what ties the coefficients to the binaries.
    """

    excess: cp.Expression
    size: cp.Expression
    links: list[cp.Constraint]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SubsetProblem(Problem):
    """min f(β) + ridge·Σβⱼ², with at most t groups, or plus λ for each group."""

    procedure: Any  # type: ignore[misc]
    selection_constraints: Callable[[cp.Variable], Any] | None = None
    big_m: Floats | None = None
    time_limit: float = np.inf
    tol: float = 1e-6

    def __post_init__(self) -> None:
        if not self.loss.squared or self.names:
            raise ValueError("Subset selection takes the squared loss only, and no further terms.")
        super().__post_init__()
        if self.selection_constraints is not None:
            self._selection_rules(cp.Variable(len(self.penalty.kept)))  # a bad one is named at once

    @property
    def penalty(self) -> SubsetSize:
        return self.terms[0].penalty

    def declare(self, frame: Frame | None = None) -> SubsetDeclaration:
        design, box, scale = self.design, self.box(), self.loss_scale
        beta = named_variable(design.p, design.locator, name="beta")
        selected = cp.Variable(len(self.penalty.kept), boolean=True, name="selected")
        level = cp.Parameter(nonneg=True, name="lam" if self.form == "lam" else "k")
        level.value = self.level
        model = self.formulate(beta, selected, box, scale)
        loss = scale * model.excess + self.full_fit.least
        frame = Frame(beta, cp.Constant(design.centred.y_mean), loss, [level], model.size)
        plain = super().declare(frame)
        problem = cp.Problem(plain.problem.objective, plain.problem.constraints + model.links)
        return SubsetDeclaration(**plain.parts | {"problem": problem}, selected=selected, box=box)

    def formulate(
        self, beta: cp.Expression, selected: cp.Variable, box: Box, scale: float
    ) -> Formulation:
        """The model that is declared and solved, for objectives about `scale` over the least."""
        full, penalty, switches = self.full_fit, self.penalty, selected[self.penalty.groups]
        radius, links = (2 * scale) ** 0.5, self._selection_rules(selected)
        units = radius / full.lengths
        x, best = beta / units, full.beta / units
        # A column whose bounds exclude 0 is chosen. It needs no big-M, which a huge slope upsets.
        needed = self.free | (box.lower > 0) | (box.upper < 0)
        if needed.any():
            links.append(switches[needed] == 1)
        if len(optional := np.flatnonzero(~needed & np.isfinite(box.upper - box.lower))):
            lower, upper = (side[optional] / units[optional] for side in (box.lower, box.upper))
            links.append(x[optional] >= cp.multiply(lower, switches[optional]))
            links.append(x[optional] <= cp.multiply(upper, switches[optional]))
        if len(fixed := np.flatnonzero(needed & ~self.free)):
            lower, upper = (side[fixed] / units[fixed] for side in (box.lower, box.upper))
            links += [x[fixed] >= lower, x[fixed] <= upper]

        matrix = full.factor[: self.design.p, :-1] / full.lengths
        weights = 2 * penalty.ridge / full.lengths**2
        plain = needed | (weights < MIN_PERSPECTIVE)
        if penalty.ridge:
            matrix = np.vstack([matrix, np.diag(weights**0.5)[plain]])
        excess = cp.sum_squares(matrix @ (x - best))
        if not plain.all():
            # The perspective form: xⱼ² ≤ squareⱼ·switchⱼ, which is dear for a fractional switch.
            x, best, switches, weights = (part[~plain] for part in (x, best, switches, weights))
            squares = cp.Variable(len(best), nonneg=True, name="squares")
            links.append(cp.SOC(squares + switches, cp.vstack([2 * x, squares - switches]), axis=0))
            excess += weights @ (squares - 2 * cp.multiply(best, x) + best**2)
        return Formulation(excess, (~penalty.kept).astype(float) @ selected, links)

    def box(self, excess: float | None = None) -> Box:
        """Bounds on β at the optimum, or wherever the objective is within `excess` of the least."""
        return coefficient_box(self, excess)

    @cached_property
    def full_fit(self) -> FullFit:
        design, ridge = self.design, self.penalty.ridge
        rows = design.p if ridge else min(design.n, design.p)
        require_room(rows, design.p, "The CVXPY problem", MAX_CVXPY_ENTRIES)
        return FullFit(design, ridge)

    @cached_property
    def ranges(self) -> Floats:
        return coefficient_ranges(self)

    @cached_property
    def holds_zero(self) -> bool:
        return self.allows(np.zeros(self.design.p))

    def allows(self, beta: Floats) -> bool:
        """Whether β is known to meet the user's constraints, with no help from a solver."""
        if not self.constraints:
            return True
        declared = self.constraints.declare(self.constraints.coefficients(cp.Constant(beta)))
        with np.errstate(all="ignore"):
            return all(not each.variables() and np.max(each.violation()) == 0 for each in declared)

    @property
    def free(self) -> Mask:
        """The columns that are in every subset."""
        return self.penalty.kept[self.penalty.groups]

    def in_some_subset(self, betas: Floats, size: float) -> Mask:
        """Which β a permitted subset of at most this size holds. It tries every subset."""
        penalty = self.penalty
        subsets = penalty.kept | np.array(list(product((False, True), repeat=len(penalty.kept))))
        subsets = subsets[penalty.size(subsets) <= size]
        subsets = subsets[self.selection_violation(subsets) <= self.tol]
        return (penalty.support(betas)[:, None] <= subsets).all(axis=2).any(axis=1)

    def evaluate(self, betas: Floats) -> tuple[Floats, Floats]:
        """The loss and Z'r, from the residuals: a Gram matrix loses a small loss in a large y."""
        design, used = self.design, np.flatnonzero(betas.any(axis=0))
        if 0 < 8 * len(used) < design.p:
            residuals = design.response - design.restrict(used).fitted(betas[:, used])
        else:
            residuals = design.response - design.fitted(betas)
        return 0.5 * np.vecdot(residuals, residuals), design.correlate(residuals)

    def cost(self, betas: Floats, losses: Floats) -> Floats:
        """The loss and the ridge term."""
        return losses + self.penalty.ridge * np.vecdot(betas, betas)

    def rounding(self, betas: Floats, costs: Floats) -> Floats:
        """How much of each cost may be rounding, that of the data before centring included."""
        design, centred = self.design, self.design.centred
        terms = design.y_norm + np.abs(betas) @ design.norms
        levels = abs(centred.y_mean) + np.abs(betas) @ np.abs(centred.means * design.to_user)
        error = ROUNDING * (terms + levels * centred.total_weight**0.5)
        rounding = ROUNDING * terms * np.sqrt(2 * costs) + error**2
        if self._tall and design.spectrum.least_loss * MAX_GRAM_CONDITION >= design.null_loss:
            # The search's factor may come from the Gram matrix.
            rounding += ROUNDING * np.minimum(terms**2, MAX_GRAM_CONDITION * design.y_norm**2)
        return rounding

    def excess(self, costs: Floats) -> Floats:
        """What is left of each cost to choose about: neither a fitted column nor noise swells it.

        Wide data is not factored for this, since as a rule all of it is left.
        """
        wide = self.design.p >= self.design.n
        return costs if wide else np.maximum(costs - self.full_fit.least, 0.0)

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

    def searched(
        self, run: Callable[[search.SearchData, float], tuple[Solution, T]]
    ) -> tuple[Solution, T]:
        """What `run` makes of the arrays and of a constant, which with their RSS is twice the cost.

        It runs again if it took for an exact fit one that is only dwarfed by a dominant column.
        """
        design, data, constant = self.design, self._arrays(), 0.0
        if np.abs(design.xty * design.inverse_norms).max() ** 2 < FAINT * 2 * design.null_loss:
            data, constant = search.without_noise(data)
        solution, rest = run(data, constant)
        betas = solution.beta
        if (betas @ design.xty).max() > (1 - FAINT) * 2 * design.null_loss:  # all but exact
            costs = self.cost(betas, self.evaluate(betas)[0])
            exact = costs <= 2 * search.DEPENDENT * design.null_loss
            if (dwarfed := exact & (costs > self.rounding(betas, costs))).any():
                share = self.rounding(betas, 0 * costs)[dwarfed].min() / design.null_loss
                return run(data._replace(exact=float(share)), constant)
        return solution, rest

    @property
    def _tall(self) -> bool:
        return len(self.design.response) > max(2000, 4 * self.design.p)

    def _arrays(self) -> search.SearchData:
        design, penalty = self.design, self.penalty
        codes = np.where(penalty.kept, -1, np.cumsum(~penalty.kept) - 1)[penalty.groups]
        if not self._tall:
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
        """A row of `selected` for each subset that the search found."""
        chosen = list(chosen)
        selected = np.tile(self.penalty.kept, (len(chosen), 1))
        for row, groups in zip(selected, chosen, strict=True):
            row[self.penalty.optional[list(groups)]] = True
        return selected

    def selection_violation(self, selected: Mask) -> Floats:
        """For each point, the worst violation of the selection constraints.

        Rules with variables of their own, or with integer sets, count 1 if nothing satisfies them.
        """
        worst = np.zeros(len(selected))
        if self.selection_constraints is None:
            return worst
        variable = cp.Variable(selected.shape[1])
        plain: list[cp.Constraint] = []
        others: list[cp.Constraint] = []
        for rule in self._selection_rules(variable):
            alone = all(each is variable for each in rule.variables())
            (plain if alone and not isinstance(rule, cp.FiniteSet) else others).append(rule)
        for point, values in enumerate(selected.astype(float)):
            variable.value = values
            worst[point] = max((np.max(rule.violation()) for rule in plain), default=0.0)
            if others:
                question = cp.Problem(cp.Minimize(0), [variable == values, *others])
                worst[point] = max(worst[point], question.solve("SCIP") != 0)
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

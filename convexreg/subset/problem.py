"""The best-subset problem, and its mixed-integer declaration."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, lstsq

from convexreg import fitting
from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Mask
from convexreg.certificate.assessment import resolution
from convexreg.design.spectrum import MAX_GRAM_CONDITION
from convexreg.design.standardized import require_room
from convexreg.errors import InfeasibleError, NoOptimumError, SolverError
from convexreg.expressions import named_variable
from convexreg.losses import SQUARED, Sqrt
from convexreg.model import Declaration, Frame, Problem, Solution, Term
from convexreg.model.declaration import flat, textbook_frame
from convexreg.model.notation import Nonconvex
from convexreg.model.risk import MANY_COLUMNS, MAX_CVXPY_ENTRIES
from convexreg.penalties import Elastic
from convexreg.subset import search, vectors
from convexreg.subset.box import Box, FullFit, coefficient_box, coefficient_ranges
from convexreg.subset.narrowing import on_columns
from convexreg.subset.penalty import SubsetSize
from convexreg.subset.rules import GroupLocator, SelectionRules
from convexreg.subset.search.data import FAINT
from convexreg.tolerances import ROUNDING

T = TypeVar("T")

RANK_TOLERANCE = search.DEPENDENT**0.5
# A ridge term that is a smaller share of the diagonal tightens no bound, and its cones stall SCIP.
MIN_PERSPECTIVE = 1e-3
BROKEN = "The solver chose a subset that is too large or breaks a constraint."


@dataclass(frozen=True, kw_only=True, repr=False)
class SubsetDeclaration(Declaration):
    """A mixed-integer declaration. Its `budget` has no dual value.

    Attributes:
        selected: The binary variable, with an entry for each group; 1 for the kept ones.
        box: The big-M bounds on `beta`, and the objective up to which they are proved.
    """

    selected: cp.Variable
    box: Box

    @property
    def nonconvex(self) -> Nonconvex:
        model: Any = self.model
        costs = ["ρ·‖β‖²"] * bool(model.penalty.ridge) + ["λ·Σ z"] * (self.budget is None)
        rules = [("Σ z ≤ k", "size")] * (self.budget is not None)
        rules += [("l∘z ≤ β ≤ h∘z", "box"), ("z ∈ {0, 1}", "selected")]
        rules += [("z ∈ S", "selection_constraints")] * bool(model.rules)
        return Nonconvex("the penalty, a subset's size, is not convex", costs, rules, [])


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


@dataclass(frozen=True)
class Fit:
    """The best β on one subset: its cost, a lower bound on that, and its KKT residual."""

    solution: Solution
    cost: float
    bound: float
    kkt: float = 0.0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SubsetProblem(Problem):
    """The least cost with at most t groups, or plus λ for each group.

    The cost is f(β) + ridge·Σβⱼ², and each further term that has a price.
    """

    procedure: Any  # type: ignore[misc]
    rules: SelectionRules | None = None
    big_m: Floats | None = None
    time_limit: float = np.inf
    tol: float = 1e-6
    n_best: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        #: By subset. The copies by `at` share this.
        self._fits: dict[bytes, Fit | None]
        self.__dict__["_fits"] = {}

    @property
    def unrestricted(self) -> bool:
        """Whether the fit on a subset is least squares, with the ridge term at most."""
        return self.plain and not self.constraints

    @property
    def unhindered(self) -> bool:
        """Whether there is nothing but the loss and the ridge term."""
        return len(self.terms) == 1 and not self.constraints

    @cached_property
    def as_squares(self) -> SubsetProblem | None:
        """For the square-root loss, least squares, if that ranks the subsets alike."""
        alike = isinstance(self.loss, Sqrt) and len(self.terms) == 1 and not self.penalty.ridge
        return replace(self, loss=SQUARED) if alike else None

    @property
    def penalty(self) -> SubsetSize:
        return self.terms[0].penalty

    def declare(self, frame: Frame | None = None) -> SubsetDeclaration:
        box, scale = self.box(), self.loss_scale
        locator = GroupLocator(self.design.columns, self.penalty)
        selected = named_variable(len(self.penalty.kept), locator, boolean=True, name="selected")
        textbook, size = textbook_frame(self), (~self.penalty.kept).astype(float) @ selected
        beta, (level, *others) = flat(textbook.beta), textbook.levels
        level = cp.Parameter(nonneg=True, name=level.name().replace("t", "k"), value=level.value)
        if self.loss.squared:
            model = self.formulate(beta, selected, box, scale)
            loss, links = scale * model.excess + self.full_fit.least, model.links
        else:
            loss = textbook.loss + self.penalty.ridge * cp.sum_squares(beta)
            links = self._links(beta, selected, box, self.coef_scale)[0]
        plain = super().declare(
            Frame(textbook.beta, textbook.intercept, loss, [level, *others], size)
        )
        problem = cp.Problem(plain.problem.objective, plain.problem.constraints + links)
        return SubsetDeclaration(**plain.parts | {"problem": problem}, selected=selected, box=box)

    def formulate(
        self, beta: cp.Expression, selected: cp.Variable, box: Box, scale: float
    ) -> Formulation:
        """The model that is declared and solved, for objectives about `scale` over the least."""
        full, penalty, switches = self.full_fit, self.penalty, selected[self.penalty.groups]
        units = (2 * scale) ** 0.5 / full.lengths
        x, best = beta / units, full.beta / units
        links, needed = self._links(beta, selected, box, units)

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

    def _links(
        self, beta: cp.Expression, selected: cp.Variable, box: Box, units: Floats
    ) -> tuple[list[cp.Constraint], Mask]:
        """The rules and the big-M constraints on β in these units; and the columns always in."""
        x, switches = beta / units, selected[self.penalty.groups]
        links = self.rules.declare(selected) if self.rules else []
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
        return links, needed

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
        """Whether β = 0 is known to meet the constraints and budgets, without a solver."""
        zero = np.zeros(self.design.p)
        if any(
            term.t is not None and term.penalty.value(zero[None])[0] > term.t
            for term in self.terms[1:]
        ):
            return False
        if not self.constraints:
            return True
        declared = self.constraints.declare(self.constraints.coefficients(cp.Constant(zero)))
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

    def losses(self, solution: Solution) -> Floats:
        if self.loss.squared:
            return self.evaluate(solution.beta)[0]
        return self.risk.value(solution.beta, solution.intercept)

    def cost(self, betas: Floats, losses: Floats) -> Floats:
        priced = (term.lam * term.penalty.value(betas) for term in self.terms[1:] if term.lam)
        return sum(priced, losses + self.penalty.ridge * np.vecdot(betas, betas))

    def rounding(self, betas: Floats, costs: Floats) -> Floats:
        """How much of each cost may be rounding, that of the data before centring included."""
        if not self.loss.squared:
            return ROUNDING * (np.abs(costs) + self.null_value)
        design, centred = self.design, self.design.centred
        terms = design.y_norm + np.abs(betas) @ design.norms
        levels = np.abs(design.y_mean).max() + np.abs(betas) @ np.abs(
            centred.means * design.to_user
        )
        error = ROUNDING * (terms + levels * centred.total_weight**0.5)
        rounding = ROUNDING * terms * np.sqrt(2 * np.abs(costs)) + error**2
        if self._tall and design.spectrum.least_loss * MAX_GRAM_CONDITION >= design.null_loss:
            # The search's factor may come from the Gram matrix.
            rounding += ROUNDING * np.minimum(terms**2, MAX_GRAM_CONDITION * design.y_norm**2)
        return rounding

    def left_to_remove(self, solution: Solution) -> Floats:
        """What is left of each cost to choose about, which no fitted column swells.

        For least squares neither does noise. Wide data is not factored for that, since as a rule
        all of it is left.
        """
        if not self.plain:
            intercepts = (
                np.zeros(len(solution.beta)) if solution.intercept is None else solution.intercept
            )
            fits = zip(solution.beta, intercepts, strict=True)
            return np.array([resolution(self, *fit)[1] for fit in fits])
        costs, wide = (
            self.cost(solution.beta, self.losses(solution)),
            self.design.p >= self.design.n,
        )
        return costs if wide else np.maximum(costs - self.full_fit.least, 0.0)

    def solve_on(self, selected: Mask) -> fitting.Result:
        """The certified convex fit on these groups. Its β is over `_columns_of` them."""
        ridge, columns = self.penalty.ridge, self._columns_of(selected)
        design, terms, constraints = self.design, self.terms[1:], self.constraints
        if not columns.all():
            design, terms, constraints = on_columns(self, columns)
        own = Elastic.ridge(np.ones(design.p)) if ridge else Elastic.none(design.p)
        parts = (Term(own, ridge), *terms), self.loss, constraints, self.names
        convex = Problem(design, *parts, risk=self.risk)
        if not (inside := selected[self.penalty.groups][columns]).all():
            convex = convex.on(design.without(~inside))
        return fitting.solve(convex, np.array([ridge]), fitting.Settings(tol=self.tol))

    def _columns_of(self, selected: Mask) -> Mask:
        """A design needs some column, and one that is read in passes stays whole."""
        if self.design.data is None:
            return np.ones(self.design.p, bool)
        return selected[self.penalty.groups] if selected.any() else self.penalty.groups == 0

    def refit(self, selected: Mask) -> Fit | None:
        """The best fit on these groups, or None if no β on them is feasible."""
        if (key := selected.tobytes()) not in self._fits:
            self._fits[key] = self.fit_on(selected)
        return self._fits[key]

    @property
    def whole(self) -> Fit | None:
        """The fit on all groups, which no subset beats."""
        return self.refit(np.ones(len(self.penalty.kept), bool))

    def fit_on(self, selected: Mask) -> Fit | None:
        """As `refit`, but it is not remembered."""
        if self.unrestricted:
            solution, gap, kkt = self.solutions(selected[None]), 0.0, 0.0
        else:
            try:
                result = self.solve_on(selected)
            except InfeasibleError:
                return None
            except NoOptimumError as error:
                error.level = float(self.penalty.size(selected)) * (self.form == "t")
                raise
            found, best, beta = result.assessment, result.solution, np.zeros(self.design.p)
            beta[self._columns_of(selected)] = best.beta[0]
            beta[~selected[self.penalty.groups]] = 0.0
            prices = np.append(1.0, found.lams[0])
            solution = Solution(
                beta, None, best.intercept, best.duals, selected=selected, prices=prices
            )
            # Beside a dominant column, an exact fit's gap is all rounding.
            exact = found.basis == "closed form" and found.exact[0]
            gap, kkt = 0.0 if exact else found.primal[0] - found.dual[0], found.kkt[0]
        cost = float(self.cost(solution.beta, self.losses(solution))[0])
        return Fit(solution, cost, cost - gap, kkt)

    def solutions(self, selected: Mask) -> Solution:
        """The best fit on each row's groups."""
        if self.unrestricted:
            return Solution(self.least_squares(selected), selected=selected)
        fits = [fit.solution for row in selected if (fit := self.refit(row))]
        if len(fits) < len(selected):
            raise SolverError(BROKEN)
        return Solution.join(fits)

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
        self,
        run: Callable[[search.SearchData, float], tuple[Solution, T]],
        by_products: bool = False,
    ) -> tuple[Solution, T]:
        """What `run` makes of the arrays and of a constant, which with their RSS is twice the cost.

        It runs again if it took for an exact fit one that is only dwarfed by a dominant column.
        If it needs the columns only `by_products`, a large sparse X is not made dense.
        """
        design, constant = self.design, 0.0
        lazy = by_products and design.p > MANY_COLUMNS and sparse.issparse(design.centred.rows)
        data = vectors.by_products(design, self.penalty.codes) if lazy else self._arrays()
        pull = np.abs(design.xty * design.inverse_norms).max()
        if not lazy and pull**2 < FAINT * 2 * design.null_loss:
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
        design, penalty, codes = self.design, self.penalty, self.penalty.codes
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
        """For each point, the worst violation of the selection rules."""
        return self.rules.violation(selected) if self.rules else np.zeros(len(selected))


def _solve_last_column(matrix: Floats) -> Floats:
    """Its least-squares fit by the others, which have about unit length; the least such."""
    count, factor = matrix.shape[1] - 1, lapack.dgeqrf(matrix)[0]
    if len(factor) >= count and np.abs(factor.diagonal()[:count]).min() > RANK_TOLERANCE:
        return lapack.dtrtrs(factor[:count, :count], factor[:count, -1])[0]
    return lstsq(matrix[:, :-1], matrix[:, -1], cond=RANK_TOLERANCE)[0]

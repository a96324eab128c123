"""Duality laid open. The lasso's closed forms are from Osborne, Presnell and Turlach (2000)."""

from __future__ import annotations

from dataclasses import fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.optimize import linprog
from sklearn.base import clone

from convexreg import fitting, plots
from convexreg.arrays import Floats, ratio
from convexreg.design import Design, Spectrum
from convexreg.design.centring import Centred
from convexreg.errors import SolverError
from convexreg.estimators import sensitivity
from convexreg.estimators.base import Estimator
from convexreg.estimators.nested import at_chosen_level
from convexreg.fitting.levels import FASTEST
from convexreg.model import Problem
from convexreg.model.dantzig import LargestCorrelation
from convexreg.model.risk import SquaredRisk
from convexreg.model.smooth import SmoothRisk
from convexreg.parameters import check_levels
from convexreg.storage import Stored
from convexreg.summary import Reported, Summary, number, title_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Duality(Reported, Stored):
    """Solves a convex model, at its own level and by its own solver, and shows its dual.

    λ and t are those of the estimator's own penalty P, or of the further term `over`. Everything
    is on the standardized scale, with r = y − Zβ.

    The members from `lam_from_fit` on, `h`, `h_tilde` and `unique` are the closed forms of a lasso
    with the squared loss and nothing else. With penalty weights v, read ‖β‖₁ as Σ vⱼ|βⱼ| and ‖g‖∞
    as max |gⱼ|/vⱼ. For another model those attributes are None, and the rest raise.

    Attributes:
        beta: The solution.
        lam, t: The multiplier, and the budget (in the penalized form, the penalty at the fit).
        peak: Where the dual function peaks, and its value there: the optimum under the budget.
        multipliers: Of each budget and each entry of a constraint, by name.
        solver_dual: The dual variable as the solver returned it; None in the penalized form.
        certificate: The fit's certificate.
        lam_from_fit: r'Zβ / ‖β‖₁, which is NaN at β = 0.
        lam_from_correlations: ‖Z'r‖∞.
        lam_max: The least λ at which β = 0.
        subgradient: Z'r / λ: the sign of βⱼ on the support, and within [−1, 1] off it.
    """

    _not_stored = ("_problem",)

    def __init__(
        self,
        model: Estimator,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        over: str | None = None,
    ) -> None:
        model = at_chosen_level(model, X, y, sample_weight, offset)
        design = model.prepare(X, y, sample_weight, offset)
        self._problem = problem = model.posed(design).over(over)
        if not problem.terms[0].penalty.convex:
            raise ValueError(f"{type(model).__name__} has no dual: its penalty is not convex.")
        if problem.risk.streamed:
            raise ValueError(
                "With this loss the dual has a variable for each row, so it needs them in memory."
            )
        self._model, self.over = clone(model), over
        self._keep(design, X, y, sample_weight)

        result = fitting.solve(problem, np.array([problem.level]), model.settings())
        solution, found = result.solution, result.assessment
        self.certificate, self.beta = result.certificate(), solution.beta[0]
        self._intercept, self._subgradients = solution.intercept, solution.subgradients
        self.solver_dual = self.certificate.duals.get("budget")
        self.lam, spent = float(found.lam[0]), float(found.penalty[0])
        self.t = spent if problem.t is None else problem.t
        self.multipliers = sensitivity.table(sensitivity.entries(result), design.columns.names)[
            "multiplier"
        ]
        if problem.budgeted:
            self._budget = problem.level
            self.peak = float(result.multipliers()[0]), self.certificate.primal
        else:
            self._budget, self.peak = spent, (self.lam, self.certificate.primal - self.lam * spent)

        self._weights = _lasso_weights(problem)
        self.lam_max = self.lam_from_fit = self.lam_from_correlations = self.subgradient = None
        if self._weights is not None:
            correlations, self.lam_max = self.correlations, problem.lam_max
            self.lam_from_fit = float(ratio(self.beta @ correlations, spent, np.nan))
            self.lam_from_correlations = problem.penalty.lam_max(correlations.to_numpy())
            subgradient = ratio(correlations.to_numpy(), self.lam * self._weights, np.nan)
            self.subgradient = pd.Series(subgradient, correlations.index, name="subgradient")

    @cached_property
    def dual_point(self) -> pd.Series:
        """θ, the dual problem's solution: minus the slope of the loss in each row's fitted value.

        For the squared loss it is the residual, times the root of the row's weight. For `Dantzig`
        it has an entry for each column. Data beyond memory has the rows of its reduced form.
        """
        problem, labels = self._problem, self._row_labels
        if isinstance(problem.risk, SquaredRisk):
            theta = problem.design.response - problem.design.fitted(self.beta[None])[0]
        elif isinstance(risk := problem.risk, SmoothRisk):
            theta = risk.likelihood.residuals(risk.predictor(self.beta[None], self._intercept))[0]
        else:
            theta = self._from_subgradients() if self._has_subgradients else self._from_the_dual()
        if isinstance(problem.risk, LargestCorrelation):
            labels = self._names
        return pd.Series(theta, labels, name="theta")

    @property
    def correlations(self) -> pd.Series:
        """Z'θ by column, which the penalties and the constraints together must balance."""
        risk, design = self._problem.risk, self._problem.design
        if isinstance(risk, SquaredRisk):
            values = design.evaluate(self.beta[None])[1][0]
        elif isinstance(risk, SmoothRisk):
            values = risk.correlate(self.dual_point.to_numpy()[None])[0]
        else:
            values = (self.dual_point.to_numpy() @ risk.inner_matrix())[: design.p]
        return pd.Series(values, self._names, name="correlation")

    def f(self, beta: Any = None) -> float:
        """The loss, at the solution or at any β. One that is not squared keeps its intercept."""
        return float(self._problem.risk.value(self._checked(beta)[None], self._intercept)[0])

    def h(self, beta: Any = None) -> float:
        """½y'y − ½β'Z'Zβ − t‖Z'r‖∞: at most the optimal loss, whatever β is."""
        self._require_lasso("h")
        beta, loss, correlations = self._terms(beta)
        if self._problem.penalty.null_space is not None:
            step = self._problem.free_step(correlations[None])[0]
            beta, loss, correlations = self._terms(beta + step)
        return loss + beta @ correlations - self.t * self._problem.penalty.lam_max(correlations)

    def h_tilde(self, beta: Any = None) -> float:
        """½r'r + r'Zβ·(1 − t/‖β‖₁): equal to h wherever β solves some penalized problem."""
        beta, loss, correlations = self._terms(beta)
        spent = self._require_lasso("h_tilde") @ np.abs(beta)
        return loss + beta @ correlations * (1 - self.t / spent) if spent else self.h(beta)

    def dual_function(self, lams: Any) -> Floats:
        """L(λ) = min over β of the objective + λ(P − t), under any other budgets and constraints.

        It is concave, and peaks at the multiplier.
        """
        lams = check_levels(lams, "lams")
        result = fitting.solve(self._problem.lagrangian(), lams, FASTEST)
        return result.assessment.primal - lams * self._budget

    @cached_property
    def t0(self) -> float:
        """The least P among the fits without this term. A larger budget does not bind."""
        return fitting.budget_range(self._problem)[1]

    @cached_property
    def unique(self) -> bool:
        """Whether no other β is optimal. Constant columns do not count."""
        design, weights = self._problem.design, self._require_lasso("unique")
        if self.lam == 0 and (self._problem.form == "lam" or self.t > self.t0 * (1 + 1e-9)):
            return design.full_rank
        correlations, lam = self.correlations.to_numpy(), self.lam
        if lam == 0:  # t = t₀: the subgradient is the limit along the path's last piece
            last = fitting.solve(self._problem.at("t"), np.array([self.t * (1 - 1e-7)]), FASTEST)
            correlations, lam = design.evaluate(last.solution.beta)[1][0], last.assessment.lam[0]
        slack = 1e-9 * lam * weights + 1e-12 * design.norms * self._problem.response_norm
        tied = (np.abs(correlations) >= lam * weights - slack) | (self.beta != 0)
        tied = np.flatnonzero(tied & (design.norms > 0))
        columns = design.restrict(tied).matrix() / design.norms[tied]
        # Another solution differs by a null vector of the tied columns that keeps their signs.
        at_zero = (self.beta[tied] == 0) & (weights[tied] > 0)
        inner = columns[:, ~at_zero]
        if Spectrum.of_matrix(inner, design.response, design.n).rank < inner.shape[1]:
            return False
        if not at_zero.any():
            return True
        rows = Spectrum.of_matrix(columns, design.response, design.n).vectors
        rows = rows * np.where(at_zero, np.sign(correlations[tied]), 1.0)
        bounds = [(0, 1) if zero else (None, None) for zero in at_zero]
        return bool(
            linprog(-1.0 * at_zero, A_eq=rows, b_eq=0 * rows[:, 0], bounds=bounds).fun > -0.5
        )

    def summary(self) -> Summary:
        is_lasso, (multiplier, optimum) = self._weights is not None, self.peak
        facts = {} if self.over is None else {"term": self.over}
        facts["t"] = number(self.t)
        if is_lasso:
            facts |= {"t₀": number(self.t0), "λ_max": number(self.lam_max or 0)}
        if self.solver_dual is None or multiplier != self.lam:
            facts["λ, as given" if self._problem.form == "lam" else "λ"] = f"{self.lam:.10g}"
        if self.solver_dual is not None:
            name = f"{self._symbol}, {self.certificate.solver}'s dual variable"
            facts[name] = f"{self.solver_dual:.10g}"
        if is_lasso:
            facts |= {
                "λ = r'Xβ / ‖β‖₁": f"{self.lam_from_fit:.10g}",
                "λ = ‖X'r‖∞": f"{self.lam_from_correlations:.10g}",
                "f(β), the loss": f"{self.f():.12g}",
                "h(β), the dual value": f"{self.h():.12g}",
                "h̃(β), its second form": f"{self.h_tilde():.12g}",
                "unique": "yes" if self.unique else "no",
            }
        else:
            facts |= {
                "primal value": f"{self.certificate.primal:.12g}",
                "dual value": f"{self.certificate.dual:.12g}",
                "peak of the dual function": f"{optimum:.12g}",
            }
        summary, table = Summary(f"{type(self._model).__name__} duality", facts), self.to_frame()
        zeros = "slopes of 0 are not shown; to_frame() has them all."
        summary.add_nonzero("Optimality", table, self.beta != 0, zeros)
        if not is_lasso:
            prices, zeros = self.multipliers, "multipliers of 0 are not shown."
            summary.add_nonzero("Multipliers", prices.to_frame(), prices.to_numpy() != 0, zeros)
        return summary

    def to_frame(self) -> pd.DataFrame:
        """β and Z'θ by column; for a lasso, the subgradient too."""
        columns = {"standardized_coef": self.beta, "correlation": self.correlations.to_numpy()}
        if self.subgradient is not None:
            columns["subgradient"] = self.subgradient.to_numpy()
        return pd.DataFrame(columns, self._names)

    def plot(self, ax: Axes | None = None) -> Figure:
        """The dual function, whose peak touches the optimum at the multiplier."""
        problem, (multiplier, optimum) = self._problem, self.peak
        if multiplier == np.inf:
            raise ValueError("The dual function has no peak: no finite λ gives this budget.")
        top = problem.lam_max if problem.lam_max and problem.lam_max < np.inf else None
        end = min(3 * multiplier, 1.1 * max(multiplier, top or np.inf)) or top
        end = end or problem.objective_scale / problem.part_scales[problem.varied_part]
        # Without a price on the term, the Lagrangian of another loss may have no minimum.
        grid = np.linspace(0, end, 200) if problem.closed_form else np.linspace(0, end, 31)[1:]
        lams = np.union1d(grid, [multiplier])
        values = self.dual_function(lams)
        return plots.dual_function(
            lams, values, multiplier, optimum, self._symbol, title_of(self._model), ax
        )

    def _keep(self, design: Design, X: Any, y: Any, sample_weight: Any) -> None:
        """What a pickle holds of the data: its coded rows, or what a stream was reduced to."""
        self._columns, self._names = design.columns, design.columns.names
        self._rows: Any = None
        self._reduced = self._row_labels = None
        if (data := design.data) is None:
            centred = design.centred
            self._reduced = {f.name: getattr(centred, f.name) for f in fields(centred) if f.init}
            return
        self._rows = data.X, data.y, data.weights, data.offset
        labelled = (each for each in (X, y) if isinstance(each, pd.DataFrame | pd.Series))
        labels = next((each.index for each in labelled), pd.RangeIndex(np.shape(X)[0]))
        labels = labels if len(labels) == len(data.y) else labels[np.ravel(sample_weight) > 0]
        self._row_labels = labels if design.n_responses == 1 else design.columns.index(labels)

    @cached_property
    def _problem(self) -> Problem:
        """After unpickling."""
        model = self._model
        if self._reduced is None:
            # The rows are coded and weighted already.
            design = clone(model).set_params(formula=None, class_weight=None).prepare(*self._rows)
            design.columns = self._columns or design.columns
        else:
            settings = self._columns, model.fit_intercept, model.standardize
            design = Design(Centred(**self._reduced), *settings)
        return model.posed(design).over(self.over)

    @property
    def _symbol(self) -> str:
        """Of the multiplier, which for `Dantzig` is not its λ."""
        return "μ" if isinstance(self._problem.risk, LargestCorrelation) and not self.over else "λ"

    @property
    def _has_subgradients(self) -> bool:
        return self._subgradients is not None and not np.isnan(self._subgradients).any()

    def _from_subgradients(self) -> Floats:
        atoms = self._problem.risk.outer.atoms  # type: ignore[union-attr]
        duals = np.split(self._subgradients[0], np.cumsum([len(atom) for atom in atoms]))
        return -np.sum([u @ atom.matrix for u, atom in zip(duals, atoms, strict=False)], axis=0)

    def _from_the_dual(self) -> Floats:
        dual, optimum = self._problem.declare().dual, self.certificate.primal
        value = dual.solve(solver="CLARABEL")
        if not abs(value - optimum) <= self._model.tol * max(
            abs(optimum), self._problem.null_value
        ):
            raise SolverError(
                f"The dual problem reached {value:.10g}, and not the optimum {optimum:.10g}. It is "
                "solved in the units of y, so rescaling y may help."
            )
        return dual.var_dict["theta"].value

    def _require_lasso(self, member: str) -> Floats:
        if self._weights is None:
            raise ValueError(
                f"{member} is for a lasso with the squared loss, and no terms or constraints. For "
                "any other model, see dual_point, dual_function and peak."
            )
        return self._weights

    def _checked(self, beta: Any) -> Floats:
        beta = self.beta if beta is None else np.asarray(beta, dtype=float)
        if beta.shape != self.beta.shape:
            raise ValueError(f"beta must have shape {self.beta.shape}; got {beta.shape}.")
        return beta

    def _terms(self, beta: Any) -> tuple[Floats, float, Floats]:
        beta = self._checked(beta)
        losses, correlations = self._problem.design.evaluate(beta[None])
        return beta, float(losses[0]), correlations[0]


def _lasso_weights(problem: Problem) -> Floats | None:
    l1, l2 = problem.penalty.elastic or (None, None)
    return l1 if l2 is None and problem.plain and not problem.constraints else None

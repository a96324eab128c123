"""Lasso duality laid open, after Osborne, Presnell and Turlach (2000)."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.optimize import linprog
from scipy.sparse import diags_array

from convexreg import fitting, plots
from convexreg.arrays import Floats, ratio
from convexreg.design import Spectrum
from convexreg.estimators.base import Estimator
from convexreg.estimators.convex import Lasso
from convexreg.estimators.nested import at_chosen_level
from convexreg.fitting.levels import FASTEST
from convexreg.model import Problem
from convexreg.parameters import check_levels
from convexreg.storage import Stored
from convexreg.summary import Summary, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Duality(Stored):
    """Solves a lasso, at the model's own level and by its own solver, and shows its dual.

    Everything is on the standardized scale, with r = y − Zβ. With penalty weights v, read
    ‖β‖₁ as Σ vⱼ|βⱼ| and ‖g‖∞ as max |gⱼ|/vⱼ.

    Attributes:
        beta: The solution.
        lam, t: The multiplier, and the budget (in the penalized form, the penalty at the fit).
        solver_dual: The dual variable as the solver returned it; None in the penalized form.
        lam_from_fit: r'Zβ / ‖β‖₁, which is NaN at β = 0.
        lam_from_correlations: ‖Z'r‖∞.
        lam_max: The least λ at which β = 0.
        subgradient: Z'r / λ: the sign of βⱼ on the support, and within [−1, 1] off it.
        certificate: The fit's certificate.
    """

    _not_stored = ("_problem",)

    def __init__(self, model: Estimator, X: Any, y: Any, sample_weight: Any = None) -> None:
        model = at_chosen_level(model, X, y, sample_weight)
        problem = model.posed(model.prepare(X, y, sample_weight))
        elastic = problem.penalty.elastic
        if elastic is None or elastic[0] is None or elastic[1] is not None:
            raise ValueError("Duality needs a lasso penalty. For any other, see compare_forms.")
        if problem.constraints or not problem.plain:
            raise ValueError("Duality's closed forms need the squared loss and no constraints.")
        result = model.solve(problem, problem.form, np.array([problem.level]))
        self._problem, self._weights, self._form = problem, elastic[0], problem.form
        # What a pickle keeps of the data. Rows reduced from a stream need no more centring.
        design, centred = problem.design, problem.design.centred
        self._rows, self._response = centred.rows, centred.response
        self._column_scales = design.multiplier
        self._root_weights = centred.root_weights if design.fit_intercept and design.data else None
        self.certificate, self.beta = result.certificate(), result.solution.beta[0]
        self.solver_dual = self.certificate.duals.get("budget")
        self.lam, spent = float(result.assessment.lam[0]), float(result.assessment.penalty[0])
        self.t = spent if problem.t is None else problem.t
        self.lam_max = problem.lam_max
        self._correlations = problem.design.evaluate(self.beta[None])[1][0]
        self.lam_from_fit = float(ratio(self.beta @ self._correlations, spent, np.nan))
        self.lam_from_correlations = problem.penalty.lam_max(self._correlations)
        subgradient = ratio(self._correlations, self.lam * self._weights, np.nan)
        self.subgradient = pd.Series(subgradient, problem.design.columns.names, name="subgradient")

    def f(self, beta: Any = None) -> float:
        """The loss ½r'r, at the solution or at any β."""
        return self._terms(beta)[1]

    def h(self, beta: Any = None) -> float:
        """½y'y − ½β'Z'Zβ − t‖Z'r‖∞: at most the optimal loss, whatever β is."""
        beta, loss, correlations = self._terms(beta)
        if self._problem.penalty.null_space is not None:
            step = self._problem.free_step(correlations[None])[0]
            beta, loss, correlations = self._terms(beta + step)
        return loss + beta @ correlations - self.t * self._problem.penalty.lam_max(correlations)

    def h_tilde(self, beta: Any = None) -> float:
        """½r'r + r'Zβ·(1 − t/‖β‖₁): equal to h wherever β solves some penalized problem."""
        beta, loss, correlations = self._terms(beta)
        spent = self._weights @ np.abs(beta)
        return loss + beta @ correlations * (1 - self.t / spent) if spent else self.h(beta)

    def dual_function(self, lams: Any) -> Floats:
        """L(λ) = min over β of ½r'r + λ(‖β‖₁ − t). It is concave, and peaks at the multiplier."""
        lams = check_levels(lams, "lams")
        result = fitting.solve(self._problem.at("lam"), lams, FASTEST)
        return result.assessment.primal - lams * self.t

    @cached_property
    def t0(self) -> float:
        """The least ‖β‖₁ of a least-squares solution. A larger budget does not bind."""
        return fitting.budget_range(self._problem)[1]

    @cached_property
    def unique(self) -> bool:
        """Whether no other β is optimal. Constant columns do not count."""
        design, weights = self._problem.design, self._weights
        if self.lam == 0 and (self._problem.form == "lam" or self.t > self.t0 * (1 + 1e-9)):
            return design.full_rank
        correlations, lam = self._correlations, self.lam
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
        facts = {"t": number(self.t), "t₀": number(self.t0), "λ_max": number(self.lam_max or 0)}
        if self.solver_dual is None:
            facts["λ, as given"] = f"{self.lam:.10g}"
        else:
            facts[f"λ, {self.certificate.solver}'s dual variable"] = f"{self.solver_dual:.10g}"
        facts |= {
            "λ = r'Xβ / ‖β‖₁": f"{self.lam_from_fit:.10g}",
            "λ = ‖X'r‖∞": f"{self.lam_from_correlations:.10g}",
            "f(β), the loss": f"{self.f():.12g}",
            "h(β), the dual value": f"{self.h():.12g}",
            "h̃(β), its second form": f"{self.h_tilde():.12g}",
            "unique": "yes" if self.unique else "no",
        }
        return Summary("Lasso duality", facts, {"Optimality": self.to_frame()})

    def to_frame(self) -> pd.DataFrame:
        columns = {"standardized_coef": self.beta, "correlation": self._correlations}
        return pd.DataFrame(columns | {"subgradient": self.subgradient}, self.subgradient.index)

    def plot(self, ax: Axes | None = None) -> Figure:
        """The dual function, whose peak touches the optimal loss at the multiplier."""
        end = min(3 * self.lam, 1.1 * max(self.lam, self.lam_max or 0)) or self.lam_max or 1.0
        lams = np.union1d(np.linspace(0, end, 200), [self.lam])
        return plots.dual_function(lams, self.dual_function(lams), self.lam, self.f(), ax)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @cached_property
    def _problem(self) -> Problem:
        """After unpickling: the same lasso, stated on columns that are scaled already."""
        X, y, roots = (
            self._rows @ diags_array(self._column_scales),
            self._response,
            self._root_weights,
        )
        if roots is not None:
            X, y = diags_array(1 / roots) @ X, y / roots
        model = Lasso(
            penalty_weights=self._weights, fit_intercept=roots is not None, standardize=False
        )
        model.set_params(**{self._form: getattr(self, self._form)})
        return model.posed(model.prepare(X, y, None if roots is None else roots**2))

    def _terms(self, beta: Any) -> tuple[Floats, float, Floats]:
        beta = self.beta if beta is None else np.asarray(beta, dtype=float)
        if beta.shape != self.beta.shape:
            raise ValueError(f"beta must have shape {self.beta.shape}; got {beta.shape}.")
        losses, correlations = self._problem.design.evaluate(beta[None])
        return beta, float(losses[0]), correlations[0]

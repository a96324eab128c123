"""Estimators that fit a first stage on the data that they are given, and declare the second."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from convexreg import fitting
from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Mask, ratio
from convexreg.design import Data, Design
from convexreg.estimators.base import Estimator, estimator
from convexreg.estimators.shrinkage import Shrinkage
from convexreg.fitting.levels import pilot
from convexreg.losses import get_loss
from convexreg.model import Form, Problem, Solution
from convexreg.parameters import check_number
from convexreg.penalties import Elastic, Penalty


def pilot_fit(model: Any, design: Design, weights: Floats) -> Floats:
    """The first stage's coefficients, on the standardized scale, with rounding noise made 0."""
    design, _ = design.excluding(weights)  # an excluded column plays no part in either stage
    if model.pilot is None:
        beta = pilot(design, get_loss(model.loss))
    else:
        beta = ratio(_pilot_coefs(model.pilot, design), design.to_user)
    # Only the squared loss lets an outlier into its rounding.
    sizes = np.abs(beta) * design.norms
    gross = design.y_norm if get_loss(model.loss).squared else sizes.max()
    return beta * (sizes > 1e-13 * gross)


def _pilot_coefs(pilot: Any, design: Design) -> Floats:
    data = design.data
    if not hasattr(pilot, "fit"):
        coefs = design.columns.spread(pilot, "pilot")
    elif isinstance(pilot, Estimator) and (data is None or _reads_alike(pilot, design, data)):
        coefs = clone(pilot).fit_design(design.rescaled(pilot.standardize)).coef_
    elif data is None:
        raise ValueError("A pilot from outside convexreg needs the rows of the data in memory.")
    else:
        coefs = _fitted_to_rows(clone(pilot), data).coef_
    found = np.array(coefs, dtype=float)
    if found.shape == (design.n_responses, design.shared.p):  # a classifier's has a row for one
        found = found.ravel()
    if found.shape != (design.p,) or not np.isfinite(found).all():
        raise ValueError(f"The pilot must give {design.p} finite coefficients.")
    return found


def _reads_alike(pilot: Estimator, design: Design, data: Data) -> bool:
    """Whether the pilot would make this very design of the same rows."""
    loss = get_loss(pilot.loss)
    return (
        (pilot.fit_intercept or loss.relative) == design.fit_intercept
        and pilot.class_weight is None
        and (data.classes is not None or not loss.classifies)
        and loss.prepare(data) is data
    )


def _fitted_to_rows(pilot: Any, data: Data) -> Any:
    given = {"sample_weight": data.weights, "offset": data.offset}
    if data.offset is not None and not has_fit_parameter(pilot, "offset"):
        raise ValueError(
            f"The pilot {type(pilot).__name__} takes no offset, and would be fitted to another "
            "model. Use a convexreg estimator, or give the pilot's coefficients."
        )
    labelled = (
        data.classes is not None and isinstance(pilot, BaseEstimator) and is_classifier(pilot)
    )
    y = data.classes[data.y.astype(np.intp)] if labelled else data.y.copy()
    return pilot.fit(data.X.copy(), y, **{k: v for k, v in given.items() if v is not None})


@estimator
class AdaptiveLasso(Shrinkage):
    """P(β) = Σ |βⱼ| / |pilotⱼ|^gamma. A column whose pilot coefficient is 0 is excluded.

    Parameters:
        gamma: How strongly small pilot coefficients are penalized.
        pilot: An estimator, which is cloned and fitted on the same data, or coefficients in the
            user's units. By default the unpenalized fit under the same loss, or a light ridge
            where that is not unique.
    """

    gamma: float = 1.0
    pilot: Any = None

    two_stage = True

    def _weights(self, design: Design) -> Floats:
        weights = super()._weights(design)
        sizes = np.abs(pilot_fit(self, design, weights)) ** check_number(self.gamma, "gamma")
        return np.where(weights == 0, 0.0, ratio(weights, sizes, np.inf))

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        return Elastic.lasso(weights)


@estimator
class Garrote(Shrinkage):
    """Breiman's non-negative garrote: βⱼ = cⱼ·pilotⱼ with c ≥ 0, and P = Σ cⱼ.

    Parameters:
        pilot: As for `AdaptiveLasso`.
    """

    pilot: Any = None

    two_stage = True

    def problem(self, design: Design) -> Problem:
        weights = self._weights(design)
        first = pilot_fit(self, design, weights)
        design, weights = design.excluding(ratio(weights, np.abs(first), np.inf))

        def keeps_signs(coef: cp.Expression) -> cp.Constraint:
            return cp.multiply(design.columns.shaped(np.sign(first)), coef) >= 0

        return self._assemble(design, self._penalty(design, weights), Problem, keeps_signs)

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        return Elastic.lasso(weights)


@estimator
class RelaxedLasso(Shrinkage):
    """The lasso at `lam` chooses the columns; the lasso on those alone, at phi·lam, fits them.

    Parameters:
        phi: From 0, least squares on the lasso's support, to 1, the lasso itself.
    """

    phi: float = 0.5

    two_stage = True
    penalized_only = "one λ sets both of its stages, and no single budget corresponds to that"

    def posed(self, design: Design) -> Problem:
        """The second stage."""
        first = super().posed(design)
        chosen = super().solve(first, "lam", np.array([first.level])).solution.beta[0] != 0
        return self._second_stage(first, chosen)

    def solve(self, problem: Problem, form: Form, levels: Floats) -> fitting.Result:
        problem, first = problem.at(form), super().solve(problem, form, levels)
        solutions, raws = (
            [each.take(slice(k, k + 1)) for k in range(len(levels))]
            for each in (first.solution, first.raw)
        )
        found, supports = first.assessment, dict[bytes, list[int]]()
        for point, beta in enumerate(first.solution.beta):
            if beta.any():
                supports.setdefault((beta != 0).tobytes(), []).append(point)
        for key, points in supports.items():
            chosen = np.frombuffer(key, dtype=bool)
            # Fewer columns are quicker, where nothing else needs to know them all.
            part = problem.restrict(np.flatnonzero(chosen)) if problem.separable else None
            relaxed = levels[points] * (1.0 if problem.varied else self._phi())
            second = super().solve(part or self._second_stage(problem, chosen), form, relaxed)
            betas = np.zeros((len(points), len(chosen)))
            betas[:, chosen] = second.solution.beta if part else second.solution.beta[:, chosen]
            for row, point in enumerate(points):
                for kept, new in (solutions, second.solution), (raws, second.raw):
                    kept[point] = new.take(slice(row, row + 1))
                    kept[point].beta = betas[row : row + 1]
            found.lams[points, 1:] = second.assessment.lams[:, 1:]
            for name in ("loss", "values", "primal", "dual", "gap", "kkt", "violation"):
                getattr(found, name)[points] = getattr(second.assessment, name)
            first.seconds += second.seconds
        return replace(first, solution=Solution.join(solutions), raw=Solution.join(raws))

    def _second_stage(self, first: Problem, chosen: Mask) -> Problem:
        own, *others = first.terms
        terms = own.at("lam", self._phi() * own.level), *others
        return first.on(first.design.without(~chosen), terms=terms)

    def _phi(self) -> float:
        return check_number(self.phi, "phi", most=1)

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        return Elastic.lasso(weights)

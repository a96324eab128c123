"""What the library asks of a penalty."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask, ratio
from convexreg.design import Design, Subspace
from convexreg.design.allowance import Allowance
from convexreg.penalties.blocks import Blocks, linear

# A kink this near 0, relative to coefficients of the typical size, is at it.
ON_FACE = 1e-13


def coef_scale(design: Design) -> Floats:
    """The size of each coefficient if its column alone made up y."""
    return (design.y_norm or 1.0) * design.inverse_norms


class Penalty(ABC):
    """A function P of the standardized coefficients.

    `expression` and `value` are enough for both forms, paths and tuning on any CVXPY solver.
    A penalty with P ≥ P(0) = 0 that also sets `closed_form` and gives its conjugate and
    derivatives is certified from the coefficients alone, and refined to rounding.

    `betas` and `correlations` have one row for each point of a path; `beta` is one point.
    """

    closed_form = False
    convex = True
    #: Whether β = 0 is a local minimum at every λ, so that a search must start elsewhere.
    sticks_at_zero = False
    #: P = Σ l1ⱼ·|βⱼ| + ½ Σ l2ⱼ·βⱼ², for the solvers that need that shape. None is all zeros.
    elastic: tuple[Floats | None, Floats | None] | None = None
    #: P = Σ l1ⱼ·|βⱼ| + jump·Σ |βⱼ − βⱼ₋₁|, likewise.
    chain: tuple[Floats, float] | None = None
    #: P = Σ sequenceᵢ·|weights·β|₍ᵢ₎, as the sequence and the weights, likewise.
    ranked: tuple[Floats, Floats] | None = None
    #: The φ of `blocks`.
    profile: Any = staticmethod(linear)
    #: If `blocks` describes P as a function of other coordinates θ: the sparse B of β = Bθ.
    basis: Any = None
    #: The inverse of that B.
    root: Any = None
    #: The directions along which P is constant, if there are any.
    null_space: Subspace | None = None
    #: Whether β = 0 is optimal for a finite λ.
    sparse = False
    #: Whether P is sparse and has `entry_levels` and `restrict`, so that working sets apply.
    separable = False
    #: P as a sum of atoms, if it is one. The Newton solver and its certificate then apply.
    atoms: Any = None
    #: Why it has no `atoms`.
    unrecognized: str | None = "it gives only its expression and its value"

    @abstractmethod
    def expression(self, beta: cp.Expression) -> cp.Expression:
        """P(β) for CVXPY."""

    @abstractmethod
    def value(self, betas: Floats) -> Floats:
        """P(β)."""

    def degrees_of_freedom(self, design: Design, betas: Floats, lams: Floats) -> Floats | None:
        """Of the fitted slopes: the trace of the hat matrix, with the face held fixed."""
        if not self.closed_form:
            return None
        scale, traces = coef_scale(design), []
        for beta, lam in zip(betas, lams, strict=True):
            face = self.face(np.abs(self.kinks(beta, scale)) < ON_FACE, design.p)
            gram, hessian = (
                face.compress(design.gram(face.columns)),
                self.hessian(beta, face.columns),
            )
            system = gram if hessian is None or lam == 0 else gram + lam * face.compress(hessian)
            unit = np.sqrt(ratio(1.0, system.diagonal()))
            inverse = np.linalg.pinv(system * unit * unit[:, None], 1e-12, hermitian=True)
            traces.append(np.sum(inverse * gram * unit * unit[:, None]))
        return np.array(traces)

    def blocks(self) -> Blocks | None:
        """P as a sum over blocks of columns, if it is one. The descent solver then applies."""
        return None

    # Working sets, for a penalty that is `separable`.

    def entry_levels(self, correlations: Floats) -> Floats:
        """For each column, the λ below which it cannot stay at 0; infinite for a free one."""
        return np.full(correlations.shape, np.inf)

    def restrict(self, columns: Indices) -> Penalty:
        """P on these columns alone. Columns that enter together are all in or all out."""
        raise NotImplementedError

    # Duality. The part of a correlation vector g in the null space is 0, and is ignored.

    def dual_norm(self, correlations: Floats) -> Floats:
        """The least λ at which the conjugate of λP is finite at g."""
        return np.zeros(len(correlations))

    def required_level(self, correlations: Floats, lams: Floats) -> Floats:
        """The larger of λ and the dual norm, which can be quicker to find than the norm."""
        return np.maximum(self.dual_norm(correlations), lams)

    def conjugate(self, correlations: Floats, shrink: Floats, lams: Floats) -> Floats:
        """The conjugate of λP at shrink·g, a point of its domain. It is 0 for a norm."""
        return np.zeros(len(correlations))

    def conjugate_expression(self, g: cp.Expression, lam: Any) -> tuple[Any, list[Any]] | None:
        """The conjugate of λP at g for CVXPY: its value, and the constraints of its domain.

        λ is a parameter, or a variable under a budget. Without this, a declaration's `dual` takes
        the conjugate from the `atoms`, or else from the conic form of the `expression`.
        """
        return None

    def into_domain(self, correlations: Floats, shrink: Floats, lams: Floats) -> Floats:
        """A point of that domain near g, given that shrink·g is one."""
        return correlations * shrink[:, None]

    def lam_max(self, correlations: Floats) -> float:
        """The least λ at which β = 0 is optimal, given the correlations there."""
        return float(self.dual_norm(correlations[None])[0]) if self.sparse else np.inf

    def kkt(
        self, betas: Floats, correlations: Floats, lams: Floats, allowance: Allowance
    ) -> Floats:
        """The worst entry of g − λ∂P(β), beyond rounding and relative to its own terms.

        Here g must lie in the dual ball and equal λ∇P along the face, or else prove by the
        conjugate that β is optimal to within the least of its terms.
        """
        shrink = ratio(lams, self.required_level(correlations, lams))
        outside = allowance.worst((1 - shrink[:, None]) * correlations, np.abs(correlations))
        residuals = correlations - lams[:, None] * self.gradient(betas)
        for residual, beta, gross in zip(residuals, betas, allowance.gross, strict=True):
            kinks = self.kinks(beta, gross / allowance.lengths)
            face = self.face(np.abs(kinks) < ON_FACE, len(beta))
            residual[:] = face.expand(face.project(residual)) * (len(kinks) > 0 or beta != 0)
        terms = np.abs(betas * correlations)
        gap = lams * self.value(betas) + self.conjugate(correlations, shrink, lams)
        gap = np.abs(gap - shrink * np.vecdot(betas, correlations))
        by_conjugate = ratio(gap, terms.min(axis=1, where=terms > 0, initial=np.inf), np.inf)
        return np.maximum(
            outside, np.fmin(allowance.worst(residuals, np.abs(correlations)), by_conjugate)
        )

    # Refinement. P is twice differentiable on a face: a subspace where some of its kinks are 0.

    def near(self, beta: Floats) -> Penalty:
        """P with the kinks that lie around β, for one that has too many to list them all."""
        return self

    def kinks(self, beta: Floats, scale: Floats) -> Floats:
        """The quantities that P can hold at exactly 0, relative to coefficients of this scale."""
        return np.zeros(0)

    def face(self, held: Mask, p: int) -> Subspace:
        """Where the `held` kinks are 0."""
        return Subspace(p, np.arange(p))

    def gradient(self, betas: Floats) -> Floats:
        """Of P along the face through β."""
        raise NotImplementedError

    def hessian(self, beta: Floats, columns: Indices) -> Floats | None:
        """Of P along the face through β, on these columns. None where P is linear there."""
        return None

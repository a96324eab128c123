"""What the library asks of a penalty."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask, ratio
from convexreg.design import Design, Subspace
from convexreg.penalties.blocks import Blocks, linear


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
    #: The φ of `blocks`.
    profile: Any = staticmethod(linear)
    #: The directions along which P is constant, if there are any.
    null_space: Subspace | None = None
    #: Whether β = 0 is optimal for a finite λ.
    sparse = False
    #: Whether P is sparse and a sum over columns or groups, so that working sets apply.
    separable = False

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
        typical, traces = design.y_norm * design.inverse_norms + 1e-300, []
        for beta, lam in zip(betas, lams, strict=True):
            face = self.face(np.abs(self.kinks(beta, typical)) < 1e-13, design.p)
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
        raise NotImplementedError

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

    def into_domain(self, correlations: Floats, shrink: Floats, lams: Floats) -> Floats:
        """A point of that domain near g, given that shrink·g is one."""
        return correlations * shrink[:, None]

    def lam_max(self, correlations: Floats) -> float:
        """The least λ at which β = 0 is optimal, given the correlations there."""
        return float(self.dual_norm(correlations[None])[0]) if self.sparse else np.inf

    def stationarity(
        self, betas: Floats, correlations: Floats, lams: Floats, scales: Floats
    ) -> Floats | None:
        """The largest entry of scales·(g − λ∂P(β)), at the nearest subgradient.

        A norm needs none: its conditions are that g is within the dual ball and g'β = λP(β).
        """
        return None

    # Refinement. P is twice differentiable on a face: a subspace where some of its kinks are 0.

    def kinks(self, beta: Floats, typical: Floats) -> Floats:
        """The quantities that P can hold at exactly 0, relative to coefficients of typical size."""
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

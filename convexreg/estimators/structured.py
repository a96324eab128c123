"""Estimators whose penalty knows how the columns belong together."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from convexreg.arrays import Floats, ratio
from convexreg.design import Design
from convexreg.estimators.base import estimator
from convexreg.estimators.shrinkage import Shrinkage
from convexreg.estimators.two_stage import pilot_fit
from convexreg.parameters import check_number
from convexreg.penalties import Elastic, Penalty
from convexreg.penalties.fused import Fused
from convexreg.penalties.generalized import Generalized
from convexreg.penalties.group import Group


@estimator
class GroupLasso(Shrinkage):
    """P(β) = (1 − ρ)·Σ √size(g)·‖β_g‖₂ + ρ·‖β‖₁, with ρ the `l1_ratio`.

    Parameters:
        groups: One label of any type for each column, as a list or by name. By default each
            column of X is a group, so the dummies of a categorical column enter together.
        l1_ratio: Above 0 this is the sparse group lasso.
        adaptive: Whether to divide each group's terms by the norm of its pilot coefficients.
        pilot: As for `AdaptiveLasso`.

    The `penalty_weights` must be equal within a group. Constant columns do not count in its size.
    """

    groups: Any = None
    l1_ratio: float = 0.0
    adaptive: bool = False
    pilot: Any = None

    def _weights(self, design: Design) -> Floats:
        weights, labels = super()._weights(design), design.columns.groups(self.groups)
        by_group = np.empty(labels.max() + 1)
        by_group[labels] = weights
        if (unequal := by_group[labels] != weights).any():
            name = design.columns.names[int(unequal.argmax())]
            raise ValueError(f"penalty_weights must be equal within the group of {name!r}.")
        if not self.adaptive:
            return weights
        norms = np.sqrt(np.bincount(labels, pilot_fit(self, design, weights) ** 2))
        return ratio(weights, norms[labels], np.inf)

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        share, labels = (
            check_number(self.l1_ratio, "l1_ratio", most=1),
            design.columns.groups(self.groups),
        )
        if share == 1:
            return Elastic.lasso(weights)
        by_group = np.empty(labels.max() + 1)
        by_group[labels] = weights
        sizes = np.maximum(np.bincount(labels, design.norms > 0), 1)
        return Group(labels, (1 - share) * np.sqrt(sizes) * by_group, share * weights)

    @property
    def two_stage(self) -> bool:  # type: ignore[override]
        return self.adaptive


@estimator
class FusedLasso(Shrinkage):
    """P(β) = ρ·Σ vⱼ·|βⱼ| + (1 − ρ)·Σ |βⱼ − βⱼ₋₁|, with ρ the `l1_ratio`.

    With X the identity, dense or sparse, this denoises the signal y in linear time.
    """

    l1_ratio: float = 0.5
    standardize: bool = False

    def _weights(self, design: Design) -> Floats:
        return _finite(super()._weights(design))

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        share = check_number(self.l1_ratio, "l1_ratio", most=1)
        return Fused(share * weights, 1 - share) if share < 1 else Elastic.lasso(weights)


@estimator
class GeneralizedLasso(Shrinkage):
    """P(β) = ‖Dβ‖₁.

    Parameters:
        D: A dense or sparse matrix with a column for each coefficient, or a function from their
            number to one. The default is the identity. The `penalty_weights` scale its columns.
    """

    D: Any = None
    standardize: bool = False

    def _weights(self, design: Design) -> Floats:
        return _finite(super()._weights(design))

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        if self.D is None:
            return Elastic.lasso(weights)
        D = self.D(design.p) if callable(self.D) else self.D
        if isinstance(D, pd.DataFrame) and set(map(str, D.columns)) == set(design.columns.names):
            D = D.rename(columns=str)[design.columns.names]
        D = D if sparse.issparse(D) else np.asarray(D, dtype=float)
        if D.ndim != 2 or D.shape[1] != design.p:
            raise ValueError(f"D must be a matrix with {design.p} columns; its shape is {D.shape}.")
        D = sparse.csr_array(sparse.csr_array(D, dtype=float) * weights)
        if not np.isfinite(D.data).all():
            raise ValueError("D has NaN or infinity.")
        D.sum_duplicates()
        D.eliminate_zeros()
        return Generalized(D) if D.nnz else Elastic.none(design.p)


def _finite(weights: Floats) -> Floats:
    if weights.max() == np.inf:
        raise ValueError(
            "An infinite penalty weight is ambiguous where coefficients are penalized together. "
            "Drop the column, or hold it at 0 with constraints=lambda b: [b[j] == 0]."
        )
    return weights

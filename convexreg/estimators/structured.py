"""Estimators whose penalty knows how the columns belong together."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from convexreg.arrays import Floats, ratio
from convexreg.design import Design
from convexreg.design.tables import in_order
from convexreg.estimators.base import estimator
from convexreg.estimators.shrinkage import Shrinkage
from convexreg.estimators.two_stage import pilot_fit
from convexreg.parameters import check_choice, check_levels, check_number
from convexreg.penalties import Elastic, Penalty
from convexreg.penalties.differences import differences
from convexreg.penalties.fused import Fused
from convexreg.penalties.generalized import Generalized
from convexreg.penalties.group import Group
from convexreg.penalties.orthonormal import FittedNorms, GroupBases, RotatedGroup
from convexreg.penalties.sorted_l1 import sorted_l1


@estimator
class GroupLasso(Shrinkage):
    """P(β) = (1 − ρ)·Σ √size(g)·‖β_g‖₂ + ρ·‖β‖₁, with ρ the `l1_ratio`.

    Parameters:
        groups: One label of any type for each column, as a list or by name. By default each
            column of X or term of a formula is a group, so a category's dummies enter together.
        l1_ratio: Above 0 this is the sparse group lasso.
        orthonormalize: Whether ‖β_g‖₂ is replaced by the root mean square of the group's fitted
            values, and its size by its rank, as in grpreg. The fit then depends only on what each
            group spans, and so not on a category's reference level or a spline's basis.
        adaptive: Whether to divide each group's terms by the norm of its pilot coefficients.
        pilot: As for `AdaptiveLasso`.

    The `penalty_weights` must be equal within a group. Constant columns do not count in its size.
    """

    groups: Any = None
    l1_ratio: float = 0.0
    orthonormalize: bool = False
    adaptive: bool = False
    pilot: Any = None

    def _weights(self, design: Design) -> Floats:
        weights, labels = super()._weights(design), design.columns.groups(self.groups)
        by_group = np.empty(labels.max() + 1)
        by_group[labels] = weights
        if (unequal := by_group[labels] != weights).any():
            name = design.columns.names[int(unequal.argmax())]
            raise ValueError(f"penalty_weights must be equal within the group of {name!r}.")
        check_choice(self.adaptive, "adaptive", (True, False))
        if not self.adaptive:
            return weights
        pilot = pilot_fit(self, design, weights)
        if self.orthonormalize:
            pilot = GroupBases(design, labels).exact @ pilot
        norms = np.sqrt(np.bincount(labels, pilot**2))
        return np.where(weights == 0, 0.0, ratio(weights, norms[labels], np.inf))

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        share = check_number(self.l1_ratio, "l1_ratio", most=1)
        labels = design.columns.groups(self.groups)
        check_choice(self.orthonormalize, "orthonormalize", (True, False))
        if share == 1:
            return Elastic.lasso(weights)
        by_group = np.empty(labels.max() + 1)
        by_group[labels] = weights
        bases = GroupBases(design, labels) if self.orthonormalize else None
        sizes = np.bincount(labels, design.norms > 0) if bases is None else bases.ranks
        by_group *= (1 - share) * np.sqrt(np.maximum(sizes / design.n_responses, 1))
        if bases is None:
            return Group(labels, by_group, share * weights)
        group, shared = Group(labels, by_group, 0 * weights), self.constraints or self.terms
        if share == 0 and not (shared and sizes.sum() < design.n_live):
            return RotatedGroup(group, bases.root, bases.basis)
        return FittedNorms(group, bases.exact, share * weights)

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
        if design.n_responses > 1 and share < 1:
            jumps = _within_each_response((1 - share) * differences(design.shared.p), design)
            return _generalized(sparse.vstack([sparse.diags_array(share * weights), jumps]))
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
        p, columns = design.shared.p, design.shared.columns
        D = self.D(p) if callable(self.D) else self.D
        if isinstance(D, pd.DataFrame):
            D = in_order(D.rename(columns=str), columns.names)
        D = D if sparse.issparse(D) else np.asarray(D, dtype=float)
        if D.ndim != 2 or D.shape[1] != p:
            raise ValueError(f"D must be a matrix with {p} columns; its shape is {D.shape}.")
        return _generalized(
            _within_each_response(sparse.csr_array(D, dtype=float), design) * weights
        )


def _within_each_response(D: Any, design: Design) -> Any:
    return D if design.n_responses == 1 else sparse.block_diag([D] * design.n_responses, "csr")


def _generalized(D: Any) -> Penalty:
    if not np.isfinite((D := sparse.csr_array(D)).data).all():
        raise ValueError("D has NaN or infinity.")
    D.sum_duplicates()
    D.eliminate_zeros()
    return Generalized(D) if D.nnz else Elastic.none(D.shape[1])


@estimator
class SLOPE(Shrinkage):
    """P(β) = Σ wᵢ·|β|₍ᵢ₎, with the largest |βⱼ| first: the sorted ℓ1 norm (Bogdan et al. 2015).

    Parameters:
        q: The false discovery rate of the Benjamini–Hochberg sequence, wᵢ = Φ⁻¹(1 − q·i/2m),
            where m counts the columns that are penalized and not constant.
        sequence: The w to use instead: non-negative and non-increasing, with an entry for each
            column or for each penalized one. It may be a function from m to m entries.

    The `penalty_weights` multiply the coefficients before they are sorted.
    """

    q: float = 0.1
    sequence: Any = None

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        count = max(int(np.count_nonzero(weights * design.norms)), 1)
        if self.sequence is None:
            q = check_number(self.q, "q", most=1, open_below=True)
            sequence = np.abs(ndtri(q * np.arange(1, count + 1) / (2 * count)))
        elif callable(self.sequence):
            sequence = _checked_sequence(self.sequence(count), {count})
        else:
            penalized = int(np.count_nonzero(weights * design.to_user))
            sequence = _checked_sequence(self.sequence, {penalized, design.p})
        # Constant and excluded columns come last, unless a constraint moves them.
        return sorted_l1(np.pad(sequence, (0, design.p - len(sequence)), "edge"), weights)


def _checked_sequence(given: Any, lengths: set[int]) -> Floats:
    sequence = check_levels(given, "sequence")
    if len(sequence) not in lengths:
        expected = " or ".join(map(str, sorted(lengths)))
        raise ValueError(f"sequence must have {expected} entries; got {len(sequence)}.")
    if (np.diff(sequence) > 0).any() or sequence[0] == 0:
        raise ValueError("sequence must start above 0 and never rise: w₁ is for the largest slope.")
    return sequence


def _finite(weights: Floats) -> Floats:
    if weights.max() == np.inf:
        raise ValueError(
            "An infinite penalty weight is ambiguous where coefficients are penalized together. "
            "Drop the column, or hold it at 0 with constraints=lambda b: [b[j] == 0]."
        )
    return weights

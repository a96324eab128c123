"""What a method asks of its linear system."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import lapack

from convexreg.arrays import Floats
from convexreg.errors import SolverError


class Breakdown(SolverError):
    def __init__(self, message: str = "its linear system broke down") -> None:
        super().__init__(message)


class System(ABC):
    """diagonal·x + A'u = forces, with u = weights·(Ax − targets), for one matrix A.

    The diagonal is positive, and a weight may be 0.
    """

    #: The largest weight of a unit row, over the curvature of the rest, that leaves enough digits.
    stiffest = 1e40
    #: The largest such weight that it takes at its usual speed.
    gentle = np.inf
    #: Whether it loses the ratio of the weights to the diagonal, as the Woodbury identity does.
    needs_damping = False
    #: That of its dense factor, if it has one.
    order = 0

    @abstractmethod
    def factor(self, weights: Floats, diagonal: Floats) -> None:
        """Prepare to solve with these."""

    @abstractmethod
    def solve(self, forces: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """x and u."""

    def inverse_form(self, columns: Floats) -> Floats:
        """C'(diagonal + A' diag(weights) A)⁻¹C."""
        raise NotImplementedError


class Cholesky:
    """Of a positive definite matrix, with its diagonal raised by a share that covers rounding."""

    def __init__(self, matrix: Floats, share: float = 0.0) -> None:
        np.fill_diagonal(matrix, diagonal := matrix.diagonal() * (1 + share))
        self.lower, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
        #: The least share of a diagonal entry that elimination left; 0 if it broke down.
        self.kept = 0.0 if failed else (self.lower.diagonal() ** 2 / diagonal).min(initial=1.0)

    def solve(self, right: Floats) -> Floats:
        return lapack.dpotrs(self.lower, right, lower=True)[0]

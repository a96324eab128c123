"""A loss on one design: f, the empirical risk, as a function of the coefficients."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Matrix, selection
from convexreg.atoms import AtomSum, Squares
from convexreg.design import Design
from convexreg.design.standardized import require_room
from convexreg.losses import Loss

# CVXPY needs a few hundred bytes for each entry of a constant matrix.
MAX_CVXPY_ENTRIES = 30_000_000
NEEDS_ROWS = (
    "This needs every row in memory. Beyond it, only the squared loss can be fitted, or with "
    "convex penalties a logistic, Poisson, gamma or Tweedie loss. Pass arrays or a pandas frame."
)
# Beyond this many columns, and below this share of entries, a sparse X is kept sparse.
MANY_COLUMNS, MAX_DENSITY = 500, 0.1


class Centre(NamedTuple):
    """Where a solver is to look: near this fit, within about `norm` in the fitted values."""

    beta: Floats
    intercept: float
    norm: float


class Risk(ABC):
    """Its intercept is the fitted value at the columns' means."""

    design: Design
    loss: Loss
    #: Whether it has linear stretches, so that different fitted values can be equally good.
    flat = False
    #: Whether a solver must supply its dual vector, which otherwise is its gradient.
    has_dual = True
    #: Whether it is a `SmoothRisk`.
    smooth = False
    #: Whether it is one whose rows are beyond memory.
    streamed = False
    #: Whether the intercept is a variable of the problem, since centring does not remove it.
    has_intercept = False
    #: The value with all slopes 0, and the intercept there.
    null_value: float
    null_intercept: float
    #: The norm of a change in the fitted values that matters. Outliers do not move it.
    response_norm: float
    #: Why it has no `atoms`, if it has none.
    unrecognized: str | None = None
    #: Why their matrix is known only by its products, if it is.
    unformed: str | None = None
    #: c, if it is written otherwise but is c times the squared loss.
    multiple_of_squared: Any = None
    #: The symbols for the `inner_matrix`, and for what it is to approach.
    symbols = "Z", "y"
    #: Lines of the printed declaration that say what its symbols are, each with a remark.
    definitions: tuple[tuple[str, str], ...] = ()
    #: The value for the saturated model.
    least = 0.0

    @property
    def null_deviance(self) -> float:
        return 2 * (self.null_value - self.least)

    @abstractmethod
    def expression(self, beta: cp.Expression, intercept: cp.Expression) -> cp.Expression:
        """f for CVXPY, as a textbook writes it."""

    @abstractmethod
    def reduced(
        self, beta: cp.Expression, intercept: cp.Expression, centre: Centre
    ) -> tuple[cp.Expression, float]:
        """An easier expression and a constant: f near the centre, and nowhere above f."""

    @abstractmethod
    def value(self, betas: Floats, intercepts: Floats | None) -> Floats:
        """f(β)."""

    @abstractmethod
    def change(self, norm: float, beta: Floats | None = None, intercept: float = 0.0) -> float:
        """The size of f's change when the fitted values move by this norm, at a fit or at none."""

    @property
    @abstractmethod
    def atoms(self) -> AtomSum | None:
        """f as atoms of β and then the intercept, if it is recognized."""

    @property
    @abstractmethod
    def outer(self) -> AtomSum | None:
        """The h in f = h(inner_matrix() @ x), if it is recognized. x is β, then any intercept."""

    @abstractmethod
    def inner_matrix(self) -> Floats:
        """The dual problem has a variable θ for each of its rows."""

    def outer_expression(self, eta: cp.Expression) -> cp.Expression:
        """h for CVXPY, where it is not recognized."""
        raise NotImplementedError

    def conjugate_expression(self, u: cp.Expression, lam: Any) -> tuple[Any, list[Any]] | None:
        """h* at u for CVXPY and the constraints of its domain, if known other than by atoms."""
        return None

    def declared_intercept(self) -> cp.Expression:
        """The fitted value at the columns' means, in a declaration."""
        return (
            cp.Variable(name="intercept") if self.has_intercept else cp.Constant(self.design.y_mean)
        )

    def user_intercept(self, intercept: cp.Expression, coef: cp.Expression) -> cp.Expression:
        """The same at X = 0."""
        return intercept - coef @ self.design.centred.means[: coef.shape[-1]]

    def user_units(self, betas: Floats, intercepts: Floats | None) -> tuple[Floats, Floats]:
        """Slopes and intercepts for X and y as given."""
        return self.design.user_units(betas, intercepts)

    def residual_norm(self, beta: Floats, intercept: float) -> float:
        """The norm of residuals of the typical size."""
        return float(2 * self.design.evaluate(beta[None])[0][0]) ** 0.5

    def points(self, betas: Floats, intercepts: Floats | None) -> Floats:
        """The arguments of the `atoms`."""
        if not (self.has_intercept or (self.is_sparse and self.design.fit_intercept)):
            return betas
        given = self.null_intercept if intercepts is None else intercepts
        given = given if self.has_intercept else 0.0  # the squared loss's response is centred
        return np.column_stack([betas, given - betas @ self.shift])

    def intercepts(self, points: Floats) -> Floats | None:
        """At these `points`, if it is a variable."""
        return points[..., -1] + points[..., :-1] @ self.shift if self.has_intercept else None

    @cached_property
    def is_sparse(self) -> bool:
        """Whether the `atoms` hold X uncentred, since centring would fill it."""
        design, rows = self.design, self.design.centred.rows
        if design.is_identity or not sparse.issparse(rows):
            return design.is_identity
        large = design.p > MANY_COLUMNS or (not self.loss.squared and design.n * design.p > 1e6)
        return large and rows.nnz < MAX_DENSITY * design.n * design.p

    @cached_property
    def shift(self) -> Floats:
        """What the `atoms` leave of each column's mean."""
        design, centred = self.design, self.design.centred
        left = centred.means if design.is_identity else centred.offset
        return left * design.multiplier if self.is_sparse and left is not None else 0 * design.norms

    def _sparse_rows(self, scales: Floats) -> Matrix:
        """The fitted values at the `points` are these rows' products, over the scales."""
        design, roots = self.design, self.design.centred.root_weights
        if design.is_identity:
            rows = selection(np.arange(design.p), design.p, scales * design.multiplier)
        else:
            rows = sparse.csr_array(
                design.centred.rows * (scales / roots)[:, None] * design.multiplier
            )
            rows.eliminate_zeros()
        if not design.fit_intercept:
            return rows
        column = selection(np.zeros(design.n, np.intp), 1, scales)
        return sparse.hstack([rows, column], format="csr")


class SquaredRisk(Risk):
    """f(β) = ½ Σ wᵢ (yᵢ − β₀ − xᵢ'β)²."""

    has_dual = False

    def __init__(self, design: Design, loss: Loss) -> None:
        self.design, self.loss = design, loss
        self.null_value, self.null_intercept = design.null_loss, design.centred.y_mean
        self.response_norm = design.y_norm

    def expression(self, beta: cp.Expression, intercept: cp.Expression) -> cp.Expression:
        design = self.design
        require_cvxpy_room(len(design.response), design.p)
        return 0.5 * cp.sum_squares(design.matrix() @ beta - design.response)

    def reduced(
        self, beta: cp.Expression, intercept: cp.Expression, centre: Centre
    ) -> tuple[cp.Expression, float]:
        require_cvxpy_room(min(self.design.n, self.design.p), self.design.p)
        matrix, response, constant = self.design.reduced
        return 0.5 * cp.sum_squares(matrix @ beta - response), constant

    def value(self, betas: Floats, intercepts: Floats | None) -> Floats:
        return self.design.evaluate(betas)[0]

    def change(self, norm: float, beta: Floats | None = None, intercept: float = 0.0) -> float:
        return 0.5 * norm**2

    @cached_property
    def atoms(self) -> AtomSum:
        design = self.design
        if not self.is_sparse:
            matrix, response, constant = design.reduced
            return AtomSum((Squares(matrix, response, np.ones(len(response))),), constant)
        matrix = self._sparse_rows(design.centred.root_weights)
        return AtomSum((Squares(matrix, design.response, np.ones(design.n)),))

    @property
    def outer(self) -> AtomSum:
        y = self.design.response
        return AtomSum((Squares(sparse.eye_array(len(y), format="csr"), y, np.ones(len(y))),))

    def inner_matrix(self) -> Floats:
        return self.design.matrix()


def require_cvxpy_room(rows: int, columns: int) -> None:
    require_room(rows, columns, "The CVXPY problem", MAX_CVXPY_ENTRIES)

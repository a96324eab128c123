"""The losses of a stacked design: least squares with several responses, and the multinomial."""

from __future__ import annotations

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Mask, Matrix, selection
from convexreg.design import Data, Design, centre
from convexreg.design.responses import StackedColumns
from convexreg.design.stacked import StackedDesign
from convexreg.design.standardized import require_room
from convexreg.errors import NoOptimumError
from convexreg.losses import Logistic, Loss, Multinomial
from convexreg.losses.softmax import Softmax
from convexreg.model.risk import Centre, Risk, SquaredRisk, require_cvxpy_room
from convexreg.model.smooth import LONGEST_MOVE, Expansion, SmoothRisk, square_root
from convexreg.penalties import Penalty

MAX_HESSIAN_ENTRIES = 50_000_000


def stacked_risk(design: Design, loss: Loss) -> Risk:
    if not (loss.squared or (isinstance(loss, Multinomial) and design.columns.kind == "class")):  # type: ignore[attr-defined]
        raise ValueError(f"{loss!r} does not take this y, which has several responses or classes.")
    return (StackedSquares if loss.squared else MultinomialRisk)(design, loss)


def _by_response(design: StackedDesign, matrix: Floats, beta: cp.Expression) -> cp.Expression:
    """A matrix of the shared columns times each response's coefficients, a column for each."""
    require_cvxpy_room(len(matrix) * design.n_responses, design.shared.p)
    if not design.is_whole:
        beta = (
            selection(design.places, design.n_responses * design.shared.p, design.factors).T @ beta
        )
    elif (design.factors != (design.shared.norms > 0)[design.sources]).any():
        beta = cp.multiply(design.factors, beta)
    return matrix @ cp.reshape(beta, (design.shared.p, design.n_responses), order="F")


class StackedSquares(SquaredRisk):
    """f(β) = ½ Σₖ Σᵢ wᵢ (yᵢₖ − β₀ₖ − xᵢ'βₖ)²."""

    design: StackedDesign
    is_sparse = False
    definitions = (("Z = I ⊗ Z₁", "β and y hold each response in turn"),)

    def expression(self, beta: cp.Expression, intercept: cp.Expression) -> cp.Expression:
        design = self.design
        responses = design.response.reshape(design.n_responses, -1).T
        return 0.5 * cp.sum_squares(_by_response(design, design.shared.matrix(), beta) - responses)

    def reduced(
        self, beta: cp.Expression, intercept: cp.Expression, centre: Centre
    ) -> tuple[cp.Expression, float]:
        matrix, response, constant = self.design.reduced
        return 0.5 * cp.sum_squares(sparse.csr_array(matrix) @ beta - response), constant


class MultinomialRisk(SmoothRisk):
    """Its likelihood takes the intercepts at their best, so the problem has none."""

    design: StackedDesign
    likelihood: Softmax
    is_sparse = False

    def __init__(self, design: Design, loss: Loss) -> None:
        self._bind(design, loss)
        self.has_intercept, self.null_intercept = False, 0.0
        self.weights = self.weights[: len(self.y)]
        self.offset = None if self.offset is None else self.offset.T.ravel()
        self.likelihood = Softmax(self.y, self.weights, design.n_responses, design.fit_intercept)
        if design.fit_intercept and not self.likelihood.totals.all():
            assert isinstance(design.columns, StackedColumns)
            absent = design.columns.responses[self.likelihood.totals.argmin()]
            raise NoOptimumError(
                f"There is no finite optimum: the class {absent!r} has no row with positive "
                "weight, so the loss falls for ever as its intercept does."
            )
        self.response_norm = self._root_total
        self.null_eta = self.predictor(np.zeros((1, design.p)), None)[0]
        self.null_value = float(self.likelihood.values(self.null_eta[None])[0])

    @property
    def definitions(self) -> tuple[tuple[str, str], ...]:  # type: ignore[override]
        free = self.design.fit_intercept
        eta, least = ("ηᵢₖ + β₀ₖ", "min β₀ ") if free else ("ηᵢₖ", "")
        return (
            (f"f(η) = {least}Σᵢ wᵢ·(ln Σₖ exp({eta}) − Σₖ yᵢₖ·({eta}))", "multinomial"),
            ("f*(−θ) = Σᵢ wᵢ·Σₖ qᵢₖ·ln qᵢₖ", "of the probabilities q = y − θ/w"),
            *[("Σᵢ θᵢₖ = 0", "or else f* is infinite, for the intercepts")] * free,
            ("Z = I ⊗ Z₁", "β, η and θ hold each class in turn"),
        )

    def moves(self, betas: Floats) -> Floats:
        """Without the part that is common to the classes, which changes no probability."""
        moves = self._by_class(super().moves(betas))
        moves -= moves.mean(axis=1, keepdims=True)
        return moves.reshape(len(betas), self.design.n)

    def predictor(self, betas: Floats, intercepts: Floats | None) -> Floats:
        """η, with the best intercepts in it."""
        etas = super().predictor(betas, None)
        if self.likelihood.profiled:
            best = self.likelihood.fit(etas).intercepts
            self._by_class(etas)[...] += (best - best.mean(axis=1, keepdims=True))[:, :, None]
        return etas

    def correlate(self, residuals: Floats) -> Floats:
        """Without an intercept no column is centred, and with one each class's residuals are."""
        return self.design.correlate(self._unweighted(residuals))

    def user_units(self, betas: Floats, intercepts: Floats | None) -> tuple[Floats, Floats]:
        """The intercepts sum to 0."""
        best = self.likelihood.fit(super().predictor(betas, None)).intercepts
        coefs, found = self.design.user_units(betas, best)
        return coefs, found - found.mean(axis=1, keepdims=True)

    def with_free_intercepts(self) -> MultinomialRisk:
        """For a solver that carries the intercepts itself, which is quicker than profiling."""
        other = copy(self)
        other.likelihood = copy(self.likelihood)
        other.likelihood.profiled = False
        moves = self.null_eta - (0.0 if self.offset is None else self.offset)
        other.null_intercept = self._by_class(moves)[0, : len(other.constant_moves), 0]  # type: ignore[assignment]
        return other

    @property
    def constant_moves(self) -> Floats:
        count, n = self.likelihood.shape
        free = self.design.fit_intercept and not self.likelihood.profiled
        return np.eye(count * free, count).repeat(n, axis=1)

    @property
    def n_intercepts(self) -> int:
        return (self.design.n_responses - 1) * self.design.fit_intercept

    @cached_property
    def one_class(self) -> SmoothRisk:
        """The first class against the rest. Any one class has its columns."""
        return SmoothRisk(self.design.shared, Logistic())

    def identified(self, betas: Floats, penalty: Penalty) -> Floats:
        """A column's slopes sum to 0 if they are free, and have the median 0 under a lasso."""
        shaped = self.design.columns.shaped
        tables, live = shaped(betas.copy()), shaped(self.design.norms > 0).all(axis=0)
        used, (l1, l2) = live & tables.any(axis=(0, 1)), penalty.elastic or (None, None)
        if l1 is not None and l2 is None and self.design.n_responses % 2 == 0:
            tied = used & (np.ptp(shaped(l1), axis=0) == 0)
            tables[:, :, tied] -= np.median(tables[:, :, tied], axis=1, keepdims=True)
        used &= self._free(penalty)
        tables[:, :, used] -= tables[:, :, used].mean(axis=1, keepdims=True)
        return tables.reshape(betas.shape)

    def redundant(self, penalty: Penalty) -> Mask:
        """The first class's slope for each free column. With it, a solver can drift for ever."""
        return np.append(self._free(penalty), np.zeros(self.design.p - self.design.shared.p, bool))

    def _free(self, penalty: Penalty) -> Mask:
        """The shared columns that every class has, and that the penalty ignores in them all."""
        free, ignored = penalty.null_space, np.zeros(self.design.p, bool)
        if free is not None and free.basis is None:
            ignored[free.columns] = True
        return self.design.columns.shaped(ignored & (self.design.norms > 0)).all(axis=0)

    # The covariance of an unpenalized fit. Its parameters are β, and then each class's intercept
    # less that of the largest class.

    def hessian(self, eta: Floats) -> Floats:
        """0 where there are too few rows to determine any coefficient."""
        design = self.design
        if design.n < design.p:
            return np.zeros((design.p + len(self._contrasts),) * 2)
        root = self._root(eta)[0]
        return root.T @ root

    def scores(self, eta: Floats) -> Floats:
        """For each parameter, each row's part of minus the gradient."""
        design, residuals = self.design, self._by_class(self.likelihood.residuals(eta[None]))[0]
        columns = design.shared.matrix().T / design.shared.centred.root_weights
        slopes = residuals[design.owners] * columns[design.sources] * design.factors[:, None]
        return np.vstack([slopes, self._contrasts @ residuals])

    def coefficient_map(self) -> Floats:
        """From the parameters to each class's intercept and slopes, all summing to 0."""
        design, width = self.design, self.design.p + len(self._contrasts)
        slopes = design.columns.shaped(np.eye(width, design.p) * design.to_user)
        at_means = np.vstack([np.zeros((design.p, design.n_responses)), self._contrasts])
        intercepts = at_means - slopes @ design.shared.centred.means
        wanted = np.concatenate([intercepts[:, :, None], slopes], axis=2)
        return np.moveaxis(wanted - wanted.mean(axis=1, keepdims=True), 0, -1)

    @property
    def _contrasts(self) -> Floats:
        others = np.delete(np.eye(self.design.n_responses), self.likelihood.totals.argmax(), 0)
        return others if self.design.fit_intercept else others[:0]

    @property
    def is_majorized(self) -> bool:
        """On tall data the dense Hessian is the smaller model, as long as there is room for it."""
        n, p = self.design.n, self.design.p
        return (n < p or p**2 > MAX_HESSIAN_ENTRIES) and super().is_majorized

    def _reweighted(self, eta: Floats, beta: Floats) -> Expansion:
        """Sparse rows with the Hessian at fixed intercepts, which is above that at the best."""
        design, (root, pull) = self.design, self.likelihood.square_root(eta, LONGEST_MOVE)
        rows = (root.tocsc() @ self._unscaled_columns).sorted_indices()
        target = pull + rows @ (beta * design.multiplier)
        centred = centre(Data(rows, target, None, design.columns), False)
        model = Design(centred, design.columns, False, False, None, design.to_user)
        return Expansion(model, lambda _: 0.0)

    @cached_property
    def _unscaled_columns(self) -> Matrix:
        design, centred = self.design, self.design.shared.centred
        one = sparse.diags_array(1 / centred.root_weights, format="csc") @ centred.rows
        whole = sparse.block_diag([one] * design.n_responses, "csc")
        return whole[:, design.places] @ sparse.diags_array(np.sign(design.multiplier))

    def _root(self, eta: Floats) -> tuple[Floats, Floats]:
        """From the Hessian in each class's difference from the largest, which is identified."""
        design, shared, fit = self.design, self.design.shared, self.likelihood.fit(eta[None])
        count, width = design.n_responses - 1, shared.p + design.fit_intercept
        require_room(
            min(design.n, design.p),
            design.p,
            "The Hessian of the multinomial loss",
            MAX_HESSIAN_ENTRIES,
        )
        if design.n < design.p:
            return super()._root(eta)
        rows = np.ones((shared.n, width))
        rows[:, : shared.p] = shared.matrix() / shared.centred.root_weights[:, None]
        largest, shares = self.likelihood.totals.argmax(), fit.probabilities[0]
        others = np.delete(np.arange(design.n_responses), largest)
        hessian = np.zeros((count, width, count, width))
        for a, k in enumerate(others):
            for b, other in enumerate([*others[a + 1 :], largest], a + 1):
                scaled = rows * np.sqrt(self.weights * shares[k] * shares[other])[:, None]
                hessian[a, :, a] += (link := scaled.T @ scaled)
                if other != largest:
                    hessian[b, :, b] += link
                    hessian[a, :, b] = hessian[b, :, a] = -link
        gradient = (fit.residuals[0, others] @ rows).ravel()
        root, pull = square_root(hessian.reshape(count * width, -1), gradient)
        root = root.reshape(len(pull), count, width)
        slopes = np.insert(
            root[..., : shared.p], largest, -root[..., : shared.p].sum(axis=1), axis=1
        )
        slopes = slopes[:, design.owners, design.sources] * design.factors
        return np.hstack([slopes, root[..., shared.p :].reshape(len(pull), -1)]), pull

    # In CVXPY.

    def declared_intercept(self) -> cp.Expression:
        count = self.design.n_responses
        if not self.design.fit_intercept:
            return cp.Constant(np.zeros(count))
        return cp.hstack([cp.Variable(count - 1, name="intercept"), np.zeros(1)])

    def user_intercept(self, intercept: cp.Expression, coef: cp.Expression) -> cp.Expression:
        found = super().user_intercept(intercept, coef)
        return found - cp.sum(found) / found.size

    def expression(self, beta: cp.Expression, intercept: cp.Expression) -> cp.Expression:
        shared = self.design.shared
        eta = _by_response(
            self.design, shared.matrix() / shared.centred.root_weights[:, None], beta
        )
        eta += np.ones((shared.n, 1)) @ cp.reshape(intercept, (1, intercept.size), order="F")
        if self.offset is not None:
            eta += self._by_class(self.offset)[0].T
        return self.weights @ self.loss.expression(self.y, eta)

    def reduced(
        self, beta: cp.Expression, intercept: cp.Expression, centre: Centre
    ) -> tuple[cp.Expression, float]:
        return self.expression(beta, self.declared_intercept()), 0.0

    def conjugate_expression(self, u: cp.Expression, lam: Any) -> tuple[Any, list[Any]]:
        """Minus the entropy of the probabilities y + u/w."""
        count, n = self.likelihood.shape
        table = cp.reshape(u, (n, count), order="F")
        shares = (self.y[:, None] == np.arange(count)) + table / np.outer(
            self.weights, np.ones(count)
        )
        value = -cp.sum(self.weights @ cp.entr(shares))
        rules = [cp.sum(table, axis=1) == 0]
        if self.design.fit_intercept:  # the last class's follows from the others
            rules.append(cp.sum(table[:, :-1], axis=0) == 0)
        return (value if self.offset is None else value - self.offset @ u), rules

    # Separation.

    @cached_property
    def rows(self) -> Matrix:
        """η = rows @ (β, intercepts), but for the columns' means, which an intercept can take."""
        design, shared = self.design, self.design.shared
        each = sparse.eye_array(design.n_responses)
        one = shared.centred.rows if sparse.issparse(shared.centred.rows) else None
        one = shared.matrix() if one is None else one * shared.multiplier
        one = sparse.csr_array(one * (1 / shared.centred.root_weights)[:, None])
        blocks = [sparse.kron(each, one, format="csc")[:, design.places] * design.factors]
        blocks += [sparse.kron(each, np.ones((shared.n, 1)))] * design.fit_intercept
        return sparse.hstack(blocks, format="csr")

    def recession(self) -> tuple[Matrix, Matrix]:
        """No row's own class may fall behind another."""
        size, own = self.design.n, np.tile(self.likelihood.own, self.design.n_responses)
        others = np.flatnonzero(own != np.arange(size))
        return selection(own[others], size) - selection(others, size), selection(own[:0], size)

    def _by_class(self, etas: Floats) -> Floats:
        return etas.reshape(-1, *self.likelihood.shape)

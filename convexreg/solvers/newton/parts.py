"""One part of the augmented Lagrangian, within a round: its multipliers as functions of x."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexreg.arrays import EPSILON, Floats, Matrix, dense, ratio
from convexreg.atoms import Atom, Response, Smooth
from convexreg.errors import ReportedInfeasible
from convexreg.model import Part
from convexreg.tolerances import TINY

# Up to this many entries, a dense matrix is quicker than a sparse one.
SMALL = 30_000
# A group of more rows than this never makes a dense block in a sparse system.
WIDE = 400


class Curvature(NamedTuple):
    """B' diag(weights) B, less its part along each of the `normals` to the rows B."""

    rows: Block | Matrix
    weights: Floats
    normals: tuple[Floats, ...] = ()


class Block:
    """An atom, with its matrix in the variables x·lengths."""

    def __init__(self, atom: Atom, lengths: Floats) -> None:
        self.atom, (rows, width) = atom, atom.matrix.shape
        if sparse.issparse(atom.matrix) and rows * len(lengths) > SMALL:
            self.matrix = sparse.csr_array(atom.matrix * (1 / lengths[:width]))
            self.matrix.resize((rows, len(lengths)))
        else:
            self.matrix = np.zeros((rows, len(lengths)))
            self.matrix[:, :width] = dense(atom.matrix) / lengths[:width]
        self.transposed, self.magnitudes = self.matrix.T, abs(self.matrix).T
        squares = atom.pooled((self.matrix * self.matrix).sum(axis=1))
        #: With this σ for each row, the block has about the curvature 1.
        self.stiffness = ratio(min(1, len(lengths) / rows), squares, 1.0)

    @cached_property
    def gram(self) -> Floats:
        return dense(self.transposed @ self.matrix)

    def curvature(self, response: Response, keep_sparse: bool) -> Curvature:
        """Taking a wide group's normal out of its rows would fill them, so it is kept apart."""
        normals: list[Floats] = []
        if keep_sparse and sparse.issparse(self.matrix):
            widest = min(WIDE, 5 * self.matrix.shape[1] ** 0.5)
            response, normals = self.atom.without_normals(response, widest)
        return Curvature(*self.atom.curved_rows(self.matrix, response), tuple(normals))


class State:
    """A part at the arguments `bases + shifts`, where only the shifts change within a round.

    The arguments are carried along and not computed afresh, since σ would magnify their rounding.
    """

    sigmas: list[Floats]
    responses: list[Response]
    #: P less the budget at the proximal point, and how fast that falls as the multiplier rises.
    excess: float
    compliance: float
    #: The state before, from which `excess` is carried along.
    previous: State | None = None

    def __init__(self, part: Part, blocks: list[Block], price: float, duals: list[Floats]) -> None:
        self.part, self.blocks, self.price, self.duals = part, blocks, price, duals
        self.bases = self.centred = self.anchors = self.shifts = [0 * dual for dual in duals]

    @classmethod
    def start(
        cls, part: Part, blocks: list[Block], x: Floats, price: float, duals: list[Floats]
    ) -> State:
        if part.form == "lam":  # the subgradients stay, and the duals follow the price
            duals, price = (
                [dual * (part.level / price if price else 1.0) for dual in duals],
                part.level,
            )
        return cls(part, blocks, price, duals)

    @property
    def idle(self) -> bool:
        return self.part.form == "lam" and self.price == 0

    def next_round(self, x: Floats, sizes: Floats, sigma: float) -> State:
        new = copy(self)
        new.bases, new.anchors, new.shifts = [], self.duals, [0 * dual for dual in self.duals]
        for block, base, shift in zip(self.blocks, self.bases, self.shifts, strict=True):
            carried, true = base + shift, block.atom.argument(x)
            drifted = np.abs(carried - true) > 4 * EPSILON * block.atom.terms(sizes)
            new.bases.append(np.where(drifted | (not hasattr(self, "sigmas")), true, carried))
        new.centred = [b.atom.centred(base) for b, base in zip(self.blocks, new.bases, strict=True)]
        new.sigmas = [sigma * block.stiffness for block in self.blocks]
        new.previous = None
        return new

    def images(self, direction: Floats) -> list[Floats]:
        return [block.matrix @ direction for block in self.blocks]

    def moved(self, images: list[Floats], length: float) -> State:
        new = copy(self)
        new.shifts = [s + length * image for s, image in zip(self.shifts, images, strict=True)]
        new.previous, self.previous = self, None
        return new

    def rise(self, before: State, images: list[Floats]) -> float:
        """The change of the slope along a direction with these images."""
        triples = zip(self.duals, before.duals, images, strict=True)
        return sum(float((new - old) @ image) for new, old, image in triples)

    def gradient(self) -> Floats:
        """Its part of the gradient, and that part's size: atom by atom, and row by row."""
        total: Floats = np.zeros(1)
        for block, dual in zip(self.blocks, self.duals, strict=True):
            push = block.transposed @ dual
            total = total + np.array([push, np.abs(push), block.magnitudes @ np.abs(dual)])
        return total

    def curvatures(self, keep_sparse: bool) -> Iterator[Curvature]:
        """Its part of the Hessian is their sum."""
        if self.price == 0:
            return
        for block, response in zip(self.blocks, self.responses, strict=True):
            if isinstance(block.atom, Smooth):
                yield Curvature(block, response.weights)
            elif response.weights.any():
                yield block.curvature(response, keep_sparse)
        if self.part.form == "t" and self.compliance > 0:
            pairs = zip(self.blocks, self.responses, strict=True)
            normal = sum(block.transposed @ response.rates for block, response in pairs)
            yield Curvature(np.array([normal]), np.array([1 / self.compliance]))

    def lags(self) -> Iterator[tuple[Block, Floats, Floats, Floats]]:
        """For each atom that is rounded off: its argument, the way to its proximal point, and σ."""
        fields = self.blocks, self.bases, self.shifts, self.anchors, self.duals, self.sigmas
        for block, base, shift, anchor, dual, sigma in zip(*fields, strict=True):
            if not isinstance(block.atom, Smooth):
                yield block, base + shift, (anchor - dual) / sigma, sigma

    def dual_step(self) -> float:
        return sum(float(lag * lag @ sigma) for _, _, lag, sigma in self.lags())

    def primal_error(self, sizes: Floats) -> float:
        """The distance to the proximal point, over what rounding explains."""
        errors = (
            ratio(
                np.abs(lag),
                EPSILON * block.atom.terms(sizes) + 1e-13 * np.abs(block.atom.centred(v)),
            ).max()
            for block, v, lag, _ in self.lags()
        )
        return max(errors, default=0.0)


def respond(state: State) -> State:
    """Set the multipliers at the state's arguments, a budget's own among them."""
    if state.part.form == "lam":
        _respond_at(state, state.price)
    else:
        _spend_budget(state)
    return state


def _respond_at(state: State, price: float) -> None:
    fields = state.blocks, state.anchors, state.centred, state.shifts, state.sigmas
    state.responses = [
        block.atom.respond_shifted(anchor, base, shift, sigma, max(price, TINY))
        for block, anchor, base, shift, sigma in zip(*fields, strict=True)
    ]
    state.price, state.duals = price, [price * response.slopes for response in state.responses]


def _spend_budget(state: State) -> None:
    """Find the price at which the proximal point meets the budget: a bracketed Newton's method."""
    low, high, price, zero_tried = 0.0, np.inf, state.price, False
    for _ in range(200):
        _respond_at(state, price)
        noise = _measure_excess(state)
        low, high = (price, high) if state.excess > 0 else (low, price)
        zero_tried |= price == 0
        step = state.excess / state.compliance if state.compliance > 0 else -np.inf
        if state.excess > 0 and step < 0:  # P is at its least
            if state.excess <= noise:
                return
            raise ReportedInfeasible("it found a budget infeasible")
        if abs(step) <= 1e-14 * price or high - low <= 1e-14 * low or high == 0:
            return
        price += step
        if not low < price < high:
            price = (low + high) / 2 if low > 0 else high / 8 if zero_tried else 0.0


def _measure_excess(state: State) -> float:
    """Set `excess` and `compliance`, and return the rounding error of the first."""
    part, before = state.part, state.previous
    excess, noise, state.compliance = part.function.constant - part.level, abs(part.level), 0.0
    carried = 0.0 if before is None else before.excess
    for k, ((block, v, lag, sigma), now) in enumerate(
        zip(state.lags(), state.responses, strict=True)
    ):
        excess += float(block.atom.value(v + lag))
        noise += float(np.abs(now.slopes) @ (np.abs(v) + np.abs(lag)))
        state.compliance += float(now.slopes @ (now.rates / sigma))
        if before is not None:
            move = state.shifts[k] - before.shifts[k] + (before.duals[k] - state.duals[k]) / sigma
            carried += float((now.slopes + before.responses[k].slopes) @ move) / 2
    # The trapezoid rule is free of the rounding of large terms, so it serves wherever it agrees.
    agrees = before is not None and abs(carried - excess) <= 16 * EPSILON * noise
    state.excess = carried if agrees else excess
    return 32 * EPSILON * noise

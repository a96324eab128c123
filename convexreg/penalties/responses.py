"""A penalty on one response's coefficients, applied to each of several."""

from __future__ import annotations

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, selection
from convexreg.atoms import AtomSum
from convexreg.design import Design
from convexreg.penalties.base import Penalty
from convexreg.penalties.custom import with_atoms


class EachResponse(Penalty):
    """P(β) = Σₖ inner(βₖ), where β holds `count` vectors of length p in turn."""

    def __init__(self, inner: Penalty, count: int, p: int) -> None:
        self.inner, self.count, self.p, self.unrecognized = inner, count, p, inner.unrecognized
        self.convex = inner.convex
        if inner.atoms is not None:
            rows = np.arange(count * p).reshape(count, p)
            copies = [inner.atoms.after(selection(row, rows.size)) for row in rows]
            atoms = tuple(atom for each in copies for atom in each.atoms)
            self.atoms = AtomSum(atoms, count * inner.atoms.constant)

    def expression(self, beta: cp.Expression) -> cp.Expression:
        starts = range(0, beta.size, self.p)
        return cp.sum([self.inner.expression(beta[start : start + self.p]) for start in starts])

    def value(self, betas: Floats) -> Floats:
        return self.inner.value(betas.reshape(-1, self.p)).reshape(-1, self.count).sum(axis=1)


def for_each_response(given: object, design: Design) -> object:
    """A `Penalty` acts on a single vector. A function takes the whole table as it is."""
    if design.n_responses == 1 or not isinstance(given, Penalty):
        return given
    return EachResponse(with_atoms(given, design.shared), design.n_responses, design.shared.p)

"""Rewrite a CVXPY expression so that each of its non-linear atoms sees arguments of order 1.

CVXPY gives every such atom helper variables of its argument's size. Left at 1e6 or 1e-6, those
make solvers report a wrong "optimal" or "infeasible", whatever the scale of β itself.
"""

from __future__ import annotations

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.problem.constraints import is_comparison


class Balancer:
    """Measures expressions at a few random values of variables that are of order 1."""

    def __init__(self, variables: list[cp.Variable]) -> None:
        generator = np.random.default_rng(0)
        self.probes = [
            [(variable, generator.uniform(0.1, 1, variable.shape)) for variable in variables]
            for _ in range(2)
        ]
        self.known = {variable.id for variable in variables}

    def expression(self, node: cp.Expression) -> cp.Expression:
        """An equal expression, with the scale of each homogeneous atom pulled out of it."""
        if node.is_affine() or not self._measurable(node):
            return node
        args = [self.expression(arg) for arg in node.args]
        if node.is_atom_affine():
            return node.copy(args)
        samples = self._sample(node.args[0])
        size = np.abs(samples).max(axis=0)
        elementwise = node.shape == node.args[0].shape and size.min() > 0
        size = size if elementwise and size.max() > 1e3 * size.min() else size.max()
        if not 0 < size.max() < np.inf or (size.min() > 0.1 and size.max() < 10):
            return node.copy(args)
        if isinstance(node, cp.HuberAtom):  # homogeneous once its threshold is scaled too
            # Its quadratic part is of the threshold's size and its linear part of the argument's.
            unit = np.sqrt(size.max() * min(size.max(), node.M.value)) or size.max()
            return unit**2 * cp.huber(args[0] / unit, node.M.value / unit)
        for scaled in (1, len(args)):  # the first argument alone, or all of them
            factor = self._factor(node, samples, size, scaled)
            if factor is not None:
                shrunk = [cp.multiply(1 / size, arg) for arg in args[:scaled]]
                return cp.multiply(factor, node.copy(shrunk + args[scaled:]))
        return node.copy(args)

    def constraint(self, constraint: cp.Constraint) -> tuple[cp.Constraint, Floats | float]:
        """An equivalent constraint, and the size that it was divided by."""
        if not (is_comparison(constraint) and self._measurable(constraint)):
            return constraint, 1.0
        sizes = [np.abs(self._sample(side)).max(axis=0) for side in constraint.args]
        size = np.broadcast_to(np.fmax(*sizes), constraint.expr.shape)
        size = np.where((size > 0) & (size < np.inf), size, 1.0)
        scaled = cp.multiply(1 / size, self.expression(constraint.expr))
        equality = isinstance(constraint, cp.constraints.Equality)
        return (scaled == 0 if equality else scaled <= 0), size

    def _factor(
        self, atom: cp.Expression, samples: Floats, size: Floats, scaled: int
    ) -> Floats | None:
        """The c with atom(x) = c·atom(x / size) at every x, if the atom is homogeneous."""
        rest = [arg.value for arg in atom.args[1:]]

        def at(first: Floats, divisor: Floats | float) -> Floats:
            values = [first, *rest]
            with np.errstate(all="ignore"):
                return np.asarray(
                    atom.numeric([v / divisor for v in values[:scaled]] + values[scaled:])
                )

        # Both signs, and sizes far apart, so that a kink away from 0 cannot hide.
        points = [stretch * samples[0] for stretch in (1, -1, 1e9, -1e9, 1e-9, -1e-9)]
        plain = np.array([at(point, 1.0) for point in points])
        shrunk = np.array([at(point, size) for point in points])
        with np.errstate(all="ignore"):
            factors = plain / shrunk
        defined = ~np.isnan(factors)
        if not defined.any(axis=0).all():
            return None
        low, high = np.nanmin(factors, axis=0), np.nanmax(factors, axis=0)
        if not (np.all(low > 0) and np.all(high <= low * (1 + 1e-12)) and np.all(high < np.inf)):
            return None
        return high

    def _measurable(self, node: cp.Expression) -> bool:
        return all(variable.id in self.known for variable in node.variables())

    def _sample(self, node: cp.Expression) -> Floats:
        values = []
        for probe in self.probes:
            for variable, value in probe:
                variable.value = value
            with np.errstate(all="ignore"):
                values.append(node.value)
        return np.array(values, dtype=float)

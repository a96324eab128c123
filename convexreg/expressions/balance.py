"""Rewrite a CVXPY expression so that each of its non-linear atoms sees arguments of order 1.

CVXPY gives every such atom helper variables of its argument's size. Left at 1e6 or 1e-6, those
make solvers report a wrong "optimal" or "infeasible", whatever the scale of β itself.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.expressions.checks import is_comparison, is_equality


class Balancer:
    """Measures expressions at a few random values of variables that are of order 1."""

    def __init__(self, variables: list[cp.Variable]) -> None:
        self.generator = np.random.default_rng(0)
        self.probes: dict[cp.Variable, Floats] = {}
        for variable in variables:
            self._take_as_scaled(variable)

    def with_scaled_variables(self, constraints: list[cp.Constraint]) -> list[cp.Constraint]:
        """The constraints, with each variable of their own in units that make it of order 1.

        Its unit comes from the comparison that ties it most tightly to what is scaled already.
        """
        while True:
            units: dict[cp.Variable, float] = {}
            for each in filter(is_comparison, constraints):
                own = [v for v in each.variables() if v not in self.probes]
                if len(own) == 1 and len(each.variables()) > 1 and own[0].bounds is None:
                    units[own[0]] = min(self._unit(each.expr, own[0]), units.get(own[0], np.inf))
            if not (units := {v: unit for v, unit in units.items() if 0 < unit < np.inf}):
                return constraints
            for variable in units:
                self._take_as_scaled(variable)
            scaled = {id(variable): unit * variable for variable, unit in units.items()}
            constraints = [each.tree_copy(scaled) for each in constraints]

    def _take_as_scaled(self, variable: cp.Variable) -> None:
        draws = self.generator.uniform(0.1, 1, (2, *variable.shape))
        self.probes[variable] = np.array([variable.project(draw) for draw in draws])

    def _unit(self, expression: cp.Expression, variable: cp.Variable) -> float:
        """The size at which the variable changes the expression by as much as the rest of it."""
        variable.value = np.zeros(variable.shape)
        size = np.abs(rest := self._sample(expression)).max()
        variable.value = variable.project(np.full(variable.shape, size))
        gain = np.abs(self._sample(expression) - rest).max()
        return float(size * size / gain) if 0 < gain < np.inf else np.inf

    def expression(self, node: cp.Expression) -> cp.Expression:
        """An equal expression, with the scale of each homogeneous atom pulled out of it."""
        if node.is_affine() or not hasattr(node, "is_atom_affine"):
            return node
        args = [self.expression(arg) for arg in node.args]
        if node.is_atom_affine() or not self._measurable(node):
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

    def constraint(self, constraint: cp.Constraint, size: Any = None) -> tuple[cp.Constraint, Any]:
        """An equivalent constraint, and the size that it was divided by: its own, or this one."""
        if not is_comparison(constraint) or (size is None and not self._measurable(constraint)):
            return constraint, 1.0
        if size is None:
            sizes = [np.abs(self._sample(side)).max(axis=0) for side in constraint.args]
            size = np.broadcast_to(np.fmax(*sizes), constraint.expr.shape)
            size = np.where((size > 0) & (size < np.inf), size, 1.0)
        scaled = cp.multiply(1 / size, self.expression(constraint.expr))
        return (scaled == 0 if is_equality(constraint) else scaled <= 0), size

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
        return all(variable in self.probes for variable in node.variables())

    def _sample(self, node: cp.Expression) -> Floats:
        values = []
        for probe in range(2):
            for variable, draws in self.probes.items():
                variable.value = draws[probe]
            with np.errstate(all="ignore"):
                values.append(node.value)
        return np.array(values, dtype=float)

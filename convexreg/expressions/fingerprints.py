"""Telling whether two calls of a user's function have written the same constraints."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from typing import Any

from convexreg import lazy_cvxpy as cp


def fingerprint(constraints: Iterable[cp.Constraint], argument: cp.Expression) -> bytes:
    """Equal only for the same atoms of `argument`, with the same numbers as they are now.

    An atom is its class, its arguments and its `get_data()`: CVXPY copies it from those.
    """

    def describe(node: Any) -> Any:
        if node is argument:
            return node.shape
        if isinstance(node, cp.Variable):
            return node.id
        if not node.args:
            return [node.value]
        data = None if isinstance(node, cp.Constraint) else node.get_data()
        return id(type(node)), data, *map(describe, node.args)

    return pickle.dumps([describe(constraint) for constraint in constraints])

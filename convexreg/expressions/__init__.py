"""The only code that looks inside CVXPY's expressions: their arguments, classes and data.

`tests/expressions/test_assumptions.py` states what it takes for granted about them.
"""

from convexreg.expressions.balance import Balancer
from convexreg.expressions.checks import (
    evaluate,
    has_asymptote,
    is_comparison,
    is_equality,
    least_value,
    lists_values,
    require_convex,
    require_convex_constraint,
    require_numbers,
    sizes_of_sides,
    without_infinities,
)
from convexreg.expressions.fingerprints import fingerprint
from convexreg.expressions.names import named, named_variable
from convexreg.expressions.recognition import agree, recognize, recognize_rows

__all__ = [
    "Balancer",
    "agree",
    "evaluate",
    "fingerprint",
    "has_asymptote",
    "is_comparison",
    "is_equality",
    "least_value",
    "lists_values",
    "named",
    "named_variable",
    "recognize",
    "recognize_rows",
    "require_convex",
    "require_convex_constraint",
    "require_numbers",
    "sizes_of_sides",
    "without_infinities",
]

"""What `convexreg/expressions/` takes for granted about CVXPY. A failure here means that CVXPY has
changed, and names the fact that the package must stop relying on."""

import ast
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.atoms import affine

import convexreg

b, B = cp.Variable(4), cp.Variable((2, 3))
ONES = np.ones(4)

#: What a user writes, its class, its arguments (an expression, a class or a value), and its data.
FORMS = {
    "norm1": (lambda: cp.norm(B, 1, axis=0), cp.norm1, [B], {"axis": 0}),
    "norm2": (lambda: cp.norm2(b), cp.Pnorm, [b], {"p": 2, "axis": None}),
    "norm2 along": (lambda: cp.norm(B, 2, axis=1), cp.Pnorm, [B], {"p": 2, "axis": 1}),
    "norm_inf": (lambda: cp.norm(b, "inf"), cp.norm_inf, [b], {}),
    "max": (lambda: cp.max(B, axis=0), cp.max, [B], {"axis": 0}),
    "abs": (lambda: cp.abs(b), cp.abs, [b], {}),
    "square": (lambda: cp.square(b), cp.Power, [b], {"p": 2}),
    "sum_squares": (lambda: cp.sum_squares(b), cp.quad_over_lin, [b, 1], {}),
    "quad_form": (lambda: cp.quad_form(b, np.eye(4)), cp.QuadForm, [b, np.eye(4)], {}),
    "huber": (lambda: cp.huber(b, 3), cp.HuberAtom, [b], {"M": 3}),
    "pos": (lambda: cp.pos(b), cp.maximum, [b, 0], {}),
    "neg": (lambda: cp.neg(b), affine.unary_operators.NegExpression, [cp.minimum], {}),
    "tv": (lambda: cp.tv(b), cp.norm1, [cp.AddExpression], {}),
    "exp": (lambda: cp.exp(b), cp.exp, [b], {}),
    "logistic": (lambda: cp.logistic(b), cp.logistic, [b], {}),
    "a flat sum": (lambda: b + b + ONES, cp.AddExpression, [b, b, ONES], {}),
    "multiple": (lambda: 2 * b, cp.multiply, [2 * ONES, b], {}),
    "quotient": (lambda: b / ONES, affine.binary_operators.DivExpression, [b, ONES], {}),
    "product": (lambda: np.eye(4) @ b, cp.MulExpression, [np.eye(4), b], {}),
    "sum": (lambda: cp.sum(b), cp.Sum, [b], {}),
    "slice": (lambda: b[1:], affine.index.index, [b], {}),
    "list": (lambda: b[[2, 0]], affine.index.special_index, [b], {}),
    "hstack": (lambda: cp.hstack([b, b]), affine.hstack.Hstack, [b, b], {}),
    "vstack": (lambda: cp.vstack([B, B]), affine.vstack.Vstack, [B, B], {}),
    "reshape": (lambda: cp.reshape(b, (2, 2), order="C"), cp.reshape, [b], {}),
    "transpose": (lambda: B.T, cp.transpose, [B], {}),
    "<=": (lambda: b <= ONES, cp.constraints.Inequality, [b, ONES], {}),
    ">=": (lambda: b >= ONES, cp.constraints.Inequality, [ONES, b], {}),
    "==": (lambda: b == ONES, cp.constraints.Equality, [b, ONES], {}),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_class_arguments_and_data_of_an_atom(name):
    write, kind, arguments, data = FORMS[name]
    node, changed = write(), f"CVXPY {cp.__version__} builds {name} differently"
    assert isinstance(node, kind), f"{changed}: it is a {type(node).__name__}"
    assert len(node.args) == len(arguments), f"{changed}: its args are {node.args}"
    for found, expected in zip(node.args, arguments, strict=True):
        if isinstance(expected, type):
            assert isinstance(found, expected), f"{changed}: an argument is {found!r}"
        elif isinstance(expected, cp.Expression):
            assert found is expected, f"{changed}: an argument is {found!r}"
        else:
            assert np.all(found.value == expected), f"{changed}: an argument is {found.value}"
    for attribute, expected in data.items():
        found = getattr(node, attribute, "missing")
        assert getattr(found, "value", found) == expected, f"{changed}: {attribute} is {found}"


def test_an_atom_computes_on_any_arrays_and_says_whether_it_is_affine():
    assert b[[2, 0]].numeric([np.arange(4)]).tolist() == [2, 0]
    assert cp.sum(cp.abs(b)).is_atom_affine()
    assert not cp.abs(b).is_atom_affine()


def test_gradients_are_in_column_major_order():
    v = cp.Variable((2, 3), value=np.zeros((2, 3)))
    copied = cp.cumsum(B, axis=1).copy([v])
    assert np.array_equal(copied.grad[v].toarray().T, np.kron(np.tri(3), np.eye(2)))


def test_a_comparison_says_that_its_left_side_less_its_right_is_not_positive():
    v = cp.Variable(value=5.0)
    assert ((v <= 2).expr.value, (v >= 2).expr.value, (v == 2).expr.value) == (3, -3, 3)


def test_nothing_else_in_the_package_looks_inside_an_expression():
    inner = {"numeric", "tree_copy", "get_data", "is_atom_affine", "is_atom_convex"}
    public = {"Expression", "Constraint", "Variable", "Parameter", "Problem", "SolverError"}
    not_cvxpys = {"error", "signature"}
    root, found = Path(convexreg.__file__).parent, []
    for file in set(root.rglob("*.py")) - set((root / "expressions").glob("*.py")):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            looks = False
            if isinstance(node, ast.Attribute):
                owner = ast.unparse(node.value)
                looks = node.attr in inner or (node.attr == "args" and owner not in not_cvxpys)
                looks |= owner == "cp" and node.attr in ("atoms", "constraints", "reductions")
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
                kinds = (n for n in ast.walk(node.args[1]) if isinstance(n, ast.Attribute))
                looks = any(ast.unparse(n.value) == "cp" and n.attr not in public for n in kinds)
            elif isinstance(node, ast.ImportFrom):
                looks = (node.module or "").startswith("cvxpy.")
            if looks:
                found.append(f"{file.relative_to(root)}:{node.lineno}: {ast.unparse(node)}")
    assert not found, "\n".join(sorted(found))

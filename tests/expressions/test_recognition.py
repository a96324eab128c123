"""What is read from a CVXPY expression is that expression, and fits as it does."""

from contextlib import contextmanager
from unittest.mock import patch

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse

import convexreg as cr
from convexreg import expressions
from convexreg.errors import Unrecognized
from convexreg.expressions import recognition

# Shrinking would solve thousands of problems, and a recipe is short already.
QUICK = settings(max_examples=20, phases=[Phase.generate])
P = 6
X, y = make_data(25, P)


def parameter(value, **attributes):
    return cp.Parameter(np.shape(value), value=value, **attributes)


def flat(v):
    return cp.vec(v, order="F")


def table(v, order):
    """As a matrix with two rows or two columns."""
    v = flat(v) if v.size % 2 == 0 else cp.hstack([flat(v), flat(v)[:1]])
    return cp.reshape(v, (2, -1) if order == "F" else (-1, 2), order=order)


#: Each takes an expression of any shape, and a random generator.
MAPS = {
    "index": lambda v, rng: flat(v)[int(rng.integers(v.size))],
    "list": lambda v, rng: flat(v)[rng.integers(v.size, size=4)],
    "mask": lambda v, rng: flat(v)[np.arange(v.size) % 3 != 1],
    "slice": lambda v, rng: flat(v)[v.size // 3 :],
    "reversed": lambda v, rng: flat(v)[::-2],
    "columns": lambda v, rng: table(v, "F"),
    "rows": lambda v, rng: table(v, "C"),
    "transpose": lambda v, rng: table(v, "F").T,
    "row": lambda v, rng: table(v, "F")[1],
    "hstack": lambda v, rng: cp.hstack([flat(v), 1.0, 2 * flat(v)[:1]]),
    "vstack": lambda v, rng: cp.vstack([flat(v), flat(v)[::-1] / 2]),
    "concatenate": lambda v, rng: cp.concatenate([table(v, "F"), -table(v, "F")], axis=1),
    "cumsum": lambda v, rng: cp.cumsum(flat(v)),
    "cumsum along": lambda v, rng: cp.cumsum(table(v, "C"), axis=int(rng.integers(2))),
    "diff": lambda v, rng: cp.diff(cp.hstack([flat(v), 0.0])),
    "diff along": lambda v, rng: cp.diff(table(v, "F"), axis=0),
    "sum": lambda v, rng: cp.sum(table(v, "C"), axis=int(rng.integers(2)), keepdims=v.size > 3),
    "centre": lambda v, rng: cp.hstack([flat(v - cp.mean(v)), cp.sum(v)]),
    "left": lambda v, rng: rng.normal(size=(3, v.size)) @ flat(v),
    "right": lambda v, rng: flat(v) @ rng.normal(size=(v.size, 2)),
    "dot": lambda v, rng: rng.normal(size=v.size) @ flat(v),
    "sparse": lambda v, rng: sparse.csr_array(np.tri(v.size)) @ flat(v),
    "matrix product": lambda v, rng: rng.normal(size=(3, 2)) @ table(v, "F"),
    "offset": lambda v, rng: v - rng.normal(size=v.shape),
    "shift": lambda v, rng: 0.3 - v,
    "scale": lambda v, rng: cp.multiply(rng.normal(size=v.shape), v),
    "divide": lambda v, rng: v / rng.uniform(0.5, 2, v.shape),
    "broadcast": lambda v, rng: cp.multiply(table(v, "F"), rng.normal(size=(2, 1))),
    "broadcast sum": lambda v, rng: table(v, "C") + flat(v)[:1] + rng.normal(size=2),
    "outer": lambda v, rng: cp.outer(flat(v)[:3], rng.normal(size=2)),
    "parameter": lambda v, rng: parameter(1.7) * v + parameter(rng.normal(size=v.shape)),
    "parameter matrix": lambda v, rng: parameter(rng.normal(size=(2, v.size))) @ flat(v),
}


def gram(rng, size):
    root = rng.normal(size=(max(size - 1, 1), size))
    return root.T @ root


ELEMENTWISE = {
    "abs": lambda v, rng: cp.abs(v),
    "weighted abs": lambda v, rng: cp.multiply(rng.integers(0, 3, v.shape) + 0.0, cp.abs(v)),
    "square": lambda v, rng: cp.square(v),
    "pos": lambda v, rng: cp.pos(v),
    "neg": lambda v, rng: cp.neg(v),
    "squared pos": lambda v, rng: cp.pos(v) ** 2,
    "squared neg": lambda v, rng: cp.neg(v) ** 2,
    "huber": lambda v, rng: cp.huber(v, rng.uniform(0.2, 2)),
    "check": lambda v, rng: cp.maximum(0.7 * v, -0.3 * v),
    "maximum of three": lambda v, rng: cp.maximum(v, -2 * v, 0.2),
    "minimum": lambda v, rng: -cp.minimum(v, 0.5),
    "dead zone": lambda v, rng: cp.pos(cp.abs(v) - 0.4),
    "scalene": lambda v, rng: cp.scalene(v, 1.0, 3.0),
}
ATOMS = ELEMENTWISE | {
    "norm1": lambda v, rng: cp.norm1(v),
    "norm1 along": lambda v, rng: cp.norm(table(v, "F"), 1, axis=int(rng.integers(2))),
    "sum_squares": lambda v, rng: cp.sum_squares(v),
    "squared norm": lambda v, rng: cp.norm2(flat(v)) ** 2,
    "quad_form": lambda v, rng: cp.quad_form(flat(v), cp.psd_wrap(gram(rng, v.size))),
    "diagonal form": lambda v, rng: cp.quad_form(flat(v), np.diag(np.arange(v.size) + 0.0)),
    "norm2": lambda v, rng: cp.norm2(flat(v)),
    "frobenius": lambda v, rng: cp.norm(table(v, "C"), "fro"),
    "norm2 along": lambda v, rng: cp.norm(table(v, "C"), 2, axis=int(rng.integers(2))),
    "mixed_norm": lambda v, rng: cp.mixed_norm(table(v, "F"), 2, 1),
    "tv": lambda v, rng: cp.tv(cp.hstack([flat(v), 0.0])),
    "image tv": lambda v, rng: cp.tv(cp.vstack([table(v, "C"), 2 * table(v, "C")])),
    "norm_inf": lambda v, rng: cp.norm_inf(v),
    "norm_inf along": lambda v, rng: cp.norm_inf(table(v, "F"), axis=int(rng.integers(2))),
    "max": lambda v, rng: cp.max(cp.hstack([flat(v), 0.0])),
    "max abs": lambda v, rng: cp.max(cp.abs(table(v, "C")), axis=int(rng.integers(2))),
}
TOTALS = {
    "sum": lambda v, rng: cp.sum(v),
    "mean": lambda v, rng: cp.mean(v) + 0.5,
    "weights": lambda v, rng: rng.uniform(0, 2, v.size) @ flat(v),
    "parameter": lambda v, rng: parameter(0.6, nonneg=True) * cp.sum(v) / 2,
}
names = st.sampled_from
maps = st.lists(names(list(MAPS)), max_size=3)
recipes = st.lists(st.tuples(maps, names(list(ATOMS)), names(list(TOTALS))), min_size=1, max_size=3)
seeds = st.integers(0, 1000)


def mapped(v, steps, rng):
    for step in steps:
        v = MAPS[step](v, rng)
    return v


def built(recipe, seed):
    def function(b):
        rng = np.random.default_rng(seed)
        return sum(TOTALS[t](ATOMS[a](mapped(b, steps, rng), rng), rng) for steps, a, t in recipe)

    return function


def assert_read_rightly(function):
    b, rng = cp.Variable(P), np.random.default_rng(1)
    found = expressions.recognize(expression := function(b), b, 1.0)
    for b.value in (*rng.normal(size=(2, P)), 0.1 * rng.normal(size=P), np.zeros(P)):
        assert found.value(b.value) == pytest.approx(expression.value, rel=1e-9, abs=1e-10)


@pytest.mark.parametrize("atom", ATOMS)
def test_each_atom_of_each_map_is_recognized(atom):
    for step in MAPS:
        assert_read_rightly(built([([step], atom, "weights")], 0))


@settings(QUICK, max_examples=150)
@given(recipes, seeds)
def test_a_sum_of_atoms_of_affine_maps_is_recognized(recipe, seed):
    assert_read_rightly(built(recipe, seed))


PLAIN = {
    "lasso": cp.norm1,
    "ridge": cp.sum_squares,
    "group": lambda b: cp.norm2(b[:3]),
    "overlap": lambda b: cp.norm2(b[2:]),
    "fused": cp.tv,
    "one jump": lambda b: cp.abs(b[1] - b[2]),
    "one side": lambda b: cp.pos(b[0]),
    "huber": lambda b: cp.huber(b[0]),
    "constant": lambda b: cp.Constant(1.0),
}


@pytest.mark.parametrize("first", PLAIN)
def test_no_part_of_a_sum_is_lost_on_the_way_to_a_named_penalty(first):
    betas = np.random.default_rng(0).normal(size=(3, P)) * 2
    for second in PLAIN.values():
        model = cr.Regression(penalty=lambda b, other=second: PLAIN[first](b) + 0.5 * other(b))
        with patch.object(expressions, "agree", return_value=True):  # without the safety net
            penalty = model.problem(model.prepare(X, y)).penalty
        assert_close(penalty.value(betas), [model.penalty(cp.Constant(b)).value for b in betas])


@contextmanager
def nothing_recognized():
    with patch.object(recognition, "_require_equal", side_effect=Unrecognized("it is hidden")):
        yield


def assert_routes_agree(model):
    fit = model.fit(X, y)
    coef, proof = fit.coef_, fit.certificate_
    with nothing_recognized():
        other = model.fit(X, y)
    assert (proof.basis, other.certificate_.basis) == ("closed form", "conic residuals")
    assert proof.primal == pytest.approx(other.certificate_.primal, rel=1e-6)
    assert_close(coef, other.coef_, 2e-3)


@settings(QUICK, max_examples=30)
@given(recipes, seeds, names([{"lam": 0.5}, {"lam": 8.0}, {"s": 0.5}]))
def test_both_routes_agree_on_a_penalty(recipe, seed, level):
    def penalty(b):
        return built(recipe, seed)(b) + 0.1 * cp.norm2(b)

    assert_routes_agree(cr.Regression(penalty=penalty, **level))


@QUICK
@given(st.lists(names(list(ELEMENTWISE)), min_size=1, max_size=3), seeds)
def test_both_routes_agree_on_a_loss(atoms, seed):
    def loss(y, fitted):
        rng = np.random.default_rng(seed)
        parts = (ELEMENTWISE[a](rng.uniform(0.5, 2) * (y - fitted) + 0.1, rng) for a in atoms)
        return sum(parts) + 0.1 * cp.huber(fitted - y)

    assert_routes_agree(cr.Ridge(lam=1.0, loss=loss))


@QUICK
@given(recipes, maps, names(["<=", ">=", "==", "abs"]), seeds)
def test_both_routes_agree_on_constraints(recipe, steps, sense, seed):
    def constraints(b):
        inside = cp.Constant(np.linspace(-0.5, 1, P))
        rows, there = (mapped(v, steps, np.random.default_rng(seed)) for v in (b, inside))
        linear = {
            "<=": rows <= there.value + 0.1,
            ">=": rows >= there.value - 0.1,
            "==": flat(rows)[0] == flat(there).value[0],
            "abs": cp.abs(rows - there.value) <= 0.5,
        }
        return [linear[sense], built(recipe, seed)(b) <= built(recipe, seed)(inside).value + 0.5]

    assert_routes_agree(cr.Lasso(lam=1.0, constraints=constraints))


WEIGHTS, PAIRS = np.array([1.0, 0, 2, 0.5, 1, 3]), np.arange(P) // 2
GROUPED = cr.GroupLasso(groups=PAIRS)
WRITTEN = [
    (cr.Lasso(), cp.norm1),
    (cr.Lasso(), lambda b: cp.sum(cp.abs(b))),
    (cr.Lasso(), lambda b: sum(cp.abs(b[j]) for j in range(P))),
    (cr.Lasso(), lambda b: cp.sum(cp.pos(b) + cp.neg(b))),
    (cr.Lasso(), lambda b: cp.sum(cp.maximum(b, -b))),
    (cr.Lasso(), lambda b: cp.norm1(np.eye(P) @ b)),
    (cr.Lasso(penalty_weights=WEIGHTS), lambda b: WEIGHTS @ cp.abs(b)),
    (cr.Lasso(penalty_weights=WEIGHTS), lambda b: cp.norm1(cp.multiply(WEIGHTS, b))),
    (cr.Lasso(penalty_weights=WEIGHTS), lambda b: cp.norm1(np.diag(WEIGHTS) @ b)),
    (cr.Ridge(), cp.sum_squares),
    (cr.Ridge(), lambda b: cp.norm2(b) ** 2),
    (cr.Ridge(), lambda b: b @ np.eye(P) @ b),
    (cr.Ridge(penalty_weights=WEIGHTS), lambda b: cp.quad_form(b, np.diag(WEIGHTS))),
    (cr.ElasticNet(l1_ratio=0.3), lambda b: 0.3 * cp.norm1(b) + 0.35 * cp.sum_squares(b)),
    (GROUPED, lambda b: sum(2**0.5 * cp.norm2(b[g == PAIRS]) for g in range(3))),
    (GROUPED, lambda b: 2**0.5 * cp.sum([cp.norm(b[j : j + 2]) for j in (0, 2, 4)])),
    (GROUPED, lambda b: 2**0.5 * cp.mixed_norm(cp.reshape(b, (3, 2), order="C"), 2, 1)),
    (
        cr.GroupLasso(groups=[0, 1, 1, 1, 1, 2], l1_ratio=0.5),
        lambda b: (cp.norm1(b) + cp.norm2(b[0]) + 2 * cp.norm2(b[1:5]) + cp.abs(b[5])) / 2,
    ),
    (cr.FusedLasso(standardize=True), lambda b: (cp.norm1(b) + cp.tv(b)) / 2),
    (cr.FusedLasso(standardize=True, l1_ratio=0), lambda b: cp.norm1(cp.diff(b))),
    (cr.FusedLasso(standardize=True, l1_ratio=0), lambda b: cp.norm1(np.diff(np.eye(P), 1, 0) @ b)),
]


@pytest.mark.parametrize(("model", "penalty"), WRITTEN)
def test_a_named_penalty_by_hand_gets_the_same_solver_zeros_and_freedom(model, penalty):
    theirs, ours = (
        cr.Tuned(each, "bic", grid=[25.0]).fit(X, y)
        for each in (model, cr.Regression(penalty=penalty))
    )
    assert ours.certificate_.solver == theirs.certificate_.solver
    assert_close(ours.coef_, theirs.coef_, 1e-10)
    assert np.array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert_close(ours.scores_["df"], theirs.scores_["df"])
    assert type(ours.best_estimator_.declare(X, y).model.penalty) is type(
        theirs.best_estimator_.declare(X, y).model.penalty
    )


@pytest.mark.parametrize(
    ("penalty", "reason"),
    [
        (lambda b: cp.norm(b, 3), "pnorm"),
        (lambda b: cp.sum_largest(b, 2), "sum_largest"),
        (cp.log_sum_exp, "log_sum_exp"),
        (lambda b: cp.norm1(b) ** 2, "norm1 stands where an affine expression is needed"),
    ],
)
def test_what_is_not_recognized_has_a_reason_and_goes_to_cvxpy(penalty, reason):
    model = cr.Regression(penalty=penalty, lam=1.0)
    assert reason in model.declare(X, y).model.penalty.unrecognized
    assert model.fit(X, y).certificate_.basis == "conic residuals"


def test_a_misreading_is_caught_by_evaluating_both_sides():
    b, kinks = cp.Variable(P), recognition._Reader._kinks

    def one_sided(self, rows, lower, *rest):
        kinks(self, rows, 0 * lower, *rest)

    with patch.object(recognition._Reader, "_kinks", one_sided), pytest.raises(Unrecognized):
        expressions.recognize(cp.norm1(b), b, 1.0)


def test_the_function_is_called_once_in_a_fit_and_afresh_in_the_next():
    factors, calls = [1.0], []

    def penalty(b):
        calls.append(b)
        return factors[0] * cp.norm1(b)

    model = cr.Regression(penalty=penalty, lam=4.0)
    for count, factors[0] in enumerate((1.0, 3.0), 1):
        assert_close(model.fit(X, y).coef_, cr.Lasso(lam=4 * factors[0]).fit(X, y).coef_)
        assert len(calls) == count

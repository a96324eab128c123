import numpy as np
import pytest
from helpers import assert_close, make_data, standardized
from hypothesis import given
from hypothesis import strategies as st

import convexreg as cr

X, y = make_data(50, 6)


@pytest.mark.parametrize("solver", ["homotopy", "osqp"])
@pytest.mark.parametrize("weights", [None, [0, 1, 2, 1, 1, 0.5]])
def test_every_form_of_the_multiplier_and_of_the_dual_agrees(solver, weights):
    dual = cr.Duality(cr.Lasso(s=0.5, solver=solver, penalty_weights=weights), X, y)
    forms = [dual.solver_dual, dual.lam_from_fit, dual.lam_from_correlations]
    assert forms == pytest.approx([dual.lam] * 3)
    assert [dual.h(), dual.h_tilde(), *dual.dual_function(dual.lam)] == pytest.approx(
        [dual.f()] * 3
    )
    assert (dual.dual_function([0.9 * dual.lam, 1.1 * dual.lam]) < dual.f()).all()
    assert dual.t == pytest.approx(0.5 * dual.t0)
    assert dual.subgradient.abs().max() == pytest.approx(1)


@given(st.lists(st.floats(-10, 10), min_size=6, max_size=6))
def test_weak_duality_and_the_textbook_formula(beta):
    Z, centred = standardized(X, y)
    dual, fitted = cr.Duality(cr.Lasso(t=3), X, y), Z @ beta
    textbook = (
        0.5 * (centred @ centred - fitted @ fitted) - 3 * np.abs((centred - fitted) @ Z).max()
    )
    assert dual.h(beta) == pytest.approx(textbook)
    assert dual.h(beta) <= dual.f() + 1e-9


def test_lam_max_is_where_the_first_column_enters():
    top = cr.Duality(cr.Lasso(t=1), X, y).lam_max
    path = cr.Lasso().path(X, y, lams=[top, top * (1 - 1e-9)])
    assert np.count_nonzero(path.coefs, axis=1).tolist() == [0, 1]


def test_uniqueness():
    def unique(X, y=y, **level):
        return cr.Duality(cr.Lasso(**level), X, y).unique

    assert unique(X, s=0.5)
    assert not unique(np.hstack([X, X[:, :1]]), s=0.5)
    unused = cr.Lasso(s=0.2).fit(X, y).coef_ == 0
    assert unique(np.hstack([X, X[:, unused]]), s=0.2)
    assert unique(np.hstack([X, X]), t=0)
    wide = make_data(10, 30)
    assert [unique(*wide, s=s) for s in (0.5, 1, 1.5)] == [True, True, False]
    assert not unique(*wide, lam=0)


def test_other_penalties_are_pointed_elsewhere():
    with pytest.raises(ValueError, match="compare_forms"):
        cr.Duality(cr.Ridge(t=1), X, y)


def test_compare_forms_goes_through_cvxpy_by_default():
    comparison = cr.compare_forms(cr.Lasso(), X, y, ts=[2, 0, 1])
    assert (comparison.constrained.solver, comparison.penalized.solver) == ("clarabel",) * 2
    assert_close(comparison.to_frame()["t_back"], [2, 0, 1])
    assert_close(comparison.constrained.coefs, comparison.penalized.coefs)


def test_a_tuned_lasso_is_laid_out_at_its_chosen_level(diabetes):
    tuned = cr.Tuned(cr.Lasso(), "bic").fit(*diabetes)
    assert cr.Duality(tuned, *diabetes).lam_from_correlations == pytest.approx(tuned.lam_)

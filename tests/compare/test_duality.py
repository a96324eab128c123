import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data, standardized
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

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


FRAME = pd.DataFrame(X, index=range(100, 150), columns=list("abcdef"))
TERMS = {"smooth": cr.Term(cp.tv, lam=0.2), "tilt": cr.Term(lambda b: cp.norm(b[["a", "b"]]), t=1)}
COMPOSED = cr.Lasso(lam=2, terms=TERMS, constraints=lambda b: {"total": cp.sum(b) == 1})
CASES = {
    "ridge": (cr.Ridge(t=1), None),
    "group": (cr.GroupLasso(lam=9, groups=list("aabbcc")), None),
    "garrote": (cr.Garrote(s=0.5), None),
    "relaxed": (cr.RelaxedLasso(lam=20), None),
    "huber": (cr.Lasso(t=2, loss=cr.losses.Huber(1)), None),
    "softplus": (cr.Lasso(lam=2, loss=lambda y, f: cp.logistic(f) - cp.multiply(y > 5, f)), None),
    "unrecognized": (cr.Lasso(t=2, loss=lambda y, f: cp.abs(y - f) ** 1.5), None),
    "dantzig, lam": (cr.Dantzig(lam=20), None),
    "dantzig, t": (cr.Dantzig(t=2), None),
    "dantzig, term": (cr.Dantzig(lam=40, terms={"smooth": TERMS["smooth"]}), "smooth"),
    "composed": (COMPOSED, None),
    "over a price": (COMPOSED, "smooth"),
    "over a budget": (COMPOSED, "tilt"),
}


@pytest.mark.parametrize(("model", "over"), CASES.values(), ids=CASES)
def test_any_convex_model_has_a_dual_point_and_a_peak(model, over):
    dual = cr.Duality(model, FRAME, y, over=over)
    multiplier, optimum = dual.peak
    below, at, above = dual.dual_function(multiplier * np.array([0.5, 1, 2]))
    assert at == pytest.approx(optimum)
    assert max(below, above) <= optimum * (1 + 1e-9)
    assert min(below, above) < optimum * (1 - 1e-5)

    alone = model.declare(FRAME, y).dual
    assert alone.solve(solver="CLARABEL") == pytest.approx(dual.certificate.primal)
    assert_close(dual.dual_point, alone.var_dict["theta"].value, 1e-3)
    labels = FRAME.columns if isinstance(model, cr.Dantzig) else FRAME.index
    assert list(dual.dual_point.index) == list(labels)

    loaded = pickle.loads(pickle.dumps(dual))
    assert repr(loaded) == repr(dual)
    curve = loaded.plot().axes[0].lines[1].get_ydata()
    assert curve.max() == pytest.approx(optimum)


def test_a_bound_on_the_correlations_that_does_not_bind_has_its_peak_at_0():
    dual = cr.Duality(cr.Dantzig(lam=1e3), X, y)
    largest = cr.Duality(cr.Lasso(t=1), X, y).lam_max
    assert dual.peak == (0, 0)
    assert dual.dual_function([0, 1e-3]) == pytest.approx([0, 1e-3 * (largest - 1e3)])


def test_the_multipliers_and_the_rows_have_their_labels():
    weights = np.arange(50) % 3
    dual, fit = (
        cr.Duality(COMPOSED, FRAME, y, weights, over="tilt"),
        COMPOSED.fit(FRAME, y, weights),
    )
    expected = {"tilt": fit.terms_.lam["tilt"], "total": fit.multipliers_["total"]}
    assert dual.multipliers.to_dict() == pytest.approx(expected)
    assert (dual.lam, dual.t) == pytest.approx((expected["tilt"], 1))
    residuals = pd.Series((y - fit.predict(FRAME)) * weights**0.5, FRAME.index)[weights > 0]
    pd.testing.assert_series_equal(dual.dual_point, residuals, check_names=False)


def test_a_streamed_model_keeps_its_reduced_rows():
    import dask.array

    dual = cr.Duality(cr.Ridge(t=1), dask.array.from_array(X, chunks=(20, -1)), y)
    expected = cr.Duality(cr.Ridge(t=1), X, y).dual_function([1, 9])
    assert_close(pickle.loads(pickle.dumps(dual)).dual_function([1, 9]), expected)


def test_what_has_no_meaning_is_refused():
    for model in (cr.SCAD(lam=1), cr.BestSubset(k=1), cr.Stepwise()):
        with pytest.raises(ValueError, match="not convex"):
            cr.Duality(model, X, y)
    with pytest.raises(ValueError, match="over must be"):
        cr.Duality(COMPOSED, FRAME, y, over="other")
    with pytest.raises(ValueError, match="h is for a lasso"):
        cr.Duality(cr.Ridge(t=1), X, y).h()
    with pytest.raises(ValueError, match="no peak"):
        cr.Duality(cr.Ridge(t=0), X, y).plot()


@pytest.mark.parametrize("model", [COMPOSED, cr.OLS(terms=TERMS)], ids=["lasso", "ols"])
@pytest.mark.parametrize("over", TERMS)
def test_the_round_trip_over_a_term(model, over):
    table = cr.compare_forms(model, FRAME, y, over=over, n_points=4).to_frame()
    assert_close(table["t_back"], table["t"], 1e-7)
    alone = clone(model).set_params(**{f"{over}__t": table["t"][1]}).fit(FRAME, y)
    assert table["lam"][1] == pytest.approx(alone.terms_.lam[over])


def test_the_round_trip_of_a_tuned_model_keeps_its_choice():
    tuned = cr.Tuned(cr.Lasso(terms=TERMS), "bic", grid=[3.0, 9.0])
    found = cr.compare_forms(tuned, FRAME, y, over="tilt", ts=[0.5]).to_frame()
    chosen = tuned.fit(FRAME, y).best_estimator_.set_params(tilt__t=0.5).fit(FRAME, y)
    assert found["primal"][0] == pytest.approx(chosen.certificate_.primal)
    assert list(cr.compare_forms(cr.Tuned(cr.BestSubset()), X, y, ks=[2]).to_frame()["k"]) == [2]


@pytest.mark.parametrize("model", [cr.Lasso(), cr.Dantzig()], ids=str)
def test_the_plot_shows_the_tangent_and_the_values_meeting(model):
    values, saddle = cr.compare_forms(model, X, y, ts=[3, 1, 2, 0.5, 4]).plot().axes[3:]
    tangent = values.lines[2]
    t, optimum = tangent.get_xy1()
    below, above = (model.set_params(t=t + d).fit(X, y).certificate_.primal for d in (-1e-4, 1e-4))
    assert tangent.get_slope() == pytest.approx((above - below) / 2e-4, rel=1e-5)
    primal, dual = (line.get_ydata() for line in saddle.lines[:2])
    assert (primal.min(), dual.max()) == pytest.approx((optimum, optimum))


def test_compare_forms_goes_through_cvxpy_by_default():
    comparison = cr.compare_forms(cr.Lasso(), X, y, ts=[2, 0, 1])
    assert (comparison.constrained.solver, comparison.penalized.solver) == ("clarabel",) * 2
    assert_close(comparison.to_frame()["t_back"], [2, 0, 1])
    assert_close(comparison.constrained.coefs, comparison.penalized.coefs)


def test_a_tuned_lasso_is_laid_out_at_its_chosen_level(diabetes):
    tuned = cr.Tuned(cr.Lasso(), "bic").fit(*diabetes)
    assert cr.Duality(tuned, *diabetes).lam_from_correlations == pytest.approx(tuned.lam_)

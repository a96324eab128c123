"""The round trip on wide data, where a native path suggests the conic solver's columns."""

import numpy as np
import pytest

import convexreg as cr
from convexreg.compare import forms
from convexreg.solvers.conic import Guide


@pytest.fixture
def wide():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(25, 300))
    return X, X[:, :5].sum(axis=1) + rng.normal(size=25)


@pytest.mark.parametrize(
    "model", [cr.Lasso(penalty_weights=[0, *[1] * 299]), cr.GroupLasso(groups=np.arange(300) // 3)]
)
def test_the_multipliers_are_clarabels_and_agree_with_the_native_ones(model, wide):
    found = cr.compare_forms(model, *wide, n_points=4)
    table, native = found.to_frame(), model.path(*wide, ts=found.to_frame()["t"])
    assert found.constrained.solver == found.penalized.solver == "clarabel"
    np.testing.assert_allclose(table["lam"], native.lams, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(table["t_back"], table["t"], rtol=1e-6)


def test_a_wrong_guide_costs_only_time(monkeypatch, wide):
    expected = cr.compare_forms(cr.Lasso(), *wide, ts=[1.0, 3.0]).to_frame()
    monkeypatch.setattr(forms, "Guide", lambda ts, lams, betas: Guide(ts, 9 * lams, 0 * betas))
    found = cr.compare_forms(cr.Lasso(), *wide, ts=[1.0, 3.0]).to_frame()
    np.testing.assert_allclose(found[["lam", "t_back"]], expected[["lam", "t_back"]], rtol=1e-6)

import numpy as np
import pytest
from real_data import MODELS, fit_once, fit_tuned, load, run

import convexreg as cr


@pytest.mark.parametrize("name", ["hitters", "birthwt", "Longley"])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_every_estimator_fits_real_data(public_data, name, model):
    fit_once(model, *load(public_data, name))


@pytest.mark.parametrize("name", ["gasoline", "riboflavin"])
def test_tuning_on_wide_and_nearly_collinear_data(public_data, name):
    X, y = load(public_data, name)
    for model in (cr.Lasso(), cr.Ridge(), cr.MCP()):
        fit_tuned(model, X, y)


class Zeros(cr.Lasso):
    def fit_design(self, design):
        self.coef_ = 0 * super().fit_design(design).coef_
        self.intercept_ = design.centred.y_mean
        return self


def test_the_run_fails_on_a_null_fit_and_on_a_refusal(public_data):
    assert run(public_data, ["iowa"], [cr.Lasso()]) == 0
    assert run(public_data, ["iowa"], [Zeros()]) == 2
    assert run(public_data, ["iowa"], [cr.Lasso(solver="absent")]) == 2


def test_the_grid_survives_a_weak_end_that_cannot_be_certified(public_data):
    path = cr.Bridge().path(*load(public_data, "Filip"), n_points=5)
    assert (np.diff(path.ts) > 0).all()


def test_a_huge_pilot_does_not_put_the_bridges_whole_grid_at_the_null_fit(public_data):
    assert cr.Bridge(gamma=0.5).path(*load(public_data, "Filip"), n_points=10).coefs[-1].any()

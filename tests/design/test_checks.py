"""A solver's checks serve the certificate only at the points that were checked."""

import numpy as np
import pytest
from helpers import assert_close, make_data
from scipy import sparse

import convexreg as cr
from convexreg.solvers.descent import Descent
from convexreg.solvers.homotopy import Homotopy


def unchanged(betas):
    pass


def flipped(betas):
    betas[5] *= -1


def on_a_column_never_tried(betas):
    betas[7, -1] = 1e-3


def reversed_order(betas):
    betas[:] = betas[::-1].copy()


@pytest.mark.parametrize("change", [unchanged, flipped, on_a_column_never_tried, reversed_order])
@pytest.mark.parametrize("solver", [Homotopy(), Descent()])
@pytest.mark.parametrize("stored", [np.asarray, sparse.csc_array])
def test_the_figures_are_those_of_the_given_slopes(change, solver, stored):
    X, y = make_data(30, 900)
    X[:, -1] = np.linalg.svd(np.column_stack([y, y**0, X[:, :20]]))[0][:, -1]
    model = cr.Lasso()
    problem = model.problem(design := model.prepare(stored(X), y))
    betas = solver.path(problem.at("lam"), model.grid(problem, 12, 0.2)).beta
    assert len(design.checks.correlations) == 12

    change(betas)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    residuals = y - y.mean() - betas @ Z.T
    losses, correlations = design.evaluate(betas)
    assert_close(losses, (residuals**2).sum(axis=1) / 2, 1e-12)
    assert_close(correlations, residuals @ Z, 1e-12)

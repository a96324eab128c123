"""A slice of the long run in fuzz.py, and proof that the run can fail."""

from collections import Counter

import cvxpy as cp
import fuzz
import pytest
from helpers import make_data

import convexreg as cr
from convexreg.estimators.base import Estimator


def test_a_seeded_slice_has_no_wrong_answer_and_few_refusals():
    assert fuzz.passes(fuzz.run(range(4000, 4100)))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", [262, 741, 842, 3432, 6591, 7525, 7527, 7962, 14361, 14493, 15921])
def test_problems_that_once_showed_a_fault(seed):
    # 6591 is a Dantzig fit of condition number 4e8, which is refused just below its t₀.
    assert fuzz.check(seed, plain=True, related=seed != 6591) in ("optimal", "stationary")


def test_an_opaque_penalty_takes_the_conic_route():
    fit = cr.Regression(penalty=fuzz.Opaque(cp.norm1), lam=1).fit(*make_data(20, 3))
    assert fit.certificate_.basis == "conic residuals"


def test_a_solvers_false_report_of_infeasible_or_unbounded_is_not_blamed_on_the_model():
    assert not fuzz.run([13430, 20090])["wrong"]


@pytest.mark.parametrize("seed", [265, 544, 1164, 1413, 4474, 6514, 6712, 11547, 13462, 18232])
def test_declared_problems_that_once_showed_a_fault(seed):
    assert fuzz.run([seed]).keys() <= {"optimal", "stationary"}


def test_the_run_fails_on_fits_of_zero(monkeypatch):
    def zeros(self, *data):
        self.coef_ = 0 * fit(self, *data).coef_
        return self

    fit = Estimator.fit
    monkeypatch.setattr(Estimator, "fit", zeros)
    assert fuzz.run(range(4000, 4020))["wrong"] >= 5


def test_the_run_fails_on_refusals(monkeypatch):
    def refuse(self, *data):
        raise cr.SolverError("no")

    monkeypatch.setattr(Estimator, "fit", refuse)
    assert not fuzz.passes(fuzz.run(range(4000, 4003)))
    assert not fuzz.passes(Counter(optimal=990, refused=10))

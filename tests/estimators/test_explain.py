"""What `explain` says is what a fit then does."""

import cvxpy as cp
import pytest
from helpers import make_data
from test_contract import ROWS, at

import convexreg as cr

X, y = make_data(40, 12)
MIXED = cr.Lasso(
    t=2,
    loss=lambda y, fit: cp.abs(y - fit) ** 1.5,
    terms={"smooth": cr.Term(cp.tv, lam=1), "top": cr.Term(lambda b: cp.sum_largest(b, 2), t=9)},
    constraints=lambda b: {"cap": b <= 1, "ball": cp.norm(b) <= 3, "odd": cp.exp(b) <= 9},
)
MODELS = {
    f"{name}, {level}": at(ROWS[name], **{level: 0.5}) for name in ROWS for level in ("s", "lam")
}
MODELS |= {
    "ols": cr.OLS(),
    "scad": cr.SCAD(lam=5),
    "dantzig": cr.Dantzig(lam=5),
    "relaxed": cr.RelaxedLasso(lam=5),
    "median": cr.Lasso(lam=1, loss="absolute"),
    "mixed": MIXED,
    "named solver": cr.Lasso(lam=1, solver="osqp"),
    "subset": cr.BestSubset(k=2),
    "ruled subset": cr.BestSubset(k=1, selection_constraints=lambda z: [z[0] <= z[1]]),
    "median subset": cr.BestSubset(k=1, loss="absolute"),
    "stepwise": cr.Stepwise(),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_it_foretells_the_solver_and_the_certificate(model):
    facts, proof = model.explain(X, y).facts, model.fit(X, y).certificate_
    assert facts["solver"].startswith(f"{proof.solver},")
    assert facts["certificate"].startswith(proof.status)
    assert proof.basis in facts["certificate"] or proof.status == "heuristic"


@pytest.mark.parametrize("model", [cr.Lasso(), cr.ElasticNet(), cr.MCP(), cr.BestSubset()], ids=str)
def test_without_a_level_it_is_about_the_path(model):
    assert model.explain(X, y).facts["solver"].startswith(f"{model.path(X, y).solver},")


def test_each_part_is_read_or_has_its_reason():
    facts = MIXED.explain(X, y).facts
    assert facts["loss"] == "not recognized: it uses cvxpy's power"
    assert facts["penalty"] == facts["term 'smooth'"] == "recognized: absolute values"
    assert facts["term 'top'"] == "not recognized: it uses cvxpy's sum_largest"
    assert facts["constraint 'cap'"] == "recognized: linear inequalities"
    assert facts["constraint 'ball'"].startswith("recognized: a bound on")
    assert "several non-linear" in facts["constraint 'odd'"]
    assert "recognized" in facts["  newton"]


def test_an_unsuited_solver_is_reported_and_two_levels_are_refused():
    assert "cannot do" in cr.Lasso(lam=1, solver="factorization").explain(X, y).facts["solver"]
    with pytest.raises(ValueError, match="exactly one"):
        cr.Lasso(lam=1, t=1).explain(X, y)


@pytest.mark.parametrize(
    ("model", "over"),
    [
        (cr.Lasso(lam=1), None),
        (cr.Ridge(), None),
        (cr.BestSubset(), None),
        (cr.Ridge(lam=1, terms={"smooth": cr.Term(cp.tv, t=1)}), "smooth"),
    ],
)
def test_tuned_explains_the_path_that_it_takes(model, over):
    said = cr.Tuned(model, over=over).explain(X, y)
    path = model.path(X, y, over=over, n_points=20) if over else model.path(X, y)
    assert "a path" in said.title
    assert said.facts["solver"].startswith(path.solver)

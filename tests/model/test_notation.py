"""A declaration as mathematics."""

import re

import cvxpy as cp
import pytest
from helpers import make_data
from matplotlib.mathtext import MathTextParser
from test_contract import ROWS, at

import convexreg as cr

X, y = make_data(30, 12)


def lines(model):
    return [" ".join(line.split()) for line in str(model.declare(X, y)).splitlines()]


def test_the_lasso_reads_as_in_a_textbook():
    assert lines(cr.Lasso(lam=1)) == [
        "Primal",
        "minimize ½‖Zβ − y‖² loss",
        "+ λ·‖β‖₁ penalty",
        "",
        "Dual",
        "maximize y'θ − ½‖θ‖² loss",
        "subject to ‖Z'θ‖∞ ≤ λ penalty",
    ]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (cr.Ridge(t=1), ["subject to ‖β‖² ≤ t penalty", "− ¼‖Z'θ‖²/λ − λt penalty"]),
        (cr.OLS(), ["subject to Z'θ = 0 penalty"]),
        (cr.Dantzig(lam=1), ["subject to ‖Z'Zβ − Z'y‖∞ ≤ λ loss", "‖Z'Zθ‖∞ ≤ 1 penalty"]),
        (cr.Lasso(lam=1, loss="absolute"), ["minimize ‖Zβ + β₀ − y‖₁ loss", "Σ θ = 0 intercept"]),
        (
            cr.Lasso(
                lam=1,
                terms={"smooth": cr.Term(cp.tv, t=2)},
                constraints=lambda b: {"cap": b[0] <= 1, "odd": cp.log_sum_exp(b) <= 9},
            ),
            [
                "subject to ‖A₁β‖₁ ≤ t₁ smooth",
                "A₂β ≤ b₂ cap",
                "β ∈ C₃ odd",
                "subject to ‖Z'θ − A₁'u₁ − A₂'u₂ − u₃‖∞ ≤ λ penalty",
                "− b₂'u₂ cap",
            ],
        ),
        (at(ROWS["unrecognized"], lam=1), ["+ λ·P(β) penalty", "− (λP)*(Z'θ) penalty"]),
        (cr.MCP(lam=1), ["+ w'|β| penalty", "No dual: the penalty Σ φ(|β|; λ) is not convex."]),
        (cr.BestSubset(k=2, ridge=1), ["+ ρ·‖β‖² penalty", "subject to Σ z ≤ k size"]),
    ],
)
def test_each_part_stands_under_its_name(model, expected):
    assert set(expected) <= set(lines(model))


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize(("weights", "observed"), [(None, "y"), (1 + X[:, 0] ** 2, "(w∘y)")])
def test_a_likelihood_shows_its_y(loss, weights, observed):
    text = str(cr.Lasso(lam=1, loss=loss).declare(X, 1 * (y > y.mean()), weights))
    assert f") − {observed}'(Zβ + β₀)" in text
    assert f"−θ = u₀ − {observed} " in text


@pytest.mark.parametrize("model", [*(at(row, t=1) for row in ROWS.values()), cr.BestSubset(k=1)])
def test_the_latex_parses(model):
    latex = model.declare(X, y)._repr_latex_()
    assert latex.isascii()
    for row in latex.splitlines()[1:-1]:
        if math := row.split("&")[1].strip():
            math = re.sub(r"\\tfrac(.)(.)", r"\\frac{\1}{\2}", math)  # which Matplotlib lacks
            MathTextParser("path").parse(f"${math}$")


def test_a_users_name_stays_text():
    model = cr.Lasso(t=1, constraints=lambda b: {"β_1 & $5}": b >= 0})
    assert r"\text{β}\_\text{1 }\&\text{ }\$\text{5}\}" in model.declare(X, y)._repr_latex_()

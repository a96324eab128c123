"""Stepwise against R's step() and against plain refitting."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data, standardized
from subset_oracle import least_rss

import convexreg as cr

DIRECTIONS = ("forward", "backward", "both")
R_STEP = """
for (file in commandArgs(TRUE)) {
  d <- read.csv(file, stringsAsFactors = TRUE); w <- d$w; d$w <- NULL
  full <- lm(y ~ ., d, weights = w); null <- lm(y ~ v0, d, weights = w)
  for (way in c("forward", "backward", "both")) for (k in c(2, log(nrow(d)))) {
    s <- step(if (way == "backward") full else null, list(lower = ~v0, upper = formula(full)),
              direction = way, k = k, trace = 0)
    cat(sprintf("%.9f", tail(s$anova$AIC, 1)), gsub(" ", "", s$anova$Step[-1]), "\\n")
  }
}
"""


def moves(fit):
    return [f"+{s.added}" if s.added else f"-{s.removed}" for s in fit.steps_[1:].itertuples()]


@pytest.mark.parametrize(
    ("direction", "steps"),
    [("forward", "+bmi +s5 +bp +s1 +sex +s2"), ("backward", "-age -s3 -s6 -s4")],
)
@pytest.mark.parametrize(("criterion", "value"), [("aic", 3534.26182127), ("bic", 3562.90099044)])
def test_diabetes_as_r_has_it(direction, steps, criterion, value, diabetes):
    fit = cr.Stepwise(direction=direction, criterion=criterion).fit(*diabetes)
    assert moves(fit) == steps.split()
    assert fit.steps_[criterion].iloc[-1] == pytest.approx(value, abs=1e-7)
    assert_close(
        fit.coef_[fit.support_], cr.OLS().fit(diabetes[0][fit.selected_], diabetes[1]).coef_
    )
    assert fit.certificate_.status == "heuristic"
    assert "Steps" in str(fit.summary())


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_every_step_agrees_with_r(tmp_path):
    fits, files = [], []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, y = make_data(50, 7, seed)
        frame = pd.DataFrame(X).add_prefix("v")
        frame["mix"] = X[:, 1:4] @ np.linalg.lstsq(X[:, :4], y - y.mean())[0][1:]
        frame["mix"] += 0.7 * rng.normal(size=50)  # enters first, and is later made redundant
        frame["team"] = pd.Categorical(rng.choice(list("abcd"), 50))
        y, weights = y + (frame.team == "a").to_numpy(), rng.uniform(0.3, 3, 50)
        files.append(tmp_path / f"{seed}.csv")
        frame.assign(y=y, w=weights).to_csv(files[-1], index=False)
        fits += [
            cr.Stepwise(direction=way, criterion=criterion, keep="v0").fit(frame, y, weights)
            for way in DIRECTIONS
            for criterion in ("aic", "bic")
        ]
    (tmp_path / "step.R").write_text(R_STEP)
    lines = subprocess.check_output(["Rscript", tmp_path / "step.R", *files], text=True)
    for fit, line in zip(fits, lines.splitlines(), strict=True):
        value, *steps = line.split()
        assert moves(fit) == steps
        assert fit.steps_.iloc[-1, -1] == pytest.approx(float(value), abs=1e-7)
    assert any(fit.direction == "both" and fit.steps_.removed.any() for fit in fits)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_a_fixed_size_equals_refitting_every_candidate(direction):
    X, y = make_data(30, 9, rho=0.9)
    path = cr.Stepwise(direction=direction).path(X, y)
    subset = set() if direction == "forward" else set(range(9))
    for _ in range(9):
        choices = set(range(9)) - subset if direction == "forward" else subset
        options = [subset ^ {column} for column in choices]
        subset = min(options, key=lambda s: least_rss(*standardized(X, y), list(s)))
        assert set(np.flatnonzero(path.selected[len(subset)])) == subset
    assert_close(cr.Stepwise(direction=direction, k=4).fit(X, y).coef_, path.coefs[4])


def test_both_ways_to_a_fixed_size_swaps_out_an_early_mistake(rng):
    X = rng.normal(size=(100, 3))
    y = X[:, 0] + X[:, 1]
    X[:, 2] = y + 0.5 * X[:, 2]
    assert "x2" in cr.Stepwise(k=2).fit(X, y).selected_
    fit = cr.Stepwise(k=2, direction="both").fit(X, y)
    assert fit.selected_ == ["x0", "x1"]
    assert fit.steps_.removed.iloc[-1] == "x2"


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_exact_fits_duplicates_and_constants(direction):
    X, y = make_data(30, 6)
    model = cr.Stepwise(direction=direction)
    assert model.fit(X, X[:, 1] - 3 * X[:, 4]).selected_ == ["x1", "x4"]
    assert model.fit(X, np.ones(30)).selected_ == []
    expected = model.fit(X, y).coef_
    padded = np.column_stack([X, X[:, 0], np.ones(30)])
    assert_close(model.fit(padded, y).coef_, [*expected, 0, 0])


@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
@pytest.mark.parametrize(("criterion", "most"), [("aic", 40), ("bic", 25)])
def test_a_criterion_does_not_saturate_as_p_nears_n(direction, criterion, most):
    model = cr.Stepwise(direction=direction, criterion=criterion)
    for seed in range(5):
        X, y = make_data(80, 76, seed, rho=0)
        assert model.fit(X, y).k_ <= most
        assert model.support_[:3].all()
    assert model.fit(X, 2 * X[:, 1] - X[:, 7]).selected_ == ["x1", "x7"]


def test_wide_data_needs_a_size_or_a_variance():
    X, y = make_data(40, 100, rho=0)
    with pytest.raises(ValueError, match=r"fits exactly.*k.*noise_variance.*Tuned"):
        cr.Stepwise().fit(X, y)
    with pytest.raises(ValueError, match="Backward selection cannot start"):
        cr.Stepwise(direction="backward", k=3).fit(X, y)
    fit = cr.Stepwise(criterion="bic", noise_variance=1.5**2).fit(X, y)
    assert fit.selected_ == ["x0", "x1", "x2", "x3"]
    rss = np.sum((y - fit.predict(X)) ** 2)
    assert fit.steps_.bic.iloc[-1] == pytest.approx(rss / 1.5**2 + 5 * np.log(40))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"direction": "sideways"}, "direction must be one of"),
        ({"criterion": "cv"}, "criterion must be one of"),
        ({"solver": "scip"}, "no solver"),
        ({"loss": "absolute"}, "least squares or a likelihood"),
        ({"k": 2, "constraints": lambda b: [b[:2] >= 1]}, "No single step"),
    ],
)
def test_a_bad_model_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        cr.Stepwise(**parameters).fit(*make_data(20, 3))

"""The code in the manual and the examples runs."""

import re
import runpy
import shutil
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close, make_data

import convexreg as cr
from convexreg.solvers import registry

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_solvers", dict(registry._solvers))
    names = {"__name__": "__main__"}
    for block in BLOCK.findall(page.read_text(encoding="utf-8")):
        exec(compile(block, page.name, "exec"), names)
    assert "cr" in names


def test_the_quickstart_prints_its_table_and_saves_its_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"), run_name="__main__")
    assert re.search(r"t +lam +t_back +primal +dual +gap", capsys.readouterr().out)
    assert (tmp_path / "quickstart.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    "name", ["groups", "signal_denoising", "trend", "compositional", "figures", "report"]
)
def test_an_example_saves_its_figure(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert list(tmp_path.glob("*.png"))


GLMNET = """
suppressMessages(library(glmnet))
table <- as.matrix(read.csv("data.csv", header = FALSE))
X <- table[, -1]
fit <- function(...) as.vector(coef(glmnet(X, table[, 1], lambda = 0.3, thresh = 1e-18, ...)))
for (intercept in c(TRUE, FALSE)) for (standardize in c(TRUE, FALSE))
  for (w in list(rep(1, 50), 1 + 0:49 %% 3)) for (v in list(rep(1, 4), 1:4, c(0, 3, Inf, 2)))
    for (alpha in c(1, 0, 0.4))
      cat(fit(intercept = intercept, standardize = standardize, weights = w, penalty.factor = v,
              alpha = alpha), "")
cat(fit(lower.limits = 0))
"""


def as_glmnet(X, y, intercept, standardize, w, v, alpha):
    """The intercept and slopes at lambda = 0.3, by the rules of the page on migrating."""

    def spread(values, centred):
        deviations = values - centred * np.average(values, axis=0, weights=w)
        return np.sqrt(np.average(deviations**2, axis=0, weights=w))

    level, y_scale = w.sum() * 0.3, spread(y, intercept)
    m = alpha + (1 - alpha) / y_scale
    named = {1: cr.Lasso(lam=level), 0: cr.Ridge(lam=level / (2 * y_scale))}
    model = named.get(alpha, cr.ElasticNet(lam=level * m, l1_ratio=alpha / m)).set_params(
        fit_intercept=intercept,
        standardize=standardize and intercept,
        penalty_weights=v / np.where(np.isinf(v), 1, v).mean(),
    )
    scales = spread(X, True) if standardize and not intercept else 1
    return [model.fit(X / scales, y, w).intercept_, *model.coef_ / scales]


def test_the_conversions_from_glmnet(tmp_path):
    ask = ["Rscript", "-e", "library(glmnet)"]
    if not shutil.which("Rscript") or subprocess.run(ask, capture_output=True).returncode:
        pytest.skip("R's glmnet is not installed")
    X, y = make_data(50, 4)
    np.savetxt(tmp_path / "data.csv", np.column_stack([y, X]), delimiter=",")
    printed = subprocess.check_output(["Rscript", "-"], input=GLMNET, text=True, cwd=tmp_path)
    weights = np.ones(50), 1 + np.arange(50) % 3
    factors = np.array([[1, 1, 1, 1], [1, 2, 3, 4], [0, 3, np.inf, 2]])
    settings = product((True, False), (True, False), weights, factors, (1, 0, 0.4))
    positive = cr.Lasso(lam=15, constraints=lambda b: [b >= 0]).fit(X, y)
    ours = [*(as_glmnet(X, y, *each) for each in settings), [positive.intercept_, *positive.coef_]]
    assert_close(np.ravel(ours), np.array(printed.split(), dtype=float), 1e-6)

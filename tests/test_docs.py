"""The code in the manual and the examples runs."""

import re
import runpy
import shutil
import subprocess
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


@pytest.mark.parametrize("name", ["groups", "signal_denoising", "figures"])
def test_an_example_saves_its_figure(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert list(tmp_path.glob("*.png"))


GLMNET = """
suppressMessages(library(glmnet))
table <- as.matrix(read.csv("data.csv", header = FALSE))
X <- table[, -1]
fit <- function(...) as.vector(coef(glmnet(X, table[, 1], lambda = 0.3, thresh = 1e-18, ...)))
cat(fit(), fit(alpha = 0), fit(penalty.factor = 1:4), fit(lower.limits = 0))
"""


def test_the_conversions_from_glmnet(tmp_path):
    ask = ["Rscript", "-e", "library(glmnet)"]
    if not shutil.which("Rscript") or subprocess.run(ask, capture_output=True).returncode:
        pytest.skip("R's glmnet is not installed")
    X, y = make_data(50, 4)
    np.savetxt(tmp_path / "data.csv", np.column_stack([y, X]), delimiter=",")
    printed = subprocess.check_output(["Rscript", "-"], input=GLMNET, text=True, cwd=tmp_path)
    models = [
        cr.Lasso(lam=15),
        cr.Ridge(lam=15 / (2 * y.std())),
        cr.Lasso(lam=15, penalty_weights=np.arange(1, 5) / 2.5),
        cr.Lasso(lam=15, constraints=lambda b: [b >= 0]),
    ]
    ours = [[model.fit(X, y).intercept_, *model.coef_] for model in models]
    assert_close(np.ravel(ours), np.array(printed.split(), dtype=float), 1e-6)

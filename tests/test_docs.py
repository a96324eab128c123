"""The code in the manual and the examples runs, and what the manual shows is true."""

import re
import runpy
import shutil
import subprocess
from functools import partial
from itertools import product
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data
from scipy import sparse
from sklearn.base import clone

import convexreg as cr
from convexreg.solvers import registry

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_code_on_a_page_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_solvers", dict(registry._solvers))
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
    assert "cr" in names
    printed = {line.strip() for line in capsys.readouterr().out.splitlines()}
    shown = {line.strip() for block in blocks(page, "text") for line in block.splitlines()}
    assert sorted(shown - printed - {"..."}) == []


def test_every_figure_is_shown_on_a_page_that_holds_or_names_its_script():
    shown = set()
    for page, text in PAGES.items():
        scripts = [ROOT / name for name in re.findall(r"examples/[\w/]+\.py", text)]
        code = "".join(blocks(page, "python") + [each.read_text("utf-8") for each in scripts])
        for link in re.findall(r"!\[.*?\]\((.*?)\)", text):
            figure = (page.parent / link).resolve()
            assert f'savefig("{figure.name}"' in code, (page.name, link)
            shown.add(figure)
    assert shown == {figure.resolve() for figure in (DOCS / "figures").iterdir()}


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: convexreg\.(?:\w+\.)*(\w+)$", PAGES[DOCS / "reference.md"], re.M)
    assert not set(cr.__all__) - set(listed)


def table(page, corner):
    """The cells of the table whose first heading is `corner`, its headings included."""
    text = PAGES[DOCS / page]
    headings, _, *rows = text[text.index(f"| {corner} |") :].split("\n\n")[0].splitlines()
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in [headings, *rows]]


def test_the_table_of_solvers_names_each_one():
    named = re.findall(r'"(\w+)"', " ".join(row[0] for row in table("solvers.md", "Name")))
    assert not set(registry._solvers) - set(named)


def first_solver(model, X, y):
    return model.explain(X, y).facts["solver"].split(",")[0]


def models_named(text):
    """Those that a row of the table of losses and solvers stands for, without a level."""
    declared = {
        "with linear": cr.Lasso(constraints=lambda b: [cp.sum(b) == 1]),
        "with other": cr.Lasso(terms={"ball": cr.Term(lambda b: cp.norm(b, "fro"), t=1)}),
        "unrecognized": cr.Regression(penalty=lambda b: cp.sum(cp.abs(b) ** 3)),
    }
    options = {"GroupLasso": {"groups": [0, 0, 1, 1]}, "GeneralizedLasso": {"D": cr.differences}}
    named = [getattr(cr, name)(**options.get(name, {})) for name in re.findall(r"`(\w+)`", text)]
    return named or [next(model for words, model in declared.items() if words in text)]


(_, *LOSS_HEADINGS), *SOLVERS_BY_MODEL = table("losses.md", "Model")


@pytest.mark.parametrize("row", SOLVERS_BY_MODEL, ids=lambda row: row[0])
def test_each_loss_and_penalty_get_the_solver_in_the_table(row):
    X, y = make_data(40, 4)
    ranks = y.argsort().argsort()
    outcomes = {
        "squared": ("squared", y),
        "absolute": ("absolute", y),
        "quantile": (cr.losses.Quantile(0.8), y),
        "huber": (cr.losses.Huber(1.0), y),
        "square-root": ("sqrt", y),
        "logistic": ("logistic", ranks % 2),
        "multinomial": ("multinomial", ranks % 3),
        "poisson": ("poisson", ranks // 8),
        "gamma": ("gamma", ranks + 1),
        "tweedie": (cr.losses.Tweedie(1.5), ranks),
        "cox": ("cox", (ranks + 1, ranks % 3 > 0)),
    }
    cells = {
        name: cell
        for heading, cell in zip(LOSS_HEADINGS, row[1:], strict=True)
        for name in heading.lower().split(", ")
    }
    assert cells.keys() == outcomes.keys()
    for (name, cell), model in product(cells.items(), models_named(row[0])):
        loss, response = outcomes[name]
        model.set_params(loss=loss)
        if cell == "none":
            with pytest.raises(ValueError, match="takes no loss"):
                model.explain(X, response)
            continue
        solvers = cell.removesuffix(" for a path").split("; ")
        assert first_solver(model, X, response) == solvers[-1], (model, name)
        if "lam" in model.get_params():
            assert first_solver(clone(model).set_params(lam=1.0), X, response) == solvers[0], name


def test_large_and_special_data_get_the_solver_in_the_table(rng):
    wide, tall = rng.normal(size=(30, 700)), rng.normal(size=(3000, 10))
    large = sparse.random_array((9000, 9000), density=1e-3, format="csc", rng=rng)
    identity, responses = sparse.eye_array(50), rng.normal(size=(400, 4))
    cases = [
        [(cr.Ridge(lam=1), large)],
        [(cr.Lasso(lam=1), large)],
        [(cr.Bridge(lam=1), wide), (cr.SmoothLasso(lam=1), wide)],
        [(cr.Bridge(lam=1), large), (cr.SmoothLasso(lam=1), large)],
        [(cr.GroupLasso(lam=1), rng.normal(size=(400, 400)), responses)],
        [(cr.Dantzig(lam=1), wide)],
        [(cr.FusedLasso(lam=1, fit_intercept=False), identity)],
        [
            (cr.GeneralizedLasso(lam=1, D=cr.differences(50, order=2)), identity),
            (cr.FusedLasso(lam=1), wide),
            (cr.Lasso(lam=1, loss="absolute"), tall),
        ],
    ]
    for (case, solver, _), examples in zip(table("losses.md", "Case")[1:], cases, strict=True):
        for model, X, *given in examples:
            y = given[0] if given else rng.normal(size=X.shape[0])
            assert first_solver(model, X, y) == solver, case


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


@pytest.fixture
def run_glmnet(tmp_path):
    """A function that gives an R script these columns, and returns the numbers that it prints."""
    ask = ["Rscript", "-e", "library(glmnet)"]
    if not shutil.which("Rscript") or subprocess.run(ask, capture_output=True).returncode:
        pytest.skip("R's glmnet is not installed")

    def run(script, *columns):
        np.savetxt(tmp_path / "data.csv", np.column_stack(columns), delimiter=",")
        printed = subprocess.check_output(["Rscript", "-"], input=script, text=True, cwd=tmp_path)
        return np.array(printed.split(), dtype=float)

    return run


def test_the_conversions_from_glmnet(run_glmnet):
    X, y = make_data(50, 4)
    weights = np.ones(50), 1 + np.arange(50) % 3
    factors = np.array([[1, 1, 1, 1], [1, 2, 3, 4], [0, 3, np.inf, 2]])
    settings = product((True, False), (True, False), weights, factors, (1, 0, 0.4))
    positive = cr.Lasso(lam=15, constraints=lambda b: [b >= 0]).fit(X, y)
    ours = [*(as_glmnet(X, y, *each) for each in settings), [positive.intercept_, *positive.coef_]]
    assert_close(np.ravel(ours), run_glmnet(GLMNET, y, X), 1e-6)


GLMNET_FAMILIES = """
suppressMessages(library(glmnet))
glmnet.control(epsnr = 1e-14, mxitnr = 200)
table <- as.matrix(read.csv("data.csv", header = FALSE))
rank <- table[, 1]
X <- table[, -1]
slopes <- function(y, ...) {
  beta <- glmnet(X, y, lambda = 0.03, thresh = 1e-18, maxit = 1e7, ...)$beta
  cat(sapply(c(beta), as.vector), "")
}
slopes(rank %% 2, family = "binomial", alpha = 0.4)
slopes(rank %/% 8, family = "poisson", alpha = 0.4, offset = X[, 1] / 5)
slopes(rank, family = Gamma(link = "log"), alpha = 0.4)
slopes(rank %% 3, family = "multinomial", alpha = 0.4)
slopes(cbind(time = rank, status = rank %% 3 > 0), family = "cox", alpha = 0.4)
slopes(rank %% 3, family = "multinomial", type.multinomial = "grouped")
slopes(cbind(rank %% 2, rank / 20), family = "mgaussian")
"""


def test_the_conversions_of_glmnets_families(run_glmnet):
    X, y = make_data(50, 4)
    rank, net = 1 + y.argsort().argsort(), partial(cr.ElasticNet, lam=50 * 0.03, l1_ratio=0.4)
    fits = [
        net(loss="logistic").fit(X, rank % 2),
        net(loss="poisson").fit(X, rank // 8, offset=X[:, 0] / 5),
        net(loss="gamma").fit(X, rank),
        net(loss="multinomial").fit(X, rank % 3),
        net(loss=cr.losses.Cox("breslow")).fit(X, (rank, rank % 3 > 0)),
        cr.GroupLasso(lam=50 * 0.03, loss="multinomial").fit(X, rank % 3),
        cr.GroupLasso(lam=50 * 0.03).fit(X, np.column_stack([rank % 2, rank / 20])),
    ]
    ours = np.concatenate([fit.coef_.ravel() for fit in fits])
    assert_close(ours, run_glmnet(GLMNET_FAMILIES, rank, X), 1e-5)

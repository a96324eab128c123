"""Pickles: those of the release, today's, and those of another Python."""

import copy
import functools
import json
import os
import pickle
import pickletools
import re
import subprocess
import sys
import textwrap
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from released.make import X, answers, y
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import convexreg as cr
from convexreg.storage import Stored, functions, history

FOLDER = Path(__file__).parents[1] / "released"
RELEASE = zipfile.Path(FOLDER / "0.1.0.zip")
CASES = [file.stem for file in RELEASE.iterdir() if file.suffix == ".json"]
WITH_LAMBDAS = {"lasso_constrained", "regression", "best_subset_ruled"}
WITH_LAMBDAS |= {"tuned_function", "tuned_with_failures"}
BY_PYTHON = {"3.11": RELEASE} | {
    python: zipfile.Path(FOLDER / f"0.1.0-python{python}.zip") for python in ("3.12", "3.13")
}


def released(name, archive=RELEASE):
    return pickle.loads((archive / f"{name}.pickle").read_bytes())


def recorded(name, archive=RELEASE):
    return json.loads((archive / f"{name}.json").read_text())


def again(thing):
    return pickle.loads(pickle.dumps(thing))


def assert_holds(found, expected, where=""):
    """All that was recorded is still there; there may be more."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{where}/{key}")
    elif isinstance(expected, list):
        for own, value in zip(found, expected, strict=True):
            assert_holds(own, value, where)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-9), where
    else:
        assert found == expected, where


def run(script, folder):
    """In a fresh process that finds convexreg in this folder."""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    env = os.environ | {"PYTHONPATH": str(folder)}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", CASES)
def test_a_released_pickle_opens_whole_and_can_be_saved_again(name):
    old = released(name)
    new = again(old)
    for thing in (old, new):
        assert_holds(answers(thing), recorded(name))
    assert repr(new)
    for method in ("plot", "plot_accuracy", "plot_profile", "plot_coefficients"):
        if hasattr(new, method):
            assert getattr(new, method)().axes


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize("name", [name for name in CASES if "coef_" in recorded(name)])
def test_a_released_model_refits(name):
    if name in WITH_LAMBDAS and functions.PYTHON != "3.11":
        with pytest.raises(RuntimeError, match="give the function again"):
            released(name).fit(X, y)
    else:
        for model in (released(name), clone(released(name))):
            predictions = model.fit(X, y).predict(X)
            np.testing.assert_allclose(predictions, recorded(name)["predict()"], atol=1e-4)


def test_a_released_model_that_was_never_fitted_fits():
    expected = cr.Tuned(cr.Lasso(), grid=[1.0, 2.0]).fit(X, y).coef_
    np.testing.assert_array_equal(released("unfitted").fit(X, y).coef_, expected)


def test_a_released_benchmark_ranks_its_rows():
    result = released("benchmark")
    assert result.to_frame()["reached"].all()
    assert result.best()["total_seconds"].item() == result.to_frame()["total_seconds"].min()


def test_the_fixtures_name_no_file():
    for archive in BY_PYTHON.values():
        for file in archive.iterdir():
            assert not re.search(rb"/(tmp|home|usr|root)/|\w\.py\b", file.read_bytes()), file.name


@pytest.mark.parametrize("python", BY_PYTHON)
@pytest.mark.parametrize("name", ["lasso_constrained", "regression", "tuned_function"])
def test_a_released_lambda_runs_on_its_own_python_alone(name, python):
    model, expected = released(name, BY_PYTHON[python]), recorded(name, BY_PYTHON[python])
    assert_holds(answers(model), expected)
    # Plain arithmetic is the same code on 3.11 and 3.12.
    same = {python, functions.PYTHON} <= {"3.11", "3.12"} and name == "tuned_function"
    if same or python == functions.PYTHON:
        np.testing.assert_allclose(model.fit(X, y).coef_, expected["coef_"], atol=1e-4)
    else:
        with pytest.raises(RuntimeError, match="saved by another version of Python"):
            model.fit(X, y)


def test_a_lambda_from_another_python_says_what_a_refit_needs(monkeypatch):
    model = cr.Lasso(lam=1.0, constraints=lambda b: [b >= 0]).fit(X, y)
    saved = pickle.dumps(model)
    monkeypatch.setattr(functions, "PYTHON", "3.99")
    loaded = again(pickle.loads(saved))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(RuntimeError, match=r"saved by Python 3\.1\d.*on Python 3\.99.*set_params"):
        clone(loaded).fit(X, y)
    refit = loaded.set_params(constraints=lambda b: [b >= 0]).fit(X, y)
    np.testing.assert_allclose(refit.coef_, model.coef_)


@dataclass(frozen=True, slots=True)
class Holder:
    content: object


def test_functions_pickle_wherever_they_are():
    def shifted(value, by=1):
        return value + by

    pipeline = make_pipeline(FunctionTransformer(lambda X: X + 1), LinearRegression())
    nested = [{"a": Holder((lambda v: v + 1,))}, np.array([shifted]), functools.partial(shifted)]
    loaded = again(cr.AdaptiveLasso(pilot=pipeline, solver_options={"nested": nested}))
    first, second, third = loaded.solver_options["nested"]
    for function in (first["a"].content[0], second[0], third, loaded.pilot[0].func):
        assert function(1) == 2


def test_a_tuned_grid_of_lambdas_pickles():
    grid = {"constraints": [lambda b: [b >= 5], lambda b: [b <= 9]], "lam": [0.5]}
    tuned = cr.Tuned(cr.Lasso(), grid=grid).fit(X, y)
    loaded = again(tuned)
    assert loaded.best_params_["constraints"](7) == [True]
    assert loaded.best_params_["constraints"](10) == [False]
    np.testing.assert_allclose(loaded.fit(X, y).scores_["score"], tuned.scores_["score"])


def test_a_generator_of_splits_pickles_and_serves_again():
    expected = cr.Tuned(cr.Lasso(), cv=KFold(3)).fit(X, y).best_score_
    given = cr.Tuned(cr.Lasso(), cv=KFold(3).split(X))
    for tuned in (given, cr.Tuned(cr.Lasso()).set_params(cv=KFold(3).split(X))):
        assert again(again(tuned).fit(X, y)).fit(X, y).best_score_ == pytest.approx(expected)
        assert clone(tuned).fit(X, y).best_score_ == pytest.approx(expected)


def test_a_copy_shares_its_functions():
    model = cr.Lasso(lam=1.0, constraints=lambda b: [b >= 0]).fit(X, y)
    shallow, deep = copy.copy(model), copy.deepcopy(model)
    assert shallow.constraints is deep.constraints is model.constraints
    assert shallow.coef_ is model.coef_ is not deep.coef_


def test_a_duality_made_today_is_rebuilt_from_its_arrays():
    duality = cr.Duality(cr.Lasso(t=2.0, penalty_weights={"a": 0, "b": np.inf}), X, y, y**2)
    assert_holds(answers(again(duality)), answers(duality))


class Recorder(pickle.Pickler):
    """Notes the class of everything that it stores."""

    def __init__(self, file):
        super().__init__(file)
        self.classes = set()

    def persistent_id(self, value):
        self.classes.add(type(value))


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_holds_only_plain_data_and_versioned_objects(name, tmp_path):
    with open(tmp_path / "pickle", "wb") as file:
        (recorder := Recorder(file)).dump(released(name))
    unversioned = {cls.__module__ for cls in recorder.classes if not issubclass(cls, Stored)}
    assert {module.partition(".")[0] for module in unversioned} <= {"builtins", "abc", "numpy"}
    texts = [text for _, text, _ in pickletools.genops((tmp_path / "pickle").read_bytes())]
    assert "convexreg_format" in texts


def test_tables_come_back_as_they_were():
    index = pd.MultiIndex.from_tuples([("u", 1), ("v", 2)], names=["name", None])
    columns = {"text": ["a", None], "any": pd.Series(["a", None], dtype=object), 3: [True, False]}
    columns |= {"level": pd.Categorical(["b", "a"], ["b", "a"]), "pair": [(1, 2), (3, 4)]}
    columns |= {"count": pd.array([1, None]), "day": pd.to_datetime(["2020", "2021"], utc=True)}
    table = pd.DataFrame(columns).set_axis(index)
    table.attrs = {"processor": "any"}
    for original in (table, table[[3, 3]], table[[]], table[:0], table.set_index("pair")):
        loaded = again(cr.Lasso(penalty_weights=original)).penalty_weights
        assert_frame_equal(loaded, original)
        assert loaded.attrs == original.attrs


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(history, "FORMAT", history.FORMAT + 1)
        saved = pickle.dumps(cr.Lasso())
    with pytest.raises(pickle.UnpicklingError, match="Lasso was saved by a newer convexreg"):
        pickle.loads(saved)


def test_only_the_later_upgrades_of_its_own_class_are_applied(monkeypatch):
    saved, now = pickle.dumps(cr.Lasso(lam=1.0)), history.FORMAT
    steps = [(now, "Lasso", 2), (now + 1, "Shrinkage", 3), (now + 1, "Ridge", 5)]
    upgrades = [(n, c, lambda state, k=k: state.update(lam=state["lam"] * k)) for n, c, k in steps]
    monkeypatch.setattr(history, "UPGRADES", upgrades)
    assert pickle.loads(saved).lam == 3


@cr.estimator
class Grown(cr.Lasso):
    loss: str = "squared"
    terms: dict = field(default_factory=dict)


def test_a_parameter_that_a_pickle_lacks_takes_its_default():
    model = Grown(lam=1.0, loss="other", terms={"a": 1})
    del model.loss, model.terms
    assert vars(again(model)) == vars(Grown(lam=1.0))


def test_every_moved_name_leads_somewhere():
    for old, new in history.MOVED.items():
        assert resolve_name(old) is resolve_name(new) or old.islower()


def test_moved_and_retired_names_load_in_a_fresh_process(tmp_path):
    """A small package with this storage, before and after a redesign."""
    package = tmp_path / "convexreg"
    (package / "old").mkdir(parents=True)
    finder = Path(history.__file__).with_name("former_names.py")
    (package / "former_names.py").write_text(finder.read_text())
    (package / "__init__.py").write_text("")
    (package / "old" / "__init__.py").write_text("")
    (package / "old" / "whole.py").write_text("class A: pass")
    (package / "old" / "split.py").write_text("class B: pass\nclass C: pass")
    (package / "kept.py").write_text("class D: pass\nclass E: pass\nclass F: pass")
    save = """
        import pickle
        from convexreg.old.whole import *; from convexreg.old.split import *
        from convexreg.kept import *
        things = [cls() for cls in (A, B, C, D, E, F)]
        for size, thing in enumerate(things): thing.size = size
        open("saved", "wb").write(pickle.dumps(things))
    """
    run(save, tmp_path)

    for file in (package / "old").glob("*.py"):
        file.unlink()
    (package / "kept.py").write_text("class F: pass")
    (package / "new.py").write_text("class A: pass\nclass Bee: pass\nclass D: pass")
    moved = {"old.whole": "new", "old.split.B": "new.Bee", "kept.D": "new.D"}
    moved = {f"convexreg.{old}": f"convexreg.{new}" for old, new in moved.items()}
    retired = {"convexreg.old.split.C", "convexreg.kept.E"}
    serve = f"from convexreg.former_names import serve; serve({moved}, {retired})"
    (package / "__init__.py").write_text(serve)
    load = """
        import pickle
        things = pickle.loads(open("saved", "rb").read())
        assert [type(t).__name__ for t in things] == ["A", "Bee", "Retired", "D", "Retired", "F"]
        assert [vars(thing) for thing in things] == [{"size": size} for size in range(6)]
        import convexreg.kept
        assert not hasattr(convexreg.kept, "G")
    """
    run(load, tmp_path)


@pytest.mark.parametrize(
    ("old", "now"),
    [
        ("convexreg.estimators.base\nShrinkage", cr.Shrinkage),
        ("convexreg.solvers.cvxpy_solver\nCvxpySolver", cr.solvers.CvxpySolver),
    ],
)
def test_the_bases_of_a_users_own_classes_are_found(old, now):
    assert pickle.loads(f"c{old}\n.".encode()) is now


def test_a_declaration_without_its_model_solves_and_prints():
    declared = cr.Lasso(lam=1.0).declare(np.eye(3), np.arange(3.0))
    del vars(declared)["model"]
    assert again(declared).problem.solve() == pytest.approx(declared.problem.solve())
    assert repr(declared).startswith("minimize")
    with pytest.raises(ValueError, match="declare"):
        _ = declared.dual

"""Everything that has changed under old pickles. Entries are added, and never removed."""

from __future__ import annotations

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import diags_array

from convexreg.storage.functions import load_functions

State = dict[str, Any]

#: A name that pickles hold, of a module or of something in one → where that is now.
#: It is consulted only where the old name no longer exists.
MOVED = {
    "convexreg.certificate.Certificate": "convexreg.Certificate",
    "convexreg.compare.subsets.SubsetComparison": "convexreg.SubsetComparison",
    "convexreg.estimators.base.Shrinkage": "convexreg.Shrinkage",
    "convexreg.estimators.best_subset.BestSubset": "convexreg.BestSubset",
    "convexreg.estimators.stepwise.Stepwise": "convexreg.Stepwise",
    "convexreg.estimators.subset_path.SubsetPath": "convexreg.SubsetPath",
    "convexreg.problem.regression.Declaration": "convexreg.Declaration",
    "convexreg.problem.solution.Solution": "convexreg.Solution",
    "convexreg.problem.subset.SubsetDeclaration": "convexreg.subset.problem.SubsetDeclaration",
    "convexreg.problem.subset_box.Box": "convexreg.subset.box.Box",
    "convexreg.solvers.cvxpy_solver.CvxpySolver": "convexreg.solvers.CvxpySolver",
}

#: Internal classes that old pickles hold and only the upgrades below read. Once such a class is
#: gone, it loads as a bag of attributes.
RETIRED = {
    "convexreg.design.centring.Centred",
    "convexreg.design.inputs.Data",
    "convexreg.design.spectrum.Spectrum",
    "convexreg.design.standardized.Design",
    "convexreg.design.subspace.Subspace",
    "convexreg.penalties.elastic.Elastic",
    "convexreg.penalties.subset_size.SubsetSize",
    "convexreg.problem.losses.SquaredLoss",
    "convexreg.problem.regression.Problem",
}


def _unseal_functions(state: State) -> None:
    if "_functions" in state:
        state |= load_functions(state.pop("_functions"), python=None)


def _subset_path_without_penalty(state: State) -> None:
    state["_kept"] = vars(state.pop("_penalty"))["kept"]


def _subset_path_with_rss(state: State) -> None:
    state["_rss"] = 2 * state["losses"]


def _duality_without_problem(state: State) -> None:
    problem = vars(state.pop("_problem"))
    design = vars(problem["design"])
    centred, recentre = vars(design["centred"]), design["fit_intercept"] and design["data"]
    state["_form"] = problem["form"]
    state["_rows"], state["_response"] = centred["rows"], centred["response"]
    state["_column_scales"] = design["multiplier"]
    state["_root_weights"] = centred["root_weights"] if recentre else None


def _benchmark_with_reached(state: State) -> None:
    """The models' `tol` was not kept, so this takes its default."""
    table = state["_table"]
    local, subset = table["status"] == "stationary", table["reference"] == "branch_and_bound"
    errors = table[["raw_gap", "raw_violation"]].assign(kkt=table["raw_kkt"].where(local, 0.0))
    solved = table["status"].isin(["optimal", "stationary"])
    reached = solved & (subset | (errors <= 1e-6).all(axis=1))
    table.insert(table.columns.get_loc("status") + 1, "reached", reached)


def _estimator_with_terms(state: State) -> None:
    """The slacks of the constraints were not kept."""
    if "certificate_" not in state:
        return
    listed = []
    if "budget" in (duals := state["certificate_"].duals):
        slack = np.nan if state.get("t") is None else state["t"] - state["t_"]
        listed.append(("t", np.array([-1]), np.array([slack]), np.array([duals["budget"]])))
    for index, values in enumerate(np.ravel(each, "F") for each in state["multipliers_"]):
        listed.append((f"constraint_{index}", np.full(len(values), -1), values * np.nan, values))
    state |= {"_term_levels": {}, "_sensitivity": listed}


def _duality_with_model(state: State) -> None:
    """It was always a lasso's. That is stated anew, on columns that are scaled already."""
    X, y = state["_rows"] @ diags_array(state.pop("_column_scales")), state.pop("_response")
    if (roots := state.pop("_root_weights")) is not None:
        X, y = diags_array(1 / roots) @ X, y / roots
    form, lam, t = state.pop("_form"), state["lam"], state["t"]
    settings = {form: state[form], "fit_intercept": roots is not None, "standardize": False}
    budgets = pd.Index(["t"] * (form == "t"), name="constraint")
    del state["_correlations"]
    state |= dict.fromkeys(["over", "_columns", "_reduced", "_row_labels", "_intercept"])
    state |= {
        "_model": resolve_name("convexreg.Lasso")(penalty_weights=state["_weights"], **settings),
        "_rows": (X, y, None if roots is None else roots**2),
        "_names": list(state["subgradient"].index),
        "_budget": t,
        "peak": (lam, state["certificate"].primal - lam * t * (form == "lam")),
        "multipliers": pd.Series(lam, budgets, name="multiplier"),
    }


#: In order: the format that brought a change, the class (with its subclasses) that it concerns,
#: and what edits the attributes of an older one. Version 0.1.0 wrote format 1.
UPGRADES: list[tuple[int, str, Callable[[State], None]]] = [
    (2, "Stored", _unseal_functions),
    (2, "SubsetPath", _subset_path_without_penalty),
    (2, "Duality", _duality_without_problem),
    (3, "Benchmark", _benchmark_with_reached),
    (4, "Estimator", _estimator_with_terms),
    (5, "SubsetPath", _subset_path_with_rss),
    (6, "Duality", _duality_with_model),
]

#: The format that is written now.
FORMAT = UPGRADES[-1][0]

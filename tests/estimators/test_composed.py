"""Terms, names and constraints together, against problems written by hand."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_data, named
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold

import convexreg as cr

TIGHT = {"solver": "CLARABEL", "tol_gap_abs": 1e-13, "tol_gap_rel": 1e-13, "tol_feas": 1e-13}
LEVELS = {"t": 4.5, "tilt": 0.9, "smooth": 2.0, "invested": 2.0, "cap": 1.2}
CODED = ["age", "site[b]", "site[c]", "dose", "m1", "m2", "m3"]


@pytest.fixture(scope="module")
def data():
    """A table with a category in its middle, y, and the coded matrix."""
    X, y = make_data(60, 5, seed=1)
    site = np.arange(60) % 3
    table = pd.DataFrame(X, columns=["age", "dose", "m1", "m2", "m3"])
    table.insert(1, "site", pd.Categorical.from_codes(site, ["a", "b", "c"]))
    coded = np.column_stack([X[:, 0], site == 1, site == 2, X[:, 1:]])
    return table, y + 2.0 * (site == 1) - (site == 2), coded


def composed(**parameters):
    terms = {
        "smooth": cr.Term(lambda b: cp.tv(b[["m1", "m2", "m3"]]), lam=LEVELS["smooth"]),
        "tilt": cr.Term(lambda b: cp.norm2(b[["site", "dose"]]), t=LEVELS["tilt"]),
    }

    def constraints(b):
        return {"invested": cp.sum(b) == LEVELS["invested"], "cap": b["age"] <= LEVELS["cap"]}

    return cr.Lasso(t=LEVELS["t"], terms=terms, constraints=constraints).set_params(**parameters)


def by_hand(X, y, loss=lambda r: cp.sum_squares(r) / 2, **changes):
    """The optimum, the slopes and the multipliers of `composed`."""
    levels, coef = LEVELS | changes, cp.Variable(7)
    beta = cp.multiply(X.std(axis=0), coef)
    limits = {
        "t": cp.norm1(beta) <= levels["t"],
        "tilt": cp.norm2(beta[1:4]) <= levels["tilt"],
        "invested": cp.sum(coef) == levels["invested"],
        "cap": coef[0] <= levels["cap"],
    }
    objective = loss(y - X @ coef - cp.Variable()) + levels["smooth"] * cp.tv(beta[4:])
    problem = cp.Problem(cp.Minimize(objective), list(limits.values()))
    problem.solve(**TIGHT)
    return problem.value, coef.value, {name: c.dual_value for name, c in limits.items()}


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("solver", named("auto", "clarabel", "ecos", "scs"))
@pytest.mark.parametrize("huber", [False, True])
def test_two_budgets_a_price_and_named_constraints_match_cvxpy(data, solver, huber):
    table, y, X = data
    loss = {"loss": lambda r: cp.sum(cp.huber(r, 1.5)) / 2} if huber else {}
    fit = composed(solver=solver, loss=cr.losses.Huber(1.5) if huber else "squared").fit(table, y)
    value, coef, duals = by_hand(X, y, **loss)
    assert_close(fit.coef_, coef, 1e-6)
    assert_close(fit.certificate_.primal, value, 1e-8)
    ours = {"t": fit.lam_, "tilt": fit.terms_.loc["tilt", "lam"]} | fit.multipliers_
    limits = fit.sensitivity()
    assert list(limits.index) == list(ours) == list(duals)
    assert limits["binding"].all()
    assert np.abs(limits["slack"]).max() < 1e-9
    for name, multiplier in ours.items():
        below, above = (by_hand(X, y, **loss, **{name: LEVELS[name] + h})[0] for h in (-1e-4, 1e-4))
        assert_close(multiplier, (below - above) / 2e-4, 1e-4)
        assert_close(multiplier, duals[name], 1e-4)
        assert limits.loc[name, "multiplier"] == pytest.approx(multiplier, rel=1e-9)
    assert_close(fit.terms_.loc["smooth"], [2, np.abs(np.diff((coef * X.std(0))[4:])).sum()], 1e-6)


def test_any_budget_can_be_swapped_for_its_multiplier_and_any_price_for_its_budget(data):
    fit = composed().fit(*data[:2])
    swaps = [
        {"t": None, "lam": fit.lam_},
        {"tilt__lam": fit.terms_.loc["tilt", "lam"]},
        {"smooth__t": fit.terms_.loc["smooth", "t"]},
    ]
    for swap in [*swaps, swaps[0] | swaps[1], swaps[0] | swaps[1] | swaps[2]]:
        other = composed(**swap).fit(*data[:2])
        assert_close(other.coef_, fit.coef_, 1e-8)
        assert_close(other.terms_, fit.terms_.to_numpy(), 1e-7)
        assert_close([other.lam_, other.t_], [fit.lam_, fit.t_], 1e-7)


@pytest.mark.parametrize(
    "model",
    [
        cr.Lasso(lam=2.0),
        cr.Lasso(t=3.0),
        cr.OLS(),
        cr.MCP(lam=2.0),
        cr.BestSubset(k=6, keep=["site", "dose"]),
    ],
    ids=repr,
)
def test_a_budget_of_zero_reads_back_the_least_price_that_keeps_it(data, model):
    def fitted(**level):
        term = cr.Term(lambda b: cp.norm2(b[["site", "dose"]]), **level)
        return clone(model).set_params(terms={"off": term}).fit(*data[:2]).terms_.loc["off"]

    least = fitted(t=0)["lam"]
    assert fitted(lam=1.001 * least)["t"] == 0 < fitted(lam=0.999 * least)["t"]


@pytest.mark.parametrize(
    ("key", "positions"),
    [
        ("dose", [3]),
        ("site[c]", [2]),
        ("site", [1, 2]),
        (["m3", "age"], [6, 0]),
        (["site", "m1"], [1, 2, 4]),
        (["dose", 0, -1], [3, 0, 6]),
        (("m1", "m2"), [4, 5]),
        (pd.Index(["m2", "site[b]"]), [5, 1]),
        (np.array(["m2", "dose"]), [5, 3]),
        (3, [3]),
        (slice(4, None), [4, 5, 6]),
    ],
    ids=str,
)
def test_a_name_means_the_same_column_in_constraints_penalties_and_terms(data, key, positions):
    table, y, X = data
    targets = 0.1 * np.arange(1, len(positions) + 1)
    fit = cr.OLS(constraints=lambda b: [b[key] == targets]).fit(table, y)
    assert list(fit.to_frame().index) == CODED
    assert_close(fit.coef_[positions], targets)

    def penalty(b):
        return cp.sum(cp.abs(b[key]))

    weights = np.isin(np.arange(7), positions) * 1.0
    expected = cr.Lasso(lam=9.0, penalty_weights=weights).fit(X, y).coef_
    assert_close(cr.Regression(penalty=penalty, lam=9.0).fit(table, y).coef_, expected)
    assert_close(cr.OLS(terms={"some": cr.Term(penalty, lam=9.0)}).fit(table, y).coef_, expected)
    declared = cr.Lasso(lam=1.0).declare(table, y)
    declared.beta.value = np.arange(7.0)
    assert list(np.ravel(declared.beta[key].value)) == positions


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("doze", "no column 'doze'.*nearest.*dose"),
        ("site[a]", "reference level"),
        (["age", "weight"], "no column 'weight'"),
        ({"age", "dose"}, "in a list"),
        (slice("m1", "m3"), "in a list"),
    ],
)
def test_an_unknown_name_is_explained(data, key, message):
    for model in (
        cr.OLS(constraints=lambda b: [b[key] == 0]),
        cr.OLS(terms={"some": cr.Term(lambda b: cp.norm1(b[key]), lam=1.0)}),
    ):
        with pytest.raises((KeyError, TypeError), match=message):
            model.fit(*data[:2])


def test_arrays_have_default_names_and_say_so(data):
    _, y, X = data
    assert cr.OLS(constraints=lambda b: [b["x2"] == 0.5]).fit(X, y).coef_[2] == pytest.approx(0.5)
    with pytest.raises(KeyError, match="X has no column names"):
        cr.OLS(constraints=lambda b: [b["dose"] == 0]).fit(X, y)


def test_sensitivity_labels_each_entry_by_its_column_or_else_by_its_place(data):
    def constraints(b):
        return {
            "sign": b[["dose", "site"]] >= 0,
            "size": cp.abs(b[["m1", "m3"]]) <= [0.1, 9],
            "order": cp.diff(b[4:]) >= -5,
            "ball": cp.norm2(b) <= 100,
        }

    fit = cr.Lasso(lam=1.0, constraints=constraints).fit(*data[:2])
    table, coef = fit.sensitivity(), fit.to_frame()["coef"]
    slacks = {f"sign[{name}]": coef[name] for name in ("dose", "site[b]", "site[c]")}
    slacks |= {"size[m1]": 0.1 - abs(coef["m1"]), "size[m3]": 9 - abs(coef["m3"])}
    slacks |= {f"order[{i}]": 5 + step for i, step in enumerate(np.diff(coef[4:]))}
    slacks |= {"ball": 100 - np.linalg.norm(coef)}
    assert list(table.index) == list(slacks)
    assert_close(table["slack"], list(slacks.values()))
    assert list(table.index[table["binding"]]) == ["sign[dose]", "sign[site[c]]", "size[m1]"]
    assert_close(table["multiplier"], np.hstack(list(fit.multipliers_.values())))


def test_a_list_of_constraints_gives_a_list_and_numbered_labels(data):
    fit = cr.Ridge(lam=1.0, constraints=lambda b: [b[0] <= 0, b[3] <= 9]).fit(*data[:2])
    assert isinstance(fit.multipliers_, list)
    assert fit.sensitivity()["binding"].to_dict() == {"constraint_0": True, "constraint_1": False}
    assert cr.Ridge(lam=1.0).fit(*data[:2]).sensitivity().empty


@pytest.mark.parametrize("solver", ["auto", "clarabel", "scs"])
@pytest.mark.parametrize("penalty", [cp.norm2, lambda b: cp.norm(b, 3)])
def test_what_is_slack_does_not_bind(data, solver, penalty):
    model = cr.Lasso(t=3.0, terms={"far": cr.Term(penalty, t=50.0)}, solver=solver)
    fit = model.set_params(constraints=lambda b: {"cap": b["age"] <= 40}).fit(*data[:2])
    assert fit.sensitivity()["binding"].to_dict() == {"t": True, "far": False, "cap": False}


def test_terms_are_parameters_like_any_other(data):
    model = composed()
    other = clone(model).set_params(smooth__lam=7.0, tilt__lam=1.0)
    assert (model.get_params()["smooth__lam"], model.get_params()["tilt__t"]) == (2.0, 0.9)
    assert (other.terms["smooth"].lam, other.terms["tilt"].t) == (7.0, None)
    assert other.set_params(smooth=cr.Term(cp.norm_inf, t=1.0)).terms["smooth"].t == 1
    assert repr(cr.Lasso(t=1, terms={"smooth": cr.Term(cp.tv, lam=2.0)})) == (
        "Lasso(t=1, terms={'smooth': Term(tv, lam=2.0)})"
    )
    with pytest.raises(ValueError, match="term 'smooth' must be one of"):
        model.set_params(smooth__s=0.5)
    with pytest.raises(ValueError, match="Invalid parameter 'rough'"):
        model.set_params(rough__lam=0.5)


def test_grid_search_sets_a_terms_level(data):
    table, y, _ = data
    search = GridSearchCV(composed(), {"tilt__t": [0.01, 2.0]}, cv=KFold(2)).fit(table, y)
    assert search.best_params_ == {"tilt__t": 2.0}
    assert_close(search.best_estimator_.coef_, composed(tilt__t=2.0).fit(table, y).coef_)


def test_a_pickle_keeps_the_terms_the_loss_and_the_reports(data):
    fit = composed(loss=cr.losses.Quantile(0.7)).fit(*data[:2])
    again = pickle.loads(pickle.dumps(fit))
    assert again.sensitivity().equals(fit.sensitivity())
    assert repr(again.summary()) == repr(fit.summary())
    assert_close(clone(again).fit(*data[:2]).coef_, fit.coef_)


def test_the_summary_shows_the_loss_the_terms_and_the_constraints(data):
    fit = composed(loss=cr.losses.Huber(2.0)).fit(*data[:2])
    summary = fit.summary()
    assert summary.facts["loss"] == "Huber(delta=2.0)"
    assert summary.tables["Terms"].equals(fit.terms_)
    assert list(summary.tables["Constraints"].index) == ["t", "tilt", "invested", "cap"]
    alone = cr.Regression(terms={"size": cr.Term(cp.norm1, t=1.0)}).fit(*data[:2]).summary()
    assert not {"loss", "form", "λ", "t"} & set(alone.facts)


@pytest.mark.parametrize(
    ("terms", "error", "message"),
    [
        ([cr.Term(cp.tv, lam=1)], TypeError, "must be a dict"),
        ({"a": cp.tv}, TypeError, "'a' must be a Term"),
        ({"a": cr.Term(cp.tv, lam=1, t=1)}, ValueError, "exactly one of lam and t; got both"),
        ({"a": cr.Term(cp.tv, lam=-1)}, ValueError, "a__lam must be"),
        ({"a": cr.Term(cp.abs, lam=1)}, ValueError, "term 'a' must be a scalar"),
        ({"a": cr.Term(lambda b: -cp.tv(b), lam=1)}, ValueError, "term 'a' is not convex"),
        ({"a": cr.Term("tv", lam=1)}, TypeError, "term 'a' must be a function"),
        ({"a": cr.Term(cr.Penalty, lam=1)}, TypeError, "term 'a' must be an instance"),
        ({"a": cr.Term(lambda b: np.inf * cp.tv(b), lam=1)}, ValueError, "NaN or infinity"),
        ({"a": cr.Term(lambda b: np.nan * cp.tv(b), lam=1)}, ValueError, "NaN or infinity"),
        ({"a": cr.Term(lambda b: cp.tv(b) + cp.Parameter(), t=1)}, ValueError, "without a value"),
        ({"a__b": cr.Term(cp.tv, lam=1)}, ValueError, "cannot be named 'a__b'"),
        ({"k": cr.Term(cp.tv, lam=1)}, ValueError, "cannot be named 'k'"),
        ({"a": cr.Term(lambda b: cp.norm2(b - 9), t=1)}, ValueError, "budget|infeasible"),
    ],
)
def test_a_bad_term_is_named(data, terms, error, message):
    for model in (
        cr.Lasso(t=1.0, terms=terms),
        cr.Tuned(cr.Lasso(terms=terms), over="t", grid=[1]),
    ):
        with pytest.raises(error, match=message):
            model.fit(*data[:2])

"""Formulas: their columns, their names, their replay, and what they refuse."""

import pickle
import tracemalloc

import cvxpy as cp
import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_close
from scipy import sparse
from sklearn.model_selection import cross_val_score

import convexreg as cr
from convexreg.design import coding

FORMULA = "y ~ bs(age, df=4) + region * income"


def make_frame(n=120, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": np.append([20, 70], rng.integers(20, 70, n - 2)),
            "income": rng.lognormal(size=n),
            "net worth": rng.uniform(1, 2, n),
            "region": pd.Categorical(rng.choice(list("enw"), n)),
            "sex": pd.Categorical(rng.choice(list("fm"), n)),
            "job": rng.choice(list("pqr"), n),
            "children": rng.integers(0, 3, n),
        }
    )
    effect = np.sin(frame["age"] / 10) + frame["income"] * (frame["region"] == "w")
    return frame.assign(y=effect + rng.normal(size=n))


DATA, NEW = make_frame(), make_frame(9, seed=1)
CODED = formulaic.model_matrix(FORMULA, DATA).rhs.to_numpy()[:, 1:]
TERMS = np.repeat([0, 1, 2, 3], [4, 2, 1, 2])


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(
    "right",
    [
        "bs(age, df=4) + region * `net worth`",
        "region:sex",
        "region:sex - 1",
        "income + region + sex + 0",
        "region / age + poly(age, 2):sex + cr(`net worth`, df=3)",
        "C(job, contr.sum) * region + C(children, contr.poly) + C(age > 40)",
        "C(job, contr.treatment('q')) + scale(age) + log(center(income) + 9) + Q('children')",
        "bs(age, df=5, include_intercept=True) + I(job == 'p') + C(children, levels=[2, 1, 0])",
        "C(children, {'slope': [1, 0, -2]}) + (age + income + sex) ** 3",
        ". - job",
    ],
)
def test_the_columns_are_formulaics_on_old_rows_and_new(right, large, monkeypatch):
    if large:
        monkeypatch.setattr(coding, "MIN_SPARSE_ENTRIES", 0)
        monkeypatch.setattr(coding, "MAX_SPARSE_SHARE", 1)
    theirs = formulaic.model_matrix(f"y ~ {right}", DATA, context={}).rhs
    intercept = "Intercept" in theirs
    model = cr.Ridge(formula=f"y ~ {right}", lam=1.0, fit_intercept=intercept)
    X = model.prepare(DATA).data.X
    assert sparse.issparse(X) == large
    assert_close(X.toarray() if large else X, theirs.to_numpy(float)[:, intercept:])
    fit = pickle.loads(pickle.dumps(model.fit(DATA)))
    new = theirs.model_spec.get_model_matrix(NEW).to_numpy(float)[:, intercept:]
    assert_close(fit.predict(NEW.drop(columns="y")), new @ fit.coef_ + fit.intercept_)
    assert_close(fit.predict(NEW.iloc[3:4, ::-1]), fit.predict(NEW)[3:4])


@pytest.mark.parametrize(
    "model",
    [
        cr.OLS(),
        cr.Lasso(s=0.5),
        cr.AdaptiveLasso(lam=1.0),
        cr.SCAD(lam=9.0),
        cr.Dantzig(lam=9.0),
        cr.FusedLasso(lam=1.0),
        cr.Lasso(lam=3.0, loss="absolute"),
        cr.GroupLasso(lam=9.0),
        cr.BestSubset(k=2),
        cr.Stepwise(k=2),
    ],
    ids=repr,
)
def test_every_kind_of_estimator_takes_one(model):
    grouped = {"groups": TERMS} if hasattr(model, "groups") else {}
    plain = type(model)(**model.get_params() | grouped).fit(CODED, DATA["y"])
    fit = type(model)(**model.get_params() | {"formula": FORMULA}).fit(DATA)
    assert_close(fit.coef_, plain.coef_)
    assert fit.score(DATA) == pytest.approx(plain.score(CODED, DATA["y"]))
    assert fit.feature_names_in_.tolist() == ["age", "income", "region"]
    assert fit.n_features_in_ == 3


def test_every_entry_point_reads_the_left_side():
    model, plain, y = cr.Lasso(formula=FORMULA, lam=9.0), cr.Lasso(lam=9.0), DATA["y"]
    calls = [
        lambda m, *data: m.path(*data).coefs,
        lambda m, *data: m.knots(*data).lams,
        lambda m, *data: m.declare(*data).problem.solve("CLARABEL"),
        lambda m, *data: cr.Tuned(m).fit(*data).score(*data),
        lambda m, *data: cr.compare_forms(m, *data, n_points=3).to_frame()["lam"],
        lambda m, *data: cr.compare_forms(cr.Tuned(m), *data, n_points=3).to_frame()["lam"],
        lambda m, *data: pickle.loads(pickle.dumps(cr.Duality(m, *data))).dual_function([1.0]),
    ]
    for call in calls:
        assert_close(call(model, DATA), call(plain, CODED, y), 1e-6)
    assert "120 × 9" in str(model.explain(DATA))
    assert cr.BestSubset(formula=FORMULA).path(DATA).groups[0] == "bs(age, df=4)"


def test_a_given_y_is_the_response():
    X, y = DATA.drop(columns="y"), DATA["y"]
    expected = cr.OLS(formula=FORMULA).fit(DATA).coef_
    assert_close(cr.OLS(formula=FORMULA[4:]).fit(X, y).coef_, expected)
    assert_close(cr.OLS(formula=FORMULA).fit(X, 2 * y).coef_, 2 * expected)
    with pytest.warns(UserWarning, match="differs from the left side"):
        assert_close(cr.OLS(formula=FORMULA).fit(DATA, 2 * y).coef_, 2 * expected)


def test_the_left_side_may_be_labels_or_several_columns():
    frame = DATA.assign(verdict=np.where(DATA["y"] > 0, "yes", "no"))
    fit = cr.Lasso(formula="verdict ~ age + region", loss="logistic", lam=1.0).fit(frame)
    assert fit.classes_.tolist() == ["no", "yes"]
    assert fit.score(frame) == (fit.predict(frame) == frame["verdict"]).mean()
    several = cr.OLS(formula="log(age) + I(y > 0) ~ income").fit(DATA)
    Y = np.column_stack([np.log(DATA["age"]), DATA["y"] > 0])
    assert_close(several.coef_, cr.OLS().fit(DATA[["income"]], Y).coef_)


@pytest.mark.parametrize("left", ["log(income)", "Q('income')", "income.abs()", "{income * 2}"])
def test_a_dot_leaves_out_the_response(left):
    fit = cr.OLS(formula=f"{left} ~ .").fit(DATA[["income", "age"]])
    assert fit.to_frame().index.tolist() == ["age"]


def test_terms_are_named_in_any_spelling():
    named = cr.Lasso(
        formula=FORMULA,
        lam=5.0,
        penalty_weights={"bs(age,df=4)": 0, "income:region": 2},
        terms={"smooth": cr.Term(lambda b: cp.sum_squares(b["bs(age, df = 4)"]), lam=30.0)},
        constraints=lambda b: [b["region"] >= 0.3, b["income:region[w]"] <= b["income"]],
    ).fit(DATA)
    placed = cr.Lasso(
        lam=5.0,
        penalty_weights=np.array([0, 1, 1, 2])[TERMS],
        terms={"smooth": cr.Term(lambda b: cp.sum_squares(b[:4]), lam=30.0)},
        constraints=lambda b: [b[4:6] >= 0.3, b[8] <= b[6]],
    ).fit(CODED, DATA["y"])
    assert_close(named.coef_, placed.coef_, 1e-6)
    assert named.to_frame().index[3:].tolist() == [
        *("bs(age, df=4)[4]", "region[n]", "region[w]", "income"),
        *("region[n]:income", "region[w]:income"),
    ]

    def hierarchy(z):
        return [z["region:income"] <= z["region"]]

    subset = cr.BestSubset(formula=FORMULA, k=2, keep="income", selection_constraints=hierarchy)
    assert subset.fit(DATA).selected_ == ["region", "income", "region:income"]


def test_formulas_can_be_tuned_over():
    tuned = cr.Tuned(cr.Ridge(), grid={"formula": ["y ~ children", FORMULA]}).fit(DATA)
    assert tuned.best_params_["formula"] == FORMULA
    assert len(tuned.coef_) == 9


def test_rows_of_weight_zero_teach_nothing():
    kept = (DATA["age"] < 60) & (DATA["region"] != "e")
    frame = DATA.assign(income=DATA["income"].where(kept))
    fit = cr.Ridge(formula=FORMULA, lam=1.0).fit(frame, sample_weight=kept * 1.0)
    assert_close(fit.coef_, cr.Ridge(formula=FORMULA, lam=1.0).fit(DATA[kept]).coef_)
    assert fit.to_frame()["coef"]["region[e]"] == 0


def test_other_kinds_of_table_and_number():
    fit = cr.OLS(formula="y ~ I(age**2) + C(job) + C(children)")
    expected, columns = fit.fit(DATA).predict(NEW), ["y", "age", "job", "children"]
    for frame in (
        DATA.astype({"age": np.uint8, "children": float}),
        DATA.convert_dtypes(),
        DATA.convert_dtypes(dtype_backend="pyarrow"),
        pl.DataFrame(DATA[columns].to_dict("list")),
    ):
        assert_close(fit.fit(frame).predict(NEW), expected)
    assert_close(fit.predict(dd.from_pandas(NEW, 2)).compute(), expected)
    array = DATA[["age", "income"]].to_numpy()
    by_position = cr.OLS(formula="x0:x1").fit(array, DATA["y"])
    assert_close(by_position.coef_, cr.OLS(formula="y ~ age:income").fit(DATA).coef_)


def test_a_spline_is_extended_with_a_warning():
    frame = DATA.assign(y=DATA["age"] ** 3 / 1e3)
    fit, old = cr.OLS(formula="y ~ bs(age, df=5)").fit(frame), pd.DataFrame({"age": [50, 80]})
    with pytest.warns(UserWarning, match="age is outside .* 20 to 70, in 1 of"):
        assert_close(fit.predict(old), [125, 512])
    clipped = cr.OLS(formula="y ~ bs(age, df=5, extrapolation='clip')").fit(frame)
    assert_close(clipped.predict(old), [125, 343])
    with pytest.warns(UserWarning, match="outside"):
        assert_close(cross_val_score(fit, frame.sort_values("age"), cv=3), [1, 1, 1])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ age - 1", "set fit_intercept=False"),
        ("age", "no left side"),
        ("y ~ 1", "no term"),
        ("y ~ age +(", "cannot be read"),
        ("y ~ age | sex", "one part on each side"),
        ("y ~ 2:age", "has a constant"),
        ("y ~ agee", "lacks the column 'agee'"),
        ("y ~ mine(age)", "'mine', which is not a column"),
        ("y ~ age + offset(income)", "Pass offset="),
        ("y ~ job", "'job' is not numeric: it holds"),
        ("y ~ log(price)", "'price' is not numeric: it holds '1,5'"),
        ("y ~ day", "'day' is not numeric"),
        ("y ~ gappy", r"column 'gappy' \(3 rows\)"),
        ("y ~ I(gappy > 0)", r"column 'gappy' \(3 rows\)"),
        ("y ~ C(gappy)", r"column 'gappy' \(3 rows\)"),
        ("gappy ~ age", "y has NaN or infinity in 3 rows"),
        ("y ~ log(children)", r"'log\(children\)' \(\d+ rows\)"),
        ("y ~ I(income - income.mean())", "depends on the other rows"),
        ("y ~ income.rank()", "depends on the other rows"),
        ("scale(y) ~ age", "another scale on other rows"),
        ("I(y - y.mean()) ~ age", "another scale on other rows"),
        ("y ~ C(job, levels=['p', 'q'])", "the level 'r'"),
        ("y ~ C(job, contr.treatment('z'))", "reference level 'z'"),
        ("y ~ job + log(price) + gappy", "(?s)3 bad columns.*'job'.*'gappy'"),
    ],
)
def test_what_is_refused(formula, message):
    gappy = DATA["income"].mask(DATA.index < 3)
    frame = DATA.assign(gappy=gappy, price="1,5", day=pd.Timestamp("2020-01-01"))
    with pytest.raises(ValueError, match=message):
        cr.OLS(formula=formula).fit(frame)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (NEW.assign(region="x"), "'region' has the level 'x'"),
        (NEW.assign(region=None), r"'region' is missing \(NaN\) in 9 rows"),
        (NEW.assign(age=np.nan), r"'age' \(9 rows\)"),
        (NEW.assign(income="1,5"), "'income' is not numeric"),
        (NEW.drop(columns=["age", "income"]), r"lacks the columns \['age', 'income'\]"),
    ],
)
def test_bad_new_rows_are_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        cr.OLS(formula=FORMULA).fit(DATA).predict(rows)


def test_data_beyond_memory_is_refused():
    lazy = dd.from_pandas(DATA, 2)
    for model in (cr.OLS(formula=FORMULA), cr.Tuned(cr.Lasso(formula=FORMULA))):
        with pytest.raises(ValueError, match="rows in memory"):
            model.fit(lazy)


def test_formulaic_is_not_pickled():
    fit = cr.OLS(formula=f"{FORMULA} + C(job, contr.sum) + poly(children, 2)").fit(DATA)
    assert b"formulaic" not in pickle.dumps(fit)


def test_one_error_lists_all_the_bad_columns():
    gaps = {f"gap{j}": DATA["income"].mask(DATA.index <= j) for j in range(7)}
    frame = DATA.assign(price="1,5", sex=DATA["sex"].mask(DATA.index < 2), **gaps)
    for bad in (["job", "price", "sex", *gaps], list(gaps)):
        with pytest.raises(ValueError) as error:
            cr.OLS().fit(frame[["age", *bad]], DATA["y"])
        assert all(repr(name) in str(error.value) for name in bad)
        assert "'age'" not in str(error.value)


@pytest.mark.parametrize("formula", [None, "shop + x"])
def test_a_category_of_many_levels_takes_little_memory(formula):
    rng = np.random.default_rng(0)
    codes, x = rng.integers(0, 10_000, 100_000), rng.normal(size=100_000)
    frame = pd.DataFrame({"shop": pd.Categorical(codes), "x": x})
    y = x + 9 * (codes % 500 == 1) + rng.normal(size=len(x))
    dummies = sparse.csc_array((np.ones(len(x)), (np.arange(len(x)), codes)))[:, 1:]
    plain = cr.Lasso(lam=2000.0).fit(X := sparse.hstack([dummies, x[:, None]]), y)
    tracemalloc.start()
    fitted = cr.Lasso(formula=formula, lam=2000.0).fit(frame, y).predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert_close(fitted, plain.predict(X))

"""Features that work alone, taken together, against the same fit stated more plainly."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import convexreg as cr
from convexreg.errors import NoOptimumError

N, LAMS = 90, [3.0, 1.0]
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(N, 3)), RNG.permutation(N) + 1000, list("abc"))
ETA = X["a"] - 0.7 * X["b"]
TIME, EVENT = np.exp(-ETA) * RNG.exponential(size=N), pd.Series(RNG.random(N) < 0.8, X.index)
TWO = pd.DataFrame({"y": ETA, "z": X["c"]}) + RNG.normal(size=(N, 2))
LABELS = pd.cut(ETA + 2 * RNG.logistic(size=N), [-99, -1, 1, 99], labels=list("klm")).astype(str)


@pytest.mark.parametrize("column", [pd.Series, np.asarray])
@pytest.mark.parametrize(
    "run",
    [
        lambda model, *data: cr.Tuned(model, cv=2, grid=LAMS).fit(*data).scores_,
        lambda model, *data: cr.infer(model, *data).to_frame(),
        lambda model, *data: cr.bootstrap(model, *data, n_resamples=2).samples,
    ],
)
def test_a_tuple_of_columns_goes_with_a_frame_of_any_index(run, column):
    model, table = cr.Lasso(lam=1.0, loss="cox"), np.column_stack([TIME, EVENT])
    found = run(model, X, (column(TIME), column(EVENT)))
    pd.testing.assert_frame_equal(found, run(model, X, table))


def test_a_frame_of_offsets_follows_its_rows_into_the_folds_of_a_resample():
    offset = pd.DataFrame(np.random.default_rng(1).normal(size=(N, 2)), X.index, ["z", "y"])
    model = cr.Tuned(cr.Lasso(), cv=2, grid=LAMS)
    found = cr.bootstrap(model, X, TWO, offset=offset, n_resamples=3).samples
    moved = cr.bootstrap(model, X, (TWO - offset)[TWO.columns], n_resamples=3).samples
    pd.testing.assert_frame_equal(found, moved)


@pytest.mark.parametrize("criterion", ["cv", "bic"])
def test_losses_are_compared_only_by_a_scorer(criterion):
    """By its own measure, the narrowest Huber loss would win on any data."""
    grid = {"lam": [0.1], "loss": [cr.losses.Huber(0.01), "squared"]}
    with pytest.raises(ValueError, match="To tune loss, give a scoring"):
        cr.Tuned(cr.Lasso(), criterion, grid=grid).fit(X, TWO["y"])


def test_a_scorer_puts_losses_on_one_scale():
    grid = {"lam": [0.1], "loss": [cr.losses.Huber(1e3), "squared"]}
    tuned = cr.Tuned(cr.Lasso(), grid=grid, cv=2, scoring="r2").fit(X, TWO["y"])
    assert tuned.scores_["score"][0] == pytest.approx(tuned.scores_["score"][1])


def test_formulas_in_a_grid_have_one_response():
    grid = {"lam": [1.0], "formula": ["time ~ a", "np.log(time) ~ a + b"]}
    with pytest.raises(ValueError, match="different left sides"):
        cr.Tuned(cr.Lasso(), grid=grid).fit(X.assign(time=TIME))


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_a_class_of_weight_zero_is_dropped_with_its_rows(loss):
    kept, model = (LABELS != "k").to_numpy(), cr.Lasso(loss=loss, class_weight="balanced")
    found = cr.Tuned(model, cv=2, grid=LAMS).fit(X, LABELS, 1.0 * kept)
    dropped = cr.Tuned(model, cv=2, grid=LAMS).fit(X[kept], LABELS[kept])
    assert found.classes_.tolist() == ["l", "m"]
    np.testing.assert_allclose(found.predict_proba(X), dropped.predict_proba(X), atol=1e-7)


def test_a_class_of_weight_zero_is_dropped_beyond_memory():
    da = pytest.importorskip("dask.array")
    kept, rows, labels = (LABELS != "k").to_numpy(), X.to_numpy(), LABELS.to_numpy(str)
    model = cr.Lasso(lam=1.0, loss="logistic", class_weight="balanced")
    found = model.fit(da.from_array(rows, (40, 3)), labels, 1.0 * kept).predict_proba(rows)
    dropped = model.fit(rows[kept], labels[kept]).predict_proba(rows)
    np.testing.assert_allclose(found, dropped, atol=1e-5)


class Counts(cr.losses.Loss):
    def expression(self, y, eta):
        return cp.exp(eta) - cp.multiply(y, eta)

    def inverse_link(self, eta):
        return np.exp(eta)


def test_a_path_predicts_through_the_link_of_any_loss():
    path = cr.Lasso(loss=Counts()).path(X, np.ceil(TIME), lams=LAMS)
    np.testing.assert_allclose(path.predict(X), np.exp(path.linear_predictor(X)))


def test_a_refit_keeps_nothing_of_another_loss():
    model = cr.OLS()
    for loss, y in [("cox", (TIME, EVENT)), ("multinomial", LABELS), ("squared", TWO)]:
        model.set_params(loss=loss).fit(X, y)
    assert vars(model).keys() == vars(cr.OLS().fit(X, TWO)).keys()


def test_a_chosen_fit_remembers_the_tuning_as_it_was():
    tuned = cr.Tuned(cr.Lasso(), cv=2, grid=LAMS).fit(X, TWO["y"])
    before = cr.infer(tuned.best_estimator_, X, TWO["y"]).to_frame()
    tuned.set_params(model__penalty_weights=[np.inf, 1, 1])
    pd.testing.assert_frame_equal(cr.infer(tuned.best_estimator_, X, TWO["y"]).to_frame(), before)


def test_responses_are_matched_by_name_in_any_frame():
    pa = pytest.importorskip("pyarrow")
    model = cr.Lasso(lam=1.0).fit(X, TWO)
    swapped = pa.table({name: TWO[name].to_numpy() for name in ("z", "y")})
    assert model.score(X, swapped) == model.score(X, TWO)
    assert model.score(X, TWO.set_axis(["first", "second"], axis=1)) == model.score(X, TWO)
    renamed = TWO[["z", "y"]].rename(columns={"y": "other"})
    with pytest.raises(ValueError, match=r"\['z', 'other'\].*\['y', 'z'\]"):
        model.score(X, renamed)
    with pytest.raises(ValueError, match="neither by name nor by position"):
        model.fit(X, TWO, offset=renamed)


def test_a_split_names_a_class_that_it_cannot_hold_out():
    labels = np.append(LABELS[:-1], "z")
    with pytest.raises(NoOptimumError, match="No held-out row has the class 'z'"):
        cr.infer(cr.Lasso(lam=1.0, loss="multinomial"), X, labels)


@pytest.mark.filterwarnings("error")
def test_an_excluded_column_has_no_interval_for_any_response():
    found = cr.infer(cr.Lasso(lam=0, penalty_weights=[1, np.inf, 1]), X, TWO).to_frame()
    without = cr.infer(cr.OLS(), X[["a", "c"]], TWO).to_frame()
    np.testing.assert_allclose(found.dropna(), without)


def test_an_adaptive_group_of_weight_0_is_free_whatever_its_pilot():
    given = {"lam": 3.0, "penalty_weights": [0, 1, 1], "pilot": [0, 1, 2]}
    grouped = cr.GroupLasso(adaptive=True, **given).fit(X, TWO["y"])
    assert grouped.coef_ == pytest.approx(cr.AdaptiveLasso(**given).fit(X, TWO["y"]).coef_)
    assert grouped.coef_[0] > 0.5


def test_labels_in_another_order_are_never_taken_by_position():
    def fit(weights):
        return cr.Lasso(lam=9, penalty_weights=weights).fit(X.to_numpy(), ETA).coef_

    assert fit(pd.Series({"x2": 3, "x1": 2, "x0": 0})) == pytest.approx(fit([0, 2, 3]))
    with pytest.raises(ValueError, match="neither by name nor by position"):
        cr.GeneralizedLasso(lam=1, D=pd.DataFrame(np.eye(3), columns=list("baz"))).fit(X, ETA)


def test_a_constraints_name_displaces_nothing_of_the_estimators_own():
    fit = cr.Lasso(t=0.5, constraints=lambda b: {"budget": cp.sum(b) == 0.1}).fit(X, ETA)
    assert fit.certificate_.duals["budget"] == pytest.approx(fit.lam_)
    assert fit.certificate_.duals["constraint[budget]"] == pytest.approx(fit.multipliers_["budget"])
    assert cr.Garrote(lam=1, constraints=lambda b: {None: b <= 0.5}).fit(X, ETA).coef_[0] < 0.51


def test_differences_of_narrow_integers_do_not_overflow():
    D = cr.differences(np.array([-100, 100, 110], np.int8), 2)
    assert D.toarray()[0] == pytest.approx([1 / 200, -1 / 200 - 1 / 10, 1 / 10])


def test_a_warning_names_the_line_that_called_the_library():
    frame = X.assign(site=pd.Categorical(["u", "v"] * (N // 2), list("uvw")))
    with pytest.warns(UserWarning, match="No training row") as caught:
        cr.OLS().fit(frame, ETA)
    assert caught[0].filename == __file__


def test_a_wrong_kind_of_grid_or_count_is_named():
    with pytest.raises(ValueError, match="grid must be a non-empty list of numbers"):
        cr.Tuned(cr.Lasso(), grid=[{"lam": LAMS}]).fit(X, ETA)
    with pytest.raises(ValueError, match="n_resamples must be a positive integer"):
        cr.bootstrap(cr.Lasso(lam=1), X, ETA, n_resamples=1e3)


def test_a_column_beside_the_groups_can_set_the_first_lam():
    model = cr.Regression(penalty=lambda b: cp.abs(b[0]) + 9 * cp.norm2(b[1:]))
    first = abs((X["a"] - X["a"].mean()) @ ETA) / X["a"].std(ddof=0)
    assert model.path(X, ETA, n_points=2).lams[0] == pytest.approx(first)
    assert model.set_params(t=0).fit(X, ETA).lam_ == pytest.approx(first)


def test_a_loss_object_without_a_repr_is_one_loss_over_a_grid():
    class Deviation(cr.losses.Loss):
        def expression(self, y, eta):
            return cp.abs(y - eta)

    def scores(loss):
        grid = {"lam": LAMS, "standardize": [True, False]}
        return cr.Tuned(cr.Lasso(loss=loss), cv=2, grid=grid).fit(X, TWO["y"]).scores_["score"]

    assert scores(Deviation()).to_numpy() == pytest.approx(scores("absolute").to_numpy())


@pytest.mark.parametrize(("y", "count"), [(TWO["y"], 1), (TWO, 2)])
def test_an_elastic_net_with_no_slope_has_the_intercepts_degrees_of_freedom(y, count):
    tuned = cr.Tuned(cr.ElasticNet(), "aic", grid=[1e6, 0.0]).fit(X, y)
    assert tuned.scores_["df"].tolist() == pytest.approx([count, 4 * count])


def test_a_concave_penalty_on_several_responses_is_declared():
    model = cr.MCP(lam=20.0)
    declared = model.declare(X, TWO)
    for _ in range(25):
        declared.problem.solve("CLARABEL")
        declared.reweight()
    assert declared.coef.value == pytest.approx(model.fit(X, TWO).coef_, abs=1e-4)


def test_a_smooth_penalty_on_no_column_has_a_finite_grid():
    bounded = {"constraints": lambda b: [b >= 0]}
    path = cr.Bridge(penalty_weights=[0, 0, 0], **bounded).path(X, ETA, n_points=2)
    assert path.coefs[0] == pytest.approx(cr.OLS(**bounded).fit(X, ETA).coef_)

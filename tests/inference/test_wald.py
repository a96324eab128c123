import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import assert_close, make_data
from scipy import sparse

import convexreg as cr

X, y = make_data(150, 5)
FULL, rng = sm.add_constant(X), np.random.default_rng(1)
WEIGHTS, GROUPS, OFFSET = (
    rng.uniform(0.5, 2, 150),
    rng.integers(0, 15, 150),
    rng.normal(0, 0.3, 150),
)
MEAN, LOG = np.exp(0.15 * (y - 5)), sm.families.links.Log()
FAMILIES = {
    "logistic": ("logistic", sm.families.Binomial(), 1.0 * (rng.logistic(size=150) < y / 3 - 2)),
    "poisson": ("poisson", sm.families.Poisson(), rng.poisson(MEAN)),
    "gamma": ("gamma", sm.families.Gamma(LOG), rng.gamma(3, MEAN)),
    "tweedie": (cr.losses.Tweedie(1.4), sm.families.Tweedie(LOG, 1.4), rng.poisson(MEAN) * 1.3),
}


def assert_matches(found, theirs, tolerance=1e-9):
    table = found.summary().tables["Coefficients"]
    expected = theirs.params, theirs.bse, *theirs.conf_int().T, theirs.pvalues
    for ours, column in zip(table.to_numpy().T, expected, strict=True):
        assert_close(ours, column, tolerance)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["equal", "weighted"])
@pytest.mark.parametrize("errors", ["classical", "HC0", "HC1", "HC2", "HC3", "robust"])
def test_least_squares_matches_statsmodels(errors, weights):
    kind = {"classical": "nonrobust", "robust": "HC3"}.get(errors, errors)
    theirs = sm.WLS(y, FULL, 1.0 if weights is None else weights).fit(cov_type=kind, use_t=True)
    assert_matches(cr.infer(cr.OLS(), X, y, weights, errors=errors), theirs)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_clustered_errors_match_statsmodels(form, intercept):
    kept = GROUPS != 3
    theirs = sm.WLS(y[kept], FULL[kept, 1 - intercept :], WEIGHTS[kept]).fit(
        cov_type="cluster", cov_kwds={"groups": GROUPS[kept]}, use_t=True
    )
    labels, model = [f"site {group}" for group in GROUPS], cr.Lasso(lam=0, fit_intercept=intercept)
    assert_matches(cr.infer(model, form(X), y, WEIGHTS * kept, groups=labels), theirs)


@pytest.mark.parametrize(("loss", "family", "response"), FAMILIES.values(), ids=FAMILIES)
def test_likelihoods_match_statsmodels(loss, family, response):
    peer = sm.GLM(response, FULL, family, offset=OFFSET, var_weights=WEIGHTS)
    dispersed = isinstance(family, sm.families.Gamma | sm.families.Tweedie)
    theirs, data = peer.fit(tol=1e-13, use_t=dispersed), (X, response, WEIGHTS, OFFSET)
    assert_matches(cr.infer(cr.OLS(loss=loss), *data), theirs, 1e-6)
    for model in cr.OLS(loss=loss), cr.Regression(loss=loss), cr.Lasso(loss=loss, lam=0):
        table = pickle.loads(pickle.dumps(model.fit(*data))).summary().tables["Coefficients"]
        assert_close(table["std_error"], theirs.bse, 1e-6)
        assert_close(table["t_score" if dispersed else "z_score"], theirs.tvalues, 1e-6)
        assert_close(table["p_value"], theirs.pvalues, 1e-6)
    assert "std_error" not in model.set_params(lam=1.0).fit(*data).to_frame()


@pytest.mark.parametrize("name", ["logistic", "poisson"])
def test_sandwiches_for_likelihoods_match_statsmodels(name):
    loss, family, response = FAMILIES[name]
    peer, model = sm.GLM(response, FULL, family, offset=OFFSET), cr.OLS(loss=loss)
    robust = cr.infer(model, X, response, offset=OFFSET, errors="HC0")
    assert_matches(robust, peer.fit(cov_type="HC0", tol=1e-13), 1e-6)
    clustered = peer.fit(cov_type="cluster", cov_kwds={"groups": GROUPS}, use_t=True, tol=1e-13)
    assert_matches(cr.infer(model, X, response, offset=OFFSET, groups=GROUPS), clustered, 1e-6)


@pytest.fixture(scope="module")
def r_results(public_data):
    return json.loads((public_data / "r_results.json").read_text("utf-8"))


def test_the_standard_errors_of_glm(public_data, r_results):
    pima, cells = (pd.read_csv(public_data / f"{name}.csv") for name in ("pima", "insurance"))
    factors = cells[["District", "Group", "Age"]].apply(lambda c: pd.Categorical(c, c.unique()))
    fits = {
        "pima": cr.OLS(loss="logistic").fit(pima.drop(columns="type"), pima["type"]),
        "insurance": cr.OLS(loss="poisson").fit(
            factors, cells.Claims, offset=np.log(cells.Holders)
        ),
    }
    for name, fit in fits.items():
        expected = list(r_results[name]["unpenalized"]["std_error"].values())
        np.testing.assert_allclose([fit.intercept_std_error_, *fit.std_errors_], expected, 1e-5)


def test_a_stepwise_fit_has_the_errors_of_its_model_and_a_warning():
    loss, family, response = FAMILIES["poisson"]
    fit = cr.Stepwise(loss=loss, k=2).fit(X, response)
    theirs = sm.GLM(response, sm.add_constant(X[:, fit.support_]), family).fit(tol=1e-13)
    assert_close(fit.to_frame()["std_error"].dropna(), theirs.bse[1:], 1e-6)
    assert "ignore the selection" in repr(fit.summary())


def test_a_median_regression_has_about_its_asymptotic_errors():
    X, y = make_data(400, 2)
    found = cr.infer(cr.OLS(loss="absolute"), X, y)
    expected = np.sqrt(np.pi / 2) * cr.infer(cr.OLS(), X, y, sigma=1.0).std_error
    np.testing.assert_allclose(found.std_error, expected, 0.35)


@pytest.mark.parametrize("errors", ["classical", "robust"])
def test_what_the_rows_do_not_determine_is_blank(errors):
    alone = np.arange(150) == 7
    table = cr.infer(cr.OLS(), np.column_stack([X, X[:, 0], alone]), y, errors=errors).to_frame()
    without = cr.infer(cr.OLS(), X[~alone], y[~alone], errors=errors).to_frame()
    assert table["p_value"].isna().tolist() == [True, *[False] * 4, True, False]
    assert_close(table["std_error"][1:5], without["std_error"][1:5])
    assert table["std_error"].iloc[-1] > cr.OLS().fit(X[~alone], y[~alone]).sigma_


def test_the_standard_errors_of_coxph(public_data, r_results):
    rows = pd.read_csv(public_data / "veteran.csv")
    X, times = rows[["trt", "karno", "diagtime", "age", "prior"]], (rows["time"], rows["status"])
    for ties in "efron", "breslow":
        fit = cr.OLS(loss=cr.losses.Cox(ties)).fit(X, times)
        expected = list(r_results["veteran"][ties]["std_error"].values())
        np.testing.assert_allclose(
            fit.summary().tables["Coefficients"]["std_error"], expected, 1e-5
        )

    # survival 3.8.3, with robust=TRUE; and with strata(celltype), these weights and these clusters.
    robust = cr.infer(cr.OLS(loss="cox"), X, times, errors="HC0")
    expected = [0.2008665117, 0.0049720472, 0.0072060375, 0.0098119175, 0.0235611274]
    np.testing.assert_allclose(robust.std_error, expected, 1e-5)
    model, number = cr.OLS(loss=cr.losses.Cox(strata="celltype")), np.arange(137)
    data = X, (*times, rows["celltype"]), 1 + number % 3 / 2
    clustered = cr.infer(model, *data, groups=number % 20, errors="HC0")
    expected = [0.2026533634, 0.0053416188, 0.0089560690, 0.0083940379, 0.0224147572]
    np.testing.assert_allclose(clustered.std_error, expected, 1e-5)


def test_a_column_that_only_tells_the_strata_apart_has_no_error():
    times = pd.DataFrame({"time": MEAN * WEIGHTS, "event": GROUPS > 3, "site": GROUPS % 2})
    model = cr.OLS(loss=cr.losses.Cox(strata="site"))
    found = cr.infer(model, np.column_stack([X, GROUPS % 2]), times)
    assert_close(found.std_error[:5], cr.infer(model, X, times).std_error, 1e-6)
    assert np.isnan(found.std_error["x5"])


def test_the_square_root_loss_has_the_errors_of_least_squares():
    assert_matches(cr.infer(cr.OLS(loss="sqrt"), X, y), sm.OLS(y, FULL).fit(), 1e-6)


@pytest.mark.parametrize("options", [{}, {"errors": "HC3"}, {"groups": GROUPS}])
def test_several_responses_are_each_as_alone(options):
    responses = pd.DataFrame({"first": y, "second": MEAN})
    both = cr.infer(cr.OLS(), X, responses, WEIGHTS, **options).summary().tables["Coefficients"]
    for name, response in responses.items():
        alone = cr.infer(cr.OLS(), X, response, WEIGHTS, **options).summary().tables["Coefficients"]
        pd.testing.assert_frame_equal(both.loc[name], alone)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("errors", ["classical", "HC0"])
def test_multinomial_errors_match_statsmodels(errors, intercept):
    labels = np.digitize(y + 20 * OFFSET, [2, 7])
    columns = FULL[:, 1 - intercept :]
    theirs = sm.MNLogit(labels, columns).fit(cov_type=errors.replace("classical", "nonrobust"))
    # Theirs are differences from the first class, and ours sum to 0.
    centring = np.kron(np.eye(3)[:, 1:] - 1 / 3, np.eye(columns.shape[1]))
    expected = np.sqrt((centring @ theirs.cov_params() @ centring.T).diagonal()).reshape(3, -1)
    found = cr.infer(cr.OLS(loss="multinomial", fit_intercept=intercept), X, labels, errors=errors)
    table = found.summary().tables["Coefficients"]
    assert_close([table.loc[label, "std_error"] for label in range(3)], expected, 1e-6)

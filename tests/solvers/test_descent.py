"""The descent's own answers, before any refinement, against conditions checked here."""

import numpy as np
import pytest
from helpers import assert_close, make_data, standardized
from scipy import sparse
from sklearn.linear_model import enet_path

import convexreg as cr
from convexreg.solvers.descent import face as faces
from convexreg.solvers.descent.gram import Gram, merge, multiply
from convexreg.solvers.descent.walk import stays_sparse


def raw_path(model, X, y, count=25, ratio=0.01):
    problem = model.set_params(solver="descent").problem(model.prepare(X, y))
    lams = model.grid(problem, count, ratio)
    return model.solve(problem, "lam", lams).raw.beta, lams


def sparse_data(n, p):
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, p), density=6 / n, format="csc", rng=rng)
    X = X[:, np.diff(X.indptr) > 0]
    return X, X[:, :30].sum(axis=1) + 0.3 * rng.normal(size=n)


@pytest.mark.parametrize("shape", [(300, 60), (150, 150), (40, 700)])
@pytest.mark.parametrize("rho", [0.0, 0.6])
def test_an_elastic_net_is_scikit_learns(shape, rho):
    X, y = make_data(*shape, rho=rho)
    betas, lams = raw_path(cr.ElasticNet(), X, y)
    options = {"alphas": lams / len(y), "tol": 1e-12, "max_iter": 10**5}
    assert_close(betas, enet_path(*standardized(X, y), **options)[1].T, 1e-6)


@pytest.mark.parametrize("shape", [(300, 60), (100, 100), (40, 1200)])
@pytest.mark.parametrize("rho", [0.3, 0.99])
def test_groups_meet_their_conditions(shape, rho):
    X, y = make_data(*shape, rho=rho)
    Z, centred = standardized(X, y)
    betas, lams = raw_path(cr.GroupLasso(groups=np.arange(shape[1]) % (shape[1] // 4)), X, y)
    pulls = ((centred - betas @ Z.T) @ Z / (2 * lams[:, None])).reshape(len(lams), 4, -1)
    betas = betas.reshape(pulls.shape)
    norms = np.linalg.norm(betas, axis=1, keepdims=True)
    assert np.linalg.norm(pulls, axis=1).max() < 1 + 1e-8
    assert np.abs(pulls * norms - betas).max() < 1e-8 * norms.max()


@pytest.mark.parametrize(
    "model", [cr.Lasso(), cr.ElasticNet(), cr.GroupLasso()], ids=["lasso", "net", "groups"]
)
def test_sparse_columns_give_the_dense_answer(model):
    X, y = sparse_data(400, 1200)
    if isinstance(model, cr.GroupLasso):
        model.set_params(groups=np.arange(X.shape[1]) // 4)
    assert stays_sparse(model.prepare(X, y))
    found, lams = raw_path(model, X, y, 8, 0.05)
    assert np.count_nonzero(found[-1]) > 250
    assert_close(found, model.path(X.toarray(), y, lams=lams).standardized_coefs, 1e-7)


def test_a_large_sparse_lasso_goes_to_the_descent_and_agrees_with_the_homotopy():
    X, y = sparse_data(2100, 2500)
    fit = cr.Lasso(lam=30).fit(X, y)
    budgeted = cr.Lasso(t=fit.t_, solver="homotopy").fit(X, y)
    assert (fit.certificate_.solver, budgeted.certificate_.solver) == ("descent", "homotopy")
    assert_close(fit.coef_, budgeted.coef_, 1e-8)


def test_several_responses_on_sparse_columns():
    X, y = sparse_data(400, 700)
    Y, model = np.column_stack([y, y[::-1]]), cr.ElasticNet(lam=10, solver="descent")
    found = model.fit(X, Y).coef_
    assert_close(found, model.fit(X.toarray(), Y).coef_, 1e-8)


def test_sparse_products_are_centred_weighted_and_scaled(rng):
    X, y = sparse_data(30, 20)
    design, order = cr.Lasso().prepare(X, y, rng.uniform(1, 2, 30)), rng.permutation(X.shape[1])
    Z, x, image = design.matrix()[:, order], rng.normal(size=3), np.empty(len(order))
    multiply(Gram.of_sparse(design, order), np.array([1, 4, 7]), x, image)
    assert_close(image, Z.T @ Z[:, [1, 4, 7]] @ x, 1e-12)


def test_merging_old_and_new_rows_gives_the_gram_matrix(rng):
    Z = rng.normal(size=(9, 6))
    gram, old, new = Z.T @ Z, [0, 2, 3, 5], [1, 2, 4, 5]
    merged = merge(gram[np.ix_(old, old)], np.array([-1, 1, -1, 3]), gram[np.ix_([1, 4], new)])
    assert_close(merged, gram[np.ix_(new, new)], 1e-15)


@pytest.mark.parametrize("size", [8, 9, 10, 11])
def test_an_updated_factor_solves_on_the_columns_that_are_left(size, rng):
    Z = rng.normal(size=(40, size)) * np.geomspace(1e-30, 1e30, size)
    gram, face, work = Z.T @ Z, faces.Face.empty(size, True), np.empty(size, np.float32)
    face.columns[:] = face.blocks[:] = np.arange(size)
    face.size[0] = 6
    faces.load(face, gram, 0)
    faces.factorize(face)
    faces.remove(face, 2, work)
    face.size[0] = size
    faces.load(face, gram, 6)
    for slot in range(6, size):
        faces.extend(face, slot, work)
    faces.remove(face, 0, work)
    x, solved = rng.normal(size=size) / np.linalg.norm(Z, axis=0), np.empty(size)
    x[[0, 2]] = 0.0
    faces.precondition(face, gram @ x, 1.0, False, work, solved)
    np.testing.assert_allclose(solved, x, rtol=1e-3)
